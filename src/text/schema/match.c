/* The subset construction, over threads that each carry a call stack. Threads that call one rule at one place in the
 * text go through it as one, and part again when it returns, so a rule costs the same however many branches are in it.
 */
#include "text/schema/match.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"

enum {
    /* An ambiguous grammar can multiply its threads. Any of them can finish the text, so the ones past this count are
     * dropped. It is above the limits on properties and on enum values. */
    MAX_THREADS_IN_STATE = 16384,
    /* A step takes about 20 ns: a schema may cost 40 ms a token, after a start of 2 s. */
    STEPS_PER_TOKEN = 2000000,
    STEPS_PER_NEW_THREAD = 8, /* for the misses in a table of megabytes */
    MAX_STEPS = 100000000,
    NO_CALLER = -1,
    FORK = TK_NODE_FAIL, /* the node of a thread that stands for two others: those in its counter and its caller */
};

#define LEAST_TRIM_BYTES (8 * TK_MIB)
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
    tk_free(cache->notes);
    tk_free(cache->calls);
    tk_free(cache->pending.items);
    tk_free(cache->found.items);
}

tk_status tk_match_check(const tk_match_cache *cache, tk_error *err)
{
    if (cache->status == TK_LIMIT && cache->steps > MAX_STEPS)
        return tk_fail(err, TK_LIMIT, "the schema is too ambiguous to follow within %d steps a token", STEPS_PER_TOKEN);
    if (cache->status == TK_LIMIT)
        return tk_fail(err, TK_LIMIT, "the schema is too ambiguous to follow within %zu MiB", MAX_BYTES / TK_MIB);
    return cache->status == TK_OK ? TK_OK : tk_fail_memory(err, "following a schema");
}

static size_t used_bytes(const tk_match_cache *cache)
{
    return tk_intern_bytes(&cache->states) + (size_t)cache->states.count * sizeof *cache->transitions +
           tk_intern_bytes(&cache->threads) + (size_t)cache->threads.count * sizeof *cache->notes;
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
    const bool has_room = tk_reserve(&cache->notes, &cache->notes_capacity, (size_t)count + 1, sizeof *cache->notes);
    const int32_t id = has_room ? tk_intern_add(&cache->threads, &key, sizeof key) : -1;
    if (id < 0) cache->status = TK_NO_MEMORY;
    if (id != count) return id;
    cache->steps += STEPS_PER_NEW_THREAD;
    cache->notes[id] = (tk_thread_notes){.state = TK_MATCH_UNKNOWN};
    if (used_bytes(cache) > MAX_BYTES) cache->status = TK_LIMIT;
    return id;
}

/* The counter ends with its rule. */
static int32_t thread_at(tk_match_cache *cache, tk_node_id node, uint64_t counter, int32_t caller)
{
    return id_of(cache, (thread){node == TK_NODE_RETURN ? 0 : counter, node, caller});
}

static void reach(tk_match_cache *cache, int32_t id)
{
    if (++cache->steps > MAX_STEPS) cache->status = TK_LIMIT;
    if (id < 0 || cache->notes[id].search == cache->n_searches) return;
    cache->notes[id].search = cache->n_searches;
    append(cache, &cache->pending, id);
}

static void note_call(tk_match_cache *cache, tk_node_id rule, int32_t caller)
{
    if (!tk_reserve(&cache->calls, &cache->calls_capacity, cache->n_calls + 1, sizeof *cache->calls))
        cache->status = TK_NO_MEMORY;
    if (cache->status == TK_OK) cache->calls[cache->n_calls++] = (uint64_t)rule << 32 | (uint32_t)caller;
}

/* Takes a step on the counter, and says whether the thread goes on. */
static bool passes(const tk_node *node, uint64_t *counter)
{
    const uint64_t before = *counter;
    switch ((tk_grammar_step)node->step) {
    case TK_STEP_COUNT_BELOW: return (*counter)++ < node->amount;
    case TK_STEP_COUNT_UP_TO: *counter += before < node->amount; return true;
    case TK_STEP_AT_LEAST: return before >= node->amount;
    case TK_STEP_HOLDS: return (before & node->amount) == node->amount;
    case TK_STEP_CLAIM: *counter |= node->amount; return !(before & node->amount);
    default: return true;
    }
}

/* Goes on from a node to one that reads, chooses or returns. Only those need a thread. */
static void visit(tk_match_cache *cache, tk_node_id id, uint64_t counter, int32_t caller)
{
    for (const tk_node *node; (node = &cache->grammar->nodes[id])->live; id = node->next) {
        if (node->step == TK_STEP_CALL) {
            note_call(cache, node->other, thread_at(cache, node->next, counter, caller));
            return;
        }
        if (node->step == TK_STEP_BYTE || node->step == TK_STEP_EITHER || node->step == TK_STEP_STOP) {
            reach(cache, thread_at(cache, id, counter, caller));
            return;
        }
        if (!passes(node, &counter)) return;
    }
}

