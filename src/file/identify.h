/* Says what a file is when it is not what was wanted. */
#ifndef TK_IDENTIFY_H
#define TK_IDENTIFY_H

#include <stddef.h>

#include "base/error.h"

#define TK_IDENTIFY_BYTES 64 /* enough of a file's start */

/* Fails with what the file is and what to do about it. TK_OK if its start is nothing familiar. */
tk_status tk_refuse_familiar(const void *start, size_t size_bytes, tk_error *err);

/* The same, but only for the stand-in that git leaves in place of a large file of any kind. */
tk_status tk_refuse_lfs_pointer(const void *start, size_t size_bytes, tk_error *err);

#endif
