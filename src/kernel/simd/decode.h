/* Reads the fields of a packed slab, one vector of columns at a time. Every argument but the address is a constant
 * once inlined, so each function comes down to a few shifts and masks. */
#ifndef TK_SIMD_DECODE_H
#define TK_SIMD_DECODE_H

#include "kernel/codebook/codebook.h"

typedef struct {
    tk_type type;
    const uint8_t *at; /* a block of a panel, or in a type with a codebook its tk_expanded */
    int column;        /* the panel's column in the first lane */
} packed;

/* Makes a slab readable. `room` must last from the panel's first vector of columns, which fills it, to the last. */
TK_INLINE packed expanded(packed slab, tk_expanded *room)
{
    if (!tk_type_has_codebook(slab.type)) return slab;
#if VECTOR_BYTES == 64
    tk_expand_wide(slab.type, slab.at, room);
#else
    if (slab.column == 0) tk_expand(slab.type, slab.at, room);
#endif
    return (packed){slab.type, (const uint8_t *)room, slab.column};
}

TK_INLINE vu expanded_word(packed block, size_t field_at, int index)
{
    return vu_load(block.at + field_at + (index * TK_PANEL_COLUMNS + block.column) * sizeof(uint32_t));
}

TK_INLINE int groups_in_block(tk_type type)
{
    return tk_type_describe(type).block_inputs / TK_GROUP;
}

TK_INLINE packed block_of_group(packed slab, int group)
{
    slab.at += group / groups_in_block(slab.type) * tk_type_describe(slab.type).block_bytes * TK_PANEL_COLUMNS;
    return slab;
}

/* Offsets are those of the file's block. */
TK_INLINE vu word(packed block, int offset)
{
    return vu_load(block.at + tk_packed_word(block.type, offset, block.column));
}

TK_INLINE const uint8_t *half(packed block, int index)
{
    return block.at + tk_packed_half(block.type, tk_layout_of(block.type).halves_at + 2 * index, block.column);
}

TK_INLINE vu nibbles(packed block, int offset, int quad)
{
    return byte_field(word(block, offset + quad % 4 * 4), quad / 4 * 4, 0, 4);
}

/* What decode_codes() leaves to be subtracted from each code. */
TK_INLINE int code_offset(tk_type type)
{
    const tk_block_layout layout = tk_layout_of(type);
    return SIGNED_CODES ? 0 : layout.largest_code == 255 ? 128 : layout.zero;
}

/* What is to be subtracted from stored_codes(), where the products take signed weights. */
TK_INLINE int stored_zero(tk_type type)
{
    return tk_levels_of(type) ? 0 : tk_layout_of(type).zero;
}

TK_INLINE vu level_indices(packed b, int g, int quad)
{
    if (!tk_type_has_codebook(b.type))
        return nibbles(b, b.type == TK_IQ4_XS ? 8 + 16 * g : tk_head_bytes(b.type), quad);
    return byte_field(expanded_word(b, offsetof(tk_expanded, codes), 4 * g + quad / 2), quad % 2 * 4, 0, 4);
}

/* The codes of a type with levels, times `gain`. */
TK_INLINE vu looked_up_codes(packed b, int g, int quad, int gain)
{
    uint8_t table __attribute__((vector_size(16)));
    memcpy(&table, tk_levels_of(b.type), sizeof table);
    table = (table + (uint8_t)code_offset(b.type)) * (uint8_t)gain;
    return byte_lookup((const int8_t *)&table, level_indices(b, g, quad));
}

