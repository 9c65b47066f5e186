/* The header of one safetensors file: its length in eight bytes, then a JSON object of tensors. */
#ifndef TK_SAFETENSORS_H
#define TK_SAFETENSORS_H

#include "file/regular_file.h"
#include "file/tensor/tensor_table.h"

#define TK_SAFETENSORS_MAX_HEADER_BYTES 100000000 /* the format's own limit */

/* Adds the file's tensors to `table`. They borrow the input's path and descriptor. Extents are left to the caller. */
tk_status tk_safetensors_read(const tk_regular_file *input, tk_tensor_table *table, tk_error *err);

#endif
