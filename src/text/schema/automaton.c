/* Builds and intersects automata. */
#include "text/schema/automaton.h"

#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/schema/intern.h"

int32_t tk_next_character(const char **text)
{
    utf8proc_int32_t character;
    *text += utf8proc_iterate((const utf8proc_uint8_t *)*text, -1, &character);
    return character;
}

void tk_automaton_init(tk_automaton *automaton)
{
    *automaton = (tk_automaton){0};
    tk_automaton_state(automaton);
    tk_automaton_state(automaton);
}

void tk_automaton_free(tk_automaton *automaton)
{
    tk_free(automaton->edges);
    tk_free(automaton->first_edges);
    *automaton = (tk_automaton){0};
}

tk_status tk_automaton_check(const tk_automaton *automaton, tk_error *err)
{
    if (automaton->status == TK_LIMIT)
        return tk_fail(err, TK_LIMIT, "too large: the limit is %d transitions", TK_AUTOMATON_MAX_EDGES);
    return automaton->status == TK_OK ? TK_OK : tk_fail_memory(err, "compiling a schema");
}

int32_t tk_automaton_state(tk_automaton *automaton)
{
    const size_t count = (size_t)automaton->n_states + 1;
    if (!tk_reserve(&automaton->first_edges, &automaton->states_capacity, count, sizeof(int32_t)))
        automaton->status = TK_NO_MEMORY;
    if (automaton->status != TK_OK) return TK_STATE_START;
    automaton->first_edges[automaton->n_states] = -1;
    return automaton->n_states++;
}

void tk_automaton_edge(tk_automaton *automaton, int32_t from, int32_t low, int32_t high, int32_t to)
{
    const bool only_surrogates = low >= 0xd800 && high < 0xe000; /* which no text can hold */
    if (automaton->status != TK_OK || low > high || only_surrogates) return;
    automaton->work++;
    const size_t count = (size_t)automaton->n_edges + 1;
    if (count > TK_AUTOMATON_MAX_EDGES) {
        automaton->status = TK_LIMIT;
    } else if (!tk_reserve(&automaton->edges, &automaton->edges_capacity, count, sizeof(tk_edge))) {
        automaton->status = TK_NO_MEMORY;
    } else {
        automaton->edges[automaton->n_edges] = (tk_edge){from, to, low, high, automaton->first_edges[from]};
        automaton->first_edges[from] = automaton->n_edges++;
    }
}

void tk_automaton_skip(tk_automaton *automaton, int32_t from, int32_t to)
{
    tk_automaton_edge(automaton, from, TK_NO_CHARACTER, TK_NO_CHARACTER, to);
}

void tk_automaton_only(tk_automaton *automaton, const char *text, size_t size_bytes)
{
    int32_t state = TK_STATE_START;
    for (const char *end = text + size_bytes; text < end && automaton->status == TK_OK;) {
        const int32_t character = tk_next_character(&text), next = tk_automaton_state(automaton);
        tk_automaton_edge(automaton, state, character, character, next);
        state = next;
    }
    tk_automaton_skip(automaton, state, TK_STATE_ACCEPT);
}

void tk_automaton_at_least(tk_automaton *automaton, uint64_t length)
{
    int32_t state = TK_STATE_START;
    for (; length > 0 && automaton->status == TK_OK; length--) {
        const int32_t next = tk_automaton_state(automaton);
        tk_automaton_edge(automaton, state, 0, TK_LAST_CHARACTER, next);
        state = next;
    }
    tk_automaton_edge(automaton, state, 0, TK_LAST_CHARACTER, state);
    tk_automaton_skip(automaton, state, TK_STATE_ACCEPT);
}

void tk_automaton_without(tk_automaton *automaton, const char *marker)
{
    const int32_t none_matched = tk_automaton_state(automaton), one_matched = TK_STATE_START;
    int32_t state = none_matched;
    for (const char *wanted = marker; *wanted; wanted++) {
        const int32_t low = TK_MIN(*marker, *wanted), high = TK_MAX(*marker, *wanted);
        tk_automaton_skip(automaton, state, TK_STATE_ACCEPT);
        tk_automaton_edge(automaton, state, 0, low - 1, none_matched);
        tk_automaton_edge(automaton, state, low + 1, high - 1, none_matched);
        tk_automaton_edge(automaton, state, high + 1, TK_LAST_CHARACTER, none_matched);
        tk_automaton_edge(automaton, state, *marker, *marker, one_matched);
        if (!wanted[1]) break;
        const int32_t next = wanted == marker ? one_matched : tk_automaton_state(automaton);
        if (wanted > marker) tk_automaton_edge(automaton, state, *wanted, *wanted, next);
        state = next;
    }
}

