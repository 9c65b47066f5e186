/* Finds a model's weights in a model file, and checks their shapes and types. */
#include "model/builder/bind.h"

#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"
#include "model/weights/pack.h"

#define NAME_BYTES 160
#define AWQ_PER_WORD 8

static int read_awq_group(const tk_settings *settings)
{
    const tk_settings awq = tk_settings_within(settings, "quantization_config");
    if (tk_settings_has(settings, "quantization") && !tk_settings_has(&awq, "quant_method"))
        tk_settings_refuse(settings, "quantization", TK_UNSUPPORTED, "MLX quantisation is not supported, only AWQ");
    if (!json_object_size(awq.json)) return 0;

    if (strcasecmp(tk_settings_word(&awq, "quant_method", "").text, "awq") != 0) {
        const bool bitsandbytes = tk_settings_is_on(&awq, "load_in_4bit") || tk_settings_is_on(&awq, "load_in_8bit");
        tk_settings_refuse(&awq, "quant_method", TK_UNSUPPORTED,
                           "%sa quantised folder must be AWQ; use a GGUF or the unquantised model",
                           bitsandbytes ? "bitsandbytes is not supported; " : "");
    }
    if (tk_settings_int(&awq, "bits", 4, 1, INT_MAX) != 4)
        tk_settings_refuse(&awq, "bits", TK_UNSUPPORTED, "only 4-bit AWQ is supported");
    if (!tk_settings_flag(&awq, "zero_point", true))
        tk_settings_refuse(&awq, "zero_point", TK_UNSUPPORTED, "only AWQ with zero points is supported");
    static const char *const layout_keys[] = {"version", "format"};
    for (size_t i = 0; i < TK_COUNT(layout_keys); i++)
        if (strcasecmp(tk_settings_word(&awq, layout_keys[i], "gemm").text, "gemm") != 0)
            tk_settings_refuse(&awq, layout_keys[i], TK_UNSUPPORTED, "only AWQ's gemm layout is supported");
    if (strcasecmp(tk_settings_word(&awq, "backend", "").text, "llm-awq") == 0)
        tk_settings_refuse(&awq, "backend", TK_UNSUPPORTED, "only AWQ's gemm layout is supported");

    const int group = tk_settings_int(&awq, "group_size", 128, -1, INT_MAX);
    if (group != -1 && (group == 0 || group % 32 != 0))
        tk_settings_refuse(&awq, "group_size", TK_UNSUPPORTED, "want a multiple of 32, or -1");
    return group;
}

static tk_type read_declared_type(const tk_settings *settings)
{
    const tk_word name = tk_settings_word(settings, tk_settings_has(settings, "dtype") ? "dtype" : "torch_dtype", "");
    if (strcmp(name.text, "float32") == 0) return TK_F32;
    return strcmp(name.text, "bfloat16") == 0 ? TK_BF16 : TK_F16;
}

void tk_bind_start(tk_binder *binder, const tk_model_file *model_file, const tk_settings *settings)
{
    *binder = (tk_binder){.model_file = model_file,
                          .first = settings->first,
                          .has_weights = tk_model_file_tensor_count(model_file) > 0,
                          .declared_type = TK_F16};
    if (settings->gguf) return;
    const tk_settings quantization = tk_settings_within(settings, "quantization_config");
    binder->has_mxfp4 = strcmp(tk_settings_word(&quantization, "quant_method", "").text, "mxfp4") == 0;
    if (!binder->has_mxfp4) binder->awq_group = read_awq_group(settings);
    if (!binder->has_weights) binder->declared_type = read_declared_type(settings);
}

void tk_bind_release(tk_binder *binder)
{
    tk_free(binder->bound);
}

typedef struct {
    char text[NAME_BYTES];
} tensor_name;

static tensor_name name_of(const tk_binder *binder, const char *module, const char *ending)
{
    tensor_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s", module, ending ? "." : "", ending ? ending : "");
    for (int i = 0; i < binder->n_respellings; i++) {
        const tensor_name old = name;
        const char *usual = binder->respellings[i].usual, *found = strstr(old.text, usual);
        if (found)
            snprintf(name.text + (found - old.text), sizeof name.text - (size_t)(found - old.text), "%s%s",
                     binder->respellings[i].stored, found + strlen(usual));
    }
    return name;
}

