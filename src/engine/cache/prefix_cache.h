/* The prefix cache in memory: a tree of KV pages, each under the full page that came before it. It holds the same pages
 * as the sequences do, so adding and reusing copy nothing. A recurrent model's snapshots are further leaves of the
 * tree: a state, with the page that it ends in. So are the window pages that a sequence has pinned. Each salt has a
 * tree of its own. For the thread that uses the engine.
 */
#ifndef TK_PREFIX_CACHE_H
#define TK_PREFIX_CACHE_H

#include "engine/sequence.h"

typedef struct tk_prefix_cache tk_prefix_cache;

/* Holds at most `max_pages` of the pool's pages. A pool has one cache at a time. */
tk_status tk_prefix_cache_create(tk_kv_pool *pool, size_t max_pages, tk_prefix_cache **out, tk_error *err);
void tk_prefix_cache_destroy(tk_prefix_cache *cache);

/* `sequence` holds a prefix of `tokens`. Lengthens it to the longest one that is cached, and that it may use. */
tk_status tk_prefix_cache_extend(tk_prefix_cache *cache, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                                 tk_error *err);

/* The same for a model with window layers: to the longest whose window is cached too. The sequence also takes the
 * window pages that it has pinned, so that they count as used. */
void tk_prefix_cache_extend_windows(tk_prefix_cache *cache, tk_sequence *sequence, const int32_t *tokens, int n_tokens);

/* Adds the sequence's first n_tokens, which become the most recently used. Short of memory, it adds fewer. */
void tk_prefix_cache_add(tk_prefix_cache *cache, const tk_sequence *sequence, int n_tokens);

/* How many of the tokens, of which `sequence` holds a prefix, the pages cover. */
int tk_prefix_cache_match(tk_prefix_cache *cache, const tk_sequence *sequence, const int32_t *tokens, int n_tokens);

/* How many of the sequence's leading tokens have been added by a sequence without `no_store`. */
int tk_prefix_cache_storable(tk_prefix_cache *cache, const tk_sequence *sequence);

/* As tk_prefix_cache_extend(), for a recurrent model: to the last snapshot within the tokens, which counts as used.
 */
void tk_prefix_cache_resume(tk_prefix_cache *cache, tk_sequence *sequence, const int32_t *tokens, int n_tokens);

/* Adds the sequence's recurrent state, and the pages up to it. */
void tk_prefix_cache_add_snapshot(tk_prefix_cache *cache, const tk_sequence *sequence);

/* Visits up to `most` of the prefixes that may be stored, the most recently used first: the snapshots if there are any,
 * and otherwise those that no other continues. The visitor may use the cache. Short of memory, it visits fewer. */
typedef void tk_prefix_visitor(void *context, tk_prefix_id salt, const int32_t *tokens, int n_tokens);
void tk_prefix_cache_visit_latest(tk_prefix_cache *cache, int most, tk_prefix_visitor *visit, void *context);

/* Returns to the pool the least recently used snapshot, or page that ends a prefix, that nothing else holds. False if
 * none. */
bool tk_prefix_cache_evict(tk_prefix_cache *cache);

/* Lets go of every page, also those that sequences hold. */
void tk_prefix_cache_clear(tk_prefix_cache *cache);

typedef struct {
    size_t n_pages;
    uint64_t evicted_tokens, comparisons;
} tk_prefix_cache_usage;

tk_prefix_cache_usage tk_prefix_cache_measure(const tk_prefix_cache *cache);

#endif
