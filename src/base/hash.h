/* Hashing at the speed of memory, for whole models. */
#ifndef TK_HASH_H
#define TK_HASH_H

#include <stddef.h>
#include <stdint.h>

/* The value of XXH3_64bits_withSeed(). On x86-64 the library is built for SSE2, which takes twice as long. */
uint64_t tk_hash_bulk(const void *data, size_t size_bytes, uint64_t seed);

/* The same, for a CPU with AVX2 only. */
uint64_t tk_hash_bulk_avx2(const void *data, size_t size_bytes, uint64_t seed);

#endif
