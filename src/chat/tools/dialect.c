/* Learns a template's ways by rendering small made-up chats. A call format is the template's own if our parser reads
 * back the call that the template wrote. */
#include "chat/tools/dialect.h"

#include <string.h>

#include "chat/tools/parser.h"
#include "file/json.h"

#define QUESTION "{\"role\": \"user\", \"content\": \"probe_question\"}"
#define SYSTEM(text) "{\"role\": \"system\", \"content\": \"" text "\"}"
#define ANSWER "{\"role\": \"assistant\", \"content\": \"probe_answer\"}"
#define CALL(id)                                                                             \
    "{\"id\": \"" id "\", \"type\": \"function\", \"function\": {\"name\": \"probe_tool\", " \
    "\"arguments\": \"{\\\"probe_key\\\": 1}\"}}"
#define CALLS(calls) "{\"role\": \"assistant\", \"tool_calls\": [" calls "]}"
#define RESULT(id) "{\"role\": \"tool\", \"tool_call_id\": \"" id "\", \"content\": \"probe_result\"}"
#define TOOLS                                                                                                          \
    "[{\"type\": \"function\", \"function\": {\"name\": \"probe_tool\", \"description\": \"probe_purpose\", "          \
    "\"parameters\": {\"type\": \"object\", \"properties\": {\"probe_key\": {\"type\": \"integer\", \"description\": " \
    "\"A key.\"}}, \"required\": [\"probe_key\"]}}}]"

static const tk_think_tags ANGLE_TAGS = {"<think>", "</think>"}, SQUARE_TAGS = {"[THINK]", "[/THINK]"};

typedef struct {
    tk_dialect *dialect;
    json_t *tools, *names;
    tk_prompt prompt;
    bool out_of_memory;
} prober;

/* The prompt, which lasts until the next; empty if the template refuses the chat. */
static const char *render(prober *self, const char *messages, const tk_history_habits *habits, bool with_tools)
{
    tk_error ignored;
    json_t *given = NULL, *adapted = NULL;
    tk_prompt_free(&self->prompt);
    tk_status status = tk_json_parse(messages, strlen(messages), &given, &ignored);
    if (status == TK_OK) status = tk_history_adapt(given, NULL, habits, &adapted, &ignored);
    const tk_chat chat = {.messages = adapted, .tools = with_tools ? self->tools : NULL, .add_generation_prompt = true};
    if (status == TK_OK) status = tk_chat_render(self->dialect->chat_template, &chat, &self->prompt, &ignored);
    json_decref(given);
    json_decref(adapted);
    self->out_of_memory |= status == TK_NO_MEMORY;
    return status == TK_OK ? tk_buffer_text(&self->prompt.text) : "";
}

static void count_probe_calls(void *count, const tk_parsed *event)
{
    static const char KEY[] = "\"probe_key\"";
    *(int *)count += event->kind == TK_PARSED_CALL && memmem(event->text, event->size_bytes, KEY, strlen(KEY));
}

static int count_calls(prober *self, const char *text, tk_call_format format)
{
    tk_error ignored;
    tk_parser *reply = NULL;
    int count = 0;
    const tk_parser_options syntax = {.think = self->dialect->think, .format = format, .names = self->names};
    tk_status status = tk_parser_create(&syntax, &reply, &ignored);
    if (status == TK_OK) status = tk_parser_feed(reply, text, strlen(text), count_probe_calls, &count, &ignored);
    self->out_of_memory |= status != TK_OK;
    tk_parser_destroy(reply);
    return count;
}

/* `opening` is the prompt from the question on, which a Llama 3 call must follow directly. */
static bool find_format(prober *self, const tk_history_habits *habits, const char *opening)
{
    const char *text =
        render(self, "[" QUESTION "," CALLS(CALL("probe0001")) "," RESULT("probe0001") "]", habits, true);
    const char *turn = strstr(text, "probe_question");
    if (!turn || !strstr(text, "probe_purpose") || !strstr(turn, "probe_result")) return false;
    if (strncmp(turn, opening, strlen(opening)) == 0) turn += strlen(opening);
    for (tk_call_format format = 0; format < TK_CALL_FORMAT_COUNT; format++) {
        if (count_calls(self, turn, format) != 1) continue;
        self->dialect->format = format;
        return true;
    }
    return false;
}

static void probe_system(prober *self)
{
    tk_history_habits *habits = &self->dialect->habits;
    const char *one = "[" SYSTEM("probe_first") "," QUESTION "]";
    const char *three = "[" SYSTEM("probe_first") "," SYSTEM("probe_second") "," QUESTION "," ANSWER
                                                                             "," SYSTEM("probe_late") "," QUESTION "]";
    habits->knows_system = strstr(render(self, one, habits, false), "probe_first") != NULL;
    const char *text = render(self, three, habits, false);
    habits->one_system = !strstr(text, "probe_first") || !strstr(text, "probe_second") || !strstr(text, "probe_late");
}

static void probe_tools(prober *self)
{
    tk_history_habits habits = self->dialect->habits;
    habits.knows_tools = true;
    const char *question = strstr(render(self, "[" QUESTION "]", &habits, true), "probe_question");
    char *opening = tk_strdup(question ? question : "");
    self->out_of_memory |= !opening;
    bool found = opening && find_format(self, &habits, opening);
    habits.arguments_as_text = !found;
    found = found || (opening && find_format(self, &habits, opening));
    tk_free(opening);
    if (!found) return;

    const char *two_calls =
        "[" QUESTION
        "," CALLS(CALL("probe0001") "," CALL("probe0002")) "," RESULT("probe0001") "," RESULT("probe0002") "]";
    const char *turn = strstr(render(self, two_calls, &habits, true), "probe_question");
    habits.one_call_per_turn = !turn || count_calls(self, turn, self->dialect->format) != 2;
    habits.short_ids = self->dialect->format == TK_CALLS_MISTRAL || self->dialect->format == TK_CALLS_MISTRAL_ARGS;
    habits.only_objects = self->dialect->format == TK_CALLS_XML;
    self->dialect->habits = habits;
}

