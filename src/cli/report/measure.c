/* The part of a report that runs the model: each policy's speed, and how far its results are from the first one's. */
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "cli/report/report.h"
#include "cli/terminal/output.h"
#include "engine/sample/logits.h"

enum { WARM_UP_TOKENS = 32 };

typedef struct {
    tk_reporter *report;
    int32_t *tokens;
    float *logits, *reference; /* of the prompt's last token */
    const char *reference_policy;
} trial;

/* Fails if a device was dropped on the way, since the time is then not the policy's. */
static tk_status time_passes(const trial *t, int n_passes, int n_tokens, double *tokens_per_s, tk_error *err)
{
    const tk_runner *runner = &t->report->runner;
    const unsigned dropped = runner->engine->placer.dropped;
    const int64_t start_ns = tk_engine_now_ns(runner->engine);
    for (int i = 0; i < n_passes; i++)
        TK_TRY(
            tk_runner_forward(runner, t->tokens + tk_sequence_length(runner->sequence), n_tokens, t->logits, 1, err));
    *tokens_per_s = 1e9 * n_passes * n_tokens / (double)(tk_engine_now_ns(runner->engine) - start_ns);
    if (runner->engine->placer.dropped != dropped) return tk_fail(err, TK_IO, "a device failed during this run");
    return tk_logits_check(t->logits, runner->engine->model->n_vocab, err);
}

static tk_status run_policy(trial *t, const char *policy, json_t **result, tk_error *err)
{
    tk_reporter *report = t->report;
    tk_engine *engine = report->runner.engine;
    const int n_vocab = engine->model->n_vocab;
    double prefill, decode;
    TK_TRY(tk_engine_set_policy(engine, policy, err));
    tk_sequence_truncate(report->runner.sequence, 0);
    TK_TRY(time_passes(t, 1, TK_MIN(WARM_UP_TOKENS, report->n_prompt), &prefill, err));
    TK_TRY(time_passes(t, 1, 1, &decode, err));
    tk_sequence_truncate(report->runner.sequence, 0);
    TK_TRY(time_passes(t, 1, report->n_prompt, &prefill, err));
    if (strcmp(policy, "auto") == 0) TK_TRY(tk_report_add_timeline(report, &engine->graph, engine->info.evidence, err));
    if (!t->reference_policy) {
        memcpy(t->reference, t->logits, (size_t)n_vocab * sizeof *t->logits);
        t->reference_policy = policy;
    }
    const double divergence = tk_logits_divergence(t->reference, t->logits, n_vocab);
    TK_TRY(time_passes(t, report->n_reply, 1, &decode, err));
    *result = json_pack("{s:f, s:f, s:f}", "prefill", prefill, "decode", decode, "kl", divergence);
    return TK_OK;
}

static tk_status run_policies(trial *t, json_t *policies, tk_error *err)
{
    size_t i;
    json_t *entry;
    json_array_foreach (policies, i, entry) {
        tk_output_progress("policies", i, json_array_size(policies));
        json_t *result = NULL;
        const bool ran = run_policy(t, tk_json_text_at(entry, "policy"), &result, err) == TK_OK;
        if (json_object_set_new(entry, ran ? "run" : "failure", ran ? result : json_string(err->message)) != 0)
            return tk_fail_memory(err, "recording a run");
    }
    if (t->reference_policy) tk_json_put(&t->report->json, "kl_from", json_string(t->reference_policy));
    return TK_OK;
}

tk_status tk_report_measure(tk_reporter *report, tk_error *err)
{
    const int n_vocab = report->runner.engine->model->n_vocab, n_tokens = report->n_prompt + report->n_reply;
    trial t = {report, tk_calloc((size_t)n_tokens, sizeof *t.tokens), tk_calloc((size_t)n_vocab, sizeof *t.logits),
               tk_calloc((size_t)n_vocab, sizeof *t.reference), NULL};
    json_t *policies = json_incref(json_object_get(report->json, "policies"));
    tk_random random = {0};
    for (int i = 0; t.tokens && i < n_tokens; i++) t.tokens[i] = tk_random_int(&random, 0, n_vocab - 1);
    tk_output_wait("running the model");
    const tk_status status = t.tokens && t.logits && t.reference ? run_policies(&t, policies, err)
                                                                 : tk_fail_memory(err, "running the model");
    json_decref(policies);
    tk_free(t.reference);
    tk_free(t.logits);
    tk_free(t.tokens);
    return status;
}
