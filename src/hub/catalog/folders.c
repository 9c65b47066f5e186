/* Finds the models in plain folders: --models-dir, and the snapshots of Hugging Face's repositories. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include <xxhash.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/store/home.h"
#include "file/store/write.h"
#include "hub/catalog/sources.h"
#include "hub/local.h"
#include "hub/pull/digest.h"
#include "hub/settings.h"

enum { SAFETENSORS_RANK = INT_MAX }; /* after every quant, as on the hub */

/* Start from {0}. */
typedef struct {
    const char *path;
    tk_hub_listing listing;
    tk_hub_quants quants;
} folder_contents;

static tk_status read_folder(const char *path, folder_contents *out, tk_error *err)
{
    out->path = path;
    TK_TRY(tk_hub_listing_scan(path, &out->listing, err));
    return tk_hub_quants_list(&out->listing, &out->quants, err);
}

static void free_folder(folder_contents *folder)
{
    tk_free(folder->quants.items);
    tk_hub_listing_free(&folder->listing);
}

/* Passes over a quant that lacks a part. */
static tk_status add_quant(const tk_catalog_search *search, const folder_contents *folder, const tk_hub_quant *quant,
                           tk_stored_model model, tk_error *err)
{
    for (int i = 0; i < quant->parts.count; i++) {
        tk_hub_file *part;
        const tk_status status = tk_hub_quant_part(&folder->listing, quant, i, &part, err);
        if (status != TK_OK) return status == TK_NOT_FOUND ? TK_OK : status;
        model.size_bytes += part->size_bytes;
    }
    char path[PATH_MAX];
    TK_TRY(tk_store_path(path, err, "%s/%s", folder->path, quant->file->path));
    model.path = path;
    return tk_catalog_add(search, &model, err);
}

static tk_status add_safetensors(const tk_catalog_search *search, const folder_contents *folder, tk_stored_model model,
                                 tk_error *err)
{
    bool has_weights = false;
    uint64_t stamp = 0;
    for (size_t i = 0; i < folder->listing.count; i++) {
        const tk_hub_file *file = &folder->listing.files[i];
        const bool is_tensors = tk_name_ends_with(file->path, ".safetensors");
        if (!is_tensors && !tk_name_ends_with(file->path, ".json") && !tk_name_ends_with(file->path, ".jinja"))
            continue;
        char path[PATH_MAX];
        struct stat found;
        TK_TRY(tk_store_path(path, err, "%s/%s", folder->path, file->path));
        if (stat(path, &found) != 0) continue;
        const uint64_t facts[] = {found.st_ino, (uint64_t)found.st_size, (uint64_t)found.st_mtime,
                                  (uint64_t)found.st_mtim.tv_nsec};
        stamp += XXH3_64bits(facts, sizeof facts);
        if (!is_tensors || strchr(file->path, '/')) continue;
        model.size_bytes += file->size_bytes;
        model.modified_s = TK_MAX(model.modified_s, found.st_mtime);
        has_weights = true;
    }
    /* A file that is edited in place leaves the folder's time alone, and a loaded model must still be replaced. */
    char text[sizeof model.digest + 24];
    tk_hub_sha256(text, (size_t)snprintf(text, sizeof text, "%s %ju", model.digest, (uintmax_t)stamp), model.digest);
    model.path = (char *)folder->path;
    return has_weights && tk_hub_listing_find(&folder->listing, "config.json") ? tk_catalog_add(search, &model, err)
                                                                               : TK_OK;
}

/* The name is taken once one has been added, so the rest are passed over. */
tk_status tk_catalog_add_folder(const tk_catalog_search *search, const char *path, tk_stored_model model, tk_error *err)
{
    folder_contents folder = {0};
    tk_status status = read_folder(path, &folder, err);
    if (status == TK_OK) status = add_safetensors(search, &folder, model, err);
    for (size_t i = 0; status == TK_OK && i < folder.quants.count; i++)
        status = add_quant(search, &folder, &folder.quants.items[i], model, err);
    free_folder(&folder);
    return status;
}

/* ---- --models-dir */

