/* The forward pass: inputs are planned, cut into micro-batches, made into task graphs, and run. */
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/internal.h"
#include "engine/sequence.h"

tk_status tk_engine_check_tokens(const tk_engine *engine, const int32_t *tokens, int n_tokens, tk_error *err)
{
    for (int i = 0; i < n_tokens; i++)
        if (tokens[i] < 0 || tokens[i] >= engine->model->n_vocab)
            return tk_fail(err, TK_INVALID, "token %d is outside the model's vocabulary of %d", tokens[i],
                           engine->model->n_vocab);
    return TK_OK;
}

static tk_status make_room(tk_engine *engine, const tk_input *input, tk_error *err)
{
    tk_sequence *sequence = input->sequence;
    if (input->n_logits < 0 || input->n_logits > input->n_tokens)
        return tk_fail(err, TK_INVALID, "logits wanted for %d of %d tokens", input->n_logits, input->n_tokens);
    if (input->n_tokens > engine->info.context - sequence->length)
        return tk_fail(err, TK_CONTEXT_FULL, "%lld tokens do not fit the context of %d",
                       (long long)sequence->length + input->n_tokens, engine->info.context);
    TK_TRY(tk_engine_check_tokens(engine, input->tokens, input->n_tokens, err));
    return tk_sequence_reserve(sequence, input->n_tokens, err);
}

/* One attempt at a pass, and how far it has come. */
typedef struct {
    const tk_input *input, *end;
    int taken; /* of this input's tokens */
    float *logits;
    double multiply_adds[TK_MAX_DEVICES];
    bool is_exact;
    int failed_device;
} attempt;

static bool has_tokens(attempt *at)
{
    for (; at->input < at->end && at->taken == at->input->n_tokens; at->input++) at->taken = 0;
    return at->input < at->end;
}

/* The depth is that at which one sequence would need as much attention. */
static tk_pass_shape remaining_shape(const attempt *at)
{
    tk_pass_shape shape = {0};
    double positions = 0;
    for (const tk_input *input = at->input; input < at->end; input++) {
        const int taken = input == at->input ? at->taken : 0, left = input->n_tokens - taken;
        shape.n_tokens += left;
        shape.n_outputs += TK_MIN(input->n_logits, left);
        positions += left * (input->sequence->length + taken + left / 2.0);
    }
    shape.depth = (int)TK_MAX(positions / shape.n_tokens - shape.n_tokens / 2.0, 0);
    return shape;
}

static tk_micro_batch cut_micro_batch(const tk_engine *engine, attempt *at, int size, tk_span *spans)
{
    tk_micro_batch batch = {.spans = spans, .logits = at->logits};
    while (batch.n_rows < size && has_tokens(at)) {
        const tk_input *input = at->input;
        const int length = TK_MIN(size - batch.n_rows, input->n_tokens - at->taken);
        const int wanted = input->n_logits - (input->n_tokens - at->taken - length);
        const tk_sequence *sequence = input->sequence;
        const tk_span span = {.pages = sequence->kv.pages,
                              .tokens = input->tokens + at->taken,
                              .position = sequence->length + at->taken,
                              .length = length,
                              .n_logits = TK_MAX(TK_MIN(wanted, length), 0),
                              .before = at->taken ? sequence->next_state : sequence->state.of,
                              .after = sequence->next_state};
        spans[batch.n_spans++] = span;
        batch.n_rows += length;
        batch.n_outputs += span.n_logits;
        at->taken += length;
    }
    if (batch.n_outputs) at->logits += (size_t)batch.n_outputs * engine->model->n_vocab;
    return batch;
}

static tk_status build_graph(tk_engine *engine, const tk_plan *plan, attempt *at, tk_error *err)
{
    if (!plan) TK_TRY(tk_placer_plan(&engine->placer, remaining_shape(at), &plan, err));
    tk_micro_batch batches[TK_PLAN_MICRO_BATCHES];
    tk_span *spans = engine->spans;
    for (int i = 0; i < plan->n_micro_batches; spans += batches[i++].n_spans) {
        batches[i] = cut_micro_batch(engine, at, plan->sizes[i], spans);
        batches[i].routing = engine->routings ? &engine->routings[i] : NULL;
    }
    return tk_graph_build(&engine->graph, &engine->placer.planner.costs, plan, batches, err);
}

