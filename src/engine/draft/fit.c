#include "engine/draft/fit.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "file/file_name.h"
#include "text/tokenizer.h"

/* ---- A draft model: an id must mean the same token to both */

enum { MOST_UNSHARED = 512 }; /* models of one family pad their vocabularies differently, and add a few tokens */

/* Control tokens and padding may differ, as between a base model and its chat version. That only costs guesses. */
static bool is_text(const tk_tokenizer *tokenizer, int32_t id, size_t size_bytes)
{
    return size_bytes > 0 && !tk_tokenizer_is_control(tokenizer, id);
}

static tk_status compare(const tk_tokenizer *model, const tk_tokenizer *draft, tk_error *err)
{
    const int32_t n_model = tk_tokenizer_size(model), n_draft = tk_tokenizer_size(draft);
    if (abs(n_model - n_draft) > MOST_UNSHARED)
        return tk_fail(err, TK_UNSUPPORTED, "its vocabulary has %d tokens, and the model's has %d", n_draft, n_model);
    for (int32_t id = 0; id < TK_MIN(n_model, n_draft); id++) {
        size_t model_bytes, draft_bytes;
        const char *in_model = tk_tokenizer_piece(model, id, &model_bytes);
        const char *in_draft = tk_tokenizer_piece(draft, id, &draft_bytes);
        const bool may_differ = !is_text(model, id, model_bytes) || !is_text(draft, id, draft_bytes) ||
                                id >= TK_MAX(n_model, n_draft) - TK_MIN(MOST_UNSHARED, n_model / 100);
        if (!may_differ && (model_bytes != draft_bytes || memcmp(in_model, in_draft, model_bytes) != 0))
            return tk_fail(err, TK_UNSUPPORTED, "its vocabulary differs from the model's at token %d", id);
    }
    return TK_OK;
}

static tk_status check_vocabulary(const tk_model_file *model_file, const tk_model_file *draft_file, tk_error *err)
{
    tk_tokenizer *model = NULL, *draft = NULL;
    tk_status status = tk_tokenizer_create(model_file, &model, err);
    if (status == TK_OK) status = tk_tokenizer_create(draft_file, &draft, err);
    if (status == TK_OK) status = compare(model, draft, err);
    tk_tokenizer_destroy(model);
    tk_tokenizer_destroy(draft);
    return status;
}

/* ---- A head: it works on the model's own rows */

static bool takes_head(const tk_model *model, tk_model_role role)
{
    const char *family = role == TK_ROLE_ASSISTANT ? "gemma4" : "qwen35";
    return !strncmp(model->architecture, family, strlen(family));
}

/* The model's last layer of the same kind, sliding or not; or NULL. */
static const tk_layer *source_of(const tk_layer *layer, const tk_model *model)
{
    for (int i = model->n_layers - 1; i >= 0; i--)
        if (!model->layers[i].window == !layer->window) return &model->layers[i];
    return NULL;
}

static tk_status check_head(const tk_model *model, const tk_model *head, tk_error *err)
{
    if (!takes_head(model, head->role))
        return tk_fail(err, TK_UNSUPPORTED, "it is %s, and the model is a %s",
                       head->role == TK_ROLE_ASSISTANT ? "Gemma 4's assistant" : "Qwen3.5's MTP layer",
                       model->architecture);
    if (head->width != model->width || head->n_vocab != model->n_vocab)
        return tk_fail(err, TK_UNSUPPORTED, "it is for a model of width %d with %d tokens, not of width %d with %d",
                       head->width, head->n_vocab, model->width, model->n_vocab);
    for (int i = 0; head->role == TK_ROLE_ASSISTANT && i < head->n_layers; i++) {
        const tk_layer *layer = &head->layers[i], *source = source_of(layer, model);
        if (!source || source->n_kv_heads != layer->n_kv_heads || source->head_dim != layer->head_dim)
            return tk_fail(err, TK_UNSUPPORTED, "its layer %d reads %d KV heads of size %d, which the model lacks", i,
                           layer->n_kv_heads, layer->head_dim);
    }
    return TK_OK;
}

