#include "plan/sim/choose.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "plan/strategy/shaping.h"

#define SEARCH_SHARE 0.005 /* the search stops once it has cost this share of the pass */
#define SHAPING_STRENGTH 0.0625

typedef struct {
    tk_chooser *chooser;
    const tk_planner *planner;
    tk_pass_shape shape;
    tk_plan *best;
    double best_s, spent_s;
    tk_strategy best_strategy;
    int best_simulator;
} search;

void tk_chooser_free(tk_chooser *chooser)
{
    for (size_t i = 0; i < TK_COUNT(chooser->simulators); i++) tk_simulator_free(&chooser->simulators[i]);
    tk_critical_free(&chooser->critical);
    tk_plan_free(&chooser->trial);
    tk_plan_free(&chooser->sequel);
}

/* Passes come in runs, so one finds each accelerator configured as a pass like it has left it. */
static void configure_for_repeats(const tk_graph *graph, tk_chip *chip)
{
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++)
        if (tk_work_multiply_adds(&task->work)) chip->devices[task->device].configuration = tk_range_size(task->work.k);
}

/* A plan that holds only the start of a long pass is followed by its strategy's plans for the rest. */
static tk_status try_plan(search *s, const tk_strategy *strategy, tk_error *err)
{
    tk_chooser *chooser = s->chooser;
    tk_chip chip = tk_chip_rested(s->planner->costs.profile);
    tk_simulator *simulator = &chooser->simulators[!s->best_simulator];
    tk_pass_shape rest = s->shape;
    for (const tk_plan *plan = &chooser->trial;; plan = &chooser->sequel) {
        TK_TRY(tk_simulator_build(simulator, &s->planner->costs, plan, rest, err));
        if (plan == &chooser->trial) configure_for_repeats(&simulator->graph, &chip);
        TK_TRY(tk_simulate(simulator, &simulator->graph, &chip, err));
        s->spent_s += simulator->graph.n_tasks * TK_SECONDS_PER_TASK;
        rest.n_tokens -= tk_plan_tokens(plan);
        rest.depth += tk_plan_tokens(plan);
        if (!rest.n_tokens) break;
        TK_TRY(tk_strategy_plan(s->planner, strategy, rest, &chooser->sequel, err));
    }
    tk_candidate *candidate = &chooser->candidates[chooser->n_candidates++];
    *candidate = (tk_candidate){*strategy, "", chip.now_s};
    snprintf(candidate->name, sizeof candidate->name, "%s", chooser->trial.name);
    if (candidate->seconds >= s->best_s) return TK_OK;
    s->best_s = candidate->seconds;
    s->best_strategy = *strategy;
    s->best_simulator = !s->best_simulator;
    simulator->graph.plan = s->best;
    return tk_plan_copy(s->best, &chooser->trial, err);
}

static tk_status try_strategy(search *s, tk_strategy strategy, tk_error *err)
{
    TK_TRY(tk_strategy_plan(s->planner, &strategy, s->shape, &s->chooser->trial, err));
    return try_plan(s, &strategy, err);
}

static bool can_afford_more(const search *s)
{
    return s->spent_s < SEARCH_SHARE * s->best_s && s->chooser->n_candidates < TK_MAX_CANDIDATES;
}

static tk_status try_if_affordable(search *s, tk_strategy strategy, tk_error *err)
{
    return can_afford_more(s) ? try_strategy(s, strategy, err) : TK_OK;
}

/* Algorithm 1 on every stage of the best overlap at once, so each moves only a little. */
static tk_status try_shaping(search *s, tk_error *err)
{
    tk_chooser *chooser = s->chooser;
    for (double before_s = INFINITY; s->best_s < before_s && can_afford_more(s);) {
        if (!s->best_strategy.in_flight || tk_plan_tokens(s->best) < s->shape.n_tokens) break;
        before_s = s->best_s;
        const tk_graph *graph = &chooser->simulators[s->best_simulator].graph;
        s->spent_s += graph->n_tasks * TK_SECONDS_PER_TASK; /* the analysis costs as much as a simulation */
        TK_TRY(tk_critical_find(&chooser->critical, graph, err));
        TK_TRY(tk_plan_copy(&chooser->trial, s->best, err));
        bool changed = false;
        for (int node = 0; node < chooser->critical.n_nodes; node++)
            changed |= tk_shape_stage(s->planner, graph, &chooser->critical, node, SHAPING_STRENGTH, &chooser->trial);
        const size_t size = strlen(chooser->trial.name);
        if (!strstr(chooser->trial.name, ", shaped"))
            snprintf(chooser->trial.name + size, sizeof chooser->trial.name - size, ", shaped");
        if (changed) TK_TRY(try_plan(s, &s->best_strategy, err));
    }
    return TK_OK;
}

static tk_status try_variations(search *s, tk_error *err)
{
    static const tk_strategy changes[] = {{.bias = 0.9},  {.stagger = 0.25}, {.taper = 0.15}, {.bias = 1.1},
                                          {.bias = 0.75}, {.stagger = 1},    {.taper = 0.3},  {.bias = 0.4}};
    for (const tk_strategy *change = changes; change < changes + TK_COUNT(changes); change++) {
        tk_strategy strategy = s->best_strategy;
        if (change->taper && strategy.kind != TK_STRATEGY_SHARED) continue;
        if (change->bias) strategy.bias = change->bias;
        if (change->stagger) strategy.stagger = change->stagger;
        if (change->taper) strategy.taper = change->taper;
        TK_TRY(try_if_affordable(s, strategy, err));
    }
    return TK_OK;
}

