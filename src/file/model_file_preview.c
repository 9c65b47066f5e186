/* A model of which only the headers are here. Each becomes a file in memory that has the real one's size, with a hole
 * in place of the weights, so the usual readers make all their usual checks. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "file/file_name.h"
#include "file/model_file_internal.h"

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

static tk_status fill(tk_model_file *model_file, tk_error *err)
{
    const char *folder = model_file->preview_folder, *first = model_file->previews[0].name;
    if (!tk_name_ends_with(first, ".gguf")) return tk_model_file_fill_from_folder(model_file, folder, NULL, err);
    char *path = tk_format("%s/%s", folder, first);
    const tk_status status =
        path ? tk_model_file_fill_from_gguf(model_file, path, err) : tk_fail_memory(err, "opening the model");
    tk_free(path);
    return status;
}

tk_status tk_model_file_preview(const char *folder, const tk_file_preview *files, size_t count, tk_model_file **out,
                                tk_error *err)
{
    *out = tk_malloc(sizeof **out);
    if (!*out) return tk_fail_memory(err, "opening the model");
    **out = (tk_model_file){.preview_folder = folder, .previews = files, .preview_count = count};
    const tk_status status = fill(*out, err);
    if (status != TK_OK) {
        tk_model_file_destroy(*out);
        *out = NULL;
    }
    return status;
}

bool tk_model_file_is_preview(const tk_model_file *model_file)
{
    return model_file->previews != NULL;
}
