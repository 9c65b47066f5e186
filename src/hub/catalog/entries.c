/* A catalog's entries: making, comparing and freeing them. */
#include <stdio.h>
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

/* A folder may hold two models whose names differ only in case. */
static bool hides(const tk_stored_model *earlier, const tk_stored_model *model)
{
    if (earlier->origin == TK_ORIGIN_FOLDER && model->origin == TK_ORIGIN_FOLDER)
        return !strcmp(earlier->name, model->name);
    return tk_names_match(earlier->name, model->name);
}

tk_status tk_catalog_add(const tk_catalog_search *search, const tk_stored_model *model, tk_error *err)
{
    tk_catalog *found = search->found;
    for (size_t i = 0; i < found->count; i++)
        if (hides(&found->items[i], model)) return TK_OK;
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
