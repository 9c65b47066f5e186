#include "runtime/executor.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"

/* A device hangs when it has had this many times its predicted time, and two seconds more. That is counted in ticks
 * that the watcher has slept through, so that a suspended process does not blame its devices. */
enum { PATIENCE = 20, TICK_NS = 100000000, GRACE_TICKS = 20 };

/* One device, and the run that it holds. */
typedef struct {
    tk_executor *executor;
    tk_device *device;
    tk_run run;
    tk_submission submission;
    tk_interval *times;
    size_t times_capacity;
    double start_s;
    int64_t ticks_left;
} device_state;

struct tk_executor {
    pthread_mutex_t mutex; /* over the graph and all below */
    pthread_cond_t changed;
    device_state devices[TK_MAX_DEVICES];
    tk_execution how;
    tk_graph *graph;
    int64_t origin_ns;
    double wake_s; /* when the next bubble ends */
    int n_busy, failed;
    tk_status status;
    tk_error *err;
};

tk_status tk_executor_create(tk_executor **out, tk_error *err)
{
    tk_executor *executor = *out = tk_calloc(1, sizeof *executor);
    if (!executor) return tk_fail_memory(err, "creating the executor");
    pthread_mutex_init(&executor->mutex, NULL);
    tk_condition_init(&executor->changed);
    return TK_OK;
}

void tk_executor_destroy(tk_executor *executor)
{
    if (!executor) return;
    for (int i = 0; i < TK_MAX_DEVICES; i++) {
        tk_free(executor->devices[i].run.work);
        tk_free(executor->devices[i].times);
    }
    pthread_cond_destroy(&executor->changed);
    pthread_mutex_destroy(&executor->mutex);
    tk_free(executor);
}

static double seconds_at(const tk_executor *executor, int64_t ns)
{
    return (double)(ns - executor->origin_ns) * 1e-9 / executor->how.stretch;
}

static void finish_run(tk_submission *submission);

static void start_runs(tk_executor *executor)
{
    const double now_s = seconds_at(executor, tk_now_ns());
    executor->wake_s = INFINITY;
    for (int i = 0; executor->status == TK_OK && i < executor->how.n_devices; i++) {
        device_state *idle = &executor->devices[i];
        if (idle->run.n_work || !tk_dispatch(executor->graph, i, now_s, &idle->run, &executor->wake_s)) continue;
        idle->start_s = now_s;
        idle->ticks_left = GRACE_TICKS + (int64_t)(PATIENCE * tk_run_seconds(executor->graph, &idle->run) *
                                                   executor->how.stretch * 1e9 / TICK_NS);
        tk_submission *submission = &idle->submission;
        submission->work = idle->run.work;
        submission->n_work = idle->run.n_work;
        submission->cancel = executor->how.cancel;
        submission->times =
            executor->how.fine_times ? memset(idle->times, 0, (size_t)idle->run.n_work * sizeof *idle->times) : NULL;
        submission->done = finish_run;
        submission->context = idle;
        executor->n_busy++;
        idle->device->methods->submit(idle->device, submission);
    }
}

static void give_up(device_state *owner, tk_status status, const tk_error *err)
{
    tk_executor *executor = owner->executor;
    owner->run.n_work = 0;
    executor->n_busy--;
    if (executor->status != TK_OK && executor->status != TK_CANCELLED) return;
    executor->status = status;
    *executor->err = *err;
    executor->failed = status == TK_CANCELLED ? -1 : (int)(owner - executor->devices);
}

static void take_fine_times(const device_state *owner)
{
    const tk_executor *executor = owner->executor;
    const tk_interval *time = owner->submission.times;
    for (int i = owner->run.first_task; time && i >= 0 && time->end_ns;
         i = executor->graph->tasks[i].next_in_run, time++) {
        executor->graph->tasks[i].start_s = seconds_at(executor, time->start_ns);
        executor->graph->tasks[i].end_s = seconds_at(executor, time->end_ns);
    }
}

static void finish_run(tk_submission *submission)
{
    device_state *owner = submission->context;
    tk_executor *executor = owner->executor;
    pthread_mutex_lock(&executor->mutex);
    if (submission->status == TK_OK) {
        tk_dispatch_finish(executor->graph, &owner->run, owner->start_s, seconds_at(executor, tk_now_ns()));
        take_fine_times(owner);
        executor->n_busy--;
    } else {
        give_up(owner, submission->status, &submission->error);
    }
    start_runs(executor);
    if (!executor->n_busy || isfinite(executor->wake_s)) pthread_cond_signal(&executor->changed);
    pthread_mutex_unlock(&executor->mutex);
}

static void drop_hung_devices(tk_executor *executor)
{
    for (device_state *busy = executor->devices; busy < executor->devices + executor->how.n_devices; busy++) {
        if (!busy->run.n_work || !busy->device->methods->abandon || busy->ticks_left-- > 0) continue;
        /* The failure is set first, so that a device that finishes after all is given nothing more. */
        executor->status = tk_fail(executor->err, TK_IO, "it did not finish a job in time");
        executor->failed = (int)(busy - executor->devices);
        pthread_mutex_unlock(&executor->mutex);
        busy->device->methods->abandon(busy->device);
        pthread_mutex_lock(&executor->mutex);
        if (busy->run.n_work) give_up(busy, executor->status, executor->err);
    }
}

static device_state *find_threadless(tk_executor *executor)
{
    for (device_state *busy = executor->devices; busy < executor->devices + executor->how.n_devices; busy++)
        if (busy->run.n_work && busy->device->methods->work) return busy;
    return NULL;
}

static void watch(tk_executor *executor)
{
    for (int64_t tick_ns = tk_now_ns() + TICK_NS;
         executor->n_busy || (executor->status == TK_OK && !tk_dispatch_is_done(executor->graph));) {
        const device_state *threadless = find_threadless(executor);
        if (threadless) {
            pthread_mutex_unlock(&executor->mutex);
            threadless->device->methods->work(threadless->device);
            pthread_mutex_lock(&executor->mutex);
            continue;
        }
        const double bubble_ns = (double)executor->origin_ns + ceil(executor->wake_s * executor->how.stretch * 1e9);
        if (tk_condition_wait_until(&executor->changed, &executor->mutex,
                                    bubble_ns < (double)tick_ns ? (int64_t)bubble_ns : tick_ns))
            continue;
        if (tk_now_ns() >= tick_ns) {
            drop_hung_devices(executor);
            tick_ns = tk_now_ns() + TICK_NS;
        }
        start_runs(executor);
    }
}

tk_status tk_executor_run(tk_executor *executor, tk_graph *graph, const tk_execution *how, int *failed, tk_error *err)
{
    *failed = -1;
    for (int i = 0; i < how->n_devices; i++) {
        device_state *each = &executor->devices[i];
        each->executor = executor;
        each->device = how->devices[i];
        TK_TRY(tk_run_reserve(&each->run, graph, err));
        if (how->fine_times &&
            !tk_reserve(&each->times, &each->times_capacity, each->run.capacity, sizeof *each->times))
            return tk_fail_memory(err, "tracing");
    }
    pthread_mutex_lock(&executor->mutex);
    executor->graph = graph;
    executor->how = *how;
    executor->origin_ns = tk_now_ns();
    executor->status = TK_OK;
    executor->err = err;
    executor->failed = -1;
    start_runs(executor);
    watch(executor);
    *failed = executor->failed;
    const tk_status status = executor->status;
    pthread_mutex_unlock(&executor->mutex);
    return status;
}
