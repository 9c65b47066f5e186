/* One request's whole way through the server, but for its sockets and its model. An input has four parts, with a line
 * of "====" between them: a path, a body, an upstream's status and reply, and what the local model says.
 *
 * The back ends are tried in the order "board", "auto", "flm", "ollama", unless the body names one. This file defines
 * the functions of server/http/http.c, service/backend/upstream/call.c and the scheduler, so the linker takes those
 * from here.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "file/json.h"
#include "server/routes.h"
#include "server/values.h"
#include "service/backend/body.h"
#include "service/backend/rkllm/reply.h"
#include "service/backend/upstream/call.h"
#include "support/fuzz.h"
#include "support/random_model.h"

#define SEPARATOR "\n====\n"

enum { PATH, BODY, UPSTREAM, MODEL, PARTS };
enum { CONTEXT = 2048, HIGH_BYTE_TOKEN = 100 };

static const char chat_template[] =
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }} <tool_call>\n{\"name\": N, \"arguments\": A}\n</tool_call>"
    "<|im_end|>\n{% endif %}{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{{ (turn.content or '').split('</think>')[-1] }}{% for call in turn.tool_calls or [] %}<tool_call>\n"
    "{\"name\": \"{{ call.function.name }}\", \"arguments\": {{ call.function.arguments | tojson }}}\n</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}";

static tk_buffer parts[PARTS];
static tk_served_model served;
static tk_backend_specs backends;
static tk_service_options service_options = {.routing.routing.backends = &backends};
static tk_site site = {.options = &service_options};

static json_t *parse(const char *text, size_t size_bytes)
{
    json_t *value;
    FUZZ_REQUIRE(tk_json_parse(text, size_bytes, &value, &(tk_error){0}) == TK_OK);
    return value;
}

/* ---- The client */

static tk_stream_source *stream;

const char *tk_exchange_header(const tk_exchange *exchange, const char *name)
{
    (void)exchange, (void)name;
    return NULL;
}

const char *tk_exchange_query(const tk_exchange *exchange, const char *name)
{
    return tk_exchange_header(exchange, name);
}

bool tk_exchange_client_left(const tk_exchange *exchange)
{
    (void)exchange;
    return false;
}

void tk_exchange_add_header(tk_exchange *exchange, const char *name, const char *value)
{
    FUZZ_REQUIRE(!exchange->http_status && name && !strpbrk(value, "\r\n"));
}

void tk_exchange_reply(tk_exchange *exchange, int http_status, const char *content_type, const char *body,
                       size_t size_bytes)
{
    FUZZ_REQUIRE(!exchange->http_status);
    exchange->http_status = http_status;
    if (!strcmp(content_type, "application/json")) json_decref(parse(body, size_bytes));
}

static void reply_with(tk_exchange *exchange, int http_status, const json_t *body)
{
    FUZZ_REQUIRE(json_is_object(body) && !exchange->http_status);
    exchange->http_status = http_status;
}

void tk_exchange_reply_json(tk_exchange *exchange, json_t *body)
{
    if (!tk_faulted(&exchange->fault)) reply_with(exchange, 200, body);
    json_decref(body);
}

void tk_exchange_reply_fault(tk_exchange *exchange, json_t *body)
{
    FUZZ_REQUIRE(exchange->fault.http_status >= 400 && exchange->fault.error.message[0]);
    reply_with(exchange, exchange->fault.http_status, body);
    json_decref(body);
}

void tk_exchange_reply_stream(tk_exchange *exchange, const char *content_type, tk_stream_source *source)
{
    tk_exchange_reply(exchange, 200, content_type, "", 0);
    stream = source;
}

/* Whatever the back end sent, the client gets whole lines, and JSON where it looks for that. */
static void check_lines(const tk_buffer *part)
{
    FUZZ_REQUIRE(!part->failed);
    for (const char *line = part->data, *end; part->size > 0 && line < part->data + part->size; line = end + 1) {
        end = memchr(line, '\n', (size_t)(part->data + part->size - line));
        FUZZ_REQUIRE(end);
        if (!strncmp(line, "data: {", strlen("data: {"))) line += strlen("data: ");
        /* What a request held may lie deeper in its reply than a request may nest. */
        json_t *value = NULL;
        FUZZ_REQUIRE(*line != '{' || tk_json_parse(line, (size_t)(end - line), &value, &(tk_error){0}) != TK_INVALID);
        json_decref(value);
    }
}

static void read_stream(tk_exchange *exchange)
{
    tk_buffer part = {0};
    for (bool more = true; more; tk_buffer_truncate(&part, 0)) {
        more = stream(exchange, &part);
        check_lines(&part);
    }
    tk_buffer_free(&part);
    stream = NULL;
}

/* ---- Each upstream gives the same reply, in pieces of a size that follows from it. A last "!" cuts it off. */

typedef struct {
    tk_call call;
    size_t sent_bytes;
} scripted_call;

