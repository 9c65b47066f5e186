/* How the kernel's operands lie in memory.
 *
 * Inputs and weights are block floats. A block holds 8 consecutive values along K in 9 bytes: an exponent e, and then 8
 * signed codes q that stand for q * 2^(e - 133). A tile of either holds its rows in groups of 16, and a group holds the
 * first block of each of its rows, then the second, and so on. A row of weights is one output's.
 *
 * A strip is 64 outputs, and belongs to the column of cores whose number is the strip's modulo 8.
 *
 *     inputs     for each 128 rows: their tiles along K
 *     weights    for each column: for each of its strips: the tiles along K
 *     outputs    for each column: for each band of 512 rows: for each of its strips: 512 rows of 64 floats */
#ifndef TK_XDNA_BLOCKS_H
#define TK_XDNA_BLOCKS_H

#include <stdint.h>

#include "device/xdna/shape.h"

enum { TK_XDNA_BLOCK_VALUES = 8, TK_XDNA_BLOCK_BYTES = 9 };

/* Of that many rows of inputs or weights. */
static inline size_t tk_xdna_block_bytes(int n_rows, int k)
{
    return (size_t)n_rows * (size_t)(k / TK_XDNA_BLOCK_VALUES) * TK_XDNA_BLOCK_BYTES;
}

static inline size_t tk_xdna_output_bytes(int n_rows, int n)
{
    return (size_t)n_rows * (size_t)n * sizeof(float);
}

/* Rounds to nearest, with ties to even. Infinity and NaN have no encoding, and become values as large as a float's. */
void tk_xdna_encode(const float values[TK_XDNA_BLOCK_VALUES], uint8_t block[TK_XDNA_BLOCK_BYTES]);

/* Each encodes one row of `width` values, and pads it with zeros to the shape's K. Threads may write different rows. */
void tk_xdna_put_inputs(uint8_t *inputs, tk_xdna_shape shape, int row, const float *values, int width);
void tk_xdna_put_weights(uint8_t *weights, tk_xdna_shape shape, int output, const float *values, int width);

/* Copies the first `width` outputs of a row, from those of a job of `m` rows. */
void tk_xdna_get_outputs(const float *outputs, int m, tk_xdna_shape shape, int row, float *values, int width);

#endif
