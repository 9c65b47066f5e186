#include "server/respond.h"

#include "base/clock.h"
#include "server/delegate.h"
#include "server/request/agents.h"

/* How often a silent job looks whether its client is still there. Shorter than a real model's micro-batch. */
enum { WATCH_MS = 25 };

typedef struct {
    const tk_api *api;
    json_t *body;
    tk_completion *completion;
    int n_streamed; /* of its tokens */
    tk_assignment assignment;
    tk_relay relay;
    tk_delegate delegate;
} response;

static void report_to_router(response *self)
{
    if (self->completion->n_tokens > 0) tk_assignment_first_token(&self->assignment);
    const tk_reply *reply = self->completion->reply;
    if (!reply) return;
    const tk_report report = {
        .prompt_tokens = reply->prompt_tokens,
        .cached_tokens = reply->cached_tokens,
        .output_tokens = reply->n_tokens,
        .finished = true,
        .cut = reply->finish == TK_FINISH_MAX_TOKENS || reply->finish == TK_FINISH_CONTEXT_FULL,
    };
    tk_assignment_finish(&self->assignment, TK_SERVED, &report);
}

/* False if the completion cannot go on. */
static bool advance(tk_exchange *exchange, int timeout_ms)
{
    response *self = exchange->state;
    if (tk_exchange_client_left(exchange)) return false;
    if (tk_backend_is_local(self->assignment.backend))
        tk_completion_advance(self->completion, timeout_ms, &exchange->fault);
    else
        tk_delegate_advance(&self->delegate, timeout_ms, exchange);
    report_to_router(self);
    return !tk_faulted(&exchange->fault);
}

static bool stream_next(tk_exchange *exchange, tk_buffer *out)
{
    response *self = exchange->state;
    tk_completion *completion = self->completion;
    const double silence_ms = 1e3 * completion->service->keep_alive_s;
    const int64_t start_ns = tk_now_ns();
    while (out->size == 0 && !out->failed) {
        const bool waiting = completion->n_tokens == self->n_streamed && !completion->reply;
        if (waiting && !advance(exchange, silence_ms > 0 && silence_ms < WATCH_MS ? (int)silence_ms + 1 : WATCH_MS)) {
            if (tk_faulted(&exchange->fault)) self->api->fail(completion, &exchange->fault, out);
            return false;
        }
        if (completion->n_tokens > self->n_streamed || completion->reply) {
            self->n_streamed = completion->n_tokens;
            self->api->stream(completion, out);
            tk_completion_clear(completion);
        }
        if (out->size == 0 && silence_ms > 0 && (double)(tk_now_ns() - start_ns) / 1e6 >= silence_ms)
            self->api->keep_alive(completion, out);
    }
    return !completion->reply;
}

static void reply_whole(tk_exchange *exchange)
{
    const response *self = exchange->state;
    while (!self->completion->reply)
        if (!advance(exchange, WATCH_MS)) return;
    tk_exchange_reply_json(exchange, self->api->whole(self->completion));
}

/* While another back end could take over, the headers wait for the first token or the first keep-alive. */
static void reply_stream(tk_exchange *exchange)
{
    response *self = exchange->state;
    const tk_completion *completion = self->completion;
    const double silence_ms = 1e3 * completion->service->keep_alive_s;
    while (tk_assignment_has_more(&self->assignment) && completion->n_tokens == 0 && !completion->reply &&
           (silence_ms <= 0 || (double)(tk_now_ns() - exchange->start_ns) / 1e6 < silence_ms))
        if (!advance(exchange, WATCH_MS)) return;
    tk_exchange_reply_stream(exchange, self->api->stream_type, stream_next);
}

static bool relay_next(tk_exchange *exchange, tk_buffer *out)
{
    return tk_relay_next(&((response *)exchange->state)->relay, exchange, out);
}

