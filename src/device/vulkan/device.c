#include "device/vulkan/device.h"

#include <limits.h>

#include "base/memory.h"
#include "device/thread.h"
#include "device/vulkan/check/check.h"

#define PATIENCE_S 90        /* beyond the minute after which older amdgpu, the most patient, resets a compute queue */
#define SOFTWARE_PATIENCE 10 /* times as long: such a driver compiles each shader within its first job */
#define SMALL_BUFFERS_BYTES (8 * TK_MIB) /* the least of staging memory, scratch memory and vectors */
enum { LEAST_WORKGROUPS = 32 };          /* two for each compute unit of a Radeon 890M */
enum { SEQUENCE_SHARES = 8 }; /* weights leave one of these, of the memory that can be shared, for a longer context */

typedef struct {
    tk_device device;
    tk_vk_runner_options options; /* for checks */
    tk_log log;
    tk_progress progress;
    size_t allowance_bytes;
    tk_vk_runner *runner;
    tk_device_thread *thread;
} gpu_device;

static tk_vk_gpu *gpu_of(const gpu_device *d)
{
    return &d->options.sharing->gpu;
}

static tk_vk_adapter *adapter_of(const gpu_device *d)
{
    return &gpu_of(d)->adapter;
}

static int patience_s(const gpu_device *d)
{
    return adapter_of(d)->is_software ? SOFTWARE_PATIENCE * PATIENCE_S : PATIENCE_S;
}

static size_t own_bytes(const tk_vk_adapter *adapter, const tk_setup *setup)
{
    return tk_vk_scratch_bytes(setup) +
           (adapter->abilities & TK_VK_SHARES_ALL ? 0 : tk_host_measure(setup).working_bytes);
}

/* Activations that are not shared pass through staging memory, of about their own size. */
static size_t memory_needed(const tk_device *device, const tk_setup *setup)
{
    const tk_vk_adapter *adapter = adapter_of((const gpu_device *)device);
    const size_t staging_bytes = adapter->abilities & TK_VK_SHARES_ALL ? 0 : tk_host_measure(setup).working_bytes;
    return staging_bytes + (adapter->is_discrete ? 0 : own_bytes(adapter, setup));
}

/* The activations are mapped before the weights, but the pages and the GPU's own buffers after. */
static void reserve_shared_memory(tk_vk_sharing *sharing, const tk_setup *setup)
{
    const size_t longer_bytes = TK_MIN(tk_vk_sequence_bytes(setup, INT_MAX), sharing->most_bytes / SEQUENCE_SHARES);
    sharing->reserved_bytes = SMALL_BUFFERS_BYTES + own_bytes(&sharing->gpu.adapter, setup) +
                              TK_MAX(tk_vk_sequence_bytes(setup, TK_VK_RESERVED_CONTEXT), longer_bytes);
}

static size_t claim(tk_device *device, const tk_setup *setup, size_t spare_bytes)
{
    gpu_device *d = (gpu_device *)device;
    if (adapter_of(d)->is_discrete) return 0;
    reserve_shared_memory(d->options.sharing, setup);
    return d->allowance_bytes = TK_MIN(tk_vk_copies_bytes(adapter_of(d), setup), spare_bytes);
}

static tk_mapper *mapper(tk_device *device)
{
    return &((gpu_device *)device)->options.sharing->mapper;
}

/* The first of the faster kinds of arithmetic that is still in use; 0 if there is none. */
static unsigned fastest_ability(const gpu_device *d)
{
    const unsigned left = adapter_of(d)->abilities & (TK_VK_MATRICES | TK_VK_INTEGER_DOT | TK_VK_SUBGROUPS);
    return left & -left;
}

/* A shader that a driver gets wrong, or will not compile, costs speed and not answers. */
static tk_status find_sound_shaders(gpu_device *d, const tk_setup *setup, tk_error *err)
{
    for (;;) {
        tk_status status = tk_vk_check_model(&d->options, setup, err);
        unsigned ability = fastest_ability(d);
        if (status == TK_OK) {
            status = tk_vk_check_models_subnormals(&d->options, setup, err);
            if (adapter_of(d)->abilities & TK_VK_SUBNORMALS) ability = TK_VK_SUBNORMALS;
        }
        if ((status != TK_INVALID && status != TK_UNSUPPORTED) || !ability) return status;
        adapter_of(d)->abilities &= ~ability;
        tk_fail_within(err, status, "the gpu goes on without %s", tk_vk_ability_name(ability));
        tk_log_line(&d->log, err->message);
    }
}

static void tell_residence(const gpu_device *d, const tk_setup *setup)
{
    const tk_model *model = setup->model;
    for (int i = 0; i < model->n_ops; i++) {
        if (!tk_vk_knows(setup, &model->ops[i]) || tk_vk_runner_takes(d->runner, i)) continue;
        tk_error line;
        const bool can_be_raised = adapter_of(d)->budget.is_set_by_gtt && !adapter_of(d)->is_discrete;
        tk_fail(&line, TK_OK, "the gpu has room for %d of the %d layers, and not for the output head%s",
                model->ops[i].out == TK_SLOT_LOGITS ? model->n_layers : model->ops[i].layer, model->n_layers,
                can_be_raised ? "; " TK_VK_GTT_ADVICE : "");
        tk_log_line(&d->log, line.message);
        return;
    }
}

