/* The exponential of a vector. */
#ifndef TK_SIMD_EXP_H
#define TK_SIMD_EXP_H

#include <math.h>

#include "base/util.h"
#include "kernel/kernels.h"

/* e^x = 2^n * e^r with |r| <= ln(2)/2, where the Taylor series to r^6 is good to 2e-7. A NaN stays one. */
TK_INLINE vf vf_exp(vf x)
{
    const float ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
    const vf bounded = vf_min(vf_splat(88), vf_max(vf_splat(TK_SMALLEST_EXPONENT), x));
    const vi n = vi_round(bounded * (float)M_LOG2E);
    const vf r = vf_fma(vf_from(n), vf_splat(-ln2_low), vf_fma(vf_from(n), vf_splat(-ln2_high), bounded));
    static const float terms[] = {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 1 / 2.0F, 1, 1};
    vf series = vf_splat(1 / 720.0F);
    UNROLL
    for (size_t i = 0; i < TK_COUNT(terms); i++) series = vf_fma(series, r, vf_splat(terms[i]));
    return vf_select(x < TK_SMALLEST_EXPONENT, vf_splat(0), series * (vf)(((vu)n + 127) << 23));
}

#endif
