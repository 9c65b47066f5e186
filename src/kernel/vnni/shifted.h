/* Weights with a float scale for each group, times TK_INPUT_SHIFTED.
 *
 * A group's products are summed into the bits of a float (see `starts` in layout.h). One subtraction then leaves them
 * converted and scaled, so 8 dot products need only one multiplication more. */
#ifndef TK_VNNI_SHIFTED_H
#define TK_VNNI_SHIFTED_H

#include "kernel/vnni/tile.h"

/* Codes are moved to the top of their bytes, so that the middle of their range is 128 in every type. */
TK_INLINE int code_gain(tk_type type)
{
    return 256 / (tk_layout_of(type).largest_code + 1);
}

TK_INLINE vu shifted_codes(tile t, int group, int quad, int v)
{
    if (!t.direct) return t.strip->codes[group * QUADS + quad][v];
    if (t.type == TK_Q4_0) /* in fewer instructions than the compiler finds */
        return byte_field(word(block_of_group(t.slab, group), 2 + quad % 4 * 4), quad / 4 * 4, 4, 4);
    if (tk_levels_of(t.type))
        return looked_up_codes(block_of_group(t.slab, group), group % groups_in_block(t.type), quad, code_gain(t.type));
    return decode_codes(t.slab, group, quad) * (uint32_t)code_gain(t.type);
}

/* It is code_gain() times too large, until the end of the slab. */
TK_INLINE vf shifted_scale(tile t, int group, int v)
{
    if (!t.direct) return t.strip->scales[group][v];
    if (tk_type_has_codebook(t.type))
        return decode_scale(t.slab, 0) * vf_from((vi)(decode_sub_scales(t.slab, group / 4) >> group % 4 * 8 & 255));
    if (t.type != TK_IQ4_XS) return decode_scale(t.slab, group);
    const vu low = word(t.slab, 4) >> 4 * group & 15, high = vu_load_halves(half(t.slab, 1)) >> 2 * group & 3;
    return decode_scale(t.slab, 0) * vf_from((vi)(low | high << 4) - 32);
}

/* The weight that the middle code stands for, in the unit that multiplies 128 times a sum of inputs. */
TK_INLINE vf shifted_middle(tile t, int group, int v)
{
    if (!t.direct) return t.strip->minimums[group][v];
    return vf_fma(decode_minimum(t.slab, group), vf_splat((float)code_gain(t.type) / 128), decode_scale(t.slab, group));
}

TK_INLINE void unpack_shifted(tile t, strip *restrict to, int v)
{
    for (int group = 0; group < t.k / TK_GROUP; group++) {
        UNROLL
        for (int quad = 0; quad < QUADS; quad++) to->codes[group * QUADS + quad][v] = shifted_codes(t, group, quad, 0);
        to->scales[group][v] = shifted_scale(t, group, 0);
        if (tk_layout_of(t.type).has_minimum) to->minimums[group][v] = shifted_middle(t, group, 0);
    }
}

TK_INLINE vf zero_of(vi start)
{
    return (vf)((start & 0x7f800000) | 0x00400000);
}

TK_INLINE void add_group(tile t, int group, int v, vf products, vi start, vf *total)
{
    *total = vf_fma(products, shifted_scale(t, group, v), *total);
    if (tk_layout_of(t.type).has_minimum)
        *total = vf_fma(zero_of(start) - (vf)start, shifted_middle(t, group, v), *total);
    PIN_TOTAL(*total);
}

TK_INLINE void finish_shifted(tile t, vf totals[MOST_ROWS][STRIP_VECTORS], float unit)
{
    EACH_ROW(r)
    {
        const vf scale = vf_splat(t.records[r].shifted.scale * unit);
        add_to_next_row(&t, totals[r], (vf[]){scale, scale});
    }
}

TK_INLINE void multiply_shifted(tile t)
{
    vf totals[MOST_ROWS][STRIP_VECTORS];
    EACH_ROW(r) EACH_VECTOR(v) totals[r][v] = vf_splat(0);
    for (int group = 0; group < t.k / TK_GROUP; group++) {
        vi parts[MOST_ROWS][STRIP_VECTORS];
        prefetch_records(t, group);
        EACH_ROW(r) EACH_VECTOR(v) parts[r][v] = vi_splat_from(&t.records[r].shifted.starts[group]);
        UNROLL
        for (int quad = 0; quad < QUADS; quad++) {
            prefetch_weights(t, quad);
            vu codes[STRIP_VECTORS];
            EACH_VECTOR(v)
            {
                codes[v] = shifted_codes(t, group, quad, v);
                PIN(codes[v]);
            }
            EACH_ROW(r) EACH_VECTOR(v)
            {
                parts[r][v] = add_products(t, parts[r][v], codes[v], t.records[r].codes + group * TK_GROUP + 4 * quad);
                PIN(parts[r][v]);
            }
        }
        const tk_record *records = t.records;
        if (!t.direct) FORGET(records); /* or the starts take registers all through the products */
        EACH_ROW(r)
        {
            vi start = vi_splat_from(&records[r].shifted.starts[group]);
            PIN(start);
            EACH_VECTOR(v) add_group(t, group, v, (vf)parts[r][v] - zero_of(start), start, &totals[r][v]);
        }
    }
    finish_shifted(t, totals, 1.0F / (float)code_gain(t.type));
}

#endif
