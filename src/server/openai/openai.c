/* OpenAI's API: chat completions, completions and models. */
#include "server/openai/openai.h"

#include "file/json_value.h"
#include "server/openai/models.h"
#include "server/openai/text.h"
#include "server/request/agents.h"
#include "server/request/infill.h"
#include "server/request/reasoning.h"
#include "server/values.h"

static const tk_unsupported unsupported_in_chat[] = {
    {"functions", NULL},
    {"function_call", "\"none\""},
    {"audio", NULL},
    {"modalities", "[\"text\"]"},
    {"web_search_options", NULL},
    {"moderation", NULL},
    {"verbosity", "\"medium\""},
    {"json_schema", NULL},
    {"chat_template", NULL},
    {"parse_tool_calls", "true"},
    {"add_special_tokens", "false"},
    {"documents", NULL},
    {"n_probs", "0"},
    {0},
};

static void skip_hosted_tools(json_t *tools, tk_api_request *request)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        const json_t *type = json_object_get(tool, "type");
        if (json_is_string(type) && !tk_value_says(type, "function") && !tk_value_says(type, "custom"))
            tk_skip_hosted_tool(request, json_string_value(type));
        else
            json_array_set(tools, n_kept++, tool);
    }
    while (json_array_size(tools) > n_kept) json_array_remove(tools, json_array_size(tools) - 1);
}

/* As llama-server, this continues a last message of the assistant's unless it is told not to. */
static void read_continuation(const tk_served_model *served, const tk_fields *body, tk_turn_request *chat)
{
    bool opens_turn = !served->rules.continues_chats;
    tk_field_bool(body, "add_generation_prompt", &opens_turn);
    chat->continues = !opens_turn;
    tk_field_bool(body, "continue_final_message", &chat->continues);
    const json_t *last = json_array_get(chat->messages, json_array_size(chat->messages) - 1);
    if (tk_value_says(json_object_get(last, "role"), "assistant") && chat->continues) return;
    if (json_is_true(tk_field(body, "continue_final_message")))
        tk_field_unsupported(body, "continue_final_message", "needs the last message to be the assistant's");
    if (json_is_false(tk_field(body, "add_generation_prompt")))
        tk_field_unsupported(body, "add_generation_prompt",
                             "can be false only to continue a last message of the assistant's");
}

/* What agents send for hosted services is taken out of the body itself, so that an upstream is spared it too. */
static void read_chat(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_turn_request *chat = &request->chat;
    tk_field_require(body, "messages");
    chat->messages = tk_field_array(body, "messages");
    chat->tools = tk_field_array(body, "tools");
    tk_drop_billing_headers(tk_field(body, "messages"), body->fault);
    tk_replace_unreadable_results(tk_field(body, "messages"), request->takes_images, body->fault);
    skip_hosted_tools(tk_field(body, "tools"), request);
    read_continuation(served, body, chat);
    chat->tool_choice = tk_field(body, "tool_choice");
    chat->response_format = tk_field_object(body, "response_format").object;
    bool parallel_calls = true;
    tk_field_bool(body, "parallel_tool_calls", &parallel_calls);
    chat->single_call = !parallel_calls;
    tk_read_reasoning(served, body, request);

    tk_fields_refuse_unsupported(body, unsupported_in_chat);
    tk_read_generation(served, body, request);
    tk_stream_long_calls(request);
    tk_field_bool(body, "logprobs", &request->generation.logprobs);
    tk_read_top_logprobs(body, "top_logprobs", request);
    if (request->top_logprobs > 0 && !request->generation.logprobs)
        tk_field_refuse(body, "top_logprobs", "needs logprobs to be true");
}

static void read_completion(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_field_bool(body, "echo", &request->echo);
    request->takes_suffix = tk_has_suffix(body);
    tk_read_generation(served, body, request);
    const json_t *logprobs = tk_field(body, "logprobs");
    request->generation.logprobs = logprobs && !json_is_false(logprobs);
    if (!json_is_boolean(logprobs)) tk_read_top_logprobs(body, "logprobs", request);
    /* Evaluation harnesses take the last entry for the generated token's, so it is there even if it ends the text. */
    request->generation.prompt_logprobs = request->every_token = request->echo && request->generation.logprobs;
    (request->takes_suffix ? tk_read_suffixed_prompt : tk_read_prompt)(served, body, request);
}

