#include "text/tokenizer/normalizers.h"

#include <stdint.h>

#include <utf8proc.h>

#include "base/util.h"
#include "text/utf8.h"

enum { LONGEST_MATCH_BYTES = 64, DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, REPLACEMENT = 0xfffd };

static bool is_ideograph(int32_t code)
{
    static const int32_t blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
                                        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < TK_COUNT(blocks) && code >= blocks[i][0]; i++)
        if (code <= blocks[i][1]) return true;
    return false;
}

/* Writes what a character becomes, and returns its size. */
static size_t rewrite(int32_t code, tk_bert_rules rules, utf8proc_uint8_t out[8])
{
    const utf8proc_category_t category = utf8proc_category(code);
    if (rules.cleans) {
        if (code == '\t' || code == '\n' || code == '\r' || category == UTF8PROC_CATEGORY_ZS ||
            category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP)
            code = ' ';
        else if (code == REPLACEMENT || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
                 category == UTF8PROC_CATEGORY_CO)
            return 0;
    }
    if (rules.strips_accents && category == UTF8PROC_CATEGORY_MN) return 0;
    const bool is_word = rules.spaces_ideographs && is_ideograph(code);
    size_t size = 0;
    if (is_word) out[size++] = ' ';
    size += (size_t)utf8proc_encode_char(rules.lowers ? utf8proc_tolower(code) : code, out + size);
    if (rules.lowers && code == DOTTED_CAPITAL_I) size += (size_t)utf8proc_encode_char(DOT_ABOVE, out + size);
    if (is_word) out[size++] = ' ';
    return size;
}

void tk_bert_normalize(tk_text_span span, tk_bert_rules rules, tk_span_builder *out)
{
    size_t kept = 0; /* where the run of unchanged text starts */
    for (size_t at = 0, size; at < span.size; at += TK_MAX(size, 1)) {
        int32_t code = (unsigned char)span.data[at];
        size = 1;
        if (code >= ' ' && code <= '~' && (code < 'A' || code > 'Z')) continue;
        size = tk_utf8_char_size(span.data + at, span.size - at);
        if (!size) continue;
        utf8proc_iterate((const utf8proc_uint8_t *)span.data + at, (utf8proc_ssize_t)size, &code);
        utf8proc_uint8_t rewritten[8];
        const size_t rewritten_size = rewrite(code, rules, rewritten);
        tk_span_copy(out, tk_span_slice(span, kept, at));
        tk_span_substitute(out, tk_span_slice(span, at, at + size), (const char *)rewritten, rewritten_size);
        kept = at + size;
    }
    tk_span_copy(out, tk_span_slice(span, kept, span.size));
}

static uint32_t word_at(const tk_buffer *map, size_t index)
{
    uint32_t word;
    memcpy(&word, map->data + index * sizeof word, sizeof word);
    return word;
}

tk_status tk_charsmap_check(const tk_buffer *map, tk_error *err)
{
    const size_t word = sizeof(uint32_t);
    if (map->size >= 2 * word && word_at(map, 0) >= word && word_at(map, 0) <= map->size - word) return TK_OK;
    return tk_fail(err, TK_INVALID, "precompiled_charsmap is cut short");
}

/* A unit of the double array holds its byte, whether a match ends there, and where its children lie. */
static uint32_t children_offset(uint32_t unit)
{
    return unit >> 10 << (unit & 1U << 9 ? 8 : 0);
}

/* The size of the longest match that starts the text, or 0. A trie that points outside itself matches nothing there. */
static size_t match(const tk_buffer *map, const char *text, size_t size, const char **replacement)
{
    const size_t trie_bytes = word_at(map, 0), n_units = trie_bytes / sizeof(uint32_t);
    size_t node = children_offset(word_at(map, 1)), longest = 0;
    for (size_t i = 0; i < TK_MIN(size, LONGEST_MATCH_BYTES) && text[i]; i++) {
        node ^= (unsigned char)text[i];
        if (node >= n_units) break;
        const uint32_t unit = word_at(map, 1 + node);
        if ((unit & 0x800000ffU) != (unsigned char)text[i]) break;
        node ^= children_offset(unit);
        if (!(unit & 1U << 8) || node >= n_units) continue;
        const size_t offset = sizeof(uint32_t) + trie_bytes + (word_at(map, 1 + node) & INT32_MAX);
        if (offset >= map->size) break;
        *replacement = map->data + offset; /* the buffer's own NUL ends the last one */
        longest = i + 1;
    }
    return longest;
}

void tk_charsmap_normalize(const tk_buffer *map, tk_text_span span, size_t most_bytes, tk_span_builder *out)
{
    size_t kept = 0;
    for (size_t at = 0; at < span.size && out->text.size <= most_bytes;) {
        const char *replacement;
        const size_t size = match(map, span.data + at, span.size - at, &replacement);
        if (size) {
            tk_span_copy(out, tk_span_slice(span, kept, at));
            tk_span_substitute(out, tk_span_slice(span, at, at + size), replacement, strlen(replacement));
            kept = at + size;
        }
        at += TK_MAX(size, 1);
    }
    tk_span_copy(out, tk_span_slice(span, kept, span.size));
}
