/* Quantised weights times several tokens. A piece is unpacked once, and the tokens pass it two at a time.
 *
 * Two tokens times a vector's 4 columns make two vectors of sums, in an order that the including file defines by:
 *
 * arrange_codes(codes[2])               puts two quads of codes in the order that multiply_pair() takes
 * multiply_pair(sums, codes, a, b)      adds 16 inputs of tokens a and b times 4 quads of a panel, and steps past those
 * spread(columns, i)                    a value for each column, in the order of sums[i]. SPREADS of those differ
 * of_token(sums[0], sums[1], token)     the 4 columns of one token */
#ifndef TK_NEON_TOKEN_PAIRS_H
#define TK_NEON_TOKEN_PAIRS_H

#include "kernel/neon/pieces.h"
#include "kernel/neon/products.h"

enum { PIECE_GROUPS = PIECE_SLABS * TK_SLAB_GROUPS, CHAIN_GROUPS = 4 };

/* In the last index of each, the vectors of the panel. */
typedef struct {
    vu codes[PIECE_GROUPS * QUADS][PANEL_VECTORS];
    vf scales[PIECE_GROUPS][PANEL_VECTORS], minimums[PIECE_GROUPS][PANEL_VECTORS];
} unpacked_groups;

typedef struct {
    vu codes[TK_SLAB_GROUPS * QUADS][PANEL_VECTORS];
    vi multipliers[16][SPREADS][PANEL_VECTORS]; /* floats, where sums_in_floats() */
    vf chain_offsets[2][SPREADS][PANEL_VECTORS];
    vf scales[PANEL_VECTORS], negated_minimums[PANEL_VECTORS], minimum_offsets[PANEL_VECTORS];
    vu sub_minimums[PANEL_VECTORS][4];
} unpacked_slab;

/* An odd last token is paired with itself. */
typedef struct {
    const tk_record *records[2];
    const float *before[2];
    float *out[2];
} token_pair;

