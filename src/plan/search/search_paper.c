/* HeteroMosaic's algorithm 2. The paper gives no formula for a schedule's pressure: here it is the critical path's. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "plan/search/search_internal.h"
#include "plan/strategy/shaping.h"

enum { ROUNDS = 3 };

/* The testbed's graph lasts only until its next run. */
static tk_status keep_trace(tk_search *search, const tk_graph *graph, tk_graph *kept, tk_error *err)
{
    tk_task *tasks = kept->tasks;
    size_t capacity = kept->capacity;
    if (!tk_reserve(&tasks, &capacity, (size_t)graph->n_tasks, sizeof *tasks)) return tk_fail_memory(err, "tuning");
    *kept = *graph;
    kept->tasks = memcpy(tasks, graph->tasks, (size_t)graph->n_tasks * sizeof *tasks);
    kept->capacity = capacity;
    return tk_critical_find(&search->critical, kept, err);
}

static tk_status accept(tk_search *search, const tk_plan_run *run, tk_graph *trace, tk_error *err)
{
    tk_search_result *result = search->result;
    TK_TRY(tk_plan_copy(&result->plan, &search->trial, err));
    result->best = (tk_timing){run->seconds, run->joules, 1};
    if (!result->first.n_runs) result->first = result->best;
    result->is_improved = tk_search_cost(search, result->best) < tk_search_cost(search, result->first);
    return keep_trace(search, run->graph, trace, err);
}

static tk_status choose_schedule(tk_search *search, tk_graph *trace, tk_error *err)
{
    double least_s = INFINITY;
    for (int halvings = 0; halvings < 2; halvings++)
        for (int in_flight = 1; in_flight <= TK_MAX_IN_FLIGHT; in_flight++)
            for (int steps = 0; steps < (in_flight > 1 ? 3 : 1); steps++) {
                if (search->result->best.n_runs && !tk_search_can_run(search)) return TK_OK;
                const tk_strategy strategy = {TK_STRATEGY_SHARED,
                                              .in_flight = in_flight,
                                              .rows = TK_MAX(search->planner->max_rows >> halvings, 1),
                                              .bias = 1,
                                              .stagger = TK_USUAL_STAGGER,
                                              .taper = 0.15 * steps};
                TK_TRY(tk_strategy_plan(search->planner, &strategy, search->shape, &search->trial, err));
                if (tk_plan_tokens(&search->trial) < search->shape.n_tokens) continue;
                tk_plan_run run;
                TK_TRY(tk_search_run(search, &search->trial, &run, err));
                TK_TRY(tk_critical_find(&search->critical, run.graph, err));
                double pressure_s = 0;
                for (int d = 0; d < TK_MAX_DEVICES; d++) pressure_s += search->critical.pressure_s[d];
                if (pressure_s >= least_s) continue;
                least_s = pressure_s;
                TK_TRY(accept(search, &run, trace, err));
            }
    return isfinite(least_s) ? TK_OK : tk_fail(err, TK_LIMIT, "the prompt is too long for one plan");
}

static tk_status search_with(tk_search *search, tk_graph *trace, tk_error *err)
{
    const tk_search_result *result = search->result;
    TK_TRY(choose_schedule(search, trace, err));
    TK_TRY(tk_critical_find(&search->critical, trace, err));
    for (int round = 0; round < ROUNDS; round++)
        for (int node = 0; node < search->critical.n_nodes && tk_search_can_run(search); node++) {
            TK_TRY(tk_plan_copy(&search->trial, &result->plan, err));
            /* An edit that was refused would be refused again, so each round goes half as far. */
            if (!tk_shape_stage(search->planner, trace, &search->critical, node, 1.0 / (1 << round), &search->trial))
                continue;
            tk_plan_run run;
            TK_TRY(tk_search_run(search, &search->trial, &run, err));
            if (tk_search_cost(search, (tk_timing){run.seconds, run.joules, 1}) < tk_search_cost(search, result->best))
                TK_TRY(accept(search, &run, trace, err));
        }
    return TK_OK;
}

tk_status tk_search_as_paper(tk_search *search, tk_error *err)
{
    tk_graph trace = {0};
    const tk_status status = search_with(search, &trace, err);
    tk_graph_free(&trace);
    return status;
}
