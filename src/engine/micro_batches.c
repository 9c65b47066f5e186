#include "engine/micro_batches.h"

#include "base/memory.h"
#include "engine/sequence.h"

void tk_pass_buffers_free(tk_pass_buffers *buffers)
{
    tk_free(buffers->spans);
    tk_free(buffers->unpooled);
    tk_plan_free(&buffers->fitted);
}

bool tk_cursor_has_tokens(tk_pass_cursor *at)
{
    for (; at->input < at->end && at->taken == at->input->n_tokens; at->input++) at->taken = 0;
    return at->input < at->end;
}

static int tokens_left(const tk_pass_cursor *at)
{
    return at->input->n_tokens - at->taken;
}

/* How many of the input's next `length` tokens want outputs. */
static int outputs_in(const tk_pass_cursor *at, int length)
{
    return TK_MAX(TK_MIN(tk_input_hidden_rows(at->input) - (tokens_left(at) - length), length), 0);
}

/* The depth is that at which one sequence would need as much attention. Short sequences need far less than
 * that even at depth 0. */
tk_pass_shape tk_cursor_shape(tk_pass_cursor at, int most)
{
    tk_pass_shape shape = {0};
    double depths = 0;
    while (shape.n_tokens < most && tk_cursor_has_tokens(&at)) {
        const int length = TK_MIN(most - shape.n_tokens, tokens_left(&at));
        shape.n_tokens += length;
        shape.n_outputs += outputs_in(&at, length);
        depths +=
            length * (at.input->sequence->length + at.taken + length / (at.input->mask == TK_MASK_CAUSAL ? 2.0 : 1));
        at.taken += length;
    }
    shape.depth = (int)TK_MAX(depths / shape.n_tokens - shape.n_tokens / 2.0, 0);
    if (depths / shape.n_tokens < shape.n_tokens / 4.0) shape.mean_keys = (int)(depths / shape.n_tokens) + 1;
    return shape;
}

static bool has_open_tiles(const tk_input *input)
{
    const tk_span span = {.depth = input->sequence->length, .length = input->n_tokens, .tiles = input->tiles};
    return tk_span_has_open_tile(&span);
}

/* Changes a piece of a causal input so that it does not end within a tile whose tokens see each other. */
static int avoid_open_tile(const tk_pass_cursor *at, int length, bool may_be_empty)
{
    const int begin = at->input->sequence->length + at->taken;
    const tk_image_tile *tile = tk_tile_at(at->input->tiles, begin + length - 1);
    if (!tile || tile->mask == TK_TILE_CAUSAL || tile->end == begin + length) return length;
    return tile->begin > begin || may_be_empty ? TK_MAX(tile->begin - begin, 0) : tile->end - begin;
}

/* Passes over about `size` tokens, and returns how many. An input that attends both ways is passed whole, if that keeps
 * within `most` or it comes first. */
static int skip_whole_inputs(tk_pass_cursor *at, int size, int most)
{
    int count = 0;
    while (count < size && tk_cursor_has_tokens(at)) {
        const bool is_causal = at->input->mask == TK_MASK_CAUSAL;
        const int length =
            is_causal ? avoid_open_tile(at, TK_MIN(size - count, tokens_left(at)), count > 0) : tokens_left(at);
        if (!length) break;
        if (count && count + length > TK_MAX(size, most)) break;
        count += length;
        at->taken += length;
    }
    return count;
}

tk_status tk_fit_plan(const tk_plan **plan, tk_pass_cursor at, int max_rows, tk_pass_buffers *buffers, tk_error *err)
{
    const tk_input *input = at.input;
    while (input < at.end && input->mask == TK_MASK_CAUSAL && !has_open_tiles(input)) input++;
    if (input == at.end) return TK_OK;

    tk_plan *fitted = &buffers->fitted;
    TK_TRY(tk_plan_copy(fitted, *plan, err));
    int count = 0;
    for (; count < fitted->n_micro_batches && tk_cursor_has_tokens(&at); count++)
        fitted->sizes[count] = skip_whole_inputs(&at, fitted->sizes[count], max_rows / fitted->in_flight);
    fitted->n_micro_batches = count;
    while (fitted->in_flight > count || tk_plan_workspace_rows(fitted) > max_rows) fitted->in_flight--;
    *plan = fitted;
    return TK_OK;
}

static tk_span with_snapshot(tk_span span, const tk_held_state *snapshot)
{
    const int n_before = snapshot->length - span.depth;
    if (!snapshot->of || n_before < 0 || n_before > span.length) return span;
    *(n_before == 0 ? &span.before : n_before == span.length ? &span.after : &span.midway) = snapshot->of;
    span.n_before_midway = n_before;
    return span;
}

tk_micro_batch tk_cursor_take(tk_pass_cursor *at, const tk_model *model, int size, tk_span *spans)
{
    tk_micro_batch batch = {.spans = spans,
                            .logits = at->logits,
                            .hidden = at->hidden,
                            .skips_logits = !at->logits,
                            .wanted_logits = at->wanted_logits};
    while (batch.n_rows < size && tk_cursor_has_tokens(at)) {
        const tk_input *input = at->input;
        const tk_sequence *sequence = input->sequence;
        const int length = TK_MIN(size - batch.n_rows, tokens_left(at));
        const tk_span span = {
            .pages = sequence->kv.pages,
            .tokens = input->tokens + at->taken,
            .depth = sequence->length + at->taken,
            .length = length,
            .n_outputs = outputs_in(at, length),
            .embeddings = input->embeddings ? input->embeddings + (size_t)at->taken * model->ops[0].out_width : NULL,
            .positions = input->positions ? input->positions + at->taken : NULL,
            .mask = input->mask,
            .tiles = input->tiles,
            .second_segment = input->second_segment,
            .before = at->taken ? sequence->next_state : sequence->state.of,
            .after = sequence->next_state,
        };
        spans[batch.n_spans++] = with_snapshot(span, &sequence->next_snapshot);
        batch.n_rows += length;
        batch.n_outputs += span.n_outputs;
        at->taken += length;
    }
    if (at->logits) at->logits += (size_t)batch.n_outputs * model->n_vocab;
    if (at->hidden) at->hidden += (size_t)batch.n_outputs * model->width;
    return batch;
}
