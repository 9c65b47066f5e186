#include "server/relay.h"

#include <string.h>

#include "base/clock.h"
#include "server/values.h"

enum {
    WATCH_MS = 25,    /* how often to look whether the client is still there */
    LAST_BYTES_MS = 2 /* to wait for the end of a finished stream's body, which lets its connection be used again */
};

static void fail(tk_relay *relay, tk_exchange *exchange, tk_outcome outcome, const char *reason, const char *detail)
{
    tk_assignment_fail(relay->assignment, outcome, reason, detail, &exchange->fault);
}

static bool names_context(const json_t *reply)
{
    const json_t *error = json_object_get(reply, "error");
    const char *type = json_string_value(json_object_get(error, "type"));
    const char *code = json_string_value(json_object_get(error, "code"));
    return (type && !strcmp(type, "exceed_context_size_error")) || (code && !strcmp(code, "context_length_exceeded"));
}

/* An upstream that refuses this request, is busy, or has seen it before is sound. */
static void fail_by_status(tk_relay *relay, tk_exchange *exchange, const json_t *reply)
{
    const int status = relay->call->http_status;
    const char *message = tk_report_error(reply), *name = relay->assignment->backend->name;
    if (status == 400 || status == 413 || status == 422) {
        tk_fault_set(&exchange->fault, 400, names_context(reply) ? "context_length_exceeded" : "upstream_refused", NULL,
                     "back end %s refused the request: %.400s", name, message ? message : "it gave no reason");
        tk_assignment_finish(relay->assignment, TK_ABANDONED, NULL);
    } else if (status == 429 || status == 503) {
        tk_fault_set(&exchange->fault, 503, "upstream_busy", NULL, "back end %s is busy", name);
        tk_assignment_finish(relay->assignment, TK_ABANDONED, NULL);
    } else {
        tk_error reason;
        tk_fail(&reason, TK_IO, status == 200 ? "status %d without a completion" : "status %d", status);
        const bool about_key = status == 401 || status == 403; /* such a message may quote the upstream's key */
        fail(relay, exchange, status == TK_HTTP_LOOP ? TK_ABANDONED : TK_FAILED, reason.message,
             about_key ? NULL : message);
    }
}

static void take_reply(tk_relay *relay, const json_t *reply, tk_exchange *exchange)
{
    const tk_assignment *assignment = relay->assignment;
    tk_report_read(assignment->backend->kind, reply, assignment->ticket.expected.prompt, &relay->report);
    tk_error err;
    const tk_status status = relay->translation ? tk_translation_take(relay->translation, reply, &err) : TK_OK;
    if (status == TK_LIMIT)
        fail(relay, exchange, TK_ABANDONED, err.message, NULL);
    else
        tk_fault_check(&exchange->fault, status, &err, NULL);
}

static bool is_over(const tk_relay *relay, const tk_exchange *exchange)
{
    return relay->complete || tk_faulted(&exchange->fault);
}

static void complete(tk_relay *relay, tk_exchange *exchange)
{
    if (is_over(relay, exchange)) return;
    if (relay->report.output_tokens < 0 && relay->n_events > 0) relay->report.output_tokens = relay->n_events;
    relay->complete = true;
    tk_assignment_finish(relay->assignment, TK_SERVED, &relay->report);
    if (relay->translation && !tk_translation_finish(relay->translation, &relay->report))
        tk_fault_memory(&exchange->fault);
}

/* For a body that is not a stream, whether or not one was wanted. */
static void take_whole(tk_relay *relay, tk_exchange *exchange)
{
    const tk_buffer *received = &relay->call->received;
    json_t *reply = tk_parsed_value(tk_buffer_text(received), received->size);
    if (relay->stream || relay->call->http_status != 200 || !tk_report_is_completion(reply) || tk_report_error(reply)) {
        fail_by_status(relay, exchange, reply);
    } else {
        take_reply(relay, reply, exchange);
        complete(relay, exchange);
        if (!relay->translation) tk_exchange_reply(exchange, 200, "application/json", received->data, received->size);
    }
    json_decref(reply);
}

