/* Ollama's API: chat and generate. A stream is lines of JSON, and is the default. */
#include <math.h>
#include <string.h>
#include <time.h>

#include "file/json_value.h"
#include "image/data_url.h"
#include "server/ollama/context.h"
#include "server/ollama/models.h"
#include "server/ollama/store.h"
#include "server/ollama/truncate.h"
#include "server/openai/openai.h"
#include "server/request/agents.h"
#include "server/request/conversation.h"
#include "server/request/infill.h"
#include "server/request/reasoning.h"
#include "server/respond.h"
#include "server/values.h"

static const tk_unsupported unsupported[] = {
    {"images", NULL},
    {"template", NULL},
    {0},
};

static void read_options(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    const tk_fields options = tk_field_object(body, "options");
    request->stream = true;
    tk_fields_refuse_unsupported(body, unsupported);
    tk_read_generation(served, body, request);
    tk_read_generation(served, &options, request);
    int limit = 0;
    tk_field_int(&options, "num_predict", -2, &limit);
    if (limit != 0) request->generation.max_tokens = limit;

    tk_field_bool(body, "logprobs", &request->generation.logprobs);
    if (request->generation.logprobs) tk_read_top_logprobs(body, "top_logprobs", request);
    tk_read_reasoning(served, body, request);
}

/* The schema that the reply must fit, or NULL. */
static const json_t *read_format(const tk_fields *body, tk_api_request *request)
{
    const json_t *format = tk_field(body, "format");
    if (!format || tk_value_says(format, "")) return NULL;
    if (tk_value_says(format, "json"))
        return tk_api_request_keep(request, json_pack("{s:s}", "type", "object"), body->fault);
    if (!json_is_object(format)) tk_field_refuse(body, "format", "must be \"json\" or a JSON schema");
    return format;
}

static void finish_chat(tk_conversation *chat, const tk_fields *body)
{
    const json_t *schema = read_format(body, chat->request);
    if (schema) tk_conversation_demand_json(chat, schema);
    tk_conversation_finish(chat);
}

static void read_images(tk_conversation *chat, const tk_fields *message)
{
    const json_t *images = tk_field_array(message, "images");
    for (size_t i = 0; i < json_array_size(images) && !tk_faulted(chat->fault); i++) {
        const json_t *image = json_array_get(images, i);
        if (!json_is_string(image))
            tk_field_refuse(message, "images", "must hold strings of base64");
        else
            tk_conversation_image(chat, tk_image_part_of_base64(json_string_value(image), json_string_length(image)));
    }
}

static void read_message(tk_conversation *chat, const tk_fields *message)
{
    enum { THINKING = TK_TOOL + 1 }; /* a role of Continue's */
    tk_field_require(message, "role");
    const int role = tk_field_choice(message, "role",
                                     (const char *const[]){"system", "user", "assistant", "tool", "thinking", NULL});
    const json_t *content = tk_field_text(message, "content");
    if (role == THINKING) tk_conversation_reasoning(chat, content);
    if (role < 0 || role == THINKING) return;

    if (role == TK_TOOL)
        tk_conversation_result(chat, tk_field_word(message, "tool_call_id"), tk_field_word(message, "tool_name"));
    else
        tk_conversation_turn(chat, (tk_speaker)role);
    if (chat->request->takes_images) read_images(chat, message);
    tk_conversation_text(chat, content);
    if (!chat->request->takes_images && json_array_size(tk_field_array(message, "images")) > 0)
        tk_conversation_unreadable(chat, message, "images", NULL);
    if (role != TK_ASSISTANT) return;
    tk_conversation_reasoning(chat, tk_field_text(message, "thinking"));
    for (tk_field_items calls = {.holder = message, .name = "tool_calls"}; tk_field_next(&calls);) {
        const tk_fields function = tk_field_object(&calls.item, "function");
        const char *id = tk_field_word(&calls.item, "id"), *name = tk_field_needed_word(&function, "name");
        tk_conversation_call(chat, id, name, tk_field(&function, "arguments"));
    }
}