/* A template knows reasoning if it opens it, writes it back, or takes it out of earlier turns. */
static bool probe_reasoning(prober *self)
{
    const tk_dialect *dialect = self->dialect;
    const char *with_field =
        "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"\", \"reasoning_content\": \"x\"}]";
    if (strstr(render(self, with_field, &dialect->habits, false), dialect->think.open)) return true;
    const char *with_tags =
        "[" QUESTION ", {\"role\": \"assistant\", \"content\": \"<think>probe_thought</think>probe_answer\"}," QUESTION
        "]";
    const char *text = render(self, with_tags, &dialect->habits, false);
    return strstr(text, "probe_answer") && !strstr(text, "probe_thought");
}

static tk_status probe(tk_dialect *dialect, tk_error *err)
{
    prober self = {.dialect = dialect, .names = json_pack("{sn}", "probe_tool")};
    self.out_of_memory = !self.names || tk_json_parse(TOOLS, strlen(TOOLS), &self.tools, err) != TK_OK;
    probe_system(&self);
    probe_tools(&self);
    dialect->reasons |= probe_reasoning(&self);
    json_decref(self.tools);
    json_decref(self.names);
    tk_prompt_free(&self.prompt);
    return self.out_of_memory ? tk_fail_memory(err, "examining the chat template") : TK_OK;
}

static int32_t token_spelt(const tk_tokenizer *tokenizer, const char *text)
{
    const size_t wanted = strlen(text);
    for (int32_t token = tk_tokenizer_size(tokenizer); token-- > 0;) {
        size_t size;
        const char *piece = tk_tokenizer_piece(tokenizer, token, &size);
        if (size == wanted && memcmp(piece, text, size) == 0) return token;
    }
    return -1;
}

static void show(tk_dialect *dialect, const char *marker)
{
    const int32_t token = token_spelt(dialect->tokenizer, marker);
    if (tk_tokenizer_is_control(dialect->tokenizer, token)) dialect->shown[dialect->n_shown++] = token;
}

static tk_status learn(tk_dialect *dialect, tk_error *err)
{
    const bool has_square_tags = token_spelt(dialect->tokenizer, SQUARE_TAGS.open) >= 0;
    dialect->think = has_square_tags ? SQUARE_TAGS : ANGLE_TAGS;
    dialect->reasons = token_spelt(dialect->tokenizer, dialect->think.open) >= 0;
    if (dialect->chat_template) TK_TRY(probe(dialect, err));
    show(dialect, dialect->think.open);
    show(dialect, dialect->think.close);
    show(dialect, tk_call_marker(dialect->format));
    if (tk_calls_have_tags(dialect->format)) show(dialect, TK_HERMES_CLOSE);
    if (dialect->format == TK_CALLS_MISTRAL_ARGS) {
        show(dialect, TK_MISTRAL_ID);
        show(dialect, TK_MISTRAL_ARGUMENTS);
    }
    return TK_OK;
}

tk_status tk_dialect_index_tokens(const tk_dialect *dialect, tk_error *err)
{
    tk_dialect *self = (tk_dialect *)dialect;
    pthread_mutex_lock(&self->trie_lock);
    const tk_status status =
        self->trie ? TK_OK : tk_token_trie_create(self->tokenizer, self->shown, self->n_shown, &self->trie, err);
    pthread_mutex_unlock(&self->trie_lock);
    return status;
}

const int32_t *tk_dialect_markers(const tk_dialect *dialect, int *count)
{
    *count = (int)dialect->n_shown;
    return dialect->shown;
}

tk_status tk_dialect_create(const tk_chat_template *chat_template, const tk_tokenizer *tokenizer, tk_dialect **out,
                            tk_error *err)
{
    tk_dialect *dialect = *out = tk_calloc(1, sizeof *dialect);
    if (!dialect) return tk_fail_memory(err, "examining the chat template");
    *dialect = (tk_dialect){.chat_template = chat_template,
                            .tokenizer = tokenizer,
                            .format = TK_CALLS_HERMES,
                            .trie_lock = PTHREAD_MUTEX_INITIALIZER};
    const tk_status status = learn(dialect, err);
    if (status != TK_OK) {
        tk_dialect_destroy(dialect);
        *out = NULL;
    }
    return status;
}

void tk_dialect_destroy(tk_dialect *dialect)
{
    if (!dialect) return;
    tk_token_trie_destroy(dialect->trie);
    tk_free(dialect);
}

const char *tk_dialect_call_format(const tk_dialect *dialect)
{
    static const char *const NAMES[TK_CALL_FORMAT_COUNT] = {"hermes", "llama3", "mistral", "mistral-args", "xml"};
    return dialect->habits.knows_tools ? NAMES[dialect->format] : "described";
}

bool tk_dialect_reasons(const tk_dialect *dialect)
{
    return dialect->reasons;
}

bool tk_dialect_shows_token(const tk_dialect *dialect, int32_t token)
{
    for (size_t i = 0; i < dialect->n_shown; i++) {
        if (dialect->shown[i] == token) return true;
    }
    return false;
}
