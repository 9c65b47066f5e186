/* The % operator and str.format. Each parses a field into the same spec. */
#include "text/jinja/format.h"

#include <inttypes.h>
#include <math.h>

#include "text/jinja/operators.h"
#include "text/jinja/print.h"

#define MAX_DIGITS 1000

typedef struct {
    tkj_context *ctx;
    tkj_text *text;
    size_t offset;
    bool escapes; /* the format is a safe string */
} reader;

typedef struct {
    const tkj_text *fill; /* NULL for a space */
    char align;           /* one of <>^= or 0 */
    char sign;            /* '+', ' ' or 0 */
    char type;            /* a conversion letter, or 0 */
    int64_t width, precision;
} spec;

static bool is_at(const reader *r, const char *choices)
{
    return r->offset < r->text->size && r->text->bytes[r->offset] && strchr(choices, r->text->bytes[r->offset]);
}

/* Takes the next byte if it is one of `choices`; else returns 0. */
static char accept(reader *r, const char *choices)
{
    if (!is_at(r, choices)) return 0;
    tkj_spend(r->ctx, 1);
    return r->text->bytes[r->offset++];
}

static tkj_text *read_until(reader *r, const char *stops)
{
    const size_t begin = r->offset;
    while (r->offset < r->text->size && !is_at(r, stops)) r->offset++;
    tkj_spend(r->ctx, r->offset - begin);
    return tkj_substring(r->ctx, r->text, begin, r->offset);
}

static int64_t read_number(reader *r, int64_t if_absent)
{
    const size_t begin = r->offset;
    int64_t number = 0;
    for (char digit; (digit = accept(r, "0123456789"));) number = TK_MIN(number * 10 + digit - '0', INT32_MAX);
    return r->offset > begin ? number : if_absent;
}

static noreturn void fail_field(const reader *r)
{
    tkj_fail(r->ctx, TK_UNSUPPORTED, "the format '%.*s' is malformed or not supported", TKJ_SHOW(r->text));
}

static void write_padded(tkj_context *ctx, const spec *s, const char *sign, const tkj_text *body, char default_align)
{
    static const tkj_text space = {.bytes = " ", .size = 1, .length = 1};
    const tkj_text *fill = s->fill ? s->fill : &space;
    const int64_t padding = TK_MAX(s->width - (int64_t)(body->length + strlen(sign)), 0);
    const char align = s->align ? s->align : default_align;
    const int64_t before = align == '<' ? 0 : align == '^' ? padding / 2 : padding;
    if (align == '=') tkj_write_literal(ctx, sign);
    tkj_write_repeated(ctx, fill, before);
    if (align != '=') tkj_write_literal(ctx, sign);
    tkj_write(ctx, body);
    tkj_write_repeated(ctx, fill, padding - before);
}

static void write_string(const reader *r, const spec *s, tkj_value string)
{
    if (r->escapes) string = tkj_escape_html(r->ctx, string);
    if (s->precision >= 0) string = tkj_slice(r->ctx, string, tkj_none(), tkj_int(s->precision), tkj_none());
    write_padded(r->ctx, s, "", tkj_as_text(r->ctx, string), '<');
}

static void write_number(const reader *r, const spec *s, tkj_value number)
{
    tkj_context *ctx = r->ctx;
    if (s->precision > MAX_DIGITS) tkj_fail(ctx, TK_LIMIT, "a format is over the limit of %d digits", MAX_DIGITS);
    const double real = tkj_as_float(ctx, number);
    const size_t draft = tkj_begin(ctx);
    if (!s->type) {
        tkj_write_repr(ctx, tkj_float(fabs(real)));
    } else if (strchr("dxXo", s->type)) {
        const int64_t integer = tkj_as_int(ctx, number);
        const char format[] = {'%', '.', '*', 'j', s->type == 'd' ? 'u' : s->type, '\0'};
        const uintmax_t magnitude = integer < 0 ? -(uintmax_t)integer : (uintmax_t)integer;
        tkj_printf(ctx, false, format, (int)TK_MAX(s->precision, 1), magnitude);
    } else {
        const char format[] = {'%', '.', '*', s->type, '\0'};
        tkj_printf(ctx, false, format, s->precision < 0 ? 6 : (int)s->precision, fabs(real));
    }
    const char sign[] = {signbit(real) && !isnan(real) ? '-' : s->sign, '\0'};
    write_padded(ctx, s, sign, tkj_end(ctx, draft), '>');
}

