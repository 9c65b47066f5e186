/* The NPU of AMD's Ryzen AI 300, through Linux's amdxdna driver, with the kernels of the HeteroMosaic paper. Not run on
 * hardware. */
#ifndef TK_XDNA_H
#define TK_XDNA_H

#include "device/driver.h"

extern const tk_driver tk_xdna_driver;

#endif
