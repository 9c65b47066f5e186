/* A vector as JSON has it. Jansson would take 17 digits and an allocation for each number. */
#ifndef TK_VECTOR_TEXT_H
#define TK_VECTOR_TEXT_H

#include "base/buffer.h"

/* A list of numbers that read back as the same floats, which must be finite. */
void tk_vector_append_list(tk_buffer *out, const float *vector, int width);

/* A string: the floats' little-endian bytes in base64. */
void tk_vector_append_base64(tk_buffer *out, const float *vector, int width);

#endif
