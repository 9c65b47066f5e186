/* Choosing and fetching a model from a listed repository. `path` receives the local GGUF file or folder. */
#ifndef TK_HUB_PULL_H
#define TK_HUB_PULL_H

#include "hub/pull/download.h"
#include "hub/pull/quants.h"

/* `quants` is not empty. */
tk_status tk_hub_pull_gguf(tk_hub_repo *repo, const tk_hub_quants *quants, char path[PATH_MAX], tk_error *err);

tk_status tk_hub_pull_safetensors(tk_hub_repo *repo, char path[PATH_MAX], tk_error *err);

#endif
