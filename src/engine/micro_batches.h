/* Cuts the inputs of a pass into the micro-batches of its plans. */
#ifndef TK_MICRO_BATCHES_H
#define TK_MICRO_BATCHES_H

#include "engine/pass.h"

/* How far a pass has been cut. */
typedef struct {
    const tk_input *input, *end;
    int taken;              /* of this input's tokens */
    float *logits, *hidden; /* where the next outputs go; NULL for those that are not wanted */
    tk_logit_blocks wanted_logits;
} tk_pass_cursor;

/* Kept from pass to pass, so that a token allocates nothing. Start from {0}. */
typedef struct {
    tk_span *spans;
    float *unpooled; /* hidden rows */
    size_t span_capacity, unpooled_capacity;
    tk_plan fitted; /* see tk_fit_plan() */
    tk_plan whole;  /* a side pass's, which borrows its placements */
} tk_pass_buffers;

void tk_pass_buffers_free(tk_pass_buffers *buffers);

/* Moves on to the next token. False at the end. */
bool tk_cursor_has_tokens(tk_pass_cursor *at);

/* The next `most` tokens, or all that are left, as the planner sees them. */
tk_pass_shape tk_cursor_shape(tk_pass_cursor at, int most);

/* The same for an image tower's tiles, which have one size in a pass. */
static inline tk_pass_shape tk_tower_pass_shape(const tk_model *tower, int n_tiles, int tile_rows)
{
    return (tk_pass_shape){n_tiles * tile_rows, n_tiles * tile_rows / tower->rows_in_output, .mean_keys = tile_rows,
                           .rows_in_output = tower->rows_in_output};
}

/* A plan may end a micro-batch within an input or a tile that attends both ways. If there is one, this replaces the
 * plan with a copy in `buffers` whose micro-batches end elsewhere, and which needs at most `max_rows`. */
tk_status tk_fit_plan(const tk_plan **plan, tk_pass_cursor at, int max_rows, tk_pass_buffers *buffers, tk_error *err);

/* The next `size` tokens, or all that are left. It writes its spans to `spans`. */
tk_micro_batch tk_cursor_take(tk_pass_cursor *at, const tk_model *model, int size, tk_span *spans);

#endif
