/* A plan is data: how large the micro-batches are, and where each of the model's operations runs. */
#ifndef TK_PLAN_H
#define TK_PLAN_H

#include "device/device.h"

typedef struct {
    const tk_model *model;
    int *op_devices;
    int *sizes; /* of a pass's micro-batches, in order; the last one repeats */
    int n_sizes;
    int in_flight; /* how many micro-batches may hold activations at once */
} tk_plan;

/* One micro-batch at a time, with each operation on the first device that takes it. Copies `sizes`, of which none is
 * above the setup's max_rows. `out` is to be freed even after a failure. */
tk_status tk_plan_serial(const tk_device_setup *setup, tk_device *const *devices, int n_devices, const int *sizes,
                         int n_sizes, tk_plan *out, tk_error *err);
void tk_plan_free(tk_plan *plan);

int tk_plan_size(const tk_plan *plan, int micro_batch);

#endif
