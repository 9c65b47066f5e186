/* A checked view of one tensor in an open file. Data is read, not mapped, so that a file that shrinks or a card that
 * fails gives an error instead of a signal, and a repacked model is not resident twice. */
#ifndef TK_TENSOR_H
#define TK_TENSOR_H

#include <stdint.h>

#include "base/error.h"
#include "file/tensor/tensor_type.h"

#define TK_MAX_DIMS 5

typedef struct {
    const char *name;
    tk_type type;
    const char *type_name; /* as the file's format names it, also for TK_TYPE_OTHER */
    int n_dims;
    int64_t dims[TK_MAX_DIMS]; /* dims[0] is the contiguous one, in both containers; unused ones are 1 */
    const char *path;
    int fd;
    uint64_t offset, size_bytes; /* inside the file, which was long enough when opened */
} tk_tensor;

/* Reads a range of the tensor's bytes. Thread-safe. */
tk_status tk_tensor_read(const tk_tensor *tensor, uint64_t offset, size_t size_bytes, void *out, tk_error *err);

#endif
