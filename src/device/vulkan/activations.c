/* Where the GPU finds the activations. If it has only a copy, a job starts by sending what it reads before writing, and
 * ends by fetching what a later operation may read. The logits' memory is the caller's, so they are always staged. */
#include <string.h>

#include "device/vulkan/internal.h"

float *tk_vk_host_row(const tk_vk_runner *r, int copy, tk_slot slot, int row)
{
    const tk_rows *rows = &r->host->slots[copy][slot];
    return rows->rows + (size_t)(r->job.batch->first_row + row) * rows->stride;
}

static float *host_rotation(const tk_vk_runner *r, int rope, int row)
{
    return r->host->rotations[rope] + (size_t)(r->job.batch->first_row + row) * 2 * r->model->ropes[rope].dims;
}

static tk_vk_place place_of(const tk_vk_runner *r, const float *in_host)
{
    return tk_vk_after(r->working, (size_t)((const uint8_t *)in_host - r->host->working_memory));
}

tk_vk_place tk_vk_row(const tk_vk_runner *r, int copy, tk_slot slot, int row)
{
    if (slot == TK_SLOT_LOGITS)
        return tk_vk_after(r->job.logits, (size_t)row * tk_vk_stride(r, slot) * 4 * sizeof(float));
    return place_of(r, tk_vk_host_row(r, copy, slot, row));
}

tk_vk_place tk_vk_rotation(const tk_vk_runner *r, int rope, int row)
{
    return place_of(r, host_rotation(r, rope, row));
}

uint32_t tk_vk_stride(const tk_vk_runner *r, tk_slot slot)
{
    if (slot == TK_SLOT_LOGITS) return (uint32_t)TK_CEIL_DIV(r->model->n_vocab, 4);
    return (uint32_t)r->host->slots[0][slot].stride / 4;
}

static tk_range hull(tk_range a, tk_range b)
{
    return a.end ? (tk_range){TK_MIN(a.begin, b.begin), TK_MAX(a.end, b.end)} : b;
}

typedef struct {
    tk_range slots[TK_MAX_DEVICES][TK_SLOT_COUNT], rotations[TK_MAX_ROPES];
} needs;

static void note_read(const tk_vk_runner *r, needs *all, int copy, tk_slot slot, tk_range rows, int width)
{
    const tk_vk_box *written = &r->job.written[copy][slot];
    if (written->rows.begin > rows.begin || written->rows.end < rows.end || tk_range_size(written->columns) < width)
        all->slots[copy][slot] = hull(all->slots[copy][slot], rows);
}

/* The slots that an operation reads beside `in` and `other`. */
static uint64_t unnamed_inputs(const tk_op *op)
{
    if (op->kind == TK_OP_DELTA) return TK_VK_SLOT(TK_SLOT_DECAY) | TK_VK_SLOT(TK_SLOT_STRENGTH);
    return tk_op_by_expert(op) ? TK_VK_SLOT(TK_SLOT_CHOICES) : 0;
}

/* One box for each slot is enough: a job's parts of one operation are neighbours, and a slot is read whole before
 * another operation writes it. */
static void note_work(tk_vk_runner *r, needs *all, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    if (op->kind == TK_OP_EMBED || op->in == TK_SLOT_LOGITS) return; /* the host embeds */
    const tk_range whole = {0, tk_rows_for(work->batch, op)}, written = work->by_expert ? whole : work->m;
    if (work->kind == TK_WORK_REDUCE) {
        for (int copy = 0; copy <= work->partial; copy++) note_read(r, all, copy, op->out, work->m, op->out_width);
    } else {
        const bool reads_all = op->kind == TK_OP_SELECT || op->kind == TK_OP_JOIN || op->kind == TK_OP_AVERAGE;
        const tk_range rows = reads_all ? (tk_range){0, work->batch->n_rows} : written;
        note_read(r, all, 0, op->in, rows, op->in_width);
        note_read(r, all, 0, op->other, rows, op->other_width);
        for (tk_slot slot = 0; slot < TK_SLOT_COUNT; slot++)
            if (unnamed_inputs(op) & TK_VK_SLOT(slot)) note_read(r, all, 0, slot, rows, r->model->slot_widths[slot]);
    }
    if (op->kind == TK_OP_ROPE) all->rotations[op->rope] = (tk_range){0, work->batch->n_rows};
    if (op->kind == TK_OP_KV_WRITE || op->out == TK_SLOT_LOGITS) return;
    if (work->by_expert && !tk_work_is_whole(r->model, work)) return; /* those results are no box, and go back apart */

    tk_vk_box *box = &r->job.written[work->kind == TK_WORK_REDUCE ? 0 : work->partial][op->out];
    box->rows = hull(box->rows, written);
    box->columns = hull(box->columns, op->kind == TK_OP_MATMUL ? work->n : (tk_range){0, op->out_width});
}

static void send(tk_vk_runner *r, const float *begin, const float *end)
{
    tk_vk_stream_upload(r->stream, place_of(r, begin), begin, (size_t)(end - begin) * sizeof(float));
}

