#include "support/turn_rig.h"

#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "chat/dialect_parts.h"
#include "file/json.h"
#include "support/gguf_writer.h"
#include "support/test.h"

const char RIG_PLAIN[] =
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) or m.role in ['system', 'tool'] %}"
    "{{ raise_exception('user and assistant take turns') }}{% endif %}({{ m.role }}:{{ m.content }}){% endfor "
    "%}(assistant:";

const char RIG_HERMES[] = "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}({{ m.role }}:{{ "
                          "m.content.split('</think>')[-1] }}"
                          "{% for c in m.tool_calls %}<tool_call>{\"name\": \"{{ c.function.name }}\", \"arguments\": "
                          "{{ c.function.arguments | tojson }}}</tool_call>{% endfor %}){% endfor %}(assistant:"
                          "{% if not enable_thinking and enable_thinking is defined %}<think></think>{% endif %}";

const char RIG_LLAMA3[] =
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}({{ m.role }}:{% if 'tool_calls' in m %}"
    "{% if m.tool_calls | length != 1 %}{{ raise_exception('one call') }}{% endif %}{% set f = "
    "m.tool_calls[0].function %}"
    "{\"name\": \"{{ f.name }}\", \"parameters\": {{ f.arguments | tojson }}}{% else %}{{ m.content }}{% endif %})"
    "{% endfor %}(assistant:";

/* This one takes the arguments as text. */
const char RIG_MISTRAL[] =
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}({{ m.tool_call_id }}:{{ m.content }}"
    "{% if m.tool_calls %}[TOOL_CALLS][{% for c in m.tool_calls %}{% if c.id | length != 9 %}{{ raise_exception('id') "
    "}}"
    "{% endif %}{{ '{\"name\": \"' + c.function.name + '\", \"arguments\": ' + c.function.arguments }}, \"id\": "
    "\"{{ c.id }}\"}{{ '' if loop.last else ', ' }}{% endfor %}]{% endif %}){% endfor %}";

const char RIG_MISTRAL_ARGS[] =
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}({{ m.content }}{% for c in m.tool_calls %}"
    "[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]{{ c.function.arguments | tojson }}{% endfor %}){% "
    "endfor %}";

const char RIG_XML[] =
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}({{ m.role }}:{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>\n<function={{ c.function.name }}>\n"
    "{% for key, value in c.function.arguments | items %}<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}"
    "</function>\n</tool_call>{% endfor %}){% endfor %}(assistant:";

const char RIG_GRANITE[] = "{% if tools %}{{ tools | tojson }} Answer with <|tool_call|>.{% endif %}"
                           "{% for m in messages %}({{ m.role }}:{{ m.content }}){% endfor %}(assistant:";

const char RIG_LFM[] = "{% if tools %}List of tools: {{ tools | tojson }}{% endif %}"
                       "{% for m in messages %}({{ m.role }}:{{ m.content }}){% endfor %}(assistant:";

const char RIG_GEMMA4[] =
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}({{ m.role }}:{% if m.reasoning_content %}"
    "<|channel>thought\n{{ m.reasoning_content }}\n<channel|>{% endif %}{% for c in m.tool_calls %}"
    "<|tool_call>call:{{ c.function.name }}{{ '{' }}{% for key, value in c.function.arguments | items %}{{ key }}:"
    "{{ value }}{% endfor %}}<tool_call|>{% endfor %}{{ m.content }}){% endfor %}(assistant:"
    "{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}";

const char RIG_HARMONY[] =
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %}"
    "{{ raise_exception('both') if m.content and m.thinking }}{% if m.thinking %}<|channel|>analysis<|message|>"
    "{{ m.thinking }}<|end|><|start|>assistant{% endif %}{% set f = m.tool_calls[0].function %} to=functions.{{ f.name "
    "}}"
    "<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>{% else %}<|message|>{{ m.content }}<|end|>"
    "{% endif %}{% endfor %}<|start|>assistant";

const char RIG_OPENS_THINKING[] = "{% for m in messages %}({{ m.role }}:{{ m.content }}){% endfor %}(assistant:<think>";

static const char *const CONTROL[] = {
    "</s>",          "<|hidden|>", "<|python_tag|>",      "[TOOL_CALLS]",      "[CALL_ID]",    "[ARGS]",
    "<|tool_call|>", "<|start|>",  "<|channel|>",         "<|constrain|>",     "<|message|>",  "<|end|>",
    "<|call|>",      "<|return|>", "<|tool_call_start|>", "<|tool_call_end|>", "<|tool_call>", "<tool_call|>",
    "<|\"|>"};
static const char *const WORDS[] = {"\":", "\"}", "{\"", ">{", ">x", "ab", "abab", "é", "</", "<t", "12", ",\""};

enum { N_TOKENS = 256 + TK_COUNT(CONTROL) + TK_COUNT(WORDS), END_OF_TURN = 256 };
enum { TYPE_NORMAL = 1, TYPE_CONTROL = 3, TYPE_BYTE = 6 };

static const char *write_vocabulary(const char *template_source, const char *tool_use)
{
    tk_buffer file = {0};
    gguf_begin(&file, 0, 8);
    gguf_put_key(&file, "tokenizer.chat_template", GGUF_STRING);
    gguf_put_string(&file, template_source);
    gguf_put_key(&file, "tokenizer.chat_template.tool_use", GGUF_STRING);
    gguf_put_string(&file, tool_use);
    gguf_put_key(&file, "tokenizer.ggml.model", GGUF_STRING);
    gguf_put_string(&file, "llama");
    gguf_put_key(&file, "tokenizer.ggml.add_space_prefix", GGUF_BOOL);
    gguf_put(&file, false, 1);
    gguf_put_u32_key(&file, "tokenizer.ggml.eos_token_id", END_OF_TURN);
    gguf_put_array_key(&file, "tokenizer.ggml.tokens", GGUF_STRING, N_TOKENS);
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        gguf_put_string(&file, spelling);
    }
    for (size_t i = 0; i < TK_COUNT(CONTROL); i++) gguf_put_string(&file, CONTROL[i]);
    for (size_t i = 0; i < TK_COUNT(WORDS); i++) gguf_put_string(&file, WORDS[i]);
    gguf_put_array_key(&file, "tokenizer.ggml.token_type", GGUF_I32, N_TOKENS);
    for (size_t i = 0; i < N_TOKENS; i++)
        gguf_put(&file, i < 256 ? TYPE_BYTE : i < 256 + TK_COUNT(CONTROL) ? TYPE_CONTROL : TYPE_NORMAL, 4);
    gguf_put_array_key(&file, "tokenizer.ggml.scores", GGUF_F32, N_TOKENS);
    for (size_t i = 0; i < N_TOKENS; i++) gguf_put(&file, 0, 4);
    gguf_put_data(&file, 0, 0);
    const char *path = scratch_write("rig.gguf", file.data, file.size);
    tk_buffer_free(&file);
    return path;
}

