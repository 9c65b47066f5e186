/* The servers that are spoken to in OpenAI's API: llama-server, troika, FastFlowLM and rkllama. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "file/json_value.h"
#include "service/backend/needs.h"
#include "service/backend/upstream/wire.h"

/* ---- Requests */

static json_t *given(const json_t *value)
{
    return tk_value_given(value) ? (json_t *)value : NULL;
}

static json_t *with_reasoning(json_t *body, const tk_turn_request *chat)
{
    if (chat->reasoning_budget > 0)
        body = tk_wire_add(body, json_pack("{s:i}", "thinking_budget_tokens", chat->reasoning_budget));
    if (chat->reasoning_budget != 0)
        return tk_wire_add(body, json_pack("{s:O*, s:s*}", "chat_template_kwargs", given(chat->variables),
                                           "reasoning_effort", chat->reasoning_effort));
    json_t *variables = json_is_object(chat->variables) ? tk_value_copy(chat->variables) : json_object();
    variables = tk_wire_add(variables, json_pack("{s:b}", "enable_thinking", false));
    return tk_wire_add(body, json_pack("{s:o, s:s}", "chat_template_kwargs", variables, "reasoning_effort", "none"));
}

/* A server that ignores tool_choice is kept from calling tools by not being told of them. */
static json_t *with_chat(json_t *body, const tk_turn_request *chat, bool has_tool_choice)
{
    body = tk_wire_add(
        body, json_pack("{s:O, s:O*}", "messages", chat->messages, "response_format", given(chat->response_format)));
    if (has_tool_choice ? json_array_size(chat->tools) > 0 : tk_offers_tools(chat))
        body = tk_wire_add(body, json_pack("{s:O, s:O*, s:b}", "tools", chat->tools, "tool_choice",
                                           given(chat->tool_choice), "parallel_tool_calls", !chat->single_call));
    if (tk_ends_with_assistant(chat) && !chat->continues)
        body = tk_wire_add(body, json_pack("{s:b}", "add_generation_prompt", true));
    return with_reasoning(body, chat);
}

static json_t *with_prompt(json_t *body, const tk_reply_request *request)
{
    json_t *prompt = request->text ? json_stringn(request->text, request->text_bytes) : json_array();
    for (size_t i = 0; !request->text && prompt && i < request->tokens.count; i++)
        if (json_array_append_new(prompt, json_integer(request->tokens.ids[i])) != 0) {
            json_decref(prompt);
            prompt = NULL;
        }
    return tk_wire_add(body, json_pack("{s:o, s:O*}", "prompt", prompt, "json_schema", request->schema));
}

static json_t *with_generation(json_t *body, const tk_generation_options *generation)
{
    json_t *biases = json_object();
    for (int i = 0; i < generation->n_biases; i++) {
        const tk_logit_bias *bias = &generation->biases[i];
        char id[16];
        snprintf(id, sizeof id, "%d", bias->token);
        biases = tk_wire_add(biases, json_pack("{s:o}", id, isinf(bias->bias) ? json_false() : json_real(bias->bias)));
    }
    body = tk_wire_add(tk_wire_add(body, tk_wire_sampling(generation)), json_pack("{s:o}", "logit_bias", biases));
    if (generation->max_tokens >= 0) body = tk_wire_add(body, json_pack("{s:i}", "max_tokens", generation->max_tokens));
    return generation->ignore_eos ? tk_wire_add(body, json_pack("{s:b}", "ignore_eos", true)) : body;
}

static json_t *translate(const tk_outgoing *out, const char **path)
{
    const tk_reply_request *request = &out->request->reply;
    json_t *body = json_pack("{s:s, s:b, s:b}", "model", out->context->model_name, "stream", out->request->is_streamed,
                             "cache_prompt", !request->no_cache);
    if (out->request->is_streamed)
        body = tk_wire_add(body, json_pack("{s:{s:b}}", "stream_options", "include_usage", true));
    if (request->no_store) body = tk_wire_add(body, json_pack("{s:b}", "store", false));
    body = with_generation(body, &request->generation);
    *path = request->chat.messages ? "/v1/chat/completions" : "/v1/completions";
    return request->chat.messages ? with_chat(body, &request->chat, out->spec->kind->wire->llama_api)
                                  : with_prompt(body, request);
}

