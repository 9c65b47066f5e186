#include "file/tensor/safetensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/identify.h"
#include "file/json.h"

enum { LENGTH_BYTES = 8 };

typedef struct {
    const char *name;
    tk_type type;
    unsigned bits; /* 0 if unknown */
} dtype;

static dtype find_dtype(const char *name)
{
    static const dtype known[] = {
        {"F32", TK_F32, 32},           {"F16", TK_F16, 16},           {"BF16", TK_BF16, 16},
        {"I32", TK_I32, 32},           {"BOOL", TK_TYPE_OTHER, 8},    {"U8", TK_TYPE_OTHER, 8},
        {"I8", TK_TYPE_OTHER, 8},      {"U16", TK_TYPE_OTHER, 16},    {"I16", TK_TYPE_OTHER, 16},
        {"U32", TK_TYPE_OTHER, 32},    {"U64", TK_TYPE_OTHER, 64},    {"I64", TK_TYPE_OTHER, 64},
        {"F64", TK_TYPE_OTHER, 64},    {"F8_E4M3", TK_TYPE_OTHER, 8}, {"F8_E5M2", TK_TYPE_OTHER, 8},
        {"F8_E8M0", TK_TYPE_OTHER, 8},
    };
    for (size_t i = 0; i < TK_COUNT(known); i++)
        if (strcmp(known[i].name, name) == 0) return known[i];
    return (dtype){name, TK_TYPE_OTHER, 0};
}

static bool get_count(const json_t *array, size_t index, uint64_t *out)
{
    const json_t *item = json_array_get(array, index);
    *out = (uint64_t)json_integer_value(item);
    return json_is_integer(item) && json_integer_value(item) >= 0;
}

static tk_status read_shape(const json_t *shape, tk_tensor *tensor, uint64_t *values, tk_error *err)
{
    uint64_t dims[TK_MAX_DIMS];
    const size_t n_dims = json_array_size(shape);
    if (!json_is_array(shape)) return tk_fail(err, TK_INVALID, "shape is not a list");
    if (n_dims > TK_MAX_DIMS)
        return tk_fail(err, TK_LIMIT, "%zu dimensions are over the limit of %d", n_dims, TK_MAX_DIMS);
    for (size_t i = 0; i < n_dims; i++)
        if (!get_count(shape, n_dims - 1 - i, &dims[i]))
            return tk_fail(err, TK_INVALID, "shape holds something other than a count");
    return tk_tensor_set_shape(tensor, dims, (int)n_dims, values, err);
}

static tk_status read_entry(const json_t *entry, uint64_t data_at, tk_tensor *tensor, tk_error *err)
{
    tensor->type_name = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->type_name) return tk_fail(err, TK_INVALID, "dtype is not a string");
    const dtype type = find_dtype(tensor->type_name);
    tensor->type = type.type;

    uint64_t values = 0, begin, end;
    TK_TRY(read_shape(json_object_get(entry, "shape"), tensor, &values, err));
    const json_t *offsets = json_object_get(entry, "data_offsets");
    if (json_array_size(offsets) != 2 || !get_count(offsets, 0, &begin) || !get_count(offsets, 1, &end) || begin > end)
        return tk_fail(err, TK_INVALID, "data_offsets is not a start and an end");
    if (end > TK_MAX_EXTENT) return tk_fail(err, TK_LIMIT, "offset %" PRIu64 " is over the limit of 2^48", end);
    tensor->offset = data_at + begin;
    tensor->size_bytes = end - begin;
    if (type.bits && tensor->size_bytes != values * type.bits / 8)
        return tk_fail(err, TK_INVALID, "%" PRIu64 " %s values take %" PRIu64 " bytes, but it has %" PRIu64, values,
                       type.name, values * type.bits / 8, tensor->size_bytes);
    return TK_OK;
}

static tk_status add_tensors(const tk_regular_file *input, json_t *header, uint64_t data_at, tk_tensor_table *table,
                             tk_error *err)
{
    if (!json_is_object(header)) return tk_fail(err, TK_INVALID, "the header is not a JSON object");
    const char *name;
    size_t name_bytes;
    json_t *entry;
    json_object_keylen_foreach (header, name, name_bytes, entry) {
        if (name_bytes > TK_MAX_NAME_BYTES)
            return tk_fail(err, TK_LIMIT, "a name of %zu bytes is over the limit of %d", name_bytes, TK_MAX_NAME_BYTES);
        if (strlen(name) != name_bytes) return tk_fail(err, TK_INVALID, "the name of tensor %s holds a NUL", name);
        if (strcmp(name, "__metadata__") == 0) continue;
        tk_tensor tensor = {.name = name, .path = input->path, .fd = input->fd};
        const tk_status status = read_entry(entry, data_at, &tensor, err);
        if (status != TK_OK) return tk_fail_within(err, status, "tensor %s", name);
        TK_TRY(tk_tensor_table_add(table, &tensor, err));
    }
    return TK_OK;
}

static tk_status read_header_length(const tk_regular_file *input, uint64_t *out, tk_error *err)
{
    char start[TK_IDENTIFY_BYTES] = {0};
    const size_t start_bytes = TK_MIN(input->size_bytes, sizeof start);
    TK_TRY(tk_read_at(input->fd, 0, start_bytes, start, err));
    memcpy(out, start, LENGTH_BYTES);
    const bool opens_object = start[LENGTH_BYTES] == '{';
    if (!opens_object || *out > TK_SAFETENSORS_MAX_HEADER_BYTES) TK_TRY(tk_refuse_familiar(start, start_bytes, err));
    if (!opens_object && start_bytes > LENGTH_BYTES)
        return tk_fail(err, TK_INVALID, "not a safetensors file: it has no JSON header");
    if (*out > TK_SAFETENSORS_MAX_HEADER_BYTES)
        return tk_fail(err, TK_LIMIT, "a header of %" PRIu64 " bytes is over the limit of %d", *out,
                       TK_SAFETENSORS_MAX_HEADER_BYTES);
    if (LENGTH_BYTES + *out > input->size_bytes)
        return tk_fail(err, TK_INVALID, "the file is truncated: it has %" PRIu64 " bytes and its header needs %" PRIu64,
                       input->size_bytes, LENGTH_BYTES + *out);
    return TK_OK;
}

tk_status tk_safetensors_read(const tk_regular_file *input, tk_tensor_table *table, tk_error *err)
{
    uint64_t header_bytes = 0;
    TK_TRY(read_header_length(input, &header_bytes, err));
    char *text = tk_malloc(header_bytes);
    if (!text) return tk_fail_memory(err, "reading the header");
    json_t *header = NULL;
    tk_status status = tk_read_at(input->fd, LENGTH_BYTES, header_bytes, text, err);
    if (status == TK_OK) status = tk_json_parse_unique(text, header_bytes, &header, err);
    tk_free(text);
    if (status == TK_OK) status = add_tensors(input, header, LENGTH_BYTES + header_bytes, table, err);
    json_decref(header);
    return status;
}
