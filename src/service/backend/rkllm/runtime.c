#include "service/backend/rkllm/runtime.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/util.h"
#include "service/backend/rkllm/child.h"
#include "service/backend/rkllm/reply.h"

#define FIRST_REST_NS ((int64_t)1000000000)
#define SELF_TEST_TEXT "1, 2, 3, 4, 5, 6, 7,"
#define SELF_TEST_ANSWER '8'

enum {
    MAX_QUEUED = 64,
    MOST_REST_DOUBLINGS = 6,
    SELF_TEST_TOKENS = 3,
    SELF_TEST_TRIES = 3, /* since before 1.3 the answer is sampled */
};

struct tk_rkllm_job {
    tk_rkllm *owner;
    STAILQ_ENTRY(tk_rkllm_job) link;
    int32_t *prompt;
    tk_rkllm_sampling sampling;
    bool no_cache;
    tk_prefix_id cache_salt;
    int64_t submitted_ns;

    /* Guarded by the owner's mutex. */
    int holders; /* the submitter, and the queue or the thread */
    tk_rkllm_reply reply;
    bool ended;
    tk_status status;
    tk_error error;
    tk_report report;
};

typedef enum { LOADING, READY, RESTING, DROPPED } runtime_state;

struct tk_rkllm {
    tk_rkllm_options options;
    pthread_t thread;
    bool has_thread;

    /* The thread's. */
    tk_rkllm_child child;
    bool tested;
    tk_prefix_id cache_salt; /* of the conversation that the runtime holds */

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    runtime_state state;
    tk_error why; /* it last failed */
    tk_rkllm_settings settings;
    tk_rkllm_release release; /* unknown before the first load */
    STAILQ_HEAD(, tk_rkllm_job) queue;
    int n_queued;
    bool running, stopping;
};

/* ---- Jobs */

/* Of equal sampling, the bytes are equal. Mirostat is off, and has the manual's defaults. */
static tk_rkllm_sampling sampling_of(const tk_rkllm *self, const tk_sampler_options *options)
{
    const bool greedy = options->temperature <= 0 || options->top_k == 1;
    const int top_k = options->top_k > 0 ? options->top_k : tk_tokenizer_size(self->options.tokenizer);
    return (tk_rkllm_sampling){
        .top_k = greedy ? 1 : top_k,
        .top_p = greedy ? 1 : options->top_p,
        .temperature = greedy ? 1 : options->temperature,
        .repeat_penalty = options->repeat_penalty,
        .frequency_penalty = options->frequency_penalty,
        .presence_penalty = options->presence_penalty,
        .mirostat_tau = 5,
        .mirostat_eta = 0.1F,
    };
}

static void free_job(tk_rkllm_job *job)
{
    if (!job) return;
    tk_rkllm_reply_free(&job->reply);
    tk_free(job->prompt);
    tk_free(job);
}

/* The caller frees *out after a failure too. */
static tk_status create_job(tk_rkllm *self, const tk_job_request *request, tk_rkllm_job **out, tk_error *err)
{
    tk_rkllm_job *job = *out = tk_malloc(sizeof *job);
    if (!job) return tk_fail_memory(err, "starting a reply");
    *job = (tk_rkllm_job){
        .owner = self,
        .sampling = sampling_of(self, &request->generation.sampling),
        .no_cache = request->no_cache,
        .cache_salt = request->cache_salt,
        .submitted_ns = tk_now_ns(),
        .holders = 2,
        .report = TK_NO_REPORT,
    };
    TK_TRY(tk_rkllm_reply_init(&job->reply, self->options.tokenizer, request, self->options.spec->context, err));
    job->prompt = tk_calloc(request->prompt->count, sizeof *job->prompt);
    if (!job->prompt) return tk_fail_memory(err, "starting a reply");
    memcpy(job->prompt, request->prompt->ids, request->prompt->count * sizeof *job->prompt);
    return TK_OK;
}

