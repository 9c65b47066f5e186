/* When each task ran, and that as Chrome trace JSON. */
#ifndef TK_TRACE_H
#define TK_TRACE_H

#include "device/device.h"

/* About 2,000 tokens of decoding. Later tasks are counted but not kept. */
enum { TK_TRACE_MAX_EVENTS = 1000000 };

typedef struct {
    tk_interval time;
    int op, device, rows;
    int micro_batch; /* counted from the trace's start */
} tk_trace_event;

/* Start from {0}. */
typedef struct {
    tk_trace_event *events;
    size_t n_events, capacity, n_dropped;
    int n_micro_batches; /* in the graphs that have finished */
} tk_trace;

void tk_trace_add(tk_trace *trace, const tk_trace_event *event);
tk_status tk_trace_write(const tk_trace *trace, const tk_model *model, tk_device *const *devices, int n_devices,
                         const char *path, tk_error *err);
void tk_trace_free(tk_trace *trace);

#endif
