/* A policy of the local engine, timed by the engine's own clock. */
#include "base/memory.h"
#include "base/util.h"
#include "engine/sequence.h"
#include "service/route/calibration/timed_backend.h"

typedef struct {
    tk_timed_backend backend;
    const char *policy;
    tk_engine *engine;
    tk_sequence *sequence;
    float *logits;
} local;

static tk_status forward(const local *self, const int32_t *tokens, int n_tokens, tk_error *err)
{
    const tk_input input = {.sequence = self->sequence, .tokens = tokens, .n_tokens = n_tokens, .n_outputs = 1};
    return tk_engine_forward(self->engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = self->logits}, err);
}

/* Which tokens a reply has does not change its time, so none is sampled. */
static tk_status run(tk_timed_backend *backend, const int32_t *prompt, tk_shape shape, tk_timed_result *out,
                     tk_error *err)
{
    const local *self = (local *)backend;
    if (self->policy) TK_TRY(tk_engine_set_policy(self->engine, self->policy, err));
    tk_sequence_truncate(self->sequence, TK_MIN(shape.cached, shape.prompt - 1)); /* the last token gives the logits */
    const int cached = tk_sequence_length(self->sequence);

    const int64_t start_ns = tk_engine_now_ns(self->engine);
    TK_TRY(forward(self, prompt + cached, shape.prompt - cached, err));
    if (!cached) tk_sequence_snapshot(self->sequence); /* a recurrent model can reuse only what was sent by itself */
    for (int i = 1; i < shape.output; i++) TK_TRY(forward(self, prompt + i % shape.prompt, 1, err));
    *out = (tk_timed_result){(double)(tk_engine_now_ns(self->engine) - start_ns) / 1e6, cached,
                             tk_engine_describe(self->engine)->evidence};
    return TK_OK;
}

static void destroy(tk_timed_backend *backend)
{
    local *self = (local *)backend;
    tk_sequence_destroy(self->sequence);
    tk_free(self->logits);
    tk_free(self);
}

tk_status tk_timed_create_local(const tk_backend_spec *spec, tk_engine *engine, tk_timed_backend **out, tk_error *err)
{
    *out = NULL;
    local *self = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "preparing a back end");
    *self = (local){{run, destroy}, .policy = tk_backend_policy_to_set(spec), .engine = engine};
    self->logits = tk_calloc((size_t)tk_engine_model(engine)->n_vocab, sizeof *self->logits);
    const tk_status status =
        self->logits ? tk_sequence_create(engine, &self->sequence, err) : tk_fail_memory(err, "preparing a back end");
    if (status == TK_OK)
        *out = &self->backend;
    else
        destroy(&self->backend);
    return status;
}
