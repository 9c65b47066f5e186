/* Times that no plan can beat. `devices` has a bit for each of the profile's devices that may be used. */
#ifndef TK_ROOFLINE_H
#define TK_ROOFLINE_H

#include "plan/cost/predict.h"

typedef enum {
    TK_LIMIT_COMPUTE,
    TK_LIMIT_BANDWIDTH,     /* each device's own */
    TK_LIMIT_SHARED_MEMORY, /* what they can draw together */
    TK_LIMIT_COUNT,
} tk_limit;

const char *tk_limit_name(tk_limit limit);

typedef struct {
    double seconds;
    tk_limit limit;                 /* of the devices that do most of it */
    double alone_s[TK_MAX_DEVICES]; /* each device's own roofline; 0 if it is not used or does not take the work */
} tk_roof;

/* HeteroMosaic's heterogeneous roofline of one operation: split without loss, so that all devices end together. Its
 * effective rates, eta and alpha times the peaks, are the profile's. One of the devices takes the work. */
tk_roof tk_roofline(const tk_costs *costs, unsigned devices, const tk_work *work);

/* The pass with every device always busy: each operation's predicted work, conversions included, is dealt out in the
 * best way, with no floor, dependency or contention but the shared bandwidth. `pass` is all of it as one micro-batch:
 *
 *     const tk_span span = {.depth = depth, .length = n_tokens, .n_outputs = 1};
 *     const tk_micro_batch pass = {&span, 1, .n_rows = n_tokens, .n_outputs = 1};
 */
double tk_always_busy_seconds(const tk_costs *costs, unsigned devices, const tk_micro_batch *pass);

#endif