TK_INLINE token_pair pair_at(const piece *work, int row)
{
    const int other = TK_MIN(row + 1, work->m - 1);
    return (token_pair){
        {work->records + row, work->records + other},
        {work->before + row * work->before_stride, work->before + other * work->before_stride},
        {work->out + row * work->out_stride, work->out + other * work->out_stride},
    };
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared */
#define EACH_CELL(v, i)                            \
    UNROLL                                         \
    for (int v = 0; v < PANEL_VECTORS; v++) UNROLL \
    for (int i = 0; i < 2; i++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The sums of `count` inputs from `first` on. `codes` steps past their weights. */
TK_INLINE void multiply_run(pair_sums sums, const vi *start, const uint8_t **codes, const tk_record *const records[2],
                            int first, int count)
{
    EACH_CELL (v, i) sums[v][i] = reload(start);
    UNROLL
    for (int at = 0; at < count; at += 16)
        multiply_pair(sums, codes, vld1q_s8(records[0]->codes + first + at), vld1q_s8(records[1]->codes + first + at));
}

TK_INLINE void unpack_codes(packed weights, int group, vu (*to)[PANEL_VECTORS], int v)
{
    const int8_t zero = (int8_t)stored_zero(weights.type);
    UNROLL
    for (int quad = 0; quad < QUADS; quad += 2) {
        vu codes[2] = {(vu)((vb)raw_codes(weights, group, quad) - zero),
                       (vu)((vb)raw_codes(weights, group, quad + 1) - zero)};
        arrange_codes(codes);
        to[group * QUADS + quad][v] = codes[0];
        to[group * QUADS + quad + 1][v] = codes[1];
    }
}

/* Types without sub-blocks. */

TK_INLINE bool is_read_in_place(tk_type type)
{
    return type == TK_Q8_0 && SPREADS == 1;
}

TK_INLINE void unpack_groups(tk_type type, const piece *work, unpacked_groups *restrict to)
{
    for (int group = 0; group < work->n_groups; group++) {
        prefetch_share(type, work, group, TK_SLAB_GROUPS);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            const packed weights = {type, work->weights, v * LANES};
            if (!is_read_in_place(type)) unpack_codes(weights, group, to->codes, v);
            to->scales[group][v] = decode_scale(weights, group);
            if (tk_layout_of(type).has_minimum) to->minimums[group][v] = decode_minimum(weights, group);
        }
    }
}

TK_INLINE void pair_times_groups(tk_type type, const piece *work, const unpacked_groups *weights, token_pair pair)
{
    const uint8_t *codes = is_read_in_place(type) ? work->weights : (const uint8_t *)weights->codes;
    vf sums[PANEL_VECTORS][2];
    EACH_CELL (v, i) sums[v][i] = vf_load(pair.before[i] + v * LANES);
    int group = 0;
    do {
        const tk_record *const records[2] = {record_of_group(work, pair.records[0], group),
                                             record_of_group(work, pair.records[1], group)};
        const int g = (int)((size_t)group % TK_SLAB_GROUPS);
        if (is_read_in_place(type)) codes += TK_PANEL_COLUMNS * sizeof(uint16_t); /* the scales */
        pair_sums products;
        multiply_run(products, &biased_start, &codes, records, g * TK_GROUP, TK_GROUP);
        EACH_CELL (v, i) {
            const vf minimum = tk_layout_of(type).has_minimum ? weights->minimums[group][v] : vf_splat(0);
            sums[v][i] = add_group(type, sums[v][i], of_token(products[v][0], products[v][1], i),
                                   weights->scales[group][v], minimum, records[i], g);
        }
    } while (++group < work->n_groups);
    EACH_CELL (v, i) vf_store(pair.out[i] + v * LANES, sums[v][i]);
}

/* Types with sub-blocks. */

/* Floats sum a chain of Q4_K's sub-blocks exactly, in fewer turns than integers do. Adding the slab's two chains then
 * rounds as converting the whole integer would. */
_Static_assert(63 * 15 * 127 * TK_GROUP * CHAIN_GROUPS < 1 << 24, "scales times codes times inputs must fit a float");

TK_INLINE bool sums_in_floats(tk_type type)
{
    return type == TK_Q4_K;
}

TK_INLINE void unpack_slab(tk_type type, const piece *work, unpacked_slab *restrict to)
{
    for (int v = 0; v < PANEL_VECTORS; v++) {
        const packed weights = {type, work->weights, v * LANES};
        prefetch_share(type, work, v, PANEL_VECTORS);
        UNROLL
        for (int group = 0; group < TK_SLAB_GROUPS; group++) {
            if (group % 2 == 0) forget_loads();
            unpack_codes(weights, group, to->codes, v);
        }
        UNROLL
        for (int sub = 0; sub < sub_blocks_in(type); sub++) {
            const vi multiplier = decode_multiplier(weights, sub);
            UNROLL
            for (int i = 0; i < SPREADS; i++) {
                const vi factor = spread(sums_in_floats(type) ? (vi)vf_from(multiplier) : multiplier, i);
                to->multipliers[sub][i][v] = factor;
                if (sums_in_floats(type) && sub % CHAIN_GROUPS == 0)
                    to->chain_offsets[sub / CHAIN_GROUPS][i][v] = offset_for((vf)factor);
            }
        }
        to->scales[v] = decode_scale(weights, 0);
        if (!tk_layout_of(type).has_minimum) continue;
        to->negated_minimums[v] = -decode_minimum(weights, 0);
        to->minimum_offsets[v] = offset_for(to->negated_minimums[v]);
        UNROLL
        for (int four = 0; four < sub_blocks_in(type) / 4; four++)
            to->sub_minimums[v][four] = decode_sum_weights(weights, four);
    }
}

TK_INLINE void sum_chain(vf totals[PANEL_VECTORS][2], const unpacked_slab *weights, const token_pair *pair, int chain)
{
    const uint8_t *codes = (const uint8_t *)weights->codes[chain * CHAIN_GROUPS * QUADS];
    UNROLL
    for (int link = 0; link < CHAIN_GROUPS; link++) {
        const int group = chain * CHAIN_GROUPS + link;
        pair_sums parts;
        multiply_run(parts, &biased_start, &codes, pair->records, group * TK_GROUP, TK_GROUP);
        EACH_CELL (v, i) {
            const vf factor = (vf)weights->multipliers[group][i % SPREADS][v];
            totals[v][i] = link ? vf_fma(unbiased(parts[v][i]), factor, totals[v][i])
                                : unbiased_times(parts[v][i], factor, &weights->chain_offsets[chain][i % SPREADS][v]);
            PIN(totals[v][i]);
        }
    }
}

/* The sum over the sub-blocks of their products times their scales. */
TK_INLINE void sum_sub_blocks(tk_type type, vf totals[PANEL_VECTORS][2], const unpacked_slab *weights,
                              const token_pair *pair)
{
    if (sums_in_floats(type)) {
        vf second[PANEL_VECTORS][2];
        sum_chain(totals, weights, pair, 0);
        sum_chain(second, weights, pair, 1);
        EACH_CELL (v, i) totals[v][i] += second[v][i];
        return;
    }
    const int size = tk_layout_of(type).sub_block;
    const uint8_t *codes = (const uint8_t *)weights->codes;
    pair_sums sums, parts;
    EACH_CELL (v, i) sums[v][i] = reload(&zero_start);
    for (int sub = 0; sub < sub_blocks_in(type); sub++) {
        multiply_run(parts, &zero_start, &codes, pair->records, sub * size, size);
        EACH_CELL (v, i) sums[v][i] += parts[v][i] * weights->multipliers[sub][i % SPREADS][v];
    }
    EACH_CELL (v, i) totals[v][i] = vf_from(sums[v][i]);
}

TK_INLINE void pair_times_slab(tk_type type, const unpacked_slab *weights, token_pair pair)
{
    vf totals[PANEL_VECTORS][2];
    sum_sub_blocks(type, totals, weights, &pair);
    const split_sums input_sums[2] = {split_sums_of(type, pair.records[0]), split_sums_of(type, pair.records[1])};
    const float input_scales[2] = {in_lane(&pair.records[0]->slab.scale), in_lane(&pair.records[1]->slab.scale)};
    vf sums[PANEL_VECTORS][2];
    EACH_CELL (v, i) {
        const vf total = (vf)of_token((vi)totals[v][0], (vi)totals[v][1], i);
        vf value = weights->scales[v] * total;
        if (tk_layout_of(type).has_minimum) {
            const vi weighted = weigh_minimums(type, weights->sub_minimums[v], input_sums[i]);
            value = unbiased_times_plus(weighted, weights->negated_minimums[v], &weights->minimum_offsets[v],
                                        weights->scales[v], total);
        }
        sums[v][i] = vfmaq_n_f32(vf_load(pair.before[i] + v * LANES), value, input_scales[i]);
    }
    EACH_CELL (v, i) vf_store(pair.out[i] + v * LANES, sums[v][i]);
}

/* The loop over the tokens is a function of its own, so that nothing else competes for its registers. */
#define X(NAME, name, inputs, bytes)                                                           \
    static __attribute__((noinline)) void pairs_##name(const piece *from, const void *weights) \
    {                                                                                          \
        const piece work = *from;                                                              \
        for (int row = 0; row < work.m; row += 2)                                              \
            if (tk_layout_of(TK_##NAME).sub_block)                                             \
                pair_times_slab(TK_##NAME, weights, pair_at(&work, row));                      \
            else                                                                               \
                pair_times_groups(TK_##NAME, &work, weights, pair_at(&work, row));             \
    }                                                                                          \
    static void tokens_##name(const piece *work)                                               \
    {                                                                                          \
        union {                                                                                \
            unpacked_slab slab;                                                                \
            unpacked_groups groups;                                                            \
        } weights;                                                                             \
        if (tk_layout_of(TK_##NAME).sub_block)                                                 \
            unpack_slab(TK_##NAME, work, &weights.slab);                                       \
        else                                                                                   \
            unpack_groups(TK_##NAME, work, &weights.groups);                                   \
        pairs_##name(work, &weights);                                                          \
    }
TK_EACH_QUANTIZED_TYPE(X)
#undef X

TK_INLINE void multiply_tokens(tk_type type, const tk_matmul *job)
{
#define X(NAME, name, inputs, bytes) [TK_##NAME] = tokens_##name,
    static void (*const by_type[TK_TYPE_COUNT])(const piece *) = {TK_EACH_QUANTIZED_TYPE(X)};
#undef X
    for_each_piece(type, job, by_type[type]);
}

#endif