/* The caller holds the mutex for these two. Only the first end counts. */
static void end_job(tk_rkllm_job *job, tk_status status, const tk_error *err)
{
    if (job->ended) return;
    const tk_reply *reply = &job->reply.reply;
    job->ended = true;
    job->status = status == TK_OK || status == TK_NO_MEMORY ? status : TK_IO;
    if (status != TK_OK) job->error = *err;
    job->report.prompt_tokens = reply->prompt_tokens;
    job->report.output_tokens = reply->n_tokens;
    job->report.finished = true;
    job->report.cut = reply->finish == TK_FINISH_MAX_TOKENS || reply->finish == TK_FINISH_CONTEXT_FULL;
    pthread_cond_broadcast(&job->owner->changed);
}

static void drop_job(tk_rkllm_job *job)
{
    if (--job->holders == 0) free_job(job);
}

/* ---- Running one */

typedef struct {
    tk_rkllm_job *job;
    int n_tokens; /* that the runtime has given, wanted or not */
    bool knows_limit, aborted, done;
} progress;

static void send_job(tk_rkllm *self, const tk_rkllm_job *job)
{
    const int n_tokens = job->reply.reply.prompt_tokens;
    tk_rkllm_message message = {.kind = TK_RKLLM_SAYS_PROMPT};
    for (int sent = 0; sent < n_tokens; sent += message.prompt.count) {
        message.prompt.count = TK_MIN(n_tokens - sent, TK_RKLLM_PROMPT_PART);
        memcpy(message.prompt.ids, job->prompt + sent, (size_t)message.prompt.count * sizeof *job->prompt);
        tk_rkllm_child_tell(&self->child, &message);
    }
    const tk_rkllm_settings settings = {.sampling = job->sampling, .max_tokens = job->reply.max_tokens};
    const bool is_anothers = memcmp(&job->cache_salt, &self->cache_salt, sizeof self->cache_salt) != 0;
    self->cache_salt = job->cache_salt;
    message =
        (tk_rkllm_message){.kind = TK_RKLLM_SAYS_RUN, .run = {settings, job->no_cache || is_anothers, job->no_cache}};
    tk_rkllm_child_tell(&self->child, &message);
}

/* That the runtime adds nothing to a prompt of tokens, and keeps no history, is not documented, so it is checked. */
static tk_status take_summary(const progress *run, const tk_rkllm_summary *summary, tk_error *err)
{
    tk_rkllm_job *job = run->job;
    const tk_rkllm_timings *timings = &summary->timings;
    const int n_prompt = job->reply.reply.prompt_tokens;
    if (timings->prefill_tokens > n_prompt + TK_RKLLM_COUNT_SLACK ||
        summary->held_tokens > n_prompt + run->n_tokens + TK_RKLLM_COUNT_SLACK)
        return tk_fail(err, TK_UNSUPPORTED,
                       "RKLLM was given %d tokens and made %d, but read %d and holds %d, so it adds text of its own; "
                       "please report this, with the version that it printed",
                       n_prompt, run->n_tokens, timings->prefill_tokens, summary->held_tokens);
    if (job->ended) return TK_OK;
    /* A full count shows nothing: it may include the tokens that were reused. */
    if (timings->prefill_tokens > 0 && timings->prefill_tokens < n_prompt - TK_RKLLM_COUNT_SLACK)
        job->report.cached_tokens = job->reply.reply.cached_tokens = n_prompt - timings->prefill_tokens;
    job->report.prefill_ms = timings->prefill_time_ms;
    job->report.decode_ms = timings->generate_time_ms;
    return tk_rkllm_reply_close(&job->reply, err);
}

/* Says whether to abort. A run that may end by itself is given the chance, since only then is its cache kept. */
static tk_status take_message(progress *run, const tk_rkllm_message *message, bool *unwanted, tk_error *err)
{
    tk_rkllm_job *job = run->job;
    const tk_reply *reply = &job->reply.reply;
    *unwanted = job->holders == 1 || job->owner->stopping;
    run->done = message->kind == TK_RKLLM_SAYS_DONE;
    if (run->done) return take_summary(run, &message->done, err);
    if (message->kind != TK_RKLLM_SAYS_TOKEN) return TK_OK;

    run->n_tokens++;
    if (job->ended || reply->finish != TK_FINISH_NONE) {
        *unwanted = true;
        return TK_OK;
    }
    TK_TRY(tk_rkllm_reply_feed(&job->reply, &message->token, err));
    *unwanted |=
        reply->finish == TK_FINISH_STOP_STRING || (reply->n_tokens == job->reply.max_tokens && !run->knows_limit);
    pthread_cond_broadcast(&job->owner->changed);
    return TK_OK;
}

