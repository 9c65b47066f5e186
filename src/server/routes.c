#include "server/routes.h"

#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "file/json.h"
#include "server/assignment.h"
#include "server/page/page.h"
#include "server/respond.h"

/* Has one of the three kinds of handler. */
typedef struct {
    const char *method, *path; /* a last '*' stands for the rest */
    const tk_api *api;
    tk_endpoint *endpoint;
    void (*raw)(const tk_service *service, tk_exchange *exchange);
    bool open; /* needs no key */
} route;

static void send_page(const tk_service *service, tk_exchange *exchange)
{
    (void)service;
    tk_exchange_add_header(exchange, "Content-Security-Policy",
                           "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
                           "connect-src 'self'; form-action 'none'; frame-ancestors 'none'");
    tk_exchange_reply(exchange, 200, "text/html; charset=utf-8", (const char *)tk_page, tk_page_bytes);
}

static void send_metrics(const tk_service *service, tk_exchange *exchange)
{
    tk_buffer text = {0};
    tk_write_metrics(service, &text);
    if (text.failed)
        tk_fault_memory(&exchange->fault);
    else
        tk_exchange_reply(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", text.data, text.size);
    tk_buffer_free(&text);
}

static json_t *describe_backends(const tk_service *service, const tk_fields *body)
{
    (void)body;
    return tk_fleet_describe(service->fleet);
}

static const route routes[] = {
    {"POST", "/v1/chat/completions", .api = &tk_openai_chat},
    {"POST", "/chat/completions", .api = &tk_openai_chat},
    {"POST", "/v1/completions", .api = &tk_openai_completions},
    {"POST", "/v1/responses", .api = &tk_openai_responses},
    {"POST", "/responses", .api = &tk_openai_responses},
    {"POST", "/v1/responses/input_tokens", .endpoint = tk_openai_input_tokens},
    {"POST", "/v1/messages", .api = &tk_anthropic_messages},
    {"POST", "/v1/messages/count_tokens", .endpoint = tk_anthropic_count_tokens},
    {"POST", "/api/chat", .api = &tk_ollama_chat},
    {"POST", "/api/generate", .api = &tk_ollama_generate},
    {"POST", "/api/show", .endpoint = tk_ollama_show},
    {"GET", "/api/tags", .endpoint = tk_ollama_tags},
    {"GET", "/api/ps", .endpoint = tk_ollama_ps},
    {"GET", "/api/version", .endpoint = tk_ollama_version},
    {"GET", "/v1/models", .endpoint = tk_openai_models},
    {"GET", "/models", .endpoint = tk_openai_models},
    {"GET", "/v1/models/", .endpoint = tk_openai_models},
    {"GET", "/v1/models/*", .endpoint = tk_openai_model},
    {"POST", "/completion", .api = &tk_llama_completion},
    {"POST", "/completions", .api = &tk_llama_completion},
    {"POST", "/tokenize", .endpoint = tk_llama_tokenize},
    {"POST", "/detokenize", .endpoint = tk_llama_detokenize},
    {"POST", "/apply-template", .endpoint = tk_llama_apply_template},
    {"GET", "/props", .endpoint = tk_llama_props},
    {"GET", "/route", .endpoint = describe_backends},
    {"GET", "/health", .endpoint = tk_llama_health, .open = true},
    {"GET", "/v1/health", .endpoint = tk_llama_health, .open = true},
    {"GET", "/metrics", .raw = send_metrics},
    {"GET", "/", .raw = send_page, .open = true},
};

static const route *find_route(const char *path)
{
    for (size_t i = 0; i < TK_COUNT(routes); i++) {
        const size_t size = strcspn(routes[i].path, "*");
        if (!strncmp(path, routes[i].path, size) && (routes[i].path[size] || !path[size])) return &routes[i];
    }
    return NULL;
}

static bool is_method(const tk_exchange *exchange, const char *method)
{
    return !strcmp(exchange->method, method) || (!strcmp(method, "GET") && !strcmp(exchange->method, "HEAD"));
}

static void check_sender(const tk_access *access, tk_exchange *exchange)
{
    const char *host = tk_exchange_header(exchange, "Host"), *origin = tk_exchange_header(exchange, "Origin");
    if (!tk_access_allows_host(access, host)) {
        tk_fault_set(&exchange->fault, 403, "host_not_allowed", NULL,
                     "the host \"%.200s\" is not allowed; name it in --allow-host", host);
    } else if (!tk_access_allows_origin(access, origin, host)) {
        tk_fault_set(&exchange->fault, 403, "origin_not_allowed", NULL,
                     "the origin \"%.200s\" is not allowed; name it in --allow-origin", origin);
    } else if (origin) {
        tk_exchange_add_header(exchange, "Access-Control-Allow-Origin", origin);
        tk_exchange_add_header(exchange, "Access-Control-Expose-Headers", "Retry-After, X-Troika-Backend");
        tk_exchange_add_header(exchange, "Vary", "Origin");
    }
}

static void admit(void *context, tk_exchange *exchange)
{
    const tk_site *site = context;
    const route *found = exchange->route = find_route(exchange->path);
    tk_exchange_add_header(exchange, TK_BACKEND_HEADER, site->service.backend);
    const char *via = tk_exchange_header(exchange, TK_VIA_HEADER);
    if (via && strstr(via, site->service.fleet->id))
        tk_fault_set(&exchange->fault, TK_HTTP_LOOP, "loop_detected", NULL, "this request has been here before");
    check_sender(&site->access, exchange);
    if (tk_faulted(&exchange->fault) || is_method(exchange, "OPTIONS")) return; /* a preflight carries no key */

    const bool let_in = (found && found->open) ||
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
    tk_exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST");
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

static void call_endpoint(const tk_service *service, tk_endpoint *endpoint, const json_t *body, tk_exchange *exchange)
{
    json_t *reply = endpoint(service, &(tk_fields){.object = body, .fault = &exchange->fault});
    if (tk_faulted(&exchange->fault))
        json_decref(reply);
    else
        tk_exchange_reply_json(exchange, reply);
}

static void dispatch(const tk_service *service, tk_exchange *exchange)
{
    const route *found = exchange->route;
    json_t *body = is_method(exchange, "POST") ? parse_body(exchange) : NULL;
    if (!tk_faulted(&exchange->fault)) {
        if (is_method(exchange, "OPTIONS"))
            send_preflight(exchange);
        else if (found->api)
            tk_respond(service, found->api, body, exchange);
        else if (found->endpoint)
            call_endpoint(service, found->endpoint, body, exchange);
        else
            found->raw(service, exchange);
    }
    json_decref(body);
}

static bool is_under(const tk_exchange *exchange, const char *prefix)
{
    return !strncmp(exchange->path, prefix, strlen(prefix));
}

/* Not a column of the table, since a path that is not there needs its API's shape too. */
static json_t *describe_fault(const tk_exchange *exchange)
{
    if (is_under(exchange, "/api/")) return tk_ollama_error(&exchange->fault);
    if (is_under(exchange, "/v1/messages") || tk_exchange_header(exchange, "Anthropic-Version"))
        return tk_anthropic_error(&exchange->fault);
    return tk_fault_to_json(&exchange->fault);
}

static void answer(void *context, tk_exchange *exchange)
{
    const tk_site *site = context;
    if (!tk_faulted(&exchange->fault)) dispatch(&site->service, exchange);
    if (tk_faulted(&exchange->fault)) tk_exchange_reply_fault(exchange, describe_fault(exchange));
}

/* Only completions and failures are logged: health checks would drown them. Messages may quote a prompt, so of a
 * failure only the code is given, unless it is the server's own. */
static void log_exchange(const tk_log *log, const tk_exchange *exchange)
{
    const route *found = exchange->route;
    if (!exchange->state && !tk_faulted(&exchange->fault)) return;
    tk_buffer line = {0};
    tk_buffer_printf(&line, "%s: ", found ? found->path : "(unknown path)");
    if (tk_faulted(&exchange->fault))
        tk_buffer_printf(&line, "%d %s", exchange->fault.http_status, exchange->fault.code);
    else if (exchange->http_status)
        tk_buffer_printf(&line, "%d", exchange->http_status);
    else
        tk_buffer_append_text(&line, "no reply");
    if (exchange->fault.http_status == 500) tk_buffer_printf(&line, " (%s)", exchange->fault.error.message);
    tk_respond_describe(exchange, &line);
    tk_buffer_printf(&line, ", %.0f ms", (double)(tk_now_ns() - exchange->start_ns) / 1e6);
    tk_log_line(log, tk_buffer_text(&line));
    tk_buffer_free(&line);
}

static void end(void *context, tk_exchange *exchange)
{
    const tk_site *site = context;
    log_exchange(&site->log, exchange);
    tk_respond_end(exchange);
}

tk_handlers tk_site_handlers(tk_site *site)
{
    return (tk_handlers){.context = site, .admit = admit, .answer = answer, .end = end};
}
