#include "chat/prompt/probe.h"

#include <string.h>

#include "base/util.h"
#include "chat/dialects/table.h"
#include "chat/parser.h"
#include "chat/prompt/render.h"
#include "file/json.h"

#define SAYS(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define QUESTION SAYS("user", "probe_question")
#define ANSWER SAYS("assistant", "probe_answer")
#define FIRST SAYS("system", "probe_first")
#define SECOND SAYS("system", "probe_second")
#define LATE SAYS("system", "probe_late")
#define VALUE "7391"
#define CALL(id)                                                                             \
    "{\"id\": \"" id "\", \"type\": \"function\", \"function\": {\"name\": \"probe_tool\", " \
    "\"arguments\": \"{\\\"probe_key\\\": " VALUE "}\"}}"
#define CALLS(calls) "{\"role\": \"assistant\", \"tool_calls\": [" calls "]}"
#define RESULT(id) \
    "{\"role\": \"tool\", \"name\": \"probe_tool\", \"tool_call_id\": \"" id "\", \"content\": \"probe_result\"}"
#define THOUGHT "{\"role\": \"assistant\", \"content\": \"probe_answer\", \"reasoning_content\": \"probe_thought\"}"
#define TOOLS                                                                                                          \
    "[{\"type\": \"function\", \"function\": {\"name\": \"probe_tool\", \"description\": \"probe_purpose\", "          \
    "\"parameters\": {\"type\": \"object\", \"properties\": {\"probe_key\": {\"type\": \"integer\", \"description\": " \
    "\"A key.\"}}, \"required\": [\"probe_key\"]}}}]"

#define ASKED "[" QUESTION "]"
#define ONE_CALL "[" QUESTION "," CALLS(CALL("probe0001")) "," RESULT("probe0001") "]"
#define TWO_CALLS \
    "[" QUESTION "," CALLS(CALL("probe0001") "," CALL("probe0002")) "," RESULT("probe0001") "," RESULT("probe0002") "]"

typedef struct {
    const tk_chat_template *chat_template;
    tk_habits habits;
    tk_prompt_request request; /* all but the messages */
    json_t *callable;
    tk_prompt prompt;
    bool out_of_memory;
} prober;

/* The prompt, which lasts until the next; empty if the template refuses the chat. */
static const char *render(prober *self, const char *messages)
{
    tk_error ignored;
    json_t *given = NULL;
    tk_prompt_free(&self->prompt);
    tk_status status = tk_json_parse(messages, strlen(messages), &given, &ignored);
    self->request.messages = given;
    self->request.as_given = true;
    if (status == TK_OK)
        status = tk_prompt_render(self->chat_template, &self->habits, &self->request, &self->prompt, &ignored);
    json_decref(given);
    self->out_of_memory |= status == TK_NO_MEMORY;
    return status == TK_OK ? tk_buffer_text(&self->prompt.text) : "";
}

static bool shows(prober *self, const char *messages, const char *word)
{
    return strstr(render(self, messages), word) != NULL;
}

/* The habits of a template that does everything, under which a chat reaches it as it is. */
static void start_afresh(prober *self, const tk_dialect_rules *rules, const json_t *tools)
{
    self->request = (tk_prompt_request){.tools = tools};
    self->habits = (tk_habits){.rules = rules,
                               .takes_tools = tools != NULL,
                               .efforts = ~0U,
                               .knows_system = true,
                               .writes_calls = true,
                               .writes_results = true};
}

