/* One model on the runtime's devices: starting them for it, loading its weights, and running its graphs. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "runtime/internal.h"

static const char *name_of(const tk_binding *binding, int device)
{
    return binding->machine->profile.devices[device].name;
}

static tk_status check_not_lost(const tk_binding *binding, int device, tk_error *err)
{
    tk_runtime *runtime = binding->runtime;
    tk_status status = TK_OK;
    pthread_mutex_lock(&runtime->mutex);
    for (int i = 0; i < runtime->n_lost; i++)
        if (strcmp(runtime->lost[i].name, name_of(binding, device)) == 0)
            status = tk_fail(err, TK_IO, "%s", runtime->lost[i].cause.message);
    pthread_mutex_unlock(&runtime->mutex);
    return status;
}

static void lose_device(tk_binding *binding, int device, const tk_error *cause)
{
    tk_runtime *runtime = binding->runtime;
    pthread_mutex_lock(&runtime->mutex);
    if (runtime->n_lost < TK_MAX_DEVICES) {
        snprintf(runtime->lost[runtime->n_lost].name, sizeof runtime->lost->name, "%s", name_of(binding, device));
        runtime->lost[runtime->n_lost++].cause = *cause;
    }
    pthread_mutex_unlock(&runtime->mutex);
}

static void stop_device(tk_binding *binding, int device)
{
    if (!binding->devices[device]) return;
    binding->devices[device]->methods->destroy(binding->devices[device]);
    binding->devices[device] = NULL;
    if (binding->runtime->methods->leave_device) binding->runtime->methods->leave_device(binding, device);
}

tk_status tk_binding_disable_if_failed(tk_binding *binding, int device, tk_status status, tk_error *err)
{
    if (status == TK_OK || status == TK_CANCELLED || !binding->machine->drivers[device]) return status;
    tk_fail(&binding->failures[device], status, "the %s cannot be used: %s", name_of(binding, device), err->message);
    binding->failed |= 1U << device;
    stop_device(binding, device);
    return TK_OK;
}

/* A device that is not in use is started too: the CPU converts for accelerators, and takes over when one fails. */
tk_status tk_runtime_bind(tk_runtime *runtime, tk_machine *machine, tk_log log, tk_progress progress, tk_binding *out,
                          tk_error *err)
{
    runtime->holders++;
    out->runtime = runtime;
    out->machine = machine;
    tk_account_open(&out->account, &runtime->ledger);
    const tk_driver_start start = {machine->are_named, &machine->cores[0], machine->kernels, log, .progress = progress};
    for (int d = 0; runtime->methods->start_device && d < machine->profile.n_devices; d++) {
        tk_status status = machine->drivers[d] ? check_not_lost(out, d, err) : TK_OK;
        if (status == TK_OK) status = runtime->methods->start_device(out, d, &start, err);
        TK_TRY(tk_binding_disable_if_failed(out, d, status, err));
    }
    return TK_OK;
}

void tk_runtime_unbind(tk_binding *binding)
{
    if (!binding->runtime) return;
    for (int d = 0; d < TK_MAX_DEVICES; d++) stop_device(binding, d);
    tk_host_destroy(binding->host);
    tk_free(binding->declined);
    tk_account_close(&binding->account);
    tk_runtime_release(binding->runtime);
    *binding = (tk_binding){0};
}

tk_host_size tk_binding_memory_needed(const tk_binding *binding, const tk_setup *setup)
{
    tk_host_size size = tk_host_measure(setup);
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (binding->devices[d])
            size.working_bytes += binding->devices[d]->methods->memory_needed(binding->devices[d], setup);
    return size;
}

size_t tk_binding_grant(tk_binding *binding, const tk_setup *setup, size_t spare_bytes)
{
    size_t taken_bytes = 0;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        tk_device *device = binding->devices[d];
        if (device && device->methods->claim)
            taken_bytes += device->methods->claim(device, setup, spare_bytes - taken_bytes);
    }
    return taken_bytes;
}

