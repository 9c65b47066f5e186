/* Reads a call that is written in tags, as it arrives, and spells its arguments as JSON. The tags do not say whether 12
 * is a number or a text. So a value is JSON if the tool's schema allows that JSON there, and otherwise a string. */
#ifndef TK_TOOLS_TAGGED_CALL_H
#define TK_TOOLS_TAGGED_CALL_H

#include <jansson.h>

#include "chat/tools/syntax.h"
#include "text/schema/match.h"

/* Start from {at}. It may not move after the first scan. */
typedef struct {
    size_t at;           /* the text before this offset has been read */
    const char *name;    /* a key of the tools; NULL until it has been read */
    tk_buffer arguments; /* so far; whole JSON only once the call is */
    bool out_of_memory;

    /* Private. */
    tk_grammar grammar;
    tk_node_id rule;
    tk_match_cache cache;
    tk_match_state as_json; /* of the value so far */
    size_t searched;        /* an unfinished tag has no newline before this offset */
    size_t value;           /* where the part of it starts that is not yet in `arguments`; 0 between values */
    bool quoted;            /* it has proved to be a string */
} tk_tagged_call;

/* `text` is all of the call so far, and ends with a NUL. `tools` is an object from name to function. TK_NO if it is no
 * call of one of them. */
tk_verdict tk_tagged_call_scan(tk_tagged_call *call, const json_t *tools, const char *text, size_t size_bytes);
void tk_tagged_call_free(tk_tagged_call *call); /* leaves it as {0} */

#endif
