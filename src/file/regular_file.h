/* A regular file, open for reading at any offset. */
#ifndef TK_REGULAR_FILE_H
#define TK_REGULAR_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    char *path; /* NULL when closed */
    int fd;
    uint64_t size_bytes;
} tk_regular_file;

/* Follows links and never blocks. TK_NOT_FOUND only if nothing has that name. Messages name the path. */
tk_status tk_regular_file_open(const char *path, tk_regular_file *out, tk_error *err);
void tk_regular_file_close(tk_regular_file *file); /* accepts {0} */

/* Reads exactly that range. Thread-safe. The message leaves the path to the caller. */
tk_status tk_read_at(int fd, uint64_t offset, size_t size_bytes, void *out, tk_error *err);

#endif