/* The likeliest come first, since the search may not reach the end. */
static tk_status try_overlaps(search *s, bool plain, tk_error *err)
{
    const bool has_accelerator = tk_planner_accelerator(s->planner) >= 0;
    const int most_rows = s->planner->max_rows;
    /* Beside a GPU and an NPU, a CPU tends to cost more power and bandwidth than it gives, so it is tried last. */
    const unsigned spared = has_accelerator && tk_planner_home(s->planner) != 0 ? s->planner->devices & 1 : 0;
    static const struct {
        tk_strategy_kind kind;
        int in_flight;
    } forms[] = {{TK_STRATEGY_LANES, 2},  {TK_STRATEGY_SHARED, 2}, {TK_STRATEGY_LANES, 3},
                 {TK_STRATEGY_SHARED, 4}, {TK_STRATEGY_SHARED, 3}, {TK_STRATEGY_LANES, 1}};
    for (size_t i = 0; i < TK_COUNT(forms); i++) {
        tk_strategy strategy = {forms[i].kind,   .in_flight = forms[i].in_flight,         .rows = most_rows,
                                .bias = 1,       .stagger = plain ? 0 : TK_USUAL_STAGGER, .equal = plain,
                                .spared = spared};
        /* Lanes change their widths from wave to wave, and each needs room for its widest. */
        if (strategy.kind == TK_STRATEGY_LANES && !plain && s->shape.n_tokens > most_rows)
            strategy.rows -= most_rows / 4;
        /* Fixed shares look as good as a pool, until one group of cores runs slower than its profile. */
        if (strategy.kind == TK_STRATEGY_SHARED && tk_strategy_pools(s->planner, s->shape.n_tokens)) continue;
        if (has_accelerator || strategy.in_flight == 2) TK_TRY(try_if_affordable(s, strategy, err));
    }
    if (!s->best_strategy.in_flight) return TK_OK;

    if (!plain) TK_TRY(try_variations(s, err));
    tk_strategy strategy = s->best_strategy;
    strategy.spared = 0;
    if (spared) TK_TRY(try_if_affordable(s, strategy, err));
    strategy = s->best_strategy;
    strategy.rows /= 2;
    if (strategy.rows >= TK_FEWEST_ROWS_TO_OVERLAP && strategy.rows < s->shape.n_tokens)
        TK_TRY(try_if_affordable(s, strategy, err));
    return TK_OK;
}

static tk_status search_all(search *s, tk_error *err)
{
    for (int d = 0; d < s->planner->costs.profile->n_devices; d++)
        if (s->planner->devices >> d & 1)
            TK_TRY(try_strategy(s, (tk_strategy){.kind = TK_STRATEGY_ONLY, .device = d}, err));
    TK_TRY(try_strategy(s, (tk_strategy){.kind = TK_STRATEGY_SPLIT}, err));
    if (s->shape.n_tokens < TK_FEWEST_ROWS_TO_OVERLAP) return TK_OK;
    TK_TRY(try_overlaps(s, false, err));
    return try_shaping(s, err);
}

/* A long pass comes back for each of its plans, so judging each by all that is left would take quadratic time. */
static tk_pass_shape within_horizon(const tk_planner *planner, tk_pass_shape shape)
{
    const int beyond = TK_MAX(shape.n_tokens - TK_PLAN_MICRO_BATCHES * planner->max_rows, 0);
    return (tk_pass_shape){shape.n_tokens - beyond, TK_MAX(shape.n_outputs - beyond, 0), shape.depth};
}

tk_status tk_choose_plan(tk_chooser *chooser, const tk_planner *planner, const tk_policy *policy, tk_pass_shape shape,
                         tk_plan *plan, tk_error *err)
{
    chooser->n_candidates = 0;
    search s = {chooser, planner, within_horizon(planner, shape), plan, .best_s = INFINITY};
    tk_strategy strategy = {.kind = TK_STRATEGY_ONLY, .gate_rows = policy->gate_rows};
    strategy.device = policy->device[0] ? tk_find_device(planner->costs.profile, planner->devices, policy->device)
                                        : tk_planner_home(planner);
    if (planner->devices & (planner->devices - 1)) {
        if (policy->kind == TK_POLICY_AUTO) return search_all(&s, err);
        if (policy->kind == TK_POLICY_OVERLAP && shape.n_tokens >= TK_FEWEST_ROWS_TO_OVERLAP)
            return try_overlaps(&s, true, err);
        if (policy->kind == TK_POLICY_OVERLAP || policy->kind == TK_POLICY_SPLIT) strategy.kind = TK_STRATEGY_SPLIT;
        if (policy->kind == TK_POLICY_NPU_FIRST) strategy.kind = TK_STRATEGY_NPU_FIRST;
    }
    return tk_strategy_plan(planner, &strategy, shape, plan, err);
}

tk_status tk_choose_again(tk_chooser *chooser, const tk_planner *planner, const tk_plan *rival, tk_pass_shape shape,
                          tk_plan *plan, tk_error *err)
{
    search s = {chooser, planner, shape, plan, .best_s = INFINITY};
    for (int i = 0; i < chooser->n_candidates; i++) s.best_s = fmin(s.best_s, chooser->candidates[i].seconds);
    TK_TRY(tk_plan_copy(&chooser->trial, rival, err));
    return chooser->n_candidates < TK_MAX_CANDIDATES ? try_plan(&s, &(tk_strategy){0}, err) : TK_OK;
}
