/* A chip that is only its profile and a virtual clock. No device starts, and no weights are loaded. */
#include "base/memory.h"
#include "plan/sim/simulate.h"
#include "runtime/internal.h"

#define BUDGET_BYTES ((size_t)1 << 40) /* a profile does not say how much memory its chip has */

typedef struct {
    tk_runtime runtime;
    tk_chip chip;
    tk_simulator simulator;
} simulated_runtime;

tk_chip *tk_runtime_simulated_chip(tk_runtime *runtime)
{
    return runtime->methods == &tk_simulated_runtime ? &((simulated_runtime *)runtime)->chip : NULL;
}

static tk_status open_chip(tk_runtime *runtime, tk_error *err)
{
    (void)err;
    ((simulated_runtime *)runtime)->chip = tk_chip_rested(&runtime->machine.actual);
    tk_ledger_set_budget(&runtime->ledger, BUDGET_BYTES);
    return TK_OK;
}

static void close_chip(tk_runtime *runtime)
{
    tk_simulator_free(&((simulated_runtime *)runtime)->simulator);
}

/* Real devices whose work is only predicted decline what they would in a run. */
static tk_status load(tk_binding *binding, const tk_setup *setup, const tk_progress *progress, tk_error *err)
{
    (void)progress;
    const tk_machine *machine = binding->machine;
    const tk_driver_start named = {.is_named = machine->are_named};
    bool *taken = tk_calloc((size_t)setup->model->n_ops, sizeof *taken);
    if (!taken) return tk_fail_memory(err, "loading the model");
    tk_status status = TK_OK;
    for (int d = 0; status == TK_OK && d < TK_MAX_DEVICES; d++) {
        if (!machine->drivers[d]) continue;
        status = tk_binding_disable_if_failed(binding, d, machine->drivers[d]->foresee(&named, setup, taken, err), err);
        for (int op = 0; op < setup->model->n_ops; op++) binding->declined[op] |= (unsigned)!taken[op] << d;
    }
    const tk_costs costs = {&machine->profile, setup->model, setup->types, binding->declined};
    for (int d = 0; d < machine->profile.n_devices; d++) tk_decline_beyond_room(&costs, d, binding->declined);
    tk_free(taken);
    return status;
}

static tk_status start(tk_binding *binding, tk_graph *graph, const tk_run_options *options, int *failed, tk_error *err)
{
    simulated_runtime *self = (simulated_runtime *)binding->runtime;
    *failed = -1;
    if (options->cancel && atomic_load(options->cancel)) return tk_fail(err, TK_CANCELLED, "cancelled");
    return tk_simulator_start(&self->simulator, graph, &self->chip, err);
}

static tk_status finish(tk_binding *binding, int *failed, tk_error *err)
{
    (void)err;
    simulated_runtime *self = (simulated_runtime *)binding->runtime;
    *failed = -1;
    tk_simulator_finish(&self->simulator, &self->chip);
    return TK_OK;
}

static double now_s(tk_runtime *runtime)
{
    return ((simulated_runtime *)runtime)->chip.now_s;
}

static double joules(tk_runtime *runtime)
{
    return ((simulated_runtime *)runtime)->chip.joules;
}

const tk_runtime_methods tk_simulated_runtime = {
    .size_bytes = sizeof(simulated_runtime),
    .load = load,
    .start = start,
    .finish = finish,
    .now_s = now_s,
    .open = open_chip,
    .close = close_chip,
    .joules = joules,
};
