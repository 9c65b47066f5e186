#include "plan/division.h"

#include <math.h>

#include "plan/cost/experts.h"

enum { BISECTIONS = 10 }; /* finer than the predictions */

int tk_gate_experts(const tk_costs *costs, int rows, int device, int home, const tk_work *whole,
                    tk_part parts[TK_MAX_DEVICES])
{
    int cut = 0;
    while (cut < whole->m.end) {
        const int end = tk_expert_end(costs->model, whole, cut);
        if (end - cut < rows) break;
        cut = end;
    }
    parts[0] = (tk_part){device, *whole};
    parts[1] = (tk_part){home, *whole};
    parts[0].work.m.end = parts[1].work.m.begin = cut;
    return 2;
}

/* How far a part that starts at m.begin gets in this time: whole experts, then some of the next one's rows. */
static int reach(const tk_costs *costs, const tk_part *part, int n_choices, double seconds)
{
    int at = part->work.m.begin;
    while (at < n_choices) {
        const int rows = tk_expert_end(costs->model, &part->work, at) - at;
        const double all_s = tk_expert_cost(costs, part->device, &part->work, rows).seconds;
        if (all_s > seconds) {
            int low = 0, high = rows;
            while (high - low > 1) {
                const int middle = (low + high) / 2;
                *(tk_expert_cost(costs, part->device, &part->work, middle).seconds > seconds ? &high : &low) = middle;
            }
            return at + low;
        }
        seconds -= all_s;
        at += rows;
    }
    return at;
}

static double seconds_of(const tk_costs *costs, const tk_part *part)
{
    return tk_experts_cost(costs, part->device, &part->work).seconds;
}

/* Gives each part but the last `scale` times its planned time, and the last the rest. Says whether that kept to it. */
static bool fill(const tk_costs *costs, tk_part *parts, int n_parts, const double *planned_s, double scale)
{
    tk_part *last = &parts[n_parts - 1];
    for (int i = 0; i < n_parts - 1; i++)
        parts[i].work.m.end = parts[i + 1].work.m.begin =
            reach(costs, &parts[i], last->work.m.end, scale * planned_s[i]);
    return seconds_of(costs, last) <= scale * planned_s[n_parts - 1];
}

void tk_balance_experts(const tk_costs *costs, const tk_expert_routing *routing, tk_part *parts, int n_parts)
{
    double planned_s[TK_MAX_DEVICES], low = 0, high = 0;
    for (int i = 0; i < n_parts; i++) {
        planned_s[i] = seconds_of(costs, &parts[i]);
        parts[i].work.routing = routing;
        high = fmax(high, seconds_of(costs, &parts[i]) / planned_s[i]);
    }
    if (n_parts == 1) return;
    high *= 1 + 1e-9; /* the planned cut keeps to this, but for rounding */
    for (int i = 0; i < BISECTIONS; i++) {
        const double middle = (low + high) / 2;
        *(fill(costs, parts, n_parts, planned_s, middle) ? &high : &low) = middle;
    }
    fill(costs, parts, n_parts, planned_s, high);
}
