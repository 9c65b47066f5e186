#include "chat/prompt/described.h"

#include "base/util.h"
#include "chat/dialects/table.h"
#include "chat/prompt/messages.h"

static const char HOW_TO_CALL[] =
    "To use a tool, write its name and its arguments as JSON in this form:\n"
    "<tool_call>\n{\"name\": \"tool_name\", \"arguments\": {\"parameter\": \"value\"}}\n</tool_call>\n"
    "When its result comes back, answer in your own words. If no tool is needed, answer directly.";

/* Results are set off in plain words. Given them between tags, SmolLM2-1.7B wrote the tags back instead of an answer in
 * 5 of 5 chats; with these two lines it answered all 5. */
static const char BEFORE_RESULT[] = "The tool returned:\n";
static const char AFTER_RESULTS[] = "\n\nUse this result to answer me";
/* Where no tool is on offer, this would lead a small model to write a call as its answer. */
static const char OR_CALL_AGAIN[] = ", or call another tool if you need more";

bool tk_describe_tools(json_t *messages, const json_t *tools)
{
    if (!tk_message_is(json_array_get(messages, 0), "system") && !tk_messages_add(messages, 0, "system", ""))
        return false;
    json_t *system = json_array_get(messages, 0);
    tk_buffer text = {0};
    tk_append_string(&text, tk_message_text(system));
    if (text.size > 0) tk_buffer_append_text(&text, "\n\n");
    if (tools) tk_buffer_append_text(&text, "These tools are available, one on each line:\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        tk_json_spell(&text, json_object_get(json_array_get(tools, i), "function"));
        tk_buffer_append_text(&text, i + 1 < json_array_size(tools) ? "\n" : "\n\n");
    }
    tk_buffer_append_text(&text, HOW_TO_CALL);
    return tk_set_text(system, "content", &text);
}

static void append_user_side(tk_buffer *text, const json_t *message)
{
    if (!tk_message_is(message, "tool")) {
        tk_append_paragraph(text, tk_message_text(message));
        return;
    }
    tk_buffer_printf(text, "%s%s", text->size ? "\n\n" : "", BEFORE_RESULT);
    tk_append_string(text, tk_message_text(message));
}

/* Results share a turn with each other and with the user's messages beside them. */
static bool shares_turn(const json_t *message, const json_t *next)
{
    if (tk_message_is(message, "tool")) return tk_message_is(next, "tool") || tk_message_is(next, "user");
    return tk_message_is(message, "user") && tk_message_is(next, "tool");
}

bool tk_spell_out_results(const json_t *messages, const tk_habits *habits, bool offers_tools, json_t *out)
{
    for (size_t at = 0; at < json_array_size(messages);) {
        json_t *message = json_array_get(messages, at++);
        if (!tk_message_is(message, "tool") && !shares_turn(message, json_array_get(messages, at))) {
            if (json_array_append(out, message) != 0) return false;
            continue;
        }
        if (!tk_messages_add(out, json_array_size(out), "user", "")) return false;
        tk_buffer text = {0};
        append_user_side(&text, message);
        while (shares_turn(message, json_array_get(messages, at)))
            append_user_side(&text, message = json_array_get(messages, at++));
        if (habits->describes_calls && tk_message_is(message, "tool"))
            tk_buffer_printf(&text, "%s%s.", AFTER_RESULTS, offers_tools ? OR_CALL_AGAIN : "");
        if (!tk_set_text(json_array_get(out, json_array_size(out) - 1), "content", &text)) return false;
    }
    return true;
}

static bool mark(json_t *markup, json_t *string, size_t begin, const char *marker)
{
    const size_t end = begin + strlen(marker);
    if (end > json_string_length(string) || memcmp(json_string_value(string) + begin, marker, end - begin) != 0)
        return true;
    return json_array_append_new(markup, json_pack("[OII]", string, (json_int_t)begin, (json_int_t)end)) == 0;
}

bool tk_spell_out_calls(json_t *messages, const tk_dialect_rules *rules, json_t *markup)
{
    if (!rules->write_calls) rules = &tk_hermes_dialect;
    for (size_t at = 0; at < json_array_size(messages); at++) {
        json_t *message = json_array_get(messages, at);
        if (!tk_message_calls(message)) continue;
        tk_buffer text = {0};
        tk_append_string(&text, tk_message_text(message));
        if (text.size > 0) tk_buffer_append_text(&text, "\n");
        const size_t begin = text.size;
        rules->write_calls(&text, tk_message_calls(message));
        const size_t end = text.size;
        json_object_del(message, "tool_calls");
        if (!tk_set_text(message, "content", &text) || !mark(markup, tk_message_text(message), begin, rules->open))
            return false;
        for (size_t i = 0; i < TK_COUNT(rules->closers) && rules->closers[i]; i++)
            if (!mark(markup, tk_message_text(message), end - strlen(rules->closers[i]), rules->closers[i]))
                return false;
    }
    return true;
}
