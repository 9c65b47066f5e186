#include "chat/prompt/plain.h"

#include <ctype.h>

#include <xxhash.h>

#include "chat/prompt/messages.h"
#include "file/json.h"

static tk_status no_memory(tk_error *err)
{
    return tk_fail_memory(err, "reading the messages");
}

static tk_status check_part(const json_t *part, tk_error *err)
{
    const json_t *type = json_object_get(part, "type");
    if (json_is_string(type) && !tk_value_says(type, "text"))
        return tk_fail(err, TK_UNSUPPORTED,
                       "a content part of type \"%.100s\" is not supported: only text and images are",
                       json_string_value(type));
    if (json_is_string(json_object_get(part, "text"))) return TK_OK;
    return tk_fail(err, TK_INVALID, "a content part must be {\"type\": \"text\", \"text\": \"...\"}");
}

static tk_status flatten_content(json_t *message, tk_error *err)
{
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) return TK_OK;
    if (content ? !json_is_array(content) : !tk_message_is(message, "assistant") && !tk_message_is(message, "tool"))
        return tk_fail(err, TK_INVALID, "\"content\" must be a string or an array of text parts");
    for (size_t i = 0; i < json_array_size(content); i++) TK_TRY(check_part(json_array_get(content, i), err));
    tk_buffer text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (i > 0) tk_buffer_append_text(&text, "\n");
        tk_append_string(&text, json_object_get(json_array_get(content, i), "text"));
    }
    return tk_set_text(message, "content", &text) ? TK_OK : no_memory(err);
}

/* Equal ids stay equal, so a result still names its call. */
static bool shorten_id(json_t *object, const char *key)
{
    const json_t *id = json_object_get(object, key);
    const char *text = json_is_string(id) ? json_string_value(id) : "";
    size_t n_symbols = 0;
    while (isalnum((unsigned char)text[n_symbols])) n_symbols++;
    if (n_symbols == TK_SHORT_ID_LENGTH && json_string_length(id) == n_symbols) return true;
    char shortened[TK_SHORT_ID_LENGTH + 1];
    tk_call_id_spell(XXH3_64bits(text, json_string_length(id)), shortened, TK_SHORT_ID_LENGTH);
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
        return tk_set_text(function, "arguments", &text);
    }
    json_t *parsed = NULL;
    tk_error ignored;
    const tk_status status = tk_json_parse(json_string_value(given), json_string_length(given), &parsed, &ignored);
    return status == TK_OK ? json_object_set_new(function, "arguments", parsed) == 0 : status != TK_NO_MEMORY;
}

static tk_status adapt_calls(json_t *message, const tk_habits *habits, tk_error *err)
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
        if (!convert_arguments(function, habits->arguments_as_text) ||
            (habits->rules->short_ids && !shorten_id(call, "id")))
            return no_memory(err);
    }
    return TK_OK;
}

tk_status tk_message_plain(const json_t *given, const tk_habits *habits, json_t **out, tk_error *err)
{
    *out = NULL;
    if (!json_is_string(json_object_get(given, "role"))) return tk_fail(err, TK_INVALID, "\"role\" must be a string");
    if (!tk_message_instructs(given) && !tk_message_is(given, "user") && !tk_message_is(given, "assistant") &&
        !tk_message_is(given, "tool"))
        return tk_fail(err, TK_INVALID, "\"role\" must be system, developer, user, assistant or tool, not \"%.100s\"",
                       json_string_value(json_object_get(given, "role")));
    json_t *message = *out = json_object(), *value;
    if (!message) return no_memory(err);
    const char *key;
    json_object_foreach ((json_t *)given, key, value) {
        if (!json_is_null(value) && json_object_set(message, key, value) != 0) return no_memory(err);
    }
    if (habits->rules->short_ids && tk_message_is(message, "tool") && !shorten_id(message, "tool_call_id"))
        return no_memory(err);
    TK_TRY(flatten_content(message, err));
    return adapt_calls(message, habits, err);
}

tk_status tk_messages_plain(const json_t *given, const tk_habits *habits, json_t **out, tk_error *err)
{
    *out = NULL;
    if (json_array_size(given) == 0) return tk_fail(err, TK_INVALID, "messages must be an array of at least one");
    if (!(*out = json_array())) return no_memory(err);
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_t *message;
        tk_status status = tk_message_plain(json_array_get(given, i), habits, &message, err);
        if (json_array_append_new(*out, message) != 0 && status == TK_OK) status = no_memory(err);
        if (status != TK_OK) return tk_fail_within(err, status, "messages[%zu]", i);
    }
    return TK_OK;
}
