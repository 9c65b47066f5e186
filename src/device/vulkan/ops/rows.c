/* Records the operations that go along rows. */
#include <string.h>

#include "device/vulkan/internal.h"

uint32_t tk_vk_combination_of(const tk_op *op)
{
    switch (op->kind) {
    case TK_OP_ADD: return TK_VK_ADD;
    case TK_OP_SWIGLU: return TK_VK_SWIGLU;
    case TK_OP_GEGLU: return TK_VK_GEGLU;
    case TK_OP_CLAMPED_SWIGLU: return TK_VK_CLAMPED_SWIGLU;
    default: return TK_VK_STORE;
    }
}

/* From some rows of a slot's copy, to the operation's output from `out_row` on. */
static struct tk_vk_rows describe(const tk_vk_runner *r, int copy, tk_slot in, tk_range rows, const tk_op *op,
                                  int out_row)
{
    return (struct tk_vk_rows){
        .inputs = tk_vk_row(r, copy, in, rows.begin).address,
        .outputs = tk_vk_row(r, 0, op->out, out_row).address,
        .m = (uint32_t)tk_range_size(rows),
        .width = (uint32_t)TK_CEIL_DIV(op->out_width, 4),
        .input_stride = tk_vk_stride(r, in),
        .output_stride = tk_vk_stride(r, op->out),
        .run = (uint32_t)TK_CEIL_DIV(op->out_width, 4),
        .scale = 1,
    };
}

/* With a thread for each four outputs. */
static void dispatch(tk_vk_runner *r, tk_vk_shader shader, uint64_t reads, const tk_op *op,
                     const struct tk_vk_rows *rows)
{
    tk_vk_stream_order(r->stream, reads, TK_VK_SLOT(op->out));
    tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = shader},
                          (tk_vk_grid){TK_CEIL_DIV((int)rows->width, TK_VK_THREADS), (int)rows->m, 1}, rows,
                          sizeof *rows);
}

static void combine(tk_vk_runner *r, const tk_op *op, tk_range m)
{
    struct tk_vk_rows rows = describe(r, 0, op->other, m, op, m.begin);
    const uint32_t head_dim = (uint32_t)r->model->layers[op->layer].head_dim;
    switch (op->kind) {
    case TK_OP_SCALE: rows.scale = op->scale; break;
    case TK_OP_GELU: rows.combination = TK_VK_GELU; break;
    case TK_OP_GELU_TANH: rows.combination = TK_VK_GELU_TANH; break;
    case TK_OP_CLAMP:
        if (!op->vector) break;
        rows.combination = TK_VK_CLAMP;
        rows.low = op->vector[0];
        rows.high = op->vector[1];
        break;
    case TK_OP_APPEND:
        rows.outputs += sizeof(float) * (size_t)op->in_width;
        rows.width = (uint32_t)TK_CEIL_DIV(op->other_width, 4);
        break;
    case TK_OP_JOIN:
        rows.run = (uint32_t)op->in_width / 4;
        rows.run_stride = rows.input_stride;
        rows.input_stride *= (uint32_t)r->model->rows_in_output;
        break;
    case TK_OP_SOFT_CAP:
        rows.combination = TK_VK_SOFT_CAP;
        rows.scale = op->cap;
        break;
    case TK_OP_SIGMOID_GATE:
        rows.combination = TK_VK_SIGMOID_GATE;
        if (op->other_width != op->out_width) rows.run = 0;
        break;
    case TK_OP_LAYER_PART: rows.inputs += sizeof(float) * (size_t)op->layer * op->out_width; break;
    case TK_OP_EVEN_HEADS:
    case TK_OP_ODD_HEADS:
        rows.inputs += op->kind == TK_OP_ODD_HEADS ? sizeof(float) * head_dim : 0;
        rows.run = head_dim / 4;
        rows.run_stride = 2 * rows.run;
        break;
    default: rows.combination = tk_vk_combination_of(op);
    }
    dispatch(r, TK_VK_COMBINE, TK_VK_SLOT(op->other), op, &rows);
}

