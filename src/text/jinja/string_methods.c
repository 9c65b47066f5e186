/* The methods of Python's str. */
#include "text/jinja/string_methods.h"

#include "text/jinja/format.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

static tkj_text *optional_text(tkj_context *ctx, tkj_value value)
{
    return tkj_is_given(value) ? tkj_as_text(ctx, value) : NULL;
}

static tkj_value part_of(tkj_context *ctx, tkj_value string, size_t begin, size_t end)
{
    return tkj_string_like(string, tkj_substring(ctx, string.text, begin, end));
}

/* Moves from `offset` towards `limit` over the characters that are, or are not, in `chars` (whitespace if NULL). */
static size_t skip(tkj_context *ctx, const tkj_text *text, size_t offset, size_t limit, const tkj_text *chars, bool in)
{
    for (size_t next = offset; offset != limit; offset = next) {
        const int32_t code = offset < limit ? tkj_next_char(text->bytes, &next) : tkj_previous_char(text->bytes, &next);
        const size_t begin = TK_MIN(offset, next), size = TK_MAX(offset, next) - begin;
        tkj_spend_bytes(ctx, chars ? chars->size : 0);
        if (in != (chars ? memmem(chars->bytes, chars->size, text->bytes + begin, size) != NULL : tkj_is_space(code)))
            break;
    }
    return offset;
}

tkj_text *tkj_strip(tkj_context *ctx, tkj_text *text, const tkj_text *chars, int sides)
{
    const size_t begin = sides & TKJ_LEFT ? skip(ctx, text, 0, text->size, chars, true) : 0;
    const size_t end = sides & TKJ_RIGHT ? skip(ctx, text, text->size, begin, chars, true) : text->size;
    return tkj_substring(ctx, text, begin, end);
}

tkj_value tkj_strip_method(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *chars = optional_text(ctx, call->arg[0]);
    return tkj_string_like(call->self, tkj_strip(ctx, tkj_str(ctx, call->self), chars, call->builtin->variant));
}

tkj_value tkj_case_method(tkj_context *ctx, const tkj_call *call)
{
    const tkj_case to = (tkj_case)call->builtin->variant;
    tkj_text *changed = tkj_change_case(ctx, tkj_str(ctx, call->self), to);
    return to == TKJ_TITLE_WORDS ? tkj_string(changed) : tkj_string_like(call->self, changed);
}

static int64_t missing_width(const tkj_text *text, int64_t width)
{
    return width > (int64_t)text->length ? width - (int64_t)text->length : 0;
}

tkj_value tkj_pad_method(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *text = tkj_str(ctx, call->self);
    const tkj_text *fill = tkj_as_text(ctx, tkj_or(call->arg[1], tkj_string(tkj_literal(ctx, " "))));
    if (fill->length != 1) tkj_fail(ctx, TK_INVALID, "the fill must be one character");
    const int64_t width = tkj_as_int(ctx, tkj_or(call->arg[0], tkj_int(80))), padding = missing_width(text, width);
    const int sides = call->builtin->variant;
    const int64_t left = sides == TKJ_BOTH ? padding / 2 + (padding & width & 1) : sides == TKJ_LEFT ? padding : 0;
    const size_t draft = tkj_begin(ctx);
    tkj_write_repeated(ctx, fill, left);
    tkj_write(ctx, text);
    tkj_write_repeated(ctx, fill, padding - left);
    return tkj_string_like(call->self, tkj_end(ctx, draft));
}

static tkj_value zfill(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *text = tkj_as_text(ctx, call->self);
    const size_t sign = text->size && (text->bytes[0] == '-' || text->bytes[0] == '+'), draft = tkj_begin(ctx);
    tkj_write_part(ctx, text, 0, sign);
    tkj_write_repeated(ctx, tkj_literal(ctx, "0"), missing_width(text, tkj_as_int(ctx, call->arg[0])));
    tkj_write_part(ctx, text, sign, text->size);
    return tkj_string_like(call->self, tkj_end(ctx, draft));
}

tkj_text *tkj_replace(tkj_context *ctx, tkj_text *text, const tkj_text *old, const tkj_text *new_text, int64_t limit)
{
    size_t found = tkj_find(ctx, text, 0, old), written = 0;
    if (found == TKJ_NOWHERE) return text;
    const size_t draft = tkj_begin(ctx);
    for (uint64_t left = (uint64_t)limit; left && found != TKJ_NOWHERE; left--) {
        tkj_write_part(ctx, text, written, found);
        tkj_write(ctx, new_text);
        written = found + old->size;
        if (written == text->size) break;
        if (old->size)
            found = tkj_find(ctx, text, written, old);
        else
            tkj_next_char(text->bytes, &found);
    }
    tkj_write_part(ctx, text, written, text->size);
    return tkj_end(ctx, draft);
}

