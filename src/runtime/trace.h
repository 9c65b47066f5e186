/* When each task ran, and that as Chrome trace JSON. */
#ifndef TK_TRACE_H
#define TK_TRACE_H

#include "plan/graph.h"

/* About 2,000 tokens of decoding. Later tasks are counted but not kept. */
enum { TK_TRACE_MAX_EVENTS = 1000000 };

typedef struct {
    double start_s, end_s;
    const tk_model *model; /* an image tower shares the trace of its language model */
    int op, device;
    int micro_batch; /* counted from the trace's start */
    tk_work_kind kind;
    tk_range m, n, k;
} tk_trace_event;

/* Start from {0}. */
typedef struct {
    tk_trace_event *events;
    size_t n_events, capacity, n_dropped;
    int n_micro_batches;
} tk_trace;

/* Adds the finished tasks of a graph that began at `origin_s`. */
void tk_trace_add(tk_trace *trace, const tk_graph *graph, double origin_s);
tk_status tk_trace_write(const tk_trace *trace, const tk_costs *costs, const char *evidence, const char *path,
                         tk_error *err);
void tk_trace_free(tk_trace *trace);

#endif
