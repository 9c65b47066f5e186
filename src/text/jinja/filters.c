/* The filters on strings and numbers. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "text/jinja/format.h"
#include "text/jinja/print.h"
#include "text/jinja/string_methods.h"
#include "text/jinja/unicode.h"

static tkj_value with_default(tkj_context *ctx, const tkj_call *call)
{
    if (call->self.kind != TKJ_UNDEFINED && (!tkj_truth(call->arg[1]) || tkj_truth(call->self))) return call->self;
    return call->arg[0].kind == TKJ_MISSING ? tkj_string(tkj_literal(ctx, "")) : call->arg[0];
}

static tkj_value to_string(tkj_context *ctx, const tkj_call *call)
{
    return tkj_stringify(ctx, call->self);
}

static tkj_value mark_safe(tkj_context *ctx, const tkj_call *call)
{
    tkj_value string = tkj_stringify(ctx, call->self);
    string.safe = true;
    return string;
}

static tkj_value escape(tkj_context *ctx, const tkj_call *call)
{
    return tkj_escape_html(ctx, call->self);
}

static tkj_value replace(tkj_context *ctx, const tkj_call *call)
{
    const int64_t limit = tkj_is_given(call->arg[2]) ? tkj_as_int(ctx, call->arg[2]) : -1;
    return tkj_string(
        tkj_replace(ctx, tkj_str(ctx, call->self), tkj_str(ctx, call->arg[0]), tkj_str(ctx, call->arg[1]), limit));
}

static tkj_value format(tkj_context *ctx, const tkj_call *call)
{
    const tkj_value keywords = tkj_keywords(ctx, call->given);
    const tkj_value positional = tkj_sequence(ctx, TKJ_TUPLE, tkj_positional(ctx, call->given));
    if (tkj_truth(keywords) && tkj_truth(positional))
        tkj_fail(ctx, TK_INVALID, "'format' takes positional or keyword arguments, not both");
    return tkj_format_percent(ctx, tkj_stringify(ctx, call->self), tkj_truth(keywords) ? keywords : positional);
}

/* A string stands for itself, and a number for that many spaces. */
static const tkj_text *indentation(tkj_context *ctx, tkj_value width)
{
    if (width.kind != TKJ_STRING) width = tkj_calculate(ctx, TKJ_MULTIPLY, tkj_string(tkj_literal(ctx, " ")), width);
    return tkj_as_text(ctx, width);
}

static tkj_value indent(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *margin = indentation(ctx, tkj_or(call->arg[0], tkj_int(4)));
    const tkj_value ended = tkj_string(tkj_concat(ctx, tkj_as_text(ctx, call->self), tkj_literal(ctx, "\n")));
    const tkj_list lines = tkj_split_lines(ctx, ended, false);
    const size_t draft = tkj_begin(ctx);
    for (size_t i = 0; i < lines.count; i++) {
        const tkj_text *line = lines.items[i].text;
        if (i) tkj_write_literal(ctx, "\n");
        if (i ? line->size || tkj_truth(call->arg[2]) : tkj_truth(call->arg[1])) tkj_write(ctx, margin);
        tkj_write(ctx, line);
    }
    return tkj_string_like(call->self, tkj_end(ctx, draft));
}

static tkj_value truncate_text(tkj_context *ctx, const tkj_call *call)
{
    const tkj_value ending = tkj_or(call->arg[2], tkj_string(tkj_literal(ctx, "...")));
    const int64_t length = tkj_as_int(ctx, tkj_or(call->arg[0], tkj_int(255)));
    const int64_t leeway = tkj_is_given(call->arg[3]) ? tkj_as_int(ctx, call->arg[3]) : 5;
    const int64_t ending_length = (int64_t)tkj_length(ctx, ending);
    if (length < ending_length || leeway < 0) tkj_fail(ctx, TK_INVALID, "'truncate' has no room for its ending");
    if ((int64_t)tkj_length(ctx, call->self) - length <= leeway) return call->self;
    tkj_value kept = tkj_slice(ctx, call->self, tkj_none(), tkj_int(length - ending_length), tkj_none());
    if (!tkj_truth(call->arg[1])) kept = tkj_split(ctx, kept, tkj_literal(ctx, " "), 1, TKJ_RIGHT).items[0];
    return tkj_calculate(ctx, TKJ_ADD, kept, ending);
}

