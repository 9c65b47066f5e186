/* Qwen3-Coder, Qwen3.5 and Nemotron 3, for each call, with a newline after each tag and each value:
 *
 *     <tool_call><function=f><parameter=a>12</parameter></function></tool_call>
 *
 * The tags do not say whether 12 is a number or a text. So a value is JSON if the tool's schema allows that JSON there,
 * and otherwise a string. Qwen3-Coder often leaves out <tool_call>, and Qwen3.5 may call without closing its
 * reasoning. */
#include <string.h>

#include "base/util.h"
#include "chat/dialects/table.h"
#include "file/json_value.h"
#include "text/schema/match.h"

#define OPEN "<tool_call>"
#define CLOSE "</tool_call>"
#define FUNCTION_OPEN "<function="
#define FUNCTION_CLOSE "</function>"
#define NAME_END ">\n"

typedef struct {
    tk_grammar grammar;
    tk_node_id rule;
    tk_match_cache cache;
    tk_match_state as_json; /* of the value so far */
    size_t searched;        /* an unfinished tag has no newline before this offset */
    size_t value;           /* where the part of it starts that is not yet in the arguments; 0 between values */
    bool quoted;            /* it has proved to be a string */
} tag_scan;

static void free_scan(void *state)
{
    tag_scan *tags = state;
    tk_grammar_free(&tags->grammar);
    tk_match_free(&tags->cache);
}

/* Reads `opening`, a name and ">", and stops at the newline that must follow. */
static tk_verdict read_tag(tk_call_scan *call, const char *text, size_t size, const char *opening, const char **name,
                           size_t *name_bytes)
{
    tag_scan *tags = call->state;
    const tk_verdict opens = tk_marker_starts(opening, NULL, text + call->at, size - call->at);
    if (opens != TK_YES) return opens;
    *name = text + call->at + strlen(opening);
    const char *from = TK_MAX(*name, text + tags->searched),
               *line_end = memchr(from, '\n', (size_t)(text + size - from));
    tags->searched = line_end ? 0 : size;
    if (!line_end) return TK_NOT_YET;
    if (line_end[-1] != '>') return TK_NO;
    *name_bytes = (size_t)(line_end - 1 - *name);
    call->at = (size_t)(line_end - text);
    return TK_YES;
}

static tk_verdict read_name(tk_call_scan *call, const char *text, size_t size)
{
    tag_scan *tags = call->state;
    const char *name;
    size_t name_bytes;
    const tk_verdict verdict = read_tag(call, text, size, FUNCTION_OPEN, &name, &name_bytes);
    if (verdict != TK_YES) return verdict;
    call->name = tk_value_key(call->tools, name, name_bytes);
    if (!call->name) return TK_NO;
    const json_t *schema = json_object_get(json_object_get(call->tools, call->name), "parameters");
    const tk_schema_options options = {.is_arguments = true, .form = TK_SCHEMA_TYPED_TAG};
    tags->cache.grammar = &tags->grammar;
    tk_grammar_init(&tags->grammar);
    call->out_of_memory =
        tags->grammar.status != TK_OK || tk_schema_compile(&tags->grammar, json_is_object(schema) ? schema : NULL,
                                                           options, &tags->rule, &(tk_error){0}) != TK_OK;
    tk_buffer_append_text(&call->arguments, "{");
    return call->out_of_memory ? TK_NO : TK_YES;
}

static void follow(tk_call_scan *call, const char *text, size_t size)
{
    tag_scan *tags = call->state;
    for (size_t i = 0; i < size && tags->as_json != TK_MATCH_DEAD; i++) {
        tags->as_json = tk_match_step(&tags->cache, tags->as_json, (uint8_t)text[i]);
        if (tags->as_json != TK_MATCH_DEAD) tk_match_trim(&tags->cache, &tags->as_json);
    }
    call->out_of_memory |= tags->cache.status == TK_NO_MEMORY;
}

