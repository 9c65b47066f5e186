/* A download grows in partial/DIGEST, which is also its lock, and is renamed into the snapshot once its checksum is
 * right. Its length is the only state, so there is no moment at which a killed process leaves it inconsistent. */
#include "hub/pull/download.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"
#include "file/regular_file.h"
#include "file/store/write.h"
#include "hub/pull/digest.h"

typedef struct {
    char path[PATH_MAX];
    int fd;
    tk_hub_digest digest; /* of all that the file holds */
} partial_file;

static void append_target(const tk_hub_repo *repo, const tk_hub_file *file, tk_buffer *target)
{
    if (repo->blob_target) {
        tk_buffer_printf(target, "%s%s", repo->blob_target, file->digest);
        return;
    }
    tk_buffer_printf(target, "/%s/resolve/%s/", repo->name->id, repo->listing.commit);
    for (const unsigned char *c = (const unsigned char *)file->path; *c; c++)
        tk_buffer_printf(target, *c < 0x80 && (isalnum(*c) || strchr("/-_.~", *c)) ? "%c" : "%%%02X", *c);
}

static tk_status get_range(tk_hub_repo *repo, const tk_hub_file *file, tk_http_range range, tk_error *err)
{
    if (range.begin == range.end) return TK_OK;
    tk_buffer target = {0};
    append_target(repo, file, &target);
    range.target = target.data;
    range.file_bytes = file->size_bytes;
    const tk_status status =
        target.failed ? tk_fail_memory(err, "asking the hub") : tk_http_get_range(repo->http, &range, err);
    tk_buffer_free(&target);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", file->path);
}

static tk_status append_to_buffer(void *context, const void *data, size_t size_bytes, tk_error *err)
{
    tk_buffer *buffer = context;
    tk_buffer_append(buffer, data, size_bytes);
    return buffer->failed ? tk_fail_memory(err, "reading a header") : TK_OK;
}

static tk_status read_local_head(const char *path, size_t size_bytes, tk_buffer *head, tk_error *err)
{
    if (!tk_reserve(&head->data, &head->capacity, size_bytes + 1, 1)) return tk_fail_memory(err, "reading a header");
    tk_regular_file file;
    TK_TRY(tk_regular_file_open(path, &file, err));
    const tk_status status = tk_read_at(file.fd, head->size, size_bytes - head->size, head->data + head->size, err);
    tk_regular_file_close(&file);
    if (status == TK_OK) head->size = size_bytes;
    head->data[head->size] = '\0';
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", path);
}

static tk_status fail_checksum(const tk_hub_file *file, tk_error *err)
{
    return tk_fail(err, TK_INVALID, "%s does not match the hub's checksum and was discarded: try again", file->path);
}

tk_status tk_hub_read_head(tk_hub_repo *repo, tk_hub_file *file, uint64_t size_bytes, tk_error *err)
{
    tk_buffer *head = &file->head;
    const size_t end = (size_t)TK_MIN(size_bytes, file->size_bytes);
    if (end <= head->size) return TK_OK;
    TK_TRY(tk_hub_cache_seek(repo->cache, file, &repo->options->progress, err));
    if (file->copy) return read_local_head(file->copy, end, head, err);
    const tk_http_range range = {.begin = head->size, .end = end, .write = append_to_buffer, .context = head};
    TK_TRY(get_range(repo, file, range, err));
    if (end < file->size_bytes || !file->digest[0]) return TK_OK;
    tk_hub_digest digest;
    tk_hub_digest_start(&digest, file);
    tk_hub_digest_add(&digest, head->data, head->size);
    return tk_hub_digest_matches(&digest) ? TK_OK : fail_checksum(file, err);
}

tk_status tk_hub_check_model(const tk_hub_repo *repo, tk_hub_file *const *files, size_t count, tk_error *err)
{
    if (!repo->options->check_model) return TK_OK;
    tk_file_preview *previews = tk_calloc(count, sizeof *previews);
    if (!previews) return tk_fail_memory(err, "checking the model");
    for (size_t i = 0; i < count; i++)
        previews[i] = (tk_file_preview){files[i]->path, &files[i]->head, files[i]->size_bytes};
    tk_model_file *preview;
    tk_status status = tk_model_file_preview(repo->name->repo, previews, count, &preview, err);
    if (status == TK_OK && tk_model_file_tensor_count(preview) == 0)
        status = tk_fail(err, TK_INVALID, "%s has no weights", tk_model_file_path(preview));
    if (status == TK_OK) status = repo->options->check_model(preview, err);
    tk_model_file_destroy(preview);
    tk_free(previews);
    return status;
}

