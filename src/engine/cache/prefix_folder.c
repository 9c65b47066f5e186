#include "engine/cache/prefix_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <nettle/sha2.h>

#include "base/memory.h"
#include "file/store/document.h"
#include "file/store/write.h"

enum {
    LOCK_TRIES = 500,
    LOCK_PAUSE_US = 20000,
    NAME_BYTES = 16 + 1 + 32 + sizeof ".kv",
};

#define SPENT_NAME "written.json"
static const tk_store_format spent_format = {.kind = "written", .version = 1};

/* A file's body is this, then the page; both little-endian, as every supported machine is. */
typedef struct {
    uint64_t parent[2];
    int32_t n_tokens, tokens[TK_PAGE_TOKENS];
    int32_t n_exact;
    float compute_ns;
    uint32_t zero;
} stored_label;
_Static_assert(sizeof(stored_label) == 288, "the layout of versions 1 and 2");

static tk_store_format page_format(const tk_prefix_folder *folder)
{
    return (tk_store_format){.kind = "prefix", .version = 2, .fingerprint = folder->fingerprint};
}

typedef struct {
    char text[NAME_BYTES];
} file_name;

static file_name name_of(uint64_t fingerprint, tk_prefix_id id)
{
    file_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%016" PRIx64 "%016" PRIx64 ".kv", fingerprint, id.words[0],
             id.words[1]);
    return name;
}

static uint64_t parse_word(const char *digits)
{
    char word[17] = "";
    memcpy(word, digits, 16);
    return strtoull(word, NULL, 16);
}

static bool parse_name(const char *name, tk_page_file *file)
{
    if (strlen(name) != NAME_BYTES - 1) return false;
    file->fingerprint = parse_word(name);
    file->id = (tk_prefix_id){{parse_word(name + 17), parse_word(name + 33)}};
    return !strcmp(name, name_of(file->fingerprint, file->id).text);
}

static tk_status path_of(const tk_prefix_folder *folder, const char *name, char path[PATH_MAX], tk_error *err)
{
    return tk_store_path(path, err, "%s/%s", folder->path, name);
}

static tk_status cannot(const char *do_what, const char *path, tk_error *err)
{
    return tk_fail(err, TK_IO, "cannot %s the folder %s: %s", do_what, path, strerror(errno));
}

tk_status tk_prefix_folder_open(tk_prefix_folder *folder, const char *path, uint64_t fingerprint, size_t page_bytes,
                                tk_error *err)
{
    *folder = (tk_prefix_folder){tk_strdup(path), -1, fingerprint, page_bytes};
    if (!folder->path) return tk_fail_memory(err, "opening the prefix cache");
    for (size_t size = strlen(path); size > 1 && path[size - 1] == '/';) folder->path[--size] = '\0';
    TK_TRY(tk_store_make_parents(folder->path, err));
    if (mkdir(path, 0700) != 0 && errno != EEXIST) return cannot("make", path, err);
    folder->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder->fd >= 0 ? TK_OK : cannot("open", path, err);
}

void tk_prefix_folder_close(tk_prefix_folder *folder)
{
    if (folder->fd >= 0) close(folder->fd);
    tk_free(folder->path);
}

/* People clear a cache by deleting its folder. The descriptor keeps its number, since readers may be using it. */
static tk_status reopen_if_deleted(const tk_prefix_folder *folder, tk_error *err)
{
    struct stat held, named;
    if (fstat(folder->fd, &held) == 0 && stat(folder->path, &named) == 0 && held.st_dev == named.st_dev &&
        held.st_ino == named.st_ino)
        return TK_OK;
    tk_prefix_folder again;
    tk_status status = tk_prefix_folder_open(&again, folder->path, folder->fingerprint, folder->page_bytes, err);
    if (status == TK_OK && dup3(again.fd, folder->fd, O_CLOEXEC) < 0) status = cannot("open", folder->path, err);
    tk_prefix_folder_close(&again);
    return status;
}

