#include "engine/side_pass.h"

#include <string.h>

#include "engine/internal.h"

static tk_status run(tk_engine *engine, const tk_micro_batch *batch, const tk_pass *pass, int *failed, tk_error *err)
{
    *failed = -1;
    const tk_plan *chosen;
    TK_TRY(tk_placer_plan(&engine->placer, (tk_pass_shape){batch->n_rows, batch->n_rows, .depth = batch->spans->depth},
                          &chosen, err));
    engine->pass.whole = *chosen;
    engine->pass.whole.n_micro_batches = engine->pass.whole.in_flight = 1;
    engine->pass.whole.sizes[0] = batch->n_rows;
    tk_graph *graph = &engine->graph;
    TK_TRY(tk_graph_build(graph, &engine->placer.planner.costs, &engine->pass.whole, batch, err));
    const double origin_s = tk_runtime_now_s(engine->binding.runtime);
    TK_TRY(tk_binding_run(&engine->binding, graph, &(tk_run_options){engine->is_tracing, .cancel = pass->cancel},
                          failed, err));
    if (engine->is_tracing) tk_trace_add(&engine->trace, graph, origin_s);
    for (int i = 0; pass->multiply_adds && i < graph->n_tasks; i++)
        pass->multiply_adds[graph->tasks[i].device] += tk_work_multiply_adds(&graph->tasks[i].work);
    return TK_OK;
}

tk_status tk_engine_query(tk_engine *engine, const tk_span *span, const tk_pass *pass, int *failed, tk_error *err)
{
    const tk_micro_batch batch = {span,
                                  .n_spans = 1,
                                  .n_rows = 1,
                                  .n_outputs = 1,
                                  .logits = pass->logits,
                                  .hidden = pass->hidden,
                                  .skips_logits = !pass->logits,
                                  .wanted_logits = pass->wanted_logits};
    return run(engine, &batch, pass, failed, err);
}

tk_status tk_engine_score(tk_engine *engine, const tk_pass *pass, int *failed, tk_error *err)
{
    const tk_model *model = engine->model;
    const tk_op *last_norm = model->ops + model->n_ops - 1;
    while (!last_norm->gives_hidden) last_norm--;
    const size_t width = (size_t)model->width;
    const tk_rows slot = engine->binding.host->slots[0][last_norm->out];
    const int most_rows = TK_MIN(engine->info.micro_batch, TK_FEWEST_ROWS_TO_OVERLAP - 1);
    int n_left = 0;
    for (int i = 0; i < pass->n_inputs; i++) n_left += pass->inputs[i].n_outputs;

    tk_span span = {0};
    tk_micro_batch batch = {&span, .n_spans = 1, .logits = pass->logits, .wanted_logits = pass->wanted_logits,
                            .first_op = (int)(last_norm - model->ops) + 1};
    const float *end = pass->hidden;
    for (const tk_input *input = pass->inputs; input < pass->inputs + pass->n_inputs; input++) {
        end += (size_t)tk_input_hidden_rows(input) * width;
        for (const float *row = end - (size_t)input->n_outputs * width; row < end; row += width) {
            memcpy(slot.rows + (size_t)span.length++ * slot.stride, row, width * sizeof *row);
            if (--n_left && span.length < most_rows) continue;
            batch.n_rows = batch.n_outputs = span.n_outputs = span.length;
            TK_TRY(run(engine, &batch, pass, failed, err));
            batch.logits += (size_t)span.length * (size_t)model->n_vocab;
            span.length = 0;
        }
    }
    return TK_OK;
}
