#include "engine/machine.h"

#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "base/memory.h"
#include "device/cpu/cpu.h"
#include "plan/cost/profile_file.h"
#include "plan/policy.h"
#include "runtime/device_list.h"

const char *tk_evidence_name(tk_evidence evidence)
{
    static const char *const names[] = {
        [TK_MEASURED] = "measured", [TK_EMULATED] = "emulated", [TK_SIMULATED] = "simulated"};
    return names[evidence];
}

static tk_status take_group(const tk_listed_device *listed, tk_cores *cores, tk_error *err)
{
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    *cores = (tk_cores){.threads = listed->last_core - listed->first_core + 1, .confined = true, .reason = "as asked"};
    for (int core = listed->first_core; core <= listed->last_core; core++) {
        if (!CPU_ISSET(core, &allowed))
            return tk_fail(err, TK_UNSUPPORTED, "--devices %s: core %d is not among the %d that this process may use",
                           listed->name, core, CPU_COUNT(&allowed));
        CPU_SET(core, &cores->cpus);
    }
    return TK_OK;
}

static tk_status add_cpu(tk_machine *machine, const tk_listed_device *listed, tk_error *err)
{
    const int index = machine->profile.n_devices++;
    tk_cores cores = machine->all_cores;
    if (listed->first_core >= 0) TK_TRY(take_group(listed, &cores, err));
    machine->cores[index] = cores;
    tk_device_profile *device = &machine->profile.devices[index];
    *device = tk_cpu_estimate(machine->kernels, cores.threads);
    snprintf(device->name, sizeof device->name, "%s", listed->name);
    snprintf(machine->descriptions[index], sizeof machine->descriptions[index], "%d thread%s (%s), %s", cores.threads,
             cores.threads == 1 ? "" : "s", cores.reason, machine->kernels->name);
    return TK_OK;
}

static void add_accelerator(tk_machine *machine, tk_device_kind kind)
{
    const tk_accelerator *accelerator = tk_accelerator_find(kind, machine->are_named);
    if (!accelerator->driver) {
        machine->absences[kind] = &accelerator->why;
        if (machine->are_named || accelerator->is_present) machine->notable_absences |= 1U << kind;
        return;
    }
    const int index = machine->profile.n_devices++;
    machine->drivers[index] = accelerator->driver;
    machine->profile.devices[index] = accelerator->found.estimate;
    snprintf(machine->descriptions[index], sizeof machine->descriptions[index], "%s", accelerator->found.description);
    machine->in_use |= 1U << index;
}

static bool is_listed(const tk_device_list *list, tk_device_kind kind)
{
    for (int i = 0; i < list->count; i++)
        if (list->devices[i].kind == kind) return true;
    return false;
}

/* Starting an accelerator takes time, memory and perhaps a machine-wide lock, so none is sought for only:cpu. */
static tk_status describe_real(tk_machine *machine, const tk_device_list *list, const char *policy_text, tk_error *err)
{
    tk_policy policy;
    TK_TRY(tk_policy_parse(policy_text, &policy, err));
    machine->profile = (tk_profile){.name = "this machine, estimated", .sharing_slowdown = 1};
    machine->are_named = list->count > 0;
    for (int i = 0; i < list->count; i++)
        if (list->devices[i].kind == TK_KIND_CPU) TK_TRY(add_cpu(machine, &list->devices[i], err));
    machine->in_use = machine->are_named ? (1U << machine->profile.n_devices) - 1 : 1;
    if (!machine->profile.n_devices) TK_TRY(add_cpu(machine, &(tk_listed_device){"cpu", TK_KIND_CPU, -1, -1}, err));

    const bool wants_cpu_alone = tk_find_device(&machine->profile, ~0U, policy.device) >= 0;
    for (tk_device_kind kind = TK_KIND_GPU; kind < TK_KIND_COUNT; kind++)
        if (machine->are_named ? is_listed(list, kind) : !wants_cpu_alone) add_accelerator(machine, kind);

    /* An absence is a failure where the policy names the device, or where nothing else was asked for. */
    for (tk_device_kind kind = TK_KIND_GPU; kind < TK_KIND_COUNT; kind++)
        if (machine->absences[kind] && (!machine->in_use || strcasecmp(policy.device, tk_device_kind_name(kind)) == 0))
            return tk_fail(err, TK_UNSUPPORTED, "there is no %s device: %s", tk_device_kind_name(kind),
                           machine->absences[kind]->message);
    return TK_OK;
}

/* The host's cores are shared out among the devices in use. With more devices than cores, time stretches further. */
static void share_host(tk_machine *machine, double stretch)
{
    const int n_in_use = __builtin_popcount(machine->in_use), n_cores = machine->all_cores.threads;
    for (int d = 0; d < machine->actual.n_devices; d++) {
        machine->cores[d] = machine->all_cores;
        machine->cores[d].threads = TK_MAX(n_cores / n_in_use, 1);
    }
    const tk_device_profile host = tk_cpu_estimate(machine->kernels, machine->cores[0].threads);
    const int devices_per_core = TK_CEIL_DIV(n_in_use, n_cores);
    machine->stretch =
        stretch ? stretch : tk_emulator_stretch_for(&machine->actual, machine->in_use, &host) * devices_per_core;
}

