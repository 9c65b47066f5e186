/* What the templates in simd/ need of NEON. The matmuls are not among them: this folder has its own. */
#ifndef TK_NEON_PRIMITIVES_H
#define TK_NEON_PRIMITIVES_H

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_REGISTER "w"
#include "kernel/simd/vector.h"

enum { SIGNED_CODES = true, PANEL_VECTORS = TK_PANEL_COLUMNS / LANES };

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

TK_INLINE void vf_stream(float *to, vf x)
{
    vf_store(to, x); /* these cores notice a run of whole lines themselves */
}

TK_INLINE void vf_store_f16(void *to, vf x)
{
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32(x));
}

TK_INLINE vu vu_load_halves(const void *from)
{
    return vmovl_u16((uint16x4_t)vld1_u8(from));
}

TK_INLINE vi vi_load_bytes(const int8_t *from)
{
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)vi_splat_from(from)))));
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

/* A scalar that stays in one lane, for a multiplication to take from there. The compiler would rather load it into all
 * lanes, which takes a turn on a vector pipe. */
TK_INLINE float in_lane(const float *from)
{
    float value = *from;
    PIN(value);
    return value;
}

#endif
