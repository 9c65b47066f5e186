/* The cost of a matmul, or of a part of one. */
#ifndef TK_COST_MATMUL_H
#define TK_COST_MATMUL_H

#include "plan/cost/predict.h"

/* When its rows are spread over so many matrices of the same shape. */
tk_amount tk_matmul_amount(const tk_costs *costs, const tk_work *work, int n_matrices);

/* The pieces into which the device cuts its K. Each has results of its own. */
int tk_matmul_segments(const tk_device_profile *d, const tk_work *work);

/* Of one matrix, and without the floor under its first job or under an operation. */
tk_cost tk_matmul_cost(const tk_costs *costs, const tk_device_profile *d, const tk_work *work);

#endif
