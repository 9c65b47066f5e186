/* The RKNN device: its life, and the three tasks of a matmul. */
#include "base/memory.h"
#include "device/cpu/cpu.h"
#include "device/rknn/check.h"
#include "device/rknn/internal.h"
#include "device/rknn/trial.h"

/* ---- Staging. The rows that are converted together are cut into strips, each the A and the C of one run. */

typedef struct {
    tk_range rows; /* of the micro-batch */
    tk_rknn_job job;
} strip;

static const tk_matrix *matrix_of(const tk_rknn *self, int op)
{
    const tk_model *model = self->host->setup.model;
    return &model->matrices[model->ops[op].matrix];
}

static strip strip_at(const tk_rknn *self, const tk_work *work, int row)
{
    const tk_rknn_selection *selection = &self->selection;
    const tk_rknn_choice *choice = &selection->ops[work->op];
    const tk_range all = work->converted.end ? work->converted : work->m;
    const int skipped = (row - all.begin) / TK_RKNN_MOST_ROWS * TK_RKNN_MOST_ROWS, first = all.begin + skipped;
    const int height = tk_rknn_height(tk_rknn_height_index(all.end - first));
    const int first_row = work->batch->first_row, track = work->batch->track;
    const size_t a_offset =
        tk_rknn_staging_offset(selection->a_row_bytes, first_row, track) + skipped * selection->a_row_bytes;
    const size_t c_offset = tk_rknn_staging_offset(selection->c_row_bytes, first_row, track) +
                            skipped * selection->c_row_bytes +
                            tk_rknn_c_index(height, 0, choice->first_column) * sizeof(int32_t);
    return (strip){{first, TK_MIN(first + height, all.end)},
                   {{height, tk_range_size(work->k), matrix_of(self, work->op)->n},
                    choice->domain,
                    .a = {self->staging[choice->domain].a, a_offset},
                    .b = {self->copies[work->op].codes, 0},
                    .c = {self->staging[choice->domain].c, c_offset}}};
}

static void convert_strip(const tk_rknn *self, const tk_work *work, const strip *part, tk_range range, int thread)
{
    const tk_op *op = &self->host->setup.model->ops[work->op];
    const tk_rknn_job *job = &part->job;
    const bool is_input = work->kind == TK_WORK_CONVERT_IN;
    const tk_rows *slot = &self->host->slots[0][is_input ? op->in : op->out];
    const size_t row = (size_t)work->batch->first_row + range.begin;
    const tk_rknn_rows rows = {job->shape.m,           range.begin - part->rows.begin,  tk_range_size(range),
                               self->row_scales + row, slot->rows + row * slot->stride, slot->stride};
    if (is_input) {
        tk_rknn_put_activations(&self->rotation, &rows, job->shape.k, tk_rknn_address(job->a),
                                self->scratch + thread * self->scratch_bytes);
    } else {
        const tk_rknn_sums sums = {tk_rknn_address(job->c), job->shape.n,
                                   tk_rknn_segments(job->shape.k, self->estimate.segment_k),
                                   self->copies[work->op].scales, op->vector};
        tk_rknn_take_results(&sums, work->n.begin, work->n.end, &rows);
    }
}

static void convert(tk_device *device, const tk_work *work, tk_range rows, int thread)
{
    const tk_rknn *self = (const tk_rknn *)device;
    for (int row = rows.begin; row < rows.end;) {
        const strip part = strip_at(self, work, row);
        const tk_range range = {row, TK_MIN(rows.end, part.rows.end)};
        convert_strip(self, work, &part, range, thread);
        row = range.end;
    }
}

/* ---- Multiplying */

