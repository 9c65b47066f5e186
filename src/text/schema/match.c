/* The subset construction, over threads that each carry a call stack. */
#include "text/schema/match.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"

enum {
    /* An ambiguous recursive grammar can double its threads at each level. Any of them can finish the text, so the
     * ones past this count are dropped. It is above the limits on properties and on enum values. */
    MAX_THREADS_IN_STATE = 16384,
    NO_CALLER = -1,
};

#define TRIM_BYTES (8 * TK_MIB)
#define MAX_BYTES (128 * TK_MIB)

typedef struct {
    uint64_t counter;
    tk_node_id node;
    int32_t caller;
} thread;

void tk_match_free(tk_match_cache *cache)
{
    tk_intern_free(&cache->threads);
    tk_intern_free(&cache->states);
    tk_free(cache->transitions);
    tk_free(cache->visits);
    tk_free(cache->pending.items);
    tk_free(cache->found.items);
}

tk_status tk_match_check(const tk_match_cache *cache, tk_error *err)
{
    if (cache->status == TK_LIMIT)
        return tk_fail(err, TK_LIMIT, "the schema is too ambiguous to follow within %zu MiB", MAX_BYTES / TK_MIB);
    return cache->status == TK_OK ? TK_OK : tk_fail_memory(err, "following a schema");
}

static size_t used_bytes(const tk_match_cache *cache)
{
    return tk_intern_bytes(&cache->states) + (size_t)cache->states.count * sizeof *cache->transitions +
           tk_intern_bytes(&cache->threads) + (size_t)cache->threads.count * sizeof *cache->visits;
}

static void append(tk_match_cache *cache, tk_id_list *list, int32_t id)
{
    if (tk_reserve(&list->items, &list->capacity, list->count + 1, sizeof id))
        list->items[list->count++] = id;
    else
        cache->status = TK_NO_MEMORY;
}

static thread thread_of(const tk_match_cache *cache, int32_t id)
{
    return *(const thread *)tk_intern_key(&cache->threads, id, NULL);
}

/* -1 if memory ran out. */
static int32_t id_of(tk_match_cache *cache, thread key)
{
    const int32_t count = cache->threads.count;
    const bool has_room = tk_reserve(&cache->visits, &cache->visits_capacity, (size_t)count + 1, sizeof *cache->visits);
    const int32_t id = has_room ? tk_intern_add(&cache->threads, &key, sizeof key) : -1;
    if (id < 0) cache->status = TK_NO_MEMORY;
    if (id != count) return id;
    cache->visits[id] = 0;
    if (used_bytes(cache) > MAX_BYTES) cache->status = TK_LIMIT;
    return id;
}

static void visit(tk_match_cache *cache, tk_node_id node, uint64_t counter, int32_t caller)
{
    if (!cache->grammar->nodes[node].live) return;
    const int32_t id = id_of(cache, (thread){node == TK_NODE_RETURN ? 0 : counter, node, caller});
    if (id < 0 || cache->visits[id] == cache->n_searches) return;
    cache->visits[id] = cache->n_searches;
    append(cache, &cache->pending, id);
}

/* Takes the thread through one node that reads nothing, or files it as found. */
static void advance(tk_match_cache *cache, int32_t id)
{
    const thread self = thread_of(cache, id);
    const tk_node *node = &cache->grammar->nodes[self.node];
    uint64_t counter = self.counter;
    bool passes = true;
    switch ((tk_grammar_step)node->step) {
    case TK_STEP_BYTE: append(cache, &cache->found, id); return;
    case TK_STEP_STOP:
        if (self.caller == NO_CALLER) {
            append(cache, &cache->found, id);
        } else {
            const thread caller = thread_of(cache, self.caller);
            visit(cache, caller.node, caller.counter, caller.caller);
        }
        return;
    case TK_STEP_CALL: visit(cache, node->other, 0, id_of(cache, (thread){counter, node->next, self.caller})); return;
    case TK_STEP_EITHER: visit(cache, node->other, counter, self.caller); break;
    case TK_STEP_NEEDS: break;
    case TK_STEP_COUNT_BELOW: passes = counter++ < node->amount; break;
    case TK_STEP_COUNT_UP_TO: counter += counter < node->amount; break;
    case TK_STEP_AT_LEAST: passes = counter >= node->amount; break;
    case TK_STEP_HOLDS: passes = (counter & node->amount) == node->amount; break;
    case TK_STEP_CLAIM:
        passes = !(counter & node->amount);
        counter |= node->amount;
        break;
    }
    if (passes) visit(cache, node->next, counter, self.caller);
}

