#include "plan/critical.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

typedef struct tk_moment {
    double at_s;
    int index;
    int previous; /* for a task, the one before it on its device; or -1 */
} tk_moment;

static int compare_moments(const void *left, const void *right)
{
    const tk_moment *a = left, *b = right;
    return a->at_s != b->at_s ? (a->at_s > b->at_s) - (a->at_s < b->at_s) : a->index - b->index;
}

enum { MOST_PREDECESSORS = 2 * TK_MAX_DEVICES + 1 };

/* Adds each device's last task in the phase of `task`. A device's others come before that one. */
static int add_phase(const tk_graph *graph, int task, int *predecessors, int count)
{
    const int end = graph->tasks[task].phase_end;
    unsigned seen = 0;
    for (int i = end - 1; i >= 0 && graph->tasks[i].phase_end == end; i--) {
        if (!(seen >> graph->tasks[i].device & 1)) predecessors[count++] = i;
        seen |= 1U << graph->tasks[i].device;
    }
    return count;
}

static int list_predecessors(const tk_graph *graph, const tk_moment *moment, int predecessors[MOST_PREDECESSORS])
{
    const tk_task *task = &graph->tasks[moment->index];
    int count = 0, before = moment->index;
    while (before >= 0 && graph->tasks[before].phase_end == task->phase_end) before--;
    if (before >= graph->chains[task->micro_batch].first_task) count = add_phase(graph, before, predecessors, count);
    if (task->after >= 0) count = add_phase(graph, task->after, predecessors, count);
    if (moment->previous >= 0) predecessors[count++] = moment->previous;
    return count;
}

/* Returns the task that ended last. */
static int order_tasks(const tk_graph *graph, tk_moment *moments)
{
    int last = 0, latest[TK_MAX_DEVICES];
    for (int i = 0; i < graph->n_tasks; i++) {
        moments[i] = (tk_moment){.at_s = graph->tasks[i].start_s, .index = i};
        if (graph->tasks[i].end_s >= graph->tasks[last].end_s) last = i;
    }
    qsort(moments, (size_t)graph->n_tasks, sizeof *moments, compare_moments);
    for (int d = 0; d < TK_MAX_DEVICES; d++) latest[d] = -1;
    for (tk_moment *moment = moments; moment < moments + graph->n_tasks; moment++) {
        moment->previous = latest[graph->tasks[moment->index].device];
        latest[graph->tasks[moment->index].device] = moment->index;
    }
    return last;
}

/* A gap between a task's blocker and its start, such as a bubble, is taken to move with it. */
static void find_slack(tk_critical *critical, const tk_graph *graph)
{
    const tk_task *tasks = graph->tasks;
    tk_task_timing *timings = critical->timings;
    const int last = order_tasks(graph, critical->moments);
    for (int i = 0; i < graph->n_tasks; i++)
        timings[i] = (tk_task_timing){-1, tasks[last].end_s - tasks[i].end_s, false};
    for (int rank = graph->n_tasks - 1; rank >= 0; rank--) {
        tk_task_timing *timing = &timings[critical->moments[rank].index];
        int before[MOST_PREDECESSORS];
        const int count = list_predecessors(graph, &critical->moments[rank], before);
        for (int i = 0; i < count; i++)
            if (timing->blocker < 0 || tasks[before[i]].end_s > tasks[timing->blocker].end_s)
                timing->blocker = before[i];
        for (int i = 0; i < count; i++)
            timings[before[i]].slack_s = fmin(timings[before[i]].slack_s,
                                              timing->slack_s + tasks[timing->blocker].end_s - tasks[before[i]].end_s);
    }
    for (int i = last; i >= 0 && !timings[i].is_critical; i = timings[i].blocker) timings[i].is_critical = true;
}

/* Fused tasks share their times, which count for the first of them. */
static double own_start_s(const tk_critical *critical, const tk_graph *graph, int index)
{
    const tk_task *task = &graph->tasks[index];
    const int blocker = critical->timings[index].blocker;
    return blocker < 0 ? task->start_s : fmin(fmax(task->start_s, graph->tasks[blocker].end_s), task->end_s);
}

static bool starts_stage(const tk_graph *graph, int index)
{
    const tk_task *task = &graph->tasks[index];
    if (index == graph->chains[task->micro_batch].first_task) return true;
    const tk_op *op = &graph->costs->model->ops[task->work.op], *before = &graph->costs->model->ops[task[-1].work.op];
    return op->layer != before->layer || op->stage != before->stage;
}

