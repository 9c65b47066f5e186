/* Finding a whole model in the caches, without the hub. */
#ifndef TK_HUB_LOCAL_H
#define TK_HUB_LOCAL_H

#include "hub/cache.h"

/* `quant` is empty for the best one that is here. Leaves `path` empty if there is none. */
tk_status tk_hub_find_local(const tk_hub_cache *cache, const char *quant, char path[PATH_MAX], tk_error *err);

/* Whether a snapshot with these files has all that a safetensors model needs beside its weights. */
bool tk_hub_has_side_files(const tk_hub_snapshot *snapshot, const tk_hub_listing *listing);

#endif