static void try_backend(tk_exchange *exchange)
{
    response *self = exchange->state;
    const bool stream = self->completion->request.stream;
    if (tk_assignment_is_verbatim(&self->assignment)) {
        if (tk_relay_start(&self->relay, &self->assignment, self->api, self->body, stream, exchange))
            tk_exchange_reply_stream(exchange, "text/event-stream", relay_next);
        return;
    }
    if (tk_backend_is_local(self->assignment.backend))
        tk_completion_start(self->completion, tk_backend_policy_to_set(self->assignment.backend), &exchange->fault);
    else
        tk_delegate_start(&self->delegate, &self->assignment, exchange);
    if (tk_faulted(&exchange->fault)) return;
    if (stream)
        reply_stream(exchange);
    else
        reply_whole(exchange);
}

static void leave_backend(response *self)
{
    tk_assignment_finish(&self->assignment, TK_ABANDONED, NULL);
    tk_relay_end(&self->relay);
    tk_delegate_end(&self->delegate);
}

int tk_count_prompt_tokens(const tk_service *service, const tk_api *api, const tk_fields *body)
{
    tk_completion *completion = tk_completion_create(service);
    if (!completion) {
        tk_fault_memory(body->fault);
        return 0;
    }
    api->read(service, body, &completion->request);
    if (!tk_faulted(body->fault)) tk_completion_prepare(completion, body->fault);
    if (!tk_faulted(body->fault)) tk_completion_tokenize(completion, body->fault);
    const int count = (int)completion->request.prompt.count;
    tk_completion_destroy(completion);
    return count;
}

void tk_respond(const tk_service *service, const tk_api *api, json_t *body, tk_exchange *exchange)
{
    response *self = exchange->state = tk_malloc(sizeof *self);
    if (self) *self = (response){.api = api, .body = json_incref(body), .completion = tk_completion_create(service)};
    if (!self || !self->completion) {
        tk_fault_memory(&exchange->fault);
        return;
    }
    tk_api_request *request = &self->completion->request;
    request->cache_salt = exchange->cache_salt;
    api->read(service, &(tk_fields){.object = body, .fault = &exchange->fault}, request);
    if (!tk_faulted(&exchange->fault)) tk_completion_prepare(self->completion, &exchange->fault);
    if (!tk_faulted(&exchange->fault)) tk_assignment_init(&self->assignment, self->completion, api, body, exchange);
    if (tk_faulted(&exchange->fault)) return;
    while (tk_assignment_next(&self->assignment, exchange)) {
        try_backend(exchange);
        if (!tk_faulted(&exchange->fault)) return;
        if (exchange->fault.http_status == 500) tk_assignment_finish(&self->assignment, TK_FAILED, NULL);
        leave_backend(self);
    }
}

void tk_respond_describe(const tk_exchange *exchange, tk_buffer *out)
{
    const response *self = exchange->state;
    if (!self || tk_faulted(&exchange->fault)) return;
    const tk_completion *completion = self->completion;
    const tk_reply *reply = completion->reply;
    const tk_backend_spec *backend = self->assignment.backend;
    if (completion->service->fleet->options.routing.backends->count > 1)
        tk_buffer_printf(out, " from %s", backend->name);
    if (tk_assignment_is_verbatim(&self->assignment))
        tk_buffer_printf(out, ", prompt %d tokens, %s", self->assignment.ticket.expected.prompt,
                         self->relay.complete ? "relayed" : "cancelled");
    else if (reply)
        tk_buffer_printf(out, ", prompt %d tokens (%d cached), reply %d (%s), first token %.0f ms",
                         reply->prompt_tokens, reply->cached_tokens, reply->n_tokens,
                         tk_completion_finish_reason(completion), reply->first_token_ms);
    else
        tk_buffer_printf(out, ", prompt %d tokens, cancelled after %d", completion->prompt_tokens,
                         completion->n_tokens);
    tk_describe_skipped_tools(&completion->request, out);
}

void tk_respond_end(tk_exchange *exchange)
{
    response *self = exchange->state;
    if (!self) return;
    leave_backend(self);
    tk_completion_destroy(self->completion);
    json_decref(self->body);
    tk_free(self);
    exchange->state = NULL;
}
