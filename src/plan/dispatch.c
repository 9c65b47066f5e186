#include "plan/dispatch.h"

#include "base/memory.h"

enum {
    FEEDING_SLICES = 3, /* a task this close to an accelerator's next work counts as feeding it */
    MOST_BYPASSES = 4,  /* of the most critical task, by ones that need no reconfiguring */
};

#define RECENT_S 0.5 /* of a device's work: many runs, yet short beside a turbo budget */

tk_status tk_run_reserve(tk_run *run, const tk_graph *graph, tk_error *err)
{
    size_t longest = TK_PLAN_MICRO_BATCHES;
    for (int i = 0; i < graph->n_chains; i++)
        longest = TK_MAX(longest, (size_t)(graph->chains[i].end_task - graph->chains[i].first_task));
    return tk_reserve(&run->work, &run->capacity, longest, sizeof *run->work) ? TK_OK : tk_fail_memory(err, "planning");
}

static bool is_unblocked(const tk_graph *graph, const tk_task *task)
{
    return task->after < 0 || task->after < graph->chains[graph->tasks[task->after].micro_batch].phase;
}

static tk_task *ready_task(const tk_graph *graph, const tk_chain *chain, int device, double now_s, double *wake_s)
{
    if (chain->phase == chain->end_task) return NULL;
    for (tk_task *task = &graph->tasks[chain->phase], *end = &graph->tasks[task->phase_end]; task < end; task++) {
        if (task->device != device || task->state != TK_TASK_WAITING) continue;
        if (!is_unblocked(graph, task)) return NULL;
        if (!task->bubble_s || chain->opened_s + task->bubble_s <= now_s) return task;
        *wake_s = TK_MIN(*wake_s, chain->opened_s + task->bubble_s);
        return NULL;
    }
    return NULL;
}

/* The device whose tasks in this micro-batch `device` may take: another of its pool, between that one's runs. */
static int lender(const tk_graph *graph, const tk_chain *chain, int device)
{
    if (!(graph->pool >> device & 1) || chain->phase >= chain->movable_end) return device;
    for (int i = chain->phase; i < graph->tasks[chain->phase].phase_end; i++)
        if (graph->tasks[i].state == TK_TASK_STARTED) return device;
    return graph->tasks[chain->movable_end - 1].device;
}

static void take_over(tk_graph *graph, const tk_chain *chain, int device)
{
    for (int i = chain->phase; i < chain->movable_end; i++)
        if (graph->tasks[i].state == TK_TASK_WAITING) graph->tasks[i].device = device;
}

static bool is_feeding(const tk_graph *graph, const tk_task *task)
{
    return task->lead_s <= FEEDING_SLICES * graph->plan->slice_s &&
           !graph->costs->profile->devices[task->device].matmul_only;
}

/* `later` is of a later micro-batch than `best`. */
static bool goes_before(const tk_graph *graph, const tk_task *later, const tk_task *best)
{
    if (is_feeding(graph, later) != is_feeding(graph, best)) return is_feeding(graph, later);
    return later->path_s > best->path_s;
}

/* An accelerator keeps its configuration while other ready tasks can use it, but only so many times in a row. */
static tk_task *spare_reconfiguring(tk_graph *graph, int device, tk_task *const *ready, int n_ready, tk_task *best)
{
    tk_task *same = NULL;
    for (int i = 0; i < n_ready; i++)
        if (tk_range_size(ready[i]->work.k) == graph->configurations[device] &&
            (!same || goes_before(graph, ready[i], same)))
            same = ready[i];
    if (same && same != best && graph->costs->profile->devices[device].reconfigure_us &&
        graph->times_bypassed[device]++ < MOST_BYPASSES)
        return same;
    graph->times_bypassed[device] = 0;
    return best;
}

static void append(tk_graph *graph, tk_run *run, tk_task **last, tk_task *task)
{
    *(run->n_work ? &(*last)->next_in_run : &run->first_task) = (int)(task - graph->tasks);
    task->state = TK_TASK_STARTED;
    task->next_in_run = -1;
    run->work[run->n_work++] = task->work;
    *last = task;
}

static bool others_have_finished(const tk_graph *graph, int phase, int device)
{
    for (int i = phase; i < graph->tasks[phase].phase_end; i++)
        if (graph->tasks[i].device != device && graph->tasks[i].state != TK_TASK_FINISHED) return false;
    return true;
}

/* A run stops where another micro-batch may be waiting for it, and at a slice's length. */
static void extend(tk_graph *graph, tk_run *run, tk_task *last)
{
    const tk_plan *plan = graph->plan;
    const tk_chain *chain = &graph->chains[last->micro_batch];
    const bool is_awaited = plan->in_flight > 1 && last->micro_batch + 1 < graph->n_chains;
    double seconds = last->seconds;
    for (int phase = chain->phase, next = (int)(last - graph->tasks) + 1;; next++) {
        if (last->divides || (is_awaited && tk_op_traits_of(&graph->costs->model->ops[last->work.op])->writes_state))
            return;
        if (next < last->phase_end && graph->tasks[next].device != last->device) next = last->phase_end;
        if (next == chain->end_task) return;
        if (next == last->phase_end) {
            if (!others_have_finished(graph, phase, last->device)) return;
            phase = next;
            /* Going on alone into a shared phase would keep the other devices from their parts of it. */
            if (!others_have_finished(graph, phase, last->device)) return;
        }
        tk_task *task = &graph->tasks[next];
        if (!tk_range_size(task->work.m)) return;
        seconds += task->seconds;
        if (task->bubble_s || !is_unblocked(graph, task) || (plan->slice_s && seconds > plan->slice_s)) return;
        append(graph, run, &last, task);
    }
}

