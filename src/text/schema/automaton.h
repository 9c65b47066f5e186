/* A set of strings, as a nondeterministic finite automaton over code points. Unlike grammars, these can be
 * intersected, which is how a pattern, a format and a length come to hold at once. */
#ifndef TK_SCHEMA_AUTOMATON_H
#define TK_SCHEMA_AUTOMATON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define TK_AUTOMATON_MAX_EDGES 250000
#define TK_AUTOMATON_MAX_PAIRINGS (16 * TK_AUTOMATON_MAX_EDGES) /* of edges tried in combining two automata */
#define TK_LAST_CHARACTER 0x10ffff
#define TK_NO_CHARACTER (-1)

enum { TK_STATE_START, TK_STATE_ACCEPT };

typedef struct {
    int32_t from, to;
    int32_t low, high; /* both TK_NO_CHARACTER on an edge that reads nothing */
    int32_t sibling;   /* the next edge from the same state, or -1 */
} tk_edge;

/* After a failure, `status` is set and nothing more is added, so check once. */
typedef struct {
    tk_edge *edges;
    int32_t *first_edges; /* of each state, or -1 */
    size_t edges_capacity, states_capacity;
    int32_t n_edges, n_states;
    size_t work; /* the edges made or tried on the way to it */
    tk_status status;
} tk_automaton;

/* Makes the two named states, with no edges: the empty set. */
void tk_automaton_init(tk_automaton *automaton);
void tk_automaton_free(tk_automaton *automaton);
tk_status tk_automaton_check(const tk_automaton *automaton, tk_error *err);

int32_t tk_automaton_state(tk_automaton *automaton);
void tk_automaton_edge(tk_automaton *automaton, int32_t from, int32_t low, int32_t high, int32_t to);
void tk_automaton_skip(tk_automaton *automaton, int32_t from, int32_t to);

/* Each adds to a fresh automaton: one string; those of at least so many characters; or all but the given ones. Strings
 * are valid UTF-8. */
void tk_automaton_only(tk_automaton *automaton, const char *text, size_t size_bytes);
void tk_automaton_at_least(tk_automaton *automaton, uint64_t length);
void tk_automaton_all_but(tk_automaton *automaton, const char *const *strings, size_t count);

/* Adds to a fresh automaton the strings that hold no `marker`, even if they follow its first character. The marker is
 * ASCII, and has that character only once. */
void tk_automaton_without(tk_automaton *automaton, const char *marker);

/* Keeps in `automaton` only the strings that `other` has too. Takes over a failure of `other`. */
void tk_automaton_intersect(tk_automaton *automaton, const tk_automaton *other);

/* Keeps in `automaton` only the strings that `other` lacks. Takes over a failure of `other`. */
void tk_automaton_subtract(tk_automaton *automaton, const tk_automaton *other);

/* Keeps the same strings, without the states that cannot reach acceptance or that only pass on to one other. */
void tk_automaton_simplify(tk_automaton *automaton);

/* For each state, the fewest characters that lead to acceptance, or -1. The caller frees it; NULL if memory ran out. */
int32_t *tk_automaton_distances(const tk_automaton *automaton);

/* For a simplified automaton. */
static inline bool tk_automaton_is_empty(const tk_automaton *automaton)
{
    return automaton->first_edges[TK_STATE_START] < 0;
}

/* Reads one character of valid UTF-8 and moves past it. */
int32_t tk_next_character(const char **text);

#endif
