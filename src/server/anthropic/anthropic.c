/* Anthropic's API: messages, and counting their tokens. */
#include <string.h>

#include "file/json_value.h"
#include "image/data_url.h"
#include "server/request/agents.h"
#include "server/request/conversation.h"
#include "server/request/reasoning.h"
#include "server/respond.h"
#include "server/values.h"

/* Some clients drop thinking that has no signature. Nothing checks it. */
#define SIGNATURE "unsigned"

static const tk_unsupported unsupported[] = {
    {"mcp_servers", NULL},
    {"container", NULL},
    {0},
};

static void read_content(tk_conversation *chat, const tk_fields *holder, const char *name);

static void read_document(tk_conversation *chat, const tk_fields *block)
{
    const tk_fields source = tk_field_object(block, "source");
    const json_t *type = tk_field(&source, "type");
    tk_conversation_text(chat, tk_field_text(block, "title"));
    if (tk_value_says(type, "text"))
        tk_conversation_text(chat, tk_field_text(&source, "data"));
    else if (tk_value_says(type, "content"))
        read_content(chat, &source, "content");
    else
        tk_conversation_unreadable(chat, &source, "type", json_string_value(type));
}

static void read_image(tk_conversation *chat, const tk_fields *block)
{
    const tk_fields source = tk_field_require(block, "source") ? tk_field_object(block, "source") : *block;
    const char *type = tk_field_needed_word(&source, "type");
    const bool is_link = !strcmp(type, "url");
    if (!is_link && strcmp(type, "base64") != 0) {
        tk_conversation_unreadable(chat, &source, "type", type);
        return;
    }
    const char *text = tk_field_needed_word(&source, is_link ? "url" : "data");
    tk_conversation_image(chat, (is_link ? tk_image_part : tk_image_part_of_base64)(text, strlen(text)));
}

static void read_result(tk_conversation *chat, const tk_fields *block)
{
    bool is_error = false;
    tk_field_bool(block, "is_error", &is_error);
    tk_conversation_result(chat, tk_field_needed_word(block, "tool_use_id"), NULL);
    if (is_error) tk_conversation_note(chat, "Error:");
    read_content(chat, block, "content");
    tk_conversation_turn(chat, TK_USER);
}

/* Thinking that only Anthropic can read, and the work of hosted tools. */
static bool is_skipped(const char *type)
{
    return !strcmp(type, "redacted_thinking") || strstr(type, "_tool_use") || strstr(type, "_tool_result");
}

static void read_block(tk_conversation *chat, const tk_fields *block)
{
    const char *type = tk_field_needed_word(block, "type");
    if (!strcmp(type, "text")) {
        tk_field_require(block, "text");
        tk_conversation_text(chat, tk_field_text(block, "text"));
    } else if (!strcmp(type, "image") && chat->request->takes_images) {
        read_image(chat, block);
    } else if (!strcmp(type, "thinking")) {
        tk_conversation_reasoning(chat, tk_field_text(block, "thinking"));
    } else if (!strcmp(type, "tool_use")) {
        const char *id = tk_field_needed_word(block, "id"), *name = tk_field_needed_word(block, "name");
        tk_conversation_call(chat, id, name, tk_field_object(block, "input").object);
    } else if (!strcmp(type, "tool_result")) {
        read_result(chat, block);
    } else if (!strcmp(type, "tool_reference")) {
        tk_conversation_text(chat, tk_field_text(block, "tool_name"));
    } else if (!strcmp(type, "document")) {
        read_document(chat, block);
    } else if (!strcmp(type, "search_result")) {
        tk_conversation_text(chat, tk_field_text(block, "title"));
        tk_conversation_text(chat, tk_field_text(block, "source"));
        read_content(chat, block, "content");
    } else if (!is_skipped(type)) {
        tk_conversation_unreadable(chat, block, "type", type);
    }
}

static void read_content(tk_conversation *chat, const tk_fields *holder, const char *name)
{
    if (json_is_string(tk_field(holder, name))) {
        tk_conversation_text(chat, tk_field(holder, name));
        return;
    }
    for (tk_field_items blocks = {.holder = holder, .name = name}; tk_field_next(&blocks);)
        read_block(chat, &blocks.item);
}

static void read_messages(tk_conversation *chat, const tk_fields *body)
{
    tk_conversation_turn(chat, TK_SYSTEM);
    if (!tk_value_says(tk_field(body, "system"), "")) read_content(chat, body, "system");
    tk_field_require(body, "messages");
    if (json_array_size(tk_field_array(body, "messages")) == 0) tk_field_refuse(body, "messages", "is empty");
    for (tk_field_items messages = {.holder = body, .name = "messages"}; tk_field_next(&messages);) {
        const tk_fields *message = &messages.item;
        if (!tk_field_require(message, "role") || !tk_field_require(message, "content")) return;
        const int role = tk_field_choice(message, "role", (const char *const[]){"system", "user", "assistant", NULL});
        if (role < 0) return;
        tk_conversation_turn(chat, (tk_speaker)role);
        read_content(chat, message, "content");
    }
}

