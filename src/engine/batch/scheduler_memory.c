/* Keeps the prefix cache within what the ledger allows, which falls when other models or programs take memory. */
#include "engine/batch/scheduler_internal.h"
#include "engine/internal.h"

enum { CHECK_INTERVAL_NS = 500000000 };

/* The pages that are in memory, but that no running job is using. Jobs that share a prefix make it seem fewer. */
static size_t spare_pages(const tk_scheduler *scheduler)
{
    const tk_kv_usage pool = tk_kv_pool_usage(scheduler->pool);
    size_t n_running = 0;
    for (int i = 0; i < scheduler->n_running; i++) n_running += tk_sequence_pages_held(scheduler->running[i]->sequence);
    return pool.idle_pages + pool.used_pages - TK_MIN(n_running, pool.used_pages);
}

/* A solo caller's cache is only its own conversation, and simulated pages hold nothing. */
static bool is_limited(const tk_scheduler *scheduler)
{
    return !scheduler->is_solo && scheduler->engine->machine.evidence != TK_SIMULATED;
}

bool tk_scheduler_holds_memory(const tk_scheduler *scheduler)
{
    return is_limited(scheduler) && spare_pages(scheduler) > 0;
}

void tk_scheduler_limit_memory(tk_scheduler *scheduler)
{
    if (!is_limited(scheduler) || tk_now_ns() < scheduler->memory_check_ns) return;
    scheduler->memory_check_ns = tk_now_ns() + CHECK_INTERVAL_NS;
    if (scheduler->disk) tk_prefix_disk_release(scheduler->disk, false);
    const tk_kv_usage pool = tk_kv_pool_usage(scheduler->pool);
    const size_t n_spare = spare_pages(scheduler);
    const size_t limit_bytes = tk_account_cache_limit(&scheduler->engine->binding.account, n_spare * pool.page_bytes,
                                                      pool.max_pages * pool.page_bytes, scheduler->has_cache_size);
    if (n_spare * pool.page_bytes <= limit_bytes) return;
    const size_t n_excess = n_spare - limit_bytes / pool.page_bytes;
    while (tk_kv_pool_usage(scheduler->pool).idle_pages < n_excess && tk_prefix_cache_evict(scheduler->cache)) continue;
    tk_kv_pool_trim(scheduler->pool);
    tk_scheduler_show_counts(scheduler, 0);
}
