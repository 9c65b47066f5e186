#include "service/backend/rkllm/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/util.h"
#include "device/rockchip.h"

#define LIBRARY_NAME "librkllmrt.so"
#define OLDEST_DRIVER "0.9.7" /* on an older one the runtime only warns, starts, and fails its matmuls */
#define WANTED_DRIVER "0.9.8" /* by its manual */

enum { WANTED_FILES = 65536 }; /* the runtime takes a descriptor for each buffer */

_Static_assert(sizeof(void *) != 8 ||
                   (sizeof(tk_rkllm_parameters_1_2) == 208 && sizeof(tk_rkllm_parameters_1_3) == 184 &&
                    sizeof(tk_rkllm_input) == 160 && sizeof(tk_rkllm_result) == 72),
               "the runtime's sizes");

static tk_status find_symbols(tk_rkllm_library *library, void *module, tk_error *err)
{
    const struct {
        const char *name;
        void *pointer;
    } symbols[] = {
        {"rkllm_createDefaultParam", &library->default_parameters},
        {"rkllm_init", &library->init},
        {"rkllm_run", &library->run},
        {"rkllm_abort", &library->abort},
        {"rkllm_clear_kv_cache", &library->clear_kv_cache},
        {"rkllm_get_kv_cache_size", &library->get_kv_cache_size},
        {"rkllm_destroy", &library->destroy},
    };
    for (size_t i = 0; i < TK_COUNT(symbols); i++) {
        const void *address = dlsym(module, symbols[i].name);
        if (!address)
            return tk_fail(err, TK_UNSUPPORTED,
                           LIBRARY_NAME " lacks %s, so it is older than 1.2.1: install 1.2.1 to 1.3", symbols[i].name);
        memcpy(symbols[i].pointer, &address, sizeof address);
    }
    return TK_OK;
}

static tk_status check_driver(tk_error *err)
{
    const tk_rockchip_npu npu = tk_rockchip_npu_find();
    if (tk_rockchip_driver_is_before(&npu, OLDEST_DRIVER))
        return tk_fail(err, TK_UNSUPPORTED,
                       "the rknpu driver is too old: it is %s, and RKLLM needs " OLDEST_DRIVER "; update the kernel",
                       npu.driver_version);
    /* The worker's output is the server's log. */
    if (tk_rockchip_driver_is_before(&npu, WANTED_DRIVER))
        dprintf(STDERR_FILENO, "the rknpu driver is %s, and RKLLM's manual asks for " WANTED_DRIVER "\n",
                npu.driver_version);
    return TK_OK;
}

tk_status tk_rkllm_library_find(void **module, tk_error *err)
{
    *module = dlopen(LIBRARY_NAME, RTLD_NOW | RTLD_LOCAL);
    if (*module) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "%s; install Rockchip's RKLLM runtime, or name its folder in LD_LIBRARY_PATH",
                   dlerror()); /* NOLINT(concurrency-mt-unsafe): each thread has its own message */
}

/* The manual's defaults. */
static bool holds_defaults(const tk_rkllm_extension *extension)
{
    return extension->enabled_cpus_num == 4 && extension->n_batch == 1;
}

/* The runtime has no call that gives its version, but each release has those defaults in another place. */
tk_status tk_rkllm_library_open(tk_rkllm_library *library, tk_rkllm_release declared, tk_error *err)
{
    TK_TRY(check_driver(err));
    void *module;
    TK_TRY(tk_rkllm_library_find(&module, err));
    TK_TRY(find_symbols(library, module, err));
    library->parameters = library->default_parameters();
    const bool is_1_2 = holds_defaults(&library->parameters.v1_2.extend_param);
    const bool is_1_3 = holds_defaults(&library->parameters.v1_3.extend_param);
    if (!declared && is_1_2 == is_1_3)
        return tk_fail(err, TK_UNSUPPORTED,
                       "cannot tell which release " LIBRARY_NAME " is; if it is one of these, add version=1.2 or "
                       "version=1.3 after the file's name");
    library->release = declared ? declared : is_1_2 ? TK_RKLLM_1_2 : TK_RKLLM_1_3;
    return TK_OK;
}

