/* Runs a task graph on devices. Whichever thread finishes a run hands out the next ones, so no work waits for another
 * thread to wake; the caller only watches for bubbles that end and devices that hang. */
#ifndef TK_EXECUTOR_H
#define TK_EXECUTOR_H

#include "device/device.h"
#include "plan/dispatch.h"

typedef struct tk_executor tk_executor;

/* The devices outlive the executor. A graph's seconds last `stretch` real ones. With `fine_times`, devices are asked
 * when each task ran; otherwise a run's time is shared among its tasks. */
tk_status tk_executor_create(tk_device *const *devices, int n_devices, double stretch, bool fine_times,
                             tk_executor **out, tk_error *err);
void tk_executor_destroy(tk_executor *executor);

/* After a failure nothing more is submitted. On return every device is idle or abandoned. *failed is the device that
 * failed or hung, or -1. */
tk_status tk_executor_run(tk_executor *executor, tk_graph *graph, const atomic_bool *cancel, int *failed,
                          tk_error *err);

#endif
