/* What a request's tools, tool_choice and response_format demand of the reply. */
#ifndef TK_TOOLS_REQUEST_H
#define TK_TOOLS_REQUEST_H

#include "chat/turn.h"

#define TK_MAX_TOOLS 1024

typedef struct {
    bool has_tools;   /* the request lists some, even if none may be called */
    json_t *callable; /* an object from name to function, of the tools that may be; or NULL */
    bool must_call, single_call;
    json_t *schema;           /* of the content, or NULL */
    const char *schema_field; /* where the client put it */
} tk_demands;

/* The caller frees `out`, also after a failure. */
tk_status tk_demands_read(const tk_turn_request *request, tk_demands *out, tk_error *err);
void tk_demands_free(tk_demands *demands);

#endif
