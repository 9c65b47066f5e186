#include "file/store/write.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"

#define TEMPORARY_SUFFIX ".writing"

tk_status tk_store_path(char path[PATH_MAX], tk_error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int size = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (size >= 0 && size < PATH_MAX) return TK_OK;
    return tk_fail(err, TK_LIMIT, "a path is over the limit of %d bytes: %.200s...", PATH_MAX - 1, path);
}

tk_status tk_store_make_parents(const char *path, tk_error *err)
{
    char folder[PATH_MAX];
    TK_TRY(tk_store_path(folder, err, "%s", path));
    for (char *slash = folder + (folder[0] == '/'); (slash = strchr(slash, '/')); slash++) {
        *slash = '\0';
        if (access(folder, F_OK) != 0 && mkdir(folder, 0777) != 0 && errno != EEXIST)
            return tk_fail(err, TK_IO, "cannot make the folder %s: %s", folder, strerror(errno));
        *slash = '/';
    }
    return TK_OK;
}

static tk_status cannot_write(const char *path, tk_error *err)
{
    return tk_fail(err, TK_IO, "cannot write %s: %s", path, strerror(errno));
}

tk_status tk_store_append(int fd, const char *path, const void *data, size_t size_bytes, tk_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        const ssize_t size = write(fd, (const char *)data + done, size_bytes - done);
        if (size < 0 && errno != EINTR) return cannot_write(path, err);
        if (size > 0) done += (size_t)size;
    }
    return TK_OK;
}

tk_status tk_store_publish(int fd, const char *temporary, const char *path, tk_error *err)
{
    TK_TRY(tk_store_make_parents(path, err));
    return fsync(fd) == 0 && rename(temporary, path) == 0 ? TK_OK : cannot_write(path, err);
}

tk_status tk_temporary_open(tk_temporary *file, const char *path, mode_t mode, tk_error *err)
{
    *file = (tk_temporary){.fd = -1};
    TK_TRY(tk_store_path(file->path, err, "%s", path));
    TK_TRY(tk_store_make_parents(path, err));
    for (;;) {
        TK_TRY(tk_store_path(file->name, err, "%s.%016" PRIx64 TEMPORARY_SUFFIX, path, tk_random_seed()));
        file->fd = open(file->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (file->fd < 0) return cannot_write(path, err);
        /* A cleaner may have come between the creation and the lock. */
        struct stat info;
        if (flock(file->fd, LOCK_EX) != 0 || fstat(file->fd, &info) != 0 || info.st_nlink > 0) return TK_OK;
        close(file->fd);
        file->fd = -1;
    }
}

tk_status tk_temporary_publish(tk_temporary *file, tk_error *err)
{
    TK_TRY(tk_store_publish(file->fd, file->name, file->path, err));
    file->published = true;
    return TK_OK;
}

void tk_temporary_close(tk_temporary *file)
{
    if (file->fd < 0) return;
    if (!file->published) unlink(file->name);
    close(file->fd);
}

void tk_store_clean(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || strcmp(suffix, TEMPORARY_SUFFIX) != 0) continue;
        const int fd = openat(dirfd(listing), entry->d_name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0) continue;
        if (flock(fd, LOCK_EX | LOCK_NB) == 0) unlinkat(dirfd(listing), entry->d_name, 0);
        close(fd);
    }
    closedir(listing);
}

/* Renaming would put a plain file in its place. Another user's may be a trap, laid in a shared folder. */
static bool is_passage(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && !S_ISREG(info.st_mode) && (info.st_uid == geteuid() || info.st_uid == 0);
}

static tk_status write_through(const char *path, const void *data, size_t size_bytes, tk_error *err)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666);
    if (fd < 0) return cannot_write(path, err);
    const tk_status status = tk_store_append(fd, path, data, size_bytes, err);
    return close(fd) != 0 && status == TK_OK ? cannot_write(path, err) : status;
}

tk_status tk_store_write(const char *path, const void *data, size_t size_bytes, tk_error *err)
{
    if (is_passage(path)) return write_through(path, data, size_bytes, err);
    tk_temporary file;
    tk_status status = tk_temporary_open(&file, path, 0666, err);
    if (status == TK_OK) status = tk_store_append(file.fd, path, data, size_bytes, err);
    if (status == TK_OK) status = tk_temporary_publish(&file, err);
    tk_temporary_close(&file);
    return status;
}
