/* The products of an instruction set whose dot_add() sums straight into 32 bits. */
#ifndef TK_SIMD_WIDE_H
#define TK_SIMD_WIDE_H

enum { NARROW_PARTS = false };

TK_INLINE vi dot_start(vu codes, const int8_t *group, int quad)
{
    return dot_add(vi_splat(0), codes, group, quad);
}

TK_INLINE vi multiplier(vu word, int byte)
{
    return (vi)(word << (24 - 8 * byte)) >> 24;
}

TK_INLINE vi fold_scaled(vi total, vi part, vi scale)
{
    return total + part * scale;
}

TK_INLINE vi fold(vi total, vi part)
{
    return total + part;
}

#endif
