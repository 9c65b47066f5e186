/* Opens a GGUF file and, if it is one of several parts, the others. */
#include <inttypes.h>

#include "base/memory.h"
#include "file/file_name.h"
#include "file/model_file_internal.h"

typedef struct {
    tk_regular_file input;
    tk_gguf *gguf;
    int64_t number, count; /* as its metadata says, but counted from 1; a whole model is 1 of 1 */
} part;

static int64_t get_int(const tk_gguf *gguf, const char *key, int64_t fallback)
{
    tk_gguf_int(tk_gguf_find(gguf, key), 0, &fallback);
    return fallback;
}

static void close_part(part *file)
{
    tk_regular_file_close(&file->input);
    tk_gguf_destroy(file->gguf);
    *file = (part){0};
}

/* The caller closes the part, also after a failure. */
static tk_status open_part(const tk_model_file *model_file, const char *path, part *out, tk_error *err)
{
    TK_TRY(tk_model_file_open_input(model_file, path, &out->input, err));
    const tk_status status = tk_gguf_read(out->input.fd, out->input.size_bytes, &out->gguf, err);
    if (status != TK_OK) return tk_fail_within(err, status, "%s", path);
    out->number = out->count = 1;
    const int64_t count = get_int(out->gguf, "split.count", 0), index = get_int(out->gguf, "split.no", -1);
    if (count <= 1) return TK_OK; /* merging parts leaves a count of 0 */
    if (index < 0 || index >= count)
        return tk_fail(err, TK_INVALID, "%s: split.no is missing or not below split.count, %" PRId64, path, count);
    out->number = index + 1;
    out->count = count;
    return TK_OK;
}

/* Moves the part's file and tensors into the model file, and its metadata if it is the first. */
static tk_status adopt_part(tk_model_file *model_file, part *file, tk_error *err)
{
    const tk_gguf *gguf = file->gguf;
    tk_regular_file *input = &model_file->inputs[model_file->input_count++];
    *input = file->input;
    file->input = (tk_regular_file){0};
    if (!model_file->gguf) {
        model_file->gguf = file->gguf;
        file->gguf = NULL;
        model_file->path = tk_strdup(input->path);
        if (!model_file->path) return tk_fail_memory(err, "opening the model");
    }

    const size_t first = model_file->table.count;
    tk_status status = TK_OK;
    for (size_t i = 0; i < tk_gguf_tensor_count(gguf) && status == TK_OK; i++) {
        tk_tensor tensor = *tk_gguf_tensor(gguf, i);
        tensor.path = input->path;
        tensor.fd = input->fd;
        status = tk_tensor_table_add(&model_file->table, &tensor, err);
    }
    if (status == TK_OK) status = tk_tensor_table_check_extents(&model_file->table, first, input->size_bytes, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", input->path);
}

static tk_status check_place(const part *file, int number, int count, tk_error *err)
{
    if (file->number == number && file->count == count) return TK_OK;
    return tk_fail(err, TK_INVALID, "%s is named as part %d of %d, but holds part %" PRId64 " of %" PRId64,
                   file->input.path, number, count, file->number, file->count);
}

static tk_status add_part(tk_model_file *model_file, const char *path, int number, int count, part *file, tk_error *err)
{
    const tk_status status = open_part(model_file, path, file, err);
    if (status == TK_NOT_FOUND) return tk_fail(err, status, "part %d of %d is missing: %s", number, count, path);
    TK_TRY(status);
    TK_TRY(check_place(file, number, count, err));
    if (model_file->gguf) {
        const int64_t total = get_int(model_file->gguf, "split.tensors.count", -1);
        if (get_int(file->gguf, "split.tensors.count", total) != total)
            return tk_fail(err, TK_INVALID, "%s is a part of another model than %s: split.tensors.count differs", path,
                           model_file->path);
    }
    return adopt_part(model_file, file, err);
}

static tk_status add_all_parts(tk_model_file *model_file, const char *path, part *file, tk_error *err)
{
    tk_part_name name;
    if (!tk_name_is_part(path, ".gguf", &name))
        return tk_fail(err, TK_INVALID,
                       "%s is part %" PRId64 " of %" PRId64 "; to find the others its name must end in -%05" PRId64
                       "-of-%05" PRId64 ".gguf",
                       path, file->number, file->count, file->number, file->count);
    TK_TRY(check_place(file, name.number, name.count, err));
    close_part(file);
    TK_TRY(tk_model_file_reserve_inputs(model_file, (size_t)name.count, err));
    for (int number = 1; number <= name.count; number++) {
        char *part_path = tk_name_of_part(path, &name, number);
        if (!part_path) return tk_fail_memory(err, "opening the model");
        const tk_status status = add_part(model_file, part_path, number, name.count, file, err);
        tk_free(part_path);
        close_part(file);
        TK_TRY(status);
    }
    const int64_t found = (int64_t)model_file->table.count;
    const int64_t total = get_int(model_file->gguf, "split.tensors.count", found);
    if (total == found) return TK_OK;
    return tk_fail(err, TK_INVALID, "%s: its parts hold %" PRId64 " tensors, but split.tensors.count is %" PRId64,
                   model_file->path, found, total);
}

static tk_status add_model(tk_model_file *model_file, const char *path, part *file, tk_error *err)
{
    TK_TRY(open_part(model_file, path, file, err));
    if (file->count > 1) return add_all_parts(model_file, path, file, err);
    TK_TRY(tk_model_file_reserve_inputs(model_file, 1, err));
    return adopt_part(model_file, file, err);
}

tk_status tk_model_file_fill_from_gguf(tk_model_file *model_file, const char *path, tk_error *err)
{
    part file = {0};
    const tk_status status = add_model(model_file, path, &file, err);
    close_part(&file);
    return status == TK_OK ? tk_tensor_table_index(&model_file->table, err) : status;
}
