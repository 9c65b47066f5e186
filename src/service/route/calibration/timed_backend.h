/* A back end as calibration drives it: one request at a time, with exact token counts. It goes beneath
 * backend/backend.h, to run on a simulated clock, to control what is cached, and to load RKLLM for one length. */
#ifndef TK_TIMED_BACKEND_H
#define TK_TIMED_BACKEND_H

#include "engine/engine.h"
#include "service/backend/rkllm/runtime.h"

typedef struct {
    double latency_ms;
    int cached_tokens;    /* as the back end says; -1 if it does not */
    const char *evidence; /* a literal: "measured", "emulated" or "simulated" */
} tk_timed_result;

typedef struct tk_timed_backend tk_timed_backend;
struct tk_timed_backend {
    /* Runs shape.prompt tokens and makes exactly shape.output more. The first shape.cached are those of the prompt that
     * it ran last, and no more than those are shared with any earlier prompt. */
    tk_status (*run)(tk_timed_backend *backend, const int32_t *prompt, tk_shape shape, tk_timed_result *out,
                     tk_error *err);
    void (*destroy)(tk_timed_backend *backend);
};

/* Both borrow their arguments. Each local back end has a cache of its own, and sets its policy on the engine. */
tk_status tk_timed_create_local(const tk_backend_spec *spec, tk_engine *engine, tk_timed_backend **out, tk_error *err);

/* Timed by the engine's clock too, as a server times it. TK_UNSUPPORTED for a kind that takes no exact counts. */
tk_status tk_timed_create_upstream(const tk_backend_spec *spec, double timeout_s, const tk_engine *clock,
                                   tk_timed_backend **out, tk_error *err);

/* The same for RKLLM, which was created with TK_RKLLM_GREEDY and `ignore_eos`. */
tk_status tk_timed_create_rkllm(tk_rkllm *rkllm, const tk_engine *clock, tk_timed_backend **out, tk_error *err);

static inline void tk_timed_destroy(tk_timed_backend *backend)
{
    if (backend) backend->destroy(backend);
}

#endif