bool tk_dispatch(tk_graph *graph, int device, double now_s, tk_run *run, double *wake_s)
{
    tk_task *ready[TK_PLAN_MICRO_BATCHES], *best = NULL, *last = NULL;
    int n_ready = 0;
    /* A micro-batch may start once its track is free, even while an earlier one in another track has not ended. */
    const int end = TK_MIN(graph->n_chains, graph->first_open_chain + 2 * graph->plan->in_flight);
    for (int i = graph->first_open_chain; i < end; i++) {
        tk_task *task = ready_task(graph, &graph->chains[i], lender(graph, &graph->chains[i], device), now_s, wake_s);
        if (!task) continue;
        ready[n_ready++] = task;
        if (!best || goes_before(graph, task, best)) best = task;
    }
    if (!best) return false;
    if (best->device != device) take_over(graph, &graph->chains[best->micro_batch], device);

    const tk_device_profile *profile = &graph->costs->profile->devices[device];
    const bool is_accelerator = profile->matmul_only;
    if (is_accelerator && graph->plan->queues_npu) best = spare_reconfiguring(graph, device, ready, n_ready, best);
    const int configuration = tk_range_size(best->work.k);
    const bool reconfigures = is_accelerator && configuration != graph->configurations[device];
    graph->configurations[device] = configuration;
    run->floor_s = (profile->submit_us + (reconfigures ? profile->reconfigure_us : 0)) * 1e-6;
    append(graph, run, &last, best);
    if (!is_accelerator) extend(graph, run, last);
    for (int i = 0; profile->joins_matmuls && is_accelerator && graph->plan->queues_npu && i < n_ready; i++)
        if (ready[i] != best && tk_same_weights(&ready[i]->work, &best->work)) append(graph, run, &last, ready[i]);
    return true;
}

/* A device's share of the experts may have come to nothing. */
static void pass_over_empty_tasks(tk_graph *graph, const tk_chain *chain, double now_s)
{
    for (int i = chain->phase; i < chain->end_task && i < graph->tasks[chain->phase].phase_end; i++) {
        tk_task *task = &graph->tasks[i];
        if (tk_range_size(task->work.m)) continue;
        task->state = TK_TASK_FINISHED;
        task->start_s = task->end_s = now_s;
        task->work.routing = NULL;
    }
}

static void open_next_phases(tk_graph *graph, tk_chain *chain, double now_s)
{
    while (chain->phase < chain->end_task && others_have_finished(graph, chain->phase, -1)) {
        chain->phase = graph->tasks[chain->phase].phase_end;
        chain->opened_s = now_s;
        pass_over_empty_tasks(graph, chain, now_s);
    }
}

double tk_run_seconds(const tk_graph *graph, const tk_run *run)
{
    double seconds = 0;
    for (int i = run->first_task; i >= 0; i = graph->tasks[i].next_in_run) seconds += graph->tasks[i].seconds;
    return seconds;
}

static void remember(tk_graph *graph, int device, double observed_s, double predicted_s)
{
    const double kept = RECENT_S / (RECENT_S + predicted_s);
    graph->busy_s[device] += observed_s;
    graph->recent[device].observed_s = graph->recent[device].observed_s * kept + observed_s;
    graph->recent[device].predicted_s = graph->recent[device].predicted_s * kept + predicted_s;
}

void tk_dispatch_finish(tk_graph *graph, tk_run *run, double start_s, double end_s)
{
    const double predicted_s = tk_run_seconds(graph, run), scale = (end_s - start_s) / TK_MAX(predicted_s, 1e-15);
    remember(graph, graph->tasks[run->first_task].device, end_s - start_s, predicted_s + run->floor_s);
    double so_far_s = 0;
    for (int i = run->first_task; i >= 0; i = graph->tasks[i].next_in_run) {
        tk_task *task = &graph->tasks[i];
        task->state = TK_TASK_FINISHED;
        task->start_s = start_s + so_far_s * scale;
        so_far_s += task->seconds;
        task->end_s = start_s + so_far_s * scale;
        task->work.routing = NULL; /* the next layer overwrites it */
        if (task->divides) tk_graph_divide(graph, task);
        open_next_phases(graph, &graph->chains[task->micro_batch], end_s);
    }
    while (!tk_dispatch_is_done(graph) &&
           graph->chains[graph->first_open_chain].phase == graph->chains[graph->first_open_chain].end_task)
        graph->first_open_chain++;
    run->n_work = 0;
}
