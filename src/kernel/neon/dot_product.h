/* The products that products.h needs, with the dot-product instructions. */
#ifndef TK_NEON_DOT_PRODUCT_H
#define TK_NEON_DOT_PRODUCT_H

#include "kernel/neon/primitives.h"

TK_INLINE vi dot_add(vi sum, vu codes, int8x16_t inputs, int quad)
{
    switch (quad) {
    case 0: return vdotq_laneq_s32(sum, (int8x16_t)codes, inputs, 0);
    case 1: return vdotq_laneq_s32(sum, (int8x16_t)codes, inputs, 1);
    case 2: return vdotq_laneq_s32(sum, (int8x16_t)codes, inputs, 2);
    default: return vdotq_laneq_s32(sum, (int8x16_t)codes, inputs, 3);
    }
}

TK_INLINE vi dot_add_two(vi sum, vu codes, vu next_codes, int8x16_t inputs, int quad)
{
    return dot_add(dot_add(sum, codes, inputs, quad), next_codes, inputs, quad + 1);
}

TK_INLINE vu dot_add_two_unsigned(vu sum, vu codes, vu next_codes, uint8x16_t inputs)
{
    return vdotq_laneq_u32(vdotq_laneq_u32(sum, (uint8x16_t)codes, inputs, 0), (uint8x16_t)next_codes, inputs, 1);
}

#endif
