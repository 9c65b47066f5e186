#include "file/model_file.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/identify.h"
#include "file/json.h"
#include "file/model_file_internal.h"

#define MAX_SIDE_FILE_BYTES (256 * TK_MIB)

enum { MAX_INPUTS = 4096, OTHER_OPEN_FILES = 8 /* the standard streams, a side file and a few of the caller's */ };

tk_status tk_model_file_reserve_inputs(tk_model_file *model_file, size_t count, tk_error *err)
{
    if (count > MAX_INPUTS) return tk_fail(err, TK_LIMIT, "%zu files are over the limit of %d", count, MAX_INPUTS);
    struct rlimit limit;
    if (count > 1 && getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < count + OTHER_OPEN_FILES)
        return tk_fail(err, TK_LIMIT,
                       "the model is in %zu files and the limit on open files is %ju; run `ulimit -n %zu`", count,
                       (uintmax_t)limit.rlim_cur, count + OTHER_OPEN_FILES);
    model_file->inputs = tk_calloc(count, sizeof *model_file->inputs);
    return model_file->inputs ? TK_OK : tk_fail_memory(err, "opening the model");
}

/* A preview becomes a file in memory that has the real one's size, with a hole in place of the weights. So the usual
 * readers make all their usual checks. */
static tk_status open_preview(const tk_file_preview *file, const char *path, tk_regular_file *out, tk_error *err)
{
    const int fd = memfd_create("preview", MFD_CLOEXEC);
    if (fd >= 0 && write(fd, tk_buffer_text(file->head), file->head->size) == (ssize_t)file->head->size &&
        ftruncate(fd, (off_t)file->size_bytes) == 0)
        *out = (tk_regular_file){tk_strdup(path), fd, file->size_bytes};
    if (out->path) return TK_OK;
    const tk_status status = tk_fail(err, TK_IO, "cannot look into %s: %s", path, strerror(errno));
    if (fd >= 0) close(fd);
    return status;
}

tk_status tk_model_file_open_input(const tk_model_file *model_file, const char *path, tk_regular_file *out,
                                   tk_error *err)
{
    if (!model_file->previews) return tk_regular_file_open(path, out, err);
    *out = (tk_regular_file){0};
    const char *name = path + strlen(model_file->preview_folder) + strlen("/");
    for (size_t i = 0; i < model_file->preview_count; i++)
        if (!strcmp(model_file->previews[i].name, name)) return open_preview(&model_file->previews[i], path, out, err);
    return tk_fail(err, TK_NOT_FOUND, "there is no %s", path);
}

bool tk_model_file_is_preview(const tk_model_file *model_file)
{
    return model_file->previews != NULL;
}

void tk_model_file_destroy(tk_model_file *model_file)
{
    if (!model_file) return;
    for (size_t i = 0; i < model_file->input_count; i++) tk_regular_file_close(&model_file->inputs[i]);
    tk_tensor_table_free(&model_file->table);
    tk_gguf_destroy(model_file->gguf);
    tk_free(model_file->inputs);
    tk_free(model_file->path);
    tk_free(model_file);
}

const char *tk_model_file_path(const tk_model_file *model_file)
{
    return model_file->path;
}

size_t tk_model_file_tensor_count(const tk_model_file *model_file)
{
    return model_file->table.count;
}

const tk_tensor *tk_model_file_tensor(const tk_model_file *model_file, size_t index)
{
    return &model_file->table.tensors[index];
}

const tk_tensor *tk_model_file_find(const tk_model_file *model_file, const char *name)
{
    return tk_tensor_table_find(&model_file->table, name);
}

const tk_gguf *tk_model_file_gguf(const tk_model_file *model_file)
{
    return model_file->gguf;
}

static tk_status append_text(const tk_regular_file *input, tk_buffer *out, tk_error *err)
{
    if (input->size_bytes > MAX_SIDE_FILE_BYTES)
        return tk_fail(err, TK_LIMIT, "%" PRIu64 " bytes are over the limit of %zu MiB", input->size_bytes,
                       MAX_SIDE_FILE_BYTES / TK_MIB);
    char start[TK_IDENTIFY_BYTES] = {0};
    const size_t start_bytes = TK_MIN(input->size_bytes, sizeof start);
    TK_TRY(tk_read_at(input->fd, 0, start_bytes, start, err));
    TK_TRY(tk_refuse_lfs_pointer(start, start_bytes, err));

    const size_t mark_bytes = memcmp(start, "\xef\xbb\xbf", 3) == 0 ? 3 : 0, size = input->size_bytes - mark_bytes;
    if (!tk_reserve(&out->data, &out->capacity, out->size + size + 1, 1)) return tk_fail_memory(err, "reading it");
    const tk_status status = tk_read_at(input->fd, mark_bytes, size, out->data + out->size, err);
    if (status == TK_OK) out->size += size;
    out->data[out->size] = '\0';
    return status;
}

tk_status tk_model_file_read_text(const tk_model_file *model_file, const char *name, tk_buffer *out, tk_error *err)
{
    if (model_file->gguf) return tk_fail(err, TK_NOT_FOUND, "%s is a GGUF file and has no %s", model_file->path, name);
    char *path = tk_format("%s/%s", model_file->path, name);
    if (!path) return tk_fail_memory(err, "opening a file");
    tk_regular_file input;
    tk_status status = tk_model_file_open_input(model_file, path, &input, err);
    tk_free(path);
    if (status == TK_NOT_FOUND) return tk_fail(err, status, "%s has no %s", model_file->path, name);
    TK_TRY(status);
    status = append_text(&input, out, err);
    if (status != TK_OK) tk_fail_within(err, status, "%s", input.path);
    tk_regular_file_close(&input);
    return status;
}

static tk_status parse_object(const tk_buffer *text, json_t **out, tk_error *err)
{
    TK_TRY(tk_refuse_familiar(text->data, text->size, err));
    TK_TRY(tk_json_parse(text->data, text->size, out, err));
    if (json_is_object(*out)) return TK_OK;
    json_decref(*out);
    *out = NULL;
    return tk_fail(err, TK_INVALID, "the JSON is not an object");
}

tk_status tk_model_file_read_json(const tk_model_file *model_file, const char *name, json_t **out, tk_error *err)
{
    *out = NULL;
    tk_buffer text = {0};
    tk_status status = tk_model_file_read_text(model_file, name, &text, err);
    if (status == TK_OK) {
        status = parse_object(&text, out, err);
        if (status != TK_OK) tk_fail_within(err, status, "%s/%s", model_file->path, name);
    }
    tk_buffer_free(&text);
    return status;
}