/* An operation on logits that this job has not wholly made starts from the caller's. */
static void stage_logits(tk_vk_runner *r, const tk_submission *submission)
{
    const tk_micro_batch *batch = r->job.batch;
    const size_t n_vocab = (size_t)r->model->n_vocab, stride = 4 * (size_t)tk_vk_stride(r, TK_SLOT_LOGITS);
    bool are_whole = false;
    for (const tk_work *work = submission->work; work < submission->work + submission->n_work; work++) {
        const tk_op *op = &r->model->ops[work->op];
        if (op->out != TK_SLOT_LOGITS) continue;
        if (!r->job.logits.host)
            r->job.logits = tk_vk_stream_stage(r->stream, batch->n_outputs * stride * sizeof(float));
        float *staged = (float *)r->job.logits.host;
        if (!staged || are_whole) continue;
        for (int row = 0; op->in == TK_SLOT_LOGITS && row < batch->n_outputs; row++)
            memcpy(staged + row * stride, batch->logits + row * n_vocab, n_vocab * sizeof(float));
        const tk_range n = op->kind == TK_OP_MATMUL ? work->n : (tk_range){0, r->model->n_vocab};
        tk_vk_stream_deliver(r->stream, (tk_vk_delivery){batch->logits + work->m.begin * n_vocab + n.begin,
                                                         staged + work->m.begin * stride + n.begin, n_vocab, stride,
                                                         tk_range_size(work->m), tk_range_size(n)});
        are_whole = tk_work_is_whole(r->model, work);
    }
}

/* Whatever other devices give to a job is complete before it starts, so all of it can go first. */
void tk_vk_send_inputs(tk_vk_runner *r, const tk_submission *submission)
{
    stage_logits(r, submission);
    if (r->working.host) return;
    needs all = {0};
    for (int i = 0; i < submission->n_work; i++) note_work(r, &all, &submission->work[i]);
    tk_vk_stream_order(r->stream, 0, TK_VK_EVERYTHING);
    for (int copy = 0; copy < TK_MAX_DEVICES; copy++)
        for (tk_slot slot = 0; slot < TK_SLOT_COUNT; slot++) {
            const tk_range rows = all.slots[copy][slot];
            if (rows.end) send(r, tk_vk_host_row(r, copy, slot, rows.begin), tk_vk_host_row(r, copy, slot, rows.end));
        }
    for (int rope = 0; rope < TK_MAX_ROPES; rope++) {
        const tk_range rows = all.rotations[rope];
        if (rows.end) send(r, host_rotation(r, rope, rows.begin), host_rotation(r, rope, rows.end));
    }
}

static bool may_be_read(const tk_vk_runner *r, const tk_work *last, tk_slot slot)
{
    const tk_op *op = &r->model->ops[last->op];
    if (last->kind == TK_WORK_REDUCE) return true;                        /* its siblings' sums are still to come */
    if (!tk_work_is_whole(r->model, last) && op->in == slot) return true; /* by its other parts */
    if (op->out == TK_SLOT_LOGITS) return false;
    while (++op < r->model->ops + r->model->n_ops) {
        if (op->in == slot || op->other == slot || unnamed_inputs(op) & TK_VK_SLOT(slot)) return true;
        if (op->out == slot) return false;
    }
    return true;
}

void tk_vk_fetch_outputs(tk_vk_runner *r, const tk_submission *submission)
{
    for (int copy = 0; copy < TK_MAX_DEVICES; copy++)
        for (tk_slot slot = 0; slot < TK_SLOT_COUNT; slot++) {
            const tk_vk_box box = r->job.written[copy][slot];
            if (!box.rows.end || !may_be_read(r, &submission->work[submission->n_work - 1], slot)) continue;
            const size_t stride = r->host->slots[copy][slot].stride;
            const int n_rows = tk_range_size(box.rows), width = tk_range_size(box.columns);
            float *first = tk_vk_host_row(r, copy, slot, box.rows.begin) + box.columns.begin;
            tk_vk_stream_order(r->stream, TK_VK_SLOT(slot), 0);
            const float *staged =
                tk_vk_stream_download(r->stream, place_of(r, first), ((n_rows - 1) * stride + width) * sizeof(float));
            tk_vk_stream_deliver(r->stream, (tk_vk_delivery){first, staged, stride, stride, n_rows, width});
        }
}

void tk_vk_fetch_hidden(tk_vk_runner *r, const tk_op *op)
{
    const size_t stride = r->host->slots[0][op->out].stride;
    const int n_rows = tk_rows_for(r->job.batch, op);
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->out), 0);
    const float *staged =
        tk_vk_stream_download(r->stream, tk_vk_row(r, 0, op->out, 0), n_rows * stride * sizeof(float));
    tk_vk_stream_deliver(r->stream, (tk_vk_delivery){r->job.batch->hidden, staged, (size_t)op->out_width, stride,
                                                     n_rows, op->out_width});
}

tk_vk_place tk_vk_take_scratch(tk_vk_runner *r, size_t size_bytes)
{
    tk_vk_place place;
    tk_error err;
    tk_vk_stream_note(r->stream, tk_vk_arena_take(&r->scratch, size_bytes, &place, &err), &err);
    return place;
}
