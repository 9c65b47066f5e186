/* Translates piece by piece. Whether the pieces make a value is left to whoever parses the JSON. */
#include "chat/calls/notation_call.h"

#include <string.h>

#include "base/util.h"
#include "text/schema/notation.h"

typedef struct {
    size_t depth;
    const char *quote; /* that ends the string being read; NULL outside one */
} notation_scan;

/* A name may hold the bracket that follows it, so the longest that fits is meant. */
static tk_verdict read_name(tk_call_scan *call, char bracket, const char *text, size_t size)
{
    const char *name, *longest = NULL;
    size_t name_bytes;
    json_t *unused;
    json_object_keylen_foreach ((json_t *)call->tools, name, name_bytes, unused) {
        if (memcmp(text, name, TK_MIN(size, name_bytes)) != 0) continue;
        if (size <= name_bytes) return TK_NOT_YET;
        if (text[name_bytes] == bracket && (!longest || name_bytes > strlen(longest))) longest = name;
    }
    if (!longest) return TK_NO;
    call->name = longest;
    call->at += strlen(longest) + 1;
    tk_buffer_append_text(&call->arguments, "{");
    return TK_YES;
}

static tk_verdict take(tk_call_scan *call, size_t size, const char *json)
{
    call->at += size;
    tk_buffer_append_text(&call->arguments, json);
    return TK_YES;
}

static tk_verdict read_in_string(tk_call_scan *call, notation_scan *scan, tk_schema_form form, const char *text,
                                 size_t size)
{
    const char *quote = scan->quote;
    const tk_verdict closes = tk_marker_starts(quote, NULL, text, size);
    if (closes == TK_NOT_YET) return TK_NOT_YET;
    if (closes == TK_YES) {
        scan->quote = NULL;
        return take(call, strlen(quote), "\"");
    }
    if (form != TK_SCHEMA_PYTHON || *text != '\\') {
        tk_call_scan_append_escaped(call, text, 1);
        return take(call, 1, "");
    }
    if (size < 2) return TK_NOT_YET;
    if (text[1] == '\'') return take(call, 2, "'");
    if (!text[1] || !strchr("\"\\/bfnrtu", text[1])) return take(call, 1, "\\\\"); /* Python keeps such a backslash */
    tk_buffer_append(&call->arguments, text, 2);
    return take(call, 2, "");
}

/* A key, a number or one of JSON's words. */
static tk_verdict read_word(tk_call_scan *call, const char *text, size_t size)
{
    size_t length = 0;
    while ((uint8_t)text[length] > ' ' && !strchr(TK_NOTATION_PUNCTUATION, text[length])) length++;
    if (length == size) return TK_NOT_YET;
    if (length == 0) return TK_NO;
    if (text[length] == ':' || text[length] == '=') {
        tk_buffer_append_text(&call->arguments, "\"");
        tk_call_scan_append_escaped(call, text, length);
        return take(call, length, "\"");
    }
    for (const tk_json_word *word = tk_json_words; word->json; word++) {
        if (length == strlen(word->json) &&
            (memcmp(text, word->json, length) == 0 || memcmp(text, word->python, length) == 0))
            return take(call, length, word->json);
    }
    if (strspn(text, "0123456789+-.eE") < length) return TK_NO;
    tk_buffer_append(&call->arguments, text, length);
    return take(call, length, "");
}

static tk_verdict read_piece(tk_call_scan *call, notation_scan *scan, tk_schema_form form, const char *text,
                             size_t size)
{
    const bool is_python = form == TK_SCHEMA_PYTHON;
    const char *quote = !is_python ? TK_RAW_QUOTE : *text == '"' ? "\"" : "'";
    const tk_verdict opens = tk_marker_starts(quote, NULL, text, size);
    if (opens == TK_NOT_YET) return TK_NOT_YET;
    if (opens == TK_YES) {
        scan->quote = quote;
        return take(call, strlen(quote), "\"");
    }
    const size_t space = strspn(text, TK_SPACES);
    if (space > 0) return take(call, space, "");
    if (*text == ',') return take(call, 1, ", ");
    if (*text == ':' || *text == '=') return take(call, 1, ": ");
    if (*text == '{' || *text == '[') {
        scan->depth++;
        return take(call, 1, *text == '{' ? "{" : "[");
    }
    if (*text != ']' && *text != (is_python && scan->depth == 1 ? ')' : '}')) return read_word(call, text, size);
    scan->depth--;
    return take(call, 1, *text == ']' ? "]" : "}");
}

tk_verdict tk_notation_call_read(tk_call_scan *call, tk_schema_form form, const char *text, size_t size_bytes)
{
    notation_scan *scan = tk_call_scan_state(call, sizeof *scan);
    if (!scan) return TK_NO;
    tk_verdict verdict = TK_YES;
    if (!call->name) {
        verdict = read_name(call, form == TK_SCHEMA_PYTHON ? '(' : '{', text + call->at, size_bytes - call->at);
        scan->depth = 1;
    }
    while (verdict == TK_YES && scan->depth > 0) {
        if (call->at == size_bytes) return TK_NOT_YET;
        verdict = (scan->quote ? read_in_string : read_piece)(call, scan, form, text + call->at, size_bytes - call->at);
    }
    return verdict;
}
