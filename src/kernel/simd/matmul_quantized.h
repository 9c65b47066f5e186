/* Quantised weights times 8-bit activations, in exact integers up to each float scale.
 *
 * One token reads the packed weights directly. Several first unpack a strip (two vectors of columns over one slab) to
 * bytes, which stays in the first-level cache while every token passes it. Both run the same tile function. */
#ifndef TK_SIMD_MATMUL_QUANTIZED_H
#define TK_SIMD_MATMUL_QUANTIZED_H

#include "base/util.h"
#include "kernel/kernels.h"
#include "kernel/simd/decode.h"

enum { STRIP_VECTORS = 2, STRIP_COLUMNS = STRIP_VECTORS * LANES, QUADS = TK_GROUP / 4, LINE_BYTES = 64 };

typedef struct {
    vu codes[TK_SLAB_GROUPS][QUADS][STRIP_VECTORS];
    vi multipliers[16][STRIP_VECTORS], sum_weights[8][STRIP_VECTORS];
    vf scales[TK_SLAB_GROUPS][STRIP_VECTORS], minimums[TK_SLAB_GROUPS][STRIP_VECTORS];
} strip;

/* The weights of a tile: a strip, or one vector of packed columns. */
typedef struct {
    tk_type type;
    bool direct;
    const strip *strip;
    packed slab;
    ptrdiff_t ahead; /* from the packed slab to what is prefetched while it is read */
} source;

TK_INLINE int vectors_in(source from)
{
    return from.direct ? 1 : STRIP_VECTORS;
}

TK_INLINE vu codes_of(source from, int group, int quad, int v)
{
    return from.direct ? decode_codes(from.slab, group, quad) : from.strip->codes[group][quad][v];
}

TK_INLINE vi multiplier_of(source from, int sub, int v)
{
    return from.direct ? multiplier(decode_sub_scales(from.slab, sub / 4), sub % 4) : from.strip->multipliers[sub][v];
}

TK_INLINE vi sum_weights_of(source from, int pair, int v)
{
    return from.direct ? byte_pair(decode_sum_weights(from.slab, pair / 2), pair % 2)
                       : from.strip->sum_weights[pair][v];
}

TK_INLINE vf scale_of(source from, int group, int v)
{
    return from.direct ? decode_scale(from.slab, group) : from.strip->scales[group][v];
}

TK_INLINE vf minimum_of(source from, int group, int v)
{
    return from.direct ? decode_minimum(from.slab, group) : from.strip->minimums[group][v];
}

TK_INLINE bool uses_sums(tk_type type)
{
    return tk_layout_of(type).has_minimum || code_offset(type);
}

/* How many quads one partial sum takes: no more than share a scale, or than 16 bits hold at 2 * 127 * largest code
 * each. */
TK_INLINE int quads_in_part(tk_type type)
{
    const tk_block_layout layout = tk_layout_of(type);
    const int sharing = layout.sub_block ? layout.sub_block / 4 : QUADS;
    return NARROW_PARTS ? TK_MIN(sharing, TK_MAX(128 / (layout.largest_code + 1), 1)) : sharing;
}

