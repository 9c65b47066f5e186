#include "model/state/kv.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"

/* Address space is mapped several pages at a time, so that small pages too lie in huge ones. */
#define CHUNK_BYTES (32 * TK_MIB)

/* Lies before each page, in a cache line of its own. */
typedef struct {
    _Alignas(64) size_t holders;
    uint8_t *next_returned;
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
    size_t used_in_last_chunk;
    uint8_t *returned;
    tk_mapper *mapper;
};

static page_header *header_of(const uint8_t *page)
{
    return (page_header *)page - 1;
}

static size_t slot_bytes(const tk_kv_pool *pool)
{
    return sizeof(page_header) + pool->page_bytes;
}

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
        tk_mapper_unmap(pool->mapper, pool->chunks[i].memory, pool->chunks[i].n_pages * slot_bytes(pool));
    tk_free(pool->chunks);
    tk_free(pool);
}

void tk_kv_pool_set_mapper(tk_kv_pool *pool, tk_mapper *mapper)
{
    pool->mapper = mapper;
}

void tk_kv_outdate(const tk_kv_pool *pool, const uint8_t *page, int first_token)
{
    if (pool->mapper) pool->mapper->outdate(pool->mapper, page, first_token);
}

tk_kv_usage tk_kv_pool_usage(const tk_kv_pool *pool)
{
    return (tk_kv_usage){pool->page_bytes, pool->max_pages, pool->used_pages};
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
    uint8_t *memory = tk_mapper_map(pool->mapper, n_pages * slot_bytes(pool), false);
    if (!memory)
        return tk_fail(err, TK_NO_MEMORY, "out of memory for the KV cache after %zu tokens",
                       pool->mapped_pages * TK_PAGE_TOKENS);
    pool->chunks[pool->n_chunks++] = (chunk){memory, n_pages};
    pool->mapped_pages += n_pages;
    pool->used_in_last_chunk = 0;
    return TK_OK;
}

tk_status tk_kv_take(tk_kv_pool *pool, uint8_t **page, tk_error *err)
{
    if (pool->returned) {
        *page = pool->returned;
        pool->returned = header_of(*page)->next_returned;
    } else {
        if (!pool->n_chunks || pool->used_in_last_chunk == pool->chunks[pool->n_chunks - 1].n_pages)
            TK_TRY(add_chunk(pool, err));
        uint8_t *slot = pool->chunks[pool->n_chunks - 1].memory + pool->used_in_last_chunk++ * slot_bytes(pool);
        *page = slot + sizeof(page_header);
    }
    *header_of(*page) = (page_header){.holders = 1};
    pool->used_pages++;
    tk_kv_outdate(pool, *page, 0);
    return TK_OK;
}

void tk_kv_retain(uint8_t *page)
{
    header_of(page)->holders++;
}

void tk_kv_release(tk_kv_pool *pool, uint8_t *page)
{
    page_header *header = header_of(page);
    assert(header->holders > 0);
    if (--header->holders) return;
    header->next_returned = pool->returned;
    pool->returned = page;
    pool->used_pages--;
}

bool tk_kv_is_shared(const uint8_t *page)
{
    return header_of(page)->holders > 1;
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

void tk_kv_erase(tk_kv_shape shape, uint8_t *page, int first_token)
{
    static const float zeros[TK_MAX_HEAD_DIM];
    for (size_t head = 0; head < tk_kv_page_bytes(shape); head += tk_kv_head_bytes(shape))
        for (int token = first_token; token < TK_PAGE_TOKENS; token++)
            tk_kv_head_write(&tk_kernels_ref, shape, page + head, token, zeros, zeros);
}

tk_status tk_kv_grow(tk_kv_pool *pool, tk_kv_pages *pages, int n_tokens, tk_error *err)
{
    const size_t wanted = TK_CEIL_DIV((size_t)n_tokens, TK_PAGE_TOKENS);
    if (!tk_reserve(&pages->pages, &pages->capacity, wanted, sizeof *pages->pages))
        return tk_fail_memory(err, "growing the KV cache");
    for (; pages->count < wanted; pages->count++) TK_TRY(tk_kv_take(pool, &pages->pages[pages->count], err));
    return TK_OK;
}

void tk_kv_shrink(tk_kv_pool *pool, tk_kv_pages *pages, int n_tokens)
{
    while (pages->count > TK_CEIL_DIV((size_t)n_tokens, TK_PAGE_TOKENS))
        tk_kv_release(pool, pages->pages[--pages->count]);
    if (n_tokens) return;
    tk_free(pages->pages);
    *pages = (tk_kv_pages){0};
}
