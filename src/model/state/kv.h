/* Keys and values, in pages of TK_PAGE_TOKENS tokens that are taken from the budget as they are used. A page holds
 * every layer of attention, and within a layer every KV head, in the layout of kernel/attention.h or q8_page.h. Pages
 * count their holders, and one with several is never written. One thread uses a pool at a time. */
#ifndef TK_KV_H
#define TK_KV_H

#include <stdbool.h>

#include "base/mapper.h"
#include "base/quota.h"
#include "kernel/q8_page.h"

typedef struct {
    int n_layers, n_kv_heads, head_dim;
    bool is_q8_0;      /* otherwise F16 */
    const int *places; /* where only some of a model's layers have attention: each one's place among those; or NULL */
} tk_kv_shape;

static inline size_t tk_kv_head_bytes(tk_kv_shape shape)
{
    return shape.is_q8_0 ? tk_q8_page_bytes(shape.head_dim) : tk_head_page_bytes(shape.head_dim);
}

static inline void tk_kv_head_write(const tk_kernels *kernels, tk_kv_shape shape, uint8_t *head, int token,
                                    const float *key, const float *value)
{
    if (shape.is_q8_0)
        tk_q8_page_write(head, shape.head_dim, token, key, value);
    else
        tk_head_page_write(kernels, head, shape.head_dim, token, key, value);
}

static inline size_t tk_kv_head_offset(tk_kv_shape shape, int layer, int kv_head)
{
    const size_t place = (size_t)(shape.places ? shape.places[layer] : layer);
    return (place * shape.n_kv_heads + kv_head) * tk_kv_head_bytes(shape);
}

static inline size_t tk_kv_page_bytes(tk_kv_shape shape)
{
    return (size_t)shape.n_layers * shape.n_kv_heads * tk_kv_head_bytes(shape);
}

typedef struct tk_kv_pool tk_kv_pool;

/* One sequence's pages, in order. Start from {0}. */
typedef struct {
    uint8_t **pages;
    size_t count, capacity;
} tk_kv_pages;

tk_status tk_kv_pool_create(tk_kv_shape shape, size_t max_pages, tk_kv_pool **out, tk_error *err);
void tk_kv_pool_destroy(tk_kv_pool *pool);

/* Before the first page is taken. */
void tk_kv_pool_set_mapper(tk_kv_pool *pool, tk_mapper *mapper);
void tk_kv_pool_set_quota(tk_kv_pool *pool, tk_quota *quota);

typedef struct {
    size_t page_bytes, max_pages, used_pages;
    size_t idle_pages; /* free, but still in memory */
} tk_kv_usage;

tk_kv_usage tk_kv_pool_usage(const tk_kv_pool *pool);

/* Makes sure that so many pages can be taken. False if the budget or the system has no memory to spare for them: the
 * caller should then release some. */
bool tk_kv_pool_reserve(tk_kv_pool *pool, size_t n_pages);

/* Gives the memory of the free pages back to the system. */
void tk_kv_pool_trim(tk_kv_pool *pool);

/* A page with one holder and any content. It goes back to the pool when its last holder releases it. */
tk_status tk_kv_take(tk_kv_pool *pool, uint8_t **page, tk_error *err);
void tk_kv_retain(uint8_t *page);
void tk_kv_release(tk_kv_pool *pool, uint8_t *page);
bool tk_kv_is_shared(const uint8_t *page);

/* A pointer that the prefix cache keeps with the page; NULL when the page is taken. */
void **tk_kv_note(const uint8_t *page);

/* Makes the page writable: a shared one is replaced by a copy. */
tk_status tk_kv_own(tk_kv_pool *pool, uint8_t **page, tk_error *err);

/* To be called before a page that was taken earlier is written from `first_token` on. */
void tk_kv_outdate(const tk_kv_pool *pool, const uint8_t *page, int first_token);

/* Zeroes the state of a page's tokens from `first_token` on. `page` may be a copy outside any pool. */
void tk_kv_erase(tk_kv_shape shape, uint8_t *page, int first_token);

/* Takes pages until `n_tokens` fit. On failure the pages taken so far stay. */
tk_status tk_kv_grow(tk_kv_pool *pool, tk_kv_pages *pages, int n_tokens, tk_error *err);

/* Releases the pages that `n_tokens` do not need; at zero, the list's own memory too. */
void tk_kv_shrink(tk_kv_pool *pool, tk_kv_pages *pages, int n_tokens);

#endif
