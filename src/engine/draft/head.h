/* Guesses by a head: Qwen3.5's MTP layer, or a Gemma 4 assistant (model/arch/draft_heads.h). From a token and the
 * hidden row that led to it, a head makes the logits of the next token, and a row from which it can go on. */
#ifndef TK_HEAD_H
#define TK_HEAD_H

#include "engine/draft/drafting.h"

/* For how many of a prompt's last tokens the engine's draft wants hidden rows. 0 if it has no head. */
int tk_head_prompt_rows(const tk_drafting *drafting);

/* A source for the reply that has this sampler and this sequence. NULL if memory runs out. */
tk_guess_source *tk_head_source(tk_drafting *drafting, tk_sampler *sampler, const tk_sequence *target);

/* Gives it the model's hidden rows for the tokens from `first` on. They replace any that it has from there on. */
void tk_head_hear(tk_guess_source *source, int first, const float *rows, int n_rows);

#endif
