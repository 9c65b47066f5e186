/* Attention over a whole page in half precision, which multiplies twice as fast as floats and widens no key or value.
 *
 * A half has 11 bits and ends at 65,504. So sums are made in short chains, and a row is declined if its scores have
 * terms too large to sum accurately, or if its values overflow. */
#include "kernel/neon/half_attention.h"

#include <math.h>

#include "base/util.h"
#include "kernel/neon/primitives.h"

typedef float16x8_t vh;

enum {
    HALF_LANES = 8,
    TILE_ROWS = 4,
    PAGE_VECTORS = TK_PAGE_TOKENS / HALF_LANES,
    HEAD_VECTORS = TK_MAX_HEAD_DIM / HALF_LANES,
};

/* Both are in the scores' unit, a factor of two in the weight. Below the second, halves lie at most 1/32 apart. */
#define LARGEST_TERMS 32.0F /* the root of the sum of their squares */
#define LARGEST_SCORE 64.0F

TK_INLINE vh vh_load(const void *from)
{
    return (vh)vu_load(from);
}

TK_INLINE vh vh_splat(float value)
{
    return vdupq_n_f16((float16_t)value);
}

TK_INLINE float vh_sum(vh x)
{
    return vf_sum(vcvt_f32_f16(vpadd_f16(vget_low_f16(x), vget_high_f16(x))));
}

/* ---- Products */

/* Multiplying by a lane needs the factor in one of the first 16 registers. From intrinsics, GCC copies it there. */
#define STEP(instruction, lane) "ldp q30, q31, [%[weights], " #lane " * 32]\n" EACH_ROW(ROW_STEP, instruction, lane)
#define ROW_STEP(row, instruction, lane)                                                                         \
    ".if %c[rows] > " #row "\n" instruction " %[s" #row "0].8h, v30.8h, %[x" #row "].h[" #lane "]\n" instruction \
    " %[s" #row "1].8h, v31.8h, %[x" #row "].h[" #lane "]\n"                                                     \
    ".endif\n"
#define EACH_ROW(X, ...) X(0, __VA_ARGS__) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__)
#define ROW_SUMS(row, use) [s##row##0] use(chain[row][0]), [s##row##1] use(chain[row][1]),
#define ROW_INPUTS(row, n_rows) [x##row] "x"(x[(row) < (n_rows) ? (row) : 0]),
#define EIGHT_STEPS(first, use, n_rows)                                                                    \
    __asm__(STEP(first, 0) STEP("fmla", 1) STEP("fmla", 2) STEP("fmla", 3) STEP("fmla", 4) STEP("fmla", 5) \
                STEP("fmla", 6) STEP("fmla", 7) "add %[weights], %[weights], 256"                          \
            : EACH_ROW(ROW_SUMS, use)[weights] "+r"(weights)                                               \
            : EACH_ROW(ROW_INPUTS, n_rows)[rows] "i"(n_rows), "m"(*(const uint8_t(*)[256])weights)         \
            : "v30", "v31")

/* Rows times the panels of an F16 matrix, summed 16 inputs at a time. Strides count vectors. */
typedef struct {
    const uint8_t *weights, *next;
    int k, n_panels;
    const vh *inputs;
    vh *out;
    int input_stride, out_stride;
} product;

#define DEFINE_PRODUCT(n_rows)                                                                     \
    static void multiply_##n_rows(const product *job)                                              \
    {                                                                                              \
        const uint8_t *weights = job->weights;                                                     \
        const ptrdiff_t ahead = distance(weights, job->next);                                      \
        for (int panel = 0; panel < job->n_panels; panel++) {                                      \
            vh sums[TILE_ROWS][2] = {0}, chain[TILE_ROWS][2], x[TILE_ROWS];                        \
            for (const vh *in = job->inputs; in < job->inputs + job->k / HALF_LANES; in += 2) {    \
                UNROLL                                                                             \
                for (int line = 0; line < 8; line++) prefetch(weights, ahead + line * 64);         \
                UNROLL                                                                             \
                for (int r = 0; r < (n_rows); r++) x[r] = vh_load(in + r * job->input_stride);     \
                EIGHT_STEPS("fmul", "=&w", n_rows);                                                \
                UNROLL                                                                             \
                for (int r = 0; r < (n_rows); r++) x[r] = vh_load(in + r * job->input_stride + 1); \
                EIGHT_STEPS("fmla", "+w", n_rows);                                                 \
                UNROLL                                                                             \
                for (int i = 0; i < 2 * (n_rows); i++) sums[i / 2][i % 2] += chain[i / 2][i % 2];  \
            }                                                                                      \
            UNROLL                                                                                 \
            for (int i = 0; i < 2 * (n_rows); i++)                                                 \
                job->out[i / 2 * job->out_stride + 2 * panel + i % 2] = sums[i / 2][i % 2];        \
        }                                                                                          \
    }
DEFINE_PRODUCT(1)
DEFINE_PRODUCT(2)
DEFINE_PRODUCT(3)
DEFINE_PRODUCT(4)

static void multiply(int n_rows, const product *job)
{
    static void (*const by_rows[TILE_ROWS])(const product *) = {multiply_1, multiply_2, multiply_3, multiply_4};
    by_rows[n_rows - 1](job);
}

/* ---- The softmax */