/* The caller holds the mutex, which is let go meanwhile. Ends the job. A failure is the worker's. */
static tk_status run_job(tk_rkllm *self, tk_rkllm_job *job, tk_error *err)
{
    progress run = {job,
                    .knows_limit = self->release == TK_RKLLM_1_3 || job->reply.max_tokens == self->settings.max_tokens};
    job->reply.reply.queued_ms = (double)(tk_now_ns() - job->submitted_ns) / 1e6;
    tk_status status = TK_OK;
    for (bool first = true, unwanted = false; status == TK_OK && !run.done; first = false) {
        const bool aborts = unwanted && !run.aborted;
        if (aborts) {
            run.aborted = true;
            job->report.cache_lost = true;
            end_job(job, TK_OK, err);
        }
        pthread_mutex_unlock(&self->mutex);
        if (first) send_job(self, job);
        if (aborts) tk_rkllm_child_tell(&self->child, &(tk_rkllm_message){.kind = TK_RKLLM_SAYS_ABORT});
        tk_rkllm_message message;
        status = tk_rkllm_child_listen(&self->child, self->options.timeout_s, &message, err);
        pthread_mutex_lock(&self->mutex);
        if (status == TK_OK) status = take_message(&run, &message, &unwanted, err);
        if (status == TK_OK && run.aborted && self->stopping)
            status = tk_fail(err, TK_CANCELLED, "it is shutting down");
    }
    end_job(job, status, err);
    return status;
}

/* ---- The thread. It holds the mutex, except while it waits for the child. */

/* Before 1.3 the server's own sampling applies, which may stray from a likely answer by design. */
static bool judges_answer(const tk_rkllm *self)
{
    const tk_rkllm_sampling *fixed = &self->settings.sampling;
    if (!self->options.spec->checks_answer) return false;
    return self->release == TK_RKLLM_1_3 || (fixed->temperature <= 1 && fixed->repeat_penalty == 1 &&
                                             fixed->presence_penalty == 0 && fixed->frequency_penalty == 0);
}

/* A bad conversion or driver gives nonsense without an error. TK_INVALID for a wrong answer. */
static tk_status ask_to_count(tk_rkllm *self, const tk_tokens *prompt, tk_error *err)
{
    const tk_job_request request = {.prompt = prompt,
                                    .generation = {.sampling = TK_RKLLM_GREEDY, .max_tokens = SELF_TEST_TOKENS}};
    tk_rkllm_job *job = NULL;
    tk_status status = create_job(self, &request, &job, err);
    if (status == TK_OK) status = run_job(self, job, err);
    const char *text = status == TK_OK ? job->reply.reply.text : NULL;
    if (text && judges_answer(self) && text[strspn(text, " \n")] != SELF_TEST_ANSWER)
        status = tk_fail(err, TK_INVALID,
                         "RKLLM continues \"" SELF_TEST_TEXT "\" with \"%.40s\": check the file's conversion and the "
                         "NPU's driver, or add check-answer=no to --upstream",
                         text);
    free_job(job);
    return status;
}

static tk_status test_itself(tk_rkllm *self, tk_error *err)
{
    const tk_prompt text = {.text = {.data = SELF_TEST_TEXT, .size = strlen(SELF_TEST_TEXT)}};
    tk_tokens prompt = {0};
    tk_status status = tk_tokenizer_encode(self->options.tokenizer, &text, true, &prompt, err);
    if (status == TK_OK) status = ask_to_count(self, &prompt, err);
    for (int tries = 1; status == TK_INVALID && tries < SELF_TEST_TRIES; tries++)
        status = ask_to_count(self, &prompt, err);
    tk_free(prompt.ids);
    self->tested = status == TK_OK;
    return self->tested ? TK_OK : tk_fail_within(err, status == TK_INVALID ? TK_UNSUPPORTED : status, "its self-test");
}

