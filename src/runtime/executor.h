/* Runs a task graph on devices. Whichever thread finishes a run hands out the next ones, so no work waits for another
 * thread to wake; the caller only watches for bubbles that end and devices that hang. */
#ifndef TK_EXECUTOR_H
#define TK_EXECUTOR_H

#include "device/device.h"
#include "plan/dispatch.h"

typedef struct tk_executor tk_executor;

tk_status tk_executor_create(tk_executor **out, tk_error *err);
void tk_executor_destroy(tk_executor *executor);

typedef struct {
    tk_device *const *devices; /* by the graph's numbers */
    int n_devices;
    double stretch;  /* how many real seconds one of the graph's lasts */
    bool fine_times; /* ask the devices when each task ran; otherwise a run's time is shared among its tasks */
    const atomic_bool *cancel;
} tk_execution;

/* One graph at a time. After a failure nothing more is submitted. On return every device is idle or abandoned. *failed
 * is the device that failed or hung, or -1. */
tk_status tk_executor_run(tk_executor *executor, tk_graph *graph, const tk_execution *how, int *failed, tk_error *err);

#endif
