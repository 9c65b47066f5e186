/* troika bench: prefill and decode speed, measured as llama-bench measures them. */
#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/options/planning.h"
#include "cli/terminal/output.h"
#include "cli/terminal/result.h"
#include "engine/sample/logits.h"
#include "engine/sequence.h"
#include "runtime/energy.h"

#define MAX_REPETITIONS 1000

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    tk_int_list prompts, replies, depths;
    int repetitions;
} bench_settings;

typedef struct {
    const bench_settings *settings;
    tk_runner runner;
    int n_vocab;
    int32_t *tokens; /* one for each position */
    float *logits;
    json_t *results;
    tk_energy *energy;
} bench;

typedef struct {
    bool decode;
    int n_tokens, depth;
} test;

#define FIELD(name) offsetof(bench_settings, name)

static const tk_option options[] = {
    {"-p, --n-prompt", "LIST", tk_option_int_list, FIELD(prompts), "prompt lengths; 0 skips (default: 512)", 0,
     TK_MAX_CONTEXT},
    {"-n, --n-gen", "LIST", tk_option_int_list, FIELD(replies), "reply lengths; 0 skips (default: 128)", 0,
     TK_MAX_CONTEXT},
    {"-d, --n-depth", "LIST", tk_option_int_list, FIELD(depths), "tokens already in the context (default: 0)", 0,
     TK_MAX_CONTEXT},
    {"-r, --repetitions", "N", tk_option_int, FIELD(repetitions), "timed runs of each test", 1, MAX_REPETITIONS},
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), 0, "tokens of context (default: what the tests need)"),
    {0},
};

static int largest(const tk_int_list *list)
{
    int most = 0;
    for (int i = 0; i < list->count; i++) most = TK_MAX(most, list->values[i]);
    return most;
}

static int needed_context(const bench_settings *settings)
{
    const int longest = TK_MAX(largest(&settings->prompts), largest(&settings->replies));
    return largest(&settings->depths) + TK_MAX(longest, 1);
}

static tk_status prepare(void *data, tk_error *err)
{
    bench_settings *settings = data;
    if (settings->prompts.count == 0) settings->prompts = (tk_int_list){{512}, 1};
    if (settings->replies.count == 0) settings->replies = (tk_int_list){{128}, 1};
    if (settings->depths.count == 0) settings->depths = (tk_int_list){{0}, 1};
    if (settings->planning.engine.context == 0) {
        settings->planning.engine.context = needed_context(settings);
        settings->planning.context_reason = "what the tests need";
    }
    return tk_planning_check(&settings->planning, err);
}

static tk_status set_up(bench *b, tk_error *err)
{
    const int needed = needed_context(b->settings), context = tk_engine_describe(b->runner.engine)->context;
    if (needed > context)
        return tk_fail(err, TK_CONTEXT_FULL, "the tests need %d tokens, but the context holds %d", needed, context);
    b->n_vocab = tk_engine_model(b->runner.engine)->n_vocab;
    b->tokens = tk_calloc((size_t)needed, sizeof *b->tokens);
    b->logits = tk_calloc((size_t)b->n_vocab, sizeof *b->logits);
    b->results = json_array();
    if (!b->tokens || !b->logits || !b->results) return tk_fail_memory(err, "preparing the tests");
    tk_random random = {0};
    for (int i = 0; i < needed; i++) b->tokens[i] = tk_random_int(&random, 0, b->n_vocab - 1);
    return TK_OK;
}

/* Leaves exactly `depth` tokens in the sequence, computing only those that it lacks. */
static tk_status reach_depth(const bench *b, int depth, tk_error *err)
{
    tk_sequence_truncate(b->runner.sequence, depth);
    const int length = tk_sequence_length(b->runner.sequence);
    if (length < depth) TK_TRY(tk_runner_forward(&b->runner, b->tokens + length, depth - length, NULL, 0, err));
    tk_sequence_snapshot(b->runner.sequence);
    return TK_OK;
}

static tk_status time_once(const bench *b, test t, double *tokens_per_second, double *joules, tk_error *err)
{
    TK_TRY(reach_depth(b, t.depth, err));
    const int pass_tokens = t.decode ? 1 : t.n_tokens;
    const double start_joules = tk_energy_joules(b->energy);
    const int64_t start_ns = tk_engine_now_ns(b->runner.engine);
    for (int done = 0; done < t.n_tokens; done += pass_tokens)
        TK_TRY(tk_runner_forward(&b->runner, b->tokens + t.depth + done, pass_tokens, b->logits, 1, err));
    *tokens_per_second = t.n_tokens * 1e9 / (double)(tk_engine_now_ns(b->runner.engine) - start_ns);
    *joules += tk_energy_joules(b->energy) - start_joules;
    return tk_logits_check(b->logits, b->n_vocab, err);
}