const tk_tensor *tk_bind_peek(const tk_binder *binder, const char *module, const char *ending)
{
    return tk_model_file_find(binder->model_file, name_of(binder, module, ending).text);
}

typedef struct {
    char text[TK_MAX_DIMS * 24];
} shape_text;

/* In the order that the container's own tools print: GGUF's contiguous dimension first, PyTorch's last. */
static shape_text show_shape(const tk_binder *binder, const int64_t *dims, int n_dims)
{
    const bool reversed = !tk_model_file_gguf(binder->model_file);
    shape_text shape = {""};
    size_t used = 0;
    for (int i = 0; i < n_dims; i++)
        used += snprintf(shape.text + used, sizeof shape.text - used, "%s%" PRId64, i ? ", " : "",
                         dims[reversed ? n_dims - 1 - i : i]);
    return shape;
}

static bool note_bound(tk_binder *binder, const tk_tensor *tensor)
{
    if (!tk_reserve(&binder->bound, &binder->bound_capacity, binder->n_bound + 1, sizeof *binder->bound)) {
        TK_FAIL_FIRST_MEMORY(binder->first);
        return false;
    }
    binder->bound[binder->n_bound++] = tensor;
    return true;
}

void tk_bind_ignore(tk_binder *binder, const char *prefix)
{
    for (size_t i = 0; i < tk_model_file_tensor_count(binder->model_file); i++) {
        const tk_tensor *tensor = tk_model_file_tensor(binder->model_file, i);
        if (strncmp(tensor->name, prefix, strlen(prefix)) == 0) note_bound(binder, tensor);
    }
}

/* NULL after a failure. The contiguous dimension comes first. */
static const tk_tensor *take_shaped(tk_binder *binder, const char *module, const char *ending, const int64_t *wanted,
                                    int n_dims)
{
    if (binder->first->status != TK_OK) return NULL;
    const tk_tensor *tensor = tk_bind_peek(binder, module, ending);
    if (!tensor) {
        TK_FAIL_FIRST(binder->first, TK_INVALID, "tensor %s is missing", name_of(binder, module, ending).text);
        return NULL;
    }
    for (int i = 0; i < TK_MAX_DIMS; i++) {
        if (tensor->dims[i] == (i < n_dims ? wanted[i] : 1)) continue;
        TK_FAIL_FIRST(binder->first, TK_INVALID, "tensor %s has shape [%s]: want [%s]", tensor->name,
                      show_shape(binder, tensor->dims, tensor->n_dims).text, show_shape(binder, wanted, n_dims).text);
        return NULL;
    }
    return note_bound(binder, tensor) ? tensor : NULL;
}

/* The tensor of `n_rows` rows of `row_length` values, or a vector if n_rows is 0. */
static const tk_tensor *take(tk_binder *binder, const char *module, const char *ending, int row_length, int n_rows)
{
    return take_shaped(binder, module, ending, (int64_t[]){row_length, n_rows}, n_rows ? 2 : 1);
}

/* The types below `end` are the supported ones. Takes NULL, for an absent tensor. */
static void check_type(tk_binder *binder, const tk_tensor *tensor, tk_type end)
{
    if (!tensor || tensor->type < end) return;
    char supported[TK_TYPE_COUNT * 12];
    size_t used = 0;
    for (tk_type type = 0; type < end; type++)
        if (type != TK_AWQ32 && type != TK_AWQ128) /* no tensor has these */
            used += snprintf(supported + used, sizeof supported - used, "%s%s", type ? ", " : "",
                             tk_type_describe(type).name);
    TK_FAIL_FIRST(binder->first, TK_UNSUPPORTED, "tensor %s has type %s: the supported types are %s", tensor->name,
                  tensor->type_name, supported);
}

static void check_float(tk_binder *binder, const tk_tensor *tensor)
{
    check_type(binder, tensor, TK_BF16 + 1);
}

/* Before its shape: a packed type that we lack often has another shape too. */
static void check_matrix_type(tk_binder *binder, const char *module, const char *ending)
{
    check_type(binder, tk_bind_peek(binder, module, ending),
               tk_model_file_gguf(binder->model_file) ? TK_TYPE_COUNT : TK_BF16 + 1);
}

