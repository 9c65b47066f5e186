/* The forward pass: inputs are planned, cut into micro-batches, made into task graphs, and run. */
#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/internal.h"
#include "engine/sequence.h"
#include "engine/side_pass.h"

tk_status tk_engine_check_tokens(const tk_engine *engine, const int32_t *tokens, int n_tokens, tk_error *err)
{
    for (int i = 0; i < n_tokens; i++)
        if (tokens[i] < 0 || tokens[i] >= engine->model->n_vocab)
            return tk_fail(err, TK_INVALID, "token %d is outside the model's vocabulary of %d", tokens[i],
                           engine->model->n_vocab);
    return TK_OK;
}

tk_status tk_engine_check_tiles(const tk_engine *engine, const int32_t *tokens, int first, int n_tokens,
                                tk_image_tiles tiles, tk_error *err)
{
    const int end = first + n_tokens;
    tiles = tk_tiles_within(tiles, first, end);
    int done = first;
    for (int i = 0; i < tiles.count; i++) {
        const tk_image_tile *tile = &tiles.items[i];
        TK_TRY(tk_engine_check_tokens(engine, tokens + done - first, tile->begin - done, err));
        done = TK_MIN(tile->end, end);
        if (tile->mask == TK_TILE_CAUSAL) continue;
        if (tile->end - tile->begin > engine->info.micro_batch)
            return tk_fail(err, TK_LIMIT,
                           "an image's %d tokens attend to each other, and do not fit the micro-batch of %d",
                           tile->end - tile->begin, engine->info.micro_batch);
        if (tile->end > end) return tk_fail(err, TK_INVALID, "a pass ends within an image that attends both ways");
    }
    return tk_engine_check_tokens(engine, tokens + done - first, end - done, err);
}

static tk_image_tiles tiles_of(const tk_input *input)
{
    return tk_tiles_within(input->tiles, input->sequence->length, input->sequence->length + input->n_tokens);
}

static bool has_exact_tiles(const tk_input *input)
{
    const tk_image_tiles tiles = tiles_of(input);
    for (int i = 0; i < tiles.count; i++)
        if (!tiles.items[i].is_exact) return false;
    return true;
}

static tk_status check_input(const tk_engine *engine, const tk_input *input, tk_error *err)
{
    const tk_sequence *sequence = input->sequence;
    if (input->n_outputs < 0 || tk_input_hidden_rows(input) > input->n_tokens)
        return tk_fail(err, TK_INVALID, "logits wanted for %d of %d tokens", input->n_outputs, input->n_tokens);
    if (input->n_tokens > engine->info.context - sequence->length)
        return tk_fail(err, TK_CONTEXT_FULL, "%lld tokens do not fit the context of %d",
                       (long long)sequence->length + input->n_tokens, engine->info.context);
    if (input->mask == TK_MASK_BOTH_WAYS && engine->model->recurrent.n_layers)
        return tk_fail(err, TK_UNSUPPORTED, "a model with recurrent layers cannot attend both ways");
    if (input->mask == TK_MASK_BOTH_WAYS && input->n_tokens > engine->info.micro_batch)
        return tk_fail(err, TK_LIMIT, "%d tokens attend to each other, and do not fit the micro-batch of %d",
                       input->n_tokens, engine->info.micro_batch);
    for (int i = 0; input->positions && i < input->n_tokens; i++)
        if (input->positions[i] < 0 || input->positions[i] >= TK_MAX_CONTEXT)
            return tk_fail(err, TK_INVALID, "position %d: want 0 to %d", input->positions[i], TK_MAX_CONTEXT - 1);
    if (input->embeddings) return TK_OK;
    return tk_engine_check_tiles(engine, input->tokens, sequence->length, input->n_tokens, input->tiles, err);
}

/* One attempt at a pass. */
typedef struct {
    tk_pass_cursor cursor;
    double multiply_adds[TK_MAX_DEVICES];
    bool is_exact;
    int failed_device;
    tk_guest guest; /* for the first graph of the first attempt */
} attempt;

static tk_status slide_windows(tk_pass_cursor from, const tk_pass_cursor *to, tk_error *err)
{
    for (; from.input < from.end && from.input <= to->input; from.input++, from.taken = 0) {
        tk_sequence *sequence = from.input->sequence;
        const int end = from.input == to->input ? to->taken : from.input->n_tokens;
        TK_TRY(tk_sequence_slide(sequence, sequence->length + from.taken, sequence->length + end, err));
    }
    return TK_OK;
}

