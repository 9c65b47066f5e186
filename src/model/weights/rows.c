#include "model/weights/rows.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"

enum {
    CODE_BYTES = TK_MXFP4_WEIGHTS / 2,
    Q5_0_BYTES = 2 + 4 + CODE_BYTES, /* an F16 scale, each code's fifth bit, and its other four */
    LARGEST_EXPONENT = 128 + 15,     /* whose scale F16 holds */
    CHUNK_BLOCKS = 512,
    CHUNK_BYTES = 32 << 10,
};

/* Each of MXFP4's levels is one of Q5_0's, and its scale is a power of two, so no weight changes. Only those below
 * 4e-7, whose scale is too small for F16, become zero. A GGUF's byte j holds weights j and j + 16, as Q5_0's does, and
 * a folder's holds neighbours. */
static void widen_block(int exponent, const uint8_t *codes, bool are_neighbours, uint8_t *out)
{
    static const int8_t levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    const uint16_t scale = tk_f16_from_float(ldexpf(1, exponent - 128));
    uint32_t fifth_bits = 0;
    for (int j = 0; j < CODE_BYTES; j++) {
        const int shift = j % 2 * 4;
        const unsigned low = 16 + levels[(are_neighbours ? codes[j / 2] >> shift : codes[j]) & 15];
        const unsigned high = 16 + levels[(are_neighbours ? codes[(j + CODE_BYTES) / 2] >> shift : codes[j] >> 4) & 15];
        out[Q5_0_BYTES - CODE_BYTES + j] = (uint8_t)((low & 15) | high << 4);
        fifth_bits |= low >> 4 << j | high >> 4 << (j + CODE_BYTES);
    }
    memcpy(out, &scale, sizeof scale);
    memcpy(out + sizeof scale, &fifth_bits, sizeof fifth_bits);
}

static tk_status read_mxfp4(const tk_matrix *matrix, uint64_t first_block, size_t n_blocks, uint8_t *out, tk_error *err)
{
    const tk_tensor *apart = matrix->exponents;
    const size_t block_bytes = CODE_BYTES + !apart;
    uint8_t blocks[CHUNK_BLOCKS * (1 + CODE_BYTES)], exponents[CHUNK_BLOCKS];
    for (size_t done = 0; done < n_blocks; done += CHUNK_BLOCKS) {
        const size_t count = TK_MIN(n_blocks - done, (size_t)CHUNK_BLOCKS);
        TK_TRY(tk_tensor_read(matrix->tensor, (first_block + done) * block_bytes, count * block_bytes, blocks, err));
        if (apart) TK_TRY(tk_tensor_read(apart, first_block + done, count, exponents, err));
        for (size_t i = 0; i < count; i++, out += Q5_0_BYTES) {
            const uint8_t *block = blocks + i * block_bytes;
            const int exponent = apart ? exponents[i] : *block++;
            if (exponent > LARGEST_EXPONENT)
                return tk_fail(err, TK_UNSUPPORTED, "tensor %s has an MXFP4 exponent of %d: want at most %d",
                               matrix->tensor->name, exponent, LARGEST_EXPONENT);
            widen_block(exponent, block, apart != NULL, out);
        }
    }
    return TK_OK;
}

/* Rows that follow one another in the file. */
static tk_status read_run(const tk_matrix *matrix, uint64_t first, int count, uint8_t *out, tk_error *err)
{
    const size_t row_bytes = tk_type_row_bytes(matrix->type, (size_t)matrix->k);
    const size_t row_blocks = (size_t)matrix->k / TK_MXFP4_WEIGHTS;
    if (matrix->storage == TK_STORED_AS_MXFP4)
        return read_mxfp4(matrix, first * row_blocks, (size_t)count * row_blocks, out, err);
    return tk_tensor_read(matrix->tensor, first * row_bytes, (size_t)count * row_bytes, out, err);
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

tk_status tk_matrix_read_rows(const tk_matrix *matrix, int first, int count, void *out, tk_error *err)
{
    const int step = matrix->is_interleaved ? 2 : 1;
    const uint64_t stored = (uint64_t)matrix->first_row + (uint64_t)first * step;
    if (matrix->storage == TK_STORED_AS_COLUMNS) return read_columns(matrix, stored, step, count, out, err);
    if (step == 1) return read_run(matrix, stored, count, out, err);
    const size_t row_bytes = tk_type_row_bytes(matrix->type, (size_t)matrix->k);
    for (int i = 0; i < count; i++)
        TK_TRY(read_run(matrix, stored + (uint64_t)i * step, 1, (uint8_t *)out + i * row_bytes, err));
    return TK_OK;
}
