/* Measures the profile of a machine's devices (docs/reference/profiles.md). */
#ifndef TK_CALIBRATE_H
#define TK_CALIBRATE_H

#include "runtime/machine.h"

#define TK_CALIBRATION_BUDGET_S 30
#define TK_QUICK_CALIBRATION_BUDGET_S 4

typedef struct {
    unsigned types;       /* a bit for each weight type to measure; 0 for all. The others are scaled from the prior. */
    double budget_s;      /* of real time, which it overruns only to finish its first round */
    tk_progress progress; /* in seconds */
    tk_log log;
    tk_progress starting; /* of the devices, as in tk_driver_start */
    unsigned needed;      /* a bit for each accelerator whose failure is to end the calibration */
} tk_calibration_options;

typedef struct {
    tk_profile profile;
    const char *evidence;
    unsigned devices, types; /* a bit for each that was measured */
    int rounds;
    double seconds;                /* of real time */
    double errors[TK_MAX_DEVICES]; /* root mean square of the relative difference between the trials and the profile */
    double lateness;               /* as tk_runtime_lateness() */
    char power_source[64];         /* empty without a sensor */
} tk_calibration;

/* The machine's profile is the prior: that sizes the trials and gives what a device declares (alignment, types,
 * datasheet peaks), and no fit starts from it. Models that are running take turns with the trials. An accelerator that
 * fails is named to the log and keeps its prior, marked as an estimate, as long as there is another to measure. */
tk_status tk_calibrate(const tk_machine *machine, const tk_calibration_options *options, tk_calibration *out,
                       tk_error *err);

#endif
