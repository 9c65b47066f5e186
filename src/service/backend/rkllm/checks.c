#include "service/backend/rkllm/checks.h"

#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"
#include "device/npu_lock.h"
#include "service/backend/rkllm/library.h"
#include "service/backend/rkllm/runtime.h"

enum {
    PROMPT_TOKENS = 256,
    REPLY_TOKENS = 20,
    TOKENS_AFTER_ABORT = 8, /* that may still come */
    ABORT_WAIT_MS = 1000,
    SILENCE_S = 240,
};

/* The converted model, loaded in this process, and what its last run gave. */
typedef struct {
    tk_rkllm_library library;
    int n_prompt;
    int32_t reply[REPLY_TOKENS];
    int n_tokens, held_tokens;
    bool finished, saw_error;
    tk_rkllm_timings timings;

    bool aborts; /* at its first token */
    sem_t abort_is_due;
    atomic_bool has_aborted;
    int64_t aborted_ns;
} session;

static const tk_rkllm_settings greedy = {
    .sampling =
        {.top_k = 1, .top_p = 1, .temperature = 1, .repeat_penalty = 1, .mirostat_tau = 5, .mirostat_eta = 0.1F},
    .max_tokens = REPLY_TOKENS,
    .ignore_eos = true,
};

static int take_result(tk_rkllm_result *result, void *context, int state)
{
    session *self = context;
    if (result && state == TK_RKLLM_FINISHED) {
        self->finished = true;
        self->timings = result->perf;
    } else if (result && (state == TK_RKLLM_NORMAL || state == TK_RKLLM_WAITING)) {
        if (self->n_tokens < REPLY_TOKENS && state == TK_RKLLM_NORMAL) self->reply[self->n_tokens] = result->token_id;
        if (self->n_tokens++ > 0 || !self->aborts) return 0;
        /* The reply must not outrun the abort. The wait has an end, since an abort may itself wait for the run. */
        sem_post(&self->abort_is_due);
        for (int ms = 0; ms < ABORT_WAIT_MS && !self->has_aborted; ms++) poll(NULL, 0, 1);
    } else {
        self->saw_error |= state != TK_RKLLM_FINISHED;
    }
    return 0;
}

static tk_status need_converted_model(const tk_rkllm_subject *subject, tk_error *err)
{
    return subject->spec ? TK_OK : tk_fail(err, TK_NOT_FOUND, "it needs a converted model: add --rkllm FILE");
}

/* The session is static, since the runtime keeps pointers into it until the process ends. */
static tk_status load(const tk_driver_start *start, session **out, tk_error *err)
{
    static session self;
    const tk_rkllm_subject *subject = start->shared;
    int lock;
    *out = &self;
    TK_TRY(need_converted_model(subject, err));
    self.n_prompt = TK_MIN(PROMPT_TOKENS, subject->spec->context / 2);
    TK_TRY(tk_rkllm_library_open(&self.library, subject->spec->release, err));
    TK_TRY(tk_npu_lock_take("RKLLM", &lock, err));
    return tk_rkllm_library_load(&self.library, subject->spec, &greedy, take_result, err);
}

static tk_status count_held(session *self, tk_error *err)
{
    const int result = self->library.get_kv_cache_size(self->library.handle, &self->held_tokens);
    return result == 0 ? TK_OK : tk_fail(err, TK_IO, "rkllm_get_kv_cache_size gave %d", result);
}

/* The prompt is a cycle of low ids from `first` on, which every vocabulary has and a model goes on with. */
static tk_status run(session *self, int32_t first, tk_error *err)
{
    int32_t prompt[PROMPT_TOKENS];
    for (int i = 0; i < self->n_prompt; i++) prompt[i] = first + i % 23;
    memset(self->reply, 0, sizeof self->reply);
    self->n_tokens = 0;
    self->finished = self->saw_error = false;
    const tk_status status = tk_rkllm_library_run(&self->library, prompt, self->n_prompt, greedy, self, err);
    if (self->aborts && self->n_tokens > 0) return TK_OK; /* what an aborted run returns is not documented */
    TK_TRY(status);
    if (self->saw_error) return tk_fail(err, TK_IO, "the runtime reported an error during the reply");
    return count_held(self, err);
}

