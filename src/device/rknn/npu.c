#include "device/rknn/npu.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#include "base/memory.h"
#include "base/thread.h"
#include "device/npu_lock.h"
#include "device/rknn/layout.h"

enum {
    FILES_OF_OTHERS = 128, /* the model, the server's sockets, stored files */
    FEWEST_FILES_OF_CORE = 32,
    MOST_FILES_OF_CORE = 2048, /* an 8B model's weights take 300 views on each core */
    WANTED_FILE_LIMIT = 65536,
    TICKS = 10,             /* of a time-out, so that a process that was suspended does not blame the NPU */
    CLOSING_NS = 500000000, /* for a job that was given up on to end after all */
};

typedef struct {
    tk_rknn_npu *npu;
    tk_rknn_core core;
    pthread_t thread;
    bool has_work; /* under the mutex */
} worker;

typedef struct {
    tk_rknn_memory *memory;
    int domain;
} buffer;

struct tk_rknn_shared {
    atomic_int holders;
    int lock;
    pthread_mutex_t mutex; /* over the library, and all below */
    unsigned domains;      /* a bit for each that is taken */
    int n_files;
};

struct tk_rknn_npu {
    tk_rknn_runtime runtime;
    tk_rknn_shared *shared;
    unsigned domains; /* its part of the shared ones, from the first on */
    int first_domain, n_files;
    tk_rknn_context owners[TK_RKNN_DOMAINS]; /* the library allocates only through a context; 0 until needed */
    buffer *buffers;
    size_t n_buffers, capacity;
    worker workers[TK_RKNN_MOST_CORES];
    int n_workers, n_cores; /* the second are in use */
    pthread_rwlock_t library_lock;

    pthread_mutex_t mutex; /* over all below */
    pthread_cond_t work_came, work_ended;
    tk_rknn_matmul matmul;
    int n_busy;
    bool is_abandoned, is_closing;
    tk_status status;
    tk_error error;
};

/* ---- The cores' threads */

static tk_rknn_job part_of(const tk_rknn_job *whole, int segment_k, int segment, int begin, int end)
{
    const tk_rknn_shape all = whole->shape;
    const int first_input = segment * segment_k;
    tk_rknn_job job = *whole;
    job.shape.k = TK_MIN(segment_k, all.k - first_input);
    job.shape.n = end - begin;
    job.a.offset += tk_rknn_a_index(all.m, 0, first_input);
    job.b.offset += (size_t)first_input * all.n + tk_rknn_b_index(job.shape.k, 0, begin);
    job.c.offset += tk_rknn_c_index(all.m, 0, segment * all.n + begin) * sizeof(int32_t);
    return job;
}

static tk_status do_share(tk_rknn_core *core, int n_cores, const tk_rknn_matmul *matmul, tk_error *err)
{
    const int k = matmul->whole.shape.k, segment_k = tk_rknn_segment_k(k, core->runtime->chip->segment_k);
    const int n = matmul->end - matmul->begin, n_tiles = n / TK_RKNN_B_TILE;
    const int n_parts = TK_ROUND_UP(TK_CEIL_DIV(n, TK_RKNN_WIDEST_JOB), n_cores);
    for (int part = core->index; part < n_parts; part += n_cores) {
        const int begin = matmul->begin + n_tiles * part / n_parts * TK_RKNN_B_TILE;
        const int end = matmul->begin + n_tiles * (part + 1) / n_parts * TK_RKNN_B_TILE;
        for (int segment = 0; begin < end && segment * segment_k < k; segment++) {
            const tk_rknn_job job = part_of(&matmul->whole, segment_k, segment, begin, end);
            TK_TRY(tk_rknn_core_run(core, &job, err));
        }
    }
    return TK_OK;
}

