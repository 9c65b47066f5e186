/* The back end that is another server, of any kind: which requests it may have, sending them, and its health checks. Of
 * the client's headers, only the list of routers goes along. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"
#include "service/backend/needs.h"
#include "service/backend/upstream/reader.h"

enum { CHECK_TIMEOUT_S = 3 };

typedef enum { ASKS_HEALTH, ASKS_SLOTS, ASKS_FOR_TOKEN } question;

typedef struct {
    const tk_backend_spec *spec;
    const tk_backend_context *context;
    const tk_wire *wire;
    tk_upstream *connections;
    atomic_int version;

    /* The health checks'. */
    tk_call *check; /* NULL between them */
    question asked;
    int64_t due_ns;
    double patience_s; /* for the next request of one token */
    bool slots_known;
} upstream;

static void destroy(void *backend)
{
    upstream *self = backend;
    if (!self) return;
    tk_call_end(self->check);
    tk_upstream_destroy(self->connections);
    tk_free(self);
}

static tk_status create(const tk_backend_spec *spec, const tk_backend_context *context, void **out, tk_error *err)
{
    upstream *self = *out = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "preparing a back end");
    *self = (upstream){.spec = spec, .context = context, .wire = spec->kind->wire, .patience_s = CHECK_TIMEOUT_S};
    return tk_upstream_create(spec, &self->connections, err);
}

/* ---- Requests */

/* A server that would end the reply at a stop string in the reasoning is not told of them, and the reader looks. */
static bool withholds_stops(const upstream *self, const tk_reply_request *request)
{
    return request->generation.n_stops > 0 && !self->wire->stops_in_answer && request->chat.messages &&
           request->chat.reasoning_budget != 0 && tk_dialect_reasons(self->context->dialect);
}

static bool is_relayed(const upstream *self, const tk_backend_request *request)
{
    return self->wire->llama_api && request->path && !withholds_stops(self, &request->reply) &&
           (self->wire->echoes || !json_is_true(json_object_get(request->body, "echo")));
}

/* An effort is passed on as its word. Any other budget matters only if the reply could go past it. */
static bool needs_reasoning_budget(const upstream *self, const tk_reply_request *request)
{
    const int budget = request->chat.reasoning_budget, max_tokens = request->generation.max_tokens;
    return budget > 0 && !request->chat.reasoning_effort && (max_tokens < 0 || budget < max_tokens) &&
           request->chat.messages && tk_dialect_reasons(self->context->dialect);
}

static const char *find_lack(void *backend, const tk_backend_request *request)
{
    const upstream *self = backend;
    const tk_reply_request *reply = &request->reply;
    const json_t *variables = reply->chat.variables;
    if (is_relayed(self, request)) return NULL;
    if (reply->generation.logprobs) return "log-probabilities for this request";
    if (self->wire->llama_api) return NULL;
    if (request->path && !strcmp(request->path, "/completion")) return "/completion";
    if (!reply->chat.messages && !reply->text) return "prompts of token ids";
    if (tk_needs_strict_calls(&reply->chat)) return "forced or strict tool calls";
    if (tk_ends_with_assistant(&reply->chat) && reply->chat.continues != self->wire->continues)
        return "choice of whether to continue the assistant's last message";
    if (needs_reasoning_budget(self, reply)) return "budgets for reasoning";
    if (json_object_size(variables) > (json_object_get(variables, "enable_thinking") != NULL))
        return "chat_template_kwargs";
    if (reply->generation.n_biases > 0) return "logit_bias";
    if (reply->generation.ignore_eos) return "ignore_eos";
    if (reply->generation.max_tokens == 0) return "replies of no tokens";
    return self->wire->find_lack ? self->wire->find_lack(request) : NULL;
}

static tk_status send_request(upstream *self, const tk_backend_request *request, int prompt_tokens, double timeout_s,
                              tk_call **out, tk_error *err)
{
    tk_backend_request sent = *request;
    if (withholds_stops(self, &request->reply)) sent.reply.generation.n_stops = 0;
    const tk_outgoing outgoing = {
        self->spec, self->context, &sent, is_relayed(self, request), prompt_tokens, atomic_load(&self->version)};
    tk_call_request call = {.via = request->via, .timeout_s = timeout_s};
    json_t *body;
    TK_TRY(self->wire->write(&outgoing, &call.path, &body, err));
    call.body = body;
    const tk_status status = tk_call_start(self->connections, &call, out, err);
    json_decref(body);
    return status;
}

