/* Finds out which kernel tables the CPU can run. */
#include "kernel/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <pthread.h>

#include "base/util.h"
#include "kernel/avx512/zen.h"

extern const tk_kernels tk_kernels_avx2, tk_kernels_avx_vnni, tk_kernels_avx512, tk_kernels_avx512_vnni;

/* Clang's __builtin_cpu_supports() knows it only from version 18. */
static bool has_avx_vnni(void)
{
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVXVNNI;
}

static tk_kernels avx512_zen;

static void make_avx512_zen(void)
{
    avx512_zen = tk_zen_kernels();
}

const tk_kernels *tk_kernels_available(int index)
{
    /* Every CPU with AVX2 and FMA also converts half floats. */
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (vnni) pthread_once(&once, make_avx512_zen);
    /* Intel's cores add on the same two ports that multiply, so Winograd's additions would only slow them. */
    const bool is_zen = __builtin_cpu_is("amd");
    const tk_kernels *const tables[] = {
        &tk_kernels_ref,
        avx2 ? &tk_kernels_avx2 : NULL,
        avx512 ? &tk_kernels_avx512 : NULL,
        avx2 && has_avx_vnni() ? &tk_kernels_avx_vnni : NULL,
        vnni && !is_zen ? &avx512_zen : NULL,
        vnni ? &tk_kernels_avx512_vnni : NULL,
        vnni && is_zen ? &avx512_zen : NULL,
    };
    for (size_t i = 0; i < TK_COUNT(tables); i++)
        if (tables[i] && index-- == 0) return tables[i];
    return NULL;
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

extern const tk_kernels tk_kernels_neon, tk_kernels_neon_dotprod, tk_kernels_neon_i8mm;

const tk_kernels *tk_kernels_available(int index)
{
    /* Arm's cores gained dot products and half-precision arithmetic together, with the Cortex-A55 and A75. */
    const bool dotprod = getauxval(AT_HWCAP) & HWCAP_ASIMDDP && getauxval(AT_HWCAP) & HWCAP_ASIMDHP;
    switch (index) {
    case 0: return &tk_kernels_ref;
    case 1: return &tk_kernels_neon;
    case 2: return dotprod ? &tk_kernels_neon_dotprod : NULL;
    case 3: return dotprod && getauxval(AT_HWCAP2) & HWCAP2_I8MM ? &tk_kernels_neon_i8mm : NULL;
    default: return NULL;
    }
}

#else
const tk_kernels *tk_kernels_available(int index)
{
    return index == 0 ? &tk_kernels_ref : NULL;
}
#endif
