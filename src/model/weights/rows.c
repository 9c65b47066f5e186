#include "model/weights/rows.h"

#include <string.h>

#include "base/util.h"
#include "file/tensor/gguf_type.h"

enum { CODE_BYTES = TK_MXFP4_WEIGHTS / 2, CHUNK_BYTES = 32 << 10, CHUNK_BLOCKS = CHUNK_BYTES / CODE_BYTES };

/* A folder's byte holds neighbouring weights, and a block's byte j holds weights j and j + 16. */
static void join_block(uint8_t exponent, const uint8_t *restrict codes, uint8_t *restrict out)
{
    *out++ = exponent;
    for (int j = 0; j < CODE_BYTES / 2; j++) {
        const unsigned low = codes[j], high = codes[j + CODE_BYTES / 2];
        out[2 * j] = (uint8_t)((low & 15) | high << 4);
        out[2 * j + 1] = (uint8_t)(low >> 4 | (high & 0xf0));
    }
}

static tk_status read_apart(const tk_matrix *matrix, uint64_t first_block, size_t n_blocks, uint8_t *out, tk_error *err)
{
    uint8_t codes[CHUNK_BYTES], exponents[CHUNK_BLOCKS];
    for (size_t done = 0; done < n_blocks; done += CHUNK_BLOCKS) {
        const size_t count = TK_MIN(n_blocks - done, (size_t)CHUNK_BLOCKS);
        TK_TRY(tk_tensor_read(matrix->tensor, (first_block + done) * CODE_BYTES, count * CODE_BYTES, codes, err));
        TK_TRY(tk_tensor_read(matrix->exponents, first_block + done, count, exponents, err));
        for (size_t i = 0; i < count; i++, out += 1 + CODE_BYTES) join_block(exponents[i], codes + i * CODE_BYTES, out);
    }
    return TK_OK;
}

static void unpair_blocks(uint8_t *block, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++, block += 1 + CODE_BYTES) {
        uint8_t codes[CODE_BYTES];
        memcpy(codes, block + 1, sizeof codes);
        join_block(*block, codes, block);
    }
}

/* Rows that follow one another in the file. */
static tk_status read_run(const tk_matrix *matrix, uint64_t first, int count, uint8_t *out, tk_error *err)
{
    const size_t row_bytes = tk_type_row_bytes(matrix->type, (size_t)matrix->k);
    const size_t row_blocks = (size_t)matrix->k / TK_MXFP4_WEIGHTS;
    if (matrix->storage == TK_STORED_APART)
        return read_apart(matrix, first * row_blocks, (size_t)count * row_blocks, out, err);
    TK_TRY(tk_tensor_read(matrix->tensor, first * row_bytes, (size_t)count * row_bytes, out, err));
    if (matrix->type == TK_MXFP4 && strcmp(matrix->tensor->type_name, TK_PAIRED_MXFP4) == 0)
        unpair_blocks(out, (size_t)count * row_blocks);
    return TK_OK;
}

/* The tensor stacks matrices of k lines, and a line has one value of each stored row. */
static tk_status read_columns(const tk_matrix *matrix, uint64_t first, int step, int count, uint8_t *out, tk_error *err)
{
    const size_t size = tk_type_row_bytes(matrix->type, 1), k = (size_t)matrix->k, stride = size * step;
    const uint64_t line = (uint64_t)matrix->tensor->dims[0], start = first / line * line * k + first % line;
    uint8_t chunk[CHUNK_BYTES];
    for (size_t input = 0; input < k; input++)
        for (size_t done = 0; done < (size_t)count; done += CHUNK_BYTES / stride) {
            const size_t n = TK_MIN((size_t)count - done, CHUNK_BYTES / stride);
            TK_TRY(tk_tensor_read(matrix->tensor, (start + input * line) * size + done * stride,
                                  (n - 1) * stride + size, chunk, err));
            for (size_t i = 0; i < n; i++) memcpy(out + ((done + i) * k + input) * size, chunk + i * stride, size);
        }
    return TK_OK;
}

static int uncrossed_row(const tk_matrix *matrix, int row)
{
    const int quarter = matrix->crossed_rows / 4, which = quarter ? row / quarter % 4 : 0;
    return row + (which == 1 ? quarter : which == 2 ? -quarter : 0);
}

tk_status tk_matrix_read_rows(const tk_matrix *matrix, int first, int count, void *out, tk_error *err)
{
    const int step = matrix->is_interleaved ? 2 : 1;
    const uint64_t stored = (uint64_t)matrix->first_row + (uint64_t)first * step;
    if (matrix->storage == TK_STORED_AS_COLUMNS) return read_columns(matrix, stored, step, count, out, err);
    if (step == 1 && !matrix->crossed_rows) return read_run(matrix, stored, count, out, err);
    const size_t row_bytes = tk_type_row_bytes(matrix->type, (size_t)matrix->k);
    for (int i = 0; i < count; i++)
        TK_TRY(read_run(matrix, matrix->first_row + (uint64_t)uncrossed_row(matrix, first + i) * step, 1,
                        (uint8_t *)out + i * row_bytes, err));
    return TK_OK;
}
