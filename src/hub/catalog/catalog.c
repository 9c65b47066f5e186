#include "hub/catalog/catalog.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "hub/catalog/sources.h"
#include "hub/pull/digest.h"

const char *tk_origin_name(tk_origin origin)
{
    static const char *const names[] = {
        [TK_ORIGIN_PATH] = "path",
        [TK_ORIGIN_COPY] = "troika",
        [TK_ORIGIN_FOLDER] = "models-dir",
        [TK_ORIGIN_REGISTRY] = "troika",
        [TK_ORIGIN_OLLAMA_STORE] = "ollama",
        [TK_ORIGIN_HUB] = "troika",
        [TK_ORIGIN_HUB_CACHE] = "huggingface",
    };
    return names[origin];
}

void tk_stored_model_free(tk_stored_model *model)
{
    tk_free(model->name);
    tk_free(model->path);
    tk_free(model->projector_path);
    tk_free(model->record);
    *model = (tk_stored_model){0};
}

void tk_catalog_free(tk_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++) tk_stored_model_free(&catalog->items[i]);
    tk_free(catalog->items);
    *catalog = (tk_catalog){0};
}

static size_t untagged_bytes(const char *name)
{
    const size_t size = strlen(name);
    return tk_name_ends_with(name, ":latest") ? size - strlen(":latest") : size;
}

bool tk_names_match(const char *name, const char *other)
{
    const size_t size = untagged_bytes(name);
    return size == untagged_bytes(other) && !strncasecmp(name, other, size);
}

/* Hashing the weights would take minutes, so this goes by what the file system says of them. */
static void make_up_digest(tk_stored_model *model, const struct stat *file)
{
    char text[256];
    const int size = snprintf(text, sizeof text, "%s %ju %jd.%ld %ju %jd", model->digest, (uintmax_t)file->st_ino,
                              (intmax_t)file->st_mtime, file->st_mtim.tv_nsec, (uintmax_t)model->size_bytes,
                              (intmax_t)model->modified_s);
    tk_hub_sha256(text, (size_t)size, model->digest);
}

static tk_status own(const tk_stored_model *model, const struct stat *file, tk_stored_model *out, tk_error *err)
{
    *out = *model;
    if (!out->modified_s) out->modified_s = file->st_mtime;
    if (!out->digest[0] || out->origin == TK_ORIGIN_COPY) make_up_digest(out, file);
    char **const strings[] = {&out->name, &out->path, &out->projector_path, &out->record, NULL};
    bool copied = true;
    for (char **const *string = strings; *string; string++)
        if (**string && !(**string = tk_strdup(**string))) copied = false;
    if (copied) return TK_OK;
    tk_stored_model_free(out);
    return tk_fail_memory(err, "listing the models");
}

tk_status tk_stored_model_at(const char *name, const char *path, tk_stored_model *out, tk_error *err)
{
    struct stat file;
    if (stat(path, &file) != 0) file = (struct stat){0}; /* opening it will say why */
    return own(&(tk_stored_model){.name = (char *)name, .path = (char *)path}, &file, out, err);
}

tk_status tk_catalog_add(const tk_catalog_search *search, const tk_stored_model *model, tk_error *err)
{
    tk_catalog *found = search->found;
    for (size_t i = 0; i < found->count; i++)
        if (tk_names_match(found->items[i].name, model->name)) return TK_OK;
    struct stat file;
    json_t *text = json_string(model->name); /* which checks the UTF-8 */
    const bool is_usable = text && stat(model->path, &file) == 0;
    json_decref(text);
    if (!is_usable) return TK_OK;
    if (!tk_reserve(&found->items, &found->capacity, found->count + 1, sizeof *model))
        return tk_fail_memory(err, "listing the models");
    TK_TRY(own(model, &file, &found->items[found->count], err));
    found->count++;
    return TK_OK;
}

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
