/* Where weights, activations and KV pages come from when an accelerator shares them, or keeps copies. A NULL mapper
 * is tk_map(). A mapper lives as long as its device or any of its blocks, and is not used while its model's pass runs.
 */
#ifndef TK_MAPPER_H
#define TK_MAPPER_H

#include "base/memory.h"

typedef struct tk_mapper tk_mapper;

struct tk_mapper {
    size_t largest_bytes; /* a larger block cannot be shared */

    /* Zeroed and 64-byte aligned. A constant block does not change once the devices are prepared. */
    void *(*map)(tk_mapper *mapper, size_t size_bytes, bool is_constant);
    /* A block that a hung device may still write is never reused. */
    void (*unmap)(tk_mapper *mapper, void *memory, size_t size_bytes);
    /* A KV page's tokens from `first_token` on are about to change, so a copy of them no longer holds. */
    void (*outdate)(tk_mapper *mapper, const void *page, int first_token);
};

static inline void *tk_mapper_map(tk_mapper *mapper, size_t size_bytes, bool is_constant)
{
    return mapper ? mapper->map(mapper, size_bytes, is_constant) : tk_map(size_bytes, true);
}

static inline void tk_mapper_unmap(tk_mapper *mapper, void *memory, size_t size_bytes)
{
    if (mapper && memory)
        mapper->unmap(mapper, memory, size_bytes);
    else
        tk_unmap(memory, size_bytes);
}

#endif
