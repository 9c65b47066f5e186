/* What the parts of a search share. */
#ifndef TK_SEARCH_INTERNAL_H
#define TK_SEARCH_INTERNAL_H

#include "base/random.h"
#include "plan/critical.h"
#include "plan/search/search.h"
#include "plan/sim/simulate.h"

enum { TK_KEPT_OBSERVATIONS = 4 };

/* A run, as the time that each device gave to each micro-batch's other work (0) and matmuls (1). */
typedef struct {
    double seconds[TK_PLAN_MICRO_BATCHES][TK_MAX_DEVICES][2];
} tk_usage;

typedef struct {
    const tk_planner *planner;
    tk_pass_shape shape;
    const tk_testbed *testbed;
    const tk_search_options *options;
    tk_search_result *result;
    int64_t start_ns;
    double counted_s; /* its own computing, from the tasks simulated */
    double run_s;     /* the real time that the last run took */

    tk_profile model; /* how the chip is believed to behave */
    struct {
        tk_plan plan;
        tk_usage usage;
    } observations[TK_KEPT_OBSERVATIONS];
    int n_observed;

    tk_simulator simulator;
    tk_critical critical;
    tk_plan trial;
    tk_random random;
} tk_search;

/* Of the budget. */
double tk_search_spent_s(const tk_search *search);
bool tk_search_can_run(const tk_search *search);

/* Both fail with TK_CANCELLED once interrupted. The second leaves its graph in the simulator. */
tk_status tk_search_run(tk_search *search, const tk_plan *plan, tk_plan_run *out, tk_error *err);
tk_status tk_search_predict(tk_search *search, const tk_profile *model, const tk_plan *plan, double *cost,
                            tk_error *err);

static inline double tk_search_cost(const tk_search *search, tk_timing timing)
{
    return search->options->saves_energy ? timing.joules : timing.seconds;
}

/* The two methods. */
tk_status tk_search_by_model(tk_search *search, tk_error *err);
tk_status tk_search_as_paper(tk_search *search, tk_error *err);

/* In the model alone, until done or until so much of the budget is spent: the best plan of any strategy, and a plan
 * improved by edits. */
tk_status tk_search_strategies(tk_search *search, double until_s, tk_plan *best, double *cost, tk_error *err);
tk_status tk_search_edits(tk_search *search, double until_s, tk_plan *best, double *cost, tk_error *err);

/* Remembers a run, and fits the model to the last few. */
tk_status tk_search_observe(tk_search *search, const tk_plan *plan, const tk_graph *graph, tk_error *err);
tk_status tk_search_correct(tk_search *search, double until_s, tk_error *err);

#endif
