/* HTTP calls to one upstream, driven by the thread that wants the reply. Connections are kept for later calls. Only
 * the declared address is ever contacted: no proxy is used and no redirect is followed. */
#ifndef TK_UPSTREAM_CALL_H
#define TK_UPSTREAM_CALL_H

#include <stdint.h>

#include <jansson.h>

#include "base/buffer.h"
#include "service/backend/spec.h"

/* Lists the routers that a request has passed. One that finds itself there answers TK_HTTP_LOOP. */
#define TK_VIA_HEADER "X-Troika-Via"
#define TK_HTTP_LOOP 508

/* This process's word in that header, which is random. Every call adds it. */
const char *tk_via_id(void);

typedef struct tk_upstream tk_upstream;

/* Borrows the spec, and opens no connection yet. Threads may share the result, and end their calls before it goes. */
tk_status tk_upstream_create(const tk_backend_spec *spec, tk_upstream **out, tk_error *err);
void tk_upstream_destroy(tk_upstream *upstream);

typedef struct {
    const char *path;
    const json_t *body; /* NULL for a GET */
    const char *via;    /* the routers before this one; may be NULL */
    double timeout_s;   /* how long the upstream may be silent */
} tk_call_request;

typedef struct {
    int http_status;    /* 0 until the body starts or the reply ends */
    tk_buffer received; /* the caller may take from it */
    bool ended;
} tk_call;

tk_status tk_call_start(tk_upstream *upstream, const tk_call_request *request, tk_call **out, tk_error *err);

/* Returns when more has come, the reply has ended, or `wait_ms` have passed. TK_IO, in words that do not quote the
 * address, if the connection fails or times out; what came before that is in `received`. */
tk_status tk_call_poll(tk_call *call, int wait_ms, tk_error *err);

/* Hangs up on an unfinished reply, which makes the upstream stop. Accepts NULL. */
void tk_call_end(tk_call *call);

#endif
