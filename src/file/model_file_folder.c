/* Finds the weights in a folder and opens them. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "file/file_name.h"
#include "file/model_file_internal.h"
#include "file/tensor/safetensors.h"

#define WEIGHTS_NAME "model.safetensors"
#define VARIANT_STEM "model."
#define INDEX_STEM "model.safetensors.index."
#define INDEX_NAME INDEX_STEM "json"

/* The files of one kind: how many, and the first two names in byte order. */
typedef struct {
    size_t count;
    char first[NAME_MAX + 1], second[NAME_MAX + 1];
} candidates;

typedef struct {
    bool has_weights, has_index, has_variant_index;
    candidates safetensors, shards, adapters, ggufs, later_gguf_parts, pickles;
} listing;

static void note(candidates *kind, const char *name)
{
    if (kind->count == 0 || strcmp(name, kind->first) < 0) {
        memcpy(kind->second, kind->first, sizeof kind->second);
        snprintf(kind->first, sizeof kind->first, "%s", name);
    } else if (kind->count == 1 || strcmp(name, kind->second) < 0) {
        snprintf(kind->second, sizeof kind->second, "%s", name);
    }
    kind->count++;
}

static bool is_pickle(const char *name)
{
    return (strstr(name, "pytorch_model") && tk_name_ends_with(name, ".bin")) || tk_name_ends_with(name, ".pth");
}

static void classify(listing *files, const char *name)
{
    tk_part_name part;
    if (name[0] == '.') return; /* macOS leaves a "._NAME" beside each file that it copies */
    if (strcmp(name, WEIGHTS_NAME) == 0)
        files->has_weights = true;
    else if (strcmp(name, INDEX_NAME) == 0)
        files->has_index = true;
    else if (strncmp(name, INDEX_STEM, strlen(INDEX_STEM)) == 0 && tk_name_ends_with(name, ".json"))
        files->has_variant_index = true;
    else if (strcmp(name, "adapter_model.safetensors") == 0)
        note(&files->adapters, name);
    else if (tk_name_ends_with(name, ".safetensors"))
        note(tk_name_is_part(name, ".safetensors", &part) ? &files->shards : &files->safetensors, name);
    else if (tk_name_is_part(name, ".gguf", &part) && part.number > 1)
        note(&files->later_gguf_parts, name);
    else if (tk_name_ends_with(name, ".gguf") && !tk_name_is_side_gguf(name))
        note(&files->ggufs, name);
    else if (is_pickle(name))
        note(&files->pickles, name);
}

static tk_status list_folder(const char *folder, listing *out, tk_error *err)
{
    DIR *stream = opendir(folder);
    if (!stream) return tk_fail(err, TK_IO, "cannot open %s: %s", folder, strerror(errno));
    const struct dirent *entry;
    for (errno = 0; (entry = readdir(stream)); errno = 0) classify(out, entry->d_name);
    const int code = errno;
    closedir(stream);
    return code ? tk_fail(err, TK_IO, "cannot list %s: %s", folder, strerror(code)) : TK_OK;
}

static tk_status add_file(tk_model_file *model_file, const char *name, tk_error *err)
{
    char *path = tk_format("%s/%s", model_file->path, name);
    if (!path) return tk_fail_memory(err, "opening the model");
    tk_regular_file *input = &model_file->inputs[model_file->input_count++];
    tk_status status = tk_model_file_open_input(model_file, path, input, err);
    tk_free(path);
    TK_TRY(status);
    const size_t first = model_file->table.count;
    status = tk_safetensors_read(input, &model_file->table, err);
    if (status == TK_OK) status = tk_tensor_table_check_extents(&model_file->table, first, input->size_bytes, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", input->path);
}

static tk_status open_single(tk_model_file *model_file, const char *name, tk_error *err)
{
    tk_part_name part;
    if (tk_name_is_part(name, ".safetensors", &part) && part.count > 1)
        return tk_fail(err, TK_NOT_FOUND, "%s/%s is one of %d shards, but no " INDEX_NAME " lists it", model_file->path,
                       name, part.count);
    TK_TRY(tk_model_file_reserve_inputs(model_file, 1, err));
    TK_TRY(add_file(model_file, name, err));
    return tk_tensor_table_index(&model_file->table, err);
}

/* Puts each file that the map names into `shards`, as a key. */
static tk_status collect_shards(json_t *weight_map, json_t *shards, tk_error *err)
{
    if (json_object_size(weight_map) == 0) return tk_fail(err, TK_INVALID, "weight_map is missing or empty");
    const char *tensor;
    json_t *file;
    json_object_foreach (weight_map, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || strlen(name) != json_string_length(file))
            return tk_fail(err, TK_INVALID, "tensor %.200s has no file name", tensor);
        /* Links may lead anywhere: the Hugging Face cache makes every file one. */
        if (!tk_name_stays_inside(name))
            return tk_fail(err, TK_INVALID, "\"%.200s\" is not a file inside the folder", name);
        if (json_object_set_new(shards, name, json_null()) != 0) return tk_fail_memory(err, "listing shards");
    }
    return TK_OK;
}

