/* Picks the files of a transformers repository that troika reads, once their headers show that it will run. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"
#include "file/identify.h"
#include "file/json.h"
#include "file/tensor/safetensors.h"
#include "hub/pull/pull.h"

#define INDEX_NAME "model.safetensors.index.json"
#define MAX_SIDE_FILE_BYTES (64 * TK_MIB)

/* Fetched before the weights, so that a folder with all of its weights is whole. */
static const char *const side_files[] = {
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "sentence_bert_config.json",
};

typedef struct {
    tk_hub_file **files; /* with room for the whole listing */
    size_t count;
} selection;

static void include(selection *chosen, tk_hub_file *file)
{
    if (!file || file->chosen) return;
    file->chosen = true;
    chosen->files[chosen->count++] = file;
}

static tk_status read_whole(tk_hub_repo *repo, tk_hub_file *file, tk_error *err)
{
    if (file->size_bytes > MAX_SIDE_FILE_BYTES)
        return tk_fail(err, TK_LIMIT, "%s is over the limit of %zu bytes", file->path, MAX_SIDE_FILE_BYTES);
    return tk_hub_read_head(repo, file, file->size_bytes, err);
}

static tk_status read_json(tk_hub_repo *repo, tk_hub_file *file, json_t **out, tk_error *err)
{
    TK_TRY(read_whole(repo, file, err));
    const tk_status status = tk_json_parse(tk_buffer_text(&file->head), file->head.size, out, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", file->path);
}

/* Where the length is absurd, the first bytes are enough to say what is wrong. */
static tk_status read_header(tk_hub_repo *repo, tk_hub_file *file, tk_error *err)
{
    uint64_t header_bytes = 0;
    TK_TRY(tk_hub_read_head(repo, file, TK_IDENTIFY_BYTES, err));
    memcpy(&header_bytes, tk_buffer_text(&file->head), TK_MIN(file->head.size, sizeof header_bytes));
    if (header_bytes > TK_SAFETENSORS_MAX_HEADER_BYTES) return TK_OK;
    return tk_hub_read_head(repo, file, sizeof header_bytes + header_bytes, err);
}

static tk_status check(tk_hub_repo *repo, const selection *chosen, tk_error *err)
{
    TK_TRY(tk_hub_check_space(repo, chosen->files, chosen->count, err));
    for (size_t i = 0; i < chosen->count; i++) {
        tk_hub_file *file = chosen->files[i];
        TK_TRY(tk_name_ends_with(file->path, ".safetensors") ? read_header(repo, file, err)
                                                             : read_whole(repo, file, err));
    }
    return tk_hub_check_model(repo, chosen->files, chosen->count, err);
}

static tk_status check_config(const tk_hub_repo *repo, const json_t *config, tk_error *err)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    if (!type) return tk_fail(err, TK_INVALID, "config.json has no model_type");
    if (repo->options->check_architecture) TK_TRY(repo->options->check_architecture(type, err));
    const json_t *quantization = json_object_get(config, "quantization_config");
    const char *method = json_string_value(json_object_get(quantization, "quant_method"));
    if (method && strcasecmp(method, "awq") != 0 && strcmp(method, "mxfp4") != 0)
        return tk_fail(err, TK_UNSUPPORTED,
                       "the weights are quantised with %s, which troika does not run: use the model's original, AWQ "
                       "or GGUF repository",
                       method);
    return TK_OK;
}

/* By the index, since some repositories hold the same weights twice. */
static tk_status include_shards(const tk_hub_repo *repo, const json_t *index, selection *chosen, tk_error *err)
{
    json_t *map = json_object_get(index, "weight_map"), *value;
    if (!json_object_size(map)) return tk_fail(err, TK_INVALID, INDEX_NAME " has no weight_map");
    const char *tensor;
    json_object_foreach (map, tensor, value) {
        const char *path = json_is_string(value) ? json_string_value(value) : "";
        tk_hub_file *shard = tk_hub_listing_find(&repo->listing, path);
        if (!shard)
            return tk_fail(err, TK_INVALID, INDEX_NAME " puts %s in '%s', which the repository lacks", tensor, path);
        include(chosen, shard);
    }
    return TK_OK;
}

/* sentence-transformers keeps each step after the model in a folder of its own. */
static tk_status include_modules(tk_hub_repo *repo, selection *chosen, tk_error *err)
{
    static const char *const names[] = {"config.json", "model.safetensors"};
    tk_hub_file *list = tk_hub_listing_find(&repo->listing, "modules.json");
    if (!list) return TK_OK;
    json_t *modules;
    TK_TRY(read_json(repo, list, &modules, err));
    include(chosen, list);
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *folder = json_string_value(json_object_get(json_array_get(modules, i), "path"));
        for (size_t j = 0; folder && *folder && j < TK_COUNT(names); j++) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s/%s", folder, names[j]);
            include(chosen, tk_hub_listing_find(&repo->listing, path));
        }
    }
    json_decref(modules);
    return TK_OK;
}

static tk_status choose(tk_hub_repo *repo, selection *chosen, tk_error *err)
{
    const tk_hub_listing *listing = &repo->listing;
    tk_hub_file *config = tk_hub_listing_find(listing, "config.json");
    tk_hub_file *single = tk_hub_listing_find(listing, "model.safetensors");
    tk_hub_file *index = tk_hub_listing_find(listing, INDEX_NAME);
    if (!config) return tk_fail(err, TK_UNSUPPORTED, "the repository has neither a GGUF model nor a config.json");

    json_t *json;
    TK_TRY(read_json(repo, config, &json, err));
    tk_status status = check_config(repo, json, err);
    json_decref(json);
    TK_TRY(status);
    if (!single && !index)
        return tk_fail(err, TK_UNSUPPORTED, "the repository has neither a GGUF model nor model.safetensors");
    if (!tk_hub_listing_find(listing, "tokenizer.json"))
        return tk_fail(err, TK_UNSUPPORTED, "the repository has no tokenizer.json: look for a GGUF of this model");

    for (size_t i = 0; i < TK_COUNT(side_files); i++) include(chosen, tk_hub_listing_find(listing, side_files[i]));
    TK_TRY(include_modules(repo, chosen, err));
    include(chosen, single ? single : index);
    if (single) return TK_OK;
    TK_TRY(read_json(repo, index, &json, err));
    status = include_shards(repo, json, chosen, err);
    json_decref(json);
    return status;
}

tk_status tk_hub_pull_safetensors(tk_hub_repo *repo, char path[PATH_MAX], tk_error *err)
{
    selection chosen = {.files = tk_calloc(repo->listing.count, sizeof *chosen.files)};
    tk_status status = chosen.files ? choose(repo, &chosen, err) : tk_fail_memory(err, "downloading");
    if (status == TK_OK) status = check(repo, &chosen, err);
    if (status == TK_OK) status = tk_hub_gather(repo, chosen.files, chosen.count, path, err);
    tk_free(chosen.files);
    return status;
}
