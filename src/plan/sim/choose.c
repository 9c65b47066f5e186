#include "plan/sim/choose.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "plan/sim/teams.h"
#include "plan/strategy/shaping.h"

#define SEARCH_SHARE 0.006 /* a team's search for an overlap stops once it has cost this share of the pass */
#define SHAPING_STRENGTH 0.0625
#define MOST_CONVERTER_LOAD 0.65 /* on the simulated RK3588, a busier converter kept the NPU waiting */
#define SMALLEST_GAIN 0.004      /* plans that cannot gain this much are not simulated */

enum { MOST_TRIALS = 32 }; /* of one team's overlaps */

/* The choice of a pass's plan. */
typedef struct {
    tk_chooser *chooser;
    const tk_planner *planner;
    tk_pass_shape shape;
    tk_plan *best;
    double best_s;
    int free_simulator;
} choice;

/* One team's search for an overlap, whose best plan so far is the chooser's leader. It takes no notice of what other
 * teams have found, so that it goes the same way whatever other devices there are. */
typedef struct {
    choice *choice;
    const tk_planner *team;
    tk_strategy best_strategy;
    double best_s, spent_s, share;
    uint64_t tried[MOST_TRIALS];
    int n_tried;
} search;

void tk_chooser_free(tk_chooser *chooser)
{
    for (size_t i = 0; i < TK_COUNT(chooser->simulators); i++) tk_simulator_free(&chooser->simulators[i]);
    tk_critical_free(&chooser->critical);
    tk_plan_free(&chooser->trial);
    tk_plan_free(&chooser->sequel);
    tk_plan_free(&chooser->leader);
}

/* Passes come in runs, so one finds each accelerator configured as a pass like it has left it. */
static void configure_for_repeats(const tk_graph *graph, tk_chip *chip)
{
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++)
        if (tk_work_multiply_adds(&task->work)) chip->devices[task->device].configuration = tk_range_size(task->work.k);
}

/* Simulates the chooser's trial, and keeps it if it is the best. A plan that holds only the start of a long pass is
 * followed by its strategy's plans for the rest. */
static tk_status judge(choice *c, const tk_planner *team, const tk_strategy *strategy, double *seconds, double *spent_s,
                       tk_error *err)
{
    tk_chooser *chooser = c->chooser;
    tk_chip chip = tk_chip_rested(team->costs.profile);
    tk_simulator *simulator = &chooser->simulators[c->free_simulator];
    tk_pass_shape rest = c->shape;
    for (const tk_plan *plan = &chooser->trial;; plan = &chooser->sequel) {
        TK_TRY(tk_simulator_build(simulator, &c->planner->costs, plan, rest, err));
        if (plan == &chooser->trial) configure_for_repeats(&simulator->graph, &chip);
        TK_TRY(tk_simulate(simulator, &simulator->graph, &chip, err));
        *spent_s += simulator->graph.n_tasks * TK_SECONDS_PER_TASK;
        rest.n_tokens -= tk_plan_tokens(plan);
        rest.depth += tk_plan_tokens(plan);
        if (!rest.n_tokens) break;
        TK_TRY(tk_strategy_plan(team, strategy, rest, &chooser->sequel, err));
    }
    *seconds = chip.now_s;
    const bool is_best = *seconds < c->best_s;
    chooser->n_candidates -= is_best && chooser->n_candidates == TK_MAX_CANDIDATES;
    if (chooser->n_candidates < TK_MAX_CANDIDATES) {
        tk_candidate *candidate = &chooser->candidates[chooser->n_candidates++];
        *candidate = (tk_candidate){"", tk_plan_hash(&chooser->trial), *seconds};
        snprintf(candidate->name, sizeof candidate->name, "%s", chooser->trial.name);
    }
    if (!is_best) return TK_OK;
    c->best_s = *seconds;
    return tk_plan_copy(c->best, &chooser->trial, err);
}

static tk_status plan_trial(const choice *c, const tk_planner *team, const tk_strategy *strategy, tk_error *err)
{
    tk_plan *trial = &c->chooser->trial;
    const tk_device_profile *devices = team->costs.profile->devices;
    TK_TRY(tk_strategy_plan(team, strategy, c->shape, trial, err));
    if (!team->home) return TK_OK;
    if (tk_planner_home(team) != tk_planner_home(c->planner))
        tk_plan_describe(trial, "home on ", devices[tk_planner_home(team)].name);
    for (int d = 0; strategy->kind != TK_STRATEGY_ONLY && d < TK_MAX_DEVICES; d++)
        if ((c->planner->devices & ~team->devices) >> d & 1) tk_plan_describe(trial, "without ", devices[d].name);
    return TK_OK;
}

