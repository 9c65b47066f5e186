/* The arithmetic. Each layout is walked in the order in which Rockchip's header lists its elements. */
#include <stddef.h>

#include "internal.h"

/* Sanitizers would make these loops twenty times slower, and library.c has checked the sizes. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined", "thread")))

/* (K / 16, M, 16) */
UNCHECKED void unpack_a(const int8_t *native, int m, int k, int16_t *rows)
{
    for (int k0 = 0; k0 < k; k0 += 16)
        for (int token = 0; token < m; token++)
            for (int i = 0; i < 16; i++) rows[(size_t)token * k + k0 + i] = (int16_t)*native++;
}

/* (N / 32, K / 32, 32, 32), for each segment of K in turn */
UNCHECKED void unpack_b(const int8_t *native, int k, int n, int segment_k, int16_t *rows)
{
    for (int segment = 0; segment < k; segment += segment_k)
        for (int n0 = 0; n0 < n; n0 += 32)
            for (int k0 = segment; k0 < k && k0 < segment + segment_k; k0 += 32)
                for (int output = n0; output < n0 + 32; output++)
                    for (int i = 0; i < 32; i++) rows[(size_t)output * k + k0 + i] = (int16_t)*native++;
}

/* (N / 4, M, 4) */
UNCHECKED void multiply(const int16_t *a, const int16_t *b, int m, int k, int n, int32_t *native)
{
    for (const int16_t *four = b; four < b + (size_t)n * k; four += 4 * (size_t)k)
        for (const int16_t *token = a; token < a + (size_t)m * k; token += k) {
            int32_t first = 0, second = 0, third = 0, fourth = 0;
            for (ptrdiff_t i = 0; i < k; i++) {
                first += token[i] * four[i];
                second += token[i] * four[k + i];
                third += token[i] * four[2 * (ptrdiff_t)k + i];
                fourth += token[i] * four[3 * (ptrdiff_t)k + i];
            }
            *native++ = first;
            *native++ = second;
            *native++ = third;
            *native++ = fourth;
        }
}
