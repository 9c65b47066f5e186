/* Testing the NPU without a model. */
#ifndef TK_XDNA_CHECKS_H
#define TK_XDNA_CHECKS_H

#include "device/driver.h"

/* As tk_driver's. */
tk_status tk_xdna_self_test(const tk_driver_start *start, tk_error *err);
extern const tk_check tk_xdna_checks[];

#endif
