/* troika tune: searches for the best plan at some prompt lengths, and stores it for `auto`. */
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/options/planning.h"
#include "cli/terminal/output.h"
#include "cli/terminal/result.h"
#include "engine/placement/tune.h"
#include "engine/placement/tuned.h"

enum { LONGEST_PROMPT = 32768 };

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    tk_int_list prompts;
    float budget_s;
    const char *objective, *method, *without;
    tk_search_options search;
} tune_settings;

#define FIELD(name) offsetof(tune_settings, name)

static const tk_option options[] = {
    {"-p, --n-prompt", "LIST", tk_option_int_list, FIELD(prompts), "prompt lengths to tune for (default: 512)",
     TK_FEWEST_ROWS_TO_OVERLAP, LONGEST_PROMPT},
    {"--budget", "SECONDS", tk_option_float, FIELD(budget_s), "the most time to search, for all lengths", 0.01, 1e6},
    {"--objective", "WHAT", tk_option_text, FIELD(objective), .help = "latency (default) or energy"},
    {"--search", "METHOD", tk_option_text, FIELD(method),
     .help = "model (default), or paper, which runs every edit on the devices"},
    {"--without", "WHAT", tk_option_text, FIELD(without),
     .help = "store nothing, and do without splits, overlap, asymmetry, pace or queue"},
    {0},
};

static atomic_bool interrupted;

static void on_interrupt(int number)
{
    (void)number;
    atomic_store(&interrupted, true);
}

static tk_status read_without(tune_settings *settings, tk_error *err)
{
    static const struct {
        const char *name;
        tk_mechanism mechanism;
    } mechanisms[] = {{"splits", TK_MECHANISM_SPLITS},
                      {"overlap", TK_MECHANISM_OVERLAP},
                      {"asymmetry", TK_MECHANISM_ASYMMETRY},
                      {"pace", TK_MECHANISM_PACE},
                      {"queue", TK_MECHANISM_QUEUE}};
    if (!settings->without) return TK_OK;
    if (settings->search.method == TK_SEARCH_PAPER) return tk_fail(err, TK_INVALID, "--without needs --search model");
    for (size_t i = 0; i < TK_COUNT(mechanisms); i++)
        if (strcmp(settings->without, mechanisms[i].name) == 0) settings->search.without = mechanisms[i].mechanism;
    if (settings->search.without) return TK_OK;
    return tk_fail(err, TK_INVALID, "--without \"%s\": want splits, overlap, asymmetry, pace or queue",
                   settings->without);
}

static tk_status take_prompts(tune_settings *settings, tk_error *err)
{
    tk_int_list *prompts = &settings->prompts;
    if (prompts->count == 0) *prompts = (tk_int_list){{512}, 1};
    for (int i = 0; i < prompts->count; i++) {
        settings->planning.engine.context = TK_MAX(settings->planning.engine.context, prompts->values[i]);
        for (int j = 0; j < i; j++)
            if (tk_tuned_range_end(prompts->values[i]) == tk_tuned_range_end(prompts->values[j]))
                return tk_fail(err, TK_INVALID, "prompts of %d and %d tokens share one stored plan: give one of them",
                               prompts->values[j], prompts->values[i]);
    }
    return TK_OK;
}

static tk_status prepare(void *data, tk_error *err)
{
    tune_settings *settings = data;
    const char *policy = settings->planning.engine.policy;
    if ((policy && strcasecmp(policy, "auto") != 0) || settings->planning.micro_batches.count)
        return tk_fail(err, TK_INVALID, "tuning chooses the policy and the micro-batches, so it takes neither option");
    settings->planning.engine.policy = "auto";
    settings->search.saves_energy = strcmp(settings->objective, "energy") == 0;
    if (!settings->search.saves_energy && strcmp(settings->objective, "latency") != 0)
        return tk_fail(err, TK_INVALID, "--objective \"%s\": want latency or energy", settings->objective);
    if (strcmp(settings->method, "paper") == 0)
        settings->search.method = TK_SEARCH_PAPER;
    else if (strcmp(settings->method, "model") != 0)
        return tk_fail(err, TK_INVALID, "--search \"%s\": want model or paper", settings->method);
    TK_TRY(read_without(settings, err));
    TK_TRY(take_prompts(settings, err));
    settings->search.budget_s = (double)settings->budget_s / settings->prompts.count;
    settings->search.cancel = &interrupted;
    return tk_planning_check(&settings->planning, err);
}

static json_t *timing_json(tk_timing timing)
{
    return json_pack("{s:f, s:o}", "seconds", timing.seconds, "joules",
                     timing.joules > 0 ? json_real(timing.joules) : json_null());
}

