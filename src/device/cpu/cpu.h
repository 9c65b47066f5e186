/* A group of CPU cores as a device. */
#ifndef TK_CPU_H
#define TK_CPU_H

#include "base/topology.h"
#include "device/device.h"

/* Uses the fastest kernels that the CPU can run, or the table that the variable TROIKA_KERNELS names. */
tk_status tk_cpu_create(const tk_cores *cores, tk_device **out, tk_error *err);

/* That table. */
tk_status tk_cpu_choose_kernels(const tk_kernels **out, tk_error *err);

#endif