/* The sorted strings from `begin` to `end` share their first `depth` bytes, which lead to `state`. */
typedef struct {
    size_t begin, end, depth;
    int32_t state;
} shared_start;

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A trie of the strings, in which every character that leaves it leads to a state that takes any text. */
static void add_complement(tk_automaton *automaton, const char **sorted, size_t count, shared_start *stack)
{
    size_t n_stacked = 0;
    const int32_t outside = tk_automaton_state(automaton);
    tk_automaton_edge(automaton, outside, 0, TK_LAST_CHARACTER, outside);
    tk_automaton_skip(automaton, outside, TK_STATE_ACCEPT);
    stack[n_stacked++] = (shared_start){.end = count, .state = TK_STATE_START};
    while (n_stacked > 0 && automaton->status == TK_OK) {
        const shared_start group = stack[--n_stacked];
        size_t at = group.begin;
        while (at < group.end && !sorted[at][group.depth]) at++;
        if (at == group.begin) tk_automaton_skip(automaton, group.state, TK_STATE_ACCEPT);
        int32_t unused = 0;
        while (at < group.end) {
            const char *first = sorted[at] + group.depth, *after = first;
            const int32_t character = tk_next_character(&after);
            const size_t size = (size_t)(after - first), begin = at;
            while (at < group.end && strncmp(sorted[at] + group.depth, first, size) == 0) at++;
            const int32_t state = tk_automaton_state(automaton);
            stack[n_stacked++] = (shared_start){begin, at, group.depth + size, state};
            tk_automaton_edge(automaton, group.state, unused, character - 1, outside);
            tk_automaton_edge(automaton, group.state, character, character, state);
            unused = character + 1;
        }
        tk_automaton_edge(automaton, group.state, unused, TK_LAST_CHARACTER, outside);
    }
}

void tk_automaton_all_but(tk_automaton *automaton, const char *const *strings, size_t count)
{
    const char **sorted = tk_calloc(count, sizeof *sorted);
    shared_start *stack = tk_calloc(count + 1, sizeof *stack);
    if (sorted && stack) {
        for (size_t i = 0; i < count; i++) sorted[i] = strings[i];
        qsort(sorted, count, sizeof *sorted, compare_strings);
        add_complement(automaton, sorted, count, stack);
    } else {
        automaton->status = TK_NO_MEMORY;
    }
    tk_free(sorted);
    tk_free(stack);
}

typedef struct {
    tk_automaton result;
    tk_intern pairs; /* a pair's id is its state in the result */
    int32_t n_pairings;
} product;

static void add_product_edge(product *self, int32_t from, int32_t low, int32_t high, int32_t to_a, int32_t to_b)
{
    if (++self->n_pairings > TK_AUTOMATON_MAX_PAIRINGS) self->result.status = TK_LIMIT;
    if (low > high || self->result.status != TK_OK) return;
    const int32_t to = tk_intern_add(&self->pairs, (int32_t[]){to_a, to_b}, 2 * sizeof(int32_t));
    if (to < 0) self->result.status = TK_NO_MEMORY;
    if (to == self->result.n_states) tk_automaton_state(&self->result);
    tk_automaton_edge(&self->result, from, low, high, to);
}

static void expand_pair(product *self, const tk_automaton *a, const tk_automaton *b, int32_t state)
{
    int32_t pair[2];
    memcpy(pair, tk_intern_key(&self->pairs, state, NULL), sizeof pair);
    for (int32_t j = b->first_edges[pair[1]]; j >= 0; j = b->edges[j].sibling) {
        if (b->edges[j].low == TK_NO_CHARACTER)
            add_product_edge(self, state, TK_NO_CHARACTER, TK_NO_CHARACTER, pair[0], b->edges[j].to);
    }
    for (int32_t i = a->first_edges[pair[0]]; i >= 0 && self->result.status == TK_OK; i = a->edges[i].sibling) {
        const tk_edge *x = &a->edges[i];
        if (x->low == TK_NO_CHARACTER) {
            add_product_edge(self, state, TK_NO_CHARACTER, TK_NO_CHARACTER, x->to, pair[1]);
            continue;
        }
        for (int32_t j = b->first_edges[pair[1]]; j >= 0; j = b->edges[j].sibling) {
            const tk_edge *y = &b->edges[j];
            add_product_edge(self, state, TK_MAX(x->low, y->low), TK_MIN(x->high, y->high), x->to, y->to);
        }
    }
}