const char *tk_via_id(void)
{
    return "fuzz";
}

tk_status tk_upstream_create(const tk_backend_spec *spec, tk_upstream **out, tk_error *err)
{
    (void)spec, (void)err;
    *out = NULL;
    return TK_OK;
}

void tk_upstream_destroy(tk_upstream *upstream)
{
    (void)upstream;
}

tk_status tk_call_start(tk_upstream *upstream, const tk_call_request *request, tk_call **out, tk_error *err)
{
    (void)upstream, (void)err;
    tk_buffer text = {0};
    json_t *read = NULL;
    tk_body_write(&text, request->body);
    const tk_status status = tk_json_parse(text.data, text.size, &read, err);
    FUZZ_REQUIRE(status == TK_LIMIT || json_object_size(read) == json_object_size(request->body));
    json_decref(read);
    tk_buffer_free(&text);
    *out = calloc(1, sizeof(scripted_call));
    return TK_OK;
}

static bool is_cut_off(const tk_buffer *text)
{
    return text->size > 0 && text->data[text->size - 1] == '!';
}

tk_status tk_call_poll(tk_call *call, int wait_ms, tk_error *err)
{
    (void)wait_ms;
    const tk_buffer *reply = &parts[UPSTREAM];
    scripted_call *self = (scripted_call *)call;
    if (!call->http_status) {
        self->sent_bytes = TK_MIN(strspn(tk_buffer_text(reply), "0123456789"), 3);
        call->http_status = self->sent_bytes == 3 && *reply->data != '0' ? (int)strtol(reply->data, NULL, 10) : 200;
    }
    const size_t size_bytes = TK_MIN((size_t)1 << reply->size % 12, reply->size - self->sent_bytes);
    tk_buffer_append(&call->received, tk_buffer_text(reply) + self->sent_bytes, size_bytes);
    self->sent_bytes += size_bytes;
    call->ended = self->sent_bytes == reply->size;
    return call->ended && is_cut_off(reply) ? tk_fail(err, TK_IO, "it hung up") : TK_OK;
}

void tk_call_end(tk_call *call)
{
    if (call) tk_buffer_free(&call->received);
    free(call);
}

/* ---- The model says its part whatever the constraint, as RKLLM does. After a last "!" its device fails. */

struct tk_job {
    tk_rkllm_reply reply;
    tk_token_logprob top[TK_MAX_TOP_LOGPROBS];
    int n_top;
};

/* Under the id of a byte past ASCII, a reply takes whatever text it is given. */
static void say_part(tk_rkllm_reply *reply)
{
    const tk_buffer *text = &parts[MODEL];
    const size_t step_bytes = 1 + text->size % 32;
    tk_error err;
    for (size_t at = 0; at < text->size && reply->reply.finish == TK_FINISH_NONE; at += step_bytes) {
        tk_rkllm_token token = {.id = HIGH_BYTE_TOKEN};
        memcpy(token.text, text->data + at, TK_MIN(step_bytes, text->size - at));
        FUZZ_REQUIRE(tk_rkllm_reply_feed(reply, &token, &err) == TK_OK);
    }
    FUZZ_REQUIRE(tk_rkllm_reply_close(reply, &err) == TK_OK);
}

tk_status tk_scheduler_submit(tk_scheduler *scheduler, const tk_job_request *request, tk_job **out, tk_error *err)
{
    (void)scheduler;
    tk_job *job = *out = calloc(1, sizeof *job);
    FUZZ_REQUIRE(job && request->top_logprobs <= TK_MAX_TOP_LOGPROBS);
    job->n_top = request->top_logprobs;
    for (int i = 0; i < job->n_top; i++) job->top[i] = (tk_token_logprob){13 * i, -i};
    TK_TRY(tk_rkllm_reply_init(&job->reply, served.tokenizer, request, CONTEXT, err));
    say_part(&job->reply);
    return TK_OK;
}

void tk_job_wait(tk_job *job, int timeout_ms, tk_job_event *event)
{
    (void)timeout_ms;
    tk_rkllm_reply_read(&job->reply, true, event);
    event->top = job->top;
    event->n_top = job->n_top;
    if (event->kind == TK_JOB_END && is_cut_off(&parts[MODEL]))
        *event = (tk_job_event){TK_JOB_ERROR, .status = TK_IO, .message = "the device failed"};
}

void tk_job_release(tk_job *job)
{
    if (job) tk_rkllm_reply_free(&job->reply);
    free(job);
}

tk_scheduler_metrics tk_scheduler_measure(tk_scheduler *scheduler)
{
    (void)scheduler;
    return (tk_scheduler_metrics){0};
}

/* ---- The service, whose one model answers to any name */

const tk_served_model *tk_service_main_model(const tk_service *service)
{
    (void)service;
    return &served;
}

