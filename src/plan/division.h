/* Which device takes which experts. A plan is made before any token has chosen, so it holds only shares and a gate; the
 * cut itself is made for each layer of each micro-batch, from the rows that each expert really has. */
#ifndef TK_DIVISION_H
#define TK_DIVISION_H

#include "plan/placement.h"

/* Experts with at least `rows` go to `device`, and the others to `home`. Returns the number of parts, which may be
 * empty. */
int tk_gate_experts(const tk_costs *costs, int rows, int device, int home, const tk_work *whole,
                    tk_part parts[TK_MAX_DEVICES]);

/* Moves the ends of consecutive parts, planned for an even routing, so that under `routing` their times are in the
 * same proportion. The first part has the busiest experts. An expert may be cut between two. */
void tk_balance_experts(const tk_costs *costs, const tk_expert_routing *routing, tk_part *parts, int n_parts);

#endif
