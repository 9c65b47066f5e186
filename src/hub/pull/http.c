/* The successor of CURLOPT_REDIR_PROTOCOLS is unknown to the libcurl of Ubuntu 22.04, on which the tarball runs. */
#define CURL_DISABLE_DEPRECATION

#include "hub/pull/http.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <curl/curl.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"
#include "file/store/home.h"
#include "hub/settings.h"

enum {
    MAX_RETRIES = 6,
    FIRST_WAIT_MS = 250,
    MAX_WAIT_S = 300 /* the hub counts requests in windows of five minutes */,
    MAX_REDIRECTS = 10
};
#define MAX_DOCUMENT_BYTES (64 * TK_MIB)

struct tk_http {
    CURL *curl;
    struct curl_slist *headers; /* the hub's token if there is one, or the type of a registry's manifests */
    tk_buffer endpoint;
    char *host; /* for messages: the endpoint itself may hold a password */
    const tk_progress *progress;
    int timeout_s;
    const char *variable; /* that sets the endpoint, for messages */
    bool is_registry;
    bool answered; /* the hub has been reached, so a failure to connect may pass */
    char detail[CURL_ERROR_SIZE];
};

/* What the headers of the latest response said. */
typedef struct {
    long code;
    uint64_t position; /* in the file, of the body's next byte */
    uint64_t file_bytes;
    long retry_after_s; /* -1 if absent */
    long reset_s;       /* until the quotas that RateLimit shows as used up are renewed; 0 if there are none */
    char error_code[32];
} response;

/* One document or one range, over all attempts. */
typedef struct {
    tk_http *http;
    const tk_http_range *range;
    uint64_t next; /* the first byte of the range that is still wanted */
    tk_buffer *body, *next_query;
    response response;
    int64_t heard_ns;
    bool stalled, is_limited;
    tk_status status; /* why a callback stopped the transfer */
    tk_error *err;
} transfer;

static bool report(transfer *t)
{
    const tk_http_range *range = t->range;
    const bool go_on =
        range && range->label && !t->is_limited
            ? tk_progress_report(t->http->progress, range->label, t->next, range->file_bytes)
            : tk_progress_report(t->http->progress, t->is_limited ? "the hub's rate limit" : t->http->host, 0, 0);
    if (!go_on) t->status = tk_fail(t->err, TK_CANCELLED, "interrupted; the same command resumes the download");
    return go_on;
}

static int on_tick(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up)
{
    (void)down_total, (void)down, (void)up_total, (void)up;
    transfer *t = context;
    t->stalled = (tk_now_ns() - t->heard_ns) / 1000000000 >= t->http->timeout_s;
    const bool finished = t->range && t->next == t->range->end; /* which get() reports, once */
    return t->status != TK_OK || (!finished && !report(t)) || t->stalled;
}

static const char *header_value(const char *line, const char *name)
{
    const size_t size = strlen(name);
    if (strncasecmp(line, name, size) != 0 || line[size] != ':') return NULL;
    return line + size + 1 + strspn(line + size + 1, " \t");
}

/* Only the query is kept: mirrors pass on links to huggingface.co, and the token must stay with the endpoint. */
static void read_next_link(const char *value, tk_buffer *next_query)
{
    const char *relation = strstr(value, "rel=\"next\"");
    const char *link = relation ? memrchr(value, '<', (size_t)(relation - value)) : NULL;
    const char *query = link ? link + strcspn(link, "?>") : NULL;
    if (!query || *query != '?') return;
    tk_buffer_truncate(next_query, 0);
    tk_buffer_append(next_query, query + 1, strcspn(query + 1, ">"));
}

/* The value is a list of quotas such as "api";r=0;t=4, where r is what remains and t the seconds until it is renewed.
 */
static void read_rate_limit(const char *value, response *r)
{
    for (long remaining = -1, reset_s = 0;; value++) {
        value += strspn(value, " \t");
        if (!strncmp(value, "r=", 2)) remaining = strtol(value + 2, NULL, 10);
        if (!strncmp(value, "t=", 2)) reset_s = strtol(value + 2, NULL, 10);
        value += strcspn(value, ";,");
        if (*value == ';') continue;
        if (remaining == 0) r->reset_s = TK_MAX(r->reset_s, reset_s);
        if (!*value) return;
        remaining = -1;
        reset_s = 0;
    }
}