static rlim_t raise_file_limit(void)
{
    struct rlimit files = {0};
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= WANTED_FILES) return files.rlim_cur;
    const struct rlimit raised = {TK_MIN(files.rlim_max, WANTED_FILES), files.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
}

static void set_shared(tk_rkllm_shared_parameters *shared, const tk_backend_spec *spec,
                       const tk_rkllm_settings *settings)
{
    shared->model_path = spec->file;
    shared->max_context_len = spec->context;
    shared->max_new_tokens = settings->max_tokens;
    shared->top_k = settings->sampling.top_k;
    shared->top_p = settings->sampling.top_p;
    shared->temperature = settings->sampling.temperature;
    shared->repeat_penalty = settings->sampling.repeat_penalty;
    shared->frequency_penalty = settings->sampling.frequency_penalty;
    shared->presence_penalty = settings->sampling.presence_penalty;
    shared->mirostat = 0;
}

tk_status tk_rkllm_library_load(tk_rkllm_library *library, const tk_backend_spec *spec,
                                const tk_rkllm_settings *settings, tk_rkllm_callback *callback, tk_error *err)
{
    void *listener = &library->callbacks;
    if (library->release == TK_RKLLM_1_2) {
        tk_rkllm_parameters_1_2 *parameters = &library->parameters.v1_2;
        set_shared(&parameters->shared, spec, settings);
        parameters->skip_special_token = true;
        parameters->is_async = false;
        memcpy(&listener, &callback, sizeof listener);
    } else {
        tk_rkllm_parameters_1_3 *parameters = &library->parameters.v1_3;
        set_shared(&parameters->shared, spec, settings);
        parameters->skip_special_token = true;
        parameters->ignore_eos_token = settings->ignore_eos;
        parameters->is_async = false;
        library->callbacks.result_callback = callback;
    }
    const rlim_t file_limit = raise_file_limit();
    void *handle = NULL;
    const int result = library->init(&handle, &library->parameters, listener);
    if (result == 0) {
        library->handle = handle;
        return TK_OK;
    }
    tk_fail(err, TK_IO, "rkllm_init gave %d for %s; is it converted for this chip and release, and for context=%d?",
            result, spec->file, spec->context);
    if (file_limit < WANTED_FILES)
        tk_fail(err, TK_IO, "%s Open files are limited to %lu, and it may need %d (ulimit -n)", err->message,
                (unsigned long)file_limit, WANTED_FILES);
    return TK_IO;
}

tk_status tk_rkllm_library_run(const tk_rkllm_library *library, int32_t *prompt, int n_tokens,
                               tk_rkllm_settings settings, void *context, tk_error *err)
{
    tk_rkllm_input input = {.role = "user", .input_type = TK_RKLLM_INPUT_TOKENS, .n_tokens = (size_t)n_tokens};
    input.input_ids = prompt;
    tk_rkllm_inference_1_2 older = {.mode = TK_RKLLM_GENERATE};
    tk_rkllm_inference_1_3 newer = {
        .mode = TK_RKLLM_GENERATE, .sampling_params = &settings.sampling, .max_new_tokens = settings.max_tokens};
    void *inference = library->release == TK_RKLLM_1_2 ? (void *)&older : (void *)&newer;
    const int result = library->run(library->handle, &input, inference, context);
    return result == 0 ? TK_OK : tk_fail(err, TK_IO, "rkllm_run gave %d", result);
}

tk_status tk_rkllm_library_clear_cache(const tk_rkllm_library *library, tk_error *err)
{
    const int result = library->clear_kv_cache(library->handle, 0, NULL, NULL);
    return result == 0 ? TK_OK : tk_fail(err, TK_IO, "rkllm_clear_kv_cache gave %d", result);
}
