/* The steps between matmuls. A row's last, partial vector goes through the same arithmetic as the others. */
#ifndef TK_SIMD_ROWWISE_H
#define TK_SIMD_ROWWISE_H

#include <math.h>

#include "base/util.h"
#include "kernel/kernels.h"
#include "kernel/simd/exp.h"

static void rms_norm(float *out, const float *in, const float *weights, int n, float epsilon)
{
    vf squares = vf_splat(0);
    for (int i = 0; i < n; i += LANES) {
        const vf x = vf_load_some(in + i, n - i);
        squares = vf_fma(x, x, squares);
    }
    const float gain = 1 / sqrtf(vf_sum(squares) / (float)n + epsilon);
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, vf_load_some(in + i, n - i) * gain * vf_load_some(weights + i, n - i), n - i);
}

static void layer_norm(float *out, const float *in, const float *gains, const float *biases, int n, float epsilon)
{
    vf sums = vf_splat(0), squares = vf_splat(0);
    for (int i = 0; i < n; i += LANES) sums += vf_load_some(in + i, n - i);
    const float mean = vf_sum(sums) / (float)n;
    for (int i = 0; i < n; i += LANES) {
        const vf x = vf_select(vi_lane_numbers() < n - i, vf_load_some(in + i, n - i) - mean, vf_splat(0));
        squares = vf_fma(x, x, squares);
    }
    const float scale = 1 / sqrtf(vf_sum(squares) / (float)n + epsilon);
    for (int i = 0; i < n; i += LANES) {
        const vf x = (vf_load_some(in + i, n - i) - mean) * scale;
        vf_store_some(out + i, vf_fma(x, vf_load_some(gains + i, n - i), vf_load_some(biases + i, n - i)), n - i);
    }
}

/* With t = |x|, GELU is max(x, 0) less t times the normal distribution's tail beyond t. The polynomial is fitted to the
 * tail's logarithm, so that the result is good to 1e-7 without a division. Past 6 the tail is too small to matter. */
static void gelu(float *out, const float *in, int n)
{
    static const float terms[] = {-1.18652734e-5F, -3.8720275e-4F, 5.29443911e-3F, -3.66807809e-2F,
                                  -0.318191921F,   -0.797900884F,  -0.693146731F};
    for (int i = 0; i < n; i += LANES) {
        const vf x = vf_load_some(in + i, n - i), t = vf_min(vf_splat(6), (vf)((vi)x & INT32_MAX));
        vf logarithm = vf_splat(3.25310634e-6F);
        UNROLL
        for (size_t j = 0; j < TK_COUNT(terms); j++) logarithm = vf_fma(logarithm, t, vf_splat(terms[j]));
        vf_store_some(out + i, vf_fma(-t, vf_exp(logarithm), vf_max(vf_splat(0), x)), n - i);
    }
}

static void add(float *out, const float *a, const float *b, int n)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, vf_load_some(a + i, n - i) + vf_load_some(b + i, n - i), n - i);
}

static void blend(float *out, const float *a, float a_share, const float *b, float b_share, int n)
{
    for (int i = 0; i < n; i += LANES) {
        const vf sum = vf_fma(vf_load_some(a + i, n - i), vf_splat(a_share), vf_load_some(b + i, n - i) * b_share);
        vf_store_some(out + i, sum, n - i);
    }
}

