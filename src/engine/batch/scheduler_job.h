/* One request inside the scheduler. The scheduler's thread runs it and posts what it produces; its owner reads that. */
#ifndef TK_SCHEDULER_JOB_H
#define TK_SCHEDULER_JOB_H

#include <sys/queue.h>

#include "base/thread.h"
#include "engine/batch/scheduler.h"
#include "engine/cache/snapshot_points.h"
#include "engine/draft/draft.h"
#include "engine/vision/pictures.h"

typedef struct {
    tk_token_logprob chosen;
    size_t text_end; /* how much of the text may be shown after it */
} tk_posted_token;

struct tk_job {
    /* Fixed at submission. */
    tk_scheduler *scheduler;
    uint64_t serial;
    int64_t submitted_ns;
    bool uses_cache;
    const char *policy;
    int n_vocab, n_top;
    int n_to_score; /* the prompt's tokens that get a log-probability: none, or all but the first */

    atomic_int holders; /* the owner and the scheduler */
    atomic_bool cancelled;

    /* The scheduler's thread's. */
    STAILQ_ENTRY(tk_job) link;
    tk_generation *generation;
    tk_sequence *sequence; /* NULL once the job has left */
    int64_t started_ns;
    int n_cached;    /* of the prompt's tokens */
    int n_published; /* the leading tokens given to the prefix cache */
    int n_reused;    /* the leading tokens that the disk tier has yet to hear were reused */
    bool preempted;  /* ever: what it then finds in the cache is its own work */
    bool waits;      /* in this step: for its mask, the disk or another job's prefill */
    bool lacks_mask; /* its next one is late */
    tk_pictures pictures;
    int n_encoded; /* of their tiles */
    int n_scored;
    int rank;              /* the tokens that it, or a job that waits for it, still lacks */
    int n_rows;            /* in this step's pass */
    tk_drafter *drafter;   /* while it decodes; or NULL */
    tk_guess_source *head; /* one of the drafter's sources; or NULL */
    /* With recurrent layers. */
    int n_to_replay; /* settled tokens whose state was lost with a wrong guess; the next pass runs them again */
    int n_kept;      /* the tokens up to its last snapshot */
    int snapshot_at; /* where its pass must end, for the next one; or 0 */
    /* With those, or with window layers. */
    bool has_tried_disk;
    tk_message_ends ends; /* within its first n_searched tokens */
    int n_searched;
    bool lacks_window; /* the disk has lengthened its sequence, which had `n_before_loading` tokens, but is not done */
    int n_before_loading;

    pthread_mutex_t steering_mutex; /* held while the steering runs */
    tk_steering steering;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t posted;
    int prompt_done, cached_tokens;
    tk_posted_token *tokens; /* the prompt's that are scored, then the reply's */
    tk_token_logprob *tops;  /* n_top for each token */
    size_t n_tokens, token_capacity, top_capacity;
    tk_buffer text;
    bool ended;
    tk_status status;
    tk_error error;
    tk_reply reply;

    /* The reader's place, and its copy of the latest event: the arrays above may move at any time. */
    int prompt_read;
    size_t tokens_read, text_read;
    tk_buffer event_text;
    tk_token_logprob event_top[TK_MAX_TOP_LOGPROBS];
};

/* Checks the request. Safe while another thread uses the engine. The job has one holder. */
tk_status tk_job_create(tk_engine *engine, const tk_tokenizer *tokenizer, const tk_job_request *request, tk_job **out,
                        tk_error *err);
void tk_job_drop(tk_job *job); /* the last holder frees it */

/* As tk_job_wait(), but it never runs a pass. */
void tk_job_read(tk_job *job, int timeout_ms, tk_job_event *event);

/* The steering is not used once this returns. */
void tk_job_stop_steering(tk_job *job);

/* For the scheduler's thread. */
bool tk_job_wait_for_mask(tk_job *job, int64_t deadline_ns); /* whether a token can be chosen */
void tk_job_post_progress(tk_job *job);
/* Posts the prompt's token at `position` with its log-probability, from the logits of the token before it. */
tk_status tk_job_score(tk_job *job, int position, const float *logits, tk_error *err);
tk_status tk_job_accept(tk_job *job, const float *logits, tk_error *err); /* chooses a token and posts it */
void tk_job_post_end(tk_job *job, tk_status status, const tk_error *err);

#endif
