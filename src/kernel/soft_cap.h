/* Soft-capping, which keeps scores and logits within a bound: x becomes cap * tanh(x / cap). */
#ifndef TK_SOFT_CAP_H
#define TK_SOFT_CAP_H

#include "base/util.h"
#include "kernel/kernels.h"

/* tanh(x) is 2 * sigmoid(2x) - 1, and the tables have a fast sigmoid. */
static inline void tk_soft_cap(const tk_kernels *kernels, float *x, int n, float cap)
{
    float spans[TK_PAGE_TOKENS];
    for (int i = 0; i < TK_PAGE_TOKENS; i++) spans[i] = 2 * cap;
    for (; n > 0; x += TK_PAGE_TOKENS, n -= TK_PAGE_TOKENS) {
        const int count = TK_MIN(n, TK_PAGE_TOKENS);
        kernels->blend(x, x, 2 / cap, spans, 0, count);
        kernels->sigmoid_gate(x, spans, x, count);
        kernels->blend(x, x, 1, spans, -0.5F, count);
    }
}

#endif
