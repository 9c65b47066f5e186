/* Reads a request of OpenAI's Responses API. A model knows only functions, so a custom tool becomes a function of one
 * string, and a namespace becomes part of its tools' names. The request's `tool_origins` lead back. */
#include <string.h>

#include "file/json_value.h"
#include "image/data_url.h"
#include "server/request/agents.h"
#include "server/request/conversation.h"
#include "server/request/reasoning.h"
#include "server/responses/responses.h"
#include "server/values.h"

enum { MAX_NAMESPACE_BYTES = 125 }; /* leaves room in a tool's name */

static const tk_unsupported unsupported[] = {
    {"background", "false"}, {"prompt", NULL}, {"moderation", NULL}, {"top_logprobs", "0"}, {0},
};

static void refuse_stored(const tk_fields *fields, const char *name)
{
    tk_field_unsupported(fields, name,
                         "refers to something stored, and troika stores nothing: send the whole conversation as input");
}

/* The name that the model sees; NULL after a fault. It lasts as long as the request. `space` may be NULL. */
static const char *flat_name(tk_conversation *chat, const char *space, const tk_fields *tool)
{
    const char *name = tk_field_needed_word(tool, "name");
    if (!space || !*space) return name;
    if (strlen(space) > MAX_NAMESPACE_BYTES)
        tk_field_refuse(tool, "name", "is in a namespace whose name is over the limit of %d bytes",
                        MAX_NAMESPACE_BYTES);
    json_t *joined = json_pack("s++", space, space[strlen(space) - 1] == '_' ? "" : "__", name);
    return json_string_value(tk_api_request_keep(chat->request, joined, chat->fault));
}

static json_t *custom_as_function(const tk_fields *tool)
{
    const tk_fields format = tk_field_object(tool, "format");
    const char *grammar = tk_field_word(&format, "definition");
    json_t *about =
        json_pack("s+", grammar ? "Plain text that follows this grammar:\n" : "Plain text.", grammar ? grammar : "");
    return json_pack("{s:O*, s:{s:s, s:{s:{s:s, s:o}}, s:[s]}}", "description", tk_field_text(tool, "description"),
                     "parameters", "type", "object", "properties", "input", "type", "string", "description", about,
                     "required", "input");
}

static void read_tool(tk_conversation *chat, const tk_fields *tool, bool is_custom, const char *space)
{
    tk_api_request *request = chat->request;
    const char *name = flat_name(chat, space, tool);
    json_t *origin =
        json_pack("{s:b, s:O*, s:s*}", "custom", is_custom, "name", tk_field(tool, "name"), "namespace", space);
    if (json_object_set_new(request->tool_origins, name, origin) != 0) tk_fault_memory(chat->fault);
    tk_fields function = *tool;
    if (is_custom) function.object = tk_api_request_keep(request, custom_as_function(tool), chat->fault);
    tk_conversation_tool(chat, name, &function, "parameters");
}

/* `allowed` has a key for each tool to keep, or is NULL for all. */
static void read_tools(tk_conversation *chat, const tk_fields *holder, const char *space, const json_t *allowed)
{
    for (tk_field_items tools = {.holder = holder, .name = "tools"}; tk_field_next(&tools);) {
        const tk_fields *tool = &tools.item;
        const char *type = tk_field_needed_word(tool, "type");
        const bool is_custom = !strcmp(type, "custom");
        if (!strcmp(type, "namespace") && !space)
            read_tools(chat, tool, tk_field_needed_word(tool, "name"), allowed);
        else if (!is_custom && strcmp(type, "function") != 0)
            tk_skip_hosted_tool(chat->request, type);
        else if (!allowed || json_object_get(allowed, tk_field_needed_word(tool, "name")))
            read_tool(chat, tool, is_custom, space);
    }
}

/* Returns the tools that the choice allows, or NULL for all. */
static const json_t *read_choice(tk_conversation *chat, const tk_fields *body)
{
    static const char *const modes[] = {"auto", "none", "required", NULL};
    const bool is_word = json_is_string(tk_field(body, "tool_choice"));
    const tk_fields choice = is_word ? (tk_fields){.fault = body->fault} : tk_field_object(body, "tool_choice");
    const int kind =
        tk_field_choice(&choice, "type", (const char *const[]){"allowed_tools", "function", "custom", NULL});
    const int mode = is_word ? tk_field_choice(body, "tool_choice", modes) : tk_field_choice(&choice, "mode", modes);
    if (mode >= 0) tk_conversation_choose(chat, modes[mode]);
    if (kind > 0) tk_conversation_choose_tool(chat, flat_name(chat, tk_field_word(&choice, "namespace"), &choice));
    if (kind != 0) return NULL;
    json_t *allowed = tk_api_request_keep(chat->request, json_object(), chat->fault);
    for (tk_field_items tools = {.holder = &choice, .name = "tools"}; tk_field_next(&tools);) {
        const char *name = tk_field_word(&tools.item, "name");
        if (name && json_object_set(allowed, name, json_true()) != 0) tk_fault_memory(chat->fault);
    }
    return allowed;
}

static void read_content(tk_conversation *chat, const tk_fields *holder, const char *name)
{
    if (!tk_field_require(holder, name)) return;
    if (json_is_string(tk_field(holder, name))) {
        tk_conversation_text(chat, tk_field(holder, name));
        return;
    }
    for (tk_field_items parts = {.holder = holder, .name = name}; tk_field_next(&parts);) {
        const char *type = tk_field_needed_word(&parts.item, "type");
        const char *key = !strcmp(type, "refusal") ? "refusal" : "text";
        if (!strcmp(type, key) || !strcmp(type, "input_text") || !strcmp(type, "output_text")) {
            tk_field_require(&parts.item, key);
            tk_conversation_text(chat, tk_field_text(&parts.item, key));
        } else if (!strcmp(type, "input_image") && chat->request->takes_images && !tk_field(&parts.item, "file_id")) {
            const char *url = tk_field_needed_word(&parts.item, "image_url");
            tk_conversation_image(chat, tk_image_part(url, strlen(url)));
        } else {
            tk_conversation_unreadable(chat, &parts.item, "type", type);
        }
    }
}

