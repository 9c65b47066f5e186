/* Vector types of VECTOR_BYTES, and what the compiler's own operators can do with them.
 *
 * The kernels in this folder are written once against these types. An instruction set's file adds the primitives
 * listed in simd/all.h, then includes that file. */
#ifndef TK_SIMD_VECTOR_H
#define TK_SIMD_VECTOR_H

#include <string.h>

#include "kernel/layout.h"

typedef float vf __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vw __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t vb __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES = VECTOR_BYTES / 4, VECTOR_REGISTERS = VECTOR_BYTES == 32 ? 16 : 32 };

/* Loops over a register tile must unroll for its arrays to become registers. Builds that only check results leave
 * them rolled, and compile many times faster. */
#ifdef TK_ROLLED
#define UNROLL
#define PIN(vector) (void)0
#define PIN_IN_MEMORY(vector) (void)0
#define FORGET(pointer) (void)0
#else
#define UNROLL _Pragma("GCC unroll 32")
/* Keeps a running sum where it is. Otherwise the compiler reorders the additions into a tree, which spills. */
#define PIN(vector) __asm__("" : "+" VECTOR_REGISTER(vector))
/* For one that cannot have a register, so that the compiler does not take one from what is used more. */
#define PIN_IN_MEMORY(vector) __asm__("" : "+m"(vector))
/* Makes the compiler load again what it has read through this pointer. */
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))
#endif

TK_INLINE vf vf_splat(float value)
{
    return value - (vf){0};
}

TK_INLINE vi vi_splat(int32_t value)
{
    return value + (vi){0};
}

TK_INLINE vi vi_splat_from(const void *word)
{
    int32_t value;
    memcpy(&value, word, sizeof value);
    return vi_splat(value);
}

TK_INLINE vu vu_load(const void *from)
{
    vu vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

TK_INLINE vf vf_load(const void *from)
{
    return (vf)vu_load(from);
}

TK_INLINE void vf_store(float *to, vf vector)
{
    memcpy(to, &vector, sizeof vector);
}

/* The first `count` lanes, or all if there are fewer than that. The others load as zero. */
TK_INLINE vf vf_load_some(const float *from, int count)
{
    if (__builtin_expect(count >= LANES, 1)) return vf_load(from);
    float lanes[LANES] = {0};
    memcpy(lanes, from, (size_t)count * sizeof(float));
    return vf_load(lanes);
}

TK_INLINE void vf_store_some(float *to, vf vector, int count)
{
    if (__builtin_expect(count >= LANES, 1)) {
        vf_store(to, vector);
    } else {
        float lanes[LANES];
        vf_store(lanes, vector);
        memcpy(to, lanes, (size_t)count * sizeof(float));
    }
}

TK_INLINE vf vf_from(vi integers)
{
    return __builtin_convertvector(integers, vf);
}

/* `mask` is a comparison's result. */
TK_INLINE vf vf_select(vi mask, vf if_set, vf if_clear)
{
    return (vf)((mask & (vi)if_set) | (~mask & (vi)if_clear));
}

TK_INLINE vi vi_lane_numbers(void)
{
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi)vu_load(numbers);
}

/* An address to prefetch may be past its object, so it is computed as an integer. */
TK_INLINE const uint8_t *beyond(const void *base, size_t offset)
{
    return (const uint8_t *)((uintptr_t)base + offset);
}

/* Into the second-level cache, or the first. */
TK_INLINE void prefetch(const void *base, ptrdiff_t offset)
{
    __builtin_prefetch(beyond(base, (size_t)offset), 0, 2);
}

TK_INLINE void prefetch_near(const void *base, ptrdiff_t offset)
{
    __builtin_prefetch(beyond(base, (size_t)offset), 0, 3);
}

TK_INLINE ptrdiff_t distance(const void *from, const void *to)
{
    return (ptrdiff_t)((uintptr_t)to - (uintptr_t)from);
}

#endif
