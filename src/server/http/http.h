/* HTTP on libmicrohttpd: limits, bodies, replies and streams. Each connection has a thread, so a handler may block. */
#ifndef TK_SERVER_HTTP_H
#define TK_SERVER_HTTP_H

#include "base/buffer.h"
#include "engine/cache/prefix_set.h"
#include "server/http/fault.h"
#include "server/http/socket.h"

typedef struct tk_daemon tk_daemon;

typedef struct {
    size_t max_body_bytes;
    int max_connections;
    int idle_s; /* how long a client may neither send nor read, and may take over a request's head */
} tk_daemon_limits;

/* One request and its reply. */
typedef struct {
    const char *method, *path;
    tk_buffer body;
    tk_fault fault;
    int http_status; /* of the reply; 0 until there is one */
    int64_t start_ns;
    char note[64]; /* for the log, in the server's own words */

    /* The rest are the handlers'. */
    const void *route, *model;
    int64_t load_ns; /* the wait for the model */
    void *state;
    void (*release_state)(void *state); /* for an endpoint that keeps a state of its own */
    tk_prefix_id cache_salt;
} tk_exchange;

typedef struct {
    void *context;
    /* The headers have arrived. If this sets the fault, the body is thrown away. */
    void (*admit)(void *context, tk_exchange *exchange);
    /* The body has arrived, or the fault is set. Without a reply, the connection is closed. */
    void (*answer)(void *context, tk_exchange *exchange);
    /* All of the reply has been made, or the client has left. This comes before the last bytes are sent, so whatever a
     * client asks next finds this request over. */
    void (*end)(void *context, tk_exchange *exchange);
} tk_handlers;

/* Borrows the socket until the daemon is destroyed. */
tk_status tk_daemon_create(tk_socket *bound, const tk_daemon_limits *limits, const tk_handlers *handlers,
                           tk_daemon **out, tk_error *err);

/* Refuses new connections, and answers new requests on open ones with 503. Returns how many are still in progress,
 * and may be repeated. */
int tk_daemon_drain(tk_daemon *daemon);

/* Closes every connection, and waits for the handlers. */
void tk_daemon_destroy(tk_daemon *daemon);

const char *tk_exchange_header(const tk_exchange *exchange, const char *name); /* NULL if absent */
const char *tk_exchange_query(const tk_exchange *exchange, const char *name);  /* likewise */
bool tk_exchange_client_left(const tk_exchange *exchange);

/* Adds a header to the reply to come, in place of one with its name. The name must last until then. */
void tk_exchange_add_header(tk_exchange *exchange, const char *name, const char *value);

void tk_exchange_reply(tk_exchange *exchange, int http_status, const char *content_type, const char *body,
                       size_t size_bytes);

/* Both release the body, and take NULL to mean that memory ran out. The first sends nothing after a fault. */
void tk_exchange_reply_json(tk_exchange *exchange, json_t *body);
void tk_exchange_reply_fault(tk_exchange *exchange, json_t *body); /* with the fault's status */

/* Appends the next part of a stream to `out`, waiting for it if need be. Returns false with the last part. */
typedef bool tk_stream_source(tk_exchange *exchange, tk_buffer *out);
void tk_exchange_reply_stream(tk_exchange *exchange, const char *content_type, tk_stream_source *source);

#endif
