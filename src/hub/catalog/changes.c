#include "hub/catalog/changes.h"
#include "hub/mmproj.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "file/store/document.h"
#include "file/store/home.h"
#include "file/store/write.h"
#include "hub/cache.h"
#include "hub/catalog/sources.h"

enum { NAME_FOLDERS = 3, OPEN_FOLDERS = 16 };

/* Troika's own store, locked so that a blob is not removed just as a new manifest comes to need it. */
typedef struct {
    char registry[PATH_MAX], manifests[PATH_MAX], copies[PATH_MAX];
    int lock_fd;
} own_store;

static tk_status fail_to(const char *verb, const char *path, tk_error *err)
{
    return tk_fail(err, TK_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

static tk_status home_path(const char *name, char out[PATH_MAX], tk_error *err)
{
    char *path;
    TK_TRY(tk_home_path(name, &path, err));
    const tk_status status = tk_store_path(out, err, "%s", path);
    tk_free(path);
    return status;
}

/* It is to be closed after a failure too. */
static tk_status open_store(own_store *store, tk_error *err)
{
    store->lock_fd = -1;
    TK_TRY(home_path(TK_REGISTRY_FOLDER, store->registry, err));
    TK_TRY(home_path(TK_REGISTRY_FOLDER "/manifests", store->manifests, err));
    TK_TRY(home_path(TK_COPIES_FOLDER, store->copies, err));
    TK_TRY(tk_store_make_parents(store->manifests, err));
    store->lock_fd = open(store->registry, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return store->lock_fd >= 0 && flock(store->lock_fd, LOCK_EX) == 0 ? TK_OK : fail_to("lock", store->registry, err);
}

static void close_store(const own_store *store)
{
    if (store->lock_fd >= 0) close(store->lock_fd);
}

/* ---- Removing */

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file, (void)type, (void)place;
    return remove(path);
}

/* Follows no link. */
static tk_status remove_tree(const char *path, tk_error *err)
{
    const bool is_gone = nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT;
    return is_gone ? TK_OK : fail_to("remove", path, err);
}

/* Also removes the folders that led only to this name. */
static tk_status remove_name(const char *path, tk_error *err)
{
    char parent[PATH_MAX];
    TK_TRY(tk_store_path(parent, err, "%s", path));
    TK_TRY(remove_tree(path, err));
    for (int i = 0; i < NAME_FOLDERS; i++) {
        *strrchr(parent, '/') = '\0';
        rmdir(parent);
    }
    return TK_OK;
}

/* Clears the digest of each layer that the manifest at `path` has too, and of all if that cannot be read. */
static tk_status spare_shared(void *context, const tk_ollama_name *name, const char *path, tk_error *err)
{
    (void)name;
    tk_ollama_manifest *gone = context, other;
    if (tk_ollama_manifest_read(path, &other, err) != TK_OK) gone->count = 0;
    for (int i = 0; i < gone->count; i++)
        for (int j = 0; j < other.count; j++)
            if (!strcmp(gone->layers[i].digest, other.layers[j].digest)) gone->layers[i].digest[0] = '\0';
    return TK_OK;
}

static tk_status remove_unused_blobs(const own_store *store, tk_ollama_manifest *gone, tk_error *err)
{
    TK_TRY(tk_walk_names(store->manifests, spare_shared, gone, err));
    for (int i = 0; i < gone->count; i++) {
        char path[PATH_MAX];
        TK_TRY(tk_ollama_blob_path(store->registry, gone->layers[i].digest, path, err));
        if (gone->layers[i].digest[0]) TK_TRY(remove_tree(path, err));
    }
    return TK_OK;
}

static tk_ollama_manifest manifest_or_none(const char *path)
{
    tk_ollama_manifest manifest;
    return tk_ollama_manifest_read(path, &manifest, &(tk_error){0}) == TK_OK ? manifest : (tk_ollama_manifest){0};
}

static tk_status remove_pulled(const own_store *store, const char *path, tk_error *err)
{
    tk_ollama_manifest manifest = manifest_or_none(path);
    TK_TRY(remove_name(path, err));
    return remove_unused_blobs(store, &manifest, err);
}

/* Removes the files of the quant of that name; or, if the name is empty, all that are not GGUF files. */
static tk_status remove_from_snapshot(const char *folder, const char *quant_name, bool *has_others, tk_error *err)
{
    tk_hub_listing listing = {0};
    tk_hub_quants quants = {0};
    tk_status status = tk_hub_listing_scan(folder, &listing, err);
    if (status == TK_OK) status = tk_hub_quants_list(&listing, &quants, err);
    const tk_hub_quant *quant = *quant_name ? tk_hub_quants_find(&quants, quant_name) : NULL;
    for (int i = 0; quant && status == TK_OK && i < quant->parts.count; i++) {
        tk_hub_file *part;
        if (tk_hub_quant_part(&listing, quant, i, &part, err) == TK_OK) part->chosen = true;
    }
    for (size_t i = 0; status == TK_OK && i < listing.count; i++) {
        const tk_hub_file *file = &listing.files[i];
        const bool goes = *quant_name ? file->chosen : !tk_name_ends_with(file->path, ".gguf");
        char path[PATH_MAX];
        status = tk_store_path(path, err, "%s/%s", folder, file->path);
        if (status == TK_OK && goes) status = remove_tree(path, err);
        *has_others |= !goes && !tk_name_is_side_gguf(file->path);
    }
    tk_free(quants.items);
    tk_hub_listing_free(&listing);
    return status;
}

static tk_status remove_from_repository(const tk_stored_model *model, tk_error *err)
{
    char address[1024];
    tk_hub_name name;
    snprintf(address, sizeof address, "hf.co/%s", model->name);
    TK_TRY(tk_hub_name_parse(address, &name, err));
    tk_hub_cache cache;
    bool has_others = false;
    tk_status status = tk_hub_cache_open(&name, &cache, err);
    for (size_t i = 0; status == TK_OK && i < cache.count; i++)
        if (cache.snapshots[i].ours)
            status = remove_from_snapshot(cache.snapshots[i].folder, name.quant, &has_others, err);
    tk_hub_cache_free(&cache);
    return status != TK_OK || has_others ? status : remove_tree(model->record, err);
}

/* A repository's name alone stands for its best quant, which is no way to choose what to remove. */
static tk_status find_for_removal(const char *models_dir, const char *name, tk_stored_model *out, tk_error *err)
{
    tk_catalog found;
    tk_status status = tk_catalog_search_for(models_dir, name, &found, err);
    size_t chosen = 0;
    while (found.count > 1 && chosen < found.count && !tk_names_match(found.items[chosen].name, name)) chosen++;
    if (status == TK_OK && found.count == 0) status = tk_catalog_fail_unknown(name, err);
    if (status == TK_OK && chosen == found.count)
        status = tk_fail(err, TK_INVALID, "'%.200s' could mean %s or %s: give the whole name", name,
                         found.items[0].name, found.items[1].name);
    if (status == TK_OK) {
        *out = found.items[chosen];
        found.items[chosen] = (tk_stored_model){0};
    }
    tk_catalog_free(&found);
    return status;
}

tk_status tk_catalog_remove(const char *models_dir, const char *name, tk_stored_model *removed, tk_error *err)
{
    *removed = (tk_stored_model){0};
    TK_TRY(find_for_removal(models_dir, name, removed, err));
    const char *place = removed->origin == TK_ORIGIN_OLLAMA_STORE ? "Ollama's store: remove it with 'ollama rm'"
                        : removed->origin == TK_ORIGIN_HUB_CACHE  ? "Hugging Face's cache: remove it with 'hf cache'"
                        : removed->origin == TK_ORIGIN_FOLDER     ? "the --models-dir: delete its file there"
                                                                  : NULL;
    if (place) return tk_fail(err, TK_UNSUPPORTED, "troika only reads %s, which is in %s", removed->name, place);
    if (removed->origin == TK_ORIGIN_HUB) return remove_from_repository(removed, err);
    own_store store;
    tk_status status = open_store(&store, err);
    if (status == TK_OK)
        status = removed->origin == TK_ORIGIN_COPY ? remove_name(removed->record, err)
                                                   : remove_pulled(&store, removed->record, err);
    close_store(&store);
    return status;
}

/* ---- Adding */

typedef struct {
    const own_store *store;
    const tk_ollama_name *name;
    const char *path; /* of the model that now has the name */
} new_name;

static tk_status remove_if_replaced(void *context, const tk_ollama_name *name, const char *path, tk_error *err)
{
    const new_name *self = context;
    char ours[TK_OLLAMA_NAME_BYTES], theirs[TK_OLLAMA_NAME_BYTES];
    tk_ollama_name_to_path(self->name, ours);
    tk_ollama_name_to_path(name, theirs);
    if (strcasecmp(ours, theirs) != 0 || !strcmp(path, self->path)) return TK_OK;
    const bool is_copy = !strncmp(path, self->store->copies, strlen(self->store->copies));
    return is_copy ? remove_name(path, err) : remove_pulled(self->store, path, err);
}

/* The name may have been a copy's or a pulled model's, and in another letter case. */
static tk_status remove_replaced(new_name self, tk_error *err)
{
    TK_TRY(tk_walk_names(self.store->copies, remove_if_replaced, &self, err));
    return tk_walk_names(self.store->manifests, remove_if_replaced, &self, err);
}

static tk_status path_of_name(const char *folder, const tk_ollama_name *name, char out[PATH_MAX], tk_error *err)
{
    char within[TK_OLLAMA_NAME_BYTES];
    tk_ollama_name_to_path(name, within);
    return tk_store_path(out, err, "%s/%s", folder, within);
}

static tk_status add_pulled(const own_store *store, const tk_ollama_name *name, const tk_buffer *text,
                            const tk_ollama_manifest *manifest, tk_error *err)
{
    char path[PATH_MAX];
    for (int i = 0; i < manifest->count; i++) {
        TK_TRY(tk_ollama_blob_path(store->registry, manifest->layers[i].digest, path, err));
        if (access(path, F_OK) != 0)
            return tk_fail(err, TK_IO, "a file that it shares with another model was removed meanwhile: try again");
    }
    TK_TRY(path_of_name(store->manifests, name, path, err));
    tk_ollama_manifest older = manifest_or_none(path);
    TK_TRY(tk_store_write(path, text->data, text->size, err));
    TK_TRY(remove_unused_blobs(store, &older, err));
    return remove_replaced((new_name){store, name, path}, err);
}

tk_status tk_catalog_add_pulled(const tk_ollama_name *name, const tk_buffer *text, const tk_ollama_manifest *manifest,
                                tk_error *err)
{
    own_store store;
    tk_status status = open_store(&store, err);
    if (status == TK_OK) status = add_pulled(&store, name, text, manifest, err);
    close_store(&store);
    return status;
}

/* A hard link would change another program's file, if only its count of links, so those get symbolic ones. */
static tk_status link_file(const tk_stored_model *source, const char *file, const char *folder, const char *name,
                           tk_error *err)
{
    char path[PATH_MAX], real[PATH_MAX];
    TK_TRY(tk_store_path(path, err, "%s/%s", folder, name));
    TK_TRY(tk_store_make_parents(path, err));
    const bool is_linked =
        tk_origin_is_ours(source->origin) ? link(file, path) == 0 : realpath(file, real) && symlink(real, path) == 0;
    return is_linked ? TK_OK : fail_to("link to", file, err);
}

static tk_status link_gguf(const tk_stored_model *source, const char *folder, tk_error *err)
{
    tk_part_name parts;
    if (!tk_name_is_part(source->path, ".gguf", &parts))
        return link_file(source, source->path, folder, "model.gguf", err);
    tk_status status = TK_OK;
    for (int number = 1; status == TK_OK && number <= parts.count; number++) {
        char *part = tk_name_of_part(source->path, &parts, number);
        status = part ? link_file(source, part, folder, strrchr(part, '/') + 1, err) : tk_fail_memory(err, "copying");
        tk_free(part);
    }
    return status;
}

static tk_status link_folder(const tk_stored_model *source, const char *folder, tk_error *err)
{
    tk_hub_listing listing = {0};
    tk_status status = tk_hub_listing_scan(source->path, &listing, err);
    for (size_t i = 0; status == TK_OK && i < listing.count; i++) {
        const char *name = listing.files[i].path;
        if (*name == '.' || tk_name_ends_with(name, ".gguf") || !strcmp(name, TK_COPY_PRESET)) continue;
        char file[PATH_MAX];
        status = tk_store_path(file, err, "%s/%s", source->path, name);
        if (status == TK_OK) status = link_file(source, file, folder, name, err);
    }
    tk_hub_listing_free(&listing);
    return status;
}

/* The copy has another name, so it could not find a tower that lies beside the model by its name. */
static tk_status link_tower(const tk_stored_model *source, const char *folder, tk_error *err)
{
    tk_mmproj_list beside = {0};
    tk_status status = source->projector_path ? TK_OK : tk_mmproj_list_beside(source->path, &beside, err);
    const char *tower = beside.count ? beside.paths[0] : source->projector_path;
    if (status == TK_OK && tower) status = link_file(source, tower, folder, TK_COPY_PROJECTOR, err);
    tk_mmproj_list_free(&beside);
    return status;
}

static tk_status fill_copy(const tk_stored_model *source, const tk_preset *preset, const char *folder, tk_error *err)
{
    struct stat file;
    if (stat(source->path, &file) != 0) return fail_to("read", source->path, err);
    TK_TRY(S_ISDIR(file.st_mode) ? link_folder(source, folder, err) : link_gguf(source, folder, err));
    if (!S_ISDIR(file.st_mode)) TK_TRY(link_tower(source, folder, err));
    char path[PATH_MAX];
    TK_TRY(tk_store_path(path, err, "%s/" TK_COPY_PRESET, folder));
    json_t *fields = preset->fields ? json_incref(preset->fields) : json_object();
    const tk_status status = tk_document_write(path, &tk_preset_format, fields, err);
    json_decref(fields);
    return status;
}

/* The copy is made under a name that no model can have, and then changes places with any older one. */
static tk_status add_copy(const own_store *store, const tk_stored_model *source, const tk_preset *preset,
                          const tk_ollama_name *name, tk_error *err)
{
    char draft[PATH_MAX], path[PATH_MAX];
    TK_TRY(tk_store_path(draft, err, "%s/.unfinished", store->copies));
    TK_TRY(path_of_name(store->copies, name, path, err));
    TK_TRY(remove_tree(draft, err));
    tk_status status = fill_copy(source, preset, draft, err);
    if (status == TK_OK) status = tk_store_make_parents(path, err);
    if (status == TK_OK && rename(draft, path) != 0 && renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_EXCHANGE) != 0)
        status = fail_to("write", path, err);
    remove_tree(draft, &(tk_error){0});
    return status == TK_OK ? remove_replaced((new_name){store, name, path}, err) : status;
}

tk_status tk_catalog_copy(const tk_stored_model *source, const tk_preset *preset, const tk_ollama_name *name,
                          tk_error *err)
{
    own_store store;
    tk_status status = open_store(&store, err);
    if (status == TK_OK) status = add_copy(&store, source, preset, name, err);
    close_store(&store);
    return status;
}
