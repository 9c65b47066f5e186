/* The header is copied once, as it is in the file. Values are offsets into that copy, decoded when asked for. */
#include "file/tensor/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/identify.h"
#include "file/regular_file.h"
#include "file/tensor/gguf_type.h"
#include "file/tensor/tensor_table.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are read in the file's byte order");

#define MAX_HEADER_BYTES (256 * TK_MIB)
#define READ_AHEAD_BYTES ((size_t)128 << 10)

enum { MAX_KEYS = 1 << 16, MAX_NESTING = 8, MAX_ALIGNMENT = 1 << 30, DEFAULT_ALIGNMENT = 32 };

typedef enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, KIND_COUNT } value_kind;

/* For strings and arrays, the least they can take. */
static const uint8_t kind_bytes[KIND_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

struct tk_gguf_value {
    const char *header;
    uint32_t key_at, key_bytes, items_at, length;
    uint32_t *string_at; /* where each string of an array starts */
    value_kind kind;     /* of the items */
    bool is_array;
};

struct tk_gguf {
    char *header;
    tk_gguf_value *values; /* sorted by key */
    size_t value_count;
    tk_tensor_table table;
};

typedef struct {
    const char *memory; /* the source, unless it is `fd` */
    int fd;
    uint64_t source_bytes;
    tk_gguf *gguf;
    size_t at, loaded, capacity; /* in gguf->header, which moves as it grows */
    bool ran_out;
    tk_error *err;
} reader;

static uint64_t unsigned_at(const char *bytes, size_t size_bytes)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size_bytes);
    return value;
}

/* Checks that the source can hold `count` more items, before anything is allocated for them. */
static tk_status expect(reader *in, uint64_t count, size_t item_bytes)
{
    if (count > (MAX_HEADER_BYTES - in->at) / item_bytes)
        return tk_fail(in->err, TK_LIMIT, "a length of %" PRIu64 " takes the header over the limit of %zu MiB", count,
                       MAX_HEADER_BYTES / TK_MIB);
    const uint64_t end = in->at + count * item_bytes;
    if (end <= in->source_bytes) return TK_OK;
    in->ran_out = true;
    return tk_fail(in->err, TK_INVALID,
                   "the file is truncated: it has %" PRIu64 " bytes and its header needs at least %" PRIu64,
                   in->source_bytes, end);
}

static tk_status load(reader *in, uint64_t size_bytes)
{
    TK_TRY(expect(in, size_bytes, 1));
    const size_t end = TK_MIN(in->at + size_bytes + READ_AHEAD_BYTES, TK_MIN(in->source_bytes, MAX_HEADER_BYTES));
    if (!tk_reserve(&in->gguf->header, &in->capacity, end, 1)) return tk_fail_memory(in->err, "reading the header");
    char *fresh = in->gguf->header + in->loaded;
    if (in->memory)
        memcpy(fresh, in->memory + in->loaded, end - in->loaded);
    else
        TK_TRY(tk_read_at(in->fd, in->loaded, end - in->loaded, fresh, in->err));
    in->loaded = end;
    return TK_OK;
}

static inline tk_status advance(reader *in, uint64_t size_bytes)
{
    if (size_bytes > in->loaded - in->at) TK_TRY(load(in, size_bytes));
    in->at += size_bytes;
    return TK_OK;
}

static inline tk_status read_unsigned(reader *in, size_t size_bytes, uint64_t *out)
{
    TK_TRY(advance(in, size_bytes));
    *out = unsigned_at(in->gguf->header + in->at - size_bytes, size_bytes);
    return TK_OK;
}

static tk_status read_name(reader *in, char out[TK_MAX_NAME_BYTES + 1])
{
    uint64_t size;
    TK_TRY(read_unsigned(in, 8, &size));
    if (size > TK_MAX_NAME_BYTES)
        return tk_fail(in->err, TK_LIMIT, "a name of %" PRIu64 " bytes is over the limit of %d", size,
                       TK_MAX_NAME_BYTES);
    TK_TRY(advance(in, size));
    memcpy(out, in->gguf->header + in->at - size, size);
    out[size] = '\0';
    if (size == 0 || strlen(out) != size)
        return tk_fail(in->err, TK_INVALID, "the name at byte %" PRIu64 " is empty or holds a NUL", in->at - size);
    return TK_OK;
}

static tk_status read_kind(reader *in, value_kind *out)
{
    uint64_t number;
    TK_TRY(read_unsigned(in, 4, &number));
    if (number >= KIND_COUNT) return tk_fail(in->err, TK_INVALID, "unknown value type %" PRIu64, number);
    *out = (value_kind)number;
    return TK_OK;
}

