/* A group of CPU cores as a device. */
#ifndef TK_CPU_H
#define TK_CPU_H

#include "base/pool.h"
#include "device/device.h"

/* The fastest kernels that the CPU can run, or the table that the variable TROIKA_KERNELS names. */
tk_status tk_cpu_choose_kernels(const tk_kernels **out, tk_error *err);

/* `pool` is one of these cores that it shares with others, or NULL for one of its own. Without `own_thread`, it has a
 * `run` method but no `submit`. */
tk_status tk_cpu_create(const tk_cores *cores, tk_pool *pool, const tk_kernels *kernels, bool own_thread,
                        tk_device **out, tk_error *err);

/* The scratch memory that such a device would take for a model. */
size_t tk_cpu_memory_needed(const tk_kernels *kernels, int n_threads, const tk_setup *setup);

/* Lets it convert for these TK_MAX_DEVICES, by their `convert` methods. The array outlives it. */
void tk_cpu_serve(tk_device *cpu, tk_device *const *devices);

/* A rough profile of such cores, for until they are calibrated. */
tk_device_profile tk_cpu_estimate(const tk_kernels *kernels, int threads);

#endif
