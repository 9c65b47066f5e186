/* The scheduler's life, and who steps it: a thread of its own, or a solo caller. */
#include "base/memory.h"
#include "engine/batch/scheduler_internal.h"
#include "engine/cache/prefix_fingerprint.h"
#include "engine/internal.h"

enum { DEFAULT_STREAMS = 8, DEFAULT_QUEUED = 64 };

static void take_arrivals(tk_scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->mutex);
    STAILQ_CONCAT(&scheduler->queue, &scheduler->arrivals);
    pthread_mutex_unlock(&scheduler->mutex);
}

/* False once it is time to stop. */
static bool wait_for_jobs(tk_scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->mutex);
    while (!scheduler->n_jobs && !scheduler->stopping) {
        if (!tk_scheduler_holds_memory(scheduler)) {
            pthread_cond_wait(&scheduler->changed, &scheduler->mutex);
        } else if (!tk_condition_wait_until(&scheduler->changed, &scheduler->mutex, scheduler->memory_check_ns)) {
            pthread_mutex_unlock(&scheduler->mutex);
            tk_scheduler_limit_memory(scheduler);
            pthread_mutex_lock(&scheduler->mutex);
        }
    }
    const bool has_jobs = scheduler->n_jobs > 0;
    pthread_mutex_unlock(&scheduler->mutex);
    return has_jobs;
}

static void *run(void *scheduler)
{
    while (wait_for_jobs(scheduler)) {
        take_arrivals(scheduler);
        tk_scheduler_step(scheduler);
    }
    return NULL;
}

static void open_disk(tk_scheduler *scheduler, const tk_scheduler_options *options)
{
    tk_prefix_disk_setup setup = {
        .options = options->disk,
        .pool = scheduler->pool,
        .shape = tk_engine_model(scheduler->engine)->kv,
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
    scheduler->n_logit_rows = TK_MAX(scheduler->max_streams, 1 + TK_MAX_DRAFT);
    scheduler->logits = tk_calloc((size_t)scheduler->n_logit_rows, row_bytes);
    if (!scheduler->logits) return tk_fail_memory(err, "starting the scheduler");
    TK_TRY(tk_drafting_init(&scheduler->drafting, scheduler->engine, scheduler->cancel, err));
    const tk_kv_usage pool = tk_kv_pool_usage(scheduler->pool);
    const size_t cache_pages = options->cache_bytes ? options->cache_bytes / pool.page_bytes : pool.max_pages;
    TK_TRY(tk_prefix_cache_create(scheduler->pool, cache_pages, &scheduler->cache, err));
    if (options->is_solo) return TK_OK;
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
                                .has_cache_size = options->cache_bytes > 0,
                                .exact_only = options->exact_only,
                                .stores_at_end = options->stores_at_end,
                                .is_solo = options->is_solo,
                                .cancel = options->is_solo ? options->cancel : &scheduler->abandon_pass};
    scheduler->checker.engine = engine;
    scheduler->ahead.checker = &scheduler->checker;
    scheduler->ahead.drafting = &scheduler->drafting;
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
    if (scheduler->disk && scheduler->stores_at_end) tk_scheduler_store_prefixes(scheduler);
    tk_prefix_disk_destroy(scheduler->disk);
    tk_prefix_cache_destroy(scheduler->cache);
    tk_drafting_free(&scheduler->drafting);
    tk_free(scheduler->hidden);
    tk_tile_cache_free(&scheduler->tiles);
    tk_tile_overlap_free(&scheduler->overlap);
    tk_ahead_free(&scheduler->ahead);
    tk_checker_free(&scheduler->checker);
    tk_free(scheduler->logits);
    pthread_cond_destroy(&scheduler->changed);
    pthread_mutex_destroy(&scheduler->mutex);
    tk_free(scheduler);
}

const char *tk_scheduler_disk_folder(const tk_scheduler *scheduler)
{
    return scheduler->disk ? tk_prefix_disk_folder(scheduler->disk) : NULL;
}

void tk_job_wait(tk_job *job, int timeout_ms, tk_job_event *event)
{
    tk_scheduler *scheduler = job->scheduler;
    tk_job_read(job, scheduler->is_solo ? 0 : timeout_ms, event);
    while (scheduler->is_solo && event->kind == TK_JOB_TIMEOUT) {
        take_arrivals(scheduler);
        tk_scheduler_step(scheduler);
        tk_job_read(job, 0, event);
    }
}

void tk_job_release(tk_job *job)
{
    if (!job) return;
    tk_job_cancel(job);
    tk_job_stop_steering(job);
    if (job->scheduler->is_solo && !job->ended) {
        take_arrivals(job->scheduler);
        tk_scheduler_end_cancelled(job->scheduler);
    }
    tk_job_drop(job);
}
