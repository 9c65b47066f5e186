#include "plan/cost/experts.h"

#include <math.h>

#include "plan/cost/matmul.h"

/* Without a routing: the first n_larger experts have rows + 1 rows, and the rest `rows`. */
typedef struct {
    int rows, n_larger;
} even_routing;

static even_routing assume_even(const tk_model *model, const tk_work *work)
{
    const tk_experts *experts = &model->experts;
    const int n_tokens = tk_rows_for(work->batch, &model->ops[work->op]), n_choices = n_tokens * experts->n_chosen;
    const double missed = pow(1 - (double)experts->n_chosen / experts->count, n_tokens);
    const int n_reached = TK_MAX((int)lround(experts->count * (1 - missed)), 1);
    return (even_routing){n_choices / n_reached, n_choices % n_reached};
}

/* Up to `end`, the next n_experts experts have equal rows, from `choice` on. */
typedef struct {
    int rows, n_experts;
} stretch;

static stretch stretch_at(const tk_model *model, const tk_work *work, int choice, int end)
{
    if (!work->routing) {
        const even_routing even = assume_even(model, work);
        const int larger_end = even.n_larger * (even.rows + 1), is_larger = choice < larger_end;
        const int rows = even.rows + is_larger, into = (is_larger ? choice : choice - larger_end) % rows;
        const int n_whole = ((is_larger ? TK_MIN(end, larger_end) : end) - choice) / rows;
        return into || !n_whole ? (stretch){TK_MIN(rows - into, end - choice), 1} : (stretch){rows, n_whole};
    }
    int low = 0;
    for (int high = work->routing->n_groups - 1; low < high;) {
        const int middle = (low + high) / 2;
        if (work->routing->groups[middle].end <= choice)
            low = middle + 1;
        else
            high = middle;
    }
    return (stretch){TK_MIN(work->routing->groups[low].end, end) - choice, 1};
}

int tk_expert_end(const tk_model *model, const tk_work *work, int choice)
{
    return choice + stretch_at(model, work, choice, tk_whole_work(model, work->batch, work->op).m.end).rows;
}

tk_cost tk_expert_cost(const tk_costs *costs, int device, const tk_work *work, int rows)
{
    const tk_device_profile *profile = &costs->profile->devices[device];
    tk_work one = *work;
    one.m = (tk_range){0, rows};
    tk_cost cost = tk_matmul_cost(costs, profile, &one);
    /* A device that takes one matmul at a time takes each expert as a job of its own. */
    if (profile->matmul_only) cost.seconds += (profile->submit_us + profile->op_us) * 1e-6;
    return cost;
}

tk_cost tk_experts_cost(const tk_costs *costs, int device, const tk_work *work)
{
    tk_cost total = {0};
    for (int at = work->m.begin; at < work->m.end;) {
        const stretch alike = stretch_at(costs->model, work, at, work->m.end);
        const tk_cost each = tk_expert_cost(costs, device, work, alike.rows);
        total.seconds += alike.n_experts * each.seconds;
        total.bytes += alike.n_experts * each.bytes;
        at += alike.n_experts * alike.rows;
    }
    return total;
}

int tk_experts_touched(const tk_model *model, const tk_work *work)
{
    int count = 0;
    for (int at = work->m.begin; at < work->m.end;) {
        const stretch alike = stretch_at(model, work, at, work->m.end);
        count += alike.n_experts;
        at += alike.n_experts * alike.rows;
    }
    return count;
}
