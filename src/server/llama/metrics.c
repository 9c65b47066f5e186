#include "server/llama/metrics.h"

#include <assert.h>

enum { MAX_METRICS = 32 };

/* Prometheus wants all samples of a metric together, so each has its own text until every model has been measured. */
typedef struct {
    tk_buffer texts[MAX_METRICS];
    int next;
    bool has_labels;
    const char *model; /* for the label; NULL for none */
} report;

static void write_label(tk_buffer *text, const char *model)
{
    tk_buffer_append_text(text, "{model=\"");
    for (const char *c = model; *c; c++) {
        if (*c == '"' || *c == '\\' || *c == '\n') tk_buffer_append_text(text, "\\");
        tk_buffer_append(text, *c == '\n' ? "n" : c, 1);
    }
    tk_buffer_append_text(text, "\"}");
}

static void write_metric(report *out, const char *type, const char *name, double value, const char *help)
{
    assert(out->next < MAX_METRICS);
    tk_buffer *text = &out->texts[out->next++];
    if (text->size == 0) tk_buffer_printf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
    tk_buffer_append_text(text, name);
    if (out->model) write_label(text, out->model);
    tk_buffer_printf(text, " %.15g\n", value);
}

static void counter(report *out, const char *name, double value, const char *help)
{
    write_metric(out, "counter", name, value, help);
}

static void gauge(report *out, const char *name, double value, const char *help)
{
    write_metric(out, "gauge", name, value, help);
}

static double mean(double total, double count)
{
    return count > 0 ? total / count : 0;
}

static void measure_model(void *context, const tk_served_model *served, double expires_in_s)
{
    (void)expires_in_s;
    if (!served->scheduler) return;
    report *out = context;
    out->next = 0;
    out->model = out->has_labels ? served->stored.name : NULL;
    const tk_scheduler_metrics now = tk_scheduler_measure(served->scheduler);
    counter(out, "llamacpp:prompt_tokens_total", now.prompt_tokens, "Prompt tokens computed.");
    counter(out, "llamacpp:prompt_seconds_total", now.prompt_seconds, "Time spent computing prompts.");
    gauge(out, "llamacpp:prompt_tokens_seconds", mean(now.prompt_tokens, now.prompt_seconds),
          "Prompt tokens per second, since the start.");
    counter(out, "llamacpp:tokens_predicted_total", now.generated_tokens, "Tokens generated.");
    counter(out, "llamacpp:tokens_predicted_seconds_total", now.generation_seconds, "Time spent generating.");
    gauge(out, "llamacpp:predicted_tokens_seconds", mean(now.generated_tokens, now.generation_seconds),
          "Generated tokens per second, since the start.");
    gauge(out, "llamacpp:requests_processing", now.running, "Requests running.");
    gauge(out, "llamacpp:requests_deferred", now.queued, "Requests waiting in the queue.");
    counter(out, "llamacpp:n_decode_total", now.passes, "Forward passes.");
    gauge(out, "llamacpp:n_busy_slots_per_decode", mean(now.pass_inputs, now.passes), "Mean requests in a pass.");

    counter(out, "troika_requests_accepted_total", now.accepted, "Requests that entered the queue.");
    counter(out, "troika_requests_refused_total", now.refused, "Requests that the queue refused.");
    counter(out, "troika_requests_completed_total", now.completed, "Requests answered to the end.");
    counter(out, "troika_requests_cancelled_total", now.cancelled, "Requests whose client left.");
    counter(out, "troika_requests_failed_total", now.failed, "Requests that failed while running.");
    counter(out, "troika_requests_preempted_total", now.preempted, "Times that a request gave up its KV memory.");
    counter(out, "troika_image_tiles_total", now.image_tiles, "Tiles that went through the image tower.");
    counter(out, "troika_cached_tokens_total", now.cached_tokens, "Prompt tokens taken from the prefix cache.");
    counter(out, "troika_evicted_tokens_total", now.evicted_tokens, "Tokens evicted from the prefix cache.");
    gauge(out, "troika_cache_tokens", now.cache_tokens, "Tokens in the prefix cache's pages.");
    gauge(out, "troika_kv_tokens", now.kv_tokens, "Tokens in the KV pages in use.");
    gauge(out, "troika_kv_capacity_tokens", now.kv_capacity_tokens, "Tokens that the KV memory can hold.");
    gauge(out, "troika_disk_bytes", now.disk_bytes, "Size of the disk cache.");
    counter(out, "troika_disk_loaded_tokens_total", now.disk_loaded_tokens, "Tokens loaded from the disk cache.");
    counter(out, "troika_disk_written_bytes_total", now.disk_written_bytes, "Bytes written to the disk cache.");
    counter(out, "troika_disk_faults_total", now.disk_faults, "Failed reads and writes of the disk cache.");
}

void tk_llama_metrics(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)body;
    report out = {.has_labels = site->options->offers_stored};
    tk_service_visit_loaded(site->service, measure_model, &out);
    out.model = NULL;
    const tk_service_metrics now = tk_service_measure(site->service);
    gauge(&out, "troika_models_loaded", now.loaded, "Models that are loaded.");
    counter(&out, "troika_model_loads_total", now.loads, "Times that a model was loaded.");
    counter(&out, "troika_model_load_failures_total", now.failed_loads, "Times that a model failed to load.");
    counter(&out, "troika_model_evictions_total", now.evictions, "Times that a model made way for another.");

    tk_buffer text = {0};
    for (int i = 0; i < out.next; i++) {
        text.failed |= out.texts[i].failed;
        tk_buffer_append(&text, out.texts[i].data, out.texts[i].size);
        tk_buffer_free(&out.texts[i]);
    }
    if (text.failed)
        tk_fault_memory(&exchange->fault);
    else
        tk_exchange_reply(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", text.data, text.size);
    tk_buffer_free(&text);
}
