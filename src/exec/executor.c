#include "exec/executor.h"

#include <pthread.h>

#include "base/memory.h"

/* One device, and the run that it holds. */
typedef struct {
    tk_executor *executor;
    tk_device *device;
    tk_interval *times;
    tk_run run; /* empty while idle */
    tk_submission submission;
    bool finished; /* under the mutex */
} lane;

struct tk_executor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    tk_trace *trace;
    int n_lanes;
    lane lanes[];
};

tk_status tk_executor_create(const tk_model *model, tk_device *const *devices, int n_devices, tk_trace *trace,
                             tk_executor **out, tk_error *err)
{
    *out = NULL;
    tk_executor *executor = tk_calloc(1, sizeof *executor + (size_t)n_devices * sizeof(lane));
    if (!executor) return tk_fail_memory(err, "creating the executor");
    pthread_mutex_init(&executor->mutex, NULL);
    pthread_cond_init(&executor->changed, NULL);
    executor->trace = trace;
    executor->n_lanes = n_devices;
    for (int i = 0; i < n_devices; i++) {
        tk_interval *times = trace ? tk_calloc((size_t)model->n_ops, sizeof *times) : NULL;
        executor->lanes[i] = (lane){.executor = executor, .device = devices[i], .times = times};
        if (trace && !times) {
            tk_executor_destroy(executor);
            return tk_fail_memory(err, "creating the executor");
        }
    }
    *out = executor;
    return TK_OK;
}

void tk_executor_destroy(tk_executor *executor)
{
    if (!executor) return;
    for (int i = 0; i < executor->n_lanes; i++) tk_free(executor->lanes[i].times);
    pthread_cond_destroy(&executor->changed);
    pthread_mutex_destroy(&executor->mutex);
    tk_free(executor);
}

static void mark_finished(tk_submission *submission)
{
    lane *owner = submission->context;
    pthread_mutex_lock(&owner->executor->mutex);
    owner->finished = true;
    pthread_cond_signal(&owner->executor->changed);
    pthread_mutex_unlock(&owner->executor->mutex);
}

/* Returns how many it started. */
static int start_idle_lanes(tk_executor *executor, tk_graph *graph, const atomic_bool *cancel)
{
    int started = 0;
    for (int i = 0; i < executor->n_lanes; i++) {
        lane *idle = &executor->lanes[i];
        if (idle->run.n_tasks) continue;
        idle->run = tk_graph_dispatch(graph, i);
        if (!idle->run.n_tasks) continue;
        const tk_task *first = &graph->tasks[idle->run.first_task];
        idle->submission = (tk_submission){
            .batch = &graph->chains[first->micro_batch].batch,
            .first_op = first->op,
            .n_ops = idle->run.n_tasks,
            .cancel = cancel,
            .times = idle->times,
            .done = mark_finished,
            .context = idle,
        };
        idle->device->methods->submit(idle->device, &idle->submission);
        started++;
    }
    return started;
}

static lane *wait_for_lane(tk_executor *executor)
{
    for (int i = 0; i < executor->n_lanes; i++) {
        tk_device *device = executor->lanes[i].device;
        if (device->methods->work) device->methods->work(device);
    }
    lane *found = NULL;
    pthread_mutex_lock(&executor->mutex);
    for (;;) {
        for (int i = 0; i < executor->n_lanes && !found; i++)
            if (executor->lanes[i].finished) found = &executor->lanes[i];
        if (found) break;
        pthread_cond_wait(&executor->changed, &executor->mutex);
    }
    found->finished = false;
    pthread_mutex_unlock(&executor->mutex);
    return found;
}

static void record(tk_trace *trace, const tk_graph *graph, const lane *finished)
{
    for (int i = 0; i < finished->run.n_tasks; i++) {
        const tk_task *task = &graph->tasks[finished->run.first_task + i];
        tk_trace_add(trace, &(tk_trace_event){finished->times[i], task->op, task->device, tk_task_rows(graph, task),
                                              trace->n_micro_batches + task->micro_batch});
    }
}

tk_status tk_executor_run(tk_executor *executor, tk_graph *graph, const atomic_bool *cancel, tk_error *err)
{
    tk_status status = TK_OK;
    for (int busy = start_idle_lanes(executor, graph, cancel); busy > 0; busy--) {
        lane *finished = wait_for_lane(executor);
        if (finished->submission.status == TK_OK) {
            tk_graph_finish(graph, finished->run);
            if (executor->trace) record(executor->trace, graph, finished);
        } else if (status == TK_OK) {
            status = finished->submission.status;
            *err = finished->submission.error;
        }
        finished->run = (tk_run){0};
        if (status == TK_OK) busy += start_idle_lanes(executor, graph, cancel);
    }
    if (executor->trace) executor->trace->n_micro_batches += graph->n_chains;
    return status;
}
