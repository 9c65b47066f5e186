#include "plan/graph.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "plan/division.h"

enum {
    MAX_SIBLINGS = 3, /* matmuls of one input */
    MAX_SLICES = 64,
    MOST_TASKS_IN_STEP = MAX_SIBLINGS * TK_MAX_DEVICES * (MAX_SLICES + 2) + MAX_SIBLINGS,
};

/* Adds the tasks of one micro-batch. */
typedef struct {
    tk_graph *graph;
    int micro_batch;
    int phase_begin;
    int home;      /* the device of the last operation that was not a matmul */
    int kv_cursor; /* in the previous micro-batch, where the search for its next KV write resumes */
    int route;     /* the last task that routed */
} builder;

static tk_task *add_task(builder *b, int device, const tk_work *work, double bubble_s)
{
    tk_task *task = &b->graph->tasks[b->graph->n_tasks++];
    *task =
        (tk_task){.work = *work, .micro_batch = b->micro_batch, .device = device, .after = -1, .bubble_s = bubble_s};
    task->seconds = tk_work_cost(b->graph->costs, device, work).seconds;
    return task;
}

static void end_phase(builder *b)
{
    for (; b->phase_begin < b->graph->n_tasks; b->phase_begin++)
        b->graph->tasks[b->phase_begin].phase_end = b->graph->n_tasks;
}

/* A long attention is cut by tokens and a long matmul by outputs, so that an accelerator can be fed in between. */
static void add_in_slices(builder *b, int device, const tk_work *work, double bubble_s)
{
    tk_graph *graph = b->graph;
    const tk_op_slicing slicing = tk_op_traits_of(&graph->costs->model->ops[work->op])->slicing;
    const double seconds = add_task(b, device, work, bubble_s)->seconds, slice_s = graph->plan->slice_s;
    if (!slice_s || seconds < 2 * slice_s || device != b->home || slicing == TK_SLICE_NEVER) return;

    graph->n_tasks--;
    tk_work slice = *work;
    tk_range *range = slicing == TK_SLICE_BY_OUTPUTS ? &slice.n : &slice.m;
    const tk_device_profile *profile = &graph->costs->profile->devices[device];
    const int end = range->end, step = slicing == TK_SLICE_BY_OUTPUTS ? TK_MAX(4 * TK_COLUMN_STEP, profile->n_step) : 8;
    const int size = TK_ROUND_UP(TK_CEIL_DIV(tk_range_size(*range), (int)fmin(seconds / slice_s, MAX_SLICES)), step);
    for (; range->begin < end; range->begin = range->end) {
        range->end = TK_MIN(range->begin + size, end);
        add_task(b, device, &slice, bubble_s);
    }
}

typedef struct {
    int n_ops, n_parts[MAX_SIBLINGS];
    tk_part parts[MAX_SIBLINGS][TK_MAX_DEVICES];
    double bubbles_s[MAX_SIBLINGS];
} siblings;

static const tk_part *part_on(const siblings *group, int op, int device)
{
    for (int i = 0; i < group->n_parts[op]; i++)
        if (group->parts[op][i].device == device) return &group->parts[op][i];
    return NULL;
}

static tk_range hull(tk_range a, tk_range b)
{
    return a.end ? (tk_range){TK_MIN(a.begin, b.begin), TK_MAX(a.end, b.end)} : b;
}

static void note_converted_rows(siblings *group)
{
    tk_range rows[TK_MAX_DEVICES] = {0};
    for (int op = 0; op < group->n_ops; op++)
        for (const tk_part *part = group->parts[op]; part < group->parts[op] + group->n_parts[op]; part++)
            rows[part->device] = hull(rows[part->device], part->work.m);
    for (int op = 0; op < group->n_ops; op++)
        for (tk_part *part = group->parts[op]; part < group->parts[op] + group->n_parts[op]; part++)
            part->work.converted = rows[part->device];
}