void rig_open(turn_rig *rig, const char *template_source)
{
    rig_open_with_tool_use(rig, template_source, "");
}

void rig_open_with_tool_use(turn_rig *rig, const char *template_source, const char *tool_use)
{
    tk_error err;
    rig_close(rig);
    assert_ok(tk_model_file_open(write_vocabulary(template_source, tool_use), &rig->model_file, &err));
    assert_ok(tk_tokenizer_create(rig->model_file, &rig->tokenizer, &err));
    assert_ok(tk_chat_template_create(rig->model_file, rig->tokenizer, NULL, &rig->chat_template, &err));
    assert_ok(tk_dialect_create(rig->chat_template, rig->tokenizer, &rig->dialect, &err));
    assert_ok(tk_dialect_index_tokens(rig->dialect, &err));
}

void rig_close(turn_rig *rig)
{
    tk_buffer_free(&rig->events);
    tk_buffer_free(&rig->call_so_far);
    tk_turn_free(&rig->turn);
    tk_dialect_destroy(rig->dialect);
    tk_chat_template_destroy(rig->chat_template);
    tk_tokenizer_destroy(rig->tokenizer);
    tk_model_file_destroy(rig->model_file);
    *rig = (turn_rig){0};
}

static char *replace(char *text, char from, char to)
{
    for (char *at = text; at && (at = strchr(at, from));) *at++ = to;
    return text;
}

