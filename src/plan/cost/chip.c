#include "plan/cost/chip.h"

#include <math.h>

/* The share of its power that the CPU or GPU keeps under the cap. An NPU draws little, and keeps all of its. */
static double power_share(const tk_chip *chip, double npu_watts, double other_watts)
{
    const tk_profile *profile = chip->profile;
    if (!profile->cap_watts || chip->turbo_joules > 0 || !other_watts) return 1;
    return fmin(1, fmax(0.05, (profile->cap_watts - profile->idle_watts - npu_watts) / other_watts));
}

static void update_speeds(tk_chip *chip)
{
    const tk_profile *profile = chip->profile;
    double npu_watts = 0, other_watts = 0, gb_per_s = 0;
    int n_busy = 0;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!tk_chip_is_busy(chip, d)) continue;
        n_busy++;
        *(profile->devices[d].kind == TK_KIND_NPU ? &npu_watts : &other_watts) += profile->devices[d].watts;
    }
    const double share = power_share(chip, npu_watts, other_watts);
    chip->watts = profile->idle_watts + npu_watts + other_watts * share;
    for (int d = 0; d < profile->n_devices; d++) {
        tk_chip_device *state = &chip->devices[d];
        /* Power goes as the clock times the square of a voltage that rises with it: about the clock's cube. */
        state->speed = share < 1 && profile->devices[d].kind != TK_KIND_NPU ? cbrt(share) : 1;
        if (n_busy > 1) state->speed /= profile->sharing_slowdown;
        if (tk_chip_is_busy(chip, d)) gb_per_s += state->gb_per_s * state->speed;
    }
    if (profile->shared_gb_per_s && gb_per_s > profile->shared_gb_per_s)
        for (int d = 0; d < profile->n_devices; d++) chip->devices[d].speed *= profile->shared_gb_per_s / gb_per_s;
}

tk_chip tk_chip_rested(const tk_profile *profile)
{
    return (tk_chip){.profile = profile, .watts = profile->idle_watts, .turbo_joules = profile->turbo_joules};
}

void tk_chip_start(tk_chip *chip, const tk_costs *costs, int device, const tk_work *work, int n_work)
{
    tk_chip_device *state = &chip->devices[device];
    const tk_cost cost = tk_submission_cost(costs, device, work, n_work, &state->configuration);
    state->left_s = fmax(cost.seconds, 1e-9);
    state->gb_per_s = cost.bytes * 1e-9 / state->left_s;
    update_speeds(chip);
}

void tk_chip_stop(tk_chip *chip, int device)
{
    chip->devices[device].left_s = 0;
    update_speeds(chip);
}

static double finish_s(const tk_chip *chip, int device)
{
    const tk_chip_device *state = &chip->devices[device];
    return tk_chip_is_busy(chip, device) ? chip->now_s + state->left_s / state->speed : INFINITY;
}

static double turbo_end_s(const tk_chip *chip)
{
    const double excess_watts = chip->watts - chip->profile->cap_watts;
    if (!chip->profile->cap_watts || chip->turbo_joules <= 0 || excess_watts <= 0) return INFINITY;
    return chip->now_s + chip->turbo_joules / excess_watts;
}

double tk_chip_next_event_s(const tk_chip *chip)
{
    double next_s = turbo_end_s(chip);
    for (int d = 0; d < chip->profile->n_devices; d++) next_s = TK_MIN(next_s, finish_s(chip, d));
    return next_s;
}

/* No event lies before `to_s`. Events are found by comparing times, so that rounding cannot leave a sliver. */
static void step_to(tk_chip *chip, double to_s)
{
    const tk_profile *profile = chip->profile;
    const double elapsed_s = to_s - chip->now_s;
    for (int d = 0; d < profile->n_devices; d++) {
        tk_chip_device *state = &chip->devices[d];
        if (!tk_chip_is_busy(chip, d)) continue;
        state->ended_s = to_s;
        state->left_s = finish_s(chip, d) <= to_s ? 0 : fmax(state->left_s - elapsed_s * state->speed, 1e-15);
    }
    const double spare_watts = profile->cap_watts - chip->watts;
    if (turbo_end_s(chip) <= to_s)
        chip->turbo_joules = 0;
    else if (chip->turbo_joules > 0 || spare_watts > 1e-6)
        chip->turbo_joules = TK_MIN(profile->turbo_joules, chip->turbo_joules + spare_watts * elapsed_s);
    chip->joules += chip->watts * elapsed_s;
    chip->now_s = to_s;
    update_speeds(chip);
}

void tk_chip_advance(tk_chip *chip, double to_s)
{
    for (double next_s; (next_s = tk_chip_next_event_s(chip)) <= to_s;) step_to(chip, next_s);
    if (to_s > chip->now_s) step_to(chip, to_s);
}

static tk_chip busy_chip(const tk_profile *profile, unsigned busy, bool is_sustained)
{
    tk_chip chip = tk_chip_rested(profile);
    if (is_sustained) chip.turbo_joules = 0;
    for (int d = 0; d < profile->n_devices; d++) chip.devices[d].left_s = busy >> d & 1;
    update_speeds(&chip);
    return chip;
}

double tk_chip_speed(const tk_profile *profile, unsigned busy, bool is_sustained, int device)
{
    return busy_chip(profile, busy, is_sustained).devices[device].speed;
}

double tk_chip_turbo_s(const tk_profile *profile, unsigned busy)
{
    const tk_chip chip = busy_chip(profile, busy, false);
    return profile->turbo_joules ? turbo_end_s(&chip) : 0;
}
