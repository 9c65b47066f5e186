/* The forward pass: inputs are cut into micro-batches, made into task graphs, and run. */
#include "base/memory.h"
#include "engine/internal.h"
#include "engine/sequence.h"

static tk_status make_room(tk_engine *engine, const tk_input *input, tk_error *err)
{
    tk_sequence *sequence = input->sequence;
    if (input->n_logits < 0 || input->n_logits > input->n_tokens)
        return tk_fail(err, TK_INVALID, "logits wanted for %d of %d tokens", input->n_logits, input->n_tokens);
    if (input->n_tokens > engine->info.context - sequence->length)
        return tk_fail(err, TK_CONTEXT_FULL, "%lld tokens do not fit the context of %d",
                       (long long)sequence->length + input->n_tokens, engine->info.context);
    for (int i = 0; i < input->n_tokens; i++)
        if (input->tokens[i] < 0 || input->tokens[i] >= engine->model->n_vocab)
            return tk_fail(err, TK_INVALID, "token %d is outside the model's vocabulary of %d", input->tokens[i],
                           engine->model->n_vocab);
    return tk_sequence_reserve(sequence, input->n_tokens, err);
}

/* How far the cutting has come. */
typedef struct {
    const tk_input *input, *end;
    int taken; /* of this input's tokens */
    int n_micro_batches;
    float *logits;
} cursor;

static bool has_tokens(cursor *at)
{
    for (; at->input < at->end && at->taken == at->input->n_tokens; at->input++) at->taken = 0;
    return at->input < at->end;
}

static tk_micro_batch cut_micro_batch(const tk_engine *engine, cursor *at, tk_span *spans)
{
    const int size = tk_plan_size(&engine->plan, at->n_micro_batches++);
    tk_micro_batch batch = {.spans = spans, .logits = at->logits};
    while (batch.n_rows < size && has_tokens(at)) {
        const tk_input *input = at->input;
        const int length = TK_MIN(size - batch.n_rows, input->n_tokens - at->taken);
        const int wanted = input->n_logits - (input->n_tokens - at->taken - length);
        const tk_span span = {input->sequence->kv.pages, input->tokens + at->taken, input->sequence->length + at->taken,
                              length, TK_MAX(TK_MIN(wanted, length), 0)};
        spans[batch.n_spans++] = span;
        batch.n_rows += length;
        batch.n_outputs += span.n_logits;
        at->taken += length;
    }
    if (batch.n_outputs) at->logits += (size_t)batch.n_outputs * engine->model->n_vocab;
    return batch;
}

static tk_status run_graph(tk_engine *engine, const tk_pass *pass, cursor *at, tk_error *err)
{
    tk_graph *graph = &engine->graph;
    tk_graph_reset(graph, &engine->plan);
    for (tk_span *spans = engine->spans; graph->n_chains < TK_GRAPH_MICRO_BATCHES && has_tokens(at);) {
        const tk_micro_batch batch = cut_micro_batch(engine, at, spans);
        spans += batch.n_spans;
        TK_TRY(tk_graph_add(graph, &batch, err));
    }
    TK_TRY(tk_executor_run(engine->executor, graph, pass->cancel, err));
    for (int i = 0; pass->multiply_adds && i < graph->n_tasks; i++)
        pass->multiply_adds[graph->tasks[i].device] += tk_task_multiply_adds(graph, &graph->tasks[i]);
    return TK_OK;
}

static tk_status run_pass(tk_engine *engine, const tk_pass *pass, tk_error *err)
{
    /* A span ends with its input or with its micro-batch. */
    if (!tk_reserve(&engine->spans, &engine->span_capacity, (size_t)pass->n_inputs + TK_GRAPH_MICRO_BATCHES,
                    sizeof(tk_span)))
        return tk_fail_memory(err, "planning");
    for (int i = 0; i < pass->n_inputs; i++) TK_TRY(make_room(engine, &pass->inputs[i], err));
    for (cursor at = {.input = pass->inputs, .end = pass->inputs + pass->n_inputs, .logits = pass->logits};
         has_tokens(&at);)
        TK_TRY(run_graph(engine, pass, &at, err));
    return TK_OK;
}

tk_status tk_engine_forward(tk_engine *engine, const tk_pass *pass, tk_error *err)
{
    const tk_status status = run_pass(engine, pass, err);
    for (const tk_input *input = pass->inputs; input < pass->inputs + pass->n_inputs; input++) {
        if (status == TK_OK)
            tk_sequence_commit(input->sequence, input->tokens, input->n_tokens, true);
        else
            tk_sequence_truncate(input->sequence, input->sequence->length);
    }
    return status;
}