static tk_status load(tk_rkllm *self, tk_error *err)
{
    tk_rkllm_message message = {.kind = TK_RKLLM_SAYS_START, .start = self->settings};
    pthread_mutex_unlock(&self->mutex);
    tk_status status =
        tk_rkllm_child_end_worker(&self->child)
            ? TK_OK
            : tk_fail(err, TK_IO, "RKLLM's last process cannot be killed; the NPU's driver may be stuck");
    if (status == TK_OK) tk_rkllm_child_tell(&self->child, &message);
    pthread_mutex_lock(&self->mutex);
    while (status == TK_OK && message.kind != TK_RKLLM_SAYS_LOADED) {
        if (self->stopping) return tk_fail(err, TK_CANCELLED, "it is shutting down");
        pthread_mutex_unlock(&self->mutex);
        status = tk_rkllm_child_listen(&self->child, self->options.timeout_s, &message, err);
        pthread_mutex_lock(&self->mutex);
    }
    TK_TRY(status);
    self->release = message.loaded;
    return self->tested ? TK_OK : test_itself(self, err);
}

static tk_rkllm_job *take_job(tk_rkllm *self)
{
    tk_rkllm_job *job = STAILQ_FIRST(&self->queue);
    if (!job) return NULL;
    STAILQ_REMOVE_HEAD(&self->queue, link);
    self->n_queued--;
    return job;
}

/* A worker may also die while it is idle. */
static tk_status check_idle_worker(tk_rkllm *self, tk_error *err)
{
    if (!tk_rkllm_child_has_news(&self->child)) return TK_OK;
    return tk_rkllm_child_listen(&self->child, self->options.timeout_s, &(tk_rkllm_message){0}, err);
}

/* Until the worker fails, or another is wanted. */
static tk_status serve(tk_rkllm *self, tk_error *err)
{
    while (self->state == READY && !self->stopping) {
        TK_TRY(check_idle_worker(self, err));
        tk_rkllm_job *job = take_job(self);
        if (!job) {
            tk_condition_wait_until(&self->changed, &self->mutex, tk_now_ns() + FIRST_REST_NS / 4);
            continue;
        }
        self->running = true;
        const tk_status status = job->holders > 1 ? run_job(self, job, err) : TK_OK;
        self->running = false;
        drop_job(job);
        TK_TRY(status);
    }
    return TK_OK;
}

static void set_state(tk_rkllm *self, runtime_state state)
{
    self->state = state;
    for (tk_rkllm_job *job; state >= RESTING && (job = take_job(self)); drop_job(job)) end_job(job, TK_IO, &self->why);
    pthread_cond_broadcast(&self->changed);
}

static void *keep_running(void *context)
{
    tk_rkllm *self = context;
    pthread_mutex_lock(&self->mutex);
    for (int failed_loads = 0; !self->stopping && self->state != DROPPED;) {
        tk_error err;
        tk_status status = load(self, &err);
        const bool loaded = status == TK_OK;
        if (loaded) {
            failed_loads = 0;
            set_state(self, READY);
            status = serve(self, &err);
        }
        if (status != TK_OK) self->why = err;
        if (status == TK_UNSUPPORTED || !loaded) { /* frees the NPU and its memory before anyone hears */
            pthread_mutex_unlock(&self->mutex);
            tk_rkllm_child_end_worker(&self->child);
            pthread_mutex_lock(&self->mutex);
        }
        set_state(self, status == TK_UNSUPPORTED ? DROPPED : loaded ? LOADING : RESTING);
        if (self->state != RESTING) continue;

        const int64_t deadline_ns = tk_now_ns() + (FIRST_REST_NS << failed_loads);
        failed_loads = TK_MIN(failed_loads + 1, MOST_REST_DOUBLINGS);
        while (!self->stopping && tk_condition_wait_until(&self->changed, &self->mutex, deadline_ns)) continue;
    }
    pthread_mutex_unlock(&self->mutex);
    return NULL;
}

