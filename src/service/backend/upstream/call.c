#include "service/backend/upstream/call.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include <curl/curl.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "file/store/home.h"
#include "service/backend/body.h"

#define MAX_HELD_BYTES (64 * TK_MIB)

enum {
    CONNECT_MS = 3000,
    PROBE_S = 5,  /* TCP keep-alive, which finds a board that lost power in the middle of a silent prefill */
    MAX_IDLE = 4, /* FastFlowLM takes only 10 connections */
};

/* A call, and between calls the connection that its multi handle keeps. */
typedef struct connection {
    tk_call call; /* first, so that each converts to the other */
    tk_upstream *upstream;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *headers;
    tk_buffer sent;
    double timeout_s;
    int64_t heard_ns;
    bool too_large;
    struct connection *next;
} connection;

struct tk_upstream {
    const tk_backend_spec *spec;
    const char *key;
    pthread_mutex_t lock;
    connection *idle;
    int n_idle;
};

static char via_id[17];

static void draw_via_id(void)
{
    snprintf(via_id, sizeof via_id, "%016" PRIx64, tk_random_seed());
}

const char *tk_via_id(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_via_id);
    return via_id;
}

tk_status tk_upstream_create(const tk_backend_spec *spec, tk_upstream **out, tk_error *err)
{
    *out = NULL;
    const char *key = *spec->key_variable ? tk_environment(spec->key_variable) : NULL;
    if (*spec->key_variable && (!key || strpbrk(key, "\r\n")))
        return tk_fail(err, TK_NOT_FOUND, "%s needs its key, on one line, in $%s", spec->name, spec->key_variable);
    tk_upstream *upstream = tk_malloc(sizeof *upstream);
    if (!upstream || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        tk_free(upstream);
        return tk_fail_memory(err, "preparing an upstream");
    }
    *upstream = (tk_upstream){.spec = spec, .key = key, .lock = PTHREAD_MUTEX_INITIALIZER};
    *out = upstream;
    return TK_OK;
}

static void close_connection(connection *self)
{
    curl_easy_cleanup(self->easy);
    curl_multi_cleanup(self->multi);
    tk_free(self);
}

void tk_upstream_destroy(tk_upstream *upstream)
{
    if (!upstream) return;
    for (connection *next; upstream->idle; upstream->idle = next) {
        next = upstream->idle->next;
        close_connection(upstream->idle);
    }
    tk_free(upstream);
    curl_global_cleanup();
}

static connection *take_connection(tk_upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    connection *self = upstream->idle;
    if (self) upstream->idle = self->next, upstream->n_idle--;
    pthread_mutex_unlock(&upstream->lock);
    if (self) return self;

    self = tk_malloc(sizeof *self);
    if (!self) return NULL;
    *self = (connection){.upstream = upstream, .multi = curl_multi_init(), .easy = curl_easy_init()};
    if (self->multi && self->easy) return self;
    close_connection(self);
    return NULL;
}

void tk_call_end(tk_call *call)
{
    if (!call) return;
    connection *self = (connection *)call;
    tk_upstream *upstream = self->upstream;
    curl_multi_remove_handle(self->multi, self->easy);
    curl_easy_reset(self->easy);
    curl_slist_free_all(self->headers);
    tk_buffer_free(&self->sent);
    tk_buffer_free(&call->received);

    pthread_mutex_lock(&upstream->lock);
    *self = (connection){.upstream = upstream, .multi = self->multi, .easy = self->easy, .next = upstream->idle};
    const bool kept = upstream->n_idle < MAX_IDLE;
    if (kept) upstream->idle = self, upstream->n_idle++;
    pthread_mutex_unlock(&upstream->lock);
    if (!kept) close_connection(self);
}

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    connection *self = context;
    tk_buffer *received = &self->call.received;
    self->too_large = received->size + size * count > MAX_HELD_BYTES;
    if (!self->too_large) tk_buffer_append(received, data, size * count);
    return self->too_large || received->failed ? 0 : size * count;
}

static bool add_header(connection *self, const char *start, const char *rest)
{
    char *text = tk_format("%s%s", start, rest);
    struct curl_slist *longer = text ? curl_slist_append(self->headers, text) : NULL;
    if (longer) self->headers = longer;
    tk_free(text);
    return longer != NULL;
}

static bool set_body(connection *self, const json_t *body)
{
    tk_body_write(&self->sent, body);
    if (self->sent.failed) return false;
    curl_easy_setopt(self->easy, CURLOPT_POSTFIELDS, self->sent.data);
    curl_easy_setopt(self->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)self->sent.size);
    return add_header(self, "Content-Type: ", "application/json") && add_header(self, "Expect:", "");
}

