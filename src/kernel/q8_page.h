/* A KV head's page in Q8_0: bytes where attention.h's page has halves, and an F16 scale for each 32 dimensions of each
 * key and value. Attention expands one page at a time, so both kinds go through the same arithmetic. */
#ifndef TK_Q8_PAGE_H
#define TK_Q8_PAGE_H

#include "kernel/attention.h"

TK_INLINE size_t tk_q8_page_bytes(int head_dim)
{
    return tk_head_page_bytes(head_dim) / 2 +
           2 * (size_t)TK_CEIL_DIV(head_dim, TK_GROUP) * TK_PAGE_TOKENS * sizeof(uint16_t);
}

void tk_q8_page_write(uint8_t *page, int head_dim, int token, const float *key, const float *value);

/* Reads only the first `n_tokens`, since a later micro-batch may be writing the others. `out` is an F16 page. */
void tk_q8_page_expand(const tk_kernels *kernels, const uint8_t *page, int head_dim, int n_tokens, uint8_t *out);

#endif