tk_status tk_prefix_folder_lock(const tk_prefix_folder *folder, tk_error *err)
{
    TK_TRY(reopen_if_deleted(folder, err));
    for (int i = 0; i < LOCK_TRIES; i++) {
        /* A file system without locks is still safe to use; two writers may overshoot its limits for a while. */
        if (flock(folder->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return TK_OK;
        usleep(LOCK_PAUSE_US);
    }
    return tk_fail(err, TK_BUSY, "another process is writing to %s", folder->path);
}

void tk_prefix_folder_unlock(const tk_prefix_folder *folder)
{
    flock(folder->fd, LOCK_UN);
}

/* Clients choose the tokens, so the hash is one whose collisions cannot be searched for. */
tk_prefix_id tk_prefix_id_of(const tk_page_key *key)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof key->parent, (const uint8_t *)&key->parent);
    sha256_update(&hash, (size_t)key->n_tokens * sizeof *key->tokens, (const uint8_t *)key->tokens);
    tk_prefix_id id;
    sha256_digest(&hash, sizeof id, (uint8_t *)&id);
    return id;
}

uint64_t tk_prefix_folder_file_bytes(const tk_prefix_folder *folder)
{
    return TK_STORE_HEADER_BYTES + sizeof(stored_label) + folder->page_bytes;
}

static bool unpack_label(const stored_label *stored, tk_prefix_id id, tk_page_label *label)
{
    if (stored->n_tokens < 1 || stored->n_tokens > TK_PAGE_TOKENS) return false;
    const tk_prefix_id parent = {{stored->parent[0], stored->parent[1]}};
    *label = (tk_page_label){tk_page_key_of(parent, stored->tokens, stored->n_tokens, 0), stored->n_exact,
                             stored->compute_ns};
    const tk_prefix_id found = tk_prefix_id_of(&label->key);
    return !memcmp(&found, &id, sizeof id) && stored->n_exact >= 0 && stored->n_exact <= stored->n_tokens;
}

tk_stored tk_prefix_folder_read(const tk_prefix_folder *folder, tk_prefix_id id, tk_page_label *label, uint8_t *page,
                                tk_error *err)
{
    char path[PATH_MAX];
    if (path_of(folder, name_of(folder->fingerprint, id).text, path, err) != TK_OK) return TK_STORED_UNREADABLE;
    const tk_store_format format = page_format(folder);
    tk_store_reader *reader;
    stored_label stored;
    tk_stored result = tk_store_reader_create(path, &format, &reader, err);
    if (result == TK_STORED_OK) result = tk_store_reader_read(reader, &stored, sizeof stored, err);
    if (result == TK_STORED_OK &&
        (tk_store_reader_left_bytes(reader) != folder->page_bytes || !unpack_label(&stored, id, label))) {
        tk_fail(err, TK_INVALID, "%s is damaged: it does not hold the page that it is named for", path);
        result = TK_STORED_DAMAGED;
    }
    if (result == TK_STORED_OK && page) result = tk_store_reader_read(reader, page, folder->page_bytes, err);
    tk_store_reader_destroy(reader);
    if (result != TK_STORED_OK && result != TK_STORED_ABSENT && result != TK_STORED_UNREADABLE) unlink(path);
    return result;
}

tk_status tk_prefix_folder_write(const tk_prefix_folder *folder, const tk_page_label *label, const uint8_t *page,
                                 tk_error *err)
{
    const tk_page_key *key = &label->key;
    stored_label stored = {
        .parent = {key->parent.words[0], key->parent.words[1]},
        .n_tokens = key->n_tokens,
        .n_exact = label->n_exact,
        .compute_ns = label->compute_ns,
    };
    memcpy(stored.tokens, key->tokens, sizeof stored.tokens);

    char path[PATH_MAX];
    const tk_store_format format = page_format(folder);
    tk_store_writer *writer;
    TK_TRY(path_of(folder, name_of(folder->fingerprint, tk_prefix_id_of(key)).text, path, err));
    TK_TRY(tk_store_writer_create(path, &format, &writer, err));
    tk_status status = tk_store_writer_append(writer, &stored, sizeof stored, err);
    if (status == TK_OK) status = tk_store_writer_append(writer, page, folder->page_bytes, err);
    if (status == TK_OK) status = tk_store_writer_commit(writer, err);
    tk_store_writer_destroy(writer);
    return status;
}

