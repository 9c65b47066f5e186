/* A chip over time: how devices that are busy together slow each other, through memory and through the power cap.
 * The simulator drives it on a virtual clock, and emulation on a real one. Not thread-safe. */
#ifndef TK_CHIP_H
#define TK_CHIP_H

#include "plan/cost/predict.h"

typedef struct {
    double left_s; /* of its submission, were it alone and in turbo; 0 when idle */
    double gb_per_s;
    double speed;   /* as a share of that */
    double ended_s; /* when it last fell idle */
    int configuration;
} tk_chip_device;

typedef struct {
    const tk_profile *profile;
    double now_s;
    double joules, watts; /* used so far, and drawn now */
    double turbo_joules;  /* left */
    tk_chip_device devices[TK_MAX_DEVICES];
} tk_chip;

/* Idle at time 0, with a full turbo budget. */
tk_chip tk_chip_rested(const tk_profile *profile);

/* An idle device starts a submission now. The costs' profile is the chip's. */
void tk_chip_start(tk_chip *chip, const tk_costs *costs, int device, const tk_work *work, int n_work);

/* A busy device gives up its submission now. */
void tk_chip_stop(tk_chip *chip, int device);

/* When a device next finishes or the turbo budget runs out; infinity if all are idle. */
double tk_chip_next_event_s(const tk_chip *chip);

/* Moves the clock on, through any events on the way. */
void tk_chip_advance(tk_chip *chip, double to_s);

/* While the devices with a bit in `busy` all work: one's speed, as a share of what it is alone and in turbo, and how
 * long a full turbo budget lasts. */
double tk_chip_speed(const tk_profile *profile, unsigned busy, bool is_sustained, int device);
double tk_chip_turbo_s(const tk_profile *profile, unsigned busy);

static inline bool tk_chip_is_busy(const tk_chip *chip, int device)
{
    return chip->devices[device].left_s > 0;
}

#endif
