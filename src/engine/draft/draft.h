/* Guesses a reply's next tokens from where its last few have occurred before, and says how many are worth checking.
 *
 * Each token that is chosen shows whether the guess for it was right, checked or not, so the odds are learnt for free.
 * The price of a longer pass is learnt from the passes. */
#ifndef TK_DRAFT_H
#define TK_DRAFT_H

#include <stdint.h>

#include "base/error.h"

enum { TK_MAX_DRAFT = 15 };

typedef struct tk_drafter tk_drafter;

/* `tokens` has room for `capacity`, and is borrowed. */
tk_status tk_drafter_create(int32_t *tokens, int capacity, tk_drafter **out, tk_error *err);
void tk_drafter_destroy(tk_drafter *drafter);

/* The first `n_known` tokens are settled; it never decreases. */
void tk_drafter_advance(tk_drafter *drafter, int n_known);

/* Writes at most `most` guesses after the known tokens, and returns how many; none unless they should save time. */
int tk_drafter_guess(tk_drafter *drafter, int most);

/* How long a decoding pass took, with this many guesses in it. */
void tk_drafter_time(tk_drafter *drafter, int n_guesses, double seconds);

#endif