static const tk_tensor *take_awq_words(tk_binder *binder, const char *module, const char *ending, int n, int n_rows)
{
    const tk_tensor *tensor = take(binder, module, ending, n / AWQ_PER_WORD, n_rows);
    if (tensor && tensor->type != TK_I32)
        TK_FAIL_FIRST(binder->first, TK_INVALID, "tensor %s has type %s: want I32", tensor->name, tensor->type_name);
    return tensor;
}

static void bind_awq(tk_binder *binder, const char *module, int total_rows, tk_matrix *matrix)
{
    const int group = binder->awq_group == -1 ? matrix->k : binder->awq_group;
    if (group % 32 != 0 || matrix->k % group != 0 || total_rows % AWQ_PER_WORD != 0)
        TK_FAIL_FIRST(binder->first, TK_UNSUPPORTED,
                      "%s has %d inputs in AWQ groups of %d, and %d outputs: want whole groups of a multiple of 32, "
                      "and a multiple of %d outputs",
                      module, matrix->k, group, total_rows, AWQ_PER_WORD);
    matrix->type = group % 128 == 0 ? TK_AWQ128 : TK_AWQ32;
    matrix->awq_group = group;
    if (!binder->has_weights) return;
    matrix->tensor = take_awq_words(binder, module, "qweight", total_rows, matrix->k);
    matrix->awq_zeros = take_awq_words(binder, module, "qzeros", total_rows, matrix->k / group);
    matrix->awq_scales = take(binder, module, "scales", total_rows, matrix->k / group);
    check_float(binder, matrix->awq_scales);
}

tk_matrix tk_bind_matrix(tk_binder *binder, const char *module, int k, tk_tensor_rows rows, bool in_layer)
{
    tk_matrix matrix = {.type = binder->declared_type, .k = k, .n = rows.count, .first_row = rows.first};
    /* A quantiser may leave any module as floats, so the tensors decide. */
    const bool quantized =
        tk_bind_peek(binder, module, "qweight") || (in_layer && !tk_bind_peek(binder, module, "weight"));
    if (binder->awq_group && quantized) {
        bind_awq(binder, module, rows.total, &matrix);
    } else if (binder->has_weights) {
        if (tk_bind_peek(binder, module, "qweight"))
            TK_FAIL_FIRST(binder->first, TK_INVALID,
                          "tensor %s.qweight is quantised, but config.json has no quantization_config", module);
        check_matrix_type(binder, module, "weight");
        matrix.tensor = take(binder, module, "weight", k, rows.total);
        if (matrix.tensor) matrix.type = matrix.tensor->type;
    }
    return matrix;
}

tk_matrix tk_bind_stack(tk_binder *binder, const char *name, int k, tk_tensor_rows rows, int count)
{
    tk_matrix matrix = {.type = binder->declared_type, .k = k, .n = rows.count, .first_row = rows.first};
    if (!binder->has_weights) return matrix;
    check_matrix_type(binder, name, NULL);
    matrix.tensor = take_shaped(binder, name, NULL, (int64_t[]){k, rows.total, count}, 3);
    if (matrix.tensor) matrix.type = matrix.tensor->type;
    return matrix;
}

static const tk_tensor *take_bytes(tk_binder *binder, const char *name, const char *ending, const int64_t *dims,
                                   int n_dims)
{
    char whole[NAME_BYTES];
    snprintf(whole, sizeof whole, "%s%s", name, ending);
    const tk_tensor *tensor = take_shaped(binder, whole, NULL, dims, n_dims);
    if (tensor && strcmp(tensor->type_name, "U8") != 0)
        TK_FAIL_FIRST(binder->first, TK_INVALID, "tensor %s has type %s: want U8", tensor->name, tensor->type_name);
    return tensor;
}

tk_matrix tk_bind_column_stack(tk_binder *binder, const char *name, int k, tk_tensor_rows rows, int count)
{
    tk_matrix matrix = {.type = binder->declared_type, .k = k, .n = rows.count, .first_row = rows.first};
    matrix.storage = TK_STORED_AS_COLUMNS;
    if (!binder->has_weights) return matrix;
    check_matrix_type(binder, name, NULL);
    matrix.tensor = take_shaped(binder, name, NULL, (int64_t[]){rows.total, k, count}, 3);
    if (matrix.tensor) matrix.type = matrix.tensor->type;
    return matrix;
}