void tk_assistant_attach(tk_model *assistant, const tk_model *model)
{
    assistant->kv.n_parts = model->kv.n_parts;
    for (tk_layer *layer = assistant->layers; layer < assistant->layers + assistant->n_layers; layer++) {
        const tk_layer *source = source_of(layer, model);
        layer->window = source->window;
        layer->part = source->part;
        layer->offset = source->offset;
    }
}

/* ---- Either */

/* A whole model that has an MTP layer is a draft model, unless only a head will do. */
static tk_status check(const tk_model_file *model_file, const tk_model *model, bool wants_head, tk_draft_file *draft,
                       tk_error *err)
{
    tk_model *built = NULL;
    const bool has_layer = tk_model_file_has_mtp_layer(draft->file);
    tk_status status = has_layer && wants_head ? TK_INVALID : tk_model_create(draft->file, &built, err);
    if (status == TK_INVALID && has_layer) status = tk_model_create_mtp_layer(draft->file, &built, err);
    TK_TRY(status);
    draft->role = built->role;
    draft->trained_context = built->trained_context;
    if (model->pooler || built->pooler)
        status = tk_fail(err, TK_UNSUPPORTED, "%s does not generate text", model->pooler ? "the model" : "it");
    else if (built->role != TK_ROLE_WHOLE)
        status = check_head(model, built, err);
    else
        status = wants_head ? TK_UNSUPPORTED : check_vocabulary(model_file, draft->file, err);
    tk_model_destroy(built);
    return status;
}

static tk_status open_and_check(const tk_model_file *model_file, const tk_model *model, const char *path,
                                bool wants_head, tk_draft_file *out, tk_error *err)
{
    tk_draft_file draft = {0};
    TK_TRY(tk_model_file_open(path, &draft.opened, err));
    draft.file = draft.opened;
    const tk_status status = check(model_file, model, wants_head, &draft, err);
    if (status == TK_OK)
        *out = draft;
    else
        tk_model_file_destroy(draft.opened);
    return status;
}

tk_status tk_draft_open(const tk_model_file *model_file, const char *path, tk_draft_file *out, tk_error *err)
{
    tk_model *model;
    TK_TRY(tk_model_create(model_file, &model, err));
    const tk_status status = open_and_check(model_file, model, path, false, out, err);
    tk_model_destroy(model);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s cannot be the draft", path);
}

/* Of the heads in a folder that fit, the one whose name is most like the model's. */
static tk_draft_file find_in(const char *folder, const char *name, const tk_model_file *model_file,
                             const tk_model *model)
{
    tk_draft_file best = {0};
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0, best_likeness = -1; i < count; free(entries[i++])) {
        const int likeness = tk_name_head_likeness(entries[i]->d_name, name);
        char path[PATH_MAX];
        tk_draft_file found;
        if (likeness <= best_likeness ||
            snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name) >= (int)sizeof path ||
            open_and_check(model_file, model, path, true, &found, &(tk_error){0}) != TK_OK)
            continue;
        tk_model_file_destroy(best.opened);
        best = found;
        best_likeness = likeness;
    }
    free(entries);
    return best;
}

/* A large quant has a folder of its own, such as Q8_0/, and the head lies above that. */
static tk_draft_file find_beside(const tk_model_file *model_file, const tk_model *model)
{
    const char *path = tk_model_file_path(model_file), *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%.*s", *path == '/' ? "" : "./", slash ? (int)(slash - path) : 0, path);
    const tk_draft_file found = find_in(*folder ? folder : "/", name, model_file, model);
    char *last = strrchr(folder, '/');
    if (found.file || !last || !last[1] || !strstr(name, last + 1)) return found;
    last[last == folder] = '\0';
    return find_in(folder, name, model_file, model);
}

tk_draft_file tk_draft_find_head(const tk_model_file *model_file)
{
    tk_draft_file found = {0};
    tk_model *model;
    if (tk_model_create(model_file, &model, &(tk_error){0}) != TK_OK) return found;
    if (takes_head(model, TK_ROLE_MTP_LAYER) && tk_model_file_has_mtp_layer(model_file))
        found = (tk_draft_file){model_file, NULL, TK_ROLE_MTP_LAYER, model->trained_context};
    else if (!model->pooler && (takes_head(model, TK_ROLE_MTP_LAYER) || takes_head(model, TK_ROLE_ASSISTANT)))
        found = find_beside(model_file, model);
    tk_model_destroy(model);
    return found;
}