static tk_status build_graph(tk_engine *engine, const tk_plan *plan, tk_pass_cursor *at, tk_error *err)
{
    /* Window pages are given back between graphs, so with such layers a graph is no longer than the workspace. */
    const int most_tokens = engine->model->kv.window ? engine->info.micro_batch : INT_MAX;
    const tk_pass_cursor start = *at;
    tk_pass_shape shape = tk_cursor_shape(*at, most_tokens);
    if (engine->model->tower)
        shape = tk_tower_pass_shape(engine->model, shape.n_tokens / at->input->n_tokens, at->input->n_tokens);
    if (!plan) TK_TRY(tk_placer_plan(&engine->placer, shape, &plan, err));
    TK_TRY(tk_fit_plan(&plan, *at, engine->info.micro_batch, &engine->pass, err));
    tk_micro_batch batches[TK_PLAN_MICRO_BATCHES];
    tk_span *spans = engine->pass.spans;
    for (int i = 0; i < plan->n_micro_batches; spans += batches[i++].n_spans) {
        batches[i] = tk_cursor_take(at, engine->model, plan->sizes[i], spans);
        batches[i].routing = engine->routings ? &engine->routings[i] : NULL;
    }
    TK_TRY(slide_windows(start, at, err));
    return tk_graph_build(&engine->graph, &engine->placer.planner.costs, plan, batches, err);
}

static tk_status run_graph(tk_engine *engine, const tk_pass *pass, const tk_plan *plan, attempt *at, tk_error *err)
{
    tk_graph *graph = &engine->graph;
    const int64_t planning_ns = tk_now_ns();
    tk_placer_observe(&engine->placer, NULL, tk_runtime_now_s(engine->binding.runtime));
    TK_TRY(build_graph(engine, plan, &at->cursor, err));
    engine->planning_s += (double)(tk_now_ns() - planning_ns) * 1e-9;

    const double origin_s = tk_runtime_now_s(engine->binding.runtime);
    const tk_guest guest = at->guest;
    at->guest = (tk_guest){0};
    const tk_run_options options = {engine->is_tracing, pass->cancel, guest.engine ? &guest.engine->binding : NULL,
                                    guest.run, guest.context};
    const tk_status status = tk_binding_run(&engine->binding, graph, &options, &at->failed_device, err);
    if (status == TK_OK) tk_placer_observe(&engine->placer, graph, tk_runtime_now_s(engine->binding.runtime));
    if (engine->is_tracing) tk_trace_add(&(engine->owner ? engine->owner : engine)->trace, graph, origin_s);
    for (int i = 0; i < graph->n_tasks; i++)
        at->multiply_adds[graph->tasks[i].device] += tk_work_multiply_adds(&graph->tasks[i].work);
    at->is_exact &= tk_graph_is_exact(graph);
    return status;
}

static bool may_still_write(const tk_engine *engine)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        const tk_device *device = engine->binding.devices[d];
        if (device && device->methods->may_still_write && device->methods->may_still_write(device)) return true;
    }
    return false;
}

/* A job that hangs in shared memory may wake at any time, and write the pass's activations, the next recurrent state
 * and the pages of its new tokens. Those pages get a holder that never lets go, so they are never reused, and a
 * sequence copies one before it adds to it. */
static void leave_pages_to_hung_job(tk_engine *engine, const tk_pass *pass)
{
    engine->has_hung_job = engine->needs_new_workspace = true;
    for (const tk_input *input = pass->inputs; input < pass->inputs + pass->n_inputs; input++) {
        tk_sequence *sequence = input->sequence;
        for (int i = 0; sequence->next_state && i < sequence->next_state->layout.n_pages; i++)
            tk_kv_retain(sequence->next_state->pages[i]);
        for (int row = sequence->length / TK_PAGE_TOKENS; (size_t)row < sequence->kv.count; row++)
            for (int part = 0; part < tk_sequence_shape(sequence)->n_parts; part++)
                tk_kv_retain(tk_sequence_row(sequence, row)[part]);
    }
}

/* Truncating undoes the reservation of an attempt that has failed. */
static tk_status begin_attempt(tk_engine *engine, const tk_pass *pass, bool is_again, tk_error *err)
{
    if (engine->needs_new_workspace) TK_TRY(tk_host_replace_workspace(engine->binding.host, err));
    engine->needs_new_workspace = false;
    for (const tk_input *input = pass->inputs; is_again && input < pass->inputs + pass->n_inputs; input++) {
        tk_sequence_truncate(input->sequence, input->sequence->length);
        TK_TRY(tk_sequence_reserve(input->sequence, input->n_tokens, err));
    }
    return TK_OK;
}

static tk_status score_last_rows(tk_engine *engine, tk_pass pass, attempt *at, tk_error *err)
{
    pass.multiply_adds = at->multiply_adds;
    return tk_engine_score(engine, &pass, &at->failed_device, err);
}

