#include "chat/prompt/render.h"

#include <time.h>

#include "base/util.h"
#include "chat/prompt/history.h"
#include "chat/prompt/messages.h"
#include "chat/prompt/plain.h"
#include "chat/prompt/repair.h"

/* Each set of these is tried in turn, until the template takes the chat. */
enum { REPAIR_TURNS = 1, REPAIR_FIELDS = 2, ALL_REPAIRS = 3 };

static tk_status no_memory(tk_error *err)
{
    return tk_fail_memory(err, "preparing the prompt");
}

/* The word itself, or the nearest that the template does not refuse. NULL if it refuses them all. */
static const char *accepted_effort(const char *word, unsigned efforts)
{
    const int count = TK_COUNT(TK_EFFORTS);
    int wanted = 0;
    while (wanted < count && strcmp(TK_EFFORTS[wanted], word) != 0) wanted++;
    if (wanted == count) return word;
    for (int distance = 0; distance < count; distance++) {
        if (wanted + distance < count && efforts >> (wanted + distance) & 1) return TK_EFFORTS[wanted + distance];
        if (wanted >= distance && efforts >> (wanted - distance) & 1) return TK_EFFORTS[wanted - distance];
    }
    return NULL;
}

/* The date has no time of day, so that a prompt keeps its cached prefix. */
static bool add_functions(json_t *variables, const json_t *tools)
{
    char date[32];
    const time_t now = time(NULL);
    strftime(date, sizeof date, "%b %d %Y", localtime_r(&now, &(struct tm){0}));
    tk_buffer text = {0};
    if (tools)
        tk_json_spell(&text, tools);
    else
        tk_buffer_append_text(&text, "[]");
    return tk_set_text(variables, "functions", &text) &&
           json_object_set_new(variables, "datetime", json_string(date)) == 0;
}

/* Thinking is on unless the request says otherwise, as in llama-server. A switch named `thinking` is left alone unless
 * the request asks, since those models are trained to answer without. */
static bool fill_variables(json_t *variables, const tk_habits *habits, const tk_prompt_request *request,
                           const json_t *tools)
{
    const char *effort = request->reasoning_effort ? accepted_effort(request->reasoning_effort, habits->efforts) : NULL;
    if (json_object_set(variables, "enable_thinking", json_true()) != 0 ||
        (effort && json_object_set_new(variables, "reasoning_effort", json_string(effort)) != 0) ||
        (habits->needs_functions && !add_functions(variables, tools)))
        return false;
    if (habits->reads_thinking && (request->reasoning_effort || request->thinking_off) &&
        json_object_set(variables, "thinking", json_boolean(!request->thinking_off)) != 0)
        return false;
    if (request->variables && json_object_update(variables, (json_t *)request->variables) != 0) return false;
    return !request->thinking_off || json_object_set(variables, "enable_thinking", json_false()) == 0;
}

/* Takes over the messages. */
static tk_status render_repaired(const tk_chat_template *chat_template, const tk_habits *habits,
                                 const tk_prompt_request *request, json_t *messages, unsigned repairs, tk_prompt *out,
                                 tk_error *err)
{
    json_t *variables = json_object(), *markup = json_array(), *no_tools = json_array();
    json_t *tools = repairs & REPAIR_FIELDS ? json_deep_copy(request->tools) : json_incref((json_t *)request->tools);
    bool ready = variables && markup && no_tools && (tools || !request->tools);
    if (ready && repairs & REPAIR_FIELDS)
        ready = tk_repair_tools(tools) && tk_repair_messages(messages, habits->arguments_as_text);
    ready = ready && fill_variables(variables, habits, request, tools) &&
            tk_history_adapt(&messages, tools, habits, repairs & REPAIR_TURNS, markup);
    const json_t *absent = habits->needs_tool_list ? no_tools : NULL;
    const tk_chat chat = {.messages = messages,
                          .tools = tools && habits->takes_tools ? tools : absent,
                          .variables = variables,
                          .markup = markup,
                          .add_generation_prompt = true};
    const tk_status status = ready ? tk_chat_render(chat_template, &chat, out, err) : no_memory(err);
    json_t *const owned[] = {variables, markup, no_tools, tools, messages};
    for (size_t i = 0; i < TK_COUNT(owned); i++) json_decref(owned[i]);
    return status;
}

tk_status tk_prompt_render(const tk_chat_template *chat_template, const tk_habits *habits,
                           const tk_prompt_request *request, tk_prompt *out, tk_error *err)
{
    for (unsigned repairs = 0;; repairs++) {
        json_t *messages;
        tk_status status = tk_messages_plain(request->messages, habits, &messages, err);
        if (status != TK_OK) {
            json_decref(messages);
            return status;
        }
        status = render_repaired(chat_template, habits, request, messages, repairs, out, err);
        if (status != TK_INVALID || request->as_given || repairs == ALL_REPAIRS) return status;
    }
}
