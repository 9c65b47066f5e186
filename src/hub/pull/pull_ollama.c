/* Fetches a model from a registry of Ollama's kind: its manifest, then a blob for each layer. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "file/store/home.h"
#include "file/store/write.h"
#include "hub/catalog/changes.h"
#include "hub/catalog/sources.h"
#include "hub/pull/pull.h"

enum { SHORT_DIGEST = 12 };

typedef struct {
    const tk_ollama_name *name;
    tk_hub_name shown;
    tk_hub_cache store;
    tk_hub_repo repo;
    char target[TK_OLLAMA_NAME_BYTES];
    tk_buffer text;
    tk_ollama_manifest manifest;
    tk_hub_file files[TK_MAX_MANIFEST_LAYERS + 1]; /* one for each layer */
    char labels[TK_MAX_MANIFEST_LAYERS + 1][SHORT_DIGEST + sizeof ".gguf"];
} ollama_pull;

static void announce(const ollama_pull *self, const char *step, const tk_ollama_layer *layer)
{
    const tk_hub_options *options = self->repo.options;
    if (options->begin_step) options->begin_step(options->progress.context, step, layer);
}

static tk_status connect_to_registry(ollama_pull *self, tk_error *err)
{
    const tk_ollama_name *name = self->name;
    const char *mirror = strcasecmp(name->host, TK_OLLAMA_REGISTRY) ? NULL : tk_environment("TROIKA_OLLAMA_REGISTRY");
    const bool is_plain = name->is_insecure && strcasecmp(name->host, TK_OLLAMA_REGISTRY) != 0;
    char endpoint[TK_OLLAMA_NAME_BYTES];
    snprintf(endpoint, sizeof endpoint, "%s://%s", is_plain ? "http" : "https", name->host);
    return tk_http_create_for_registry(mirror ? mirror : endpoint, &self->repo.options->progress, &self->repo.http,
                                       err);
}

static tk_status fetch_manifest(ollama_pull *self, tk_error *err)
{
    const tk_ollama_name *name = self->name;
    announce(self, "pulling manifest", NULL);
    snprintf(self->target, sizeof self->target, "/v2/%s/%s/manifests/%s", name->space, name->model, name->tag);
    TK_TRY(tk_http_get_document(self->repo.http, self->target, &self->text, NULL, err));
    TK_TRY(tk_ollama_manifest_parse(tk_buffer_text(&self->text), self->text.size, &self->manifest, err));
    return tk_ollama_manifest_check(&self->manifest, err);
}

/* Whether the name leads to these very layers in Ollama's own store, so that a download would only double them. */
static bool is_in_ollamas_store(const ollama_pull *self, char path[PATH_MAX])
{
    tk_error unused;
    tk_stored_model stored;
    tk_ollama_manifest theirs;
    char name[TK_OLLAMA_NAME_BYTES];
    tk_ollama_name_format(self->name, name);
    bool is_same = tk_catalog_find(NULL, name, &stored, &unused) == TK_OK && stored.origin == TK_ORIGIN_OLLAMA_STORE &&
                   tk_ollama_manifest_read(stored.record, &theirs, &unused) == TK_OK &&
                   theirs.count == self->manifest.count && tk_store_path(path, &unused, "%s", stored.path) == TK_OK;
    for (int i = 0; is_same && i < theirs.count; i++)
        is_same = !strcmp(theirs.layers[i].digest, self->manifest.layers[i].digest);
    tk_stored_model_free(&stored);
    return is_same;
}

/* Describes each layer as a file, and finds those that are here already. */
static tk_status list_files(ollama_pull *self, tk_hub_file **files, tk_error *err)
{
    for (int i = 0; i < self->manifest.count; i++) {
        const tk_ollama_layer *layer = &self->manifest.layers[i];
        snprintf(self->labels[i], sizeof self->labels[i], "%.*s%s", SHORT_DIGEST, layer->digest,
                 layer->kind == TK_OLLAMA_MODEL ? ".gguf" : "");
        files[i] = &self->files[i];
        *files[i] = (tk_hub_file){.path = self->labels[i], .size_bytes = layer->size_bytes};
        memcpy(files[i]->digest, layer->digest, sizeof layer->digest);
        char path[PATH_MAX];
        TK_TRY(tk_ollama_blob_path(self->store.folder, layer->digest, path, err));
        TK_TRY(tk_hub_cache_try(files[i], path, &self->repo.options->progress, err));
    }
    return TK_OK;
}

static tk_status fetch_blobs(ollama_pull *self, char path[PATH_MAX], tk_error *err)
{
    const tk_ollama_manifest *manifest = &self->manifest;
    const tk_ollama_layer *model = tk_ollama_manifest_find(manifest, TK_OLLAMA_MODEL);
    snprintf(self->target, sizeof self->target, "/v2/%s/%s/blobs/sha256:", self->name->space, self->name->model);
    self->repo.blob_target = self->target;
    tk_hub_file *files[TK_MAX_MANIFEST_LAYERS + 1];
    TK_TRY(list_files(self, files, err));
    TK_TRY(tk_hub_check_gguf(&self->repo, &self->files[model - manifest->layers], err));
    TK_TRY(tk_hub_check_space(&self->repo, files, (size_t)manifest->count, err));
    for (int i = 0; i < manifest->count; i++) {
        announce(self, "pulling", &manifest->layers[i]);
        TK_TRY(tk_hub_place(&self->repo, files[i], err));
        tk_progress_report(&self->repo.options->progress, files[i]->path, files[i]->size_bytes, files[i]->size_bytes);
    }
    announce(self, "verifying sha256 digest", NULL); /* which was done as the bytes came */
    announce(self, "writing manifest", NULL);
    TK_TRY(tk_catalog_add_pulled(self->name, &self->text, manifest, err));
    return tk_ollama_blob_path(self->store.folder, model->digest, path, err);
}

tk_status tk_hub_pull_ollama(const tk_ollama_name *name, const tk_hub_options *options, char path[PATH_MAX],
                             tk_error *err)
{
    ollama_pull *self = tk_calloc(1, sizeof *self);
    if (!self) return tk_fail_memory(err, "asking the registry");
    self->name = name;
    snprintf(self->shown.repo, sizeof self->shown.repo, "%s", name->model);
    self->repo = (tk_hub_repo){.name = &self->shown, .options = options, .cache = &self->store};
    char *store = NULL;
    tk_status status = tk_home_path(TK_REGISTRY_FOLDER, &store, err);
    if (status == TK_OK) status = tk_store_path(self->store.folder, err, "%s", store);
    if (status == TK_OK) status = connect_to_registry(self, err);
    if (status == TK_OK) status = fetch_manifest(self, err);
    if (status == TK_OK && !is_in_ollamas_store(self, path)) status = fetch_blobs(self, path, err);

    for (int i = 0; i < self->manifest.count; i++) {
        tk_free(self->files[i].copy);
        tk_buffer_free(&self->files[i].head);
    }
    tk_http_destroy(self->repo.http);
    tk_buffer_free(&self->text);
    tk_free(store);
    tk_free(self);
    return status;
}
