#include "server/completion.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "server/values.h"

static void make_id(char *id, size_t capacity)
{
    static atomic_uint made;
    snprintf(id, capacity, "%016jx%08x", (uintmax_t)tk_random_seed(), atomic_fetch_add(&made, 1));
}

tk_completion *tk_completion_create(const tk_served_model *served)
{
    tk_completion *completion = tk_malloc(sizeof *completion);
    if (!completion) return NULL;
    *completion = (tk_completion){.served = served, .created_s = time(NULL), .calls = json_array()};
    make_id(completion->id, sizeof completion->id);
    tk_api_request_init(&completion->request, served);
    if (completion->calls) return completion;
    tk_completion_destroy(completion);
    return NULL;
}

static void free_reply(tk_completion *completion)
{
    tk_buffer_free(&completion->content);
    tk_buffer_free(&completion->reasoning);
    json_array_clear(completion->calls);
    tk_blocks_free(&completion->blocks);
    tk_free(completion->steps);
    tk_free(completion->tops);
}

void tk_completion_destroy(tk_completion *completion)
{
    if (!completion) return;
    free_reply(completion);
    tk_api_request_free(&completion->request);
    json_decref(completion->calls);
    tk_free(completion);
}

void tk_completion_reset(tk_completion *completion)
{
    free_reply(completion);
    const tk_completion old = *completion;
    *completion =
        (tk_completion){.served = old.served, .request = old.request, .created_s = old.created_s, .calls = old.calls};
    memcpy(completion->id, old.id, sizeof old.id);
}

static void hold_step(tk_completion *completion, const tk_reply_event *event)
{
    const size_t index = completion->n_steps + completion->n_held_steps, n_top = (size_t)event->n_top;
    if (!tk_reserve(&completion->steps, &completion->step_capacity, index + 1, sizeof *completion->steps) ||
        !tk_reserve(&completion->tops, &completion->top_capacity, completion->n_tops + n_top, sizeof *event->top)) {
        completion->out_of_memory = true;
        return;
    }
    completion->steps[index] = (tk_token_step){event->token, completion->n_tops, event->n_top, completion->characters};
    for (size_t i = 0; i < n_top; i++) completion->tops[completion->n_tops++] = event->top[i];
    completion->n_held_steps++;
}

static void release_steps(tk_completion *completion)
{
    completion->n_steps += completion->n_held_steps;
    completion->n_held_steps = 0;
}

static void hear_call(tk_completion *completion, const tk_reply_event *event)
{
    const tk_reply_call *call = &event->call;
    completion->n_begun_calls += !call->is_continued;
    completion->n_calls += !call->is_unfinished;
    json_t *piece = json_pack("{s:i, s:s, s:s, s:s%, s:b, s:b}", "index", call->index, "id", call->id, "name",
                              call->name, "arguments", event->text, event->text_bytes, "continued", call->is_continued,
                              "unfinished", call->is_unfinished);
    if (json_array_append_new(completion->calls, piece) != 0) completion->out_of_memory = true;
}

static void hear_token(tk_completion *completion, const tk_reply_event *event)
{
    const bool every_token = completion->request.every_token;
    completion->n_tokens++;
    completion->reasoning_tokens += event->is_reasoning;
    completion->cached_tokens = event->cached_tokens;
    if (every_token || !tk_tokenizer_ends_turn(completion->served->tokenizer, event->token.token))
        hold_step(completion, event);
    if (every_token || event->text_bytes > 0) release_steps(completion);
    for (size_t i = 0; i < event->text_bytes; i++) completion->characters += (event->text[i] & 0xc0) != 0x80;
}

static void hear(void *context, const tk_reply_event *event)
{
    tk_completion *completion = context;
    switch (event->kind) {
    case TK_REPLY_PROMPT_TOKEN:
        hold_step(completion, event);
        release_steps(completion);
        completion->n_prompt_steps++;
        break;
    case TK_REPLY_REASONING: tk_buffer_append(&completion->reasoning, event->text, event->text_bytes); break;
    case TK_REPLY_TEXT: tk_buffer_append(&completion->content, event->text, event->text_bytes); break;
    case TK_REPLY_CALL: hear_call(completion, event); break;
    case TK_REPLY_TOKEN: hear_token(completion, event); break;
    case TK_REPLY_END:
        if (event->reply->finish != TK_FINISH_STOP_STRING) release_steps(completion);
        completion->reply = event->reply;
        completion->prompt_tokens = event->reply->prompt_tokens;
        completion->cached_tokens = event->reply->cached_tokens;
        break;
    }
}

tk_reply_listener tk_completion_listener(tk_completion *completion)
{
    return (tk_reply_listener){hear, completion};
}