static tkj_value repr_of(tkj_context *ctx, tkj_value value)
{
    const size_t draft = tkj_begin(ctx);
    tkj_write_repr(ctx, value);
    return tkj_string(tkj_end(ctx, draft));
}

static spec read_percent_spec(reader *r)
{
    spec s = {.align = '>'};
    bool zeros = false;
    for (char flag; (flag = accept(r, "-+ 0"));) {
        if (flag == '-') s.align = '<';
        if (flag == '0') zeros = true;
        if (flag == '+' || (flag == ' ' && !s.sign)) s.sign = flag;
    }
    s.width = read_number(r, 0);
    s.precision = accept(r, ".") ? read_number(r, 0) : -1;
    s.type = accept(r, "srdiuxXoeEfFgG");
    if (!s.type) fail_field(r);
    if (s.type == 'i' || s.type == 'u') s.type = 'd';
    if (zeros && s.align == '>' && s.type != 's' && s.type != 'r') {
        s.fill = tkj_literal(r->ctx, "0");
        s.align = '=';
    }
    return s;
}

static void write_percent_field(reader *r, tkj_value value)
{
    const spec s = read_percent_spec(r);
    if (s.type == 'd' && value.kind == TKJ_FLOAT) value = tkj_int(tkj_truncate(r->ctx, value.real));
    if (s.type == 's' || s.type == 'r')
        write_string(r, &s, (s.type == 's' ? tkj_stringify : repr_of)(r->ctx, value));
    else
        write_number(r, &s, value);
}

static tkj_value require_argument(tkj_context *ctx, tkj_value value)
{
    if (value.kind == TKJ_MISSING) tkj_fail(ctx, TK_INVALID, "a format's field has no argument");
    return value;
}

static tkj_value argument_at(tkj_context *ctx, tkj_list positional, size_t index)
{
    return require_argument(ctx, index < positional.count ? positional.items[index] : (tkj_value){0});
}

tkj_value tkj_format_percent(tkj_context *ctx, tkj_value format, tkj_value values)
{
    reader r = {.ctx = ctx, .text = tkj_as_text(ctx, format), .escapes = format.safe};
    const tkj_list positional = values.kind == TKJ_TUPLE ? *values.list : (tkj_list){.items = &values, .count = 1};
    const size_t draft = tkj_begin(ctx);
    size_t used = 0;
    for (;;) {
        tkj_write(ctx, read_until(&r, "%"));
        if (!accept(&r, "%")) break;
        if (accept(&r, "%")) {
            tkj_write_part(ctx, r.text, r.offset - 1, r.offset);
        } else if (accept(&r, "(")) {
            const tkj_value key = tkj_string(read_until(&r, ")"));
            if (values.kind != TKJ_DICT) tkj_fail_type(ctx, "a dict to format", values);
            accept(&r, ")");
            write_percent_field(&r, require_argument(ctx, tkj_dict_get(ctx, values.dict, key)));
        } else {
            write_percent_field(&r, argument_at(ctx, positional, used++));
        }
    }
    /* Python lets anything that can be subscripted go unused, in case it is a mapping. */
    const bool may_go_unused = values.kind == TKJ_DICT || values.kind == TKJ_LIST || values.kind == TKJ_UNDEFINED;
    if (used < positional.count && !may_go_unused) tkj_fail(ctx, TK_INVALID, "a format has more arguments than fields");
    return tkj_string_like(format, tkj_end(ctx, draft));
}

