/* F16 and BF16 weights times TK_INPUT_WIDE, in 16-bit integers.
 *
 * Their products run at twice the rate of float ones, and keep about as many bits as F16 has. Each column's weights in
 * a slab are rounded to multiples of one power of two, which leaves the largest of them TK_WIDE_WEIGHT_BITS bits. */
#ifndef TK_VNNI_WIDE_H
#define TK_VNNI_WIDE_H

#include "kernel/simd/matmul_float.h"
#include "kernel/vnni/tile.h"

enum { INPUT_BYTES = TK_PANEL_COLUMNS * 2 }; /* of a panel */

typedef struct {
    vf gain, scale;
} wide_unit;

TK_INLINE vf wide_weights(tile t, const uint8_t *panel, int input)
{
    return load_weights(t.type, panel + input * INPUT_BYTES + t.slab.column * 2);
}

/* A weight that is not finite makes its scale a NaN. */
TK_INLINE wide_unit find_unit(tile t)
{
    enum { INPUTS = VECTOR_BYTES / INPUT_BYTES, STEP = 4 * INPUTS, SMALLEST = 27 << 23 /* 2^-100 */ };
    vw tops[4] = {{0}};
    for (int input = 0; input + STEP <= t.k; input += STEP) UNROLL
    for (int i = 0; i < 4; i++)
        tops[i] = vw_max(tops[i], (vw)vu_load(t.slab.at + (input + i * INPUTS) * INPUT_BYTES) & 0x7fff);
    const vw halves = vw_max(vw_max(tops[0], tops[1]), vw_max(tops[2], tops[3]));

    vi top = vi_splat(SMALLEST);
    UNROLL
    for (int i = 0; i < INPUTS; i++) top = vi_max(top, (vi)wide_weights(t, (const uint8_t *)&halves, i));
    for (int i = 0; i < t.k % STEP; i++) top = vi_max(top, (vi)wide_weights(t, t.slab.at, t.k - 1 - i) & INT32_MAX);
    const vi scale = (top & 0x7f800000) - ((TK_WIDE_WEIGHT_BITS - 1) << 23);
    return (wide_unit){(vf)((254 << 23) - scale), vf_fma((vf)top, vf_splat(0), (vf)scale)};
}

/* Adding 1.5 * 2^23 leaves a rounded integer in the low bits of a float. */
TK_INLINE vi wide_codes(tile t, vf gain, int input, bool is_pair)
{
    const vf rounder = vf_splat(0x1.8p23F);
    const vf first = vf_fma(wide_weights(t, t.slab.at, input), gain, rounder);
    return join_halves((vi)first,
                       (vi)(is_pair ? vf_fma(wide_weights(t, t.slab.at, input + 1), gain, rounder) : rounder));
}

TK_INLINE void unpack_wide(tile t, strip *restrict to, int v)
{
    const wide_unit unit = find_unit(t);
    _Pragma("GCC unroll 4") for (int pair = 0; pair < t.k / 2; pair++) to->codes[pair][v] =
        (vu)wide_codes(t, unit.gain, 2 * pair, true);
    if (t.k % 2) to->codes[t.k / 2][v] = (vu)wide_codes(t, unit.gain, t.k - 1, false);
    to->scales[0][v] = unit.scale;
}

TK_INLINE void add_wide_pair(tile t, vf gain, int pair, bool is_pair, vi totals[][STRIP_VECTORS])
{
    vi codes[STRIP_VECTORS];
    EACH_VECTOR(v)
    {
        codes[v] = t.direct ? wide_codes(t, gain, 2 * pair, is_pair) : (vi)t.strip->codes[pair][v];
        PIN(codes[v]);
    }
    EACH_ROW(r) EACH_VECTOR(v)
    {
        totals[r][v] = dot_words(totals[r][v], codes[v], vi_splat_from(t.records[r].wide_codes + 2 * pair));
        PIN(totals[r][v]);
    }
}

TK_INLINE void finish_wide(tile t, vi totals[MOST_ROWS][STRIP_VECTORS], const vf *column_scales)
{
    vf units[STRIP_VECTORS];
    EACH_VECTOR(v) units[v] = column_scales[v];
    EACH_ROW(r)
    {
        vf values[STRIP_VECTORS], scales[STRIP_VECTORS];
        EACH_VECTOR(v)
        {
            values[v] = vf_from(totals[r][v]);
            scales[v] = units[v] * t.records[r].slab.scale;
        }
        add_to_next_row(&t, values, scales);
    }
}

TK_INLINE void multiply_wide(tile t)
{
    const wide_unit unit = t.direct ? find_unit(t) : (wide_unit){{0}, {0}};
    vi totals[MOST_ROWS][STRIP_VECTORS];
    /* A single sum would wait for each product before it. */
    const int n_chains = t.direct && t.rows <= 2 ? 4 / t.rows : 1;
    UNROLL
    for (int r = 0; r < n_chains * t.rows; r++) EACH_VECTOR(v) totals[r][v] = vi_splat(0);
    EACH_ROW(r) if (!t.direct) prefetch_near(&t.records[r].slab.scale, 0);
    for (int pair = 0; pair + STEP_WORDS <= t.k / 2; pair += STEP_WORDS) {
        if (!t.direct) prefetch_next_pairs(t.records, t.rows, pair);
        UNROLL
        for (int i = 0; i < STEP_WORDS; i++) {
            prefetch_weights(t, i);
            add_wide_pair(t, unit.gain, pair + i, true, totals + i % n_chains * t.rows);
        }
    }
    UNROLL
    for (int chain = 1; chain < n_chains; chain++) EACH_ROW(r)
    totals[r][0] = (vi)((vu)totals[r][0] + (vu)totals[chain * t.rows + r][0]);
    for (int pair = t.k / 2 / STEP_WORDS * STEP_WORDS; 2 * pair < t.k; pair++)
        add_wide_pair(t, unit.gain, pair, 2 * pair + 1 < t.k, totals);
    finish_wide(t, totals, t.direct ? &unit.scale : t.strip->scales[0]);
}

#endif
