#include "store/write.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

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

tk_status tk_store_write(const char *path, const void *data, size_t size_bytes, tk_error *err)
{
    /* Not mkstemp(), whose files ignore the umask and so cannot be shared between users. */
    char temporary[PATH_MAX];
    TK_TRY(tk_store_path(temporary, err, "%s.%d-%lld.tmp", path, (int)getpid(), (long long)tk_now_ns()));
    TK_TRY(tk_store_make_parents(path, err));
    const int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return cannot_write(path, err);
    tk_status status = tk_store_append(fd, path, data, size_bytes, err);
    if (status == TK_OK) status = tk_store_publish(fd, temporary, path, err);
    if (status != TK_OK) unlink(temporary);
    close(fd);
    return status;
}
