#include "text/tokenizer/pattern.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/util.h"
#include "text/utf8.h"

/* PCRE2's own \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

/* One search may take this many steps. The models' patterns go over a run of characters a few times at most. */
#define BASE_STEPS 100000
#define STEPS_PER_BYTE 32
#define MAX_BACKTRACKING_MIB 128

struct tk_pattern {
    pcre2_code *code;
};

struct tk_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* These three return the size of the construct at `at`, or 0 unless both libraries are known to agree on it. */
static size_t escape_size(const char *at)
{
    const unsigned char letter = (unsigned char)at[1];
    if (letter == 'p' || letter == 'P') { /* general categories only: scripts differ */
        if (at[2] != '{' || !at[3] || !strchr("CLMNPSZ", at[3])) return 0;
        if (at[4] == '}') return 5;
        return islower((unsigned char)at[4]) && at[5] == '}' ? 6 : 0;
    }
    return letter && (ispunct(letter) || strchr(" dDfnrtsS", letter)) ? 2 : 0;
}

static size_t group_opening_size(const char *at)
{
    static const char *const known[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    if (at[1] != '?' && at[1] != '*') return 1;
    for (size_t i = 0; i < TK_COUNT(known); i++)
        if (starts_with(at, known[i])) return strlen(known[i]);
    return 0;
}

static size_t count_size(const char *at)
{
    const size_t size = 1 + strspn(at + 1, "0123456789,");
    if (at[size] != '}') return 1;
    return at[1] == ',' || at[size + 1] == '+' || at[size + 1] == '?' ? 0 : size + 1;
}

static size_t construct_size(const char *at, bool in_class)
{
    if (*at == '\\') return escape_size(at);
    if (in_class) return *at == '[' || starts_with(at, "&&") ? 0 : 1;
    if (*at == '(') return group_opening_size(at);
    if (*at == '{') return count_size(at);
    return starts_with(at, "[]") || starts_with(at, "[^]") ? 0 : 1;
}

static tk_status translate(const char *source, size_t size, tk_buffer *out, tk_error *err)
{
    bool in_class = false;
    for (size_t at = 0, step; at < size; at += step) {
        const char *next = source + at;
        step = construct_size(next, in_class);
        if (!step) return tk_fail(err, TK_UNSUPPORTED, "the syntax at \"%.12s\" is not supported", next);
        if (starts_with(next, "\\s"))
            tk_buffer_append_text(out, in_class ? SPACES : "[" SPACES "]");
        else if (starts_with(next, "\\S"))
            tk_buffer_append_text(out, in_class ? "\\x{180e}\\S" : "[^" SPACES "]");
        else
            tk_buffer_append(out, next, step);
        if (*next == '[' || *next == ']') in_class = *next == '[';
    }
    return out->failed ? tk_fail_memory(err, "compiling it") : TK_OK;
}

static tk_status compile(const char *source, size_t size, uint32_t options, tk_pattern *pattern, tk_error *err)
{
    int code;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)source, size, PCRE2_UTF | options, &code, &offset, NULL);
    if (!pattern->code) {
        if (code == PCRE2_ERROR_HEAP_FAILED) return tk_fail_memory(err, "compiling it");
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(code, reason, sizeof reason);
        return tk_fail(err, TK_INVALID, "%s", (const char *)reason);
    }
    uint32_t matches_empty = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty) return tk_fail(err, TK_UNSUPPORTED, "it can match empty text, which is not supported");
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); /* where that is forbidden, the interpreter runs */
    return TK_OK;
}

tk_status tk_pattern_create(const char *source, size_t size, bool literal, tk_pattern **out, tk_error *err)
{
    *out = NULL;
    tk_pattern *pattern = tk_calloc(1, sizeof *pattern);
    if (!pattern) return tk_fail_memory(err, "compiling a pattern");
    tk_buffer translated = {0};
    tk_status status =
        literal ? compile(source, size, PCRE2_LITERAL, pattern, err) : translate(source, size, &translated, err);
    if (!literal && status == TK_OK)
        status = compile(tk_buffer_text(&translated), translated.size, PCRE2_UCP | PCRE2_MULTILINE, pattern, err);
    tk_buffer_free(&translated);
    if (status != TK_OK) {
        tk_pattern_destroy(pattern);
        return tk_fail_within(err, status, "pattern \"%.60s\"", source);
    }
    *out = pattern;
    return TK_OK;
}

void tk_pattern_destroy(tk_pattern *pattern)
{
    if (pattern) pcre2_code_free(pattern->code);
    tk_free(pattern);
}

tk_matcher *tk_matcher_create(void)
{
    tk_matcher *matcher = tk_calloc(1, sizeof *matcher);
    if (!matcher) return NULL;
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context) {
        tk_matcher_destroy(matcher);
        return NULL;
    }
    pcre2_set_heap_limit(matcher->context, MAX_BACKTRACKING_MIB * 1024);
    return matcher;
}

void tk_matcher_destroy(tk_matcher *matcher)
{
    if (!matcher) return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    tk_free(matcher);
}

static int search(const tk_pattern_walk *walk, uint32_t options)
{
    const size_t size = walk->valid_end - walk->valid_begin;
    const uint64_t steps = BASE_STEPS + (uint64_t)STEPS_PER_BYTE * (walk->valid_end - walk->begin);
    pcre2_set_match_limit(walk->matcher->context, (uint32_t)TK_MIN(steps, UINT32_MAX));
    return pcre2_match(walk->pattern->code, (PCRE2_SPTR)walk->text + walk->valid_begin, size,
                       walk->begin - walk->valid_begin, PCRE2_NO_UTF_CHECK | options, walk->matcher->data,
                       walk->matcher->context);
}

static tk_status set_stretch(tk_pattern_walk *walk, tk_stretch_kind kind, size_t end)
{
    walk->kind = kind;
    walk->end = end;
    return TK_OK;
}

tk_status tk_pattern_next(tk_pattern_walk *walk, tk_error *err)
{
    walk->begin = walk->end;
    if (walk->match_end > walk->begin) return set_stretch(walk, TK_STRETCH_MATCH, walk->match_end);
    if (walk->begin >= walk->valid_end) {
        size_t end = walk->begin;
        while (end < walk->size && !tk_utf8_char_size(walk->text + end, walk->size - end)) end++;
        if (end > walk->begin) return set_stretch(walk, TK_STRETCH_BROKEN, end);
        walk->valid_begin = walk->begin;
        walk->valid_end = walk->begin + tk_utf8_valid_bytes(walk->text + walk->begin, walk->size - walk->begin);
    }

    int result = search(walk, 0);
    /* A repeated group fills compiled code's small stack; the interpreter keeps its own on the heap. */
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(walk, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) return set_stretch(walk, TK_STRETCH_GAP, walk->valid_end);
    if (result == PCRE2_ERROR_NOMEMORY) return tk_fail_memory(err, "splitting the text into words");
    if (result == PCRE2_ERROR_HEAPLIMIT)
        return tk_fail(err, TK_LIMIT, "the tokenizer's pattern takes over %d MiB on this text", MAX_BACKTRACKING_MIB);
    if (result < 0) return tk_fail(err, TK_LIMIT, "the tokenizer's pattern takes too many steps on this text");

    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(walk->matcher->data);
    const size_t match_begin = walk->valid_begin + found[0];
    walk->match_end = walk->valid_begin + found[1];
    if (match_begin > walk->begin) return set_stretch(walk, TK_STRETCH_GAP, match_begin);
    return set_stretch(walk, TK_STRETCH_MATCH, walk->match_end);
}
