/* The main thread makes the calls that block. A second one listens, since a run is aborted from another thread. */
#include "service/backend/rkllm/worker.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/thread.h"
#include "device/npu_lock.h"

enum {
    ABORT_AGAIN_MS = 20, /* an abort that comes just before its run starts is lost */
    QUIT_S = 5,          /* after which the alarm ends a runtime that hangs */
};

typedef struct {
    int socket, context;
    tk_rkllm_library library;
    int32_t *prompt;

    /* The callback's, during a run. */
    tk_rkllm_summary summary;
    bool saw_error;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    int n_tokens;
    tk_rkllm_message order;
    bool ordered, running, aborting, quitting;
} worker;

static int take_result(tk_rkllm_result *result, void *context, int state)
{
    worker *self = context;
    if (state == TK_RKLLM_FINISHED) {
        if (result) self->summary.timings = result->perf;
    } else if (result && (state == TK_RKLLM_NORMAL || state == TK_RKLLM_WAITING)) {
        tk_rkllm_message message = {.kind = TK_RKLLM_SAYS_TOKEN,
                                    .token = {.id = result->token_id, .waiting = state == TK_RKLLM_WAITING}};
        if (state == TK_RKLLM_NORMAL && result->text)
            snprintf(message.token.text, sizeof message.token.text, "%s", result->text);
        if (!self->saw_error) tk_rkllm_send(self->socket, &message);
    } else {
        self->saw_error = true;
    }
    return 0;
}

static void obey(worker *self, const tk_rkllm_message *message)
{
    if (message->kind == TK_RKLLM_SAYS_PROMPT && message->prompt.count <= self->context - self->n_tokens) {
        memcpy(self->prompt + self->n_tokens, message->prompt.ids, (size_t)message->prompt.count * sizeof(int32_t));
        self->n_tokens += message->prompt.count;
    } else if (message->kind == TK_RKLLM_SAYS_RUN) {
        self->order = *message;
        self->ordered = true;
        self->aborting = false;
    } else if (message->kind == TK_RKLLM_SAYS_ABORT) {
        self->aborting = true;
    } else if (message->kind == TK_RKLLM_SAYS_QUIT || message->kind == TK_RKLLM_SAYS_CLOSED) {
        self->aborting = self->quitting = true;
        alarm(QUIT_S);
    }
    pthread_cond_signal(&self->changed);
}

static void *listen_for_orders(void *context)
{
    worker *self = context;
    for (bool aborted = false, quitting = false; aborted || !quitting;) {
        tk_rkllm_message message = {.kind = TK_RKLLM_SAYS_NOTHING};
        if (quitting)
            poll(NULL, 0, ABORT_AGAIN_MS);
        else
            tk_rkllm_receive(self->socket, aborted ? ABORT_AGAIN_MS : -1, &message);
        pthread_mutex_lock(&self->mutex);
        obey(self, &message);
        aborted = self->running && self->aborting;
        quitting = self->quitting;
        if (aborted) self->library.abort(self->library.handle);
        pthread_mutex_unlock(&self->mutex);
    }
    return NULL;
}

/* False if it is to quit instead. Gives the prompt's length, or 0 for a run that was aborted before it began. */
static bool begin_run(worker *self, int *n_tokens)
{
    pthread_mutex_lock(&self->mutex);
    while (!self->ordered && !self->quitting) pthread_cond_wait(&self->changed, &self->mutex);
    const bool goes_on = !self->quitting;
    self->running = !self->aborting;
    *n_tokens = self->running ? self->n_tokens : 0;
    self->n_tokens = 0;
    self->ordered = false;
    pthread_mutex_unlock(&self->mutex);
    return goes_on;
}

/* Returns whether it was aborted. */
static bool end_run(worker *self)
{
    pthread_mutex_lock(&self->mutex);
    self->running = false;
    const bool aborted = self->aborting;
    pthread_mutex_unlock(&self->mutex);
    return aborted;
}

/* What an abort leaves in the cache is not documented, so none of it is kept. */
static tk_status run(worker *self, int n_tokens, tk_error *err)
{
    const tk_rkllm_library *library = &self->library;
    const bool clears_after = self->order.run.clears_after;
    self->summary = (tk_rkllm_summary){0};
    tk_status status = self->order.run.clears_before ? tk_rkllm_library_clear_cache(library, err) : TK_OK;
    if (status == TK_OK && n_tokens > 0)
        status = tk_rkllm_library_run(library, self->prompt, n_tokens, self->order.run.settings, self, err);
    const bool aborted = end_run(self);
    if (!aborted && self->saw_error) return tk_fail(err, TK_IO, "the runtime reported an error during the reply");
    if (!aborted) TK_TRY(status);
    self->saw_error = false;

    const int result = library->get_kv_cache_size(library->handle, &self->summary.held_tokens);
    if (result != 0) return tk_fail(err, TK_IO, "rkllm_get_kv_cache_size gave %d", result);
    if (aborted || clears_after) TK_TRY(tk_rkllm_library_clear_cache(library, err));
    tk_rkllm_send(self->socket, &(tk_rkllm_message){.kind = TK_RKLLM_SAYS_DONE, .done = self->summary});
    return TK_OK;
}

static tk_status load_and_serve(worker *self, const tk_backend_spec *spec, const tk_rkllm_settings *settings,
                                tk_error *err)
{
    pthread_t listener;
    int lock;
    self->prompt = tk_calloc((size_t)self->context, sizeof *self->prompt);
    if (!self->prompt) return tk_fail_memory(err, "starting RKLLM");
    TK_TRY(tk_thread_start(&listener, listen_for_orders, self, err));
    TK_TRY(tk_rkllm_library_open(&self->library, spec->release, err));
    TK_TRY(tk_npu_lock_take("RKLLM", &lock, err));
    TK_TRY(tk_rkllm_library_load(&self->library, spec, settings, take_result, err));
    tk_rkllm_send(self->socket, &(tk_rkllm_message){.kind = TK_RKLLM_SAYS_LOADED, .loaded = self->library.release});
    for (int n_tokens; begin_run(self, &n_tokens);) TK_TRY(run(self, n_tokens, err));
    return TK_OK;
}

void tk_rkllm_work(int socket, const tk_backend_spec *spec, const tk_rkllm_settings *settings)
{
    /* Static, since the listener may outlive this call. */
    static worker self = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    self.socket = socket;
    self.context = spec->context;
    tk_rkllm_send(socket, &(tk_rkllm_message){.kind = TK_RKLLM_SAYS_STARTED, .started = getpid()});
    tk_rkllm_message failure = {.kind = TK_RKLLM_SAYS_FAILED};
    failure.failed.status = load_and_serve(&self, spec, settings, &failure.failed.error);
    if (failure.failed.status != TK_OK) tk_rkllm_send(socket, &failure);
    alarm(QUIT_S);
    if (self.library.handle) self.library.destroy(self.library.handle);
}
