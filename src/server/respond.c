#include "server/respond.h"

#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

#include "base/clock.h"
#include "server/prompt_list.h"
#include "server/request/agents.h"
#include "server/request/images.h"
#include "server/values.h"
#include "service/backend/upstream/call.h"
#include "service/backend/upstream/wire.h"
#include "service/route/dispatch.h"

#define TIER_HEADER "X-Troika-Min-Tier"
#define BACKEND_FIELD "troika_backend"
#define TIER_FIELD "troika_min_tier"

/* How often a silent job looks whether its client is still there. Shorter than a real model's micro-batch. */
enum { WATCH_MS = 25 };

typedef struct {
    const tk_text_endpoint *endpoint;
    json_t *body;
    tk_completion *completion;
    tk_dispatch *dispatch;
    int n_streamed; /* of the attempt's events */
    json_t *merged; /* for a list of prompts: the replies so far */
} response;

/* ---- Reading the request */

static void check_prompt(const tk_completion *completion, tk_status status, const tk_error *err, tk_fault *fault)
{
    tk_fault_check(fault, status, err, completion->request.chat.messages ? "messages" : "prompt");
}

static void check_rendering(const tk_completion *completion, tk_status status, const tk_error *err, tk_fault *fault)
{
    const bool is_chat = completion->request.chat.messages != NULL;
    if (is_chat && !completion->served->chat_template)
        tk_fault_set(fault, 400, "no_chat_template", NULL,
                     "the model has no chat template: use /v1/completions, or serve it with --chat-template-file");
    tk_fault_check(fault, status, err, is_chat ? NULL : "json_schema");
}

int tk_render_prompt(const tk_served_model *served, const tk_text_endpoint *endpoint, const tk_fields *body,
                     json_t **text)
{
    tk_completion *completion = tk_completion_create(served);
    if (!completion) {
        tk_fault_memory(body->fault);
        return 0;
    }
    endpoint->read(served, body, &completion->request);
    tk_apply_preset(served, &completion->request, body->fault);
    tk_resolve_images(served, &completion->request, body->fault);
    const tk_reply_request request = tk_completion_request(completion);
    tk_reply_stream *stream = NULL;
    const tk_tokens *prompt = &(tk_tokens){0};
    tk_error err;
    if (!tk_faulted(body->fault))
        check_rendering(completion, tk_reply_stream_create(served->dialect, served->tokenizer, &request, &stream, &err),
                        &err, body->fault);
    if (!tk_faulted(body->fault))
        check_prompt(completion, tk_reply_stream_prompt(stream, &prompt, &err), &err, body->fault);
    const int count = (int)prompt->count;
    const tk_buffer *rendered = tk_faulted(body->fault) ? NULL : tk_reply_stream_prompt_text(stream);
    if (text && rendered) *text = tk_repaired_value(tk_buffer_text(rendered), rendered->size);
    tk_reply_stream_destroy(stream);
    tk_completion_destroy(completion);
    return count;
}

