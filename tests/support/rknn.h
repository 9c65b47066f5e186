/* The stand-in for Rockchip's library, within a test's own process. */
#ifndef TK_TEST_RKNN_H
#define TK_TEST_RKNN_H

#include "stand_ins/rknn/stand_in.h"

/* Loads it, so that the device finds it by its name, and gives the test a home and an NPU lock of its own. NULL on
 * failure. */
rknn_stand_in_restart_function *load_rknn_stand_in(void);

#endif
