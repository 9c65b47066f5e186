/* A grammar over bytes, as a network of nodes. A rule is any node from which a path leads to TK_NODE_RETURN; each call
 * of a rule has one counter of its own. Networks are built from the end: each function takes what follows. */
#ifndef TK_SCHEMA_GRAMMAR_H
#define TK_SCHEMA_GRAMMAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define TK_GRAMMAR_MAX_NODES 2000000

typedef int32_t tk_node_id;
enum { TK_NODE_FAIL, TK_NODE_RETURN }; /* the two nodes that every grammar has */

typedef enum {
    TK_STEP_STOP,        /* the two nodes above */
    TK_STEP_BYTE,        /* reads one byte from `low` to `high` */
    TK_STEP_EITHER,      /* goes to `next` or to `other` */
    TK_STEP_CALL,        /* reads the rule `other` */
    TK_STEP_NEEDS,       /* reads nothing, but is dead if the rule `other` is */
    TK_STEP_COUNT_BELOW, /* passes if the counter is below `amount`, and adds one */
    TK_STEP_COUNT_UP_TO, /* adds one unless the counter has reached `amount` */
    TK_STEP_AT_LEAST,    /* passes if the counter has reached `amount` */
    TK_STEP_CLAIM,       /* passes if the counter lacks the bits of `amount`, and sets them */
    TK_STEP_HOLDS,       /* passes if the counter has all the bits of `amount` */
} tk_grammar_step;

typedef struct {
    uint64_t amount;
    tk_node_id next, other;
    uint8_t step, low, high;
    bool live;      /* some text leads from here to the rule's end */
    bool opens_set; /* it reads the [ of an array whose items must differ, which no grammar can say: see sets.h */
} tk_node;

/* After a failure, `status` is set and every function returns TK_NODE_FAIL, so check once, by sealing. */
typedef struct {
    tk_node *nodes;
    size_t capacity;
    tk_node_id count, n_sealed;
    tk_status status;
    bool has_sets;
    size_t work; /* the steps that compiling schemas into it has taken, failed attempts included */
} tk_grammar;

void tk_grammar_init(tk_grammar *grammar);
void tk_grammar_free(tk_grammar *grammar);

tk_node_id tk_grammar_byte(tk_grammar *grammar, uint8_t low, uint8_t high, tk_node_id next);
tk_node_id tk_grammar_bytes(tk_grammar *grammar, const char *bytes, size_t size, tk_node_id next);
tk_node_id tk_grammar_text(tk_grammar *grammar, const char *text, tk_node_id next);
tk_node_id tk_grammar_either(tk_grammar *grammar, tk_node_id first, tk_node_id second);
tk_node_id tk_grammar_call(tk_grammar *grammar, tk_node_id rule, tk_node_id next);
tk_node_id tk_grammar_needs(tk_grammar *grammar, tk_node_id rule, tk_node_id next);

/* One of the steps on the counter. Sealing takes them all for passable: their user sees to it that they can be. */
tk_node_id tk_grammar_counter(tk_grammar *grammar, tk_grammar_step step, uint64_t amount, tk_node_id next);

/* A choice among no ways yet, for loops and for rules that are called before they are built. */
tk_node_id tk_grammar_choice(tk_grammar *grammar);
void tk_grammar_add_way(tk_grammar *grammar, tk_node_id choice, tk_node_id way);

void tk_grammar_mark_set(tk_grammar *grammar, tk_node_id bracket);

/* Sets `live` in the nodes made since the last seal, which may then not be changed. A reader that enters only live
 * nodes can always finish. */
tk_status tk_grammar_seal(tk_grammar *grammar, tk_error *err);

/* Drops the nodes from `count` on, and any failure that making them met. */
void tk_grammar_rewind(tk_grammar *grammar, tk_node_id count);

#endif
