#include "engine/cache/tile_cache.h"

#include <string.h>

#include "base/memory.h"

typedef struct {
    tk_prefix_id salt;
    uint8_t digest[TK_DIGEST_BYTES];
    int64_t index;
} tile_key;

typedef struct tk_cached_tile {
    SLIST_ENTRY(tk_cached_tile) link;
    tile_key key;
    bool is_exact;
    size_t size_bytes;
    float rows[];
} tk_cached_tile;

static tile_key key_of(const tk_sequence *sequence, const tk_pictures *pictures, int tile)
{
    tile_key key = {.salt = sequence->salt, .index = pictures->sources[tile].index};
    memcpy(key.digest, pictures->items[pictures->sources[tile].picture].digest, sizeof key.digest);
    return key;
}

bool tk_tile_cache_find(tk_tile_cache *cache, const tk_sequence *sequence, tk_pictures *pictures, int tile)
{
    const tile_key key = key_of(sequence, pictures, tile);
    tk_cached_tile *found;
    SLIST_FOREACH(found, &cache->latest_first, link)
    if (!memcmp(&found->key, &key, sizeof key) && (found->is_exact || !sequence->exact_only)) break;
    float *rows = found ? tk_malloc(found->size_bytes) : NULL;
    if (!rows) return false;
    pictures->tiles[tile].rows = memcpy(rows, found->rows, found->size_bytes);
    pictures->tiles[tile].is_exact = found->is_exact;
    SLIST_REMOVE(&cache->latest_first, found, tk_cached_tile, link);
    SLIST_INSERT_HEAD(&cache->latest_first, found, link);
    return true;
}

static void keep_within(tk_tile_cache *cache, size_t most_bytes)
{
    for (tk_cached_tile **at = &SLIST_FIRST(&cache->latest_first), *entry; (entry = *at);) {
        if (entry->size_bytes <= most_bytes) {
            most_bytes -= entry->size_bytes;
            at = &SLIST_NEXT(entry, link);
        } else {
            *at = SLIST_NEXT(entry, link);
            tk_free(entry);
        }
    }
}

void tk_tile_cache_add(tk_tile_cache *cache, const tk_sequence *sequence, const tk_pictures *pictures, int tile,
                       size_t most_bytes)
{
    const tk_image_tile *own = &pictures->tiles[tile];
    const size_t size_bytes = (size_t)(own->end - own->begin) * own->width * sizeof *own->rows;
    tk_cached_tile *entry = size_bytes <= most_bytes ? tk_malloc(sizeof *entry + size_bytes) : NULL;
    if (!entry) return;
    *entry = (tk_cached_tile){.key = key_of(sequence, pictures, tile), own->is_exact, size_bytes};
    memcpy(entry->rows, own->rows, size_bytes);
    SLIST_INSERT_HEAD(&cache->latest_first, entry, link);
    keep_within(cache, most_bytes);
}

void tk_tile_cache_free(tk_tile_cache *cache)
{
    keep_within(cache, 0);
}
