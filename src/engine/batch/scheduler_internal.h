/* What the files of the scheduler share. */
#ifndef TK_SCHEDULER_INTERNAL_H
#define TK_SCHEDULER_INTERNAL_H

#include <string.h>

#include "engine/batch/scheduler_job.h"
#include "engine/cache/prefix_disk.h"
#include "engine/cache/tile_cache.h"
#include "engine/draft/ahead.h"
#include "engine/vision/overlap.h"

typedef STAILQ_HEAD(tk_jobs, tk_job) tk_jobs;

struct tk_scheduler {
    /* Fixed at creation. */
    tk_engine *engine;
    const tk_tokenizer *tokenizer;
    tk_kv_pool *pool;
    int max_streams, max_jobs;
    int state_pages; /* that a recurrent state takes; 0 in a model without any */
    bool exact_only, is_solo, stores_at_end;
    bool has_cache_size;       /* the user has chosen one */
    const atomic_bool *cancel; /* of a pass: the solo caller's flag, or `abandon_pass` */
    tk_prefix_disk *disk;      /* or NULL */
    pthread_t thread;
    bool has_thread;

    /* The scheduler's thread's. */
    tk_prefix_cache *cache;
    tk_tile_cache tiles;
    tk_tile_overlap overlap; /* of this step, if it has rows */
    tk_jobs queue;
    tk_job *running[TK_MAX_STREAMS]; /* oldest first */
    int n_running;
    bool crowded;      /* a job was pre-empted, so none starts until one leaves */
    double prefill_ns; /* for one token, lately; 0 before any measure */
    int row_limit; /* for the prompts of the next pass: halved when one is abandoned, doubled when one ends; 0 at first
                    */
    float *logits; /* a row for each stream, or for a token and its guesses; more once prompts are scored */
    int n_logit_rows;
    tk_checker checker;
    tk_drafting drafting;
    tk_ahead ahead;
    float *hidden; /* the rows of a pass, for a head */
    size_t hidden_capacity;
    int64_t memory_check_ns; /* when the next is due */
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

/* A job's tokens are the prompt, then the reply so far. Those that its sequence lacks are missing. */
static inline int tk_job_missing_tokens(const tk_job *job)
{
    return tk_generation_input(job->generation).n_tokens;
}

static inline int tk_job_known_tokens(const tk_job *job)
{
    return job->sequence->length + tk_job_missing_tokens(job);
}

static inline const int32_t *tk_job_tokens(const tk_job *job)
{
    return tk_generation_input(job->generation).tokens - job->sequence->length;
}

static inline bool tk_job_is_decoding(const tk_job *job)
{
    return tk_generation_reply(job->generation)->n_tokens > 0 && tk_job_missing_tokens(job) == 1 + job->n_to_replay;
}

static inline bool tk_job_shares_cache(const tk_job *job, const tk_job *other)
{
    return job->uses_cache && other->uses_cache &&
           !memcmp(&job->sequence->salt, &other->sequence->salt, sizeof job->sequence->salt);
}

static inline bool tk_job_is_cancelled(const tk_job *job)
{
    const tk_scheduler *scheduler = job->scheduler;
    return atomic_load(&job->cancelled) || job->serial <= atomic_load(&scheduler->cancelled_until) ||
           (scheduler->is_solo && atomic_load(scheduler->cancel));
}

void tk_scheduler_end_cancelled(tk_scheduler *scheduler);

/* Does that, starts the jobs that fit, and runs one forward pass. */
void tk_scheduler_step(tk_scheduler *scheduler);

/* Gives the running job at `index` what the cache has of its tokens, or has it wait for the disk or for another job. */
void tk_scheduler_reuse(tk_scheduler *scheduler, int index, int64_t load_until_ns);

/* Adds the job's tokens to the cache. A page that is still filling is held back unless `all`, since sharing it makes
 * the job copy it. */
void tk_scheduler_publish(tk_scheduler *scheduler, tk_job *job, bool all);

/* Readies the image tiles that the job's rows of this step reach, and changes how many rows it has to suit them. Unless
 * the scheduler is solo, that takes at most one pass of the tower, so that others' replies go on between them. */
tk_status tk_scheduler_encode(tk_scheduler *scheduler, tk_job *job, tk_error *err);

/* If that has given `overlap` rows, the job is the only one, and its pass is run by this. */
tk_status tk_scheduler_forward_beside_tiles(tk_scheduler *scheduler, tk_job *job, const tk_pass *pass, tk_error *err);

/* Has the disk tier keep the latest prefixes. The scheduler's thread has ended. */
void tk_scheduler_store_prefixes(tk_scheduler *scheduler);

/* If a check is due, evicts the prefixes that there is no longer room for, and gives their memory to the system. An
 * idle scheduler wakes for that while it holds any. */
void tk_scheduler_limit_memory(tk_scheduler *scheduler);
bool tk_scheduler_holds_memory(const tk_scheduler *scheduler);

/* The jobs of one pass. */
typedef struct {
    tk_job *jobs[TK_MAX_STREAMS];
    tk_input inputs[TK_MAX_STREAMS];
    int count, n_rows, n_prefill_rows, n_outputs; /* `n_rows` leaves out the guesses */
    double multiply_adds[TK_MAX_DEVICES];

    bool may_guess; /* the rest is set only if so */
    int n_guesses;
    tk_guest guest;                   /* the draft, if it goes on guessing during the pass */
    int64_t guessing_ns, checking_ns; /* when each began, by the engine's clock */
    double step_s, plain_s;           /* what both took together, and what a pass without guesses would have */
} tk_batch;

/* Adds the guesses that should save time, and returns the plan to run the pass by, or NULL. If `may_guess` is then set,
 * the pass is timed as soon as it has run, and each job is settled once it has chosen its `n_tokens`. */
const tk_plan *tk_scheduler_guess(tk_scheduler *scheduler, tk_batch *work);
void tk_scheduler_time_guesses(tk_scheduler *scheduler, tk_batch *work);
void tk_scheduler_settle_guesses(tk_scheduler *scheduler, const tk_batch *work, int index, int n_tokens);

/* If the engine has a head, asks the pass for its hidden rows and returns where they go; otherwise NULL. Once the pass
 * has run, and before any job chooses, the jobs' heads hear them. */
float *tk_scheduler_want_hidden(tk_scheduler *scheduler, tk_batch *work);
void tk_scheduler_pass_on_hidden(tk_scheduler *scheduler, const tk_batch *work);

void tk_job_stop_guessing(tk_job *job); /* when it stops running */

/* Says whose pass is running, so that it is abandoned once all of them are cancelled. */
void tk_scheduler_set_pass(tk_scheduler *scheduler, tk_job *const *jobs, int count);

/* Makes `counts` what tk_scheduler_measure() gives, and frees the places of jobs that have ended. */
void tk_scheduler_show_counts(tk_scheduler *scheduler, int n_ended);

#endif