static void probe_variables(prober *self)
{
    tk_habits *habits = &self->habits;
    for (int needs = 0; needs <= 3; needs++) { /* the last gives up */
        habits->needs_tool_list = needs == 1;
        habits->needs_functions = needs == 2;
        if (*render(self, ASKED)) break;
    }
    if (*render(self, ASKED) && !shows(self, ASKED, "probe_question")) {
        habits->text_as_part = true;
        habits->text_as_part = shows(self, ASKED, "probe_question");
    }
    unsigned efforts = 0;
    for (size_t i = 0; i < TK_COUNT(TK_EFFORTS); i++) {
        self->request.reasoning_effort = TK_EFFORTS[i];
        efforts |= (*render(self, ASKED) != '\0') << i;
    }
    self->request.reasoning_effort = NULL;
    habits->efforts = efforts;

    size_t sizes[2];
    for (int on = 0; on < 2; on++) {
        json_t *variables = json_pack("{sb}", "thinking", on);
        self->out_of_memory |= !variables;
        self->request.variables = variables;
        sizes[on] = strlen(render(self, ASKED));
        json_decref(variables);
    }
    self->request.variables = NULL;
    habits->reads_thinking = sizes[0] && sizes[1] && sizes[0] != sizes[1];
}

static void probe_messages(prober *self)
{
    tk_habits *habits = &self->habits;
    /* Moving the system text is no help if the user's first message is lost too. */
    const bool knows_system =
        shows(self, "[" FIRST "," QUESTION "]", "probe_first") || !shows(self, ASKED, "probe_question");
    const char *text = render(self, "[" FIRST "," QUESTION "," ANSWER "]");
    const bool needs_last_user = knows_system && *text && !strstr(text, "probe_first");
    text = render(self, "[" FIRST "," SECOND "," QUESTION "," ANSWER "," LATE "," QUESTION "]");
    habits->one_system = !strstr(text, "probe_first") || !strstr(text, "probe_second") || !strstr(text, "probe_late");
    habits->knows_system = knows_system;
    habits->system_needs_last_user = needs_last_user;

    const char *listed = strstr(render(self, "[" QUESTION "," ANSWER "," QUESTION "]"), "probe_purpose");
    habits->lists_tools = listed != NULL;
    habits->compares_messages = listed && strstr(listed + 1, "probe_purpose");

    if (shows(self, "[" QUESTION "," THOUGHT "]", "probe_thought")) return;
    habits->reasoning_as_part = true;
    text = render(self, "[" QUESTION "," THOUGHT "]");
    /* A template that prints the list of parts also shows the name of their type. */
    habits->reasoning_as_part =
        strstr(text, "probe_thought") && !strstr(text, "thinking\"") && !strstr(text, "thinking'");
}

static void count_probe_calls(void *count, const tk_parsed *event)
{
    static const char KEY[] = "\"probe_key\"";
    *(int *)count += event->kind == TK_PARSED_CALL && memmem(event->text, event->size_bytes, KEY, strlen(KEY));
}

static int count_calls(prober *self, const char *text, const tk_dialect_rules *rules)
{
    tk_error ignored;
    tk_parser *parser = NULL;
    int count = 0;
    const tk_parser_options options = {
        .rules = rules, .think = rules->think.open ? &rules->think : &tk_think_dialect.think, .tools = self->callable};
    tk_status status = tk_parser_create(&options, &parser, &ignored);
    if (status == TK_OK) status = tk_parser_feed(parser, text, strlen(text), count_probe_calls, &count, &ignored);
    self->out_of_memory |= status != TK_OK;
    tk_parser_destroy(parser);
    return count;
}

/* The prompt from where the assistant's first turn starts, since some calls count only there. Failing that, from the
 * question on. */
static const char *render_from_reply(prober *self, const char *messages)
{
    const char *question = strstr(render(self, ASKED), "probe_question");
    char *opening = tk_strdup(question ? question : "");
    self->out_of_memory |= !opening;
    const char *turn = strstr(render(self, messages), "probe_question");
    if (turn && opening && strncmp(turn, opening, strlen(opening)) == 0) turn += strlen(opening);
    tk_free(opening);
    return turn ? turn : "";
}

/* The first of the dialects that reads back the call that the template writes, or NULL. */
static const tk_dialect_rules *find_written(prober *self, const tk_dialect_rules *const *dialects, size_t count)
{
    for (int as_text = 0; as_text < 2; as_text++) {
        self->habits.arguments_as_text = as_text;
        const char *turn = render_from_reply(self, ONE_CALL);
        for (size_t i = 0; i < count && strstr(turn, "probe_result"); i++) {
            if (!dialects[i]->read_call || count_calls(self, turn, dialects[i]) != 1) continue;
            self->habits.one_call_per_turn = count_calls(self, render_from_reply(self, TWO_CALLS), dialects[i]) != 2;
            return dialects[i];
        }
    }
    self->habits.arguments_as_text = false;
    return NULL;
}