static bool set_request(connection *self, const tk_call_request *request)
{
    const tk_upstream *upstream = self->upstream;
    CURL *easy = self->easy;
    char *url = tk_format("%s%s", upstream->spec->url, request->path);
    char *via = tk_format("%s%s%s", request->via ? request->via : "", request->via ? ", " : "", tk_via_id());
    const bool ready = url && via && curl_easy_setopt(easy, CURLOPT_URL, url) == CURLE_OK &&
                       curl_easy_setopt(easy, CURLOPT_PROXY, "") == CURLE_OK &&
                       (!request->body || set_body(self, request->body)) && add_header(self, TK_VIA_HEADER ": ", via) &&
                       (!upstream->key || add_header(self, "Authorization: Bearer ", upstream->key));
    tk_free(url);
    tk_free(via);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "troika/" TK_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_MS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, (long)PROBE_S);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, (long)PROBE_S);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, self);
    return ready;
}

tk_status tk_call_start(tk_upstream *upstream, const tk_call_request *request, tk_call **out, tk_error *err)
{
    *out = NULL;
    connection *self = take_connection(upstream);
    if (!self || !set_request(self, request) || curl_multi_add_handle(self->multi, self->easy) != CURLM_OK) {
        tk_call_end((tk_call *)self);
        return tk_fail_memory(err, "calling an upstream");
    }
    self->timeout_s = request->timeout_s;
    self->heard_ns = tk_now_ns();
    *out = &self->call;
    return TK_OK;
}

static const char *explain(const connection *self, CURLcode result)
{
    long system_error = 0;
    curl_easy_getinfo(self->easy, CURLINFO_OS_ERRNO, &system_error);
    const char *gone = self->call.http_status ? "it closed the connection in the middle of its reply; has it stopped?"
                                              : "it closed the connection without a reply; has it stopped?";
    const char *unreachable = "it cannot be reached; is its machine on, and on this network?";
    switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST: return "its host name is not known";
    case CURLE_COULDNT_CONNECT:
        return system_error == ECONNREFUSED ? "nothing listens at its port; is it running?" : unreachable;
    case CURLE_OPERATION_TIMEDOUT: return unreachable;
    case CURLE_RECV_ERROR: return system_error == ETIMEDOUT ? unreachable : gone;
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_SEND_FAIL_REWIND:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return gone;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY: return "what listens at its port does not speak HTTP";
    case CURLE_SSL_CONNECT_ERROR: return "it does not speak TLS; should its URL start with http://?";
    case CURLE_PEER_FAILED_VERIFICATION: return "its TLS certificate is not trusted, or is for another host";
    default: return curl_easy_strerror(result);
    }
}

/* Does what can be done without waiting. */
static tk_status transfer(connection *self, tk_error *err)
{
    tk_call *call = &self->call;
    const size_t before = call->received.size;
    int running = 0, left;
    if (curl_multi_perform(self->multi, &running) != CURLM_OK) return tk_fail_memory(err, "calling an upstream");
    call->ended = running == 0;
    if (call->received.size > before || call->ended) {
        long http_status = 0;
        curl_easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &http_status);
        call->http_status = (int)http_status;
        self->heard_ns = tk_now_ns();
    }
    const CURLMsg *message = call->ended ? curl_multi_info_read(self->multi, &left) : NULL;
    if (self->too_large) return tk_fail(err, TK_IO, "its reply is over the limit of %zu MiB", MAX_HELD_BYTES / TK_MIB);
    if (message && message->data.result != CURLE_OK)
        return tk_fail(err, TK_IO, "%s", explain(self, message->data.result));
    return TK_OK;
}

tk_status tk_call_poll(tk_call *call, int wait_ms, tk_error *err)
{
    connection *self = (connection *)call;
    const size_t before = call->received.size;
    const int64_t deadline_ns = tk_now_ns() + (int64_t)wait_ms * 1000000;
    while (!call->ended) {
        TK_TRY(transfer(self, err));
        if (call->ended || call->received.size > before) break;
        const int64_t now_ns = tk_now_ns();
        if ((double)(now_ns - self->heard_ns) / 1e9 > self->timeout_s)
            return tk_fail(err, TK_IO, "it was silent for %g s", self->timeout_s);
        if (now_ns >= deadline_ns) break;
        curl_multi_poll(self->multi, NULL, 0, (int)TK_CEIL_DIV(deadline_ns - now_ns, 1000000), NULL);
    }
    return TK_OK;
}