static tk_status try_serial(choice *c, const tk_planner *team, tk_strategy strategy, tk_error *err)
{
    TK_TRY(plan_trial(c, team, &strategy, err));
    const uint64_t hash = tk_plan_hash(&c->chooser->trial);
    for (int i = 0; i < c->chooser->n_candidates; i++)
        if (c->chooser->candidates[i].hash == hash) return TK_OK;
    return judge(c, team, &strategy, &(double){0}, &(double){0}, err);
}

static bool could_win(const choice *c, double bound_s)
{
    return bound_s < (1 - SMALLEST_GAIN) * c->best_s;
}

/* What the fixed policies would do. A gate matters where it keeps back the matmuls that give logits, or those of a last
 * short micro-batch. */
static tk_status try_serials(choice *c, const tk_planner *team, const tk_team *bounds, tk_error *err)
{
    TK_TRY(try_serial(c, team, (tk_strategy){.kind = TK_STRATEGY_SPLIT}, err));
    /* Splits are priced one at a time, and may lose where whole siblings would run side by side. */
    TK_TRY(try_serial(c, team, (tk_strategy){.kind = TK_STRATEGY_UNSPLIT}, err));
    const int accelerator = tk_planner_accelerator(team), n_tokens = c->shape.n_tokens;
    const int n_outputs = c->shape.n_outputs, last_rows = n_tokens % TK_SERIAL_MICRO_BATCH;
    const struct {
        tk_strategy_kind kind;
        int gate_rows;
        bool applies;
        double bound_s;
    } policies[] = {
        {TK_STRATEGY_NPU_FIRST, 0, true, bounds->half_kept_s},
        {TK_STRATEGY_ONLY, 0, true, bounds->all_kept_s},
        {TK_STRATEGY_ONLY, n_outputs + 1, n_outputs && n_outputs < n_tokens, bounds->all_kept_s},
        {TK_STRATEGY_ONLY, last_rows + 1, last_rows && last_rows < n_tokens, bounds->half_kept_s},
    };
    for (size_t i = 0; accelerator >= 0 && i < TK_COUNT(policies); i++) {
        const tk_strategy strategy = {policies[i].kind, accelerator, .gate_rows = policies[i].gate_rows};
        if (policies[i].applies && could_win(c, policies[i].bound_s)) TK_TRY(try_serial(c, team, strategy, err));
    }
    return TK_OK;
}

static tk_status try_trial(search *s, tk_strategy strategy, tk_error *err)
{
    choice *c = s->choice;
    const uint64_t hash = tk_plan_hash(&c->chooser->trial);
    for (int i = 0; i < s->n_tried; i++)
        if (s->tried[i] == hash) return TK_OK;
    s->tried[s->n_tried++] = hash;
    double seconds;
    TK_TRY(judge(c, s->team, &strategy, &seconds, &s->spent_s, err));
    if (seconds >= s->best_s) return TK_OK;
    s->best_s = seconds;
    s->best_strategy = strategy;
    c->chooser->simulators[c->free_simulator].graph.plan = &c->chooser->leader;
    c->free_simulator = !c->free_simulator;
    return tk_plan_copy(&c->chooser->leader, &c->chooser->trial, err);
}

static tk_status try_overlap(search *s, tk_strategy strategy, tk_error *err)
{
    TK_TRY(plan_trial(s->choice, s->team, &strategy, err));
    return try_trial(s, strategy, err);
}

static bool can_afford_more(const search *s)
{
    return s->spent_s < s->share * s->best_s && s->n_tried < MOST_TRIALS;
}

static tk_status try_if_affordable(search *s, tk_strategy strategy, tk_error *err)
{
    return can_afford_more(s) ? try_overlap(s, strategy, err) : TK_OK;
}

