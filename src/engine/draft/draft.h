/* Decides, for each step of one reply, which sources to ask for guesses and how many guesses are worth checking.
 *
 * Guesses are made one at a time, each by the source that promises the most for its cost, for as long as the tokens
 * that they should add are worth more than the time. Each token that is chosen shows whether the guess for it was
 * right, checked or not, so the odds are learnt as the reply goes. */
#ifndef TK_DRAFT_H
#define TK_DRAFT_H

#include "engine/draft/source.h"

enum { TK_MAX_DRAFT = 15, TK_MAX_GUESS_SOURCES = 3 };

typedef struct tk_drafter tk_drafter;

/* `tokens` has room for `capacity`, and is borrowed; the first `n_known` are settled. The drafter guesses from that
 * text, and from any sources that are added. NULL if memory runs out. */
tk_drafter *tk_drafter_create(int32_t *tokens, int n_known, int capacity);
void tk_drafter_destroy(tk_drafter *drafter);

void tk_drafter_add_source(tk_drafter *drafter, tk_guess_source *source); /* takes it over; accepts NULL */

/* What a step may spend, and what that would buy. */
typedef struct {
    int most;                        /* guesses, up to TK_MAX_DRAFT */
    double pass_s[TK_MAX_DRAFT + 1]; /* what the pass takes with 0 to `most` of them */
    double token_s;                  /* what a token has lately cost, and so what a right guess saves */

    /* After a wrong guess, a recurrent model runs the right ones again, and so many settled tokens. 0 for others. */
    int n_replayed;
    double replay_s; /* for each of those */
} tk_guess_budget;

/* The first `n_known` tokens are settled; it never decreases. Writes guesses after them, and returns how many should
 * be checked. */
int tk_drafter_guess(tk_drafter *drafter, int n_known, const tk_guess_budget *budget);

/* While those are being checked, the chain may grow. The next step starts with the further guesses if all before them
 * were right. This says whether up to `most` more should pay, when each holds up the check by `delay_s`, and would
 * otherwise take `cost_s`. */
bool tk_drafter_gains_ahead(const tk_drafter *drafter, int most, double cost_s, double delay_s);

/* If so, this makes one. False if no source has any. */
bool tk_drafter_guess_ahead(tk_drafter *drafter);

#endif
