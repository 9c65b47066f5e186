/* The NPU of AMD's Ryzen AI 300, through Linux's amdxdna driver, with the block-float kernel of Cyronius/ggml-xdna. Not
 * run on hardware. */
#ifndef TK_XDNA_H
#define TK_XDNA_H

#include "device/driver.h"

extern const tk_driver tk_xdna_driver;

/* What the driver declares, from tk_xdna_limits, with a cautious guess at its speed. It needs no hardware. */
tk_device_profile tk_xdna_profile(void);

#endif
