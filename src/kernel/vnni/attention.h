/* The steps of attention in 16-bit integers (tk_wide_attention). */
#ifndef TK_VNNI_ATTENTION_H
#define TK_VNNI_ATTENTION_H

#include "kernel/simd/exp.h"
#include "kernel/vnni/matmul.h"
#include "kernel/vnni/q8_page.h"
#include "kernel/vnni/quantize.h"

enum { PAGE_VECTORS = TK_PAGE_TOKENS / LANES };

/* 2^x for x up to 0, to within 3e-6, which is a tenth of the codes' step. A NaN stays one. */
TK_INLINE vf rough_exp2(vf x)
{
    const vf bounded = vf_max(vf_splat(-64), x), rounder = vf_splat(0x1.8p23F + 127);
    const vf biased = bounded + rounder, rest = bounded - (biased - rounder);
    static const float terms[] = {5.591786e-2F, 2.402474e-1F, 6.931218e-1F, 9.999993e-1F};
    vf series = vf_splat(9.570102e-3F);
    UNROLL
    for (size_t i = 0; i < TK_COUNT(terms); i++) series = vf_fma(series, rest, vf_splat(terms[i]));
    return series * (vf)((vu)biased << 23);
}

/* Up to LANES rows, whose reductions go together. */
TK_INLINE void weigh_some_rows(tk_page_row *rows, int n_rows, float scale, tk_softmax *softmaxes)
{
    vi work[LANES];
    float tops[LANES], sums[LANES], gains[LANES], units[LANES];
    for (int r = 0; r < LANES; r++) {
        const float *scores = rows[TK_MIN(r, n_rows - 1)].scores;
        vf top = vf_load(scores);
        UNROLL
        for (int v = 1; v < PAGE_VECTORS; v++) top = vf_max(top, vf_load(scores + v * LANES));
        work[r] = (vi)top;
    }
    reduce_runs(FLOAT_LARGEST, work, LANES, LANES);
    vf_store(tops, (vf)work[0]);

    for (int r = 0; r < n_rows; r++) {
        vf sum = vf_splat(0);
        UNROLL
        for (int v = 0; v < PAGE_VECTORS; v++) {
            float *at = rows[r].scores + v * LANES;
            const vf weights = rough_exp2((vf_load(at) - tops[r]) * (scale * (float)M_LOG2E));
            vf_store(at, weights);
            sum = v ? sum + weights : weights;
        }
        work[r] = (vi)sum;
    }
    reduce_runs(FLOAT_SUM, work, LANES, LANES);
    const vf unit = vf_max(vf_splat(1), (vf)work[0] * WIDE_SUM_SHARE) * (1.0F / LARGEST_WORD);
    vf_store(sums, (vf)work[0]);
    vf_store(units, unit);
    vf_store(gains, 1 / unit);

    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int i = 0; i < TK_PAGE_TOKENS; i += 2 * LANES)
            store_as_words(rows[r].weights.wide_codes + i, vi_round(vf_load(rows[r].scores + i) * gains[r]),
                           vi_round(vf_load(rows[r].scores + i + LANES) * gains[r]));
        rows[r].weights.slab.scale = units[r];
        softmaxes[r] = (tk_softmax){tops[r] * scale, sums[r]};
        if (IS_ROOMY) work[r] = wide_terms(&rows[r].weights, TK_PAGE_TOKENS);
    }
    if (!IS_ROOMY) return;
    reduce_runs(INTEGER_SUM, work, LANES, LANES);
    const vi terms = (vi) - (vu)work[0];
    for (int r = 0; r < n_rows; r++) rows[r].weights.slab.terms[0] = terms[r];
}

static void weigh_rows(tk_page_row *rows, int n_rows, float scale, tk_softmax *softmaxes)
{
    for (int first = 0; first < n_rows; first += LANES)
        weigh_some_rows(rows + first, TK_MIN(LANES, n_rows - first), scale, softmaxes + first);
}

static void exponentials(float *x, int n)
{
    for (int i = 0; i < n; i += LANES) vf_store_some(x + i, vf_exp(vf_load_some(x + i, n - i)), n - i);
}

static void blend_product(const tk_matmul *job, const tk_shares *shares)
{
    tk_matmul values = *job;
    values.k = TK_PAGE_TOKENS;
    multiply_strips(TK_F16, &values, true, shares);
}

static const tk_wide_attention wide_attention = {weigh_rows, exponentials, blend_product, q8_product};

#endif
