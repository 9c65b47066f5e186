/* Plans and prices the decoding passes that check guesses, for one engine.
 *
 *     tk_checker_begin(); tk_checker_budget() for each reply; run a pass by tk_checker_plan(); tk_checker_observe() */
#ifndef TK_CHECKER_H
#define TK_CHECKER_H

#include "engine/draft/draft.h"
#include "engine/draft/prices.h"
#include "engine/placement/placer.h"
#include "engine/sequence.h"
#include "plan/sim/sharing.h"

/* Start from {0}, with the engine. */
typedef struct {
    tk_engine *engine;
    tk_simulator simulator;
    tk_plan plan;

    /* The step under way. */
    int n_replies, depth;
    bool keeps_bits; /* it runs where a single token would, which is on the CPU */

    /* What the predictions were made for. */
    tk_policy policy;
    unsigned devices;
    int depth_class;

    tk_prices prices[2];      /* by `keeps_bits` */
    double plain_s, actual_s; /* of recent steps, without guesses and as they went */
} tk_checker;

void tk_checker_free(tk_checker *checker);

/* Starts a step of so many replies, of which `first` is one. False if there is to be no guessing. */
bool tk_checker_begin(tk_checker *checker, const tk_sequence *first, int n_replies);

/* Whether no accelerator has a part in this step. */
bool tk_checker_stays_on_cpu(const tk_checker *checker);

/* For adding up to `most` guesses to a pass that has `n_rows` so far. A recurrent model would run `n_replayed` of those
 * again after a wrong guess. */
tk_guess_budget tk_checker_budget(tk_checker *checker, int n_rows, int n_replayed, int most);

/* NULL leaves it to the planner. The plan borrows from the engine until its next pass. */
const tk_plan *tk_checker_plan(tk_checker *checker, int n_rows);

/* That pass with its plan, which lasts until the engine next plans. False if it cannot be planned. */
bool tk_checker_pass(tk_checker *checker, int n_rows, tk_planned_pass *out);

/* Learns from a step: `step_s` is its pass and its guessing. Returns what a step without guesses would have taken. */
double tk_checker_observe(tk_checker *checker, int n_rows, double pass_s, double step_s);
void tk_checker_count_tokens(tk_checker *checker, int n_tokens); /* then, those that each reply has got from it */

#endif
