#include "reply/masker.h"

#include <math.h>
#include <string.h>

#include "base/thread.h"

struct tk_masker {
    tk_constraint *constraint;
    int n_tokens;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t mutex; /* guards the two flags */
    pthread_cond_t changed;
    bool is_ready, is_stopping;

    /* The scheduler's while the mask is ready, and otherwise the thread's. */
    int32_t chosen; /* the token that the mask follows, or -1 for the first */
    float *mask;    /* to add to the logits: 0 or -INFINITY */
    tk_status status;
    tk_error error;
};

static tk_status compute(tk_masker *self, tk_error *err)
{
    if (self->chosen >= 0) TK_TRY(tk_constraint_accept(self->constraint, self->chosen, err));
    memset(self->mask, 0, (size_t)self->n_tokens * sizeof *self->mask);
    return tk_constraint_mask(self->constraint, self->mask, self->n_tokens, err);
}

static void *run(void *argument)
{
    tk_masker *self = argument;
    pthread_mutex_lock(&self->mutex);
    while (!self->is_stopping) {
        if (self->is_ready) {
            pthread_cond_wait(&self->changed, &self->mutex);
            continue;
        }
        pthread_mutex_unlock(&self->mutex);
        self->status = compute(self, &self->error);
        pthread_mutex_lock(&self->mutex);
        self->is_ready = true;
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->mutex);
    return NULL;
}

static void set_flag(tk_masker *self, bool *flag, bool value)
{
    pthread_mutex_lock(&self->mutex);
    *flag = value;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->mutex);
}

tk_status tk_masker_create(tk_constraint *constraint, int n_tokens, tk_masker **out, tk_error *err)
{
    tk_masker *self = *out = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "starting a reply");
    *self = (tk_masker){constraint, n_tokens, .chosen = -1, .mask = tk_calloc((size_t)n_tokens, sizeof(float))};
    pthread_mutex_init(&self->mutex, NULL);
    tk_condition_init(&self->changed);
    const tk_status status =
        self->mask ? tk_thread_start(&self->thread, run, self, err) : tk_fail_memory(err, "starting a reply");
    self->has_thread = status == TK_OK;
    if (status != TK_OK) {
        tk_masker_destroy(self);
        *out = NULL;
    }
    return status;
}

void tk_masker_destroy(tk_masker *masker)
{
    if (!masker) return;
    set_flag(masker, &masker->is_stopping, true);
    if (masker->has_thread) pthread_join(masker->thread, NULL);
    pthread_cond_destroy(&masker->changed);
    pthread_mutex_destroy(&masker->mutex);
    tk_free(masker->mask);
    tk_free(masker);
}

static bool wait_until_ready(void *context, int64_t deadline_ns)
{
    tk_masker *self = context;
    pthread_mutex_lock(&self->mutex);
    while (!self->is_ready && tk_condition_wait_until(&self->changed, &self->mutex, deadline_ns)) continue;
    const bool is_ready = self->is_ready;
    pthread_mutex_unlock(&self->mutex);
    return is_ready;
}

/* A model may have more logits than its tokenizer has tokens. */
static tk_status apply(void *context, float *logits, int n_vocab, tk_error *err)
{
    const tk_masker *self = context;
    if (self->status != TK_OK) return tk_fail(err, self->status, "%s", self->error.message);
    int token = 0;
    for (; token < n_vocab && token < self->n_tokens; token++) logits[token] += self->mask[token];
    for (; token < n_vocab; token++) logits[token] = -INFINITY;
    return TK_OK;
}

static tk_status take_token(void *context, int32_t token, tk_error *err)
{
    (void)err;
    tk_masker *self = context;
    self->chosen = token;
    set_flag(self, &self->is_ready, false);
    return TK_OK;
}

tk_steering tk_masker_steering(tk_masker *masker)
{
    return (tk_steering){apply, take_token, masker, wait_until_ready};
}
