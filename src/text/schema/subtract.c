/* The difference of two automata. A state of the result is a state of the first, and the set of all the states in which
 * the second could be. Only the sets that the first leads to are made, which is far fewer than all of them. */
#include <stdlib.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/schema/automaton.h"
#include "text/schema/intern.h"

typedef struct {
    int32_t state, set;
} pair;

typedef struct {
    const tk_automaton *kept, *removed;
    tk_automaton result;
    tk_intern sets;   /* of states of `removed`, sorted */
    tk_intern pairs;  /* pair i is the state FIRST_PAIR + i of the result */
    int32_t *members; /* of the set being made */
    bool *is_member;
    size_t n_members;
    int32_t n_pairings;
} difference;

enum { FIRST_PAIR = TK_STATE_ACCEPT + 1 };

static void add_member(difference *self, int32_t state)
{
    if (!self->is_member[state]) self->members[self->n_members++] = state;
    self->is_member[state] = true;
}

static int compare_states(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Adds the states that the members reach without reading, and numbers the set. */
static int32_t finish_set(difference *self)
{
    const tk_automaton *removed = self->removed;
    for (size_t at = 0; at < self->n_members; at++) {
        for (int32_t i = removed->first_edges[self->members[at]]; i >= 0; i = removed->edges[i].sibling) {
            if (removed->edges[i].low == TK_NO_CHARACTER) add_member(self, removed->edges[i].to);
            self->n_pairings++;
        }
    }
    for (size_t at = 0; at < self->n_members; at++) self->is_member[self->members[at]] = false;
    qsort(self->members, self->n_members, sizeof *self->members, compare_states);
    const int32_t set = tk_intern_add(&self->sets, self->members, self->n_members * sizeof *self->members);
    if (set < 0) self->result.status = TK_NO_MEMORY;
    self->n_members = 0;
    return set;
}

static const int32_t *members_of(const difference *self, int32_t set, size_t *count)
{
    const int32_t *members = tk_intern_key(&self->sets, set, count);
    *count /= sizeof *members;
    return members;
}

/* The set that `low` leads to. Lowers `high` to the last character that leads there by the same edges. */
static int32_t set_after(difference *self, int32_t set, int32_t low, int32_t *high)
{
    const tk_automaton *removed = self->removed;
    size_t count;
    const int32_t *members = members_of(self, set, &count);
    for (size_t at = 0; at < count; at++) {
        for (int32_t i = removed->first_edges[members[at]]; i >= 0; i = removed->edges[i].sibling) {
            const tk_edge *edge = &removed->edges[i];
            self->n_pairings++;
            if (edge->high < low) continue;
            *high = TK_MIN(*high, edge->low > low ? edge->low - 1 : edge->high);
            if (edge->low <= low) add_member(self, edge->to);
        }
    }
    return finish_set(self);
}

static void add_edge(difference *self, int32_t from, int32_t low, int32_t high, pair to)
{
    if (++self->n_pairings > TK_AUTOMATON_MAX_PAIRINGS) self->result.status = TK_LIMIT;
    if (self->result.status != TK_OK) return;
    const int32_t id = tk_intern_add(&self->pairs, &to, sizeof to);
    if (id < 0) self->result.status = TK_NO_MEMORY;
    if (FIRST_PAIR + id == self->result.n_states) tk_automaton_state(&self->result);
    tk_automaton_edge(&self->result, from, low, high, FIRST_PAIR + id);
}

static bool accepts(const difference *self, int32_t set)
{
    size_t count;
    const int32_t *members = members_of(self, set, &count), accept = TK_STATE_ACCEPT;
    return count > 0 && bsearch(&accept, members, count, sizeof accept, compare_states);
}

static void expand(difference *self, int32_t state)
{
    const tk_automaton *kept = self->kept;
    const pair from = *(const pair *)tk_intern_key(&self->pairs, state - FIRST_PAIR, NULL);
    if (from.state == TK_STATE_ACCEPT && !accepts(self, from.set))
        tk_automaton_skip(&self->result, state, TK_STATE_ACCEPT);
    for (int32_t i = kept->first_edges[from.state]; i >= 0; i = kept->edges[i].sibling) {
        const tk_edge *edge = &kept->edges[i];
        for (int32_t low = edge->low, high; low <= edge->high && self->result.status == TK_OK; low = high + 1) {
            high = edge->high;
            const int32_t set = low == TK_NO_CHARACTER ? from.set : set_after(self, from.set, low, &high);
            add_edge(self, state, low, high, (pair){edge->to, set});
        }
    }
}

void tk_automaton_subtract(tk_automaton *automaton, const tk_automaton *other)
{
    if (automaton->status == TK_OK) automaton->status = other->status;
    if (automaton->status != TK_OK) return;
    difference self = {.kept = automaton, .removed = other};
    tk_automaton_init(&self.result);
    self.members = tk_calloc((size_t)other->n_states, sizeof *self.members);
    self.is_member = tk_calloc((size_t)other->n_states, sizeof *self.is_member);
    if (self.members && self.is_member) {
        add_member(&self, TK_STATE_START);
        add_edge(&self, TK_STATE_START, TK_NO_CHARACTER, TK_NO_CHARACTER, (pair){TK_STATE_START, finish_set(&self)});
    } else {
        self.result.status = TK_NO_MEMORY;
    }
    for (int32_t state = FIRST_PAIR; state < self.result.n_states && self.result.status == TK_OK; state++)
        expand(&self, state);
    tk_free(self.members);
    tk_free(self.is_member);
    tk_intern_free(&self.sets);
    tk_intern_free(&self.pairs);
    self.result.work = automaton->work + other->work + (size_t)self.n_pairings;
    tk_automaton_free(automaton);
    *automaton = self.result;
}
