/* The primitives that AVX2 and AVX-512 spell alike. The including file defines X86(operation), x86_int, x86_float, and
 * the low and high 128 bits that reductions end in. */
#ifndef TK_SIMD_X86_H
#define TK_SIMD_X86_H

enum { SIGNED_CODES = false };

TK_INLINE vf vf_fma(vf a, vf b, vf c)
{
    return (vf)X86(fmadd_ps)((x86_float)a, (x86_float)b, (x86_float)c);
}

/* Both give `b` if it is a NaN. */
TK_INLINE vf vf_max(vf a, vf b)
{
    return (vf)X86(max_ps)((x86_float)a, (x86_float)b);
}

TK_INLINE vf vf_min(vf a, vf b)
{
    return (vf)X86(min_ps)((x86_float)a, (x86_float)b);
}

TK_INLINE vi vi_max(vi a, vi b)
{
    return (vi)X86(max_epi32)((x86_int)a, (x86_int)b);
}

TK_INLINE vw vw_max(vw a, vw b)
{
    return (vw)X86(max_epu16)((x86_int)a, (x86_int)b);
}

TK_INLINE vf vf_swap_pairs(vf x)
{
    return (vf)X86(shuffle_ps)((x86_float)x, (x86_float)x, 0xb1);
}

/* Combines the four lanes of a 128-bit vector into each of them. */
#define ACROSS_FOUR(combine, shuffle, four)          \
    do {                                             \
        (four) = combine(four, shuffle(four, 0x4e)); \
        (four) = combine(four, shuffle(four, 0xb1)); \
    } while (0)

TK_INLINE float vf_sum(vf x)
{
    __m128 four = TO_FOUR_FLOATS(add_ps, x);
    ACROSS_FOUR(_mm_add_ps, _mm_permute_ps, four);
    return _mm_cvtss_f32(four);
}

TK_INLINE float vf_largest(vf x)
{
    __m128 four = TO_FOUR_FLOATS(max_ps, x);
    ACROSS_FOUR(_mm_max_ps, _mm_permute_ps, four);
    return _mm_cvtss_f32(four);
}

TK_INLINE int32_t vi_sum(vi x)
{
    __m128i four = TO_FOUR_INTEGERS(add_epi32, x);
    ACROSS_FOUR(_mm_add_epi32, _mm_shuffle_epi32, four);
    return _mm_cvtsi128_si32(four);
}

TK_INLINE int32_t vi_largest(vi x)
{
    __m128i four = TO_FOUR_INTEGERS(max_epi32, x);
    ACROSS_FOUR(_mm_max_epi32, _mm_shuffle_epi32, four);
    return _mm_cvtsi128_si32(four);
}

TK_INLINE vu byte_field(vu word, int from, int to, int count)
{
    return (from > to ? word >> (from - to) : word << (to - from)) & (((1U << count) - 1) << to) * 0x01010101U;
}

TK_INLINE vu byte_lookup(const int8_t table[16], vu indices)
{
    return (vu)X86(shuffle_epi8)(repeat_128(_mm_loadu_si128((const __m128i *)table)), (x86_int)indices);
}

/* Two signed bytes of each word, widened into its two halves. */
TK_INLINE vi widen_bytes(vu word, int low, int high)
{
    const vu picks = ((vu)vi_lane_numbers() & 3) * 0x04000400 + (uint32_t)(0x00800080 | low << 8 | high << 24);
    return (vi)((vs)X86(shuffle_epi8)((x86_int)word, (x86_int)picks) >> 8);
}

TK_INLINE vi byte_pair(vu word, int pair)
{
    return widen_bytes(word, 2 * pair, 2 * pair + 1);
}

TK_INLINE vi dot_halves(vi a, vi b)
{
    return (vi)X86(madd_epi16)((x86_int)a, (x86_int)b);
}

TK_INLINE vi dot_pair(vi total, vi pair, const int16_t *sums)
{
    return total + dot_halves(pair, vi_splat_from(sums));
}

#endif