static void read_tools(tk_conversation *chat, const tk_fields *body)
{
    const tk_fields choice = tk_field_object(body, "tool_choice");
    const int kind = tk_field_choice(&choice, "type", (const char *const[]){"auto", "none", "any", "tool", NULL});
    bool names_hosted = false;
    for (tk_field_items tools = {.holder = body, .name = "tools"}; tk_field_next(&tools);) {
        const char *type = tk_field_word(&tools.item, "type");
        if (type && strcmp(type, "custom") != 0) {
            tk_skip_hosted_tool(chat->request, type);
            names_hosted |= json_equal(tk_field(&tools.item, "name"), tk_field(&choice, "name"));
        } else {
            tk_conversation_tool(chat, tk_field_needed_word(&tools.item, "name"), &tools.item, "input_schema");
        }
    }
    if ((kind == 3 && names_hosted) || (kind == 2 && chat->request->skipped_tools && !chat->tools))
        tk_field_unsupported(body, "tool_choice", "demands a hosted tool, which troika cannot run");
    if (kind == 1 || kind == 2) tk_conversation_choose(chat, kind == 1 ? "none" : "required");
    if (kind == 3) tk_conversation_choose_tool(chat, tk_field_needed_word(&choice, "name"));
    tk_field_bool(&choice, "disable_parallel_tool_use", &chat->request->chat.single_call);
}

/* Thinking is off unless it is asked for: clients that do not ask take the first block for the text. */
static void read_thinking(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_turn_request *chat = &request->chat;
    const tk_fields thinking = tk_field_object(body, "thinking"), output = tk_field_object(body, "output_config");
    tk_read_reasoning_effort(&output, "effort", chat);
    tk_read_reasoning(served, body, request);
    if (thinking.object)
        tk_field_needed_word(&thinking, "type");
    else if (tk_dialect_reasons(served->dialect))
        chat->reasoning_budget = 0;
}

static void read_format(tk_conversation *chat, const tk_fields *body)
{
    const tk_fields output = tk_field_object(body, "output_config");
    tk_fields format = tk_field_object(&output, "format");
    if (!format.object) format = tk_field_object(body, "output_format"); /* its name while in beta */
    if (format.object && tk_field_require(&format, "schema"))
        tk_conversation_demand_json(chat, tk_field_object(&format, "schema").object);
}

static void read_request(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_conversation chat = {.request = request, .fault = body->fault};
    tk_fields_refuse_unsupported(body, unsupported);
    read_messages(&chat, body);
    read_tools(&chat, body);
    read_format(&chat, body);
    tk_conversation_finish(&chat);
    read_thinking(served, body, request);
    tk_read_generation(served, body, request);
    tk_read_stops(body, "stop_sequences", request);
    request->chat.continues = true;
    tk_stream_long_calls(request);
}

static json_t *usage(int prompt_tokens, int cached_tokens, int output_tokens)
{
    return json_pack("{s:i, s:i, s:i, s:i}", "input_tokens", prompt_tokens - cached_tokens,
                     "cache_creation_input_tokens", 0, "cache_read_input_tokens", cached_tokens, "output_tokens",
                     output_tokens);
}

static json_t *final_usage(const tk_reply *reply)
{
    return usage(reply->prompt_tokens, reply->cached_tokens, reply->n_tokens);
}

static const char *stop_reason(const tk_completion *completion)
{
    const char *reason = tk_completion_finish_reason(completion);
    if (!strcmp(reason, "tool_calls")) return "tool_use";
    if (!strcmp(reason, "stop"))
        return completion->reply->finish == TK_FINISH_STOP_STRING ? "stop_sequence" : "end_turn";
    return completion->reply->finish == TK_FINISH_CONTEXT_FULL ? "model_context_window_exceeded" : "max_tokens";
}

static json_t *with_ending(json_t *object, const tk_completion *completion)
{
    object = tk_with(object, "stop_reason", json_string(stop_reason(completion)));
    return tk_with(object, "stop_sequence", json_pack("s?", tk_completion_stop_string(completion)));
}

static json_t *message(const tk_completion *completion, json_t *content, json_t *counts)
{
    return json_pack("{s:s+, s:s, s:s, s:s, s:o, s:n, s:n, s:o}", "id", "msg_", completion->id, "type", "message",
                     "role", "assistant", "model", completion->served->stored.name, "content", content, "stop_reason",
                     "stop_sequence", "usage", counts);
}

