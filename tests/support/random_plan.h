/* Valid plans drawn at random: micro-batches, splits along dimensions up to `last_dim`, slices and bubbles. */
#ifndef TK_RANDOM_PLAN_H
#define TK_RANDOM_PLAN_H

#include "base/random.h"
#include "plan/plan.h"

tk_placement random_placement(tk_random *random, const tk_costs *costs, const tk_op *op, tk_dim last_dim);

/* The caller frees the plan. */
void random_plan(tk_random *random, const tk_costs *costs, int n_tokens, tk_dim last_dim, tk_plan *plan);

#endif
