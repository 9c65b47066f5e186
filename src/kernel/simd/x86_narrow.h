/* Byte products on x86 without VNNI: pairs are summed in 16 bits for as long as they fit, and one multiply then
 * widens them, adds the pairs and applies the sub-block's scale. */
#ifndef TK_SIMD_X86_NARROW_H
#define TK_SIMD_X86_NARROW_H

TK_INLINE vi dot_start(vu codes, const int8_t *group, int quad)
{
    return (vi)X86(maddubs_epi16)((x86_int)codes, (x86_int)vi_splat_from(group + 4 * quad));
}

/* Given intrinsics, GCC adds into the product's register and moves the sum back: a sixth of AVX2's inner loop. */
TK_INLINE vi dot_add(vi part, vu codes, const int8_t *group, int quad)
{
#ifdef TK_ROLLED
    return (vi)X86(add_epi16)((x86_int)part, (x86_int)dot_start(codes, group, quad));
#else
    vi product;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+" VECTOR_REGISTER(part), "=&" VECTOR_REGISTER(product)
            : VECTOR_REGISTER(codes), VECTOR_REGISTER(vi_splat_from(group + 4 * quad)));
    return part;
#endif
}

TK_INLINE vi multiplier(vu word, int byte)
{
    return widen_bytes(word, byte, byte);
}

TK_INLINE vi fold_scaled(vi total, vi part, vi scale)
{
    return total + dot_halves(part, scale);
}

TK_INLINE vi fold(vi total, vi part)
{
    return fold_scaled(total, part, vi_splat(0x00010001));
}

#endif
