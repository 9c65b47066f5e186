/* The task graph of a plan's micro-batches.
 *
 * A micro-batch is a chain of phases. The tasks of a phase are independent (the parts of a split; Q, K and V), and all
 * follow the phase before. Between micro-batches there are two kinds of edge: a write of a layer's state follows the
 * previous one, which puts every attention after all the keys it reads; and a micro-batch's first task follows the end
 * of the one whose activations it takes over. */
#ifndef TK_GRAPH_H
#define TK_GRAPH_H

#include "plan/plan.h"

typedef enum { TK_TASK_WAITING, TK_TASK_STARTED, TK_TASK_FINISHED } tk_task_state;

typedef struct {
    tk_work work;
    int micro_batch, device;
    int phase_end; /* the first task of the next phase */
    int after;     /* a task of an earlier micro-batch; or -1 */
    double bubble_s;
    bool divides; /* it routes, and other devices have a part in the experts, so the cut waits for its result */

    /* Predicted: its own time, the longest path from its start to the graph's end, and the time from its start until
     * its micro-batch has work for an accelerator. */
    double seconds, path_s, lead_s;

    tk_task_state state;
    int next_in_run;       /* once started; -1 for the last */
    double start_s, end_s; /* once finished, on the clock of whatever ran it */
} tk_task;

typedef struct {
    tk_micro_batch batch;
    int first_task, end_task;
    int phase;       /* the first task of the earliest unfinished phase */
    double opened_s; /* when the phase before it finished */
    int movable_end; /* the tasks before this one are all on one device, and go together to any of the pool; or 0 */
} tk_chain;

/* Start from {0}. Tasks point into it, so it must not move. */
typedef struct {
    const tk_costs *costs;
    const tk_plan *plan;
    tk_task *tasks;
    size_t capacity;
    int n_tasks;
    tk_chain chains[TK_PLAN_MICRO_BATCHES];
    int n_chains;
    unsigned devices; /* a bit for each that has a task */

    /* The dispatch rule's. */
    int first_open_chain;
    unsigned pool; /* a bit for each device, if they are alike and outnumbered by the micro-batches in flight */
    int configurations[TK_MAX_DEVICES], times_bypassed[TK_MAX_DEVICES];
    double busy_s[TK_MAX_DEVICES];
    struct {
        double observed_s, predicted_s;
    } recent[TK_MAX_DEVICES]; /* each device's runs, floors included, with the older ones fading */
} tk_graph;

/* Reuses the graph's memory. There is a micro-batch for each of the plan's, of at most its size; the costs, the plan
 * and the spans must last until the graph has run. A micro-batch without outputs ends at its last KV write. */
tk_status tk_graph_build(tk_graph *graph, const tk_costs *costs, const tk_plan *plan, const tk_micro_batch *batches,
                         tk_error *err);
void tk_graph_free(tk_graph *graph);

/* Once a task that `divides` has run: cuts the expert matmuls that follow it by their real rows. Some of their tasks
 * may be left without any, and are then not to be run. */
void tk_graph_divide(tk_graph *graph, const tk_task *routing_task);

/* Whether the graph gives the CPU's own bits: nothing runs on another kind of device, and no K is split. */
bool tk_graph_is_exact(const tk_graph *graph);

#endif