static void read_message(tk_conversation *chat, const tk_fields *item)
{
    static const tk_speaker speakers[] = {TK_SYSTEM, TK_SYSTEM, TK_USER, TK_ASSISTANT};
    tk_field_require(item, "role");
    const int role =
        tk_field_choice(item, "role", (const char *const[]){"system", "developer", "user", "assistant", NULL});
    if (role < 0) return;
    tk_conversation_turn(chat, speakers[role]);
    read_content(chat, item, "content");
}

static void read_call(tk_conversation *chat, const tk_fields *item, bool is_custom)
{
    const char *id = tk_field_needed_word(item, "call_id");
    const char *name = flat_name(chat, tk_field_word(item, "namespace"), item);
    json_t *arguments = is_custom ? json_pack("{s:O*}", "input", tk_field_text(item, "input"))
                                  : json_incref(tk_field_text(item, "arguments"));
    if (is_custom && !arguments) tk_fault_memory(chat->fault);
    tk_conversation_call(chat, id, name, arguments);
    json_decref(arguments);
}

/* The work of hosted tools, such as web_search_call. */
static bool is_hosted(const char *type)
{
    return strstr(type, "_call") || !strncmp(type, "mcp_", strlen("mcp_")) || !strcmp(type, "tool_search_output");
}

static void read_item(tk_conversation *chat, const tk_fields *item, const json_t *allowed)
{
    const char *type = tk_field_word(item, "type");
    if (!type) type = tk_field(item, "id") && !tk_field(item, "role") ? "item_reference" : "message";
    if (!strcmp(type, "message")) {
        read_message(chat, item);
    } else if (!strcmp(type, "reasoning")) {
        const char *name = json_array_size(tk_field(item, "content")) > 0 ? "content" : "summary";
        for (tk_field_items parts = {.holder = item, .name = name}; tk_field_next(&parts);)
            tk_conversation_reasoning(chat, tk_field_text(&parts.item, "text"));
    } else if (!strcmp(type, "function_call") || !strcmp(type, "custom_tool_call")) {
        read_call(chat, item, strcmp(type, "function_call") != 0);
    } else if (!strcmp(type, "function_call_output") || !strcmp(type, "custom_tool_call_output")) {
        tk_conversation_result(chat, tk_field_word(item, "call_id"), NULL);
        read_content(chat, item, "output");
    } else if (!strcmp(type, "additional_tools")) {
        read_tools(chat, item, NULL, allowed);
    } else if (!strcmp(type, "item_reference")) {
        refuse_stored(item, "id");
    } else if (!is_hosted(type)) {
        tk_field_unsupported(item, "type", "is \"%.60s\", which is not supported", type);
    }
}

static void read_input(tk_conversation *chat, const tk_fields *body, const json_t *allowed)
{
    const json_t *instructions = tk_field_text(body, "instructions");
    tk_conversation_turn(chat, TK_SYSTEM);
    if (json_string_length(instructions) > 0) tk_conversation_text(chat, instructions);
    tk_field_require(body, "input");
    if (json_is_string(tk_field(body, "input"))) {
        tk_conversation_turn(chat, TK_USER);
        tk_conversation_text(chat, tk_field(body, "input"));
        return;
    }
    for (tk_field_items items = {.holder = body, .name = "input"}; tk_field_next(&items);)
        read_item(chat, &items.item, allowed);
}

static void read_format(tk_conversation *chat, const tk_fields *body)
{
    const tk_fields text = tk_field_object(body, "text"), format = tk_field_object(&text, "format");
    const int kind =
        tk_field_choice(&format, "type", (const char *const[]){"text", "json_object", "json_schema", NULL});
    if (kind == 1) tk_conversation_demand_json(chat, NULL);
    if (kind == 2 && tk_field_require(&format, "schema"))
        tk_conversation_demand_json(chat, tk_field_object(&format, "schema").object);
}

static void refuse_what_is_lacking(const tk_fields *body)
{
    if (tk_field(body, "previous_response_id")) refuse_stored(body, "previous_response_id");
    if (tk_field(body, "conversation")) refuse_stored(body, "conversation");
    tk_fields_refuse_unsupported(body, unsupported);
    const json_t *included = tk_field_array(body, "include");
    for (size_t i = 0; i < json_array_size(included); i++)
        if (tk_value_says(json_array_get(included, i), "message.output_text.logprobs"))
            tk_field_unsupported(body, "include", "asks for log-probabilities, which only /v1/chat/completions gives");
}

void tk_responses_read(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    refuse_what_is_lacking(body);
    request->body = body->object;
    request->tool_origins = tk_api_request_keep(request, json_object(), body->fault);
    tk_conversation chat = {.request = request, .fault = body->fault};
    const json_t *allowed = read_choice(&chat, body);
    read_tools(&chat, body, NULL, allowed);
    read_input(&chat, body, allowed);
    read_format(&chat, body);
    tk_conversation_finish(&chat);

    bool parallel_calls = true;
    tk_field_bool(body, "parallel_tool_calls", &parallel_calls);
    request->chat.single_call = !parallel_calls;
    tk_read_reasoning(served, body, request);
    tk_read_generation(served, body, request);
    tk_field_int(body, "max_output_tokens", 0, &request->generation.max_tokens);
    tk_stream_long_calls(request);
}
