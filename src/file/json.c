#include "file/json.h"

#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "base/buffer.h"

/* An empty object is two bytes of text and over 200 of memory, so objects have a limit of their own. */
enum { MAX_DEPTH = 256, MAX_VALUES = 1 << 22, MAX_OBJECTS = 1 << 20 };

typedef struct {
    const char *at, *end;
    tk_buffer stack; /* the keys of the open objects, then the string or number being read */
    size_t values, objects;
    bool unique_keys;
    tk_error *err;
} parser;

static tk_status fail_memory(const parser *in)
{
    return tk_fail_memory(in->err, "reading JSON");
}

static tk_status fail_expected(const parser *in, const char *what)
{
    if (in->at == in->end) return tk_fail(in->err, TK_INVALID, "expected %s, but the text ends", what);
    return tk_fail(in->err, TK_INVALID, "expected %s", what);
}

static inline bool take(parser *in, const char *word)
{
    const size_t size = strlen(word);
    if ((size_t)(in->end - in->at) < size || memcmp(in->at, word, size) != 0) return false;
    in->at += size;
    return true;
}

static void skip_space(parser *in)
{
    while (in->at < in->end && (*in->at == ' ' || *in->at == '\n' || *in->at == '\r' || *in->at == '\t')) in->at++;
}

static inline bool take_token(parser *in, const char *word)
{
    skip_space(in);
    return take(in, word);
}

static bool take_digits(parser *in)
{
    const char *start = in->at;
    while (in->at < in->end && *in->at >= '0' && *in->at <= '9') in->at++;
    return in->at > start;
}

static bool take_code_unit(parser *in, int32_t *out)
{
    char digits[5] = {0};
    if (in->end - in->at < 4) return false;
    memcpy(digits, in->at, 4);
    if (strspn(digits, "0123456789abcdefABCDEF") != 4) return false;
    in->at += 4;
    *out = (int32_t)strtol(digits, NULL, 16);
    return true;
}

static int32_t join_surrogates(parser *in, int32_t high)
{
    const char *start = in->at;
    int32_t low;
    if (high < 0xdc00 && take(in, "\\u") && take_code_unit(in, &low) && low >= 0xdc00 && low < 0xe000)
        return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
    in->at = start;
    return 0xfffd;
}

/* Reads what follows a backslash. */
static tk_status push_escape(parser *in)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = in->at < in->end ? memchr(letters, *in->at, sizeof letters - 1) : NULL;
    int32_t code;
    if (letter) {
        in->at++;
        code = (unsigned char)meanings[letter - letters];
    } else if (!take(in, "u") || !take_code_unit(in, &code)) {
        return fail_expected(in, "an escape such as \\n or \\u00e9");
    }
    if (code >= 0xd800 && code < 0xe000) code = join_surrogates(in, code);
    utf8proc_uint8_t bytes[4];
    tk_buffer_append(&in->stack, bytes, (size_t)utf8proc_encode_char(code, bytes));
    return TK_OK;
}

static tk_status push_plain_run(parser *in)
{
    const char *start = in->at;
    while (in->at < in->end && (unsigned char)*in->at >= ' ' && *in->at != '"' && *in->at != '\\') {
        utf8proc_int32_t code;
        const utf8proc_uint8_t *next = (const utf8proc_uint8_t *)in->at;
        const utf8proc_ssize_t size = *next < 0x80 ? 1 : utf8proc_iterate(next, in->end - in->at, &code);
        if (size < 1) return fail_expected(in, "UTF-8");
        in->at += size;
    }
    tk_buffer_append(&in->stack, start, (size_t)(in->at - start));
    return TK_OK;
}

/* Decodes what follows an opening quote onto the stack. */
static tk_status push_string(parser *in)
{
    for (;;) {
        TK_TRY(push_plain_run(in));
        if (take(in, "\"")) return in->stack.failed ? fail_memory(in) : TK_OK;
        if (!take(in, "\\")) return fail_expected(in, "a closing quote");
        TK_TRY(push_escape(in));
    }
}

