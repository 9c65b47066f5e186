/* Writes the JSON of an HTTP body: a request to an upstream, or a reply to a client. */
#ifndef TK_ROUTE_BODY_H
#define TK_ROUTE_BODY_H

#include <jansson.h>

#include "base/buffer.h"

/* Compact, with keys in their order. Strings are valid UTF-8. Sets `out->failed` if memory runs out. */
void tk_body_write(tk_buffer *out, const json_t *value);

#endif
