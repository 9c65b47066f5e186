#include "engine/draft/pair.h"

#include "engine/internal.h"

static const int draft_micro_batch = 64; /* keeps its workspace small; it reads a prompt only once */

/* Within a budget, the draft gets what an ordinary context needs, and stops guessing past that. */
static tk_status load_draft(const tk_model_file *file, tk_engine_options options, tk_engine **out, tk_error *err)
{
    tk_model *model;
    TK_TRY(tk_model_create(file, &model, err));
    options.context = TK_MIN(options.context, model->trained_context);
    tk_model_destroy(model);
    options.micro_batches = &draft_micro_batch;
    options.n_micro_batches = 1;
    options.trace = false;
    options.log = (tk_log){0}; /* the model's own engine reports the devices */
    if (options.memory_bytes) {
        size_t size_bytes;
        TK_TRY(tk_engine_measure(file, &options, &size_bytes, err));
        options.memory_bytes = TK_MIN(options.memory_bytes, size_bytes + size_bytes / 16 + TK_MIB); /* for scratch */
    }
    return tk_engine_create(file, &options, out, err);
}

/* The draft loads first, so that the model's context is what fits beside it. */
tk_status tk_engine_create_with_draft(const tk_model_file *model_file, const tk_model_file *draft_file,
                                      const tk_engine_options *options, tk_engine **out, tk_error *err)
{
    if (!draft_file) return tk_engine_create(model_file, options, out, err);
    *out = NULL;
    tk_engine *draft = NULL;
    tk_status status = load_draft(draft_file, *options, &draft, err);
    if (status != TK_OK) return tk_fail_within(err, status, "the draft %s", tk_model_file_path(draft_file));

    tk_engine_options own = *options;
    own.runtime = tk_engine_runtime(draft);
    const size_t draft_bytes = own.memory_bytes ? draft->info.budget_bytes : tk_engine_committed_bytes(draft);
    if (own.memory_bytes) own.memory_bytes = TK_MAX(own.memory_bytes - draft_bytes, 1);
    status = tk_engine_create(model_file, &own, out, err);
    if (status == TK_OK) {
        (*out)->draft = draft;
        return TK_OK;
    }
    tk_engine_destroy(draft);
    if (status != TK_NO_MEMORY) return status;
    return tk_fail_within(err, status, "beside a draft that takes %zu MiB", TK_CEIL_DIV(draft_bytes, TK_MIB));
}
