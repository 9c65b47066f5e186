/* Hands out parts of one block of memory. Without memory it only measures, so one function can give both a layout and
 * its size. */
#ifndef TK_REGION_H
#define TK_REGION_H

#include <stddef.h>
#include <stdint.h>

#include "base/util.h"

typedef struct {
    uint8_t *memory;
    size_t used_bytes;
} tk_region;

/* Parts do not share cache lines. */
static inline void *tk_region_take(tk_region *from, size_t size_bytes)
{
    void *part = from->memory ? from->memory + from->used_bytes : NULL;
    from->used_bytes += TK_ROUND_UP(size_bytes, 128);
    return part;
}

#endif
