#include "engine/batch/scheduler_job.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"
#include "engine/sample/logits.h"
#include "engine/sequence.h"

static tk_status mask(void *context, float *logits, int n_vocab, tk_error *err)
{
    tk_job *job = context;
    pthread_mutex_lock(&job->steering_mutex);
    const tk_steering *steering = &job->steering;
    const tk_status status = steering->mask ? steering->mask(steering->context, logits, n_vocab, err) : TK_OK;
    pthread_mutex_unlock(&job->steering_mutex);
    return status;
}

static tk_status tell_chosen(tk_job *job, int32_t token, tk_error *err)
{
    pthread_mutex_lock(&job->steering_mutex);
    const tk_steering *steering = &job->steering;
    const tk_status status = steering->chosen ? steering->chosen(steering->context, token, err) : TK_OK;
    pthread_mutex_unlock(&job->steering_mutex);
    return status;
}

bool tk_job_wait_for_mask(tk_job *job, int64_t deadline_ns)
{
    pthread_mutex_lock(&job->steering_mutex);
    const tk_steering *steering = &job->steering;
    const bool is_ready = !steering->wait_for_mask || steering->wait_for_mask(steering->context, deadline_ns);
    pthread_mutex_unlock(&job->steering_mutex);
    return is_ready;
}

void tk_job_stop_steering(tk_job *job)
{
    pthread_mutex_lock(&job->steering_mutex);
    job->steering = (tk_steering){0};
    pthread_mutex_unlock(&job->steering_mutex);
}

static tk_status take_request(tk_job *job, tk_engine *engine, const tk_tokenizer *tokenizer,
                              const tk_job_request *request, tk_error *err)
{
    if (request->top_logprobs < 0 || request->top_logprobs > TK_MAX_TOP_LOGPROBS)
        return tk_fail(err, TK_INVALID, "the %d likeliest tokens were asked for: want 0 to %d", request->top_logprobs,
                       TK_MAX_TOP_LOGPROBS);
    job->n_top = TK_MIN(request->top_logprobs, job->n_vocab);

    tk_generation_options options = request->generation;
    options.logprobs |= job->n_top > 0;
    if (request->pictures) TK_TRY(tk_pictures_copy(request->pictures, &job->pictures, err));
    options.tiles = (tk_image_tiles){job->pictures.tiles, (int)job->pictures.n_tiles};
    TK_TRY(tk_sequence_create(engine, &job->sequence, err));
    job->sequence->salt = request->cache_salt;
    job->sequence->no_store = request->no_store;
    TK_TRY(tk_generation_create(engine, tokenizer, job->sequence, request->prompt, &options, &job->generation, err));
    if (request->steering.mask) tk_generation_set_mask(job->generation, (tk_mask){mask, job});
    return TK_OK;
}

tk_status tk_job_create(tk_engine *engine, const tk_tokenizer *tokenizer, const tk_job_request *request, tk_job **out,
                        tk_error *err)
{
    *out = NULL;
    tk_job *job = tk_malloc(sizeof *job);
    if (!job) return tk_fail_memory(err, "starting a reply");
    *job = (tk_job){
        .submitted_ns = tk_now_ns(),
        .uses_cache = !request->no_cache && !request->generation.prompt_logprobs, /* the cache has no logits */
        .n_to_score = request->generation.prompt_logprobs ? (int)request->prompt->count - 1 : 0,
        .policy = request->policy,
        .n_vocab = tk_engine_model(engine)->n_vocab,
        .holders = 1,
        .steering = request->steering,
    };
    pthread_mutex_init(&job->steering_mutex, NULL);
    pthread_mutex_init(&job->mutex, NULL);
    tk_condition_init(&job->posted);
    const tk_status status = take_request(job, engine, tokenizer, request, err);
    if (status == TK_OK)
        *out = job;
    else
        tk_job_drop(job);
    return status;
}

void tk_job_drop(tk_job *job)
{
    if (atomic_fetch_sub(&job->holders, 1) > 1) return;
    tk_generation_destroy(job->generation);
    tk_sequence_destroy(job->sequence); /* only a refused job has one, and it holds no page */
    tk_pictures_free(&job->pictures);
    tk_free(job->tokens);
    tk_free(job->tops);
    tk_buffer_free(&job->text);
    tk_buffer_free(&job->event_text);
    pthread_cond_destroy(&job->posted);
    pthread_mutex_destroy(&job->mutex);
    pthread_mutex_destroy(&job->steering_mutex);
    tk_free(job);
}

/* ---- Posting */

void tk_job_post_progress(tk_job *job)
{
    const int done = TK_MIN(tk_sequence_length(job->sequence), tk_generation_reply(job->generation)->prompt_tokens);
    pthread_mutex_lock(&job->mutex);
    job->cached_tokens = job->n_cached;
    if (done > job->prompt_done) {
        job->prompt_done = done;
        pthread_cond_signal(&job->posted);
    }
    pthread_mutex_unlock(&job->mutex);
}

/* Of equal logits the lower id comes first, as in the sampler. */
static void find_top(const tk_job *job, const float *logits, tk_token_logprob chosen, tk_token_logprob *top)
{
    for (int token = 0, count = 0; job->n_top && token < job->n_vocab; token++) {
        if (count == job->n_top && logits[token] <= logits[top[count - 1].token]) continue;
        count = TK_MIN(count + 1, job->n_top);
        int at = count - 1;
        for (; at > 0 && logits[token] > logits[top[at - 1].token]; at--) top[at] = top[at - 1];
        const double logprob = chosen.logprob + ((double)logits[token] - logits[chosen.token]);
        top[at] = (tk_token_logprob){token, TK_MIN(logprob, 0)};
    }
}

