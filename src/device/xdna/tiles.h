/* The data that the HeteroMosaic kernels read and write. Inputs and outputs are rows of BF16.
 *
 * Weights are tiles of 128 inputs by 64 outputs, and a weight is scale * (code - zero). A tile holds:
 *
 *        0  4-bit codes, in blocks of 8 inputs by 8 outputs
 *     4096  a BF16 scale for each output
 *     4224  a byte of zero point for each output, each run of 8 given twice
 *
 * Blocks, and the codes in each, run along the outputs first, and an even output has the low nibble.
 *
 * A strip is the tiles of 64 outputs, in the order of their inputs. Column c of the array computes strips c, c + 8 and
 * so on, and all of one column's strips come before the next one's. */
#ifndef TK_XDNA_TILES_H
#define TK_XDNA_TILES_H

#include "base/system/topology.h"
#include "model/weights/pack.h"

enum {
    TK_XDNA_COLUMNS = 8,
    TK_XDNA_CORE_ROWS = 4,
    TK_XDNA_TILE_INPUTS = 128,
    TK_XDNA_TILE_OUTPUTS = 64,
    TK_XDNA_TILE_BYTES = 4352,
    TK_XDNA_M_STEP = TK_XDNA_CORE_ROWS * 64,
    TK_XDNA_N_STEP = TK_XDNA_COLUMNS * TK_XDNA_TILE_OUTPUTS,
};

/* A kernel's K and N, which are multiples of TK_XDNA_TILE_INPUTS and TK_XDNA_N_STEP. */
typedef struct {
    int k, n;
} tk_xdna_shape;

static inline size_t tk_xdna_weight_bytes(tk_xdna_shape shape)
{
    return (size_t)(shape.k / TK_XDNA_TILE_INPUTS) * (size_t)(shape.n / TK_XDNA_TILE_OUTPUTS) * TK_XDNA_TILE_BYTES;
}

/* Of rows of inputs or outputs. */
static inline size_t tk_xdna_rows_bytes(int n_rows, int width)
{
    return (size_t)n_rows * (size_t)width * sizeof(uint16_t);
}

/* Pads the CPU's matrix with zeros to `shape`. TK_AWQ128 keeps its codes, and only its scales are rounded; any other
 * type is quantised again, and a matrix without panels is all zeros. */
tk_status tk_xdna_pack(const tk_packed *from, tk_xdna_shape shape, uint8_t *tiles, const tk_cores *cores,
                       tk_error *err);

/* Rounds to nearest, and pads with zeros. */
void tk_xdna_narrow_row(uint16_t *restrict out, const float *restrict in, int width, int padded_width);
void tk_xdna_widen_row(float *restrict out, const uint16_t *restrict in, int width);

#endif
