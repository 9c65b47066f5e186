/* The steps of a recurrent layer, and the sigmoid gate. */
#ifndef TK_SIMD_RECURRENT_H
#define TK_SIMD_RECURRENT_H

#include "kernel/simd/rowwise.h"

static void sigmoid_gate(float *out, const float *in, const float *gate, int n)
{
    for (int i = 0; i < n; i += LANES)
        vf_store_some(out + i, vf_load_some(in + i, n - i) / (1 + vf_exp(-vf_load_some(gate + i, n - i))), n - i);
}

static void convolve(float *out, const float *rows, const float *weights, int taps, int n)
{
    for (int i = 0; i < n; i += LANES) {
        vf x = vf_splat(0);
        for (int tap = 0; tap < taps; tap++)
            x = vf_fma(vf_load_some(rows + tap * n + i, n - i), vf_load_some(weights + tap * n + i, n - i), x);
        vf_store_some(out + i, x / (1 + vf_exp(-x)), n - i);
    }
}

/* Two vectors of columns, times key and query, over even and odd rows: eight sums, which hide the FMA's latency. */
enum { DELTA_VECTORS = 2 };

/* One token over some columns. The output is taken from the old matrix, as decay * S'q + (k . q) * correction, so that
 * both products share one reading of it. `ahead` is what to prefetch meanwhile, and `streams` lets the new matrix pass
 * the caches by. */
TK_INLINE void delta_columns(const tk_delta *job, int token, float overlap, int column, const float *from, float *to,
                             ptrdiff_t ahead, bool streams)
{
    const float *query = job->inputs + token * job->input_stride, *key = query + job->key_dim;
    vf recalled[2][DELTA_VECTORS] = {0}, answer[2][DELTA_VECTORS] = {0}, correction[DELTA_VECTORS];
    for (int i = 0; i < job->key_dim; i += 2) UNROLL
    for (int odd = 0; odd < 2; odd++) UNROLL
    for (int v = 0; v < DELTA_VECTORS; v++) {
        const vf cell = vf_load(from + (i + odd) * TK_DELTA_COLUMNS + v * LANES);
        recalled[odd][v] = vf_fma(cell, vf_splat(key[i + odd]), recalled[odd][v]);
        answer[odd][v] = vf_fma(cell, vf_splat(query[i + odd]), answer[odd][v]);
    }

    const vf decay = vf_splat(job->decays[token]);
    UNROLL
    for (int v = 0; v < DELTA_VECTORS; v++) {
        const vf value = vf_load(key + job->key_dim + column + v * LANES);
        correction[v] = (value - decay * (recalled[0][v] + recalled[1][v])) * job->strengths[token];
        vf_store(job->out + token * job->n_columns + column + v * LANES,
                 vf_fma(correction[v], vf_splat(overlap), decay * (answer[0][v] + answer[1][v])));
    }

    for (int i = 0; i < job->key_dim; i++) {
        const vf weight = vf_splat(key[i]);
        UNROLL
        for (int v = 0; v < DELTA_VECTORS; v++) {
            const int at = i * TK_DELTA_COLUMNS + v * LANES;
            if (ahead && v * LANES % 16 == 0) prefetch(from + at, ahead);
            const vf cell = vf_fma(vf_load(from + at), decay, weight * correction[v]);
            if (streams)
                vf_stream(to + at, cell);
            else
                vf_store(to + at, cell);
        }
    }
}

/* A panel stays in the first-level cache while every token passes it. */
static void delta(const tk_delta *job)
{
    float overlaps[TK_DELTA_TOKENS];
    for (int token = 0; token < job->n_tokens; token++) {
        const float *query = job->inputs + token * job->input_stride;
        vf sum = vf_splat(0);
        for (int i = 0, n = job->key_dim; i < n; i += LANES)
            sum = vf_fma(vf_load_some(query + i, n - i), vf_load_some(query + n + i, n - i), sum);
        overlaps[token] = vf_sum(sum);
    }
    const ptrdiff_t panel_bytes = (ptrdiff_t)job->key_dim * TK_DELTA_COLUMNS * (ptrdiff_t)sizeof(float);
    for (int column = 0; column < job->n_columns; column += DELTA_VECTORS * LANES) {
        const int within = column % TK_DELTA_COLUMNS, at = (column - within) * job->key_dim + within;
        /* A reply's new matrix is next read after all the weights, so fetching its lines to overwrite them is waste. */
        if (job->n_tokens == 1 && job->from != job->to)
            delta_columns(job, 0, overlaps[0], column, job->from + at, job->to + at, panel_bytes, true);
        else
            delta_columns(job, 0, overlaps[0], column, job->from + at, job->to + at, panel_bytes, false);
        for (int token = 1; token < job->n_tokens; token++)
            delta_columns(job, token, overlaps[token], column, job->to + at, job->to + at, 0, false);
    }
}

#endif