static int compare_ids(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static tk_match_state add_state(tk_match_cache *cache, const int32_t *threads, size_t n_threads)
{
    const int32_t count = cache->states.count;
    if (used_bytes(cache) > MAX_BYTES) cache->status = TK_LIMIT;
    if (!tk_reserve(&cache->transitions, &cache->transitions_capacity, (size_t)count + 1, sizeof *cache->transitions))
        cache->status = TK_NO_MEMORY;
    if (cache->status != TK_OK) return TK_MATCH_DEAD;
    const tk_match_state state = tk_intern_add(&cache->states, threads, n_threads * sizeof *threads);
    if (state < 0) cache->status = TK_NO_MEMORY;
    for (int byte = 0; state == count && byte < 256; byte++) cache->transitions[state][byte] = TK_MATCH_UNKNOWN;
    return TK_MAX(state, TK_MATCH_DEAD);
}

static tk_match_state state_of_found(tk_match_cache *cache)
{
    if (cache->states.count == 0) add_state(cache, NULL, 0); /* the dead one */
    return add_state(cache, cache->found.items, cache->found.count);
}

static void begin_search(tk_match_cache *cache)
{
    cache->n_searches++;
    cache->pending.count = cache->found.count = 0;
}

static tk_match_state finish_search(tk_match_cache *cache)
{
    while (cache->pending.count > 0 && cache->found.count < MAX_THREADS_IN_STATE && cache->status == TK_OK)
        advance(cache, cache->pending.items[--cache->pending.count]);
    if (cache->found.count == 0) return TK_MATCH_DEAD;
    qsort(cache->found.items, cache->found.count, sizeof *cache->found.items, compare_ids);
    return state_of_found(cache);
}

tk_match_state tk_match_start(tk_match_cache *cache, tk_node_id rule)
{
    begin_search(cache);
    visit(cache, rule, 0, NO_CALLER);
    return finish_search(cache);
}

static const int32_t *threads_of(const tk_match_cache *cache, tk_match_state state, size_t *count)
{
    const int32_t *threads = tk_intern_key(&cache->states, state, count);
    *count /= sizeof *threads;
    return threads;
}

tk_match_state tk_match_explore(tk_match_cache *cache, tk_match_state state, uint8_t byte)
{
    int low = 0, high = 255; /* the bytes that every thread treats as it does this one */
    size_t count;
    const int32_t *threads = threads_of(cache, state, &count);
    begin_search(cache);
    for (size_t i = 0; i < count; i++) {
        const thread reader = thread_of(cache, threads[i]);
        const tk_node *node = &cache->grammar->nodes[reader.node];
        if (node->step != TK_STEP_BYTE) continue;
        if (byte < node->low) {
            high = TK_MIN(high, node->low - 1);
        } else if (byte > node->high) {
            low = TK_MAX(low, node->high + 1);
        } else {
            low = TK_MAX(low, node->low);
            high = TK_MIN(high, node->high);
            visit(cache, node->next, reader.counter, reader.caller);
        }
    }
    const tk_match_state next = finish_search(cache);
    while (low <= high) cache->transitions[state][low++] = next;
    return next;
}

bool tk_match_may_end(const tk_match_cache *cache, tk_match_state state)
{
    size_t count;
    const int32_t *threads = threads_of(cache, state, &count);
    for (size_t i = 0; i < count; i++) {
        if (thread_of(cache, threads[i]).node == TK_NODE_RETURN) return true;
    }
    return false;
}

/* Gives a thread of the old table, and its callers, ids in the cache's new one. `ids` holds those plus one. */
static int32_t carry_over(tk_match_cache *cache, const tk_intern *old, int32_t *ids, int32_t id)
{
    tk_id_list *chain = &cache->pending;
    chain->count = 0;
    for (int32_t at = id; at != NO_CALLER && !ids[at]; at = ((const thread *)tk_intern_key(old, at, NULL))->caller)
        append(cache, chain, at);
    while (chain->count > 0) {
        const int32_t at = chain->items[--chain->count];
        thread moved = *(const thread *)tk_intern_key(old, at, NULL);
        if (moved.caller != NO_CALLER) moved.caller = ids[moved.caller] - 1;
        ids[at] = id_of(cache, moved) + 1;
    }
    return ids[id] - 1;
}

bool tk_match_trim(tk_match_cache *cache, tk_match_state *state)
{
    if (used_bytes(cache) < TRIM_BYTES) return false;
    int32_t *ids = tk_calloc((size_t)cache->threads.count, sizeof *ids);
    if (!ids) return false;
    tk_intern old = cache->threads, old_states = cache->states;
    size_t count;
    const int32_t *threads = threads_of(cache, *state, &count);
    cache->threads = cache->states = (tk_intern){0};
    cache->found.count = 0;
    for (size_t i = 0; i < count; i++) append(cache, &cache->found, carry_over(cache, &old, ids, threads[i]));
    tk_free(ids);
    tk_intern_free(&old);
    tk_intern_free(&old_states);
    *state = state_of_found(cache);
    return true;
}
