/* Picks a repository's quant by reading headers, so that nothing is downloaded that will not run. */
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/store/write.h"
#include "file/tensor/gguf.h"
#include "hub/mmproj.h"
#include "hub/pull/heads.h"
#include "hub/pull/pull.h"

#define FIRST_READ_BYTES ((size_t)1 << 16)
enum { MAX_QUANTS_TRIED = 12 };

static tk_status read_header(tk_hub_repo *repo, tk_hub_file *file, tk_gguf **gguf, tk_error *err)
{
    for (size_t size = FIRST_READ_BYTES;; size *= 4) {
        TK_TRY(tk_hub_read_head(repo, file, size, err));
        bool needs_more = false;
        const tk_status status = tk_gguf_parse(tk_buffer_text(&file->head), file->head.size, gguf, &needs_more, err);
        if (status == TK_OK) return TK_OK;
        /* The parser asks for nothing past its limit. */
        if (!needs_more || size >= file->size_bytes) return tk_fail_within(err, status, "%s", file->path);
    }
}

static tk_status check_architecture(const tk_hub_repo *repo, const tk_hub_file *file, const tk_gguf *gguf,
                                    tk_error *err)
{
    tk_gguf_string text;
    if (!tk_gguf_text(tk_gguf_find(gguf, "general.architecture"), 0, &text))
        return tk_fail(err, TK_INVALID, "%s names no architecture", file->path);
    char name[128] = "";
    memcpy(name, text.data, TK_MIN(text.size, sizeof name - 1));
    return repo->options->check_architecture ? repo->options->check_architecture(name, err) : TK_OK;
}

static bool types_run(const tk_hub_file *file, const tk_gguf *gguf, tk_error *why_not)
{
    for (size_t i = 0; i < tk_gguf_tensor_count(gguf); i++) {
        const tk_tensor *tensor = tk_gguf_tensor(gguf, i);
        if (tensor->type < TK_TYPE_COUNT) continue;
        tk_fail(why_not, TK_UNSUPPORTED, "%s has %s tensors, which troika does not run", file->path, tensor->type_name);
        return false;
    }
    return true;
}

tk_status tk_hub_check_gguf(tk_hub_repo *repo, tk_hub_file *file, tk_error *err)
{
    tk_gguf *gguf;
    TK_TRY(read_header(repo, file, &gguf, err));
    tk_status status = check_architecture(repo, file, gguf, err);
    if (status == TK_OK && !types_run(file, gguf, err)) status = TK_UNSUPPORTED;
    tk_gguf_destroy(gguf);
    return status == TK_OK ? tk_hub_check_model(repo, &file, 1, err) : status;
}

/* `parts` has room for all of the quant's. */
static tk_status inspect_parts(tk_hub_repo *repo, const tk_hub_quant *quant, tk_hub_file **parts, bool *runs,
                               tk_error *err)
{
    for (int i = 0; i < quant->parts.count; i++) {
        tk_status status = tk_hub_quant_part(&repo->listing, quant, i, &parts[i], err);
        if (status != TK_OK) return status == TK_NOT_FOUND ? TK_OK : status;
        tk_gguf *gguf = NULL;
        status = read_header(repo, parts[i], &gguf, err);
        if (status != TK_OK) return status == TK_INVALID || status == TK_UNSUPPORTED ? TK_OK : status;
        if (i == 0) status = check_architecture(repo, parts[i], gguf, err);
        const bool part_runs = status == TK_OK && types_run(parts[i], gguf, err);
        tk_gguf_destroy(gguf);
        if (!part_runs) return status;
    }
    const tk_status status = tk_hub_check_model(repo, parts, (size_t)quant->parts.count, err);
    *runs = status == TK_OK;
    return status == TK_NO_MEMORY || status == TK_IO ? status : TK_OK;
}

/* Clears *runs, and says why in `err`, for a fault that another quant need not share. Fails for any other. */
static tk_status inspect(tk_hub_repo *repo, const tk_hub_quant *quant, bool *runs, tk_error *err)
{
    *runs = false;
    tk_hub_file **parts = tk_calloc((size_t)quant->parts.count, sizeof *parts);
    if (!parts) return tk_fail_memory(err, "reading a header");
    const tk_status status = inspect_parts(repo, quant, parts, runs, err);
    for (int i = 0; !*runs && i < quant->parts.count && parts[i]; i++) tk_buffer_free(&parts[i]->head);
    tk_free(parts);
    return status;
}

/* The best quant that runs, other than `refused`. NULL if there is none among those tried. */
static tk_status find_other(tk_hub_repo *repo, const tk_hub_quants *quants, const tk_hub_quant *refused,
                            const tk_hub_quant **found, tk_error *err)
{
    *found = NULL;
    for (size_t i = 0; i < TK_MIN(quants->count, MAX_QUANTS_TRIED) && !*found; i++) {
        bool runs = false;
        if (&quants->items[i] != refused) TK_TRY(inspect(repo, &quants->items[i], &runs, err));
        if (runs) *found = &quants->items[i];
    }
    return TK_OK;
}

static tk_status fail_absent(const tk_hub_quants *quants, const char *wanted, tk_error *err)
{
    tk_buffer names = {0};
    for (size_t i = 0; i < quants->count && names.size < sizeof err->message; i++)
        tk_buffer_printf(&names, "%s%s", i ? ", " : "", tk_hub_quant_name(quants, &quants->items[i]));
    tk_fail(err, TK_NOT_FOUND, "there is no quant %s; the repository has %s", wanted, tk_buffer_text(&names));
    tk_buffer_free(&names);
    return TK_NOT_FOUND;
}

