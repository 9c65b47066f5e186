/* The prefix cache's disk tier. The thread that uses the engine loads pages and says which to keep; another thread
 * writes them. Whatever goes wrong with the disk is logged, and costs only time. */
#ifndef TK_PREFIX_DISK_H
#define TK_PREFIX_DISK_H

#include "engine/batch/scheduler.h"
#include "engine/cache/prefix_cache.h"

typedef struct tk_prefix_disk tk_prefix_disk;

enum {
    TK_DISK_MAX_FILES = 65536,  /* bounds the index, and the time to list the folder, when pages are small */
    TK_DISK_MAX_WAITING = 4096, /* pages that are due; further ones are left for their next use */
};

typedef struct {
    tk_disk_options options;
    uint64_t fingerprint;
    tk_kv_pool *pool;
    tk_kv_shape shape;
    tk_prefix_cache *memory; /* evicted from, to make room for a page that is loaded */
    tk_log log;
    tk_recurrent_layout recurrent;
    const tk_engine *source; /* if set, pages are written only while its tk_prefix_source_stamp() is the following */
    uint64_t source_stamp;
} tk_prefix_disk_setup;

/* Reads what the folder holds for this fingerprint. */
tk_status tk_prefix_disk_create(const tk_prefix_disk_setup *setup, tk_prefix_disk **out, tk_error *err);
void tk_prefix_disk_destroy(tk_prefix_disk *disk); /* flushes first */

const char *tk_prefix_disk_folder(const tk_prefix_disk *disk);

/* `sequence` holds a prefix of `tokens`. Lengthens it with stored pages while reading one is faster than computing its
 * tokens at `compute_ns` each (0: as when it was stored). True if it stopped only because the deadline had passed. */
bool tk_prefix_disk_extend(tk_prefix_disk *disk, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                           double compute_ns, int64_t deadline_ns);

/* The same for a model with window layers: to the longest prefix whose window is stored too. If it gives true, the
 * sequence lacks its window until it is called again. */
bool tk_prefix_disk_extend_windows(tk_prefix_disk *disk, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                                   double compute_ns, int64_t deadline_ns);

/* Has the sequence's first n_tokens written soon, unless they are less than a page. Holds their pages until then.
 * Of the window pages, it takes those that the sequence has pinned. */
void tk_prefix_disk_keep(tk_prefix_disk *disk, const tk_sequence *sequence, int n_tokens, double compute_ns);

/* The same two for a recurrent model. The first lengthens the sequence to the last stored snapshot within the tokens;
 * if it gives true, the sequence is ahead of its state until it is called again. The second keeps the sequence's own
 * state, unless a stored one has three quarters of its tokens. */
bool tk_prefix_disk_resume(tk_prefix_disk *disk, tk_sequence *sequence, const int32_t *tokens, int n_tokens,
                           double compute_ns, int64_t deadline_ns);
void tk_prefix_disk_keep_snapshot(tk_prefix_disk *disk, const tk_sequence *sequence, double compute_ns);

/* Releases the pages that have been written; with `unwritten`, also the rest, which then never are. */
void tk_prefix_disk_release(tk_prefix_disk *disk, bool unwritten);

/* Waits until all that was to be kept is written or given up. */
void tk_prefix_disk_flush(tk_prefix_disk *disk);

typedef struct {
    uint64_t held_bytes, written_bytes, loaded_tokens, faults, listings;
} tk_prefix_disk_usage;

/* For any thread; never waits for the disk. */
tk_prefix_disk_usage tk_prefix_disk_measure(tk_prefix_disk *disk);

#endif
