/* xxHash compiled again. On x86-64 the build gives this file AVX2, which xxHash then uses by itself. */
#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t tk_hash_bulk_avx2(const void *data, size_t size_bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size_bytes, seed);
}
