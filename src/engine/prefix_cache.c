/* A page is always more recently used than those under it, so the oldest is a leaf. No page's tokens are the start of a
 * sibling's: the longer replaces the shorter. */
#include "engine/prefix_cache.h"

#include <sys/queue.h>

#include "base/memory.h"
#include "engine/prefix_set.h"

typedef struct node {
    tk_page_key key;
    uint8_t *page;
    int n_exact; /* of its tokens */
    struct node *parent;
    size_t n_children;
    TAILQ_ENTRY(node) by_age;
} node;

struct tk_prefix_cache {
    tk_kv_pool *pool;
    size_t max_pages;
    tk_prefix_set set;
    TAILQ_HEAD(, node) oldest_first;
    uint64_t evicted_tokens;
};

tk_status tk_prefix_cache_create(tk_kv_pool *pool, size_t max_pages, tk_prefix_cache **out, tk_error *err)
{
    *out = tk_malloc(sizeof **out);
    if (!*out) return tk_fail_memory(err, "creating the prefix cache");
    **out = (tk_prefix_cache){.pool = pool, .max_pages = max_pages};
    TAILQ_INIT(&(*out)->oldest_first);
    return TK_OK;
}

void tk_prefix_cache_destroy(tk_prefix_cache *cache)
{
    if (!cache) return;
    tk_prefix_cache_clear(cache);
    tk_free(cache->set.keys);
    tk_free(cache);
}

static void forget(tk_prefix_cache *cache, node *gone)
{
    cache->evicted_tokens += (uint64_t)gone->key.n_tokens;
    TAILQ_REMOVE(&cache->oldest_first, gone, by_age);
    tk_kv_release(cache->pool, gone->page);
    tk_free(gone);
}

static void remove_leaf(tk_prefix_cache *cache, node *leaf)
{
    if (leaf->parent) leaf->parent->n_children--;
    tk_prefix_set_remove(&cache->set, &leaf->key);
    forget(cache, leaf);
}

void tk_prefix_cache_clear(tk_prefix_cache *cache)
{
    while (cache->set.count) forget(cache, (node *)cache->set.keys[--cache->set.count]);
}

bool tk_prefix_cache_evict(tk_prefix_cache *cache)
{
    /* Only the pages of running sequences are passed over. */
    for (node *at = TAILQ_FIRST(&cache->oldest_first); at; at = TAILQ_NEXT(at, by_age)) {
        if (at->n_children || tk_kv_is_shared(at->page)) continue;
        remove_leaf(cache, at);
        return true;
    }
    return false;
}

static tk_page_key key_under(const node *parent, const int32_t *tokens, int n_tokens, int index)
{
    return tk_page_key_of((tk_prefix_id){{(uintptr_t)parent}}, tokens, n_tokens, index);
}

tk_status tk_prefix_cache_extend(tk_prefix_cache *cache, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                                 tk_error *err)
{
    const node *at = NULL;
    for (int index = 0, n_common = TK_PAGE_TOKENS; n_common == TK_PAGE_TOKENS && index * TK_PAGE_TOKENS < n_tokens;
         index++) {
        const tk_page_key key = key_under(at, tokens, n_tokens, index);
        at = (node *)tk_prefix_set_closest(&cache->set, &key, &n_common);
        if (at) n_common = tk_sequence_usable(sequence, n_common, at->n_exact);
        if (at && index * TK_PAGE_TOKENS + n_common > sequence->length)
            TK_TRY(
                tk_sequence_adopt(sequence, index, at->page, key.tokens, n_common, TK_MIN(at->n_exact, n_common), err));
    }
    return TK_OK;
}

static node *add_node(tk_prefix_cache *cache, node *parent, const tk_page_key *key)
{
    node *added = tk_malloc(sizeof *added);
    if (!added) return NULL;
    *added = (node){.key = *key, .parent = parent};
    if (!tk_prefix_set_add(&cache->set, &added->key)) {
        tk_free(added);
        return NULL;
    }
    if (parent) parent->n_children++;
    TAILQ_INSERT_TAIL(&cache->oldest_first, added, by_age);
    return added;
}

/* The node that holds `key` afterwards; NULL if memory ran out. */
static node *add_page(tk_prefix_cache *cache, node *parent, const tk_page_key *key, uint8_t *page, int n_exact)
{
    int n_common;
    node *at = (node *)tk_prefix_set_closest(&cache->set, key, &n_common);
    if (at && n_common == key->n_tokens && (at->key.n_tokens > n_common || at->n_exact >= n_exact)) return at;
    if (!at || n_common < at->key.n_tokens) at = add_node(cache, parent, key);
    if (!at) return NULL;

    tk_kv_retain(page);
    if (at->page) tk_kv_release(cache->pool, at->page);
    at->key = *key; /* no sibling sorts between a key and its continuation */
    at->page = page;
    at->n_exact = n_exact;
    return at;
}

void tk_prefix_cache_add(tk_prefix_cache *cache, const tk_sequence *sequence, int n_tokens)
{
    node *last = NULL;
    for (int index = 0; index * TK_PAGE_TOKENS < n_tokens && (size_t)index < cache->max_pages; index++) {
        const tk_page_key key = key_under(last, sequence->tokens, n_tokens, index);
        const int n_exact = tk_sequence_exact_in_page(sequence, index, key.n_tokens);
        node *next = add_page(cache, last, &key, sequence->kv.pages[index], n_exact);
        if (!next) break;
        last = next;
    }
    for (; last; last = last->parent) {
        TAILQ_REMOVE(&cache->oldest_first, last, by_age);
        TAILQ_INSERT_TAIL(&cache->oldest_first, last, by_age);
    }
    while (cache->set.count > cache->max_pages) remove_leaf(cache, TAILQ_FIRST(&cache->oldest_first));
}

tk_prefix_cache_usage tk_prefix_cache_measure(const tk_prefix_cache *cache)
{
    return (tk_prefix_cache_usage){cache->set.count, cache->evicted_tokens, cache->set.comparisons};
}
