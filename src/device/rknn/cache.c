#include "device/rknn/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/store/file.h"
#include "file/store/home.h"
#include "file/store/write.h"

#define SUFFIX ".weights"
#define FORMAT(key) (&(tk_store_format){"rknn-weights", 2, key})
#define DISK_RESERVE_BYTES ((uint64_t)1 << 30) /* boards often run from a small card, which must not fill */

enum { NAME_BYTES = 16 + sizeof SUFFIX };

static size_t codes_bytes(const tk_rknn_weights *weights)
{
    return (size_t)weights->k * weights->n;
}

static size_t scales_bytes(const tk_rknn_weights *weights)
{
    return (size_t)weights->n * sizeof *weights->scales;
}

static uint64_t file_bytes(const tk_rknn_weights *weights)
{
    return TK_STORE_HEADER_BYTES + codes_bytes(weights) + scales_bytes(weights);
}

static tk_status path_of(const tk_rknn_cache *cache, uint64_t key, char path[PATH_MAX], tk_error *err)
{
    return tk_store_path(path, err, "%s/%016" PRIx64 SUFFIX, cache->folder, key);
}

static void stop_writing(tk_rknn_cache *cache, tk_error *why)
{
    cache->has_stopped_writing = true;
    tk_fail_within(why, TK_IO, "not storing all the NPU's weights, so the next start will be slow too");
    tk_log_line(&cache->log, why->message);
}

tk_rknn_cache tk_rknn_cache_open(uint64_t budget_bytes, tk_log log)
{
    tk_rknn_cache cache = {.budget_bytes = budget_bytes, .log = log};
    tk_error err;
    if (budget_bytes && tk_home_path("rknn", &cache.folder, &err) != TK_OK) stop_writing(&cache, &err);
    if (cache.folder) tk_store_clean(cache.folder);
    return cache;
}

static tk_stored read_file(const char *path, uint64_t key, const tk_rknn_weights *weights, tk_error *err)
{
    tk_store_reader *reader;
    tk_stored found = tk_store_reader_create(path, FORMAT(key), &reader, err);
    if (found != TK_STORED_OK) return found;
    if (tk_store_reader_left_bytes(reader) != codes_bytes(weights) + scales_bytes(weights)) {
        tk_fail(err, TK_INVALID, "%s is for a matrix of another size", path);
        found = TK_STORED_DAMAGED;
    }
    if (found == TK_STORED_OK) found = tk_store_reader_read(reader, weights->codes, codes_bytes(weights), err);
    if (found == TK_STORED_OK) found = tk_store_reader_read(reader, weights->scales, scales_bytes(weights), err);
    tk_store_reader_destroy(reader);
    return found;
}

static bool is_stored_name(const char *name)
{
    return strspn(name, "0123456789abcdef") == 16 && !strcmp(name + 16, SUFFIX);
}

/* Makes room for the files that take their place. */
static void remove_version_1(const tk_rknn_cache *cache)
{
    DIR *listing = opendir(cache->folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (is_stored_name(entry->d_name) &&
            tk_store_path(path, &(tk_error){0}, "%s/%s", cache->folder, entry->d_name) == TK_OK &&
            tk_store_version_of(path, FORMAT(0)) == 1)
            unlink(path);
    }
    closedir(listing);
}

bool tk_rknn_cache_read(tk_rknn_cache *cache, uint64_t key, const tk_rknn_weights *weights)
{
    char path[PATH_MAX];
    tk_error err;
    if (!cache->folder || path_of(cache, key, path, &err) != TK_OK) return false;
    const tk_stored found = read_file(path, key, weights, &err);
    if (found == TK_STORED_OK) {
        cache->used_bytes += file_bytes(weights);
        (void)utimensat(AT_FDCWD, path, NULL, 0);
    } else if (found != TK_STORED_ABSENT && !cache->has_met_damage) {
        cache->has_met_damage = true;
        tk_fail_within(&err, TK_INVALID, "ignoring stored weights of the NPU");
        tk_log_line(&cache->log, err.message);
    }
    if (found != TK_STORED_OK && !cache->has_missed) remove_version_1(cache);
    cache->has_missed |= found != TK_STORED_OK;
    return found == TK_STORED_OK;
}

static tk_status check_room(const tk_rknn_cache *cache, uint64_t size_bytes, tk_error *err)
{
    if (cache->used_bytes + size_bytes > cache->budget_bytes)
        return tk_fail(err, TK_LIMIT, "they take more than TROIKA_RKNN_CACHE_MIB allows");
    struct statvfs disk;
    if (statvfs(cache->folder, &disk) == 0 && (uint64_t)disk.f_bavail * disk.f_frsize < size_bytes + DISK_RESERVE_BYTES)
        return tk_fail(err, TK_LIMIT, "under 1 GiB would be left free in %s", cache->folder);
    return TK_OK;
}

static tk_status write_file(const tk_rknn_cache *cache, uint64_t key, const tk_rknn_weights *weights, tk_error *err)
{
    char path[PATH_MAX];
    tk_store_writer *writer;
    TK_TRY(path_of(cache, key, path, err));
    TK_TRY(tk_store_writer_create(path, FORMAT(key), &writer, err));
    tk_status status = check_room(cache, file_bytes(weights), err);
    if (status == TK_OK) status = tk_store_writer_append(writer, weights->codes, codes_bytes(weights), err);
    if (status == TK_OK) status = tk_store_writer_append(writer, weights->scales, scales_bytes(weights), err);
    if (status == TK_OK) status = tk_store_writer_commit(writer, err);
    tk_store_writer_destroy(writer);
    return status;
}

void tk_rknn_cache_write(tk_rknn_cache *cache, uint64_t key, const tk_rknn_weights *weights)
{
    tk_error err;
    if (!cache->folder || cache->has_stopped_writing) return;
    if (write_file(cache, key, weights, &err) == TK_OK)
        cache->used_bytes += file_bytes(weights);
    else
        stop_writing(cache, &err);
}

typedef struct {
    char name[NAME_BYTES];
    int64_t used_ns;
    uint64_t size_bytes;
} stored_file;

static int latest_first(const void *a, const void *b)
{
    const int64_t first = ((const stored_file *)a)->used_ns, second = ((const stored_file *)b)->used_ns;
    return (first < second) - (first > second);
}

static void trim(DIR *listing, uint64_t budget_bytes)
{
    stored_file *files = NULL;
    size_t count = 0, capacity = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat info;
        if (!is_stored_name(entry->d_name) || fstatat(dirfd(listing), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
            !tk_reserve(&files, &capacity, count + 1, sizeof *files))
            continue;
        files[count] =
            (stored_file){"", (int64_t)info.st_mtim.tv_sec * 1000000000 + info.st_mtim.tv_nsec, (uint64_t)info.st_size};
        memcpy(files[count++].name, entry->d_name, NAME_BYTES);
    }
    if (count) qsort(files, count, sizeof *files, latest_first);
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        total_bytes += files[i].size_bytes;
        if (total_bytes > budget_bytes) unlinkat(dirfd(listing), files[i].name, 0);
    }
    tk_free(files);
}

void tk_rknn_cache_close(tk_rknn_cache *cache)
{
    DIR *listing = cache->folder ? opendir(cache->folder) : NULL;
    if (listing) {
        trim(listing, cache->budget_bytes);
        closedir(listing);
    }
    tk_free(cache->folder);
}
