/* The local copies of one repository: troika's, and those of Hugging Face's client, which are only read. Both have
 * the layout models--OWNER--REPO/snapshots/COMMIT/PATH, with the current commit in refs/main. */
#ifndef TK_HUB_CACHE_H
#define TK_HUB_CACHE_H

#include <limits.h>
#include <time.h>

#include "base/progress.h"
#include "hub/name.h"
#include "hub/pull/listing.h"

typedef struct {
    char *folder;
    enum {
        TK_SNAPSHOT_PULLED,     /* the commit of our last pull */
        TK_SNAPSHOT_MAIN,       /* the commit that Hugging Face's cache has for the main branch */
        TK_SNAPSHOT_OLDER,      /* ours, or in a cache that names no main branch */
        TK_SNAPSHOT_ANY_BRANCH, /* perhaps another model: good only for files whose checksum is known */
    } standing;
    bool ours;
    time_t changed;
} tk_hub_snapshot;

typedef struct {
    char folder[PATH_MAX];      /* ours, which may not exist yet */
    tk_hub_snapshot *snapshots; /* by standing, then newest first */
    size_t count, capacity;
} tk_hub_cache;

/* Writes nothing. Call tk_hub_cache_free() after a failure too. */
tk_status tk_hub_cache_open(const tk_hub_name *name, tk_hub_cache *cache, tk_error *err);
void tk_hub_cache_free(tk_hub_cache *cache);

/* Sets file->copy to `path` if that has the file's size and checksum. */
tk_status tk_hub_cache_try(tk_hub_file *file, const char *path, const tk_progress *progress, tk_error *err);

/* Sets file->copy if any snapshot has the file. Searches only once. */
tk_status tk_hub_cache_seek(const tk_hub_cache *cache, tk_hub_file *file, const tk_progress *progress, tk_error *err);

/* Records the commit that later runs should prefer. */
tk_status tk_hub_cache_set_pulled(const tk_hub_cache *cache, const char *commit, tk_error *err);

#endif
