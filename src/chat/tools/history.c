/* First each message is put in one plain form; then the list is reshaped for templates that need it. */
#include "chat/tools/history.h"

#include <ctype.h>
#include <string.h>

#include <xxhash.h>

#include "base/buffer.h"
#include "chat/tools/parser.h"
#include "file/json.h"
#include "file/json_value.h"
#include "text/schema/json_text.h"

enum { MAX_RESULTS_SEARCHED = 256 };

static tk_status no_memory(tk_error *err)
{
    return tk_fail_memory(err, "reading the messages");
}

static bool has_role(const json_t *message, const char *role)
{
    return tk_value_says(json_object_get(message, "role"), role);
}

static bool instructs(const json_t *message)
{
    return has_role(message, "system") || has_role(message, "developer");
}

static void append_string(tk_buffer *text, const json_t *string)
{
    tk_buffer_append(text, json_string_value(string), json_string_length(string));
}

/* Frees the text. */
static bool set_text(json_t *object, const char *key, tk_buffer *text)
{
    const bool done =
        !text->failed && json_object_set_new(object, key, json_stringn(tk_buffer_text(text), text->size)) == 0;
    tk_buffer_free(text);
    return done;
}

static tk_status check_part(const json_t *part, tk_error *err)
{
    const json_t *type = json_object_get(part, "type");
    if (json_is_string(type) && !tk_value_says(type, "text"))
        return tk_fail(err, TK_UNSUPPORTED, "a content part of type \"%.100s\" is not supported: only text is",
                       json_string_value(type));
    if (json_is_string(json_object_get(part, "text"))) return TK_OK;
    return tk_fail(err, TK_INVALID, "a content part must be {\"type\": \"text\", \"text\": \"...\"}");
}

static tk_status flatten_content(json_t *message, tk_error *err)
{
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) return TK_OK;
    if (content ? !json_is_array(content) : !has_role(message, "assistant") && !has_role(message, "tool"))
        return tk_fail(err, TK_INVALID, "\"content\" must be a string or an array of text parts");
    for (size_t i = 0; i < json_array_size(content); i++) TK_TRY(check_part(json_array_get(content, i), err));
    tk_buffer text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (i > 0) tk_buffer_append_text(&text, "\n");
        append_string(&text, json_object_get(json_array_get(content, i), "text"));
    }
    return set_text(message, "content", &text) ? TK_OK : no_memory(err);
}

/* Equal ids stay equal, so a result still names its call. */
static bool shorten_id(json_t *object, const char *key)
{
    const json_t *id = json_object_get(object, key);
    const char *text = json_is_string(id) ? json_string_value(id) : "";
    size_t n_symbols = 0;
    while (isalnum((unsigned char)text[n_symbols])) n_symbols++;
    if (n_symbols == TK_MISTRAL_ID_LENGTH && json_string_length(id) == n_symbols) return true;
    char shortened[TK_MISTRAL_ID_LENGTH + 1];
    tk_call_id_spell(XXH3_64bits(text, json_string_length(id)), shortened, TK_MISTRAL_ID_LENGTH);
    return json_object_set_new(object, key, json_string(shortened)) == 0;
}

/* Text that is not JSON stays text: another model may have written it, and the client cannot mend it. */
static bool convert_arguments(json_t *function, bool as_text)
{
    const json_t *given = json_object_get(function, "arguments");
    if (!tk_value_given(given) || tk_value_says(given, ""))
        return json_object_set_new(function, "arguments", as_text ? json_string("{}") : json_object()) == 0;
    if (json_is_string(given) == as_text) return true;
    if (as_text) {
        tk_buffer text = {0};
        tk_json_spell(&text, given);
        return set_text(function, "arguments", &text);
    }
    json_t *parsed = NULL;
    tk_error ignored;
    const tk_status status = tk_json_parse(json_string_value(given), json_string_length(given), &parsed, &ignored);
    return status == TK_OK ? json_object_set_new(function, "arguments", parsed) == 0 : status != TK_NO_MEMORY;
}

static tk_status adapt_calls(json_t *message, const tk_history_habits *habits, tk_error *err)
{
    const json_t *given = json_object_get(message, "tool_calls");
    if (given && !json_is_array(given)) return tk_fail(err, TK_INVALID, "\"tool_calls\" must be an array");
    if (json_array_size(given) == 0) {
        json_object_del(message, "tool_calls"); /* some templates only ask whether the key is there */
        return TK_OK;
    }
    json_t *calls = json_deep_copy(given), *call;
    if (json_object_set_new(message, "tool_calls", calls) != 0) return no_memory(err);
    size_t index;
    json_array_foreach (calls, index, call) {
        json_t *function = json_object_get(call, "function");
        if (!json_is_string(json_object_get(function, "name")))
            return tk_fail(err, TK_INVALID, "tool_calls[%zu].function.name must be a string", index);
        if (!convert_arguments(function, habits->arguments_as_text || !habits->knows_tools) ||
            (habits->short_ids && !shorten_id(call, "id")))
            return no_memory(err);
        if (habits->only_objects && !json_is_object(json_object_get(function, "arguments")) &&
            json_object_set_new(function, "arguments", json_object()) != 0)
            return no_memory(err);
    }
    return TK_OK;
}