void tk_automaton_intersect(tk_automaton *automaton, const tk_automaton *other)
{
    if (automaton->status == TK_OK) automaton->status = other->status;
    if (automaton->status != TK_OK) return;
    product self = {0};
    tk_automaton_init(&self.result);
    for (int32_t state = TK_STATE_START; state <= TK_STATE_ACCEPT; state++) {
        if (tk_intern_add(&self.pairs, (int32_t[]){state, state}, 2 * sizeof state) < 0)
            self.result.status = TK_NO_MEMORY;
    }
    for (int32_t state = 0; state < self.result.n_states && self.result.status == TK_OK; state++)
        expand_pair(&self, automaton, other, state);
    tk_intern_free(&self.pairs);
    self.result.work = automaton->work + (size_t)self.n_pairings;
    tk_automaton_free(automaton);
    *automaton = self.result;
}

/* Gives a distance to the sources of the edges into `state` that read a character, or of those that do not. */
static void reach_back(const tk_automaton *reversed, int32_t state, bool reading, int32_t *distances, int32_t *queue,
                       int32_t *n_queued)
{
    for (int32_t i = reversed->first_edges[state]; i >= 0; i = reversed->edges[i].sibling) {
        const tk_edge *edge = &reversed->edges[i];
        if ((edge->low != TK_NO_CHARACTER) != reading || distances[edge->to] >= 0) continue;
        distances[edge->to] = distances[state] + reading;
        queue[(*n_queued)++] = edge->to;
    }
}

int32_t *tk_automaton_distances(const tk_automaton *automaton)
{
    tk_automaton reversed;
    tk_automaton_init(&reversed);
    while (reversed.n_states < automaton->n_states && reversed.status == TK_OK) tk_automaton_state(&reversed);
    for (int32_t i = 0; i < automaton->n_edges; i++) {
        const tk_edge *edge = &automaton->edges[i];
        tk_automaton_edge(&reversed, edge->to, edge->low, edge->high, edge->from);
    }
    const size_t count = (size_t)reversed.n_states;
    int32_t *distances = reversed.status == TK_OK ? tk_calloc(2 * count, sizeof *distances) : NULL;
    if (distances) {
        int32_t *queue = distances + count, n_queued = 0;
        for (size_t state = 0; state < count; state++) distances[state] = -1;
        distances[queue[n_queued++] = TK_STATE_ACCEPT] = 0;
        for (int32_t level = 0, end; level < n_queued; level = end) {
            for (end = level; end < n_queued; end++)
                reach_back(&reversed, queue[end], false, distances, queue, &n_queued);
            for (int32_t i = level; i < end; i++) reach_back(&reversed, queue[i], true, distances, queue, &n_queued);
        }
    }
    tk_automaton_free(&reversed);
    return distances;
}

/* The first state from `state` on that does more than pass on. `state` can reach acceptance, so there is one. */
static int32_t past_relays(tk_automaton *automaton, const int32_t *distances, int32_t state)
{
    tk_edge *previous = NULL;
    while (state != TK_STATE_ACCEPT) {
        tk_edge *only = NULL;
        int n_edges = 0;
        for (int32_t i = automaton->first_edges[state]; i >= 0 && n_edges < 2; i = automaton->edges[i].sibling) {
            if (distances[automaton->edges[i].to] < 0) continue;
            only = &automaton->edges[i];
            n_edges++;
        }
        if (n_edges != 1 || only->low != TK_NO_CHARACTER) break;
        state = only->to;
        if (previous) previous->to = state; /* shortens the chain for the next search */
        previous = only;
    }
    return state;
}

/* `old_states` and `new_states` map between the two automata, and start as zeros. */
static void copy_useful(tk_automaton *automaton, const int32_t *distances, int32_t *old_states, int32_t *new_states,
                        tk_automaton *result)
{
    old_states[TK_STATE_ACCEPT] = new_states[TK_STATE_ACCEPT] = TK_STATE_ACCEPT;
    for (int32_t from = 0; from < result->n_states && result->status == TK_OK; from++) {
        for (int32_t i = automaton->first_edges[old_states[from]]; i >= 0; i = automaton->edges[i].sibling) {
            const tk_edge edge = automaton->edges[i];
            if (distances[edge.to] < 0) continue;
            const int32_t to = past_relays(automaton, distances, edge.to);
            if (to != TK_STATE_START && !new_states[to]) old_states[new_states[to] = tk_automaton_state(result)] = to;
            tk_automaton_edge(result, from, edge.low, edge.high, new_states[to]);
        }
    }
}

void tk_automaton_simplify(tk_automaton *automaton)
{
    if (automaton->status != TK_OK) return;
    const size_t count = (size_t)automaton->n_states;
    int32_t *distances = tk_automaton_distances(automaton), *maps = tk_calloc(2 * count, sizeof *maps);
    tk_automaton result;
    tk_automaton_init(&result);
    if (distances && maps && result.status == TK_OK)
        copy_useful(automaton, distances, maps, maps + count, &result);
    else
        result.status = TK_NO_MEMORY;
    tk_free(distances);
    tk_free(maps);
    result.work += automaton->work;
    tk_automaton_free(automaton);
    *automaton = result;
}