static json_t *tuning_json(const tk_tuning *tuning, const char *evidence)
{
    const tk_search_result *r = &tuning->search;
    json_t *sizes = json_array();
    for (int i = 0; i < r->plan.n_micro_batches; i++) tk_json_put(&sizes, NULL, json_integer(r->plan.sizes[i]));
    return json_pack("{s:i, s:o, s:o, s:f, s:o, s:i, s:i, s:i, s:f, s:b, s:o?, s:s}", "prompt_tokens",
                     tk_plan_tokens(&r->plan), "first", timing_json(r->first), "best", timing_json(r->best), "noise",
                     r->noise, "micro_batches", sizes, "in_flight", r->plan.in_flight, "runs", r->n_runs, "simulations",
                     r->n_simulations, "running_s", r->running_s, "interrupted", r->was_interrupted, "path",
                     json_string(tuning->path), "evidence", evidence);
}

static tk_status print_tuning(const tune_settings *settings, const tk_tuning *tuning, const char *evidence,
                              tk_error *err)
{
    const tk_search_result *r = &tuning->search;
    tk_buffer text = {0};
    tk_buffer_printf(&text, "pp%d: %.4g s -> %.4g s", tk_plan_tokens(&r->plan), r->first.seconds, r->best.seconds);
    if (r->best.joules > 0) tk_buffer_printf(&text, ", %.4g J -> %.4g J", r->first.joules, r->best.joules);
    tk_buffer_printf(&text, " (%s; %d runs, %d simulations%s)\n", evidence, r->n_runs, r->n_simulations,
                     r->was_interrupted ? ", interrupted" : "");
    if (tuning->path)
        tk_buffer_printf(&text, "  stored in %s\n", tuning->path);
    else if (r->was_interrupted && !settings->without)
        tk_buffer_printf(&text, "  nothing stored: no better plan had been found\n");
    else if (!settings->without)
        tk_buffer_printf(&text, "  nothing stored: no gain beyond the noise of %.1f%%\n", 100 * r->noise);
    if (tuning->has_dropped_earlier)
        tk_buffer_printf(&text, tuning->path ? "  it replaces a plan for another length or objective\n"
                                             : "  the stored plan no longer beats the untuned one, and is removed\n");
    return tk_output_buffer(&text, err);
}

static tk_status tune_all(const tune_settings *settings, tk_engine *engine, json_t *results, tk_error *err)
{
    const char *evidence = tk_engine_describe(engine)->evidence;
    tk_status status = TK_OK;
    for (int i = 0; status == TK_OK && i < settings->prompts.count && (i == 0 || !atomic_load(&interrupted)); i++) {
        tk_tuning tuning = {0};
        tk_output_wait("searching");
        status = tk_tune(engine, settings->prompts.values[i], settings->search, &tuning, err);
        if (status == TK_OK && json_array_append_new(results, tuning_json(&tuning, evidence)) != 0)
            status = tk_fail_memory(err, "recording a result");
        if (status == TK_OK && !settings->common.json) status = print_tuning(settings, &tuning, evidence, err);
        tk_tuning_free(&tuning);
        if (status == TK_CANCELLED && i > 0) status = TK_OK;
    }
    return status == TK_OK && settings->common.json ? tk_output_json(json_incref(results), err) : status;
}

static tk_status execute(const void *data, tk_error *err)
{
    const tune_settings *settings = data;
    tk_model_file *model_file = NULL;
    tk_runner runner = {0};
    json_t *results = json_array();

    tk_status status = tk_locate_model_file(settings->common.model, &model_file, err);
    if (status == TK_OK) status = tk_runner_open(&runner, model_file, &settings->planning, err);
    if (status == TK_OK) {
        /* A second signal ends the program. */
        const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
        sigaction(SIGINT, &action, NULL);
        sigaction(SIGTERM, &action, NULL);
        tk_runner_announce(&runner, settings->common.model, &settings->planning);
        status = tune_all(settings, runner.engine, results, err);
    }
    status = tk_runner_close(&runner, status, err);
    json_decref(results);
    tk_model_file_destroy(model_file);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const tune_settings defaults = {
    .planning.times_only = true, .budget_s = 300, .objective = "latency", .method = "model"};

const tk_command tk_tune_command = {
    .name = "tune",
    .operands = "MODEL",
    .summary = "search for the best way to share a prompt between devices",
    .details = "Stores a plan for each prompt length, which the auto policy then uses for prompts of about that\n"
               "length. Ctrl-C stops the search and keeps the best plan so far.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