static tk_status start(void *backend, tk_attempt *attempt, tk_error *err)
{
    upstream *self = backend;
    tk_reader *reader = attempt->state = tk_malloc(sizeof *reader);
    if (!reader) return tk_fail_memory(err, "calling an upstream");
    /* A server with llama-server's API is told to keep clients apart, and the others cannot be. */
    const bool hides_cache = !self->wire->llama_api && tk_must_hide_cache(self->spec, self->context);
    *reader = (tk_reader){self->wire, attempt, .hides_cache = hides_cache};
    tk_reader_start(reader);
    const tk_reply_request *request = &attempt->request->reply;
    if (withholds_stops(self, request))
        TK_TRY(tk_stop_create(request->generation.stops, request->generation.n_stops, &reader->stop, err));
    attempt->is_relayed = is_relayed(self, attempt->request);
    return send_request(self, attempt->request, attempt->prompt_tokens, self->context->timeout_s, &reader->call, err);
}

static tk_status read_reply(tk_attempt *attempt, int timeout_ms, const tk_reply_listener *listener, tk_error *err)
{
    return tk_reader_read(attempt->state, timeout_ms, listener, err);
}

static void stop(tk_attempt *attempt)
{
    if (attempt->state) tk_reader_free(attempt->state);
    tk_free(attempt->state);
}

/* ---- Health. A check that cannot be sent is tried again at the next interval. */

static void ask(upstream *self, question asked, const char *path)
{
    self->asked = asked;
    const tk_call_request request = {.path = path, .timeout_s = CHECK_TIMEOUT_S};
    tk_call_start(self->connections, &request, &self->check, &(tk_error){0});
}

/* A server can pass its health check with its model stuck. Each try waits twice as long, in case it is only slow. */
static void ask_for_token(upstream *self)
{
    self->asked = ASKS_FOR_TOKEN;
    json_t *messages = json_pack("[{s:s, s:s}]", "role", "user", "content", "Hi");
    tk_backend_request request = {
        .reply = {.text = "Hi", .text_bytes = 2, .generation = {TK_SAMPLER_DEFAULTS, .max_tokens = 1}}};
    if (!self->wire->llama_api) request.reply.chat.messages = messages; /* those may serve nothing but chats */
    send_request(self, &request, 1, self->patience_s, &self->check, &(tk_error){0});
    self->patience_s = fmin(2 * self->patience_s, self->context->timeout_s);
    json_decref(messages);
}

static void take_facts(upstream *self, tk_health_check *check)
{
    const tk_buffer *text = &self->check->received;
    json_t *facts = json_loadb(tk_buffer_text(text), text->size, JSON_ALLOW_NUL, NULL);
    const json_int_t slots = json_integer_value(json_object_get(facts, "total_slots"));
    if (self->asked == ASKS_SLOTS && slots > 0) check->slots = (int)TK_MIN(slots, TK_MAX_SLOTS);
    char *version = (char *)json_string_value(json_object_get(facts, "version"));
    int parts[3] = {0};
    for (int i = 0; version && i < 3; i++) parts[i] = (int)(strtoul(version + (*version == '.'), &version, 10) % 1000);
    if (version) atomic_store(&self->version, TK_SERVER_VERSION(parts[0], parts[1], parts[2]));
    json_decref(facts);
}

/* A server that lacks the path is alive all the same. */
static tk_health judge(int http_status, tk_error *why)
{
    if (http_status == TK_HTTP_LOOP) return TK_HEALTH_ITSELF;
    tk_fail(why, TK_IO, "its health check gave status %d", http_status);
    return http_status < 500 || http_status == 501 ? TK_HEALTH_UP : TK_HEALTH_DOWN;
}

static tk_health check_health(void *backend, tk_health_check *check, tk_error *why)
{
    upstream *self = backend;
    if (!check->is_stalled) self->patience_s = CHECK_TIMEOUT_S;
    if (!self->check && tk_now_ns() >= self->due_ns) {
        self->due_ns = tk_now_ns() + (int64_t)(self->context->health_interval_s * 1e9);
        if (check->is_stalled)
            ask_for_token(self);
        else
            ask(self, ASKS_HEALTH, self->wire->health_path);
    }
    if (!self->check) return TK_HEALTH_UNKNOWN;
    const bool failed = tk_call_poll(self->check, 0, why) != TK_OK;
    if (!failed && !self->check->ended) return TK_HEALTH_UNKNOWN;

    tk_health found = failed ? TK_HEALTH_DOWN : judge(self->check->http_status, why);
    /* A server that does one thing at a time is silent while it works, and its requests will show if it has died. */
    const bool is_excused = failed && !self->check->ended && check->is_busy;
    if (is_excused || self->asked != (check->is_stalled ? ASKS_FOR_TOKEN : ASKS_HEALTH)) found = TK_HEALTH_UNKNOWN;
    take_facts(self, check);
    tk_call_end(self->check);
    self->check = NULL;
    if (found == TK_HEALTH_DOWN) self->slots_known = false;
    if (found == TK_HEALTH_UP && !self->slots_known && !self->spec->slots && self->wire->llama_api) {
        self->slots_known = true;
        ask(self, ASKS_SLOTS, "/props");
    }
    return found;
}

const tk_backend_ops tk_upstream_ops = {create, destroy, check_health, find_lack, start, read_reply, stop};