tk_status tk_history_plain(const json_t *given, const tk_history_habits *habits, json_t **out, tk_error *err)
{
    *out = NULL;
    if (!json_is_string(json_object_get(given, "role"))) return tk_fail(err, TK_INVALID, "\"role\" must be a string");
    if (!instructs(given) && !has_role(given, "user") && !has_role(given, "assistant") && !has_role(given, "tool"))
        return tk_fail(err, TK_INVALID, "\"role\" must be system, developer, user, assistant or tool, not \"%.100s\"",
                       json_string_value(json_object_get(given, "role")));
    json_t *message = *out = json_object(), *value;
    if (!message) return no_memory(err);
    const char *key;
    json_object_foreach ((json_t *)given, key, value) {
        if (!json_is_null(value) && json_object_set(message, key, value) != 0) return no_memory(err);
    }
    if (habits->short_ids && has_role(message, "tool") && !shorten_id(message, "tool_call_id")) return no_memory(err);
    TK_TRY(flatten_content(message, err));
    return adapt_calls(message, habits, err);
}

/* Of the results from `first` on, which may be in any order, the one that names the call; or else the first. */
static size_t find_result(const json_t *messages, size_t first, const json_t *call)
{
    for (size_t at = first; at < first + MAX_RESULTS_SEARCHED && has_role(json_array_get(messages, at), "tool"); at++) {
        if (json_equal(json_object_get(call, "id"), json_object_get(json_array_get(messages, at), "tool_call_id")))
            return at;
    }
    return first;
}

/* Gives each call a turn of its own, followed by its result. Spoils `messages`. */
static bool split_calls(json_t *messages, json_t *out)
{
    for (size_t at = 0; at < json_array_size(messages);) {
        json_t *message = json_array_get(messages, at++), *call;
        const json_t *calls = json_object_get(message, "tool_calls");
        if (!calls && json_array_append(out, message) != 0) return false;
        size_t index;
        json_array_foreach (calls, index, call) {
            json_t *turn = index ? json_pack("{ssss}", "role", "assistant", "content", "") : tk_value_copy(message);
            if (json_array_append_new(out, turn) != 0 ||
                json_object_set_new(turn, "tool_calls", json_pack("[O]", call)) != 0)
                return false;
            if (!has_role(json_array_get(messages, at), "tool")) continue;
            const size_t result = find_result(messages, at, call);
            if (json_array_append(out, json_array_get(messages, result)) != 0) return false;
            json_array_set(messages, result, json_array_get(messages, at++));
        }
    }
    return true;
}

static void append_paragraph(tk_buffer *text, const json_t *string)
{
    if (text->size > 0 && json_string_length(string) > 0) tk_buffer_append_text(text, "\n\n");
    append_string(text, string);
}

/* Whether the two become one turn, for a template that takes one system message. */
static bool shares_turn(const json_t *message, const json_t *next, bool at_start)
{
    if (at_start) return instructs(next);
    if (has_role(message, "developer")) return has_role(next, "developer") || has_role(next, "user");
    return has_role(message, "user") && has_role(next, "developer");
}

/* The developer's messages become the system's. If the template takes only one of those, the opening ones are joined,
 * and the developer's later ones go to the user's side. A later system message is left for the template to judge. */
static bool place_instructions(const json_t *messages, bool one_system, json_t *out)
{
    for (size_t at = 0, end; at < json_array_size(messages); at = end) {
        json_t *turn = json_array_get(messages, at);
        const bool at_start = at == 0 && instructs(turn);
        end = at + 1;
        while (one_system && shares_turn(json_array_get(messages, end - 1), json_array_get(messages, end), at_start))
            end++;
        if (end > at + 1) {
            tk_buffer text = {0};
            for (size_t i = at; i < end; i++)
                append_paragraph(&text, json_object_get(json_array_get(messages, i), "content"));
            if (!set_text(turn, "content", &text)) return false;
        }
        const char *role = at_start || !one_system ? "system" : "user";
        if (has_role(turn, "developer") && json_object_set_new(turn, "role", json_string(role)) != 0) return false;
        if (json_array_append(out, turn) != 0) return false;
    }
    return true;
}

