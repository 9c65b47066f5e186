#include "hub/pull/heads.h"

#include <string.h>

static const char *name_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* A head's errors only cost guesses, so of two that are as like the model the smaller is the better. */
tk_hub_file *tk_hub_find_head(const tk_hub_listing *listing, const tk_hub_quant *quant)
{
    const char *model_path = quant->file->path, *model_name = name_of(model_path);
    tk_hub_file *best = NULL;
    int best_likeness = -1;
    for (tk_hub_file *file = listing->files; file < listing->files + listing->count; file++) {
        const char *name = name_of(file->path);
        const bool is_near = name == file->path || (name - file->path == model_name - model_path &&
                                                    !strncmp(file->path, model_path, (size_t)(name - file->path)));
        if (!is_near || strncmp(name, "mtp-", strlen("mtp-")) != 0 || !tk_name_ends_with(name, ".gguf")) continue;
        const int likeness = tk_name_head_likeness(name, model_name);
        if (best && (likeness < best_likeness || (likeness == best_likeness && file->size_bytes >= best->size_bytes)))
            continue;
        best = file;
        best_likeness = likeness;
    }
    return best;
}
