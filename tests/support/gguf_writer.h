/* Builds GGUF files a field at a time, so that a test can get any field wrong. */
#ifndef TK_GGUF_WRITER_H
#define TK_GGUF_WRITER_H

#include <stdint.h>

#include "base/buffer.h"

/* The format's numbers for kinds of metadata value. */
enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

/* Empties `file` and starts a version 3 header. */
void gguf_begin(tk_buffer *file, uint64_t tensor_count, uint64_t key_count);
void gguf_put(tk_buffer *file, uint64_t value, size_t size_bytes);
void gguf_put_string(tk_buffer *file, const char *text);
void gguf_put_key(tk_buffer *file, const char *key, int kind);
void gguf_put_u32_key(tk_buffer *file, const char *key, uint32_t value);
void gguf_put_array_key(tk_buffer *file, const char *key, int item_kind, uint64_t length);
void gguf_put_matrix(tk_buffer *file, const char *name, uint64_t inputs, uint64_t rows, uint32_t type, uint64_t offset);

/* Pads to a multiple of 32 bytes, then appends that many copies of `byte`. */
void gguf_put_data(tk_buffer *file, char byte, size_t size_bytes);

#endif