static tk_status read_array_head(reader *in, value_kind *kind, uint32_t *length)
{
    uint64_t count;
    TK_TRY(read_kind(in, kind));
    TK_TRY(read_unsigned(in, 8, &count));
    TK_TRY(expect(in, count, kind_bytes[*kind]));
    *length = (uint32_t)count;
    return TK_OK;
}

/* Steps over items, noting where each string starts if `string_at` is given. */
static tk_status pass_items(reader *in, value_kind kind, uint32_t length, uint32_t *string_at, int depth)
{
    if (kind == STRING) {
        for (uint32_t i = 0; i < length; i++) {
            uint64_t size;
            if (string_at) string_at[i] = (uint32_t)in->at;
            TK_TRY(read_unsigned(in, 8, &size));
            TK_TRY(advance(in, size));
        }
        return TK_OK;
    }
    if (kind != ARRAY) return advance(in, (uint64_t)length * kind_bytes[kind]);

    if (depth == MAX_NESTING) return tk_fail(in->err, TK_LIMIT, "arrays nest over the limit of %d", MAX_NESTING);
    for (uint32_t i = 0; i < length; i++) {
        value_kind inner_kind = U8;
        uint32_t inner_length = 0;
        TK_TRY(read_array_head(in, &inner_kind, &inner_length));
        TK_TRY(pass_items(in, inner_kind, inner_length, NULL, depth + 1));
    }
    return TK_OK;
}

static tk_status read_value(reader *in, tk_gguf_value *value)
{
    TK_TRY(read_kind(in, &value->kind));
    value->length = 1;
    value->is_array = value->kind == ARRAY;
    if (value->is_array) TK_TRY(read_array_head(in, &value->kind, &value->length));
    if (value->is_array && value->kind == STRING) {
        value->string_at = tk_calloc(value->length, sizeof *value->string_at);
        if (!value->string_at) return tk_fail_memory(in->err, "reading the header");
    }
    value->items_at = (uint32_t)in->at;
    return pass_items(in, value->kind, value->length, value->string_at, 1);
}

static tk_status read_values(reader *in, uint64_t count)
{
    tk_gguf *gguf = in->gguf;
    if (count > MAX_KEYS)
        return tk_fail(in->err, TK_LIMIT, "%" PRIu64 " metadata keys are over the limit of %d", count, MAX_KEYS);
    TK_TRY(expect(in, count, 8 + 4 + 1));
    gguf->values = tk_calloc(count, sizeof *gguf->values);
    if (!gguf->values) return tk_fail_memory(in->err, "reading the header");
    while (gguf->value_count < count) {
        char key[TK_MAX_NAME_BYTES + 1];
        TK_TRY(read_name(in, key));
        tk_gguf_value *value = &gguf->values[gguf->value_count++];
        value->key_bytes = (uint32_t)strlen(key);
        value->key_at = (uint32_t)in->at - value->key_bytes;
        const tk_status status = read_value(in, value);
        if (status != TK_OK) return tk_fail_within(in->err, status, "key %s", key);
    }
    return TK_OK;
}

/* Reads what follows a tensor's name. The offset is still relative to the end of the header. */
static tk_status read_tensor(reader *in, const char *name)
{
    uint64_t n_dims, dims[TK_MAX_DIMS], values, type_number;
    tk_tensor tensor = {.name = name, .path = "", .fd = -1};
    TK_TRY(read_unsigned(in, 4, &n_dims));
    if (n_dims > TK_MAX_DIMS)
        return tk_fail(in->err, TK_LIMIT, "%" PRIu64 " dimensions are over the limit of %d", n_dims, TK_MAX_DIMS);
    for (uint64_t i = 0; i < n_dims; i++) TK_TRY(read_unsigned(in, 8, &dims[i]));
    TK_TRY(tk_tensor_set_shape(&tensor, dims, (int)n_dims, &values, in->err));
    TK_TRY(read_unsigned(in, 4, &type_number));
    TK_TRY(read_unsigned(in, 8, &tensor.offset));
    if (tensor.offset > TK_MAX_EXTENT)
        return tk_fail(in->err, TK_LIMIT, "offset %" PRIu64 " is over the limit of 2^48", tensor.offset);

    char numbered[32];
    const tk_gguf_type type = tk_gguf_type_describe((uint32_t)type_number);
    tensor.type = type.type;
    tensor.type_name = type.info.name;
    if (!type.info.name) { /* a later or a fork's type: its size stays 0, as nothing can read it */
        snprintf(numbered, sizeof numbered, "GGUF type %" PRIu64, type_number);
        tensor.type_name = numbered;
    } else if (tensor.dims[0] % type.info.block_inputs) {
        return tk_fail(in->err, TK_INVALID, "a row of %" PRId64 " values is not a whole number of %s blocks of %d",
                       tensor.dims[0], type.info.name, type.info.block_inputs);
    } else {
        tensor.size_bytes = values / (uint64_t)type.info.block_inputs * (uint64_t)type.info.block_bytes;
    }
    return tk_tensor_table_add(&in->gguf->table, &tensor, in->err);
}

