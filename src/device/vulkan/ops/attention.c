/* Records KV writes and attention, with a dispatch for each span. */
#include "device/vulkan/internal.h"

enum {
    WIDEST_TILE = 32,
    QUERY_FLOATS = 4096,     /* of a tile, in shared memory */
    ENOUGH_WORKGROUPS = 256, /* with fewer, as in decoding, the pages are shared out too */
    MOST_SPLITS = 64,
    ROOMY_BYTES = 48 * 1024, /* of shared memory, in which cooperative matrices take twice the queries */
};

/* Steps through the spans that have tokens of the work. */
typedef struct {
    tk_vk_tokens tokens;
    int end_row; /* of the spans passed */
} cursor;

static const cursor before_first = {.tokens.span = -1};

static bool advance(const tk_vk_runner *r, const tk_work *work, cursor *at)
{
    while (++at->tokens.span < work->batch->n_spans) {
        const tk_span *span = &work->batch->spans[at->tokens.span];
        at->tokens.row = TK_MAX(work->m.begin, at->end_row);
        at->end_row += tk_span_rows(span, &r->model->ops[work->op]);
        at->tokens.position = span->depth + span->length - (at->end_row - at->tokens.row);
        at->tokens.n_tokens = TK_MIN(work->m.end, at->end_row) - at->tokens.row;
        if (at->tokens.n_tokens > 0) return true;
    }
    return false;
}

/* The positions that the GPU must have already: for a write, those before it in its page. */
static tk_range needed_for(const tk_vk_runner *r, const tk_op *op, tk_vk_tokens tokens)
{
    if (op->kind == TK_OP_KV_WRITE) return (tk_range){tokens.position, tokens.position};
    const tk_span *span = &r->job.batch->spans[tokens.span];
    const tk_layer *layer = &r->model->layers[op->layer];
    return (tk_range){tk_visible_range(span, layer, tokens.position).begin,
                      tk_visible_range(span, layer, tokens.position + tokens.n_tokens - 1).end};
}

static tk_vk_span open_pages(tk_vk_runner *r, const tk_op *op, tk_vk_tokens tokens)
{
    return tk_vk_pages_open(r->pages, &r->model->layers[op->layer], tokens, needed_for(r, op, tokens));
}

/* Anything to be sent is sent now, so that the spans' dispatches can run side by side. */
static void open_all(tk_vk_runner *r, const tk_work *work)
{
    for (cursor at = before_first; advance(r, work, &at);) open_pages(r, &r->model->ops[work->op], at.tokens);
}

void tk_vk_kv_write(tk_vk_runner *r, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    const tk_layer *layer = &r->model->layers[op->layer];
    open_all(r, work);
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->in) | TK_VK_SLOT(op->other), TK_VK_PAGES);
    for (cursor at = before_first; advance(r, work, &at);) {
        const struct tk_vk_kv_write write = {open_pages(r, op, at.tokens),
                                             tk_vk_row(r, 0, op->in, at.tokens.row).address,
                                             tk_vk_row(r, 0, op->other, at.tokens.row).address,
                                             tk_vk_stride(r, op->in),
                                             tk_vk_stride(r, op->other),
                                             (uint32_t)layer->head_dim};
        /* A workgroup takes 16 by 8 threads' shares. Those are of 1 token by 4 dimensions, or in Q8_0 of 4 by 32. */
        const bool is_q8_0 = r->model->kv.is_q8_0;
        const int n_shares = is_q8_0 ? TK_CEIL_DIV(at.tokens.position % 4 + at.tokens.n_tokens, 4) : at.tokens.n_tokens;
        const tk_vk_grid grid = {TK_CEIL_DIV(n_shares, 16), TK_CEIL_DIV(layer->head_dim, is_q8_0 ? 256 : 32),
                                 layer->n_kv_heads};
        tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = is_q8_0 ? TK_VK_KV_WRITE_Q8 : TK_VK_KV_WRITE}, grid,
                              &write, sizeof write);
        tk_vk_pages_written(r->pages, op, at.tokens);
    }
}

static size_t partial_bytes(const tk_layer *layer)
{
    return ((size_t)layer->head_dim + 4) * sizeof(float);
}

size_t tk_vk_partials_bytes(const tk_model *model)
{
    size_t size_bytes = 0;
    for (int i = 0; i < model->n_layers; i++) size_bytes = TK_MAX(size_bytes, partial_bytes(&model->layers[i]));
    return size_bytes * ENOUGH_WORKGROUPS * WIDEST_TILE;
}

