/* A KV head's page in Q8_0: bytes where attention.h's page has halves, and an F16 scale for each 32 dimensions of each
 * key and value. Attention in floats expands one page at a time to F16. */
#ifndef TK_Q8_PAGE_H
#define TK_Q8_PAGE_H

#include "kernel/attention.h"

TK_INLINE size_t tk_q8_page_bytes(int head_dim)
{
    return tk_head_page_bytes(head_dim) / 2 +
           2 * (size_t)TK_CEIL_DIV(head_dim, TK_GROUP) * TK_PAGE_TOKENS * sizeof(uint16_t);
}

/* The page holds the keys' codes, the values' codes, then the keys' and the values' scales, each by group and token. */
TK_INLINE size_t tk_q8_values_at(int head_dim)
{
    return (size_t)head_dim * TK_PAGE_TOKENS;
}

TK_INLINE size_t tk_q8_scale_at(int head_dim, bool of_value, int dimension, int token)
{
    const int group = of_value * TK_CEIL_DIV(head_dim, TK_GROUP) + dimension / TK_GROUP;
    return tk_head_page_bytes(head_dim) / 2 + ((size_t)group * TK_PAGE_TOKENS + token) * sizeof(uint16_t);
}

void tk_q8_page_write(uint8_t *page, int head_dim, int token, const float *key, const float *value);

/* Reads only the first `n_tokens`, since a later micro-batch may be writing the others. `out` is an F16 page. */
void tk_q8_page_expand(const tk_kernels *kernels, const uint8_t *page, int head_dim, int n_tokens, uint8_t *out);

#endif
