/* The forward pass, and the sequences that it extends. */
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
const int32_t *tk_sequence_tokens(const tk_sequence *sequence); /* valid until the next forward pass */

/* Gives back the pages past `length`. Unless tk_model_can_rewind(), a sequence that is cut goes further back: to its
 * mark (sequence.h) if that is within `length`, or else to its start. */
void tk_sequence_truncate(tk_sequence *sequence, int length);

typedef struct {
    tk_sequence *sequence; /* at most once in a pass */
    const int32_t *tokens;
    int n_tokens;
    int n_logits; /* wanted for the last this many tokens */
} tk_input;

typedef struct {
    const tk_input *inputs;
    int n_inputs;
    float *logits;             /* out: n_vocab floats for each wanted token, in the inputs' order */
    double *multiply_adds;     /* if not NULL, each device's matmul work is added to its entry */
    const atomic_bool *cancel; /* if not NULL, setting it (from a signal handler too) soon ends the pass */
    const tk_plan *plan; /* if not NULL, used instead of the policy's: of exactly these tokens, within the workspace */
} tk_pass;

/* Appends each input's tokens to its sequence, in as many micro-batches as it takes. On failure, which includes
 * TK_CONTEXT_FULL and TK_CANCELLED, every sequence is as it was. */
tk_status tk_engine_forward(tk_engine *engine, const tk_pass *pass, tk_error *err);

#endif
