/* The kernels for NEON with dot products and half-precision arithmetic, as on the RK3588's Cortex-A76. */
#include "kernel/neon/dot_product.h"
#include "kernel/neon/half_attention.h"
#include "kernel/neon/matmul_float.h"
#include "kernel/neon/products.h"

/* One quad of two vectors of columns. */
#define DOTS(quad, v, next_v)                                  \
    "ldp q30, q31, [%[codes], " #quad " * 64 + " #v " * 16]\n" \
    "sdot %[s" #v "0].4s, v30.16b, %[a].4b[" #quad "]\n"       \
    "sdot %[s" #v "1].4s, v30.16b, %[b].4b[" #quad "]\n"       \
    "sdot %[s" #next_v "0].4s, v31.16b, %[a].4b[" #quad "]\n"  \
    "sdot %[s" #next_v "1].4s, v31.16b, %[b].4b[" #quad "]\n"
#define QUAD(quad) DOTS(quad, 0, 1) DOTS(quad, 2, 3)

TK_INLINE void multiply_pair(pair_sums sums, const uint8_t **codes, int8x16_t a, int8x16_t b)
{
    PAIR_ASSEMBLY(QUAD(0) QUAD(1) QUAD(2) QUAD(3), sums, *codes, a, b);
}

#include "kernel/neon/by_token.h"

#define ATTEND_IN_HALVES tk_attend_in_halves_neon
#define OWN_MATMULS
#define TABLE tk_kernels_neon_dotprod
#define TABLE_NAME "neon-dotprod"
#include "kernel/simd/all.h"
