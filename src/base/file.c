#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static tk_status read_to_end(int fd, const char *path, size_t max_bytes, tk_buffer *out, tk_error *err)
{
    char chunk[1 << 16];
    for (size_t total = 0;;) {
        const ssize_t size = read(fd, chunk, sizeof chunk);
        if (size < 0 && errno == EINTR) continue;
        if (size < 0) return tk_fail(err, TK_IO, "cannot read %s: %s", path, strerror(errno));
        total += (size_t)size;
        if (total > max_bytes) return tk_fail(err, TK_LIMIT, "%s is over the limit of %zu bytes", path, max_bytes);
        tk_buffer_append(out, chunk, (size_t)size);
        if (out->failed) return tk_fail(err, TK_NO_MEMORY, "out of memory while reading %s", path);
        if (size == 0) return TK_OK;
    }
}

tk_status tk_file_read(const char *path, size_t max_bytes, tk_buffer *out, tk_error *err)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return tk_fail(err, errno == ENOENT ? TK_NOT_FOUND : TK_IO, "cannot open %s: %s", path, strerror(errno));
    const tk_status status = read_to_end(fd, path, max_bytes, out, err);
    close(fd);
    return status;
}
