/* The arithmetic that the quantised matmuls share.
 *
 * The Cortex-A76 has two vector pipes, and whatever is not a dot product takes turns from them: one to clear or copy a
 * register, two to convert integers to floats, multiply 32-bit integers, or store. Loads take none. So sums start from
 * a load, and most of them start at BIAS, the bits of 1.5 * 2^23: a sum within +-2^22 is then already a float.
 *
 * The including file first defines these, which add each lane's 4 codes times a quad of the 16 inputs, for two quads:
 *
 * dot_add_two(sum, codes, next_codes, inputs, quad)       that quad and the next
 * dot_add_two_unsigned(sum, codes, next_codes, inputs)    the first two, as unsigned bytes */
#ifndef TK_NEON_PRODUCTS_H
#define TK_NEON_PRODUCTS_H

#include "kernel/neon/primitives.h"
#include "kernel/simd/decode.h"

enum { BIAS = 0x4B400000, QUADS = TK_GROUP / 4 };
#define FLOAT_BIAS 0x1.8p23F

static const vi zero_start = {0}, biased_start = {BIAS, BIAS, BIAS, BIAS};

/* Of two tokens times a panel. */
typedef vi pair_sums[PANEL_VECTORS][2];

/* Runs `text` on sums[v][i] as %[svi], the 256 bytes at %[codes], the inputs %[a] and %[b], and the spare registers v30
 * and v31; then steps past those bytes. From intrinsics, GCC copies the sums between registers, which takes a tenth of
 * the turns. */
#define PAIR_ASSEMBLY(text, sums, codes_, a_, b_)                                                                     \
    __asm__(text "add %[codes], %[codes], 256"                                                                        \
            : [s00] "+w"((sums)[0][0]), [s01] "+w"((sums)[0][1]), [s10] "+w"((sums)[1][0]), [s11] "+w"((sums)[1][1]), \
              [s20] "+w"((sums)[2][0]), [s21] "+w"((sums)[2][1]), [s30] "+w"((sums)[3][0]), [s31] "+w"((sums)[3][1]), \
              [codes] "+r"(codes_)                                                                                    \
            : [a] "w"(a_), [b] "w"(b_), "m"(*(const uint8_t(*)[256])(codes_))                                         \
            : "v30", "v31")

/* Loads even what a register already holds. */
TK_INLINE vi reload(const vi *from)
{
    return *(const volatile vi *)from;
}

/* Groups share words of a block. Loading them again is free, and keeping them all would spill. */
TK_INLINE void forget_loads(void)
{
    __asm__ volatile("" ::: "memory");
}

TK_INLINE vf unbiased(vi biased)
{
    return (vf)biased - FLOAT_BIAS;
}

/* unbiased(biased) * factor in one instruction, given offset_for(factor), for factors of up to 22 bits. */
TK_INLINE vf unbiased_times(vi biased, vf factor, const volatile vf *offset)
{
    return vf_fma((vf)biased, factor, *offset);
}

/* unbiased_times() + a * b. GCC would copy the sum between the two instructions. */
TK_INLINE vf unbiased_times_plus(vi biased, vf factor, const volatile vf *offset, vf a, vf b)
{
    vf sum = *offset;
    __asm__("fmla %0.4s, %1.4s, %2.4s\n"
            "fmla %0.4s, %3.4s, %4.4s"
            : "+&w"(sum)
            : "w"(biased), "w"(factor), "w"(a), "w"(b));
    return sum;
}

TK_INLINE vf offset_for(vf factor)
{
    return factor * -FLOAT_BIAS;
}

/* Shifting one field in beside the other takes 2.5 instructions a vector, where masking and joining them takes 4. */
TK_INLINE vu q6_k_codes(packed block, int group, int quad)
{
    const uint8x16_t low = (uint8x16_t)word(block, group / 4 * 64 + group % 2 * 32 + 4 * quad);
    const uint8x16_t high = (uint8x16_t)word(block, 128 + group / 4 * 32 + 4 * quad) >> group % 2 * 2;
    return (vu)((group % 4 < 2 ? vsliq_n_u8(low, high, 4) : vsriq_n_u8(high, low, 4)) & 63);
}

/* decode_codes() without subtracting the type's zero. */
TK_INLINE vu raw_codes(packed slab, int group, int quad)
{
    /* The column goes into the address, behind the compiler's back, or it adds the two again for every word. */
    packed block = {slab.type, block_of_group(slab, group).at + slab.column * 4, 0};
    if (tk_layout_of(slab.type).sub_block) __asm__("" : "+r"(block.at));
    return slab.type == TK_Q6_K ? q6_k_codes(block, group, quad)
                                : stored_codes(block, group % groups_in_block(slab.type), quad);
}

TK_INLINE int sub_blocks_in(tk_type type)
{
    return TK_SLAB / tk_layout_of(type).sub_block;
}

TK_INLINE vi decode_multiplier(packed slab, int sub)
{
    return (vi)(decode_sub_scales(slab, sub / 4) << (24 - 8 * (sub % 4))) >> 24;
}

TK_INLINE const int16_t *input_sums_of(tk_type type, const tk_record *record)
{
    return sub_blocks_in(type) == 16 ? record->slab.sums_of_16 : record->slab.sums_of_32;
}

/* A slab's sums of activations, eight sub-blocks to a vector: their low bytes, then their high bytes. */
typedef struct {
    uint8x16_t eights[2];
} split_sums;

TK_INLINE split_sums split_sums_of(tk_type type, const tk_record *record)
{
    const int16_t *sums = input_sums_of(type, record);
    const uint8x16_t picks = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    split_sums split = {0};
    UNROLL
    for (int i = 0; i < sub_blocks_in(type) / 8; i++)
        split.eights[i] = vqtbl1q_u8((uint8x16_t)vld1q_s16(sums + 8 * i), picks);
    return split;
}

/* BIAS + the sum over sub-blocks of their minimums, four to a lane, times their sums of activations. */
TK_INLINE vi weigh_minimums(tk_type type, const vu minimums[4], split_sums sums)
{
    static const vi high_start = {BIAS >> 8, BIAS >> 8, BIAS >> 8, BIAS >> 8};
    vi high = reload(&high_start);
    UNROLL
    for (int i = 0; i < sub_blocks_in(type) / 8; i++)
        high = dot_add_two(high, minimums[2 * i], minimums[2 * i + 1], (int8x16_t)sums.eights[i], 2);
    vu total = (vu)high << 8;
    UNROLL
    for (int i = 0; i < sub_blocks_in(type) / 8; i++)
        total = dot_add_two_unsigned(total, minimums[2 * i], minimums[2 * i + 1], sums.eights[i]);
    return (vi)total;
}

/* Adds one group of a type without sub-blocks to `sum`, given its biased products. */
TK_INLINE vf add_group(tk_type type, vf sum, vi products, vf scale, vf minimum, const tk_record *record, int group)
{
    const float input_scale = in_lane(&record->group.scales[group]);
    sum = vf_fma(unbiased(products), scale * input_scale, sum);
    if (!tk_layout_of(type).has_minimum) return sum;
    return vfmaq_n_f32(sum, minimum, input_scale * (float)-record->group.negated_sums[group]);
}

#endif
