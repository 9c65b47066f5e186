/* GET requests to the hub: credentials, retries, and a message for each way that they fail. */
#ifndef TK_HUB_HTTP_H
#define TK_HUB_HTTP_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/progress.h"

typedef struct tk_http tk_http;

/* Opens no connection yet. `progress` outlives the result. */
tk_status tk_http_create(const tk_progress *progress, tk_http **out, tk_error *err);
/* The same for a registry of Ollama's kind, which is never sent the hub's token. */
tk_status tk_http_create_for_registry(const char *endpoint, const tk_progress *progress, tk_http **out, tk_error *err);
void tk_http_destroy(tk_http *http);

/* Replaces `body` with an API reply. `target` is the part of the address after the endpoint. If `next_query` is not
 * NULL, it is replaced with the query of the next page, or emptied on the last. */
tk_status tk_http_get_document(tk_http *http, const char *target, tk_buffer *body, tk_buffer *next_query,
                               tk_error *err);

typedef struct {
    const char *target;
    uint64_t begin, end, file_bytes; /* begin < end <= file_bytes */
    const char *label;               /* for the progress report; NULL for a read too small to show */
    tk_status (*write)(void *context, const void *data, size_t size_bytes, tk_error *err);
    void *context;
} tk_http_range;

/* Hands `write` each byte of the range once and in order, whether or not the server honours Range or the connection
 * drops on the way. */
tk_status tk_http_get_range(tk_http *http, const tk_http_range *range, tk_error *err);

/* Appends a small file from any other server to `body`, in one attempt. It sends none of the hub's credentials. */
tk_status tk_http_get_public_file(const char *url, size_t max_bytes, tk_buffer *body, tk_error *err);

/* The same for a link that someone else has chosen, which may lead nowhere else, and must end within the time. */
tk_status tk_http_get_without_redirects(const char *url, size_t max_bytes, int timeout_ms, tk_buffer *body,
                                        tk_error *err);

#endif
