/* Float weights times float activations. Attention uses it too: a page's keys and values are F16 panels. */
#ifndef TK_SIMD_MATMUL_FLOAT_H
#define TK_SIMD_MATMUL_FLOAT_H

#include "base/util.h"
#include "kernel/kernels.h"

enum {
    FLOAT_ROWS = 6,
    FLOAT_PANELS = 4,
    PANEL_VECTORS = TK_PANEL_COLUMNS / LANES,
    FLOAT_DEPTH = 128, /* inputs at a time: four F16 panels of them take half of a 32 KiB first-level cache */
};

typedef struct {
    const uint8_t *weights;
    size_t panel_bytes;
    ptrdiff_t ahead; /* from the weights to what is prefetched while they are read */
    const float *inputs;
    size_t input_stride;
    int k;
    float *out;
    size_t out_stride;
    bool accumulate;
} float_tile;

TK_INLINE vf load_weights(tk_type type, const uint8_t *from)
{
    return type == TK_F32 ? vf_load(from) : type == TK_F16 ? vf_load_f16(from) : (vf)(vu_load_halves(from) << 16);
}

TK_INLINE void multiply_tile(tk_type type, int rows, int panels, const float_tile *part, int first_panel)
{
    const int vectors = panels * PANEL_VECTORS, value_bytes = tk_type_describe(type).block_bytes;
    const uint8_t *weights = part->weights + first_panel * part->panel_bytes;
    float *out = part->out + first_panel * TK_PANEL_COLUMNS;
    vf sums[FLOAT_ROWS][FLOAT_PANELS * PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++) UNROLL
    for (int v = 0; v < vectors; v++)
        sums[r][v] = part->accumulate ? vf_load(out + r * part->out_stride + v * LANES) : vf_splat(0);

    for (int i = 0; i < part->k; i++, weights += TK_PANEL_COLUMNS * value_bytes) {
        vf w[FLOAT_PANELS * PANEL_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const uint8_t *panel = weights + v / PANEL_VECTORS * part->panel_bytes;
            if (v % PANEL_VECTORS == 0) prefetch(panel, part->ahead);
            w[v] = load_weights(type, panel + v % PANEL_VECTORS * LANES * value_bytes);
        }
        UNROLL
        for (int r = 0; r < rows; r++) UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r][v] = vf_fma(vf_splat(part->inputs[r * part->input_stride + i]), w[v], sums[r][v]);
    }

    UNROLL
    for (int r = 0; r < rows; r++) UNROLL
    for (int v = 0; v < vectors; v++) vf_store(out + r * part->out_stride + v * LANES, sums[r][v]);
}

/* Up to FLOAT_PANELS panels, in the widest tiles whose sums fit in registers. */
TK_INLINE void multiply_rows(tk_type type, int rows, const float_tile *part, int n_panels)
{
    const int fitting = FLOAT_SUMS / (rows * PANEL_VECTORS), widest = fitting >= 4 ? 4 : fitting >= 2 ? 2 : 1;
    int panel = 0;
    for (; widest >= 4 && panel + 4 <= n_panels; panel += 4) multiply_tile(type, rows, 4, part, panel);
    for (; widest >= 2 && panel + 2 <= n_panels; panel += 2) multiply_tile(type, rows, 2, part, panel);
    for (; panel < n_panels; panel++) multiply_tile(type, rows, 1, part, panel);
}

TK_INLINE void multiply_all_rows(tk_type type, float_tile part, int m, int n_panels)
{
    for (; m > 0; m -= FLOAT_ROWS) {
        switch (m) {
        case 1: multiply_rows(type, 1, &part, n_panels); return;
        case 2: multiply_rows(type, 2, &part, n_panels); return;
        case 3: multiply_rows(type, 3, &part, n_panels); return;
        case 4: multiply_rows(type, 4, &part, n_panels); return;
        case 5: multiply_rows(type, 5, &part, n_panels); return;
        default: multiply_rows(type, FLOAT_ROWS, &part, n_panels);
        }
        part.inputs += FLOAT_ROWS * part.input_stride;
        part.out += FLOAT_ROWS * part.out_stride;
        part.ahead = 0;
    }
}

TK_INLINE void matmul_float(tk_type type, const tk_matmul *job)
{
    for (int panel = 0; panel < job->n_panels; panel += FLOAT_PANELS) {
        const uint8_t *start = job->weights + panel * job->panel_bytes;
        const uint8_t *next =
            panel + FLOAT_PANELS < job->n_panels ? start + FLOAT_PANELS * job->panel_bytes : job->next;
        for (int first = 0; first < job->k; first += FLOAT_DEPTH) {
            const uint8_t *weights = start + tk_panel_bytes(type, first);
            const bool is_last = first + FLOAT_DEPTH >= job->k;
            const float_tile part = {
                .weights = weights,
                .panel_bytes = job->panel_bytes,
                .ahead = is_last ? distance(weights, next) : (ptrdiff_t)tk_panel_bytes(type, FLOAT_DEPTH),
                .inputs = (const float *)job->inputs + first,
                .input_stride = job->input_stride,
                .k = is_last ? job->k - first : FLOAT_DEPTH,
                .out = job->out + panel * TK_PANEL_COLUMNS,
                .out_stride = job->out_stride,
                .accumulate = first > 0,
            };
            multiply_all_rows(type, part, job->m, TK_MIN(FLOAT_PANELS, job->n_panels - panel));
        }
    }
}

#endif
