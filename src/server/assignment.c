#include "server/assignment.h"

#include <stdlib.h>
#include <string.h>

#include "file/json_value.h"
#include "server/values.h"
#include "service/route/estimate.h"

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

/* Whether the reply is promised a form, which takes a hand in the sampling. A free choice of tools does not. */
static bool needs_steering(const tk_api_request *request)
{
    const tk_turn_request *chat = &request->chat;
    const json_t *format = json_object_get(chat->response_format, "type");
    if (request->schema || chat->reasoning_budget > 0 || (format && !tk_value_says(format, "text"))) return true;
    if (json_array_size(chat->tools) == 0 || tk_value_says(chat->tool_choice, "none")) return false;
    for (size_t i = 0; i < json_array_size(chat->tools); i++)
        if (json_is_true(json_object_get(json_object_get(json_array_get(chat->tools, i), "function"), "strict")))
            return true;
    return chat->single_call || json_is_object(chat->tool_choice) || tk_value_says(chat->tool_choice, "required");
}

/* What the request needs and the back end lacks, or NULL. */
static const char *find_lack(const tk_backend_spec *spec, const tk_api *api, const tk_completion *completion)
{
    const tk_api_request *request = &completion->request;
    if (tk_backend_is_local(spec)) return NULL;
    if (tk_backend_is_rkllm(spec))
        return needs_steering(request)
                   ? "schemas, forced or strict tool calls, or budgets for reasoning"
                   : tk_rkllm_find_lack(completion->service->fleet->options.rkllm, &request->generation);
    if (!api->upstream_path && request->generation.logprobs) return "log-probabilities in this API";
    if (spec->kind->llama_api || request->chat.messages) return NULL;
    if (api->upstream_path && !strcmp(api->upstream_path, "/completion")) return "/completion";
    return !request->prompt_text ? "prompts of token ids" : request->schema ? "schemas without a chat" : NULL;
}

static void allow(tk_assignment *assignment, const tk_api *api, const tk_fields *body, tk_exchange *exchange)
{
    const tk_backend_specs *backends = backends_of(assignment);
    const tk_backend_set wanted = read_wanted(backends, body, exchange);
    const long min_tier = read_min_tier(body, exchange);
    const char *lack = NULL, *lacking = NULL;
    for (int b = 0; b < backends->count; b++) {
        const tk_backend_spec *spec = &backends->items[b];
        if (!(wanted >> b & 1) || spec->tier < min_tier) continue;
        lack = find_lack(spec, api, assignment->completion);
        lacking = spec->name;
        if (!lack) assignment->query.allowed |= 1U << b;
        if (tk_backend_is_http(spec) && api->upstream_path) assignment->verbatim |= 1U << b;
    }
    if (!lacking)
        tk_fault_set(&exchange->fault, 400, "no_backend", NULL, "no back end that may serve this has tier %ld or above",
                     min_tier);
    else if (!assignment->query.allowed)
        tk_fault_set(&exchange->fault, 400, "no_backend", NULL, "no back end can serve this: %s has no %s", lacking,
                     lack);
}

static bool may_go_upstream(const tk_assignment *assignment)
{
    const tk_backend_specs *backends = backends_of(assignment);
    for (int b = 0; b < backends->count; b++)
        if (assignment->query.allowed >> b & 1 && tk_backend_is_http(&backends->items[b])) return true;
    return false;
}

/* An upstream tokenizes for itself, so a long text that may go to one is only sampled. */
static void describe_prompt(tk_assignment *assignment, tk_fault *fault)
{
    tk_completion *completion = assignment->completion;
    const tk_buffer *text = &completion->turn.prompt.text;
    const tk_tokens *tokens = &completion->request.prompt;
    int n_tokens = 0;
    if (text->size > TK_ESTIMATE_BYTES && may_go_upstream(assignment)) {
        tk_error err;
        tk_fault_check(fault, tk_estimate_tokens(assignment->service->tokenizer, text, &n_tokens, &err), &err, NULL);
    } else {
        tk_completion_tokenize(completion, fault);
        n_tokens = (int)tokens->count;
    }
    assignment->query.prompt =
        text->size > 0 ? (tk_route_prompt){text->data, text->size, .n_tokens = n_tokens}
                       : (tk_route_prompt){tokens->ids, tokens->count * sizeof *tokens->ids, .n_tokens = n_tokens};
    if (n_tokens == 0) tk_fault_set(fault, 400, "invalid_value", NULL, "the prompt is empty");
}

void tk_assignment_init(tk_assignment *assignment, tk_completion *completion, const tk_api *api, json_t *body,
                        tk_exchange *exchange)
{
    const tk_api_request *request = &completion->request;
    *assignment = (tk_assignment){.service = completion->service, .completion = completion};
    assignment->query = (tk_query){
        .max_output = request->generation.max_tokens,
        .exact_output = request->generation.ignore_eos && request->generation.n_stops == 0,
        .no_cache = request->no_cache,
    };
    allow(assignment, api, &(tk_fields){.object = body, .fault = &exchange->fault}, exchange);
    if (!tk_faulted(&exchange->fault)) describe_prompt(assignment, &exchange->fault);
    json_object_del(body, BACKEND_FIELD);
    json_object_del(body, TIER_FIELD);
}

bool tk_assignment_next(tk_assignment *assignment, tk_exchange *exchange)
{
    /* A refusal tells the client what to change, so it is kept in place of any later failure. */
    const bool refused = tk_faulted(&assignment->failure) && assignment->failure.http_status < 500;
    if (!refused) assignment->failure = exchange->fault;
    exchange->fault = (tk_fault){0};
    if (assignment->backend && tk_assignment_has_more(assignment))
        tk_completion_restart(assignment->completion, &exchange->fault);
    if (tk_faulted(&exchange->fault)) return false;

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

bool tk_assignment_is_verbatim(const tk_assignment *assignment)
{
    return assignment->verbatim >> assignment->ticket.backend & 1;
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

void tk_assignment_fail(tk_assignment *assignment, tk_outcome outcome, const char *reason, const char *detail,
                        tk_fault *fault)
{
    tk_error line;
    tk_fail(&line, TK_IO, "back end %s failed: %s", assignment->backend->name, reason);
    tk_log_line(&assignment->service->fleet->options.log, line.message);
    tk_fault_set(fault, 502, "upstream_failed", NULL, "%s%s%.400s", line.message, detail ? ": " : "",
                 detail ? detail : "");
    tk_assignment_finish(assignment, outcome, NULL);
}

bool tk_assignment_is_cancelled(const tk_assignment *assignment, tk_fault *fault)
{
    if (!atomic_load(&assignment->service->fleet->cancelled)) return false;
    tk_fault_shutdown(fault);
    return true;
}
