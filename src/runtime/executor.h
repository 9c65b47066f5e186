/* Runs a task graph on devices. Whichever thread finishes a run hands out the next ones, so no work waits for another
 * thread to wake; the caller only watches for bubbles that end and devices that hang. But a graph that needs nothing
 * but one CPU runs on the caller's thread, so that idle accelerators cost it nothing. */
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
    bool is_shared; /* it is a guest, or may have one */
} tk_execution;

/* Starts a graph. If it `is_shared`, guests may then be started and finished, one at a time. A graph that has
 * started must be finished. One thread calls both. */
tk_status tk_executor_start(tk_executor *executor, tk_graph *graph, const tk_execution *how, tk_error *err);

/* Waits for the graph that started last. After its failure nothing more of it is submitted, and the other graph fails
 * only if it wants the device that is lost. On return each of its devices is idle or abandoned. *failed is the device
 * that is lost, or -1. */
tk_status tk_executor_finish(tk_executor *executor, int *failed, tk_error *err);

#endif
