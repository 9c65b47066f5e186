/* The kernels for NEON without a dot product, as on the RK3576's Cortex-A72 and A53.
 *
 * Bytes are multiplied into 16 bits, where two products fit, and those are added in pairs into 32 bits. */
#include "kernel/neon/matmul_float.h"

TK_INLINE int8x16_t repeat_quad(int8x16_t inputs, int quad)
{
    return (int8x16_t)vi_splat(((vi)inputs)[quad]);
}

/* For the vector's first two columns or its last two. An input is never -128, so nothing overflows. */
TK_INLINE int16x8_t products_of_two(int half, vu codes, vu next_codes, int8x16_t inputs, int quad)
{
    const int8x16_t a = (int8x16_t)codes, b = (int8x16_t)next_codes;
    const int8x16_t x = repeat_quad(inputs, quad), y = repeat_quad(inputs, quad + 1);
    return half ? vmlal_high_s8(vmull_high_s8(a, x), b, y)
                : vmlal_s8(vmull_s8(vget_low_s8(a), vget_low_s8(x)), vget_low_s8(b), vget_low_s8(y));
}

TK_INLINE vi dot_add_two(vi sum, vu codes, vu next_codes, int8x16_t inputs, int quad)
{
    return sum + vpaddq_s32(vpaddlq_s16(products_of_two(0, codes, next_codes, inputs, quad)),
                            vpaddlq_s16(products_of_two(1, codes, next_codes, inputs, quad)));
}

/* The codes are minimums, of at most 6 bits. */
TK_INLINE vu dot_add_two_unsigned(vu sum, vu codes, vu next_codes, uint8x16_t inputs)
{
    const uint8x16_t a = (uint8x16_t)codes, b = (uint8x16_t)next_codes;
    const uint8x16_t x = (uint8x16_t)repeat_quad((int8x16_t)inputs, 0),
                     y = (uint8x16_t)repeat_quad((int8x16_t)inputs, 1);
    const uint16x8_t low = vmlal_u8(vmull_u8(vget_low_u8(a), vget_low_u8(x)), vget_low_u8(b), vget_low_u8(y));
    return sum + vpaddq_u32(vpaddlq_u16(low), vpaddlq_u16(vmlal_high_u8(vmull_high_u8(a, x), b, y)));
}

#include "kernel/neon/products.h"

TK_INLINE vi add_four_quads(vi sum, const vu codes[4], int8x16_t inputs)
{
    vi halves[2];
    UNROLL
    for (int half = 0; half < 2; half++)
        halves[half] = vpadalq_s16(vpaddlq_s16(products_of_two(half, codes[0], codes[1], inputs, 0)),
                                   products_of_two(half, codes[2], codes[3], inputs, 2));
    return sum + vpaddq_s32(halves[0], halves[1]);
}

TK_INLINE void multiply_pair(pair_sums sums, const uint8_t **codes, int8x16_t a, int8x16_t b)
{
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) {
        vu quads[4];
        UNROLL
        for (int quad = 0; quad < 4; quad++) quads[quad] = vu_load(*codes + (quad * PANEL_VECTORS + v) * sizeof(vu));
        sums[v][0] = add_four_quads(sums[v][0], quads, a);
        sums[v][1] = add_four_quads(sums[v][1], quads, b);
        PIN(sums[v][0]);
        PIN(sums[v][1]);
    }
    *codes += 4 * sizeof(vu) * PANEL_VECTORS;
}

#include "kernel/neon/by_token.h"

#define OWN_MATMULS
#define TABLE tk_kernels_neon
#define TABLE_NAME "neon"
#include "kernel/simd/all.h"