static void add_partial_results(tk_vk_runner *r, const tk_op *op, const tk_work *work)
{
    for (int copy = 1; copy <= work->partial; copy++) {
        struct tk_vk_rows rows = describe(r, copy, op->out, work->m, op, work->m.begin);
        rows.combination = TK_VK_ADD;
        dispatch(r, TK_VK_COMBINE, TK_VK_SLOT(op->out), op, &rows);
    }
}

/* The row that is added to a span's token `index`. An image's tokens take a table's first row. */
static tk_status look_up(const tk_vk_runner *r, const tk_op *op, const tk_span *span, int index, float *out,
                         tk_error *err)
{
    if (op->kind == TK_OP_ADD_EMBEDDING)
        return tk_matrix_row(&r->model->matrices[op->matrix], &r->host->weights[op->matrix],
                             span->embeddings ? 0 : TK_MAX(span->tokens[index], 0), r->embedding_row, out, err);
    const tk_image_tile *tile = tk_tile_at(span->tiles, span->depth + index);
    if (tile && op->given_offset + op->out_width <= tile->width)
        memcpy(out, tk_tile_row(tile, span->depth + index) + op->given_offset, op->out_width * sizeof *out);
    else
        memset(out, 0, op->out_width * sizeof *out);
    return TK_OK;
}

/* The rows are in the host's memory, or still in the file, so the host looks them up. */
static void add_looked_up(tk_vk_runner *r, const tk_op *op, const tk_work *work)
{
    struct tk_vk_rows rows = describe(r, 0, op->in, work->m, op, work->m.begin);
    const tk_vk_place staged = tk_vk_stream_stage(r->stream, (size_t)rows.m * rows.width * 4 * sizeof(float));
    float *row = (float *)staged.host;
    tk_error err;
    for (const tk_span *span = work->batch->spans; row && span < work->batch->spans + work->batch->n_spans; span++)
        for (int i = span->length - tk_span_rows(span, op); i < span->length; i++, row += 4 * rows.width)
            if (!tk_vk_stream_note(r->stream, look_up(r, op, span, i, row, &err), &err)) return;
    rows.inputs = staged.address;
    rows.input_stride = rows.width;
    rows.combination = TK_VK_ADD;
    rows.scale = op->scale;
    dispatch(r, TK_VK_COMBINE, 0, op, &rows);
}

static void mix(tk_vk_runner *r, const tk_op *op, tk_range m)
{
    struct tk_vk_rows rows = describe(r, 0, op->in, m, op, m.begin);
    rows.vector = tk_vk_row(r, 0, op->other, m.begin).address;
    rows.vector_stride = tk_vk_stride(r, op->other);
    rows.n_parts = (uint32_t)r->model->experts.n_chosen;
    rows.run_stride = rows.width;
    dispatch(r, TK_VK_MIX, TK_VK_SLOT(op->in) | TK_VK_SLOT(op->other), op, &rows);
}

static void average(tk_vk_runner *r, const tk_op *op, const tk_work *work)
{
    struct tk_vk_rows rows = describe(r, 0, op->in, work->m, op, work->m.begin);
    rows.biases = r->operands[work->op].vector;
    rows.n_parts = (uint32_t)r->model->rows_in_output;
    rows.run_stride = rows.input_stride;
    rows.input_stride *= rows.n_parts;
    dispatch(r, TK_VK_MIX, TK_VK_SLOT(op->in), op, &rows);
}

