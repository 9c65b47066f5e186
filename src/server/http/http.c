#include "server/http/http.h"

#include <assert.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <microhttpd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"
#include "server/http/deadline.h"
#include "server/values.h"

enum {
    MAX_ADDED_HEADERS = 16,
    HEAD_BYTES = 64 << 10,    /* a connection's buffer, which bounds the request line and headers */
    CLOSING_CONNECTIONS = 32, /* allowed past the limit, while they or those that they replace are closed */
    STACK_BYTES = 2 << 20, /* of a connection's thread; the usual 8 MiB is the first thing that a tight limit refuses */
    STREAM_BLOCK_BYTES = 16 << 10,
    SLOWEST_BYTES_PER_S = 8 << 10, /* the rate at which a body earns more time */
    /* In units of the largest body. A refused body is read to its end, since most clients see no reply until they
     * have sent it all. */
    BODIES_HELD = 4,
    BODIES_DISCARDED = 4,
    SMALL_BODY_SHARE = 64, /* a body this many times under the limit is taken however much the others hold */
    PATIENCE_S = 2,        /* how long a request may keep a full server waiting before it loses its place */
};

struct tk_daemon {
    struct MHD_Daemon *mhd;
    tk_socket *socket;
    tk_daemon_limits limits;
    tk_handlers handlers;
    tk_deadlines *deadlines;
    atomic_bool draining;
    atomic_int in_progress, n_connections;
    atomic_size_t held_bytes; /* of the bodies of all requests in progress */
};

typedef struct {
    tk_exchange exchange; /* first, so that each converts to the other */
    tk_daemon *daemon;
    struct MHD_Connection *connection;
    size_t received_bytes, held_bytes;
    struct {
        const char *name;
        char *value;
    } headers[MAX_ADDED_HEADERS];
    int n_headers;
    bool has_ended;

    tk_stream_source *source; /* NULL once it has given its last part */
    tk_buffer part;
    size_t sent_bytes; /* of `part` */
} transfer;

static int socket_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static tk_deadline *deadline_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static int64_t due_ns(const tk_daemon *daemon, int64_t start_ns, size_t received_bytes)
{
    return start_ns + (int64_t)(1e9 * (daemon->limits.idle_s + (double)received_bytes / SLOWEST_BYTES_PER_S));
}

const char *tk_exchange_header(const tk_exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(((const transfer *)exchange)->connection, MHD_HEADER_KIND, name);
}

const char *tk_exchange_query(const tk_exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(((const transfer *)exchange)->connection, MHD_GET_ARGUMENT_KIND, name);
}

bool tk_exchange_client_left(const tk_exchange *exchange)
{
    const int fd = socket_of(((const transfer *)exchange)->connection);
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) > 0;
}

void tk_exchange_add_header(tk_exchange *exchange, const char *name, const char *value)
{
    transfer *self = (transfer *)exchange;
    int i = 0;
    while (i < self->n_headers && strcmp(self->headers[i].name, name) != 0) i++;
    assert(i < MAX_ADDED_HEADERS);
    char *copy = tk_strdup(value);
    if (!copy) {
        tk_fault_memory(&exchange->fault);
        return;
    }
    tk_free(self->headers[i].value);
    self->headers[i].name = name;
    self->headers[i].value = copy;
    self->n_headers += i == self->n_headers;
}

