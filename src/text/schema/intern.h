/* Numbers distinct byte strings from 0, in the order they are first seen. */
#ifndef TK_SCHEMA_INTERN_H
#define TK_SCHEMA_INTERN_H

#include <stdint.h>

#include "base/buffer.h"

/* Start from {0}. */
typedef struct {
    tk_buffer keys; /* end to end, so keys that are arrays of one type stay aligned */
    size_t *ends, ends_capacity;
    int32_t *slots; /* ids plus one; zero is free */
    size_t n_slots;
    int32_t count;
} tk_intern;

/* The key's id, which is the old `count` if it is new; -1 if memory ran out. */
int32_t tk_intern_add(tk_intern *table, const void *key, size_t size_bytes);

/* Lasts until the next addition. `size_bytes` may be NULL. */
const void *tk_intern_key(const tk_intern *table, int32_t id, size_t *size_bytes);

static inline size_t tk_intern_bytes(const tk_intern *table)
{
    return table->keys.size + (size_t)table->count * sizeof *table->ends + table->n_slots * sizeof *table->slots;
}

void tk_intern_free(tk_intern *table); /* leaves it empty and usable */

#endif
