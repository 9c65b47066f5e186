#include "device/cache_flush.h"

#include <stdint.h>

enum { LINE_BYTES = 64 }; /* on every Ryzen, and on the Cortex-A cores of Rockchip's chips */

#if defined(__x86_64__)
#define FENCE "mfence"
#define FLUSH_LINE "clflushopt (%0)"
#elif defined(__aarch64__)
#define FENCE "dsb sy"
#define FLUSH_LINE "dc civac, %0"
#endif

/* Without the second fence, a later load may pass the flush and read a stale line. */
void tk_cache_flush(const void *start, size_t size_bytes)
{
#ifdef FENCE
    const uintptr_t end = (uintptr_t)start + size_bytes;
    __asm__ volatile(FENCE ::: "memory");
    for (uintptr_t line = (uintptr_t)start / LINE_BYTES * LINE_BYTES; line < end; line += LINE_BYTES)
        __asm__ volatile(FLUSH_LINE ::"r"(line) : "memory");
    __asm__ volatile(FENCE ::: "memory");
#else
    (void)start, (void)size_bytes; /* no such device exists for this architecture */
#endif
}
