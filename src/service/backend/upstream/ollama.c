/* Ollama, through its own API. Its OpenAI-style one drops the oldest messages of a long chat in silence, and ignores
 * top_k, min_p and the other options that only Ollama's has. */
#include <string.h>

#include "base/buffer.h"
#include "file/json.h"
#include "file/json_value.h"
#include "image/data_url.h"
#include "service/backend/needs.h"
#include "service/backend/upstream/wire.h"

enum {
    FIRST_WITH_TRUNCATE = TK_SERVER_VERSION(0, 12, 6),
    ALWAYS_FITS_TOKENS = 1800, /* its default context was 2,048, and the router's count may be a tenth too low */
};

/* Ollama's content is one string, and its images are a list of their own. */
static json_t *content_of(const json_t *message)
{
    json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) return json_incref(content);
    tk_buffer text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_object_get(json_array_get(content, i), "text");
        if (json_string_length(part) == 0) continue;
        if (text.size > 0) tk_buffer_append_text(&text, "\n");
        tk_buffer_append(&text, json_string_value(part), json_string_length(part));
    }
    json_t *joined = text.failed ? NULL : json_stringn(tk_buffer_text(&text), text.size);
    tk_buffer_free(&text);
    return joined;
}

/* They are data URLs by now, and Ollama takes the bare base64. */
static bool add_images(json_t *images, const json_t *message)
{
    const json_t *parts = json_object_get(message, "content");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *url = json_string_value(tk_image_part_url(json_array_get(parts, i)));
        const char *comma = url ? strchr(url, ',') : NULL;
        if (comma && json_array_append_new(images, json_string(comma + 1)) != 0) return false;
    }
    return true;
}

/* Its arguments are an object, where OpenAI's are the text of one. */
static json_t *call_of(const json_t *call)
{
    const json_t *function = json_object_get(call, "function");
    json_t *arguments = json_object_get(function, "arguments"), *parsed = NULL;
    if (json_is_string(arguments))
        tk_json_parse(json_string_value(arguments), json_string_length(arguments), &parsed, &(tk_error){0});
    if (parsed) arguments = parsed;
    json_t *value =
        json_pack("{s:O*, s:{s:O*, s:O*}}", "id", json_object_get(call, "id"), "function", "name",
                  json_object_get(function, "name"), "arguments", json_is_object(arguments) ? arguments : NULL);
    json_decref(parsed);
    return value;
}

/* Templates name the tool that a result is from, and OpenAI's messages give only the call's id. */
static json_t *message_of(const json_t *message, json_t *names_by_id)
{
    const json_t *role = json_object_get(message, "role"), *calls = json_object_get(message, "tool_calls");
    json_t *own_calls = json_array(), *images = json_array();
    bool stored = add_images(images, message);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        const char *id = json_string_value(json_object_get(call, "id"));
        json_t *name = json_object_get(json_object_get(call, "function"), "name");
        stored &= json_array_append_new(own_calls, call_of(call)) == 0;
        stored &= !id || !name || json_object_set(names_by_id, id, name) == 0;
    }
    const char *answered_id = json_string_value(json_object_get(message, "tool_call_id"));
    json_t *tool_name = answered_id ? json_object_get(names_by_id, answered_id) : NULL;
    /* clang-format off */
    json_t *value = !stored ? NULL : json_pack("{s:s?, s:o, s:O*, s:s*, s:O*, s:s*, s:O*}",
        "role", tk_value_says(role, "developer") ? "system" : json_string_value(role),
        "content", content_of(message),
        "images", json_array_size(images) > 0 ? images : NULL,
        "thinking", json_string_value(json_object_get(message, "reasoning_content")),
        "tool_calls", json_array_size(own_calls) > 0 ? own_calls : NULL,
        "tool_call_id", answered_id,
        "tool_name", tool_name || !tk_value_says(role, "tool") ? tool_name : json_object_get(message, "name"));
    /* clang-format on */
    json_decref(own_calls);
    json_decref(images);
    return value;
}

static json_t *messages_of(const json_t *messages)
{
    json_t *list = json_array(), *names_by_id = json_object();
    for (size_t i = 0; list && i < json_array_size(messages); i++)
        if (json_array_append_new(list, message_of(json_array_get(messages, i), names_by_id)) != 0) {
            json_decref(list);
            list = NULL;
        }
    json_decref(names_by_id);
    return list;
}

