/* Quantised weights times 8-bit activations on x86 without VNNI, in exact integers up to each float scale.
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

/* The packed weights of a later strip. They are prefetched a few lines at a time among the products of this one: all at
 * once, they would stall it until they had come. */
typedef struct {
    uintptr_t at, end; /* of the first vector's share */
    ptrdiff_t apart;   /* from there to the second's */
    int lines_in_step;
} upcoming;

/* The weights of a tile: a strip, or one vector of packed columns. */
typedef struct {
    tk_type type;
    bool direct;
    const strip *strip;
    upcoming *upcoming;
    packed slab;
    const uint8_t *ahead; /* the slab that is prefetched while that one is read */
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
 * each, or at half that with paired inputs. */
TK_INLINE int quads_in_part(tk_type type)
{
    const tk_block_layout layout = tk_layout_of(type);
    const int sharing = layout.sub_block ? layout.sub_block / 4 : QUADS;
    return TK_MIN(sharing, (tk_input_is_paired(tk_input_format_of(type)) ? 256 : 128) / (layout.largest_code + 1));
}

/* Spreads the prefetches for a slab over its groups, and over the vectors that share a panel. */
TK_INLINE void prefetch_share(source from, int group)
{
    const int n_lines = TK_CEIL_DIV((int)tk_panel_bytes(from.type, TK_SLAB), LINE_BYTES);
    const int vectors = TK_PANEL_COLUMNS / LANES, share = TK_CEIL_DIV(n_lines, TK_SLAB_GROUPS * vectors);
    const int first = (from.slab.column / LANES * TK_SLAB_GROUPS + group) * share;
    UNROLL
    for (int line = 0; line < share; line++) prefetch_near(from.ahead, (first + line) * LINE_BYTES);
}

TK_INLINE void prefetch_step(upcoming *next)
{
    for (int left = next->lines_in_step; next->at < next->end && left; left--, next->at += LINE_BYTES) {
        prefetch((const void *)next->at, 0);
        prefetch((const void *)next->at, next->apart);
    }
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
    if (from.direct)
        prefetch_share(from, group);
    else
        prefetch_step(from.upcoming);
    UNROLL
    for (int first = 0; first < QUADS; first += n_quads) {
        cells parts;
        UNROLL
        for (int quad = first; quad < first + n_quads; quad++) {
            vu codes[STRIP_VECTORS];
            UNROLL
            for (int v = 0; v < vectors_in(from); v++) {
                codes[v] = codes_of(from, group, quad, v);
                if (rows > 1) PIN(codes[v]);
            }
            EACH_CELL (r, v) {
                const int8_t *inputs = records[r].codes + group * TK_GROUP;
                vi *sum = &parts[r][v];
                *sum = quad == first ? dot_start(codes[v], inputs, quad) : dot_add(*sum, codes[v], inputs, quad);
                if (!sub_block) PIN(*sum);
                if (quad < first + n_quads - 1) continue;
                totals[r][v] =
                    sub_block
                        ? fold_scaled(totals[r][v], *sum,
                                      multiplier_of(from, group * (TK_GROUP / sub_block) + 4 * first / sub_block, v))
                        : fold(totals[r][v], *sum);
                if (sub_block && 2 * rows * vectors_in(from) + 4 > VECTOR_REGISTERS)
                    PIN_IN_MEMORY(totals[r][v]);
                else
                    PIN(totals[r][v]);
            }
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
    UNROLL
    for (int r = 0; r < rows; r++) {
        vi negated_sum = vi_splat_from(&records[r].group.negated_sums[group]);
        if (code_offset(from.type)) PIN(negated_sum); /* or it is multiplied as a scalar, and then spread */
        UNROLL
        for (int v = 0; v < vectors_in(from); v++) totals[r][v] = negated_sum * code_offset(from.type);
    }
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

/* Past the job's last panel, it goes on into the weights that come next. */
TK_INLINE const uint8_t *slab_at(tk_type type, const tk_matmul *job, int panel, int first_input)
{
    const bool is_own = panel < job->n_panels;
    const size_t offset = (size_t)(is_own ? panel : panel - job->n_panels) * job->panel_bytes;
    return beyond(is_own ? job->weights : job->next, offset + tk_panel_bytes(type, first_input));
}

TK_INLINE source packed_source(tk_type type, const tk_matmul *job, int column, int first_input, tk_expanded *room)
{
    const uint8_t *panel = job->weights + (size_t)column / TK_PANEL_COLUMNS * job->panel_bytes;
    const packed slab = {type, panel + tk_panel_bytes(type, first_input), (int)((size_t)column % TK_PANEL_COLUMNS)};
    return (source){.type = type, .direct = true, .slab = expanded(slab, room)};
}

TK_INLINE void unpack_group(source from, int group, strip *to, int v)
{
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

TK_INLINE void add_strip(tk_type type, const strip *weights, upcoming next, const tk_record *records, int m,
                         int n_groups, float *out, size_t out_stride)
{
    const source from = {.type = type, .strip = weights, .upcoming = &next};
    int row = 0;
    for (; row + INTEGER_ROWS <= m; row += INTEGER_ROWS)
        add_tile(from, INTEGER_ROWS, records + row, n_groups, out + row * out_stride, out_stride);
    for (; row + 2 <= m; row += 2) add_tile(from, 2, records + row, n_groups, out + row * out_stride, out_stride);
    if (row < m) add_tile(from, 1, records + row, n_groups, out + row * out_stride, out_stride);
}

/* Columns [begin, end), slab by slab. */
TK_INLINE void multiply_columns(tk_type type, const tk_matmul *job, int begin, int end)
{
    const int share_bytes = (int)tk_panel_bytes(type, TK_SLAB) * LANES / TK_PANEL_COLUMNS;
    const int n_tiles = job->m / INTEGER_ROWS + TK_CEIL_DIV(job->m % INTEGER_ROWS, 2);
    upcoming next = {.lines_in_step = TK_CEIL_DIV(share_bytes, n_tiles * TK_SLAB_GROUPS * LINE_BYTES)};
    for (int first = 0; first < job->k; first += TK_SLAB) {
        const int n_groups = TK_MIN(TK_SLAB, job->k - first) / TK_GROUP;
        const tk_record *records = (const tk_record *)job->inputs + first / TK_SLAB * job->input_stride;
        const bool is_last = first + TK_SLAB >= job->k;
        for (int column = begin; column < end; column += STRIP_COLUMNS) {
            strip weights;
            tk_expanded room;
            const uint8_t *shares[STRIP_VECTORS];
            for (int v = 0; v < STRIP_VECTORS; v++) {
                unpack(packed_source(type, job, column + v * LANES, first, &room), n_groups, &weights, v);
                const int later = column + v * LANES + (is_last ? end - begin : 0);
                shares[v] = beyond(slab_at(type, job, later / TK_PANEL_COLUMNS, is_last ? 0 : first + TK_SLAB),
                                   (size_t)(later % TK_PANEL_COLUMNS / LANES) * share_bytes);
            }
            next.at = (uintptr_t)shares[0];
            next.end = next.at + (uintptr_t)share_bytes;
            next.apart = distance(shares[0], shares[1]);
            add_strip(type, &weights, next, records, job->m, n_groups, job->out + column, job->out_stride);
        }
    }
}

/* One token is bound by memory. On Skylake, one stream that is prefetched into the first-level cache 4 to 8 KiB ahead
 * reads 7% faster than four streams into the second. */
TK_INLINE void multiply_token(tk_type type, const tk_matmul *job)
{
    enum { AHEAD_BYTES = 4608 };
    const int n_slabs = TK_CEIL_DIV(job->k, TK_SLAB),
              lead = TK_CEIL_DIV(AHEAD_BYTES, (int)tk_panel_bytes(type, TK_SLAB));
    int panel_ahead = lead / n_slabs, slab_ahead = lead % n_slabs;
    for (int begin = 0; begin < job->n_panels * TK_PANEL_COLUMNS; begin += TK_PANEL_COLUMNS)
        for (int first = 0; first < job->k; first += TK_SLAB) {
            const tk_record *records = (const tk_record *)job->inputs + first / TK_SLAB * job->input_stride;
            tk_expanded room;
            for (int column = begin; column < begin + TK_PANEL_COLUMNS; column += LANES) {
                source from = packed_source(type, job, column, first, &room);
                from.ahead = slab_at(type, job, panel_ahead, slab_ahead * TK_SLAB);
                add_tile(from, 1, records, TK_MIN(TK_SLAB, job->k - first) / TK_GROUP, job->out + column, 0);
            }
            if (++slab_ahead < n_slabs) continue;
            slab_ahead = 0;
            panel_ahead++;
        }
}

TK_INLINE void matmul_quantized(tk_type type, const tk_matmul *job)
{
    /* Few tokens take two panels at a time, each a sequential stream. Many tokens take all the columns together, so
     * that a slab's activations are fetched once. */
    enum { FEW_TOKENS = 16, STREAMED_COLUMNS = 2 * TK_PANEL_COLUMNS };
    const int n = job->n_panels * TK_PANEL_COLUMNS, step = job->m <= FEW_TOKENS ? STREAMED_COLUMNS : n;
    for (int row = 0; row < job->m; row++) memset(job->out + row * job->out_stride, 0, (size_t)n * sizeof(float));
    if (job->m == 1)
        multiply_token(type, job);
    else
        for (int begin = 0; begin < n; begin += step) multiply_columns(type, job, begin, TK_MIN(begin + step, n));
}

#endif
