/* The quantised matmul of a table whose multiply_pair() gives each token a vector of sums of its own, so that nothing
 * needs reordering. */
#ifndef TK_NEON_BY_TOKEN_H
#define TK_NEON_BY_TOKEN_H

#include "kernel/neon/one_token.h"

enum { SPREADS = 1 };

TK_INLINE void arrange_codes(vu codes[2])
{
    (void)codes;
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

#endif
