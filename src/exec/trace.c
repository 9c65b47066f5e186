#include "exec/trace.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

void tk_trace_add(tk_trace *trace, const tk_trace_event *event)
{
    if (trace->n_events < TK_TRACE_MAX_EVENTS &&
        tk_reserve(&trace->events, &trace->capacity, trace->n_events + 1, sizeof *event))
        trace->events[trace->n_events++] = *event;
    else
        trace->n_dropped++;
}

/* Integer arithmetic, so that the locale's decimal mark stays out of the JSON. */
static void write_microseconds(FILE *file, const char *key, int64_t ns)
{
    fprintf(file, ",\"%s\":%lld.%03d", key, (long long)(ns / 1000), (int)(ns % 1000));
}

/* Every string here is one of our own identifiers, so none needs escaping. */
static void write_events(const tk_trace *trace, const tk_model *model, tk_device *const *devices, int n_devices,
                         FILE *file)
{
    static const char *const stages[] = {
        [TK_STAGE_G1] = "g1", [TK_STAGE_ATTENTION] = "attention", [TK_STAGE_G2] = "g2"};
    int64_t origin_ns = INT64_MAX;
    for (size_t i = 0; i < trace->n_events; i++) origin_ns = TK_MIN(origin_ns, trace->events[i].time.start_ns);

    fprintf(file, "{\"otherData\":{\"dropped_tasks\":%zu},\"traceEvents\":[", trace->n_dropped);
    for (int i = 0; i < n_devices; i++)
        fprintf(file, "%s\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":1,\"tid\":%d,\"args\":{\"name\":\"%s\"}}",
                i ? "," : "", i + 1, devices[i]->name);
    for (size_t i = 0; i < trace->n_events; i++) {
        const tk_trace_event *event = &trace->events[i];
        const tk_op *op = &model->ops[event->op];
        fprintf(file, ",\n{\"ph\":\"X\",\"name\":\"%s\",\"pid\":1,\"tid\":%d", op->name, event->device + 1);
        write_microseconds(file, "ts", event->time.start_ns - origin_ns);
        write_microseconds(file, "dur", event->time.end_ns - event->time.start_ns);
        fprintf(file, ",\"args\":{\"device\":\"%s\",\"micro_batch\":%d,\"layer\":%d,\"stage\":\"%s\",\"rows\":%d}}",
                devices[event->device]->name, event->micro_batch, op->layer, stages[op->stage], event->rows);
    }
    fputs("\n]}\n", file);
}

tk_status tk_trace_write(const tk_trace *trace, const tk_model *model, tk_device *const *devices, int n_devices,
                         const char *path, tk_error *err)
{
    FILE *file = fopen(path, "we");
    if (file) {
        write_events(trace, model, devices, n_devices, file);
        const bool failed = ferror(file);
        if (fclose(file) == 0 && !failed) return TK_OK;
    }
    return tk_fail(err, TK_IO, "cannot write the trace to %s: %s", path, strerror(errno));
}

void tk_trace_free(tk_trace *trace)
{
    tk_free(trace->events);
    *trace = (tk_trace){0};
}
