#include "model/weights/fingerprint.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include <xxhash.h>

#include "base/util.h"

enum {
    SAMPLE_BYTES = 4096,
    SAMPLES = 3, /* of each tensor: its start, middle and end */
};

static tk_status mix_tensor(uint64_t *hash, const tk_tensor *tensor, tk_error *err)
{
    if (!tensor) return TK_OK;
    struct stat file;
    if (fstat(tensor->fd, &file) != 0) return tk_fail(err, TK_IO, "cannot read %s: %s", tensor->path, strerror(errno));
    const double place[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec, tensor->offset,
                            tensor->size_bytes};
    *hash = XXH3_64bits_withSeed(place, sizeof place, *hash);

    uint8_t sample[SAMPLE_BYTES];
    const size_t size = (size_t)TK_MIN(sizeof sample, tensor->size_bytes);
    for (int i = 0; i < SAMPLES; i++) {
        TK_TRY(tk_tensor_read(tensor, (tensor->size_bytes - size) * i / (SAMPLES - 1), size, sample, err));
        *hash = XXH3_64bits_withSeed(sample, size, *hash);
    }
    return TK_OK;
}

tk_status tk_matrix_fingerprint(const tk_matrix *matrix, tk_type runs_as, uint64_t *hash, tk_error *err)
{
    const double form[] = {matrix->type, runs_as, matrix->k, matrix->n, matrix->first_row};
    *hash = XXH3_64bits_withSeed(form, sizeof form, *hash);
    TK_TRY(mix_tensor(hash, matrix->tensor, err));
    TK_TRY(mix_tensor(hash, matrix->awq_zeros, err));
    return mix_tensor(hash, matrix->awq_scales, err);
}
