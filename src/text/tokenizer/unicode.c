#include "text/tokenizer/unicode.h"

#include <stdint.h>
#include <stdlib.h>

#include <utf8proc.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/utf8.h"

#define MAX_DECOMPOSITION 18 /* U+FDFA */
#define CODE_BITS 21

/* Characters that normalize together: a base and what may attach to it. utf8proc's whole-string functions are of no
 * use here, as they refuse broken bytes and order a run of marks in quadratic time. */
typedef struct {
    int32_t *codes;
    uint64_t *keys;
    size_t count, code_capacity, key_capacity;
} cluster;

/* 0 at a broken byte. */
static size_t decode(const char *text, size_t size, int32_t *code)
{
    const size_t char_size = tk_utf8_char_size(text, size);
    if (char_size) utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)char_size, code);
    return char_size;
}

static unsigned combining_class(int32_t code)
{
    return (unsigned)utf8proc_get_property(code)->combining_class;
}

/* Marks do, and so do Hangul's vowels and final consonants. */
static bool attaches(int32_t code)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC || (code >= 0x1161 && code <= 0x1175) ||
           (code >= 0x11a8 && code <= 0x11c2);
}

/* Decomposes the cluster that starts the text, and returns its size there: 0 at a broken byte or out of memory. */
static size_t read_cluster(const char *text, size_t size, utf8proc_option_t options, cluster *out, bool *failed)
{
    size_t at = 0;
    int32_t code;
    out->count = 0;
    for (size_t step; (step = decode(text + at, size - at, &code)) != 0; at += step) {
        if (!tk_reserve(&out->codes, &out->code_capacity, out->count + MAX_DECOMPOSITION, sizeof *out->codes)) {
            *failed = true;
            return 0;
        }
        int32_t *parts = out->codes + out->count;
        const utf8proc_ssize_t n_parts = utf8proc_decompose_char(code, parts, MAX_DECOMPOSITION, options, NULL);
        if (n_parts < 1 || n_parts > MAX_DECOMPOSITION || (at > 0 && !attaches(parts[0]))) break;
        out->count += (size_t)n_parts;
    }
    return at;
}

static int compare_keys(const void *first, const void *second)
{
    const uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* Sorts each run of combining characters by class, keeping the order within a class. */
static bool order_marks(cluster *marks)
{
    for (size_t begin = 0, end; begin < marks->count; begin = end + 1) {
        for (end = begin; end < marks->count && combining_class(marks->codes[end]);) end++;
        const size_t count = end - begin;
        if (count < 2) continue;
        if (!tk_reserve(&marks->keys, &marks->key_capacity, count, sizeof *marks->keys)) return false;
        int32_t *run = marks->codes + begin;
        for (size_t i = 0; i < count; i++)
            marks->keys[i] = (uint64_t)combining_class(run[i]) << 56 | (uint64_t)i << CODE_BITS | (uint64_t)run[i];
        qsort(marks->keys, count, sizeof *marks->keys, compare_keys);
        for (size_t i = 0; i < count; i++) run[i] = (int32_t)(marks->keys[i] & ((1U << CODE_BITS) - 1));
    }
    return true;
}

/* The ASCII at the start, less a last character to which what follows may attach. */
static size_t plain_prefix(const char *text, size_t size)
{
    size_t count = 0;
    while (count < size && (unsigned char)text[count] < 0x80) count++;
    return count == size || count == 0 ? count : count - 1;
}

void tk_unicode_normalize(tk_text_span span, tk_normal_form form, tk_span_builder *out)
{
    const bool compose = form == TK_NFC || form == TK_NFKC;
    const utf8proc_option_t options = UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                      (form == TK_NFKC || form == TK_NFKD ? UTF8PROC_COMPAT : 0);
    cluster current = {0};
    for (size_t at = 0, step; at < span.size && !out->text.failed; at += step) {
        const size_t plain = plain_prefix(span.data + at, span.size - at);
        step = plain ? 0 : read_cluster(span.data + at, span.size - at, options, &current, &out->text.failed);
        if (step == 0) {
            step = TK_MAX(plain, 1);
            tk_span_copy(out, tk_span_slice(span, at, at + step));
        } else if (order_marks(&current) &&
                   tk_reserve(&current.codes, &current.code_capacity, current.count + 1, sizeof *current.codes)) {
            /* Composes, then overwrites the codes with their UTF-8 and a NUL. */
            const utf8proc_ssize_t size = utf8proc_reencode(current.codes, (utf8proc_ssize_t)current.count, options);
            tk_span_substitute(out, tk_span_slice(span, at, at + step), (const char *)current.codes, (size_t)size);
        } else {
            out->text.failed = true;
        }
    }
    tk_free(current.codes);
    tk_free(current.keys);
}

/* The size of the whitespace character that starts the text, or 0. */
static size_t space_size(const char *text, size_t size)
{
    int32_t code;
    const size_t char_size = decode(text, size, &code);
    if (!char_size) return 0;
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_space = (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
                          category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
    return is_space ? char_size : 0;
}

size_t tk_unicode_leading_space(const char *text, size_t size)
{
    size_t at = 0;
    for (size_t step; (step = space_size(text + at, size - at)) != 0;) at += step;
    return at;
}

size_t tk_unicode_trailing_space(const char *text, size_t size)
{
    size_t end = size;
    while (end > 0) {
        size_t begin = end - 1;
        while (begin > 0 && ((unsigned char)text[begin] & 0xc0) == 0x80) begin--;
        if (space_size(text + begin, end - begin) != end - begin) break;
        end = begin;
    }
    return size - end;
}