static tk_status read_tensors(reader *in, uint64_t count)
{
    if (count > TK_MAX_TENSORS)
        return tk_fail(in->err, TK_LIMIT, "%" PRIu64 " tensors are over the limit of %d", count, TK_MAX_TENSORS);
    for (uint64_t i = 0; i < count; i++) {
        char name[TK_MAX_NAME_BYTES + 1];
        TK_TRY(read_name(in, name));
        const tk_status status = read_tensor(in, name);
        if (status != TK_OK) return tk_fail_within(in->err, status, "tensor %s", name);
    }
    return TK_OK;
}

static tk_status refuse_other_format(const char *start, size_t size_bytes, tk_error *err)
{
    TK_TRY(tk_refuse_familiar(start, size_bytes, err));
    if (size_bytes > 9 && memcmp(start + 4, "\0\0\0\0{\"", 6) == 0)
        return tk_fail(err, TK_UNSUPPORTED, "this is a safetensors file; give the folder with its config.json");
    if (size_bytes > 1 && start[0] == '{')
        return tk_fail(err, TK_INVALID, "this is JSON text, not a GGUF file; if it is a download, that failed");
    return tk_fail(err, TK_INVALID, "not a GGUF file: it does not start with \"GGUF\"");
}

static tk_status read_version(reader *in)
{
    if (in->source_bytes == 0) {
        in->ran_out = true;
        return refuse_other_format("", 0, in->err);
    }
    TK_TRY(load(in, 1));
    if (memcmp(in->gguf->header, "GGUF", TK_MIN(in->loaded, 4)) != 0)
        return refuse_other_format(in->gguf->header, in->loaded, in->err);
    uint64_t version;
    TK_TRY(advance(in, 4));
    TK_TRY(read_unsigned(in, 4, &version));
    if (version == 2 || version == 3) return TK_OK;
    if (version && version % (1 << 24) == 0)
        return tk_fail(in->err, TK_UNSUPPORTED, "this is a big-endian GGUF file; get the little-endian build");
    return tk_fail(in->err, TK_UNSUPPORTED, "this is GGUF version %" PRIu64 "; troika reads versions 2 and 3", version);
}

static tk_gguf_string key_of(const tk_gguf_value *value)
{
    return (tk_gguf_string){value->header + value->key_at, value->key_bytes};
}

static int compare_key_with_value(const void *key, const void *value)
{
    const tk_gguf_string a = *(const tk_gguf_string *)key, b = key_of(value);
    if (a.size != b.size) return a.size < b.size ? -1 : 1;
    return memcmp(a.data, b.data, a.size);
}

static int compare_values(const void *a, const void *b)
{
    const tk_gguf_string key = key_of(a);
    return compare_key_with_value(&key, b);
}

static tk_status index_values(tk_gguf *gguf, tk_error *err)
{
    for (size_t i = 0; i < gguf->value_count; i++) gguf->values[i].header = gguf->header;
    qsort(gguf->values, gguf->value_count, sizeof *gguf->values, compare_values);
    for (size_t i = 1; i < gguf->value_count; i++) {
        const tk_gguf_string key = key_of(&gguf->values[i]);
        if (compare_key_with_value(&key, &gguf->values[i - 1]) == 0)
            return tk_fail(err, TK_INVALID, "key %.*s occurs twice", (int)key.size, key.data);
    }
    return TK_OK;
}

static tk_status place_tensors(tk_gguf *gguf, size_t header_bytes, tk_error *err)
{
    const tk_gguf_value *given = tk_gguf_find(gguf, "general.alignment");
    int64_t alignment = DEFAULT_ALIGNMENT;
    if (given && (given->is_array || !tk_gguf_int(given, 0, &alignment)))
        return tk_fail(err, TK_INVALID, "general.alignment is not an integer");
    if (alignment < 1 || alignment > MAX_ALIGNMENT)
        return tk_fail(err, TK_INVALID, "general.alignment is %" PRId64 ": want 1 to 2^30", alignment);
    const uint64_t data_at = TK_ROUND_UP(header_bytes, (uint64_t)alignment);
    for (size_t i = 0; i < gguf->table.count; i++) {
        tk_tensor *tensor = &gguf->table.tensors[i];
        if (tensor->offset % (uint64_t)alignment)
            return tk_fail(err, TK_INVALID,
                           "tensor %s: offset %" PRIu64 " is not a multiple of the alignment, %" PRId64, tensor->name,
                           tensor->offset, alignment);
        tensor->offset += data_at;
    }
    return TK_OK;
}

