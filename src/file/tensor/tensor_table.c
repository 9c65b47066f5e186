#include "file/tensor/tensor_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"

tk_status tk_tensor_set_shape(tk_tensor *tensor, const uint64_t *dims, int n_dims, uint64_t *values, tk_error *err)
{
    /* An empty dimension counts as 1 in `span`, or it would excuse any size in the others. */
    uint64_t span = 1;
    *values = 1;
    tensor->n_dims = n_dims;
    for (int i = 0; i < TK_MAX_DIMS; i++) {
        const uint64_t dim = i < n_dims ? dims[i] : 1;
        if (dim > TK_MAX_EXTENT / span)
            return tk_fail(err, TK_LIMIT, "a dimension of %" PRIu64 " takes it over the limit of 2^48 values", dim);
        span *= TK_MAX(dim, 1);
        *values *= dim;
        tensor->dims[i] = (int64_t)dim;
    }
    return TK_OK;
}

tk_status tk_tensor_table_add(tk_tensor_table *table, const tk_tensor *tensor, tk_error *err)
{
    if (table->count == TK_MAX_TENSORS) return tk_fail(err, TK_LIMIT, "over the limit of %d tensors", TK_MAX_TENSORS);
    const size_t name_bytes = strlen(tensor->name) + 1, type_bytes = strlen(tensor->type_name) + 1;
    char *names = tk_malloc(name_bytes + type_bytes);
    if (!names || !tk_reserve(&table->tensors, &table->capacity, table->count + 1, sizeof *table->tensors)) {
        tk_free(names);
        return tk_fail_memory(err, "listing tensors");
    }
    tk_tensor *copy = &table->tensors[table->count++];
    *copy = *tensor;
    copy->name = memcpy(names, tensor->name, name_bytes);
    copy->type_name = memcpy(names + name_bytes, tensor->type_name, type_bytes);
    return TK_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const tk_tensor *const *)a)->name, (*(const tk_tensor *const *)b)->name);
}

static int compare_extents(const void *a, const void *b)
{
    const tk_tensor *x = *(const tk_tensor *const *)a, *y = *(const tk_tensor *const *)b;
    if (x->offset != y->offset) return x->offset < y->offset ? -1 : 1;
    return (x->size_bytes > y->size_bytes) - (x->size_bytes < y->size_bytes);
}

static const tk_tensor **sort_from(const tk_tensor_table *table, size_t first,
                                   int (*compare)(const void *, const void *))
{
    const size_t count = table->count - first;
    const tk_tensor **sorted = tk_calloc(count, sizeof *sorted);
    if (!sorted) return NULL;
    for (size_t i = 0; i < count; i++) sorted[i] = &table->tensors[first + i];
    qsort(sorted, count, sizeof *sorted, compare);
    return sorted;
}

static tk_status check_sorted_extents(const tk_tensor **sorted, size_t count, uint64_t file_bytes, tk_error *err)
{
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        if (sorted[i]->offset < end)
            return tk_fail(err, TK_INVALID, "tensors %s and %s overlap", sorted[i - 1]->name, sorted[i]->name);
        end = sorted[i]->offset + sorted[i]->size_bytes;
    }
    if (end <= file_bytes) return TK_OK;
    return tk_fail(err, TK_INVALID, "the file is truncated: it has %" PRIu64 " bytes and its tensors need %" PRIu64,
                   file_bytes, end);
}

tk_status tk_tensor_table_check_extents(const tk_tensor_table *table, size_t first, uint64_t file_bytes, tk_error *err)
{
    const tk_tensor **sorted = sort_from(table, first, compare_extents);
    if (!sorted) return tk_fail_memory(err, "checking tensors");
    const tk_status status = check_sorted_extents(sorted, table->count - first, file_bytes, err);
    tk_free(sorted);
    return status;
}

tk_status tk_tensor_table_index(tk_tensor_table *table, tk_error *err)
{
    table->by_name = sort_from(table, 0, compare_names);
    if (!table->by_name) return tk_fail_memory(err, "indexing tensors");
    for (size_t i = 1; i < table->count; i++) {
        const tk_tensor *a = table->by_name[i - 1], *b = table->by_name[i];
        if (strcmp(a->name, b->name) != 0) continue;
        if (a->fd == b->fd) return tk_fail(err, TK_INVALID, "%s: tensor %s occurs twice", a->path, a->name);
        return tk_fail(err, TK_INVALID, "tensor %s occurs twice: in %s and in %s", a->name, a->path, b->path);
    }
    return TK_OK;
}

const tk_tensor *tk_tensor_table_find(const tk_tensor_table *table, const char *name)
{
    const tk_tensor *wanted = &(tk_tensor){.name = name};
    const tk_tensor **found = bsearch(&wanted, table->by_name, table->count, sizeof *found, compare_names);
    return found ? *found : NULL;
}

void tk_tensor_table_free(tk_tensor_table *table)
{
    for (size_t i = 0; i < table->count; i++) tk_free((char *)table->tensors[i].name);
    tk_free(table->tensors);
    tk_free(table->by_name);
    *table = (tk_tensor_table){0};
}
