#include "engine/generate.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "engine/detokenizer.h"
#include "engine/sample/logits.h"

struct tk_generation {
    tk_engine *engine;
    const tk_tokenizer *tokenizer;
    tk_sequence *sequence;
    tk_image_tiles tiles;
    int n_vocab;
    int64_t start_ns;

    tk_sampler *sampler;
    int max_tokens;
    tk_finish finish_at_max; /* which limit that is */
    int32_t *tokens;         /* the prompt, then the reply */
    double *logprobs;

    tk_detokenizer text;
    tk_reply reply;
};

const char *tk_finish_name(tk_finish finish)
{
    static const char *const names[] = {
        [TK_FINISH_END_OF_TURN] = "stop",    [TK_FINISH_STOP_STRING] = "stop",    [TK_FINISH_MAX_TOKENS] = "length",
        [TK_FINISH_CONTEXT_FULL] = "length", [TK_FINISH_CANCELLED] = "cancelled",
    };
    return names[finish];
}

double tk_reply_share(const tk_reply *reply, tk_phase phase, int device)
{
    double total = 0;
    for (int i = 0; i < TK_MAX_DEVICES; i++) total += reply->multiply_adds[phase][i];
    return total > 0 ? reply->multiply_adds[phase][device] / total : 0;
}

static tk_status create_sampler(tk_generation *generation, const tk_generation_options *options, tk_error *err)
{
    TK_TRY(tk_sampler_create(&options->sampling, generation->n_vocab, &generation->sampler, err));
    for (int i = 0; i < options->n_biases; i++)
        TK_TRY(tk_sampler_add_bias(generation->sampler, options->biases[i].token, options->biases[i].bias, err));
    const tk_tokens *suppressed = tk_tokenizer_suppressed(generation->tokenizer);
    for (size_t i = 0; i < suppressed->count; i++)
        if (suppressed->ids[i] < generation->n_vocab)
            TK_TRY(tk_sampler_add_bias(generation->sampler, suppressed->ids[i], -INFINITY, err));
    if (!options->ignore_eos) return TK_OK;
    for (int32_t token = 0; token < generation->n_vocab; token++)
        if (tk_tokenizer_ends_turn(generation->tokenizer, token))
            TK_TRY(tk_sampler_add_bias(generation->sampler, token, -INFINITY, err));
    return TK_OK;
}

tk_status tk_generation_check_length(size_t n_tokens, int context, const char *context_reason, tk_error *err)
{
    if (n_tokens == 0) return tk_fail(err, TK_INVALID, "the prompt is empty");
    if (n_tokens <= (size_t)context) return TK_OK;
    return tk_fail(err, TK_CONTEXT_FULL, "the prompt has %zu tokens, but the context holds %d (%s)", n_tokens, context,
                   context_reason);
}

static tk_status take_prompt(tk_generation *generation, const tk_tokens *prompt, const tk_generation_options *options,
                             tk_error *err)
{
    const tk_engine_info *info = tk_engine_describe(generation->engine);
    TK_TRY(tk_generation_check_length(prompt->count, info->context, info->context_reason, err));
    /* Found only in a forward pass, a bad token would fail every reply that shares it. */
    TK_TRY(tk_engine_check_tiles(generation->engine, prompt->ids, 0, (int)prompt->count, options->tiles, err));

    const int room = info->context - (int)prompt->count;
    const bool fits = options->max_tokens >= 0 && options->max_tokens <= room;
    generation->max_tokens = fits ? options->max_tokens : room;
    generation->finish_at_max = fits ? TK_FINISH_MAX_TOKENS : TK_FINISH_CONTEXT_FULL;
    generation->tokens = tk_calloc(prompt->count + (size_t)generation->max_tokens, sizeof *generation->tokens);
    if (options->logprobs) generation->logprobs = tk_calloc((size_t)generation->max_tokens, sizeof(double));
    if (!generation->tokens || (options->logprobs && !generation->logprobs))
        return tk_fail_memory(err, "starting a reply");
    memcpy(generation->tokens, prompt->ids, prompt->count * sizeof *prompt->ids);
    generation->reply = (tk_reply){
        .text = "",
        .tokens = generation->tokens + prompt->count,
        .logprobs = generation->logprobs,
        .prompt_tokens = (int)prompt->count,
    };
    return TK_OK;
}

tk_status tk_generation_create(tk_engine *engine, const tk_tokenizer *tokenizer, tk_sequence *sequence,
                               const tk_tokens *prompt, const tk_generation_options *options, tk_generation **out,
                               tk_error *err)
{
    *out = NULL;
    tk_generation *generation = tk_malloc(sizeof *generation);
    if (!generation) return tk_fail_memory(err, "starting a reply");
    *generation = (tk_generation){
        .engine = engine,
        .tokenizer = tokenizer,
        .sequence = sequence,
        .tiles = options->tiles,
        .n_vocab = tk_engine_model(engine)->n_vocab,
        .start_ns = tk_engine_now_ns(engine),
    };
    tk_status status = take_prompt(generation, prompt, options, err);
    if (status == TK_OK) status = create_sampler(generation, options, err);
    if (status == TK_OK) status = tk_detokenizer_init(&generation->text, tokenizer, options, err);
    if (status != TK_OK) {
        tk_generation_destroy(generation);
        return status;
    }
    *out = generation;
    return TK_OK;
}