static bool find_nodes(tk_critical *critical, const tk_graph *graph)
{
    critical->n_nodes = 0;
    for (int d = 0; d < TK_MAX_DEVICES; d++) critical->pressure_s[d] = 0;
    for (int i = 0; i < graph->n_tasks; i++) {
        if (starts_stage(graph, i)) {
            if (!tk_reserve(&critical->nodes, &critical->node_capacity, (size_t)critical->n_nodes + 1,
                            sizeof *critical->nodes))
                return false;
            critical->nodes[critical->n_nodes++] =
                (tk_stage_node){.first_task = i, .start_s = INFINITY, .slack_s = INFINITY};
        }
        const tk_task *task = &graph->tasks[i];
        tk_stage_node *node = &critical->nodes[critical->n_nodes - 1];
        node->end_task = i + 1;
        node->start_s = fmin(node->start_s, task->start_s);
        node->end_s = fmax(node->end_s, task->end_s);
        node->slack_s = fmin(node->slack_s, critical->timings[i].slack_s);
        if (!critical->timings[i].is_critical) continue;
        node->is_critical = true;
        const double own_s = task->end_s - own_start_s(critical, graph, i);
        node->pressure_s[task->device] += own_s;
        critical->pressure_s[task->device] += own_s;
    }
    return true;
}

/* A moment's index is twice its node's, and one more for the node's end. */
static void find_intervals(tk_critical *critical)
{
    tk_moment *moments = critical->moments;
    const int n_moments = 2 * critical->n_nodes;
    for (int i = 0; i < n_moments; i++)
        moments[i] = (tk_moment){.at_s = i % 2 ? critical->nodes[i / 2].end_s : critical->nodes[i / 2].start_s, i};
    qsort(moments, (size_t)n_moments, sizeof *moments, compare_moments);
    critical->n_intervals = 0;
    for (int i = 0, n_stages = 0; i < n_moments; i++) {
        const bool is_end = moments[i].index % 2;
        n_stages += is_end ? -1 : 1;
        if (!is_end) critical->nodes[moments[i].index / 2].first_interval = critical->n_intervals;
        if (n_stages && moments[i + 1].at_s > moments[i].at_s)
            critical->intervals[critical->n_intervals++] =
                (tk_critical_interval){.start_s = moments[i].at_s, .end_s = moments[i + 1].at_s, .n_stages = n_stages};
    }
}

static void add_pressure(tk_critical *critical, const tk_graph *graph, const tk_stage_node *node)
{
    for (int i = node->first_task; i < node->end_task; i++) {
        const tk_task *task = &graph->tasks[i];
        if (!critical->timings[i].is_critical) continue;
        for (int j = node->first_interval; j < critical->n_intervals && critical->intervals[j].start_s < task->end_s;
             j++) {
            tk_critical_interval *interval = &critical->intervals[j];
            interval->pressure_s[task->device] +=
                fmax(fmin(task->end_s, interval->end_s) - fmax(own_start_s(critical, graph, i), interval->start_s), 0);
        }
    }
}

tk_status tk_critical_find(tk_critical *critical, const tk_graph *graph, tk_error *err)
{
    const size_t n_tasks = (size_t)graph->n_tasks;
    if (!tk_reserve(&critical->timings, &critical->timing_capacity, n_tasks, sizeof *critical->timings) ||
        !tk_reserve(&critical->moments, &critical->moment_capacity, 2 * n_tasks, sizeof *critical->moments))
        return tk_fail_memory(err, "analysing a trace");
    find_slack(critical, graph);
    if (!find_nodes(critical, graph) || !tk_reserve(&critical->intervals, &critical->interval_capacity,
                                                    2 * (size_t)critical->n_nodes, sizeof *critical->intervals))
        return tk_fail_memory(err, "analysing a trace");
    find_intervals(critical);
    for (int i = 0; i < critical->n_nodes; i++) add_pressure(critical, graph, &critical->nodes[i]);
    return TK_OK;
}

void tk_critical_free(tk_critical *critical)
{
    tk_free(critical->timings);
    tk_free(critical->nodes);
    tk_free(critical->intervals);
    tk_free(critical->moments);
    *critical = (tk_critical){0};
}

double tk_critical_competition_s(const tk_critical *critical, const tk_stage_node *node, int device)
{
    double seconds = -node->pressure_s[device];
    for (int i = node->first_interval; i < critical->n_intervals && critical->intervals[i].start_s < node->end_s; i++)
        seconds += critical->intervals[i].pressure_s[device];
    return fmax(seconds, 0);
}