static size_t on_header(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    transfer *t = context;
    response *r = &t->response;
    char line[8192];
    snprintf(line, sizeof line, "%.*s", (int)size, data);
    line[strcspn(line, "\r\n")] = '\0';
    t->heard_ns = tk_now_ns();

    const char *link = header_value(line, "Link"), *retry_after = header_value(line, "Retry-After");
    const char *range = header_value(line, "Content-Range"), *length = header_value(line, "Content-Length");
    const char *error_code = header_value(line, "X-Error-Code"), *rate_limit = header_value(line, "RateLimit");
    if (strncmp(line, "HTTP/", 5) == 0)
        *r = (response){.code = strtol(line + strcspn(line, " "), NULL, 10), .retry_after_s = -1};
    if (link && t->next_query && r->code == 200) read_next_link(link, t->next_query);
    if (retry_after && *retry_after >= '0' && *retry_after <= '9') r->retry_after_s = strtol(retry_after, NULL, 10);
    if (rate_limit && r->code == 429) read_rate_limit(rate_limit, r);
    if (error_code) snprintf(r->error_code, sizeof r->error_code, "%s", error_code);
    if (length && r->code == 200) r->file_bytes = strtoull(length, NULL, 10);
    if (range && r->code == 206) {
        const char *slash = strchr(range, '/');
        r->position = strtoull(range + strcspn(range, "0123456789"), NULL, 10);
        r->file_bytes = slash ? strtoull(slash + 1, NULL, 10) : 0;
    }
    return size;
}

static tk_status take_document(transfer *t, const char *data, size_t size)
{
    if (t->body->size + size > MAX_DOCUMENT_BYTES)
        return tk_fail(t->err, TK_LIMIT, "the hub's reply is over the limit of %zu bytes", MAX_DOCUMENT_BYTES);
    tk_buffer_append(t->body, data, size);
    return t->body->failed ? tk_fail_memory(t->err, "reading the hub's reply") : TK_OK;
}

/* Drops whatever lies outside the wanted bytes, as most do when a server ignores Range. */
static tk_status take_range(transfer *t, const char *data, size_t size)
{
    response *r = &t->response;
    if (r->file_bytes && r->file_bytes != t->range->file_bytes)
        return tk_fail(t->err, TK_INVALID, "the hub lists %" PRIu64 " bytes but sends a file of %" PRIu64,
                       t->range->file_bytes, r->file_bytes);
    if (r->position > t->next)
        return tk_fail(t->err, TK_INVALID, "the hub sends bytes from %" PRIu64 " when asked for those from %" PRIu64,
                       r->position, t->next);
    const uint64_t first = r->position;
    r->position += size;
    const uint64_t end = TK_MIN(r->position, t->range->end);
    if (end <= t->next) return TK_OK;
    TK_TRY(t->range->write(t->range->context, data + (t->next - first), (size_t)(end - t->next), t->err));
    t->next = end;
    return TK_OK;
}

static bool is_success(long code)
{
    return code == 200 || code == 206;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    transfer *t = context;
    if (!is_success(t->response.code)) return 0;
    t->status = t->range ? take_range(t, data, size) : take_document(t, data, size);
    t->heard_ns = tk_now_ns();
    const bool past_the_end = t->range && t->response.position > t->range->end;
    return t->status != TK_OK || past_the_end ? 0 : size;
}

static tk_status explain_registry_refusal(const transfer *t)
{
    const long code = t->response.code;
    if (code == 404) return tk_fail(t->err, TK_NOT_FOUND, "not found on %s: check the name and the tag", t->http->host);
    const bool is_private = code == 401 || code == 403;
    return tk_fail(t->err, TK_IO, "%s answered HTTP %ld%s", t->http->host, code,
                   is_private ? ": troika pulls only public models from it" : "");
}

