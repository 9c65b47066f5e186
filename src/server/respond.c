#include "server/respond.h"

#include "base/clock.h"
#include "server/values.h"

/* How often a silent job looks whether its client is still there. Shorter than a real model's micro-batch. */
enum { WATCH_MS = 25 };

typedef struct {
    const tk_api *api;
    json_t *body;
    tk_completion *completion;
} response;

/* False if the completion cannot go on. */
static bool advance(tk_exchange *exchange, int timeout_ms)
{
    const response *self = exchange->state;
    if (tk_exchange_client_left(exchange)) return false;
    tk_completion_advance(self->completion, timeout_ms, &exchange->fault);
    return !tk_faulted(&exchange->fault);
}

static bool stream_next(tk_exchange *exchange, tk_buffer *out)
{
    const response *self = exchange->state;
    tk_completion *completion = self->completion;
    const double silence_ms = 1e3 * completion->service->keep_alive_s;
    const int64_t start_ns = tk_now_ns();
    while (out->size == 0 && !out->failed) {
        const int n_tokens = completion->n_tokens;
        if (!advance(exchange, silence_ms > 0 && silence_ms < WATCH_MS ? (int)silence_ms + 1 : WATCH_MS)) {
            if (tk_faulted(&exchange->fault)) tk_write_event(out, tk_fault_to_json(&exchange->fault));
            return false;
        }
        if (completion->n_tokens > n_tokens || completion->reply) {
            self->api->stream(completion, out);
            tk_completion_clear(completion);
        }
        if (out->size == 0 && silence_ms > 0 && (double)(tk_now_ns() - start_ns) / 1e6 >= silence_ms)
            tk_buffer_append_text(out, ": keep-alive\n\n");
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

void tk_respond(const tk_service *service, const tk_api *api, json_t *body, tk_exchange *exchange)
{
    response *self = exchange->state = tk_malloc(sizeof *self);
    if (self) *self = (response){api, json_incref(body), tk_completion_create(service)};
    if (!self || !self->completion) {
        tk_fault_memory(&exchange->fault);
        return;
    }
    tk_api_request *request = &self->completion->request;
    api->read(service, &(tk_fields){.object = body, .fault = &exchange->fault}, request);
    if (!tk_faulted(&exchange->fault)) tk_completion_start(self->completion, &exchange->fault);
    if (tk_faulted(&exchange->fault)) return;
    if (request->stream)
        tk_exchange_reply_stream(exchange, "text/event-stream", stream_next);
    else
        reply_whole(exchange);
}

void tk_respond_describe(const tk_exchange *exchange, tk_buffer *out)
{
    const response *self = exchange->state;
    if (!self || tk_faulted(&exchange->fault)) return;
    const tk_completion *completion = self->completion;
    const tk_reply *reply = completion->reply;
    if (reply)
        tk_buffer_printf(out, ", prompt %d tokens (%d cached), reply %d (%s), first token %.0f ms",
                         reply->prompt_tokens, reply->cached_tokens, reply->n_tokens,
                         tk_completion_finish_reason(completion), reply->first_token_ms);
    else
        tk_buffer_printf(out, ", prompt %d tokens, cancelled after %d", completion->prompt_tokens,
                         completion->n_tokens);
}

void tk_respond_end(tk_exchange *exchange)
{
    response *self = exchange->state;
    if (!self) return;
    tk_completion_destroy(self->completion);
    json_decref(self->body);
    tk_free(self);
    exchange->state = NULL;
}
