#include "base/pool.h"

#include "base/memory.h"
#include "base/thread.h"
#include "base/util.h"

enum {
    AWAKE_NS = 5000000,   /* longer than sampling and printing a token, so that workers never sleep within a reply */
    PATIENCE_NS = 300000, /* a claim that takes longer than this may belong to a thread that has lost its core */
};

typedef struct {
    tk_pool *pool;
    int index;
    pthread_t id;
} worker;

struct tk_pool {
    /* The largest claim in the high half, the unclaimed units in the low. It holds all that a claim depends on, so a
     * successful exchange is a valid claim on the current job, whichever job the thread first saw. */
    _Alignas(128) _Atomic uint64_t offer;
    int n_units;
    tk_pool_work *work;
    void *context;

    _Alignas(128) atomic_int finished_units;

    _Alignas(128) atomic_int sleepers;
    atomic_bool stopping;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    tk_cores cores;
    cpu_set_t callers_cpus;
    bool caller_moved;
    int n_workers;
    atomic_int n_retained;
    worker workers[];
};

static size_t pool_bytes(int threads)
{
    return sizeof(tk_pool) + (size_t)threads * sizeof(worker);
}

static void work_while_offered(tk_pool *pool, int thread)
{
    uint64_t offer = atomic_load(&pool->offer);
    while ((uint32_t)offer) {
        const int left = (int)(uint32_t)offer, largest = (int)(offer >> 32);
        /* A third of a fair share: a core at a third of the others' speed still finishes its claim in time. */
        const int count = TK_MAX(1, TK_MIN(largest, left / (3 * pool->cores.threads)));
        if (!atomic_compare_exchange_weak(&pool->offer, &offer, offer - (uint64_t)count)) continue;
        const int first = pool->n_units - left;
        pool->work(pool->context, first, first + count, thread);
        atomic_fetch_add(&pool->finished_units, count);
        offer = atomic_load(&pool->offer);
    }
}

static bool is_needed(tk_pool *pool)
{
    return (uint32_t)atomic_load(&pool->offer) || atomic_load(&pool->stopping);
}

static void wait_until_needed(tk_pool *pool)
{
    for (tk_spin spin = {0}; !is_needed(pool);) {
        if (tk_spin_on(&spin, AWAKE_NS, true)) continue;
        pthread_mutex_lock(&pool->mutex);
        atomic_fetch_add(&pool->sleepers, 1);
        if (!is_needed(pool)) pthread_cond_wait(&pool->wake, &pool->mutex);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->mutex);
        spin = (tk_spin){0};
    }
}

static void wake_sleepers(tk_pool *pool)
{
    if (!atomic_load(&pool->sleepers)) return;
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static void *worker_main(void *argument)
{
    const worker *self = argument;
    tk_pool *pool = self->pool;
    while (!atomic_load(&pool->stopping)) {
        work_while_offered(pool, self->index);
        wait_until_needed(pool);
    }
    return NULL;
}

tk_status tk_pool_create(const tk_cores *cores, tk_pool **out, tk_error *err)
{
    *out = NULL;
    tk_pool *pool = tk_map(pool_bytes(cores->threads), false);
    if (!pool) return tk_fail_memory(err, "starting threads");
    pool->cores = *cores;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (; pool->n_workers < cores->threads - 1; pool->n_workers++) {
        worker *next = &pool->workers[pool->n_workers];
        *next = (worker){.pool = pool, .index = pool->n_workers + 1};
        const tk_status status = tk_thread_start(&next->id, worker_main, next, err);
        if (status != TK_OK) {
            tk_pool_destroy(pool);
            return status;
        }
        tk_thread_confine(next->id, cores);
    }
    *out = pool;
    return TK_OK;
}

tk_pool *tk_pool_retain(tk_pool *pool)
{
    if (pool) pool->n_retained++;
    return pool;
}

void tk_pool_destroy(tk_pool *pool)
{
    if (!pool || pool->n_retained-- > 0) return;
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (int i = 0; i < pool->n_workers; i++) pthread_join(pool->workers[i].id, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    tk_unmap(pool, pool_bytes(pool->cores.threads));
}

void tk_pool_run(tk_pool *pool, int n_units, int largest_claim, tk_pool_work *work, void *context)
{
    if (n_units <= 1 || !pool->n_workers) {
        for (int first = 0; first < n_units; first += TK_MIN(largest_claim, n_units))
            work(context, first, first + TK_MIN(largest_claim, n_units - first), 0);
        return;
    }
    pool->n_units = n_units;
    pool->work = work;
    pool->context = context;
    atomic_store_explicit(&pool->finished_units, 0, memory_order_relaxed);
    atomic_store(&pool->offer, (uint64_t)largest_claim << 32 | (uint64_t)n_units);
    wake_sleepers(pool);
    work_while_offered(pool, 0);
    /* Yielding here would give a whole time slice to another program; a nap gives the core back soon. */
    for (tk_spin spin = {0}; atomic_load(&pool->finished_units) < n_units;)
        if (!tk_spin_on(&spin, PATIENCE_NS, false)) nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void tk_pool_enter(tk_pool *pool)
{
    pool->caller_moved = pool->cores.confined &&
                         sched_getaffinity(0, sizeof pool->callers_cpus, &pool->callers_cpus) == 0 &&
                         sched_setaffinity(0, sizeof pool->cores.cpus, &pool->cores.cpus) == 0;
}

void tk_pool_leave(tk_pool *pool)
{
    if (pool->caller_moved) sched_setaffinity(0, sizeof pool->callers_cpus, &pool->callers_cpus);
}