static void *serve(void *argument)
{
    worker *self = argument;
    tk_rknn_npu *npu = self->npu;
    pthread_mutex_lock(&npu->mutex);
    while (self->has_work || !npu->is_closing) {
        if (!self->has_work) {
            pthread_cond_wait(&npu->work_came, &npu->mutex);
            continue;
        }
        const tk_rknn_matmul matmul = npu->matmul;
        pthread_mutex_unlock(&npu->mutex);
        tk_error err;
        const tk_status status = do_share(&self->core, npu->n_cores, &matmul, &err);
        pthread_mutex_lock(&npu->mutex);
        if (status != TK_OK && npu->status == TK_OK) {
            npu->status = status;
            npu->error = err;
        }
        self->has_work = false;
        if (--npu->n_busy == 0) pthread_cond_signal(&npu->work_ended);
    }
    pthread_mutex_unlock(&npu->mutex);
    return NULL;
}

tk_status tk_rknn_npu_run(tk_rknn_npu *npu, const tk_rknn_matmul *matmul, int64_t timeout_ns, tk_error *err)
{
    const tk_rknn_shape shape = matmul->whole.shape;
    int ticks_left = TICKS;
    if (!npu->workers[0].core.method.copies)
        npu->runtime.flush(tk_rknn_address(matmul->whole.a), (size_t)shape.m * shape.k);
    pthread_mutex_lock(&npu->shared->mutex);
    pthread_mutex_lock(&npu->mutex);
    if (!npu->is_abandoned) {
        npu->matmul = *matmul;
        npu->matmul.whole.domain += npu->first_domain;
        npu->status = TK_OK;
        npu->n_busy = npu->n_cores;
        for (int i = 0; i < npu->n_cores; i++) npu->workers[i].has_work = true;
        pthread_cond_broadcast(&npu->work_came);
    }
    while (npu->n_busy && !npu->is_abandoned) {
        if (!timeout_ns)
            pthread_cond_wait(&npu->work_ended, &npu->mutex);
        else if (!tk_condition_wait_until(&npu->work_ended, &npu->mutex, tk_now_ns() + timeout_ns / TICKS))
            npu->is_abandoned |= --ticks_left == 0 && npu->n_busy;
    }
    tk_status status = npu->status;
    if (npu->is_abandoned)
        status = tk_fail(err, TK_IO, "RKNN did not finish M=%d K=%d N=%d in time", shape.m, shape.k, shape.n);
    else if (status != TK_OK)
        *err = npu->error;
    pthread_mutex_unlock(&npu->mutex);
    pthread_mutex_unlock(&npu->shared->mutex);
    return status;
}

void tk_rknn_npu_abandon(tk_rknn_npu *npu)
{
    pthread_mutex_lock(&npu->mutex);
    npu->is_abandoned = true;
    pthread_cond_signal(&npu->work_ended);
    pthread_mutex_unlock(&npu->mutex);
}

bool tk_rknn_npu_is_abandoned(tk_rknn_npu *npu)
{
    pthread_mutex_lock(&npu->mutex);
    const bool is_abandoned = npu->is_abandoned;
    pthread_mutex_unlock(&npu->mutex);
    return is_abandoned;
}

const tk_rknn_chip *tk_rknn_npu_chip(const tk_rknn_npu *npu)
{
    return npu->runtime.chip;
}

void tk_rknn_npu_use_method(tk_rknn_npu *npu, tk_rknn_method method)
{
    pthread_mutex_lock(&npu->shared->mutex);
    for (int i = 0; i < npu->n_workers; i++) {
        tk_rknn_core_release(&npu->workers[i].core);
        npu->workers[i].core.method = method;
    }
    pthread_mutex_unlock(&npu->shared->mutex);
}

void tk_rknn_npu_use_cores(tk_rknn_npu *npu, int n_cores)
{
    npu->n_cores = n_cores;
}

int tk_rknn_npu_cores(const tk_rknn_npu *npu)
{
    return npu->n_cores;
}

unsigned tk_rknn_npu_refused_cores(const tk_rknn_npu *npu)
{
    unsigned cores = 0;
    for (int i = 0; i < npu->n_cores; i++) cores |= (unsigned)npu->workers[i].core.is_refused << i;
    return cores;
}

/* ---- Buffers */

/* Returns the limit that then holds, as far as it is wanted. */
static int raise_file_limit(void)
{
    struct rlimit now = {0};
    getrlimit(RLIMIT_NOFILE, &now);
    const struct rlimit raised = {TK_MIN(now.rlim_max, WANTED_FILE_LIMIT), now.rlim_max};
    if (now.rlim_cur < raised.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0) now = raised;
    return (int)TK_MIN(now.rlim_cur, WANTED_FILE_LIMIT);
}