static spec read_brace_spec(reader *r, bool for_number)
{
    spec s = {0};
    const size_t begin = r->offset;
    if (begin < r->text->size && tkj_next_char(r->text->bytes, &r->offset) != '}') s.align = accept(r, "<>^=");
    if (s.align) {
        s.fill = tkj_substring(r->ctx, r->text, begin, r->offset - 1);
    } else {
        r->offset = begin;
        s.align = accept(r, "<>^=");
    }
    if (for_number && !accept(r, "-")) s.sign = accept(r, "+ ");
    if (accept(r, "0") && !s.fill) {
        s.fill = tkj_literal(r->ctx, "0");
        if (!s.align && for_number) s.align = '=';
    }
    s.width = read_number(r, 0);
    s.precision = accept(r, ".") ? read_number(r, 0) : -1;
    s.type = accept(r, for_number ? "dxXoeEfFgG" : "s");
    return s;
}

/* A name or an index, or nothing. */
static tkj_value read_key(reader *r, const char *stops)
{
    const int64_t index = read_number(r, -1);
    if (index >= 0) return tkj_int(index);
    tkj_text *name = read_until(r, stops);
    return name->size ? tkj_string(name) : (tkj_value){0};
}

static tkj_value read_field_path(reader *r, tkj_value value)
{
    for (char step; (step = accept(r, ".["));) {
        if (step == '.') {
            value = tkj_get_attribute(r->ctx, value, tkj_string(read_until(r, ".[!:}")));
            continue;
        }
        const tkj_value key = read_key(r, "]");
        if (key.kind == TKJ_MISSING || !accept(r, "]")) fail_field(r);
        value = tkj_get_item(r->ctx, value, key);
    }
    if (!accept(r, "!")) return value;
    const char conversion = accept(r, "sr");
    if (!conversion) fail_field(r);
    return (conversion == 's' ? tkj_stringify : repr_of)(r->ctx, value);
}

static void write_brace_field(reader *r, tkj_value value)
{
    accept(r, ":");
    if (accept(r, "}")) {
        write_string(r, &(spec){.precision = -1}, tkj_stringify(r->ctx, value));
        return;
    }
    spec s = read_brace_spec(r, value.kind != TKJ_STRING);
    if (!s.type && tkj_is_integer(value)) s.type = 'd';
    const bool allows_precision = value.kind == TKJ_STRING || (s.type && strchr("eEfFgG", s.type));
    if (!accept(r, "}") || (s.precision >= 0 && !allows_precision)) fail_field(r);
    (value.kind == TKJ_STRING ? write_string : write_number)(r, &s, value);
}

tkj_value tkj_format_braces(tkj_context *ctx, tkj_value format, tkj_list positional, const tkj_dict *keywords)
{
    reader r = {.ctx = ctx, .text = tkj_as_text(ctx, format), .escapes = format.safe};
    const size_t draft = tkj_begin(ctx);
    size_t next = 0;
    for (bool numbered = false;;) {
        tkj_write(ctx, read_until(&r, "{}"));
        const char brace = accept(&r, "{}");
        if (!brace) break;
        if (accept(&r, brace == '{' ? "{" : "}")) {
            tkj_write_part(ctx, r.text, r.offset - 1, r.offset);
            continue;
        }
        tkj_value key = read_key(&r, ".[!:}");
        numbered = numbered || key.kind == TKJ_INT;
        if (key.kind == TKJ_MISSING) key = tkj_int((int64_t)next++);
        if (brace == '}' || (numbered && next)) fail_field(&r);
        const tkj_value value = key.kind == TKJ_INT ? argument_at(ctx, positional, (size_t)key.integer)
                                                    : require_argument(ctx, tkj_dict_get(ctx, keywords, key));
        write_brace_field(&r, read_field_path(&r, value));
    }
    return tkj_string_like(format, tkj_end(ctx, draft));
}
