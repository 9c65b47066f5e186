/* Splits a template into text and the tokens inside its tags. */
#include "text/jinja/lexer.h"

#include <ctype.h>
#include <stdlib.h>

#include "text/jinja/print.h"
#include "text/jinja/unicode.h"
#include "text/utf8.h"

/* Makes the line of `offset` the one that errors name. */
static void count_lines(tkj_lexer *lexer, size_t offset)
{
    for (; lexer->counted < offset; lexer->counted++) lexer->line += lexer->source[lexer->counted] == '\n';
    lexer->ctx->line = lexer->line;
}

tkj_lexer tkj_lexer_start(tkj_context *ctx, const char *source, size_t size)
{
    char *clean = tkj_allocate(ctx, size + 1, 1);
    tkj_lexer lexer = {.ctx = ctx, .source = clean, .line = 1};
    for (size_t i = size >= 3 && memcmp(source, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; i < size; i++) {
        if (source[i] == '\r' && i + 1 < size && source[i + 1] == '\n') i++;
        clean[lexer.size++] = source[i] == '\r' ? '\n' : source[i];
    }
    /* jinja2 drops one newline from the end. */
    if (lexer.size && clean[lexer.size - 1] == '\n') clean[--lexer.size] = '\0';
    const size_t valid = tk_utf8_valid_bytes(clean, lexer.size);
    if (valid < lexer.size) {
        count_lines(&lexer, valid);
        tkj_fail(ctx, TK_INVALID, "not valid UTF-8");
    }
    return lexer;
}

static bool match(const tkj_lexer *lexer, size_t *offset, const char *word)
{
    const size_t size = strlen(word);
    if (strncmp(lexer->source + *offset, word, size) != 0) return false;
    *offset += size;
    return true;
}

static size_t skip_while(const tkj_lexer *lexer, size_t offset, bool (*belongs)(int32_t))
{
    for (size_t next = offset; offset < lexer->size && belongs(tkj_next_char(lexer->source, &next));) offset = next;
    return offset;
}

/* Matches the end of a tag, and the whitespace that goes with it. */
static bool match_closer(const tkj_lexer *lexer, size_t *offset, const char *closer)
{
    const bool is_block = closer[0] != '}';
    size_t end = *offset;
    const bool strip = match(lexer, &end, "-"), keep = !strip && is_block && match(lexer, &end, "+");
    if (!match(lexer, &end, closer)) return false;
    if (strip) end = skip_while(lexer, end, tkj_is_space);
    if (!strip && !keep && is_block) match(lexer, &end, "\n");
    *offset = end;
    return true;
}

static size_t after_opener(const tkj_lexer *lexer, size_t tag)
{
    return tag + 2 + (lexer->source[tag + 2] == '-' || lexer->source[tag + 2] == '+');
}

/* Where the tag {% word %} at `tag` ends, or 0 if it is another tag. */
static size_t end_of_bare_tag(const tkj_lexer *lexer, size_t tag, const char *word)
{
    if (lexer->source[tag + 1] != '%') return 0;
    size_t offset = skip_while(lexer, after_opener(lexer, tag), tkj_is_space);
    if (!match(lexer, &offset, word)) return 0;
    offset = skip_while(lexer, offset, tkj_is_space);
    if (strcmp(word, "raw") == 0 && match(lexer, &offset, "%}")) return offset; /* keeps its newline */
    return match_closer(lexer, &offset, "%}") ? offset : 0;
}

static size_t find_tag(const tkj_lexer *lexer, size_t offset)
{
    for (const char *at = lexer->source + offset; offset < lexer->size; offset++, at++)
        if (at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#')) break;
    return offset;
}

/* Where the text before `tag` ends, once the whitespace that the tag strips is gone. */
static size_t end_of_text(const tkj_lexer *lexer, size_t tag)
{
    if (tag == lexer->size) return tag;
    const bool strip = lexer->source[tag + 2] == '-';
    if (!strip && (lexer->source[tag + 2] == '+' || lexer->source[tag + 1] == '{')) return tag;
    size_t end = tag;
    for (size_t before = end; end > lexer->offset; end = before) {
        const int32_t code = tkj_previous_char(lexer->source, &before);
        if (!tkj_is_space(code) || (!strip && code == '\n')) break;
    }
    return strip || end == 0 || lexer->source[end - 1] == '\n' ? end : tag;
}

/* The token from the current offset to `end`; reading resumes at `resume`. */
static tkj_token take(tkj_lexer *lexer, tkj_token_kind kind, size_t end, size_t resume)
{
    const tkj_token token = {
        .kind = kind, .line = lexer->line, .bytes = lexer->source + lexer->offset, .size = end - lexer->offset};
    lexer->offset = resume;
    return token;
}

static tkj_token take_constant(tkj_lexer *lexer, tkj_value value, size_t end)
{
    tkj_token token = take(lexer, TKJ_TOKEN_CONSTANT, end, end);
    token.value = value;
    return token;
}

static tkj_token read_raw(tkj_lexer *lexer)
{
    for (size_t tag = lexer->offset; (tag = find_tag(lexer, tag)) < lexer->size; tag++) {
        const size_t resume = end_of_bare_tag(lexer, tag, "endraw");
        if (resume) return take(lexer, TKJ_TOKEN_TEXT, end_of_text(lexer, tag), resume);
    }
    tkj_fail(lexer->ctx, TK_INVALID, "'raw' has no 'endraw'");
}

static void skip_comment(tkj_lexer *lexer)
{
    for (lexer->offset = after_opener(lexer, lexer->offset); !match_closer(lexer, &lexer->offset, "#}");)
        if (lexer->offset++ == lexer->size) tkj_fail(lexer->ctx, TK_INVALID, "a comment has no end");
}

static tkj_token read_outside_tag(tkj_lexer *lexer)
{
    for (;;) {
        count_lines(lexer, lexer->offset);
        const size_t tag = find_tag(lexer, lexer->offset);
        if (tag > lexer->offset) return take(lexer, TKJ_TOKEN_TEXT, end_of_text(lexer, tag), tag);
        if (tag == lexer->size) return take(lexer, TKJ_TOKEN_END, tag, tag);
        if (lexer->source[tag + 1] == '#') {
            skip_comment(lexer);
            continue;
        }
        const size_t raw_text = end_of_bare_tag(lexer, tag, "raw");
        if (raw_text) {
            lexer->offset = raw_text;
            return read_raw(lexer);
        }
        lexer->closer = lexer->source[tag + 1] == '{' ? "}}" : "%}";
        return take(lexer, TKJ_TOKEN_SYMBOL, tag + 2, after_opener(lexer, tag));
    }
}

static int digit_value(char byte)
{
    const int lower = tolower((unsigned char)byte);
    return isdigit(lower) ? lower - '0' : isxdigit(lower) ? lower - 'a' + 10 : INT8_MAX;
}

static int32_t read_code(tkj_lexer *lexer, size_t *offset, int base, int min_digits, int max_digits)
{
    int64_t code = 0;
    int digits = 0;
    for (; digits < max_digits && digit_value(lexer->source[*offset]) < base; digits++)
        code = code * base + digit_value(lexer->source[(*offset)++]);
    if (digits < min_digits || code > 0x10FFFF) tkj_fail(lexer->ctx, TK_INVALID, "a string has a broken escape");
    if (code >= 0xD800 && code < 0xE000) tkj_fail(lexer->ctx, TK_UNSUPPORTED, "surrogate escapes are not supported");
    return (int32_t)code;
}

/* Writes what the escape after a backslash stands for. */
static void read_escape(tkj_lexer *lexer, size_t *offset)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    tkj_context *ctx = lexer->ctx;
    if (digit_value(lexer->source[*offset]) < 8) {
        tkj_write_char(ctx, read_code(lexer, offset, 8, 1, 3), false);
        return;
    }
    const int32_t code = tkj_next_char(lexer->source, offset);
    const char *letter = code < 0x80 ? memchr(letters, code, sizeof letters - 1) : NULL;
    const int hex_digits = code == 'x' ? 2 : code == 'u' ? 4 : code == 'U' ? 8 : 0;
    if (code == 'N') tkj_fail(ctx, TK_UNSUPPORTED, "\\N escapes are not supported");
    if (letter)
        tkj_write_char(ctx, meanings[letter - letters], false);
    else if (hex_digits)
        tkj_write_char(ctx, read_code(lexer, offset, 16, hex_digits, hex_digits), false);
    else if (code >= 0x80)
        tkj_write_char_escape(ctx, code, false); /* a quirk of how jinja2 decodes strings */
    else if (code != '\n')
        tkj_write_bytes(ctx, lexer->source + *offset - 2, 2, false);
}

static tkj_token read_string(tkj_lexer *lexer)
{
    const size_t draft = tkj_begin(lexer->ctx);
    for (size_t offset = lexer->offset + 1; offset < lexer->size;) {
        const char byte = lexer->source[offset++];
        if (byte == lexer->source[lexer->offset])
            return take_constant(lexer, tkj_string(tkj_end(lexer->ctx, draft)), offset);
        if (byte == '\\' && offset < lexer->size)
            read_escape(lexer, &offset);
        else
            tkj_write_bytes(lexer->ctx, &byte, 1, false);
    }
    tkj_fail(lexer->ctx, TK_INVALID, "a string has no end");
}

static size_t skip_digits(const char *source, size_t offset, int base)
{
    while (digit_value(source[offset + (source[offset] == '_')]) < base) offset++;
    return offset;
}

/* Past the fraction and exponent, if any, that follow the digits ending at `end`. */
static size_t skip_float_tail(const char *source, size_t end)
{
    if (source[end] == '.' && digit_value(source[end + 1]) < 10) end = skip_digits(source, end + 1, 10);
    if (source[end] != 'e' && source[end] != 'E') return end;
    const size_t exponent = end + 1 + (source[end + 1] == '+' || source[end + 1] == '-');
    return digit_value(source[exponent]) < 10 ? skip_digits(source, exponent, 10) : end;
}

static tkj_token read_number(tkj_lexer *lexer)
{
    const char *source = lexer->source;
    size_t begin = lexer->offset;
    const size_t whole_end = skip_digits(source, begin, 10), float_end = skip_float_tail(source, whole_end);
    if (float_end > whole_end && source[begin - 1] != '.') { /* `pairs.0.1` holds two indexes */
        char *digits = tkj_allocate(lexer->ctx, float_end - begin + 1, 1);
        for (char *out = digits; begin < float_end; begin++)
            if (source[begin] != '_') *out++ = source[begin];
        return take_constant(lexer, tkj_float(strtod(digits, NULL)), float_end);
    }

    int base = 10;
    if (source[begin] == '0') {
        const int prefix = tolower((unsigned char)source[begin + 1]);
        base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 1;
        if (base > 1 && skip_digits(source, begin + 2, base) > begin + 2)
            begin += 2;
        else
            base = 1; /* only zeros may follow a leading zero */
    }
    const size_t end = skip_digits(source, begin, base);
    int64_t integer = 0;
    for (; begin < end; begin++)
        if (source[begin] != '_' && (__builtin_mul_overflow(integer, base, &integer) ||
                                     __builtin_add_overflow(integer, digit_value(source[begin]), &integer)))
            tkj_fail_overflow(lexer->ctx);
    return take_constant(lexer, tkj_int(integer), end);
}

static tkj_token read_symbol(tkj_lexer *lexer)
{
    static const char *const symbols[] = {"//", "**", "==", "!=", ">=", "<=", "+", "-", "/", "*", "%", "~", "[",
                                          "]",  "(",  ")",  "{",  "}",  ">",  "<", "=", ".", ":", "|", ","};
    size_t end = lexer->offset;
    for (size_t i = 0; i < TK_COUNT(symbols); i++) {
        if (!match(lexer, &end, symbols[i])) continue;
        lexer->open_brackets += !!strpbrk(symbols[i], "([{") - !!strpbrk(symbols[i], ")]}");
        return take(lexer, TKJ_TOKEN_SYMBOL, end, end);
    }
    tkj_next_char(lexer->source, &end);
    tkj_fail(lexer->ctx, TK_INVALID, "unexpected character '%.*s'", (int)(end - lexer->offset),
             lexer->source + lexer->offset);
}

static bool is_name_char(int32_t code)
{
    return code == '_' || tkj_is_alphanumeric(code);
}

tkj_token tkj_lexer_next(tkj_lexer *lexer)
{
    if (!lexer->closer) return read_outside_tag(lexer);
    lexer->offset = skip_while(lexer, lexer->offset, tkj_is_space);
    count_lines(lexer, lexer->offset);
    if (lexer->offset == lexer->size) return take(lexer, TKJ_TOKEN_END, lexer->size, lexer->size);

    if (lexer->open_brackets <= 0 && match_closer(lexer, &lexer->offset, lexer->closer)) {
        const tkj_token token = {.kind = TKJ_TOKEN_SYMBOL, .line = lexer->line, .bytes = lexer->closer, .size = 2};
        lexer->closer = NULL;
        return token;
    }
    const char first = lexer->source[lexer->offset];
    if (first == '"' || first == '\'') return read_string(lexer);
    if (digit_value(first) < 10) return read_number(lexer);
    const size_t end = skip_while(lexer, lexer->offset, is_name_char);
    return end > lexer->offset ? take(lexer, TKJ_TOKEN_NAME, end, end) : read_symbol(lexer);
}