static tkj_value escape_for(tkj_context *ctx, tkj_value self, tkj_value added)
{
    return self.safe ? tkj_escape_html(ctx, added) : added;
}

static tkj_value replace(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *old = tkj_as_text(ctx, call->arg[0]);
    const tkj_text *new_text = tkj_as_text(ctx, escape_for(ctx, call->self, call->arg[1]));
    const int64_t limit = tkj_as_int(ctx, tkj_or(call->arg[2], tkj_int(-1)));
    return tkj_string_like(call->self, tkj_replace(ctx, tkj_as_text(ctx, call->self), old, new_text, limit));
}

tkj_list tkj_split(tkj_context *ctx, tkj_value string, const tkj_text *separator, int64_t limit, int from_side)
{
    const tkj_text *text = tkj_as_text(ctx, string);
    if (separator && !separator->size) tkj_fail(ctx, TK_INVALID, "the separator is empty");
    const bool forward = from_side == TKJ_LEFT;
    const size_t far = forward ? text->size : 0;
    tkj_list parts = {0};
    for (size_t near = text->size - far;;) {
        if (!separator) near = skip(ctx, text, near, far, NULL, true);
        if (!separator && near == far) break;
        size_t cut = TKJ_NOWHERE, resume = 0; /* where this part stops, and where the next one starts */
        if (parts.count < (uint64_t)limit && !separator) {
            cut = resume = skip(ctx, text, near, far, NULL, false);
        } else if (parts.count < (uint64_t)limit) {
            const size_t found = (forward ? tkj_find : tkj_find_last)(ctx, text, near, separator);
            if (found != TKJ_NOWHERE) {
                cut = forward ? found : found + separator->size;
                resume = forward ? found + separator->size : found;
            }
        }
        const size_t stop = cut == TKJ_NOWHERE ? far : cut;
        tkj_append(ctx, &parts, part_of(ctx, string, TK_MIN(near, stop), TK_MAX(near, stop)));
        if (cut == TKJ_NOWHERE) break;
        near = resume;
    }
    return forward ? parts : tkj_reversed(ctx, parts);
}

static tkj_value split(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *separator = optional_text(ctx, call->arg[0]);
    const int64_t limit = tkj_as_int(ctx, tkj_or(call->arg[1], tkj_int(-1)));
    return tkj_sequence(ctx, TKJ_LIST, tkj_split(ctx, call->self, separator, limit, call->builtin->variant));
}

static tkj_value partition(tkj_context *ctx, const tkj_call *call)
{
    const int side = call->builtin->variant;
    const tkj_text *separator = tkj_as_text(ctx, call->arg[0]);
    const tkj_list halves = tkj_split(ctx, call->self, separator, 1, side), parts = tkj_new_list(ctx, 3);
    const bool found = halves.count == 2;
    const size_t size = call->self.text->size;
    const size_t begin = found || side == TKJ_LEFT ? halves.items[0].text->size : 0;
    const size_t end = begin + (found ? separator->size : 0);
    parts.items[0] = part_of(ctx, call->self, 0, begin);
    parts.items[1] = part_of(ctx, call->self, begin, end);
    parts.items[2] = part_of(ctx, call->self, end, size);
    return tkj_sequence(ctx, TKJ_TUPLE, parts);
}

tkj_list tkj_split_lines(tkj_context *ctx, tkj_value string, bool keep_ends)
{
    const tkj_text *text = tkj_as_text(ctx, string);
    tkj_spend(ctx, text->length / 2);
    tkj_list lines = {0};
    size_t begin = 0;
    for (size_t next = 0; next < text->size;) {
        const size_t end = next;
        const int32_t code = tkj_next_char(text->bytes, &next);
        if (!tkj_is_line_break(code)) continue;
        if (code == '\r' && next < text->size && text->bytes[next] == '\n') next++;
        tkj_append(ctx, &lines, part_of(ctx, string, begin, keep_ends ? next : end));
        begin = next;
    }
    if (begin < text->size) tkj_append(ctx, &lines, part_of(ctx, string, begin, text->size));
    return lines;
}

