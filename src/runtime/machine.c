#include "runtime/machine.h"

#include <stdio.h>
#include <strings.h>

#include "device/cpu/cpu.h"
#include "device/emulated/emulated.h"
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

/* Little cores would hold up any step that they shared with the big ones, but they can convert for an NPU meanwhile.
 * They get no more threads than the big ones, for which the NPU keeps scratch memory. */
static void add_converter(tk_machine *machine)
{
    const double slowdown_of_core = 4; /* until it is calibrated: a Cortex-A55 beside an A76, as in profiles/ */
    const tk_cores *big = &machine->cores[0];
    const int threads = TK_MIN(CPU_COUNT(&big->slow_cpus), big->threads), index = machine->profile.n_devices;
    if (!threads || machine->profile.devices[index - 1].kind != TK_KIND_NPU) return;
    machine->profile.n_devices++;
    machine->cores[index] = (tk_cores){threads, .confined = true, .cpus = big->slow_cpus, .reason = "little cores"};
    tk_device_profile *converter = &machine->profile.devices[index];
    *converter = (tk_device_profile){"cpu:little", .converts_only = true, .m_step = 1, .k_step = 1, .n_step = 1};
    converter->submit_us = machine->profile.devices[0].submit_us;
    converter->convert_slowdown = slowdown_of_core * big->threads / threads;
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
    add_converter(machine);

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
    const unsigned all = (1U << tk_profile_count_computing(actual)) - 1;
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

tk_status tk_machine_describe(const tk_machine_options *options, const tk_cores *cores, tk_machine *out, tk_error *err)
{
    const char *chip = options->emulate ? options->emulate : options->simulate;
    *out = (tk_machine){.evidence = !chip ? TK_MEASURED : options->emulate ? TK_EMULATED : TK_SIMULATED, .stretch = 1};
    if (options->emulate && options->simulate)
        return tk_fail(err, TK_INVALID, "give --emulate or --simulate, not both");
    if (options->stretch && !options->emulate) return tk_fail(err, TK_INVALID, "--stretch needs --emulate");
    tk_device_list list;
    TK_TRY(tk_device_list_parse(options->devices, &list, err));
    if (!options->simulate) {
        out->all_cores = *cores;
        TK_TRY(tk_cpu_choose_kernels(&out->kernels, err));
    }
    return chip ? describe_chip(out, chip, &list, options->stretch, err)
                : describe_real(out, &list, options->policy, err);
}

tk_frequency_sensor tk_machine_clock_sensor(const tk_machine *machine, int device)
{
    if (machine->evidence != TK_MEASURED || machine->profile.n_devices == 1) return (tk_frequency_sensor){0};
    const tk_cores *cores = &machine->cores[device];
    int core = 0;
    while (cores->confined && !CPU_ISSET(core, &cores->cpus)) core++;
    return tk_frequency_sensor_find("", tk_device_kind_name(machine->profile.devices[device].kind), core);
}
