/* What a sequence's recurrent layers remember: one block for each value head of each layer.
 *
 * The blocks lie in pages of the KV pool, so that one budget, one eviction and one disk tier serve both kinds of state.
 * A pass reads one state and writes another. A finished state never changes, so it is shared without a copy. */
#ifndef TK_RECURRENT_H
#define TK_RECURRENT_H

#include "model/state/kv.h"

enum { TK_MAX_TAPS = 16, TK_CONVOLVED_CHANNELS = 128 };

/* A layer that only convolves has a key_dim of 0, and so no matrix. Its value heads are runs of up to
 * TK_CONVOLVED_CHANNELS channels. */
typedef struct {
    int n_layers; /* 0 in a model with attention alone */
    int n_key_heads, n_value_heads, key_dim, value_dim;
    int taps;   /* of the convolution over a token and those before it */
    bool tiled; /* value head h reads key head h % n_key_heads; otherwise neighbours share one */
} tk_recurrent_shape;

/* A block is the head's matrix (see tk_delta), then the inputs of the last taps - 1 tokens: query, key and value. */
static inline size_t tk_recurrent_matrix_floats(const tk_recurrent_shape *shape)
{
    return (size_t)shape->key_dim * TK_ROUND_UP(shape->value_dim, TK_DELTA_COLUMNS);
}

static inline int tk_recurrent_head_inputs(const tk_recurrent_shape *shape)
{
    return 2 * shape->key_dim + shape->value_dim;
}

static inline size_t tk_recurrent_block_bytes(const tk_recurrent_shape *shape)
{
    const size_t history = (size_t)(shape->taps - 1) * tk_recurrent_head_inputs(shape);
    return TK_ROUND_UP((tk_recurrent_matrix_floats(shape) + history) * sizeof(float), 64);
}

/* How the blocks fill pages. All zero for a model without recurrent layers. */
typedef struct {
    size_t block_bytes;
    int n_blocks, blocks_in_page, n_pages;
} tk_recurrent_layout;

/* n_pages is 0 if a page is smaller than a block. */
tk_recurrent_layout tk_recurrent_lay_out(const tk_recurrent_shape *shape, size_t page_bytes);

/* How much of a state's page `index` its blocks fill. */
size_t tk_recurrent_used_bytes(const tk_recurrent_layout *layout, int index);

typedef struct {
    size_t holders;
    tk_recurrent_layout layout;
    uint8_t *pages[];
} tk_recurrent_state;

static inline float *tk_recurrent_block(const tk_recurrent_state *state, int index)
{
    const tk_recurrent_layout *layout = &state->layout;
    return (float *)(state->pages[index / layout->blocks_in_page] +
                     (size_t)(index % layout->blocks_in_page) * layout->block_bytes);
}

/* A state with one holder and any content. For the thread that uses the pool. */
tk_status tk_recurrent_take(tk_kv_pool *pool, const tk_recurrent_layout *layout, tk_recurrent_state **out,
                            tk_error *err);

/* These accept NULL. */
tk_recurrent_state *tk_recurrent_retain(tk_recurrent_state *state);
void tk_recurrent_release(tk_kv_pool *pool, tk_recurrent_state *state);

#endif