static tk_status load_and_run(const tk_driver_start *start, session **out, tk_error *err)
{
    TK_TRY(load(start, out, err));
    return run(*out, 40, err);
}

static tk_status check_versions(const tk_driver_start *start, tk_error *err)
{
    tk_rkllm_library library = {0};
    TK_TRY(tk_rkllm_library_open(&library, TK_RKLLM_UNKNOWN, err));
    tk_log_line(&start->log, library.release == TK_RKLLM_1_2 ? "release 1.2" : "release 1.3");
    return TK_OK;
}

static tk_status check_reply(const tk_driver_start *start, tk_error *err)
{
    session *self;
    TK_TRY(load_and_run(start, &self, err));
    if (!self->finished) return tk_fail(err, TK_IO, "no callback said that the reply had finished");
    const tk_rkllm_timings *timings = &self->timings;
    char line[160];
    snprintf(line, sizeof line, "by its own count, it read %d tokens in %.0f ms, and made %d in %.0f ms",
             timings->prefill_tokens, (double)timings->prefill_time_ms, timings->generate_tokens,
             (double)timings->generate_time_ms);
    tk_log_line(&start->log, line);
    if (self->n_tokens >= 1 && self->n_tokens <= REPLY_TOKENS) return TK_OK;
    return tk_fail(err, TK_IO, "it made %d tokens, with a limit of %d", self->n_tokens, REPLY_TOKENS);
}

static tk_status check_token_input(const tk_driver_start *start, tk_error *err)
{
    session *self;
    TK_TRY(load_and_run(start, &self, err));
    char line[160];
    snprintf(line, sizeof line, "it was given %d tokens and made %d; it read %d and holds %d", self->n_prompt,
             self->n_tokens, self->timings.prefill_tokens, self->held_tokens);
    if (self->timings.prefill_tokens > self->n_prompt + TK_RKLLM_COUNT_SLACK ||
        self->held_tokens > self->n_prompt + self->n_tokens + TK_RKLLM_COUNT_SLACK)
        return tk_fail(err, TK_IO, "%s", line);
    tk_log_line(&start->log, line);
    return TK_OK;
}

/* Compares two runs, so that text which the runtime adds to each is not taken for history. */
static tk_status check_history(const tk_driver_start *start, tk_error *err)
{
    session *self;
    TK_TRY(load_and_run(start, &self, err));
    const int before = self->held_tokens;
    TK_TRY(run(self, 70, err));
    if (self->held_tokens < before + self->n_prompt) return TK_OK;
    return tk_fail(err, TK_IO, "it holds %d tokens after one prompt, and %d after another", before, self->held_tokens);
}

/* Its count may include the tokens that were reused, and then only its time shows them. */
static tk_status check_reuse(const tk_driver_start *start, tk_error *err)
{
    session *self;
    TK_TRY(load_and_run(start, &self, err));
    const tk_rkllm_timings first = self->timings, *again = &self->timings;
    TK_TRY(run(self, 40, err));
    char line[160];
    snprintf(line, sizeof line, "it read %d tokens in %.0f ms, and for the same prompt again %d in %.0f ms",
             first.prefill_tokens, (double)first.prefill_time_ms, again->prefill_tokens,
             (double)again->prefill_time_ms);
    if (again->prefill_tokens + TK_RKLLM_COUNT_SLACK >= first.prefill_tokens &&
        again->prefill_time_ms >= first.prefill_time_ms * 0.75F)
        return tk_fail(err, TK_IO, "%s", line);
    tk_log_line(&start->log, line);
    return TK_OK;
}

static void *abort_when_due(void *context)
{
    session *self = context;
    sem_wait(&self->abort_is_due);
    self->aborted_ns = tk_now_ns();
    self->library.abort(self->library.handle);
    self->has_aborted = true;
    return NULL;
}

static tk_status clear_cache(session *self, tk_error *err)
{
    TK_TRY(tk_rkllm_library_clear_cache(&self->library, err));
    TK_TRY(count_held(self, err));
    if (self->held_tokens <= TK_RKLLM_COUNT_SLACK) return TK_OK;
    return tk_fail(err, TK_IO, "it holds %d tokens after its cache was cleared", self->held_tokens);
}