/* For each dimension, the largest magnitude among the page's keys. */
static void find_largest_keys(const uint8_t *keys, int head_dim, vh *out)
{
    const size_t panel_bytes = tk_panel_bytes(TK_F16, head_dim);
    for (int first = 0; first < head_dim; first += HALF_LANES) {
        vh largest[HALF_LANES];
        UNROLL
        for (int d = 0; d < HALF_LANES; d++) {
            const uint8_t *row = keys + tk_panel_bytes(TK_F16, first + d);
            largest[d] = vabsq_f16(vh_load(row));
            UNROLL
            for (int v = 1; v < PAGE_VECTORS; v++)
                largest[d] = vmaxq_f16(largest[d], vabsq_f16(vh_load(row + v / 2 * panel_bytes + v % 2 * sizeof(vh))));
        }
        const vh low = vpmaxq_f16(vpmaxq_f16(largest[0], largest[1]), vpmaxq_f16(largest[2], largest[3]));
        *out++ = vpmaxq_f16(low, vpmaxq_f16(vpmaxq_f16(largest[4], largest[5]), vpmaxq_f16(largest[6], largest[7])));
    }
}

/* Then no partial sum of a score overflows either. Infinities and NaNs fail the comparison. */
static bool has_small_terms(const vh *query, const vh *largest_keys, int head_dim)
{
    vh squares = vh_splat(0);
    for (int v = 0; v < head_dim / HALF_LANES; v++) {
        const vh terms = vmulq_f16(vh_load(query + v), largest_keys[v]);
        squares = vfmaq_f16(squares, terms, terms);
    }
    return vh_sum(squares) <= LARGEST_TERMS * LARGEST_TERMS;
}

/* 2^x for x up to 0, and 0 below 2^-14.5. The first addition rounds x, and leaves the result's exponent in low bits. */
TK_INLINE vh power_of_two(vh x)
{
    const vh rounder = vh_splat(1536 + 15), bounded = vmaxq_f16(x, vh_splat(-15));
    const vh rounded = vaddq_f16(bounded, rounder), f = vsubq_f16(bounded, vsubq_f16(rounded, rounder));
    vh series = vfmaq_f16(vh_splat(0.2422F), f, vh_splat(0.0550F));
    series = vfmaq_f16(vh_splat(1), f, vfmaq_f16(vh_splat(0.6933F), f, series));
    return vmulq_f16(series, (vh)((vw)rounded << 10));
}

static tk_softmax weigh(vh scores[PAGE_VECTORS])
{
    vh largest = scores[0], sums[2] = {0};
    UNROLL
    for (int v = 1; v < PAGE_VECTORS; v++) largest = vmaxq_f16(largest, scores[v]);
    const float16_t top = vmaxvq_f16(largest);
    UNROLL
    for (int v = 0; v < PAGE_VECTORS; v++) {
        scores[v] = power_of_two(vsubq_f16(scores[v], vdupq_n_f16(top)));
        sums[v % 2] += scores[v];
    }
    return (tk_softmax){top * (float)M_LN2, fabsf(top) <= LARGEST_SCORE ? vh_sum(sums[0] + sums[1]) : 0};
}

/* False after an overflow. Zero times a finite number is zero. */
static bool widen(const vh *sums, int head_dim, float *out)
{
    vh zeros = vh_splat(0);
    for (int v = 0; v < head_dim / HALF_LANES; v++, out += HALF_LANES) {
        zeros = vfmaq_f16(zeros, sums[v], vh_splat(0));
        vf_store(out, vcvt_f32_f16(vget_low_f16(sums[v])));
        vf_store(out + LANES, vcvt_high_f32_f16(sums[v]));
    }
    return vh_sum(zeros) == 0;
}

void tk_attend_in_halves_neon(const tk_half_page *job)
{
    const int dim = job->head_dim, head_vectors = dim / HALF_LANES;
    vh largest_keys[HEAD_VECTORS], weights[TILE_ROWS][PAGE_VECTORS], sums[TILE_ROWS][HEAD_VECTORS];
    find_largest_keys(job->keys, dim, largest_keys);
    for (int first = 0; first < job->n_rows; first += TILE_ROWS) {
        const int n_rows = TK_MIN(TILE_ROWS, job->n_rows - first);
        const vh *queries = (const vh *)job->queries + first * head_vectors;
        tk_softmax *softmaxes = job->softmaxes + first;
        bool is_taken[TILE_ROWS], takes_any = false;
        for (int r = 0; r < n_rows; r++) {
            takes_any |= is_taken[r] = has_small_terms(queries + r * head_vectors, largest_keys, dim);
            softmaxes[r].sum = 0;
        }
        if (!takes_any) continue;
        multiply(n_rows, &(product){job->keys, job->values, dim, TK_PAGE_TOKENS / TK_PANEL_COLUMNS, queries, weights[0],
                                    head_vectors, PAGE_VECTORS});
        for (int r = 0; r < n_rows; r++) softmaxes[r] = weigh(weights[r]);
        multiply(n_rows, &(product){job->values, job->next, TK_PAGE_TOKENS, dim / TK_PANEL_COLUMNS, weights[0], sums[0],
                                    PAGE_VECTORS, HEAD_VECTORS});
        for (int r = 0; r < n_rows; r++)
            if (!is_taken[r] || !widen(sums[r], dim, job->out + (first + r) * job->out_stride)) softmaxes[r].sum = 0;
    }
}
