#include "hub/catalog/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "hub/catalog/sources.h"

tk_status tk_catalog_search_for(const char *models_dir, const char *wanted, tk_catalog *out, tk_error *err)
{
    *out = (tk_catalog){0};
    const tk_catalog_search search = {out, wanted};
    TK_TRY(tk_unless_homeless(tk_search_copies(&search, err)));
    if (models_dir) TK_TRY(tk_search_models_dir(&search, models_dir, err));
    TK_TRY(tk_search_ollama_stores(&search, err));
    return tk_unless_homeless(tk_search_hub_caches(&search, err));
}

static int compare_ages(const void *first, const void *second)
{
    const tk_stored_model *a = first, *b = second;
    if (a->modified_s != b->modified_s) return a->modified_s > b->modified_s ? -1 : 1;
    return strcmp(a->name, b->name);
}

tk_status tk_catalog_list(const char *models_dir, tk_catalog *out, tk_error *err)
{
    TK_TRY(tk_catalog_search_for(models_dir, NULL, out, err));
    if (out->count) qsort(out->items, out->count, sizeof *out->items, compare_ages);
    return TK_OK;
}

tk_status tk_catalog_fail_unknown(const char *name, tk_error *err)
{
    return tk_fail(err, TK_NOT_FOUND, "model '%.200s' not found; 'troika list' names those that are stored", name);
}

tk_status tk_catalog_find(const char *models_dir, const char *name, tk_stored_model *out, tk_error *err)
{
    *out = (tk_stored_model){0};
    tk_catalog found;
    tk_status status = tk_catalog_search_for(models_dir, name, &found, err);
    tk_stored_model *best = NULL;
    for (size_t i = 0; status == TK_OK && i < found.count; i++)
        if (!best || found.items[i].rank < best->rank) best = &found.items[i];
    if (best) {
        *out = *best;
        *best = (tk_stored_model){0};
    } else if (status == TK_OK) {
        status = tk_catalog_fail_unknown(name, err);
    }
    tk_catalog_free(&found);
    return status;
}
