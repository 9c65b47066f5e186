/* Gives each pass its plan: by the policy, for the devices that still work, and from memory if its shape has been seen.
 */
#ifndef TK_PLACER_H
#define TK_PLACER_H

#include "base/log.h"
#include "engine/placement/tuned.h"
#include "plan/sim/choose.h"
#include "plan/sim/pace.h"

enum { TK_KEPT_PLANS = 16 };

/* Start from {0}, and fill the chip, the log, the clocks, and the planner but for its devices. */
typedef struct {
    tk_planner planner;
    const char *chip; /* what tuned plans are stored under */
    tk_log log;       /* hears of one that cannot be used */
    tk_policy policy;
    unsigned allowed, dropped; /* a bit for each device */
    tk_chooser chooser;
    tk_tuned tuned;          /* the last that was read */
    int tuned_range;         /* its range's end; or 0 */
    unsigned ranges_untuned; /* the sum of the ends of the ranges that have no usable plan */
    tk_plan resized;
    tk_pace pace;
    tk_frequency_sensor clocks[TK_MAX_DEVICES]; /* zero for none */
    tk_profile paced;                           /* what `auto` last planned a prefill by */
    struct {
        tk_pass_shape shape; /* of no tokens if unused */
        tk_plan plan;
    } kept[TK_KEPT_PLANS];
    int next_kept;
} tk_placer;

void tk_placer_free(tk_placer *placer);

/* `text` is as in --policy; for NULL, auto unless ORK_MINM sets a gate. ORK_OFF takes the NPU out of use. TK_INVALID is
 * wrong usage. A failure changes nothing. */
tk_status tk_placer_set_policy(tk_placer *placer, const char *text, tk_error *err);

/* Stops using a device that failed. False if there is no going on without it; later plans then fail too. */
bool tk_placer_drop(tk_placer *placer, int device);

/* `auto` follows the chip's pace: it is told of each graph that has just run to its end, and with NULL of idle time. */
void tk_placer_observe(tk_placer *placer, const tk_graph *graph, double now_s);

/* The plan lasts until the placer is next called. */
tk_status tk_placer_plan(tk_placer *placer, tk_pass_shape shape, const tk_plan **out, tk_error *err);

/* The plan for one token at this depth, sized for several. False unless it gives the CPU's own bits. */
bool tk_placer_widen(tk_placer *placer, int depth, int n_tokens, tk_plan *out);

#endif
