/* Allocation. Every function returns NULL on failure or overflow, and a size of zero is not a failure. */
#ifndef TK_MEMORY_H
#define TK_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Released with tk_free(), which accepts NULL. */
void *tk_malloc(size_t size_bytes);
void *tk_calloc(size_t count, size_t item_bytes);
void *tk_realloc(void *old, size_t count, size_t item_bytes);
char *tk_strdup(const char *text);
char *tk_strndup(const char *text, size_t size_bytes); /* copies exactly that many bytes, then a NUL */
char *tk_format(const char *format, ...) TK_PRINTF(1);
void tk_free(void *memory);

/* Grows the array whose pointer is at `array_address` to hold `count` items, geometrically. On failure it returns
 * false and changes nothing. */
bool tk_reserve(void *array_address, size_t *capacity, size_t count, size_t item_bytes);

/* Zeroed, page-aligned address space that takes physical memory only where it is touched. `huge` asks for huge
 * pages, for regions that will be filled. Released with tk_unmap() and the same size. */
void *tk_map(size_t size_bytes, bool huge);
void tk_unmap(void *memory, size_t size_bytes);

/* Gives the system the memory behind a part of a mapping, which stays usable. Its content is then undefined. */
void tk_discard(void *memory, size_t size_bytes);

#endif