static tk_status multiply(tk_rknn *self, const tk_work *work, int64_t timeout_ns, tk_error *err)
{
    /* The profile keeps plans from asking this. Calibration does, of matrices whose results mean nothing. */
    const tk_matrix *matrix = matrix_of(self, work->op);
    if (matrix->tensor && tk_range_size(work->k) != matrix->k)
        return tk_fail(err, TK_UNSUPPORTED, "RKNN cannot take a part of K: its profile needs \"whole_k\"");
    for (int row = work->m.begin; row < work->m.end;) {
        const strip part = strip_at(self, work, row);
        TK_TRY(tk_rknn_npu_run(self->npu, &(tk_rknn_matmul){part.job, work->n.begin, work->n.end}, timeout_ns, err));
        row = part.rows.end;
    }
    return TK_OK;
}

static tk_status run(tk_device *device, const tk_submission *submission, tk_error *err)
{
    for (int i = 0; i < submission->n_work; i++) {
        TK_TRY(tk_submission_check(submission, err));
        TK_TRY(multiply((tk_rknn *)device, &submission->work[i], 0, err));
    }
    return TK_OK;
}

static void submit(tk_device *device, tk_submission *submission)
{
    tk_device_thread_submit(((tk_rknn *)device)->thread, submission);
}

static void abandon(tk_device *device)
{
    tk_rknn *self = (tk_rknn *)device;
    tk_rknn_npu_abandon(self->npu);
    tk_device_thread_abandon(self->thread);
}

/* ---- Loading */

static size_t scratch_bytes(const tk_setup *setup)
{
    return TK_ROUND_UP(tk_rknn_requantizing_bytes(tk_rknn_longest_k(setup->model)), 128);
}

static size_t memory_needed(const tk_device *device, const tk_setup *setup)
{
    return ((const tk_rknn *)device)->start.cores->threads * scratch_bytes(setup) + setup->max_rows * sizeof(float);
}

/* It cannot fail, so a failure waits for prepare(). */
static size_t claim(tk_device *device, const tk_setup *setup, size_t spare_bytes)
{
    tk_rknn *self = (tk_rknn *)device;
    const tk_device_profile cpu = tk_cpu_estimate(self->start.kernels, self->start.cores->threads);
    const tk_rknn_means means = {spare_bytes, self->settings.domain_bytes, &cpu, &self->estimate};
    self->selection_status = tk_rknn_select(setup, &means, &self->selection, &self->selection_error);
    return self->selection.bytes;
}

static tk_status tell_selection(const tk_rknn *self, tk_error *err)
{
    const tk_rknn_selection *selection = &self->selection;
    if (self->selection_status != TK_OK) *err = self->selection_error;
    TK_TRY(self->selection_status);
    if (!selection->n_able)
        return tk_fail(err, TK_UNSUPPORTED, "this model has no matmul whose K and N are multiples of %d",
                       TK_RKNN_B_TILE);
    if (selection->n_kept == selection->n_able) return TK_OK;
    tk_fail(err, TK_NO_MEMORY, "there is room for the NPU's copy of %d of %d matrices; all would take %zu MiB more",
            selection->n_kept, selection->n_able,
            TK_CEIL_DIV(selection->bytes_for_all - TK_MIN(selection->bytes, selection->bytes_for_all), TK_MIB));
    if (!selection->n_kept) return TK_NO_MEMORY;
    tk_log_line(&self->start.log, err->message);
    return TK_OK;
}

/* Rows of padding keep what was there before, which starts as random codes so that they too put the NPU to the test. */
static tk_status allocate_staging(tk_rknn *self, int domain, tk_error *err)
{
    const size_t a_bytes = tk_rknn_staging_bytes(&self->selection, self->selection.a_row_bytes);
    const size_t c_bytes = tk_rknn_staging_bytes(&self->selection, self->selection.c_row_bytes);
    TK_TRY(tk_rknn_npu_allocate(self->npu, domain, a_bytes, &self->staging[domain].a, err));
    tk_rknn_fill_randomly(self->staging[domain].a->virt_addr, a_bytes, &(tk_random){0});
    TK_TRY(tk_rknn_npu_allocate(self->npu, domain, c_bytes, &self->staging[domain].c, err));
    /* If it was cleared through the CPU's caches, such a line would later overwrite what the NPU wrote. */
    return tk_rknn_npu_publish(self->npu, domain, self->staging[domain].c, err);
}