static void swiglu(float *out, const float *gate, const float *up, int n)
{
    for (int i = 0; i < n; i += LANES) {
        const vf x = vf_load_some(gate + i, n - i);
        vf_store_some(out + i, x / (1 + vf_exp(-x)) * vf_load_some(up + i, n - i), n - i);
    }
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
static void geglu(float *out, const float *gate, const float *up, int n)
{
    for (int i = 0; i < n; i += LANES) {
        const vf x = vf_load_some(gate + i, n - i);
        const vf twice_u = (float)(M_2_SQRTPI * M_SQRT2) * x * vf_fma(x * x, vf_splat(0.044715F), vf_splat(1));
        vf_store_some(out + i, x / (1 + vf_exp(-twice_u)) * vf_load_some(up + i, n - i), n - i);
    }
}

static void to_f16(uint16_t *out, const float *in, int n)
{
    int i = 0;
    for (; i + LANES <= n; i += LANES) vf_store_f16(out + i, vf_load(in + i));
    if (i == n) return;
    uint16_t rest[LANES];
    vf_store_f16(rest, vf_load_some(in + i, n - i));
    memcpy(out + i, rest, (size_t)(n - i) * sizeof *out);
}

static void scale_columns(uint16_t *out, const int8_t *codes, const uint16_t *scales, int n_rows)
{
    for (int column = 0; column < TK_PANEL_COLUMNS; column += LANES) {
        const vf scale = vf_load_f16(scales + column);
        for (int i = column; i < n_rows * TK_PANEL_COLUMNS; i += TK_PANEL_COLUMNS)
            vf_store_f16(out + i, vf_from(vi_load_bytes(codes + i)) * scale);
    }
}

static void scale_rows(uint16_t *out, const int8_t *codes, const uint16_t *scales, int n_rows)
{
    uint16_t halves[TK_PAGE_TOKENS] = {0};
    float floats[TK_PAGE_TOKENS];
    memcpy(halves, scales, (size_t)n_rows * sizeof *scales);
    for (int row = 0; row < TK_PAGE_TOKENS; row += LANES) vf_store(floats + row, vf_load_f16(halves + row));
    for (int i = 0; i < n_rows * TK_PANEL_COLUMNS; i += LANES)
        vf_store_f16(out + i, vf_from(vi_load_bytes(codes + i)) * floats[i / TK_PANEL_COLUMNS]);
}

TK_INLINE vf rotated(vf x, vf partner, const float *cosines, const float *sines, int count)
{
    return vf_fma(x, vf_load_some(cosines, count), partner * vf_load_some(sines, count));
}

static void rope_adjacent(float *x, const float *cosines, const float *sines, int dims)
{
    for (int i = 0; i < dims; i += LANES) {
        const vf pairs = vf_load_some(x + i, dims - i);
        vf_store_some(x + i, rotated(pairs, vf_swap_pairs(pairs), cosines + i, sines + i, dims - i), dims - i);
    }
}

static void rope_halves(float *x, const float *cosines, const float *sines, int dims)
{
    for (int i = 0, j = dims / 2; j < dims; i += LANES, j += LANES) {
        const vf first = vf_load_some(x + i, dims - j), second = vf_load_some(x + j, dims - j);
        vf_store_some(x + i, rotated(first, second, cosines + i, sines + i, dims - j), dims - j);
        vf_store_some(x + j, rotated(second, first, cosines + j, sines + j, dims - j), dims - j);
    }
}

static tk_softmax page_weights(float scores[TK_PAGE_TOKENS], int begin, int end, float scale)
{
    vf exponents[TK_PAGE_TOKENS / LANES], largest = vf_splat(-INFINITY), sum = vf_splat(0);
    UNROLL
    for (int v = 0; v < TK_PAGE_TOKENS / LANES; v++) {
        exponents[v] = vf_load(scores + v * LANES) * scale;
        if (end - begin < TK_PAGE_TOKENS) {
            const vi position = vi_lane_numbers() + v * LANES;
            exponents[v] = vf_select((position >= begin) & (position < end), exponents[v], vf_splat(-INFINITY));
        }
        largest = vf_max(largest, exponents[v]);
    }
    const float top = vf_largest(largest);
    UNROLL
    for (int v = 0; v < TK_PAGE_TOKENS / LANES; v++) {
        const vf weights = vf_exp(exponents[v] - top);
        vf_store(scores + v * LANES, weights);
        sum += weights;
    }
    return (tk_softmax){top, vf_sum(sum)};
}

#endif