static bool is_wanted(const tk_catalog_search *search, const char *name)
{
    return !search->wanted || tk_names_match(search->wanted, name);
}

static tk_status add_gguf(const tk_catalog_search *search, const char *file_name, char *path, tk_error *err)
{
    tk_part_name parts;
    if (!tk_name_is_part(file_name, ".gguf", &parts))
        parts = (tk_part_name){.stem_bytes = strlen(file_name) - strlen(".gguf"), .number = 1, .count = 1};
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%.*s", (int)parts.stem_bytes, file_name);
    if (parts.number != 1 || !(is_wanted(search, name) || is_wanted(search, file_name))) return TK_OK;

    tk_stored_model model = {.name = name, .path = path, .origin = TK_ORIGIN_FOLDER};
    parts.stem_bytes += strlen(path) - strlen(file_name);
    for (int number = 1; number <= parts.count; number++) {
        char *part = number == 1 ? tk_strdup(path) : tk_name_of_part(path, &parts, number);
        if (!part) return tk_fail_memory(err, "listing the models");
        struct stat file;
        const bool exists = stat(part, &file) == 0;
        tk_free(part);
        if (!exists) return TK_OK;
        model.size_bytes += (uint64_t)file.st_size;
    }
    return tk_catalog_add(search, &model, err);
}

/* Takes the files if `are_files`, and otherwise the folders. */
static tk_status add_entry(const tk_catalog_search *search, const char *folder, char *name, bool are_files,
                           tk_error *err)
{
    char path[PATH_MAX];
    struct stat file;
    TK_TRY(tk_store_path(path, err, "%s/%s", folder, name));
    if (*name == '.' || stat(path, &file) != 0) return TK_OK;
    if (are_files && S_ISREG(file.st_mode) && tk_name_ends_with(name, ".gguf") && !tk_name_is_side_gguf(name))
        return add_gguf(search, name, path, err);
    if (are_files || !S_ISDIR(file.st_mode) || !is_wanted(search, name)) return TK_OK;
    return tk_catalog_add_folder(search, path, (tk_stored_model){.name = name, .origin = TK_ORIGIN_FOLDER}, err);
}

/* Of names that differ only in case, the one spelt as it was asked for goes first, and then the first in order. */
static bool goes_before(const char *name, const char *other, const char *wanted)
{
    const bool is_spelt = !strncmp(wanted, name, strlen(name)), other_is_spelt = !strncmp(wanted, other, strlen(other));
    return is_spelt != other_is_spelt ? is_spelt : strcmp(name, other) < 0;
}

static void keep_best_spelling(const tk_catalog_search *search, size_t first)
{
    tk_catalog *found = search->found;
    while (search->wanted && found->count > first + 1) {
        tk_stored_model *best = &found->items[first], *last = &found->items[--found->count];
        const bool is_better = goes_before(last->name, best->name, search->wanted);
        tk_stored_model_free(is_better ? best : last);
        if (is_better) *best = *last;
    }
}

/* NAME.gguf goes before a folder NAME, whatever the order of the entries. */
tk_status tk_search_models_dir(const tk_catalog_search *search, const char *path, tk_error *err)
{
    DIR *folder = opendir(path);
    if (!folder) return TK_OK;
    tk_status status = TK_OK;
    const size_t first = search->found->count;
    for (int pass = 0; pass < 2; pass++, rewinddir(folder))
        for (struct dirent *entry; status == TK_OK && (entry = readdir(folder));)
            status = add_entry(search, path, entry->d_name, pass == 0, err);
    closedir(folder);
    keep_best_spelling(search, first);
    return status;
}

/* ---- Hugging Face's repositories */

