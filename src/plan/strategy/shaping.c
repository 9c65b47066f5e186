#include "plan/strategy/shaping.h"

#include <math.h>

#define SHARE_STEP (1.0F / 256)
#define SHORTEST_BUBBLE_S 20e-6 /* a thread cannot be woken more exactly */

bool tk_move_share(const tk_costs *costs, int op, int from, int to, double share, tk_placement *placement)
{
    float moved = roundf((float)share / SHARE_STEP) * SHARE_STEP;
    if (from == to || moved <= 0 || placement->shares[from] <= 0 || !tk_op_multiplies(&costs->model->ops[op]) ||
        !tk_device_takes(costs, to, &costs->model->ops[op]))
        return false;
    if (placement->shares[from] - moved < SHARE_STEP) moved = placement->shares[from];
    placement->shares[from] -= moved;
    placement->shares[to] = fminf(placement->shares[to] + moved, 1);
    return true;
}

/* A stage's matmuls: their time if one device did them all, infinite on one that cannot. */
typedef struct {
    int micro_batch, first_op, end_op;
    double alone_s[TK_MAX_DEVICES];
    int n_able;
} stage;

/* Predictions are scaled by how long the stage's own matmuls took, which brings in the clocks and the NPU's queue. */
static stage describe(const tk_planner *planner, const tk_graph *graph, const tk_stage_node *node)
{
    const tk_costs *costs = graph->costs;
    stage s = {.micro_batch = graph->tasks[node->first_task].micro_batch,
               .first_op = graph->tasks[node->first_task].work.op};
    double observed_s[TK_MAX_DEVICES] = {0}, predicted_s[TK_MAX_DEVICES] = {0};
    for (const tk_task *task = &graph->tasks[node->first_task]; task < graph->tasks + node->end_task; task++) {
        s.end_op = TK_MAX(s.end_op, task->work.op + 1);
        if (!tk_work_multiply_adds(&task->work)) continue;
        observed_s[task->device] += task->end_s - task->start_s;
        predicted_s[task->device] += task->seconds;
    }
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        for (int op = s.first_op; planner->devices >> d & 1 && op < s.end_op; op++) {
            if (!tk_op_multiplies(&costs->model->ops[op])) continue;
            const tk_work whole = tk_whole_work(costs->model, &graph->chains[s.micro_batch].batch, op);
            s.alone_s[d] +=
                tk_device_takes(costs, d, &costs->model->ops[op]) ? tk_work_cost(costs, d, &whole).seconds : INFINITY;
        }
        if (observed_s[d] > 0) s.alone_s[d] *= observed_s[d] / predicted_s[d];
        if (!s.alone_s[d]) s.alone_s[d] = INFINITY;
        s.n_able += isfinite(s.alone_s[d]) != 0;
    }
    return s;
}

static bool move_towards_balance(const tk_costs *costs, const stage *s, double strength, tk_plan *plan)
{
    double speed = 0;
    for (int d = 0; d < TK_MAX_DEVICES; d++) speed += 1 / s->alone_s[d];
    bool changed = false;
    for (int op = s->first_op; op < s->end_op; op++) {
        tk_placement *placement = tk_plan_placement(plan, s->micro_batch, op);
        double excess[TK_MAX_DEVICES];
        for (int d = 0; d < TK_MAX_DEVICES; d++) excess[d] = placement->shares[d] - 1 / s->alone_s[d] / speed;
        for (int pair = 0; pair < TK_MAX_DEVICES * TK_MAX_DEVICES; pair++) {
            const int from = pair / TK_MAX_DEVICES, to = pair % TK_MAX_DEVICES;
            const double moved = fmin(excess[from], -excess[to]);
            if (!tk_move_share(costs, op, from, to, strength * moved, placement)) continue;
            excess[from] -= moved;
            excess[to] += moved;
            changed = true;
        }
    }
    return changed;
}

/* As much goes to the fastest other device as the slack allows, and no more than would free the pressed one. */
static bool move_away(const tk_costs *costs, const stage *s, int pressed, double slack_s, double competition_s,
                      tk_plan *plan)
{
    int to = !pressed;
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (d != pressed && s->alone_s[d] < s->alone_s[to]) to = d;
    const double share = fmin(fmin(slack_s / s->alone_s[to], competition_s / s->alone_s[pressed]), 1);
    bool changed = false;
    for (int op = s->first_op; op < s->end_op; op++)
        changed |= tk_move_share(costs, op, pressed, to, share, tk_plan_placement(plan, s->micro_batch, op));
    return changed;
}

bool tk_shape_stage(const tk_planner *planner, const tk_graph *graph, const tk_critical *critical, int node,
                    double strength, tk_plan *plan)
{
    const tk_stage_node *it = &critical->nodes[node];
    const stage s = describe(planner, graph, it);
    float *bubble_us = &tk_plan_placement(plan, s.micro_batch, s.first_op)->bubble_us;
    if (it->is_critical) {
        const bool had_bubble = *bubble_us > 0;
        *bubble_us = 0;
        return (s.n_able > 1 && move_towards_balance(graph->costs, &s, strength, plan)) || had_bubble;
    }

    int pressed = 0;
    for (int d = 1; d < TK_MAX_DEVICES; d++)
        if (tk_critical_competition_s(critical, it, d) > tk_critical_competition_s(critical, it, pressed)) pressed = d;
    const double competition_s = strength * tk_critical_competition_s(critical, it, pressed),
                 slack_s = strength * it->slack_s, bubble_s = fmin(slack_s, competition_s);
    if (s.n_able > 1 && move_away(graph->costs, &s, pressed, slack_s, competition_s, plan)) return true;
    if (bubble_s < SHORTEST_BUBBLE_S) return false;
    *bubble_us = fminf(*bubble_us + (float)round(bubble_s * 1e6), TK_LONGEST_BUBBLE_US);
    return true;
}
