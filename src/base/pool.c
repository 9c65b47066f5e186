#include "base/pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"

enum {
    SPINS_PER_YIELD = 256,
    AWAKE_NS = 5000000, /* longer than sampling and printing a token, so that workers never sleep within a reply */
    STACK_BYTES = 1 << 20,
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
    worker workers[];
};

static size_t pool_bytes(int threads)
{
    return sizeof(tk_pool) + (size_t)threads * sizeof(worker);
}

/* Yielding now and then lets a thread that holds a claim run when there are more threads than cores. */
static bool spin(unsigned *count)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (++*count % SPINS_PER_YIELD) return false;
    sched_yield();
    return true;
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
    int64_t sleep_at_ns = 0;
    for (unsigned spins = 0; !is_needed(pool);) {
        if (!spin(&spins)) continue;
        if (!sleep_at_ns) sleep_at_ns = tk_now_ns() + AWAKE_NS;
        if (tk_now_ns() < sleep_at_ns) continue;
        pthread_mutex_lock(&pool->mutex);
        atomic_fetch_add(&pool->sleepers, 1);
        if (!is_needed(pool)) pthread_cond_wait(&pool->wake, &pool->mutex);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->mutex);
        sleep_at_ns = 0;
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
    if (pool->cores.confined) sched_setaffinity(0, sizeof pool->cores.cpus, &pool->cores.cpus);
    while (!atomic_load(&pool->stopping)) {
        work_while_offered(pool, self->index);
        wait_until_needed(pool);
    }
    return NULL;
}

/* Workers inherit a full signal mask, so that signals reach the program's own threads. */
static int start_workers(tk_pool *pool)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failure = 0;
    while (!failure && pool->n_workers < pool->cores.threads - 1) {
        worker *next = &pool->workers[pool->n_workers];
        *next = (worker){.pool = pool, .index = pool->n_workers + 1};
        failure = pthread_create(&next->id, &attributes, worker_main, next);
        if (!failure) pool->n_workers++;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

tk_status tk_pool_create(const tk_cores *cores, tk_pool **out, tk_error *err)
{
    *out = NULL;
    tk_pool *pool = tk_map(pool_bytes(cores->threads), false);
    if (!pool) return tk_fail_memory(err, "starting threads");
    pool->cores = *cores;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    const int failure = start_workers(pool);
    if (failure) {
        tk_pool_destroy(pool);
        return tk_fail(err, TK_NO_MEMORY, "cannot start %d threads (%s): too little memory, or a limit on processes",
                       cores->threads, strerror(failure));
    }
    *out = pool;
    return TK_OK;
}

void tk_pool_destroy(tk_pool *pool)
{
    if (!pool) return;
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
    for (unsigned spins = 0; atomic_load(&pool->finished_units) < n_units;) spin(&spins);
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
