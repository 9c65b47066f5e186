#include "service/backend/report.h"

#include <string.h>

#include "base/util.h"

static void read_count(const json_t *object, const char *key, int *out)
{
    const json_t *value = json_object_get(object, key);
    if (json_is_number(value) && json_number_value(value) >= 0 && json_number_value(value) <= TK_MAX_SHAPE_TOKENS)
        *out = (int)json_number_value(value);
}

static void read_time(const json_t *object, const char *key, double unit_ms, double *out)
{
    const double time = json_number_value(json_object_get(object, key));
    if (time > 0 && time < 1e12) *out = time * unit_ms;
}

static void read_ending(const json_t *reply, tk_report *report)
{
    const json_t *choice = json_array_get(json_object_get(reply, "choices"), 0);
    const char *reason = json_string_value(json_object_get(choice, "finish_reason"));
    const char *stop_type = json_string_value(json_object_get(reply, "stop_type"));
    report->finished |= reason || json_is_true(json_object_get(reply, "stop"));
    report->cut |= (reason && !strcmp(reason, "length")) || (stop_type && !strcmp(stop_type, "limit"));
}

/* rkllama's durations are in the wrong unit, and Ollama gives none on this API, so theirs are not read. */
void tk_report_read(const tk_server_kind *kind, const json_t *reply, int prompt_tokens, tk_report *report)
{
    const json_t *usage = json_object_get(reply, "usage"), *timings = json_object_get(reply, "timings");
    read_ending(reply, report);
    read_count(usage, "completion_tokens", &report->output_tokens);
    if (kind->counts_only_fresh) {
        int fresh = -1;
        read_count(usage, "prompt_tokens", &fresh);
        if (fresh >= 0) report->cached_tokens = TK_MAX(prompt_tokens - fresh, 0);
        read_time(usage, "prefill_duration_ttft", 1e3, &report->prefill_ms);
        read_time(usage, "decoding_duration", 1e3, &report->decode_ms);
    }
    if (kind->counts_whole_prompt) read_count(usage, "prompt_tokens", &report->prompt_tokens);
    if (!kind->llama_api) return;

    int fresh = -1;
    read_count(timings, "prompt_n", &fresh);
    if (fresh >= 0) report->cached_tokens = TK_MAX(prompt_tokens - fresh, 0); /* old builds lack cache_n */
    read_count(json_object_get(usage, "prompt_tokens_details"), "cached_tokens", &report->cached_tokens);
    read_count(timings, "cache_n", &report->cached_tokens);
    if (fresh >= 0) report->prompt_tokens = fresh + report->cached_tokens;
    read_count(timings, "predicted_n", &report->output_tokens);
    read_time(timings, "prompt_ms", 1, &report->prefill_ms);
    read_time(timings, "predicted_ms", 1, &report->decode_ms);
}

bool tk_report_is_completion(const json_t *reply)
{
    return json_is_object(json_array_get(json_object_get(reply, "choices"), 0)) ||
           json_is_string(json_object_get(reply, "content"));
}

const char *tk_report_error(const json_t *reply)
{
    const json_t *error = json_object_get(reply, "error");
    if (!error || json_is_null(error)) return NULL;
    const char *message = json_string_value(json_is_object(error) ? json_object_get(error, "message") : error);
    return message ? message : "an error without a message";
}