static void read_chat(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_conversation chat = {.request = request, .fault = body->fault};
    for (tk_field_items messages = {.holder = body, .name = "messages"}; tk_field_next(&messages);)
        read_message(&chat, &messages.item);
    for (tk_field_items tools = {.holder = body, .name = "tools"}; tk_field_next(&tools);) {
        const char *type = tk_field_word(&tools.item, "type");
        const tk_fields function = tk_field_object(&tools.item, "function");
        if (type && !function.object && strcmp(type, "function") != 0)
            tk_skip_hosted_tool(request, type);
        else
            tk_conversation_tool(&chat, tk_field_needed_word(&function, "name"), &function, "parameters");
    }
    finish_chat(&chat, body);
    request->chat.continues = request->wants_message = true;
    read_options(served, body, request);
}

/* By now the body has `messages`, made from its context, system text and prompt. */
static void read_generate(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_conversation chat = {.request = request, .fault = body->fault};
    for (tk_field_items messages = {.holder = body, .name = "messages"}; tk_field_next(&messages);)
        read_message(&chat, &messages.item);
    finish_chat(&chat, body);
    const bool has_images = tk_count_image_parts(request->chat.messages); /* which a context cannot hold */
    request->history = has_images ? tk_field(body, "messages") : request->chat.messages;
    read_options(served, body, request);
}

static void read_raw(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    if (json_string_length(tk_field_text(body, "system")) > 0)
        tk_field_refuse(body, "system", "needs a template, and this prompt gets none");
    read_options(served, body, request);
    request->prompt_text = tk_field(body, "prompt");
    request->schema = read_format(body, request);
}

static void read_suffixed(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    request->takes_suffix = true;
    read_options(served, body, request);
    tk_read_suffixed_prompt(served, body, request);
    request->schema = read_format(body, request);
}

/* For a model without a template, the prompt is the texts of those messages, one after another. */
static void read_untemplated(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    read_raw(served, body, request);
    request->history = tk_field(body, "messages");
    tk_buffer text = {0};
    for (size_t i = 0; i < json_array_size(request->history); i++) {
        const json_t *content = json_object_get(json_array_get(request->history, i), "content");
        tk_buffer_append(&text, json_string_value(content), json_string_length(content));
    }
    request->prompt_text = tk_api_request_keep(request, tk_text_value(&text), body->fault);
    tk_buffer_free(&text);
}

static json_t *tool_calls(const tk_completion *completion)
{
    json_t *calls = json_array(), *call;
    size_t i;
    json_array_foreach (completion->calls, i, call) {
        const json_t *text = json_object_get(call, "arguments");
        calls = tk_with_item(calls, json_pack("{s:O, s:{s:O, s:O, s:o}}", "id", json_object_get(call, "id"), "function",
                                              "index", json_object_get(call, "index"), "name",
                                              json_object_get(call, "name"), "arguments",
                                              tk_parsed_value(json_string_value(text), json_string_length(text))));
    }
    return calls;
}

static json_t *with_thinking(json_t *object, const tk_completion *completion)
{
    return completion->reasoning.size ? tk_with(object, "thinking", tk_text_value(&completion->reasoning)) : object;
}

/* A line that is not the last, with no text in it. */
static json_t *empty_line(const char *model, bool is_chat)
{
    return json_pack("{s:s, s:o, s:o, s:b}", "model", model, "created_at", tk_time_value(time(NULL)),
                     is_chat ? "message" : "response",
                     is_chat ? json_pack("{s:s, s:s}", "role", "assistant", "content", "") : json_string(""), "done",
                     false);
}

static json_t *news(const tk_completion *completion, bool is_chat)
{
    json_t *line = empty_line(completion->served->stored.name, is_chat), *text = tk_text_value(&completion->content);
    if (is_chat) {
        json_t *message = with_thinking(json_pack("{s:s, s:o}", "role", "assistant", "content", text), completion);
        if (json_array_size(completion->calls)) message = tk_with(message, "tool_calls", tool_calls(completion));
        line = tk_with(line, "message", message);
    } else {
        line = with_thinking(tk_with(line, "response", text), completion);
    }
    if (!completion->request.generation.logprobs || completion->n_steps == 0) return line;
    return tk_with(line, "logprobs", tk_openai_logprobs(completion, false));
}

