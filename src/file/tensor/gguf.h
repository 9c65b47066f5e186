/* The header of one GGUF file (versions 2 and 3): metadata and the tensor table. */
#ifndef TK_GGUF_H
#define TK_GGUF_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "file/tensor/tensor.h"

typedef struct tk_gguf tk_gguf;
typedef struct tk_gguf_value tk_gguf_value; /* a scalar or an array; lives as long as its tk_gguf */

typedef struct {
    const char *data; /* not NUL-terminated */
    size_t size;
} tk_gguf_string;

/* Parses the first `size_bytes` of a file, copying what it keeps. If they end inside the header, it fails with
 * *needs_more set. The tensors have no file yet: `fd` is -1, and nothing says that the file reaches their end. */
tk_status tk_gguf_parse(const void *data, size_t size_bytes, tk_gguf **out, bool *needs_more, tk_error *err);

/* The same for an open file of `size_bytes`, of which it reads little more than the header. */
tk_status tk_gguf_read(int fd, uint64_t size_bytes, tk_gguf **out, tk_error *err);
void tk_gguf_destroy(tk_gguf *gguf);

size_t tk_gguf_tensor_count(const tk_gguf *gguf);
const tk_tensor *tk_gguf_tensor(const tk_gguf *gguf, size_t index);

/* NULL if the key is absent. */
const tk_gguf_value *tk_gguf_find(const tk_gguf *gguf, const char *key);
bool tk_gguf_is_array(const tk_gguf_value *value);
size_t tk_gguf_length(const tk_gguf_value *value); /* 1 for a scalar, 0 for NULL */

/* Item `index` (0 for a scalar), in constant time. False, leaving *out alone, for NULL, an index past the end or
 * another kind of value. Integers of any width and booleans read as int; those and floats read as number. */
bool tk_gguf_int(const tk_gguf_value *value, size_t index, int64_t *out);
bool tk_gguf_number(const tk_gguf_value *value, size_t index, double *out);
bool tk_gguf_text(const tk_gguf_value *value, size_t index, tk_gguf_string *out);

#endif
