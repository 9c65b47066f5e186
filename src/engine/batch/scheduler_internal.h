/* What the files of the scheduler share. */
#ifndef TK_SCHEDULER_INTERNAL_H
#define TK_SCHEDULER_INTERNAL_H

#include "engine/batch/scheduler_job.h"
#include "engine/cache/prefix_disk.h"

typedef STAILQ_HEAD(tk_jobs, tk_job) tk_jobs;

struct tk_scheduler {
    /* Fixed at creation. */
    tk_engine *engine;
    const tk_tokenizer *tokenizer;
    tk_kv_pool *pool;
    int max_streams, max_jobs;
    int state_pages; /* that a recurrent state takes; 0 in a model without any */
    bool exact_only, is_solo;
    const atomic_bool *cancel; /* of a pass: the solo caller's flag, or `abandon_pass` */
    tk_prefix_disk *disk;      /* or NULL */
    pthread_t thread;
    bool has_thread;

    /* The scheduler's thread's. */
    tk_prefix_cache *cache;
    tk_jobs queue;
    tk_job *running[TK_MAX_STREAMS]; /* oldest first */
    int n_running;
    bool crowded;      /* a job was pre-empted, so none starts until one leaves */
    double prefill_ns; /* for one token, lately; 0 before any measure */
    int row_limit; /* for the prompts of the next pass: halved when one is abandoned, doubled when one ends; 0 at first
                    */
    float *logits; /* a row for each stream, or for a token and its guesses; more once prompts are scored */
    int n_logit_rows;
    tk_scheduler_metrics counts;

    atomic_bool abandon_pass;
    _Atomic uint64_t cancelled_until; /* a serial number */

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    tk_jobs arrivals;
    int n_jobs; /* accepted and not ended */
    tk_job *in_pass[TK_MAX_STREAMS];
    int n_in_pass;
    bool draining, stopping;
    uint64_t n_accepted, n_refused;
    tk_scheduler_metrics shown_counts;
};

static inline bool tk_job_is_cancelled(const tk_job *job)
{
    const tk_scheduler *scheduler = job->scheduler;
    return atomic_load(&job->cancelled) || job->serial <= atomic_load(&scheduler->cancelled_until) ||
           (scheduler->is_solo && atomic_load(scheduler->cancel));
}

void tk_scheduler_end_cancelled(tk_scheduler *scheduler);

/* Does that, starts the jobs that fit, and runs one forward pass. */
void tk_scheduler_step(tk_scheduler *scheduler);

/* Whether the job's hit is a second use that earns its tokens a place on the disk. A use with `no_store` counts neither
 * as the first nor as the second. `before` is what the job had; `in_memory` is what it had before the disk was asked.
 * Returns how many tokens have earned it, or 0. */
int tk_scheduler_count_reuse(tk_scheduler *scheduler, const tk_job *job, int before, int in_memory);

/* For a recurrent model: takes the last snapshot short of the job's tokens, and decides where its next will be. */
void tk_scheduler_resume(tk_scheduler *scheduler, tk_job *job, const int32_t *tokens, int n_tokens,
                         int64_t load_until_ns);

/* Keeps one if the job has come there, or if it has ended its prompt or is leaving. */
void tk_scheduler_keep_snapshot(tk_scheduler *scheduler, tk_job *job, bool is_pausing);

/* Says whose pass is running, so that it is abandoned once all of them are cancelled. */
void tk_scheduler_set_pass(tk_scheduler *scheduler, tk_job *const *jobs, int count);

/* Makes `counts` what tk_scheduler_measure() gives, and frees the places of jobs that have ended. */
void tk_scheduler_show_counts(tk_scheduler *scheduler, int n_ended);

#endif
