/* How fast the chip is running now, sensed from the times of the tasks that it last ran, and from its clocks. */
#ifndef TK_PACE_H
#define TK_PACE_H

#include "base/system/frequency.h"
#include "plan/graph.h"

/* Start from {0}: a rested chip that keeps to its profile. */
typedef struct {
    double now_s;                    /* when it was last told anything */
    double turbo_spent;              /* the share of the budget; at 1 the chip is in its sustained state */
    double slowdown[TK_MAX_DEVICES]; /* beyond what the profile explains; 0 for none */

    /* Clocks, or 0 while unknown: the highest seen under load, and the one that `slowdown` holds at. */
    double fastest[TK_MAX_DEVICES], clock[TK_MAX_DEVICES];
    double ceiling[TK_MAX_DEVICES]; /* as last read */
} tk_pace;

/* The chip has been idle until now, or has been running this graph. The turbo budget is reckoned from the devices' busy
 * times, and is spent as soon as their speeds say so. Both return whether it has changed enough to plan again. */
bool tk_pace_rest(tk_pace *pace, const tk_profile *profile, double now_s);
bool tk_pace_observe(tk_pace *pace, const tk_graph *graph, double now_s);

/* A device's clock, read just after a prefill that kept it busy, or else just before one. Task times say how fast it
 * was; this says that a falling clock means the sustained state, and that a ceiling has moved before any task has felt
 * it. Returns as those above. */
bool tk_pace_hear_clock(tk_pace *pace, int device, tk_frequency frequency, bool was_busy);

/* The profile of a chip that goes on at this pace. */
tk_profile tk_pace_profile(const tk_pace *pace, const tk_profile *profile);

/* Makes a device's matmuls and its other operations take so many times as long. */
void tk_slow_matmuls(tk_device_profile *device, double factor);
void tk_slow_others(tk_device_profile *device, double factor);

#endif