static tk_status explain_refusal(const transfer *t)
{
    if (t->http->is_registry) return explain_registry_refusal(t);
    const long code = t->response.code;
    const bool has_token = t->http->headers != NULL;
    const char *reason = t->response.error_code;
    if (strcmp(reason, "GatedRepo") == 0)
        return tk_fail(t->err, TK_IO, "the repository is gated (HTTP %ld): accept its terms on its page at %s, %s",
                       code, t->http->host,
                       has_token ? "with the account that the token belongs to" : "then set HF_TOKEN");
    if (strcmp(reason, "EntryNotFound") == 0 || (code == 404 && t->range))
        return tk_fail(t->err, TK_NOT_FOUND, "not found on %s (HTTP %ld)", t->http->host, code);
    /* The hub answers 401 to a stranger for a repository that does not exist, so as not to reveal private ones. */
    if (code == 404 || (code == 401 && !has_token))
        return tk_fail(t->err, TK_NOT_FOUND, "not found on %s (HTTP %ld): check the spelling; if it is private, %s",
                       t->http->host, code, has_token ? "use a token that may read it" : "set HF_TOKEN");
    if (code == 401)
        return tk_fail(t->err, TK_IO, "%s refused the token (HTTP 401): check HF_TOKEN or the token file",
                       t->http->host);
    if (code == 403)
        return tk_fail(t->err, TK_IO, "%s denied access (HTTP 403): %s", t->http->host,
                       has_token ? "check that the token may read this repository" : "it may need HF_TOKEN");
    if (code == 429)
        return tk_fail(t->err, TK_IO, "%s is limiting requests (HTTP 429): try again later%s", t->http->host,
                       has_token ? "" : ", or set HF_TOKEN");
    return tk_fail(t->err, TK_IO, "%s answered HTTP %ld", t->http->host, code);
}

/* Says why an attempt failed, and whether another might not. */
static tk_status explain(const transfer *t, CURLcode result, bool *may_pass)
{
    const tk_http *http = t->http;
    const long code = t->response.code;
    const char *detail = http->detail[0] ? http->detail : curl_easy_strerror(result);
    if (code >= 300 && (result == CURLE_OK || result == CURLE_WRITE_ERROR)) {
        *may_pass = code == 408 || code == 429 || code >= 500;
        return explain_refusal(t);
    }
    *may_pass = http->answered;
    long proxy_code = 0;
    curl_easy_getinfo(http->curl, CURLINFO_HTTP_CONNECTCODE, &proxy_code);
    if (proxy_code >= 400)
        return tk_fail(t->err, TK_IO, "the proxy would not connect to %s (HTTP %ld): check https_proxy", http->host,
                       proxy_code);
    if (t->stalled) return tk_fail(t->err, TK_IO, "%s sent nothing for %d s", http->host, http->timeout_s);
    switch (result) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
        return tk_fail(t->err, TK_IO, "cannot reach %s (%s): check the network, the proxy and %s", http->host, detail,
                       http->variable);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        *may_pass = false;
        return tk_fail(t->err, TK_IO, "cannot verify the certificate of %s (%s): set SSL_CERT_FILE to a CA bundle",
                       http->host, detail);
    case CURLE_OK:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        *may_pass = true;
        return tk_fail(t->err, TK_IO, "the connection to %s dropped (%s)", http->host,
                       result == CURLE_OK ? "the reply ended early" : detail);
    case CURLE_SSL_CONNECT_ERROR: break;
    default: *may_pass = false;
    }
    return tk_fail(t->err, TK_IO, "the request to %s failed: %s", http->host, detail);
}

static tk_status attempt(transfer *t, bool *may_pass)
{
    CURL *curl = t->http->curl;
    char bytes[48] = "";
    if (t->range && (t->next > 0 || t->range->end < t->range->file_bytes))
        snprintf(bytes, sizeof bytes, "%" PRIu64 "-%" PRIu64, t->next, t->range->end - 1);
    curl_easy_setopt(curl, CURLOPT_RANGE, bytes[0] ? bytes : NULL);
    if (t->body) tk_buffer_truncate(t->body, 0);
    if (t->next_query) tk_buffer_truncate(t->next_query, 0);
    t->response = (response){.retry_after_s = -1};
    t->heard_ns = tk_now_ns();
    t->stalled = false;

    const CURLcode result = curl_easy_perform(curl);
    *may_pass = false;
    if (t->status != TK_OK) return t->status;
    if (is_success(t->response.code)) {
        t->http->answered = true;
        if (t->range ? t->next == t->range->end : result == CURLE_OK) return TK_OK;
    }
    return explain(t, result, may_pass);
}