/* Algorithm 1 on every stage of the best overlap at once, so each moves only a little. */
static tk_status try_shaping(search *s, tk_error *err)
{
    tk_chooser *chooser = s->choice->chooser;
    for (double before_s = INFINITY; s->best_s < before_s && can_afford_more(s);) {
        if (tk_plan_tokens(&chooser->leader) < s->choice->shape.n_tokens) break;
        before_s = s->best_s;
        const tk_graph *graph = &chooser->simulators[!s->choice->free_simulator].graph;
        s->spent_s += graph->n_tasks * TK_SECONDS_PER_TASK; /* the analysis costs as much as a simulation */
        TK_TRY(tk_critical_find(&chooser->critical, graph, err));
        TK_TRY(tk_plan_copy(&chooser->trial, &chooser->leader, err));
        for (int node = 0; node < chooser->critical.n_nodes; node++)
            tk_shape_stage(s->team, graph, &chooser->critical, node, SHAPING_STRENGTH, &chooser->trial);
        if (!strstr(chooser->trial.name, ", shaped")) tk_plan_describe(&chooser->trial, "shaped", "");
        TK_TRY(try_trial(s, s->best_strategy, err));
    }
    return TK_OK;
}

/* The likeliest come first, here and below, since the search may not reach the end. */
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
        strategy.equal &= !change->taper;
        TK_TRY(try_if_affordable(s, strategy, err));
    }
    tk_strategy halved = s->best_strategy;
    halved.rows /= 2;
    const bool differs = halved.rows >= TK_FEWEST_ROWS_TO_OVERLAP && halved.rows < s->choice->shape.n_tokens;
    return differs ? try_if_affordable(s, halved, err) : TK_OK;
}

static tk_status try_forms(search *s, tk_error *err)
{
    static const struct {
        tk_strategy_kind kind;
        int in_flight;
    } forms[] = {{TK_STRATEGY_TRACKS, 3}, {TK_STRATEGY_TRACKS, 2}, {TK_STRATEGY_SHARED, 4},
                 {TK_STRATEGY_SHARED, 2}, {TK_STRATEGY_SHARED, 3}, {TK_STRATEGY_TRACKS, 1}};
    const int n_tokens = s->choice->shape.n_tokens;
    for (size_t i = 0; i < TK_COUNT(forms); i++) {
        const tk_strategy strategy = {forms[i].kind, .in_flight = forms[i].in_flight, .rows = s->team->max_rows,
                                      .bias = 1, .stagger = TK_USUAL_STAGGER};
        /* Fixed shares look as good as a pool, until one group of cores runs slower than its profile. */
        if (strategy.kind == TK_STRATEGY_SHARED && tk_strategy_pools(s->team, n_tokens)) continue;
        if (tk_planner_accelerator(s->team) >= 0 || strategy.in_flight == 2)
            TK_TRY(try_if_affordable(s, strategy, err));
    }
    return TK_OK;
}

/* The share of the leader's time for which the converter would be busy with these of its conversions. */
static double converters_load(const search *s, tk_offload offload)
{
    const tk_graph *graph = &s->choice->chooser->simulators[!s->choice->free_simulator].graph;
    double converting_s = 0, end_s = 0;
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++) {
        end_s = TK_MAX(end_s, task->end_s);
        if ((task->work.kind == TK_WORK_CONVERT_IN && offload & TK_OFFLOAD_INPUTS) ||
            (task->work.kind == TK_WORK_CONVERT_OUT && offload & TK_OFFLOAD_OUTPUTS))
            converting_s += task->seconds;
    }
    return converting_s * s->team->costs.profile->devices[tk_planner_converter(s->team)].convert_slowdown / end_s;
}

/* The converter has a budget of its own, so that having one costs the search none of its other trials. */
static tk_status try_offloading(search *s, tk_error *err)
{
    tk_strategy strategy = s->best_strategy;
    s->spent_s = 0;
    s->share /= 2;
    s->n_tried = 0;
    const double loads[] = {0, converters_load(s, TK_OFFLOAD_INPUTS), converters_load(s, TK_OFFLOAD_OUTPUTS),
                            converters_load(s, TK_OFFLOAD_BOTH)};
    for (strategy.offload = TK_OFFLOAD_BOTH; strategy.offload; strategy.offload--)
        if (loads[strategy.offload] < MOST_CONVERTER_LOAD) TK_TRY(try_if_affordable(s, strategy, err));
    if (!s->best_strategy.offload) return TK_OK;
    TK_TRY(try_variations(s, err));
    return try_shaping(s, err);
}

