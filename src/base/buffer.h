/* A growing byte string. Start from {0}. */
#ifndef TK_BUFFER_H
#define TK_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct {
    char *data; /* NUL-terminated once anything has been appended */
    size_t size, capacity;
    bool failed; /* an append ran out of memory; later ones do nothing, so check once at the end */
} tk_buffer;

void tk_buffer_append(tk_buffer *buffer, const void *data, size_t size_bytes);
void tk_buffer_append_text(tk_buffer *buffer, const char *text);
void tk_buffer_printf(tk_buffer *buffer, const char *format, ...) TK_PRINTF(2);
void tk_buffer_truncate(tk_buffer *buffer, size_t size_bytes);
const char *tk_buffer_text(const tk_buffer *buffer); /* never NULL */
void tk_buffer_free(tk_buffer *buffer);              /* leaves it empty and usable */

#endif
