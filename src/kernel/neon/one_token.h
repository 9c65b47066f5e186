/* Quantised weights times one token, straight from the packed weights. */
#ifndef TK_NEON_ONE_TOKEN_H
#define TK_NEON_ONE_TOKEN_H

#include "kernel/neon/pieces.h"
#include "kernel/neon/products.h"

/* Adds the products of the 16 inputs from `first` on. Sums start at minus the type's zero times the inputs' sum. */
TK_INLINE vi add_sixteen(vi sum, packed weights, int group, int first, const int8_t *group_codes)
{
    const int8x16_t inputs = vld1q_s8(group_codes + first);
    UNROLL
    for (int quad = 0; quad < 4; quad += 2)
        sum = dot_add_two(sum, raw_codes(weights, group, first / 4 + quad),
                          raw_codes(weights, group, first / 4 + quad + 1), inputs, quad);
    return sum;
}

TK_INLINE void token_times_groups(tk_type type, const piece *work)
{
    vf sums[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) sums[v] = vf_load(work->before + v * LANES);
    int group = 0;
    do {
        const tk_record *record = record_of_group(work, work->records, group);
        const int g = (int)((size_t)group % TK_SLAB_GROUPS);
        const int zero = stored_zero(type);
        prefetch_share(type, work, group, TK_SLAB_GROUPS);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            const packed weights = {type, work->weights, v * LANES};
            vi products = zero ? vi_splat(BIAS + zero * record->group.negated_sums[g]) : reload(&biased_start);
            products = add_sixteen(products, weights, group, 0, record->codes + g * TK_GROUP);
            products = add_sixteen(products, weights, group, 16, record->codes + g * TK_GROUP);
            const vf minimum = tk_layout_of(type).has_minimum ? decode_minimum(weights, group) : vf_splat(0);
            sums[v] = add_group(type, sums[v], products, decode_scale(weights, group), minimum, record, g);
        }
    } while (++group < work->n_groups);
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) vf_store(work->out + v * LANES, sums[v]);
}

TK_INLINE vi slab_products(packed weights, const tk_record *record)
{
    const int sub_block = tk_layout_of(weights.type).sub_block, zero = stored_zero(weights.type);
    vi total = vi_splat(0), part;
    UNROLL
    for (int first = 0; first < TK_SLAB; first += 16) {
        const int group = first / TK_GROUP;
        if (first % (2 * TK_GROUP) == 0) forget_loads();
        if (first % sub_block == 0)
            part =
                zero ? vi_splat(-zero * input_sums_of(weights.type, record)[first / sub_block]) : reload(&zero_start);
        part = add_sixteen(part, weights, group, first % TK_GROUP, record->codes + group * TK_GROUP);
        if ((first + 16) % sub_block) continue;
        total += part * decode_multiplier(weights, first / sub_block);
        PIN(total);
    }
    return total;
}

TK_INLINE void token_times_slab(tk_type type, const piece *work)
{
    const tk_record *record = work->records;
    for (int v = 0; v < PANEL_VECTORS; v++) {
        const packed weights = {type, work->weights, v * LANES};
        prefetch_share(type, work, v, PANEL_VECTORS);
        const vf products = vf_from(slab_products(weights, record)), scale = decode_scale(weights, 0);
        vf value = scale * products;
        if (tk_layout_of(type).has_minimum) {
            vu minimums[4];
            UNROLL
            for (int four = 0; four < sub_blocks_in(type) / 4; four++)
                minimums[four] = decode_sum_weights(weights, four);
            const vf weighted = unbiased(weigh_minimums(type, minimums, split_sums_of(type, record)));
            value = vf_fma(scale, products, -(decode_minimum(weights, 0) * weighted));
        }
        vf_store(work->out + v * LANES, vfmaq_n_f32(vf_load(work->before + v * LANES), value, record->slab.scale));
    }
}

#define X(NAME, name, inputs, bytes)                                      \
    static __attribute__((noinline)) void token_##name(const piece *work) \
    {                                                                     \
        if (tk_layout_of(TK_##NAME).sub_block)                            \
            token_times_slab(TK_##NAME, work);                            \
        else                                                              \
            token_times_groups(TK_##NAME, work);                          \
    }
TK_EACH_QUANTIZED_TYPE(X)
#undef X

TK_INLINE void multiply_token(tk_type type, const tk_matmul *job)
{
#define X(NAME, name, inputs, bytes) [TK_##NAME] = token_##name,
    static void (*const by_type[TK_TYPE_COUNT])(const piece *) = {TK_EACH_QUANTIZED_TYPE(X)};
#undef X
    for_each_piece(type, job, by_type[type]);
}

#endif