static tk_status describe_chip(tk_machine *machine, const char *chip, const tk_device_list *list, double stretch,
                               tk_error *err)
{
    const tk_profile *actual = &machine->actual;
    const tk_status status = tk_profile_find(chip, &machine->actual, err);
    if (status != TK_OK) return status == TK_INVALID ? TK_UNSUPPORTED : status; /* a bad file is not wrong usage */
    machine->profile = *actual;
    const unsigned all = (1U << actual->n_devices) - 1;
    machine->in_use = list->count ? 0 : all;
    for (int i = 0; i < list->count; i++) {
        const int device = tk_find_device(actual, all, list->devices[i].name);
        if (device < 0)
            return tk_fail(err, TK_UNSUPPORTED, "there is no %s device in the profile of %s", list->devices[i].name,
                           actual->name);
        machine->in_use |= 1U << device;
    }
    if (machine->evidence == TK_EMULATED) share_host(machine, stretch);
    for (int d = 0; d < actual->n_devices; d++) {
        char *text = machine->descriptions[d];
        const int size =
            snprintf(text, sizeof machine->descriptions[d], "%s %s", tk_evidence_name(machine->evidence), actual->name);
        if (machine->evidence == TK_EMULATED)
            snprintf(text + size, sizeof machine->descriptions[d] - (size_t)size, ", time stretched %gx",
                     machine->stretch);
    }
    return TK_OK;
}

tk_status tk_machine_describe(tk_machine *machine, const tk_engine_options *options, tk_error *err)
{
    if (options->emulate && options->simulate)
        return tk_fail(err, TK_INVALID, "give --emulate or --simulate, not both");
    if (options->stretch && !options->emulate) return tk_fail(err, TK_INVALID, "--stretch needs --emulate");
    tk_device_list list;
    TK_TRY(tk_device_list_parse(options->devices, &list, err));
    machine->evidence = options->emulate ? TK_EMULATED : options->simulate ? TK_SIMULATED : TK_MEASURED;
    machine->stretch = 1;
    if (machine->evidence != TK_SIMULATED) {
        machine->all_cores = tk_cores_choose(options->threads);
        TK_TRY(tk_cpu_choose_kernels(&machine->kernels, err));
    }
    if (machine->evidence == TK_MEASURED) return describe_real(machine, &list, options->policy, err);
    return describe_chip(machine, options->emulate ? options->emulate : options->simulate, &list, options->stretch,
                         err);
}

static tk_status start_device(tk_machine *machine, int d, const tk_engine_options *options, tk_error *err)
{
    tk_device **device = &machine->devices[d];
    if (machine->emulator)
        return tk_emulated_create(machine->emulator, d, &machine->cores[d], machine->kernels, device, err);
    if (machine->drivers[d]) {
        const tk_driver_start start = {machine->are_named,
                                       &machine->cores[0],
                                       machine->kernels,
                                       options->log,
                                       options->progress,
                                       NULL};
        return machine->drivers[d]->create(&start, device, err);
    }
    TK_TRY(tk_cpu_create(&machine->cores[d], machine->kernels, machine->profile.n_devices > 1, device, err));
    tk_cpu_serve(*device, machine->devices);
    return TK_OK;
}

/* What a step in starting a device comes to: the machine can do without an accelerator. */
static tk_status survive(tk_machine *machine, int d, tk_status status, tk_error *err)
{
    if (status == TK_OK || status == TK_CANCELLED || !machine->drivers[d]) return status;
    tk_fail(&machine->failures[d], status, "the %s cannot be used: %s", machine->profile.devices[d].name, err->message);
    machine->failed |= 1U << d;
    if (machine->devices[d]) machine->devices[d]->methods->destroy(machine->devices[d]);
    machine->devices[d] = NULL;
    return TK_OK;
}

/* A device that is not in use is opened too: the CPU converts for accelerators, and is what a failure falls back to. */
tk_status tk_machine_open(tk_machine *machine, const tk_engine_options *options, tk_error *err)
{
    machine->chip = tk_chip_rested(&machine->actual);
    if (machine->evidence == TK_EMULATED)
        TK_TRY(tk_emulator_create(&machine->actual, machine->stretch, &machine->emulator, err));
    for (int d = 0; d < machine->profile.n_devices && machine->evidence != TK_SIMULATED; d++)
        TK_TRY(survive(machine, d, start_device(machine, d, options, err), err));
    return TK_OK;
}

void tk_machine_close(tk_machine *machine)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (machine->devices[d]) machine->devices[d]->methods->destroy(machine->devices[d]);
    tk_executor_destroy(machine->executor);
    tk_emulator_destroy(machine->emulator);
    tk_host_destroy(machine->host);
    tk_simulator_free(&machine->simulator);
    tk_free(machine->declined);
    *machine = (tk_machine){0};
}

