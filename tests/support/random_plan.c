#include "support/random_plan.h"

#include "support/test.h"

tk_placement random_placement(tk_random *random, const tk_costs *costs, const tk_op *op, tk_dim last_dim)
{
    tk_placement placement = {.dim = (tk_dim)tk_random_int(random, TK_DIM_M, (int)last_dim)};
    const int n_draws = tk_op_multiplies(op) ? 1 << tk_random_int(random, 0, 4) : 1;
    for (int drawn = 0; drawn < n_draws;) {
        const int device = tk_random_int(random, 0, costs->profile->n_devices - 1);
        if (!tk_device_takes(costs, device, op)) continue;
        placement.shares[device] += 1 / (float)n_draws;
        drawn++;
    }
    if (tk_random_int(random, 0, 15) == 0) placement.bubble_us = (float)tk_random_int(random, 1, 300);
    return placement;
}

void random_plan(tk_random *random, const tk_costs *costs, int n_tokens, tk_dim last_dim, tk_plan *plan)
{
    tk_error err;
    *plan = (tk_plan){.in_flight = tk_random_int(random, 1, 4), .n_ops = costs->model->n_ops};
    plan->slice_s = tk_random_int(random, 0, 1) * 2e-5;
    plan->queues_npu = tk_random_int(random, 0, 1);
    for (int left = n_tokens; left > 0; left -= plan->sizes[plan->n_micro_batches++]) {
        const int size = tk_random_int(random, 1, 45);
        plan->sizes[plan->n_micro_batches] = TK_MIN(size, left);
    }
    assert_ok(tk_plan_reserve(plan, &err));
    /* Micro-batches that are placed alike can share an accelerator's submissions. */
    for (int i = 0; i < plan->n_micro_batches; i++)
        for (int op = 0; op < plan->n_ops; op++)
            *tk_plan_placement(plan, i, op) = i && tk_random_int(random, 0, 1)
                                                  ? *tk_plan_placement(plan, i - 1, op)
                                                  : random_placement(random, costs, &costs->model->ops[op], last_dim);
}
