/* Runs a task graph on devices: gives each idle device what the dispatch rule says, and waits for one to finish. */
#ifndef TK_EXECUTOR_H
#define TK_EXECUTOR_H

#include "exec/trace.h"
#include "plan/graph.h"

typedef struct tk_executor tk_executor;

/* The devices and the trace, which may be NULL, outlive the executor. */
tk_status tk_executor_create(const tk_model *model, tk_device *const *devices, int n_devices, tk_trace *trace,
                             tk_executor **out, tk_error *err);
void tk_executor_destroy(tk_executor *executor);

/* After a failure nothing more is submitted. Either way, every device is idle on return. */
tk_status tk_executor_run(tk_executor *executor, tk_graph *graph, const atomic_bool *cancel, tk_error *err);

#endif
