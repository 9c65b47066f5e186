/* /api/pull. The download runs on a thread of its own, and the connection's thread sends the lines that it leaves. */
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"
#include "server/ollama/store.h"
#include "server/values.h"
#include "service/downloads.h"

enum {
    WATCH_NS = 100000000, /* how often the connection looks whether its client is still there, and shows progress */
    SHORT_DIGEST = 12,
};

typedef struct {
    char *name;
    bool is_insecure;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_cancelled;

    /* The download's thread's, until `is_done`. */
    tk_ollama_layer layer; /* that is being fetched; its digest is empty if there is none */
    int64_t progress_due_ns;
    tk_status status;
    tk_error error;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    tk_buffer lines;
    bool is_done;
} pull;

static void post(pull *self, json_t *line)
{
    pthread_mutex_lock(&self->mutex);
    tk_write_json_line(&self->lines, line);
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->mutex);
}

static void post_progress(pull *self, const char *file, uint64_t done_bytes, uint64_t total_bytes)
{
    const char *digest = self->layer.digest;
    json_t *line =
        *digest ? json_pack("{s:s+#, s:s+}", "status", "pulling ", digest, SHORT_DIGEST, "digest", "sha256:", digest)
                : json_pack("{s:s+}", "status", "pulling ", file);
    line = tk_with(line, "total", json_integer((json_int_t)total_bytes));
    post(self, tk_with(line, "completed", json_integer((json_int_t)done_bytes)));
}

static void begin_step(void *context, const char *step, const tk_ollama_layer *layer)
{
    pull *self = context;
    self->layer = layer ? *layer : (tk_ollama_layer){0};
    if (layer)
        post_progress(self, "", 0, layer->size_bytes);
    else
        post(self, json_pack("{s:s}", "status", step));
}

static bool report(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    pull *self = context;
    const bool is_download = total_bytes > 0 && strncmp(what, TK_HUB_CHECKING, strlen(TK_HUB_CHECKING)) != 0;
    if (is_download && (done_bytes == total_bytes || tk_now_ns() >= self->progress_due_ns)) {
        self->progress_due_ns = tk_now_ns() + WATCH_NS;
        post_progress(self, what, done_bytes, total_bytes);
    }
    return !atomic_load(&self->is_cancelled);
}

static void *download(void *context)
{
    pull *self = context;
    tk_hub_options options = tk_runnable_hub_options((tk_progress){report, self});
    options.begin_step = begin_step;
    self->status = tk_hub_pull_for_ollama_client(self->name, self->is_insecure, &options, &self->error);
    pthread_mutex_lock(&self->mutex);
    self->is_done = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->mutex);
    return NULL;
}

/* What has been fetched stays, and the next pull resumes it. */
static void release_pull(void *state)
{
    pull *self = state;
    atomic_store(&self->is_cancelled, true);
    if (self->has_thread) pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->mutex);
    tk_buffer_free(&self->lines);
    tk_free(self->name);
    tk_free(self);
}

/* Waits a while for lines, and moves them to `out`. Returns whether the download has ended. */
static bool take_lines(pull *self, tk_buffer *out)
{
    pthread_mutex_lock(&self->mutex);
    if (!self->lines.size && !self->is_done)
        tk_condition_wait_until(&self->changed, &self->mutex, tk_now_ns() + WATCH_NS);
    tk_buffer_append(out, tk_buffer_text(&self->lines), self->lines.size);
    tk_buffer_free(&self->lines);
    const bool is_done = self->is_done;
    pthread_mutex_unlock(&self->mutex);
    return is_done;
}

static bool check_result(const pull *self, tk_fault *fault)
{
    if (self->status == TK_IO) tk_fault_set(fault, 502, "pull_failed", NULL, "%s", self->error.message);
    if (self->status == TK_NOT_FOUND) return tk_site_check_model(fault, self->status, &self->error);
    return tk_fault_check(fault, self->status, &self->error, "model");
}

static json_t *success(void)
{
    return json_pack("{s:s}", "status", "success");
}

static bool stream_lines(tk_exchange *exchange, tk_buffer *out)
{
    pull *self = exchange->state;
    if (!take_lines(self, out)) return !tk_exchange_client_left(exchange);
    tk_write_json_line(out, check_result(self, &exchange->fault) ? success()
                                                                 : json_pack("{s:s}", "error", self->error.message));
    return false;
}

static void reply_at_end(pull *self, tk_exchange *exchange)
{
    for (bool is_done = false; !is_done;) {
        if (tk_exchange_client_left(exchange)) return;
        tk_buffer unsent = {0};
        is_done = take_lines(self, &unsent);
        tk_buffer_free(&unsent);
    }
    if (check_result(self, &exchange->fault)) tk_exchange_reply_json(exchange, success());
}

void tk_ollama_pull(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    const char *name = tk_site_model_name(site, body, true, exchange);
    bool is_streamed = true, is_insecure = false;
    tk_field_bool(&fields, "stream", &is_streamed);
    tk_field_bool(&fields, "insecure", &is_insecure);
    if (!tk_ollama_may_change_store(site, exchange)) return;

    pull *self = exchange->state = tk_malloc(sizeof *self);
    if (!self) {
        tk_fault_memory(fields.fault);
        return;
    }
    *self = (pull){.name = tk_strdup(name ? name : ""), .is_insecure = is_insecure};
    pthread_mutex_init(&self->mutex, NULL);
    tk_condition_init(&self->changed);
    exchange->release_state = release_pull;
    tk_error err;
    const tk_status status =
        self->name ? tk_thread_start(&self->thread, download, self, &err) : tk_fail_memory(&err, "pulling");
    self->has_thread = tk_fault_check(fields.fault, status, &err, NULL);
    if (self->has_thread && is_streamed) tk_exchange_reply_stream(exchange, TK_JSON_LINES, stream_lines);
    if (self->has_thread && !is_streamed) reply_at_end(self, exchange);
}