static tk_status post_token(tk_job *job, tk_token_logprob chosen, const float *logits, tk_error *err)
{
    const tk_reply *reply = tk_generation_reply(job->generation);
    const size_t last = job->n_tokens, n_top = (size_t)job->n_top;
    tk_token_logprob top[TK_MAX_TOP_LOGPROBS];
    find_top(job, logits, chosen, top);

    pthread_mutex_lock(&job->mutex);
    tk_buffer_append(&job->text, reply->text + job->text.size, reply->text_bytes - job->text.size);
    const bool fits = !job->text.failed &&
                      tk_reserve(&job->tokens, &job->token_capacity, last + 1, sizeof *job->tokens) &&
                      tk_reserve(&job->tops, &job->top_capacity, (last + 1) * n_top, sizeof *top);
    if (fits) {
        if (n_top) memcpy(job->tops + last * n_top, top, n_top * sizeof *top);
        job->tokens[job->n_tokens++] = (tk_posted_token){chosen, job->text.size};
        pthread_cond_signal(&job->posted);
    }
    pthread_mutex_unlock(&job->mutex);
    return fits ? TK_OK : tk_fail_memory(err, "writing a reply");
}

tk_status tk_job_accept(tk_job *job, const float *logits, tk_error *err)
{
    const tk_reply *reply = tk_generation_reply(job->generation);
    TK_TRY(tk_generation_accept(job->generation, logits, err));
    if (reply->n_tokens == 0) return TK_OK; /* only the prompt was wanted */
    const int last = reply->n_tokens - 1;
    TK_TRY(tell_chosen(job, reply->tokens[last], err));
    return post_token(job, (tk_token_logprob){reply->tokens[last], reply->logprobs ? reply->logprobs[last] : 0}, logits,
                      err);
}

tk_status tk_job_score(tk_job *job, int position, const float *logits, tk_error *err)
{
    const tk_reply *reply = tk_generation_reply(job->generation);
    const int32_t token = (reply->tokens - reply->prompt_tokens)[position];
    TK_TRY(tk_logits_check(logits, job->n_vocab, err));
    job->n_scored = position;
    return post_token(job, (tk_token_logprob){token, logits[token] - tk_logits_log_total(logits, job->n_vocab)}, logits,
                      err);
}

void tk_job_post_end(tk_job *job, tk_status status, const tk_error *err)
{
    pthread_mutex_lock(&job->mutex);
    job->ended = true;
    job->status = status;
    if (status != TK_OK) job->error = *err;
    job->reply = *tk_generation_reply(job->generation);
    job->reply.cached_tokens = job->n_cached;
    job->reply.encoded_tiles = job->n_encoded;
    job->reply.queued_ms = job->started_ns ? (double)(job->started_ns - job->submitted_ns) / 1e6 : job->reply.total_ms;
    pthread_cond_signal(&job->posted);
    pthread_mutex_unlock(&job->mutex);
}

/* ---- Reading. The caller holds the mutex. */

static void read_error(tk_job_event *event, tk_status status, const char *message)
{
    event->kind = TK_JOB_ERROR;
    event->status = status;
    event->message = message;
}

static void read_token(tk_job *job, tk_job_event *event)
{
    const size_t index = job->tokens_read, n_top = (size_t)job->n_top;
    const tk_posted_token *token = &job->tokens[index];
    tk_buffer_truncate(&job->event_text, 0);
    tk_buffer_append(&job->event_text, tk_buffer_text(&job->text) + job->text_read, token->text_end - job->text_read);
    if (job->event_text.failed) {
        read_error(event, TK_NO_MEMORY, "out of memory while reading a reply");
        return;
    }
    if (n_top) memcpy(job->event_top, job->tops + index * n_top, n_top * sizeof *job->tops);
    job->tokens_read++;
    job->text_read = token->text_end;
    event->kind = index < (size_t)job->n_to_score ? TK_JOB_PROMPT_TOKEN : TK_JOB_TOKEN;
    event->text = tk_buffer_text(&job->event_text);
    event->text_bytes = job->event_text.size;
    event->chosen = token->chosen;
    event->top = job->event_top;
    event->n_top = job->n_top;
}

/* The generation no longer changes, so its text needs no copy. */
static void read_end(tk_job *job, tk_job_event *event)
{
    event->kind = TK_JOB_END;
    event->text = job->reply.text + job->text_read;
    event->text_bytes = job->reply.text_bytes - job->text_read;
    event->reply = &job->reply;
    job->text_read = job->reply.text_bytes;
}

static bool read_event(tk_job *job, tk_job_event *event)
{
    *event = (tk_job_event){.prompt_done = job->prompt_done, .cached_tokens = job->cached_tokens, .text = ""};
    if (job->prompt_read < job->prompt_done) {
        job->prompt_read = job->prompt_done;
        event->kind = TK_JOB_PROGRESS;
    } else if (job->tokens_read < job->n_tokens) {
        read_token(job, event);
    } else if (job->ended && job->status == TK_OK) {
        read_end(job, event);
    } else if (job->ended) {
        read_error(event, job->status, job->error.message);
    }
    return event->kind != TK_JOB_TIMEOUT;
}

void tk_job_read(tk_job *job, int timeout_ms, tk_job_event *event)
{
    const int64_t deadline_ns = tk_now_ns() + (int64_t)TK_MAX(timeout_ms, 0) * 1000000;
    pthread_mutex_lock(&job->mutex);
    while (!read_event(job, event) && tk_condition_wait_until(&job->posted, &job->mutex, deadline_ns)) continue;
    pthread_mutex_unlock(&job->mutex);
}
