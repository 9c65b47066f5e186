/* Python's character classes and case mappings, from utf8proc's tables. */
#include "text/jinja/unicode.h"

#include <utf8proc.h>

#define DOTTED_CAPITAL_I 0x130
#define COMBINING_DOT 0x307
#define COMBINING_IOTA 0x345
#define CAPITAL_SIGMA 0x3A3
#define IOTA 0x3B9
#define FINAL_SIGMA 0x3C2

#define CATEGORY(name) (1U << UTF8PROC_CATEGORY_##name)
#define LETTERS (CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT) | CATEGORY(LM) | CATEGORY(LO))
#define SEPARATORS (CATEGORY(ZS) | CATEGORY(ZL) | CATEGORY(ZP))

static bool is_in(int32_t code, unsigned categories)
{
    return categories >> utf8proc_category(code) & 1;
}

bool tkj_is_space(int32_t code)
{
    if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    return code == 0x85 || is_in(code, SEPARATORS);
}

bool tkj_is_line_break(int32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

bool tkj_is_letter(int32_t code)
{
    return is_in(code, LETTERS);
}

bool tkj_is_decimal(int32_t code)
{
    return is_in(code, CATEGORY(ND));
}

bool tkj_is_alphanumeric(int32_t code)
{
    return is_in(code, LETTERS | CATEGORY(ND) | CATEGORY(NL) | CATEGORY(NO));
}

bool tkj_is_printable(int32_t code)
{
    return code == ' ' ||
           !is_in(code, SEPARATORS | CATEGORY(CC) | CATEGORY(CF) | CATEGORY(CS) | CATEGORY(CO) | CATEGORY(CN));
}

static bool is_lower(int32_t code)
{
    return is_in(code, CATEGORY(LL)) || (!is_in(code, CATEGORY(LT)) && utf8proc_toupper(code) != code);
}

static bool is_upper(int32_t code)
{
    return is_in(code, CATEGORY(LU)) || (!is_in(code, CATEGORY(LT)) && utf8proc_tolower(code) != code);
}

static bool is_cased(int32_t code)
{
    return is_in(code, CATEGORY(LT)) || is_lower(code) || is_upper(code);
}

static bool is_case_ignorable(int32_t code)
{
    return code == '\'' || code == '.' || code == ':' || code == 0xB7 || code == 0x2018 || code == 0x2019 ||
           is_in(code, CATEGORY(MN) | CATEGORY(ME) | CATEGORY(CF) | CATEGORY(LM) | CATEGORY(SK));
}

static bool has_cased_neighbour(const tkj_text *text, size_t offset, size_t limit)
{
    while (offset != limit) {
        const int32_t code =
            offset < limit ? tkj_next_char(text->bytes, &offset) : tkj_previous_char(text->bytes, &offset);
        if (!is_case_ignorable(code)) return is_cased(code);
    }
    return false;
}

/* A sigma is final if a letter comes before it, no further back than `visible`, and none after. */
static void write_lower(tkj_context *ctx, const tkj_text *text, size_t visible, size_t begin)
{
    size_t end = begin;
    const int32_t code = tkj_next_char(text->bytes, &end);
    const bool quoted = tkj_is_quoted(text, begin);
    const bool final_sigma = code == CAPITAL_SIGMA && has_cased_neighbour(text, begin, visible) &&
                             !has_cased_neighbour(text, end, text->size);
    tkj_write_char(ctx, final_sigma ? FINAL_SIGMA : utf8proc_tolower(code), quoted);
    if (code == DOTTED_CAPITAL_I) tkj_write_char(ctx, COMBINING_DOT, quoted);
}

/* utf8proc maps one character to one. Those that become several, such as the sharp s and the ligatures, become the
 * capitals of their case folding. */
static void write_capital(tkj_context *ctx, int32_t code, bool title, bool quoted)
{
    utf8proc_int32_t folded[4];
    const bool may_expand = code >= 0x80 && !is_in(code, CATEGORY(LU));
    const utf8proc_ssize_t count =
        may_expand ? utf8proc_decompose_char(code, folded, TK_COUNT(folded), UTF8PROC_CASEFOLD, NULL) : 1;
    const int32_t single = title ? utf8proc_totitle(code) : utf8proc_toupper(code);
    if (count < 2 || (title && is_in(single, CATEGORY(LT)))) {
        tkj_write_char(ctx, single, quoted);
        return;
    }
    bool capital = true;
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        const int32_t small = folded[i] == IOTA ? COMBINING_IOTA : folded[i];
        tkj_write_char(ctx, capital ? utf8proc_toupper(folded[i]) : small, quoted);
        if (title && is_cased(folded[i])) capital = false;
    }
}

static bool wants_capital(tkj_case to, bool is_first, int32_t previous)
{
    switch (to) {
    case TKJ_LOWER: return false;
    case TKJ_UPPER: return true;
    case TKJ_CAPITALIZE: return is_first;
    case TKJ_TITLE: return !is_cased(previous);
    default: return tkj_is_space(previous) || (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
    }
}

static bool is_lower_ascii(const tkj_text *text)
{
    for (size_t i = 0; i < text->size; i++)
        if (text->bytes[i] >= 'A' && text->bytes[i] <= 'Z') return false;
    return text->size == text->length;
}

tkj_text *tkj_change_case(tkj_context *ctx, tkj_text *text, tkj_case to)
{
    /* `message.role | lower` is common in inner loops, and should take no memory. */
    tkj_spend_bytes(ctx, text->size);
    if (to == TKJ_LOWER && is_lower_ascii(text)) return text;

    tkj_spend(ctx, 2 * text->length);
    const size_t draft = tkj_begin(ctx);
    int32_t previous = ' ';
    for (size_t end = 0, visible = 0; end < text->size;) {
        const size_t begin = end;
        const int32_t code = tkj_next_char(text->bytes, &end);
        if (wants_capital(to, begin == 0, previous)) {
            write_capital(ctx, code, to == TKJ_CAPITALIZE || to == TKJ_TITLE, tkj_is_quoted(text, begin));
            if (to == TKJ_TITLE_WORDS) visible = end; /* the filter lowers the rest of a word by itself */
        } else {
            write_lower(ctx, text, visible, begin);
        }
        previous = code;
    }
    return tkj_end(ctx, draft);
}

bool tkj_has_case(tkj_context *ctx, const tkj_text *text, tkj_case wanted)
{
    tkj_spend(ctx, 2 * text->length);
    bool found = false;
    for (size_t offset = 0; offset < text->size;) {
        const int32_t code = tkj_next_char(text->bytes, &offset);
        if (!is_cased(code)) continue;
        if (!(wanted == TKJ_LOWER ? is_lower(code) : is_upper(code))) return false;
        found = true;
    }
    return found;
}
