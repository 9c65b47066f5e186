#include "model/weights/pack.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "kernel/block.h"
#include "model/weights/awq.h"
#include "model/weights/quantize.h"
#include "model/weights/rows.h"

static size_t row_bytes(const tk_matrix *matrix)
{
    return tk_type_row_bytes(matrix->type, (size_t)matrix->k);
}

/* Enough to be worth a system call, and little enough to still be in the second-level cache when it is packed. */
static int rows_in_part(const tk_matrix *matrix)
{
    if (matrix->storage == TK_STORED_AS_COLUMNS) /* any part takes a read for each input */
        return TK_ROUND_UP(matrix->n, TK_PANEL_COLUMNS);
    return TK_PANEL_COLUMNS * (int)TK_MAX(1, (128 << 10) / tk_panel_bytes(matrix->type, matrix->k));
}

int tk_pack_parts(const tk_matrix *from)
{
    return from->awq_group ? tk_awq_parts(from) : TK_CEIL_DIV(from->n, rows_in_part(from));
}

/* A row of floats, then the part's rows. */
size_t tk_pack_scratch_bytes(const tk_matrix *from)
{
    if (from->awq_group) return tk_awq_scratch_bytes(from);
    return (size_t)from->k * sizeof(float) + (size_t)rows_in_part(from) * row_bytes(from);
}

tk_status tk_pack_part(const tk_matrix *from, const tk_packed *to, int part, void *scratch, uint64_t *digest,
                       tk_error *err)
{
    if (from->awq_group) return tk_awq_pack_part(from, to, part, scratch, digest, err);
    const int first = part * rows_in_part(from), count = TK_MIN(rows_in_part(from), from->n - first);
    float *floats = scratch;
    uint8_t *rows = (uint8_t *)(floats + from->k);
    TK_TRY(tk_matrix_read_rows(from, first, count, rows, err));
    *digest += tk_hash_bulk(rows, (size_t)count * row_bytes(from), (uint64_t)part);
    if (!to) return TK_OK;

    const size_t packed_row_bytes = tk_type_row_bytes(to->type, (size_t)to->k);
    /* A quantised row is the shorter, so it overwrites only rows that have been read. */
    for (int row = 0; to->type != from->type && row < count; row++) {
        tk_row_to_float(from->type, rows + row * row_bytes(from), from->k, floats);
        tk_quantize_row(to->type, floats, from->k, rows + row * packed_row_bytes);
    }
    for (int row = 0; row < count; row += TK_PANEL_COLUMNS)
        tk_panel_pack(to->type, rows + row * packed_row_bytes, TK_MIN(TK_PANEL_COLUMNS, count - row), to->k,
                      tk_packed_panel(to, first + row));
    return TK_OK;
}

tk_status tk_matrix_written_ns(const tk_matrix *matrix, uint64_t *out, tk_error *err)
{
    struct stat file;
    if (fstat(matrix->tensor->fd, &file) != 0)
        return tk_fail(err, TK_IO, "%s: %s", matrix->tensor->path, strerror(errno));
    *out = (uint64_t)file.st_mtim.tv_sec * 1000000000 + (uint64_t)file.st_mtim.tv_nsec;
    return TK_OK;
}

static tk_status read_unchanged_row(const tk_matrix *matrix, uint64_t loaded_ns, int row, void *out, tk_error *err)
{
    TK_TRY(tk_matrix_read_rows(matrix, row, 1, out, err));
    uint64_t written_ns = 0;
    if (loaded_ns) TK_TRY(tk_matrix_written_ns(matrix, &written_ns, err));
    if (written_ns == loaded_ns) return TK_OK;
    return tk_fail(err, TK_IO, "%s has been written to since it was loaded, so load it again", matrix->tensor->path);
}

tk_status tk_matrix_row(const tk_matrix *matrix, const tk_packed *packed, int row, void *scratch, float *out,
                        tk_error *err)
{
    if (packed->panels)
        tk_panel_row(packed->type, tk_packed_panel(packed, row), row % TK_PANEL_COLUMNS, packed->k, scratch);
    else
        TK_TRY(read_unchanged_row(matrix, packed->written_ns, row, scratch, err));
    tk_row_to_float(packed->panels ? packed->type : matrix->type, scratch, matrix->k, out);
    return TK_OK;
}