static tkj_value count_words(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *text = tkj_str(ctx, call->self);
    tkj_spend(ctx, text->length);
    int64_t count = 0;
    bool was_in_word = false;
    for (size_t offset = 0; offset < text->size;) {
        const int32_t code = tkj_next_char(text->bytes, &offset);
        const bool in_word = code == '_' || tkj_is_alphanumeric(code);
        count += in_word && !was_in_word;
        was_in_word = in_word;
    }
    return tkj_int(count);
}

static tkj_value to_json(tkj_context *ctx, const tkj_call *call)
{
    tkj_json_style style = {.ensure_ascii = tkj_truth(call->arg[0]), .sort_keys = tkj_truth(call->arg[3])};
    if (tkj_is_given(call->arg[1])) style.indent = indentation(ctx, call->arg[1]);
    if (tkj_is_given(call->arg[2])) {
        const tkj_list separators = tkj_iterate(ctx, call->arg[2]);
        if (separators.count != 2) tkj_fail(ctx, TK_INVALID, "'tojson' takes two separators");
        style.item_separator = tkj_as_text(ctx, separators.items[0]);
        style.key_separator = tkj_as_text(ctx, separators.items[1]);
    } else {
        style.item_separator = tkj_literal(ctx, style.indent ? "," : ", ");
        style.key_separator = tkj_literal(ctx, ": ");
    }
    const size_t draft = tkj_begin(ctx);
    tkj_write_json(ctx, call->self, &style);
    return tkj_string(tkj_end(ctx, draft));
}

static bool is_digit_at(const tkj_text *text, size_t offset)
{
    return offset < text->size && text->bytes[offset] >= '0' && text->bytes[offset] <= '9';
}

/* A C string of the number in `string`, without the outer spaces and the underscores that Python allows. */
static const char *numeral(tkj_context *ctx, tkj_value string)
{
    const tkj_text *text = tkj_strip(ctx, tkj_as_text(ctx, string), NULL, TKJ_BOTH);
    tkj_spend(ctx, 16 + text->size);
    if (memchr(text->bytes, '\0', text->size)) return "";
    char *digits = tkj_allocate(ctx, text->size + 1, 1);
    for (size_t i = 0, size = 0; i < text->size; i++)
        if (text->bytes[i] != '_' || !is_digit_at(text, i - 1) || !is_digit_at(text, i + 1))
            digits[size++] = text->bytes[i];
    return digits;
}

static bool read_float(tkj_context *ctx, tkj_value value, double *real)
{
    tkj_require_defined(ctx, value);
    if (tkj_is_number(value)) *real = tkj_as_float(ctx, value);
    if (value.kind != TKJ_STRING) return tkj_is_number(value);
    const char *digits = numeral(ctx, value);
    char *end;
    *real = strtod(digits, &end);
    return end != digits && !*end && !strpbrk(digits, "xX(");
}

static tkj_value to_float(tkj_context *ctx, const tkj_call *call)
{
    double real;
    return read_float(ctx, call->self, &real) ? tkj_float(real) : tkj_or(call->arg[0], tkj_float(0));
}

static bool read_integer(tkj_context *ctx, tkj_value string, int64_t base, int64_t *integer)
{
    if (base < 2 || base > 36) return false;
    const char *digits = numeral(ctx, string);
    if (digits[0] == '0' && (base == 2 || base == 8) && (digits[1] | ' ') == (base == 2 ? 'b' : 'o')) digits += 2;
    char *end;
    errno = 0;
    *integer = strtoll(digits, &end, (int)base);
    if (end == digits || *end) return false;
    if (errno) tkj_fail_overflow(ctx);
    return true;
}

static tkj_value to_int(tkj_context *ctx, const tkj_call *call)
{
    if (tkj_is_integer(call->self)) return tkj_int(call->self.integer);
    const bool is_string = call->self.kind == TKJ_STRING;
    int64_t integer;
    const tkj_value base = tkj_or(call->arg[1], tkj_int(10));
    if (is_string && tkj_is_integer(base) && read_integer(ctx, call->self, base.integer, &integer))
        return tkj_int(integer);
    double real;
    if (!read_float(ctx, call->self, &real) || isnan(real) || (is_string && isinf(real)))
        return tkj_or(call->arg[0], tkj_int(0));
    return tkj_int(tkj_truncate(ctx, real));
}