/* Spreads the prefetches for a slab over its groups, and over the vectors that share a panel. */
TK_INLINE void prefetch_share(source from, int group)
{
    const int n_lines = TK_CEIL_DIV((int)tk_panel_bytes(from.type, TK_SLAB), LINE_BYTES);
    const int vectors = TK_PANEL_COLUMNS / LANES, share = TK_CEIL_DIV(n_lines, TK_SLAB_GROUPS * vectors);
    const int first = (from.slab.column / LANES * TK_SLAB_GROUPS + group) * share;
    UNROLL
    for (int line = 0; line < share; line++) prefetch(from.slab.at, from.ahead + (first + line) * LINE_BYTES);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared */
#define EACH_CELL(r, v)                   \
    UNROLL                                \
    for (int r = 0; r < rows; r++) UNROLL \
    for (int v = 0; v < vectors_in(from); v++)
/* NOLINTEND(bugprone-macro-parentheses) */

typedef vi cells[INTEGER_ROWS][STRIP_VECTORS];

/* Adds one group's products to `totals`, times their sub-block scales in the types that have those. */
TK_INLINE void add_group(source from, int rows, const tk_record *records, int group, cells totals)
{
    const int sub_block = tk_layout_of(from.type).sub_block, n_quads = quads_in_part(from.type);
    const bool straight_into_totals = !NARROW_PARTS && !sub_block;
    if (from.direct) prefetch_share(from, group);
    UNROLL
    for (int first = 0; first < QUADS; first += n_quads) {
        cells parts;
        UNROLL
        for (int quad = first; quad < first + n_quads; quad++)
            EACH_CELL (r, v) {
                const vu codes = codes_of(from, group, quad, v);
                const int8_t *inputs = records[r].codes + group * TK_GROUP;
                vi *sum = straight_into_totals ? &totals[r][v] : &parts[r][v];
                *sum = quad == first && !straight_into_totals ? dot_start(codes, inputs, quad)
                                                              : dot_add(*sum, codes, inputs, quad);
                PIN(*sum);
                if (quad < first + n_quads - 1 || straight_into_totals) continue;
                totals[r][v] =
                    sub_block
                        ? fold_scaled(totals[r][v], *sum,
                                      multiplier_of(from, group * (TK_GROUP / sub_block) + 4 * first / sub_block, v))
                        : fold(totals[r][v], *sum);
                PIN(totals[r][v]);
            }
    }
}

/* The types with sub-blocks go to float once a slab. */
TK_INLINE void add_slab(source from, int rows, const tk_record *records, float *out, size_t out_stride)
{
    const tk_block_layout layout = tk_layout_of(from.type);
    const int n_pairs = uses_sums(from.type) ? TK_SLAB / layout.sub_block / 2 : 0;
    cells totals;
    EACH_CELL (r, v) totals[r][v] = vi_splat(0);
    if (from.direct) {
        UNROLL
        for (int group = 0; group < TK_SLAB_GROUPS; group++) add_group(from, rows, records, group, totals);
    } else {
        for (int group = 0; group < TK_SLAB_GROUPS; group++) add_group(from, rows, records, group, totals);
    }
    EACH_CELL (r, v) {
        const int16_t *sums = layout.sub_block == 16 ? records[r].slab.sums_of_16 : records[r].slab.sums_of_32;
        vi weighted = vi_splat(0);
        UNROLL
        for (int pair = 0; pair < n_pairs; pair++)
            weighted = dot_pair(weighted, sum_weights_of(from, pair, v), sums + 2 * pair);
        const vf scale = scale_of(from, 0, v);
        const vf value = layout.has_minimum
                             ? vf_fma(scale, vf_from(totals[r][v]), -(minimum_of(from, 0, v) * vf_from(weighted)))
                             : scale * vf_from(totals[r][v] - weighted * code_offset(from.type));
        float *cell = out + r * out_stride + v * LANES;
        vf_store(cell, vf_fma(vf_splat(records[r].slab.scale), value, vf_load(cell)));
    }
}

/* The others go to float once a group. */
TK_INLINE void add_scaled_group(source from, int rows, const tk_record *records, int group, float *out,
                                size_t out_stride)
{
    cells totals;
    EACH_CELL (r, v) totals[r][v] = vi_splat_from(&records[r].group.negated_sums[group]) * code_offset(from.type);
    add_group(from, rows, records, group, totals);
    EACH_CELL (r, v) {
        float *cell = out + r * out_stride + v * LANES;
        const vf input_scale = vf_splat(records[r].group.scales[group]);
        vf sum = vf_fma(vf_from(totals[r][v]), scale_of(from, group, v) * input_scale, vf_load(cell));
        if (tk_layout_of(from.type).has_minimum) {
            const vf input_sum = vf_from(-vi_splat_from(&records[r].group.negated_sums[group]));
            sum = vf_fma(minimum_of(from, group, v), input_scale * input_sum, sum);
        }
        vf_store(cell, sum);
    }
}

TK_INLINE void add_tile(source from, int rows, const tk_record *restrict records, int n_groups, float *restrict out,
                        size_t out_stride)
{
    if (tk_layout_of(from.type).sub_block)
        add_slab(from, rows, records, out, out_stride);
    else
        for (int group = 0; group < n_groups; group++) add_scaled_group(from, rows, records, group, out, out_stride);
}

TK_INLINE source packed_source(tk_type type, const tk_matmul *job, int column, int first_input, ptrdiff_t ahead)
{
    const uint8_t *panel = job->weights + (size_t)column / TK_PANEL_COLUMNS * job->panel_bytes;
    const packed slab = {type, panel + tk_panel_bytes(type, first_input), (int)((size_t)column % TK_PANEL_COLUMNS)};
    return (source){.type = type, .direct = true, .slab = slab, .ahead = ahead};
}

TK_INLINE void unpack_group(source from, int group, strip *to, int v)
{
    prefetch_share(from, group);
    UNROLL
    for (int quad = 0; quad < QUADS; quad++) to->codes[group][quad][v] = codes_of(from, group, quad, 0);
    if (tk_layout_of(from.type).sub_block && group > 0) return;
    to->scales[group][v] = scale_of(from, group, 0);
    if (tk_layout_of(from.type).has_minimum) to->minimums[group][v] = minimum_of(from, group, 0);
}

TK_INLINE void unpack(source from, int n_groups, strip *restrict to, int v)
{
    const int sub_block = tk_layout_of(from.type).sub_block;
    if (!sub_block) {
        for (int group = 0; group < n_groups; group++) unpack_group(from, group, to, v);
        return;
    }
    UNROLL
    for (int group = 0; group < TK_SLAB_GROUPS; group++) unpack_group(from, group, to, v);
    UNROLL
    for (int sub = 0; sub < TK_SLAB / sub_block; sub++) {
        to->multipliers[sub][v] = multiplier_of(from, sub, 0);
        if (sub % 2 == 0 && uses_sums(from.type)) to->sum_weights[sub / 2][v] = sum_weights_of(from, sub / 2, 0);
    }
}

TK_INLINE void add_strip(tk_type type, const strip *weights, const tk_record *records, int m, int n_groups, float *out,
                         size_t out_stride)
{
    const source from = {.type = type, .strip = weights};
    int row = 0;
    for (; row + INTEGER_ROWS <= m; row += INTEGER_ROWS)
        add_tile(from, INTEGER_ROWS, records + row, n_groups, out + row * out_stride, out_stride);
    for (; row + 2 <= m; row += 2) add_tile(from, 2, records + row, n_groups, out + row * out_stride, out_stride);
    if (row < m) add_tile(from, 1, records + row, n_groups, out + row * out_stride, out_stride);
}

/* Columns [begin, end), slab by slab. `next` is the first weights of the columns that follow. */
TK_INLINE void multiply_columns(tk_type type, const tk_matmul *job, int begin, int end, const uint8_t *next)
{
    for (int first = 0; first < job->k; first += TK_SLAB) {
        const int n_groups = TK_MIN(TK_SLAB, job->k - first) / TK_GROUP;
        const tk_record *records = (const tk_record *)job->inputs + first / TK_SLAB * job->input_stride;
        const ptrdiff_t ahead = first + TK_SLAB < job->k
                                    ? (ptrdiff_t)tk_panel_bytes(type, TK_SLAB)
                                    : distance(packed_source(type, job, begin, first, 0).slab.at, next);
        if (job->m == 1) {
            for (int column = begin; column < end; column += LANES)
                add_tile(packed_source(type, job, column, first, ahead), 1, records, n_groups, job->out + column, 0);
            continue;
        }
        for (int column = begin; column < end; column += STRIP_COLUMNS) {
            strip weights;
            for (int v = 0; v < STRIP_VECTORS; v++)
                unpack(packed_source(type, job, column + v * LANES, first, ahead), n_groups, &weights, v);
            add_strip(type, &weights, records, job->m, n_groups, job->out + column, job->out_stride);
        }
    }
}

TK_INLINE void matmul_quantized(tk_type type, const tk_matmul *job)
{
    /* Few tokens are bound by memory, which a few sequential streams read fastest. Many tokens take all the columns
     * together, so that a slab's activations are fetched once. */
    enum { FEW_TOKENS = 16, STREAMED_COLUMNS = 4 * TK_PANEL_COLUMNS };
    const int n = job->n_panels * TK_PANEL_COLUMNS, step = job->m <= FEW_TOKENS ? STREAMED_COLUMNS : n;
    for (int row = 0; row < job->m; row++) memset(job->out + row * job->out_stride, 0, (size_t)n * sizeof(float));
    for (int begin = 0; begin < n; begin += step) {
        const int end = TK_MIN(begin + step, n);
        multiply_columns(type, job, begin, end,
                         end < n ? job->weights + end / TK_PANEL_COLUMNS * job->panel_bytes : job->next);
    }
}

#endif
