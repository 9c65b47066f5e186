#include "server/request/reasoning.h"

#include "base/util.h"
#include "file/json_value.h"

static const char *const efforts[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max", NULL};
enum { EFFORT_NONE = 0 };

static void limit_reasoning(tk_turn_request *chat, int budget)
{
    if (budget == TK_REASONING_UNLIMITED) return;
    const bool first = chat->reasoning_budget == TK_REASONING_UNLIMITED;
    chat->reasoning_budget = first ? budget : TK_MIN(budget, chat->reasoning_budget);
}

/* The template gets the word. The budget holds back a model whose template does not read it. */
static void limit_effort(tk_turn_request *chat, int effort)
{
    static const int budgets[] = {0, 128, 512, 2048}; /* the higher efforts have no limit */
    if (effort < (int)TK_COUNT(budgets)) limit_reasoning(chat, budgets[effort]);
    for (int lower = 0; lower < effort; lower++)
        if (chat->reasoning_effort == efforts[lower]) return;
    chat->reasoning_effort = efforts[effort];
}

void tk_read_reasoning_effort(const tk_fields *fields, const char *name, tk_turn_request *chat)
{
    const int effort = tk_field_choice(fields, name, efforts);
    if (effort >= 0) limit_effort(chat, effort);
}

static void read_budget(const tk_fields *fields, const char *name, tk_turn_request *chat)
{
    int budget = TK_REASONING_UNLIMITED;
    tk_field_int(fields, name, TK_REASONING_UNLIMITED, &budget);
    limit_reasoning(chat, budget);
}

static bool is_off(const tk_fields *fields, const char *name)
{
    bool on = true;
    tk_field_bool(fields, name, &on);
    return !on;
}

/* Ollama's `think` is a switch or an effort. Anthropic's `thinking` is an object, which some clients send as a switch.
 */
static void read_other_apis(const tk_fields *body, tk_turn_request *chat)
{
    if (json_is_string(tk_field(body, "think")))
        tk_read_reasoning_effort(body, "think", chat);
    else if (is_off(body, "think"))
        limit_effort(chat, EFFORT_NONE);

    const tk_fields thinking = {tk_field(body, "thinking"), body->fault, "thinking"};
    if (json_is_false(thinking.object) || tk_value_says(tk_field(&thinking, "type"), "disabled"))
        limit_effort(chat, EFFORT_NONE);
    read_budget(&thinking, "budget_tokens", chat);
}

static bool asks_to_think(const tk_fields *body, const tk_turn_request *chat)
{
    const json_t *thinking = tk_field(body, "thinking");
    return chat->reasoning_effort || json_is_true(thinking) || json_is_object(thinking) ||
           json_is_true(tk_field(body, "think")) || json_is_true(tk_field(body, "enable_thinking")) ||
           json_is_true(json_object_get(tk_field(body, "reasoning"), "enabled"));
}

/* The server's variables give way to the request's, and to what it asks of the reasoning in any spelling. */
static void add_server_variables(const json_t *defaults, const tk_fields *body, tk_api_request *request)
{
    tk_turn_request *chat = &request->chat;
    json_t *variables = tk_api_request_keep(request, json_deep_copy(defaults), body->fault);
    if (!variables) return;
    if (chat->reasoning_effort) json_object_del(variables, "reasoning_effort");
    if (asks_to_think(body, chat)) json_object_del(variables, "enable_thinking");
    if (chat->variables && json_object_update(variables, (json_t *)chat->variables) != 0) tk_fault_memory(body->fault);
    if (json_is_false(json_object_get(variables, "enable_thinking"))) limit_reasoning(chat, 0);
    chat->variables = variables;
}

void tk_read_reasoning(const tk_served_model *served, const tk_fields *body, tk_api_request *request)
{
    tk_turn_request *chat = &request->chat;
    const tk_fields reasoning = tk_field_object(body, "reasoning");
    const tk_fields variables = tk_field_object(body, "chat_template_kwargs");
    chat->variables = variables.object;
    tk_read_reasoning_effort(body, "reasoning_effort", chat);
    tk_read_reasoning_effort(&reasoning, "effort", chat);
    if (is_off(&reasoning, "enabled") || is_off(body, "enable_thinking")) limit_effort(chat, EFFORT_NONE);
    if (is_off(&variables, "enable_thinking")) limit_reasoning(chat, 0);
    read_other_apis(body, chat);
    if (served->rules.variables) add_server_variables(served->rules.variables, body, request);

    read_budget(&reasoning, "max_tokens", chat);
    read_budget(body, "thinking_budget_tokens", chat);
    read_budget(body, "reasoning_budget_tokens", chat);
    tk_field_choice(body, "reasoning_format", (const char *const[]){"auto", "deepseek", NULL});
}