static tk_status run_and_abort(session *self, const tk_log *log, tk_error *err)
{
    pthread_t aborter;
    sem_init(&self->abort_is_due, 0, 0);
    TK_TRY(tk_thread_start(&aborter, abort_when_due, self, err));
    self->aborts = true;
    const tk_status status = run(self, 40, err);
    self->aborts = false;
    sem_post(&self->abort_is_due); /* in case no token came */
    pthread_join(aborter, NULL);
    TK_TRY(status);
    char line[160];
    snprintf(line, sizeof line, "%d more tokens came in the %.0f ms after the abort, and %s finished callback",
             self->n_tokens - 1, (double)(tk_now_ns() - self->aborted_ns) / 1e6, self->finished ? "a" : "no");
    if (self->n_tokens - 1 > TOKENS_AFTER_ABORT) return tk_fail(err, TK_IO, "%s", line);
    tk_log_line(log, line);
    return TK_OK;
}

static tk_status check_abort(const tk_driver_start *start, tk_error *err)
{
    session *self;
    TK_TRY(load_and_run(start, &self, err));
    if (self->n_tokens - 1 <= TOKENS_AFTER_ABORT)
        return tk_fail(err, TK_NOT_FOUND, "this model's reply ends after %d tokens by itself", self->n_tokens);
    int32_t whole[REPLY_TOKENS];
    memcpy(whole, self->reply, sizeof whole);
    TK_TRY(clear_cache(self, err));
    TK_TRY(run_and_abort(self, &start->log, err));
    TK_TRY(clear_cache(self, err));
    TK_TRY(run(self, 40, err));
    return memcmp(whole, self->reply, sizeof whole) == 0 ? TK_OK : tk_fail(err, TK_IO, "the next reply differs");
}

/* Starts the back end as a server does, which has it count, and compares its spelling with the tokenizer's. */
static tk_status check_answer(const tk_driver_start *start, tk_error *err)
{
    const tk_rkllm_subject *subject = start->shared;
    if (!subject->spec || !subject->model_file)
        return tk_fail(err, TK_NOT_FOUND, "it needs both forms of a model: run troika report MODEL --rkllm FILE");
    if (!subject->spec->checks_answer) return tk_fail(err, TK_NOT_FOUND, "check-answer=no was given");
    tk_tokenizer *tokenizer = NULL;
    tk_rkllm *rkllm = NULL;
    tk_status status = tk_tokenizer_create(subject->model_file, &tokenizer, err);
    const tk_rkllm_options options = {subject->spec, tokenizer, TK_RKLLM_GREEDY, false, SILENCE_S};
    if (status == TK_OK) status = tk_rkllm_create(&options, &rkllm, err);
    if (status == TK_OK) status = tk_rkllm_check(rkllm, err);
    tk_rkllm_destroy(rkllm);
    tk_tokenizer_destroy(tokenizer);
    return status == TK_OK ? TK_OK : TK_IO; /* a file that is not found is no reason to skip */
}

static tk_status find(bool is_named, tk_driver_found *out, tk_error *err)
{
    (void)is_named;
    snprintf(out->description, sizeof out->description, "installed, for serve --upstream NAME=rkllm:FILE");
    if (tk_rkllm_library_find(&(void *){0}, err) == TK_OK) return TK_OK;
    return tk_fail_within(err, TK_NOT_FOUND, "only serve --upstream NAME=rkllm:FILE needs it");
}

static const tk_check checks[] = {
    {"versions", "the driver and the library are recent enough, and the defaults show the release", check_versions},
    {"reply", "a reply keeps to its limit, and ends with a callback", check_reply},
    {"token-input", "the runtime adds no template to a prompt of tokens", check_token_input},
    {"no-history", "the runtime keeps no earlier turn", check_history},
    {"prefix-reuse", "the runtime reuses what it holds of a prompt", check_reuse},
    {"abort", "another thread can end a reply, and clearing the cache undoes it", check_abort},
    {"answer", "the converted model spells tokens as the model does, and can count", check_answer},
    {0},
};

const tk_driver tk_rkllm_checked = {
    .name = "rkllm", .kind = TK_KIND_NPU, .caveat = "not run on hardware", .find = find, .checks = checks};
