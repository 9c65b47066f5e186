/* Flushing the CPU's caches from user space, for a device that does not see them. */
#ifndef TK_CACHE_FLUSH_H
#define TK_CACHE_FLUSH_H

#include <stddef.h>

/* Writes back and drops every cache line of the range, on all cores. It follows the CPU's writes, and precedes its
 * reads of what a device wrote. On x86 it needs CLFLUSHOPT, which every Ryzen has. */
void tk_cache_flush(const void *start, size_t size_bytes);

/* A stand-in for a device cannot see an instruction, so it supplies a function to call in place of that one. */
typedef void tk_cache_flusher(const void *start, size_t size_bytes);

#endif