static tk_status open_shards(tk_model_file *model_file, const char *index_name, json_t *weight_map, json_t *shards,
                             tk_error *err)
{
    const char *name;
    json_t *value;
    TK_TRY(tk_model_file_reserve_inputs(model_file, json_object_size(shards), err));
    json_object_foreach (shards, name, value) {
        const tk_status status = add_file(model_file, name, err);
        if (status == TK_NOT_FOUND) return tk_fail(err, status, "a shard is missing: %s/%s", model_file->path, name);
        TK_TRY(status);
    }
    TK_TRY(tk_tensor_table_index(&model_file->table, err));
    json_object_foreach (weight_map, name, value) {
        if (!tk_model_file_find(model_file, name))
            return tk_fail(err, TK_INVALID, "%s/%s lacks tensor %.200s, which %s lists", model_file->path,
                           json_string_value(value), name, index_name);
    }
    return TK_OK;
}

static tk_status open_indexed(tk_model_file *model_file, const char *index_name, const char *weights_name,
                              tk_error *err)
{
    json_t *index;
    TK_TRY(tk_model_file_read_json(model_file, index_name, &index, err));
    json_t *weight_map = json_object_get(index, "weight_map"), *shards = json_object();
    tk_status status = collect_shards(weight_map, shards, err);
    if (status != TK_OK)
        tk_fail_within(err, status, "%s/%s", model_file->path, index_name);
    else if (weights_name && !json_object_get(shards, weights_name))
        status = open_single(model_file, weights_name, err);
    else
        status = open_shards(model_file, index_name, weight_map, shards, err);
    json_decref(shards);
    json_decref(index);
    return status;
}

/* transformers' `variant="fp16"` gives model.fp16-00001-of-00003.safetensors and model.safetensors.index.fp16.json. */
static bool is_variant_shard(const char *name, tk_part_name *part)
{
    return tk_name_is_part(name, ".safetensors", part) && part->stem_bytes > strlen(VARIANT_STEM) &&
           strncmp(name, VARIANT_STEM, strlen(VARIANT_STEM)) == 0;
}

static tk_status open_named(tk_model_file *model_file, const listing *files, const char *name, tk_error *err)
{
    tk_part_name part;
    if (files->has_variant_index && is_variant_shard(name, &part)) {
        char index_name[NAME_MAX + 1];
        snprintf(index_name, sizeof index_name, INDEX_STEM "%.*s.json", (int)(part.stem_bytes - strlen(VARIANT_STEM)),
                 name + strlen(VARIANT_STEM));
        return open_indexed(model_file, index_name, name, err);
    }
    if (files->has_index && strcmp(name, WEIGHTS_NAME) != 0) return open_indexed(model_file, INDEX_NAME, name, err);
    return open_single(model_file, name, err);
}

static tk_status open_gguf(tk_model_file *model_file, const char *name, tk_error *err)
{
    char *path = tk_format("%s/%s", model_file->path, name);
    if (!path) return tk_fail_memory(err, "opening the model");
    tk_free(model_file->path);
    model_file->path = NULL;
    const tk_status status = tk_model_file_fill_from_gguf(model_file, path, err);
    tk_free(path);
    return status;
}

static tk_status fail_ambiguous(const char *folder, const candidates *kind, tk_error *err)
{
    return tk_fail(err, TK_INVALID, "%s holds %zu models (%s, %s%s); give the path of one", folder, kind->count,
                   kind->first, kind->second, kind->count > 2 ? ", ..." : "");
}

tk_status tk_model_file_fill_from_folder(tk_model_file *model_file, const char *folder, const char *weights_name,
                                         tk_error *err)
{
    listing files = {0};
    model_file->path = tk_strdup(folder);
    if (!model_file->path) return tk_fail_memory(err, "opening the model");
    for (size_t i = 0; i < model_file->preview_count; i++) classify(&files, model_file->previews[i].name);
    if (!model_file->previews) TK_TRY(list_folder(folder, &files, err));

    /* As in transformers, the single file wins over an index. */
    if (!weights_name && files.has_weights) weights_name = WEIGHTS_NAME;
    if (weights_name) return open_named(model_file, &files, weights_name, err);
    if (files.has_index) return open_indexed(model_file, INDEX_NAME, NULL, err);

    if (files.ggufs.count > 1) return fail_ambiguous(folder, &files.ggufs, err);
    if (files.ggufs.count) return open_gguf(model_file, files.ggufs.first, err);
    if (files.later_gguf_parts.count) return open_gguf(model_file, files.later_gguf_parts.first, err);
    if (files.shards.count) return open_named(model_file, &files, files.shards.first, err);
    if (files.safetensors.count > 1) return fail_ambiguous(folder, &files.safetensors, err);
    if (files.safetensors.count) return open_single(model_file, files.safetensors.first, err);
    if (files.adapters.count)
        return tk_fail(err, TK_UNSUPPORTED, "%s holds a LoRA adapter, not a model; merge it into its base model",
                       folder);
    if (files.pickles.count)
        return tk_fail(err, TK_UNSUPPORTED,
                       "%s has its weights in PyTorch's own format (%s); get the model as safetensors or GGUF", folder,
                       files.pickles.first);
    return tk_tensor_table_index(&model_file->table, err);
}