static tkj_value splitlines(tkj_context *ctx, const tkj_call *call)
{
    return tkj_sequence(ctx, TKJ_LIST, tkj_split_lines(ctx, call->self, tkj_as_flag(ctx, call->arg[0])));
}

static tkj_value join(tkj_context *ctx, const tkj_call *call)
{
    const tkj_list items = tkj_iterate(ctx, call->arg[0]);
    const size_t draft = tkj_begin(ctx);
    for (size_t i = 0; i < items.count; i++) {
        if (i) tkj_write(ctx, tkj_as_text(ctx, call->self));
        tkj_write(ctx, tkj_as_text(ctx, escape_for(ctx, call->self, items.items[i])));
    }
    return tkj_string_like(call->self, tkj_end(ctx, draft));
}

/* The part of `self` that the arguments `start` and `end` select for a search; NULL if it starts past its end. */
static const tkj_text *search_window(tkj_context *ctx, const tkj_call *call, int64_t *start)
{
    const tkj_text *text = tkj_as_text(ctx, call->self);
    const int64_t length = (int64_t)text->length;
    *start = tkj_is_given(call->arg[1]) ? tkj_as_int(ctx, call->arg[1]) : 0;
    int64_t end = tkj_is_given(call->arg[2]) ? tkj_as_int(ctx, call->arg[2]) : length;
    if (*start < 0) *start = TK_MAX(*start + length, 0);
    end = end < 0 ? TK_MAX(end + length, 0) : TK_MIN(end, length);
    return *start > end ? NULL : tkj_slice(ctx, call->self, tkj_int(*start), tkj_int(end), tkj_none()).text;
}

static bool has_affix(tkj_context *ctx, const tkj_text *text, const tkj_text *affix, int side)
{
    tkj_spend_bytes(ctx, affix->size);
    return text && affix->size <= text->size &&
           memcmp(text->bytes + (side == TKJ_LEFT ? 0 : text->size - affix->size), affix->bytes, affix->size) == 0;
}

static tkj_value test_affix(tkj_context *ctx, const tkj_call *call)
{
    int64_t start;
    const tkj_text *window = search_window(ctx, call, &start);
    const bool several = call->arg[0].kind == TKJ_TUPLE;
    const tkj_value *affixes = several ? call->arg[0].list->items : &call->arg[0];
    for (size_t i = 0; i < (several ? call->arg[0].list->count : 1); i++)
        if (has_affix(ctx, window, tkj_as_text(ctx, affixes[i]), call->builtin->variant)) return tkj_bool(true);
    return tkj_bool(false);
}

static tkj_value remove_affix(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *text = tkj_as_text(ctx, call->self), *affix = tkj_as_text(ctx, call->arg[0]);
    if (!has_affix(ctx, text, affix, call->builtin->variant)) return call->self;
    const size_t begin = call->builtin->variant == TKJ_LEFT ? affix->size : 0;
    return part_of(ctx, call->self, begin, begin + text->size - affix->size);
}

static tkj_value find(tkj_context *ctx, const tkj_call *call)
{
    int64_t start;
    const tkj_text *needle = tkj_as_text(ctx, call->arg[0]), *window = search_window(ctx, call, &start);
    if (!window) return tkj_int(-1);
    const size_t found = call->builtin->variant == TKJ_LEFT ? tkj_find(ctx, window, 0, needle)
                                                            : tkj_find_last(ctx, window, window->size, needle);
    return tkj_int(found == TKJ_NOWHERE ? -1 : start + (int64_t)tkj_index_of(ctx, window, found));
}

static tkj_value find_or_fail(tkj_context *ctx, const tkj_call *call)
{
    const tkj_value found = find(ctx, call);
    if (found.integer < 0) tkj_fail(ctx, TK_INVALID, "'%s' did not find the substring", call->builtin->name);
    return found;
}

static tkj_value count(tkj_context *ctx, const tkj_call *call)
{
    int64_t start, total = 0;
    const tkj_text *needle = tkj_as_text(ctx, call->arg[0]), *window = search_window(ctx, call, &start);
    if (!window || !needle->size) return tkj_int(window ? (int64_t)window->length + 1 : 0);
    for (size_t at = 0; (at = tkj_find(ctx, window, at, needle)) != TKJ_NOWHERE; at += needle->size) total++;
    return tkj_int(total);
}

enum { SPACES, LETTERS, DECIMALS, ALPHANUMERICS };

