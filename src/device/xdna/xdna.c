/* The driver and the device: finding the NPU, and doing submissions on a thread that may be abandoned. */
#include "device/xdna/xdna.h"

#include <stdio.h>

#include "base/memory.h"
#include "device/thread.h"
#include "device/xdna/matmuls.h"

enum { SELF_TEST_SHAPES = 4 };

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
        return tk_fail(err, TK_UNSUPPORTED, "it has no kernel for %d x %d; its profile must have \"fixed_shapes\"",
                       tk_range_size(work->k), tk_range_size(work->n));
    return TK_OK;
}

static tk_status multiply(xdna *self, tk_work work, tk_error *err)
{
    const tk_slot out = self->model.host->setup.model->ops[work.op].out;
    const int first_row = work.batch->first_row;
    tk_device_thread_begin_blocking(self->thread);
    const tk_status status = tk_xdna_multiply(&self->model, work.op, out, first_row, work.m, err);
    return tk_device_thread_end_blocking(self->thread) ? status : TK_CANCELLED;
}

static tk_status run(tk_device *device, const tk_submission *submission, tk_error *err)
{
    for (int i = 0; i < submission->n_work; i++) {
        TK_TRY(tk_submission_check(submission, err));
        TK_TRY(check_work((xdna *)device, &submission->work[i], err));
        TK_TRY(multiply((xdna *)device, submission->work[i], err));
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
    self->model.npu.start = *start;
    const tk_status status = tk_xdna_npu_open(&self->model.npu, err);
    if (status == TK_OK)
        *out = &self->device;
    else
        destroy(&self->device);
    return status;
}

/* Half the rate that the paper's NPU baseline implies, with the times that its code gives to launch and to switch. */
static tk_device_profile estimate(void)
{
    tk_device_profile profile = {.matmul_only = true,
                                 .fixed_shapes = true,
                                 .m_step = TK_XDNA_M_STEP,
                                 .k_step = 1,
                                 .n_step = 1,
                                 .submit_us = 200,
                                 .reconfigure_us = 2400,
                                 .weight_bits = 8.0 * TK_XDNA_TILE_BYTES / TK_XDNA_TILE_INPUTS / TK_XDNA_TILE_OUTPUTS,
                                 .gb_per_s = 50,
                                 .convert_in_ns = 0.2,
                                 .convert_out_ns = 0.2};
    for (int type = 0; type < TK_TYPE_COUNT; type++) profile.rates[type].gmac_per_s = 2500;
    return profile;
}

static tk_status find(bool is_named, tk_driver_found *out, tk_error *err)
{
    (void)is_named;
    tk_xdna_npu npu = {0};
    const tk_status status = tk_xdna_npu_open(&npu, err);
    out->estimate = estimate();
    snprintf(out->description, sizeof out->description, "%s", npu.node.description);
    tk_xdna_npu_close(&npu);
    return status;
}

static tk_status foresee(const tk_driver_start *start, const tk_setup *setup, bool *taken, tk_error *err)
{
    tk_xdna_model model = {.npu.start = *start};
    tk_status status = tk_xdna_npu_open(&model.npu, err);
    if (status == TK_OK && !tk_xdna_claim(&model, setup, SIZE_MAX))
        status = tk_fail(err, TK_UNSUPPORTED, "%s", model.why_none.message);
    for (int op = 0; op < model.n_ops; op++) taken[op] = model.matmuls[op].kernel != NULL;
    tk_xdna_model_free(&model);
    return status;
}

/* Without a model there are too many kernels to try, so this takes a spread of the manifest's shapes. */
static tk_status test_some_shapes(tk_xdna_npu *npu, tk_error *err)
{
    const int max_rows = TK_XDNA_M_STEP << (TK_XDNA_HEIGHTS - 1);
    const size_t count = npu->manifest.count, step = TK_CEIL_DIV(count, SELF_TEST_SHAPES);
    size_t needed_bytes = 0;
    for (size_t i = 0; i < count; i += step) {
        const tk_xdna_shape shape = npu->manifest.kernels[i].shape;
        needed_bytes = TK_MAX(needed_bytes, tk_xdna_buffer_bytes(tk_xdna_weight_bytes(shape)) +
                                                tk_xdna_rows_bytes(max_rows, shape.k + shape.n));
    }
    TK_TRY(tk_xdna_start(&npu->node, tk_xdna_own_bytes() + needed_bytes, err));
    for (size_t i = 0; i < count; i += step) {
        const tk_xdna_shape shape = npu->manifest.kernels[i].shape;
        const int n_before = npu->n_programs;
        const tk_xdna_program *program;
        TK_TRY(tk_xdna_program_for(npu, shape, max_rows, &program, err));
        for (int height = 0; npu->n_programs > n_before && height < TK_XDNA_HEIGHTS; height++) {
            char line[96];
            snprintf(line, sizeof line, "the kernel for %d x %d x %d agrees with the CPU", TK_XDNA_M_STEP << height,
                     shape.k, shape.n);
            if (program->streams[height].handle) tk_log_line(&npu->start.log, line);
        }
    }
    return TK_OK;
}

static tk_status self_test(const tk_driver_start *start, tk_error *err)
{
    tk_xdna_npu npu = {.start = *start};
    tk_status status = tk_xdna_npu_open(&npu, err);
    if (status == TK_OK) status = test_some_shapes(&npu, err);
    tk_xdna_npu_close(&npu);
    return status;
}

const tk_driver tk_xdna_driver = {.name = "xdna",
                                  .kind = TK_KIND_NPU,
                                  .caveat = "not run on hardware",
                                  .locks_memory = true,
                                  .find = find,
                                  .create = create,
                                  .foresee = foresee,
                                  .self_test = self_test};