/* Siblings share one conversion of their input. */
static void add_conversions(builder *b, const siblings *group, tk_work_kind kind)
{
    const tk_profile *profile = b->graph->costs->profile;
    const tk_offload offloaded = kind == TK_WORK_CONVERT_IN ? TK_OFFLOAD_INPUTS : TK_OFFLOAD_OUTPUTS;
    const int converter = b->graph->plan->offload & offloaded ? tk_profile_converter(profile) : 0;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!(kind == TK_WORK_CONVERT_IN ? profile->devices[d].convert_in_ns : profile->devices[d].convert_out_ns))
            continue;
        tk_work all = {0};
        for (int op = 0; op < group->n_ops; op++) {
            const tk_part *part = part_on(group, op, d);
            if (!part) continue;
            tk_work work = part->work;
            work.kind = kind;
            work.accelerator = d;
            if (kind == TK_WORK_CONVERT_OUT) add_task(b, converter, &work, 0);
            work.m = hull(all.m, work.m);
            work.k = hull(all.k, work.k);
            all = work;
        }
        if (kind == TK_WORK_CONVERT_IN && all.batch) add_task(b, converter, &all, 0);
    }
    end_phase(b);
}

/* Expert matmuls are cut by `routing`, if that is known. */
static int cut_matmul(const tk_graph *graph, int micro_batch, int op, int home, const tk_expert_routing *routing,
                      tk_part parts[TK_MAX_DEVICES])
{
    const tk_costs *costs = graph->costs;
    const tk_placement *placement = tk_plan_placement(graph->plan, micro_batch, op);
    tk_work whole = tk_whole_work(costs->model, &graph->chains[micro_batch].batch, op);
    const int gate_rows = graph->plan->gate_rows, device = tk_placement_device(placement);
    if (!tk_device_takes(costs, home, &costs->model->ops[op])) home = 0;
    if (tk_rows_for(whole.batch, &costs->model->ops[op]) < gate_rows) {
        parts[0] = (tk_part){home, whole};
        return 1;
    }
    if (whole.by_expert && gate_rows && device != home) {
        whole.routing = routing;
        return tk_gate_experts(costs, gate_rows, device, home, &whole, parts);
    }
    const int n_parts = tk_placement_parts(costs, placement, &whole, parts);
    if (routing) tk_balance_experts(costs, routing, parts, n_parts);
    return n_parts;
}

/* Returns how many operations it took. */
static int add_matmuls(builder *b, const tk_micro_batch *batch, int first_op)
{
    const tk_costs *costs = b->graph->costs;
    const tk_op *ops = costs->model->ops;
    siblings group;
    group.n_ops = 0;
    const int end = TK_MIN(first_op + MAX_SIBLINGS, costs->model->n_ops);
    for (int op = first_op; op < end && tk_are_siblings(&ops[first_op], &ops[op]); op++) {
        group.bubbles_s[group.n_ops] = tk_plan_placement(b->graph->plan, b->micro_batch, op)->bubble_us * 1e-6;
        tk_part *parts = group.parts[group.n_ops];
        const int n_parts = group.n_parts[group.n_ops++] =
            cut_matmul(b->graph, b->micro_batch, op, b->home, NULL, parts);
        if (parts->work.by_expert && (n_parts > 1 || parts->device != b->graph->tasks[b->route].device))
            b->graph->tasks[b->route].divides = true;
    }

    note_converted_rows(&group);
    add_conversions(b, &group, TK_WORK_CONVERT_IN);
    for (int d = 0; d < costs->profile->n_devices; d++)
        for (int op = 0; op < group.n_ops; op++)
            if (part_on(&group, op, d)) add_in_slices(b, d, &part_on(&group, op, d)->work, group.bubbles_s[op]);
    end_phase(b);
    add_conversions(b, &group, TK_WORK_CONVERT_OUT);
    for (int op = 0; op < group.n_ops; op++) {
        tk_work sum = tk_whole_work(costs->model, batch, first_op + op);
        sum.kind = TK_WORK_REDUCE;
        sum.partial = group.parts[op][group.n_parts[op] - 1].work.partial;
        if (sum.partial) add_task(b, b->home, &sum, 0);
    }
    end_phase(b);
    return group.n_ops;
}

