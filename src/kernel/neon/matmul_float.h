/* Float weights times float activations, a panel at a time. Attention uses it too. */
#ifndef TK_NEON_MATMUL_FLOAT_H
#define TK_NEON_MATMUL_FLOAT_H

#include "base/util.h"
#include "kernel/kernels.h"
#include "kernel/neon/primitives.h"

enum {
    FLOAT_ROWS = 6, /* their sums take 24 of the 32 registers */
    FLOAT_DEPTH = 256,
    /* Widening F16 takes two turns on the vector pipes, and storing the result two more: that pays from three tiles. */
    WIDENED_FROM_ROWS = 2 * FLOAT_ROWS + 1,
};

typedef struct {
    const uint8_t *weights;
    ptrdiff_t ahead; /* from the weights to what is prefetched while they are read */
    const float *inputs;
    size_t input_stride;
    int m, k;
    float *out;
    size_t out_stride;
    bool accumulate;
} float_piece;

TK_INLINE vf load_weights(tk_type type, const uint8_t *row, int v)
{
    const uint8_t *from = row + v * LANES * tk_type_describe(type).block_bytes;
    return type == TK_F32   ? vf_load(from)
           : type == TK_F16 ? vf_load_f16(from)
                            : (vf)vshll_n_u16((uint16x4_t)vld1_u8(from), 16);
}

TK_INLINE void multiply_tile(tk_type type, int rows, const float_piece *work, int first_row)
{
    const float *inputs = work->inputs + first_row * work->input_stride;
    float *out = work->out + first_row * work->out_stride;
    const uint8_t *weights = work->weights;
    vf sums[FLOAT_ROWS][PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++) UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        sums[r][v] = work->accumulate ? vf_load(out + r * work->out_stride + v * LANES) : vf_splat(0);

    for (int i = 0; i < work->k; i++, weights += tk_panel_bytes(type, 1)) {
        vf w[PANEL_VECTORS];
        prefetch(weights, work->ahead);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) w[v] = load_weights(type, weights, v);
        UNROLL
        for (int r = 0; r < rows; r++) {
            const float input = in_lane(inputs + r * work->input_stride + i);
            UNROLL
            for (int v = 0; v < PANEL_VECTORS; v++) {
                sums[r][v] = vfmaq_n_f32(sums[r][v], w[v], input);
                PIN(sums[r][v]);
            }
        }
    }

    UNROLL
    for (int r = 0; r < rows; r++) UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) vf_store(out + r * work->out_stride + v * LANES, sums[r][v]);
}

TK_INLINE void multiply_tiles(tk_type type, float_piece work)
{
    int row = 0;
    for (; row + FLOAT_ROWS <= work.m; row += FLOAT_ROWS) multiply_tile(type, FLOAT_ROWS, &work, row);
    switch (work.m - row) {
    case 1: multiply_tile(type, 1, &work, row); break;
    case 2: multiply_tile(type, 2, &work, row); break;
    case 3: multiply_tile(type, 3, &work, row); break;
    case 4: multiply_tile(type, 4, &work, row); break;
    case 5: multiply_tile(type, 5, &work, row); break;
    default: break;
    }
}

static __attribute__((noinline)) void multiply_f32(const float_piece *work)
{
    multiply_tiles(TK_F32, *work);
}

TK_INLINE void multiply_widened(tk_type type, float_piece work)
{
    vf widened[FLOAT_DEPTH][PANEL_VECTORS];
    for (int i = 0; i < work.k; i++) {
        const uint8_t *row = work.weights + tk_panel_bytes(type, i);
        prefetch(row, work.ahead);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) widened[i][v] = load_weights(type, row, v);
    }
    work.weights = (const uint8_t *)widened;
    work.ahead = 0;
    multiply_f32(&work);
}

TK_INLINE void matmul_float(tk_type type, const tk_matmul *job)
{
    for (int panel = 0; panel < job->n_panels; panel++)
        for (int first = 0; first < job->k; first += FLOAT_DEPTH) {
            const uint8_t *start = job->weights + panel * job->panel_bytes;
            const uint8_t *weights = start + tk_panel_bytes(type, first);
            const uint8_t *next = first + FLOAT_DEPTH < job->k ? weights + tk_panel_bytes(type, FLOAT_DEPTH)
                                  : panel + 1 < job->n_panels  ? start + job->panel_bytes
                                                               : job->next;
            const float_piece work = {
                .weights = weights,
                .ahead = distance(weights, next),
                .inputs = (const float *)job->inputs + first,
                .input_stride = job->input_stride,
                .m = job->m,
                .k = TK_MIN(FLOAT_DEPTH, job->k - first),
                .out = job->out + panel * TK_PANEL_COLUMNS,
                .out_stride = job->out_stride,
                .accumulate = first > 0,
            };
            if (type == TK_F32)
                multiply_f32(&work);
            else if (job->m >= WIDENED_FROM_ROWS)
                multiply_widened(type, work);
            else
                multiply_tiles(type, work);
        }
}

#endif
