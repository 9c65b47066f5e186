/* Bringing a repository's files to this machine. */
#ifndef TK_HUB_DOWNLOAD_H
#define TK_HUB_DOWNLOAD_H

#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/name.h"
#include "hub/pull/http.h"
#include "hub/pull/listing.h"

/* One repository, while it is being fetched. */
typedef struct {
    const tk_hub_name *name;
    const tk_hub_options *options;
    const tk_hub_cache *cache;
    tk_http *http;
    tk_hub_listing listing;
    /* For a registry, whose files are blobs: their address, up to the digest. The cache's folder is then a store of
     * Ollama's format, with no snapshots. */
    const char *blob_target;
} tk_hub_repo;

/* Extends file->head to `size_bytes` or the file's end, from a local copy if there is one. Stores nothing. */
tk_status tk_hub_read_head(tk_hub_repo *repo, tk_hub_file *file, uint64_t size_bytes, tk_error *err);

/* Gives options->check_model the model that the heads of `files` describe. */
tk_status tk_hub_check_model(const tk_hub_repo *repo, tk_hub_file *const *files, size_t count, tk_error *err);

/* Fails unless the disk has room for those of `files` that are not here yet. */
tk_status tk_hub_check_space(const tk_hub_repo *repo, tk_hub_file *const *files, size_t count, tk_error *err);

/* Puts the file in our snapshot of this commit, or among our blobs. */
tk_status tk_hub_place(tk_hub_repo *repo, tk_hub_file *file, tk_error *err);

/* Finds or makes a folder that has all of `files` under their paths. They appear there in the order given. */
tk_status tk_hub_gather(tk_hub_repo *repo, tk_hub_file *const *files, size_t count, char folder[PATH_MAX],
                        tk_error *err);

#endif