/* Plans leave out conversions that cost nothing. A noisy calibration can say so of ones that a real device needs. */
static void price_conversions(tk_device_profile *device)
{
    const double least_ns = 1e-3;
    device->convert_in_ns = TK_MAX(device->convert_in_ns, least_ns);
    device->convert_out_ns = TK_MAX(device->convert_out_ns, least_ns);
}

tk_status tk_binding_load_weights(tk_binding *binding, const tk_setup *setup, const tk_progress *progress,
                                  tk_error *err)
{
    tk_machine *machine = binding->machine;
    tk_device **devices = binding->devices;
    tk_setup mapped = *setup;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        if (devices[d] && devices[d]->methods->convert) price_conversions(&machine->profile.devices[d]);
        if (devices[d] && devices[d]->methods->mapper) mapped.mapper = devices[d]->methods->mapper(devices[d]);
    }
    TK_TRY(tk_host_create(&mapped, &machine->all_cores, progress, &binding->host, err));
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        if (!devices[d]) continue;
        const tk_status status = devices[d]->methods->prepare(devices[d], binding->host, err);
        TK_TRY(tk_binding_disable_if_failed(binding, d, status, err));
        for (int op = 0; devices[d] && devices[d]->methods->takes && op < setup->model->n_ops; op++)
            if (!devices[d]->methods->takes(devices[d], op)) binding->declined[op] |= 1U << d;
    }
    return TK_OK;
}

tk_status tk_binding_load(tk_binding *binding, const tk_setup *setup, const tk_progress *progress, tk_error *err)
{
    binding->declined = tk_calloc((size_t)setup->model->n_ops, 1);
    if (!binding->declined) return tk_fail_memory(err, "loading the model");
    TK_TRY(binding->runtime->methods->load(binding, setup, progress, err));
    tk_account_settle(&binding->account);
    return TK_OK;
}

/* A model learns that another has lost a device when it next plans work for it. */
static tk_status check_devices(const tk_binding *binding, const tk_graph *graph, int *failed, tk_error *err)
{
    if (!binding->runtime->n_lost) return TK_OK; /* it changes only within a turn */
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        if (!(graph->devices >> d & 1) || check_not_lost(binding, d, err) == TK_OK) continue;
        *failed = d;
        return TK_IO;
    }
    return TK_OK;
}

tk_status tk_binding_start_executor(tk_binding *binding, tk_graph *graph, const tk_run_options *options, int *failed,
                                    tk_error *err)
{
    TK_TRY(check_devices(binding, graph, failed, err));
    const tk_execution how = {binding->devices,
                              binding->machine->profile.n_devices,
                              binding->runtime->machine.stretch,
                              options->fine_times,
                              options->cancel,
                              .is_shared = options->guest || binding->is_guest};
    return tk_executor_start(binding->runtime->executor, graph, &how, err);
}

tk_status tk_binding_finish_executor(tk_binding *binding, int *failed, tk_error *err)
{
    const tk_status status = tk_executor_finish(binding->runtime->executor, failed, err);
    if (*failed >= 0 && check_not_lost(binding, *failed, &(tk_error){0}) == TK_OK) lose_device(binding, *failed, err);
    return status;
}

static tk_status run_in_turn(tk_binding *binding, tk_graph *graph, const tk_run_options *options, int *failed,
                             tk_error *err)
{
    TK_TRY(binding->runtime->methods->start(binding, graph, options, failed, err));
    if (options->guest) {
        assert(!binding->is_guest && options->guest->runtime == binding->runtime);
        options->guest->is_guest = true;
        options->meanwhile(options->context);
        options->guest->is_guest = false;
    }
    return binding->runtime->methods->finish(binding, failed, err);
}

tk_status tk_binding_run(tk_binding *binding, tk_graph *graph, const tk_run_options *options, int *failed,
                         tk_error *err)
{
    *failed = -1;
    tk_runtime_turn turn;
    const bool takes_turn = !binding->is_guest;
    if (takes_turn) TK_TRY(tk_runtime_begin_turn(binding->runtime, &turn, options->cancel, err));
    const tk_status status = run_in_turn(binding, graph, options, failed, err);
    if (takes_turn) tk_runtime_end_turn(binding->runtime, &turn);
    tk_account_settle(&binding->account);
    return status;
}
