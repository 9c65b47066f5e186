/* The NPU of the RK3588 or RK3576, through the matmul interface of Rockchip's RKNN runtime. Not run on hardware. */
#ifndef TK_RKNN_H
#define TK_RKNN_H

#include "device/driver.h"

extern const tk_driver tk_rknn_driver;

#endif
