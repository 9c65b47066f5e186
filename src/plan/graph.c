#include "plan/graph.h"

#include <assert.h>

#include "base/memory.h"

void tk_graph_reset(tk_graph *graph, const tk_plan *plan)
{
    graph->plan = plan;
    graph->n_tasks = graph->n_chains = 0;
}

void tk_graph_free(tk_graph *graph)
{
    tk_free(graph->tasks);
    *graph = (tk_graph){0};
}

static int earlier_task(const tk_graph *graph, int micro_batch, int op)
{
    const tk_plan *plan = graph->plan;
    if (op == 0 && micro_batch >= plan->in_flight) return graph->chains[micro_batch - plan->in_flight].end_task - 1;
    if (plan->model->ops[op].kind == TK_OP_KV_WRITE && micro_batch > 0)
        return graph->chains[micro_batch - 1].first_task + op;
    return -1;
}

tk_status tk_graph_add(tk_graph *graph, const tk_micro_batch *batch, tk_error *err)
{
    assert(graph->n_chains < TK_GRAPH_MICRO_BATCHES);
    const tk_model *model = graph->plan->model;
    if (!tk_reserve(&graph->tasks, &graph->task_capacity, (size_t)graph->n_tasks + model->n_ops, sizeof(tk_task)))
        return tk_fail_memory(err, "planning");
    const int index = graph->n_chains++, first = graph->n_tasks;
    for (int op = 0; op < model->n_ops && tk_rows_for(batch, &model->ops[op]); op++)
        graph->tasks[graph->n_tasks++] =
            (tk_task){op, index, graph->plan->op_devices[op], earlier_task(graph, index, op)};
    graph->chains[index] = (tk_chain){*batch, first, graph->n_tasks, first, first};
    return TK_OK;
}

static bool can_start(const tk_graph *graph, const tk_task *task, int device)
{
    if (task->device != device) return false;
    return task->after < 0 || task->after < graph->chains[graph->tasks[task->after].micro_batch].finished_until;
}

tk_run tk_graph_dispatch(tk_graph *graph, int device)
{
    for (tk_chain *chain = graph->chains; chain < graph->chains + graph->n_chains; chain++) {
        const int first = chain->finished_until;
        if (chain->started_until > first) continue;
        while (chain->started_until < chain->end_task && can_start(graph, &graph->tasks[chain->started_until], device))
            chain->started_until++;
        if (chain->started_until > first) return (tk_run){first, chain->started_until - first};
    }
    return (tk_run){0};
}

void tk_graph_finish(tk_graph *graph, tk_run run)
{
    graph->chains[graph->tasks[run.first_task].micro_batch].finished_until = run.first_task + run.n_tasks;
}

int tk_task_rows(const tk_graph *graph, const tk_task *task)
{
    return tk_rows_for(&graph->chains[task->micro_batch].batch, &graph->plan->model->ops[task->op]);
}

double tk_task_multiply_adds(const tk_graph *graph, const tk_task *task)
{
    const tk_model *model = graph->plan->model;
    const tk_op *op = &model->ops[task->op];
    if (op->kind != TK_OP_MATMUL) return 0;
    return (double)tk_task_rows(graph, task) * model->matrices[op->matrix].k * model->matrices[op->matrix].n;
}
