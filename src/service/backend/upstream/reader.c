#include "service/backend/upstream/reader.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "file/json.h"
#include "file/json_value.h"
#include "service/backend/upstream/tool_calls.h"

/* How long to wait for the end of a finished stream's body, which lets its connection be used again. */
enum { LAST_BYTES_MS = 2 };

static double elapsed_ms(const tk_reader *self)
{
    return (double)(tk_now_ns() - self->start_ns) / 1e6;
}

static tk_status fail_with(tk_reader *self, const char *reason, const char *detail, tk_error *err)
{
    snprintf(self->attempt->detail, sizeof self->attempt->detail, "%s", detail ? detail : "");
    return tk_fail(err, TK_IO, "%s", reason);
}

static bool names_context(const json_t *reply, const char *message)
{
    const json_t *error = json_object_get(reply, "error");
    return tk_value_says(json_object_get(error, "type"), "exceed_context_size_error") ||
           tk_value_says(json_object_get(error, "code"), "context_length_exceeded") ||
           strstr(message, "context length") || strstr(message, "context size");
}

static tk_status fail_by_status(tk_reader *self, const json_t *reply, tk_error *err)
{
    const int status = self->call->http_status;
    const char *message = tk_wire_error(reply);
    if (status == 400 || status == 413 || status == 422) {
        if (!message) message = "it gave no reason";
        return tk_fail(err, names_context(reply, message) ? TK_CONTEXT_FULL : TK_INVALID, "%.400s", message);
    }
    if (status == 429 || status == 503) return tk_fail(err, TK_BUSY, "status %d", status);
    self->attempt->is_sound = status == TK_HTTP_LOOP;
    tk_fail(err, TK_IO, status == 200 ? "status %d without a completion" : "status %d", status);
    const bool about_key = status == 401 || status == 403; /* such a message may quote the upstream's key */
    return fail_with(self, err->message, about_key ? NULL : message, err);
}

/* ---- What the reply says */

/* A bad call is the model's doing, not its server's. */
static tk_status blame_model(tk_reader *self, tk_status status)
{
    self->attempt->is_sound = status == TK_IO;
    return status;
}

/* A server that has no parallel_tool_calls is held to one call here. */
static tk_status give_calls(tk_reader *self, const tk_reply_listener *listener, tk_error *err)
{
    const size_t most = listener && self->attempt->request->reply.chat.single_call ? 1 : SIZE_MAX;
    return blame_model(self, tk_tool_calls_give(self->calls, most, self->report.cut, listener, err));
}

static void give_text(const tk_reader *self, tk_reply_event_kind kind, const json_t *text)
{
    if (self->attempt->is_relayed || json_string_length(text) == 0) return;
    const tk_reply_event event = {kind, json_string_value(text), .text_bytes = json_string_length(text)};
    self->listener->hear(self->listener->context, &event);
}

static void give_answer_up_to(tk_reader *self, size_t end_bytes)
{
    if (end_bytes == self->given_bytes) return;
    const tk_reply_event event = {TK_REPLY_TEXT, self->answer.data + self->given_bytes,
                                  .text_bytes = end_bytes - self->given_bytes};
    self->given_bytes = end_bytes;
    self->listener->hear(self->listener->context, &event);
}

/* Calls follow the text, so a stop string in the text leaves them out. */
static tk_status give_text_until_stop(tk_reader *self, const json_t *text, tk_error *err)
{
    const char *bytes = json_string_value(text);
    size_t n_read = 0;
    while (n_read < json_string_length(text) && !self->has_stopped)
        self->has_stopped = tk_stop_feed(self->stop, bytes + n_read++, 1);
    if (n_read > 0) tk_buffer_append(&self->answer, bytes, n_read);
    if (self->answer.failed) return tk_fail_memory(err, "reading an upstream's reply");
    give_answer_up_to(self, tk_stop_clear_bytes(self->stop));
    if (!self->has_stopped) return TK_OK;
    json_decref(self->calls);
    self->calls = NULL;
    self->report.finished = true;
    self->report.cut = false;
    return TK_OK;
}

