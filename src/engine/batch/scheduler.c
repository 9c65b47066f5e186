/* The scheduler as other threads see it: its life, the queue's door, cancelling and counters. */
#include <strings.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/batch/scheduler_internal.h"
#include "engine/cache/prefix_fingerprint.h"
#include "engine/internal.h"

enum { DEFAULT_STREAMS = 8, DEFAULT_QUEUED = 64 };

static void *run(void *argument)
{
    tk_scheduler *scheduler = argument;
    pthread_mutex_lock(&scheduler->mutex);
    while (scheduler->n_jobs || !scheduler->stopping) {
        if (!scheduler->n_jobs) {
            pthread_cond_wait(&scheduler->changed, &scheduler->mutex);
            continue;
        }
        STAILQ_CONCAT(&scheduler->queue, &scheduler->arrivals);
        pthread_mutex_unlock(&scheduler->mutex);
        tk_scheduler_step(scheduler);
        pthread_mutex_lock(&scheduler->mutex);
    }
    pthread_mutex_unlock(&scheduler->mutex);
    return NULL;
}

static void open_disk(tk_scheduler *scheduler, const tk_scheduler_options *options)
{
    tk_prefix_disk_setup setup = {
        .options = options->disk,
        .pool = scheduler->pool,
        .shape = tk_kv_shape_of(tk_engine_model(scheduler->engine)),
        .memory = scheduler->cache,
        .log = options->log,
        .recurrent = scheduler->engine->recurrent,
        .source = scheduler->engine,
        .source_stamp = tk_prefix_source_stamp(scheduler->engine),
    };
    tk_error err;
    tk_status status = tk_prefix_fingerprint(scheduler->engine, &setup.fingerprint, &err);
    if (status == TK_OK) status = tk_prefix_disk_create(&setup, &scheduler->disk, &err);
    if (status == TK_OK) return;
    tk_fail(&err, status, "prefix cache: %s; keeping prefixes in memory only", err.message);
    tk_log_line(&options->log, err.message);
    scheduler->counts.disk_faults++;
}

static tk_status start(tk_scheduler *scheduler, const tk_scheduler_options *options, tk_error *err)
{
    if (options->max_streams < 0 || options->max_streams > TK_MAX_STREAMS)
        return tk_fail(err, TK_INVALID, "%d streams: want 1 to %d", options->max_streams, TK_MAX_STREAMS);
    if (options->max_queued < 0 || options->max_queued > TK_MAX_QUEUED)
        return tk_fail(err, TK_INVALID, "a queue of %d requests: want 1 to %d", options->max_queued, TK_MAX_QUEUED);
    scheduler->max_streams = options->max_streams ? options->max_streams : DEFAULT_STREAMS;
    scheduler->max_jobs = scheduler->max_streams + (options->max_queued ? options->max_queued : DEFAULT_QUEUED);

    const size_t row_bytes = (size_t)tk_engine_model(scheduler->engine)->n_vocab * sizeof(float);
    scheduler->logits = tk_calloc((size_t)TK_MAX(scheduler->max_streams, 1 + TK_MAX_DRAFT), row_bytes);
    if (!scheduler->logits) return tk_fail_memory(err, "starting the scheduler");
    const tk_kv_usage pool = tk_kv_pool_usage(scheduler->pool);
    const size_t cache_pages = options->cache_bytes ? options->cache_bytes / pool.page_bytes : pool.max_pages;
    TK_TRY(tk_prefix_cache_create(scheduler->pool, cache_pages, &scheduler->cache, err));
    /* A simulation writes no state, and a real run must never load its pages. */
    if (!options->disk.off && scheduler->engine->machine.evidence != TK_SIMULATED) open_disk(scheduler, options);
    tk_scheduler_show_counts(scheduler, 0);
    TK_TRY(tk_thread_start(&scheduler->thread, run, scheduler, err));
    scheduler->has_thread = true;
    return TK_OK;
}

tk_status tk_scheduler_create(tk_engine *engine, const tk_tokenizer *tokenizer, const tk_scheduler_options *options,
                              tk_scheduler **out, tk_error *err)
{
    *out = NULL;
    tk_scheduler *scheduler = tk_malloc(sizeof *scheduler);
    if (!scheduler) return tk_fail_memory(err, "starting the scheduler");
    *scheduler = (tk_scheduler){.engine = engine,
                                .tokenizer = tokenizer,
                                .pool = engine->kv,
                                .state_pages = engine->recurrent.n_pages,
                                .exact_only = options->exact_only};
    pthread_mutex_init(&scheduler->mutex, NULL);
    tk_condition_init(&scheduler->changed);
    STAILQ_INIT(&scheduler->queue);
    STAILQ_INIT(&scheduler->arrivals);
    const tk_status status = start(scheduler, options, err);
    if (status == TK_OK)
        *out = scheduler;
    else
        tk_scheduler_destroy(scheduler);
    return status;
}

void tk_scheduler_destroy(tk_scheduler *scheduler)
{
    if (!scheduler) return;
    if (scheduler->has_thread) {
        pthread_mutex_lock(&scheduler->mutex);
        scheduler->stopping = true;
        pthread_cond_broadcast(&scheduler->changed);
        pthread_mutex_unlock(&scheduler->mutex);
        pthread_join(scheduler->thread, NULL);
    }
    tk_prefix_disk_destroy(scheduler->disk);
    tk_prefix_cache_destroy(scheduler->cache);
    tk_free(scheduler->logits);
    pthread_cond_destroy(&scheduler->changed);
    pthread_mutex_destroy(&scheduler->mutex);
    tk_free(scheduler);
}

