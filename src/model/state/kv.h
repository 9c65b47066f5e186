/* The pool of pages that hold the state of sequences (layers.h). Pages are taken from the budget as they are used.
 * They count their holders, and one with several is never written. One thread uses a pool at a time. */
#ifndef TK_KV_H
#define TK_KV_H

#include <stdbool.h>

#include "base/mapper.h"
#include "base/quota.h"
#include "model/state/layers.h"

typedef struct tk_kv_pool tk_kv_pool;

tk_status tk_kv_pool_create(size_t page_bytes, size_t max_pages, tk_kv_pool **out, tk_error *err);
void tk_kv_pool_destroy(tk_kv_pool *pool);

/* Before the first page is taken. */
void tk_kv_pool_set_mapper(tk_kv_pool *pool, tk_mapper *mapper);
void tk_kv_pool_set_quota(tk_kv_pool *pool, tk_quota *quota);

/* The mapper of another model that reads these pages, and so must hear of changes. It outlasts the last of those. */
void tk_kv_pool_set_reader(tk_kv_pool *pool, tk_mapper *reader);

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

/* A page with one holder and any content. It goes back to the pool when its last holder releases it. The three
 * calls that follow this one accept NULL, which stands for a page that is not held. */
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

#endif
