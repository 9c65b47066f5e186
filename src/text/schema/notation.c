#include "text/schema/notation.h"

#include <string.h>

static bool spell_string(tk_buffer *out, const char *bytes, size_t size, tk_schema_form form, const char *quote)
{
    tk_buffer_append_text(out, quote);
    for (size_t i = 0; i < size; i++) {
        char escape[TK_JSON_ESCAPE_BYTES];
        const bool is_quote = bytes[i] == '"' || bytes[i] == '\'';
        if (form == TK_SCHEMA_PYTHON && bytes[i] == *quote)
            tk_buffer_printf(out, "\\%s", quote);
        else if (form == TK_SCHEMA_PYTHON && !is_quote && tk_json_escape((uint8_t)bytes[i], escape))
            tk_buffer_printf(out, "\\%s", escape);
        else
            tk_buffer_append(out, bytes + i, 1);
    }
    tk_buffer_append_text(out, quote);
    return form == TK_SCHEMA_PYTHON || !memmem(bytes, size, quote, strlen(quote));
}

static const char *usual_quote(tk_schema_form form)
{
    return form == TK_SCHEMA_PYTHON ? "\"" : TK_RAW_QUOTE;
}

bool tk_notation_spell_key(tk_buffer *out, const char *key, size_t size_bytes, tk_schema_form form)
{
    bool is_bare = size_bytes > 0;
    for (size_t i = 0; i < size_bytes; i++)
        is_bare &= (uint8_t)key[i] > ' ' && !strchr(TK_NOTATION_PUNCTUATION, key[i]);
    if (!is_bare) return spell_string(out, key, size_bytes, form, usual_quote(form));
    tk_buffer_append(out, key, size_bytes);
    return true;
}

static bool spell(tk_buffer *out, const json_t *value, tk_schema_form form, const char *quote, bool python_words)
{
    const bool is_python = form == TK_SCHEMA_PYTHON;
    const char *comma = "", *key;
    size_t index, key_bytes;
    json_t *item;
    bool fits = true;
    if (json_is_string(value))
        return spell_string(out, json_string_value(value), json_string_length(value), form, quote);
    if (json_is_array(value)) {
        tk_buffer_append_text(out, "[");
        json_array_foreach (value, index, item) {
            tk_buffer_append_text(out, comma);
            fits &= spell(out, item, form, quote, python_words);
            comma = is_python ? ", " : ",";
        }
        tk_buffer_append_text(out, "]");
    } else if (json_is_object(value)) {
        tk_buffer_append_text(out, "{");
        json_object_keylen_foreach ((json_t *)value, key, key_bytes, item) {
            tk_buffer_append_text(out, comma);
            fits &= is_python ? spell_string(out, key, key_bytes, form, quote)
                              : tk_notation_spell_key(out, key, key_bytes, form);
            tk_buffer_append_text(out, is_python ? ": " : ":");
            fits &= spell(out, item, form, quote, python_words);
            comma = is_python ? ", " : ",";
        }
        tk_buffer_append_text(out, "}");
    } else if (python_words && !json_is_number(value)) {
        tk_buffer_append_text(out, tk_json_words[json_is_null(value) ? 0 : json_is_true(value) ? 1 : 2].python);
    } else {
        tk_json_spell(out, value);
    }
    return fits;
}

bool tk_notation_spell(tk_buffer *out, const json_t *value, tk_schema_form form)
{
    return spell(out, value, form, usual_quote(form), form == TK_SCHEMA_PYTHON);
}

/* Frees the spelling. */
static tk_node_id spelt(tk_grammar *grammar, tk_buffer *spelling, bool fits, tk_node_id next)
{
    if (spelling->failed) grammar->status = TK_NO_MEMORY;
    next = fits ? tk_grammar_bytes(grammar, spelling->data, spelling->size, next) : TK_NODE_FAIL;
    tk_buffer_free(spelling);
    return next;
}

tk_node_id tk_notation_literal(tk_json_text *text, const json_t *value, tk_schema_form form, tk_node_id next)
{
    const char *const quotes[] = {usual_quote(form), "'"};
    const bool is_word = json_is_null(value) || json_is_boolean(value), is_scalar = is_word || json_is_number(value);
    const int n_quotes = form == TK_SCHEMA_PYTHON && !is_scalar ? 2 : 1;
    const int n_wordings = json_is_string(value) || json_is_number(value) ? 1 : 2;
    tk_node_id any = TK_NODE_FAIL;
    for (int i = 0; i < n_quotes * n_wordings; i++) {
        tk_buffer spelling = {0};
        const bool fits = spell(&spelling, value, form, quotes[i % n_quotes], i >= n_quotes);
        any = tk_grammar_either(text->grammar, any, spelt(text->grammar, &spelling, fits, next));
    }
    return any;
}

tk_node_id tk_notation_key(tk_json_text *text, const char *key, tk_schema_form form, tk_node_id next)
{
    tk_buffer spelling = {0};
    const bool fits = tk_notation_spell_key(&spelling, key, strlen(key), form);
    return spelt(text->grammar, &spelling, fits, next);
}