static const char *after_prefix(const char *text, const char *prefix)
{
    if (strncmp(text, prefix, strlen(prefix)) != 0) return NULL;
    return text + strlen(prefix) + (text[strlen(prefix)] == ' ');
}

static void take_data(tk_relay *relay, const char *data, size_t size_bytes, tk_exchange *exchange)
{
    if (after_prefix(data, "[DONE]")) {
        if (relay->n_events == 0) fail(relay, exchange, TK_FAILED, "its stream has no completion", NULL);
        complete(relay, exchange);
        return;
    }
    json_t *event = tk_parsed_value(data, size_bytes);
    const char *message = tk_report_error(event);
    if (message || !json_is_object(event)) {
        fail(relay, exchange, TK_FAILED, message ? "it sent an error" : "it sent an event that is not JSON", message);
    } else {
        relay->n_events += tk_report_is_completion(event);
        if (relay->n_events > 0) {
            tk_assignment_first_token(relay->assignment);
            take_reply(relay, event, exchange);
        }
        if (relay->report.finished && !relay->ends_with_done) complete(relay, exchange);
    }
    json_decref(event);
}

static bool is_other_field(const char *line)
{
    return *line == '\r' || *line == '\n' || after_prefix(line, ":") || after_prefix(line, "event:") ||
           after_prefix(line, "id:") || after_prefix(line, "retry:");
}

/* `event` ends with a line end. Anything with a line that no server-sent event has is not passed on. Nor is data that
 * comes before any completion, which would keep another back end from taking over. */
static void take_event(tk_relay *relay, const char *event, size_t size_bytes, tk_exchange *exchange)
{
    const char *line = event, *event_end = event + size_bytes;
    bool has_data = false;
    while (line < event_end && !is_over(relay, exchange)) {
        const char *end = memchr(line, '\n', (size_t)(event_end - line)), *data = after_prefix(line, "data:");
        has_data |= data != NULL;
        if (data)
            take_data(relay, data, (size_t)(end - data), exchange);
        else if (!is_other_field(line))
            fail(relay, exchange, TK_FAILED, "its stream is not server-sent events", NULL);
        line = end + 1;
    }
    if (tk_faulted(&exchange->fault) || relay->translation || (has_data && relay->n_events == 0)) return;
    tk_buffer_append(&relay->ready, event, (size_t)(line - event));
    if (line < event_end) tk_buffer_append_text(&relay->ready, *line == '\r' ? "\r\n" : "\n");
}

static void take_events(tk_relay *relay, tk_exchange *exchange)
{
    tk_buffer *received = &relay->call->received;
    const char *text = received->data;
    size_t used = 0;
    for (size_t at = relay->clear_bytes; at < received->size; at++) {
        if (text[at] != '\n') continue;
        const size_t line_end = at - (at > used && text[at - 1] == '\r');
        if (line_end == used || text[line_end - 1] != '\n') continue;
        take_event(relay, text + used, at + 1 - used, exchange);
        used = at + 1;
        if (is_over(relay, exchange)) break;
    }
    relay->clear_bytes = received->size - used;
    if (used == 0) return;
    memmove(received->data, text + used, received->size - used);
    tk_buffer_truncate(received, received->size - used);
}

static void take_end_of_stream(tk_relay *relay, tk_exchange *exchange)
{
    tk_buffer *rest = &relay->call->received;
    if (after_prefix(tk_buffer_text(rest), "data:")) { /* a last event may lack its empty line */
        tk_buffer_append_text(rest, rest->data[rest->size - 1] == '\n' ? "\n" : "\n\n");
        take_events(relay, exchange);
    }
    if (is_over(relay, exchange)) return;
    if (relay->report.finished)
        complete(relay, exchange);
    else if (relay->n_events == 0)
        take_whole(relay, exchange);
    else
        fail(relay, exchange, TK_FAILED, "its stream ended early", NULL);
}

