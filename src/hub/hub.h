/* From what the user typed as MODEL to local files, downloading them if need be. */
#ifndef TK_HUB_H
#define TK_HUB_H

#include <stdbool.h>

#include "base/error.h"
#include "base/progress.h"
#include "file/model_file.h"
#include "hub/ollama/manifest.h"

#define TK_HUB_CHECKING "checking " /* starts the label of progress that is reading a local file, not downloading */

typedef struct {
    bool refresh; /* ask the hub even if a whole copy is here, as `pull` does */
    /* The total is 0 while waiting for the hub. */
    tk_progress progress;
    /* These let a model that cannot run be refused before anything is stored. The first needs only a few bytes; the
     * second is given a preview, made of the files' headers. Either may be NULL. */
    tk_status (*check_architecture)(const char *name, tk_error *err);
    tk_status (*check_model)(const tk_model_file *preview, tk_error *err);
    /* Whether an mmproj of this projector type is worth fetching with its model. If NULL, none is. */
    bool (*runs_tower)(const char *type);
    /* Hears of each step of a pull from Ollama's registry, in Ollama's words, with the progress's context. The step
     * "pulling" has a layer. May be NULL. */
    void (*begin_step)(void *context, const char *step, const tk_ollama_layer *layer);
} tk_hub_options;

/* `name` is a path, owner/repo[:quant], or a name of Ollama's. An existing path, or a name with a whole local copy,
 * opens no connection. The caller frees *path, a GGUF file or a folder. */
tk_status tk_hub_resolve(const char *name, const tk_hub_options *options, char **path, tk_error *err);

/* Downloads a model or brings it up to date, and never takes the name for a path. Ollama's clients write
 * NAMESPACE/MODEL without a host, so such a name is sought in Ollama's registry if Hugging Face does not have it.
 * `is_insecure` lets a registry that the name gives be reached without TLS. */
tk_status tk_hub_pull_for_ollama_client(const char *text, bool is_insecure, const tk_hub_options *options,
                                        tk_error *err);

#endif
