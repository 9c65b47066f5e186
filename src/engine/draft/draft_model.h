/* Guesses by a smaller model of the same vocabulary. Only the thread that uses the engine may call these. */
#ifndef TK_DRAFT_MODEL_H
#define TK_DRAFT_MODEL_H

#include "engine/draft/source.h"
#include "engine/sequence.h"

/* What the replies of one engine share. Start from {0}, with the first three fields. */
typedef struct {
    tk_engine *engine;         /* the draft's */
    int n_vocab;               /* the tokens that both models have */
    const atomic_bool *cancel; /* as in a pass */

    float *logits;
    tk_sequence *spare;   /* the last reply's, from which its conversation can go on */
    double pass_s, row_s; /* a short pass, and each row of a long one; 0 before any measure */
    int n_passes;         /* short ones, counted until the draft has had its trial */
} tk_draft_model;

void tk_draft_model_free(tk_draft_model *model); /* after its sources */

/* A source for one reply. It shares state with other replies that have the same `salt`, or with none if that is NULL.
 * NULL if memory runs out. */
tk_guess_source *tk_draft_model_source(tk_draft_model *model, const tk_prefix_id *salt);

#endif