static json_t *with_format(json_t *body, const tk_reply_request *request)
{
    const json_t *format = request->chat.response_format, *schema = request->schema;
    if (!schema) schema = json_object_get(json_object_get(format, "json_schema"), "schema");
    if (!schema) schema = json_object_get(format, "schema");
    return tk_wire_add(body, json_is_object(schema) ? json_pack("{s:O}", "format", schema)
                                                    : json_pack("{s:s}", "format", "json"));
}

/* Ollama refuses to let a model think that cannot, and has only three words for the effort that all versions know. */
static json_t *with_thinking(json_t *body, const tk_outgoing *out)
{
    const tk_turn_request *chat = &out->request->reply.chat;
    const char *effort = chat->reasoning_effort;
    if (chat->reasoning_budget == 0) return tk_wire_add(body, json_pack("{s:b}", "think", false));
    if (!effort || !tk_dialect_reasons(out->context->dialect)) return body;
    if (!strcmp(effort, "minimal")) effort = "low";
    if (strcmp(effort, "low") != 0 && strcmp(effort, "medium") != 0) effort = "high";
    return tk_wire_add(body, json_pack("{s:s}", "think", effort));
}

static tk_status write_request(const tk_outgoing *out, const char **path, json_t **body, tk_error *err)
{
    const tk_reply_request *request = &out->request->reply;
    const tk_turn_request *chat = &request->chat;
    *body = NULL;
    if (out->version > 0 && out->version < FIRST_WITH_TRUNCATE && out->prompt_tokens > ALWAYS_FITS_TOKENS)
        return tk_fail(err, TK_UNSUPPORTED, "Ollama before 0.12.6 may drop part of a prompt this long; upgrade it");

    const int max_tokens = request->generation.max_tokens;
    json_t *options = tk_wire_add(tk_wire_sampling(&request->generation),
                                  json_pack("{s:i}", "num_predict", max_tokens < 0 ? -1 : max_tokens));
    /* An empty list would replace the model's own stop strings, which may be what ends its turn. */
    if (request->generation.n_stops == 0) json_object_del(options, "stop");
    *body = json_pack("{s:s, s:b, s:b, s:b, s:o}", "model", out->spec->model, "stream", out->request->is_streamed,
                      "truncate", false, "shift", false, "options", options);
    *path = chat->messages ? "/api/chat" : "/api/generate";
    if (chat->messages)
        *body = tk_wire_add(with_thinking(*body, out), json_pack("{s:o, s:O*}", "messages", messages_of(chat->messages),
                                                                 "tools", tk_offers_tools(chat) ? chat->tools : NULL));
    else
        *body = tk_wire_add(*body, json_pack("{s:s%, s:b, s:b}", "prompt", request->text, request->text_bytes, "raw",
                                             true, "think", false));
    if (tk_needs_format(request)) *body = with_format(*body, request);
    return *body ? TK_OK : tk_fail_memory(err, "calling an upstream");
}

/* A reply that is done has no reason if the connection to the model's process was lost. */
static tk_chunk read_reply(const json_t *reply, int prompt_tokens, tk_report *report)
{
    (void)prompt_tokens;
    const json_t *message = json_object_get(reply, "message"), *response = json_object_get(reply, "response");
    const char *reason = json_string_value(json_object_get(reply, "done_reason"));
    const bool is_done = json_is_true(json_object_get(reply, "done"));
    tk_wire_read_count(reply, "prompt_eval_count", &report->prompt_tokens);
    tk_wire_read_count(reply, "eval_count", &report->output_tokens);
    tk_wire_read_time(reply, "prompt_eval_duration", 1e-6, &report->prefill_ms);
    tk_wire_read_time(reply, "eval_duration", 1e-6, &report->decode_ms);
    return (tk_chunk){
        .is_completion = json_is_object(message) || json_is_string(response),
        .reasoning = json_object_get(message ? message : reply, "thinking"),
        .text = message ? json_object_get(message, "content") : response,
        .calls = json_object_get(message, "tool_calls"),
        .bad_ending = is_done ? tk_wire_read_ending(reason && *reason ? reason : "none", report) : NULL,
    };
}

static const tk_wire wire = {"/api/version", .continues = true, .sends_lines = true, .write = write_request,
                             .read = read_reply};

const tk_backend_kind tk_ollama_kind = {
    .name = "ollama",
    .ops = &tk_upstream_ops,
    .wire = &wire,
    .keys = TK_UPSTREAM_KEYS,
    .needs_model = true,
    .conversations = 1,
};
