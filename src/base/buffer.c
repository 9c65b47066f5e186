#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

static bool make_room(tk_buffer *buffer, size_t more_bytes)
{
    if (more_bytes >= SIZE_MAX - buffer->size) buffer->failed = true;
    if (!buffer->failed)
        buffer->failed = !tk_reserve(&buffer->data, &buffer->capacity, buffer->size + more_bytes + 1, 1);
    return !buffer->failed;
}

void tk_buffer_append(tk_buffer *buffer, const void *data, size_t size_bytes)
{
    if (!make_room(buffer, size_bytes)) return;
    if (size_bytes) memcpy(buffer->data + buffer->size, data, size_bytes);
    buffer->size += size_bytes;
    buffer->data[buffer->size] = '\0';
}

void tk_buffer_append_text(tk_buffer *buffer, const char *text)
{
    tk_buffer_append(buffer, text, strlen(text));
}

void tk_buffer_printf(tk_buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (!make_room(buffer, size < 0 ? SIZE_MAX : (size_t)size)) return;
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->size, (size_t)size + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)size;
}

void tk_buffer_truncate(tk_buffer *buffer, size_t size_bytes)
{
    if (size_bytes >= buffer->size) return;
    buffer->size = size_bytes;
    buffer->data[size_bytes] = '\0';
}

const char *tk_buffer_text(const tk_buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

void tk_buffer_free(tk_buffer *buffer)
{
    tk_free(buffer->data);
    *buffer = (tk_buffer){0};
}