bool tk_prefix_folder_is_outdated(const tk_prefix_folder *folder, const tk_page_file *file)
{
    char path[PATH_MAX];
    tk_store_format format = page_format(folder);
    format.fingerprint = file->fingerprint;
    return path_of(folder, name_of(file->fingerprint, file->id).text, path, &(tk_error){0}) == TK_OK &&
           tk_store_version_of(path, &format) == 1;
}

bool tk_prefix_folder_touch(const tk_prefix_folder *folder, tk_prefix_id id, int64_t used_ns)
{
    const struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {used_ns / 1000000000, used_ns % 1000000000}};
    return utimensat(folder->fd, name_of(folder->fingerprint, id).text, times, 0) == 0 || errno != ENOENT;
}

bool tk_prefix_folder_remove(const tk_prefix_folder *folder, uint64_t fingerprint, tk_prefix_id id)
{
    return unlinkat(folder->fd, name_of(fingerprint, id).text, 0) == 0;
}

static int64_t modified_ns(const struct stat *info)
{
    return (int64_t)((uint64_t)info->st_mtim.tv_sec * 1000000000 + (uint64_t)info->st_mtim.tv_nsec);
}

static bool describe(int folder_fd, const char *name, uid_t user, tk_page_file *file)
{
    struct stat info;
    if (fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode) || info.st_uid != user)
        return false;
    file->size_bytes = (uint64_t)info.st_size;
    file->used_ns = modified_ns(&info);
    return true;
}

static tk_status read_listing(const tk_prefix_folder *folder, DIR *listing, tk_page_files *out, tk_error *err)
{
    for (const uid_t user = geteuid();;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) return errno ? cannot("read", folder->path, err) : TK_OK;
        tk_page_file file;
        if (!parse_name(entry->d_name, &file) || !describe(dirfd(listing), entry->d_name, user, &file)) continue;
        if (!tk_reserve(&out->files, &out->capacity, out->count + 1, sizeof file))
            return tk_fail_memory(err, "listing the prefix cache");
        out->files[out->count++] = file;
        out->total_bytes += file.size_bytes;
    }
}

tk_status tk_prefix_folder_list(const tk_prefix_folder *folder, tk_page_files *out, tk_error *err)
{
    out->count = out->total_bytes = 0;
    DIR *listing = opendir(folder->path);
    if (!listing) return cannot("read", folder->path, err);
    const tk_status status = read_listing(folder, listing, out, err);
    closedir(listing);
    return status;
}

bool tk_prefix_folder_look_at(const tk_prefix_folder *folder, tk_page_file *file)
{
    return describe(folder->fd, name_of(file->fingerprint, file->id).text, geteuid(), file);
}

int64_t tk_prefix_folder_changed_ns(const tk_prefix_folder *folder)
{
    struct stat info;
    return fstat(folder->fd, &info) == 0 ? modified_ns(&info) : 0;
}

uint64_t tk_prefix_folder_free_bytes(const tk_prefix_folder *folder)
{
    struct statvfs system;
    return fstatvfs(folder->fd, &system) == 0 ? (uint64_t)system.f_bavail * system.f_frsize : 0;
}

tk_stored tk_prefix_folder_read_spent(const tk_prefix_folder *folder, int64_t day, uint64_t *spent_bytes, tk_error *err)
{
    *spent_bytes = 0;
    char path[PATH_MAX];
    if (path_of(folder, SPENT_NAME, path, err) != TK_OK) return TK_STORED_UNREADABLE;
    json_t *record;
    const tk_stored result = tk_document_read(path, &spent_format, &record, err);
    const json_int_t bytes = json_integer_value(json_object_get(record, "bytes"));
    if (bytes > 0 && json_integer_value(json_object_get(record, "day")) == day) *spent_bytes = (uint64_t)bytes;
    json_decref(record);
    return result;
}

tk_status tk_prefix_folder_write_spent(const tk_prefix_folder *folder, int64_t day, uint64_t spent_bytes, tk_error *err)
{
    char path[PATH_MAX];
    TK_TRY(path_of(folder, SPENT_NAME, path, err));
    json_t *record = json_pack("{s:I, s:I}", "day", (json_int_t)day, "bytes", (json_int_t)spent_bytes);
    const tk_status status =
        record ? tk_document_write(path, &spent_format, record, err) : tk_fail_memory(err, "writing a file");
    json_decref(record);
    return status;
}
