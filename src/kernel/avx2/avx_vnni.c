/* The kernels for AVX2 with AVX-VNNI, as on Intel's laptops since Alder Lake and on the N100. */
#include "kernel/avx2/primitives.h"

/* These two intrinsics also stand for the AVX-512 encoding of the same instructions, which the checker uses on a CPU
 * that has only that. */
TK_INLINE vi dot_bytes(vi total, vu codes, vi inputs)
{
    return (vi)_mm256_dpbusd_epi32((__m256i)total, (__m256i)codes, (__m256i)inputs);
}

TK_INLINE vi dot_words(vi total, vi a, vi b)
{
    return (vi)_mm256_dpwssd_epi32((__m256i)total, (__m256i)a, (__m256i)b);
}

TK_INLINE vi dot_bytes_at(vi total, vu codes, const int8_t *inputs)
{
    return dot_bytes(total, codes, vi_splat_from(inputs));
}

TK_INLINE vi join_halves(vi low, vi high)
{
    return (vi)_mm256_blend_epi16((__m256i)low, (__m256i)((vu)high << 16), 0xaa);
}

/* AVX2 shuffles and packs within each 128 bits, which leaves the middle two quarters of the result swapped. */
TK_INLINE __m256i swap_middle(__m256i x)
{
    return _mm256_permute4x64_epi64(x, 0xd8);
}

TK_INLINE vi alternate_lanes(vi a, vi b, int first)
{
    return (vi)swap_middle((__m256i)(first ? _mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd)
                                           : _mm256_shuffle_ps((__m256)a, (__m256)b, 0x88)));
}

TK_INLINE vi pick_lanes(const void *eight, vi indices)
{
    return (vi)_mm256_permutevar8x32_epi32(_mm256_loadu_si256(eight), (__m256i)indices);
}

TK_INLINE void store_as_words(int16_t *to, vi a, vi b)
{
    _mm256_storeu_si256((__m256i *)to, swap_middle(_mm256_packs_epi32((__m256i)a, (__m256i)b)));
}

#define TABLE tk_kernels_avx_vnni
#define TABLE_NAME "avx-vnni"
#include "kernel/vnni/all.h"
