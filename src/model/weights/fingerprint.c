#include "model/weights/fingerprint.h"

#include <sys/stat.h>

#include <xxhash.h>

#include "base/memory.h"
#include "model/weights/pack.h"

uint64_t tk_matrix_fingerprint(const tk_matrix *matrix, tk_type runs_as, uint64_t digest, uint64_t hash)
{
    const uint64_t facts[] = {matrix->type, runs_as, (uint64_t)matrix->k, (uint64_t)matrix->n, digest};
    return XXH3_64bits_withSeed(facts, sizeof facts, hash);
}

tk_status tk_matrix_digest(const tk_matrix *matrix, uint64_t *digest, tk_error *err)
{
    void *scratch = tk_malloc(tk_pack_scratch_bytes(matrix));
    if (!scratch) return tk_fail_memory(err, "reading the weights");
    tk_status status = TK_OK;
    *digest = 0;
    for (int part = 0; status == TK_OK && part < tk_pack_parts(matrix); part++)
        status = tk_pack_part(matrix, NULL, part, scratch, digest, err);
    tk_free(scratch);
    return status;
}

uint64_t tk_matrix_changed_ns(const tk_matrix *matrix)
{
    struct stat file;
    if (fstat(matrix->tensor->fd, &file) != 0) return 0;
    return (uint64_t)file.st_ctim.tv_sec * 1000000000 + (uint64_t)file.st_ctim.tv_nsec;
}
