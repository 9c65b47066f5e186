#include "server/translation.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"
#include "file/json.h"
#include "server/values.h"

enum { MAX_CALLS = 1024 };

/* Leaves out a value that is absent. */
static json_t *with_borrowed(json_t *body, const char *key, const json_t *value)
{
    return value && !json_is_null(value) ? tk_with(body, key, json_incref((json_t *)value)) : body;
}

static json_t *with_chat(json_t *body, const tk_turn_request *chat)
{
    body = with_borrowed(body, "messages", chat->messages);
    body = with_borrowed(body, "response_format", chat->response_format);
    if (json_array_size(chat->tools) > 0) {
        body = with_borrowed(with_borrowed(body, "tools", chat->tools), "tool_choice", chat->tool_choice);
        body = tk_with(body, "parallel_tool_calls", json_boolean(!chat->single_call));
    }
    if (chat->reasoning_budget > 0)
        body = tk_with(body, "thinking_budget_tokens", json_integer(chat->reasoning_budget));
    if (chat->reasoning_budget != 0) return with_borrowed(body, "chat_template_kwargs", chat->variables);
    json_t *variables = json_is_object(chat->variables) ? json_deep_copy(chat->variables) : json_object();
    body = tk_with(body, "chat_template_kwargs", tk_with(variables, "enable_thinking", json_false()));
    return tk_with(body, "reasoning_effort", json_string("none"));
}

static json_t *with_prompt(json_t *body, const tk_api_request *request)
{
    body = with_borrowed(body, "json_schema", request->schema);
    if (request->prompt_text) return with_borrowed(body, "prompt", request->prompt_text);
    return tk_with(body, "prompt", tk_ids_value(&request->prompt));
}

static json_t *with_generation(json_t *body, const tk_generation_options *generation)
{
    json_t *stops = json_array(), *biases = json_object();
    for (int i = 0; i < generation->n_stops; i++) stops = tk_with_item(stops, json_string(generation->stops[i]));
    for (int i = 0; i < generation->n_biases; i++) {
        const tk_logit_bias *bias = &generation->biases[i];
        char id[16];
        snprintf(id, sizeof id, "%d", bias->token);
        biases = tk_with(biases, id, isinf(bias->bias) ? json_false() : json_real(bias->bias));
    }
    body = tk_with_sampling(body, &generation->sampling);
    body = tk_with(tk_with(body, "stop", stops), "logit_bias", biases);
    if (generation->max_tokens >= 0) body = tk_with(body, "max_tokens", json_integer(generation->max_tokens));
    return generation->ignore_eos ? tk_with(body, "ignore_eos", json_true()) : body;
}

json_t *tk_translation_request(tk_translation *translation)
{
    const tk_api_request *request = &translation->completion->request;
    translation->start_ns = tk_now_ns();
    json_t *body = json_pack("{s:s, s:b, s:b}", "model", translation->completion->service->model_name, "stream",
                             request->stream, "cache_prompt", !request->no_cache);
    if (request->stream) body = tk_with(body, "stream_options", json_pack("{s:b}", "include_usage", true));
    body = with_generation(body, &request->generation);
    return request->chat.messages ? with_chat(body, &request->chat) : with_prompt(body, request);
}

/* Returns whether there was any text. */
static bool append_field(tk_buffer *text, const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (json_string_length(value) == 0) return false;
    tk_buffer_append(text, json_string_value(value), json_string_length(value));
    return true;
}

static bool keep_first(json_t *call, const char *key, json_t *value)
{
    return json_string_length(value) == 0 || json_object_get(call, key) || json_object_set(call, key, value) == 0;
}

/* The call that a piece continues, or NULL. A stream's pieces share an index, but servers start that at 0 or 1, leave
 * it out, or give every call the same. */
static json_t *find_call(const tk_translation *self, const json_t *piece)
{
    const json_t *index = json_object_get(piece, "index"), *id = json_object_get(piece, "id");
    const bool has_name = json_string_length(json_object_get(json_object_get(piece, "function"), "name")) > 0;
    for (size_t i = json_array_size(self->calls); self->completion->request.stream && i-- > 0;) {
        json_t *call = json_array_get(self->calls, i);
        if (json_is_integer(index) && !json_equal(index, json_object_get(call, "index"))) continue;
        if (!has_name || !json_object_get(call, "name")) return call;
        const json_t *known_id = json_object_get(call, "id");
        const bool same = known_id && json_string_length(id) > 0 ? json_equal(id, known_id) : json_is_integer(index);
        return same ? call : NULL;
    }
    return NULL;
}

