#include "server/routes.h"

#include <string.h>

#include "base/clock.h"
#include "file/json.h"
#include "server/respond.h"
#include "service/backend/upstream/call.h"

enum { MAX_LOGGED_PATH_BYTES = 200 };

/* `owner` may be NULL, and is left alone if there is no such route. */
static const tk_api_route *find_route(const char *path, const tk_http_api **owner)
{
    for (const tk_http_api *const *api = tk_http_apis; *api; api++)
        for (const tk_api_route *route = (*api)->routes; route->path; route++) {
            const size_t size = strcspn(route->path, "*");
            if (strncmp(path, route->path, size) != 0 || (!route->path[size] && path[size])) continue;
            if (owner) *owner = *api;
            return route;
        }
    return NULL;
}

static bool is_method(const tk_exchange *exchange, const char *method)
{
    return !strcmp(exchange->method, method) || (!strcmp(method, "GET") && !strcmp(exchange->method, "HEAD"));
}

/* A page's GET to its own site has no Origin. But a page cannot keep its browser from sending Accept-Language, nor make
 * it send Sec-Fetch-Mode without TLS, as Node.js does. Apps on Apple's systems look the same, so the APIs are left out,
 * where a GET only lists the models. */
static bool is_from_browser(const tk_exchange *exchange)
{
    const bool is_api =
        !strncmp(exchange->path, "/api/", strlen("/api/")) || !strncmp(exchange->path, "/v1/", strlen("/v1/"));
    return is_method(exchange, "GET") && !is_api && tk_exchange_header(exchange, "Accept-Language") &&
           !tk_exchange_header(exchange, "Sec-Fetch-Mode");
}

static void check_sender(const tk_access *access, tk_exchange *exchange)
{
    const char *host = tk_exchange_header(exchange, "Host"), *origin = tk_exchange_header(exchange, "Origin");
    if (!tk_access_allows_host(access, host, origin, is_from_browser(exchange))) {
        tk_fault_set(&exchange->fault, 403, "host_not_allowed", NULL,
                     "the host \"%.200s\" is not allowed; name it in --allow-host", host);
    } else if (!tk_access_allows_origin(access, origin, host)) {
        tk_fault_set(&exchange->fault, 403, "origin_not_allowed", NULL,
                     "the origin \"%.200s\" is not allowed; name it in --allow-origin", origin);
    } else if (origin) {
        tk_exchange_add_header(exchange, "Access-Control-Allow-Origin", origin);
        tk_exchange_add_header(exchange, "Access-Control-Expose-Headers",
                               "Retry-After, X-Troika-Backend, X-Troika-Truncated");
        tk_exchange_add_header(exchange, "Vary", "Origin");
    }
}

static void admit(void *context, tk_exchange *exchange)
{
    const tk_site *site = context;
    const tk_api_route *found = exchange->route = find_route(exchange->path, NULL);
    tk_exchange_add_header(exchange, TK_BACKEND_HEADER,
                           tk_backend_specs_sole_policy(site->options->routing.routing.backends));
    const char *via = tk_exchange_header(exchange, TK_VIA_HEADER);
    if (via && strstr(via, tk_via_id()))
        tk_fault_set(&exchange->fault, TK_HTTP_LOOP, "loop_detected", NULL, "this request has been here before");
    check_sender(&site->access, exchange);
    if (tk_faulted(&exchange->fault) || is_method(exchange, "OPTIONS")) return; /* a preflight carries no key */

    const bool let_in = (found && found->needs_no_key) ||
                        tk_access_allows_key(&site->access, tk_exchange_header(exchange, "Authorization"),
                                             tk_exchange_header(exchange, "X-Api-Key"), &exchange->cache_salt);
    if (!let_in) {
        tk_exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
        tk_fault_set(&exchange->fault, 401, "invalid_api_key", NULL, "the API key is missing or wrong");
    } else if (!found) {
        tk_fault_set(&exchange->fault, 404, "unknown_url", NULL, "there is no endpoint %.200s", exchange->path);
    } else if (!is_method(exchange, found->method)) {
        tk_exchange_add_header(exchange, "Allow", found->method);
        tk_fault_set(&exchange->fault, 405, "method_not_allowed", NULL, "%s takes %s, not %.20s", found->path,
                     found->method, exchange->method);
    }
}

static void send_preflight(tk_exchange *exchange)
{
    const char *headers = tk_exchange_header(exchange, "Access-Control-Request-Headers");
    if (headers) tk_exchange_add_header(exchange, "Access-Control-Allow-Headers", headers);
    tk_exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    tk_exchange_add_header(exchange, "Access-Control-Max-Age", "600");
    tk_exchange_reply(exchange, 204, NULL, "", 0);
}

