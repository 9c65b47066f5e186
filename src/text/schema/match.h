/* Reads bytes against a sealed grammar, through a deterministic automaton that is built as far as it is used. */
#ifndef TK_SCHEMA_MATCH_H
#define TK_SCHEMA_MATCH_H

#include "text/schema/grammar.h"
#include "text/schema/intern.h"

/* Every state but the dead one can be led to the grammar's end. */
typedef int32_t tk_match_state;
enum { TK_MATCH_UNKNOWN = -1, TK_MATCH_DEAD = 0 };

typedef struct {
    int32_t *items;
    size_t count, capacity;
} tk_id_list;

typedef struct {
    uint64_t search;      /* the latest search that met the thread */
    tk_match_state state; /* what a search from it alone finds, or TK_MATCH_UNKNOWN */
} tk_thread_notes;

/* Start from {grammar}. After a failure, `status` is set and every new transition is dead. */
typedef struct {
    const tk_grammar *grammar;
    tk_intern threads; /* each is one way to read the text so far: a node, its counter, and the thread to return to */
    tk_intern states;  /* each is a sorted set of threads that wait for a byte or have ended */
    tk_match_state (*transitions)[256];
    size_t transitions_capacity;
    tk_thread_notes *notes;
    size_t notes_capacity;
    uint64_t n_searches;
    tk_id_list pending, found;
    uint64_t *calls; /* that the search has met: a rule in the high half, and the thread to return to in the low */
    size_t n_calls, calls_capacity;
    int64_t steps;     /* taken lately; each token's share is written off */
    size_t trim_bytes; /* the size at which to trim; 0 until one token has shown how much is in use at a time */
    tk_status status;
} tk_match_cache;

void tk_match_free(tk_match_cache *cache);
tk_status tk_match_check(const tk_match_cache *cache, tk_error *err);

tk_match_state tk_match_start(tk_match_cache *cache, tk_node_id rule);
bool tk_match_may_end(const tk_match_cache *cache, tk_match_state state);

/* Whether a [ in this state would open an array whose items must differ. */
bool tk_match_opens_set(const tk_match_cache *cache, tk_match_state state);

/* Called after each token. If the cache has grown large, forgets every state but this one, which gets a new number; and
 * then returns true. */
bool tk_match_trim(tk_match_cache *cache, tk_match_state *state);

tk_match_state tk_match_explore(tk_match_cache *cache, tk_match_state state, uint8_t byte);

/* `state` is not the dead one. */
static inline tk_match_state tk_match_step(tk_match_cache *cache, tk_match_state state, uint8_t byte)
{
    const tk_match_state next = cache->transitions[state][byte];
    return next != TK_MATCH_UNKNOWN ? next : tk_match_explore(cache, state, byte);
}

#endif
