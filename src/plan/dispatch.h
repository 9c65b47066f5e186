/* The rule that hands a graph's tasks to idle devices. The executor and the simulator both follow it, and tell it the
 * time in seconds since the graph began.
 *
 * Of the ready tasks, one that is about to feed an accelerator goes first, and otherwise the one with the longest
 * remaining path. A device gets with it the tasks that can follow without waiting, as one run. Groups of cores that
 * are alike take over each other's micro-batches, so one that is slowed by another program does less.
 *
 * While one graph runs, a second may be started as its guest. The guest gets a device only when the first has
 * nothing for it. */
#ifndef TK_DISPATCH_H
#define TK_DISPATCH_H

#include "plan/graph.h"

enum { TK_MAX_GRAPHS = 2 };

/* The tasks of a run, linked through next_in_run, and their work side by side. Start from {0}. */
typedef struct {
    int first_task;
    int n_work;     /* 0 for no run */
    double floor_s; /* predicted, for submitting and reconfiguring */
    tk_work *work;
    size_t capacity;
} tk_run;

/* Makes room for any run of this graph. Release `work` with tk_free(). */
tk_status tk_run_reserve(tk_run *run, const tk_graph *graph, tk_error *err);

/* Starts the device's next run, if it has one. A task that waits only for its bubble lowers *wake_s to its end. */
bool tk_dispatch(tk_graph *graph, int device, double now_s, tk_run *run, double *wake_s);

double tk_run_seconds(const tk_graph *graph, const tk_run *run); /* as predicted */

/* Ends the run, sharing its time among its tasks in proportion to their predictions. */
void tk_dispatch_finish(tk_graph *graph, tk_run *run, double start_s, double end_s);

static inline bool tk_dispatch_is_done(const tk_graph *graph)
{
    return graph->first_open_chain == graph->n_chains;
}

#endif
