/* What one server offers, and how an exchange comes by its model. Every connection's thread reads it. */
#ifndef TK_SITE_H
#define TK_SITE_H

#include "server/http/access.h"
#include "server/http/http.h"
#include "service/service.h"

typedef struct {
    tk_service *service;
    const tk_service_options *options;
    tk_access access;
    tk_log log; /* gets paths, statuses, counts, times and models' own names, and nothing else that a client wrote */
} tk_site;

/* The body's `model`, or without a body the query's. NULL if there is none, which is a fault if `is_needed` and the
 * server has no main model. */
const char *tk_site_model_name(const tk_site *site, const json_t *body, bool is_needed, tk_exchange *exchange);

/* The body's `keep_alive` in seconds; NAN if it has none, or the route is not Ollama's. */
double tk_site_keep_alive(const json_t *body, tk_exchange *exchange);

/* The model that the request names, loaded if need be, which the exchange holds until it ends. NULL sets the fault. */
const tk_served_model *tk_site_use_model(const tk_site *site, const json_t *body, bool needs_text,
                                         tk_exchange *exchange);

/* As tk_fault_check(), for a call that looks for a model by its name. */
bool tk_site_check_model(tk_fault *fault, tk_status status, const tk_error *err);

#endif
