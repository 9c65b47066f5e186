#include "file/regular_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

static tk_status fail_open(const char *path, int code, tk_error *err)
{
    struct stat info;
    if (code == ENOENT && lstat(path, &info) == 0)
        return tk_fail(err, TK_IO, "%s is a link to a file that is gone", path);
    return tk_fail(err, code == ENOENT ? TK_NOT_FOUND : TK_IO, "cannot open %s: %s", path, strerror(code));
}

static tk_status describe(const char *path, int fd, tk_regular_file *out, tk_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0) return fail_open(path, errno, err);
    if (!S_ISREG(info.st_mode)) {
        const char *kind = S_ISDIR(info.st_mode) ? "folder" : S_ISFIFO(info.st_mode) ? "pipe" : "device";
        return tk_fail(err, TK_INVALID, "%s is a %s, not a regular file", path, kind);
    }
    *out = (tk_regular_file){.path = tk_strdup(path), .fd = fd, .size_bytes = (uint64_t)info.st_size};
    return out->path ? TK_OK : tk_fail_memory(err, "opening a file");
}

tk_status tk_regular_file_open(const char *path, tk_regular_file *out, tk_error *err)
{
    *out = (tk_regular_file){0};
    /* Without O_NONBLOCK, opening a pipe waits for a writer. Regular files ignore the flag. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) return fail_open(path, errno, err);
    const tk_status status = describe(path, fd, out, err);
    if (status != TK_OK) close(fd);
    return status;
}

void tk_regular_file_close(tk_regular_file *file)
{
    if (file->path) close(file->fd);
    tk_free(file->path);
    *file = (tk_regular_file){0};
}

tk_status tk_read_at(int fd, uint64_t offset, size_t size_bytes, void *out, tk_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        const ssize_t size = pread(fd, (char *)out + done, size_bytes - done, (off_t)(offset + done));
        if (size < 0 && errno == EINTR) continue;
        if (size < 0) return tk_fail(err, TK_IO, "cannot read at byte %" PRIu64 ": %s", offset + done, strerror(errno));
        if (size == 0)
            return tk_fail(err, TK_IO, "the file shrank while in use: byte %" PRIu64 " is gone", offset + done);
        done += (size_t)size;
    }
    return TK_OK;
}
