/* OpenAI's Responses API, without its store: the replies. */
#include "server/responses/responses.h"

#include <string.h>

#include "server/openai/openai.h"
#include "server/respond.h"
#include "server/values.h"

static const json_t *origin_of(const tk_completion *completion, const tk_reply_block *block)
{
    return json_object_get(completion->request.tool_origins, json_string_value(json_object_get(block->call, "name")));
}

static bool is_custom(const tk_completion *completion, const tk_reply_block *block)
{
    return json_is_true(json_object_get(origin_of(completion, block), "custom"));
}

static bool is_cut(const tk_completion *completion)
{
    return completion->reply && !strcmp(tk_completion_finish_reason(completion), "length");
}

static json_int_t index_of(const tk_completion *completion, const tk_reply_block *block)
{
    return block - completion->blocks.items;
}

static json_t *item_id(const tk_completion *completion, const tk_reply_block *block)
{
    const char *prefix = block->kind == TK_PARSED_REASONING ? "rs"
                         : block->kind == TK_PARSED_CONTENT ? "msg"
                         : is_custom(completion, block)     ? "ctc"
                                                            : "fc";
    return json_sprintf("%s_%s%02lld", prefix, completion->id, (long long)index_of(completion, block));
}

static json_t *text_part(const tk_reply_block *block)
{
    if (block->kind == TK_PARSED_REASONING)
        return json_pack("{s:s, s:o}", "type", "reasoning_text", "text", tk_text_value(&block->text));
    return json_pack("{s:s, s:o, s:[], s:[]}", "type", "output_text", "text", tk_text_value(&block->text),
                     "annotations", "logprobs");
}

/* Empty until the call is whole. */
static json_t *custom_input(const tk_reply_block *block)
{
    json_t *arguments = block->ended ? tk_parsed_value(block->text.data, block->text.size) : json_object();
    json_t *input = json_object_get(arguments, "input");
    input = json_is_string(input) ? json_incref(input) : arguments ? json_string("") : NULL;
    json_decref(arguments);
    return input;
}

static json_t *call_item(const tk_completion *completion, const tk_reply_block *block)
{
    const json_t *origin = origin_of(completion, block);
    const bool custom = is_custom(completion, block);
    return json_pack("{s:s, s:O, s:O, s:O*, s:o}", "type", custom ? "custom_tool_call" : "function_call", "call_id",
                     json_object_get(block->call, "id"), "name", json_object_get(origin ? origin : block->call, "name"),
                     "namespace", json_object_get(origin, "namespace"), custom ? "input" : "arguments",
                     custom ? custom_input(block) : tk_text_value(&block->text));
}

/* `begun` is false for an item as it is announced. */
static json_t *item(const tk_completion *completion, const tk_reply_block *block, bool begun)
{
    json_t *value;
    if (block->kind == TK_PARSED_CALL) {
        value = call_item(completion, block);
    } else {
        value = block->kind == TK_PARSED_REASONING ? json_pack("{s:s, s:[]}", "type", "reasoning", "summary")
                                                   : json_pack("{s:s, s:s}", "type", "message", "role", "assistant");
        value = tk_with(value, "content", begun ? json_pack("[o]", text_part(block)) : json_array());
    }
    const char *status = !begun ? "in_progress" : block->ended && !block->cut ? "completed" : "incomplete";
    return tk_with(tk_with(value, "id", item_id(completion, block)), "status", json_string(status));
}

static json_t *output(const tk_completion *completion)
{
    json_t *items = json_array();
    for (size_t i = 0; i < completion->blocks.count; i++)
        items = tk_with_item(items, item(completion, &completion->blocks.items[i], true));
    return items;
}

static json_t *usage(const tk_completion *completion)
{
    const tk_reply *reply = completion->reply;
    /* clang-format off */
    return json_pack("{s:i, s:{s:i, s:i}, s:i, s:{s:i}, s:i}",
                     "input_tokens", reply->prompt_tokens,
                     "input_tokens_details", "cached_tokens", reply->cached_tokens, "cache_write_tokens", 0,
                     "output_tokens", reply->n_tokens,
                     "output_tokens_details", "reasoning_tokens", completion->reasoning_tokens,
                     "total_tokens", reply->prompt_tokens + reply->n_tokens);
    /* clang-format on */
}

/* Takes over the items. */
static json_t *response(const tk_completion *completion, const char *status, json_t *items)
{
    static const char *const echoed[] = {"instructions",
                                         "max_output_tokens",
                                         "metadata",
                                         "reasoning",
                                         "temperature",
                                         "text",
                                         "tool_choice",
                                         "tools",
                                         "top_p",
                                         "user",
                                         NULL};
    /* clang-format off */
    json_t *value = json_pack("{s:s+, s:s, s:I, s:s, s:s, s:o, s:n, s:n, s:n, s:b, s:b, s:s, s:[]}",
                              "id", "resp_", completion->id,
                              "object", "response",
                              "created_at", (json_int_t)completion->created_s,
                              "model", completion->served->stored.name,
                              "status", status,
                              "output", items,
                              "error", "incomplete_details", "usage",
                              "store", false,
                              "parallel_tool_calls", !completion->request.chat.single_call,
                              "tool_choice", "auto",
                              "tools");
    /* clang-format on */
    for (const char *const *name = echoed; *name; name++) {
        json_t *given = json_object_get(completion->request.body, *name);
        if (given && !json_is_null(given)) value = tk_with(value, *name, json_incref(given));
    }
    return value;
}