static int compare_calls(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Enters each rule that was called once, with a chain of forks to return to. */
static void enter_rules(tk_match_cache *cache)
{
    /* Entering may note further calls, which wait for the next round. */
    const size_t count = cache->n_calls;
    qsort(cache->calls, count, sizeof *cache->calls, compare_calls);
    for (size_t i = 0; i < count;) {
        const uint64_t *calls = cache->calls, rule = calls[i] >> 32;
        int32_t callers = (int32_t)(uint32_t)calls[i];
        for (i++; i < count && calls[i] >> 32 == rule; i++)
            if (calls[i] != calls[i - 1]) callers = id_of(cache, (thread){(uint32_t)calls[i], FORK, callers});
        visit(cache, (tk_node_id)rule, 0, callers);
    }
    cache->n_calls -= count;
    memmove(cache->calls, cache->calls + count, cache->n_calls * sizeof *cache->calls);
}

/* Takes the thread through its node, or files it as found. */
static void advance(tk_match_cache *cache, int32_t id)
{
    const thread self = thread_of(cache, id);
    const tk_node *node = &cache->grammar->nodes[self.node];
    if (node->step == TK_STEP_BYTE || (node->step == TK_STEP_STOP && self.caller == NO_CALLER)) {
        append(cache, &cache->found, id);
    } else if (node->step == TK_STEP_STOP) {
        if (self.node == FORK) reach(cache, (int32_t)self.counter);
        reach(cache, self.caller);
    } else if (node->step == TK_STEP_EITHER) {
        visit(cache, node->other, self.counter, self.caller);
        visit(cache, node->next, self.counter, self.caller);
    } else { /* a rule has returned to it */
        visit(cache, self.node, self.counter, self.caller);
    }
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
    cache->pending.count = cache->found.count = cache->n_calls = 0;
}

static tk_match_state search(tk_match_cache *cache)
{
    while (cache->found.count < MAX_THREADS_IN_STATE && cache->status == TK_OK) {
        if (cache->pending.count > 0)
            advance(cache, cache->pending.items[--cache->pending.count]);
        else if (cache->n_calls > 0)
            enter_rules(cache);
        else
            break;
    }
    if (cache->found.count == 0) return TK_MATCH_DEAD;
    qsort(cache->found.items, cache->found.count, sizeof *cache->found.items, compare_ids);
    return state_of_found(cache);
}

/* The many kinds of character in a string all end in one thread, so its search is done once. */
static tk_match_state finish_search(tk_match_cache *cache)
{
    if (cache->pending.count != 1 || cache->n_calls > 0 || cache->status != TK_OK) return search(cache);
    const int32_t only = cache->pending.items[0];
    if (cache->notes[only].state == TK_MATCH_UNKNOWN) {
        const tk_match_state state = search(cache);
        cache->notes[only].state = state;
    }
    return cache->notes[only].state;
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
    cache->steps += (int64_t)count / 8; /* looking at a thread is that much quicker than a step */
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

bool tk_match_opens_set(const tk_match_cache *cache, tk_match_state state)
{
    size_t count;
    const int32_t *threads = threads_of(cache, state, &count);
    for (size_t i = 0; i < count; i++) {
        if (cache->grammar->nodes[thread_of(cache, threads[i]).node].opens_set) return true;
    }
    return false;
}

/* Moves the wanted threads of the old table, and their callers, to the cache's new one. On entry `ids` is nonzero for
 * the wanted ones; afterwards it has their new ids. A thread is always numbered after those that it refers to. */
static void carry_over(tk_match_cache *cache, const tk_intern *old, int32_t *ids)
{
    for (int32_t id = old->count - 1; id >= 0; id--) {
        const thread *kept = tk_intern_key(old, id, NULL);
        if (ids[id] && kept->caller != NO_CALLER) ids[kept->caller] = true;
        if (ids[id] && kept->node == FORK) ids[kept->counter] = true;
    }
    for (int32_t id = 0; id < old->count && cache->status == TK_OK; id++) {
        if (!ids[id]) continue;
        thread moved = *(const thread *)tk_intern_key(old, id, NULL);
        if (moved.caller != NO_CALLER) moved.caller = ids[moved.caller];
        if (moved.node == FORK) moved.counter = (uint64_t)ids[moved.counter];
        ids[id] = id_of(cache, moved);
    }
}

bool tk_match_trim(tk_match_cache *cache, tk_match_state *state)
{
    if (cache->status != TK_OK) return false;
    cache->steps = TK_MAX(cache->steps - STEPS_PER_TOKEN, 0);
    /* Trimming what every token needs would have each of them build it again. */
    const size_t bytes = used_bytes(cache);
    if (!cache->trim_bytes) cache->trim_bytes = TK_MIN(TK_MAX(3 * bytes, LEAST_TRIM_BYTES), MAX_BYTES / 2);
    if (bytes < cache->trim_bytes) return false;
    int32_t *ids = tk_calloc((size_t)cache->threads.count, sizeof *ids);
    if (!ids) return false;
    tk_intern old = cache->threads, old_states = cache->states;
    size_t count;
    const int32_t *threads = threads_of(cache, *state, &count);
    cache->threads = cache->states = (tk_intern){0};
    cache->found.count = cache->trim_bytes = 0;
    for (size_t i = 0; i < count; i++) ids[threads[i]] = true;
    carry_over(cache, &old, ids);
    for (size_t i = 0; i < count; i++) append(cache, &cache->found, ids[threads[i]]);
    tk_free(ids);
    tk_intern_free(&old);
    tk_intern_free(&old_states);
    *state = state_of_found(cache);
    return true;
}
