/* From what the user typed as MODEL to local files, downloading them if need be. */
#ifndef TK_HUB_H
#define TK_HUB_H

#include <stdbool.h>

#include "base/error.h"
#include "base/progress.h"
#include "file/model_file.h"

typedef struct {
    bool refresh; /* ask the hub even if a whole copy is here, as `pull` does */
    /* The total is 0 while waiting for the hub. */
    tk_progress progress;
    /* These let a model that cannot run be refused before anything is stored. The first needs only a few bytes; the
     * second is given a preview, made of the files' headers. Either may be NULL. */
    tk_status (*check_architecture)(const char *name, tk_error *err);
    tk_status (*check_model)(const tk_model_file *preview, tk_error *err);
} tk_hub_options;

/* `name` is a path, or owner/repo[:quant]. An existing path, or a hub name with a whole local copy, opens no
 * connection. The caller frees *path, a GGUF file or a folder. */
tk_status tk_hub_resolve(const char *name, const tk_hub_options *options, char **path, tk_error *err);

#endif
