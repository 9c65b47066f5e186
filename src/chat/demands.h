/* What a request's tools, tool_choice and response_format demand of the reply. */
#ifndef TK_CHAT_DEMANDS_H
#define TK_CHAT_DEMANDS_H

#include <stdbool.h>

#include <jansson.h>

#include "base/error.h"

#define TK_MAX_TOOLS 1024

typedef struct {
    bool has_tools;   /* the request lists some, even if none may be called */
    json_t *callable; /* an object from name to function, of the tools that may be; or NULL */
    bool must_call, single_call;
    json_t *schema;           /* of the content, or NULL */
    const char *schema_field; /* where the client put it */
    bool is_completion;       /* there is no chat, so the output is that JSON and nothing else */
} tk_demands;

/* Adds to `out`, which starts from {0} or with `single_call` set. The caller frees it, also after a failure. */
tk_status tk_demands_read(const json_t *tools, const json_t *tool_choice, const json_t *response_format,
                          tk_demands *out, tk_error *err);
void tk_demands_free(tk_demands *demands);

#endif
