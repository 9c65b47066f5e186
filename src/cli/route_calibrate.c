/* troika route calibrate: times each back end over a grid of requests. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/options/route_options.h"
#include "cli/terminal/output.h"
#include "service/route/calibration/calibrate.h"
#include "service/route/calibration/grid.h"
#include "service/route/calibration/observations.h"

#define LOG_INTERVAL_NS 10000000000

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    tk_backend_settings backends;
    const char *output, *grid_name;
    tk_int_list prompts, outputs, reuse;
    int repetitions, seed;
    float noise_pct;
    bool restart;
    tk_grid grid;
} calibrate_settings;

#define FIELD(name) offsetof(calibrate_settings, name)

static const tk_option options[] = {
    {"-o, --output", "OBS.csv", tk_option_text, FIELD(output), .help = "the observations; continued if unfinished"},
    {"--restart", NULL, tk_option_flag, FIELD(restart), .help = "replace what the file has"},
    {"--grid", "NAME", tk_option_text, FIELD(grid_name),
     .help = "short (default), or the paper's psr, psr-heldout, pcar or pcar-heldout"},
    {"-p, --n-prompt", "LIST", tk_option_int_list, FIELD(prompts), "prompt lengths, in place of the grid's", 1,
     TK_MAX_SHAPE_TOKENS},
    {"-n, --n-gen", "LIST", tk_option_int_list, FIELD(outputs), "output lengths", 1, TK_MAX_SHAPE_TOKENS},
    {"--reuse", "LIST", tk_option_int_list, FIELD(reuse), "percentages of the prompt that are cached", 0, 100},
    {"-r, --repetitions", "N", tk_option_int, FIELD(repetitions), "runs of each request (default: 1 if short, else 3)",
     1, 1000},
    {"--noise", "PERCENT", tk_option_float, FIELD(noise_pct), "the standard deviation to give simulated times", 0, 25},
    {"-s, --seed", "N", tk_option_int, FIELD(seed), "the seed of --noise", 0, INT_MAX},
    TK_CONTEXT_OPTION(FIELD(planning.engine.context), 0, "tokens of context; the short grid shrinks to fit"),
    {0},
};

static void replace_axis(tk_grid_axis *axis, const tk_int_list *list)
{
    _Static_assert(TK_MAX_LIST <= TK_MAX_GRID_VALUES, "a list fits an axis");
    if (list->count) axis->count = list->count;
    for (int i = 0; i < list->count; i++) axis->values[i] = list->values[i];
}

static tk_status choose_grid(calibrate_settings *settings, tk_error *err)
{
    const bool custom = settings->prompts.count || settings->outputs.count || settings->reuse.count;
    const tk_grid *named = tk_grid_named(settings->grid_name ? settings->grid_name : custom ? "pcar" : "short");
    if (!named)
        return tk_fail(err, TK_INVALID, "--grid \"%.80s\": want short, psr, psr-heldout, pcar or pcar-heldout",
                       settings->grid_name);
    if (custom && named->prompts.count == 0)
        return tk_fail(err, TK_INVALID, "--grid short cannot go with -p, -n or --reuse");
    settings->grid = *named;
    replace_axis(&settings->grid.prompts, &settings->prompts);
    replace_axis(&settings->grid.outputs, &settings->outputs);
    replace_axis(&settings->grid.reuse_pct, &settings->reuse);
    if (settings->repetitions) settings->grid.repetitions = settings->repetitions;
    return TK_OK;
}

/* The paper's choice, where nothing else is asked for: the CPU, and the NPU or else the GPU. */
static tk_status add_default_backends(calibrate_settings *settings, tk_error *err)
{
    static const char *const policies[] = {"only:cpu", "only:npu", "only:gpu"};
    tk_backend_specs *specs = &settings->backends.specs;
    if (specs->count || settings->backends.no_local || settings->planning.engine.policy) return TK_OK;
    for (size_t i = 0; i < TK_COUNT(policies) && specs->count < 2; i++) {
        tk_planning with_policy = settings->planning;
        with_policy.engine.policy = policies[i];
        if (tk_planning_check(&with_policy, err) == TK_OK) TK_TRY(tk_backend_specs_add_local(specs, policies[i], err));
    }
    if (specs->count == 1)
        tk_output_note(
            "note: no NPU or GPU is in use, so only the CPU is timed; see `troika doctor`, or add an --upstream");
    return TK_OK;
}

