/* Where one operation runs: on one device, or for a matmul, split between several along one dimension. */
#ifndef TK_PLACEMENT_H
#define TK_PLACEMENT_H

#include "plan/cost/predict.h"

typedef enum { TK_DIM_M, TK_DIM_N, TK_DIM_K, TK_DIM_COUNT } tk_dim;

#define TK_LONGEST_BUBBLE_US 1e6F

typedef struct {
    float shares[TK_MAX_DEVICES]; /* of the dimension; they sum to 1 */
    tk_dim dim;
    float bubble_us; /* it starts this long after it could */
} tk_placement;

static inline tk_placement tk_place_on(int device)
{
    tk_placement placement = {0};
    placement.shares[device] = 1;
    return placement;
}

/* The device with the largest share. */
int tk_placement_device(const tk_placement *placement);

typedef struct {
    int device;
    tk_work work;
} tk_part;

/* The dimension along which a matmul is really cut. It is M for experts (see division.h), and if a device with fixed
 * shapes has a share. It is N instead of K for the logits, which have no spare copies, and for a device with whole_k.
 */
tk_dim tk_placement_dim(const tk_costs *costs, const tk_placement *placement, const tk_op *op);

/* Cuts `whole` at the aligned points nearest the shares, and returns how many parts that leaves. */
int tk_placement_parts(const tk_costs *costs, const tk_placement *placement, const tk_work *whole,
                       tk_part parts[TK_MAX_DEVICES]);

/* A matmul in its surroundings. */
typedef struct {
    int op, rows;
    int home; /* the device that runs the operations before and after it */
} tk_matmul_site;

/* Its time with nothing else running: floors, reconfiguring, contention, conversions and the reduction included. */
double tk_placement_seconds(const tk_costs *costs, tk_matmul_site site, const tk_placement *placement);

typedef struct {
    unsigned devices, dims; /* a bit for each that may be used; without dims, nothing is split */
    int primary;            /* a device that keeps at least half; or -1 */
} tk_placement_options;

/* The fastest placement. At least one of the devices takes the matmul. */
tk_placement tk_placement_best(const tk_costs *costs, tk_matmul_site site, tk_placement_options options);

#endif
