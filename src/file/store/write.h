/* Writing files so that a reader, or a power cut, sees the old one or the whole new one. */
#ifndef TK_STORE_WRITE_H
#define TK_STORE_WRITE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

/* Formats a path. TK_LIMIT if it is longer than the system allows. */
tk_status tk_store_path(char path[PATH_MAX], tk_error *err, const char *format, ...) TK_PRINTF(3);

/* Makes the folders that lead to `path`. */
tk_status tk_store_make_parents(const char *path, tk_error *err);

/* Writes all of `data` at the file's position. `path` is for the message. */
tk_status tk_store_append(int fd, const char *path, const void *data, size_t size_bytes, tk_error *err);

/* Syncs `fd`, which is open on `temporary`, and renames it to `path`, making its folders. */
tk_status tk_store_publish(int fd, const char *temporary, const char *path, tk_error *err);

/* A file on its way to `path`. Its writer holds a lock on it, which the kernel drops however the process ends. */
typedef struct {
    int fd;
    bool published;
    char path[PATH_MAX], name[PATH_MAX];
} tk_temporary;

/* Makes the folders too. The umask applies to `mode`. Close the file after a failure as well: unless it was published,
 * that removes it. */
tk_status tk_temporary_open(tk_temporary *file, const char *path, mode_t mode, tk_error *err);
tk_status tk_temporary_publish(tk_temporary *file, tk_error *err);
void tk_temporary_close(tk_temporary *file);

/* Removes the temporary files in `folder` whose writers have died. */
void tk_store_clean(const char *folder);

/* Replaces `path` with `data`, making its folders. A link, pipe or device of this user's or of root's, such as
 * /dev/stdout, is written through instead. */
tk_status tk_store_write(const char *path, const void *data, size_t size_bytes, tk_error *err);

#endif