/* Empty until the block has ended. */
static json_t *content_block(const tk_reply_block *block)
{
    if (block->kind == TK_PARSED_CONTENT)
        return json_pack("{s:s, s:o}", "type", "text", "text", tk_text_value(&block->text));
    if (block->kind == TK_PARSED_REASONING)
        return json_pack("{s:s, s:o, s:s}", "type", "thinking", "thinking", tk_text_value(&block->text), "signature",
                         block->ended ? SIGNATURE : "");
    return json_pack("{s:s, s:O, s:O, s:o}", "type", "tool_use", "id", json_object_get(block->call, "id"), "name",
                     json_object_get(block->call, "name"), "input",
                     block->ended ? tk_parsed_value(block->text.data, block->text.size) : json_object());
}

static json_t *whole_message(tk_completion *completion)
{
    json_t *content = tk_completion_sort_blocks(completion, NULL) ? json_array() : NULL;
    for (size_t i = 0; i < completion->blocks.count; i++)
        content = tk_with_item(content, content_block(&completion->blocks.items[i]));
    return with_ending(message(completion, content, final_usage(completion->reply)), completion);
}

typedef struct {
    const tk_completion *completion;
    tk_buffer *out;
} stream;

/* `key` is NULL for an event with nothing but the index. */
static void write_block_event(const stream *self, const char *type, const char *key, json_t *value)
{
    json_t *event = json_pack("{s:s, s:I}", "type", type, "index", (json_int_t)self->completion->blocks.count - 1);
    tk_write_typed_event(self->out, key ? tk_with(event, key, value) : event);
}

static void start_block(void *self, const tk_reply_block *block)
{
    write_block_event(self, "content_block_start", "content_block", content_block(block));
}

static void extend_block(void *self, const tk_reply_block *block, const char *text, size_t size_bytes)
{
    static const char *const names[][2] = {
        [TK_PARSED_REASONING] = {"thinking_delta", "thinking"},
        [TK_PARSED_CONTENT] = {"text_delta", "text"},
        [TK_PARSED_CALL] = {"input_json_delta", "partial_json"},
    };
    write_block_event(self, "content_block_delta", "delta",
                      json_pack("{s:s, s:s%}", "type", names[block->kind][0], names[block->kind][1], text, size_bytes));
}

static void end_block(void *self, const tk_reply_block *block)
{
    if (block->kind == TK_PARSED_REASONING)
        write_block_event(self, "content_block_delta", "delta",
                          json_pack("{s:s, s:s}", "type", "signature_delta", "signature", SIGNATURE));
    write_block_event(self, "content_block_stop", NULL, NULL);
}

static void start_stream(tk_completion *completion, tk_buffer *out)
{
    if (completion->n_events++ > 0) return;
    json_t *empty = message(completion, json_array(), usage(completion->prompt_tokens, completion->cached_tokens, 0));
    tk_write_typed_event(out, json_pack("{s:s, s:o}", "type", "message_start", "message", empty));
}

static void stream_message(tk_completion *completion, tk_buffer *out)
{
    start_stream(completion, out);
    const tk_block_writer writer = {start_block, extend_block, end_block, &(stream){completion, out}};
    out->failed |= !tk_completion_sort_blocks(completion, &writer);
    if (!completion->reply) return;
    tk_write_typed_event(out,
                         json_pack("{s:s, s:o, s:o}", "type", "message_delta", "delta",
                                   with_ending(json_object(), completion), "usage", final_usage(completion->reply)));
    tk_write_typed_event(out, json_pack("{s:s}", "type", "message_stop"));
}

static void ping(tk_completion *completion, tk_buffer *out)
{
    start_stream(completion, out);
    tk_write_typed_event(out, json_pack("{s:s}", "type", "ping"));
}

static const char *error_type(int http_status)
{
    switch (http_status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return http_status < 500 ? "invalid_request_error" : "api_error";
    }
}

static json_t *describe_fault(const tk_fault *fault)
{
    /* Agents shorten their history when they meet these words. */
    const char *start = strcmp(fault->code, "context_length_exceeded") == 0 ? "prompt is too long: " : "";
    return json_pack("{s:s, s:{s:s, s:s+}}", "type", "error", "error", "type", error_type(fault->http_status),
                     "message", start, fault->error.message);
}

static void fail(tk_completion *completion, const tk_fault *fault, tk_buffer *out)
{
    (void)completion;
    tk_write_typed_event(out, describe_fault(fault));
}

static const tk_text_endpoint messages_endpoint = {.read = read_request,
                                                   .whole = whole_message,
                                                   .stream_type = TK_EVENT_STREAM,
                                                   .stream = stream_message,
                                                   .keep_alive = ping,
                                                   .fail = fail};

static json_t *count_tokens(const tk_served_model *served, const tk_fields *body)
{
    return json_pack("{s:i}", "input_tokens", tk_count_prompt_tokens(served, &messages_endpoint, body));
}

static const tk_api_route routes[] = {
    {"POST", "/v1/messages", .text = &messages_endpoint},
    {"POST", "/v1/messages/count_tokens", .json = count_tokens},
    {0},
};

const tk_http_api tk_anthropic_api = {routes, describe_fault, .prefix = "/v1/messages", .header = "Anthropic-Version"};