/* Every matrix runs once, which also makes the contexts that the first prompt would wait for. */
static tk_status test_weights(tk_rknn *self, tk_error *err)
{
    const tk_model *model = self->host->setup.model;
    const tk_micro_batch batch = {.n_rows = 1, .n_outputs = 1};
    for (int op = 0; op < model->n_ops; op++) {
        if (!self->copies[op].codes || (op && self->copies[op].codes == self->copies[op - 1].codes)) continue;
        const tk_work work = tk_whole_work(model, &batch, op);
        const tk_status status = multiply(self, &work, TK_RKNN_TEST_TIMEOUT_NS, err);
        if (status != TK_OK) return tk_fail_within(err, status, "its self-test failed");
    }
    return TK_OK;
}

static tk_status prepare(tk_device *device, const tk_host *host, tk_error *err)
{
    tk_rknn *self = (tk_rknn *)device;
    const tk_rknn_selection *selection = &self->selection;
    self->host = host;
    TK_TRY(tell_selection(self, err));

    self->scratch_bytes = scratch_bytes(&host->setup);
    self->scratch = tk_calloc((size_t)self->start.cores->threads, self->scratch_bytes);
    self->row_scales = tk_calloc((size_t)host->setup.max_rows, sizeof *self->row_scales);
    self->copies = tk_calloc((size_t)host->setup.model->n_ops, sizeof *self->copies);
    if (!self->scratch || !self->row_scales || !self->copies) return tk_fail_memory(err, "preparing the NPU");

    const int n_buffers = TK_RKNN_TRIAL_BUFFERS + selection->n_kept + 2 * selection->n_domains;
    TK_TRY(tk_rknn_npu_reserve(self->npu, n_buffers, selection->n_domains, err));
    const tk_status status = tk_rknn_choose_method(self->npu, self->settings.method, &self->start.log, err);
    if (status != TK_OK) return tk_fail_within(err, status, "its self-test failed");
    for (int domain = 0; domain < selection->n_domains; domain++) TK_TRY(allocate_staging(self, domain, err));
    TK_TRY(tk_rknn_load_weights(self, err));
    return test_weights(self, err);
}

static bool takes(const tk_device *device, int op)
{
    return ((const tk_rknn *)device)->selection.ops[op].is_kept;
}

static void destroy(tk_device *device)
{
    tk_rknn *self = (tk_rknn *)device;
    tk_device_thread_destroy(self->thread);
    tk_rknn_npu_close(self->npu);
    for (int op = 0; self->copies && op < self->host->setup.model->n_ops; op++) tk_free(self->copies[op].scales);
    tk_free(self->copies);
    tk_free(self->row_scales);
    tk_free(self->scratch);
    tk_rknn_selection_free(&self->selection);
    tk_free(self);
}

tk_status tk_rknn_device_create(const tk_driver_start *start, const tk_rknn_settings *settings,
                                const tk_device_profile *estimate, tk_device **out, tk_error *err)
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
    tk_rknn *self = tk_calloc(1, sizeof *self);
    if (!self) return tk_fail_memory(err, "starting the NPU");
    *self = (tk_rknn){.device = {&methods}, .start = *start, .settings = *settings, .estimate = *estimate};
    tk_rknn_rotation_init(&self->rotation, settings->rotates);
    tk_status status = tk_rknn_npu_open(start->shared, &self->npu, err);
    if (status == TK_OK) status = tk_device_thread_create(&self->device, run, NULL, &self->thread, err);
    if (status == TK_OK)
        *out = &self->device;
    else
        destroy(&self->device);
    return status;
}
