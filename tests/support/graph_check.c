#include "support/graph_check.h"

#include <math.h>

static bool follows(const tk_task *task, const tk_task *before)
{
    return task->start_s >= before->end_s * (1 - 1e-9);
}

static const char *task_fault(const tk_graph *graph, const tk_task *task)
{
    const tk_costs *costs = graph->costs;
    if (task->state != TK_TASK_FINISHED) return "a task has not run";
    if (!(task->seconds >= 0 && task->start_s >= 0 && task->end_s >= task->start_s &&
          isfinite(task->end_s + task->seconds + task->path_s)))
        return "a time is negative or not finite";
    if (task->device >= costs->profile->n_devices) return "a task is on no device";
    if (task->work.kind == TK_WORK_COMPUTE && !tk_device_takes(costs, task->device, &costs->model->ops[task->work.op]))
        return "a device has an operation that it declines";
    if (task->after >= 0 && !follows(task, &graph->tasks[task->after]))
        return "a task has not waited for an earlier micro-batch";
    for (int i = task->phase_end; i < graph->chains[task->micro_batch].end_task; i = graph->tasks[i].phase_end) {
        if (!tk_range_size(graph->tasks[i].work.m)) continue;
        return follows(&graph->tasks[i], task) ? NULL : "a task has not waited for the phase before";
    }
    return NULL;
}

static double volume(const tk_work *work)
{
    return work->k.end ? tk_work_multiply_adds(work) : tk_range_size(work->m);
}

static bool does_all_work_once(const tk_graph *graph, const tk_chain *chain)
{
    double left = 0;
    for (int op = 0; op < graph->costs->model->n_ops; op++) {
        const tk_work whole = tk_whole_work(graph->costs->model, &chain->batch, op);
        left += volume(&whole);
    }
    for (int i = chain->first_task; i < chain->end_task; i++)
        if (graph->tasks[i].work.kind == TK_WORK_COMPUTE) left -= volume(&graph->tasks[i].work);
    return left == 0;
}

const char *graph_fault(const tk_graph *graph)
{
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++) {
        const char *fault = task_fault(graph, task);
        if (fault) return fault;
    }
    for (int i = 0; i < graph->n_chains; i++)
        if (!does_all_work_once(graph, &graph->chains[i])) return "work is left out, or done twice";
    return NULL;
}
