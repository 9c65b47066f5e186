/* The cost of an expert matmul: one matmul for each expert that is used, of that expert's own rows.
 *
 * Until work has a routing, tokens are taken to choose at random, and the experts that they reach to be equally busy.
 */
#ifndef TK_COST_EXPERTS_H
#define TK_COST_EXPERTS_H

#include "plan/cost/predict.h"

/* Where the rows end of the expert that has row `choice` of the whole matmul. */
int tk_expert_end(const tk_model *model, const tk_work *work, int choice);

/* Of `rows` rows of one of its experts. */
tk_cost tk_expert_cost(const tk_costs *costs, int device, const tk_work *work, int rows);

tk_cost tk_experts_cost(const tk_costs *costs, int device, const tk_work *work);

/* How many experts have rows in the work. */
int tk_experts_touched(const tk_model *model, const tk_work *work);

#endif
