/* The kernels for NEON with the dot-product extension, as on the RK3588's Cortex-A76. */
#include "kernel/neon/matmul_float.h"
#include "kernel/neon/one_token.h"

/* Each vector of a pair's sums is one token's, so nothing needs reordering. */
enum { SPREADS = 1 };

TK_INLINE void arrange_codes(vu codes[2])
{
    (void)codes;
}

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

TK_INLINE vi spread(vi columns, int i)
{
    (void)i;
    return columns;
}

TK_INLINE vi of_token(vi first, vi second, int token)
{
    return token ? second : first;
}

#include "kernel/neon/token_pairs.h"

TK_INLINE void matmul_quantized(tk_type type, const tk_matmul *job)
{
    if (job->m == 1)
        multiply_token(type, job);
    else
        multiply_tokens(type, job);
}

#define OWN_MATMULS
#define TABLE tk_kernels_neon_dotprod
#define TABLE_NAME "neon-dotprod"
#include "kernel/simd/all.h"