static tk_status reserve(tk_rknn_npu *npu, int n_buffers, int n_domains, tk_error *err)
{
    tk_rknn_shared *shared = npu->shared;
    const unsigned run = (1U << n_domains) - 1;
    while (shared->domains >> npu->first_domain & run) npu->first_domain++;
    if (npu->first_domain + n_domains > TK_RKNN_DOMAINS)
        return tk_fail(err, TK_NO_MEMORY, "other models hold its %d domains of memory", TK_RKNN_DOMAINS);

    const int own = n_buffers + n_domains * TK_RKNN_FILES_OF_CONTEXT;
    const int limit = raise_file_limit(), fixed = FILES_OF_OTHERS + shared->n_files + own;
    const int needed = fixed + npu->n_workers * FEWEST_FILES_OF_CORE;
    if (limit < needed)
        return tk_fail(err, TK_LIMIT,
                       "the limit on open files is %d, and RKNN needs %d: raise it with `ulimit -n`, or LimitNOFILE "
                       "for a service",
                       limit, needed);
    /* Half of what is left stays free for a server's connections. */
    const int share = TK_MIN(TK_MAX((limit - fixed) / 2 / npu->n_workers, FEWEST_FILES_OF_CORE), MOST_FILES_OF_CORE);
    for (int i = 0; i < npu->n_workers; i++) npu->workers[i].core.most_files = share;
    npu->domains = run << npu->first_domain;
    npu->n_files = own + npu->n_workers * share;
    shared->domains |= npu->domains;
    shared->n_files += npu->n_files;
    return TK_OK;
}

tk_status tk_rknn_npu_reserve(tk_rknn_npu *npu, int n_buffers, int n_domains, tk_error *err)
{
    pthread_mutex_lock(&npu->shared->mutex);
    const tk_status status = reserve(npu, n_buffers, n_domains, err);
    pthread_mutex_unlock(&npu->shared->mutex);
    return status;
}

static tk_status allocate(tk_rknn_npu *npu, int domain, size_t size_bytes, tk_rknn_memory **out, tk_error *err)
{
    tk_rknn_tensors unused;
    const tk_rknn_shape least = {TK_RKNN_ROW_STEP, TK_RKNN_B_TILE, TK_RKNN_B_TILE};
    if (!npu->owners[domain])
        TK_TRY(tk_rknn_context_create(&npu->runtime, least, npu->first_domain + domain, &npu->owners[domain], &unused,
                                      err));
    if (!tk_reserve(&npu->buffers, &npu->capacity, npu->n_buffers + 1, sizeof *npu->buffers))
        return tk_fail_memory(err, "allocating for the NPU");
    errno = 0;
    *out = npu->runtime.create_mem(npu->owners[domain], (uint32_t)size_bytes);
    if (!*out)
        return tk_fail(err, TK_NO_MEMORY, "rknn_create_mem refused %zu MiB in domain %d (%s): try a lower --memory",
                       TK_CEIL_DIV(size_bytes, TK_MIB), domain, errno ? strerror(errno) : "no reason");
    npu->buffers[npu->n_buffers++] = (buffer){*out, domain};
    return TK_OK;
}

tk_status tk_rknn_npu_allocate(tk_rknn_npu *npu, int domain, size_t size_bytes, tk_rknn_memory **out, tk_error *err)
{
    pthread_mutex_lock(&npu->shared->mutex);
    const tk_status status = allocate(npu, domain, size_bytes, out, err);
    pthread_mutex_unlock(&npu->shared->mutex);
    return status;
}

tk_status tk_rknn_npu_publish(tk_rknn_npu *npu, int domain, tk_rknn_memory *memory, tk_error *err)
{
    pthread_mutex_lock(&npu->shared->mutex);
    const tk_status status =
        TK_RKNN_CALL(&npu->runtime, err, mem_sync, npu->owners[domain], memory, TK_RKNN_SYNC_TO_DEVICE);
    pthread_mutex_unlock(&npu->shared->mutex);
    return status;
}

/* ---- Opening and closing */