static tk_status print_row(const bench *b, const char *name, double mean, double deviation, double joules,
                           tk_error *err)
{
    tk_buffer row = {0};
    if (json_array_size(b->results) == 1)
        tk_buffer_printf(&row, "%-20s %12s %10s%s  %s\n", "test", "tokens/s", "stddev",
                         b->energy->source ? "    J/token" : "", "evidence");
    tk_buffer_printf(&row, "%-20s %12.2f %10.2f", name, mean, deviation);
    if (b->energy->source) tk_buffer_printf(&row, " %10.4g", joules);
    tk_buffer_printf(&row, "  %s\n", tk_engine_describe(b->runner.engine)->evidence);
    return tk_output_buffer(&row, err);
}

static tk_status record(const bench *b, const char *name, const double *samples, int count, double joules,
                        double depth_rate, tk_error *err)
{
    double mean = 0, squares = 0;
    for (int i = 0; i < count; i++) mean += samples[i] / count;
    for (int i = 0; i < count; i++) squares += (samples[i] - mean) * (samples[i] - mean);
    const double deviation = count > 1 ? sqrt(squares / (count - 1)) : 0;

    const char *evidence = tk_engine_describe(b->runner.engine)->evidence;
    json_t *list = json_array();
    for (int i = 0; i < count; i++) tk_json_put(&list, NULL, json_real(samples[i]));
    json_t *result = json_pack("{s:s, s:f, s:f, s:s, s:o, s:s?, s:o*, s:o}", "test", name, "tokens_per_second", mean,
                               "stddev", deviation, "evidence", evidence, "joules_per_token",
                               b->energy->source ? json_real(joules) : json_null(), "energy_source", b->energy->source,
                               "depth_tokens_per_second", depth_rate ? json_real(depth_rate) : NULL, "samples", list);
    if (json_array_append_new(b->results, result) != 0) return tk_fail_memory(err, "recording a result");
    if (b->settings->common.json) return TK_OK;
    return print_row(b, name, mean, deviation, joules, err);
}

static tk_status measure(const bench *b, test t, tk_error *err)
{
    if (t.n_tokens == 0) return TK_OK;
    char name[48];
    const int size = snprintf(name, sizeof name, "%s%d", t.decode ? "tg" : "pp", t.n_tokens);
    if (t.depth) snprintf(name + size, sizeof name - (size_t)size, " @ d%d", t.depth);

    double samples[MAX_REPETITIONS], unused = 0, joules = 0;
    tk_output_wait("measuring");
    const bool fills = t.depth > 0 && tk_sequence_length(b->runner.sequence) == 0;
    const int64_t start_ns = tk_engine_now_ns(b->runner.engine);
    TK_TRY(reach_depth(b, t.depth, err));
    const double depth_rate = fills ? t.depth * 1e9 / (double)(tk_engine_now_ns(b->runner.engine) - start_ns) : 0;
    const test warm_up = {t.decode, t.decode ? 1 : t.n_tokens, t.depth};
    TK_TRY(time_once(b, warm_up, &unused, &unused, err));
    tk_output_release_notes();
    const int repetitions = b->settings->repetitions;
    for (int i = 0; i < repetitions; i++) {
        tk_output_progress(name, (uint64_t)i, (uint64_t)repetitions);
        TK_TRY(time_once(b, t, &samples[i], &joules, err));
    }
    return record(b, name, samples, repetitions, joules / repetitions / t.n_tokens, depth_rate, err);
}

static tk_status measure_all(const bench *b, tk_error *err)
{
    const bench_settings *settings = b->settings;
    tk_runner_announce(&b->runner, settings->common.model, &settings->planning);
    tk_energy_open(b->energy, tk_engine_runtime(b->runner.engine));
    if (!b->energy->source && !settings->common.json) tk_output_note("no energy figures: %s", b->energy->lack);
    for (int d = 0; d < settings->depths.count; d++) {
        const int depth = settings->depths.values[d];
        for (int i = 0; i < settings->prompts.count; i++)
            TK_TRY(measure(b, (test){false, settings->prompts.values[i], depth}, err));
        for (int i = 0; i < settings->replies.count; i++)
            TK_TRY(measure(b, (test){true, settings->replies.values[i], depth}, err));
    }
    return settings->common.json ? tk_output_json(json_incref(b->results), err) : TK_OK;
}

static tk_status execute(const void *data, tk_error *err)
{
    tk_energy energy;
    bench b = {.settings = data, .energy = &energy};
    tk_model_file *model_file = NULL;

    tk_status status = tk_locate_model_file(b.settings->common.model, &model_file, err);
    if (status == TK_OK) status = tk_runner_open(&b.runner, model_file, &b.settings->planning, err);
    if (status == TK_OK) status = set_up(&b, err);
    if (status == TK_OK) status = measure_all(&b, err);

    status = tk_runner_close(&b.runner, status, err);
    json_decref(b.results);
    tk_free(b.logits);
    tk_free(b.tokens);
    tk_model_file_destroy(model_file);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const bench_settings defaults = {.planning.times_only = true, .repetitions = 3};

const tk_command tk_bench_command = {
    .name = "bench",
    .operands = "MODEL",
    .summary = "measure prefill and decode speed",
    .details = "Times prompts (pp) and replies (tg) of random tokens, after a warm-up, as llama-bench does.\n"
               "A LIST is one number, or several with commas between them.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