/* `wanted` is a quant, or empty for all that the snapshot has. */
static tk_status add_snapshot(const tk_catalog_search *search, tk_hub_name *repo, const tk_hub_cache *cache,
                              const tk_hub_snapshot *snapshot, const char *wanted, tk_error *err)
{
    folder_contents folder = {0};
    tk_status status = read_folder(snapshot->folder, &folder, err);
    char name[sizeof repo->id + sizeof repo->quant];
    tk_stored_model model = {.name = name,
                             .record = snapshot->ours ? (char *)cache->folder : NULL,
                             .origin = snapshot->ours ? TK_ORIGIN_HUB : TK_ORIGIN_HUB_CACHE};
    for (size_t i = 0; status == TK_OK && i < folder.quants.count; i++) {
        const tk_hub_quant *quant = &folder.quants.items[i];
        if (*wanted && quant != tk_hub_quants_find(&folder.quants, wanted)) continue;
        snprintf(name, sizeof name, "%s:%s", repo->id, tk_hub_quant_name(&folder.quants, quant));
        model.rank = quant->rank;
        status = add_quant(search, &folder, quant, model, err);
    }
    model.name = repo->id;
    model.rank = SAFETENSORS_RANK;
    if (status == TK_OK && !*wanted && tk_hub_has_side_files(snapshot, &folder.listing))
        status = add_safetensors(search, &folder, model, err);
    free_folder(&folder);
    return status;
}

static tk_status add_repository(const tk_catalog_search *search, tk_hub_name *repo, const char *quant, tk_error *err)
{
    tk_hub_cache cache;
    tk_status status = tk_hub_cache_open(repo, &cache, err);
    for (size_t i = 0; status == TK_OK && i < cache.count; i++)
        if (cache.snapshots[i].standing != TK_SNAPSHOT_ANY_BRANCH)
            status = add_snapshot(search, repo, &cache, &cache.snapshots[i], quant, err);
    tk_hub_cache_free(&cache);
    return status;
}

/* From "models--OWNER--REPO". */
static bool read_repository_name(const char *entry, tk_hub_name *out)
{
    if (strncmp(entry, "models--", strlen("models--")) != 0) return false;
    const char *owner = entry + strlen("models--"), *end = strstr(owner, "--");
    char text[NAME_MAX + 8];
    if (end) snprintf(text, sizeof text, "hf.co/%.*s/%s", (int)(end - owner), owner, end + 2);
    return end && tk_hub_name_parse(text, out, &(tk_error){0}) == TK_OK && !out->quant[0];
}

static tk_status search_cache(const tk_catalog_search *search, const char *path, const tk_hub_name *wanted,
                              tk_error *err)
{
    DIR *folder = opendir(path);
    if (!folder) return TK_OK;
    tk_status status = TK_OK;
    tk_hub_name repo;
    for (const struct dirent *entry; status == TK_OK && (entry = readdir(folder));)
        if (read_repository_name(entry->d_name, &repo) && (!search->wanted || !strcasecmp(repo.id, wanted->id)))
            status = add_repository(search, &repo, wanted->quant, err);
    closedir(folder);
    return status;
}

static bool read_wanted(const char *text, tk_hub_name *out)
{
    tk_error unused;
    char address[1024]; /* with the host in front, a local folder of the owner's name does not matter */
    snprintf(address, sizeof address, "hf.co/%s", text);
    if (tk_hub_name_parse(address, out, &unused) != TK_OK && tk_hub_name_parse(text, out, &unused) != TK_OK)
        return false;
    if (tk_name_ends_with(out->quant, ":latest")) out->quant[strlen(out->quant) - strlen(":latest")] = '\0';
    if (!strcasecmp(out->quant, "latest")) out->quant[0] = '\0';
    return true;
}

tk_status tk_search_hub_caches(const tk_catalog_search *search, tk_error *err)
{
    tk_hub_name wanted = {0};
    if (search->wanted && (search->found->count > 0 || !read_wanted(search->wanted, &wanted))) return TK_OK;
    char *ours;
    TK_TRY(tk_home_path("models", &ours, err));
    tk_buffer shared = {0};
    tk_hub_shared_cache(&shared);
    tk_status status = shared.failed ? tk_fail_memory(err, "listing the models") : TK_OK;
    if (status == TK_OK) status = search_cache(search, ours, &wanted, err);
    if (status == TK_OK) status = search_cache(search, tk_buffer_text(&shared), &wanted, err);
    tk_buffer_free(&shared);
    tk_free(ours);
    return status;
}
