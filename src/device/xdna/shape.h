/* The shapes of matmul that the NPU's kernel takes. */
#ifndef TK_XDNA_SHAPE_H
#define TK_XDNA_SHAPE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/util.h"

/* The array has 4 rows of 8 cores. A core multiplies tiles of 128 rows by 64 inputs and 64 inputs by 64 outputs. */
enum {
    TK_XDNA_COLUMNS = 8,
    TK_XDNA_CORE_ROWS = 4,
    TK_XDNA_TILE_ROWS = 128,
    TK_XDNA_TILE_INPUTS = 64,
    TK_XDNA_TILE_OUTPUTS = 64,
    TK_XDNA_BAND_ROWS = TK_XDNA_CORE_ROWS * TK_XDNA_TILE_ROWS,
    TK_XDNA_ARRAY_OUTPUTS = TK_XDNA_COLUMNS * TK_XDNA_TILE_OUTPUTS,
    TK_XDNA_MOST_BANDS = 2, /* in a job: no taller one is known to have run */
};

/* All that the device declares. A profile that describes it must agree with this. */
static const struct {
    int m_padding, tallest_job; /* rows are padded to a multiple of the first, and run in jobs of up to the second */
    int k_padding, least_padded_k, most_k;
    int n_padding, least_n, most_n;
    int weight_bits;
    size_t most_bytes; /* for all the models of a process */
} tk_xdna_limits = {
    .m_padding = TK_XDNA_BAND_ROWS,
    .tallest_job = TK_XDNA_MOST_BANDS * TK_XDNA_BAND_ROWS,
    .k_padding = TK_XDNA_TILE_INPUTS,
    .least_padded_k = 2 * TK_XDNA_TILE_INPUTS,
    .most_k = 65536, /* so that offsets into the weights fit a stream's 32 bits */
    .n_padding = TK_XDNA_ARRAY_OUTPUTS,
    .least_n = TK_XDNA_TILE_OUTPUTS,      /* a narrower matrix would be nearly all padding */
    .most_n = 64 * TK_XDNA_ARRAY_OUTPUTS, /* a transfer repeats at most 64 times */
    .weight_bits = 9,
    .most_bytes = 20000000000, /* past about 26 GB, the NPU is reported to read damaged memory without an error */
};

/* Of a matrix, with its padding. */
typedef struct {
    int k, n;
} tk_xdna_shape;

static inline bool tk_xdna_fits(int k, int n)
{
    return k <= tk_xdna_limits.most_k && n >= tk_xdna_limits.least_n && n <= tk_xdna_limits.most_n;
}

static inline tk_xdna_shape tk_xdna_padded(int k, int n)
{
    return (tk_xdna_shape){TK_MAX(TK_ROUND_UP(k, tk_xdna_limits.k_padding), tk_xdna_limits.least_padded_k),
                           TK_ROUND_UP(n, tk_xdna_limits.n_padding)};
}

#endif