static tk_status take_call(tk_translation *self, const json_t *piece, tk_error *err)
{
    json_t *call = find_call(self, piece);
    if (!call) {
        if (json_array_size(self->calls) == MAX_CALLS)
            return tk_fail(err, TK_LIMIT, "its reply is over the limit of %d tool calls", MAX_CALLS);
        if (!self->calls) self->calls = json_array();
        call = json_pack("{s:O*, s:[]}", "index", json_object_get(piece, "index"), "arguments");
        if (json_array_append_new(self->calls, call) != 0) return tk_fail_memory(err, "reading a reply");
    }
    const json_t *function = json_object_get(piece, "function");
    json_t *arguments = json_object_get(function, "arguments");
    const bool kept = keep_first(call, "id", json_object_get(piece, "id")) &&
                      keep_first(call, "name", json_object_get(function, "name")) &&
                      (!arguments || json_is_null(arguments) ||
                       json_array_append(json_object_get(call, "arguments"), arguments) == 0);
    return kept ? TK_OK : tk_fail_memory(err, "reading a reply");
}

tk_status tk_translation_take(tk_translation *translation, const json_t *reply, tk_error *err)
{
    tk_completion *completion = translation->completion;
    const json_t *choice = json_array_get(json_object_get(reply, "choices"), 0);
    const json_t *message = json_object_get(choice, json_object_get(choice, "delta") ? "delta" : "message");
    const json_t *calls = json_object_get(message, "tool_calls");
    bool news = append_field(&completion->reasoning, message, "reasoning_content") ||
                append_field(&completion->reasoning, message, "reasoning"); /* Ollama's word */
    news |=
        append_field(&completion->content, message, "content") || append_field(&completion->content, choice, "text");
    for (size_t i = 0; i < json_array_size(calls); i++) TK_TRY(take_call(translation, json_array_get(calls, i), err));
    if ((news || json_array_size(calls) > 0) && completion->n_tokens++ == 0)
        translation->reply.first_token_ms = (double)(tk_now_ns() - translation->start_ns) / 1e6;
    return completion->content.failed || completion->reasoning.failed ? tk_fail_memory(err, "reading a reply") : TK_OK;
}

static bool give_call(tk_completion *completion, const json_t *call, bool cut)
{
    const json_t *name = json_object_get(call, "name"), *id = json_object_get(call, "id");
    const json_t *pieces = json_object_get(call, "arguments");
    tk_buffer text = {0};
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        json_t *piece = json_array_get(pieces, i);
        if (json_is_string(piece))
            tk_buffer_append(&text, json_string_value(piece), json_string_length(piece));
        else
            tk_write_json(&text, json_incref(piece));
    }
    if (text.size == 0 && !cut) tk_buffer_append_text(&text, "{}");
    json_t *arguments;
    bool stored = tk_json_parse(text.data, text.size, &arguments, &(tk_error){0}) != TK_NO_MEMORY && !text.failed;
    if (name && json_is_object(arguments)) { /* one that was cut off is never passed on as whole */
        char own_id[48];
        snprintf(own_id, sizeof own_id, "call_%s%d", completion->id, completion->n_calls);
        json_t *whole = json_pack("{s:i, s:s, s:O, s:o}", "index", completion->n_calls++, "id",
                                  id ? json_string_value(id) : own_id, "name", name, "arguments", tk_text_value(&text));
        stored = json_array_append_new(completion->calls, whole) == 0;
    }
    json_decref(arguments);
    tk_buffer_free(&text);
    return stored;
}

bool tk_translation_finish(tk_translation *translation, const tk_report *report)
{
    tk_completion *completion = translation->completion;
    for (size_t i = 0; i < json_array_size(translation->calls); i++)
        if (!give_call(completion, json_array_get(translation->calls, i), report->cut)) return false;
    if (report->prompt_tokens >= 0) completion->prompt_tokens = report->prompt_tokens;

    tk_reply *reply = &translation->reply;
    reply->text = "";
    reply->n_tokens = report->output_tokens >= 0 ? report->output_tokens : completion->n_tokens;
    reply->prompt_tokens = completion->prompt_tokens;
    reply->cached_tokens = TK_MIN(TK_MAX(report->cached_tokens, 0), reply->prompt_tokens);
    reply->finish = report->cut ? TK_FINISH_MAX_TOKENS : TK_FINISH_END_OF_TURN;
    reply->total_ms = (double)(tk_now_ns() - translation->start_ns) / 1e6;
    if (!completion->request.stream && report->decode_ms < reply->total_ms)
        reply->first_token_ms = reply->total_ms - report->decode_ms;
    completion->reply = reply;
    return true;
}

void tk_translation_free(tk_translation *translation)
{
    json_decref(translation->calls);
}