tk_matrix tk_bind_gpt_oss_stack(tk_binder *binder, const char *name, int k, tk_tensor_rows rows, int count)
{
    if (!binder->has_mxfp4) return tk_bind_column_stack(binder, name, k, rows, count);
    tk_matrix matrix = {.type = binder->declared_type, .k = k, .n = rows.count, .first_row = rows.first};
    if (k % TK_MXFP4_WEIGHTS != 0)
        TK_FAIL_FIRST(binder->first, TK_INVALID, "%s has %d inputs: want whole MXFP4 blocks of %d", name, k,
                      TK_MXFP4_WEIGHTS);
    matrix.type = TK_MXFP4;
    matrix.storage = TK_STORED_APART;
    if (!binder->has_weights) return matrix;
    const int64_t dims[] = {TK_MXFP4_WEIGHTS / 2, k / TK_MXFP4_WEIGHTS, rows.total, count};
    matrix.tensor = take_bytes(binder, name, "_blocks", dims, 4);
    matrix.exponents = take_bytes(binder, name, "_scales", dims + 1, 3);
    return matrix;
}

/* Widens the `count` 16-bit floats at the start of `values`, last first so that none is overwritten unread. */
static void widen(tk_type type, float *values, int count)
{
    for (int i = count - 1; i >= 0; i--) {
        uint16_t half;
        memcpy(&half, (const char *)values + i * sizeof half, sizeof half);
        values[i] = type == TK_F16 ? tk_f16_to_float(half) : tk_bf16_to_float(half);
    }
}

static float *read_floats(tk_binder *binder, const tk_tensor *tensor, tk_tensor_rows rows)
{
    tk_first_error *first = binder->first;
    check_float(binder, tensor);
    if (first->status != TK_OK || tk_model_file_is_preview(binder->model_file)) return NULL;

    float *values = tk_calloc(rows.count, sizeof *values);
    if (!values) {
        TK_FAIL_FIRST_MEMORY(first);
        return NULL;
    }
    first->status = tk_tensor_read(tensor, tk_type_row_bytes(tensor->type, rows.first),
                                   tk_type_row_bytes(tensor->type, rows.count), values, first->err);
    if (tensor->type != TK_F32) widen(tensor->type, values, rows.count);
    for (int i = 0; i < rows.count; i++)
        if (!isfinite(values[i]))
            TK_FAIL_FIRST(first, TK_INVALID, "tensor %s holds %g at index %d: want finite values", tensor->name,
                          values[i], rows.first + i);
    if (first->status == TK_OK) return values;
    tk_free(values);
    return NULL;
}

float *tk_bind_vector(tk_binder *binder, const char *module, const char *ending, tk_tensor_rows rows)
{
    return binder->has_weights ? read_floats(binder, take(binder, module, ending, rows.total, 0), rows) : NULL;
}

float *tk_bind_vectors(tk_binder *binder, const char *name, int length, int count)
{
    if (!binder->has_weights) return NULL;
    return read_floats(binder, take(binder, name, NULL, length, count), tk_all_rows(length * count));
}

float *tk_bind_filters(tk_binder *binder, const char *module, int taps, int n_channels)
{
    if (!binder->has_weights) return NULL;
    const tk_tensor *tensor = tk_model_file_gguf(binder->model_file)
                                  ? take(binder, module, "weight", taps, n_channels)
                                  : take_shaped(binder, module, "weight", (int64_t[]){taps, 1, n_channels}, 3);
    return read_floats(binder, tensor, tk_all_rows(taps * n_channels));
}

float *tk_bind_floats(tk_binder *binder, const char *module, int k, tk_tensor_rows rows)
{
    tk_first_error *first = binder->first;
    const tk_matrix matrix = tk_bind_matrix(binder, module, k, rows, false);
    if (matrix.awq_group) TK_FAIL_FIRST(first, TK_UNSUPPORTED, "%s is quantised: want floats", module);
    if (first->status != TK_OK || !matrix.tensor || tk_model_file_is_preview(binder->model_file)) return NULL;
    float *values = tk_calloc((size_t)rows.count * k, sizeof *values), *scratch = tk_calloc(k, sizeof *scratch);
    if (!values || !scratch) TK_FAIL_FIRST_MEMORY(first);
    for (int i = 0; i < rows.count && first->status == TK_OK; i++)
        first->status = tk_matrix_row(&matrix, &(tk_packed){0}, i, scratch, values + (size_t)i * k, first->err);
    tk_free(scratch);
    if (first->status == TK_OK) return values;
    tk_free(values);
    return NULL;
}