static json_t *as_done(json_t *line, const char *reason)
{
    return tk_with(tk_with(line, "done", json_true()), "done_reason", json_string(reason));
}

/* Never 0, since clients divide by these. */
static json_t *nanoseconds(double ms)
{
    return json_integer((json_int_t)fmax(1e6 * ms, 1));
}

/* A stream forgets what it has sent, and the context needs all of the answer. */
static void keep_answer(tk_completion *completion)
{
    if (completion->request.history) tk_completion_sort_blocks(completion, NULL);
}

static json_t *with_totals(json_t *line, const tk_completion *completion)
{
    const tk_reply *reply = completion->reply;
    if (completion->request.history)
        line = tk_with(line, "context",
                       tk_ollama_write_context(completion->served, completion->request.history, &completion->blocks));
    line = as_done(line, strcmp(tk_completion_finish_reason(completion), "length") == 0 ? "length" : "stop");
    line = tk_with(line, "total_duration", nanoseconds(completion->load_ms + reply->total_ms));
    line = tk_with(line, "load_duration", nanoseconds(completion->load_ms));
    line = tk_with(line, "prompt_eval_count", json_integer(reply->prompt_tokens));
    line = tk_with(line, "prompt_eval_cached_count", json_integer(reply->cached_tokens));
    line = tk_with(line, "prompt_eval_duration", nanoseconds(reply->first_token_ms - reply->queued_ms));
    line = tk_with(line, "eval_count", json_integer(reply->n_tokens));
    return tk_with(line, "eval_duration", nanoseconds(reply->total_ms - reply->first_token_ms));
}

/* The last line has no text, as Ollama's has none: some clients do not look. */
static void stream(tk_completion *completion, tk_buffer *out)
{
    const bool is_chat = completion->request.wants_message;
    keep_answer(completion);
    if (tk_completion_has_news(completion)) tk_write_json_line(out, news(completion, is_chat));
    if (completion->reply)
        tk_write_json_line(out, with_totals(empty_line(completion->served->stored.name, is_chat), completion));
}

static json_t *describe_fault(const tk_fault *fault)
{
    return json_pack("{s:s}", "error", fault->error.message);
}

static void fail(tk_completion *completion, const tk_fault *fault, tk_buffer *out)
{
    (void)completion;
    tk_write_json_line(out, describe_fault(fault));
}

static json_t *whole(tk_completion *completion)
{
    keep_answer(completion);
    return with_totals(news(completion, completion->request.wants_message), completion);
}

/* Ollama's client fails on an empty line, and JSON has no comments. */
static void keep_alive(tk_completion *completion, tk_buffer *out)
{
    tk_write_json_line(out, empty_line(completion->served->stored.name, completion->request.wants_message));
}

#define ENDPOINT(reader)                                                                                            \
    {                                                                                                               \
        .read = (reader), .whole = whole, .stream_type = TK_JSON_LINES, .stream = stream, .keep_alive = keep_alive, \
        .fail = fail                                                                                                \
    }
static const tk_text_endpoint chat_endpoint = ENDPOINT(read_chat), generate_endpoint = ENDPOINT(read_generate),
                              raw_endpoint = ENDPOINT(read_raw), suffixed_endpoint = ENDPOINT(read_suffixed),
                              untemplated_endpoint = ENDPOINT(read_untemplated);

typedef struct {
    tk_service *service;
    bool is_chat;
    tk_exchange *exchange;
} unloading;

/* A pinned model stays loaded whatever is asked, and the reply says so. */
static void unload(void *context, const tk_offer *offer)
{
    const unloading *self = context;
    const char *name = offer->stored->name, *reason = tk_service_unload(self->service, name) ? "unload" : "load";
    tk_exchange_reply_json(self->exchange, as_done(empty_line(name, self->is_chat), reason));
}

