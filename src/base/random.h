/* A small seeded generator (SplitMix64) that gives the same stream on every machine. */
#ifndef TK_RANDOM_H
#define TK_RANDOM_H

#include <stdint.h>

typedef struct {
    uint64_t state; /* any value is a good seed */
} tk_random;

/* Differs between calls and between processes, but is not for secrets. Thread-safe. A seed that a user may see is cut
 * to 32 bits, so that it survives any JSON reader. */
uint64_t tk_random_seed(void);

static inline uint64_t tk_random_next(tk_random *random)
{
    uint64_t z = random->state += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/* In [0, 1). */
static inline double tk_random_unit(tk_random *random)
{
    return (double)(tk_random_next(random) >> 11) * 0x1p-53;
}

/* In [low, high]. */
static inline int tk_random_int(tk_random *random, int low, int high)
{
    return (int)(low + (int64_t)(tk_random_next(random) % (uint64_t)((int64_t)high - low + 1)));
}

#endif
