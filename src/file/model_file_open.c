/* Opens a path, or a preview, as a GGUF file or as a folder. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "file/file_name.h"
#include "file/model_file_internal.h"

static bool belongs_to_folder(const char *path)
{
    return tk_name_ends_with(path, ".safetensors") || tk_name_ends_with(path, ".json");
}

static tk_status fill(tk_model_file *model_file, const char *path, tk_error *err)
{
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    if (!exists && errno != ENOENT) return tk_fail(err, TK_IO, "cannot open %s: %s", path, strerror(errno));
    /* Opening it as a file says whether it is absent, or a link to what is. */
    if (!exists || !(S_ISDIR(info.st_mode) || belongs_to_folder(path)))
        return tk_model_file_fill_from_gguf(model_file, path, err);

    const char *name = path + strlen(path), *weights_name = NULL;
    if (!S_ISDIR(info.st_mode)) {
        while (name > path && name[-1] != '/') name--;
        if (tk_name_ends_with(name, ".safetensors")) weights_name = name;
    }
    size_t folder_bytes = (size_t)(name - path);
    while (folder_bytes > 1 && path[folder_bytes - 1] == '/') folder_bytes--;
    char *folder = folder_bytes ? tk_strndup(path, folder_bytes) : tk_strdup(".");
    if (!folder) return tk_fail_memory(err, "opening the model");
    const tk_status status = tk_model_file_fill_from_folder(model_file, folder, weights_name, err);
    tk_free(folder);
    return status;
}

tk_status tk_model_file_open(const char *path, tk_model_file **out, tk_error *err)
{
    *out = tk_calloc(1, sizeof **out);
    if (!*out) return tk_fail_memory(err, "opening the model");
    const tk_status status = fill(*out, path, err);
    if (status != TK_OK) {
        tk_model_file_destroy(*out);
        *out = NULL;
    }
    return status;
}

static tk_status fill_from_previews(tk_model_file *model_file, tk_error *err)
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
    const tk_status status = fill_from_previews(*out, err);
    if (status != TK_OK) {
        tk_model_file_destroy(*out);
        *out = NULL;
    }
    return status;
}