char *rig_quoted(const char *text)
{
    return replace(replace(tk_strdup(text), '`', '"'), '~', '`');
}

tk_status rig_prepare(turn_rig *rig, const char *fields, tk_error *err)
{
    char *text = tk_format("{`messages`: [{`role`: `user`, `content`: `Hi`}]%s%s}", *fields ? ", " : "", fields);
    json_t *body = NULL;
    if (tk_json_parse(replace(text, '`', '"'), strlen(text), &body, err) != TK_OK)
        fail_msg("%s: %s", text, err->message);
    const json_t *budget = json_object_get(body, "budget");
    const tk_turn_request request = {
        .messages = json_object_get(body, "messages"),
        .tools = json_object_get(body, "tools"),
        .tool_choice = json_object_get(body, "tool_choice"),
        .response_format = json_object_get(body, "response_format"),
        .variables = json_object_get(body, "chat_template_kwargs"),
        .reasoning_effort = json_string_value(json_object_get(body, "reasoning_effort")),
        .single_call = json_is_false(json_object_get(body, "parallel_tool_calls")),
        .continues = json_is_true(json_object_get(body, "continues")),
        .streams_calls = json_is_true(json_object_get(body, "streams_calls")),
        .reasoning_budget = budget ? (int)json_integer_value(budget) : TK_REASONING_UNLIMITED,
    };
    tk_turn_free(&rig->turn);
    tk_buffer_truncate(&rig->events, 0);
    tk_buffer_truncate(&rig->call_so_far, 0);
    rig->n_calls = 0;
    json_t *before = json_deep_copy(body);
    const tk_status status = tk_turn_prepare(rig->dialect, &request, &rig->turn, err);
    assert_true(json_equal(before, body));
    json_decref(before);
    json_decref(body);
    tk_free(text);
    return status;
}

const char *rig_prompt(const turn_rig *rig)
{
    static char text[4096];
    snprintf(text, sizeof text, "%s", tk_buffer_text(&rig->turn.prompt.text));
    return replace(text, '"', '`');
}

/* The token with the longest spelling that starts the text. */
static int32_t first_token(const turn_rig *rig, const char *text, size_t *size)
{
    int32_t longest = (uint8_t)*text;
    *size = 1;
    for (int32_t token = 256; token < N_TOKENS; token++) {
        size_t piece_size;
        const char *piece = tk_tokenizer_piece(rig->tokenizer, token, &piece_size);
        if (piece_size <= *size || strncmp(piece, text, piece_size) != 0) continue;
        longest = token;
        *size = piece_size;
    }
    return longest;
}

int32_t rig_token(const turn_rig *rig, const char *text)
{
    char *quoted = rig_quoted(text);
    size_t size;
    const int32_t token = first_token(rig, quoted, &size);
    tk_free(quoted);
    assert_int_equal(size, strlen(text));
    return token;
}

bool rig_allows(turn_rig *rig, int32_t token)
{
    tk_error err;
    float logits[N_TOKENS + 70] = {0}; /* models pad their vocabularies */
    if (!rig->turn.constraint) return true;
    assert_ok(tk_constraint_mask(rig->turn.constraint, logits, TK_COUNT(logits), &err));
    for (size_t i = N_TOKENS; i < TK_COUNT(logits); i++) assert_true(isinf(logits[i]));
    return !isinf(logits[token]);
}

