/* Finds, among the pages that follow one prefix, the one that starts most like some tokens. The keys are kept sorted,
 * so that page is a neighbour of where the tokens would go: one binary search, however many conversations there are. */
#ifndef TK_PREFIX_SET_H
#define TK_PREFIX_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernel/kernels.h"

/* Stands for a whole prefix. The empty one's is its cache salt, so prefixes with different salts never meet. */
typedef struct {
    uint64_t words[2];
} tk_prefix_id;

typedef struct {
    tk_prefix_id parent; /* the full pages before this one */
    int32_t n_tokens;
    int32_t tokens[TK_PAGE_TOKENS]; /* zero past n_tokens */
} tk_page_key;

/* Borrows its keys, which are the first members of the owner's records. Start from {0}; release with tk_free(keys). */
typedef struct {
    tk_page_key **keys;
    size_t count, capacity;
    uint64_t comparisons; /* so far */
} tk_prefix_set;

/* The key of page `index` of n_tokens tokens. */
tk_page_key tk_page_key_of(tk_prefix_id parent, const int32_t *tokens, int n_tokens, int index);

/* The key of another part of the same row. Part 0's is the row's own. */
static inline tk_page_key tk_part_key(tk_page_key key, int part)
{
    key.parent.words[1] ^= (uint64_t)part * 0x9e3779b97f4a7c15;
    return key;
}

/* The key with wanted's parent that shares most leading tokens with it, and how many; NULL and 0 if none shares any.
 * Of several that hold all of `wanted`, the first in order. */
tk_page_key *tk_prefix_set_closest(tk_prefix_set *set, const tk_page_key *wanted, int *n_common);

/* The longest key that `wanted` starts with, under the same parent; or NULL. */
tk_page_key *tk_prefix_set_longest_start(tk_prefix_set *set, tk_page_key wanted);

/* The key that equals `key`; or NULL. */
tk_page_key *tk_prefix_set_find(tk_prefix_set *set, const tk_page_key *key);

/* Adds keys that are not in the set, all or none: false if memory ran out. Reorders `keys`. */
bool tk_prefix_set_add(tk_prefix_set *set, tk_page_key **keys, size_t count);

/* Takes out the key that equals `key`, and returns it; NULL if there is none. */
tk_page_key *tk_prefix_set_remove(tk_prefix_set *set, const tk_page_key *key);

#endif
