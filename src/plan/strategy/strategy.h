/* The ways of making a plan from predicted costs. */
#ifndef TK_STRATEGY_H
#define TK_STRATEGY_H

#include "plan/planner.h"

enum { TK_SERIAL_MICRO_BATCH = 512, TK_MAX_IN_FLIGHT = 4 };

/* In simulation, on the four built-in chips, this or half of it was nearly always best; without any, long prompts took
 * up to half as long again. */
#define TK_USUAL_STAGGER 0.5

typedef enum {
    /* One micro-batch at a time. */
    TK_STRATEGY_ONLY,      /* all that `device` takes, from gate_rows up */
    TK_STRATEGY_NPU_FIRST, /* `device` keeps at least half of each matmul, split by weights, in large micro-batches */
    TK_STRATEGY_SPLIT,     /* each matmul where it is fastest */
    TK_STRATEGY_UNSPLIT,   /* each matmul whole, where it is fastest */
    /* Several at once, with the devices' loads in balance. */
    TK_STRATEGY_SHARED, /* equal micro-batches; every matmul is split in the same proportion */
    TK_STRATEGY_TRACKS, /* each micro-batch belongs to one device, and is sized to its speed unless `equal` */
} tk_strategy_kind;

typedef struct {
    tk_strategy_kind kind;
    int device, gate_rows;
    int in_flight;  /* for SHARED; for TRACKS, how many of them an accelerator has */
    int rows;       /* about how many tokens are in flight together */
    double bias;    /* scales the balanced share of the device that also does an accelerator's other operations */
    double stagger; /* the plan's */
    double taper; /* for SHARED: of those in flight together, the first is this much above their mean size, and the last
                     as much below, since it has more keys to attend to */
    bool equal;
    tk_offload offload; /* of an overlap, if the planner has a converter */
} tk_strategy;

/* Whether a pass is long enough for its micro-batches to overlap on the planner's devices. */
bool tk_can_overlap(const tk_planner *planner, tk_pass_shape shape);

/* The overlap of equal micro-batches that suits such a pass. */
tk_strategy tk_even_overlap(const tk_planner *planner, tk_pass_shape shape);

/* Plans the pass, or as much of its start as one plan holds. Reuses the plan's memory. */
tk_status tk_strategy_plan(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape, tk_plan *plan,
                           tk_error *err);

/* Whether TK_STRATEGY_TRACKS gives each device two tracks for so many rows, which they then share out as they go. */
bool tk_strategy_pools(const tk_planner *planner, int rows);

#endif
