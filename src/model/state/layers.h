/* Each layer's sizes, and where it keeps what it remembers of a sequence.
 *
 * A layer names one of these state groups. Each group has pages of its own, all from one pool (kv.h).
 *
 *   full       Keys and values of every token. A sequence can be cut back to any length.
 *   window     Keys and values of the latest tokens. Older pages are given back, so a sequence can be cut back only to
 *              a length whose window is still held.
 *   recurrent  One state that every token rewrites (recurrent.h). A sequence can be cut back only to a snapshot.
 *   shared     Nothing: the layer reads the keys and values of an earlier one.
 *
 * Every TK_PAGE_TOKENS tokens of a sequence have a row of pages, and each page in a row is called a part. Part 0 holds
 * the full layers, and the other parts hold the window layers. A part that is not held is NULL. Within a page the
 * layers follow one another, and within a layer the KV heads do, laid out as kernel/attention.h or q8_page.h says. */
#ifndef TK_LAYERS_H
#define TK_LAYERS_H

#include <stdbool.h>

#include "kernel/q8_page.h"

typedef enum { TK_STATE_FULL, TK_STATE_WINDOW, TK_STATE_RECURRENT, TK_STATE_SHARED } tk_state_group;

typedef struct {
    int n_heads, n_kv_heads, head_dim;
    int ffn_width; /* 0 with experts */
    int window;    /* a token attends to this many tokens, its own included; 0 for all */
    tk_state_group state;

    /* tk_kv_lay_out() fills in the rest, except for a shared layer's source. */
    int source; /* the layer that writes the keys and values that this one reads */
    int part;
    size_t offset, head_bytes; /* of its first KV head in that part's pages, and of each */
    int recurrent_index;       /* its place among the recurrent layers */
} tk_layer;

typedef struct {
    const tk_layer *layers;
    int n_layers;
    bool is_q8_0; /* otherwise F16 */
    size_t page_bytes;
    int n_parts;
    bool has_full; /* otherwise part 0 is always NULL */
    int window;    /* the widest in the window group; 0 if that is empty */
} tk_kv_shape;

/* Gives each layer its place. The result borrows the layers. */
tk_kv_shape tk_kv_lay_out(tk_layer *layers, int n_layers, bool is_q8_0);

/* The first row of window pages that the token after the first `length` reads. */
static inline int tk_kv_window_start(const tk_kv_shape *shape, int length)
{
    return TK_MAX(length + 1 - shape->window, 0) / TK_PAGE_TOKENS;
}

/* The most pages that a sequence of n_tokens needs, when up to `step` tokens are computed at once. */
size_t tk_kv_pages_for(const tk_kv_shape *shape, int n_tokens, int step);

/* The inverse: the most tokens, up to `most`, that so many pages hold. */
int tk_kv_tokens_in(const tk_kv_shape *shape, size_t n_pages, int step, int most);

/* A KV head's place in row `index` of a sequence's pages. */
static inline uint8_t *tk_kv_head(const tk_kv_shape *shape, uint8_t *const *pages, int index, const tk_layer *layer,
                                  int kv_head)
{
    return pages[(size_t)index * shape->n_parts + layer->part] + layer->offset + kv_head * layer->head_bytes;
}

/* Stores all KV heads of the token that follows the first `depth` of a sequence. */
void tk_kv_write(const tk_kernels *kernels, const tk_kv_shape *shape, uint8_t *const *pages, int depth,
                 const tk_layer *layer, const float *keys, const float *values);

/* Zeroes all of a page but its first n_tokens. The page may be a copy outside any pool. */
void tk_kv_erase(const tk_kv_shape *shape, int part, uint8_t *page, int n_tokens);

#endif