tk_reply_request tk_completion_request(const tk_completion *completion)
{
    const tk_api_request *request = &completion->request;
    return (tk_reply_request){
        .chat = request->chat,
        .vision = completion->served->vision,
        .text = json_string_value(request->prompt_text),
        .text_bytes = json_string_length(request->prompt_text),
        .tokens = request->prompt,
        .schema = request->schema,
        .generation = request->generation,
        .top_logprobs = request->top_logprobs,
        .no_cache = request->no_cache,
        .no_store = request->no_store,
        .cache_salt = request->cache_salt,
    };
}

void tk_completion_check(const tk_completion *completion, tk_fault *fault)
{
    if (completion->out_of_memory || completion->content.failed || completion->reasoning.failed) tk_fault_memory(fault);
}

void tk_completion_clear(tk_completion *completion)
{
    completion->started = true;
    tk_buffer_truncate(&completion->content, 0);
    tk_buffer_truncate(&completion->reasoning, 0);
    json_array_clear(completion->calls);
    /* Steps are released all at once, and a stream clears after each event, so none is held behind released ones. */
    if (completion->n_held_steps == 0) completion->n_steps = completion->n_prompt_steps = completion->n_tops = 0;
}

bool tk_completion_has_news(const tk_completion *completion)
{
    return completion->content.size || completion->reasoning.size || json_array_size(completion->calls) ||
           (completion->request.generation.logprobs && completion->n_steps);
}

bool tk_completion_sort_blocks(tk_completion *completion, const tk_block_writer *writer)
{
    const bool is_last = completion->reply != NULL;
    const tk_block_news news = {&completion->reasoning, &completion->content, completion->calls, is_last,
                                is_last && !strcmp(tk_completion_finish_reason(completion), "length")};
    tk_blocks_take(&completion->blocks, &news, writer);
    return !completion->blocks.failed;
}

/* The text goes on past what may be shown, and the stop string starts there. The shortest one ended first. */
const char *tk_completion_stop_string(const tk_completion *completion)
{
    const tk_generation_options *generation = &completion->request.generation;
    const tk_reply *reply = completion->reply;
    const char *found = NULL;
    for (int i = 0; i < generation->n_stops && reply->finish == TK_FINISH_STOP_STRING; i++) {
        const char *stop = generation->stops[i];
        if (!strncmp(reply->text + reply->text_bytes, stop, strlen(stop)) && (!found || strlen(stop) < strlen(found)))
            found = stop;
    }
    return found;
}

const char *tk_completion_finish_reason(const tk_completion *completion)
{
    if (completion->n_begun_calls > completion->n_calls) return "length"; /* a client has part of a call */
    const char *reason = tk_finish_name(completion->reply->finish);
    return completion->n_calls > 0 && !strcmp(reason, "stop") ? "tool_calls" : reason;
}

static json_t *share(const tk_completion *completion, tk_phase phase)
{
    const tk_engine_info *info = tk_engine_describe(completion->served->engine);
    json_t *devices = json_object();
    for (int i = 0; i < info->n_devices; i++)
        devices = tk_with(devices, info->device_names[i], json_real(tk_reply_share(completion->reply, phase, i)));
    return devices;
}

static double ratio(double top, double bottom)
{
    return top > 0 && bottom > 0 ? top / bottom : 0;
}

json_t *tk_completion_timings(const tk_completion *completion)
{
    const tk_reply *reply = completion->reply;
    const int computed = reply->prompt_tokens - reply->cached_tokens;
    const int decoded = reply->n_tokens - 1; /* the first token comes from the prompt's pass */
    const double prompt_ms = reply->first_token_ms - reply->queued_ms;
    const double decode_ms = reply->total_ms - reply->first_token_ms;
    /* clang-format off */
    return json_pack("{s:i, s:i, s:i, s:f, s:f, s:f, s:i, s:f, s:f, s:f, s:f, s:f, s:i, s:i, s:f, s:s, s:{s:o, s:o}}",
                     "cache_n", reply->cached_tokens,
                     "prompt_n", computed,
                     "encoded_tiles", reply->encoded_tiles,
                     "prompt_ms", prompt_ms,
                     "prompt_per_token_ms", ratio(prompt_ms, computed),
                     "prompt_per_second", ratio(1e3 * computed, prompt_ms),
                     "predicted_n", reply->n_tokens,
                     "predicted_ms", decode_ms,
                     "predicted_per_token_ms", ratio(decode_ms, decoded),
                     "predicted_per_second", ratio(1e3 * decoded, decode_ms),
                     "queued_ms", reply->queued_ms,
                     "first_token_ms", reply->first_token_ms,
                     "draft_n", reply->guessed_tokens,
                     "draft_n_accepted", reply->right_guesses,
                     "draft_saved_ms", reply->guessing_saved_ms,
                     "evidence", tk_engine_describe(completion->served->engine)->evidence,
                     "share", "prefill", share(completion, TK_PHASE_PREFILL),
                              "decode", share(completion, TK_PHASE_DECODE));
    /* clang-format on */
}
