/* Finds the strategy whose plan does best in the model: each form once, then the settings of the best two. */
#include <math.h>

#include "plan/search/search_internal.h"

typedef struct {
    tk_strategy strategy;
    double cost;
} entry;

typedef struct {
    tk_search *search;
    double until_s;
    tk_plan *best;
    double cost;
    entry leaders[2];
} survey;

static void conform(unsigned without, tk_plan *plan)
{
    if (without & TK_MECHANISM_OVERLAP) plan->in_flight = 1;
    if (without & TK_MECHANISM_QUEUE) plan->queues_npu = false;
    for (int i = 0; without & TK_MECHANISM_SPLITS && i < plan->n_micro_batches * plan->n_ops; i++)
        plan->placements[i] = tk_place_on(tk_placement_device(&plan->placements[i]));
}

/* The cost is infinite for a strategy that is not tried. Time does not run out before there is a plan. */
static tk_status try_strategy(survey *s, entry *e, tk_error *err)
{
    tk_search *search = s->search;
    e->cost = INFINITY;
    if (isfinite(s->cost) && tk_search_spent_s(search) > s->until_s) return TK_OK;
    tk_planner planner = *search->planner;
    planner.costs.profile = &search->model;
    e->strategy.equal = search->options->without & TK_MECHANISM_ASYMMETRY;
    if (e->strategy.equal && e->strategy.taper) return TK_OK;
    TK_TRY(tk_strategy_plan(&planner, &e->strategy, search->shape, &search->trial, err));
    if (tk_plan_tokens(&search->trial) < search->shape.n_tokens) return TK_OK;
    conform(search->options->without, &search->trial);
    TK_TRY(tk_search_predict(search, &search->model, &search->trial, &e->cost, err));
    if (e->cost >= s->cost) return TK_OK;
    s->cost = e->cost;
    return tk_plan_copy(s->best, &search->trial, err);
}

static tk_status try_form(survey *s, tk_strategy strategy, tk_error *err)
{
    entry e = {.strategy = strategy};
    TK_TRY(try_strategy(s, &e, err));
    if (!strategy.in_flight || e.cost >= s->leaders[1].cost || e.cost == s->leaders[0].cost) return TK_OK;
    const bool leads = e.cost < s->leaders[0].cost;
    s->leaders[1] = leads ? s->leaders[0] : e;
    if (leads) s->leaders[0] = e;
    return TK_OK;
}

static tk_status try_forms(survey *s, tk_error *err)
{
    const tk_planner *planner = s->search->planner;
    const int accelerator = tk_planner_accelerator(planner), n_tokens = s->search->shape.n_tokens;
    const int most = s->search->options->without & TK_MECHANISM_OVERLAP ? 1 : TK_MAX_IN_FLIGHT;
    TK_TRY(try_form(s, (tk_strategy){.kind = TK_STRATEGY_SPLIT}, err));
    if (accelerator >= 0) TK_TRY(try_form(s, (tk_strategy){TK_STRATEGY_NPU_FIRST, .device = accelerator}, err));
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (planner->devices >> d & 1) TK_TRY(try_form(s, (tk_strategy){TK_STRATEGY_ONLY, .device = d}, err));
    for (int quarters = 4, n_waves = 0; quarters >= 2; quarters--) {
        const int rows = TK_MAX(planner->max_rows * quarters / 4, 1);
        if (TK_CEIL_DIV(n_tokens, rows) == n_waves) continue;
        n_waves = TK_CEIL_DIV(n_tokens, rows);
        for (int in_flight = most; in_flight >= 1; in_flight--) {
            tk_strategy strategy = {TK_STRATEGY_SHARED, .in_flight = in_flight, .rows = rows, .bias = 1,
                                    .stagger = TK_USUAL_STAGGER};
            TK_TRY(try_form(s, strategy, err));
            strategy.kind = TK_STRATEGY_TRACKS;
            if (accelerator >= 0 || in_flight == 1) TK_TRY(try_form(s, strategy, err));
        }
    }
    return TK_OK;
}

/* The converter's part is tried in each way. Each other setting moves one way for as long as that helps, then the
 * other. */
static tk_status try_settings(survey *s, entry *leader, double scale, tk_error *err)
{
    static const tk_strategy steps[] = {{.bias = 0.1},     {.bias = -0.1},   {.stagger = -0.25},
                                        {.stagger = 0.25}, {.taper = 0.125}, {.taper = -0.125}};
    for (int offload = 0;
         isfinite(leader->cost) && tk_planner_converter(s->search->planner) && offload <= TK_OFFLOAD_BOTH; offload++) {
        entry e = *leader;
        e.strategy.offload = (tk_offload)offload;
        TK_TRY(try_strategy(s, &e, err));
        if (e.cost < leader->cost) *leader = e;
    }
    for (const tk_strategy *step = steps; isfinite(leader->cost) && step < steps + TK_COUNT(steps);) {
        entry e = *leader;
        e.strategy.bias += scale * step->bias;
        e.strategy.stagger += scale * step->stagger;
        e.strategy.taper += scale * step->taper;
        if (e.strategy.bias >= 0 && e.strategy.stagger >= 0 && fabs(e.strategy.taper) < 0.9 &&
            (!step->taper || e.strategy.kind == TK_STRATEGY_SHARED))
            TK_TRY(try_strategy(s, &e, err));
        if (e.cost < leader->cost)
            *leader = e;
        else
            step++;
    }
    return TK_OK;
}

tk_status tk_search_strategies(tk_search *search, double until_s, tk_plan *best, double *cost, tk_error *err)
{
    survey s = {search, until_s, best, INFINITY, {{.cost = INFINITY}, {.cost = INFINITY}}};
    TK_TRY(try_forms(&s, err));
    for (int i = 0; i < 4; i++) TK_TRY(try_settings(&s, &s.leaders[i % 2], i < 2 ? 1 : 0.4, err));
    *cost = s.cost;
    return isfinite(s.cost) ? TK_OK : tk_fail(err, TK_LIMIT, "the prompt is too long for one plan");
}