static void add_other(builder *b, const tk_micro_batch *batch, int op)
{
    tk_graph *graph = b->graph;
    const tk_placement *placement = tk_plan_placement(graph->plan, b->micro_batch, op);
    const tk_work whole = tk_whole_work(graph->costs->model, batch, op);
    tk_task *first = &graph->tasks[graph->n_tasks];
    b->home = tk_placement_device(placement);
    add_in_slices(b, b->home, &whole, placement->bubble_us * 1e-6);
    end_phase(b);

    const int predecessor = b->micro_batch - graph->plan->in_flight;
    if (op == 0 && predecessor >= 0) first->after = graph->chains[predecessor].end_task - 1;
    const tk_op_traits *traits = tk_op_traits_of(&graph->costs->model->ops[op]);
    if (traits->starts_experts) b->route = (int)(first - graph->tasks);
    if (traits->writes_state && b->micro_batch > 0) {
        while (graph->tasks[b->kv_cursor].work.op != op) b->kv_cursor++;
        first->after = b->kv_cursor;
    }
}

static tk_status add_chain(tk_graph *graph, const tk_micro_batch *batch, tk_error *err)
{
    const tk_model *model = graph->costs->model;
    const int index = graph->n_chains++;
    tk_chain *chain = &graph->chains[index];
    *chain = (tk_chain){.batch = *batch, .first_task = graph->n_tasks, .phase = graph->n_tasks};
    chain->batch.first_row = tk_plan_first_row(graph->plan, index);
    chain->batch.track = index % graph->plan->in_flight;
    builder b = {graph, index, graph->n_tasks, 0, index ? chain[-1].first_task : 0, 0};
    for (int op = batch->first_op; op < model->n_ops && tk_rows_for(batch, &model->ops[op]);) {
        if (!tk_reserve(&graph->tasks, &graph->capacity, (size_t)graph->n_tasks + MOST_TASKS_IN_STEP, sizeof(tk_task)))
            return tk_fail_memory(err, "planning");
        if (tk_op_is_idle(batch, &model->ops[op]))
            op++;
        else if (tk_op_multiplies(&model->ops[op]))
            op += add_matmuls(&b, &chain->batch, op);
        else
            add_other(&b, &chain->batch, op++);
    }
    chain->end_task = graph->n_tasks;
    return TK_OK;
}

/* Paths know nothing of waiting for a device, so by them alone a short micro-batch writes its keys just in time, then
 * finds the device taken, and all end up wanting the same device at once. Lengthening the KV edges keeps them out of
 * step. */
static double kv_edge_s(const tk_graph *graph, const tk_chain *chain)
{
    double seconds = 0;
    for (int i = chain->first_task; graph->plan->stagger && i < chain->end_task; i++)
        seconds += graph->tasks[i].seconds;
    return graph->plan->stagger * seconds / graph->costs->model->n_layers;
}

/* Backwards through one chain. A task's path_s starts as the longest path of those in later chains that wait for it. */
static void measure_paths(tk_graph *graph, const tk_chain *chain)
{
    const double edge_s = kv_edge_s(graph, chain);
    double next_path_s = 0, next_lead_s = INFINITY;
    for (int end = chain->end_task, i = end - 1; i >= chain->first_task; end = i + 1) {
        double own_s[TK_MAX_DEVICES] = {0}, path_s = 0, longest_s = 0;
        bool is_accelerated = false;
        for (; i >= chain->first_task && graph->tasks[i].phase_end == end; i--) {
            tk_task *task = &graph->tasks[i];
            own_s[task->device] += task->seconds;
            task->path_s = own_s[task->device] + TK_MAX(next_path_s, task->path_s);
            task->lead_s = own_s[task->device] + next_lead_s;
            if (task->after >= 0)
                graph->tasks[task->after].path_s = TK_MAX(graph->tasks[task->after].path_s, task->path_s + edge_s);
            path_s = TK_MAX(path_s, task->path_s);
            longest_s = TK_MAX(longest_s, own_s[task->device]);
            is_accelerated |= graph->costs->profile->devices[task->device].matmul_only;
        }
        next_path_s = path_s;
        next_lead_s = is_accelerated ? 0 : next_lead_s + longest_s;
    }
}