/* ---- For other threads */

static void wait_for_load(tk_rkllm *self)
{
    while (self->state == LOADING) pthread_cond_wait(&self->changed, &self->mutex);
}

tk_status tk_rkllm_create(const tk_rkllm_options *options, tk_rkllm **out, tk_error *err)
{
    *out = NULL;
    const tk_backend_spec *spec = options->spec;
    if (access(spec->file, R_OK) != 0)
        return tk_fail(err, TK_NOT_FOUND, "cannot read %s: %s", spec->file, strerror(errno));
    tk_rkllm *self = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "starting RKLLM");
    *self = (tk_rkllm){.options = *options, .mutex = PTHREAD_MUTEX_INITIALIZER};
    self->settings = (tk_rkllm_settings){sampling_of(self, &options->sampling), spec->context, options->ignore_eos};
    tk_condition_init(&self->changed);
    STAILQ_INIT(&self->queue);
    tk_status status = tk_rkllm_child_open(&self->child, spec, err);
    if (status == TK_OK) status = tk_thread_start(&self->thread, keep_running, self, err);
    self->has_thread = status == TK_OK;
    if (status != TK_OK) {
        tk_rkllm_destroy(self);
        return status;
    }
    pthread_mutex_lock(&self->mutex);
    wait_for_load(self);
    pthread_mutex_unlock(&self->mutex);
    *out = self;
    return TK_OK;
}

void tk_rkllm_destroy(tk_rkllm *rkllm)
{
    if (!rkllm) return;
    pthread_mutex_lock(&rkllm->mutex);
    rkllm->stopping = true;
    pthread_cond_broadcast(&rkllm->changed);
    pthread_mutex_unlock(&rkllm->mutex);
    if (rkllm->has_thread) pthread_join(rkllm->thread, NULL);
    for (tk_rkllm_job *job; (job = take_job(rkllm));) drop_job(job);
    tk_rkllm_child_close(&rkllm->child);
    pthread_cond_destroy(&rkllm->changed);
    tk_free(rkllm);
}

tk_status tk_rkllm_check(tk_rkllm *rkllm, tk_error *err)
{
    pthread_mutex_lock(&rkllm->mutex);
    const tk_status status = rkllm->state == READY ? TK_OK : tk_fail(err, TK_IO, "%s", rkllm->why.message);
    pthread_mutex_unlock(&rkllm->mutex);
    return status;
}

bool tk_rkllm_is_idle(tk_rkllm *rkllm)
{
    pthread_mutex_lock(&rkllm->mutex);
    const bool is_idle = !rkllm->running && rkllm->n_queued == 0;
    pthread_mutex_unlock(&rkllm->mutex);
    return is_idle;
}

/* The runtime has neither setting. It does without the server's defaults for them, but not without a request's own. */
static const char *find_missing_sampler(const tk_sampler_options *wanted, const tk_sampler_options *defaults)
{
    const bool is_greedy = wanted->temperature <= 0 || wanted->top_k == 1;
    const bool penalises =
        wanted->repeat_penalty != 1 || wanted->presence_penalty != 0 || wanted->frequency_penalty != 0;
    if (!is_greedy && wanted->min_p > 0 && wanted->min_p != defaults->min_p) return "min_p";
    return penalises && wanted->penalty_window != defaults->penalty_window ? "repeat_last_n" : NULL;
}

static bool same_sampling(const tk_rkllm_sampling *a, const tk_rkllm_sampling *b)
{
    return a->top_k == b->top_k && a->top_p == b->top_p && a->temperature == b->temperature &&
           a->repeat_penalty == b->repeat_penalty && a->frequency_penalty == b->frequency_penalty &&
           a->presence_penalty == b->presence_penalty;
}