/* The dialect of a template that lists tools and leaves calls out, or NULL. */
static const tk_dialect_rules *find_by_signature(prober *self)
{
    const char *text = render(self, ONE_CALL);
    if (!*text || strstr(text, VALUE)) return NULL;
    text = render(self, ASKED);
    for (size_t i = 0; i < TK_COUNT(TK_ALL_DIALECTS); i++)
        if (TK_ALL_DIALECTS[i]->signature && strstr(text, TK_ALL_DIALECTS[i]->signature)) return TK_ALL_DIALECTS[i];
    return NULL;
}

static void describe_calls(tk_habits *habits)
{
    habits->rules = &tk_hermes_dialect;
    habits->describes_calls = habits->arguments_as_text = true;
    habits->writes_calls = habits->writes_results = false;
}

static void probe_with_tools(prober *self, const json_t *tools)
{
    tk_habits *habits = &self->habits;
    start_afresh(self, &tk_hermes_dialect, tools);
    probe_variables(self);
    probe_messages(self);
    const tk_dialect_rules *rules = NULL;
    if (habits->lists_tools) rules = find_written(self, TK_ALL_DIALECTS, TK_COUNT(TK_ALL_DIALECTS));
    const bool writes_calls = rules != NULL;
    if (habits->lists_tools && !rules) rules = find_by_signature(self);
    habits->writes_results = shows(self, ONE_CALL, "probe_result");
    habits->writes_calls = writes_calls;
    habits->rules = rules;
    if (!rules) describe_calls(habits);
}

static void probe_without_tools(prober *self, const tk_habits *with_tools)
{
    tk_habits *habits = &self->habits;
    start_afresh(self, with_tools->rules, NULL);
    probe_variables(self);
    probe_messages(self);
    if (with_tools->describes_calls) {
        describe_calls(habits);
        return;
    }
    const bool writes_calls = find_written(self, &with_tools->rules, 1) != NULL;
    habits->writes_results = shows(self, ONE_CALL, "probe_result");
    habits->writes_calls = writes_calls;
}

static tk_status finish(prober *self, tk_error *err)
{
    json_decref(self->callable);
    tk_prompt_free(&self->prompt);
    return self->out_of_memory ? tk_fail_memory(err, "examining the chat template") : TK_OK;
}

tk_status tk_probe_habits(const tk_chat_template *chat_template, tk_habits *with_tools, tk_habits *without_tools,
                          tk_error *err)
{
    prober self = {.chat_template = chat_template, .callable = json_pack("{sn}", "probe_tool")};
    json_t *tools = NULL;
    self.out_of_memory = !self.callable || tk_json_parse(TOOLS, strlen(TOOLS), &tools, err) != TK_OK;
    probe_with_tools(&self, tools);
    *with_tools = self.habits;
    probe_without_tools(&self, with_tools);
    *without_tools = self.habits;
    /* Given the tools, the template would teach a dialect that we cannot read. One that is only for tools is kept. */
    if (with_tools->describes_calls && !tk_chat_template_has_tool_use(chat_template)) *with_tools = *without_tools;
    json_decref(tools);
    return finish(&self, err);
}

tk_status tk_probe_reasoning(const tk_chat_template *chat_template, const tk_habits *habits, const tk_think_tags *think,
                             bool *out, tk_error *err)
{
    prober self = {.chat_template = chat_template, .habits = *habits};
    *out |= shows(&self, "[" QUESTION "," THOUGHT "]", think->open);
    const char *text =
        render(&self, "[" QUESTION "," SAYS("assistant", "<think>probe_thought</think>probe_answer") "," QUESTION "]");
    *out |= strstr(text, "probe_answer") && !strstr(text, "probe_thought");
    return finish(&self, err);
}
