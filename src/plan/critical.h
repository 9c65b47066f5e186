/* From the times of a graph that has run: its critical path, its stages, and the intervals in which they compete. */
#ifndef TK_CRITICAL_H
#define TK_CRITICAL_H

#include "plan/graph.h"

typedef struct {
    int blocker;    /* of the tasks that it had to follow, on its device or in the graph, the last to end; or -1 */
    double slack_s; /* how much later it could have ended without delaying the graph, in the same order of tasks */
    bool is_critical;
} tk_task_timing;

/* One of G1, attention and G2, for one layer of one micro-batch. */
typedef struct {
    int first_task, end_task;
    int first_interval;
    double start_s, end_s, slack_s;
    double pressure_s[TK_MAX_DEVICES]; /* its own time on the critical path */
    bool is_critical;
} tk_stage_node;

/* A time in which the same stages are under way. */
typedef struct {
    double start_s, end_s;
    int n_stages;
    double pressure_s[TK_MAX_DEVICES]; /* the critical path's time on each device */
} tk_critical_interval;

/* Start from {0}. */
typedef struct {
    tk_task_timing *timings; /* one for each task */
    tk_stage_node *nodes;    /* by micro-batch, then in order: a topological order */
    tk_critical_interval *intervals;
    int n_nodes, n_intervals;
    double pressure_s[TK_MAX_DEVICES];

    struct tk_moment *moments;
    size_t timing_capacity, node_capacity, interval_capacity, moment_capacity;
} tk_critical;

/* Every task has finished. Reuses the memory of `critical`. */
tk_status tk_critical_find(tk_critical *critical, const tk_graph *graph, tk_error *err);
void tk_critical_free(tk_critical *critical);

/* The critical path's time on a device, in other stages, while this one was under way. */
double tk_critical_competition_s(const tk_critical *critical, const tk_stage_node *node, int device);

#endif
