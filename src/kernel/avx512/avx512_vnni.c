/* The kernels for AVX-512 with VNNI, as on Ryzen AI. */
#include "kernel/avx512/primitives.h"

TK_INLINE vi dot_add(vi part, vu codes, const int8_t *group, int quad)
{
    return (vi)_mm512_dpbusd_epi32((__m512i)part, (__m512i)codes, (__m512i)vi_splat_from(group + 4 * quad));
}

#include "kernel/simd/wide.h"

#define TABLE tk_kernels_avx512_vnni
#define TABLE_NAME "avx512-vnni"
#include "kernel/simd/all.h"
