/* str, repr, HTML escaping and JSON. */
#include "text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/jinja/unicode.h"

/* Below a power of two, doubles lie closer together than above it. So where the nearest decimal is too low to read
 * back, the next one up may do. */
static bool adjust_to_read_back(char *text, double real)
{
    if (strtod(text, NULL) == real) return true;
    char *last_digit = strchr(text, 'e') - 1;
    int exponent;
    if (fabs(frexp(real, &exponent)) != 0.5 || *last_digit == '9') return false;
    ++*last_digit;
    return strtod(text, NULL) == real;
}

/* The fewest digits that read back as the same number, laid out as Python does. */
static void write_finite(tkj_context *ctx, double real)
{
    char text[32];
    int decimals = -1;
    do {
        tkj_spend(ctx, 32);
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    } while (!adjust_to_read_back(text, real));
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        tkj_write_literal(ctx, text);
    else
        tkj_printf(ctx, false, "%.*f", TK_MAX(decimals - exponent, 1), real);
}

static void write_float(tkj_context *ctx, double real, const char *nan, const char *infinity)
{
    if (isfinite(real))
        write_finite(ctx, real);
    else
        tkj_printf(ctx, false, "%s%s", real < 0 ? "-" : "", isnan(real) ? nan : infinity);
}

void tkj_write_char_escape(tkj_context *ctx, int32_t code, bool quoted)
{
    tkj_printf(ctx, quoted, code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x", (unsigned)code);
}

typedef enum { IN_SINGLE_QUOTES, IN_DOUBLE_QUOTES, IN_JSON, IN_ASCII_JSON, IN_HTML } escaping;

static bool needs_escape(int32_t code, escaping where)
{
    switch (where) {
    case IN_HTML: return code == '&' || code == '<' || code == '>' || code == '"' || code == '\'';
    case IN_JSON: return code < ' ' || code == '"' || code == '\\';
    case IN_ASCII_JSON: return code > '~' || needs_escape(code, IN_JSON);
    default: return code == '\\' || (code == '\'' && where == IN_SINGLE_QUOTES) || !tkj_is_printable(code);
    }
}

static const char *short_escape(int32_t code, escaping where)
{
    const bool json = where == IN_JSON || where == IN_ASCII_JSON;
    switch (code) {
    case '&': return "&amp;";
    case '<': return "&lt;";
    case '>': return "&gt;";
    case '"': return json ? "\\\"" : "&#34;";
    case '\'': return where == IN_HTML ? "&#39;" : "\\'";
    case '\\': return "\\\\";
    case '\n': return "\\n";
    case '\r': return "\\r";
    case '\t': return "\\t";
    case '\b': return json ? "\\b" : NULL;
    case '\f': return json ? "\\f" : NULL;
    default: return NULL;
    }
}

static void write_escape(tkj_context *ctx, int32_t code, escaping where, bool quoted)
{
    const char *escape = short_escape(code, where);
    if (escape)
        tkj_write_bytes(ctx, escape, strlen(escape), quoted);
    else if (where != IN_JSON && where != IN_ASCII_JSON)
        tkj_write_char_escape(ctx, code, quoted);
    else if (code < 0x10000)
        tkj_printf(ctx, quoted, "\\u%04x", (unsigned)code);
    else
        tkj_printf(ctx, quoted, "\\u%04x\\u%04x", 0xD800U + ((code - 0x10000) >> 10), 0xDC00U + (code & 0x3FF));
}

static void write_escaped(tkj_context *ctx, const tkj_text *text, escaping where, const char *delimiter)
{
    tkj_spend(ctx, text->length);
    tkj_write_literal(ctx, delimiter);
    size_t written = 0;
    for (size_t end = 0; end < text->size;) {
        const size_t begin = end;
        const int32_t code = tkj_next_char(text->bytes, &end);
        if (!needs_escape(code, where)) continue;
        tkj_write_part(ctx, text, written, begin);
        write_escape(ctx, code, where, tkj_is_quoted(text, begin));
        written = end;
    }
    tkj_write_part(ctx, text, written, text->size);
    tkj_write_literal(ctx, delimiter);
}

static void write_string_repr(tkj_context *ctx, tkj_value value)
{
    const tkj_text *text = tkj_as_text(ctx, value);
    if (value.safe) tkj_write_literal(ctx, "Markup(");
    if (memchr(text->bytes, '\'', text->size) && !memchr(text->bytes, '"', text->size))
        write_escaped(ctx, text, IN_DOUBLE_QUOTES, "\"");
    else
        write_escaped(ctx, text, IN_SINGLE_QUOTES, "'");
    if (value.safe) tkj_write_literal(ctx, ")");
}

static void write_items_repr(tkj_context *ctx, const char *open, const tkj_list *list, const char *close)
{
    tkj_write_literal(ctx, open);
    for (size_t i = 0; i < list->count; i++) {
        if (i) tkj_write_literal(ctx, ", ");
        tkj_write_repr(ctx, list->items[i]);
    }
    tkj_write_literal(ctx, close);
}

static void write_dict_repr(tkj_context *ctx, const char *open, const tkj_dict *dict, const char *close)
{
    tkj_write_literal(ctx, open);
    for (size_t i = 0; i < dict->count; i++) {
        if (i) tkj_write_literal(ctx, ", ");
        tkj_write_repr(ctx, dict->keys[i]);
        tkj_write_literal(ctx, ": ");
        tkj_write_repr(ctx, dict->values[i]);
    }
    tkj_write_literal(ctx, close);
}

void tkj_write_repr(tkj_context *ctx, tkj_value value)
{
    tkj_descend(ctx);
    switch (value.kind) {
    case TKJ_UNDEFINED:
    case TKJ_NONE: tkj_write_literal(ctx, tkj_type_name(value)); break;
    case TKJ_BOOL: tkj_write_literal(ctx, value.integer ? "True" : "False"); break;
    case TKJ_INT: tkj_printf(ctx, false, "%" PRId64, value.integer); break;
    case TKJ_FLOAT: write_float(ctx, value.real, "nan", "inf"); break;
    case TKJ_STRING: write_string_repr(ctx, value); break;
    case TKJ_LIST: write_items_repr(ctx, "[", value.list, "]"); break;
    case TKJ_TUPLE: write_items_repr(ctx, "(", value.list, value.list->count == 1 ? ",)" : ")"); break;
    case TKJ_KEYS: write_items_repr(ctx, "dict_keys([", value.list, "])"); break;
    case TKJ_VALUES: write_items_repr(ctx, "dict_values([", value.list, "])"); break;
    case TKJ_ITEMS: write_items_repr(ctx, "dict_items([", value.list, "])"); break;
    case TKJ_DICT: write_dict_repr(ctx, "{", value.dict, "}"); break;
    case TKJ_NAMESPACE: write_dict_repr(ctx, "<Namespace {", value.dict, "}>"); break;
    default: tkj_printf(ctx, false, "<%s>", tkj_type_name(value));
    }
    tkj_ascend(ctx);
}

void tkj_write_str(tkj_context *ctx, tkj_value value)
{
    if (value.kind == TKJ_STRING)
        tkj_write(ctx, tkj_as_text(ctx, value));
    else if (value.kind != TKJ_UNDEFINED)
        tkj_write_repr(ctx, value);
}

tkj_value tkj_stringify(tkj_context *ctx, tkj_value value)
{
    if (value.kind == TKJ_STRING) return value;
    const size_t draft = tkj_begin(ctx);
    tkj_write_str(ctx, value);
    return tkj_string(tkj_end(ctx, draft));
}

tkj_text *tkj_str(tkj_context *ctx, tkj_value value)
{
    return tkj_as_text(ctx, tkj_stringify(ctx, value));
}

tkj_value tkj_escape_html(tkj_context *ctx, tkj_value value)
{
    if (value.safe) return value;
    const size_t draft = tkj_begin(ctx);
    write_escaped(ctx, tkj_str(ctx, value), IN_HTML, "");
    return (tkj_value){.kind = TKJ_STRING, .safe = true, .text = tkj_end(ctx, draft)};
}

static void write_json(tkj_context *ctx, tkj_value value, const tkj_json_style *style, int level);

static void start_json_line(tkj_context *ctx, const tkj_json_style *style, int level)
{
    if (!style->indent) return;
    tkj_write_literal(ctx, "\n");
    tkj_write_repeated(ctx, style->indent, level);
}

static void write_json_key(tkj_context *ctx, tkj_value key, const tkj_json_style *style)
{
    if (key.kind < TKJ_NONE || key.kind > TKJ_STRING) tkj_fail_type(ctx, "a key that JSON can hold", key);
    const char *delimiter = key.kind == TKJ_STRING ? "" : "\"";
    tkj_write_literal(ctx, delimiter);
    write_json(ctx, key, style, 0);
    tkj_write_literal(ctx, delimiter);
    tkj_write(ctx, style->key_separator);
}

static void write_json_container(tkj_context *ctx, tkj_value value, const tkj_json_style *style, int level)
{
    const bool is_dict = value.kind == TKJ_DICT;
    tkj_list items = tkj_iterate(ctx, value);
    if (is_dict && style->sort_keys) items = tkj_sort(ctx, items, items.items, false);
    tkj_write_literal(ctx, is_dict ? "{" : "[");
    for (size_t i = 0; i < items.count; i++) {
        if (i) tkj_write(ctx, style->item_separator);
        start_json_line(ctx, style, level + 1);
        tkj_value item = items.items[i];
        if (is_dict) {
            write_json_key(ctx, item, style);
            item = style->sort_keys ? tkj_dict_get(ctx, value.dict, item) : value.dict->values[i];
        }
        write_json(ctx, item, style, level + 1);
    }
    if (items.count) start_json_line(ctx, style, level);
    tkj_write_literal(ctx, is_dict ? "}" : "]");
}

static void write_json(tkj_context *ctx, tkj_value value, const tkj_json_style *style, int level)
{
    tkj_descend(ctx);
    switch (value.kind) {
    case TKJ_NONE: tkj_write_literal(ctx, "null"); break;
    case TKJ_BOOL: tkj_write_literal(ctx, value.integer ? "true" : "false"); break;
    case TKJ_INT: tkj_write_repr(ctx, value); break;
    case TKJ_FLOAT: write_float(ctx, value.real, "NaN", "Infinity"); break;
    case TKJ_STRING:
        write_escaped(ctx, tkj_as_text(ctx, value), style->ensure_ascii ? IN_ASCII_JSON : IN_JSON, "\"");
        break;
    case TKJ_LIST:
    case TKJ_TUPLE:
    case TKJ_DICT: write_json_container(ctx, value, style, level); break;
    default: tkj_fail_type(ctx, "a value that JSON can hold", value);
    }
    tkj_ascend(ctx);
}

void tkj_write_json(tkj_context *ctx, tkj_value value, const tkj_json_style *style)
{
    write_json(ctx, value, style, 0);
}
