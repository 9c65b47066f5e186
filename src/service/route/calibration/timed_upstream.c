/* An upstream with llama-server's /completion, timed from outside as the paper times its own. */
#include <string.h>

#include "base/memory.h"
#include "file/json.h"
#include "service/backend/upstream/call.h"
#include "service/backend/upstream/wire.h"
#include "service/route/calibration/timed_backend.h"

typedef struct {
    tk_timed_backend backend;
    const tk_backend_spec *spec;
    tk_upstream *upstream;
    const tk_engine *clock;
    double timeout_s;
} remote;

/* The reply is made of one word, since llama-server fails one that is not UTF-8, as random prompts may bring about. */
static json_t *request_body(const remote *self, const int32_t *prompt, tk_shape shape)
{
    json_t *body = json_pack("{s:[], s:i, s:b, s:b, s:i, s:[[s, i]], s:s*}", "prompt", "n_predict", shape.output,
                             "ignore_eos", true, "cache_prompt", true, "temperature", 0, "logit_bias", "a", 100,
                             "model", *self->spec->model ? self->spec->model : NULL);
    for (int i = 0; i < shape.prompt; i++)
        if (json_array_append_new(json_object_get(body, "prompt"), json_integer(prompt[i])) != 0) {
            json_decref(body);
            return NULL;
        }
    return body;
}

/* Another troika says when its devices are not real. */
static const char *evidence_of(const json_t *reply)
{
    const char *stated = json_string_value(json_object_get(json_object_get(reply, "timings"), "evidence"));
    return stated && !strcmp(stated, "emulated") ? "emulated" : "measured";
}

static tk_status read_reply(const remote *self, int http_status, const json_t *reply, tk_shape shape,
                            tk_timed_result *out, tk_error *err)
{
    const char *message = tk_wire_error(reply);
    tk_report report = TK_NO_REPORT;
    const tk_chunk chunk = self->spec->kind->wire->read(reply, shape.prompt, &report);
    if (message || http_status != 200 || !chunk.is_completion)
        return tk_fail(err, TK_IO, "status %d: %.300s", http_status, message ? message : "not a completion");
    if (report.output_tokens >= 0 && report.output_tokens != shape.output)
        return tk_fail(err, TK_IO, "it made %d tokens, not %d; is its context large enough?", report.output_tokens,
                       shape.output);
    if (report.prompt_tokens >= 0 && report.prompt_tokens != shape.prompt)
        return tk_fail(err, TK_IO, "it read %d tokens, not %d", report.prompt_tokens, shape.prompt);
    out->cached_tokens = report.cached_tokens;
    out->evidence = evidence_of(reply);
    return TK_OK;
}

static tk_status run(tk_timed_backend *backend, const int32_t *prompt, tk_shape shape, tk_timed_result *out,
                     tk_error *err)
{
    const remote *self = (remote *)backend;
    json_t *body = request_body(self, prompt, shape), *reply = NULL;
    if (!body) return tk_fail_memory(err, "making a request");
    const tk_call_request request = {.path = "/completion", .body = body, .timeout_s = self->timeout_s};
    tk_call *call;
    const int64_t start_ns = tk_engine_now_ns(self->clock);
    tk_status status = tk_call_start(self->upstream, &request, &call, err);
    while (status == TK_OK && !call->ended) status = tk_call_poll(call, 1000, err);
    out->latency_ms = (double)(tk_engine_now_ns(self->clock) - start_ns) / 1e6;
    if (status == TK_OK) {
        tk_json_parse(tk_buffer_text(&call->received), call->received.size, &reply, err);
        status = read_reply(self, call->http_status, reply, shape, out, err);
    }
    tk_call_end(call);
    json_decref(reply);
    json_decref(body);
    return status;
}

static void destroy(tk_timed_backend *backend)
{
    tk_upstream_destroy(((remote *)backend)->upstream);
    tk_free(backend);
}

tk_status tk_timed_create_upstream(const tk_backend_spec *spec, double timeout_s, const tk_engine *clock,
                                   tk_timed_backend **out, tk_error *err)
{
    *out = NULL;
    if (!spec->kind->wire || !spec->kind->wire->llama_api)
        return tk_fail(err, TK_UNSUPPORTED,
                       "%s takes neither token ids nor a forced output length, so it cannot be calibrated; `serve` "
                       "learns its speed from traffic",
                       spec->kind->name);
    remote *self = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "preparing a back end");
    *self = (remote){{run, destroy}, .spec = spec, .clock = clock, .timeout_s = timeout_s};
    const tk_status status = tk_upstream_create(spec, &self->upstream, err);
    if (status == TK_OK)
        *out = &self->backend;
    else
        destroy(&self->backend);
    return status;
}