static tkj_value absolute(tkj_context *ctx, const tkj_call *call)
{
    return tkj_apply_sign(ctx, signbit(tkj_as_float(ctx, call->self)) ? TKJ_SUBTRACT : TKJ_ADD, call->self);
}

/* Python rounds the exact decimal value, half to even, and so does printf. */
static tkj_value round_to_nearest(tkj_context *ctx, tkj_value number, int digits)
{
    double real = tkj_as_float(ctx, number);
    if (digits < 0) {
        const double unit = pow(10, -digits);
        real = nearbyint(real / unit) * unit;
        return number.kind == TKJ_FLOAT ? tkj_float(real) : tkj_int(tkj_truncate(ctx, real));
    }
    if (number.kind != TKJ_FLOAT) return tkj_int(number.integer);
    const size_t draft = tkj_begin(ctx);
    tkj_printf(ctx, false, "%.*f", digits, real);
    read_float(ctx, tkj_string(tkj_end(ctx, draft)), &real);
    return tkj_float(real);
}

static tkj_value round_number(tkj_context *ctx, const tkj_call *call)
{
    const int64_t precision = tkj_as_int(ctx, tkj_or(call->arg[0], tkj_int(0)));
    const int digits = (int)TK_MAX(TK_MIN(precision, 308), -308); /* a double's range */
    const tkj_text *method = call->arg[1].kind == TKJ_MISSING ? NULL : tkj_as_text(ctx, call->arg[1]);
    if (!method || tkj_text_is(method, "common")) return round_to_nearest(ctx, call->self, digits);
    const bool up = tkj_text_is(method, "ceil");
    if (!up && !tkj_text_is(method, "floor")) tkj_fail(ctx, TK_INVALID, "'round' takes common, ceil or floor");
    const double scale = pow(10, digits), scaled = tkj_as_float(ctx, call->self) * scale;
    return tkj_float((double)tkj_truncate(ctx, up ? ceil(scaled) : floor(scaled)) / scale);
}

/* Unlike `a.b`, this never falls back to an item. */
static tkj_value attribute(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *name = tkj_as_text(ctx, call->arg[0]);
    if (call->self.kind == TKJ_DICT && !tkj_find_method(call->self, name)) return tkj_undefined(name);
    return tkj_get_attribute(ctx, call->self, call->arg[0]);
}

const tkj_builtin *tkj_find_filter(const tkj_text *name)
{
    static const tkj_builtin filters[] = {
        {"default", with_default, 0, 0, {"default_value", "boolean"}},
        {"d", with_default, 0, 0, {"default_value", "boolean"}},
        {"attr", attribute, 0, 1, {"name"}},
        {"string", to_string, 0, 0, {0}},
        {"safe", mark_safe, 0, 0, {0}},
        {"escape", escape, 0, 0, {0}},
        {"e", escape, 0, 0, {0}},
        {"trim", tkj_strip_method, TKJ_BOTH, 0, {"chars"}},
        {"center", tkj_pad_method, TKJ_BOTH, 0, {"width"}},
        {"lower", tkj_case_method, TKJ_LOWER, 0, {0}},
        {"upper", tkj_case_method, TKJ_UPPER, 0, {0}},
        {"capitalize", tkj_case_method, TKJ_CAPITALIZE, 0, {0}},
        {"title", tkj_case_method, TKJ_TITLE_WORDS, 0, {0}},
        {"replace", replace, 0, 2, {"old", "new", "count"}},
        {"format", format, 0, TKJ_VARIADIC, {0}},
        {"indent", indent, 0, 0, {"width", "first", "blank"}},
        {"truncate", truncate_text, 0, 0, {"length", "killwords", "end", "leeway"}},
        {"wordcount", count_words, 0, 0, {0}},
        {"tojson", to_json, 0, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
        {"int", to_int, 0, 0, {"default", "base"}},
        {"float", to_float, 0, 0, {"default"}},
        {"abs", absolute, 0, 0, {0}},
        {"round", round_number, 0, 0, {"precision", "method"}},
        {.name = "filesizeformat"},
        {.name = "forceescape"},
        {.name = "groupby"},
        {.name = "pprint"},
        {.name = "random"},
        {.name = "slice"},
        {.name = "striptags"},
        {.name = "urlencode"},
        {.name = "urlize"},
        {.name = "wordwrap"},
        {.name = "xmlattr"},
        {0},
    };
    const tkj_builtin *filter = tkj_find_in(filters, name);
    return filter ? filter : tkj_find_sequence_filter(name);
}