static tk_status take_chunk(tk_reader *self, const json_t *value, tk_error *err)
{
    tk_attempt *attempt = self->attempt;
    const bool was_finished = self->report.finished;
    const tk_chunk chunk = self->wire->read(value, attempt->prompt_tokens, &self->report);
    if (chunk.bad_ending) return fail_with(self, "it did not finish its reply", chunk.bad_ending, err);
    if (!chunk.is_completion) return TK_OK;
    if (self->n_chunks++ == 0) self->reply.first_token_ms = elapsed_ms(self);
    attempt->n_outputs += attempt->request->is_streamed;
    TK_TRY(blame_model(self, tk_tool_calls_take(&self->calls, chunk.calls, attempt->request->is_streamed, err)));
    /* A relayed stream's client must not be told of a usual end if a call was bad. */
    if (attempt->is_relayed && self->report.finished && !was_finished) TK_TRY(give_calls(self, NULL, err));
    give_text(self, TK_REPLY_REASONING, chunk.reasoning);
    if (self->stop) return give_text_until_stop(self, chunk.text, err);
    give_text(self, TK_REPLY_TEXT, chunk.text);
    return TK_OK;
}

static void give_end(tk_reader *self)
{
    const tk_report *report = &self->report;
    tk_reply *reply = &self->reply;
    reply->text = tk_buffer_text(&self->answer);
    reply->text_bytes = self->given_bytes;
    reply->n_tokens = report->output_tokens >= 0 ? report->output_tokens : self->n_chunks;
    reply->prompt_tokens = report->prompt_tokens >= 0 ? report->prompt_tokens : self->attempt->prompt_tokens;
    reply->cached_tokens = TK_MIN(TK_MAX(report->cached_tokens, 0), reply->prompt_tokens);
    reply->finish = self->has_stopped ? TK_FINISH_STOP_STRING
                    : report->cut     ? TK_FINISH_MAX_TOKENS
                                      : TK_FINISH_END_OF_TURN;
    reply->total_ms = elapsed_ms(self);
    if (!self->attempt->request->is_streamed && report->decode_ms < reply->total_ms)
        reply->first_token_ms = reply->total_ms - report->decode_ms;
    self->listener->hear(self->listener->context, &(tk_reply_event){TK_REPLY_END, "", .reply = reply});
}

static tk_status complete(tk_reader *self, tk_error *err)
{
    tk_attempt *attempt = self->attempt;
    tk_report *report = &self->report;
    if (self->n_chunks == 0) return tk_fail(err, TK_IO, "status 200 without a completion");
    if (!report->finished) return tk_fail(err, TK_IO, "its reply ended early, without a finish reason");
    TK_TRY(give_calls(self, NULL, err));
    if (report->output_tokens < 0 && attempt->request->is_streamed) report->output_tokens = self->n_chunks;
    if (self->hides_cache) report->prompt_tokens = report->cached_tokens = -1;
    if (!self->has_stopped) give_answer_up_to(self, self->answer.size);
    if (!attempt->is_relayed) TK_TRY(give_calls(self, self->listener, err));
    attempt->report = *report;
    attempt->has_ended = true;
    if (!attempt->is_relayed) give_end(self);
    return TK_OK;
}

/* ---- How it is framed */

/* Gives NULL for what is not JSON. */
static tk_status parse(const char *text, size_t size_bytes, json_t **out, tk_error *err)
{
    return tk_json_parse(text, size_bytes, out, err) == TK_NO_MEMORY ? TK_NO_MEMORY : TK_OK;
}

/* For a body that is not a stream, whether or not one was wanted. */
static tk_status take_whole(tk_reader *self, tk_error *err)
{
    const tk_buffer *received = &self->call->received;
    json_t *reply;
    TK_TRY(parse(tk_buffer_text(received), received->size, &reply, err));
    const bool is_bad = self->attempt->request->is_streamed || self->call->http_status != 200 || tk_wire_error(reply);
    const tk_status status = is_bad ? fail_by_status(self, reply, err) : take_chunk(self, reply, err);
    json_decref(reply);
    TK_TRY(status);
    TK_TRY(complete(self, err));
    if (self->attempt->is_relayed) tk_buffer_append(&self->attempt->relayed, received->data, received->size);
    return TK_OK;
}

static const char *after_prefix(const char *text, const char *prefix)
{
    if (strncmp(text, prefix, strlen(prefix)) != 0) return NULL;
    return text + strlen(prefix) + (text[strlen(prefix)] == ' ');
}

/* OpenAI's streams go on after the finish reason, to the counts and then [DONE]. */
static bool ends_with_done(const tk_reader *self)
{
    const tk_attempt *attempt = self->attempt;
    return !self->wire->sends_lines && !(attempt->is_relayed && !strcmp(attempt->request->path, "/completion"));
}