static tk_status prepare(void *data, tk_error *err)
{
    calibrate_settings *settings = data;
    const bool simulated = settings->planning.engine.simulate != NULL;
    settings->planning.times_only = true;
    settings->planning.engine.no_speculation = true; /* a forced reply loops, which is all too easy to guess */
    if (!settings->output) return tk_fail(err, TK_INVALID, "route calibrate needs -o OBS.csv");
    if (settings->noise_pct > 0 && !simulated) return tk_fail(err, TK_INVALID, "--noise needs --simulate");
    for (int b = 0; b < settings->backends.specs.count; b++)
        if (simulated && !tk_backend_is_local(&settings->backends.specs.items[b]))
            return tk_fail(err, TK_INVALID, "an --upstream cannot be timed beside a simulated chip");
    TK_TRY(choose_grid(settings, err));
    TK_TRY(tk_planning_check(&settings->planning, err));
    TK_TRY(add_default_backends(settings, err));
    return tk_backends_complete(&settings->backends, &settings->planning, err);
}

static void show_progress(void *context, size_t done, size_t total, double left_s)
{
    int64_t *logged_ns = context;
    char left[48] = "";
    if (left_s >= 0)
        snprintf(left, sizeof left, "(about %.0f %s left)", ceil(left_s < 120 ? left_s : left_s / 60),
                 left_s < 120 ? "s" : "min");
    tk_output_progress(left, done, total);
    if (isatty(STDERR_FILENO) || left_s < 0 || done == total) return;
    if (*logged_ns && tk_now_ns() - *logged_ns < LOG_INTERVAL_NS) return;
    *logged_ns = tk_now_ns();
    tk_output_note("%zu of %zu %s", done, total, left);
    tk_output_release_notes();
}

/* The model's size and the devices, but not its path or the context, which change no time. */
static tk_status fingerprint(const tk_engine *engine, const tk_planning *planning, uint64_t *out, tk_error *err)
{
    const tk_engine_info *info = tk_engine_describe(engine);
    const char *chip = planning->engine.simulate ? planning->engine.simulate : planning->engine.emulate;
    tk_buffer text = {0};
    tk_buffer_printf(&text, "%s %zu %zu %s %s", tk_engine_model(engine)->architecture, info->weight_bytes,
                     info->kv_bytes_per_token, info->evidence, chip ? chip : "");
    for (int i = 0; i < info->n_devices && !chip; i++) tk_buffer_printf(&text, " %s", info->device_descriptions[i]);
    *out = XXH3_64bits(tk_buffer_text(&text), text.size);
    const bool failed = text.failed;
    tk_buffer_free(&text);
    return failed ? tk_fail_memory(err, "calibrating") : TK_OK;
}

static tk_status report(const calibrate_settings *settings, const tk_route_calibration_result *result, tk_error *err)
{
    const tk_backend_specs *specs = &settings->backends.specs;
    json_t *requests = json_object();
    for (int b = 0; b < specs->count; b++) {
        const char *name = tk_backend_short_name(specs->items[b].name);
        json_object_set_new(requests, name, json_integer(result->requests[b]));
        if (result->not_reused[b])
            tk_output_note("warning: in %d rows %s did not reuse the p_cache tokens meant; is its prompt cache on?",
                           result->not_reused[b], name);
    }
    json_t *summary =
        json_pack("{s:I, s:I, s:o, s:s}", "rows", (json_int_t)result->rows, "resumed_rows",
                  (json_int_t)result->resumed_rows, "requests", requests, "evidence", result->provenance.evidence);
    if (settings->common.json) return tk_output_json(summary, err);
    json_decref(summary);
    tk_buffer line = {0};
    tk_buffer_printf(&line, "%s has %zu rows (%s)", settings->output, result->rows, result->provenance.evidence);
    if (result->resumed_rows)
        tk_buffer_printf(&line, "; %zu were there already, and --restart would time them again", result->resumed_rows);
    tk_buffer_append_text(&line, "\n");
    return tk_output_buffer(&line, err);
}

