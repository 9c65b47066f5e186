/* The shapes that the NPU is given, and its native layouts for 8-bit operands.
 *
 *     A, the activations, int8   [K/16][M][16]
 *     B, the weights,     int8   [N/32][K/32][32 outputs][32 inputs]
 *     C, the results,     int32  [N/4][M][4]
 *
 * A range of N is contiguous in B and C, and a range of K in A, so jobs take parts of buffers without a copy. A long K
 * is cut into segments, each with a B and a C of its own, one after another. */
#ifndef TK_RKNN_LAYOUT_H
#define TK_RKNN_LAYOUT_H

#include <stddef.h>

#include "base/util.h"

enum {
    TK_RKNN_A_GROUP = 16,
    TK_RKNN_B_TILE = 32, /* K and N are multiples of this */
    TK_RKNN_C_GROUP = 4,

    TK_RKNN_LONGEST_SEGMENT = 8192, /* of any chip */
    TK_RKNN_LARGEST_K = 65536,      /* of all segments, whose sums then fit 32 bits together */

    TK_RKNN_ROW_STEP = 32,
    TK_RKNN_MOST_ROWS = 512,
    TK_RKNN_HEIGHTS = TK_RKNN_MOST_ROWS / TK_RKNN_ROW_STEP,
};

/* The values of M that a job may have. */
static inline int tk_rknn_height(int index)
{
    return (index + 1) * TK_RKNN_ROW_STEP;
}

/* Of the least height that holds these rows, or else of the greatest. */
static inline int tk_rknn_height_index(int rows)
{
    return (TK_MIN(rows, TK_RKNN_MOST_ROWS) - 1) / TK_RKNN_ROW_STEP;
}

/* `longest` is the chip's segment_k. */
static inline int tk_rknn_segments(int k, int longest)
{
    return TK_CEIL_DIV(k, longest);
}

/* The last segment may be shorter. */
static inline int tk_rknn_segment_k(int k, int longest)
{
    return TK_ROUND_UP(TK_CEIL_DIV(k, tk_rknn_segments(k, longest)), TK_RKNN_B_TILE);
}

/* These count elements. */

static inline size_t tk_rknn_a_index(int height, int row, int input)
{
    return ((size_t)(input / TK_RKNN_A_GROUP) * height + row) * TK_RKNN_A_GROUP + input % TK_RKNN_A_GROUP;
}

static inline size_t tk_rknn_b_index(int segment_k, int input, int output)
{
    const size_t tile = (size_t)(output / TK_RKNN_B_TILE) * (segment_k / TK_RKNN_B_TILE) + input / TK_RKNN_B_TILE;
    return (tile * TK_RKNN_B_TILE + output % TK_RKNN_B_TILE) * TK_RKNN_B_TILE + input % TK_RKNN_B_TILE;
}

static inline size_t tk_rknn_c_index(int height, int row, int output)
{
    return ((size_t)(output / TK_RKNN_C_GROUP) * height + row) * TK_RKNN_C_GROUP + output % TK_RKNN_C_GROUP;
}

#endif