static tk_status take_data(tk_reader *self, const char *data, size_t size_bytes, tk_error *err)
{
    if (after_prefix(data, "[DONE]")) return complete(self, err);
    json_t *event;
    TK_TRY(parse(data, size_bytes, &event, err));
    const char *message = tk_wire_error(event);
    const tk_status status = message                  ? fail_with(self, "it sent an error", message, err)
                             : !json_is_object(event) ? tk_fail(err, TK_IO, "it sent an event that is not JSON")
                                                      : take_chunk(self, event, err);
    json_decref(event);
    TK_TRY(status);
    return self->has_stopped || (self->report.finished && !ends_with_done(self)) ? complete(self, err) : TK_OK;
}

static bool is_other_field(const char *line)
{
    return *line == '\r' || *line == '\n' || after_prefix(line, ":") || after_prefix(line, "event:") ||
           after_prefix(line, "id:") || after_prefix(line, "retry:");
}

/* `event` ends with a line end. Anything with a line that no server-sent event has is not passed on. Nor is data that
 * comes before any completion, which would keep another back end from taking over. */
static tk_status take_event(tk_reader *self, const char *event, size_t size_bytes, tk_error *err)
{
    tk_attempt *attempt = self->attempt;
    const char *line = event, *event_end = event + size_bytes;
    bool has_data = false;
    while (line < event_end && !attempt->has_ended) {
        const char *end = memchr(line, '\n', (size_t)(event_end - line)), *data = after_prefix(line, "data:");
        has_data |= data != NULL;
        if (data) TK_TRY(take_data(self, data, (size_t)(end - data), err));
        if (!data && !is_other_field(line)) return tk_fail(err, TK_IO, "its stream is not server-sent events");
        line = end + 1;
    }
    if (!attempt->is_relayed || (has_data && self->n_chunks == 0)) return TK_OK;
    tk_buffer_append(&attempt->relayed, event, (size_t)(line - event));
    if (line < event_end) tk_buffer_append_text(&attempt->relayed, *line == '\r' ? "\r\n" : "\n");
    return TK_OK;
}

static tk_status take_events(tk_reader *self, tk_error *err)
{
    tk_buffer *received = &self->call->received;
    const char *text = received->data;
    size_t used = 0;
    for (size_t at = self->searched_bytes; at < received->size && !self->attempt->has_ended; at++) {
        if (text[at] != '\n') continue;
        const size_t line_end = at - (at > used && text[at - 1] == '\r');
        if (self->wire->sends_lines) {
            if (line_end > used) TK_TRY(take_data(self, text + used, at - used, err));
        } else {
            if (line_end == used || text[line_end - 1] != '\n') continue; /* an empty line ends an event */
            TK_TRY(take_event(self, text + used, at + 1 - used, err));
        }
        used = at + 1;
    }
    self->searched_bytes = received->size - used;
    if (used == 0) return TK_OK;
    memmove(received->data, text + used, received->size - used);
    tk_buffer_truncate(received, received->size - used);
    return TK_OK;
}

static tk_status take_end_of_stream(tk_reader *self, tk_error *err)
{
    tk_buffer *rest = &self->call->received;
    if (after_prefix(tk_buffer_text(rest),
                     self->wire->sends_lines ? "{" : "data:")) { /* it may lack its last line end */
        tk_buffer_append_text(rest, rest->data[rest->size - 1] == '\n' ? "\n" : "\n\n");
        TK_TRY(take_events(self, err));
    }
    if (self->attempt->has_ended) return TK_OK;
    return self->n_chunks > 0 ? complete(self, err) : take_whole(self, err);
}

void tk_reader_start(tk_reader *reader)
{
    reader->report = TK_NO_REPORT;
    reader->start_ns = tk_now_ns();
}

tk_status tk_reader_read(tk_reader *reader, int timeout_ms, const tk_reply_listener *listener, tk_error *err)
{
    tk_call *call = reader->call;
    reader->listener = listener;
    tk_error why;
    const tk_status status = tk_call_poll(call, timeout_ms, &why);
    const bool is_stream = reader->attempt->request->is_streamed && call->http_status == 200;
    if (is_stream) TK_TRY(take_events(reader, err));
    if (reader->attempt->has_ended) return TK_OK;
    reader->attempt->timed_out = status == TK_IO && !call->ended;
    if (status != TK_OK) return tk_fail(err, status, "%s", why.message);
    if (!call->ended) return TK_OK;
    return is_stream ? take_end_of_stream(reader, err) : take_whole(reader, err);
}

void tk_reader_free(tk_reader *reader)
{
    if (reader->attempt->has_ended) tk_call_poll(reader->call, LAST_BYTES_MS, &(tk_error){0});
    tk_call_end(reader->call);
    json_decref(reader->calls);
    tk_stop_destroy(reader->stop);
    tk_buffer_free(&reader->answer);
}
