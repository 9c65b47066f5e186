#include "engine/draft/pair.h"

#include <strings.h>

#include "engine/draft/drafting.h"
#include "engine/draft/fit.h"
#include "engine/internal.h"

enum { DRAFT_CONTEXT = 4096 }; /* it reads only the latest part of a longer text */

/* A head's passes are so short that it leaves the CPU only when told to. Within a budget, so does a draft model, since
 * a second GPU context takes memory. No draft is worth an NPU's copy of its weights. */
static bool may_use_gpu(const tk_draft_file *draft, const tk_engine_options *options)
{
    const char *policy = options->policy ? options->policy : "auto";
    return !strcasecmp(policy, "only:gpu") ||
           (draft->role == TK_ROLE_WHOLE && !options->memory_bytes && !strcasecmp(policy, "auto"));
}

/* The result borrows `machine`, which is the model's and becomes the draft's. */
static tk_engine_options draft_options(const tk_draft_file *draft, tk_engine_options options, tk_machine *machine)
{
    static const int micro_batch = TK_DRAFT_ROWS;
    const bool uses_gpu = may_use_gpu(draft, &options);
    for (int d = 1; d < machine->profile.n_devices; d++)
        if (!uses_gpu || machine->profile.devices[d].kind != TK_KIND_GPU) machine->in_use &= ~(1U << d);
    machine->in_use |= 1;
    if (!uses_gpu) options.policy = NULL;
    options.machine = machine;
    options.role = draft->role;
    const int most = draft->role == TK_ROLE_ASSISTANT ? TK_PAGE_TOKENS : DRAFT_CONTEXT; /* which keeps no keys */
    options.context = TK_MIN(TK_MIN(options.context ? options.context : most, most), draft->trained_context);
    options.micro_batches = &micro_batch;
    options.n_micro_batches = 1;
    options.trace = false;
    options.log = (tk_log){0}; /* the model's own engine reports the devices */
    return options;
}

/* Within a budget, the draft gets what one context needs. */
static tk_status load_draft(const tk_draft_file *draft, const tk_engine_options *shared, tk_engine **out, tk_error *err)
{
    tk_machine machine = *shared->machine;
    tk_engine_options options = draft_options(draft, *shared, &machine);
    if (options.memory_bytes) {
        size_t size_bytes;
        TK_TRY(tk_engine_measure(draft->file, &options, &size_bytes, err));
        const size_t scratch_bytes = size_bytes / 16 + (may_use_gpu(draft, shared) ? 32 : 2) * TK_MIB;
        options.memory_bytes = TK_MIN(options.memory_bytes, size_bytes + scratch_bytes);
    }
    return tk_engine_create(draft->file, &options, out, err);
}

/* The draft loads first, so that the model's context is what fits beside it. */
static tk_status load_both(const tk_model_file *model_file, const tk_draft_file *draft_file, tk_engine_options options,
                           tk_engine **out, tk_error *err)
{
    tk_engine *draft = NULL;
    tk_status status = load_draft(draft_file, &options, &draft, err);
    if (status != TK_OK) return tk_fail_within(err, status, "the draft %s", tk_model_file_path(draft_file->file));
    const size_t draft_bytes = options.memory_bytes ? draft->info.budget_bytes : tk_engine_committed_bytes(draft);
    if (options.memory_bytes) options.memory_bytes = TK_MAX(options.memory_bytes - draft_bytes, 1);
    status = tk_engine_create(model_file, &options, out, err);
    if (status == TK_OK) {
        if (draft_file->role == TK_ROLE_ASSISTANT) {
            tk_assistant_attach(draft->model, (*out)->model);
            if (draft->binding.host) tk_kv_pool_set_reader((*out)->kv, draft->binding.host->setup.mapper);
        }
        (*out)->draft = draft;
        (*out)->draft_file = draft_file->opened;
        return TK_OK;
    }
    tk_engine_destroy(draft);
    if (status != TK_NO_MEMORY) return status;
    return tk_fail_within(err, status, "beside a draft that takes %zu MiB", TK_CEIL_DIV(draft_bytes, TK_MIB));
}

static tk_status load_on_one_runtime(const tk_model_file *model_file, const tk_draft_file *draft_file,
                                     tk_engine_options options, tk_engine **out, tk_error *err)
{
    tk_machine machine;
    tk_runtime *opened = NULL;
    if (!options.machine) TK_TRY(tk_engine_describe_machine(&options, &machine, err));
    if (!options.machine) options.machine = &machine;
    if (!options.runtime) TK_TRY(tk_runtime_open(options.machine, &opened, err));
    if (!options.runtime) options.runtime = opened;
    const tk_status status = load_both(model_file, draft_file, options, out, err);
    tk_runtime_release(opened);
    return status;
}

static bool speculates(const tk_engine_options *options)
{
    return !options->no_speculation && !options->simulate;
}

tk_status tk_engine_create_with_draft(const tk_model_file *model_file, const char *draft_path,
                                      const tk_engine_options *options, tk_engine **out, tk_error *err)
{
    *out = NULL;
    tk_draft_file draft = {0};
    if (speculates(options) && draft_path) TK_TRY(tk_draft_open(model_file, draft_path, &draft, err));
    if (speculates(options) && !draft_path) draft = tk_draft_find_head(model_file);
    if (!draft.file) return tk_engine_create(model_file, options, out, err);
    const tk_status status = load_on_one_runtime(model_file, &draft, *options, out, err);
    if (status != TK_OK) tk_model_file_destroy(draft.opened);
    if (status == TK_OK || status == TK_CANCELLED || draft_path) return status;

    /* Nobody asked for the head, so it must not keep the model from running. */
    tk_error reason = *err;
    TK_TRY(tk_engine_create(model_file, options, out, err));
    tk_fail_within(&reason, status, "the model's head for guessing is not used");
    tk_log_line(&options->log, reason.message);
    return TK_OK;
}

tk_status tk_engine_measure_with_head(const tk_model_file *model_file, const tk_engine_options *options,
                                      size_t *size_bytes, tk_error *err)
{
    TK_TRY(tk_engine_measure(model_file, options, size_bytes, err));
    const tk_draft_file head = speculates(options) ? tk_draft_find_head(model_file) : (tk_draft_file){0};
    if (!head.file) return TK_OK;
    tk_machine machine = *options->machine;
    const tk_engine_options own = draft_options(&head, *options, &machine);
    size_t head_bytes;
    if (tk_engine_measure(head.file, &own, &head_bytes, &(tk_error){0}) == TK_OK &&
        *size_bytes + head_bytes <= options->memory_bytes)
        *size_bytes += head_bytes;
    tk_model_file_destroy(head.opened);
    return TK_OK;
}
