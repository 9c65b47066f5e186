/* The parts from which a dialect builds the grammar of its calls. As in text/schema/grammar.h, each function takes what
 * follows, and TK_NODE_RETURN is the end of the reply. */
#ifndef TK_CHAT_CALL_GRAMMAR_H
#define TK_CHAT_CALL_GRAMMAR_H

#include "chat/demands.h"
#include "text/schema/json_text.h"

typedef struct {
    const char *name;
    tk_node_id arguments;  /* a rule, from the tool's schema */
    tk_node_id after_name; /* set by tk_call_grammar_named(): the rest of the reply, from after `name_end` */
} tk_grammar_tool;

typedef struct {
    tk_grammar *grammar;
    tk_json_text text;
    const tk_demands *demands;
    bool is_native; /* the model was trained on the dialect */
    tk_grammar_tool *tools;
    size_t n_tools;
} tk_call_grammar;

/* A little whitespace or none, and then the text. */
tk_node_id tk_call_grammar_spaced(tk_call_grammar *self, const char *text, tk_node_id next);

/* A JSON key, given in its quotes, and its colon. */
tk_node_id tk_call_grammar_key(tk_call_grammar *self, const char *key, tk_node_id next);

/* Any tool's name, `name_end`, the rule `between`, and that tool's arguments. */
tk_node_id tk_call_grammar_named(tk_call_grammar *self, const char *name_end, tk_node_id between, tk_node_id next);

/* The end of the reply, or else the marker and another call if the request allows that. */
tk_node_id tk_call_grammar_end_or_more(tk_call_grammar *self, const char *marker, tk_node_id call);

/* An id of TK_SHORT_ID_LENGTH letters and digits. */
tk_node_id tk_call_grammar_short_id(tk_call_grammar *self, tk_node_id next);

#endif
