/* From a model file's matrix to the CPU's panels (kernel/layout.h), quantising on the way if asked. */
#ifndef TK_PACK_H
#define TK_PACK_H

#include "base/util.h"
#include "kernel/layout.h"
#include "model/weights/matrix.h"

typedef struct {
    tk_type type;
    int k, n;
    uint8_t *panels;     /* tk_packed_bytes() of zeroed memory, 64-byte aligned */
    uint64_t written_ns; /* without panels: its file's time when the model was loaded, or 0 */
} tk_packed;

static inline size_t tk_packed_bytes(const tk_packed *packed)
{
    return (size_t)TK_ROUND_UP(packed->n, TK_COLUMN_STEP) * tk_type_row_bytes(packed->type, (size_t)packed->k);
}

static inline uint8_t *tk_packed_panel(const tk_packed *packed, int column)
{
    return packed->panels + (size_t)(column / TK_PANEL_COLUMNS) * tk_panel_bytes(packed->type, packed->k);
}

/* A matrix is packed in parts, which threads may do at once, each with its own scratch memory. `to->type` is the
 * matrix's own, or one that tk_quantize_row() makes from a float type.
 *
 * The digest of the bytes that were read is added to *digest (fingerprint.h). If `to` is NULL, that is all it does. */
int tk_pack_parts(const tk_matrix *from);
size_t tk_pack_scratch_bytes(const tk_matrix *from);
tk_status tk_pack_part(const tk_matrix *from, const tk_packed *to, int part, void *scratch, uint64_t *digest,
                       tk_error *err);

/* Changes when the matrix's file is written to, but not when it is renamed, replaced or removed. */
tk_status tk_matrix_written_ns(const tk_matrix *matrix, uint64_t *out, tk_error *err);

/* One row as floats, for embeddings: from the panels if there are any, or else from the file. That fails once the file
 * has been written to, since a row of another model would give a wrong answer with no other sign. */
tk_status tk_matrix_row(const tk_matrix *matrix, const tk_packed *packed, int row, void *scratch, float *out,
                        tk_error *err);

#endif
