/* Threads that share out a range of work by claiming parts of it, so that a slow or busy core takes less.
 *
 * There is no barrier: a call waits only for parts that were claimed, never for a thread that is late. */
#ifndef TK_POOL_H
#define TK_POOL_H

#include <stdatomic.h>

#include "base/error.h"
#include "base/system/topology.h"

typedef struct tk_pool tk_pool;

/* Does units [first, end). `thread` is below the pool's count, and no two running calls share one. */
typedef void tk_pool_work(void *context, int first, int end, int thread);

/* Starts cores->threads - 1 workers; the caller of tk_pool_run() is thread 0. */
tk_status tk_pool_create(const tk_cores *cores, tk_pool **out, tk_error *err);
void tk_pool_destroy(tk_pool *pool);

/* The pool then lasts until it is destroyed once more. Returns its argument, which may be NULL. */
tk_pool *tk_pool_retain(tk_pool *pool);

/* Returns when all units are done. Claims start at no more than `largest_claim` units and shrink towards one, so that
 * the threads finish together. One caller at a time. */
void tk_pool_run(tk_pool *pool, int n_units, int largest_claim, tk_pool_work *work, void *context);

/* The same for work that streams through memory. Each thread has a run of neighbouring units, so that what one unit
 * prefetches is what that thread needs next. One that finishes early takes from the ends of the others' runs. */
void tk_pool_stream(tk_pool *pool, int n_units, tk_pool_work *work, void *context);

/* The first failure among a pool's threads. Start from {0}. */
typedef struct {
    atomic_int status;
    tk_error error;
} tk_first_failure;

static inline void tk_failure_note(tk_first_failure *failure, tk_status status, const tk_error *err)
{
    int none = TK_OK;
    if (status != TK_OK && atomic_compare_exchange_strong(&failure->status, &none, (int)status)) failure->error = *err;
}

/* After the run: gives the failure, if there was one, and forgets it. */
static inline tk_status tk_failure_take(tk_first_failure *failure, tk_error *err)
{
    if (!atomic_load(&failure->status)) return TK_OK;
    *err = failure->error;
    return (tk_status)atomic_exchange(&failure->status, TK_OK);
}

/* Brackets a series of runs, keeping the calling thread on the pool's cores meanwhile. */
void tk_pool_enter(tk_pool *pool);
void tk_pool_leave(tk_pool *pool);

#endif
