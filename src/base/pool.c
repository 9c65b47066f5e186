#include "base/pool.h"

#include "base/memory.h"
#include "base/thread.h"
#include "base/util.h"

enum {
    AWAKE_NS = 5000000,   /* longer than sampling and printing a token, so that workers never sleep within a reply */
    PATIENCE_NS = 300000, /* a claim that takes longer than this may belong to a thread that has lost its core */
};

/* The first stands for the caller, and has no thread of its own. */
typedef struct {
    /* What is unclaimed of its run of units: the first in the high half, the end in the low. Like the pool's `offer`,
     * it holds all that a claim depends on. */
    _Alignas(128) _Atomic uint64_t run;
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

static int units_in(uint64_t run)
{
    return (int)(uint32_t)run - (int)(run >> 32);
}

/* A thread goes through its own run from the front, and then takes from the back of the others'. Cores differ little
 * in reading, and one at half the others' speed finishes half of its own run in time, and a third of another's. */
static void work_on_runs(tk_pool *pool, int thread)
{
    int n_done = 0; /* told at the end, since the caller keeps reading that cache line */
    for (int i = 0; i < pool->cores.threads; i++) {
        _Atomic uint64_t *shared = &pool->workers[(thread + i) % pool->cores.threads].run;
        for (uint64_t run = atomic_load(shared); units_in(run);) {
            const int count = TK_MAX(1, units_in(run) / (i ? 3 : 2));
            const uint64_t rest = i ? run - (uint64_t)count : run + ((uint64_t)count << 32);
            if (!atomic_compare_exchange_weak(shared, &run, rest)) continue;
            const int first = (int)(i ? (uint32_t)rest : run >> 32);
            pool->work(pool->context, first, first + count, thread);
            n_done += count;
            run = atomic_load(shared);
        }
    }
    if (n_done) atomic_fetch_add(&pool->finished_units, n_done);
}

static bool has_run(worker *self)
{
    return units_in(atomic_load(&self->run));
}

static bool is_needed(worker *self)
{
    return (uint32_t)atomic_load(&self->pool->offer) || has_run(self) || atomic_load(&self->pool->stopping);
}

static void wait_until_needed(worker *self)
{
    tk_pool *pool = self->pool;
    for (tk_spin spin = {0}; !is_needed(self);) {
        if (tk_spin_on(&spin, AWAKE_NS, true)) continue;
        pthread_mutex_lock(&pool->mutex);
        atomic_fetch_add(&pool->sleepers, 1);
        if (!is_needed(self)) pthread_cond_wait(&pool->wake, &pool->mutex);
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
    worker *self = argument;
    tk_pool *pool = self->pool;
    while (!atomic_load(&pool->stopping)) {
        work_while_offered(pool, self->index);
        if (has_run(self)) work_on_runs(pool, self->index);
        wait_until_needed(self);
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
        worker *next = &pool->workers[pool->n_workers + 1];
        next->pool = pool;
        next->index = pool->n_workers + 1;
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
    for (int i = 1; i <= pool->n_workers; i++) pthread_join(pool->workers[i].id, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    tk_unmap(pool, pool_bytes(pool->cores.threads));
}

static void describe_job(tk_pool *pool, int n_units, tk_pool_work *work, void *context)
{
    pool->n_units = n_units;
    pool->work = work;
    pool->context = context;
    atomic_store_explicit(&pool->finished_units, 0, memory_order_relaxed);
}

/* Yielding here would give a whole time slice to another program; a nap gives the core back soon. */
static void wait_for_job(tk_pool *pool)
{
    for (tk_spin spin = {0}; atomic_load(&pool->finished_units) < pool->n_units;)
        if (!tk_spin_on(&spin, PATIENCE_NS, false)) nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void tk_pool_run(tk_pool *pool, int n_units, int largest_claim, tk_pool_work *work, void *context)
{
    if (n_units <= 1 || !pool->n_workers) {
        for (int first = 0; first < n_units; first += TK_MIN(largest_claim, n_units))
            work(context, first, first + TK_MIN(largest_claim, n_units - first), 0);
        return;
    }
    describe_job(pool, n_units, work, context);
    atomic_store(&pool->offer, (uint64_t)largest_claim << 32 | (uint64_t)n_units);
    wake_sleepers(pool);
    work_while_offered(pool, 0);
    wait_for_job(pool);
}

void tk_pool_stream(tk_pool *pool, int n_units, tk_pool_work *work, void *context)
{
    const int n_threads = pool->cores.threads;
    if (n_units < n_threads || !pool->n_workers) {
        tk_pool_run(pool, n_units, n_units, work, context);
        return;
    }
    describe_job(pool, n_units, work, context);
    for (int i = n_threads - 1; i > 0; i--) {
        const uint64_t first = (uint64_t)n_units * i / n_threads, end = (uint64_t)n_units * (i + 1) / n_threads;
        atomic_store_explicit(&pool->workers[i].run, first << 32 | end, memory_order_release);
    }
    atomic_store(&pool->workers[0].run, (uint64_t)(n_units / n_threads));
    wake_sleepers(pool);
    work_on_runs(pool, 0);
    wait_for_job(pool);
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