/* What this server would use for the settings that a client can leave out. */
static json_t *own_settings(const tk_backend_request *request)
{
    const tk_reply_request *reply = &request->reply;
    json_t *settings = with_generation(json_object(), &reply->generation);
    if (!reply->generation.n_stops) json_object_del(settings, "stop");
    if (!reply->generation.n_biases) json_object_del(settings, "logit_bias");
    if (given(json_object_get(request->body, "n_predict")) ||
        given(json_object_get(request->body, "max_completion_tokens")))
        json_object_del(settings, "max_tokens");
    return reply->chat.messages ? with_reasoning(settings, &reply->chat) : settings;
}

/* The client's own body, completed so that the upstream's defaults never replace the model's or the user's. */
static json_t *relay(const tk_backend_request *request)
{
    json_t *settings = own_settings(request), *body = settings ? tk_value_copy(request->body) : NULL, *value;
    const char *key;
    json_object_foreach (settings, key, value) {
        /* The template's variables already have the client's laid over ours. */
        if (!given(json_object_get(body, key)) || !strcmp(key, "chat_template_kwargs"))
            body = tk_wire_add(body, json_pack("{s:O}", key, value));
    }
    json_decref(settings);
    return body;
}

static tk_status finish_body(const tk_outgoing *out, json_t **body, tk_error *err)
{
    if (*out->spec->model) *body = tk_wire_add(*body, json_pack("{s:s}", "model", out->spec->model));
    return *body ? TK_OK : tk_fail_memory(err, "calling an upstream");
}

/* llama-server cannot keep clients apart, so it is told to reuse nothing. A troika goes by the salt instead. */
static json_t *with_private_cache(json_t *body, const tk_reply_request *request)
{
    char salt[33];
    snprintf(salt, sizeof salt, "%016" PRIx64 "%016" PRIx64, request->cache_salt.words[0],
             request->cache_salt.words[1]);
    json_object_del(body, TK_CACHE_SALT_FIELD);
    return tk_wire_add(
        body, json_pack("{s:b, s:s*}", "cache_prompt", false, TK_CACHE_SALT_FIELD, request->no_cache ? NULL : salt));
}

static tk_status write_llama(const tk_outgoing *out, const char **path, json_t **body, tk_error *err)
{
    static const char *const windows[] = {"repeat_last_n", "dry_penalty_last_n"};
    const tk_backend_request *request = out->request;
    *path = request->path;
    *body = out->is_relayed ? relay(request) : translate(out, path);
    for (size_t i = 0; i < TK_COUNT(windows); i++)
        if (json_number_value(json_object_get(*body, windows[i])) < 0)
            *body = tk_wire_add(*body, json_pack("{s:i}", windows[i], TK_WHOLE_PENALTY_WINDOW));
    if (tk_must_hide_cache(out->spec, out->context)) *body = with_private_cache(*body, &request->reply);
    return finish_body(out, body, err);
}

/* FastFlowLM has its own spellings of two fields. */
static tk_status write_plain(const tk_outgoing *out, const char **path, json_t **body, tk_error *err)
{
    const tk_reply_request *request = &out->request->reply;
    *body = tk_wire_add(translate(out, path),
                        json_pack("{s:f, s:O*}", "repetition_penalty", request->generation.sampling.repeat_penalty,
                                  "think", request->chat.reasoning_budget == 0 ? json_false() : NULL));
    return finish_body(out, body, err);
}

static const char *find_rkllama_lack(const tk_backend_request *request)
{
    return tk_needs_format(&request->reply) ? "schemas or JSON mode" : NULL;
}

static const char *find_fastflowlm_lack(const tk_backend_request *request)
{
    if (tk_needs_seed(request)) return "seed";
    return request->reply.generation.n_stops > 0 ? "stop strings" : find_rkllama_lack(request);
}

/* ---- Replies */

/* rkllama's prompt count leaves out what it reused, and its durations are in the wrong unit, so neither is read. */
static tk_chunk read_plain(const json_t *reply, int prompt_tokens, tk_report *report)
{
    (void)prompt_tokens;
    const json_t *choice = json_array_get(json_object_get(reply, "choices"), 0);
    const json_t *message = json_object_get(choice, json_object_get(choice, "delta") ? "delta" : "message");
    const json_t *reasoning = json_object_get(message, "reasoning_content");
    tk_wire_read_count(json_object_get(reply, "usage"), "completion_tokens", &report->output_tokens);
    return (tk_chunk){
        .is_completion = json_is_object(choice),
        .reasoning = json_string_length(reasoning) > 0 ? reasoning : json_object_get(message, "reasoning"),
        .text = message ? json_object_get(message, "content") : json_object_get(choice, "text"),
        .calls = json_object_get(message, "tool_calls"),
        .bad_ending = tk_wire_read_ending(json_string_value(json_object_get(choice, "finish_reason")), report),
    };
}

