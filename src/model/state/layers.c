#include "model/state/layers.h"

#include <string.h>

static bool owns_pages(const tk_layer *layer)
{
    return layer->state == TK_STATE_FULL || layer->state == TK_STATE_WINDOW;
}

static size_t layer_bytes(const tk_layer *layer)
{
    return layer->n_kv_heads * layer->head_bytes;
}

/* The pool's pages have one size. The full layers set it, since theirs are the pages that grow in number. */
static void size_pages(tk_kv_shape *shape)
{
    size_t full_bytes = 0, window_bytes = 0, largest_bytes = 0;
    for (const tk_layer *layer = shape->layers; layer < shape->layers + shape->n_layers; layer++) {
        if (!owns_pages(layer)) continue;
        *(layer->state == TK_STATE_FULL ? &full_bytes : &window_bytes) += layer_bytes(layer);
        largest_bytes = TK_MAX(largest_bytes, layer_bytes(layer));
    }
    shape->has_full = full_bytes > 0;
    shape->page_bytes = shape->has_full ? TK_MAX(full_bytes, largest_bytes) : window_bytes;
}

tk_kv_shape tk_kv_lay_out(tk_layer *layers, int n_layers, bool is_q8_0)
{
    tk_kv_shape shape = {.layers = layers, .n_layers = n_layers, .is_q8_0 = is_q8_0, .n_parts = 1};
    for (tk_layer *layer = layers; layer < layers + n_layers; layer++)
        layer->head_bytes = is_q8_0 ? tk_q8_page_bytes(layer->head_dim) : tk_head_page_bytes(layer->head_dim);
    size_pages(&shape);

    size_t full_bytes = 0, window_bytes = shape.page_bytes; /* used of part 0, and of the last part */
    for (int i = 0, n_recurrent = 0; i < n_layers; i++) {
        tk_layer *layer = &layers[i];
        if (layer->state != TK_STATE_SHARED) layer->source = i;
        switch (layer->state) {
        case TK_STATE_FULL:
            layer->offset = full_bytes;
            full_bytes += layer_bytes(layer);
            break;
        case TK_STATE_WINDOW:
            if (window_bytes + layer_bytes(layer) > shape.page_bytes) {
                shape.n_parts++;
                window_bytes = 0;
            }
            layer->part = shape.n_parts - 1;
            layer->offset = window_bytes;
            window_bytes += layer_bytes(layer);
            shape.window = TK_MAX(shape.window, layer->window);
            break;
        case TK_STATE_RECURRENT: layer->recurrent_index = n_recurrent++; break;
        case TK_STATE_SHARED:
            layer->part = layers[layer->source].part;
            layer->offset = layers[layer->source].offset;
            break;
        }
    }
    return shape;
}

/* There are two windows: where a pass has come to, and where it began, in case it fails. Each may straddle a page, and
 * has one more to be cut back into. */
static size_t most_window_rows(const tk_kv_shape *shape, int step)
{
    return 2 * (size_t)(TK_CEIL_DIV(shape->window, TK_PAGE_TOKENS) + 2) + TK_CEIL_DIV(step, TK_PAGE_TOKENS);
}

size_t tk_kv_pages_for(const tk_kv_shape *shape, int n_tokens, int step)
{
    const size_t n_rows = TK_CEIL_DIV((size_t)n_tokens, TK_PAGE_TOKENS);
    return shape->has_full * n_rows + (shape->n_parts - 1) * TK_MIN(n_rows, most_window_rows(shape, step));
}

int tk_kv_tokens_in(const tk_kv_shape *shape, size_t n_pages, int step, int most)
{
    const size_t window_parts = (size_t)shape->n_parts - 1, window_rows = most_window_rows(shape, step);
    size_t n_rows = n_pages / (shape->has_full + window_parts);
    if (n_rows >= window_rows) n_rows = shape->has_full ? n_pages - window_parts * window_rows : (size_t)most;
    return (int)TK_MIN(TK_MIN(n_rows, (size_t)most) * TK_PAGE_TOKENS, (size_t)most);
}

static void write_head(const tk_kernels *kernels, bool is_q8_0, uint8_t *head, int head_dim, int token,
                       const float *key, const float *value)
{
    if (is_q8_0)
        tk_q8_page_write(head, head_dim, token, key, value);
    else
        tk_head_page_write(kernels, head, head_dim, token, key, value);
}

void tk_kv_write(const tk_kernels *kernels, const tk_kv_shape *shape, uint8_t *const *pages, int depth,
                 const tk_layer *layer, const float *keys, const float *values)
{
    const int size = layer->head_dim;
    for (int head = 0; head < layer->n_kv_heads; head++, keys += size, values += size)
        write_head(kernels, shape->is_q8_0, tk_kv_head(shape, pages, depth / TK_PAGE_TOKENS, layer, head), size,
                   depth % TK_PAGE_TOKENS, keys, values);
}

void tk_kv_erase(const tk_kv_shape *shape, int part, uint8_t *page, int n_tokens)
{
    static const float zeros[TK_MAX_HEAD_DIM];
    uint8_t *head = page;
    for (const tk_layer *layer = shape->layers; layer < shape->layers + shape->n_layers; layer++) {
        if (!owns_pages(layer) || layer->part != part) continue;
        for (int i = 0; i < layer->n_kv_heads; i++, head += layer->head_bytes)
            for (int token = n_tokens; token < TK_PAGE_TOKENS; token++)
                write_head(&tk_kernels_ref, shape->is_q8_0, head, layer->head_dim, token, zeros, zeros);
    }
    memset(head, 0, (size_t)(page + shape->page_bytes - head));
}
