/* Reading a whole file. */
#ifndef TK_FILE_H
#define TK_FILE_H

#include "base/buffer.h"
#include "base/error.h"

/* Appends a file or pipe to `out`. TK_NOT_FOUND if it is absent, TK_LIMIT past `max_bytes`. Messages name the path. */
tk_status tk_file_read(const char *path, size_t max_bytes, tk_buffer *out, tk_error *err);

#endif
