/* A runner's life, and the loop over a submission's work. */
#include <assert.h>

#include "base/memory.h"
#include "device/vulkan/internal.h"

/* A long job goes to the GPU in parts of about this many multiply-adds beyond each matmul's first row. A part is then
 * far shorter than the seconds after which a kernel resets the GPU, and a cancelled job stops soon. */
#define PART_MULTIPLY_ADDS 2e10
#define KEPT_SCRATCH_BYTES (128 * TK_MIB)

size_t tk_vk_scratch_bytes(const tk_setup *setup)
{
    return tk_vk_records_bytes(setup, setup->max_rows) + tk_vk_partials_bytes(setup->model);
}

static tk_status fill(tk_vk_runner *r, tk_error *err)
{
    TK_TRY(tk_vk_stream_create(r->gpu, r->options.pipelines, &r->stream, err));
    r->embedding_row = tk_calloc((size_t)r->model->slot_widths[TK_SLOT_RESIDUAL], sizeof(float));
    if (!r->embedding_row) return tk_fail_memory(err, "preparing the GPU");
    r->working = tk_vk_sharing_find(r->options.sharing, r->host->working_memory);
    if (!r->working.address) TK_TRY(tk_vk_arena_take(&r->lasting, r->host->size.working_bytes, &r->working, err));
    size_t spare_bytes;
    TK_TRY(tk_vk_settle(r, &spare_bytes, err));
    return tk_vk_pages_create(r, spare_bytes, &r->pages, err);
}

tk_status tk_vk_runner_create(const tk_vk_runner_options *options, const tk_host *host, tk_vk_runner **out,
                              tk_error *err)
{
    *out = NULL;
    tk_vk_runner *r = tk_calloc(1, sizeof *r);
    if (!r) return tk_fail_memory(err, "preparing the GPU");
    *r = (tk_vk_runner){*options, &options->sharing->gpu, host, .model = host->setup.model};
    r->lasting = r->scratch = (tk_vk_arena){r->gpu, TK_VK_LOCAL, .least_bytes = TK_MIB};
    const tk_status status = fill(r, err);
    if (status == TK_OK)
        *out = r;
    else
        tk_vk_runner_destroy(r);
    return status;
}

void tk_vk_runner_destroy(tk_vk_runner *r)
{
    if (!r) return;
    tk_vk_pages_destroy(r->pages);
    tk_vk_stream_destroy(r->stream);
    tk_vk_arena_reset(&r->lasting, 0);
    tk_vk_arena_reset(&r->scratch, 0);
    tk_free(r->operands);
    tk_free(r->embedding_row);
    tk_free(r);
}

bool tk_vk_runner_takes(const tk_vk_runner *r, int op)
{
    return op < r->n_resident && tk_vk_knows(&r->host->setup, &r->model->ops[op]);
}

/* On the host, since the embedding may still be in the file. It is the model's first operation, and so the job's. */
static tk_status embed(const tk_vk_runner *r, const tk_work *work, tk_error *err)
{
    int row = work->batch->first_row;
    for (const tk_span *span = work->batch->spans; span < work->batch->spans + work->batch->n_spans; span++)
        for (int i = 0; i < span->length; i++)
            TK_TRY(tk_host_embed(r->host, &r->model->ops[work->op], row++, span, i, r->embedding_row, err));
    return TK_OK;
}

/* Returns how many pieces of work it took. */
static int record_step(tk_vk_runner *r, const tk_work *work, int n_work)
{
    const tk_op *op = &r->model->ops[work->op];
    int count = 1;
    if (op->kind == TK_OP_MATMUL && work->kind == TK_WORK_COMPUTE)
        count = tk_vk_matmul(r, work, n_work);
    else if (op->kind == TK_OP_KV_WRITE)
        tk_vk_kv_write(r, work);
    else if (op->kind == TK_OP_ATTENTION)
        tk_vk_attention(r, work);
    else if (op->kind != TK_OP_EMBED)
        tk_vk_along_rows(r, work);
    if (op[count - 1].out == r->job.quantized_slot) r->job.has_records = false;
    return count;
}

static double long_work(const tk_vk_runner *r, const tk_work *work)
{
    const double more_rows = tk_range_size(work->m) - 1;
    if (r->model->ops[work->op].kind != TK_OP_ATTENTION)
        return more_rows * tk_range_size(work->n) * tk_range_size(work->k);
    int longest = 0;
    for (const tk_span *span = work->batch->spans; span < work->batch->spans + work->batch->n_spans; span++)
        longest = TK_MAX(longest, span->depth + span->length);
    return more_rows * 2 * longest * r->model->ops[work->op].in_width;
}

/* Until the job has ended, the times hold the numbers of marks. */
static void record(tk_vk_runner *r, const tk_submission *submission)
{
    double multiply_adds = 0;
    tk_error err;
    int mark = tk_vk_stream_mark(r->stream);
    for (int i = 0; i < submission->n_work && tk_vk_stream_is_sound(r->stream);) {
        if (multiply_adds > PART_MULTIPLY_ADDS) {
            tk_vk_stream_flush(r->stream);
            multiply_adds = 0;
        }
        tk_vk_stream_note(r->stream, tk_submission_check(submission, &err), &err);
        multiply_adds += long_work(r, &submission->work[i]);
        const int end = i + record_step(r, &submission->work[i], submission->n_work - i), before = mark;
        for (mark = tk_vk_stream_mark(r->stream); i < end; i++)
            if (mark >= 0) submission->times[i] = (tk_interval){before, mark};
    }
}

tk_status tk_vk_runner_run(tk_vk_runner *r, const tk_submission *submission, tk_error *err)
{
    const tk_work *first = submission->work;
    for (const tk_work *work = first; work < first + submission->n_work; work++) {
        assert(work->batch == first->batch);
        if (work->kind == TK_WORK_COMPUTE &&
            (!tk_vk_runner_takes(r, work->op) || tk_needs_cpu(work->batch, &r->model->ops[work->op])))
            return tk_fail(err, TK_UNSUPPORTED, "it was given %s, which it does not take",
                           r->model->ops[work->op].name);
    }
    if (r->model->ops[first->op].kind == TK_OP_EMBED) TK_TRY(embed(r, first, err));

    r->job = (tk_vk_job){.batch = first->batch};
    tk_vk_arena_reset(&r->scratch, KEPT_SCRATCH_BYTES);
    tk_vk_pages_begin(r->pages);
    tk_vk_stream_begin(r->stream, submission->times ? submission->n_work + 1 : 0);
    tk_vk_send_inputs(r, submission);
    record(r, submission);
    tk_vk_fetch_outputs(r, submission);
    const tk_status status = tk_vk_stream_finish(r->stream, err);
    if (status != TK_OK) {
        tk_vk_pages_forget(r->pages);
        return status;
    }

    for (tk_interval *time = submission->times; time && time < submission->times + submission->n_work; time++)
        if (time->end_ns)
            *time = (tk_interval){tk_vk_stream_mark_ns(r->stream, (int)time->start_ns),
                                  tk_vk_stream_mark_ns(r->stream, (int)time->end_ns)};
    tk_vk_pages_deliver(r->pages);
    return TK_OK;
}
