/* The products of a Q8_0 page (kernel/q8_page.h). Its codes go straight into the strips of wide.h, each times its scale
 * as a share of the largest one in its column. */
#ifndef TK_VNNI_Q8_PAGE_H
#define TK_VNNI_Q8_PAGE_H

#include "kernel/vnni/matmul.h"

enum { PAIR_BYTES = 2 * TK_PANEL_COLUMNS, GROUP_PAIRS = TK_GROUP / 2 };

/* The multiplier of the largest scale. A code becomes code * multiplier / 128, which keeps to TK_WIDE_WEIGHT_BITS. */
#define WHOLE_SHARE ((float)(1 << TK_WIDE_WEIGHT_BITS))

/* One vector of columns in a panel of codes. */
typedef struct {
    const uint8_t *codes;
    int column;
    ptrdiff_t to_next_page;
} q8_columns;

TK_INLINE vu scaled_pair(q8_columns from, int pair, vi multipliers)
{
    const uint8_t *at = from.codes + pair * PAIR_BYTES;
    if (pair % 2 == 0) {
        prefetch(at, from.to_next_page);
        prefetch(at, PREFETCH_GAP_BYTES);
    }
    /* Each 128 bits take 4 columns of both rows, and spread them over the high bytes of their words. */
    const vi lanes = vi_lane_numbers();
    const vi rows = pick_lanes(at, (lanes >> 2) + from.column / 4 + (lanes & 1) * 4);
    const vi codes = (vi)X86(shuffle_epi8)((x86_int)rows, (x86_int)((lanes & 3) * 0x01000100 + 0x04800080));
    return (vu)X86(mulhrs_epi16)((x86_int)codes, (x86_int)multipliers);
}

/* Scales are compared by their bits, so that a NaN wins and reaches the output. */
TK_INLINE vf largest_scales(const uint16_t *scales, int n, int stride)
{
    vi top = (vi)vf_splat(0x1p-24F); /* the smallest F16 */
    for (int i = 0; i < n; i++) top = vi_max(top, (vi)vf_load_f16(scales + i * stride) & INT32_MAX);
    return (vf)top;
}

/* A column is a token, with a scale for each group of inputs. */
TK_INLINE void unpack_keys(q8_columns from, const uint16_t *scales, int k, strip *restrict to, int v)
{
    const int n_groups = TK_CEIL_DIV(k, TK_GROUP);
    const vf top = largest_scales(scales, n_groups, TK_PAGE_TOKENS), gain = WHOLE_SHARE / top;
    for (int group = 0; group < n_groups; group++, from.codes += GROUP_PAIRS * PAIR_BYTES) {
        const vi share = vi_round(vf_load_f16(scales + group * TK_PAGE_TOKENS) * gain),
                 both = join_halves(share, share);
        vu(*codes)[STRIP_VECTORS] = to->codes + group * GROUP_PAIRS;
        if ((group + 1) * TK_GROUP <= k) {
            UNROLL
            for (int pair = 0; pair < GROUP_PAIRS; pair++) codes[pair][v] = scaled_pair(from, pair, both);
        } else {
            for (int pair = 0; pair < k % TK_GROUP / 2; pair++) codes[pair][v] = scaled_pair(from, pair, both);
        }
    }
    to->scales[0][v] = top * (128 / WHOLE_SHARE);
}

/* An input is a token, with one scale for all the columns of a strip. */
TK_INLINE void unpack_values(const q8_columns *from, const uint16_t *scales, strip *restrict to)
{
    const vf top = (vf)vi_splat(vi_largest((vi)largest_scales(scales, TK_PAGE_TOKENS / LANES, LANES)));
    const vf gain = WHOLE_SHARE / top;
    int16_t shares[TK_PAGE_TOKENS];
    UNROLL
    for (int i = 0; i < TK_PAGE_TOKENS; i += 2 * LANES)
        store_as_words(shares + i, vi_round(vf_load_f16(scales + i) * gain),
                       vi_round(vf_load_f16(scales + i + LANES) * gain));
    const int16_t *pairs = shares;
    for (int v = 0; v < STRIP_VECTORS; v++) {
        FORGET(pairs); /* or they are taken out of the registers above, which is slower than loading them */
        UNROLL
        for (int pair = 0; pair < TK_PAGE_TOKENS / 2; pair++)
            to->codes[pair][v] = scaled_pair(from[v], pair, vi_splat_from(pairs + 2 * pair));
        to->scales[0][v] = top * (128 / WHOLE_SHARE);
    }
}

static void q8_product(const tk_matmul *job, const uint16_t *scales, bool of_values, const tk_shares *shares)
{
    const int n = job->n_panels * TK_PANEL_COLUMNS;
    const ptrdiff_t to_next_page = distance(job->weights, job->next);
    for (int i = 0; i < n * job->k / TK_GROUP; i += LINE_BYTES / (int)sizeof *scales)
        prefetch(scales + i, to_next_page);
    for (int slab = 0, first = 0; first < job->k; slab++, first += TK_WIDE_SLAB)
        for (int column = 0; column < n; column += STRIP_COLUMNS) {
            strip weights;
            q8_columns from[STRIP_VECTORS];
            const tile t = strip_tile(TK_F16, job, column, slab, &weights);
            for (int v = 0, at = column; v < STRIP_VECTORS; v++, at += LANES) {
                const uint8_t *panel = job->weights + at / TK_PANEL_COLUMNS * job->panel_bytes;
                from[v] = (q8_columns){panel + first * TK_PANEL_COLUMNS, at % TK_PANEL_COLUMNS, to_next_page};
                if (!of_values) unpack_keys(from[v], scales + first / TK_GROUP * TK_PAGE_TOKENS + at, t.k, &weights, v);
            }
            if (of_values) unpack_values(from, scales + column / TK_GROUP * TK_PAGE_TOKENS, &weights);
            couple_strip(t, &weights);
            if (shares)
                pass_strip(blending(t, shares), job->m, NULL, 0);
            else
                pass_strip(t, job->m, NULL, 0);
        }
}

#endif
