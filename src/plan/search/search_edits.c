/* Improves a plan in the model by seeded edits. Layers repeat, so most edits change many of them alike. */
#include <math.h>
#include <string.h>

#include "plan/search/search_internal.h"
#include "plan/strategy/shaping.h"

enum { PATIENCE = 400 }; /* edits in a row without a notable gain */

#define NOTABLE_GAIN 0.0003

static int pick(tk_search *search, int count)
{
    return tk_random_int(&search->random, 0, count - 1);
}

/* Matmuls like `example`, or of its stage, or all, within ranges of micro-batches and layers. */
typedef struct {
    tk_range micro_batches, layers;
    const tk_op *example;
    enum { LIKE_EXAMPLE, OF_STAGE, ALL, N_BREADTHS } breadth;
} scope;

static tk_range pick_range(tk_search *search, int count)
{
    const int at = pick(search, count);
    const tk_range ranges[] = {{0, count}, {0, count}, {at, at + 1}, {0, at + 1}, {at, count}};
    return ranges[pick(search, TK_COUNT(ranges))];
}

static scope pick_scope(tk_search *search, const tk_plan *plan)
{
    const tk_model *model = search->planner->costs.model;
    scope s = {.micro_batches = pick_range(search, plan->n_micro_batches)};
    s.layers = pick_range(search, model->n_layers);
    s.breadth = pick(search, N_BREADTHS);
    do s.example = &model->ops[pick(search, model->n_ops)];
    while (!tk_op_multiplies(s.example));
    if (pick(search, 2)) s.micro_batches.begin = s.micro_batches.end - 1;
    return s;
}

static bool covers(const scope *s, const tk_op *op)
{
    return tk_op_multiplies(op) && op->layer >= s->layers.begin && op->layer < s->layers.end &&
           op->outputs_only == s->example->outputs_only &&
           (s->breadth == ALL ||
            (s->breadth == OF_STAGE ? op->stage == s->example->stage : strcmp(op->name, s->example->name) == 0));
}

static int pick_device(tk_search *search, unsigned devices)
{
    for (int skipped = pick(search, __builtin_popcount(devices)); skipped > 0; skipped--) devices &= devices - 1;
    return __builtin_ctz(devices);
}

/* Moves a share between two devices, turns the split to the other dimension, or both. */
static bool edit_splits(tk_search *search, tk_plan *plan)
{
    const tk_planner *planner = search->planner;
    const scope s = pick_scope(search, plan);
    const int from = pick_device(search, planner->devices), to = pick_device(search, planner->devices & ~(1U << from));
    const bool may_split = !(search->options->without & TK_MECHANISM_SPLITS), turns = may_split && !pick(search, 3);
    const double share = !may_split ? 1 : turns && pick(search, 2) ? 0 : 1.0 / (1 << pick(search, 7));
    const tk_dim dim = pick(search, 2) ? TK_DIM_M : TK_DIM_N;
    bool changed = false;
    for (int op = 0; op < plan->n_ops; op++) {
        if (!covers(&s, &planner->costs.model->ops[op])) continue;
        for (int i = s.micro_batches.begin; i < s.micro_batches.end; i++) {
            tk_placement *placement = tk_plan_placement(plan, i, op);
            changed |= tk_move_share(&planner->costs, op, from, to, share, placement);
            if (!turns || placement->dim == dim || placement->shares[tk_placement_device(placement)] >= 1) continue;
            placement->dim = dim;
            changed = true;
        }
    }
    return changed;
}

/* Moves tokens between two micro-batches, or between their tracks in every wave. */
static bool edit_sizes(tk_search *search, tk_plan *plan)
{
    const int count = plan->n_micro_batches, from = pick(search, count), to = pick(search, count);
    const int tokens = 1 << pick(search, 8), stride = pick(search, 2) ? plan->in_flight : count;
    if (from == to || search->options->without & TK_MECHANISM_ASYMMETRY) return false;
    for (int offset = 0; TK_MAX(from, to) + offset < count; offset += stride) {
        plan->sizes[from + offset] -= tokens;
        plan->sizes[to + offset] += tokens;
        if (plan->sizes[from + offset] < 1) return false;
    }
    return tk_plan_workspace_rows(plan) <= search->planner->max_rows;
}

static bool edit_dispatch(tk_search *search, tk_plan *plan)
{
    switch (pick(search, 3)) {
    case 0: plan->stagger = pick(search, 12) / 8.0; return plan->in_flight > 1;
    case 1: plan->slice_s = fmin(plan->slice_s * (pick(search, 2) ? 1.5 : 0.7), 1); return plan->slice_s > 0;
    default: plan->queues_npu = !plan->queues_npu; return !(search->options->without & TK_MECHANISM_QUEUE);
    }
}

/* Shapes one stage, or the same stage of its micro-batch in the next few layers too. */
static bool edit_by_shaping(tk_search *search, const tk_graph *graph, tk_plan *plan)
{
    enum { STAGES_IN_LAYER = 3 };
    const int first = pick(search, search->critical.n_nodes), count = 1 << pick(search, 5);
    const double strength = 1.0 / (1 << pick(search, 4));
    bool changed = false;
    for (int node = first; node < TK_MIN(first + count * STAGES_IN_LAYER, search->critical.n_nodes);
         node += STAGES_IN_LAYER)
        changed |= tk_shape_stage(search->planner, graph, &search->critical, node, strength, plan);
    return changed;
}

static tk_status edit(tk_search *search, const tk_plan *best, bool *changed, tk_error *err)
{
    tk_plan *plan = &search->trial;
    TK_TRY(tk_plan_copy(plan, best, err));
    const int kind = pick(search, 16);
    if (kind > 0 || search->options->without & TK_MECHANISM_SPLITS) {
        *changed = (kind < 3 ? edit_dispatch : kind < 6 ? edit_sizes : edit_splits)(search, plan);
        return TK_OK;
    }
    double cost;
    TK_TRY(tk_search_predict(search, &search->model, best, &cost, err));
    TK_TRY(tk_critical_find(&search->critical, &search->simulator.graph, err));
    *changed = edit_by_shaping(search, &search->simulator.graph, plan);
    return TK_OK;
}

tk_status tk_search_edits(tk_search *search, double until_s, tk_plan *best, double *cost, tk_error *err)
{
    double notable_cost = *cost;
    for (int in_vain = 0; in_vain < PATIENCE && tk_search_spent_s(search) < until_s; in_vain++) {
        const tk_random before = search->random;
        bool changed;
        double trial_cost = INFINITY;
        TK_TRY(edit(search, best, &changed, err));
        if (changed) TK_TRY(tk_search_predict(search, &search->model, &search->trial, &trial_cost, err));
        if (trial_cost >= *cost) continue;
        TK_TRY(tk_plan_copy(best, &search->trial, err));
        *cost = trial_cost;
        if (*cost > notable_cost * (1 - NOTABLE_GAIN)) continue;
        notable_cost = *cost;
        in_vain = 0;
        search->random = before; /* so that an edit that paid is made again */
    }
    return TK_OK;
}
