/* Finds the figures of a device with which the cost model best explains timed trials. */
#ifndef TK_CALIBRATION_FIT_H
#define TK_CALIBRATION_FIT_H

#include "runtime/calibration/rig.h"

/* The device's figures, in the form in which time is linear in them: a rate as nanoseconds for each unit of work. */
typedef enum {
    TK_TERM_SUBMIT,
    TK_TERM_OP,
    TK_TERM_RECONFIGURE,
    TK_TERM_INPUT,
    TK_TERM_OUTPUT,
    TK_TERM_COPY,
    TK_TERM_BYTE,
    TK_TERM_ATTENTION,
    TK_TERM_ROW,
    TK_TERM_MULTIPLY_ADD, /* these two are of one type */
    TK_TERM_WEIGHT,
    TK_TERM_CONVERT_IN,
    TK_TERM_CONVERT_OUT,
    TK_TERM_COUNT,
} tk_term;

typedef struct {
    const tk_trial *trial;
    double seconds, weight;
} tk_timed_trial;

typedef struct {
    int device;
    tk_type type;
    unsigned terms; /* a bit for each that is to be found; the others stay */
    const tk_timed_trial *observations;
    int n_observations;
} tk_fit;

/* Starts from the profile's figures, and leaves the best that it has met. Returns their weighted mean square of
 * relative error. */
double tk_calibration_fit(const tk_rig *rig, const tk_fit *fit, tk_profile *profile);

#endif
