/* The tower's rows for the latest tiles. The prefix cache helps only if all that comes before an image is the same too,
 * and many clients put the question first. Each salt sees only its own. For the thread that uses the engine. */
#ifndef TK_TILE_CACHE_H
#define TK_TILE_CACHE_H

#include <sys/queue.h>

#include "engine/sequence.h"
#include "engine/vision/pictures.h"

/* Start from {0}. */
typedef struct {
    SLIST_HEAD(, tk_cached_tile) latest_first;
} tk_tile_cache;

/* Gives that tile of the sequence's pictures its rows, if they are here and the sequence may use them. */
bool tk_tile_cache_find(tk_tile_cache *cache, const tk_sequence *sequence, tk_pictures *pictures, int tile);

/* Keeps a copy, if there is memory, and drops the oldest tiles past `most_bytes`. */
void tk_tile_cache_add(tk_tile_cache *cache, const tk_sequence *sequence, const tk_pictures *pictures, int tile,
                       size_t most_bytes);

void tk_tile_cache_free(tk_tile_cache *cache);

#endif