/* Versions that give cached_tokens count the whole prompt. Earlier ones count only what they computed. */
static tk_chunk read_fastflowlm(const json_t *reply, int prompt_tokens, tk_report *report)
{
    const json_t *usage = json_object_get(reply, "usage");
    int counted = -1, cached = -1;
    tk_wire_read_count(usage, "prompt_tokens", &counted);
    tk_wire_read_count(json_object_get(usage, "prompt_tokens_details"), "cached_tokens", &cached);
    if (cached >= 0) report->prompt_tokens = counted;
    if (counted >= 0) report->cached_tokens = cached >= 0 ? cached : TK_MAX(prompt_tokens - counted, 0);
    tk_wire_read_time(usage, "prefill_duration_ttft", 1e3, &report->prefill_ms);
    tk_wire_read_time(usage, "decoding_duration", 1e3, &report->decode_ms);
    return read_plain(reply, prompt_tokens, report);
}

/* Also reads the replies of /completion. */
static tk_chunk read_llama(const json_t *reply, int prompt_tokens, tk_report *report)
{
    const json_t *usage = json_object_get(reply, "usage"), *timings = json_object_get(reply, "timings");
    tk_chunk chunk = read_plain(reply, prompt_tokens, report);
    chunk.is_completion |= json_is_string(json_object_get(reply, "content"));
    report->finished |= json_is_true(json_object_get(reply, "stop"));
    report->cut |= tk_value_says(json_object_get(reply, "stop_type"), "limit");

    int fresh = -1;
    tk_wire_read_count(usage, "prompt_tokens", &report->prompt_tokens);
    tk_wire_read_count(timings, "prompt_n", &fresh);
    if (fresh >= 0) report->cached_tokens = TK_MAX(prompt_tokens - fresh, 0); /* old builds lack cache_n */
    tk_wire_read_count(json_object_get(usage, "prompt_tokens_details"), "cached_tokens", &report->cached_tokens);
    tk_wire_read_count(timings, "cache_n", &report->cached_tokens);
    if (fresh >= 0) report->prompt_tokens = fresh + report->cached_tokens;
    tk_wire_read_count(timings, "predicted_n", &report->output_tokens);
    tk_wire_read_time(timings, "prompt_ms", 1, &report->prefill_ms);
    tk_wire_read_time(timings, "predicted_ms", 1, &report->decode_ms);
    return chunk;
}

static const tk_wire llama = {"/health", .llama_api = true, .write = write_llama, .read = read_llama};
static const tk_wire troika = {
    "/health", .llama_api = true, .echoes = true, .stops_in_answer = true, .write = write_llama, .read = read_llama};
static const tk_wire fastflowlm = {"/v1/models", .find_lack = find_fastflowlm_lack, write_plain, read_fastflowlm};
static const tk_wire rkllama = {"/api/version", .find_lack = find_rkllama_lack, write_plain, read_plain};

const tk_backend_kind tk_llama_server_kind = {
    .name = "llama-server",
    .ops = &tk_upstream_ops,
    .wire = &llama,
    .keys = TK_UPSTREAM_KEYS,
    .reports_cache = true,
    .conversations = TK_MAX_CONVERSATIONS,
};

const tk_backend_kind tk_troika_kind = {
    .name = "troika",
    .ops = &tk_upstream_ops,
    .wire = &troika,
    .keys = TK_UPSTREAM_KEYS,
    .reports_cache = true,
    .conversations = TK_MAX_CONVERSATIONS,
};

const tk_backend_kind tk_fastflowlm_kind = {
    .name = "fastflowlm",
    .ops = &tk_upstream_ops,
    .wire = &fastflowlm,
    .keys = TK_UPSTREAM_KEYS,
    .needs_model = true,
    .reports_cache = true,
    .whole_only = true,
    .forgets_unfinished = true,
    .conversations = 1,
};

const tk_backend_kind tk_rkllama_kind = {
    .name = "rkllama",
    .ops = &tk_upstream_ops,
    .wire = &rkllama,
    .keys = TK_UPSTREAM_KEYS,
    .needs_model = true,
    .whole_only = true,
    .forgets_unfinished = true,
    .conversations = TK_MAX_CONVERSATIONS,
};
