/* What vnni/all.h asks of AVX-512. */
#ifndef TK_AVX512_VNNI_PRIMITIVES_H
#define TK_AVX512_VNNI_PRIMITIVES_H

#include "kernel/avx512/primitives.h"

TK_INLINE vi dot_bytes(vi total, vu codes, vi inputs)
{
    return (vi)_mm512_dpbusd_epi32((__m512i)total, (__m512i)codes, (__m512i)inputs);
}

TK_INLINE vi dot_words(vi total, vi a, vi b)
{
    return (vi)_mm512_dpwssd_epi32((__m512i)total, (__m512i)a, (__m512i)b);
}

/* The instruction can spread its inputs from memory, but GCC spends another on that, which costs four rows a tenth. */
TK_INLINE vi dot_bytes_at(vi total, vu codes, const int8_t *inputs)
{
#ifdef TK_ROLLED
    return dot_bytes(total, codes, vi_splat_from(inputs));
#else
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(total) : "v"(codes), "m"(*(const int8_t(*)[4])inputs));
    return total;
#endif
}

TK_INLINE vi join_halves(vi low, vi high)
{
    return (vi)_mm512_mask_blend_epi16(0xaaaaaaaa, (__m512i)low, (__m512i)((vu)high << 16));
}

TK_INLINE vi alternate_lanes(vi a, vi b, int first)
{
    return (vi)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(2 * vi_lane_numbers() + first), (__m512i)b);
}

TK_INLINE vi pick_lanes(const void *eight, vi indices)
{
    return (vi)_mm512_permutexvar_epi32((__m512i)indices, _mm512_castsi256_si512(_mm256_loadu_si256(eight)));
}

TK_INLINE void store_as_words(int16_t *to, vi a, vi b)
{
    const __m512i packed = _mm512_packs_epi32((__m512i)a, (__m512i)b);
    _mm512_storeu_si512(to, _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed));
}

#endif
