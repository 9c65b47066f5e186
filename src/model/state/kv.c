#include "model/state/kv.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/system/budget.h"

/* Address space is mapped several pages at a time, so that small pages too lie in huge ones. */
#define CHUNK_BYTES (32 * TK_MIB)
enum { ADDRESS_SPACE_SHARES = 8 }; /* a chunk takes at most one of what a limit has left */

/* Lies before each page, in a cache line of its own. */
typedef struct {
    _Alignas(64) size_t holders;
    void *note;
} page_header;

typedef struct {
    uint8_t *memory;
    size_t n_pages;
} chunk;

struct tk_kv_pool {
    size_t page_bytes, max_pages, mapped_pages, used_pages;
    chunk *chunks;
    size_t n_chunks, chunk_capacity;
    /* A stack, with room for every mapped page. Its top `n_resident` have their memory, and are in the quota. */
    uint8_t **free_pages;
    size_t n_resident, free_capacity;
    tk_mapper *mapper, *reader;
    tk_quota *quota;
};

static page_header *header_of(const uint8_t *page)
{
    return (page_header *)page - 1;
}

static size_t slot_bytes(const tk_kv_pool *pool)
{
    return sizeof(page_header) + pool->page_bytes;
}

static size_t count_free(const tk_kv_pool *pool)
{
    return pool->mapped_pages - pool->used_pages;
}

tk_status tk_kv_pool_create(size_t page_bytes, size_t max_pages, tk_kv_pool **out, tk_error *err)
{
    *out = tk_calloc(1, sizeof **out);
    if (!*out) return tk_fail_memory(err, "creating the KV cache");
    (*out)->page_bytes = page_bytes;
    (*out)->max_pages = max_pages;
    return TK_OK;
}

void tk_kv_pool_destroy(tk_kv_pool *pool)
{
    if (!pool) return;
    for (size_t i = 0; i < pool->n_chunks; i++)
        tk_mapper_unmap(pool->mapper, pool->chunks[i].memory, pool->chunks[i].n_pages * slot_bytes(pool));
    if (pool->quota) pool->quota->give_back(pool->quota, (pool->used_pages + pool->n_resident) * pool->page_bytes);
    tk_free(pool->free_pages);
    tk_free(pool->chunks);
    tk_free(pool);
}

void tk_kv_pool_set_mapper(tk_kv_pool *pool, tk_mapper *mapper)
{
    pool->mapper = mapper;
}

void tk_kv_pool_set_quota(tk_kv_pool *pool, tk_quota *quota)
{
    pool->quota = quota;
}

void tk_kv_pool_set_reader(tk_kv_pool *pool, tk_mapper *reader)
{
    pool->reader = reader;
}

void tk_kv_outdate(const tk_kv_pool *pool, const uint8_t *page, int first_token)
{
    if (pool->mapper) pool->mapper->outdate(pool->mapper, page, first_token);
    if (pool->reader) pool->reader->outdate(pool->reader, page, first_token);
}

tk_kv_usage tk_kv_pool_usage(const tk_kv_pool *pool)
{
    return (tk_kv_usage){pool->page_bytes, pool->max_pages, pool->used_pages, pool->n_resident};
}

/* The last of the address space is taken only if it is needed, since the rest of the program wants some too. */
static bool add_chunk(tk_kv_pool *pool, bool is_needed)
{
    const size_t share_bytes = tk_address_space_left_bytes() / ADDRESS_SPACE_SHARES + 1;
    size_t n_pages =
        TK_MIN(TK_CEIL_DIV(TK_MIN(CHUNK_BYTES, share_bytes), pool->page_bytes), pool->max_pages - pool->mapped_pages);
    if (!tk_reserve(&pool->chunks, &pool->chunk_capacity, pool->n_chunks + 1, sizeof(chunk)) ||
        !tk_reserve(&pool->free_pages, &pool->free_capacity, pool->mapped_pages + n_pages, sizeof *pool->free_pages))
        return false;
    uint8_t *memory;
    while (!(memory = tk_mapper_map(pool->mapper, n_pages * slot_bytes(pool), false)))
        if (!is_needed || !(n_pages /= 2)) return false;
    memmove(pool->free_pages + n_pages, pool->free_pages, count_free(pool) * sizeof *pool->free_pages);
    for (size_t i = 0; i < n_pages; i++)
        pool->free_pages[n_pages - 1 - i] = memory + i * slot_bytes(pool) + sizeof(page_header);
    pool->chunks[pool->n_chunks++] = (chunk){memory, n_pages};
    pool->mapped_pages += n_pages;
    return true;
}

