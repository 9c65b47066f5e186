/* The generation loop, which serves one request or many from one engine. Every function here is thread-safe, and only
 * tk_scheduler_drain() and tk_scheduler_destroy() wait for a forward pass.
 *
 * A submitted request becomes a job. It waits in a bounded queue until there is a stream and KV memory for it, takes
 * what it can from the prefix cache, and then shares forward passes with the other running jobs, on the scheduler's
 * own thread. What it produces is kept until its owner reads it, so a slow reader delays nobody:
 *
 *     tk_scheduler_submit(scheduler, &request, &job, err);
 *     do tk_job_wait(job, timeout_ms, &event); while (event.kind < TK_JOB_END && the client is there);
 *     tk_job_release(job);
 */
#ifndef TK_SCHEDULER_H
#define TK_SCHEDULER_H

#include "base/log.h"
#include "engine/cache/prefix_set.h"
#include "engine/generate.h"

typedef struct tk_scheduler tk_scheduler;
typedef struct tk_job tk_job;

#define TK_MAX_STREAMS 256
#define TK_MAX_QUEUED 10000
#define TK_MAX_TOP_LOGPROBS 20

/* Zero gives every default. */
typedef struct {
    bool off;
    const char *folder;    /* "prefixes" in TROIKA_HOME */
    uint64_t budget_bytes; /* of the whole folder, for all models: 4 GiB */
    uint64_t daily_bytes;  /* written in one day: 2 GiB */
    uint64_t floor_bytes;  /* left free on the file system: nothing */
} tk_disk_options;

/* Zero gives every default. */
typedef struct {
    int max_streams;    /* jobs that run at once: 8 */
    int max_queued;     /* jobs that may wait besides: 64 */
    size_t cache_bytes; /* KV pages kept for reuse: whatever running jobs leave of the engine's budget */
    bool exact_only;    /* all jobs reuse only the CPU's own bits, as those with the policy only:cpu always do */
    tk_disk_options disk;
    bool stores_at_end; /* the latest prefixes go to the disk when it is destroyed, whether or not they were reused */

    /* For one caller with one job at a time. There is no thread: tk_job_wait() runs passes until it has an event. A
     * prompt is not cut up for others' sake, the cache keeps only the latest conversation, and nothing goes to disk. */
    bool is_solo;
    const atomic_bool *cancel; /* needed if solo: while it is set, which a signal handler may do, jobs are cancelled */
    tk_log log;                /* never given a prompt or a reply */
} tk_scheduler_options;

/* Starts the threads, which block all signals. Until tk_scheduler_destroy(), others may only describe the engine and
 * read its model. A disk tier that cannot be used is logged and left off. */
tk_status tk_scheduler_create(tk_engine *engine, const tk_tokenizer *tokenizer, const tk_scheduler_options *options,
                              tk_scheduler **out, tk_error *err);

/* Where prompts that are reused are stored; NULL if they are not. */
const char *tk_scheduler_disk_folder(const tk_scheduler *scheduler);

/* Refuses new requests from now on, and waits for the jobs, queued ones too, to end. False if some are left after
 * `timeout_ms`; it may be called again. */
bool tk_scheduler_drain(tk_scheduler *scheduler, int timeout_ms);

/* Cancels every job, as tk_job_cancel() does. */
void tk_scheduler_cancel_all(tk_scheduler *scheduler);

/* Writes the prefixes that are due to the disk, and stops the threads. Every job must have been released. */
void tk_scheduler_destroy(tk_scheduler *scheduler);

/* Lets the caller narrow each choice. The functions run on the scheduler's thread, so they must be quick and must not
 * call the scheduler. Any may be NULL. A failure ends the job with that error. */
typedef struct {
    /* Sets to -INFINITY the logits of the tokens that may not come next. Log-probabilities are not affected. */
    tk_status (*mask)(void *context, float *logits, int n_vocab, tk_error *err);
    /* Sees each chosen token once, the last one too. */
    tk_status (*chosen)(void *context, int32_t token, tk_error *err);
    void *context; /* not used after tk_job_release() returns */
    /* For masks that are computed elsewhere: waits for the next, at most until tk_now_ns() has reached the deadline.
     * Passes go on without the job until this returns true, and only then is `mask` called. */
    bool (*wait_for_mask)(void *context, int64_t deadline_ns);
} tk_steering;