static tk_status wait_to_retry(transfer *t, int failures)
{
    const response *r = &t->response;
    const long asked_s = r->retry_after_s < 0 && r->reset_s ? r->reset_s : r->retry_after_s;
    const int64_t wait_ms = asked_s >= 0 ? TK_MIN(asked_s, MAX_WAIT_S) * 1000 : FIRST_WAIT_MS << failures;
    const int64_t until_ns = tk_now_ns() + wait_ms * 1000000;
    t->is_limited = r->code == 429;
    while (report(t) && tk_now_ns() < until_ns) poll(NULL, 0, 50);
    t->is_limited = false;
    return t->status;
}

static tk_status get(transfer *t, const char *target)
{
    CURL *curl = t->http->curl;
    char *url = tk_format("%s%s", tk_buffer_text(&t->http->endpoint), target);
    const bool set = url && curl_easy_setopt(curl, CURLOPT_URL, url) == CURLE_OK;
    tk_free(url);
    if (!set) return tk_fail_memory(t->err, "asking the hub");
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, t->range ? NULL : "");
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, t);

    for (int failures = 0;;) {
        const uint64_t before = t->next;
        bool may_pass;
        const tk_status status = attempt(t, &may_pass);
        if (status == TK_OK) return report(t) ? TK_OK : t->status;
        if (!may_pass) return status;
        if (t->next > before) {
            failures = 0;
            continue;
        }
        if (failures == MAX_RETRIES) return tk_fail_within(t->err, status, "gave up after %d tries", failures + 1);
        TK_TRY(wait_to_retry(t, failures++));
    }
}

tk_status tk_http_get_document(tk_http *http, const char *target, tk_buffer *body, tk_buffer *next_query, tk_error *err)
{
    transfer t = {.http = http, .body = body, .next_query = next_query, .err = err};
    TK_TRY(get(&t, target));
    return next_query && next_query->failed ? tk_fail_memory(err, "reading the hub's reply") : TK_OK;
}

tk_status tk_http_get_range(tk_http *http, const tk_http_range *range, tk_error *err)
{
    transfer t = {.http = http, .range = range, .next = range->begin, .err = err};
    return get(&t, range->target);
}

static tk_status read_endpoint(tk_http *http, tk_error *err)
{
    const char *endpoint = tk_buffer_text(&http->endpoint);
    const bool secure = strncasecmp(endpoint, "https://", 8) == 0;
    CURLU *url = http->endpoint.failed ? NULL : curl_url();
    if (!url) return tk_fail_memory(err, "asking the hub");
    const bool valid = (secure || strncasecmp(endpoint, "http://", 7) == 0) &&
                       curl_url_set(url, CURLUPART_URL, endpoint, 0) == CURLUE_OK &&
                       curl_url_get(url, CURLUPART_HOST, &http->host, 0) == CURLUE_OK;
    curl_url_cleanup(url);
    if (!valid)
        return tk_fail(err, TK_INVALID, "%s is not an address that starts with https:// or http://", http->variable);
    curl_easy_setopt(http->curl, CURLOPT_REDIR_PROTOCOLS, (long)(CURLPROTO_HTTPS | (secure ? 0 : CURLPROTO_HTTP)));
    return TK_OK;
}

/* libcurl leaves this header out once a redirect leads to another host, port or scheme. */
static tk_status read_token(tk_http *http, tk_error *err)
{
    tk_buffer token = {0};
    tk_status status = tk_hub_token(&token, err);
    if (status == TK_OK && token.size) {
        char *header = tk_format("Authorization: Bearer %s", token.data);
        http->headers = header ? curl_slist_append(NULL, header) : NULL;
        if (!http->headers) status = tk_fail_memory(err, "reading the token");
        curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, http->headers);
        tk_free(header);
    }
    tk_buffer_free(&token);
    return status;
}

/* libcurl reads the proxy variables by itself, but leaves these to its caller. */
static void read_certificates(CURL *curl)
{
    static const char *const bundles[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    const char *bundle = NULL, *folder = tk_environment("SSL_CERT_DIR");
    for (size_t i = 0; !bundle && i < TK_COUNT(bundles); i++) bundle = tk_environment(bundles[i]);
    if (bundle) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle);
    }
    if (folder) curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
}

