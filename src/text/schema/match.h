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

/* Start from {grammar}. After a failure, `status` is set and every new transition is dead. */
typedef struct {
    const tk_grammar *grammar;
    tk_intern threads; /* each is one way to read the text so far: a node, its counter, and the thread to return to */
    tk_intern states;  /* each is a sorted set of threads that wait for a byte or have ended */
    tk_match_state (*transitions)[256];
    size_t transitions_capacity;
    uint64_t *visits, n_searches; /* the latest search that met each thread */
    size_t visits_capacity;
    tk_id_list pending, found;
    tk_status status;
} tk_match_cache;

void tk_match_free(tk_match_cache *cache);
tk_status tk_match_check(const tk_match_cache *cache, tk_error *err);

tk_match_state tk_match_start(tk_match_cache *cache, tk_node_id rule);
bool tk_match_may_end(const tk_match_cache *cache, tk_match_state state);

/* If the cache has grown large, forgets every state but this one, which gets a new number; and then returns true. */
bool tk_match_trim(tk_match_cache *cache, tk_match_state *state);

tk_match_state tk_match_explore(tk_match_cache *cache, tk_match_state state, uint8_t byte);

/* `state` is not the dead one. */
static inline tk_match_state tk_match_step(tk_match_cache *cache, tk_match_state state, uint8_t byte)
{
    const tk_match_state next = cache->transitions[state][byte];
    return next != TK_MATCH_UNKNOWN ? next : tk_match_explore(cache, state, byte);
}

#endif
