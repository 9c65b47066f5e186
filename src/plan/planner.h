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
    unsigned home; /* the bit of a device in use that is to be home; or 0 for the usual one */
    bool has_lost_converter;
} tk_planner;

static inline bool tk_planner_uses(const tk_planner *planner, int device)
{
    return planner->devices >> device & 1;
}

/* Where attention and the row operations go: usually to the device in use that is fastest at attention. */
int tk_planner_home(const tk_planner *planner);

/* The first device in use that takes only matmuls; or -1. */
int tk_planner_accelerator(const tk_planner *planner);

/* The device that can convert for that one in device 0's place; or 0. */
int tk_planner_converter(const tk_planner *planner);

#endif