tk_status tk_rknn_shared_open(tk_rknn_shared **out, tk_error *err)
{
    int lock;
    *out = NULL;
    TK_TRY(tk_npu_lock_take("RKNN", &lock, err));
    *out = tk_malloc(sizeof **out);
    if (*out) **out = (tk_rknn_shared){.holders = 1, .lock = lock, .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (*out) return TK_OK;
    tk_npu_lock_release(lock);
    return tk_fail_memory(err, "opening the NPU");
}

void tk_rknn_shared_release(tk_rknn_shared *shared)
{
    if (!shared || --shared->holders) return;
    tk_npu_lock_release(shared->lock);
    pthread_mutex_destroy(&shared->mutex);
    tk_free(shared);
}

static tk_status start(tk_rknn_npu *npu, tk_error *err)
{
    TK_TRY(tk_rknn_runtime_load(&npu->runtime, err));
    if (!npu->shared) TK_TRY(tk_rknn_shared_open(&npu->shared, err));
    npu->n_cores = npu->runtime.chip->most_cores;
    for (; npu->n_workers < npu->n_cores; npu->n_workers++) {
        worker *added = &npu->workers[npu->n_workers];
        *added = (worker){.npu = npu,
                          .core = {&npu->runtime, npu->n_workers, &npu->library_lock, .random = {tk_random_seed()}}};
        TK_TRY(tk_thread_start(&added->thread, serve, added, err));
    }
    return TK_OK;
}

tk_status tk_rknn_npu_open(tk_rknn_shared *shared, tk_rknn_npu **out, tk_error *err)
{
    *out = NULL;
    tk_rknn_npu *npu = tk_calloc(1, sizeof *npu);
    if (!npu) return tk_fail_memory(err, "opening the NPU");
    npu->shared = shared;
    if (shared) shared->holders++;
    pthread_mutex_init(&npu->mutex, NULL);
    pthread_rwlock_init(&npu->library_lock, NULL);
    tk_condition_init(&npu->work_came);
    tk_condition_init(&npu->work_ended);
    const tk_status status = start(npu, err);
    if (status == TK_OK)
        *out = npu;
    else
        tk_rknn_npu_close(npu);
    return status;
}

/* False if one is stuck. */
static bool stop_workers(tk_rknn_npu *npu)
{
    const int64_t deadline_ns = tk_now_ns() + CLOSING_NS;
    pthread_mutex_lock(&npu->mutex);
    npu->is_closing = true;
    pthread_cond_broadcast(&npu->work_came);
    while (npu->n_busy && tk_condition_wait_until(&npu->work_ended, &npu->mutex, deadline_ns)) continue;
    const bool is_stuck = npu->n_busy;
    pthread_mutex_unlock(&npu->mutex);
    for (int i = 0; i < npu->n_workers; i++)
        if (is_stuck)
            pthread_detach(npu->workers[i].thread);
        else
            pthread_join(npu->workers[i].thread, NULL);
    return !is_stuck;
}

static void give_back(tk_rknn_npu *npu)
{
    pthread_mutex_lock(&npu->shared->mutex);
    for (int i = 0; i < npu->n_workers; i++) tk_rknn_core_release(&npu->workers[i].core);
    for (size_t i = 0; i < npu->n_buffers; i++)
        npu->runtime.destroy_mem(npu->owners[npu->buffers[i].domain], npu->buffers[i].memory);
    for (int domain = 0; domain < TK_RKNN_DOMAINS; domain++)
        if (npu->owners[domain]) npu->runtime.matmul_destroy(npu->owners[domain]);
    npu->shared->domains &= ~npu->domains;
    npu->shared->n_files -= npu->n_files;
    pthread_mutex_unlock(&npu->shared->mutex);
}

void tk_rknn_npu_close(tk_rknn_npu *npu)
{
    if (!npu || !stop_workers(npu)) return;
    if (npu->shared) give_back(npu);
    tk_rknn_shared_release(npu->shared);
    pthread_cond_destroy(&npu->work_came);
    pthread_cond_destroy(&npu->work_ended);
    pthread_mutex_destroy(&npu->mutex);
    pthread_rwlock_destroy(&npu->library_lock);
    tk_free(npu->buffers);
    tk_free(npu);
}
