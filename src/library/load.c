/* troika.h: loading a model. */
#include "engine/draft/pair.h"
#include "library/internal.h"
#include "runtime/calibration/store.h"

static tk_status load_template(troika_model *model, const char *source, tk_error *err)
{
    model->template_status = tk_chat_template_create(model->model_file, model->tokenizer, source, &model->chat_template,
                                                     &model->template_error);
    const bool is_the_models_fault = model->template_status != TK_NO_MEMORY && model->template_status != TK_IO;
    if (!source && is_the_models_fault) return TK_OK;
    *err = model->template_error;
    return model->template_status;
}

typedef struct {
    tk_progress progress;
    bool is_cancelled;
} watched_progress;

static bool report(void *context, const char *what, uint64_t done, uint64_t total)
{
    watched_progress *watched = context;
    watched->is_cancelled = watched->is_cancelled || !tk_progress_report(&watched->progress, what, done, total);
    return !watched->is_cancelled;
}

/* Loading goes on after a calibration that fails, but not after one that is cancelled. */
static tk_status calibrate(tk_machine *machine, const tk_engine_options *options, tk_error *err)
{
    watched_progress watched = {options->progress, false};
    tk_calibration_ensure(machine, options->log, (tk_progress){report, &watched}, options->progress);
    return watched.is_cancelled ? tk_fail(err, TK_CANCELLED, "cancelled") : TK_OK;
}

static tk_status load(troika_model *model, const char *path, const troika_load_options *wanted, tk_error *err)
{
    troika_load_options options = TROIKA_LOAD_OPTIONS_INIT;
    TK_TRY(tk_library_take_options(TK_LIBRARY_STRUCT(troika_load_options, user), wanted, &options, err));
    if (!path) return tk_fail(err, TK_INVALID, "the model's path is NULL");
    tk_engine_options engine = {
        .threads = options.threads,
        .context = options.context,
        .memory_bytes = options.memory_bytes,
        .quant = options.quant,
        .cache_type = options.cache_type,
        .devices = options.devices,
        .policy = options.policy,
        .log = {options.on_log, options.user},
        .progress = {options.on_progress, options.user},
    };
    TK_TRY(tk_engine_check_options(&engine, err));
    TK_TRY(tk_model_file_open(path, &model->model_file, err));
    TK_TRY(tk_tokenizer_create(model->model_file, &model->tokenizer, err));
    TK_TRY(load_template(model, options.chat_template, err));
    const tk_vision_options vision = {.path = options.mmproj,
                                      .max_tokens = (int)TK_MIN(options.image_max_tokens, TK_MAX_MICRO_BATCH),
                                      .quantizes = options.quant != NULL};
    TK_TRY(tk_vision_open(model->model_file, &vision, &model->vision, err));

    tk_machine machine = {0};
    TK_TRY(tk_engine_describe_machine(&engine, &machine, err));
    TK_TRY(calibrate(&machine, &engine, err));
    engine.machine = &machine;
    tk_vision_share_budget(model->vision, model->model_file, &engine);
    TK_TRY(tk_engine_create_with_draft(model->model_file, options.draft, &engine, &model->engine, err));
    return tk_library_open_replies(model, err);
}

troika_status troika_load(const char *path, const troika_load_options *options, troika_model **model,
                          troika_error *error)
{
    tk_error err;
    *model = tk_calloc(1, sizeof **model);
    const tk_status status = *model ? load(*model, path, options, &err) : tk_fail_memory(&err, "loading the model");
    if (status != TK_OK) {
        troika_unload(*model);
        *model = NULL;
    }
    return tk_library_outcome(status, &err, error);
}

void troika_unload(troika_model *model)
{
    if (!model) return;
    tk_library_close_replies(model);
    tk_engine_destroy(model->engine);
    tk_vision_destroy(model->vision);
    tk_chat_template_destroy(model->chat_template);
    tk_tokenizer_destroy(model->tokenizer);
    tk_model_file_destroy(model->model_file);
    tk_free(model);
}

bool troika_takes_images(const troika_model *model)
{
    return tk_vision_sees(model->vision);
}

int32_t troika_context_length(const troika_model *model)
{
    return tk_engine_describe(model->engine)->context;
}