bool tk_bind_same_weights(tk_binder *binder, const tk_matrix *a, const tk_matrix *b)
{
    tk_first_error *first = binder->first;
    if (first->status != TK_OK || a->type != b->type || a->awq_group || tk_model_file_is_preview(binder->model_file))
        return false;
    const uint64_t size_bytes = a->tensor->size_bytes;
    char *chunks = tk_malloc(2 * TK_MIB);
    if (!chunks) TK_FAIL_FIRST_MEMORY(first);
    bool same = chunks != NULL;
    for (uint64_t at = 0; same && at < size_bytes; at += TK_MIB) {
        const size_t size = TK_MIN(TK_MIB, size_bytes - at);
        first->status = tk_tensor_read(a->tensor, at, size, chunks, first->err);
        if (first->status == TK_OK) first->status = tk_tensor_read(b->tensor, at, size, chunks + TK_MIB, first->err);
        same = first->status == TK_OK && memcmp(chunks, chunks + TK_MIB, size) == 0;
    }
    tk_free(chunks);
    return same;
}

/* The image and sound parts of a multimodal model, and the RoPE tables that old transformers saved. */
static bool is_irrelevant_to_text(const char *name)
{
    static const char *const parts[] = {"vision_tower.", "vision_model.", "connector.",    "multi_modal_projector.",
                                        "model.visual.", "audio_tower.",  "embed_vision.", "vision_embedder.",
                                        "embed_audio.",  ".rotary_emb."};
    for (size_t i = 0; i < TK_COUNT(parts); i++)
        if (strstr(name, parts[i])) return true;
    return strncmp(name, "v.", 2) == 0 || strncmp(name, "a.", 2) == 0 || strncmp(name, "mm.", 3) == 0;
}

/* The layers that a model was trained with to guess further tokens. */
static bool is_draft(const tk_binder *binder, const char *name)
{
    if (strncmp(name, "blk.", 4) != 0) return strncmp(name, "mtp.", 4) == 0;
    const long layer = strtol(name + 4, NULL, 10);
    return layer >= binder->spare_layers.first && layer < binder->spare_layers.first + binder->spare_layers.count;
}

void tk_bind_respell(tk_binder *binder, const char *usual, const char *stored)
{
    for (size_t i = 0; i < tk_model_file_tensor_count(binder->model_file); i++) {
        const char *name = tk_model_file_tensor(binder->model_file, i)->name;
        if (strstr(name, usual) && !is_irrelevant_to_text(name) && !is_draft(binder, name)) return;
    }
    assert(binder->n_respellings < TK_MAX_RESPELLINGS);
    binder->respellings[binder->n_respellings].usual = usual;
    binder->respellings[binder->n_respellings++].stored = stored;
}

bool tk_bind_find_prefix(tk_binder *binder, const char *ending)
{
    for (size_t i = 0; i < tk_model_file_tensor_count(binder->model_file); i++) {
        const char *name = tk_model_file_tensor(binder->model_file, i)->name;
        if (!tk_name_ends_with(name, ending) || is_irrelevant_to_text(name) || is_draft(binder, name)) continue;
        snprintf(binder->prefix, sizeof binder->prefix, "%.*s", (int)(strlen(name) - strlen(ending)), name);
        return true;
    }
    return false;
}

static int compare_addresses(const void *a, const void *b)
{
    const uintptr_t left = (uintptr_t) * (const tk_tensor *const *)a, right = (uintptr_t) * (const tk_tensor *const *)b;
    return (left > right) - (left < right);
}

void tk_bind_check_all_used(tk_binder *binder, const char *architecture)
{
    if (!binder->has_weights || binder->first->status != TK_OK) return;
    qsort(binder->bound, binder->n_bound, sizeof *binder->bound, compare_addresses);
    for (size_t i = 0; i < tk_model_file_tensor_count(binder->model_file); i++) {
        const tk_tensor *tensor = tk_model_file_tensor(binder->model_file, i);
        if (!bsearch(&tensor, binder->bound, binder->n_bound, sizeof *binder->bound, compare_addresses) &&
            !is_irrelevant_to_text(tensor->name) && !is_draft(binder, tensor->name))
            TK_FAIL_FIRST(binder->first, TK_UNSUPPORTED, "tensor %s has no place in a %s model with these settings",
                          tensor->name, architecture);
    }
}
