#include "runtime/executor.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"

/* A device hangs when it has had this many times its predicted time, and two seconds more. That is counted in ticks
 * that the watcher has slept through, so that a suspended process does not blame its devices. */
enum { PATIENCE = 20, TICK_NS = 100000000, GRACE_TICKS = 20 };

typedef struct running_graph running_graph;

/* One device, and the run of one graph that it holds. */
typedef struct {
    running_graph *of;
    tk_device *device;
    tk_run run;
    tk_submission submission;
    tk_interval *times;
    size_t times_capacity;
    double start_s;
    int64_t ticks_left;
} device_state;

struct running_graph {
    tk_executor *executor;
    device_state devices[TK_MAX_DEVICES];
    tk_execution how;
    tk_graph *graph;
    int64_t origin_ns;
    double wake_s; /* when the next bubble ends */
    int n_busy, failed;
    tk_status status;
    tk_error error;
};

struct tk_executor {
    pthread_mutex_t mutex; /* over the graphs and all below */
    pthread_cond_t changed;
    running_graph running[TK_MAX_GRAPHS];
    int n_running;
    int64_t tick_ns; /* when the next is due */
    unsigned lost;   /* a bit for each device that has failed since the first of those started */
    tk_error causes[TK_MAX_DEVICES];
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
    for (const running_graph *each = executor->running; each < executor->running + TK_MAX_GRAPHS; each++)
        for (int d = 0; d < TK_MAX_DEVICES; d++) {
            tk_free(each->devices[d].run.work);
            tk_free(each->devices[d].times);
        }
    pthread_cond_destroy(&executor->changed);
    pthread_mutex_destroy(&executor->mutex);
    tk_free(executor);
}

static double seconds_at(const running_graph *each, int64_t ns)
{
    return (double)(ns - each->origin_ns) * 1e-9 / each->how.stretch;
}

/* The run that a device holds, of either graph; or NULL. */
static device_state *held_by(tk_executor *executor, int device)
{
    for (running_graph *each = executor->running; each < executor->running + executor->n_running; each++)
        if (each->devices[device].run.n_work) return &each->devices[device];
    return NULL;
}

/* What a real CPU can meet is a file that cannot be read, which no other device would mend. So it is never lost. */
static void fail(const device_state *owner, tk_status status, const tk_error *err)
{
    running_graph *each = owner->of;
    const int device = (int)(owner - each->devices);
    const bool is_lost = status != TK_CANCELLED && owner->device->methods->abandon;
    if (is_lost && !(each->executor->lost >> device & 1)) each->executor->causes[device] = *err;
    each->executor->lost |= (unsigned)is_lost << device;
    if (each->status != TK_OK && each->status != TK_CANCELLED) return;
    each->status = status;
    each->error = *err;
    each->failed = is_lost ? device : -1;
}

static void finish_run(tk_submission *submission);

static bool runs_on_caller(const device_state *owner)
{
    const tk_device_methods *methods = owner->device->methods;
    const unsigned devices = owner->of->graph->devices;
    return !methods->submit || (methods->run && !owner->of->how.is_shared && !(devices & (devices - 1)));
}

static void submit(device_state *owner, double now_s)
{
    running_graph *each = owner->of;
    owner->start_s = now_s;
    owner->ticks_left = GRACE_TICKS + (int64_t)(PATIENCE * tk_run_seconds(each->graph, &owner->run) *
                                                each->how.stretch * 1e9 / TICK_NS);
    tk_submission *submission = &owner->submission;
    submission->work = owner->run.work;
    submission->n_work = owner->run.n_work;
    submission->cancel = each->how.cancel;
    submission->times =
        each->how.fine_times ? memset(owner->times, 0, (size_t)owner->run.n_work * sizeof *owner->times) : NULL;
    submission->done = finish_run;
    submission->context = owner;
    each->n_busy++;
    if (!runs_on_caller(owner)) owner->device->methods->submit(owner->device, submission);
}

static void start_runs_of(running_graph *each)
{
    tk_executor *executor = each->executor;
    const double now_s = seconds_at(each, tk_now_ns());
    each->wake_s = INFINITY;
    for (int d = 0; each->status == TK_OK && d < each->how.n_devices; d++) {
        device_state *idle = &each->devices[d];
        if (held_by(executor, d) || !tk_dispatch(each->graph, d, now_s, &idle->run, &each->wake_s)) continue;
        if (executor->lost >> d & 1) {
            idle->run.n_work = 0;
            fail(idle, TK_IO, &executor->causes[d]);
        } else {
            submit(idle, now_s);
        }
    }
}

static void start_runs(tk_executor *executor)
{
    for (int i = 0; i < executor->n_running; i++) start_runs_of(&executor->running[i]);
}

static void give_up(device_state *owner)
{
    owner->run.n_work = 0;
    owner->of->n_busy--;
}