bool tk_relay_advance(tk_relay *relay, int wait_ms, tk_exchange *exchange)
{
    if (tk_exchange_client_left(exchange) || tk_assignment_is_cancelled(relay->assignment, &exchange->fault))
        return false;
    tk_call *call = relay->call;
    tk_error err;
    const tk_status status = tk_call_poll(call, wait_ms, &err);
    const bool events = relay->stream && call->http_status == 200;
    if (events) take_events(relay, exchange);
    if (is_over(relay, exchange)) return false;
    if (status != TK_OK)
        fail(relay, exchange, status == TK_IO ? TK_FAILED : TK_ABANDONED, err.message, NULL);
    else if (call->ended && events)
        take_end_of_stream(relay, exchange);
    else if (call->ended)
        take_whole(relay, exchange);
    return status == TK_OK && !call->ended;
}

static void send_request(tk_relay *relay, const char *path, json_t *body, tk_exchange *exchange)
{
    const tk_fleet *fleet = relay->assignment->service->fleet;
    const char *model = relay->assignment->backend->model, *via = tk_exchange_header(exchange, TK_VIA_HEADER);
    char *longer_via = tk_format("%s%s%s", via ? via : "", via ? ", " : "", fleet->id);
    json_t *sent = *model ? tk_with(json_copy(body), "model", json_string(model)) : json_incref(body);
    const tk_call_request request = {
        .path = path,
        .body = sent,
        .via = longer_via,
        .timeout_s = fleet->options.timeout_s,
    };
    if (!longer_via || !sent ||
        tk_call_start(fleet->upstreams[relay->assignment->ticket.backend], &request, &relay->call, &(tk_error){0}) !=
            TK_OK)
        tk_fault_memory(&exchange->fault);
    json_decref(sent);
    tk_free(longer_via);
}

bool tk_relay_start(tk_relay *relay, tk_assignment *assignment, const tk_api *api, json_t *body, bool stream,
                    tk_exchange *exchange)
{
    *relay = (tk_relay){
        .assignment = assignment,
        .report = TK_NO_REPORT,
        .stream = stream,
        .ends_with_done = api->ends_with_done,
    };
    send_request(relay, api->upstream_path, body, exchange);
    if (tk_faulted(&exchange->fault)) return false;
    while (tk_relay_advance(relay, WATCH_MS, exchange) && relay->ready.size == 0) continue;
    return relay->ready.size > 0 && !tk_faulted(&exchange->fault);
}

void tk_relay_start_translated(tk_relay *relay, tk_assignment *assignment, tk_translation *translation,
                               tk_exchange *exchange)
{
    const tk_completion *completion = translation->completion;
    *relay = (tk_relay){
        .assignment = assignment,
        .translation = translation,
        .report = TK_NO_REPORT,
        .stream = completion->request.stream,
        .ends_with_done = true,
    };
    json_t *body = tk_translation_request(translation);
    send_request(relay, completion->request.chat.messages ? "/v1/chat/completions" : "/v1/completions", body, exchange);
    json_decref(body);
    if (tk_faulted(&exchange->fault)) return;
    while (tk_relay_advance(relay, WATCH_MS, exchange) && completion->n_tokens == 0) continue;
}

bool tk_relay_next(tk_relay *relay, tk_exchange *exchange, tk_buffer *out)
{
    const double silence_ms = 1e3 * relay->assignment->service->keep_alive_s;
    const int64_t start_ns = tk_now_ns();
    bool more = !relay->complete;
    while (more && relay->ready.size == 0 && !relay->ready.failed) {
        more = tk_relay_advance(relay, WATCH_MS, exchange);
        if (more && relay->ready.size == 0 && silence_ms > 0 && (double)(tk_now_ns() - start_ns) / 1e6 >= silence_ms)
            tk_buffer_append_text(&relay->ready, ": keep-alive\n\n");
    }
    tk_buffer_append(out, tk_buffer_text(&relay->ready), relay->ready.size);
    out->failed |= relay->ready.failed;
    tk_buffer_truncate(&relay->ready, 0);
    if (tk_faulted(&exchange->fault)) tk_write_event(out, tk_fault_to_json(&exchange->fault));
    return more;
}

void tk_relay_end(tk_relay *relay)
{
    if (relay->complete) tk_call_poll(relay->call, LAST_BYTES_MS, &(tk_error){0});
    tk_call_end(relay->call);
    tk_buffer_free(&relay->ready);
    *relay = (tk_relay){0};
}
