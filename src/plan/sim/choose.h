/* From a policy to a plan. Where a policy leaves a choice, each way is simulated and the fastest is taken. */
#ifndef TK_CHOOSE_H
#define TK_CHOOSE_H

#include "plan/critical.h"
#include "plan/policy.h"
#include "plan/sim/simulate.h"
#include "plan/strategy/strategy.h"

enum { TK_MAX_CANDIDATES = 64 };

typedef struct {
    char name[TK_PLAN_NAME_BYTES];
    uint64_t hash;
    double seconds; /* predicted for the pass, or for as much of its start as any plan could hold */
} tk_candidate;

/* Start from {0}. */
typedef struct {
    tk_simulator simulators[2]; /* one keeps the best plan's graph, while the other tries the next */
    tk_critical critical;
    tk_plan trial, sequel, leader;
    tk_candidate candidates[TK_MAX_CANDIDATES]; /* the first that the last choice simulated, and its best */
    int n_candidates;
} tk_chooser;

void tk_chooser_free(tk_chooser *chooser);

/* A device that the policy names is in use. Reuses the plan's memory. */
tk_status tk_choose_plan(tk_chooser *chooser, const tk_planner *planner, const tk_policy *policy, tk_pass_shape shape,
                         tk_plan *plan, tk_error *err);

/* After a choice for the same pass: replaces its plan with `rival`, which holds the whole pass, if that is faster. */
tk_status tk_choose_again(tk_chooser *chooser, const tk_planner *planner, const tk_plan *rival, tk_pass_shape shape,
                          tk_plan *plan, tk_error *err);

#endif