static json_t *final_response(const tk_completion *completion)
{
    json_t *value = response(completion, is_cut(completion) ? "incomplete" : "completed", output(completion));
    if (is_cut(completion))
        value = tk_with(value, "incomplete_details", json_pack("{s:s}", "reason", "max_output_tokens"));
    return tk_with(value, "usage", usage(completion));
}

static json_t *whole_response(tk_completion *completion)
{
    return tk_completion_sort_blocks(completion, NULL) ? final_response(completion) : NULL;
}

typedef struct {
    tk_completion *completion;
    tk_buffer *out;
} stream;

/* The type is "response." and the two words. */
static void write_event(const stream *self, const char *subject, const char *verb, json_t *event)
{
    event = tk_with(event, "type", json_pack("s++", "response.", subject, verb));
    tk_write_typed_event(self->out, tk_with(event, "sequence_number", json_integer(self->completion->n_events++)));
}

static void write_state(const stream *self, const char *state, json_t *value)
{
    write_event(self, state, "", json_pack("{s:o}", "response", value));
}

static void write_item(const stream *self, const tk_reply_block *block, const char *verb)
{
    write_event(self, "output_item", verb,
                json_pack("{s:I, s:o}", "output_index", index_of(self->completion, block), "item",
                          item(self->completion, block, block->ended)));
}

/* An event within an item. */
static void write_part(const stream *self, const tk_reply_block *block, const char *subject, const char *verb,
                       const char *key, json_t *value)
{
    json_t *event = json_pack("{s:o, s:I, s:o}", "item_id", item_id(self->completion, block), "output_index",
                              index_of(self->completion, block), key, value);
    if (block->kind != TK_PARSED_CALL) event = tk_with(event, "content_index", json_integer(0));
    if (!strcmp(subject, "output_text")) event = tk_with(event, "logprobs", json_array());
    write_event(self, subject, verb, event);
}

static const char *const subjects[] = {
    [TK_PARSED_REASONING] = "reasoning_text",
    [TK_PARSED_CONTENT] = "output_text",
    [TK_PARSED_CALL] = "function_call_arguments",
};

static void start_item(void *self, const tk_reply_block *block)
{
    write_item(self, block, ".added");
    if (block->kind != TK_PARSED_CALL) write_part(self, block, "content_part", ".added", "part", text_part(block));
}

static void extend_item(void *context, const tk_reply_block *block, const char *text, size_t size_bytes)
{
    const stream *self = context;
    if (!is_custom(self->completion, block))
        write_part(self, block, subjects[block->kind], ".delta", "delta", json_stringn(text, size_bytes));
}

static void end_item(void *context, const tk_reply_block *block)
{
    const stream *self = context;
    const bool is_call = block->kind == TK_PARSED_CALL;
    if (is_custom(self->completion, block)) {
        write_part(self, block, "custom_tool_call_input", ".delta", "delta", custom_input(block));
        write_part(self, block, "custom_tool_call_input", ".done", "input", custom_input(block));
    } else {
        write_part(self, block, subjects[block->kind], ".done", is_call ? "arguments" : "text",
                   tk_text_value(&block->text));
    }
    if (!is_call) write_part(self, block, "content_part", ".done", "part", text_part(block));
    write_item(self, block, ".done");
}

/* Also keeps a stream alive: Codex times the wait for an event, and a comment is none. */
static void write_progress(tk_completion *completion, tk_buffer *out)
{
    const stream self = {completion, out};
    if (completion->n_events == 0) write_state(&self, "created", response(completion, "in_progress", json_array()));
    write_state(&self, "in_progress", response(completion, "in_progress", json_array()));
}

static void stream_response(tk_completion *completion, tk_buffer *out)
{
    stream self = {completion, out};
    if (completion->n_events == 0) write_progress(completion, out);
    out->failed |= !tk_completion_sort_blocks(completion, &(tk_block_writer){start_item, extend_item, end_item, &self});
    if (completion->reply)
        write_state(&self, is_cut(completion) ? "incomplete" : "completed", final_response(completion));
}

static void fail(tk_completion *completion, const tk_fault *fault, tk_buffer *out)
{
    if (completion->n_events == 0) write_progress(completion, out);
    const char *code = fault->http_status < 500 ? fault->code : "server_error";
    json_t *error = json_pack("{s:s, s:s}", "code", code, "message", fault->error.message);
    write_state(&(stream){completion, out}, "failed",
                tk_with(response(completion, "failed", output(completion)), "error", error));
}

static const tk_text_endpoint responses = {.read = tk_responses_read,
                                           .whole = whole_response,
                                           .stream_type = TK_EVENT_STREAM,
                                           .stream = stream_response,
                                           .keep_alive = write_progress,
                                           .fail = fail};

static json_t *count_tokens(const tk_served_model *served, const tk_fields *body)
{
    return json_pack("{s:s, s:i}", "object", "response.input_tokens", "input_tokens",
                     tk_count_prompt_tokens(served, &responses, body));
}

static const tk_api_route routes[] = {
    {"POST", "/v1/responses", .text = &responses},
    {"POST", "/responses", .text = &responses},
    {"POST", "/v1/responses/input_tokens", .json = count_tokens},
    {0},
};

const tk_http_api tk_responses_api = {.routes = routes, .describe_fault = tk_openai_describe_fault};
