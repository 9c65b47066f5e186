#include "chat/tools/tagged_call.h"

#include <string.h>

#include "base/util.h"
#include "file/json_value.h"
#include "text/schema/json_text.h"
#include "text/schema/schema.h"

void tk_tagged_call_free(tk_tagged_call *call)
{
    tk_buffer_free(&call->arguments);
    tk_grammar_free(&call->grammar);
    tk_match_free(&call->cache);
    *call = (tk_tagged_call){0};
}

static tk_verdict starts_with(const char *text, size_t size, const char *start)
{
    if (memcmp(text, start, TK_MIN(size, strlen(start))) != 0) return TK_NO;
    return size < strlen(start) ? TK_NOT_YET : TK_YES;
}

/* Reads `opening`, a name and ">", and stops at the newline that must follow. */
static tk_verdict read_tag(tk_tagged_call *call, const char *text, size_t size, const char *opening, const char **name,
                           size_t *name_bytes)
{
    const tk_verdict opens = starts_with(text + call->at, size - call->at, opening);
    if (opens != TK_YES) return opens;
    *name = text + call->at + strlen(opening);
    const char *from = TK_MAX(*name, text + call->searched),
               *line_end = memchr(from, '\n', (size_t)(text + size - from));
    call->searched = line_end ? 0 : size;
    if (!line_end) return TK_NOT_YET;
    if (line_end[-1] != '>') return TK_NO;
    *name_bytes = (size_t)(line_end - 1 - *name);
    call->at = (size_t)(line_end - text);
    return TK_YES;
}

static tk_verdict read_name(tk_tagged_call *call, const json_t *tools, const char *text, size_t size)
{
    const char *name;
    size_t name_bytes;
    const tk_verdict verdict = read_tag(call, text, size, TK_FUNCTION_OPEN, &name, &name_bytes);
    if (verdict != TK_YES) return verdict;
    call->name = tk_value_key(tools, name, name_bytes);
    if (!call->name) return TK_NO;
    const json_t *schema = json_object_get(json_object_get(tools, call->name), "parameters");
    const tk_schema_options options = {.is_arguments = true, .form = TK_SCHEMA_TYPED_TAG};
    call->cache.grammar = &call->grammar;
    tk_grammar_init(&call->grammar);
    call->out_of_memory =
        call->grammar.status != TK_OK || tk_schema_compile(&call->grammar, json_is_object(schema) ? schema : NULL,
                                                           options, &call->rule, &(tk_error){0}) != TK_OK;
    tk_buffer_append_text(&call->arguments, "{");
    return call->out_of_memory ? TK_NO : TK_YES;
}

static void append_escaped(tk_buffer *out, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        char escape[TK_JSON_ESCAPE_BYTES];
        if (tk_json_escape((unsigned char)text[i], escape))
            tk_buffer_printf(out, "\\%s", escape);
        else
            tk_buffer_append(out, text + i, 1);
    }
}

static void follow(tk_tagged_call *call, const char *text, size_t size)
{
    for (size_t i = 0; i < size && call->as_json != TK_MATCH_DEAD; i++) {
        call->as_json = tk_match_step(&call->cache, call->as_json, (uint8_t)text[i]);
        if (call->as_json != TK_MATCH_DEAD) tk_match_trim(&call->cache, &call->as_json);
    }
    call->out_of_memory |= call->cache.status == TK_NO_MEMORY;
}

static tk_verdict read_key(tk_tagged_call *call, const char *text, size_t size)
{
    const char *key;
    size_t key_bytes;
    const tk_verdict verdict = read_tag(call, text, size, TK_PARAMETER_OPEN, &key, &key_bytes);
    if (verdict != TK_YES) return verdict;
    tk_buffer_append_text(&call->arguments, call->arguments.size > 1 ? ", \"" : "\"");
    append_escaped(&call->arguments, key, key_bytes);
    tk_buffer_append_text(&call->arguments, "\": ");
    call->as_json = tk_match_start(&call->cache, call->rule);
    follow(call, key, key_bytes + strlen(">"));
    call->value = call->at + strlen("\n");
    call->quoted = false;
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

static tk_verdict read_value(tk_tagged_call *call, const char *text, size_t size)
{
    size_t end = call->at;
    tk_verdict closes;
    while ((closes = starts_with(text + end, size - end, TK_PARAMETER_CLOSE)) == TK_NO) end++;
    follow(call, text + call->at, end - call->at);
    call->at = end;

    const size_t new_bytes = end - TK_MIN(call->value, end); /* an empty value may share its two newlines */
    if (call->as_json == TK_MATCH_DEAD || (closes == TK_YES && !tk_match_may_end(&call->cache, call->as_json))) {
        if (!call->quoted) tk_buffer_append_text(&call->arguments, "\"");
        call->quoted = true;
        append_escaped(&call->arguments, text + call->value, new_bytes);
        call->value += new_bytes;
    }
    if (closes != TK_YES) return closes;
    if (call->quoted)
        tk_buffer_append_text(&call->arguments, "\"");
    else
        append_json(&call->arguments, text + call->value, new_bytes);
    call->at += strlen(TK_PARAMETER_CLOSE);
    call->value = 0;
    return TK_YES;
}

tk_verdict tk_tagged_call_scan(tk_tagged_call *call, const json_t *tools, const char *text, size_t size_bytes)
{
    tk_verdict verdict = TK_YES;
    while (verdict == TK_YES) {
        if (!call->value) call->at += strspn(text + call->at, TK_SPACES);
        if (!call->name) {
            verdict = read_name(call, tools, text, size_bytes);
        } else if (call->value) {
            verdict = read_value(call, text, size_bytes);
        } else if ((verdict = starts_with(text + call->at, size_bytes - call->at, TK_FUNCTION_CLOSE)) == TK_NO) {
            verdict = read_key(call, text, size_bytes);
        } else if (verdict == TK_YES) {
            call->at += strlen(TK_FUNCTION_CLOSE);
            tk_buffer_append_text(&call->arguments, "}");
            break;
        }
    }
    call->out_of_memory |= call->arguments.failed;
    return verdict;
}