const char *tk_rkllm_find_lack(tk_rkllm *rkllm, const tk_generation_options *generation)
{
    const tk_rkllm_sampling wanted = sampling_of(rkllm, &generation->sampling);
    pthread_mutex_lock(&rkllm->mutex);
    const bool is_1_3 = rkllm->release == TK_RKLLM_1_3;
    const bool can_sample = is_1_3 || !rkllm->release || same_sampling(&wanted, &rkllm->settings.sampling);
    pthread_mutex_unlock(&rkllm->mutex);
    if (generation->logprobs) return "log-probabilities";
    if (generation->n_biases > 0) return "logit_bias";
    if (generation->max_tokens == 0) return "replies of no tokens";
    if (generation->ignore_eos != (is_1_3 && rkllm->options.ignore_eos)) return "ignore_eos for one request";
    return can_sample ? find_missing_sampler(&generation->sampling, &rkllm->options.sampling)
                      : "sampling but the server's own, before release 1.3";
}

tk_status tk_rkllm_fix_length(tk_rkllm *rkllm, int max_tokens, bool *reloaded, tk_error *err)
{
    pthread_mutex_lock(&rkllm->mutex);
    *reloaded = rkllm->state == READY && rkllm->release == TK_RKLLM_1_2 && rkllm->settings.max_tokens != max_tokens;
    if (*reloaded) {
        rkllm->settings.max_tokens = max_tokens;
        set_state(rkllm, LOADING);
    }
    wait_for_load(rkllm);
    pthread_mutex_unlock(&rkllm->mutex);
    return tk_rkllm_check(rkllm, err);
}

static tk_status enqueue(tk_rkllm *self, tk_rkllm_job *job, tk_error *err)
{
    if (self->state >= RESTING) return tk_fail(err, TK_IO, "%s", self->why.message);
    if (self->n_queued == MAX_QUEUED)
        return tk_fail(err, TK_BUSY, "the queue is full: %d requests are waiting for RKLLM", self->n_queued);
    STAILQ_INSERT_TAIL(&self->queue, job, link);
    self->n_queued++;
    pthread_cond_broadcast(&self->changed);
    return TK_OK;
}

tk_status tk_rkllm_submit(tk_rkllm *rkllm, const tk_job_request *request, tk_rkllm_job **out, tk_error *err)
{
    tk_status status = create_job(rkllm, request, out, err);
    if (status == TK_OK) {
        pthread_mutex_lock(&rkllm->mutex);
        status = enqueue(rkllm, *out, err);
        pthread_mutex_unlock(&rkllm->mutex);
    }
    if (status == TK_OK) return TK_OK;
    free_job(*out);
    *out = NULL;
    return status;
}

static bool read_event(tk_rkllm_job *job, tk_job_event *event)
{
    const bool succeeded = job->ended && job->status == TK_OK;
    tk_rkllm_reply_read(&job->reply, succeeded, event);
    if (event->kind == TK_JOB_TIMEOUT && job->ended)
        *event = (tk_job_event){TK_JOB_ERROR, .status = job->status, .message = job->error.message};
    return event->kind != TK_JOB_TIMEOUT;
}

void tk_rkllm_job_wait(tk_rkllm_job *job, int timeout_ms, tk_job_event *event)
{
    tk_rkllm *self = job->owner;
    const int64_t deadline_ns = tk_now_ns() + (int64_t)timeout_ms * 1000000;
    pthread_mutex_lock(&self->mutex);
    while (!read_event(job, event) && tk_condition_wait_until(&self->changed, &self->mutex, deadline_ns)) continue;
    pthread_mutex_unlock(&self->mutex);
}

bool tk_rkllm_job_report(tk_rkllm_job *job, tk_report *report)
{
    pthread_mutex_lock(&job->owner->mutex);
    const bool succeeded = job->ended && job->status == TK_OK;
    if (succeeded) *report = job->report;
    pthread_mutex_unlock(&job->owner->mutex);
    return succeeded;
}

void tk_rkllm_job_release(tk_rkllm_job *job)
{
    if (!job) return;
    tk_rkllm *self = job->owner;
    pthread_mutex_lock(&self->mutex);
    drop_job(job);
    pthread_mutex_unlock(&self->mutex);
}
