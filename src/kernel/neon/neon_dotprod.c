/* The kernels for NEON with the dot-product extension, as on the RK3588's Cortex-A76. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_REGISTER "w"
#include "kernel/simd/vector.h"

/* Of 32 registers, a tile's partial sums and totals take 16, and its activations 4. */
enum { INTEGER_ROWS = 4, FLOAT_SUMS = 24, SIGNED_CODES = true };

TK_INLINE vf vf_fma(vf a, vf b, vf c)
{
    return vfmaq_f32(c, a, b);
}

TK_INLINE vf vf_max(vf a, vf b)
{
    return vmaxq_f32(a, b);
}

TK_INLINE vf vf_min(vf a, vf b)
{
    return vminq_f32(a, b);
}

TK_INLINE float vf_sum(vf x)
{
    return vaddvq_f32(x);
}

TK_INLINE float vf_largest(vf x)
{
    return vmaxvq_f32(x);
}

TK_INLINE vf vf_swap_pairs(vf x)
{
    return vrev64q_f32(x);
}

TK_INLINE vf vf_load_f16(const void *from)
{
    return vcvt_f32_f16((float16x4_t)vld1_u8(from));
}

TK_INLINE void vf_store_f16(void *to, vf x)
{
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32(x));
}

TK_INLINE vu vu_load_halves(const void *from)
{
    return vmovl_u16((uint16x4_t)vld1_u8(from));
}

TK_INLINE vi vi_round(vf x)
{
    return vcvtnq_s32_f32(x);
}

TK_INLINE vi vi_max(vi a, vi b)
{
    return vmaxq_s32(a, b);
}

TK_INLINE int32_t vi_sum(vi x)
{
    return vaddvq_s32(x);
}

TK_INLINE int32_t vi_largest(vi x)
{
    return vmaxvq_s32(x);
}

TK_INLINE void vi_store_bytes(void *to, vi x)
{
    const int16x4_t halves = vmovn_s32(x);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    memcpy(to, &bytes, LANES);
}

/* Shifting bytes clears what lies past their ends, which saves the mask for a top nibble. */
TK_INLINE vu byte_field(vu word, int from, int to, int count)
{
    const uint8x16_t moved = from > to ? (uint8x16_t)word >> (from - to) : (uint8x16_t)word << (to - from);
    return (vu)(to == 0 && from + count == 8 ? moved : moved & (uint8_t)(((1 << count) - 1) << to));
}

TK_INLINE vu byte_lookup(const int8_t table[16], vu indices)
{
    return (vu)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

TK_INLINE vi dot_add(vi part, vu codes, const int8_t *group, int quad)
{
    const int8x16_t inputs = vld1q_s8(group + quad / 4 * 16);
    switch (quad % 4) {
    case 0: return vdotq_laneq_s32(part, (int8x16_t)codes, inputs, 0);
    case 1: return vdotq_laneq_s32(part, (int8x16_t)codes, inputs, 1);
    case 2: return vdotq_laneq_s32(part, (int8x16_t)codes, inputs, 2);
    default: return vdotq_laneq_s32(part, (int8x16_t)codes, inputs, 3);
    }
}

/* The four columns' first bytes as 16-bit values, then their second bytes. */
TK_INLINE vi byte_pair(vu word, int pair)
{
    const uint8x8_t picks = (uint8x8_t){0, 4, 8, 12, 1, 5, 9, 13} + (uint8_t)(2 * pair);
    return (vi)vmovl_s8(vqtbl1_s8((int8x16_t)word, picks));
}

TK_INLINE vi dot_pair(vi total, vi pair, const int16_t *sums)
{
    total = vmlal_n_s16(total, vget_low_s16((int16x8_t)pair), sums[0]);
    return vmlal_high_n_s16(total, (int16x8_t)pair, sums[1]);
}

#include "kernel/simd/wide.h"

#define TABLE tk_kernels_neon_dotprod
#define TABLE_NAME "neon-dotprod"
#include "kernel/simd/all.h"
