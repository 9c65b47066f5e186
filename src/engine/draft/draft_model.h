/* Guesses by a smaller model of the same vocabulary. */
#ifndef TK_DRAFT_MODEL_H
#define TK_DRAFT_MODEL_H

#include "engine/draft/drafting.h"

/* A source for the reply that has this sampler. It shares state with other replies that have the same `salt`, or with
 * none if that is NULL. NULL if memory runs out. */
tk_guess_source *tk_draft_model_source(tk_drafting *drafting, tk_sampler *sampler, const tk_prefix_id *salt);

#endif
