/* An open-addressed hash table over one buffer of keys. */
#include "text/schema/intern.h"

#include <string.h>

#include <xxhash.h>

#include "base/memory.h"

const void *tk_intern_key(const tk_intern *table, int32_t id, size_t *size_bytes)
{
    const size_t begin = id ? table->ends[id - 1] : 0;
    if (size_bytes) *size_bytes = table->ends[id] - begin;
    return table->keys.data + begin;
}

static int32_t *find_slot(const tk_intern *table, const void *key, size_t size)
{
    for (size_t at = XXH3_64bits(key, size);; at++) {
        int32_t *slot = &table->slots[at & (table->n_slots - 1)];
        if (!*slot) return slot;
        size_t other_size;
        const void *other = tk_intern_key(table, *slot - 1, &other_size);
        if (other_size == size && (size == 0 || memcmp(other, key, size) == 0)) return slot;
    }
}

static bool grow(tk_intern *table)
{
    const size_t n_slots = table->n_slots ? 2 * table->n_slots : 64;
    int32_t *slots = tk_calloc(n_slots, sizeof *slots);
    if (!slots) return false;
    tk_free(table->slots);
    table->slots = slots;
    table->n_slots = n_slots;
    for (int32_t id = 0; id < table->count; id++) {
        size_t size;
        const void *key = tk_intern_key(table, id, &size);
        *find_slot(table, key, size) = id + 1;
    }
    return true;
}

int32_t tk_intern_add(tk_intern *table, const void *key, size_t size_bytes)
{
    if (2 * (size_t)table->count >= table->n_slots && !grow(table)) return -1;
    int32_t *slot = find_slot(table, key, size_bytes);
    if (*slot) return *slot - 1;
    if (!tk_reserve(&table->ends, &table->ends_capacity, (size_t)table->count + 1, sizeof *table->ends)) return -1;
    tk_buffer_append(&table->keys, key, size_bytes);
    if (table->keys.failed) return -1;
    table->ends[table->count] = table->keys.size;
    *slot = ++table->count;
    return *slot - 1;
}

void tk_intern_free(tk_intern *table)
{
    tk_buffer_free(&table->keys);
    tk_free(table->ends);
    tk_free(table->slots);
    *table = (tk_intern){0};
}