static tk_status prepare(tk_device *device, const tk_host *host, tk_error *err)
{
    gpu_device *d = (gpu_device *)device;
    const tk_vk_adapter *adapter = adapter_of(d);
    tk_vk_pipelines_watch(d->options.pipelines, &d->progress);
    d->options.sharing->reserved_bytes = 0; /* the weights are mapped, and the checks' own may use that room */
    TK_TRY(find_sound_shaders(d, &host->setup, err));

    tk_vk_runner_options options = d->options;
    const size_t usable_bytes = (size_t)(TK_VK_USABLE_SHARE * (double)adapter->free_bytes);
    options.allowance_bytes = adapter->is_discrete
                                  ? usable_bytes - TK_MIN(own_bytes(adapter, &host->setup), usable_bytes)
                                  : d->allowance_bytes;
    options.least_workgroups = LEAST_WORKGROUPS;
    options.progress = &d->progress;
    TK_TRY(tk_vk_runner_create(&options, host, &d->runner, err));
    tell_residence(d, &host->setup);
    tk_vk_pipelines_watch(d->options.pipelines, NULL);
    tk_vk_pipelines_save(d->options.pipelines);
    gpu_of(d)->patience_s = INT_MAX; /* from now on, whoever submits judges what is late */
    return TK_OK;
}

static bool takes(const tk_device *device, int op)
{
    return tk_vk_runner_takes(((const gpu_device *)device)->runner, op);
}

tk_status tk_vk_foresee(const tk_driver_start *start, const tk_setup *setup, bool *taken, tk_error *err)
{
    (void)start, (void)err;
    for (int op = 0; op < setup->model->n_ops; op++) taken[op] = tk_vk_knows(setup, &setup->model->ops[op]);
    return TK_OK;
}

static tk_status run(tk_device *device, const tk_submission *submission, tk_error *err)
{
    return tk_vk_runner_run(((gpu_device *)device)->runner, submission, err);
}

static void submit(tk_device *device, tk_submission *submission)
{
    tk_device_thread_submit(((gpu_device *)device)->thread, submission);
}

/* Vulkan cannot take work back. Work on copies can be left to itself, but work in the host's memory is given time to
 * end, or for the kernel to reset the GPU. */
static void abandon(tk_device *device)
{
    gpu_device *d = (gpu_device *)device;
    gpu_of(d)->patience_s = adapter_of(d)->abilities & TK_VK_SHARES_ALL ? patience_s(d) : 0;
    tk_device_thread_abandon(d->thread);
}

static bool may_still_write(const tk_device *device)
{
    const gpu_device *d = (const gpu_device *)device;
    return gpu_of(d)->is_stuck && adapter_of(d)->abilities & TK_VK_SHARES_ALL;
}

static void destroy(tk_device *device)
{
    gpu_device *d = (gpu_device *)device;
    tk_device_thread_destroy(d->thread);
    tk_vk_runner_destroy(d->runner);
    tk_vk_pipelines_destroy(d->options.pipelines);
    tk_vk_sharing_release(d->options.sharing);
    tk_free(d);
}

tk_status tk_vk_create(const tk_driver_start *start, tk_device **out, tk_error *err)
{
    static const tk_device_methods methods = {.memory_needed = memory_needed,
                                              .prepare = prepare,
                                              .submit = submit,
                                              .abandon = abandon,
                                              .destroy = destroy,
                                              .may_still_write = may_still_write,
                                              .claim = claim,
                                              .mapper = mapper,
                                              .takes = takes};
    *out = NULL;
    gpu_device *d = tk_calloc(1, sizeof *d);
    if (!d) return tk_fail_memory(err, "starting the GPU");
    d->device.methods = &methods;
    d->options = (tk_vk_runner_options){.kernels = start->kernels, .allowance_bytes = SIZE_MAX};
    d->log = start->log;
    d->progress = start->progress;
    tk_status status = tk_vk_sharing_create(start->is_named, &d->options.sharing, err);
    if (status == TK_OK) gpu_of(d)->patience_s = patience_s(d);
    if (status == TK_OK) status = tk_vk_pipelines_create(gpu_of(d), d->log, &d->options.pipelines, err);
    if (status == TK_OK) status = tk_device_thread_create(&d->device, run, NULL, &d->thread, err);
    if (status == TK_OK)
        *out = &d->device;
    else
        destroy(&d->device);
    return status;
}

static void report(const gpu_device *d, const char *subject, double error)
{
    tk_error line;
    tk_fail(&line, TK_OK, "%s: within %.1e of the CPU", subject, error);
    tk_log_line(&d->log, line.message);
}

static const tk_vk_heads usual_heads = {4, 128, false};
static const tk_recurrent_shape usual_delta = {.key_dim = 128, .value_dim = 128, .taps = 4};