static void note_event(void *context, const tk_parsed *event)
{
    turn_rig *rig = context;
    const bool is_call = event->kind == TK_PARSED_CALL;
    assert_true(event->size_bytes > 0);
    if (is_call || event->kind == TK_PARSED_CALL_SO_FAR) {
        assert_true(event->size_bytes >= rig->call_so_far.size);
        assert_memory_equal(event->text, tk_buffer_text(&rig->call_so_far), rig->call_so_far.size);
        tk_buffer_truncate(&rig->call_so_far, 0);
        if (!is_call) tk_buffer_append(&rig->call_so_far, event->text, event->size_bytes);
        if (!is_call) return;
        assert_int_equal(event->call_index, rig->n_calls++);
        snprintf(rig->call_ids[event->call_index % 4], sizeof *rig->call_ids, "%s", event->call_id);
    }
    if (is_call || !rig->events.size || event->kind != rig->last_kind) {
        const char *label = is_call ? event->call_name : event->kind == TK_PARSED_CONTENT ? "C" : "R";
        tk_buffer_printf(&rig->events, "%s%s:", rig->events.size ? "|" : "", label);
    }
    tk_buffer_append(&rig->events, event->text, event->size_bytes);
    rig->last_kind = event->kind;
}

void rig_parse(turn_rig *rig, const char *text, size_t size_bytes)
{
    tk_error err;
    assert_ok(tk_parser_feed(rig->turn.parser, text, size_bytes, note_event, rig, &err));
}

void rig_take(turn_rig *rig, int32_t token)
{
    tk_error err;
    if (rig->turn.constraint) assert_ok(tk_constraint_accept(rig->turn.constraint, token, &err));
    size_t size;
    const char *piece = tk_tokenizer_piece(rig->tokenizer, token, &size);
    if (!tk_tokenizer_is_control(rig->tokenizer, token) || tk_dialect_shows_token(rig->dialect, token))
        rig_parse(rig, piece, size);
}

bool rig_write(turn_rig *rig, const char *text)
{
    char *quoted = rig_quoted(text);
    bool allowed = true;
    for (size_t at = 0, size; quoted[at] && allowed; at += size) {
        const int32_t token = first_token(rig, quoted + at, &size);
        allowed = rig_allows(rig, token);
        if (allowed) rig_take(rig, token);
    }
    tk_free(quoted);
    return allowed;
}

const char *rig_finish(turn_rig *rig)
{
    tk_error err;
    assert_ok(tk_parser_finish(rig->turn.parser, note_event, rig, &err));
    replace(replace(rig->events.data, '`', '~'), '"', '`');
    return tk_buffer_text(&rig->events);
}

bool rig_accepts(turn_rig *rig, const char *fields, const char *reply)
{
    tk_error err;
    assert_ok(rig_prepare(rig, fields, &err));
    return rig_write(rig, reply) && rig_write(rig, "</s>");
}

void rig_expect(turn_rig *rig, const char *fields, const char *reply, const char *events)
{
    if (!rig_accepts(rig, fields, reply)) fail_msg("masked: %s", reply);
    assert_string_equal(rig_finish(rig), events);
}

void rig_expect_at_every_cut(turn_rig *rig, const char *fields, const char *reply, const char *events)
{
    tk_error err;
    char *text = rig_quoted(reply);
    const size_t size = strlen(text);
    for (size_t cut = 0; cut <= size; cut++) { /* the last round goes byte by byte */
        assert_ok(rig_prepare(rig, fields, &err));
        for (size_t at = 0; cut == size && at < size; at++) rig_parse(rig, text + at, 1);
        if (cut < size) rig_parse(rig, text, cut);
        if (cut < size) rig_parse(rig, text + cut, size - cut);
        const char *found = rig_finish(rig);
        if (strcmp(found, events) != 0) fail_msg("%s cut at %zu gives %s, not %s", reply, cut, found, events);
    }
    tk_free(text);
}