static bool add_resident_page(tk_kv_pool *pool, bool is_needed)
{
    if (pool->n_resident == count_free(pool) && !add_chunk(pool, is_needed)) return false;
    if (pool->quota && !pool->quota->take(pool->quota, pool->page_bytes, is_needed)) return false;
    pool->n_resident++;
    return true;
}

bool tk_kv_pool_reserve(tk_kv_pool *pool, size_t n_pages)
{
    if (pool->used_pages + n_pages > pool->max_pages) return false;
    while (pool->n_resident < n_pages)
        if (!add_resident_page(pool, false)) return false;
    return true;
}

static int highest_first(const void *a, const void *b)
{
    const uintptr_t first = (uintptr_t) * (uint8_t *const *)a, second = (uintptr_t) * (uint8_t *const *)b;
    return (first < second) - (first > second);
}

/* Free pages [first, end) are neighbours. True if they were a whole chunk, which is then gone. */
static bool unmap_if_whole(tk_kv_pool *pool, size_t first, size_t end)
{
    for (chunk *at = pool->chunks; at < pool->chunks + pool->n_chunks; at++) {
        if (at->memory != (uint8_t *)header_of(pool->free_pages[end - 1]) || at->n_pages != end - first) continue;
        tk_mapper_unmap(pool->mapper, at->memory, at->n_pages * slot_bytes(pool));
        memmove(pool->free_pages + first, pool->free_pages + end, (count_free(pool) - end) * sizeof *pool->free_pages);
        pool->mapped_pages -= at->n_pages;
        *at = pool->chunks[--pool->n_chunks];
        return true;
    }
    return false;
}

/* Plain memory keeps its addresses, which a limit on address space might not give again. A mapper's memory may be
 * pinned by a GPU, so it can go only a whole chunk at a time. */
void tk_kv_pool_trim(tk_kv_pool *pool)
{
    if (!pool->n_resident) return;
    uint8_t **pages = pool->free_pages;
    qsort(pages, count_free(pool), sizeof *pages, highest_first);
    for (size_t first = 0, end; first < count_free(pool); first = end) {
        for (end = first + 1; end < count_free(pool) && pages[end] + slot_bytes(pool) == pages[end - 1];) end++;
        if (!pool->mapper)
            tk_discard(header_of(pages[end - 1]), (end - first) * slot_bytes(pool));
        else if (unmap_if_whole(pool, first, end))
            end = first;
    }
    if (pool->quota) pool->quota->give_back(pool->quota, pool->n_resident * pool->page_bytes);
    pool->n_resident = 0;
}

tk_status tk_kv_take(tk_kv_pool *pool, uint8_t **page, tk_error *err)
{
    if (pool->used_pages == pool->max_pages)
        return tk_fail(err, TK_NO_MEMORY,
                       "the memory budget holds the KV cache of %zu tokens, all in use: raise --memory",
                       pool->max_pages * TK_PAGE_TOKENS);
    if (!pool->n_resident && !add_resident_page(pool, true))
        return tk_fail(err, TK_NO_MEMORY, "out of memory for the KV cache after %zu tokens",
                       pool->used_pages * TK_PAGE_TOKENS);
    *page = pool->free_pages[count_free(pool) - 1];
    pool->n_resident--;
    *header_of(*page) = (page_header){.holders = 1};
    pool->used_pages++;
    tk_kv_outdate(pool, *page, 0);
    return TK_OK;
}

void tk_kv_retain(uint8_t *page)
{
    if (page) header_of(page)->holders++;
}

void tk_kv_release(tk_kv_pool *pool, uint8_t *page)
{
    if (!page) return;
    page_header *header = header_of(page);
    assert(header->holders > 0);
    if (--header->holders) return;
    pool->free_pages[count_free(pool)] = page;
    pool->n_resident++;
    pool->used_pages--;
}

bool tk_kv_is_shared(const uint8_t *page)
{
    return page && header_of(page)->holders > 1;
}

void **tk_kv_note(const uint8_t *page)
{
    return &header_of(page)->note;
}

tk_status tk_kv_own(tk_kv_pool *pool, uint8_t **page, tk_error *err)
{
    if (!tk_kv_is_shared(*page)) return TK_OK;
    uint8_t *copy;
    TK_TRY(tk_kv_take(pool, &copy, err));
    memcpy(copy, *page, pool->page_bytes);
    tk_kv_release(pool, *page);
    *page = copy;
    return TK_OK;
}
