/* Finds the models that have Ollama's kind of name: those in a store of its format, and our copies. */
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "file/store/home.h"
#include "file/store/write.h"
#include "hub/catalog/sources.h"
#include "hub/ollama/manifest.h"
#include "hub/pull/digest.h"

#define SERVICE_STORE "/usr/share/ollama/.ollama/models" /* that of Ollama's systemd service */

enum { NAME_DEPTH = 4 };

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

tk_status tk_walk_names(const char *folder, tk_name_visitor *visit, void *context, tk_error *err)
{
    char *roots[] = {(char *)folder, NULL};
    FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, compare_entries);
    if (!walk) return tk_fail_memory(err, "listing the models");
    tk_status status = TK_OK;
    for (FTSENT *entry; status == TK_OK && (entry = fts_read(walk));) {
        if (entry->fts_level < NAME_DEPTH || (entry->fts_info != FTS_F && entry->fts_info != FTS_D)) continue;
        fts_set(walk, entry, FTS_SKIP);
        tk_ollama_name name;
        if (tk_ollama_name_from_path(entry->fts_path + strlen(folder) + 1, &name))
            status = visit(context, &name, entry->fts_path, err);
    }
    fts_close(walk);
    return status;
}

tk_status tk_store_of_manifest(const char *manifest_path, char store[PATH_MAX], tk_error *err)
{
    TK_TRY(tk_store_path(store, err, "%s", manifest_path));
    for (int i = 0; i <= NAME_DEPTH; i++) *strrchr(store, '/') = '\0';
    return TK_OK;
}

typedef struct {
    const tk_catalog_search *search;
    tk_origin origin;
} walker;

/* Also gives the name as it is shown. */
static bool is_wanted(const walker *self, const tk_ollama_name *name, char shown[TK_OLLAMA_NAME_BYTES])
{
    tk_ollama_name_format(name, shown);
    tk_ollama_name wanted;
    char text[TK_OLLAMA_NAME_BYTES];
    if (!self->search->wanted) return true;
    if (!tk_ollama_name_parse(self->search->wanted, &wanted)) return false;
    tk_ollama_name_format(&wanted, text);
    return tk_names_match(text, shown);
}

static tk_status add_manifest(void *context, const tk_ollama_name *name, const char *path, tk_error *err)
{
    const walker *self = context;
    char shown[TK_OLLAMA_NAME_BYTES], store[PATH_MAX], weights[PATH_MAX], projector[PATH_MAX];
    struct stat file;
    if (!is_wanted(self, name, shown) || stat(path, &file) != 0) return TK_OK;
    tk_ollama_manifest manifest;
    const tk_status status = tk_ollama_manifest_read(path, &manifest, err);
    if (status != TK_OK) return status == TK_NO_MEMORY ? status : TK_OK;

    const tk_ollama_layer *tower = tk_ollama_manifest_find(&manifest, TK_OLLAMA_PROJECTOR);
    TK_TRY(tk_store_of_manifest(path, store, err));
    TK_TRY(tk_ollama_blob_path(store, tk_ollama_manifest_find(&manifest, TK_OLLAMA_MODEL)->digest, weights, err));
    if (tower) TK_TRY(tk_ollama_blob_path(store, tower->digest, projector, err));
    tk_stored_model model = {.name = shown,
                             .path = weights,
                             .projector_path = tower ? projector : NULL,
                             .record = (char *)path,
                             .origin = self->origin,
                             .size_bytes = manifest.size_bytes,
                             .modified_s = file.st_mtime};
    memcpy(model.digest, manifest.digest, sizeof model.digest);
    return tk_catalog_add(self->search, &model, err);
}

/* The store is `start` followed by `rest`. */
static tk_status search_store(walker self, const char *start, const char *rest, tk_error *err)
{
    char manifests[PATH_MAX];
    if (!start) return TK_OK;
    TK_TRY(tk_store_path(manifests, err, "%s%s/manifests", start, rest));
    return tk_walk_names(manifests, add_manifest, &self, err);
}

tk_status tk_search_ollama_stores(const tk_catalog_search *search, tk_error *err)
{
    char *ours;
    TK_TRY(tk_unless_homeless(tk_home_path(TK_REGISTRY_FOLDER, &ours, err)));
    const tk_status status = search_store((walker){search, TK_ORIGIN_REGISTRY}, ours, "", err);
    tk_free(ours);
    TK_TRY(status);

    const walker theirs = {search, TK_ORIGIN_OLLAMA_STORE};
    const char *chosen = tk_environment("OLLAMA_MODELS");
    if (chosen) return search_store(theirs, chosen, "", err);
    TK_TRY(search_store(theirs, tk_environment("HOME"), "/.ollama/models", err));
    return search_store(theirs, SERVICE_STORE, "", err);
}

static tk_status add_copy(void *context, const tk_ollama_name *name, const char *path, tk_error *err)
{
    const walker *self = context;
    char shown[TK_OLLAMA_NAME_BYTES], preset[PATH_MAX], projector[PATH_MAX];
    struct stat file;
    TK_TRY(tk_store_path(preset, err, "%s/" TK_COPY_PRESET, path));
    TK_TRY(tk_store_path(projector, err, "%s/" TK_COPY_PROJECTOR, path));
    if (!is_wanted(self, name, shown) || stat(preset, &file) != 0) return TK_OK;
    tk_stored_model model = {.name = shown,
                             .projector_path = access(projector, F_OK) == 0 ? projector : NULL,
                             .record = (char *)path,
                             .origin = TK_ORIGIN_COPY,
                             .modified_s = file.st_mtime};
    /* A copy is never changed in place, so this tells it from an older one of the same weights. */
    const int64_t identity[] = {(int64_t)file.st_ino, file.st_mtime, file.st_mtim.tv_nsec};
    tk_hub_sha256(identity, sizeof identity, model.digest);
    return tk_catalog_add_folder(self->search, path, model, err);
}

tk_status tk_search_copies(const tk_catalog_search *search, tk_error *err)
{
    char *folder;
    TK_TRY(tk_home_path(TK_COPIES_FOLDER, &folder, err));
    const tk_status status = tk_walk_names(folder, add_copy, &(walker){search, TK_ORIGIN_COPY}, err);
    tk_free(folder);
    return status;
}
