/* What AVX2 with FMA and F16C has, with or without VNNI. */
#ifndef TK_AVX2_PRIMITIVES_H
#define TK_AVX2_PRIMITIVES_H

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_REGISTER "x"
#include "kernel/simd/vector.h"

/* Of 16 registers, a tile's partial sums take 8, and its float sums 12. */
enum { INTEGER_ROWS = 4, FLOAT_SUMS = 12 };

#define X86(operation) _mm256_##operation
typedef __m256i x86_int;
typedef __m256 x86_float;

#define TO_FOUR_FLOATS(combine, x) \
    _mm_##combine(_mm256_castps256_ps128((__m256)(x)), _mm256_extractf128_ps((__m256)(x), 1))
#define TO_FOUR_INTEGERS(combine, x) \
    _mm_##combine(_mm256_castsi256_si128((__m256i)(x)), _mm256_extracti128_si256((__m256i)(x), 1))

TK_INLINE __m256i repeat_128(__m128i x)
{
    return _mm256_broadcastsi128_si256(x);
}

TK_INLINE vf vf_load_f16(const void *from)
{
    return (vf)_mm256_cvtph_ps(_mm_loadu_si128(from));
}

TK_INLINE void vf_stream(float *to, vf x)
{
    _mm256_stream_ps(to, (__m256)x);
}

TK_INLINE void vf_store_f16(void *to, vf x)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph((__m256)x, _MM_FROUND_TO_NEAREST_INT));
}

TK_INLINE vu vu_load_halves(const void *from)
{
    return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

TK_INLINE vi vi_load_bytes(const int8_t *from)
{
    return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

TK_INLINE vi vi_round(vf x)
{
    return (vi)_mm256_cvtps_epi32((__m256)x);
}

TK_INLINE void vi_store_bytes(void *to, vi x)
{
    const __m128i halves = TO_FOUR_INTEGERS(packs_epi32, x);
    _mm_storel_epi64(to, _mm_packs_epi16(halves, halves));
}

#include "kernel/simd/x86.h"

#endif