/* A request without input asks for the model to be loaded, or with a `keep_alive` of 0 unloaded. */
static void load_or_unload(const tk_site *site, const json_t *body, bool is_chat, tk_exchange *exchange)
{
    if (tk_site_keep_alive(body, exchange) != 0) {
        const tk_served_model *served = tk_site_use_model(site, body, false, exchange);
        if (served) tk_exchange_reply_json(exchange, as_done(empty_line(served->stored.name, is_chat), "load"));
        return;
    }
    const char *name = tk_site_model_name(site, body, true, exchange);
    if (tk_faulted(&exchange->fault)) return;
    unloading self = {site->service, is_chat, exchange};
    tk_error err;
    const tk_status status = tk_service_visit_offers(site->service, name ? name : "", unload, &self, &err);
    tk_site_check_model(&exchange->fault, status, &err);
}

static void answer_chat(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    const tk_served_model *served;
    if (json_array_size(tk_field_array(&(tk_fields){.object = body, .fault = &exchange->fault}, "messages")) == 0)
        load_or_unload(site, body, true, exchange);
    else if ((served = tk_site_use_model(site, body, true, exchange)))
        tk_ollama_respond_truncating(served, &chat_endpoint, body, exchange);
}

/* Where they stay in the body, they are refused. */
static void move_images_to_prompt(json_t *body, tk_fault *fault)
{
    const json_t *messages = json_object_get(body, "messages");
    json_t *images = json_object_get(body, "images");
    if (images && json_object_set(json_array_get(messages, json_array_size(messages) - 1), "images", images) != 0)
        tk_fault_memory(fault);
    json_object_del(body, "images");
}

static void generate(const tk_served_model *served, json_t *body, tk_exchange *exchange)
{
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    bool raw = false;
    tk_field_bool(&fields, "raw", &raw);
    if (raw) {
        if (json_array_size(tk_field_array(&fields, "context")) > 0)
            tk_field_unsupported(&fields, "context", "is not supported with a raw prompt");
        if (!tk_faulted(fields.fault)) tk_respond(served, &raw_endpoint, body, exchange);
    } else if (tk_has_suffix(&fields)) {
        tk_respond(served, &suffixed_endpoint, body, exchange);
    } else {
        if (json_object_set_new(body, "messages", tk_ollama_read_context(served, &fields)) != 0)
            tk_fault_memory(fields.fault);
        if (served->chat_template && served->facts.sees) move_images_to_prompt(body, fields.fault);
        const tk_text_endpoint *endpoint = served->chat_template ? &generate_endpoint : &untemplated_endpoint;
        if (!tk_faulted(fields.fault)) tk_ollama_respond_truncating(served, endpoint, body, exchange);
    }
}

static void answer_generate(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    const tk_served_model *served;
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    if (json_string_length(tk_field_text(&fields, "prompt")) == 0 && !tk_has_suffix(&fields))
        load_or_unload(site, body, false, exchange);
    else if ((served = tk_site_use_model(site, body, true, exchange)))
        generate(served, body, exchange);
}

static const tk_api_route routes[] = {
    {"POST", "/api/chat", .site = answer_chat},
    {"POST", "/api/generate", .site = answer_generate},
    {"POST", "/api/show", .site = tk_ollama_show},
    {"GET", "/api/tags", .site = tk_ollama_tags},
    {"GET", "/api/ps", .site = tk_ollama_ps},
    {"GET", "/api/version", .site = tk_ollama_version},
    {"POST", "/api/pull", .site = tk_ollama_pull},
    {"POST", "/api/copy", .site = tk_ollama_copy},
    {"POST", "/api/create", .site = tk_ollama_create},
    {"DELETE", "/api/delete", .site = tk_ollama_delete},
    {"POST", "/api/push", .site = tk_ollama_refuse_upload},
    {"POST", "/api/blobs/*", .site = tk_ollama_refuse_upload, .ignores_body = true},
    {0},
};

const tk_http_api tk_ollama_api = {routes, describe_fault, .prefix = "/api/"};
