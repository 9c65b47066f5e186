/* The task graph of some micro-batches, and the rule that hands its tasks to devices. No I/O, threads or clock.
 *
 * A task is one operation on one micro-batch. It follows the task before it in its micro-batch, and at most one task of
 * an earlier micro-batch: a KV write follows that layer's previous KV write, which puts every attention after all the
 * keys it reads; and a micro-batch's first task follows the last task of the one whose activations it replaces. */
#ifndef TK_GRAPH_H
#define TK_GRAPH_H

#include "plan/plan.h"

/* A longer pass runs as several graphs, so that their memory does not grow with the prompt. */
enum { TK_GRAPH_MICRO_BATCHES = 64 };

typedef struct {
    int op, micro_batch, device;
    int after; /* a task of an earlier micro-batch, or -1 */
} tk_task;

typedef struct {
    tk_micro_batch batch;
    int first_task, end_task;
    int finished_until, started_until; /* tasks before these have finished, and have been dispatched */
} tk_chain;

typedef struct {
    const tk_plan *plan;
    tk_task *tasks;
    size_t task_capacity;
    int n_tasks;
    tk_chain chains[TK_GRAPH_MICRO_BATCHES];
    int n_chains;
} tk_graph;

/* Consecutive tasks of one micro-batch for one device. */
typedef struct {
    int first_task, n_tasks;
} tk_run;

/* Start from {0}. A graph keeps its memory when it is reset. */
void tk_graph_reset(tk_graph *graph, const tk_plan *plan);
void tk_graph_free(tk_graph *graph);

/* Adds a micro-batch, whose spans must last until it has run. Without outputs it ends at its last KV write. */
tk_status tk_graph_add(tk_graph *graph, const tk_micro_batch *batch, tk_error *err);

/* The longest run that an idle device can start now, from the earliest micro-batch that has one; empty if none. */
tk_run tk_graph_dispatch(tk_graph *graph, int device);
void tk_graph_finish(tk_graph *graph, tk_run run);

int tk_task_rows(const tk_graph *graph, const tk_task *task);
double tk_task_multiply_adds(const tk_graph *graph, const tk_task *task);

#endif
