/* Weights with an integer scale for each sub-block, times TK_INPUT_BOUNDED or TK_INPUT_TIGHT.
 *
 * The bound keeps the products of a run of inputs within 16 bits. So the sums of two runs share a lane, and one dot
 * product of words scales both and adds them to the total. */
#ifndef TK_VNNI_BOUNDED_H
#define TK_VNNI_BOUNDED_H

#include "kernel/vnni/tile.h"

/* Q5_K's sub-blocks are cut in two, since their sums would not fit. */
TK_INLINE int quads_in_run(tk_type type)
{
    return type == TK_Q4_K ? 8 : 4;
}

TK_INLINE int pairs_of_runs(tk_type type)
{
    return STRIP_DEPTH / 2 / quads_in_run(type);
}

TK_INLINE int pairs_of_minimums(tk_type type)
{
    return tk_layout_of(type).has_minimum ? TK_SLAB / 2 / tk_layout_of(type).sub_block : 0;
}

TK_INLINE vi run_scales(tile t, int pair, int v)
{
    if (!t.direct) return t.strip->multipliers[pair][v];
    return t.type == TK_Q5_K ? widen_bytes(decode_sub_scales(t.slab, pair / 4), pair % 4, pair % 4)
                             : byte_pair(decode_sub_scales(t.slab, pair / 2), pair % 2);
}

TK_INLINE vi sub_minimums(tile t, int pair, int v)
{
    return t.direct ? byte_pair(decode_sum_weights(t.slab, pair / 2), pair % 2) : t.strip->sum_weights[pair][v];
}

TK_INLINE void unpack_bounded(tile t, strip *restrict to, int v)
{
    UNROLL
    for (int group = 0; group < TK_SLAB_GROUPS; group++) UNROLL
    for (int quad = 0; quad < QUADS; quad++) to->codes[group * QUADS + quad][v] = decode_codes(t.slab, group, quad);
    UNROLL
    for (int pair = 0; pair < pairs_of_runs(t.type); pair++) to->multipliers[pair][v] = run_scales(t, pair, 0);
    UNROLL
    for (int pair = 0; pair < pairs_of_minimums(t.type); pair++) to->sum_weights[pair][v] = sub_minimums(t, pair, 0);
    to->scales[0][v] = decode_scale(t.slab, 0);
    if (tk_layout_of(t.type).has_minimum) to->minimums[0][v] = decode_minimum(t.slab, 0);
}

/* Q4_K's second run stays in the high halves of its bytes: shifting its sum is less work. */
TK_INLINE int run_shift(tile t, int run)
{
    return t.direct && t.type == TK_Q4_K ? 4 * run : 0;
}

TK_INLINE vu run_codes(tile t, int pair, int run, int i, int v)
{
    const int n_quads = quads_in_run(t.type), in_pair = run * n_quads + i;
    if (!t.direct) return t.strip->codes[2 * n_quads * pair + in_pair][v];
    if (t.type == TK_Q4_K) return byte_field(word(t.slab, 16 + 32 * pair + 4 * i), 4 * run, run_shift(t, run), 4);
    return decode_codes(t.slab, pair, in_pair);
}

TK_INLINE void add_pair_of_runs(tile t, int pair, const vi *scales, vi totals[MOST_ROWS][STRIP_VECTORS])
{
    const int n_quads = quads_in_run(t.type), zero = tk_layout_of(t.type).zero;
    vi parts[2][MOST_ROWS][STRIP_VECTORS];
    UNROLL
    for (int i = 0; i < n_quads; i++) UNROLL
    for (int run = 0; run < 2; run++) {
        const int quad = (2 * pair + run) * n_quads + i;
        if (i % 4 == 0 && run == 0) prefetch_records(t, pair * n_quads / 4 + i / 4);
        prefetch_weights(t, i % 4 * 2 + run);
        vu codes[STRIP_VECTORS];
        EACH_VECTOR(v)
        {
            codes[v] = run_codes(t, pair, run, i, v);
            PIN(codes[v]);
        }
        EACH_ROW(r) EACH_VECTOR(v)
        {
            parts[run][r][v] =
                add_products(t, i ? parts[run][r][v] : vi_splat(0), codes[v], t.records[r].codes + 4 * quad);
            PIN(parts[run][r][v]);
        }
    }
    EACH_ROW(r) EACH_VECTOR(v)
    {
        vw both = (vw)join_halves(parts[0][r][v], parts[1][r][v] >> run_shift(t, 1));
        if (zero) both -= (vw)vi_splat_from(t.records[r].slab.sums_of_16 + 2 * pair) * (uint16_t)zero;
        totals[r][v] = dot_words(totals[r][v], (vi)both, t.direct ? scales[pair] : run_scales(t, pair, v));
        PIN_TOTAL(totals[r][v]);
    }
}

TK_INLINE void finish_bounded(tile t, vi totals[MOST_ROWS][STRIP_VECTORS])
{
    const tk_block_layout layout = tk_layout_of(t.type);
    vf values[MOST_ROWS][STRIP_VECTORS];
    vi weighted[MOST_ROWS][STRIP_VECTORS];
    UNROLL
    for (int pair = 0; pair < pairs_of_minimums(t.type); pair++) EACH_ROW(r) EACH_VECTOR(v)
        {
            const int16_t *sums = layout.sub_block == 16 ? t.records[r].slab.sums_of_16 : t.records[r].slab.sums_of_32;
            const vi minimums = sub_minimums(t, pair, v), both = vi_splat_from(sums + 2 * pair);
            weighted[r][v] = pair ? dot_words(weighted[r][v], minimums, both) : dot_halves(minimums, both);
            PIN(weighted[r][v]);
        }
    EACH_ROW(r) EACH_VECTOR(v)
    {
        const vf scale = t.direct ? decode_scale(t.slab, 0) : t.strip->scales[0][v];
        values[r][v] = scale * vf_from(totals[r][v]);
        if (!layout.has_minimum) continue;
        const vf minimum = t.direct ? decode_minimum(t.slab, 0) : t.strip->minimums[0][v];
        values[r][v] = vf_fma(scale, vf_from(totals[r][v]), -(minimum * vf_from(weighted[r][v])));
    }
    EACH_ROW(r)
    {
        const vf scale = vf_splat(t.records[r].slab.scale);
        add_to_next_row(&t, values[r], (vf[]){scale, scale});
    }
}

/* A direct tile's loop is unrolled only until its shifts are constants. Unrolled whole, each load would step by a slab,
 * and Zen 5 then reads memory a tenth more slowly, whatever is prefetched. */
TK_INLINE int pairs_in_turn(tile t)
{
    return !t.direct || t.type == TK_Q4_K || tk_type_has_codebook(t.type) ? 1 : 4;
}

TK_INLINE void multiply_bounded(tile t)
{
    vi totals[MOST_ROWS][STRIP_VECTORS];
    EACH_ROW(r) EACH_VECTOR(v) totals[r][v] = vi_splat(0);
    vi scales[8];
    UNROLL
    for (int pair = 0; pair < pairs_of_runs(t.type); pair++)
        if (t.direct) scales[pair] = run_scales(t, pair, 0);
    const int n_pairs = pairs_in_turn(t);
    for (int turn = 0; turn < pairs_of_runs(t.type) / n_pairs; turn++) {
        UNROLL
        for (int i = 0; i < n_pairs; i++) add_pair_of_runs(t, turn * n_pairs | i, scales, totals);
    }
    finish_bounded(t, totals);
}

#endif