static void take_fine_times(const device_state *owner)
{
    const running_graph *each = owner->of;
    const tk_interval *time = owner->submission.times;
    for (int i = owner->run.first_task; time && i >= 0 && time->end_ns; i = each->graph->tasks[i].next_in_run, time++) {
        each->graph->tasks[i].start_s = seconds_at(each, time->start_ns);
        each->graph->tasks[i].end_s = seconds_at(each, time->end_ns);
    }
}

static bool has_ended(const running_graph *each)
{
    return !each->n_busy && (each->status != TK_OK || tk_dispatch_is_done(each->graph));
}

/* When the next tick is due, or a bubble ends. */
static int64_t wake_ns(const tk_executor *executor)
{
    double first_ns = INFINITY;
    for (const running_graph *each = executor->running; each < executor->running + executor->n_running; each++)
        first_ns = fmin(first_ns, (double)each->origin_ns + ceil(each->wake_s * each->how.stretch * 1e9));
    return first_ns < (double)executor->tick_ns ? (int64_t)first_ns : executor->tick_ns;
}

static void finish_run(tk_submission *submission)
{
    device_state *owner = submission->context;
    running_graph *each = owner->of;
    tk_executor *executor = each->executor;
    pthread_mutex_lock(&executor->mutex);
    if (submission->status == TK_OK) {
        tk_dispatch_finish(each->graph, &owner->run, owner->start_s, seconds_at(each, tk_now_ns()));
        take_fine_times(owner);
        each->n_busy--;
    } else {
        fail(owner, submission->status, &submission->error);
        give_up(owner);
    }
    start_runs(executor);
    if (has_ended(&executor->running[executor->n_running - 1]) || wake_ns(executor) < executor->tick_ns)
        pthread_cond_signal(&executor->changed);
    pthread_mutex_unlock(&executor->mutex);
}

static void drop_hung_devices(tk_executor *executor)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        device_state *busy = held_by(executor, d);
        if (!busy || !busy->device->methods->abandon || busy->ticks_left-- > 0) continue;
        /* The failure is set first, so that a device that finishes after all is given nothing more. It replaces any
         * other, since the next attempt would only hang too. */
        tk_error cause;
        busy->of->status = TK_OK;
        fail(busy, tk_fail(&cause, TK_IO, "it did not finish a job in time"), &cause);
        pthread_mutex_unlock(&executor->mutex);
        busy->device->methods->abandon(busy->device);
        pthread_mutex_lock(&executor->mutex);
        if (busy->run.n_work) give_up(busy);
    }
}

static device_state *find_callers_run(tk_executor *executor)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        device_state *busy = held_by(executor, d);
        if (busy && runs_on_caller(busy)) return busy;
    }
    return NULL;
}

static void watch(tk_executor *executor, const running_graph *awaited)
{
    while (!has_ended(awaited)) {
        device_state *own = find_callers_run(executor);
        if (own) {
            pthread_mutex_unlock(&executor->mutex);
            own->submission.status = own->device->methods->run(own->device, &own->submission, &own->submission.error);
            finish_run(&own->submission);
            pthread_mutex_lock(&executor->mutex);
            continue;
        }
        if (tk_condition_wait_until(&executor->changed, &executor->mutex, wake_ns(executor))) continue;
        if (tk_now_ns() >= executor->tick_ns) {
            drop_hung_devices(executor);
            executor->tick_ns = tk_now_ns() + TICK_NS;
        }
        start_runs(executor);
    }
}

tk_status tk_executor_start(tk_executor *executor, tk_graph *graph, const tk_execution *how, tk_error *err)
{
    assert(executor->n_running < TK_MAX_GRAPHS);
    running_graph *added = &executor->running[executor->n_running];
    for (int d = 0; d < how->n_devices; d++) {
        device_state *each = &added->devices[d];
        each->of = added;
        each->device = how->devices[d];
        TK_TRY(tk_run_reserve(&each->run, graph, err));
        if (how->fine_times &&
            !tk_reserve(&each->times, &each->times_capacity, each->run.capacity, sizeof *each->times))
            return tk_fail_memory(err, "tracing");
    }
    pthread_mutex_lock(&executor->mutex);
    added->executor = executor;
    added->graph = graph;
    added->how = *how;
    added->origin_ns = tk_now_ns();
    added->status = TK_OK;
    added->failed = -1;
    if (executor->n_running++ == 0) {
        executor->lost = 0;
        executor->tick_ns = added->origin_ns + TICK_NS;
    }
    start_runs(executor);
    pthread_mutex_unlock(&executor->mutex);
    return TK_OK;
}

tk_status tk_executor_finish(tk_executor *executor, int *failed, tk_error *err)
{
    pthread_mutex_lock(&executor->mutex);
    const running_graph *latest = &executor->running[executor->n_running - 1];
    watch(executor, latest);
    executor->n_running--;
    *failed = latest->failed;
    const tk_status status = latest->status;
    if (status != TK_OK) *err = latest->error;
    pthread_mutex_unlock(&executor->mutex);
    return status;
}