void tk_generation_destroy(tk_generation *generation)
{
    if (!generation) return;
    tk_sampler_destroy(generation->sampler);
    tk_detokenizer_free(&generation->text);
    tk_free(generation->tokens);
    tk_free(generation->logprobs);
    tk_free(generation);
}

void tk_generation_set_mask(tk_generation *generation, tk_mask mask)
{
    tk_sampler_set_mask(generation->sampler, mask);
}

tk_sampler *tk_generation_sampler(tk_generation *generation)
{
    return generation->sampler;
}

const tk_reply *tk_generation_reply(const tk_generation *generation)
{
    return &generation->reply;
}

static int known_tokens(const tk_generation *generation)
{
    return generation->reply.prompt_tokens + generation->reply.n_tokens;
}

tk_input tk_generation_input(const tk_generation *generation)
{
    assert(generation->reply.finish == TK_FINISH_NONE);
    const int done = tk_sequence_length(generation->sequence);
    return (tk_input){
        .sequence = generation->sequence,
        .tokens = generation->tokens + done,
        .n_tokens = known_tokens(generation) - done,
        .n_outputs = 1,
        .tiles = generation->tiles,
    };
}

int32_t *tk_generation_tokens(tk_generation *generation, int *capacity)
{
    *capacity = generation->reply.prompt_tokens + generation->max_tokens;
    return generation->tokens;
}

void tk_generation_count_guesses(tk_generation *generation, int n_guesses, double saved_ms)
{
    generation->reply.guessed_tokens += n_guesses;
    generation->reply.guessing_saved_ms += saved_ms;
}

bool tk_generation_guessed_right(const tk_generation *generation)
{
    return generation->reply.finish == TK_FINISH_NONE &&
           tk_sequence_length(generation->sequence) >= known_tokens(generation);
}

void tk_generation_drop_guesses(tk_generation *generation)
{
    tk_sequence_truncate(generation->sequence, known_tokens(generation) - 1);
}

double *tk_generation_work(tk_generation *generation)
{
    return generation->reply.multiply_adds[generation->reply.n_tokens == 0 ? TK_PHASE_PREFILL : TK_PHASE_DECODE];
}

/* Brings the reply up to date with the text, and ends it if `finish` or a stop string says so. */
static tk_status publish(tk_generation *generation, tk_finish finish, tk_error *err)
{
    tk_reply *reply = &generation->reply;
    TK_TRY(tk_detokenizer_update(&generation->text, finish != TK_FINISH_NONE, err));
    reply->text = tk_buffer_text(&generation->text.text);
    reply->text_bytes = generation->text.clear_bytes;
    reply->finish = generation->text.has_stopped ? TK_FINISH_STOP_STRING : finish;
    if (reply->finish != TK_FINISH_NONE && reply->n_tokens) /* guesses past the end */
        tk_sequence_truncate(generation->sequence, reply->prompt_tokens + reply->n_tokens - 1);
    reply->total_ms = (double)(tk_engine_now_ns(generation->engine) - generation->start_ns) / 1e6;
    if (reply->first_token_ms == 0) reply->first_token_ms = reply->total_ms;
    return TK_OK;
}

tk_status tk_generation_accept(tk_generation *generation, const float *logits, tk_error *err)
{
    tk_reply *reply = &generation->reply;
    const int known = known_tokens(generation);
    assert(reply->finish == TK_FINISH_NONE);
    if (generation->max_tokens == 0) return publish(generation, generation->finish_at_max, err);

    int32_t token;
    TK_TRY(tk_sampler_choose(generation->sampler, logits, generation->tokens, known, &token, err));
    if (tk_sequence_length(generation->sequence) > known && generation->tokens[known] == token)
        reply->right_guesses++;
    else
        tk_sequence_truncate(generation->sequence, known);
    generation->tokens[known] = token;
    if (generation->logprobs)
        generation->logprobs[reply->n_tokens] = logits[token] - tk_logits_log_total(logits, generation->n_vocab);
    reply->n_tokens++;

    if (tk_tokenizer_ends_turn(generation->tokenizer, token)) return publish(generation, TK_FINISH_END_OF_TURN, err);
    tk_detokenizer_add_token(&generation->text, token);
    const bool at_max = reply->n_tokens == generation->max_tokens;
    return publish(generation, at_max ? generation->finish_at_max : TK_FINISH_NONE, err);
}

tk_status tk_generation_cancel(tk_generation *generation, tk_error *err)
{
    assert(generation->reply.finish == TK_FINISH_NONE);
    return publish(generation, TK_FINISH_CANCELLED, err);
}