static tk_status check_types(const gpu_device *d, tk_error *err)
{
    for (tk_type type = 0; type < TK_TYPE_COUNT; type++) {
        double error;
        if (!tk_vk_decodes(type)) continue;
        TK_TRY(tk_vk_check_matmul(&d->options, (tk_vk_matmuls){type, INT_MAX, INT_MAX}, &error, err));
        report(d, tk_type_describe(type).name, error);
    }
    const tk_status status = tk_vk_check_subnormals(&d->options, TK_Q6_K, err);
    if (status != TK_INVALID) return status;
    tk_log_line(&d->log, "the driver reads subnormal scales as zero, so the shaders decode them");
    adapter_of(d)->abilities &= ~TK_VK_SUBNORMALS;
    return tk_vk_check_subnormals(&d->options, TK_Q6_K, err);
}

static tk_status check_all(const gpu_device *d, tk_error *err)
{
    double errors[2];
    TK_TRY(tk_vk_check_layer(&d->options, usual_heads, errors, err));
    TK_TRY(tk_vk_check_layer(&d->options, (tk_vk_heads){4, 128, true}, errors + 1, err));
    report(d, "norms, RoPE and attention", TK_MAX(errors[0], errors[1]));
    TK_TRY(tk_vk_check_recurrence(&d->options, usual_delta, errors, err));
    TK_TRY(tk_vk_check_recurrence(&d->options, (tk_recurrent_shape){.value_dim = 128, .taps = 3}, errors + 1, err));
    report(d, "recurrent layers", TK_MAX(errors[0], errors[1]));
    TK_TRY(tk_vk_check_experts(&d->options, TK_Q4_K, (tk_experts){.normalized = true}, errors, err));
    report(d, "experts", errors[0]);
    TK_TRY(check_types(d, err));
    tk_vk_pipelines_save(d->options.pipelines);
    return TK_OK;
}

tk_status tk_vk_self_test(const tk_driver_start *start, tk_error *err)
{
    tk_device *device;
    TK_TRY(tk_vk_create(start, &device, err));
    const tk_status status = check_all((gpu_device *)device, err);
    destroy(device);
    return status;
}

/* The self-test meets only the fastest shaders and the best way of sharing memory, and stops at its first failure. This
 * has the GPU use `wanted` and nothing better, on one type of weights. */
static tk_status check_with_only(const tk_driver_start *start, unsigned wanted, tk_error *err)
{
    tk_device *device;
    TK_TRY(tk_vk_create(start, &device, err));
    gpu_device *d = (gpu_device *)device;
    const unsigned lacking = wanted & ~adapter_of(d)->abilities;
    adapter_of(d)->abilities = wanted | TK_VK_SUBNORMALS;
    double errors[2];
    tk_status status = lacking ? tk_fail(err, TK_NOT_FOUND, "this GPU goes without %s", tk_vk_ability_name(lacking))
                               : tk_vk_check_layer(&d->options, usual_heads, &errors[0], err);
    if (status == TK_OK)
        status = tk_vk_check_matmul(&d->options, (tk_vk_matmuls){TK_Q4_0, INT_MAX, INT_MAX}, &errors[1], err);
    if (status == TK_OK) report(d, "a layer's operations and Q4_0", TK_MAX(errors[0], errors[1]));
    destroy(device);
    return status;
}

static tk_status check_plain_shaders(const tk_driver_start *start, tk_error *err)
{
    return check_with_only(start, 0, err);
}

static tk_status check_subgroups(const tk_driver_start *start, tk_error *err)
{
    return check_with_only(start, TK_VK_SUBGROUPS, err);
}

static tk_status check_integer_dot(const tk_driver_start *start, tk_error *err)
{
    return check_with_only(start, TK_VK_INTEGER_DOT, err);
}

static tk_status check_matrices(const tk_driver_start *start, tk_error *err)
{
    return check_with_only(start, TK_VK_MATRICES | TK_VK_SUBGROUPS, err);
}

static tk_status check_shared_memory(const tk_driver_start *start, tk_error *err)
{
    return check_with_only(start, TK_VK_SHARES_ALL | TK_VK_SHARES_CONSTANTS, err);
}

static tk_status check_imports(const tk_driver_start *start, tk_error *err)
{
    return check_with_only(start, TK_VK_IMPORTS | TK_VK_SHARES_ALL | TK_VK_SHARES_CONSTANTS, err);
}

const tk_check tk_vk_checks[] = {
    {"plain-shaders", "the plainest shaders agree with the CPU, on copied memory", check_plain_shaders},
    {"subgroups", "the shaders that use subgroups agree with the CPU", check_subgroups},
    {"integer-dot", "the shaders that use integer dot products agree with the CPU", check_integer_dot},
    {"matrices", "the shaders that use cooperative matrices agree with the CPU", check_matrices},
    {"shared-memory", "the CPU and the GPU see each other's writes to the driver's memory", check_shared_memory},
    {"imports", "the GPU can work in the host's own memory", check_imports},
    {0},
};
