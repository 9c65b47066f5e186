/* The part of the vocabulary that a draft scores for one reply. Its output matrix is much of what a draft reads, and
 * most of a large vocabulary is for other languages. A token that is left out can only fail to be guessed. */
#ifndef TK_SHORTLIST_H
#define TK_SHORTLIST_H

#include "model/work.h"

typedef struct tk_shortlist tk_shortlist;

tk_shortlist *tk_shortlist_create(int n_vocab); /* NULL if memory runs out; tk_free() destroys it */

/* What to score after these tokens, of which there are never fewer than before. Valid until the next call. */
tk_logit_blocks tk_shortlist_update(tk_shortlist *list, const int32_t *tokens, int n_tokens);

/* Sets the rest of `n_logits` to -INFINITY, which may be more than the vocabulary. */
void tk_shortlist_ban_others(const tk_shortlist *list, float *logits, int n_logits);

#endif
