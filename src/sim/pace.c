#include "sim/pace.h"

#include <math.h>

#include "cost/chip.h"

/* A smaller change is within the noise of a pass, and moves the balance point by under 2% of the work. */
#define NOTABLE_CHANGE 1.08
/* A device that had less of the work has shown mostly its floors. */
#define SMALLEST_SHARE 0.1

void tk_slow_matmuls(tk_device_profile *device, double factor)
{
    for (int type = 0; type < TK_TYPE_COUNT; type++) device->rates[type].gmac_per_s /= factor;
}

void tk_slow_others(tk_device_profile *device, double factor)
{
    device->attention_gmac_per_s /= factor;
    device->row_gvalues_per_s /= factor;
}

bool tk_pace_observe(tk_pace *pace, const tk_graph *graph)
{
    const tk_profile *profile = graph->costs->profile;
    double total_s = 0;
    unsigned busy = 0;
    for (int d = 0; d < profile->n_devices; d++) total_s += graph->recent[d].predicted_s;
    for (int d = 0; d < profile->n_devices; d++)
        busy |= (unsigned)(graph->recent[d].predicted_s > SMALLEST_SHARE * total_s) << d;
    if (!(busy & (busy - 1))) return false;

    /* Of turbo and sustained, it is in the state that leaves less unexplained. */
    double unexplained[2][TK_MAX_DEVICES], misfit[2] = {0};
    for (int state = 0; state < 2; state++)
        for (int d = 0; d < profile->n_devices; d++) {
            if (!(busy >> d & 1)) continue;
            unexplained[state][d] =
                graph->recent[d].observed_s / graph->recent[d].predicted_s * tk_chip_speed(profile, busy, state, d);
            misfit[state] += fabs(log(unexplained[state][d]));
        }
    const bool is_sustained = misfit[1] < misfit[0];
    bool changed = is_sustained != pace->is_sustained;
    pace->is_sustained = is_sustained;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!(busy >> d & 1)) continue;
        const double now = unexplained[is_sustained][d], before = pace->slowdown[d] ? pace->slowdown[d] : 1;
        if (now <= 0 || fmax(now / before, before / now) < NOTABLE_CHANGE) continue;
        pace->slowdown[d] = now;
        changed = true;
    }
    return changed;
}

tk_profile tk_pace_profile(const tk_pace *pace, const tk_profile *profile)
{
    tk_profile paced = *profile;
    if (pace->is_sustained) paced.turbo_joules = 0;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!pace->slowdown[d]) continue;
        tk_slow_matmuls(&paced.devices[d], pace->slowdown[d]);
        tk_slow_others(&paced.devices[d], pace->slowdown[d]);
    }
    return paced;
}
