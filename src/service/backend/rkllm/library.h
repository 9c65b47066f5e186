/* Rockchip's closed runtime behind one set of calls, whichever release is installed. For the worker process. */
#ifndef TK_RKLLM_LIBRARY_H
#define TK_RKLLM_LIBRARY_H

#include "base/error.h"
#include "service/backend/rkllm/abi.h"
#include "service/backend/spec.h"

#define TK_RKLLM_COUNT_SLACK 2 /* how the runtime counts a first or last token is not documented */

/* What a load fixes. Only 1.3 has `ignore_eos`, and lets a run change the other two. */
typedef struct {
    tk_rkllm_sampling sampling;
    int max_tokens;
    bool ignore_eos;
} tk_rkllm_settings;

/* Returned by value, through memory that the caller provides, so the larger one's size serves for both. */
typedef union {
    tk_rkllm_parameters_1_2 v1_2;
    tk_rkllm_parameters_1_3 v1_3;
} tk_rkllm_parameters;

/* Start from {0}. */
typedef struct {
    tk_rkllm_release release;
    void *handle;
    tk_rkllm_parameters parameters; /* these two are kept, in case the runtime keeps pointers to them */
    tk_rkllm_callbacks callbacks;

    tk_rkllm_parameters (*default_parameters)(void);
    int (*init)(void **handle, void *parameters, void *callback);
    int (*run)(void *handle, tk_rkllm_input *input, void *inference, void *context);
    int (*abort)(void *handle);
    int (*clear_kv_cache)(void *handle, int keep_system_prompt, int *start, int *end);
    int (*get_kv_cache_size)(void *handle, int *sizes);
    int (*destroy)(void *handle);
} tk_rkllm_library;

/* Loads librkllmrt.so, and calls nothing in it. */
tk_status tk_rkllm_library_find(void **module, tk_error *err);

/* Finds librkllmrt.so and its release, unless one is `declared`. Does not touch the NPU. */
tk_status tk_rkllm_library_open(tk_rkllm_library *library, tk_rkllm_release declared, tk_error *err);

tk_status tk_rkllm_library_load(tk_rkllm_library *library, const tk_backend_spec *spec,
                                const tk_rkllm_settings *settings, tk_rkllm_callback *callback, tk_error *err);

/* One turn, without history; the runtime reuses what it holds of the prompt. Blocks until the reply ends. */
tk_status tk_rkllm_library_run(const tk_rkllm_library *library, int32_t *prompt, int n_tokens,
                               tk_rkllm_settings settings, void *context, tk_error *err);

tk_status tk_rkllm_library_clear_cache(const tk_rkllm_library *library, tk_error *err);

#endif
