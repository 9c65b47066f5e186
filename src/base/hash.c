#include "base/hash.h"

#include <xxhash.h>

uint64_t tk_hash_bulk(const void *data, size_t size_bytes, uint64_t seed)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return tk_hash_bulk_avx2(data, size_bytes, seed);
#endif
    return XXH3_64bits_withSeed(data, size_bytes, seed);
}