static tk_status choose(tk_hub_repo *repo, const tk_hub_quants *quants, const tk_hub_quant **chosen, tk_error *err)
{
    const char *wanted = repo->name->quant;
    const tk_hub_quant *first = *chosen = *wanted ? tk_hub_quants_find(quants, wanted) : &quants->items[0];
    if (!first) return fail_absent(quants, wanted, err);
    bool runs;
    TK_TRY(inspect(repo, first, &runs, err));
    if (runs) return TK_OK;

    const tk_error reason = *err;
    const tk_status status = find_other(repo, quants, first, chosen, err);
    if (status != TK_OK) return tk_fail(err, status, "%s; %s", reason.message, err->message);
    if (!*chosen)
        return tk_fail(err, TK_UNSUPPORTED, "%s; found no other quant in the repository that runs", reason.message);
    if (!*wanted) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "%s; %s:%s will run", reason.message, repo->name->id,
                   tk_hub_quant_name(quants, *chosen));
}

/* Gemma 4 does, and so does a Qwen3.5 without an MTP layer of its own. */
static bool takes_head(const tk_gguf *model)
{
    for (size_t i = 0; i < tk_gguf_tensor_count(model); i++)
        if (strstr(tk_gguf_tensor(model, i)->name, ".nextn.eh_proj.")) return false;
    tk_gguf_string name;
    const size_t size = strlen("gemma4");
    return tk_gguf_text(tk_gguf_find(model, "general.architecture"), 0, &name) && name.size >= size &&
           (!memcmp(name.data, "gemma4", size) || !memcmp(name.data, "qwen35", size));
}

/* The head that is to come with the quant, or NULL. The model runs without one that is damaged or of another kind. */
static tk_status choose_head(tk_hub_repo *repo, const tk_hub_quant *quant, tk_hub_file **out, tk_error *err)
{
    *out = NULL;
    tk_hub_file *file = tk_hub_find_head(&repo->listing, quant);
    if (!file) return TK_OK;
    tk_gguf *model = NULL, *head = NULL;
    tk_status status = read_header(repo, quant->file, &model, err);
    const bool is_wanted = status == TK_OK && takes_head(model);
    if (is_wanted) status = read_header(repo, file, &head, err);
    if (is_wanted && status == TK_OK && check_architecture(repo, file, head, err) == TK_OK &&
        types_run(file, head, err))
        *out = file;
    tk_gguf_destroy(model);
    tk_gguf_destroy(head);
    return status == TK_INVALID || status == TK_UNSUPPORTED || status == TK_LIMIT ? TK_OK : status;
}

/* *out is NULL if the repository has no image tower that runs. The model is then still good for text. */
static tk_status choose_tower(tk_hub_repo *repo, const char *model_path, tk_hub_file **out, tk_error *err)
{
    *out = NULL;
    tk_hub_file *best = NULL;
    for (tk_hub_file *file = repo->listing.files; file < repo->listing.files + repo->listing.count; file++)
        if (tk_mmproj_rank(file->path, model_path) > (best ? tk_mmproj_rank(best->path, model_path) : 0)) best = file;
    if (!best || !repo->options->runs_tower) return TK_OK;
    tk_gguf *gguf;
    const tk_status status = read_header(repo, best, &gguf, err);
    if (status != TK_OK) return status == TK_INVALID || status == TK_UNSUPPORTED ? TK_OK : status;
    tk_gguf_string text = {"", 0};
    if (!tk_gguf_text(tk_gguf_find(gguf, "clip.vision.projector_type"), 0, &text))
        tk_gguf_text(tk_gguf_find(gguf, "clip.projector_type"), 0, &text);
    char type[64] = "";
    memcpy(type, text.data, TK_MIN(text.size, sizeof type - 1));
    tk_gguf_destroy(gguf);
    if (repo->options->runs_tower(type)) *out = best;
    return TK_OK;
}

tk_status tk_hub_pull_gguf(tk_hub_repo *repo, const tk_hub_quants *quants, char path[PATH_MAX], tk_error *err)
{
    const tk_hub_quant *quant;
    TK_TRY(choose(repo, quants, &quant, err));
    tk_hub_file *head, *tower;
    TK_TRY(choose_head(repo, quant, &head, err));
    TK_TRY(choose_tower(repo, quant->file->path, &tower, err));
    tk_hub_file **files = tk_calloc((size_t)quant->parts.count + 2, sizeof *files);
    if (!files) return tk_fail_memory(err, "downloading");
    size_t count = 0;
    if (head) files[count++] = head; /* first, so that a model that is whole has them */
    if (tower) files[count++] = tower;
    tk_status status = TK_OK;
    for (int i = 0; status == TK_OK && i < quant->parts.count; i++)
        status = tk_hub_quant_part(&repo->listing, quant, i, &files[count++], err);
    char folder[PATH_MAX];
    if (status == TK_OK) status = tk_hub_gather(repo, files, count, folder, err);
    tk_free(files);
    return status == TK_OK ? tk_store_path(path, err, "%s/%s", folder, quant->file->path) : status;
}
