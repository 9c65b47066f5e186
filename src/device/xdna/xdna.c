/* The driver and the device: finding the NPU, and doing submissions on a thread that may be abandoned. */
#include "device/xdna/xdna.h"

#include <stdio.h>

#include "base/memory.h"
#include "device/thread.h"
#include "device/xdna/checks.h"
#include "device/xdna/matmuls.h"

typedef struct {
    tk_device device;
    tk_xdna_model model;
    tk_device_thread *thread;
} xdna;

static tk_status check_work(const xdna *self, const tk_work *work, tk_error *err)
{
    const tk_work whole = tk_whole_work(self->model.host->setup.model, work->batch, work->op);
    if (!self->model.matmuls[work->op].program || tk_range_size(work->k) != whole.k.end ||
        tk_range_size(work->n) != whole.n.end)
        return tk_fail(err, TK_UNSUPPORTED, "it has no weights of %d x %d; its profile must have \"fixed_shapes\"",
                       tk_range_size(work->k), tk_range_size(work->n));
    if (work->m.begin % tk_xdna_limits.m_padding)
        return tk_fail(err, TK_UNSUPPORTED, "it cannot start at row %d; its profile must have an \"m_step\" of %d",
                       work->m.begin, tk_xdna_limits.m_padding);
    return TK_OK;
}

static tk_status multiply(xdna *self, const tk_work *work, tk_error *err)
{
    const tk_xdna_part part = tk_xdna_part_of(&self->model, work);
    tk_device_thread_begin_blocking(self->thread);
    const tk_status status = tk_xdna_run_part(&self->model, &part, err);
    return tk_device_thread_end_blocking(self->thread) ? status : TK_CANCELLED;
}

static tk_status run(tk_device *device, const tk_submission *submission, tk_error *err)
{
    for (int i = 0; i < submission->n_work; i++) {
        TK_TRY(tk_submission_check(submission, err));
        TK_TRY(check_work((xdna *)device, &submission->work[i], err));
        TK_TRY(multiply((xdna *)device, &submission->work[i], err));
    }
    return TK_OK;
}

/* Everything is part of the claim, so that a tight budget goes without the NPU and not without the model. */
static size_t memory_needed(const tk_device *device, const tk_setup *setup)
{
    (void)device;
    (void)setup;
    return 0;
}

static size_t claim(tk_device *device, const tk_setup *setup, size_t spare_bytes)
{
    return tk_xdna_claim(&((xdna *)device)->model, setup, spare_bytes);
}

static tk_status prepare(tk_device *device, const tk_host *host, tk_error *err)
{
    xdna *self = (xdna *)device;
    TK_TRY(tk_xdna_prepare(&self->model, host, err));
    return tk_device_thread_create(device, run, NULL, &self->thread, err);
}

static bool takes(const tk_device *device, int op)
{
    return ((const xdna *)device)->model.matmuls[op].program != NULL;
}

static void convert(tk_device *device, const tk_work *work, tk_range rows, int thread)
{
    (void)thread;
    tk_xdna_convert(&((xdna *)device)->model, work, rows);
}

static void submit(tk_device *device, tk_submission *submission)
{
    tk_device_thread_submit(((xdna *)device)->thread, submission);
}

static void abandon(tk_device *device)
{
    tk_device_thread_abandon(((xdna *)device)->thread);
}

static void destroy(tk_device *device)
{
    xdna *self = (xdna *)device;
    tk_device_thread_destroy(self->thread);
    tk_xdna_model_free(&self->model);
    tk_free(self);
}

static tk_status create(const tk_driver_start *start, tk_device **out, tk_error *err)
{
    static const tk_device_methods methods = {.memory_needed = memory_needed,
                                              .prepare = prepare,
                                              .submit = submit,
                                              .abandon = abandon,
                                              .destroy = destroy,
                                              .claim = claim,
                                              .takes = takes,
                                              .convert = convert};
    *out = NULL;
    xdna *self = tk_calloc(1, sizeof *self);
    if (!self) return tk_fail_memory(err, "starting the NPU");
    self->device.methods = &methods;
    self->model.start = *start;
    const tk_status status = tk_xdna_npu_open(&self->model.npu, err);
    if (status == TK_OK)
        *out = &self->device;
    else
        destroy(&self->device);
    return status;
}

/* The figures are what Cyronius/zest reports for this kernel on a busy Ryzen AI Max, with the rate halved. */
tk_device_profile tk_xdna_profile(void)
{
    tk_device_profile profile = {.kind = TK_KIND_NPU,
                                 .matmul_only = true,
                                 .dense_only = true,
                                 .fixed_shapes = true,
                                 .m_step = tk_xdna_limits.m_padding,
                                 .k_step = 1, /* any K and N will do, since they are padded */
                                 .n_step = 1,
                                 .k_padding = tk_xdna_limits.k_padding,
                                 .n_padding = tk_xdna_limits.n_padding,
                                 .most_k = tk_xdna_limits.most_k,
                                 .least_n = tk_xdna_limits.least_n,
                                 .most_n = tk_xdna_limits.most_n,
                                 .job_rows = tk_xdna_limits.tallest_job,
                                 .tile_rows = TK_XDNA_BAND_ROWS,
                                 .tile_outputs = TK_XDNA_ARRAY_OUTPUTS,
                                 .most_weight_gb = (double)tk_xdna_limits.most_bytes / 1e9,
                                 .submit_us = 100,
                                 .weight_bits = tk_xdna_limits.weight_bits,
                                 .gb_per_s = 46,
                                 .convert_in_ns = 0.2,
                                 .convert_out_ns = 0.2};
    for (int type = 0; type < TK_TYPE_COUNT; type++) profile.rates[type].gmac_per_s = 3000;
    return profile;
}

static tk_status find(bool is_named, tk_driver_found *out, tk_error *err)
{
    (void)is_named;
    tk_xdna_npu npu = {0};
    const tk_status status = tk_xdna_npu_open(&npu, err);
    out->estimate = tk_xdna_profile();
    snprintf(out->description, sizeof out->description, "%s", npu.description);
    tk_xdna_npu_close(&npu);
    return status;
}

static tk_status foresee(const tk_driver_start *start, const tk_setup *setup, bool *taken, tk_error *err)
{
    tk_xdna_model model = {.npu.node.fd = -1, .start = *start};
    const tk_status status = tk_xdna_choose_matmuls(&model, setup, tk_xdna_limits.most_bytes, err);
    for (int op = 0; op < model.n_ops; op++) taken[op] = model.matmuls[op].shape.k != 0;
    tk_xdna_model_free(&model);
    return status;
}

const tk_driver tk_xdna_driver = {.name = "xdna",
                                  .kind = TK_KIND_NPU,
                                  .caveat = "not run on hardware",
                                  .locks_memory = true,
                                  .find = find,
                                  .create = create,
                                  .foresee = foresee,
                                  .self_test = tk_xdna_self_test,
                                  .checks = tk_xdna_checks};
