/* The pass seam: the one way to run a model.
 *
 * A pass appends tokens to one or more sequences. A token goes in as its id or as a ready embedding. It takes the next
 * index in its sequence's cache, and RoPE turns it by that index unless it is given a position. It attends to the
 * tokens before it, and with TK_MASK_BOTH_WAYS also to the rest of its input. Logits, hidden rows or a pooled row come
 * out for the last tokens of each input.
 *
 * The engine cuts a pass into micro-batches and places them on devices. What a device cannot do goes to the CPU. On
 * the CPU, the results have the same bits however the pass is cut and whatever else is in it. A pass that fails or is
 * cancelled leaves every sequence as it was. One thread uses an engine and its sequences at a time. */
#ifndef TK_PASS_H
#define TK_PASS_H

#include <stdatomic.h>

#include "plan/plan.h"

typedef struct tk_engine tk_engine;
typedef struct tk_sequence tk_sequence;

/* TK_INVALID if a token is outside the model's vocabulary. Thread-safe. */
tk_status tk_engine_check_tokens(const tk_engine *engine, const int32_t *tokens, int n_tokens, tk_error *err);

tk_status tk_sequence_create(tk_engine *engine, tk_sequence **out, tk_error *err);
void tk_sequence_destroy(tk_sequence *sequence);
int tk_sequence_length(const tk_sequence *sequence);

/* Cuts the sequence back to `length`, or further: to the last place before it whose state is still held (sequence.h).
 * If tk_model_can_rewind(), up to TK_PAGE_TOKENS of the tokens that the last pass added can always be cut exactly. */
void tk_sequence_truncate(tk_sequence *sequence, int length);

typedef struct {
    tk_sequence *sequence; /* at most once in a pass */
    const int32_t *tokens;
    int n_tokens;
    int n_outputs; /* outputs are wanted for the last this many tokens */

    /* If not NULL, a row of the model's width for each token, which is used as it is. `tokens` may then hold any
     * numbers. The prefix cache knows a token by its number alone, so they must tell apart whatever the state depends
     * on: the embeddings, the positions, and the whole of an input that attends both ways. */
    const float *embeddings;
    const int32_t *positions; /* if not NULL, one for each token, below TK_MAX_CONTEXT */
    tk_attention_mask mask;   /* both ways, an input must fit one micro-batch, and no layer may be recurrent */
    int second_segment;       /* the cache index at which the second text of a pair starts, for BERT; or 0 */
    int n_hidden;             /* if more than n_outputs, hidden rows are wanted for this many; not with pooling */

    /* The sequence's images. Their tokens may be any numbers, and the pass uses their rows and positions. An input may
     * start within a tile whose tokens see each other, but not end there, and such a tile must fit a micro-batch. */
    tk_image_tiles tiles;
} tk_input;

/* As tk_engine_check_tokens() for the tokens outside the tiles, of a sequence's from cache index `first` on. TK_LIMIT
 * for a tile that does not fit. Thread-safe. */
tk_status tk_engine_check_tiles(const tk_engine *engine, const int32_t *tokens, int first, int n_tokens,
                                tk_image_tiles tiles, tk_error *err);

static inline int tk_input_hidden_rows(const tk_input *input)
{
    return TK_MAX(input->n_outputs, input->n_hidden);
}

/* What an input's wanted hidden rows are reduced to. For the last token's, want only that one. */
typedef enum { TK_POOL_NONE, TK_POOL_MEAN, TK_POOL_FIRST } tk_pooling;

/* Work for another engine on the same runtime and machine, whose passes then share the devices with this one's. `run`
 * is called at most once, on the caller's thread, when the pass has started. It must leave that pass's engine alone. */
typedef struct {
    tk_engine *engine;
    void (*run)(void *context);
    void *context;
} tk_guest;

typedef struct {
    const tk_input *inputs;
    int n_inputs;
    float *logits;             /* if not NULL, gets n_vocab floats for each wanted token, in the inputs' order */
    double *multiply_adds;     /* if not NULL, each device's matmul work is added to its entry */
    const atomic_bool *cancel; /* if not NULL, setting it (from a signal handler too) soon ends the pass */
    const tk_plan *plan; /* if not NULL, used instead of the policy's: of exactly these tokens, within the workspace */

    /* If not NULL, gets the rows that follow the last norm, of the model's width: one for each wanted token, or with
     * pooling one for each input that wants any. */
    float *hidden;
    tk_pooling pooling;

    tk_logit_blocks wanted_logits; /* the others may be left as they were */
    tk_guest guest;                /* or zero */
} tk_pass;

/* Fails with TK_CONTEXT_FULL, TK_CANCELLED, or TK_LIMIT for too long an input that attends both ways, among others. */
tk_status tk_engine_forward(tk_engine *engine, const tk_pass *pass, tk_error *err);

#endif