int tk_count_prompt_tokens(const tk_served_model *served, const tk_text_endpoint *endpoint, const tk_fields *body)
{
    return tk_render_prompt(served, endpoint, body, NULL);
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

/* A router in front of this server has one key for all its clients, and tells them apart by a salt. It also turns the
 * cache off, for the sake of servers that do not know the field. */
static void read_cache_salt(const tk_fields *body, tk_prefix_id key_salt, tk_api_request *request)
{
    const char *text = tk_field_word(body, TK_CACHE_SALT_FIELD);
    request->cache_salt = key_salt;
    if (!text) return;
    const XXH128_hash_t parts[] = {{key_salt.words[0], key_salt.words[1]}, XXH3_128bits(text, strlen(text))};
    const XXH128_hash_t salt = XXH3_128bits(parts, sizeof parts);
    request->cache_salt = (tk_prefix_id){{salt.low64, salt.high64}};
    request->no_cache = false;
}

static void open_dispatch(response *self, const tk_fields *body, tk_exchange *exchange)
{
    const tk_completion *completion = self->completion;
    tk_fleet *fleet = completion->served->fleet;
    const tk_backend_request request = {
        .reply = tk_completion_request(completion),
        .is_streamed = completion->request.stream,
        .is_seeded = completion->request.is_seeded,
        .via = tk_exchange_header(exchange, TK_VIA_HEADER),
        .path = completion->served->preset.fields ? NULL : self->endpoint->upstream_path, /* the body lacks a preset */
        .body = self->body,
    };
    tk_error err;
    check_rendering(completion, tk_dispatch_create(fleet, &request, &self->dispatch, &err), &err, body->fault);
    const tk_backend_set wanted = read_wanted(fleet->options.routing.backends, body, exchange);
    const long min_tier = read_min_tier(body, exchange);
    if (tk_faulted(body->fault)) return;
    const tk_status status = tk_dispatch_allow(self->dispatch, wanted, min_tier, &err);
    if (status == TK_NOT_FOUND) tk_fault_set(body->fault, 400, "no_backend", NULL, "%s", err.message);
    check_prompt(completion, status, &err, body->fault);
    json_object_del(self->body, BACKEND_FIELD);
    json_object_del(self->body, TIER_FIELD);
}

/* ---- One back end's attempt */

/* Returns whether it is going well. */
static bool check_attempt(const response *self, tk_status status, const tk_error *err, tk_fault *fault)
{
    const tk_backend_spec *backend = self->dispatch->backend;
    const bool is_refusal = status == TK_INVALID || status == TK_UNSUPPORTED || status == TK_CONTEXT_FULL;
    if (status == TK_IO && !tk_backend_is_local(backend))
        tk_fault_set(fault, 502, "upstream_failed", NULL, "%s", err->message);
    else if (status == TK_BUSY && tk_backend_is_remote(backend))
        tk_fault_set(fault, 503, "upstream_busy", NULL, "back end %s is busy", backend->name);
    else if (is_refusal && tk_backend_is_remote(backend))
        tk_fault_set(fault, 400, status == TK_CONTEXT_FULL ? "context_length_exceeded" : "upstream_refused", NULL,
                     "back end %s refused the request: %s", backend->name, err->message);
    else if (status == TK_CONTEXT_FULL)
        check_prompt(self->completion, status, err, fault);
    else
        tk_fault_check(fault, status, err, NULL);
    tk_completion_check(self->completion, fault);
    return !tk_faulted(fault);
}

/* False if the reply cannot go on. */
static bool advance(tk_exchange *exchange, int timeout_ms)
{
    response *self = exchange->state;
    if (tk_exchange_client_left(exchange)) return false;
    const tk_reply_listener listener = tk_completion_listener(self->completion);
    tk_error err;
    return check_attempt(self, tk_dispatch_read(self->dispatch, timeout_ms, &listener, &err), &err, &exchange->fault);
}

static bool has_news(const response *self)
{
    return self->dispatch->n_events > self->n_streamed || self->dispatch->attempt.relayed.size > 0;
}

static void write_news(response *self, tk_buffer *out)
{
    tk_attempt *attempt = &self->dispatch->attempt;
    if (attempt->is_relayed) {
        tk_buffer_append(out, attempt->relayed.data, attempt->relayed.size);
        tk_buffer_truncate(&attempt->relayed, 0);
    } else {
        self->n_streamed = self->dispatch->n_events;
        self->endpoint->stream(self->completion, out);
        tk_completion_clear(self->completion);
    }
}

static bool needs_keep_alive(const response *self, int64_t silent_since_ns)
{
    const float interval_s = self->completion->served->rules.ping_interval_s;
    return interval_s > 0 && (double)(tk_now_ns() - silent_since_ns) / 1e9 >= interval_s;
}

static bool stream_next(tk_exchange *exchange, tk_buffer *out)
{
    response *self = exchange->state;
    const tk_attempt *attempt = &self->dispatch->attempt;
    const double interval_ms = 1e3 * self->completion->served->rules.ping_interval_s;
    const int timeout_ms = interval_ms > 0 && interval_ms < WATCH_MS ? (int)interval_ms + 1 : WATCH_MS;
    for (const int64_t start_ns = tk_now_ns(); out->size == 0 && !out->failed;) {
        const bool goes_on = has_news(self) || attempt->has_ended || advance(exchange, timeout_ms);
        if (has_news(self) && (goes_on || !attempt->has_ended)) write_news(self, out);
        if (tk_faulted(&exchange->fault)) self->endpoint->fail(self->completion, &exchange->fault, out);
        if (!goes_on || attempt->has_ended) return false;
        if (out->size == 0 && needs_keep_alive(self, start_ns)) self->endpoint->keep_alive(self->completion, out);
    }
    return true;
}

/* Once the headers have gone, no other back end can take over, and a failure has no status of its own. So they wait for
 * something to send, or until a keep-alive is due. An upstream has first to show that it took the request. */
static bool holds_headers(const response *self, const tk_exchange *exchange)
{
    const tk_dispatch *dispatch = self->dispatch;
    const bool is_remote = tk_backend_is_remote(dispatch->backend);
    if (has_news(self) || dispatch->attempt.has_ended) return false;
    if (is_remote && dispatch->attempt.n_outputs == 0) return true;
    return (is_remote || tk_dispatch_has_next(dispatch)) && !needs_keep_alive(self, exchange->start_ns);
}

/* Replies, sets the fault, or finds that the client has left. */
static void try_backend(tk_exchange *exchange)
{
    response *self = exchange->state;
    tk_completion *completion = self->completion;
    const tk_attempt *attempt = &self->dispatch->attempt;
    tk_error err;
    tk_exchange_add_header(exchange, TK_BACKEND_HEADER, self->dispatch->backend->name);
    if (!check_attempt(self, tk_dispatch_start(self->dispatch, &err), &err, &exchange->fault)) return;
    completion->prompt_tokens = attempt->prompt_tokens;
    completion->prompt = attempt->prompt;
    while (completion->request.stream ? holds_headers(self, exchange) : !attempt->has_ended)
        if (!advance(exchange, WATCH_MS)) return;
    if (completion->request.stream)
        tk_exchange_reply_stream(exchange, self->endpoint->stream_type, stream_next);
    else if (self->merged)
        self->merged = tk_prompt_list_merge(
            self->merged, attempt->is_relayed ? tk_parsed_value(attempt->relayed.data, attempt->relayed.size)
                                              : self->endpoint->whole(completion));
    else if (attempt->is_relayed)
        tk_exchange_reply(exchange, 200, "application/json", attempt->relayed.data, attempt->relayed.size);
    else
        tk_exchange_reply_json(exchange, self->endpoint->whole(completion));
}

/* ---- The exchange */

static void try_each_backend(tk_exchange *exchange)
{
    response *self = exchange->state;
    tk_fault kept = {0};
    while (tk_dispatch_next(self->dispatch)) {
        try_backend(exchange);
        if (!tk_faulted(&exchange->fault)) return;
        /* A refusal tells the client what to change, so it is kept in place of any later failure. */
        if (!tk_faulted(&kept) || kept.http_status >= 500) kept = exchange->fault;
        exchange->fault = (tk_fault){0};
        tk_completion_reset(self->completion);
    }
    exchange->fault = kept;
    tk_fault_set(&exchange->fault, 502, "no_backend", NULL, "the only back end for this is this server itself");
}

static void close_request(response *self)
{
    tk_dispatch_destroy(self->dispatch);
    tk_completion_destroy(self->completion);
    json_decref(self->body);
    *self = (response){.endpoint = self->endpoint, .merged = self->merged};
}

/* Takes over the body, which is NULL if memory has run out. */
static void answer(const tk_served_model *served, json_t *body, tk_exchange *exchange)
{
    response *self = exchange->state;
    self->body = body;
    self->completion = tk_completion_create(served);
    if (!body || !self->completion) {
        tk_fault_memory(&exchange->fault);
        return;
    }
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    self->endpoint->read(served, &fields, &self->completion->request);
    tk_apply_preset(served, &self->completion->request, &exchange->fault);
    tk_resolve_images(served, &self->completion->request, &exchange->fault);
    self->completion->load_ms = (double)exchange->load_ns / 1e6;
    read_cache_salt(&fields, exchange->cache_salt, &self->completion->request);
    if (!tk_faulted(&exchange->fault)) open_dispatch(self, &fields, exchange);
    if (!tk_faulted(&exchange->fault)) try_each_backend(exchange);
}

/* One after another, so that a long list does not fill the queue. */
static void answer_each(const tk_served_model *served, json_t *body, json_t *prompts, tk_exchange *exchange)
{
    response *self = exchange->state;
    self->merged = json_object();
    for (size_t i = 0; i < json_array_size(prompts) && self->merged; i++) {
        close_request(self);
        answer(served, tk_with(json_copy(body), "prompt", json_incref(json_array_get(prompts, i))), exchange);
        if (tk_faulted(&exchange->fault) || !self->dispatch || !self->dispatch->attempt.has_ended) return;
    }
    tk_exchange_reply_json(exchange, json_incref(self->merged));
}

static void release_response(void *state)
{
    response *self = state;
    close_request(self);
    json_decref(self->merged);
    tk_free(self);
}

void tk_respond(const tk_served_model *served, const tk_text_endpoint *endpoint, json_t *body, tk_exchange *exchange)
{
    response *self = exchange->state = tk_malloc(sizeof *self);
    if (!self) {
        tk_fault_memory(&exchange->fault);
        return;
    }
    *self = (response){.endpoint = endpoint};
    exchange->release_state = release_response;
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    json_t *prompts = endpoint->takes_prompt_lists ? tk_prompt_list_read(&fields) : NULL;
    if (!prompts)
        answer(served, json_incref(body), exchange);
    else if (!tk_faulted(&exchange->fault))
        answer_each(served, body, prompts, exchange);
}

void tk_respond_describe(const tk_exchange *exchange, tk_buffer *out)
{
    const response *self = exchange->state;
    if (!self || tk_faulted(&exchange->fault)) return;
    const tk_completion *completion = self->completion;
    const tk_reply *reply = completion->reply;
    const tk_attempt *attempt = &self->dispatch->attempt;
    if (completion->served->fleet->options.routing.backends->count > 1)
        tk_buffer_printf(out, " from %s", self->dispatch->backend->name);
    if (attempt->is_relayed)
        tk_buffer_printf(out, ", prompt %d tokens, %s", attempt->prompt_tokens,
                         attempt->has_ended ? "relayed" : "cancelled");
    else if (reply)
        tk_buffer_printf(out, ", prompt %d tokens (%d cached), reply %d (%s), first token %.0f ms",
                         reply->prompt_tokens, reply->cached_tokens, reply->n_tokens,
                         tk_completion_finish_reason(completion), reply->first_token_ms);
    else
        tk_buffer_printf(out, ", prompt %d tokens, cancelled after %d", completion->prompt_tokens, attempt->n_outputs);
    tk_describe_skipped_tools(&completion->request, out);
}

void tk_respond_end(tk_exchange *exchange)
{
    if (exchange->state) release_response(exchange->state);
    exchange->state = NULL;
}
