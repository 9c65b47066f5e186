/* Records recurrent layers, with a dispatch or two for each span. */
#include <assert.h>
#include <string.h>

#include "device/vulkan/internal.h"

_Static_assert(TK_VK_STATE_COLUMNS == TK_DELTA_COLUMNS && TK_VK_CONVOLVED_TOKENS >= TK_MAX_TAPS, "the shaders' sizes");

static size_t convolved_floats(const tk_model *model)
{
    return TK_ROUND_UP((size_t)model->slot_widths[TK_SLOT_DELTA_INPUT] + 2 * model->recurrent.n_value_heads, 16);
}

size_t tk_vk_convolved_bytes(const tk_model *model, int n_rows)
{
    return model->recurrent.key_dim ? n_rows * convolved_floats(model) * sizeof(float) : 0;
}

/* A job reads and writes a block once, so one that is not shared is worked on in staging memory. */
static void locate_block(tk_vk_runner *r, const tk_span *span, int index, tk_vk_address out[2])
{
    assert(!span->midway);
    const size_t size_bytes = span->after->layout.block_bytes;
    const float *before = span->before ? tk_recurrent_block(span->before, index) : NULL;
    float *after = tk_recurrent_block(span->after, index);
    out[0] = before ? tk_vk_sharing_find(r->options.sharing, before).address : 0;
    out[1] = tk_vk_sharing_find(r->options.sharing, after).address;
    if (out[1] && (out[0] || !before)) return;

    const tk_vk_place staged = tk_vk_stream_stage(r->stream, size_bytes);
    if (!staged.host) return;
    if (before) memcpy(staged.host, before, size_bytes);
    out[0] = before ? staged.address : 0;
    out[1] = staged.address;
    tk_vk_stream_deliver(r->stream, (tk_vk_delivery){after, (const float *)staged.host, .n_rows = 1,
                                                     .width = (int)(size_bytes / sizeof(float))});
}

static size_t list_bytes(const tk_recurrent_shape *shape)
{
    return 2 * (size_t)shape->n_value_heads * sizeof(tk_vk_address);
}

/* Span after span. */
static tk_vk_address list_blocks(tk_vk_runner *r, const tk_op *op)
{
    const tk_micro_batch *batch = r->job.batch;
    const tk_recurrent_shape *shape = &r->model->recurrent;
    const tk_vk_place list = tk_vk_stream_stage(r->stream, batch->n_spans * list_bytes(shape));
    const int first = r->model->layers[op->layer].recurrent_index * shape->n_value_heads;
    tk_vk_address *pair = (tk_vk_address *)list.host;
    for (const tk_span *span = batch->spans; pair && span < batch->spans + batch->n_spans; span++)
        for (int head = 0; head < shape->n_value_heads; head++, pair += 2) locate_block(r, span, first + head, pair);
    return list.address;
}

static struct tk_vk_recurrence describe(const tk_vk_runner *r, const tk_op *op, int row, int n_tokens)
{
    const tk_recurrent_shape *shape = &r->model->recurrent;
    return (struct tk_vk_recurrence){
        .inputs = tk_vk_row(r, 0, op->in, row).address,
        .outputs = tk_vk_row(r, 0, op->out, row).address,
        .vector = r->operands[op - r->model->ops].vector,
        .decays = tk_vk_row(r, 0, TK_SLOT_DECAY, row).address,
        .strengths = tk_vk_row(r, 0, TK_SLOT_STRENGTH, row).address,
        .convolved = r->job.convolved + tk_vk_convolved_bytes(r->model, row),
        .input_stride = 4 * tk_vk_stride(r, op->in),
        .output_stride = 4 * tk_vk_stride(r, op->out),
        .decay_stride = 4 * tk_vk_stride(r, TK_SLOT_DECAY),
        .strength_stride = 4 * tk_vk_stride(r, TK_SLOT_STRENGTH),
        .convolved_stride = (uint32_t)convolved_floats(r->model),
        .n_tokens = (uint32_t)n_tokens,
        .width = (uint32_t)(op->kind == TK_OP_DELTA ? op->in_width : op->out_width),
        .taps = (uint32_t)shape->taps,
        .n_key_heads = (uint32_t)shape->n_key_heads,
        .n_value_heads = (uint32_t)shape->n_value_heads,
        .key_dim = (uint32_t)shape->key_dim,
        .value_dim = (uint32_t)shape->value_dim,
        .is_tiled = shape->tiled,
        .history_at = (uint32_t)tk_recurrent_matrix_floats(shape),
        .block_floats = (uint32_t)(tk_recurrent_block_bytes(shape) / sizeof(float)),
    };
}

static tk_vk_grid grid_for(const tk_recurrent_shape *shape, tk_vk_shader shader, int n_tokens)
{
    if (shader == TK_VK_CONVOLVE)
        return (tk_vk_grid){TK_CEIL_DIV(shape->n_value_heads * shape->value_dim, TK_VK_THREADS),
                            TK_CEIL_DIV(n_tokens, TK_VK_CONVOLVED_TOKENS), 1};
    if (shader == TK_VK_DELTA_INPUTS) return (tk_vk_grid){2 * shape->n_key_heads + shape->n_value_heads, n_tokens, 1};
    const int n_threads = TK_ROUND_UP(shape->value_dim, TK_DELTA_COLUMNS) * TK_VK_STATE_TEAM;
    return (tk_vk_grid){n_threads / TK_VK_THREADS, shape->n_value_heads, 1};
}

static void dispatch_spans(tk_vk_runner *r, const tk_op *op, tk_vk_variant variant, tk_vk_address blocks)
{
    const tk_micro_batch *batch = r->job.batch;
    for (int i = 0, row = 0; i < batch->n_spans; row += batch->spans[i++].length) {
        struct tk_vk_recurrence recurrence = describe(r, op, row, batch->spans[i].length);
        recurrence.blocks = blocks + i * list_bytes(&r->model->recurrent);
        tk_vk_stream_dispatch(r->stream, variant,
                              grid_for(&r->model->recurrent, variant.shader, batch->spans[i].length), &recurrence,
                              sizeof recurrence);
    }
}

void tk_vk_recur(tk_vk_runner *r, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    const tk_vk_address blocks = list_blocks(r, op);
    if (op->kind == TK_OP_CONVOLVE) {
        tk_vk_stream_order(r->stream, TK_VK_SLOT(op->in), TK_VK_SLOT(op->out));
        dispatch_spans(r, op, (tk_vk_variant){.shader = TK_VK_CONVOLVE}, blocks);
        return;
    }
    if (!r->job.convolved)
        r->job.convolved = tk_vk_take_scratch(r, tk_vk_convolved_bytes(r->model, work->batch->n_rows)).address;
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->in) | TK_VK_SLOT(TK_SLOT_DECAY) | TK_VK_SLOT(TK_SLOT_STRENGTH),
                       TK_VK_CONVOLVED);
    dispatch_spans(r, op, (tk_vk_variant){.shader = TK_VK_DELTA_INPUTS}, blocks);
    const tk_vk_adapter *adapter = &r->gpu->adapter;
    const bool holds_team = adapter->abilities & TK_VK_SUBGROUPS && adapter->subgroup_size >= TK_VK_STATE_TEAM;
    const tk_vk_shader shader = holds_team ? TK_VK_DELTA_SUBGROUPS : TK_VK_DELTA;
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->in) | TK_VK_CONVOLVED, TK_VK_SLOT(op->out));
    dispatch_spans(r, op, (tk_vk_variant){shader, .head_dim = r->model->recurrent.key_dim}, blocks);
}