tk_host_size tk_machine_memory_needed(const tk_machine *machine, const tk_setup *setup)
{
    tk_host_size size = tk_host_measure(setup);
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (machine->devices[d])
            size.working_bytes += machine->devices[d]->methods->memory_needed(machine->devices[d], setup);
    return size;
}

size_t tk_machine_grant(tk_machine *machine, const tk_setup *setup, size_t spare_bytes)
{
    size_t taken_bytes = 0;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        tk_device *device = machine->devices[d];
        if (device && device->methods->claim)
            taken_bytes += device->methods->claim(device, setup, spare_bytes - taken_bytes);
    }
    return taken_bytes;
}

static tk_status note_declined(tk_machine *machine, int n_ops, tk_error *err)
{
    machine->declined = tk_calloc((size_t)n_ops, 1);
    if (!machine->declined) return tk_fail_memory(err, "loading the model");
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        const tk_device *device = machine->devices[d];
        for (int op = 0; device && device->methods->takes && op < n_ops; op++)
            if (!device->methods->takes(device, op)) machine->declined[op] |= 1U << d;
    }
    return TK_OK;
}

/* Real devices whose work is only predicted decline what they would in a run. */
static tk_status foresee_declined(tk_machine *machine, const tk_setup *setup, tk_error *err)
{
    const int n_ops = setup->model->n_ops;
    const tk_driver_start start = {.is_named = machine->are_named};
    bool *taken = tk_calloc((size_t)n_ops, sizeof *taken);
    machine->declined = tk_calloc((size_t)n_ops, 1);
    tk_status status = taken && machine->declined ? TK_OK : tk_fail_memory(err, "loading the model");
    for (int d = 0; status == TK_OK && d < TK_MAX_DEVICES; d++) {
        if (!machine->drivers[d]) continue;
        status = survive(machine, d, machine->drivers[d]->foresee(&start, setup, taken, err), err);
        for (int op = 0; op < n_ops; op++) machine->declined[op] |= (unsigned)!taken[op] << d;
    }
    tk_free(taken);
    return status;
}

/* Plans leave out conversions that cost nothing. A noisy calibration can say so of ones that a real device needs. */
static void insist_on_conversions(tk_machine *machine)
{
    const double least_ns = 1e-3;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        if (!machine->devices[d] || !machine->devices[d]->methods->convert) continue;
        tk_device_profile *device = &machine->profile.devices[d];
        device->convert_in_ns = TK_MAX(device->convert_in_ns, least_ns);
        device->convert_out_ns = TK_MAX(device->convert_out_ns, least_ns);
    }
}

tk_status tk_machine_load(tk_machine *machine, const tk_setup *setup, bool fine_times, const tk_progress *progress,
                          tk_error *err)
{
    if (machine->evidence == TK_SIMULATED) return foresee_declined(machine, setup, err);
    insist_on_conversions(machine);
    tk_setup mapped = *setup;
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (machine->devices[d] && machine->devices[d]->methods->mapper)
            mapped.mapper = machine->devices[d]->methods->mapper(machine->devices[d]);
    TK_TRY(tk_host_create(&mapped, &machine->all_cores, progress, &machine->host, err));
    for (int d = machine->profile.n_devices - 1; d >= 0; d--) {
        tk_device *device = machine->devices[d];
        if (!device) continue;
        TK_TRY(survive(machine, d, device->methods->prepare(device, machine->host, err), err));
    }
    TK_TRY(note_declined(machine, setup->model->n_ops, err));
    return tk_executor_create(machine->devices, machine->profile.n_devices, machine->stretch, fine_times,
                              &machine->executor, err);
}

tk_status tk_machine_run(tk_machine *machine, tk_graph *graph, const atomic_bool *cancel, int *failed, tk_error *err)
{
    if (machine->evidence != TK_SIMULATED) return tk_executor_run(machine->executor, graph, cancel, failed, err);
    *failed = -1;
    if (cancel && atomic_load(cancel)) return tk_fail(err, TK_CANCELLED, "cancelled");
    return tk_simulate(&machine->simulator, graph, &machine->chip, err);
}

tk_frequency_sensor tk_machine_clock_sensor(const tk_machine *machine, int device)
{
    if (machine->evidence != TK_MEASURED || machine->profile.n_devices == 1) return (tk_frequency_sensor){0};
    const tk_cores *cores = &machine->cores[device];
    int core = 0;
    while (cores->confined && !CPU_ISSET(core, &cores->cpus)) core++;
    return tk_frequency_sensor_find("", tk_device_kind_name(machine->profile.devices[device].kind), core);
}

double tk_machine_now_s(const tk_machine *machine)
{
    return machine->evidence == TK_SIMULATED ? machine->chip.now_s : (double)tk_now_ns() * 1e-9 / machine->stretch;
}
