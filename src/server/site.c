#include "server/site.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "server/request/fields.h"
#include "service/keep_alive.h"

static bool is_ollamas(const tk_exchange *exchange)
{
    return !strncmp(exchange->path, "/api/", strlen("/api/"));
}

const char *tk_site_model_name(const tk_site *site, const json_t *body, bool is_needed, tk_exchange *exchange)
{
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    const char *name = body ? tk_field_word(&fields, "model") : tk_exchange_query(exchange, "model");
    if ((!name || !*name) && is_ollamas(exchange)) name = tk_field_word(&fields, "name"); /* as older clients send it */
    if (name && *name) return name;
    if (is_needed && !tk_service_main_model(site->service))
        tk_field_refuse(&fields, "model", "is required, since this server offers several; GET /v1/models lists them");
    return NULL;
}

double tk_site_keep_alive(const json_t *body, tk_exchange *exchange)
{
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    const json_t *value = is_ollamas(exchange) ? tk_field(&fields, "keep_alive") : NULL;
    double seconds = NAN;
    if (json_is_number(value)) return json_number_value(value) < 0 ? INFINITY : json_number_value(value);
    if (value && !(json_is_string(value) && tk_keep_alive_parse(json_string_value(value), &seconds)))
        tk_field_refuse(&fields, "keep_alive", "must be seconds, or a duration such as \"1h30m\"");
    return seconds;
}

bool tk_site_check_model(tk_fault *fault, tk_status status, const tk_error *err)
{
    if (status == TK_NOT_FOUND) tk_fault_set(fault, 404, "model_not_found", "model", "%s", err->message);
    if (status == TK_UNSUPPORTED) tk_fault_set(fault, 400, "model_not_supported", "model", "%s", err->message);
    if (status == TK_INVALID || status == TK_LIMIT || status == TK_IO)
        tk_fault_set(fault, 500, "model_failed", NULL, "%s", err->message);
    return tk_fault_check(fault, status, err, NULL);
}

static bool has_left(void *exchange)
{
    return tk_exchange_client_left(exchange);
}

const tk_served_model *tk_site_use_model(const tk_site *site, const json_t *body, bool needs_text,
                                         tk_exchange *exchange)
{
    tk_model_request request = {.needs_text = needs_text, .has_left = has_left, .client = exchange};
    request.name = tk_site_model_name(site, body, true, exchange);
    request.keep_alive_s = tk_site_keep_alive(body, exchange);
    if (is_ollamas(exchange))
        request.context = json_number_value(json_object_get(json_object_get(body, "options"), "num_ctx"));
    if (tk_faulted(&exchange->fault)) return NULL;
    const int64_t start_ns = tk_now_ns();
    const tk_served_model *model;
    tk_error err;
    tk_site_check_model(&exchange->fault, tk_service_acquire(site->service, &request, &model, &err), &err);
    exchange->load_ns = tk_now_ns() - start_ns;
    exchange->model = model;
    return model;
}
