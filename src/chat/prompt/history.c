/* Each step changes the list of messages in place, or fills a new one from it. */
#include "chat/prompt/history.h"

#include "base/util.h"
#include "chat/prompt/described.h"
#include "chat/prompt/messages.h"
#include "chat/prompt/repair.h"
#include "chat/template.h"

enum { MAX_RESULTS_SEARCHED = 256 };

/* Of the results from `first` on, which may be in any order, the one that names the call; or else the first. */
static size_t find_result(const json_t *messages, size_t first, const json_t *call)
{
    for (size_t at = first; at < first + MAX_RESULTS_SEARCHED && tk_message_is(json_array_get(messages, at), "tool");
         at++) {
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
            if (!tk_message_is(json_array_get(messages, at), "tool")) continue;
            const size_t result = find_result(messages, at, call);
            if (json_array_append(out, json_array_get(messages, result)) != 0) return false;
            json_array_set(messages, result, json_array_get(messages, at++));
        }
    }
    return true;
}

/* Whether the two become one turn, for a template that takes one system message. */
static bool shares_turn(const json_t *message, const json_t *next, bool at_start)
{
    if (at_start) return tk_message_instructs(next);
    if (tk_message_instructs(message)) return tk_message_instructs(next) || tk_message_is(next, "user");
    return tk_message_is(message, "user") && tk_message_instructs(next);
}

/* The developer's messages become the system's. If the template takes only one of those, the opening ones are joined,
 * and later ones go to the user's side where they stand, which keeps the cached prefix. */
static bool place_instructions(const json_t *messages, bool one_system, json_t *out)
{
    for (size_t at = 0, end; at < json_array_size(messages); at = end) {
        json_t *turn = json_array_get(messages, at);
        const bool at_start = at == 0 && tk_message_instructs(turn);
        end = at + 1;
        while (one_system && shares_turn(json_array_get(messages, end - 1), json_array_get(messages, end), at_start))
            end++;
        if (end > at + 1) {
            tk_buffer text = {0};
            for (size_t i = at; i < end; i++)
                tk_append_paragraph(&text, json_object_get(json_array_get(messages, i), "content"));
            if (!tk_set_text(turn, "content", &text)) return false;
        }
        const char *role = at_start || !one_system ? "system" : "user";
        if (tk_message_instructs(turn) && json_object_set_new(turn, "role", json_string(role)) != 0) return false;
        if (json_array_append(out, turn) != 0) return false;
    }
    return true;
}

/* Moves an opening system message to the start of the user's text, if the template would lose it. */
static bool fold_system(json_t *messages, const tk_habits *habits)
{
    const json_t *system = json_array_get(messages, 0);
    const size_t count = json_array_size(messages), last_user = tk_messages_last_user(messages);
    const bool is_kept = habits->knows_system && (!habits->system_needs_last_user || last_user == count - 1);
    if (is_kept || !tk_message_is(system, "system")) return true;
    const size_t at = habits->knows_system && last_user < count ? last_user : 1;
    if (!tk_message_is(json_array_get(messages, at), "user") && !tk_messages_add(messages, at, "user", ""))
        return false;
    json_t *user = json_array_get(messages, at);
    return tk_set_paragraphs(user, "content", tk_message_text(system), tk_message_text(user)) &&
           json_array_remove(messages, 0) == 0;
}

static void drop_reasoning(json_t *message)
{
    for (size_t i = 0; i < TK_COUNT(TK_REASONING_KEYS); i++) json_object_del(message, TK_REASONING_KEYS[i]);
}

/* Before the user's last message it is the reasoning that goes, since these templates no longer show it there. */
static bool join_text_to_reasoning(json_t *messages)
{
    const size_t count = json_array_size(messages), last_user = tk_messages_last_user(messages);
    for (size_t at = 0; at < count; at++) {
        json_t *message = json_array_get(messages, at);
        if (!tk_message_calls(message) || json_string_length(tk_message_text(message)) == 0) continue;
        tk_buffer text = {0};
        tk_append_paragraph(&text, tk_chat_reasoning(message));
        tk_append_paragraph(&text, tk_message_text(message));
        drop_reasoning(message);
        if (last_user < count && at < last_user)
            tk_buffer_free(&text);
        else if (!tk_set_text(message, "reasoning_content", &text) ||
                 json_object_set_new(message, "content", json_string("")) != 0)
            return false;
    }
    return true;
}

static bool move_reasoning_to_parts(json_t *messages)
{
    for (size_t at = 0; at < json_array_size(messages); at++) {
        json_t *message = json_array_get(messages, at), *reasoning = tk_chat_reasoning(message);
        if (!tk_message_is(message, "assistant") || json_string_length(reasoning) == 0) continue;
        json_t *parts = json_pack("[{sssO}{sssO}]", "type", "thinking", "thinking", reasoning, "type", "text", "text",
                                  tk_message_text(message));
        if (json_object_set_new(message, "content", parts) != 0) return false;
    }
    return true;
}

static bool move_text_to_parts(json_t *messages)
{
    for (size_t at = 0; at < json_array_size(messages); at++) {
        json_t *message = json_array_get(messages, at), *text = tk_message_text(message);
        if (json_is_string(text) &&
            json_object_set_new(message, "content", json_pack("[{sssO}]", "type", "text", "text", text)) != 0)
            return false;
    }
    return true;
}

static bool make_distinct(json_t *messages)
{
    for (size_t at = 0; at < json_array_size(messages); at++)
        if (json_object_set_new(json_array_get(messages, at), "index", json_integer((json_int_t)at)) != 0) return false;
    return true;
}

/* Takes over the new list, and gives back the one that is now free to fill. */
static bool take(json_t **messages, json_t **spare)
{
    json_t *filled = *spare;
    *spare = *messages;
    *messages = filled;
    return json_array_clear(*spare) == 0;
}

static bool reshape(json_t **messages, json_t **spare, const json_t *tools, const tk_habits *habits, bool takes_turns,
                    json_t *markup)
{
    if (!place_instructions(*messages, habits->one_system, *spare) || !take(messages, spare)) return false;
    if (habits->one_call_per_turn && !(split_calls(*messages, *spare) && take(messages, spare))) return false;
    if (!habits->writes_results &&
        !(tk_spell_out_results(*messages, habits, tools != NULL, *spare) && take(messages, spare)))
        return false;
    if (tools && habits->describes_calls && !tk_describe_tools(*messages, habits->lists_tools ? NULL : tools))
        return false;
    if (!fold_system(*messages, habits)) return false;
    if (takes_turns && !(tk_repair_turns(*messages, habits->writes_calls, *spare) && take(messages, spare)))
        return false;
    if (!habits->writes_calls && !tk_spell_out_calls(*messages, habits->rules, markup)) return false;
    if (habits->rules->text_joins_reasoning && !join_text_to_reasoning(*messages)) return false;
    if (habits->reasoning_as_part && !move_reasoning_to_parts(*messages)) return false;
    if (habits->text_as_part && !move_text_to_parts(*messages)) return false;
    return !habits->compares_messages || make_distinct(*messages);
}

bool tk_history_adapt(json_t **messages, const json_t *tools, const tk_habits *habits, bool takes_turns, json_t *markup)
{
    json_t *spare = json_array();
    const bool done = spare && reshape(messages, &spare, tools, habits, takes_turns, markup);
    json_decref(spare);
    return done;
}
