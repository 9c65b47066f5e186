/* A list of tensors with lookup by name, and the checks that every container needs. Start from {0}. */
#ifndef TK_TENSOR_TABLE_H
#define TK_TENSOR_TABLE_H

#include "file/tensor/tensor.h"

#define TK_MAX_TENSORS (1 << 20)
#define TK_MAX_NAME_BYTES 1024
/* Bounds a tensor's values and its offset, so that sums of offsets and sizes cannot overflow. */
#define TK_MAX_EXTENT ((uint64_t)1 << 48)

typedef struct {
    tk_tensor *tensors; /* in the order added */
    size_t count, capacity;
    const tk_tensor **by_name;
} tk_tensor_table;

/* Copies the tensor, its name and its type's name. */
tk_status tk_tensor_table_add(tk_tensor_table *table, const tk_tensor *tensor, tk_error *err);

/* Checks that the tensors from `first` on do not overlap and fit in a file of that size. */
tk_status tk_tensor_table_check_extents(const tk_tensor_table *table, size_t first, uint64_t file_bytes, tk_error *err);

/* Call once, after the last add and before the first find. Refuses a name that occurs twice. */
tk_status tk_tensor_table_index(tk_tensor_table *table, tk_error *err);
const tk_tensor *tk_tensor_table_find(const tk_tensor_table *table, const char *name);
void tk_tensor_table_free(tk_tensor_table *table);

/* Sets the shape from `dims`, contiguous one first, and gives the number of values. n_dims <= TK_MAX_DIMS. */
tk_status tk_tensor_set_shape(tk_tensor *tensor, const uint64_t *dims, int n_dims, uint64_t *values, tk_error *err);

#endif
