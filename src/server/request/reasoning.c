#include "server/request/reasoning.h"

#include "base/util.h"

static void limit_reasoning(tk_turn_request *chat, int budget)
{
    if (budget == TK_REASONING_UNLIMITED) return;
    const bool first = chat->reasoning_budget == TK_REASONING_UNLIMITED;
    chat->reasoning_budget = first ? budget : TK_MIN(budget, chat->reasoning_budget);
}

void tk_read_reasoning_effort(const tk_fields *fields, const char *name, tk_turn_request *chat)
{
    static const char *const efforts[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max", NULL};
    static const int budgets[] = {0, 128, 512, 2048}; /* the higher efforts have no limit */
    const int effort = tk_field_choice(fields, name, efforts);
    if (effort >= 0 && effort < (int)TK_COUNT(budgets)) limit_reasoning(chat, budgets[effort]);
}

void tk_read_reasoning_budget(const tk_fields *fields, const char *name, tk_turn_request *chat)
{
    int budget = TK_REASONING_UNLIMITED;
    tk_field_int(fields, name, TK_REASONING_UNLIMITED, &budget);
    limit_reasoning(chat, budget);
}

void tk_read_thinking_switch(const tk_fields *fields, const char *name, tk_turn_request *chat)
{
    bool thinks = true;
    tk_field_bool(fields, name, &thinks);
    if (!thinks) limit_reasoning(chat, 0);
}

void tk_read_reasoning(const tk_fields *body, tk_turn_request *chat)
{
    const tk_fields reasoning = tk_field_object(body, "reasoning");
    const tk_fields variables = tk_field_object(body, "chat_template_kwargs");
    chat->variables = variables.object;
    tk_read_reasoning_effort(body, "reasoning_effort", chat);
    tk_read_reasoning_effort(&reasoning, "effort", chat);
    tk_read_thinking_switch(&reasoning, "enabled", chat);
    tk_read_thinking_switch(body, "enable_thinking", chat);
    tk_read_thinking_switch(&variables, "enable_thinking", chat);

    tk_read_reasoning_budget(&reasoning, "max_tokens", chat);
    tk_read_reasoning_budget(body, "thinking_budget_tokens", chat);
    tk_read_reasoning_budget(body, "reasoning_budget_tokens", chat);
    tk_field_choice(body, "reasoning_format", (const char *const[]){"auto", "deepseek", NULL});
}
