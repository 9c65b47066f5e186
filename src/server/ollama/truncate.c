#include "server/ollama/truncate.h"

#include <stdio.h>
#include <string.h>

#include "reply/trim.h"
#include "server/respond.h"
#include "server/values.h"

typedef struct {
    const tk_served_model *served;
    const tk_text_endpoint *endpoint;
    json_t *body;
    tk_fault *fault;
} chat;

/* A copy of the body with other messages, which it takes over. */
static json_t *body_with(const chat *self, json_t *messages)
{
    json_t *body = tk_with(json_copy(self->body), "messages", messages);
    if (!body) tk_fault_memory(self->fault);
    return body;
}

static int count_tokens(void *counter, json_t *messages)
{
    const chat *self = counter;
    json_t *body = body_with(self, json_incref(messages));
    const int count =
        tk_count_prompt_tokens(self->served, self->endpoint, &(tk_fields){.object = body, .fault = self->fault});
    json_decref(body);
    return tk_faulted(self->fault) ? -1 : count;
}

static json_t *trim(chat *self, const json_t *messages)
{
    const tk_fields options = {json_object_get(self->body, "options"), self->fault, "options"};
    const int context = tk_engine_describe(self->served->engine)->context;
    int max_tokens = 0;
    tk_field_int(&options, "num_predict", -2, &max_tokens);
    return tk_trim_chat(messages,
                        &(tk_trim_options){context, max_tokens ? max_tokens : -1, context / 8, count_tokens, self});
}

static void report_dropped(size_t n_messages, tk_exchange *exchange)
{
    char count[24];
    snprintf(count, sizeof count, "%zu", n_messages);
    tk_exchange_add_header(exchange, "X-Troika-Truncated", count);
    snprintf(exchange->note, sizeof exchange->note, "truncated: dropped the oldest %zu messages", n_messages);
}

static void respond_to(const chat *self, json_t *messages, tk_exchange *exchange)
{
    json_t *body = body_with(self, json_incref(messages));
    if (!tk_faulted(self->fault)) tk_respond(self->served, self->endpoint, body, exchange);
    json_decref(body);
}

static bool has_other_backends(const tk_served_model *served)
{
    const tk_backend_specs *backends = served->fleet->options.routing.backends;
    for (int b = 0; b < backends->count; b++)
        if (!tk_backend_is_local(&backends->items[b])) return true;
    return false;
}

void tk_ollama_respond_truncating(const tk_served_model *served, const tk_text_endpoint *endpoint, json_t *body,
                                  tk_exchange *exchange)
{
    tk_fault *fault = &exchange->fault;
    chat self = {served, endpoint, body, fault};
    json_t *messages = json_object_get(body, "messages");
    bool truncates = true;
    tk_field_bool(&(tk_fields){.object = body, .fault = fault}, "truncate", &truncates);

    /* Another back end may hold more than this machine does, so the whole chat is tried first. */
    tk_fault refusal = {0};
    if (!truncates || has_other_backends(served)) {
        respond_to(&self, messages, exchange);
        if (!truncates || !tk_faulted(fault) || strcmp(fault->code, "context_length_exceeded") != 0) return;
        tk_respond_end(exchange);
        refusal = *fault;
        *fault = (tk_fault){0};
    }
    json_t *kept = trim(&self, messages);
    const size_t n_dropped = kept ? json_array_size(messages) - json_array_size(kept) : 0;
    if (n_dropped > 0)
        report_dropped(n_dropped, exchange);
    else if (tk_faulted(&refusal))
        *fault = refusal;
    respond_to(&self, kept, exchange);
    json_decref(kept);
}