TK_INLINE vu stored_codes(packed b, int g, int quad)
{
    if (tk_levels_of(b.type)) return looked_up_codes(b, g, quad, 1);
    const int l = 4 * quad;
    switch (b.type) {
    case TK_Q4_0: return nibbles(b, 2, quad);
    case TK_Q5_0: return nibbles(b, 6, quad) | byte_field(word(b, 2), quad, 4, 1);
    case TK_Q5_1: return nibbles(b, 8, quad) | byte_field(word(b, 4), quad, 4, 1);
    case TK_Q8_0: return word(b, 2 + l) ^ (SIGNED_CODES ? 0 : 0x80808080);
    case TK_Q2_K: return byte_field(word(b, 16 + g / 4 * 32 + l), g % 4 * 2, 0, 2);
    case TK_Q3_K: return byte_field(word(b, 32 + g / 4 * 32 + l), g % 4 * 2, 0, 2) | byte_field(word(b, l), g, 2, 1);
    case TK_Q4_K: return byte_field(word(b, 16 + g / 2 * 32 + l), g % 2 * 4, 0, 4);
    case TK_Q5_K:
        return byte_field(word(b, 48 + g / 2 * 32 + l), g % 2 * 4, 0, 4) | byte_field(word(b, 16 + l), g, 4, 1);
    case TK_Q6_K:
        return byte_field(word(b, g / 4 * 64 + g % 2 * 32 + l), g / 2 % 2 * 4, 0, 4) |
               byte_field(word(b, 128 + g / 4 * 32 + l), g % 4 * 2, 4, 2);
    default: return nibbles(b, 4 + 16 * g, quad); /* Q4_1 and AWQ */
    }
}

/* In each lane, the codes of inputs 4 * quad onwards of one group of the slab. */
TK_INLINE vu decode_codes(packed slab, int group, int quad)
{
    const vu codes = stored_codes(block_of_group(slab, group), group % groups_in_block(slab.type), quad);
    return SIGNED_CODES ? (vu)((vb)codes - (int8_t)stored_zero(slab.type)) : codes;
}

/* The two smallest become zero. They are subnormal, which is slow, and stand for weights below 1e-37. */
TK_INLINE vf mxfp4_scale(packed block)
{
    const vi exponents = vi_load_bytes((const int8_t *)block.at + block.column) & 255;
    return (vf)(vi_max(exponents - 1, vi_splat(0)) << 23);
}

TK_INLINE vf decode_scale(packed slab, int group)
{
    const packed block = block_of_group(slab, group);
    if (tk_type_has_codebook(slab.type))
        return vf_load_f16(((const tk_expanded *)slab.at)->scales + slab.column) * tk_codebook_unit(slab.type);
    return slab.type == TK_MXFP4 ? mxfp4_scale(block) : vf_load_f16(half(block, 0));
}

TK_INLINE vf decode_minimum(packed slab, int group)
{
    const vf stored = vf_load_f16(half(block_of_group(slab, group), 1));
    return slab.type == TK_AWQ32 || slab.type == TK_AWQ128 ? stored * -decode_scale(slab, group) : stored;
}

TK_INLINE vu iq4_xs_scales(packed b, int four)
{
    const vu low = word(b, 4) >> 16 * four, high = vu_load_halves(half(b, 1)) >> 8 * four;
    vu bytes = {0};
    UNROLL
    for (int i = 0; i < 4; i++) bytes |= ((low >> 4 * i & 15) | (high >> 2 * i & 3) << 4) << 8 * i;
    return bytes;
}

/* In each lane's signed bytes, the scales of sub-blocks 4 * four onwards. */
TK_INLINE vu decode_sub_scales(packed b, int four)
{
    if (tk_type_has_codebook(b.type)) return expanded_word(b, offsetof(tk_expanded, sub_scales), four);
    switch (b.type) {
    case TK_Q2_K: return byte_field(word(b, 4 * four), 0, 0, 4);
    case TK_Q3_K:
        return (vu)((vb)(byte_field(word(b, 96 + four % 2 * 4), four / 2 * 4, 0, 4) |
                         byte_field(word(b, 104), 2 * four, 4, 2)) -
                    32);
    case TK_Q6_K: return word(b, 192 + 4 * four);
    case TK_IQ4_XS: return (vu)((vb)iq4_xs_scales(b, four) - 32);
    default: /* Q4_K and Q5_K */
        return four ? byte_field(word(b, 12), 0, 0, 4) | byte_field(word(b, 4), 6, 4, 2)
                    : byte_field(word(b, 4), 0, 0, 6);
    }
}

/* Likewise, what multiplies each sub-block's sum of activations: its minimum, or in types without one its scale, to
 * take code_offset() out. */
TK_INLINE vu decode_sum_weights(packed b, int four)
{
    if (!tk_layout_of(b.type).has_minimum) return decode_sub_scales(b, four);
    if (b.type == TK_Q2_K) return byte_field(word(b, 4 * four), 4, 0, 4);
    return four ? byte_field(word(b, 12), 4, 0, 4) | byte_field(word(b, 8), 6, 4, 2) : byte_field(word(b, 8), 0, 0, 6);
}

#endif
