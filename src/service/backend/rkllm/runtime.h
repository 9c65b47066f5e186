/* Rockchip's RKLLM: whole requests, one at a time, in a child process. Not run on hardware.
 *
 * A thread keeps a worker process loaded and gives it the queue's jobs. A worker that fails, crashes or falls silent
 * costs the job that it had, and is replaced. Every function is thread-safe. */
#ifndef TK_RKLLM_RUNTIME_H
#define TK_RKLLM_RUNTIME_H

#include "engine/batch/scheduler.h"
#include "service/backend/report.h"
#include "service/backend/spec.h"

#define TK_RKLLM_GREEDY ((tk_sampler_options){.top_p = 1, .repeat_penalty = 1})

typedef struct tk_rkllm tk_rkllm;
typedef struct tk_rkllm_job tk_rkllm_job;

typedef struct {
    const tk_backend_spec *spec;
    const tk_tokenizer *tokenizer;
    tk_sampler_options sampling; /* of every request, before 1.3 */
    bool ignore_eos;             /* of every request; 1.3 only */
    double timeout_s;            /* how long the runtime may be silent */
} tk_rkllm_options;

/* Forks, so it is called before the engine is created; RKLLM then also has the NPU's lock and its memory first. Waits
 * for the first load and a self-test, whose failure is for tk_rkllm_check() to tell. Borrows what the options point to.
 */
tk_status tk_rkllm_create(const tk_rkllm_options *options, tk_rkllm **out, tk_error *err);
void tk_rkllm_destroy(tk_rkllm *rkllm); /* every job has been released */

/* Why it is not ready, if it is not. */
tk_status tk_rkllm_check(tk_rkllm *rkllm, tk_error *err);
bool tk_rkllm_is_idle(tk_rkllm *rkllm);

/* What these options need and the runtime lacks, or NULL. */
const char *tk_rkllm_find_lack(tk_rkllm *rkllm, const tk_generation_options *generation);

/* Before 1.3, only a length that was set at the load ends a reply with its cache kept. Loads again if need be, which
 * empties the cache, and says whether it did. For calibration: no job may be in progress. */
tk_status tk_rkllm_fix_length(tk_rkllm *rkllm, int max_tokens, bool *reloaded, tk_error *err);

/* As the scheduler's functions, without steering, policies or log-probabilities. TK_IO if the runtime is down. */
tk_status tk_rkllm_submit(tk_rkllm *rkllm, const tk_job_request *request, tk_rkllm_job **out, tk_error *err);
void tk_rkllm_job_wait(tk_rkllm_job *job, int timeout_ms, tk_job_event *event);
void tk_rkllm_job_release(tk_rkllm_job *job);

/* False unless the job has succeeded, which may be before all its events have been read. */
bool tk_rkllm_job_report(tk_rkllm_job *job, tk_report *report);

#endif
