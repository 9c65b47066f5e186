/* What the scheduler's thread shares with the others, under one mutex: the queue of new jobs, cancelling and counters.
 */
#include <strings.h>

#include "base/clock.h"
#include "engine/batch/scheduler_internal.h"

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

tk_status tk_scheduler_submit(tk_scheduler *scheduler, const tk_job_request *request, tk_job **out, tk_error *err)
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
