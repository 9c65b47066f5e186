/* Stands in for the compiler's header when a variant is checked on a machine that lacks its instructions. */
#ifndef TK_EMULATED_IMMINTRIN_H
#define TK_EMULATED_IMMINTRIN_H

#include <math.h>
#include <string.h>

#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE /* compiles several times faster */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include "base/half.h"

/* What Debian 12's SIMDe lacks, or rounds differently from the hardware. */
#define LANE_BY_LANE(name, to_vector, to_lane, from_vector, from_lane, lanes, convert) \
    static __attribute__((noinline, unused)) to_vector name(from_vector x)             \
    {                                                                                  \
        from_lane in[lanes];                                                           \
        to_lane out[lanes];                                                            \
        to_vector result;                                                              \
        memcpy(in, &x, sizeof in);                                                     \
        for (int i = 0; i < (lanes); i++) out[i] = (to_lane)convert(in[i]);            \
        memcpy(&result, out, sizeof out);                                              \
        return result;                                                                 \
    }
LANE_BY_LANE(from_halves_256, simde__m256, float, simde__m128i, uint16_t, 8, tk_f16_to_float)
LANE_BY_LANE(from_halves_512, simde__m512, float, simde__m256i, uint16_t, 16, tk_f16_to_float)
LANE_BY_LANE(to_halves_256, simde__m128i, uint16_t, simde__m256, float, 8, tk_f16_from_float)
LANE_BY_LANE(to_halves_512, simde__m256i, uint16_t, simde__m512, float, 16, tk_f16_from_float)
LANE_BY_LANE(widen_512, simde__m512i, int32_t, simde__m256i, uint16_t, 16, +)
LANE_BY_LANE(round_512, simde__m512i, int32_t, simde__m512, float, 16, lrintf)
LANE_BY_LANE(widen_bytes_512, simde__m512i, int32_t, simde__m128i, int8_t, 16, +)

#define FUSED(name, vector, lanes)                                                     \
    static __attribute__((noinline, unused)) vector name(vector a, vector b, vector c) \
    {                                                                                  \
        for (int i = 0; i < (lanes); i++) c[i] = fmaf(a[i], b[i], c[i]);               \
        return c;                                                                      \
    }
FUSED(fused_256, simde__m256, 8)
FUSED(fused_512, simde__m512, 16)

/* The BF16 instructions, as Intel's manual defines them for normal numbers and NaNs. */
static __attribute__((noinline, unused)) simde__m512i to_bf16_512(simde__m512 high, simde__m512 low)
{
    uint16_t out[32];
    for (int i = 0; i < 32; i++) {
        const float value = i < 16 ? low[i] : high[i - 16];
        const uint32_t bits = tk_float_bits(value);
        out[i] = (uint16_t)((isnan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
    return simde_mm512_loadu_si512(out);
}

static __attribute__((noinline, unused)) simde__m512 dot_bf16_512(simde__m512 sum, simde__m512i a, simde__m512i b)
{
    uint16_t x[32], y[32];
    memcpy(x, &a, sizeof x);
    memcpy(y, &b, sizeof y);
    for (int i = 31; i >= 0; i--) sum[i / 2] = fmaf(tk_bf16_to_float(x[i]), tk_bf16_to_float(y[i]), sum[i / 2]);
    return sum;
}

#undef _mm512_dpbf16_ps
#define __m512bh simde__m512i
#define _mm512_cvtne2ps_pbh to_bf16_512
#define _mm512_dpbf16_ps dot_bf16_512

#undef _mm256_cvtph_ps
#undef _mm512_cvtph_ps
#undef _mm256_cvtps_ph
#undef _mm512_cvtps_ph
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtps_epi32
#undef _mm512_stream_ps
#undef _mm256_fmadd_ps
#undef _mm512_fmadd_ps
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_cvtph_ps from_halves_256
#define _mm512_cvtph_ps from_halves_512
#define _mm256_cvtps_ph(x, rounding) to_halves_256(x)
#define _mm512_cvtps_ph(x, rounding) to_halves_512(x)
#define _mm512_cvtepu16_epi32 widen_512
#define _mm512_cvtepi8_epi32 widen_bytes_512
#define _mm512_cvtps_epi32 round_512
#define _mm512_stream_ps simde_mm512_store_ps
#define _mm256_fmadd_ps fused_256
#define _mm512_fmadd_ps fused_512

#endif
