/* The search for a pass's best plan, on a chip that can only be asked to run one. */
#ifndef TK_SEARCH_H
#define TK_SEARCH_H

#include <stdatomic.h>

#include "plan/graph.h"
#include "plan/strategy/strategy.h"

typedef struct {
    const tk_graph *graph; /* built by the planner's costs, with each task's times; it lasts until the next run */
    double seconds, joules;
} tk_plan_run;

typedef struct {
    tk_status (*run)(void *context, const tk_plan *plan, tk_plan_run *out, tk_error *err);
    void *context;
    bool is_virtual; /* runs take no real time, so the budget is counted in simulated tasks, and a search repeats */
} tk_testbed;

typedef enum {
    TK_SEARCH_MODEL, /* searches in the simulator, times the finalists, corrects the simulator, and repeats */
    TK_SEARCH_PAPER, /* HeteroMosaic's algorithm 2: runs every edit */
} tk_search_method;

/* What a plan can be made to do without, to see what each is worth. */
typedef enum {
    TK_MECHANISM_SPLITS = 1,    /* sharing one matmul between devices */
    TK_MECHANISM_OVERLAP = 2,   /* several micro-batches in flight */
    TK_MECHANISM_ASYMMETRY = 4, /* micro-batches of different sizes */
    TK_MECHANISM_PACE = 8,      /* knowing of the power cap, and learning rates from traces */
    TK_MECHANISM_QUEUE = 16,    /* the NPU's grouping and joining of matmuls */
} tk_mechanism;

typedef struct {
    tk_search_method method;
    bool saves_energy;
    double budget_s;
    const atomic_bool *cancel; /* may be NULL */

    /* For TK_SEARCH_MODEL. */
    unsigned without;         /* mechanisms */
    const tk_profile *belief; /* to start from, if not the planner's */
    const tk_plan *earlier;   /* a plan for this pass, to be timed first; may be NULL */
} tk_search_options;

typedef struct {
    double seconds, joules; /* means */
    int n_runs;
} tk_timing;

/* Start from {0}, and free the plan. */
typedef struct {
    tk_plan plan;
    tk_timing first, best; /* of the plan that it started from, and of `plan`; without runs if it was stopped at once */
    bool is_improved, was_interrupted, has_timed_earlier;
    double noise; /* the standard deviation of a run, as a share; 0 from TK_SEARCH_PAPER, which does not measure it */
    int n_runs, n_simulations;
    double running_s; /* the chip's time in all those runs */
} tk_search_result;

/* An interruption is not a failure: the result is the best so far. */
tk_status tk_search_plan(const tk_planner *planner, tk_pass_shape shape, const tk_testbed *testbed,
                         const tk_search_options *options, tk_search_result *result, tk_error *err);

#endif
