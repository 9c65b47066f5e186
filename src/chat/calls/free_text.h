/* The grammar of free text: a small automaton that watches for markers, so that one mask covers a token that straddles
 * the end of a marker. */
#ifndef TK_CHAT_FREE_TEXT_H
#define TK_CHAT_FREE_TEXT_H

#include "chat/calls/call_grammar.h"

typedef struct {
    const char *marker; /* NULL is passed over */
    /* What follows it. Unused if it has a TK_NAME: it then ends with that and the dialect's `name_end`, and what
     * follows is the rest of the tool's call. */
    tk_node_id next;
    bool only_first; /* it counts only at the start of the text, whitespace aside */
} tk_trigger;

/* Any bytes up to the first of the markers, and then what follows that. No marker may hold the first two bytes of any
 * further in, and those that start alike have their gaps in the same places. */
tk_node_id tk_free_text(tk_call_grammar *self, const tk_trigger *triggers, size_t count, bool may_end);

#endif
