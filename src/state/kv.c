#include "state/kv.h"

#include <string.h>

#include "base/memory.h"

/* Address space is mapped several pages at a time, so that small pages too lie in huge ones. */
#define CHUNK_BYTES (32 * TK_MIB)

typedef struct {
    uint8_t *memory;
    size_t n_pages;
} chunk;

struct tk_kv_pool {
    size_t page_bytes, max_pages, mapped_pages;
    chunk *chunks;
    size_t n_chunks, chunk_capacity;
    size_t used_in_last_chunk;
    uint8_t *returned; /* a list, linked through each page's first bytes */
};

tk_status tk_kv_pool_create(tk_kv_shape shape, size_t max_pages, tk_kv_pool **out, tk_error *err)
{
    *out = tk_calloc(1, sizeof **out);
    if (!*out) return tk_fail_memory(err, "creating the KV cache");
    (*out)->page_bytes = tk_kv_page_bytes(shape);
    (*out)->max_pages = max_pages;
    return TK_OK;
}

void tk_kv_pool_destroy(tk_kv_pool *pool)
{
    if (!pool) return;
    for (size_t i = 0; i < pool->n_chunks; i++)
        tk_unmap(pool->chunks[i].memory, pool->chunks[i].n_pages * pool->page_bytes);
    tk_free(pool->chunks);
    tk_free(pool);
}

static tk_status add_chunk(tk_kv_pool *pool, tk_error *err)
{
    const size_t n_pages = TK_MIN(TK_CEIL_DIV(CHUNK_BYTES, pool->page_bytes), pool->max_pages - pool->mapped_pages);
    if (!n_pages)
        return tk_fail(err, TK_NO_MEMORY,
                       "the memory budget holds the KV cache of %zu tokens, all in use: raise --memory",
                       pool->max_pages * TK_PAGE_TOKENS);
    if (!tk_reserve(&pool->chunks, &pool->chunk_capacity, pool->n_chunks + 1, sizeof(chunk)))
        return tk_fail_memory(err, "growing the KV cache");
    uint8_t *memory = tk_map(n_pages * pool->page_bytes, true);
    if (!memory)
        return tk_fail(err, TK_NO_MEMORY, "out of memory for the KV cache after %zu tokens",
                       pool->mapped_pages * TK_PAGE_TOKENS);
    pool->chunks[pool->n_chunks++] = (chunk){memory, n_pages};
    pool->mapped_pages += n_pages;
    pool->used_in_last_chunk = 0;
    return TK_OK;
}

static tk_status take_page(tk_kv_pool *pool, uint8_t **page, tk_error *err)
{
    if (pool->returned) {
        *page = pool->returned;
        memcpy(&pool->returned, *page, sizeof pool->returned);
        return TK_OK;
    }
    if (!pool->n_chunks || pool->used_in_last_chunk == pool->chunks[pool->n_chunks - 1].n_pages)
        TK_TRY(add_chunk(pool, err));
    *page = pool->chunks[pool->n_chunks - 1].memory + pool->used_in_last_chunk++ * pool->page_bytes;
    return TK_OK;
}

tk_status tk_kv_grow(tk_kv_pool *pool, tk_kv_pages *pages, int n_tokens, tk_error *err)
{
    const size_t wanted = TK_CEIL_DIV((size_t)n_tokens, TK_PAGE_TOKENS);
    if (!tk_reserve(&pages->pages, &pages->capacity, wanted, sizeof *pages->pages))
        return tk_fail_memory(err, "growing the KV cache");
    for (; pages->count < wanted; pages->count++) TK_TRY(take_page(pool, &pages->pages[pages->count], err));
    return TK_OK;
}

void tk_kv_shrink(tk_kv_pool *pool, tk_kv_pages *pages, int n_tokens)
{
    while (pages->count > TK_CEIL_DIV((size_t)n_tokens, TK_PAGE_TOKENS)) {
        uint8_t *page = pages->pages[--pages->count];
        memcpy(page, &pool->returned, sizeof pool->returned);
        pool->returned = page;
    }
    if (n_tokens) return;
    tk_free(pages->pages);
    *pages = (tk_kv_pages){0};
}
