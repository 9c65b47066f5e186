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