static json_t *usage(const tk_completion *completion)
{
    const tk_reply *reply = completion->reply;
    return json_pack("{s:i, s:i, s:i, s:{s:i}}", "prompt_tokens", reply->prompt_tokens, "completion_tokens",
                     reply->n_tokens, "total_tokens", reply->prompt_tokens + reply->n_tokens, "prompt_tokens_details",
                     "cached_tokens", reply->cached_tokens);
}

typedef struct {
    const char *id_prefix, *object;
} envelope_kind;

static const envelope_kind chat_whole = {"chatcmpl-", "chat.completion"},
                           chat_chunk = {"chatcmpl-", "chat.completion.chunk"},
                           text_completion = {"cmpl-", "text_completion"};

static json_t *envelope(const tk_completion *completion, const envelope_kind *kind, json_t *choices)
{
    return json_pack("{s:s+, s:s, s:I, s:s, s:s, s:o}", "id", kind->id_prefix, completion->id, "object", kind->object,
                     "created", (json_int_t)completion->created_s, "model", completion->served->stored.name,
                     "system_fingerprint", "troika-" TK_VERSION, "choices", choices);
}

/* The reply's one choice, in its array. `logprobs` is NULL only for lack of memory. */
static json_t *choices(const char *key, json_t *output, json_t *logprobs, const char *finish_reason)
{
    return json_pack("[{s:i, s:o, s:o, s:s?}]", "index", 0, key, output, "logprobs", logprobs, "finish_reason",
                     finish_reason);
}

static json_t *with_totals(json_t *reply, const tk_completion *completion)
{
    return tk_with(tk_with(reply, "usage", usage(completion)), "timings", tk_completion_timings(completion));
}

static json_t *chunk(const tk_completion *completion, const envelope_kind *kind, json_t *chunk_choices)
{
    json_t *value = envelope(completion, kind, chunk_choices);
    return completion->request.stream_usage ? tk_with(value, "usage", json_null()) : value;
}

/* The timings ride on the last chunk, as llama-server's do. */
static void end_stream(const tk_completion *completion, const envelope_kind *kind, json_t *last_choices, tk_buffer *out)
{
    json_t *last = chunk(completion, kind, last_choices);
    if (completion->request.stream_usage) {
        tk_write_event(out, last);
        tk_write_event(out, with_totals(envelope(completion, kind, json_array()), completion));
    } else {
        tk_write_event(out, tk_with(last, "timings", tk_completion_timings(completion)));
    }
    tk_buffer_append_text(out, "data: [DONE]\n\n");
}

static json_t *logprob_entry(const tk_tokenizer *tokenizer, tk_token_logprob entry, bool with_id)
{
    json_t *value = json_pack("{s:o, s:f, s:o}", "token", tk_piece_value(tokenizer, entry.token), "logprob",
                              entry.logprob, "bytes", tk_piece_bytes_value(tokenizer, entry.token));
    return with_id ? tk_with(value, "id", json_integer(entry.token)) : value;
}

json_t *tk_openai_logprobs(const tk_completion *completion, bool with_ids)
{
    const tk_tokenizer *tokenizer = completion->served->tokenizer;
    json_t *entries = json_array();
    for (size_t i = 0; i < completion->n_steps; i++) {
        const tk_token_step *step = &completion->steps[i];
        json_t *top = json_array();
        for (int j = 0; j < step->n_top; j++)
            top = tk_with_item(top, logprob_entry(tokenizer, completion->tops[step->first_top + j], with_ids));
        entries = tk_with_item(entries, tk_with(logprob_entry(tokenizer, step->chosen, with_ids), "top_logprobs", top));
    }
    return entries;
}

static json_t *chat_logprobs(const tk_completion *completion)
{
    if (!completion->request.generation.logprobs) return json_null();
    return json_pack("{s:o, s:n}", "content", tk_openai_logprobs(completion, false), "refusal");
}

static json_t *tool_calls(const tk_completion *completion)
{
    json_t *calls = json_array(), *call;
    size_t i;
    json_array_foreach (completion->calls, i, call) {
        json_t *arguments = json_object_get(call, "arguments");
        json_t *value =
            json_is_true(json_object_get(call, "continued"))
                ? json_pack("{s:{s:O}}", "function", "arguments", arguments)
                : json_pack("{s:O, s:s, s:{s:O, s:O}}", "id", json_object_get(call, "id"), "type", "function",
                            "function", "name", json_object_get(call, "name"), "arguments", arguments);
        if (completion->request.stream) value = tk_with(value, "index", json_incref(json_object_get(call, "index")));
        calls = tk_with_item(calls, value);
    }
    return calls;
}

