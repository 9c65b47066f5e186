/* What the files of the catalog share: one search for each kind of place that holds models. */
#ifndef TK_CATALOG_SOURCES_H
#define TK_CATALOG_SOURCES_H

#include <limits.h>

#include "hub/catalog/catalog.h"
#include "hub/ollama/name.h"
#include "hub/pull/quants.h"

/* Folders in TROIKA_HOME, and the files of a copy. */
#define TK_REGISTRY_FOLDER "ollama"
#define TK_COPIES_FOLDER "copies"
#define TK_COPY_PRESET "troika-preset.json"
#define TK_COPY_PROJECTOR "mmproj.gguf"

typedef struct {
    tk_catalog *found;
    const char *wanted; /* each source adds only the models that answer to this name; NULL wants all */
} tk_catalog_search;

/* Every model that answers to the name, or all if it is NULL. Free the result after a failure too. */
tk_status tk_catalog_search_for(const char *models_dir, const char *wanted, tk_catalog *out, tk_error *err);
tk_status tk_catalog_fail_unknown(const char *name, tk_error *err);

/* Copies the model's strings. Passes over it if its name is taken or is not UTF-8, or its file is gone. Makes up the
 * digest and the time unless they are set. */
tk_status tk_catalog_add(const tk_catalog_search *search, const tk_stored_model *model, tk_error *err);

/* Adds the best model in the folder at `path`, if it has one, with that model's path and size in place of those in
 * `model`. */
tk_status tk_catalog_add_folder(const tk_catalog_search *search, const char *path, tk_stored_model model,
                                tk_error *err);

tk_status tk_search_models_dir(const tk_catalog_search *search, const char *path, tk_error *err);
tk_status tk_search_hub_caches(const tk_catalog_search *search, tk_error *err);
tk_status tk_search_copies(const tk_catalog_search *search, tk_error *err);
tk_status tk_search_ollama_stores(const tk_catalog_search *search, tk_error *err);

/* A user without a home folder, as in some containers, has no store of troika's, but may have models elsewhere. */
static inline tk_status tk_unless_homeless(tk_status status)
{
    return status == TK_NOT_FOUND ? TK_OK : status;
}

/* Calls `visit` for each file or folder under `folder` whose path there is an Ollama name. */
typedef tk_status tk_name_visitor(void *context, const tk_ollama_name *name, const char *path, tk_error *err);
tk_status tk_walk_names(const char *folder, tk_name_visitor *visit, void *context, tk_error *err);

/* The store that a manifest is in. */
tk_status tk_store_of_manifest(const char *manifest_path, char store[PATH_MAX], tk_error *err);

#endif
