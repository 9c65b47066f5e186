/* The kernels for NEON with the 8-bit matrix extension. Its instruction multiplies two tokens by two columns over 8
 * inputs, so floats and single tokens are left to the dot-product table. */
#include "kernel/kernels.h"
#include "kernel/neon/dot_product.h"
#include "kernel/neon/half_attention.h"
#include "kernel/neon/products.h"

extern const tk_kernels tk_kernels_neon_dotprod;

/* sums[i] holds columns 2i and 2i + 1 of the first token, then those of the second. */
enum { SPREADS = 2 };

TK_INLINE vi join_halves(vi a, vi b, int i)
{
    return (vi)(i ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));
}

TK_INLINE void arrange_codes(vu codes[2])
{
    const vu first = codes[0], second = codes[1];
    codes[0] = vzip1q_u32(first, second);
    codes[1] = vzip2q_u32(first, second);
}

/* Eight inputs of both tokens, times columns 2i and 2i + 1 of two vectors. */
#define MATRICES(inputs, eight, i, v, next_v)                                  \
    "ldp q30, q31, [%[codes], " #eight " * 128 + " #i " * 64 + " #v " * 16]\n" \
    "smmla %[s" #v #i "].4s, %[" #inputs "].16b, v30.16b\n"                    \
    "smmla %[s" #next_v #i "].4s, %[" #inputs "].16b, v31.16b\n"
#define COLUMNS(inputs, eight, i) MATRICES(inputs, eight, i, 0, 1) MATRICES(inputs, eight, i, 2, 3)

TK_INLINE void multiply_pair(pair_sums sums, const uint8_t **codes, int8x16_t a, int8x16_t b)
{
    PAIR_ASSEMBLY(COLUMNS(a, 0, 0) COLUMNS(a, 0, 1) COLUMNS(b, 1, 0) COLUMNS(b, 1, 1), sums, *codes,
                  join_halves((vi)a, (vi)b, 0), join_halves((vi)a, (vi)b, 1));
}

TK_INLINE vi spread(vi columns, int i)
{
    return join_halves(columns, columns, i);
}

TK_INLINE vi of_token(vi first, vi second, int token)
{
    return join_halves(first, second, token);
}

#include "kernel/neon/token_pairs.h"

TK_INLINE void matmul_float(tk_type type, const tk_matmul *job)
{
    tk_kernels_neon_dotprod.matmul[type](job);
}

TK_INLINE void matmul_quantized(tk_type type, const tk_matmul *job)
{
    if (job->m == 1)
        tk_kernels_neon_dotprod.matmul[type](job);
    else
        multiply_tokens(type, job);
}

#define ATTEND_IN_HALVES tk_attend_in_halves_neon
#define OWN_MATMULS
#define TABLE tk_kernels_neon_i8mm
#define TABLE_NAME "neon-i8mm"
#include "kernel/simd/all.h"
