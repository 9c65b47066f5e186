/* What a plan is made for: a model, the devices in use, and the room for activations. */
#ifndef TK_PLANNER_H
#define TK_PLANNER_H

#include "plan/plan.h"

typedef struct {
    tk_costs costs;
    unsigned devices; /* a bit for each in use, not all matmul_only; device 0 still converts, and has what none takes */
    int max_rows;     /* of the workspace, for all micro-batches in flight */
    const int *sizes; /* the user's micro-batch sizes, the last repeating; none above max_rows */
    int n_sizes;
} tk_planner;

static inline bool tk_planner_uses(const tk_planner *planner, int device)
{
    return planner->devices >> device & 1;
}

/* Where operations go that a device does not take: the GPU if one is in use, else the CPU. */
int tk_planner_home(const tk_planner *planner);

/* The first device in use that takes only matmuls; or -1. */
int tk_planner_accelerator(const tk_planner *planner);

#endif
