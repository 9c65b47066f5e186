/* What differs among Rockchip's NPUs, and what the device declares for each. It needs no hardware. */
#ifndef TK_RKNN_CHIP_H
#define TK_RKNN_CHIP_H

#include "plan/cost/profile.h"

typedef struct {
    const char *name; /* "RK3588" */
    int most_cores;   /* the RK3583 has the RK3588's name, and lacks its third core */
    int segment_k;    /* beyond this the library cuts B by itself, and its limit is in doubt */
} tk_rknn_chip;

/* By a name such as "rk3576". Any other name gets what suits both chips. */
const tk_rknn_chip *tk_rknn_chip_named(const char *name);

/* Sets the fields that say what the device takes, and in which shapes. It leaves the speeds alone. */
void tk_rknn_declare(const tk_rknn_chip *chip, tk_device_profile *profile);

#endif