/* The time that a handler takes is not the client's idleness. */
static void count_idle_time(const transfer *self, bool counting)
{
    const unsigned seconds = counting ? (unsigned)self->daemon->limits.idle_s : 0;
    MHD_set_connection_option(self->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

static void send_response(transfer *self, int http_status, const char *content_type, struct MHD_Response *response)
{
    if (!response) return;
    if (content_type) MHD_add_response_header(response, "Content-Type", content_type);
    MHD_add_response_header(response, "Cache-Control", "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (atomic_load(&self->daemon->draining)) MHD_add_response_header(response, "Connection", "close");
    for (int i = 0; i < self->n_headers; i++)
        MHD_add_response_header(response, self->headers[i].name, self->headers[i].value);
    if (MHD_queue_response(self->connection, (unsigned)http_status, response) == MHD_YES)
        self->exchange.http_status = http_status;
    MHD_destroy_response(response);
}

void tk_exchange_reply(tk_exchange *exchange, int http_status, const char *content_type, const char *body,
                       size_t size_bytes)
{
    send_response((transfer *)exchange, http_status, content_type,
                  MHD_create_response_from_buffer(size_bytes, (void *)body, MHD_RESPMEM_MUST_COPY));
}

static bool reply_with_json(tk_exchange *exchange, int http_status, json_t *body)
{
    tk_buffer text = {0};
    tk_write_json(&text, body);
    const bool written = !text.failed;
    if (written) tk_exchange_reply(exchange, http_status, "application/json", text.data, text.size);
    tk_buffer_free(&text);
    return written;
}

void tk_exchange_reply_json(tk_exchange *exchange, json_t *body)
{
    if (tk_faulted(&exchange->fault))
        json_decref(body);
    else if (!reply_with_json(exchange, 200, body))
        tk_fault_memory(&exchange->fault);
}

void tk_exchange_reply_fault(tk_exchange *exchange, json_t *body)
{
    const int http_status = exchange->fault.http_status;
    if (http_status == 429 || http_status == 503) tk_exchange_add_header(exchange, "Retry-After", "1");
    reply_with_json(exchange, http_status, body);
}

static void end(transfer *self)
{
    if (!self->has_ended) self->daemon->handlers.end(self->daemon->handlers.context, &self->exchange);
    self->has_ended = true;
}

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t capacity)
{
    (void)position;
    transfer *self = context;
    while (self->sent_bytes == self->part.size) {
        if (!self->source) return MHD_CONTENT_READER_END_OF_STREAM;
        tk_buffer_truncate(&self->part, 0);
        self->sent_bytes = 0;
        count_idle_time(self, false);
        if (!self->source(&self->exchange, &self->part)) self->source = NULL;
        if (!self->source) end(self);
        count_idle_time(self, true);
        if (self->part.failed) return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    const size_t size = TK_MIN(capacity, self->part.size - self->sent_bytes);
    memcpy(out, self->part.data + self->sent_bytes, size);
    self->sent_bytes += size;
    return (ssize_t)size;
}

void tk_exchange_reply_stream(tk_exchange *exchange, const char *content_type, tk_stream_source *source)
{
    transfer *self = (transfer *)exchange;
    self->source = source;
    tk_exchange_add_header(exchange, "X-Accel-Buffering", "no"); /* or nginx would hold the stream back */
    send_response(self, 200, content_type,
                  MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, self, NULL));
}

static void refuse_body(transfer *self)
{
    tk_fault_set(&self->exchange.fault, 413, "request_too_large", NULL,
                 "the request's body is over the limit of %zu bytes (--max-body)", self->daemon->limits.max_body_bytes);
}

static enum MHD_Result answer(transfer *self)
{
    tk_deadline_move(deadline_of(self->connection), TK_NO_DEADLINE);
    count_idle_time(self, false);
    self->daemon->handlers.answer(self->daemon->handlers.context, &self->exchange);
    if (!self->source) end(self);
    count_idle_time(self, true);
    tk_buffer_free(&self->exchange.body);
    return self->exchange.http_status ? MHD_YES : MHD_NO;
}

static enum MHD_Result take_head(transfer *self)
{
    tk_daemon *daemon = self->daemon;
    tk_exchange *exchange = &self->exchange;
    atomic_fetch_add(&daemon->in_progress, 1);
    tk_deadline_move(deadline_of(self->connection), due_ns(daemon, exchange->start_ns, 0));
    daemon->handlers.admit(daemon->handlers.context, exchange);
    if (atomic_load(&daemon->draining))
        tk_fault_set(&exchange->fault, 503, "shutting_down", NULL, "the server is shutting down");

    const char *encoding = tk_exchange_header(exchange, "Content-Encoding");
    if (encoding && *encoding && strcasecmp(encoding, "identity") != 0 && !strcmp(exchange->method, "POST")) {
        tk_exchange_add_header(exchange, "Accept-Encoding", "identity");
        tk_fault_set(&exchange->fault, 415, "unsupported_encoding", NULL,
                     "the Content-Encoding \"%.60s\" is not supported: send the body uncompressed", encoding);
    }

    const char *length = tk_exchange_header(exchange, "Content-Length");
    const unsigned long long declared_bytes = length ? strtoull(length, NULL, 10) : 0;
    if (declared_bytes > daemon->limits.max_body_bytes) refuse_body(self);
    const bool unsent = tk_exchange_header(exchange, "Expect") != NULL;
    const bool endless = declared_bytes / BODIES_DISCARDED > daemon->limits.max_body_bytes;
    return tk_faulted(&exchange->fault) && (unsent || endless) ? answer(self) : MHD_YES;
}

static void keep_body_part(transfer *self, const char *bytes, size_t size_bytes)
{
    tk_exchange *exchange = &self->exchange;
    self->held_bytes += size_bytes;
    const size_t all_bytes = atomic_fetch_add(&self->daemon->held_bytes, size_bytes) + size_bytes;
    const size_t max_bytes = self->daemon->limits.max_body_bytes;
    if (all_bytes / BODIES_HELD > max_bytes && self->held_bytes > max_bytes / SMALL_BODY_SHARE)
        tk_fault_set(&exchange->fault, 503, "server_busy", NULL, "too many large requests are in progress");
    tk_buffer_append(&exchange->body, bytes, size_bytes);
    if (exchange->body.failed) tk_fault_memory(&exchange->fault);
}

static void release_body(transfer *self)
{
    tk_buffer_free(&self->exchange.body);
    atomic_fetch_sub(&self->daemon->held_bytes, self->held_bytes);
    self->held_bytes = 0;
}

static enum MHD_Result take_body_part(transfer *self, const char *bytes, size_t size_bytes)
{
    const size_t max_bytes = self->daemon->limits.max_body_bytes;
    self->received_bytes += size_bytes;
    tk_deadline_move(deadline_of(self->connection),
                     due_ns(self->daemon, self->exchange.start_ns, self->received_bytes));
    if (self->received_bytes > max_bytes) refuse_body(self);
    if (!tk_faulted(&self->exchange.fault)) keep_body_part(self, bytes, size_bytes);
    if (tk_faulted(&self->exchange.fault)) release_body(self);
    return self->received_bytes / BODIES_DISCARDED > max_bytes ? MHD_NO : MHD_YES;
}

/* Called for the head, for each part of the body, and once more at its end. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload, size_t *upload_bytes,
                                  void **slot)
{
    (void)version;
    transfer *self = *slot;
    if (!self) {
        self = *slot = tk_malloc(sizeof *self);
        if (!self) return MHD_NO;
        *self = (transfer){
            .exchange = {.method = method, .path = path, .start_ns = tk_now_ns()},
            .daemon = context,
            .connection = connection,
        };
        return take_head(self);
    }
    const size_t size_bytes = *upload_bytes;
    *upload_bytes = 0;
    return size_bytes > 0 ? take_body_part(self, upload, size_bytes) : answer(self);
}

static void on_end(void *context, struct MHD_Connection *connection, void **slot,
                   enum MHD_RequestTerminationCode reason)
{
    (void)reason;
    tk_daemon *daemon = context;
    tk_deadline_move(deadline_of(connection), due_ns(daemon, tk_now_ns(), 0));
    transfer *self = *slot;
    if (!self) return;
    end(self);
    release_body(self);
    tk_buffer_free(&self->part);
    for (int i = 0; i < self->n_headers; i++) tk_free(self->headers[i].value);
    tk_free(self);
    *slot = NULL;
    atomic_fetch_sub(&daemon->in_progress, 1);
}

/* A full server makes room by hanging up on a client that is idle or slow to send, or such clients could lock all
 * others out. If there is none, the new connection is closed. */
static tk_deadline *take_connection(tk_daemon *daemon, int fd)
{
    const int64_t new_due_ns = due_ns(daemon, tk_now_ns(), 0);
    const bool is_full = atomic_fetch_add(&daemon->n_connections, 1) >= daemon->limits.max_connections;
    if (is_full && !tk_deadlines_expire_first(daemon->deadlines, new_due_ns - (int64_t)PATIENCE_S * 1000000000))
        shutdown(fd, SHUT_RDWR);
    return tk_deadline_add(daemon->deadlines, fd, new_due_ns);
}

/* The library closes a socket only after it has told of its end. */
static void on_connection(void *context, struct MHD_Connection *connection, void **slot,
                          enum MHD_ConnectionNotificationCode event)
{
    tk_daemon *daemon = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = take_connection(daemon, socket_of(connection));
    } else {
        tk_deadline_remove(daemon->deadlines, *slot);
        atomic_fetch_sub(&daemon->n_connections, 1);
    }
}

tk_status tk_daemon_create(tk_socket *bound, const tk_daemon_limits *limits, const tk_handlers *handlers,
                           tk_daemon **out, tk_error *err)
{
    *out = NULL;
    TK_TRY(tk_socket_listen(bound, err));
    tk_daemon *daemon = tk_malloc(sizeof *daemon);
    if (!daemon) return tk_fail_memory(err, "starting the server");
    *daemon = (tk_daemon){.socket = bound, .limits = *limits, .handlers = *handlers};
    const tk_status status = tk_deadlines_create(&daemon->deadlines, err);
    if (status != TK_OK) {
        tk_free(daemon);
        return status;
    }
    /* clang-format off */
    daemon->mhd = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
                                   0, NULL, NULL, on_request, daemon,
                                   MHD_OPTION_LISTEN_SOCKET, bound->fd,
                                   MHD_OPTION_CONNECTION_LIMIT, (unsigned)limits->max_connections + CLOSING_CONNECTIONS,
                                   MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)limits->idle_s,
                                   MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEAD_BYTES,
                                   MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
                                   MHD_OPTION_NOTIFY_COMPLETED, on_end, daemon,
                                   MHD_OPTION_NOTIFY_CONNECTION, on_connection, daemon,
                                   MHD_OPTION_END);
    /* clang-format on */
    if (!daemon->mhd) {
        tk_deadlines_destroy(daemon->deadlines);
        tk_free(daemon);
        return tk_fail(err, TK_IO, "cannot start serving %s: out of threads, files or memory", bound->url);
    }
    *out = daemon;
    return TK_OK;
}

int tk_daemon_drain(tk_daemon *daemon)
{
    if (!atomic_exchange(&daemon->draining, true)) {
        MHD_quiesce_daemon(daemon->mhd);
        /* The library may still hold the descriptor, so it stays open; this stops it from taking connections. */
        shutdown(daemon->socket->fd, SHUT_RDWR);
    }
    return atomic_load(&daemon->in_progress);
}

void tk_daemon_destroy(tk_daemon *daemon)
{
    if (!daemon) return;
    tk_daemon_drain(daemon);
    MHD_stop_daemon(daemon->mhd);
    tk_deadlines_destroy(daemon->deadlines);
    tk_free(daemon);
}