static tk_status calibrate(const calibrate_settings *settings, tk_engine *engine, tk_rkllm *rkllm, tk_error *err)
{
    const tk_backend_specs *specs = &settings->backends.specs;
    const tk_backend_spec *npu = tk_backend_specs_find_rkllm(specs);
    const int context = TK_MIN(tk_engine_describe(engine)->context, npu ? npu->context : INT_MAX);
    tk_timed_backend *backends[TK_MAX_BACKENDS] = {0};
    tk_shape *shapes = NULL;
    tk_route_calibration plan = {
        .path = settings->output,
        .restart = settings->restart,
        .specs = specs,
        .backends = backends,
        .n_vocab = tk_engine_model(engine)->n_vocab,
        .noise_pct = settings->noise_pct,
        .seed = settings->seed,
        .progress = show_progress,
        .context = &(int64_t){0},
    };
    tk_status status = fingerprint(engine, &settings->planning, &plan.fingerprint, err);
    if (status == TK_OK) status = tk_grid_list(&settings->grid, context, &shapes, &plan.n_shapes, err);
    plan.shapes = shapes;
    for (int b = 0; status == TK_OK && b < specs->count; b++) {
        const tk_backend_spec *spec = &specs->items[b];
        if (tk_backend_is_local(spec))
            status = tk_timed_create_local(spec, engine, &backends[b], err);
        else if (spec == npu)
            status = tk_timed_create_rkllm(rkllm, engine, &backends[b], err);
        else
            status = tk_timed_create_upstream(spec, settings->backends.timeout_s, engine, &backends[b], err);
    }
    tk_route_calibration_result result;
    if (status == TK_OK) status = tk_route_calibrate(&plan, &result, err);
    if (status == TK_OK) status = report(settings, &result, err);
    for (int b = 0; b < specs->count; b++) tk_timed_destroy(backends[b]);
    tk_free(shapes);
    return status;
}

static tk_status start_rkllm(const calibrate_settings *settings, const tk_model_file *model_file,
                             tk_tokenizer **tokenizer, tk_rkllm **out, tk_error *err)
{
    const tk_backend_spec *spec = tk_backend_specs_find_rkllm(&settings->backends.specs);
    if (!spec) return TK_OK;
    TK_TRY(tk_tokenizer_create(model_file, tokenizer, err));
    const tk_rkllm_options rkllm = {spec, *tokenizer, TK_RKLLM_GREEDY, true, settings->backends.timeout_s};
    TK_TRY(tk_rkllm_create(&rkllm, out, err));
    const tk_status status = tk_rkllm_check(*out, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", spec->name);
}

static tk_status execute(const void *data, tk_error *err)
{
    const calibrate_settings *settings = data;
    tk_model_file *model_file = NULL;
    tk_tokenizer *tokenizer = NULL;
    tk_rkllm *rkllm = NULL;
    tk_runner runner = {0};
    tk_status status = tk_locate_model_file(settings->common.model, &model_file, err);
    if (status == TK_OK) status = start_rkllm(settings, model_file, &tokenizer, &rkllm, err);
    if (status == TK_OK) status = tk_runner_open(&runner, model_file, &settings->planning, err);
    if (status == TK_OK) {
        tk_runner_announce(&runner, settings->common.model, &settings->planning);
        status = calibrate(settings, runner.engine, rkllm, err);
    }
    status = tk_runner_close(&runner, status, err);
    tk_rkllm_destroy(rkllm);
    tk_tokenizer_destroy(tokenizer);
    tk_model_file_destroy(model_file);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Back ends", tk_backend_options, FIELD(backends)},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const calibrate_settings defaults = {.backends = TK_BACKEND_DEFAULTS};

const tk_command tk_route_calibrate_command = {
    .name = "route calibrate",
    .operands = "MODEL -o OBS.csv",
    .summary = "time each back end on a set of requests",
    .details = "Times requests of exact prompt, output and cached lengths on each back end, for `route fit`.\n"
               "By default the back ends are only:cpu, and only:npu or else only:gpu.\n"
               "Beside an --upstream, they are those of `serve`.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
