#include "runtime/trace.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

void tk_trace_add(tk_trace *trace, const tk_graph *graph, double origin_s)
{
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++) {
        const tk_work *work = &task->work;
        if (task->state != TK_TASK_FINISHED) continue;
        if (trace->n_events < TK_TRACE_MAX_EVENTS &&
            tk_reserve(&trace->events, &trace->capacity, trace->n_events + 1, sizeof *trace->events))
            trace->events[trace->n_events++] = (tk_trace_event){origin_s + task->start_s,
                                                                origin_s + task->end_s,
                                                                graph->costs->model,
                                                                work->op,
                                                                task->device,
                                                                trace->n_micro_batches + task->micro_batch,
                                                                work->kind,
                                                                work->m,
                                                                work->n,
                                                                work->k};
        else
            trace->n_dropped++;
    }
    trace->n_micro_batches += graph->n_chains;
}

/* Integer arithmetic, so that the locale's decimal mark stays out of the JSON. */
static void write_microseconds(FILE *file, const char *key, long long ns)
{
    fprintf(file, ",\"%s\":%lld.%03lld", key, ns / 1000, ns % 1000);
}

/* Every string here is an identifier of ours or a checked device name, so none needs escaping. */
static void write_event(const tk_trace_event *event, const tk_costs *costs, double origin_s, FILE *file)
{
    static const char *const stages[] = {
        [TK_STAGE_G1] = "g1", [TK_STAGE_ATTENTION] = "attention", [TK_STAGE_G2] = "g2"};
    static const char *const kinds[] = {[TK_WORK_COMPUTE] = "",
                                        [TK_WORK_CONVERT_IN] = " convert in",
                                        [TK_WORK_CONVERT_OUT] = " convert out",
                                        [TK_WORK_REDUCE] = " reduce"};
    const tk_op *op = &event->model->ops[event->op];
    const long long start_ns = llround((event->start_s - origin_s) * 1e9);
    fprintf(file, ",\n{\"ph\":\"X\",\"name\":\"%s%s%s\",\"pid\":1,\"tid\":%d", event->model->tower ? "tower " : "",
            op->name, kinds[event->kind], event->device + 1);
    write_microseconds(file, "ts", start_ns);
    write_microseconds(file, "dur", llround((event->end_s - origin_s) * 1e9) - start_ns);
    fprintf(file,
            ",\"args\":{\"device\":\"%s\",\"micro_batch\":%d,\"layer\":%d,\"stage\":\"%s\",\"split\":{\"m\":[%d,%d]",
            costs->profile->devices[event->device].name, event->micro_batch, op->layer, stages[op->stage],
            event->m.begin, event->m.end);
    if (tk_op_multiplies(op))
        fprintf(file, ",\"n\":[%d,%d],\"k\":[%d,%d]", event->n.begin, event->n.end, event->k.begin, event->k.end);
    fputs("}}}", file);
}

static void write_events(const tk_trace *trace, const tk_costs *costs, const char *evidence, FILE *file)
{
    double origin_s = INFINITY;
    for (size_t i = 0; i < trace->n_events; i++) origin_s = fmin(origin_s, trace->events[i].start_s);
    fprintf(file, "{\"otherData\":{\"evidence\":\"%s\",\"dropped_tasks\":%zu},\"traceEvents\":[", evidence,
            trace->n_dropped);
    for (int i = 0; i < costs->profile->n_devices; i++)
        fprintf(file, "%s\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":1,\"tid\":%d,\"args\":{\"name\":\"%s\"}}",
                i ? "," : "", i + 1, costs->profile->devices[i].name);
    for (size_t i = 0; i < trace->n_events; i++) write_event(&trace->events[i], costs, origin_s, file);
    fputs("\n]}\n", file);
}

tk_status tk_trace_write(const tk_trace *trace, const tk_costs *costs, const char *evidence, const char *path,
                         tk_error *err)
{
    FILE *file = fopen(path, "we");
    if (file) {
        write_events(trace, costs, evidence, file);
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
