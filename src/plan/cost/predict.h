/* The time and memory traffic of work on a device that has the chip to itself. */
#ifndef TK_PREDICT_H
#define TK_PREDICT_H

#include "model/work.h"
#include "plan/cost/profile.h"

typedef struct {
    const tk_profile *profile;
    const tk_model *model;
    const tk_type *types;    /* what each of the model's matrices runs as */
    const uint8_t *declined; /* for each operation, a bit for each device that will not take it; or NULL */
} tk_costs;

typedef struct {
    double seconds, bytes;
} tk_cost;

bool tk_device_takes(const tk_costs *costs, int device, const tk_op *op);

/* Sets the device's bit in `declined` for each matmul whose weights are past its most_weight_gb. */
void tk_decline_beyond_room(const tk_costs *costs, int device, uint8_t *declined);

/* Whether these are several groups of CPU cores, none twice as fast as another. */
bool tk_devices_are_alike(const tk_profile *profile, unsigned devices);

/* Without the submission's floor or any reconfiguring. */
tk_cost tk_work_cost(const tk_costs *costs, int device, const tk_work *work);

/* The host's time to convert a matmul's input for this device, and its result back. Siblings share one conversion of
 * their input, which is charged to the first. 0 for another operation. */
double tk_conversion_seconds(const tk_costs *costs, int device, const tk_work *work);

/* With the floors and reconfiguring. On a device that joins matmuls, consecutive pieces of the same weights are one.
 * *configuration is the K that the device is set up for, and is updated. */
tk_cost tk_submission_cost(const tk_costs *costs, int device, const tk_work *work, int n_work, int *configuration);

/* Matmuls of one input, such as Q, K and V. */
static inline bool tk_are_siblings(const tk_op *a, const tk_op *b)
{
    return tk_op_multiplies(a) && a->kind == b->kind && a->in == b->in;
}

static inline bool tk_same_weights(const tk_work *a, const tk_work *b)
{
    return a->kind == TK_WORK_COMPUTE && b->kind == TK_WORK_COMPUTE && a->op == b->op && a->k.end && !a->by_expert &&
           a->n.begin == b->n.begin && a->n.end == b->n.end && a->k.begin == b->k.begin && a->k.end == b->k.end;
}

/* What an operation amounts to, whatever runs it. */
typedef struct {
    double multiply_adds; /* of a matmul or an attention */
    double values;        /* that any other operation produces */
    double bytes;         /* that must come from or go to memory */
} tk_amount;

tk_amount tk_work_amount(const tk_costs *costs, const tk_work *work);

#endif