static void find_pool(tk_graph *graph)
{
    const unsigned used = graph->devices;
    const bool pools =
        graph->plan->in_flight > __builtin_popcount(used) && tk_devices_are_alike(graph->costs->profile, used);
    graph->pool = pools ? used : 0;
    for (tk_chain *chain = graph->chains; pools && chain < graph->chains + graph->n_chains; chain++) {
        int end = chain->first_task;
        bool is_on_one = true;
        for (; end < chain->end_task && !graph->costs->model->ops[graph->tasks[end].work.op].outputs_only; end++)
            is_on_one &= graph->tasks[end].device == graph->tasks[chain->first_task].device;
        chain->movable_end = is_on_one ? end : 0;
    }
}

tk_status tk_graph_build(tk_graph *graph, const tk_costs *costs, const tk_plan *plan, const tk_micro_batch *batches,
                         tk_error *err)
{
    graph->costs = costs;
    graph->plan = plan;
    graph->n_tasks = graph->n_chains = graph->first_open_chain = 0;
    for (int d = 0; d < TK_MAX_DEVICES; d++) graph->configurations[d] = graph->times_bypassed[d] = 0;
    memset(graph->busy_s, 0, sizeof graph->busy_s);
    memset(graph->recent, 0, sizeof graph->recent);
    for (int i = 0; i < plan->n_micro_batches; i++) TK_TRY(add_chain(graph, &batches[i], err));
    for (int i = graph->n_chains - 1; i >= 0; i--) measure_paths(graph, &graph->chains[i]);
    graph->devices = 0;
    for (int i = 0; i < graph->n_tasks; i++) graph->devices |= 1U << graph->tasks[i].device;
    find_pool(graph);
    return TK_OK;
}

void tk_graph_divide(tk_graph *graph, const tk_task *routing_task)
{
    const tk_op *ops = graph->costs->model->ops;
    const int micro_batch = routing_task->micro_batch;
    const tk_expert_routing *routing = graph->chains[micro_batch].batch.routing;
    tk_task *first = &graph->tasks[routing_task->phase_end];
    for (int op = routing_task->work.op + 1, home = routing_task->device;
         routing && !tk_op_traits_of(&ops[op])->ends_experts; op++) {
        if (!tk_op_by_expert(&ops[op])) {
            home = tk_placement_device(tk_plan_placement(graph->plan, micro_batch, op));
            continue;
        }
        tk_part parts[TK_MAX_DEVICES];
        const int n_parts = cut_matmul(graph, micro_batch, op, home, routing, parts);
        for (tk_task *task = first; !tk_op_traits_of(&ops[task->work.op])->ends_experts; task++) {
            const int device = task->work.kind == TK_WORK_COMPUTE ? task->device : task->work.accelerator;
            for (int i = 0; task->work.op == op && i < n_parts; i++) {
                if (parts[i].device != device) continue;
                task->work.m = parts[i].work.m;
                task->work.routing = routing;
                task->seconds = tk_work_cost(graph->costs, task->device, &task->work).seconds;
            }
        }
    }
}

void tk_graph_free(tk_graph *graph)
{
    tk_free(graph->tasks);
    *graph = (tk_graph){0};
}

bool tk_graph_is_exact(const tk_graph *graph)
{
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++)
        if (task->work.partial ||
            (graph->costs->profile->devices[task->device].kind != TK_KIND_CPU && tk_range_size(task->work.m)))
            return false;
    return true;
}