static tk_status try_overlaps(choice *c, const tk_planner *team, tk_error *err)
{
    search s = {c, team, .best_s = INFINITY, .share = SEARCH_SHARE};
    TK_TRY(try_overlap(&s, tk_even_overlap(team, c->shape), err));
    TK_TRY(try_forms(&s, err));
    TK_TRY(try_variations(&s, err));
    TK_TRY(try_shaping(&s, err));
    return tk_planner_converter(team) ? try_offloading(&s, err) : TK_OK;
}

static tk_planner planner_for(const choice *c, const tk_team *team)
{
    tk_planner planner = *c->planner;
    planner.devices = team->devices;
    planner.home = 1U << team->home;
    return planner;
}

/* A long prompt's overlap usually rules out the serial plans. Those of a short one are quicker to try, and may rule out
 * the overlaps. */
static tk_status try_teams(choice *c, tk_error *err)
{
    enum { FEWEST_ROWS_TO_OVERLAP_FIRST = 256 };
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (tk_planner_uses(c->planner, d) && !c->planner->costs.profile->devices[d].matmul_only)
            TK_TRY(try_serial(c, c->planner, (tk_strategy){TK_STRATEGY_ONLY, .device = d}, err));
    tk_team teams[TK_MAX_TEAMS];
    const int n_teams = tk_list_teams(c->planner, c->shape, teams);
    for (int round = 0; round < 2; round++) {
        const bool overlaps = round == (c->shape.n_tokens < FEWEST_ROWS_TO_OVERLAP_FIRST);
        for (const tk_team *team = teams; team < teams + n_teams; team++) {
            const tk_planner planner = planner_for(c, team);
            if (!could_win(c, overlaps ? team->overlapped_s : team->serial_s)) continue;
            if (!overlaps) TK_TRY(try_serials(c, &planner, team, err));
            if (overlaps && tk_can_overlap(&planner, c->shape)) TK_TRY(try_overlaps(c, &planner, err));
        }
    }
    return TK_OK;
}

/* A long pass comes back for each of its plans, so judging each by all that is left would take quadratic time. */
static tk_pass_shape within_horizon(const tk_planner *planner, tk_pass_shape shape)
{
    const int beyond = TK_MAX(shape.n_tokens - TK_PLAN_MICRO_BATCHES * planner->max_rows, 0);
    shape.n_tokens -= beyond;
    shape.n_outputs = TK_MAX(shape.n_outputs - beyond, 0);
    return shape;
}

tk_status tk_choose_plan(tk_chooser *chooser, const tk_planner *planner, const tk_policy *policy, tk_pass_shape shape,
                         tk_plan *plan, tk_error *err)
{
    chooser->n_candidates = 0;
    const bool has_several = planner->devices & (planner->devices - 1);
    if (has_several && policy->kind == TK_POLICY_AUTO)
        return try_teams(&(choice){chooser, planner, within_horizon(planner, shape), plan, .best_s = INFINITY}, err);

    tk_planner team = *planner;
    tk_strategy strategy = {.kind = TK_STRATEGY_ONLY, .gate_rows = policy->gate_rows};
    strategy.device = policy->device[0] ? tk_find_device(planner->costs.profile, planner->devices, policy->device)
                                        : tk_planner_home(planner);
    if (has_several && policy->kind == TK_POLICY_NPU_FIRST) strategy.kind = TK_STRATEGY_NPU_FIRST;
    if (has_several && (policy->kind == TK_POLICY_SPLIT || policy->kind == TK_POLICY_OVERLAP)) {
        team.devices = tk_useful_devices(planner, shape);
        strategy.kind = TK_STRATEGY_SPLIT;
        if (policy->kind == TK_POLICY_OVERLAP && team.devices & (team.devices - 1) && tk_can_overlap(&team, shape))
            strategy = tk_even_overlap(&team, shape);
    }
    return tk_strategy_plan(&team, &strategy, shape, plan, err);
}

tk_status tk_choose_again(tk_chooser *chooser, const tk_planner *planner, const tk_plan *rival, tk_pass_shape shape,
                          tk_plan *plan, tk_error *err)
{
    choice c = {chooser, planner, shape, plan, .best_s = INFINITY};
    for (int i = 0; i < chooser->n_candidates; i++) c.best_s = fmin(c.best_s, chooser->candidates[i].seconds);
    TK_TRY(tk_plan_copy(&chooser->trial, rival, err));
    return judge(&c, planner, &(tk_strategy){0}, &(double){0}, &(double){0}, err);
}