static void norm(tk_vk_runner *r, const tk_op *op, const tk_work *work)
{
    const int width = op->kind == TK_OP_NORM ? op->norm_width : op->out_width;
    struct tk_vk_rows rows = describe(r, 0, op->in, work->m, op, work->m.begin);
    rows.vector = r->operands[work->op].vector;
    rows.biases = op->kind == TK_OP_NORM ? 0 : rows.vector + width * sizeof(float);
    rows.width = (uint32_t)width / 4;
    rows.vector_stride = op->kind == TK_OP_NORM && op->vector_floats > width ? rows.width : 0;
    rows.epsilon = r->model->norm_epsilon;
    const tk_vk_shader shader = r->gpu->adapter.abilities & TK_VK_SUBGROUPS ? TK_VK_NORM_SUBGROUPS : TK_VK_NORM;
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->in), TK_VK_SLOT(op->out));
    tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = shader},
                          (tk_vk_grid){op->out_width / width, tk_range_size(work->m), 1}, &rows, sizeof rows);
}

/* The rotations of rows `m` start at row `origin`. */
static void rotate_rows(tk_vk_runner *r, const tk_op *op, tk_range m, int origin)
{
    const int head_dim = r->model->layers[op->layer].head_dim;
    const tk_rope *rope = &r->model->ropes[op->rope];
    const int n_heads = op->out_width / head_dim;
    const struct tk_vk_rope rotation = {tk_vk_row(r, 0, op->out, m.begin).address,
                                        tk_vk_rotation(r, op->rope, origin).address,
                                        4 * tk_vk_stride(r, op->out),
                                        (uint32_t)n_heads,
                                        (uint32_t)head_dim,
                                        (uint32_t)rope->dims,
                                        rope->adjacent};
    tk_vk_stream_order(r->stream, 0, TK_VK_SLOT(op->out));
    tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = TK_VK_ROPE},
                          (tk_vk_grid){TK_CEIL_DIV(n_heads * rope->dims / 2, TK_VK_THREADS), tk_range_size(m), 1},
                          &rotation, sizeof rotation);
}

/* Rotations stay where they are when rows are selected. */
static void rotate(tk_vk_runner *r, const tk_op *op, const tk_work *work)
{
    if (!op->outputs_only) {
        rotate_rows(r, op, work->m, work->m.begin);
        return;
    }
    int from = 0, to = 0;
    for (const tk_span *span = work->batch->spans; to < work->m.end; to += span++->n_outputs) {
        from += span->length;
        if (span->n_outputs) rotate_rows(r, op, (tk_range){to, to + span->n_outputs}, from - span->n_outputs);
    }
}

static void select_outputs(tk_vk_runner *r, const tk_op *op, const tk_micro_batch *batch)
{
    int from = 0, to = 0;
    for (const tk_span *span = batch->spans; span < batch->spans + batch->n_spans; to += span++->n_outputs) {
        from += span->length;
        if (!span->n_outputs || from - span->n_outputs == to) continue;
        const struct tk_vk_rows rows = describe(r, 0, op->out, (tk_range){from - span->n_outputs, from}, op, to);
        tk_vk_stream_order(r->stream, 0, TK_VK_SLOT(op->out));
        tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = TK_VK_MOVE},
                              (tk_vk_grid){TK_CEIL_DIV((int)rows.width, TK_VK_THREADS), 1, 1}, &rows, sizeof rows);
    }
}

void tk_vk_along_rows(tk_vk_runner *r, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    if (work->kind == TK_WORK_REDUCE) {
        add_partial_results(r, op, work);
        return;
    }
    switch (op->kind) {
    case TK_OP_NORM:
    case TK_OP_LAYER_NORM: norm(r, op, work); break;
    case TK_OP_ROPE: rotate(r, op, work); break;
    case TK_OP_SELECT: select_outputs(r, op, work->batch); break;
    case TK_OP_ADD_EMBEDDING:
    case TK_OP_ADD_GIVEN: add_looked_up(r, op, work); break;
    case TK_OP_AVERAGE: average(r, op, work); break;
    case TK_OP_MIX: mix(r, op, work->m); break;
    default: combine(r, op, work->m);
    }
}
