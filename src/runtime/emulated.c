/* A chip whose devices are played by this machine's cores, on a clock that is stretched so that they keep up. */
#include "device/emulated/emulated.h"

#include "base/clock.h"
#include "runtime/internal.h"

typedef struct {
    tk_runtime runtime;
    tk_emulator *emulator;
} emulated_runtime;

static tk_emulator *emulator_of(const tk_runtime *runtime)
{
    return ((const emulated_runtime *)runtime)->emulator;
}

static tk_status open_chip(tk_runtime *runtime, tk_error *err)
{
    const tk_machine *machine = &runtime->machine;
    return tk_emulator_create(&machine->actual, machine->stretch, &((emulated_runtime *)runtime)->emulator, err);
}

static void close_chip(tk_runtime *runtime)
{
    tk_emulator_destroy(emulator_of(runtime));
}

static tk_status start_device(tk_binding *binding, int d, const tk_driver_start *start, tk_error *err)
{
    return tk_emulated_create(emulator_of(binding->runtime), d, &binding->machine->cores[d], start->kernels,
                              &binding->devices[d], err);
}

static double now_s(tk_runtime *runtime)
{
    return (double)tk_now_ns() * 1e-9 / runtime->machine.stretch;
}

static double lateness(tk_runtime *runtime)
{
    return tk_emulator_lateness(emulator_of(runtime));
}

static double joules(tk_runtime *runtime)
{
    return tk_emulator_chip(emulator_of(runtime)).joules;
}

const tk_runtime_methods tk_emulated_runtime = {
    .size_bytes = sizeof(emulated_runtime),
    .load = tk_binding_load_weights,
    .start = tk_binding_start_executor,
    .finish = tk_binding_finish_executor,
    .now_s = now_s,
    .open = open_chip,
    .close = close_chip,
    .start_device = start_device,
    .lateness = lateness,
    .joules = joules,
};
