/* Turns a stream of bytes into valid UTF-8, however it is cut into parts. */
#ifndef TK_UTF8_H
#define TK_UTF8_H

#include <stddef.h>

#include "base/buffer.h"

/* Start from {0}. */
typedef struct {
    unsigned char held[4]; /* the start of a character that may yet be completed */
    unsigned char n_held;
} tk_utf8_stream;

/* Appends only whole, valid characters. Broken bytes become U+FFFD, one for each longest run that began like a
 * character, as with Python's errors="replace". */
void tk_utf8_feed(tk_utf8_stream *stream, const char *bytes, size_t size, tk_buffer *out);

/* Appends U+FFFD if the stream ended inside a character, and leaves it ready for reuse. */
void tk_utf8_finish(tk_utf8_stream *stream, tk_buffer *out);

/* The length of the valid character that starts `bytes`, or 0 if none does. */
size_t tk_utf8_char_size(const char *bytes, size_t size);

/* The size of the longest start of `bytes` that is valid. */
size_t tk_utf8_valid_bytes(const char *bytes, size_t size);

#endif
