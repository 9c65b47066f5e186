/* Finds out which kernel tables the CPU can run. */
#include "kernel/kernels.h"

#if defined(__x86_64__)
extern const tk_kernels tk_kernels_avx2, tk_kernels_avx512, tk_kernels_avx512_vnni;

const tk_kernels *tk_kernels_available(int index)
{
    /* Every CPU with AVX2 and FMA also converts half floats. */
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    switch (index) {
    case 0: return &tk_kernels_ref;
    case 1: return avx2 ? &tk_kernels_avx2 : NULL;
    case 2: return avx512 ? &tk_kernels_avx512 : NULL;
    case 3: return avx512 && __builtin_cpu_supports("avx512vnni") ? &tk_kernels_avx512_vnni : NULL;
    default: return NULL;
    }
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

extern const tk_kernels tk_kernels_neon_dotprod, tk_kernels_neon_i8mm;

const tk_kernels *tk_kernels_available(int index)
{
    const bool dotprod = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    switch (index) {
    case 0: return &tk_kernels_ref;
    case 1: return dotprod ? &tk_kernels_neon_dotprod : NULL;
    case 2: return dotprod && getauxval(AT_HWCAP2) & HWCAP2_I8MM ? &tk_kernels_neon_i8mm : NULL;
    default: return NULL;
    }
}

#else
const tk_kernels *tk_kernels_available(int index)
{
    return index == 0 ? &tk_kernels_ref : NULL;
}
#endif
