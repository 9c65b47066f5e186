/* What AVX-512 (F, BW, DQ and VL) has with or without VNNI. */
#ifndef TK_AVX512_PRIMITIVES_H
#define TK_AVX512_PRIMITIVES_H

#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_REGISTER "v"
#include "kernel/simd/vector.h"

/* Of 32 registers, a tile's partial sums and totals take 24, as do its float sums. */
enum { INTEGER_ROWS = 6, FLOAT_SUMS = 24 };

#define X86(operation) _mm512_##operation
typedef __m512i x86_int;
typedef __m512 x86_float;

#define TO_EIGHT(combine, type, x) \
    _mm256_##combine((type)_mm512_castsi512_si256((__m512i)(x)), (type)_mm512_extracti64x4_epi64((__m512i)(x), 1))
#define TO_FOUR(combine, type, eight) \
    _mm_##combine((type)_mm256_castsi256_si128((__m256i)(eight)), (type)_mm256_extracti128_si256((__m256i)(eight), 1))
#define TO_FOUR_FLOATS(combine, x) TO_FOUR(combine, __m128, TO_EIGHT(combine, __m256, x))
#define TO_FOUR_INTEGERS(combine, x) TO_FOUR(combine, __m128i, TO_EIGHT(combine, __m256i, x))

TK_INLINE __m512i repeat_128(__m128i x)
{
    return _mm512_broadcast_i32x4(x);
}

TK_INLINE vf vf_load_f16(const void *from)
{
    return (vf)_mm512_cvtph_ps(_mm256_loadu_si256(from));
}

TK_INLINE void vf_stream(float *to, vf x)
{
    _mm512_stream_ps(to, (__m512)x);
}

TK_INLINE void vf_store_f16(void *to, vf x)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph((__m512)x, _MM_FROUND_TO_NEAREST_INT));
}

TK_INLINE vu vu_load_halves(const void *from)
{
    return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

TK_INLINE vi vi_load_bytes(const int8_t *from)
{
    return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from));
}

TK_INLINE vi vi_round(vf x)
{
    return (vi)_mm512_cvtps_epi32((__m512)x);
}

TK_INLINE void vi_store_bytes(void *to, vi x)
{
    _mm_storeu_si128(to, _mm512_cvtsepi32_epi8((__m512i)x));
}

#include "kernel/simd/x86.h"

#endif
