#include "text/tokenizer/added.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/tokenizer/unicode.h"

typedef struct tk_added_entry {
    char *text;
    uint32_t size;
    int32_t id;
} entry;

tk_status tk_added_insert(tk_added_set *set, int32_t id, const char *text, size_t size, tk_error *err)
{
    if (size == 0) return TK_OK;
    if (size > TK_ADDED_MAX_BYTES)
        return tk_fail(err, TK_LIMIT, "added token %d has %zu bytes: the limit is %d", id, size, TK_ADDED_MAX_BYTES);
    const bool has_room = tk_reserve(&set->entries, &set->capacity, set->count + 1, sizeof *set->entries);
    char *copy = has_room ? tk_strndup(text, size) : NULL;
    if (!copy) return tk_fail_memory(err, "reading the added tokens");
    set->entries[set->count++] = (entry){copy, (uint32_t)size, id};
    set->is_first_byte[(unsigned char)text[0]] = true;
    return TK_OK;
}

static int compare_entries(const void *first, const void *second)
{
    const entry *a = first, *b = second;
    const int order = memcmp(a->text, b->text, TK_MIN(a->size, b->size));
    if (order) return order;
    return a->size != b->size ? (int)a->size - (int)b->size : a->id - b->id;
}

void tk_added_seal(tk_added_set *set)
{
    if (set->count) qsort(set->entries, set->count, sizeof *set->entries, compare_entries);
}

void tk_added_free(tk_added_set *set)
{
    for (size_t i = 0; i < set->count; i++) tk_free(set->entries[i].text);
    tk_free(set->entries);
}

/* Among entries that agree before `depth`, the first whose byte there is at least `byte`. */
static const entry *first_at_least(const entry *low, const entry *high, size_t depth, int byte)
{
    while (low < high) {
        const entry *middle = low + (high - low) / 2;
        if (middle->size <= depth || (unsigned char)middle->text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Walks the sorted entries as a trie: each byte narrows the range, and an entry that ends there comes first in it. */
static const entry *longest_at(const tk_added_set *set, const tk_vocab *vocab, tk_text_span span, size_t at)
{
    const entry *low = set->entries, *high = low + set->count, *longest = NULL;
    bool quoted = false;
    for (size_t depth = 0; at + depth < span.size; depth++) {
        const int byte = (unsigned char)span.data[at + depth];
        low = first_at_least(low, high, depth, byte);
        high = first_at_least(low, high, depth, byte + 1);
        if (low == high) break;
        quoted |= span.quoted && span.quoted[at + depth];
        if (low->size == depth + 1 && !(quoted && vocab->tokens[low->id].kind == TK_TOKEN_CONTROL)) longest = low;
    }
    return longest;
}

bool tk_added_find(const tk_added_set *set, const tk_vocab *vocab, tk_text_span span, size_t from,
                   tk_added_match *match)
{
    for (size_t at = from; at < span.size; at++) {
        if (!set->is_first_byte[(unsigned char)span.data[at]]) continue;
        const entry *found = longest_at(set, vocab, span, at);
        if (!found) continue;
        *match = (tk_added_match){found->id, at, at + found->size};
        const tk_token *token = &vocab->tokens[found->id];
        if (token->strips_left) match->begin -= tk_unicode_trailing_space(span.data + from, at - from);
        if (token->strips_right) match->end += tk_unicode_leading_space(span.data + match->end, span.size - match->end);
        return true;
    }
    return false;
}
