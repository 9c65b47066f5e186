#include "chat/prompt/repair.h"

#include <stdio.h>

#include "chat/prompt/messages.h"
#include "chat/template.h"
#include "text/schema/json_text.h"

/* Stands between a result and the user's next message. Mistral's templates refuse an empty turn. */
#define ACKNOWLEDGEMENT "OK."

static bool is_silent(const json_t *message)
{
    return tk_message_is(message, "assistant") && !tk_message_calls(message) &&
           json_string_length(tk_message_text(message)) == 0;
}

static bool shares_turn(const json_t *message, const json_t *next)
{
    if (tk_message_is(message, "user")) return tk_message_is(next, "user");
    return tk_message_is(message, "assistant") && !tk_message_calls(message) && tk_message_is(next, "assistant");
}

static bool join_neighbours(const json_t *messages, json_t *out)
{
    const size_t count = json_array_size(messages);
    for (size_t at = 0; at < count;) {
        json_t *turn = json_array_get(messages, at++);
        if (is_silent(turn)) continue;
        tk_buffer text = {0};
        tk_append_paragraph(&text, tk_message_text(turn));
        for (json_t *next; (next = json_array_get(messages, at)) && (is_silent(next) || shares_turn(turn, next));
             at++) {
            tk_append_paragraph(&text, tk_message_text(next));
            if (!is_silent(next)) turn = next;
        }
        if (!tk_set_text(turn, "content", &text) || json_array_append(out, turn) != 0) return false;
    }
    return true;
}

bool tk_repair_turns(const json_t *messages, bool skips_calls, json_t *out)
{
    json_t *joined = json_array();
    bool done = joined && join_neighbours(messages, joined), user_has_spoken = false;
    const bool has_user = tk_messages_last_user(messages) < json_array_size(messages);
    for (size_t at = 0; done && at < json_array_size(joined); at++) {
        json_t *message = json_array_get(joined, at);
        const bool is_user = tk_message_is(message, "user"), is_assistant = tk_message_is(message, "assistant");
        if (is_assistant && !user_has_spoken && has_user) done = tk_messages_add(out, json_array_size(out), "user", "");
        if (is_user && user_has_spoken) done = tk_messages_add(out, json_array_size(out), "assistant", ACKNOWLEDGEMENT);
        if (is_user || is_assistant) user_has_spoken = is_user || (skips_calls && tk_message_calls(message));
        if (is_assistant && !skips_calls && tk_message_calls(message))
            user_has_spoken = tk_message_is(json_array_get(joined, at + 1), "tool");
        done = done && json_array_append(out, message) == 0;
    }
    json_decref(joined);
    return done;
}

/* Takes over the value. */
static bool set_if_absent(json_t *object, const char *key, json_t *value)
{
    if (!tk_value_given(json_object_get(object, key))) return json_object_set_new(object, key, value) == 0;
    json_decref(value);
    return true;
}

static bool repair_call(json_t *call, size_t number, bool arguments_as_text)
{
    char id[32];
    snprintf(id, sizeof id, "call%05zu", number);
    json_t *function = json_object_get(call, "function");
    if (!arguments_as_text && !json_is_object(json_object_get(function, "arguments")))
        json_object_del(function, "arguments");
    return set_if_absent(function, "arguments", json_object()) && set_if_absent(call, "id", json_string(id)) &&
           set_if_absent(call, "type", json_string("function"));
}

/* The result answers the call that it names, or else the one in its position. */
static bool repair_result(json_t *result, const json_t *calls, size_t position)
{
    const json_t *call = json_array_get(calls, position), *id = json_object_get(result, "tool_call_id");
    for (size_t i = 0; i < json_array_size(calls) && !json_equal(json_object_get(call, "id"), id); i++)
        if (json_equal(json_object_get(json_array_get(calls, i), "id"), id)) call = json_array_get(calls, i);
    if (!call) return set_if_absent(result, "name", json_string("unknown"));
    return set_if_absent(result, "tool_call_id", json_incref(json_object_get(call, "id"))) &&
           set_if_absent(result, "name", json_incref(json_object_get(json_object_get(call, "function"), "name")));
}

bool tk_repair_messages(json_t *messages, bool arguments_as_text)
{
    const json_t *calls = NULL;
    for (size_t at = 0, n_calls = 0, n_results = 0; at < json_array_size(messages); at++) {
        json_t *message = json_array_get(messages, at);
        if (tk_message_is(message, "tool")) {
            if (!repair_result(message, calls, n_results++)) return false;
            continue;
        }
        if (tk_message_is(message, "assistant") && !tk_chat_reasoning(message) &&
            !set_if_absent(message, "reasoning_content", json_string("")))
            return false;
        calls = tk_message_calls(message);
        n_results = 0;
        for (size_t i = 0; i < json_array_size(calls); i++)
            if (!repair_call(json_array_get(calls, i), n_calls++, arguments_as_text)) return false;
    }
    return true;
}

static bool repair_properties(json_t *schema);

/* Some templates join the default of a choice to their own text, which works only for a string. */
static bool repair_property(json_t *schema)
{
    const json_t *fallback = json_object_get(schema, "default");
    if (fallback && !json_is_string(fallback) &&
        (json_object_get(schema, "enum") || json_object_get(schema, "oneOf"))) {
        tk_buffer text = {0};
        tk_json_spell(&text, fallback);
        if (!tk_set_text(schema, "default", &text)) return false;
    }
    return set_if_absent(schema, "description", json_string("")) && repair_properties(schema) &&
           repair_properties(json_object_get(schema, "items"));
}

static bool repair_properties(json_t *schema)
{
    json_t *properties = json_object_get(schema, "properties"), *property;
    const char *name;
    json_object_foreach (properties, name, property)
        if (json_is_object(property) && !repair_property(property)) return false;
    return !properties || set_if_absent(schema, "required", json_array());
}

bool tk_repair_tools(json_t *tools)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i), *function = json_object_get(tool, "function");
        if (!set_if_absent(tool, "type", json_string("function")) ||
            !set_if_absent(function, "description", json_string("")) ||
            !set_if_absent(function, "parameters", json_object()))
            return false;
        json_t *parameters = json_object_get(function, "parameters");
        if (!set_if_absent(parameters, "type", json_string("object")) ||
            !set_if_absent(parameters, "properties", json_object()) || !repair_properties(parameters))
            return false;
    }
    return true;
}