static tk_status read_header(reader *in)
{
    uint64_t tensor_count, key_count;
    TK_TRY(read_version(in));
    TK_TRY(read_unsigned(in, 8, &tensor_count));
    TK_TRY(read_unsigned(in, 8, &key_count));
    TK_TRY(read_values(in, key_count));
    const size_t metadata_bytes = in->at;
    TK_TRY(read_tensors(in, tensor_count));

    char *trimmed = tk_realloc(in->gguf->header, metadata_bytes, 1);
    if (trimmed) in->gguf->header = trimmed;
    TK_TRY(index_values(in->gguf, in->err));
    return place_tensors(in->gguf, in->at, in->err);
}

static tk_status create(reader *in, tk_gguf **out)
{
    *out = NULL;
    in->gguf = tk_calloc(1, sizeof *in->gguf);
    if (!in->gguf) return tk_fail_memory(in->err, "reading the header");
    const tk_status status = read_header(in);
    if (status == TK_OK)
        *out = in->gguf;
    else
        tk_gguf_destroy(in->gguf);
    return status;
}

tk_status tk_gguf_parse(const void *data, size_t size_bytes, tk_gguf **out, bool *needs_more, tk_error *err)
{
    reader in = {.memory = data, .fd = -1, .source_bytes = size_bytes, .err = err};
    const tk_status status = create(&in, out);
    if (needs_more) *needs_more = in.ran_out;
    return status;
}

tk_status tk_gguf_read(int fd, uint64_t size_bytes, tk_gguf **out, tk_error *err)
{
    return create(&(reader){.fd = fd, .source_bytes = size_bytes, .err = err}, out);
}

void tk_gguf_destroy(tk_gguf *gguf)
{
    if (!gguf) return;
    for (size_t i = 0; i < gguf->value_count; i++) tk_free(gguf->values[i].string_at);
    tk_tensor_table_free(&gguf->table);
    tk_free(gguf->values);
    tk_free(gguf->header);
    tk_free(gguf);
}

size_t tk_gguf_tensor_count(const tk_gguf *gguf)
{
    return gguf->table.count;
}

const tk_tensor *tk_gguf_tensor(const tk_gguf *gguf, size_t index)
{
    return &gguf->table.tensors[index];
}

const tk_gguf_value *tk_gguf_find(const tk_gguf *gguf, const char *key)
{
    const tk_gguf_string wanted = {key, strlen(key)};
    return bsearch(&wanted, gguf->values, gguf->value_count, sizeof *gguf->values, compare_key_with_value);
}

bool tk_gguf_is_array(const tk_gguf_value *value)
{
    return value && value->is_array;
}

size_t tk_gguf_length(const tk_gguf_value *value)
{
    return value ? value->length : 0;
}

static const char *item(const tk_gguf_value *value, size_t index)
{
    return value->header + value->items_at + index * kind_bytes[value->kind];
}

bool tk_gguf_int(const tk_gguf_value *value, size_t index, int64_t *out)
{
    if (index >= tk_gguf_length(value)) return false;
    const value_kind kind = value->kind;
    if (kind == F32 || kind == F64 || kind == STRING || kind == ARRAY) return false;
    const uint64_t bits = unsigned_at(item(value, index), kind_bytes[kind]);
    if (kind == U64 && bits > INT64_MAX) return false;
    const bool is_signed = kind == I8 || kind == I16 || kind == I32;
    const uint64_t sign = is_signed ? (uint64_t)1 << (8 * kind_bytes[kind] - 1) : 0;
    *out = kind == BOOL ? bits != 0 : (int64_t)((bits ^ sign) - sign);
    return true;
}

bool tk_gguf_number(const tk_gguf_value *value, size_t index, double *out)
{
    if (index >= tk_gguf_length(value)) return false;
    float single;
    int64_t integer;
    switch (value->kind) {
    case F32:
        memcpy(&single, item(value, index), sizeof single);
        *out = single;
        return true;
    case F64: memcpy(out, item(value, index), sizeof *out); return true;
    case U64: *out = (double)unsigned_at(item(value, index), 8); return true;
    default:
        if (!tk_gguf_int(value, index, &integer)) return false;
        *out = (double)integer;
        return true;
    }
}

bool tk_gguf_text(const tk_gguf_value *value, size_t index, tk_gguf_string *out)
{
    if (index >= tk_gguf_length(value) || value->kind != STRING) return false;
    const char *start = value->header + (value->is_array ? value->string_at[index] : value->items_at);
    *out = (tk_gguf_string){start + 8, unsigned_at(start, 8)};
    return true;
}