const char *tk_scheduler_disk_folder(const tk_scheduler *scheduler)
{
    return scheduler->disk ? tk_prefix_disk_folder(scheduler->disk) : NULL;
}

bool tk_scheduler_drain(tk_scheduler *scheduler, int timeout_ms)
{
    const int64_t deadline_ns = tk_now_ns() + (int64_t)TK_MAX(timeout_ms, 0) * 1000000;
    pthread_mutex_lock(&scheduler->mutex);
    scheduler->draining = true;
    while (scheduler->n_jobs && tk_condition_wait_until(&scheduler->changed, &scheduler->mutex, deadline_ns)) continue;
    const bool drained = scheduler->n_jobs == 0;
    pthread_mutex_unlock(&scheduler->mutex);
    return drained;
}

/* The caller holds the mutex. */
static tk_status enqueue(tk_scheduler *scheduler, tk_job *job, tk_error *err)
{
    if (scheduler->draining) return tk_fail(err, TK_CANCELLED, "the server is shutting down");
    if (scheduler->n_jobs == scheduler->max_jobs)
        return tk_fail(err, TK_BUSY, "the queue is full: %d requests are running or waiting", scheduler->n_jobs);
    job->scheduler = scheduler;
    job->serial = ++scheduler->n_accepted;
    atomic_fetch_add(&job->holders, 1);
    STAILQ_INSERT_TAIL(&scheduler->arrivals, job, link);
    scheduler->n_jobs++;
    pthread_cond_broadcast(&scheduler->changed);
    return TK_OK;
}

tk_status tk_scheduler_submit(tk_scheduler *scheduler, const tk_request *request, tk_job **out, tk_error *err)
{
    *out = NULL;
    tk_job *job;
    TK_TRY(tk_job_create(scheduler->engine, scheduler->tokenizer, request, &job, err));
    job->sequence->exact_only = scheduler->exact_only || (request->policy && !strcasecmp(request->policy, "only:cpu"));
    pthread_mutex_lock(&scheduler->mutex);
    const tk_status status = enqueue(scheduler, job, err);
    scheduler->n_refused += status != TK_OK;
    pthread_mutex_unlock(&scheduler->mutex);
    if (status == TK_OK)
        *out = job;
    else
        tk_job_drop(job);
    return status;
}

/* The caller holds the mutex. */
static void review_pass(tk_scheduler *scheduler)
{
    bool wanted = false;
    for (int i = 0; i < scheduler->n_in_pass; i++) wanted |= !tk_job_is_cancelled(scheduler->in_pass[i]);
    atomic_store(&scheduler->abandon_pass, !wanted);
}

void tk_scheduler_set_pass(tk_scheduler *scheduler, tk_job *const *jobs, int count)
{
    pthread_mutex_lock(&scheduler->mutex);
    for (int i = 0; i < count; i++) scheduler->in_pass[i] = jobs[i];
    scheduler->n_in_pass = count;
    review_pass(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
}

void tk_scheduler_cancel_all(tk_scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->mutex);
    atomic_store(&scheduler->cancelled_until, scheduler->n_accepted);
    review_pass(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
}

void tk_job_cancel(tk_job *job)
{
    pthread_mutex_lock(&job->scheduler->mutex);
    atomic_store(&job->cancelled, true);
    review_pass(job->scheduler);
    pthread_mutex_unlock(&job->scheduler->mutex);
}

void tk_job_release(tk_job *job)
{
    if (!job) return;
    tk_job_cancel(job);
    tk_job_stop_steering(job);
    tk_job_drop(job);
}

void tk_scheduler_show_counts(tk_scheduler *scheduler, int n_ended)
{
    tk_scheduler_metrics *counts = &scheduler->counts;
    const tk_kv_usage pool = tk_kv_pool_usage(scheduler->pool);
    const tk_prefix_cache_usage cache = tk_prefix_cache_measure(scheduler->cache);
    counts->running = scheduler->n_running;
    counts->kv_tokens = pool.used_pages * TK_PAGE_TOKENS;
    counts->kv_capacity_tokens = pool.max_pages * TK_PAGE_TOKENS;
    counts->cache_tokens = cache.n_pages * TK_PAGE_TOKENS;
    counts->evicted_tokens = cache.evicted_tokens;

    pthread_mutex_lock(&scheduler->mutex);
    scheduler->shown_counts = *counts;
    scheduler->n_jobs -= n_ended;
    if (n_ended) pthread_cond_broadcast(&scheduler->changed);
    pthread_mutex_unlock(&scheduler->mutex);
}

tk_scheduler_metrics tk_scheduler_measure(tk_scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->mutex);
    tk_scheduler_metrics metrics = scheduler->shown_counts;
    metrics.queued = scheduler->n_jobs - metrics.running;
    metrics.accepted = scheduler->n_accepted;
    metrics.refused = scheduler->n_refused;
    pthread_mutex_unlock(&scheduler->mutex);
    if (!scheduler->disk) return metrics;

    const tk_prefix_disk_usage disk = tk_prefix_disk_measure(scheduler->disk);
    metrics.disk_bytes = disk.held_bytes;
    metrics.disk_loaded_tokens = disk.loaded_tokens;
    metrics.disk_written_bytes = disk.written_bytes;
    metrics.disk_faults = disk.faults;
    return metrics;
}