tk_status tk_service_acquire(tk_service *service, const tk_model_request *request, const tk_served_model **out,
                             tk_error *err)
{
    (void)err;
    FUZZ_REQUIRE(isnan(request->keep_alive_s) || request->keep_alive_s >= 0);
    *out = tk_service_main_model(service);
    return TK_OK;
}

void tk_service_release(tk_service *service, const tk_served_model *model)
{
    (void)service, (void)model;
}

bool tk_service_unload(tk_service *service, const char *name)
{
    (void)service, (void)name;
    return false;
}

void tk_service_visit_loaded(tk_service *service, tk_loaded_visitor *visit, void *context)
{
    visit(context, tk_service_main_model(service), INFINITY);
}

tk_status tk_service_visit_offers(tk_service *service, const char *name, tk_offer_visitor *visit, void *context,
                                  tk_error *err)
{
    (void)service, (void)name, (void)err;
    visit(context, &(tk_offer){&served.stored, served.facts, CONTEXT});
    return TK_OK;
}

tk_service_metrics tk_service_measure(tk_service *service)
{
    (void)service;
    return (tk_service_metrics){0};
}

/* ---- The server */

static void set_up(void)
{
    static loaded_model model;
    tk_error err;
    tk_tokenizer *tokenizer;
    tk_chat_template *template;
    tk_dialect *dialect;
    model = load_model(TK_SOURCE_DIR "/tests/fixtures/models/llama.gguf",
                       (tk_engine_options){.threads = 1, .context = CONTEXT, .devices = "cpu"});
    FUZZ_REQUIRE(tk_tokenizer_create(model.model_file, &tokenizer, &err) == TK_OK &&
                 tk_chat_template_create(model.model_file, tokenizer, chat_template, &template, &err) == TK_OK &&
                 tk_dialect_create(template, tokenizer, &dialect, &err) == TK_OK);
    FUZZ_REQUIRE(tk_backend_specs_add_upstream(&backends, "board=http://localhost", &err) == TK_OK &&
                 tk_backend_specs_add_local(&backends, "auto,tier=1", &err) == TK_OK &&
                 tk_backend_specs_add_upstream(&backends, "flm=http://localhost,kind=fastflowlm,model=m", &err) ==
                     TK_OK);
    FUZZ_REQUIRE(tk_backend_specs_add_upstream(&backends, "ollama=http://localhost,kind=ollama,model=m", &err) ==
                 TK_OK);
    served = (tk_served_model){
        .stored = {.name = "tiny", .path = "tiny.gguf"},
        .file = model.model_file,
        .engine = model.engine,
        .tokenizer = tokenizer,
        .chat_template = template,
        .dialect = dialect,
        .defaults = {.sampling = TK_SAMPLER_DEFAULTS, .max_tokens = -1},
        .rules = {.fixed_seed = true, .reasoning_budget = TK_REASONING_UNLIMITED, .continues_chats = true},
    };
    FUZZ_REQUIRE(tk_model_facts_read(model.model_file, &served.facts, &err) == TK_OK);
}

static void split(const char *text, const char *end)
{
    for (int i = 0; i < PARTS; i++) {
        const char *next = memmem(text, (size_t)(end - text), SEPARATOR, strlen(SEPARATOR));
        tk_buffer_truncate(&parts[i], 0);
        tk_buffer_append(&parts[i], text, (size_t)((next ? next : end) - text));
        text = next ? next + strlen(SEPARATOR) : end;
    }
}

static void serve_once(void)
{
    const tk_handlers handlers = tk_site_handlers(&site);
    tk_exchange exchange = {.method = parts[BODY].size ? "POST" : "GET", .path = tk_buffer_text(&parts[PATH])};
    tk_buffer_append(&exchange.body, parts[BODY].data, parts[BODY].size);
    handlers.admit(&site, &exchange);
    handlers.answer(&site, &exchange);
    if (stream) read_stream(&exchange);
    FUZZ_REQUIRE(exchange.http_status);
    FUZZ_REQUIRE(!tk_faulted(&exchange.fault) || strcmp(exchange.fault.code, "out_of_memory") != 0);
    FUZZ_REQUIRE(exchange.fault.http_status != 500 || is_cut_off(&parts[MODEL]));
    handlers.end(&site, &exchange);
    tk_buffer_free(&exchange.body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (!served.engine) set_up();
    split((const char *)data, (const char *)data + size_bytes);
    const tk_fleet_options options = {
        .routing = {&backends, .strategy = TK_ROUTE_ONLY},
        .context = {served.stored.name, served.tokenizer, served.dialect, .has_several_keys = size_bytes % 2},
    };
    FUZZ_REQUIRE(tk_fleet_create(&options, &served.fleet, &(tk_error){0}) == TK_OK);
    tk_fleet_attach(served.fleet, served.engine, NULL, 1);
    serve_once();
    for (int b = 0; b < backends.count; b++) FUZZ_REQUIRE(tk_router_describe(served.fleet->router, b).in_queue == 0);
    tk_fleet_destroy(served.fleet);
    return 0;
}
