/* A runner's life, and the loop over a submission's work. */
#include <assert.h>

#include "base/memory.h"
#include "device/vulkan/internal.h"

/* A long job goes to the GPU in parts of at most this many multiply-adds beyond each matmul's first row. A part is then
 * far shorter than the 2 s after which amdgpu resets the GPU, and a cancelled job stops soon. */
#define PART_MULTIPLY_ADDS 2e10
#define MATMUL_PARTS 2 /* a matmul does them faster than attention, so it is cut only past this many parts */
#define KEPT_SCRATCH_BYTES (128 * TK_MIB)

size_t tk_vk_scratch_bytes(const tk_setup *setup)
{
    return tk_vk_records_bytes(setup, setup->max_rows) + tk_vk_partials_bytes(setup->model) +
           tk_vk_tiles_bytes(setup->model, setup->max_rows) + tk_vk_convolved_bytes(setup->model, setup->max_rows);
}

static tk_status fill(tk_vk_runner *r, tk_error *err)
{
    TK_TRY(tk_vk_stream_create(r->gpu, r->options.pipelines, &r->stream, err));
    const int *widths = r->model->slot_widths;
    r->embedding_row = tk_calloc((size_t)TK_MAX(widths[TK_SLOT_RESIDUAL], widths[TK_SLOT_LAYER_INPUTS]), sizeof(float));
    r->choices = tk_calloc((size_t)r->host->setup.max_rows * r->model->experts.n_chosen, sizeof *r->choices);
    if (!r->embedding_row || !r->choices) return tk_fail_memory(err, "preparing the GPU");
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
    if (!options->part_multiply_adds) r->options.part_multiply_adds = PART_MULTIPLY_ADDS;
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
    tk_free(r->choices);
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
static int record_op(tk_vk_runner *r, const tk_work *work, int n_work)
{
    const tk_op *op = &r->model->ops[work->op];
    switch (work->kind == TK_WORK_REDUCE ? TK_OP_ADD : op->kind) {
    case TK_OP_EMBED: break;
    case TK_OP_MATMUL:
    case TK_OP_EXPERT_MATMUL: return tk_vk_matmul(r, work, n_work);
    case TK_OP_ROUTE: tk_vk_route(r, work); break;
    case TK_OP_KV_WRITE: tk_vk_kv_write(r, work); break;
    case TK_OP_ATTENTION: tk_vk_attention(r, work); break;
    case TK_OP_DELTA:
    case TK_OP_CONVOLVE: tk_vk_recur(r, work); break;
    default: tk_vk_along_rows(r, work);
    }
    return 1;
}

static double long_work(const tk_vk_runner *r, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    const int first_rows = work->by_expert ? r->model->experts.n_chosen : 1;
    const double more_rows = TK_MAX(tk_range_size(work->m) - first_rows, 0);
    if (work->kind != TK_WORK_COMPUTE) return 0;
    if (op->kind != TK_OP_ATTENTION) return more_rows * tk_range_size(work->n) * tk_range_size(work->k);
    const int window = r->model->layers[op->layer].window;
    int longest = 0;
    for (const tk_span *span = work->batch->spans; span < work->batch->spans + work->batch->n_spans; span++)
        longest = TK_MAX(longest, span->depth + span->length);
    return more_rows * 2 * (window ? TK_MIN(longest, 2 * window) : longest) * op->in_width;
}

/* Ends the submission first, if this work would make it too long. */
static int record_part(tk_vk_runner *r, const tk_submission *submission, const tk_work *work, int n_work)
{
    const double multiply_adds = long_work(r, work);
    if (multiply_adds && r->job.multiply_adds && r->job.multiply_adds + multiply_adds > r->options.part_multiply_adds) {
        tk_vk_stream_flush(r->stream);
        r->job.multiply_adds = 0;
    }
    r->job.multiply_adds += multiply_adds;
    tk_error err;
    tk_vk_stream_note(r->stream, tk_submission_check(submission, &err), &err);
    return record_op(r, work, n_work);
}

/* Attention is cut by tokens and a matmul by outputs, at whole tiles where the parts have room for any. */
static void record_in_parts(tk_vk_runner *r, const tk_submission *submission, const tk_work *work)
{
    const bool is_matmul = tk_op_multiplies(&r->model->ops[work->op]);
    tk_work part = *work;
    tk_range *range = is_matmul ? &part.n : &part.m;
    const int end = range->end, step = is_matmul ? TK_VK_TILE_COLUMNS : 8;
    const int fitting = (int)((tk_range_size(*range) - 1) * r->options.part_multiply_adds / long_work(r, work));
    const int size = fitting >= step ? fitting / step * step : is_matmul ? step : TK_MAX(fitting, 2);
    for (; range->begin < end; range->begin = range->end) {
        range->end = TK_MIN(range->begin + size, end);
        record_part(r, submission, &part, 1);
    }
}

static int record_step(tk_vk_runner *r, const tk_submission *submission, int index)
{
    const tk_work *work = &submission->work[index];
    const tk_op *op = &r->model->ops[work->op];
    int count = 1;
    if (long_work(r, work) > r->options.part_multiply_adds * (tk_op_multiplies(op) ? MATMUL_PARTS : 1))
        record_in_parts(r, submission, work);
    else
        count = record_part(r, submission, work, submission->n_work - index);
    if (op[count - 1].out == r->job.recorded.slot) r->job.recorded.n_parts = 0;
    if (op[count - 1].gives_hidden && work->batch->hidden) tk_vk_fetch_hidden(r, op + count - 1);
    if (work->by_expert && !r->working.host && !tk_work_is_whole(r->model, work)) tk_vk_fetch_choices(r, work);
    return count;
}

/* Until the job has ended, the times hold the numbers of marks. */
static void record(tk_vk_runner *r, const tk_submission *submission)
{
    int mark = tk_vk_stream_mark(r->stream);
    for (int i = 0; i < submission->n_work && tk_vk_stream_is_sound(r->stream);) {
        const int end = i + record_step(r, submission, i), before = mark;
        for (mark = tk_vk_stream_mark(r->stream); i < end; i++)
            if (mark >= 0) submission->times[i] = (tk_interval){before, mark};
    }
}

tk_status tk_vk_runner_run(tk_vk_runner *r, const tk_submission *submission, tk_error *err)
{
    const tk_work *first = submission->work;
    for (const tk_work *work = first; work < first + submission->n_work; work++) {
        assert(work->batch == first->batch);
        if (work->kind == TK_WORK_COMPUTE && !tk_vk_runner_takes(r, work->op))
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
    /* A job ends with its routing whenever another device has a part in the experts. */
    const tk_op *last = &r->model->ops[first[submission->n_work - 1].op];
    if (last->kind == TK_OP_ROUTE && first->batch->routing) tk_host_fill_routing(r->host, first->batch, last);
    return TK_OK;
}
