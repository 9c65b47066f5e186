/* How fast the chip is running now, sensed from the times of the tasks that it last ran. */
#ifndef TK_PACE_H
#define TK_PACE_H

#include "plan/graph.h"

/* Start from {0}: a rested chip that keeps to its profile. */
typedef struct {
    bool is_sustained;               /* its turbo budget is spent */
    double slowdown[TK_MAX_DEVICES]; /* beyond what the profile explains; 0 for none */
} tk_pace;

/* Takes in a graph that has run on several devices. Returns whether the pace has changed enough to plan again. */
bool tk_pace_observe(tk_pace *pace, const tk_graph *graph);

/* The profile of a chip that goes on at this pace. */
tk_profile tk_pace_profile(const tk_pace *pace, const tk_profile *profile);

/* Makes a device's matmuls and its other operations take so many times as long. */
void tk_slow_matmuls(tk_device_profile *device, double factor);
void tk_slow_others(tk_device_profile *device, double factor);

#endif
