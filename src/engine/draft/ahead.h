/* Lets a draft model go on guessing during a check, as that pass's guest (pass.h), on a device that it leaves idle.
 *
 * The two still share the memory's bandwidth, so each such guess holds the check up. The simulator says by how much,
 * and the drafter (draft.h) whether that pays. A head cannot do this, since it needs the check's results. */
#ifndef TK_AHEAD_H
#define TK_AHEAD_H

#include "engine/draft/checker.h"
#include "engine/draft/drafting.h"

/* The best way to make one guess beside a check of some size. */
typedef struct {
    double check_s; /* the checker's prediction that this goes with; 0 for none yet */
    int device;     /* or -1 */
    double slice_s; /* as in a plan */
    double guess_s, delay_s;
} tk_ahead_price;

/* Start from {0}, with the first two. */
typedef struct {
    tk_checker *checker;
    tk_drafting *drafting;
    tk_predictor predictor;
    tk_ahead_price prices[2][TK_PRICED_ROWS]; /* as the checker's */
    tk_plan plan;

    /* The step under way. */
    tk_drafter *drafter;
    double check_s, guess_s, delay_s; /* as corrected by the passes so far */
    int n_guesses;
} tk_ahead;

void tk_ahead_free(tk_ahead *ahead);

/* The guest for a check of `n_rows` whose only reply has this drafter, or zero if none should pay. NULL is for a check
 * of several. Call it after the drafter has guessed, and before tk_checker_plan(). */
tk_guest tk_ahead_guest(tk_ahead *ahead, tk_drafter *drafter, int n_rows);

/* Afterwards: how much of the check's time is put down to its guest. */
static inline double tk_ahead_delay_s(const tk_ahead *ahead)
{
    return ahead->n_guesses * ahead->delay_s;
}

#endif
