#include "engine/cache/prefix_set.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "engine/sequence.h"

tk_page_key tk_page_key_of(tk_prefix_id parent, const int32_t *tokens, int n_tokens, int index)
{
    const int start = index * TK_PAGE_TOKENS;
    tk_page_key key = {.parent = parent, .n_tokens = TK_MIN(n_tokens - start, TK_PAGE_TOKENS)};
    memcpy(key.tokens, tokens + start, (size_t)key.n_tokens * sizeof *tokens);
    return key;
}

static int common_to(const tk_page_key *a, const tk_page_key *b)
{
    if (memcmp(&a->parent, &b->parent, sizeof a->parent) != 0) return 0;
    return tk_common_tokens(a->tokens, b->tokens, TK_MIN(a->n_tokens, b->n_tokens));
}

/* By parent, then as words in a dictionary. */
static int compare(const tk_page_key *a, const tk_page_key *b)
{
    const int parents = memcmp(&a->parent, &b->parent, sizeof a->parent);
    if (parents) return parents;
    const int at = common_to(a, b);
    if (at == a->n_tokens || at == b->n_tokens) return a->n_tokens - b->n_tokens;
    return a->tokens[at] < b->tokens[at] ? -1 : 1;
}

/* The first position whose key is not before `key`. */
static size_t position_of(tk_prefix_set *set, const tk_page_key *key)
{
    size_t low = 0, high = set->count;
    for (; low < high; set->comparisons++) {
        const size_t middle = low + (high - low) / 2;
        if (compare(set->keys[middle], key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

tk_page_key *tk_prefix_set_closest(tk_prefix_set *set, const tk_page_key *wanted, int *n_common)
{
    const size_t at = position_of(set, wanted);
    const int before = at > 0 ? common_to(set->keys[at - 1], wanted) : 0;
    const int after = at < set->count ? common_to(set->keys[at], wanted) : 0;
    *n_common = TK_MAX(before, after);
    return *n_common ? set->keys[after > before ? at : at - 1] : NULL;
}

tk_page_key *tk_prefix_set_longest_start(tk_prefix_set *set, tk_page_key wanted)
{
    int n_common;
    tk_page_key *found;
    while ((found = tk_prefix_set_closest(set, &wanted, &n_common)) && found->n_tokens > n_common)
        wanted.n_tokens = TK_MIN(n_common, wanted.n_tokens - 1);
    return found;
}

tk_page_key *tk_prefix_set_find(tk_prefix_set *set, const tk_page_key *key)
{
    const size_t at = position_of(set, key);
    return at < set->count && compare(set->keys[at], key) == 0 ? set->keys[at] : NULL;
}

static int in_order(const void *a, const void *b)
{
    return compare(*(tk_page_key *const *)a, *(tk_page_key *const *)b);
}

/* From the last key to the first, so that none of the set's moves twice. */
bool tk_prefix_set_add(tk_prefix_set *set, tk_page_key **keys, size_t count)
{
    const size_t total = set->count + count;
    if (!tk_reserve(&set->keys, &set->capacity, total, sizeof *keys)) return false;
    if (count > 1) qsort(keys, count, sizeof *keys, in_order);
    for (; count; count--) {
        const size_t at = position_of(set, keys[count - 1]);
        memmove(set->keys + at + count, set->keys + at, (set->count - at) * sizeof *keys);
        set->keys[at + count - 1] = keys[count - 1];
        set->count = at;
    }
    set->count = total;
    return true;
}

tk_page_key *tk_prefix_set_remove(tk_prefix_set *set, const tk_page_key *key)
{
    const size_t at = position_of(set, key);
    if (at == set->count || compare(set->keys[at], key) != 0) return NULL;
    tk_page_key *found = set->keys[at];
    memmove(set->keys + at, set->keys + at + 1, (--set->count - at) * sizeof found);
    return found;
}
