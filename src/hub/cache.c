#include "hub/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "file/store/home.h"
#include "file/store/write.h"
#include "hub/pull/digest.h"
#include "hub/settings.h"

typedef struct {
    char commit[TK_SHA256_DIGITS + 1]; /* empty if there is none */
} reference;

static reference read_main(const char *repo_folder)
{
    reference ref = {""};
    char path[PATH_MAX];
    tk_buffer text = {0};
    tk_error ignored;
    if (tk_store_path(path, &ignored, "%s/refs/main", repo_folder) == TK_OK &&
        tk_file_read(path, sizeof ref.commit - 1, &text, &ignored) == TK_OK)
        memcpy(ref.commit, text.data, strcspn(text.data, " \r\n"));
    tk_buffer_free(&text);
    return ref;
}

static tk_status add_snapshots(tk_hub_cache *cache, const char *repo_folder, bool ours, tk_error *err)
{
    char path[PATH_MAX];
    TK_TRY(tk_store_path(path, err, "%s/snapshots", repo_folder));
    DIR *folder = opendir(path);
    if (!folder) return TK_OK;
    const reference pulled = read_main(cache->folder), branch = read_main(repo_folder);
    tk_status status = TK_OK;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat info;
        if (entry->d_name[0] == '.' || fstatat(dirfd(folder), entry->d_name, &info, 0) != 0) continue;
        tk_hub_snapshot snapshot = {tk_format("%s/%s", path, entry->d_name), TK_SNAPSHOT_OLDER, ours, info.st_mtime};
        if (!ours && branch.commit[0]) snapshot.standing = TK_SNAPSHOT_ANY_BRANCH;
        if (strcmp(entry->d_name, branch.commit) == 0) snapshot.standing = TK_SNAPSHOT_MAIN;
        if (strcmp(entry->d_name, pulled.commit) == 0) snapshot.standing = TK_SNAPSHOT_PULLED;
        if (!snapshot.folder || !tk_reserve(&cache->snapshots, &cache->capacity, cache->count + 1, sizeof snapshot)) {
            tk_free(snapshot.folder);
            status = tk_fail_memory(err, "searching the cache");
            break;
        }
        cache->snapshots[cache->count++] = snapshot;
    }
    closedir(folder);
    return status;
}

static int compare_snapshots(const void *first, const void *second)
{
    const tk_hub_snapshot *a = first, *b = second;
    if (a->standing != b->standing) return a->standing < b->standing ? -1 : 1;
    if (a->ours != b->ours) return a->ours ? -1 : 1;
    if (a->changed != b->changed) return a->changed > b->changed ? -1 : 1;
    return strcmp(a->folder, b->folder);
}

static tk_status repo_folder(char folder[PATH_MAX], const char *root, const tk_hub_name *name, tk_error *err)
{
    return tk_store_path(folder, err, "%s/models--%s--%s", root, name->owner, name->repo);
}

tk_status tk_hub_cache_open(const tk_hub_name *name, tk_hub_cache *cache, tk_error *err)
{
    *cache = (tk_hub_cache){0};
    char *root;
    TK_TRY(tk_home_path("models", &root, err));
    tk_status status = repo_folder(cache->folder, root, name, err);
    tk_free(root);
    if (status == TK_OK) status = add_snapshots(cache, cache->folder, true, err);

    tk_buffer shared_root = {0};
    tk_hub_shared_cache(&shared_root);
    if (status == TK_OK && shared_root.failed) status = tk_fail_memory(err, "searching the cache");
    if (status == TK_OK && shared_root.size) {
        char shared[PATH_MAX];
        status = repo_folder(shared, shared_root.data, name, err);
        if (status == TK_OK) status = add_snapshots(cache, shared, false, err);
    }
    tk_buffer_free(&shared_root);
    if (cache->count) qsort(cache->snapshots, cache->count, sizeof *cache->snapshots, compare_snapshots);
    return status;
}

void tk_hub_cache_free(tk_hub_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++) tk_free(cache->snapshots[i].folder);
    tk_free(cache->snapshots);
    *cache = (tk_hub_cache){0};
}

tk_status tk_hub_cache_try(tk_hub_file *file, const char *path, const tk_progress *progress, tk_error *err)
{
    struct stat info;
    if (!file->digest[0] || stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return TK_OK;
    const int fd = (uint64_t)info.st_size == file->size_bytes ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) return TK_OK;
    tk_hub_digest digest;
    tk_hub_digest_start(&digest, file);
    const tk_status status = tk_hub_digest_read(&digest, fd, path, progress, err);
    close(fd);
    if (status == TK_CANCELLED) return status;
    if (status != TK_OK || !tk_hub_digest_matches(&digest)) return TK_OK;
    tk_free(file->copy);
    file->copy = tk_strdup(path);
    return file->copy ? TK_OK : tk_fail_memory(err, "searching the cache");
}

tk_status tk_hub_cache_seek(const tk_hub_cache *cache, tk_hub_file *file, const tk_progress *progress, tk_error *err)
{
    if (file->sought) return TK_OK;
    file->sought = true;
    for (size_t i = 0; i < cache->count && !file->copy; i++) {
        char path[PATH_MAX];
        TK_TRY(tk_store_path(path, err, "%s/%s", cache->snapshots[i].folder, file->path));
        TK_TRY(tk_hub_cache_try(file, path, progress, err));
    }
    return TK_OK;
}

tk_status tk_hub_cache_set_pulled(const tk_hub_cache *cache, const char *commit, tk_error *err)
{
    if (strcmp(read_main(cache->folder).commit, commit) == 0) return TK_OK;
    char path[PATH_MAX];
    TK_TRY(tk_store_path(path, err, "%s/refs/main", cache->folder));
    return tk_store_write(path, commit, strlen(commit), err);
}
