/* Writing files so that a reader, or a power cut, sees the old one or the whole new one. */
#ifndef TK_STORE_WRITE_H
#define TK_STORE_WRITE_H

#include <limits.h>
#include <stddef.h>

#include "base/error.h"

/* Formats a path. TK_LIMIT if it is longer than the system allows. */
tk_status tk_store_path(char path[PATH_MAX], tk_error *err, const char *format, ...) TK_PRINTF(3);

/* Makes the folders that lead to `path`. */
tk_status tk_store_make_parents(const char *path, tk_error *err);

/* Writes all of `data` at the file's position. `path` is for the message. */
tk_status tk_store_append(int fd, const char *path, const void *data, size_t size_bytes, tk_error *err);

/* Syncs `fd`, which is open on `temporary`, and renames it to `path`, making its folders. */
tk_status tk_store_publish(int fd, const char *temporary, const char *path, tk_error *err);

/* Replaces `path` with `data`, making its folders. */
tk_status tk_store_write(const char *path, const void *data, size_t size_bytes, tk_error *err);

#endif
