#include "file/tensor/tensor.h"

#include <inttypes.h>

#include "file/regular_file.h"

tk_status tk_tensor_read(const tk_tensor *tensor, uint64_t offset, size_t size_bytes, void *out, tk_error *err)
{
    if (offset > tensor->size_bytes || size_bytes > tensor->size_bytes - offset)
        return tk_fail(err, TK_INVALID, "tensor %s has %" PRIu64 " bytes: cannot read %zu from byte %" PRIu64,
                       tensor->name, tensor->size_bytes, size_bytes, offset);
    const tk_status status = tk_read_at(tensor->fd, tensor->offset + offset, size_bytes, out, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s: tensor %s", tensor->path, tensor->name);
}