static json_t *convert_number(const char *text, bool is_integer)
{
    if (is_integer) {
        errno = 0;
        const long long integer = strtoll(text, NULL, 10);
        if (errno == 0) return json_integer(integer);
    }
    /* The program's locale may write a comma for the point. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return NULL;
    const double real = strtod_l(text, NULL, plain);
    freelocale(plain);
    return json_real(isinf(real) ? copysign(DBL_MAX, real) : real);
}

static tk_status parse_number(parser *in, json_t **out)
{
    const char *start = in->at;
    const bool negative = take(in, "-");
    if (take(in, "Infinity")) {
        *out = json_real(negative ? -DBL_MAX : DBL_MAX);
        return TK_OK;
    }
    if (!take(in, "0") && !take_digits(in)) return fail_expected(in, "a value");
    const char *integer_end = in->at;
    if (take(in, ".") && !take_digits(in)) return fail_expected(in, "a digit");
    if (take(in, "e") || take(in, "E")) {
        if (!take(in, "+")) take(in, "-");
        if (!take_digits(in)) return fail_expected(in, "a digit");
    }
    const size_t base = in->stack.size;
    tk_buffer_append(&in->stack, start, (size_t)(in->at - start));
    if (!in->stack.failed) *out = convert_number(in->stack.data + base, in->at == integer_end);
    return TK_OK;
}

static tk_status parse_value(parser *in, int depth, json_t **out);

static tk_status fill_array(parser *in, int depth, json_t *array)
{
    if (take_token(in, "]")) return TK_OK;
    do {
        json_t *item;
        TK_TRY(parse_value(in, depth + 1, &item));
        if (json_array_append_new(array, item) != 0) return fail_memory(in);
    } while (take_token(in, ","));
    return take(in, "]") ? TK_OK : fail_expected(in, "',' or ']'");
}

static tk_status fill_object(parser *in, int depth, json_t *object)
{
    if (take_token(in, "}")) return TK_OK;
    const size_t base = in->stack.size;
    do {
        if (!take_token(in, "\"")) return fail_expected(in, "a key in double quotes");
        TK_TRY(push_string(in));
        const size_t key_bytes = in->stack.size - base;
        if (in->unique_keys && json_object_getn(object, in->stack.data + base, key_bytes))
            return tk_fail(in->err, TK_INVALID, "key %.200s occurs twice", in->stack.data + base);
        if (!take_token(in, ":")) return fail_expected(in, "':'");
        json_t *item;
        TK_TRY(parse_value(in, depth + 1, &item));
        if (json_object_setn_new_nocheck(object, in->stack.data + base, key_bytes, item) != 0) return fail_memory(in);
        tk_buffer_truncate(&in->stack, base);
    } while (take_token(in, ","));
    return take(in, "}") ? TK_OK : fail_expected(in, "',' or '}'");
}

/* Leaves *out NULL if memory runs out, and may leave it half built on failure. */
static tk_status build_value(parser *in, int depth, json_t **out)
{
    if (take_token(in, "\"")) {
        const size_t base = in->stack.size;
        TK_TRY(push_string(in));
        *out = json_stringn_nocheck(in->stack.data + base, in->stack.size - base);
    } else if (take(in, "[")) {
        *out = json_array();
        if (*out) return fill_array(in, depth, *out);
    } else if (take(in, "{")) {
        if (++in->objects > MAX_OBJECTS) return tk_fail(in->err, TK_LIMIT, "over the limit of %d objects", MAX_OBJECTS);
        *out = json_object();
        if (*out) return fill_object(in, depth, *out);
    } else if (take(in, "true")) {
        *out = json_true();
    } else if (take(in, "false")) {
        *out = json_false();
    } else if (take(in, "null") || take(in, "NaN")) {
        *out = json_null();
    } else {
        return parse_number(in, out);
    }
    return TK_OK;
}

static tk_status parse_value(parser *in, int depth, json_t **out)
{
    *out = NULL;
    if (depth > MAX_DEPTH) return tk_fail(in->err, TK_LIMIT, "values nest over the limit of %d", MAX_DEPTH);
    if (++in->values > MAX_VALUES) return tk_fail(in->err, TK_LIMIT, "over the limit of %d values", MAX_VALUES);
    const size_t base = in->stack.size;
    const tk_status status = build_value(in, depth, out);
    tk_buffer_truncate(&in->stack, base);
    if (status == TK_OK) return *out ? TK_OK : fail_memory(in);
    json_decref(*out);
    *out = NULL;
    return status;
}

static tk_status fail_at(const char *start, const char *at, tk_status status, tk_error *err)
{
    size_t line = 1, column = 1;
    for (; start < at; start++) {
        line += *start == '\n';
        column = *start == '\n' ? 1 : column + ((*start & 0xc0) != 0x80);
    }
    return tk_fail_within(err, status, "JSON line %zu, column %zu", line, column);
}

static tk_status parse(const char *text, size_t size_bytes, bool unique_keys, json_t **out, tk_error *err)
{
    *out = NULL;
    if (size_bytes == 0) return tk_fail(err, TK_INVALID, "expected JSON, but the text is empty");
    parser in = {.at = text, .end = text + size_bytes, .unique_keys = unique_keys, .err = err};
    if (take(&in, "\xff\xfe") || take(&in, "\xfe\xff"))
        return tk_fail(err, TK_UNSUPPORTED, "the JSON is in UTF-16; save it as UTF-8");
    take(&in, "\xef\xbb\xbf");
    const char *start = in.at;
    tk_status status = parse_value(&in, 1, out);
    tk_buffer_free(&in.stack);
    if (status == TK_OK) {
        skip_space(&in);
        if (in.at == in.end) return TK_OK;
        json_decref(*out);
        *out = NULL;
        status = fail_expected(&in, "the end of the text");
    }
    return fail_at(start, in.at, status, err);
}

tk_status tk_json_parse(const char *text, size_t size_bytes, json_t **out, tk_error *err)
{
    return parse(text, size_bytes, false, out, err);
}

tk_status tk_json_parse_unique(const char *text, size_t size_bytes, json_t **out, tk_error *err)
{
    return parse(text, size_bytes, true, out, err);
}
