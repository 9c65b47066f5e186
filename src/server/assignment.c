#include "server/assignment.h"

#include <stdlib.h>

#define TIER_HEADER "X-Troika-Min-Tier"
#define BACKEND_FIELD "troika_backend"
#define TIER_FIELD "troika_min_tier"

static const tk_backend_specs *backends_of(const tk_assignment *assignment)
{
    return assignment->service->fleet->options.routing.backends;
}

static long read_min_tier(const tk_fields *body, tk_exchange *exchange)
{
    int in_field = 0;
    tk_field_int(body, TIER_FIELD, 0, &in_field);
    const char *text = tk_exchange_header(exchange, TIER_HEADER);
    if (!text) return in_field;
    char *end;
    const long tier = strtol(text, &end, 10);
    if (end == text || *end || tier < 0)
        tk_fault_set(body->fault, 400, "invalid_value", NULL, TIER_HEADER " must be a whole number from 0");
    return tier > in_field ? tier : in_field;
}

/* Every back end, or the one that the request forces. */
static tk_backend_set read_wanted(const tk_backend_specs *backends, const tk_fields *body, tk_exchange *exchange)
{
    const char *in_field = tk_field_word(body, BACKEND_FIELD), *name = tk_exchange_header(exchange, TK_BACKEND_HEADER);
    if (!name) name = in_field;
    if (!name) return (1U << backends->count) - 1;
    const int forced = tk_backend_specs_find(backends, name);
    if (forced >= 0) return 1U << forced;
    tk_fault_set(body->fault, 400, "unknown_backend", name == in_field ? BACKEND_FIELD : NULL,
                 "there is no back end \"%.80s\"; GET /route lists them", name);
    return 0;
}

void tk_assignment_init(tk_assignment *assignment, const tk_service *service, const tk_api *api, json_t *body,
                        const tk_api_request *request, tk_exchange *exchange)
{
    *assignment = (tk_assignment){.service = service};
    assignment->query = (tk_query){
        .tokens = request->prompt.ids,
        .n_tokens = (int)request->prompt.count,
        .max_output = request->generation.max_tokens,
        .exact_output = request->generation.ignore_eos && request->generation.n_stops == 0,
        .no_cache = request->no_cache,
    };
    const tk_backend_specs *backends = backends_of(assignment);
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    const tk_backend_set wanted = read_wanted(backends, &fields, exchange);
    const long min_tier = read_min_tier(&fields, exchange);
    const bool needs_llama_api = api == &tk_llama_completion || json_is_array(json_object_get(body, "prompt"));
    bool good_enough = false;
    for (int b = 0; b < backends->count; b++) {
        const tk_backend_spec *spec = &backends->items[b];
        if (!(wanted >> b & 1) || spec->tier < min_tier) continue;
        good_enough = true;
        if (spec->kind->llama_api || !needs_llama_api) assignment->query.allowed |= 1U << b;
    }
    if (!good_enough)
        tk_fault_set(&exchange->fault, 400, "no_backend", NULL, "no back end that may serve this has tier %ld or above",
                     min_tier);
    if (!assignment->query.allowed)
        tk_fault_set(&exchange->fault, 400, "no_backend", NULL,
                     "no back end that may serve this has /completion or takes a prompt of token ids");
    json_object_del(body, BACKEND_FIELD);
    json_object_del(body, TIER_FIELD);
}

bool tk_assignment_next(tk_assignment *assignment, tk_exchange *exchange)
{
    /* A refusal tells the client what to change, so it is kept in place of any later failure. */
    const bool refused = tk_faulted(&assignment->failure) && assignment->failure.http_status < 500;
    if (!refused) assignment->failure = exchange->fault;
    exchange->fault = (tk_fault){0};

    tk_router *router = assignment->service->fleet->router;
    assignment->assigned =
        tk_router_assign(router, &assignment->query, tk_fleet_now_ns(assignment->service->fleet), &assignment->ticket);
    if (!assignment->assigned) {
        exchange->fault = assignment->failure;
        tk_fault_set(&exchange->fault, 502, "no_backend", NULL, "the only back end for this is this server itself");
        return false;
    }
    const tk_backend_specs *backends = backends_of(assignment);
    assignment->backend = &backends->items[assignment->ticket.backend];
    assignment->saw_token = false;
    assignment->query.allowed &= ~(1U << assignment->ticket.backend);
    tk_exchange_add_header(exchange, TK_BACKEND_HEADER, assignment->backend->name);
    return true;
}

void tk_assignment_exclude_local(tk_assignment *assignment)
{
    const tk_backend_specs *backends = backends_of(assignment);
    for (int b = 0; b < backends->count; b++)
        if (tk_backend_is_local(&backends->items[b])) assignment->query.allowed &= ~(1U << b);
}

bool tk_assignment_has_more(const tk_assignment *assignment)
{
    return assignment->query.allowed != 0;
}

void tk_assignment_first_token(tk_assignment *assignment)
{
    if (!assignment->assigned || assignment->saw_token) return;
    assignment->saw_token = true;
    tk_router_first_token(assignment->service->fleet->router, &assignment->ticket,
                          tk_fleet_now_ns(assignment->service->fleet));
}

void tk_assignment_finish(tk_assignment *assignment, tk_outcome outcome, const tk_report *report)
{
    if (!assignment->assigned) return;
    assignment->assigned = false;
    tk_router_finish(assignment->service->fleet->router, &assignment->ticket, outcome, report,
                     tk_fleet_now_ns(assignment->service->fleet));
}
