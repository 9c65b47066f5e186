/* A regular file, open for reading at any offset. */
#ifndef TK_INPUT_H
#define TK_INPUT_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    char *path; /* NULL when closed */
    int fd;
    uint64_t size_bytes;
} tk_input;

/* Follows links and never blocks. TK_NOT_FOUND only if nothing has that name. Messages name the path. */
tk_status tk_input_open(const char *path, tk_input *out, tk_error *err);
void tk_input_close(tk_input *input); /* accepts {0} */

/* Reads exactly that range. Thread-safe. The message leaves the path to the caller. */
tk_status tk_read_at(int fd, uint64_t offset, size_t size_bytes, void *out, tk_error *err);

#endif