static tkj_value is_made_of(tkj_context *ctx, const tkj_call *call)
{
    static bool (*const classes[])(int32_t) = {tkj_is_space, tkj_is_letter, tkj_is_decimal, tkj_is_alphanumeric};
    const tkj_text *text = tkj_as_text(ctx, call->self);
    for (size_t offset = 0; offset < text->size; tkj_spend(ctx, 1))
        if (!classes[call->builtin->variant](tkj_next_char(text->bytes, &offset))) return tkj_bool(false);
    return tkj_bool(text->size > 0);
}

static tkj_value is_ascii(tkj_context *ctx, const tkj_call *call)
{
    return tkj_bool(tkj_length(ctx, call->self) == call->self.text->size);
}

static tkj_value has_case(tkj_context *ctx, const tkj_call *call)
{
    return tkj_bool(tkj_has_case(ctx, tkj_as_text(ctx, call->self), (tkj_case)call->builtin->variant));
}

static tkj_value format(tkj_context *ctx, const tkj_call *call)
{
    return tkj_format_braces(ctx, call->self, tkj_positional(ctx, call->given), tkj_keywords(ctx, call->given).dict);
}

const tkj_builtin *tkj_find_string_method(const tkj_text *name)
{
    static const tkj_builtin methods[] = {
        {"startswith", test_affix, TKJ_LEFT, 1, {"", "", ""}},
        {"endswith", test_affix, TKJ_RIGHT, 1, {"", "", ""}},
        {"split", split, TKJ_LEFT, 0, {"sep", "maxsplit"}},
        {"rsplit", split, TKJ_RIGHT, 0, {"sep", "maxsplit"}},
        {"splitlines", splitlines, 0, 0, {"keepends"}},
        {"partition", partition, TKJ_LEFT, 1, {""}},
        {"rpartition", partition, TKJ_RIGHT, 1, {""}},
        {"strip", tkj_strip_method, TKJ_BOTH, 0, {""}},
        {"lstrip", tkj_strip_method, TKJ_LEFT, 0, {""}},
        {"rstrip", tkj_strip_method, TKJ_RIGHT, 0, {""}},
        {"removeprefix", remove_affix, TKJ_LEFT, 1, {""}},
        {"removesuffix", remove_affix, TKJ_RIGHT, 1, {""}},
        {"replace", replace, 0, 2, {"", "", ""}},
        {"join", join, 0, 1, {""}},
        {"format", format, 0, TKJ_VARIADIC, {0}},
        {"find", find, TKJ_LEFT, 1, {"", "", ""}},
        {"rfind", find, TKJ_RIGHT, 1, {"", "", ""}},
        {"index", find_or_fail, TKJ_LEFT, 1, {"", "", ""}},
        {"rindex", find_or_fail, TKJ_RIGHT, 1, {"", "", ""}},
        {"count", count, 0, 1, {"", "", ""}},
        {"lower", tkj_case_method, TKJ_LOWER, 0, {0}},
        {"upper", tkj_case_method, TKJ_UPPER, 0, {0}},
        {"capitalize", tkj_case_method, TKJ_CAPITALIZE, 0, {0}},
        {"title", tkj_case_method, TKJ_TITLE, 0, {0}},
        {"ljust", tkj_pad_method, TKJ_RIGHT, 1, {"", ""}},
        {"rjust", tkj_pad_method, TKJ_LEFT, 1, {"", ""}},
        {"center", tkj_pad_method, TKJ_BOTH, 1, {"", ""}},
        {"zfill", zfill, 0, 1, {""}},
        {"isspace", is_made_of, SPACES, 0, {0}},
        {"isalpha", is_made_of, LETTERS, 0, {0}},
        {"isdecimal", is_made_of, DECIMALS, 0, {0}},
        {"isdigit", is_made_of, DECIMALS, 0, {0}},
        {"isalnum", is_made_of, ALPHANUMERICS, 0, {0}},
        {"isascii", is_ascii, 0, 0, {0}},
        {"islower", has_case, TKJ_LOWER, 0, {0}},
        {"isupper", has_case, TKJ_UPPER, 0, {0}},
        {.name = "casefold"},
        {.name = "encode"},
        {.name = "expandtabs"},
        {.name = "format_map"},
        {.name = "isidentifier"},
        {.name = "isnumeric"},
        {.name = "isprintable"},
        {.name = "istitle"},
        {.name = "maketrans"},
        {.name = "swapcase"},
        {.name = "translate"},
        {0},
    };
    return tkj_find_in(methods, name);
}