/* Nothing of a pass is committed before it has succeeded, so after a device fails it simply starts again without it. */
static tk_status run_until_done(tk_engine *engine, const tk_pass *pass, tk_pass_cursor start, attempt *at,
                                tk_error *err)
{
    const tk_plan *plan = pass->plan;
    for (bool is_again = false;; is_again = true) {
        *at = (attempt){start, .is_exact = true, .failed_device = -1, .guest = is_again ? (tk_guest){0} : pass->guest};
        tk_status status = begin_attempt(engine, pass, is_again, err);
        for (; status == TK_OK && tk_cursor_has_tokens(&at->cursor); plan = NULL)
            status = run_graph(engine, pass, plan, at, err);
        if (status == TK_OK && pass->logits && !start.logits) status = score_last_rows(engine, *pass, at, err);
        if (status != TK_OK && !engine->has_hung_job && may_still_write(engine)) leave_pages_to_hung_job(engine, pass);
        if (status == TK_OK || at->failed_device < 0) return status;

        const char *name = engine->machine.profile.devices[at->failed_device].name;
        engine->is_broken = !tk_placer_drop(&engine->placer, at->failed_device);
        if (engine->is_broken) return tk_fail_within(err, status, "the %s failed", name);
        tk_fail_within(err, status, "the %s failed, and is no longer used", name);
        tk_log_line(&engine->log, err->message);
    }
}

static void pool(const tk_pass *pass, const float *rows, size_t width)
{
    float *out = pass->hidden;
    for (const tk_input *input = pass->inputs; input < pass->inputs + pass->n_inputs;
         rows += input++->n_outputs * width) {
        if (!input->n_outputs) continue;
        const int count = pass->pooling == TK_POOL_MEAN ? input->n_outputs : 1;
        memcpy(out, rows, width * sizeof *out);
        for (int row = 1; row < count; row++)
            for (size_t i = 0; i < width; i++) out[i] += rows[row * width + i];
        for (size_t i = 0; i < width; i++) *out++ /= (float)count;
    }
}

static tk_status run_pass(tk_engine *engine, const tk_pass *pass, attempt *at, tk_error *err)
{
    if (pass->logits && engine->model->pooler)
        return tk_fail(err, TK_UNSUPPORTED,
                       "this model embeds or reranks, and cannot generate text: see `troika embed`");
    size_t n_outputs = 0;
    bool scores_later = false; /* a graph has logits for all of its outputs or for none */
    for (const tk_input *input = pass->inputs; input < pass->inputs + pass->n_inputs; input++) {
        TK_TRY(check_input(engine, input, err));
        TK_TRY(tk_sequence_reserve(input->sequence, input->n_tokens, err));
        n_outputs += (size_t)tk_input_hidden_rows(input);
        scores_later |= input->n_hidden > input->n_outputs;
    }
    tk_pass_buffers *buffers = &engine->pass;
    const size_t width = (size_t)engine->model->width;
    const bool pools = pass->hidden && pass->pooling != TK_POOL_NONE;
    /* A span ends with its input or with its micro-batch. */
    if (!tk_reserve(&buffers->spans, &buffers->span_capacity, (size_t)pass->n_inputs + TK_PLAN_MICRO_BATCHES,
                    sizeof(tk_span)) ||
        (pools && !tk_reserve(&buffers->unpooled, &buffers->unpooled_capacity, n_outputs * width, sizeof(float))))
        return tk_fail_memory(err, "planning");

    const tk_pass_cursor start = {pass->inputs, pass->inputs + pass->n_inputs,
                                  .logits = scores_later ? NULL : pass->logits, .wanted_logits = pass->wanted_logits,
                                  .hidden = pools ? buffers->unpooled : pass->hidden};
    TK_TRY(run_until_done(engine, pass, start, at, err));
    if (engine->machine.evidence == TK_SIMULATED) {
        if (start.logits) memset(start.logits, 0, n_outputs * engine->model->n_vocab * sizeof(float));
        if (start.hidden) memset(start.hidden, 0, n_outputs * width * sizeof(float));
    }
    if (pools) pool(pass, start.hidden, width);
    for (int d = 0; pass->multiply_adds && d < TK_MAX_DEVICES; d++) pass->multiply_adds[d] += at->multiply_adds[d];
    return TK_OK;
}

tk_status tk_engine_forward(tk_engine *engine, const tk_pass *pass, tk_error *err)
{
    attempt at;
    const tk_status status = run_pass(engine, pass, &at, err);
    for (const tk_input *input = pass->inputs; input < pass->inputs + pass->n_inputs; input++) {
        if (status == TK_OK)
            tk_sequence_commit(input->sequence, input->tokens, input->n_tokens, at.is_exact && has_exact_tiles(input));
        else
            tk_sequence_truncate(input->sequence, input->sequence->length);
    }
    return status;
}

bool tk_engine_is_broken(const tk_engine *engine)
{
    return engine->is_broken;
}