static tk_verdict read_key(tk_call_scan *call, const char *text, size_t size)
{
    tag_scan *tags = call->state;
    const char *key;
    size_t key_bytes;
    const tk_verdict verdict = read_tag(call, text, size, TK_PARAMETER_OPEN, &key, &key_bytes);
    if (verdict != TK_YES) return verdict;
    tk_buffer_append_text(&call->arguments, call->arguments.size > 1 ? ", \"" : "\"");
    tk_call_scan_append_escaped(call, key, key_bytes);
    tk_buffer_append_text(&call->arguments, "\": ");
    tags->as_json = tk_match_start(&tags->cache, tags->rule);
    follow(call, key, key_bytes + strlen(">"));
    tags->value = call->at + strlen("\n");
    tags->quoted = false;
    return TK_YES;
}

static void append_json(tk_buffer *out, const char *text, size_t size)
{
    for (const tk_json_word *word = tk_json_words; word->json; word++) {
        if (size != strlen(word->python) || memcmp(text, word->python, size) != 0) continue;
        tk_buffer_append_text(out, word->json);
        return;
    }
    tk_buffer_append(out, text, size);
}

static tk_verdict read_value(tk_call_scan *call, const char *text, size_t size)
{
    tag_scan *tags = call->state;
    size_t end = call->at;
    tk_verdict closes;
    while ((closes = tk_marker_starts(TK_PARAMETER_CLOSE, NULL, text + end, size - end)) == TK_NO) end++;
    follow(call, text + call->at, end - call->at);
    call->at = end;

    const size_t new_bytes = end - TK_MIN(tags->value, end); /* an empty value may share its two newlines */
    if (tags->as_json == TK_MATCH_DEAD || (closes == TK_YES && !tk_match_may_end(&tags->cache, tags->as_json))) {
        if (!tags->quoted) tk_buffer_append_text(&call->arguments, "\"");
        tags->quoted = true;
        tk_call_scan_append_escaped(call, text + tags->value, new_bytes);
        tags->value += new_bytes;
    }
    if (closes != TK_YES) return closes;
    if (tags->quoted)
        tk_buffer_append_text(&call->arguments, "\"");
    else
        append_json(&call->arguments, text + tags->value, new_bytes);
    call->at += strlen(TK_PARAMETER_CLOSE);
    tags->value = 0;
    return TK_YES;
}

static tk_verdict read_call(tk_call_scan *call, const char *text, size_t size_bytes)
{
    const tag_scan *tags = tk_call_scan_state(call, sizeof *tags);
    call->free_state = free_scan;
    tk_verdict verdict = tags ? TK_YES : TK_NO;
    while (verdict == TK_YES) {
        if (!tags->value) call->at += strspn(text + call->at, TK_SPACES);
        if (!call->name) {
            verdict = read_name(call, text, size_bytes);
        } else if (tags->value) {
            verdict = read_value(call, text, size_bytes);
        } else if ((verdict = tk_marker_starts(FUNCTION_CLOSE, NULL, text + call->at, size_bytes - call->at)) ==
                   TK_NO) {
            verdict = read_key(call, text, size_bytes);
        } else if (verdict == TK_YES) {
            call->at += strlen(FUNCTION_CLOSE);
            tk_buffer_append_text(&call->arguments, "}");
            break;
        }
    }
    return verdict;
}

static tk_node_id calls(tk_call_grammar *self)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id call = tk_grammar_choice(grammar);
    const tk_node_id closing = tk_call_grammar_spaced(self, CLOSE, tk_call_grammar_end_or_more(self, OPEN, call));
    const tk_node_id end = tk_grammar_text(grammar, FUNCTION_CLOSE, closing);
    const tk_node_id named = tk_call_grammar_named(self, NAME_END, TK_NODE_RETURN, end);
    tk_grammar_add_way(grammar, call, tk_call_grammar_spaced(self, FUNCTION_OPEN, named));
    return call;
}

const tk_dialect_rules tk_xml_dialect = {
    .name = "xml",
    .open = OPEN,
    .closers = {CLOSE},
    .unmarked_start = FUNCTION_OPEN TK_NAME NAME_END,
    .reasoning_end = OPEN TK_GAP FUNCTION_OPEN TK_NAME NAME_END,
    .read_call = read_call,
    .form = TK_SCHEMA_TAGS,
    .calls = calls,
};