/* A layer has two sizes of tile: one for about a token, and the widest whose queries fit. */
static tk_vk_variant variant_for(const tk_vk_runner *r, const tk_layer *layer, int n_tokens)
{
    const int group = layer->n_heads / layer->n_kv_heads, narrow = group <= 4 ? 4 : 8, dim = layer->head_dim;
    const bool is_wide = n_tokens * group > 2 * narrow, is_q8_0 = r->model->kv.is_q8_0;
    const tk_vk_adapter *adapter = &r->gpu->adapter;
    const bool has_matrices = is_wide && adapter->abilities & TK_VK_MATRICES;
    const bool is_roomy = has_matrices && adapter->properties.limits.maxComputeSharedMemorySize >= ROOMY_BYTES;
    int rows = is_wide ? WIDEST_TILE : narrow;
    while (rows * dim > QUERY_FLOATS * (is_roomy ? 2 : 1)) rows /= 2;
    if (has_matrices) rows = TK_MAX(rows, WIDEST_TILE / 2); /* which fits, since their queries are halves */
    return (tk_vk_variant){has_matrices ? TK_VK_ATTENTION_MATRIX : TK_VK_ATTENTION, is_q8_0 ? TK_Q8_0 : TK_F16, rows,
                           .head_dim = dim};
}

static int count_tiles(const tk_vk_runner *r, const tk_layer *layer, int n_tokens)
{
    return TK_CEIL_DIV(n_tokens * (layer->n_heads / layer->n_kv_heads), variant_for(r, layer, n_tokens).rows);
}

static tk_vk_address list_visible(tk_vk_runner *r, const tk_layer *layer, tk_vk_tokens tokens)
{
    const tk_vk_place list = tk_vk_stream_stage(r->stream, (size_t)tokens.n_tokens * sizeof(tk_range));
    for (int i = 0; list.host && i < tokens.n_tokens; i++)
        ((tk_range *)list.host)[i] = tk_visible_range(&r->job.batch->spans[tokens.span], layer, tokens.position + i);
    return list.address;
}

/* Moves `partials` past those that the span uses. */
static struct tk_vk_attention describe(tk_vk_runner *r, const tk_op *op, tk_vk_tokens tokens, int most_splits,
                                       tk_vk_address *partials)
{
    const tk_layer *layer = &r->model->layers[op->layer];
    const tk_range seen = needed_for(r, op, tokens);
    const int n_pages = TK_CEIL_DIV(seen.end, TK_PAGE_TOKENS) - seen.begin / TK_PAGE_TOKENS;
    const int split_pages = TK_CEIL_DIV(n_pages, most_splits);
    const struct tk_vk_attention attention = {
        .span = open_pages(r, op, tokens),
        .queries = tk_vk_row(r, 0, op->in, tokens.row).address,
        .outputs = tk_vk_row(r, 0, op->out, tokens.row).address,
        .partials = *partials,
        .sinks = r->operands[op - r->model->ops].vector,
        .query_stride = tk_vk_stride(r, op->in),
        .output_stride = tk_vk_stride(r, op->out),
        .group = (uint32_t)(layer->n_heads / layer->n_kv_heads),
        .n_splits = (uint32_t)TK_CEIL_DIV(n_pages, split_pages),
        .split_pages = (uint32_t)split_pages,
        .scale = op->scale,
        .cap = op->cap,
    };
    *partials += partial_bytes(layer) * tokens.n_tokens * layer->n_heads * attention.n_splits;
    return attention;
}

void tk_vk_attention(tk_vk_runner *r, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    const tk_layer *layer = &r->model->layers[op->layer];
    int n_workgroups = 0;
    for (cursor at = before_first; advance(r, work, &at);)
        n_workgroups += count_tiles(r, layer, at.tokens.n_tokens) * layer->n_kv_heads;
    const int most_splits = TK_MAX(TK_MIN(ENOUGH_WORKGROUPS / TK_MAX(n_workgroups, 1), MOST_SPLITS), 1);
    if (most_splits > 1 && !r->job.partials)
        r->job.partials = tk_vk_take_scratch(r, tk_vk_partials_bytes(r->model)).address;

    open_all(r, work);
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->in) | TK_VK_PAGES, TK_VK_SLOT(op->out) | TK_VK_PARTIALS);
    tk_vk_address partials = r->job.partials;
    for (cursor at = before_first; advance(r, work, &at);) {
        struct tk_vk_attention attention = describe(r, op, at.tokens, most_splits, &partials);
        attention.visible = list_visible(r, layer, at.tokens);
        const tk_vk_variant variant = variant_for(r, layer, at.tokens.n_tokens);
        const tk_vk_grid grid = {count_tiles(r, layer, at.tokens.n_tokens), layer->n_kv_heads, (int)attention.n_splits};
        tk_vk_stream_dispatch(r->stream, variant, grid, &attention, sizeof attention);
    }

    partials = r->job.partials;
    bool is_merging = false;
    for (cursor at = before_first; advance(r, work, &at);) {
        const struct tk_vk_attention attention = describe(r, op, at.tokens, most_splits, &partials);
        if (attention.n_splits == 1) continue;
        if (!is_merging) tk_vk_stream_order(r->stream, TK_VK_PARTIALS, TK_VK_SLOT(op->out));
        is_merging = true;
        tk_vk_stream_dispatch(r->stream, (tk_vk_variant){TK_VK_MERGE, .head_dim = layer->head_dim},
                              (tk_vk_grid){layer->n_heads, at.tokens.n_tokens, 1}, &attention, sizeof attention);
    }
}