/* Appends a message's content, with its calls or its being a result spelt out. */
static void append_spelt_out(tk_buffer *text, const json_t *message)
{
    if (has_role(message, "tool")) {
        tk_buffer_append_text(text, text->size ? "\n<tool_response>\n" : "<tool_response>\n");
        append_string(text, json_object_get(message, "content"));
        tk_buffer_append_text(text, "\n</tool_response>");
        return;
    }
    append_paragraph(text, json_object_get(message, "content"));
    size_t index;
    json_t *call;
    json_array_foreach (json_object_get(message, "tool_calls"), index, call) {
        const json_t *function = json_object_get(call, "function");
        tk_buffer_printf(text, "%s" TK_HERMES_OPEN "\n{\"name\": ", text->size && index == 0 ? "\n" : "");
        tk_json_spell(text, json_object_get(function, "name"));
        tk_buffer_append_text(text, ", \"arguments\": ");
        append_string(text, json_object_get(function, "arguments"));
        tk_buffer_append_text(text, "}\n" TK_HERMES_CLOSE);
    }
}

static bool involves_tools(const json_t *message)
{
    return has_role(message, "tool") || json_object_get(message, "tool_calls");
}

static const char *speaker(const json_t *message)
{
    return has_role(message, "tool") ? "user" : json_string_value(json_object_get(message, "role"));
}

/* Calls become the assistant's text and results the user's. They join a neighbouring turn of the same speaker, since
 * many templates insist that speakers alternate. */
static bool spell_out_tools(const json_t *messages, json_t *out)
{
    for (size_t at = 0; at < json_array_size(messages);) {
        json_t *message = json_array_get(messages, at++), *turn = tk_value_copy(message), *next;
        if (json_array_append_new(out, turn) != 0 ||
            json_object_set_new(turn, "role", json_string(speaker(message))) != 0)
            return false;
        json_object_del(turn, "tool_calls");
        tk_buffer text = {0};
        append_spelt_out(&text, message);
        for (; (next = json_array_get(messages, at)); message = next, at++) {
            if (strcmp(speaker(message), speaker(next)) != 0 || !(involves_tools(message) || involves_tools(next)))
                break;
            append_spelt_out(&text, next);
        }
        if (!set_text(turn, "content", &text)) return false;
    }
    return true;
}

static void append_description(tk_buffer *text, const json_t *tools)
{
    if (text->size > 0) tk_buffer_append_text(text, "\n\n");
    tk_buffer_append_text(text, "These tools are available, one on each line:\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        tk_json_spell(text, json_object_get(json_array_get(tools, i), "function"));
        tk_buffer_append_text(text, "\n");
    }
    tk_buffer_append_text(text,
                          "\nTo use a tool, write its name and its arguments as JSON in this form:\n" TK_HERMES_OPEN
                          "\n{\"name\": \"tool_name\", \"arguments\": {\"parameter\": \"value\"}}\n" TK_HERMES_CLOSE
                          "\nThe result comes back between <tool_response> and </tool_response>. "
                          "If no tool is needed, answer directly.");
}

/* The description ends the system turn. Where there can be none, that whole turn opens the user's first. */
static bool describe_tools(json_t *messages, const json_t *tools, bool knows_system)
{
    tk_buffer text = {0};
    if (has_role(json_array_get(messages, 0), "system")) {
        append_string(&text, json_object_get(json_array_get(messages, 0), "content"));
        json_array_remove(messages, 0);
    }
    append_description(&text, tools);
    json_t *first = json_array_get(messages, 0);
    if (!knows_system && has_role(first, "user")) {
        append_paragraph(&text, json_object_get(first, "content"));
    } else {
        first = json_pack("{ss}", "role", knows_system ? "system" : "user");
        text.failed |= json_array_insert_new(messages, 0, first) != 0;
    }
    return set_text(first, "content", &text);
}

static tk_status reshape(const json_t *plain, const json_t *tools, const tk_history_habits *habits, json_t *out,
                         tk_error *err)
{
    json_t *placed = json_array();
    bool done = placed && place_instructions(plain, habits->one_system, placed);
    if (done && !habits->knows_tools)
        done = spell_out_tools(placed, out) && (!tools || describe_tools(out, tools, habits->knows_system));
    else if (done)
        done = habits->one_call_per_turn ? split_calls(placed, out) : json_array_extend(out, placed) == 0;
    json_decref(placed);
    return done ? TK_OK : no_memory(err);
}

tk_status tk_history_adapt(const json_t *messages, const json_t *tools, const tk_history_habits *habits, json_t **out,
                           tk_error *err)
{
    *out = NULL;
    if (json_array_size(messages) == 0) return tk_fail(err, TK_INVALID, "messages must be an array of at least one");
    json_t *plain = json_array(), *adapted = json_array();
    tk_status status = plain && adapted ? TK_OK : no_memory(err);
    for (size_t i = 0; i < json_array_size(messages) && status == TK_OK; i++) {
        json_t *message;
        status = tk_history_plain(json_array_get(messages, i), habits, &message, err);
        if (json_array_append_new(plain, message) != 0 && status == TK_OK) status = no_memory(err);
        if (status != TK_OK) tk_fail_within(err, status, "messages[%zu]", i);
    }
    if (status == TK_OK) status = reshape(plain, tools, habits, adapted, err);
    json_decref(plain);
    if (status == TK_OK)
        *out = adapted;
    else
        json_decref(adapted);
    return status;
}