static tk_status run_graph(tk_engine *engine, const tk_pass *pass, const tk_plan *plan, attempt *at, tk_error *err)
{
    tk_graph *graph = &engine->graph;
    const int64_t planning_ns = tk_now_ns();
    tk_placer_observe(&engine->placer, NULL, tk_machine_now_s(&engine->machine));
    TK_TRY(build_graph(engine, plan, at, err));
    engine->planning_s += (double)(tk_now_ns() - planning_ns) * 1e-9;
    TK_TRY(tk_machine_supply(&engine->machine, graph, &engine->log, err));

    const double origin_s = tk_machine_now_s(&engine->machine);
    const tk_status status = tk_machine_run(&engine->machine, graph, pass->cancel, &at->failed_device, err);
    if (status == TK_OK) tk_placer_observe(&engine->placer, graph, tk_machine_now_s(&engine->machine));
    if (engine->is_tracing) tk_trace_add(&engine->trace, graph, origin_s);
    for (int i = 0; i < graph->n_tasks; i++)
        at->multiply_adds[graph->tasks[i].device] += tk_work_multiply_adds(&graph->tasks[i].work);
    at->is_exact &= tk_graph_is_exact(graph);
    return status;
}

static tk_status check_memory_is_ours(tk_engine *engine, tk_error *err)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        const tk_device *device = engine->machine.devices[d];
        if (!device || !device->methods->may_still_write || !device->methods->may_still_write(device)) continue;
        engine->is_broken = true;
        return tk_fail(err, TK_IO, "the %s still hangs, and may write to the memory that it shares: restart troika",
                       engine->machine.profile.devices[d].name);
    }
    return TK_OK;
}

/* Nothing of a pass is committed before it has succeeded, so after a device fails it simply starts again without it. */
static tk_status run_until_done(tk_engine *engine, const tk_pass *pass, attempt *at, tk_error *err)
{
    for (const tk_plan *plan = pass->plan;; plan = NULL) {
        *at = (attempt){pass->inputs, pass->inputs + pass->n_inputs, .logits = pass->logits, .is_exact = true,
                        .failed_device = -1};
        tk_status status = check_memory_is_ours(engine, err);
        while (status == TK_OK && has_tokens(at)) status = run_graph(engine, pass, plan, at, err);
        if (status == TK_OK || at->failed_device < 0) return status;
        /* What a real CPU can meet is a file that cannot be read, which no other device would mend. */
        if (!engine->machine.devices[at->failed_device]->methods->abandon) return status;

        const char *name = engine->machine.profile.devices[at->failed_device].name;
        engine->is_broken = !tk_placer_drop(&engine->placer, at->failed_device);
        if (engine->is_broken) return tk_fail_within(err, status, "the %s failed", name);
        if (tk_placer_relies_on_cpu(&engine->placer)) tk_machine_admit_cpus(&engine->machine);
        tk_fail_within(err, status, "the %s failed, and is no longer used", name);
        tk_log_line(&engine->log, err->message);
    }
}

static tk_status run_pass(tk_engine *engine, const tk_pass *pass, attempt *at, tk_error *err)
{
    /* A span ends with its input or with its micro-batch. */
    if (!tk_reserve(&engine->spans, &engine->span_capacity, (size_t)pass->n_inputs + TK_PLAN_MICRO_BATCHES,
                    sizeof(tk_span)))
        return tk_fail_memory(err, "planning");
    for (int i = 0; i < pass->n_inputs; i++) TK_TRY(make_room(engine, &pass->inputs[i], err));
    TK_TRY(run_until_done(engine, pass, at, err));
    if (engine->machine.evidence == TK_SIMULATED && at->logits != pass->logits)
        memset(pass->logits, 0, (size_t)(at->logits - pass->logits) * sizeof *pass->logits);
    for (int d = 0; pass->multiply_adds && d < TK_MAX_DEVICES; d++) pass->multiply_adds[d] += at->multiply_adds[d];
    return TK_OK;
}

tk_status tk_engine_forward(tk_engine *engine, const tk_pass *pass, tk_error *err)
{
    attempt at;
    const tk_status status = run_pass(engine, pass, &at, err);
    for (const tk_input *input = pass->inputs; input < pass->inputs + pass->n_inputs; input++) {
        if (status == TK_OK)
            tk_sequence_commit(input->sequence, input->tokens, input->n_tokens, at.is_exact);
        else
            tk_sequence_truncate(input->sequence, input->sequence->length);
    }
    return status;
}

bool tk_engine_is_broken(const tk_engine *engine)
{
    return engine->is_broken;
}