static tk_status partial_path(const tk_hub_repo *repo, const tk_hub_file *file, char path[PATH_MAX], tk_error *err)
{
    return tk_store_path(path, err, "%s/partial/%s", repo->cache->folder, file->digest);
}

static tk_status final_path(const tk_hub_repo *repo, const tk_hub_file *file, char path[PATH_MAX], tk_error *err)
{
    if (repo->blob_target) return tk_ollama_blob_path(repo->cache->folder, file->digest, path, err);
    return tk_store_path(path, err, "%s/snapshots/%s/%s", repo->cache->folder, repo->listing.commit, file->path);
}

/* Leaves partial->fd open, also after a failure. */
static tk_status lock_partial(tk_hub_repo *repo, const tk_hub_file *file, partial_file *partial, tk_error *err)
{
    char label[600];
    snprintf(label, sizeof label, "waiting for another download of %s", file->path);
    TK_TRY(tk_store_make_parents(partial->path, err));
    for (;;) {
        partial->fd = open(partial->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        struct stat held, named;
        if (partial->fd < 0) return tk_fail(err, TK_IO, "cannot write %s: %s", partial->path, strerror(errno));
        while (flock(partial->fd, LOCK_EX | LOCK_NB) != 0) {
            if (errno != EWOULDBLOCK || fstat(partial->fd, &held) != 0)
                return tk_fail(err, TK_IO, "cannot lock %s: %s", partial->path, strerror(errno));
            if (!tk_progress_report(&repo->options->progress, label, (uint64_t)held.st_size, file->size_bytes))
                return tk_fail(err, TK_CANCELLED, "interrupted");
            poll(NULL, 0, 50);
        }
        /* The last holder may have renamed it, and then this lock is on the finished file. */
        const bool both_exist = fstat(partial->fd, &held) == 0 && stat(partial->path, &named) == 0;
        if (both_exist && held.st_ino == named.st_ino) return TK_OK;
        if (!both_exist && errno != ENOENT)
            return tk_fail(err, TK_IO, "cannot lock %s: %s", partial->path, strerror(errno));
        close(partial->fd);
    }
}

static tk_status append_to_partial(void *context, const void *data, size_t size_bytes, tk_error *err)
{
    partial_file *partial = context;
    tk_hub_digest_add(&partial->digest, data, size_bytes);
    return tk_store_append(partial->fd, partial->path, data, size_bytes, err);
}

static tk_status complete_partial(tk_hub_repo *repo, const tk_hub_file *file, partial_file *partial, tk_error *err)
{
    tk_hub_digest_start(&partial->digest, file);
    TK_TRY(tk_hub_digest_read(&partial->digest, partial->fd, partial->path, &repo->options->progress, err));
    const uint64_t held_bytes = partial->digest.size_bytes;
    if (file->head.size == file->size_bytes && held_bytes < file->size_bytes) /* a small file that was read whole */
        TK_TRY(append_to_partial(partial, file->head.data + held_bytes, file->head.size - held_bytes, err));
    for (;;) {
        const uint64_t resumed_at = partial->digest.size_bytes;
        const tk_http_range rest = {.begin = TK_MIN(resumed_at, file->size_bytes),
                                    .end = file->size_bytes,
                                    .label = file->path,
                                    .write = append_to_partial,
                                    .context = partial};
        TK_TRY(get_range(repo, file, rest, err));
        if (tk_hub_digest_matches(&partial->digest)) return TK_OK;
        if (resumed_at == 0) break;
        /* The fault may be in what an earlier run left, as after a power cut. */
        if (ftruncate(partial->fd, 0) != 0)
            return tk_fail(err, TK_IO, "cannot write %s: %s", partial->path, strerror(errno));
        tk_hub_digest_start(&partial->digest, file);
    }
    unlink(partial->path);
    return fail_checksum(file, err);
}

/* A hard link where possible, since it outlives the other cache's copy. */
static bool link_copy(const char *copy, const char *path)
{
    char real[PATH_MAX];
    if (!realpath(copy, real)) return false;
    unlink(path);
    return link(real, path) == 0 || symlink(real, path) == 0;
}

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return other && stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static tk_status place_locked(tk_hub_repo *repo, tk_hub_file *file, partial_file *partial, const char *path,
                              tk_error *err)
{
    /* Another process may have finished it since the caches were searched. */
    TK_TRY(tk_hub_cache_try(file, path, &repo->options->progress, err));
    TK_TRY(tk_store_make_parents(path, err));
    if (is_same_file(path, file->copy) || (file->copy && link_copy(file->copy, path))) {
        unlink(partial->path);
    } else {
        TK_TRY(complete_partial(repo, file, partial, err));
        TK_TRY(tk_store_publish(partial->fd, partial->path, path, err));
    }
    tk_free(file->copy);
    file->copy = tk_strdup(path);
    return file->copy ? TK_OK : tk_fail_memory(err, "downloading");
}

/* The hub hides the checksums of a gated repository, and only a request for the file says so. */
static tk_status fail_without_digest(tk_hub_repo *repo, tk_hub_file *file, tk_error *err)
{
    TK_TRY(tk_hub_read_head(repo, file, 1, err));
    return tk_fail(err, TK_INVALID, "the hub lists no checksum for %s", file->path);
}

tk_status tk_hub_place(tk_hub_repo *repo, tk_hub_file *file, tk_error *err)
{
    char path[PATH_MAX];
    TK_TRY(final_path(repo, file, path, err));
    if (is_same_file(path, file->copy)) return TK_OK;
    if (!file->digest[0]) return fail_without_digest(repo, file, err);

    partial_file partial = {.fd = -1};
    TK_TRY(partial_path(repo, file, partial.path, err));
    tk_status status = lock_partial(repo, file, &partial, err);
    if (status == TK_OK) status = place_locked(repo, file, &partial, path, err);
    if (partial.fd >= 0) close(partial.fd);
    return status;
}

tk_status tk_hub_check_space(const tk_hub_repo *repo, tk_hub_file *const *files, size_t count, tk_error *err)
{
    char path[PATH_MAX];
    uint64_t needed_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        TK_TRY(tk_hub_cache_seek(repo->cache, files[i], &repo->options->progress, err));
        if (files[i]->copy) continue;
        TK_TRY(partial_path(repo, files[i], path, err));
        struct stat info;
        const uint64_t held_bytes = stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
        needed_bytes += files[i]->size_bytes - TK_MIN(held_bytes, files[i]->size_bytes);
    }
    /* The folder is not made for this, so that a refusal leaves nothing. Its nearest ancestor is on the same disk. */
    TK_TRY(tk_store_path(path, err, "%s", repo->cache->folder));
    struct statvfs disk = {0};
    for (char *slash; statvfs(path, &disk) != 0 && (slash = strrchr(path, '/'));) *slash = '\0';
    if (disk.f_blocks == 0) return TK_OK; /* some network file systems do not say */
    const uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (needed_bytes <= free_bytes) return TK_OK;
    return tk_fail(err, TK_IO, "the download needs %.0f MiB but %s has %.0f MiB free: make room, or set TROIKA_HOME",
                   (double)needed_bytes / TK_MIB, repo->cache->folder, (double)free_bytes / TK_MIB);
}

static bool has_all(const char *folder, tk_hub_file *const *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char path[PATH_MAX];
        tk_error ignored;
        if (tk_store_path(path, &ignored, "%s/%s", folder, files[i]->path) != TK_OK) return false;
        if (!is_same_file(path, files[i]->copy)) return false;
    }
    return true;
}

tk_status tk_hub_gather(tk_hub_repo *repo, tk_hub_file *const *files, size_t count, char folder[PATH_MAX],
                        tk_error *err)
{
    const tk_hub_cache *cache = repo->cache;
    for (size_t i = 0; i < count; i++) TK_TRY(tk_hub_cache_seek(cache, files[i], &repo->options->progress, err));
    for (size_t i = 0; i < cache->count; i++) {
        const char *existing = cache->snapshots[i].folder;
        if (tk_name_ends_with(existing, repo->listing.commit) && has_all(existing, files, count))
            return tk_store_path(folder, err, "%s", existing);
    }
    TK_TRY(tk_hub_check_space(repo, files, count, err));
    for (size_t i = 0; i < count; i++) TK_TRY(tk_hub_place(repo, files[i], err));
    return tk_store_path(folder, err, "%s/snapshots/%s", cache->folder, repo->listing.commit);
}
