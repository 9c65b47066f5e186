#include "plan/sim/pace.h"

#include <math.h>

#include "plan/cost/chip.h"

/* A smaller change is within the noise of a pass, and moves the balance point by under 2% of the work. */
#define NOTABLE_CHANGE 1.08
/* A device that had less of the work has shown mostly its floors. */
#define SMALLEST_SHARE 0.1
/* A shorter pass times mostly floors and memory, which a clock does not change. */
#define FEWEST_TOKENS 256

void tk_slow_matmuls(tk_device_profile *device, double factor)
{
    for (int type = 0; type < TK_TYPE_COUNT; type++) device->rates[type].gmac_per_s /= factor;
}

void tk_slow_others(tk_device_profile *device, double factor)
{
    device->attention_gmac_per_s /= factor;
    device->row_gvalues_per_s /= factor;
}

/* In eighths, so that a draining budget causes few new plans. */
static double turbo_left(const tk_pace *pace)
{
    return round(8 * (1 - pace->turbo_spent)) / 8;
}

static void reckon(tk_pace *pace, const tk_profile *profile, double device_joules, double now_s)
{
    const double excess_joules = device_joules + (profile->idle_watts - profile->cap_watts) * (now_s - pace->now_s);
    pace->now_s = now_s;
    if (profile->cap_watts && profile->turbo_joules)
        pace->turbo_spent = fmin(fmax(pace->turbo_spent + excess_joules / profile->turbo_joules, 0), 1);
}

bool tk_pace_rest(tk_pace *pace, const tk_profile *profile, double now_s)
{
    const double before = turbo_left(pace);
    reckon(pace, profile, 0, now_s);
    return turbo_left(pace) != before;
}

/* Returns whether a slowdown has changed. Only devices that worked together say anything about their balance. */
static bool sense(tk_pace *pace, const tk_graph *graph)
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
    if (is_sustained) pace->turbo_spent = 1;
    bool changed = false;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!(busy >> d & 1)) continue;
        const double now = unexplained[is_sustained][d], before = pace->slowdown[d] ? pace->slowdown[d] : 1;
        if (now <= 0 || fmax(now / before, before / now) < NOTABLE_CHANGE) continue;
        pace->slowdown[d] = now;
        changed = true;
    }
    return changed;
}

bool tk_pace_observe(tk_pace *pace, const tk_graph *graph, double now_s)
{
    const tk_profile *profile = graph->costs->profile;
    const double before = turbo_left(pace);
    double device_joules = 0;
    for (int d = 0; d < profile->n_devices; d++) device_joules += graph->busy_s[d] * profile->devices[d].watts;
    reckon(pace, profile, device_joules, now_s);
    return (tk_plan_tokens(graph->plan) >= FEWEST_TOKENS && sense(pace, graph)) || turbo_left(pace) != before;
}

bool tk_pace_hear_clock(tk_pace *pace, int device, tk_frequency frequency, bool was_busy)
{
    const double before = turbo_left(pace), last_ceiling = pace->ceiling[device];
    double *clock = &pace->clock[device];
    pace->ceiling[device] = frequency.ceiling;
    if (was_busy && frequency.now > 0) {
        *clock = frequency.now;
        pace->fastest[device] = fmax(pace->fastest[device], *clock);
        if (*clock * NOTABLE_CHANGE < pace->fastest[device]) pace->turbo_spent = 1;
        return turbo_left(pace) != before;
    }
    /* An idle device's clock says nothing. Only one that its ceiling held back will follow that upwards. */
    if (!*clock || !frequency.ceiling) return false;
    const bool was_held = *clock * NOTABLE_CHANGE > last_ceiling;
    const double expected = was_held ? frequency.ceiling : fmin(*clock, frequency.ceiling);
    if (fmax(expected / *clock, *clock / expected) < NOTABLE_CHANGE) return false;
    pace->slowdown[device] = (pace->slowdown[device] ? pace->slowdown[device] : 1) * *clock / expected;
    *clock = expected;
    return true;
}

tk_profile tk_pace_profile(const tk_pace *pace, const tk_profile *profile)
{
    tk_profile paced = *profile;
    paced.turbo_joules *= turbo_left(pace);
    for (int d = 0; d < profile->n_devices; d++) {
        if (!pace->slowdown[d]) continue;
        tk_slow_matmuls(&paced.devices[d], pace->slowdown[d]);
        tk_slow_others(&paced.devices[d], pace->slowdown[d]);
    }
    return paced;
}
