/* Choosing and fetching a model from a listed repository, or from Ollama's registry. `path` receives the local GGUF
 * file or folder. */
#ifndef TK_HUB_PULL_H
#define TK_HUB_PULL_H

#include "hub/ollama/name.h"
#include "hub/pull/download.h"
#include "hub/pull/quants.h"

/* `quants` is not empty. */
tk_status tk_hub_pull_gguf(tk_hub_repo *repo, const tk_hub_quants *quants, char path[PATH_MAX], tk_error *err);

tk_status tk_hub_pull_safetensors(tk_hub_repo *repo, char path[PATH_MAX], tk_error *err);

/* Fails, from its header alone, unless this one file is a model that runs. */
tk_status tk_hub_check_gguf(tk_hub_repo *repo, tk_hub_file *file, tk_error *err);

tk_status tk_hub_pull_ollama(const tk_ollama_name *name, const tk_hub_options *options, char path[PATH_MAX],
                             tk_error *err);

#endif
