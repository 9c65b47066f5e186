#include "support/gguf_writer.h"

#include <string.h>

void gguf_begin(tk_buffer *file, uint64_t tensor_count, uint64_t key_count)
{
    tk_buffer_truncate(file, 0);
    tk_buffer_append_text(file, "GGUF");
    gguf_put(file, 3, 4);
    gguf_put(file, tensor_count, 8);
    gguf_put(file, key_count, 8);
}

void gguf_put(tk_buffer *file, uint64_t value, size_t size_bytes)
{
    tk_buffer_append(file, &value, size_bytes);
}

void gguf_put_string(tk_buffer *file, const char *text)
{
    gguf_put(file, strlen(text), 8);
    tk_buffer_append_text(file, text);
}

void gguf_put_key(tk_buffer *file, const char *key, int kind)
{
    gguf_put_string(file, key);
    gguf_put(file, (uint64_t)kind, 4);
}

void gguf_put_u32_key(tk_buffer *file, const char *key, uint32_t value)
{
    gguf_put_key(file, key, GGUF_U32);
    gguf_put(file, value, 4);
}

void gguf_put_array_key(tk_buffer *file, const char *key, int item_kind, uint64_t length)
{
    gguf_put_key(file, key, GGUF_ARRAY);
    gguf_put(file, (uint64_t)item_kind, 4);
    gguf_put(file, length, 8);
}

void gguf_put_matrix(tk_buffer *file, const char *name, uint64_t inputs, uint64_t rows, uint32_t type, uint64_t offset)
{
    gguf_put_string(file, name);
    gguf_put(file, 2, 4);
    gguf_put(file, inputs, 8);
    gguf_put(file, rows, 8);
    gguf_put(file, type, 4);
    gguf_put(file, offset, 8);
}

void gguf_put_data(tk_buffer *file, char byte, size_t size_bytes)
{
    while (file->size % 32) gguf_put(file, 0, 1);
    for (size_t i = 0; i < size_bytes; i++) tk_buffer_append(file, &byte, 1);
}