static tk_status configure(tk_http *http, tk_error *err)
{
    CURL *curl = http->curl = curl_easy_init();
    if (!curl) return tk_fail(err, TK_IO, "libcurl failed to start");
    http->timeout_s = tk_hub_timeout_s();
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "troika/" TK_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)http->timeout_s);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->detail);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    read_certificates(curl);
    TK_TRY(read_endpoint(http, err));
    if (!http->is_registry) return read_token(http, err);
    http->headers = curl_slist_append(NULL, "Accept: application/vnd.docker.distribution.manifest.v2+json, */*");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, http->headers);
    return http->headers ? TK_OK : tk_fail_memory(err, "asking the registry");
}

/* `registry` is NULL for the hub. */
static tk_status create(const char *registry, const tk_progress *progress, tk_http **out, tk_error *err)
{
    *out = NULL;
    tk_http *http = tk_calloc(1, sizeof *http);
    if (!http) return tk_fail_memory(err, "asking the hub");
    http->progress = progress;
    http->is_registry = registry != NULL;
    http->variable = registry ? "TROIKA_OLLAMA_REGISTRY" : "HF_ENDPOINT";
    if (registry)
        tk_buffer_append(&http->endpoint, registry, strlen(registry) - tk_name_ends_with(registry, "/"));
    else
        tk_hub_endpoint(&http->endpoint);
    const tk_status status = configure(http, err);
    if (status == TK_OK)
        *out = http;
    else
        tk_http_destroy(http);
    return status;
}

tk_status tk_http_create(const tk_progress *progress, tk_http **out, tk_error *err)
{
    return create(NULL, progress, out, err);
}

tk_status tk_http_create_for_registry(const char *endpoint, const tk_progress *progress, tk_http **out, tk_error *err)
{
    return create(endpoint, progress, out, err);
}

void tk_http_destroy(tk_http *http)
{
    if (!http) return;
    if (http->curl) {
        /* Closing a connection may call back, and the last transfer is gone. */
        curl_easy_setopt(http->curl, CURLOPT_NOPROGRESS, 1L);
        curl_easy_cleanup(http->curl);
    }
    curl_slist_free_all(http->headers);
    curl_free(http->host);
    tk_buffer_free(&http->endpoint);
    tk_free(http);
}

typedef struct {
    tk_buffer *body;
    size_t max_bytes;
    bool is_too_large;
} public_file;

static size_t on_public_body(char *data, size_t one, size_t size, void *context)
{
    (void)one;
    public_file *file = context;
    file->is_too_large = file->body->size + size > file->max_bytes;
    if (!file->is_too_large) tk_buffer_append(file->body, data, size);
    return file->is_too_large || file->body->failed ? 0 : size;
}

static tk_status get_public_file(const char *url, size_t max_bytes, long max_redirects, long timeout_ms,
                                 tk_buffer *body, tk_error *err)
{
    CURL *curl = curl_easy_init();
    if (!curl) return tk_fail(err, TK_IO, "libcurl failed to start");
    public_file file = {body, max_bytes, false};
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "troika/" TK_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, max_redirects);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, timeout_ms);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS, (long)(CURLPROTO_HTTPS | CURLPROTO_HTTP));
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)tk_hub_timeout_s());
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)tk_hub_timeout_s());
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_public_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &file);
    read_certificates(curl);
    const CURLcode result = curl_easy_perform(curl);
    curl_easy_cleanup(curl);
    if (file.is_too_large) return tk_fail(err, TK_LIMIT, "it is over the limit of %zu bytes", max_bytes);
    if (body->failed) return tk_fail_memory(err, "downloading");
    return result == CURLE_OK ? TK_OK : tk_fail(err, TK_IO, "%s", *detail ? detail : curl_easy_strerror(result));
}

tk_status tk_http_get_public_file(const char *url, size_t max_bytes, tk_buffer *body, tk_error *err)
{
    return get_public_file(url, max_bytes, MAX_REDIRECTS, 0, body, err);
}

tk_status tk_http_get_without_redirects(const char *url, size_t max_bytes, int timeout_ms, tk_buffer *body,
                                        tk_error *err)
{
    return get_public_file(url, max_bytes, 0, timeout_ms, body, err);
}
