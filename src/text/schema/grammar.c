/* Builds a grammar's nodes, and finds the ones that lead nowhere. */
#include "text/schema/grammar.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"

static tk_node_id push(tk_grammar *grammar, tk_node node)
{
    if (grammar->status != TK_OK) return TK_NODE_FAIL;
    if (grammar->count == TK_GRAMMAR_MAX_NODES)
        grammar->status = TK_LIMIT;
    else if (!tk_reserve(&grammar->nodes, &grammar->capacity, (size_t)grammar->count + 1, sizeof node))
        grammar->status = TK_NO_MEMORY;
    if (grammar->status != TK_OK) return TK_NODE_FAIL;
    grammar->nodes[grammar->count] = node;
    return grammar->count++;
}

void tk_grammar_init(tk_grammar *grammar)
{
    *grammar = (tk_grammar){0};
    push(grammar, (tk_node){.step = TK_STEP_STOP});
    push(grammar, (tk_node){.step = TK_STEP_STOP, .live = true});
    grammar->n_sealed = grammar->count;
}

void tk_grammar_free(tk_grammar *grammar)
{
    tk_free(grammar->nodes);
    *grammar = (tk_grammar){0};
}

tk_node_id tk_grammar_byte(tk_grammar *grammar, uint8_t low, uint8_t high, tk_node_id next)
{
    if (next == TK_NODE_FAIL) return TK_NODE_FAIL;
    return push(grammar, (tk_node){.step = TK_STEP_BYTE, .low = low, .high = high, .next = next});
}

tk_node_id tk_grammar_bytes(tk_grammar *grammar, const char *bytes, size_t size, tk_node_id next)
{
    while (size-- > 0) next = tk_grammar_byte(grammar, (uint8_t)bytes[size], (uint8_t)bytes[size], next);
    return next;
}

tk_node_id tk_grammar_text(tk_grammar *grammar, const char *text, tk_node_id next)
{
    return tk_grammar_bytes(grammar, text, strlen(text), next);
}

tk_node_id tk_grammar_either(tk_grammar *grammar, tk_node_id first, tk_node_id second)
{
    if (first == TK_NODE_FAIL) return second;
    if (second == TK_NODE_FAIL) return first;
    return push(grammar, (tk_node){.step = TK_STEP_EITHER, .next = first, .other = second});
}

tk_node_id tk_grammar_call(tk_grammar *grammar, tk_node_id rule, tk_node_id next)
{
    return push(grammar, (tk_node){.step = TK_STEP_CALL, .next = next, .other = rule});
}

tk_node_id tk_grammar_needs(tk_grammar *grammar, tk_node_id rule, tk_node_id next)
{
    return push(grammar, (tk_node){.step = TK_STEP_NEEDS, .next = next, .other = rule});
}

tk_node_id tk_grammar_counter(tk_grammar *grammar, tk_grammar_step step, uint64_t amount, tk_node_id next)
{
    return push(grammar, (tk_node){.step = step, .amount = amount, .next = next});
}

tk_node_id tk_grammar_choice(tk_grammar *grammar)
{
    return push(grammar, (tk_node){.step = TK_STEP_EITHER});
}

void tk_grammar_add_way(tk_grammar *grammar, tk_node_id choice, tk_node_id way)
{
    if (grammar->status != TK_OK) return;
    const tk_node_id earlier = tk_grammar_either(grammar, grammar->nodes[choice].next, grammar->nodes[choice].other);
    grammar->nodes[choice].other = earlier;
    grammar->nodes[choice].next = way;
}

void tk_grammar_mark_set(tk_grammar *grammar, tk_node_id bracket)
{
    if (bracket != TK_NODE_FAIL) grammar->has_sets = grammar->nodes[bracket].opens_set = true;
}

static bool leads_on(const tk_node *nodes, const tk_node *node)
{
    const bool next = nodes[node->next].live, other = nodes[node->other].live;
    if (node->step == TK_STEP_EITHER) return next || other;
    return next && (other || (node->step != TK_STEP_CALL && node->step != TK_STEP_NEEDS));
}

/* Liveness spreads backwards along the links, so each new node lists the links that point at it. Link 2i is the `next`
 * of new node i and link 2i + 1 its `other`; lists hold link numbers plus one. */
static void spread_liveness(tk_node *nodes, tk_node_id first, int32_t count, int32_t *scratch)
{
    int32_t *heads = scratch, *queue = scratch + count, *tails = scratch + 2 * (size_t)count, n_queued = 0;
    tk_node *fresh = nodes + first;
    for (int32_t link = 0; link < 2 * count; link++) {
        const int32_t target = (link % 2 ? fresh[link / 2].other : fresh[link / 2].next) - first;
        if (target < 0) continue;
        tails[link] = heads[target];
        heads[target] = link + 1;
    }
    for (int32_t i = 0; i < count; i++) {
        fresh[i].live = leads_on(nodes, &fresh[i]);
        if (fresh[i].live) queue[n_queued++] = i;
    }
    while (n_queued > 0) {
        for (int32_t entry = heads[queue[--n_queued]]; entry; entry = tails[entry - 1]) {
            const int32_t source = (entry - 1) / 2;
            if (fresh[source].live || !leads_on(nodes, &fresh[source])) continue;
            fresh[source].live = true;
            queue[n_queued++] = source;
        }
    }
}

tk_status tk_grammar_seal(tk_grammar *grammar, tk_error *err)
{
    if (grammar->status == TK_LIMIT)
        return tk_fail(err, TK_LIMIT, "too large: the limit is %d grammar nodes", TK_GRAMMAR_MAX_NODES);
    const int32_t count = grammar->count - grammar->n_sealed;
    int32_t *scratch = grammar->status == TK_OK ? tk_calloc(4 * (size_t)count, sizeof *scratch) : NULL;
    if (!scratch) return tk_fail_memory(err, "building a grammar");
    spread_liveness(grammar->nodes, grammar->n_sealed, count, scratch);
    tk_free(scratch);
    grammar->n_sealed = grammar->count;
    return TK_OK;
}

void tk_grammar_rewind(tk_grammar *grammar, tk_node_id count)
{
    grammar->count = count;
    grammar->n_sealed = TK_MIN(grammar->n_sealed, count);
    grammar->status = TK_OK;
}