/* Adds the parts that are not empty. */
static json_t *with_parts(json_t *message, const tk_completion *completion)
{
    if (completion->reasoning.size)
        message = tk_with(message, "reasoning_content", tk_text_value(&completion->reasoning));
    if (completion->content.size) message = tk_with(message, "content", tk_text_value(&completion->content));
    if (json_array_size(completion->calls)) message = tk_with(message, "tool_calls", tool_calls(completion));
    return message;
}

static json_t *whole_chat(tk_completion *completion)
{
    json_t *message = json_pack("{s:s, s:s?}", "role", "assistant", "content", completion->n_calls ? NULL : "");
    json_t *one = choices("message", with_parts(message, completion), chat_logprobs(completion),
                          tk_completion_finish_reason(completion));
    return with_totals(envelope(completion, &chat_whole, one), completion);
}

static void stream_chat(tk_completion *completion, tk_buffer *out)
{
    /* The role waits for the first token: clients time that by the first chunk. */
    if (!completion->started) {
        json_t *role = json_pack("{s:s, s:s}", "role", "assistant", "content", "");
        tk_write_event(out, chunk(completion, &chat_chunk, choices("delta", role, json_null(), NULL)));
    }
    if (tk_completion_has_news(completion)) {
        json_t *delta = with_parts(json_object(), completion);
        tk_write_event(out, chunk(completion, &chat_chunk, choices("delta", delta, chat_logprobs(completion), NULL)));
    }
    if (completion->reply)
        end_stream(completion, &chat_chunk,
                   choices("delta", json_object(), json_null(), tk_completion_finish_reason(completion)), out);
}

static json_t *text_choices(tk_completion *completion)
{
    return choices("text", tk_openai_text(completion), tk_openai_text_logprobs(completion),
                   completion->reply ? tk_completion_finish_reason(completion) : NULL);
}

static json_t *whole_completion(tk_completion *completion)
{
    return with_totals(envelope(completion, &text_completion, text_choices(completion)), completion);
}

static void stream_completion(tk_completion *completion, tk_buffer *out)
{
    if (completion->reply)
        end_stream(completion, &text_completion, text_choices(completion), out);
    else if (tk_completion_has_news(completion) || (completion->request.echo && !completion->started))
        tk_write_event(out, chunk(completion, &text_completion, text_choices(completion)));
}

static const char *error_type(int http_status)
{
    switch (http_status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 429: return "rate_limit_error";
    default: return http_status < 500 ? "invalid_request_error" : "server_error";
    }
}

json_t *tk_openai_describe_fault(const tk_fault *fault)
{
    return json_pack("{s:{s:s, s:s, s:s?, s:s}}", "error", "message", fault->error.message, "type",
                     error_type(fault->http_status), "param", *fault->param ? fault->param : NULL, "code", fault->code);
}

void tk_openai_keep_alive(tk_completion *completion, tk_buffer *out)
{
    (void)completion;
    tk_buffer_append_text(out, ": keep-alive\n\n");
}

void tk_openai_fail(tk_completion *completion, const tk_fault *fault, tk_buffer *out)
{
    (void)completion;
    tk_write_event(out, tk_openai_describe_fault(fault));
}

const tk_text_endpoint tk_openai_chat = {read_chat,
                                         whole_chat,
                                         TK_EVENT_STREAM,
                                         stream_chat,
                                         tk_openai_keep_alive,
                                         tk_openai_fail,
                                         .upstream_path = "/v1/chat/completions"};
static const tk_text_endpoint completions_endpoint = {read_completion,
                                                      whole_completion,
                                                      TK_EVENT_STREAM,
                                                      stream_completion,
                                                      tk_openai_keep_alive,
                                                      tk_openai_fail,
                                                      .upstream_path = "/v1/completions",
                                                      .takes_prompt_lists = true};

static const tk_api_route routes[] = {
    {"POST", "/v1/chat/completions", .text = &tk_openai_chat},
    {"POST", "/chat/completions", .text = &tk_openai_chat},
    {"POST", "/v1/completions", .text = &completions_endpoint},
    {"GET", "/v1/models", .site = tk_openai_list_models},
    {"GET", "/models", .site = tk_openai_list_models},
    {"GET", "/v1/models/", .site = tk_openai_list_models},
    {"GET", TK_MODEL_PATH "*", .site = tk_openai_describe_model},
    {0},
};

const tk_http_api tk_openai_api = {.routes = routes, .describe_fault = tk_openai_describe_fault};