typedef struct {
    const tk_tokens *prompt;
    const struct tk_pictures *pictures; /* whose tiles lie in the prompt (vision/pictures.h); or NULL */
    tk_generation_options generation;   /* sampling, biases, stop strings, max_tokens, ignore_eos, logprobs */
    int top_logprobs;                   /* the likeliest tokens to list at each step, up to TK_MAX_TOP_LOGPROBS */
    bool no_cache;                      /* neither reads the prefix cache nor adds to it */
    bool no_store;                      /* uses the cache, but puts nothing on the disk, not even through a later hit */
    tk_prefix_id cache_salt;            /* prefixes are shared only among requests that have the same */
    tk_steering steering;
    /* As --policy, and borrowed for the scheduler's life. Jobs run together only if this is the same pointer. NULL
     * leaves the engine's as it is. */
    const char *policy;
} tk_job_request;

/* Copies the request. TK_BUSY if the queue is full, TK_CANCELLED once draining has begun, TK_CONTEXT_FULL (with both
 * counts) if the prompt is longer than the context, TK_INVALID for anything else that is wrong with it. */
tk_status tk_scheduler_submit(tk_scheduler *scheduler, const tk_job_request *request, tk_job **out, tk_error *err);

typedef enum {
    TK_JOB_TIMEOUT,
    TK_JOB_PROGRESS,     /* more of the prompt is done; a slow reader sees only the latest */
    TK_JOB_PROMPT_TOKEN, /* with prompt_logprobs: one for each of the prompt's tokens but the first */
    TK_JOB_TOKEN,        /* one for each chosen token, so also for one that ends the reply */
    TK_JOB_END,          /* this and the next are final, and are repeated if asked for again */
    TK_JOB_ERROR,
} tk_job_event_kind;

/* Pointers last until the next call on the job. */
typedef struct {
    tk_job_event_kind kind;

    /* Always set; zero while the job is queued. `prompt_done` includes the cached tokens. */
    int prompt_done, cached_tokens;

    /* TOKEN and END: the text that may now be shown. Whole UTF-8 characters, often none; not NUL-terminated. */
    const char *text;
    size_t text_bytes;

    /* TOKEN and PROMPT_TOKEN. The logprob is set if either kind was asked for. `top` has the likeliest first. */
    tk_token_logprob chosen;
    const tk_token_logprob *top;
    int n_top;

    /* END: the whole text, finish reason, counts, times since submission, and the work for tk_reply_share(). */
    const tk_reply *reply;

    /* ERROR */
    tk_status status;
    const char *message;
} tk_job_event;

/* The job's next event, waiting up to `timeout_ms` for one. One thread at a time reads a job. */
void tk_job_wait(tk_job *job, int timeout_ms, tk_job_event *event);

/* The job's work stops within one micro-batch, and it ends with TK_FINISH_CANCELLED unless it had ended already. */
void tk_job_cancel(tk_job *job);

/* Cancels the job if it is unfinished, and gives up the handle. Accepts NULL. */
void tk_job_release(tk_job *job);

typedef struct {
    /* Now. */
    int running, queued;
    size_t kv_tokens, kv_capacity_tokens; /* in pages taken, by jobs or the cache; and in all that the budget allows */
    size_t cache_tokens;                  /* in the pages that the prefix cache holds */
    uint64_t disk_bytes;

    /* Since the start. */
    uint64_t accepted, refused, completed, cancelled, failed, preempted; /* requests */
    uint64_t prompt_tokens, cached_tokens, generated_tokens;             /* prompt_tokens were computed, not cached */
    uint64_t image_tiles;                                                /* that went through the tower */
    uint64_t passes, pass_inputs;
    double prompt_seconds, generation_seconds; /* of passes; a mixed one is shared out by tokens */
    uint64_t evicted_tokens, disk_loaded_tokens, disk_written_bytes, disk_faults;
} tk_scheduler_metrics;

tk_scheduler_metrics tk_scheduler_measure(tk_scheduler *scheduler);

#endif