/* Whatever the Content-Type, since `curl -d` sends a form's. */
static json_t *parse_body(tk_exchange *exchange)
{
    json_t *body;
    tk_error err;
    const tk_status status = tk_json_parse(exchange->body.data, exchange->body.size, &body, &err);
    tk_buffer_free(&exchange->body);
    if (status == TK_INVALID) tk_fault_set(&exchange->fault, 400, "invalid_json", NULL, "%s", err.message);
    if (tk_fault_check(&exchange->fault, status, &err, NULL) && !json_is_object(body))
        tk_fault_set(&exchange->fault, 400, "invalid_json", NULL, "the body must be a JSON object");
    return body;
}

static void answer_from_model(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    const tk_api_route *found = exchange->route;
    const tk_served_model *served = tk_site_use_model(site, body, !found->takes_any_model, exchange);
    if (!served) return;
    if (found->text)
        tk_respond(served, found->text, body, exchange);
    else if (found->json)
        tk_exchange_reply_json(exchange, found->json(served, &(tk_fields){.object = body, .fault = &exchange->fault}));
    else
        found->raw(served, body, exchange);
}

static void dispatch(const tk_site *site, tk_exchange *exchange)
{
    const tk_api_route *found = exchange->route;
    const bool has_body = is_method(exchange, "POST") || is_method(exchange, "DELETE");
    json_t *body = has_body && !found->ignores_body ? parse_body(exchange) : NULL;
    if (!tk_faulted(&exchange->fault)) {
        if (is_method(exchange, "OPTIONS"))
            send_preflight(exchange);
        else if (found->site)
            found->site(site, body, exchange);
        else
            answer_from_model(site, body, exchange);
    }
    json_decref(body);
}

static bool claims(const tk_http_api *api, const tk_exchange *exchange)
{
    return (api->prefix && !strncmp(exchange->path, api->prefix, strlen(api->prefix))) ||
           (api->header && tk_exchange_header(exchange, api->header));
}

static json_t *describe_fault(const tk_exchange *exchange)
{
    for (const tk_http_api *const *api = tk_http_apis; *api; api++)
        if (claims(*api, exchange)) return (*api)->describe_fault(&exchange->fault);
    const tk_http_api *owner = tk_http_apis[0];
    find_route(exchange->path, &owner);
    return owner->describe_fault(&exchange->fault);
}

static void answer(void *context, tk_exchange *exchange)
{
    const tk_site *site = context;
    if (!tk_faulted(&exchange->fault)) dispatch(site, exchange);
    if (tk_faulted(&exchange->fault)) tk_exchange_reply_fault(exchange, describe_fault(exchange));
}

/* A client chose it, so all but visible ASCII is percent-encoded: it can neither forge a line nor command a terminal.
 */
static void append_unknown_path(tk_buffer *line, const char *path)
{
    for (size_t i = 0; path[i] && i < MAX_LOGGED_PATH_BYTES; i++) {
        const unsigned char byte = (unsigned char)path[i];
        tk_buffer_printf(line, byte > ' ' && byte <= '~' ? "%c" : "%%%02X", byte);
    }
}

/* Only completions and failures are logged: health checks would drown them. Messages may quote a prompt, so of a
 * failure only the code is given, unless it is the server's own. */
static void log_exchange(const tk_site *site, const tk_exchange *exchange)
{
    const tk_api_route *found = exchange->route;
    if (!exchange->state && !tk_faulted(&exchange->fault)) return;
    tk_buffer line = {0};
    if (found)
        tk_buffer_append_text(&line, found->path);
    else
        append_unknown_path(&line, exchange->path);
    const tk_served_model *served = exchange->model;
    if (served && site->options->offers_stored) tk_buffer_printf(&line, " %s", served->stored.name);
    tk_buffer_append_text(&line, ": ");
    if (tk_faulted(&exchange->fault))
        tk_buffer_printf(&line, "%d %s", exchange->fault.http_status, exchange->fault.code);
    else if (exchange->http_status)
        tk_buffer_printf(&line, "%d", exchange->http_status);
    else
        tk_buffer_append_text(&line, "no reply");
    if (exchange->fault.http_status == 500) tk_buffer_printf(&line, " (%s)", exchange->fault.error.message);
    if (served) tk_respond_describe(exchange, &line);
    if (*exchange->note) tk_buffer_printf(&line, ", %s", exchange->note);
    tk_buffer_printf(&line, ", %.0f ms", (double)(tk_now_ns() - exchange->start_ns) / 1e6);
    tk_log_line(&site->log, tk_buffer_text(&line));
    tk_buffer_free(&line);
}

static void end(void *context, tk_exchange *exchange)
{
    const tk_site *site = context;
    log_exchange(site, exchange);
    if (exchange->state) exchange->release_state(exchange->state);
    tk_service_release(site->service, exchange->model);
}

tk_handlers tk_site_handlers(tk_site *site)
{
    return (tk_handlers){.context = site, .admit = admit, .answer = answer, .end = end};
}
