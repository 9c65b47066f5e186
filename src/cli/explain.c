/* troika explain: the plans for a request, and the predicted times that decided them. */
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "cli/command.h"
#include "cli/options/images.h"
#include "cli/options/locate.h"
#include "cli/options/study.h"
#include "cli/terminal/output.h"
#include "engine/internal.h"
#include "engine/vision/overlap.h"

enum { MOST_REPLY_TOKENS = 1 << 16 };

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    int n_prompt, n_reply;
    const char *image;
    tk_vision_options vision;
} explain_settings;

typedef struct {
    tk_study study;
    const tk_planner *planner;
    tk_simulator simulator;
    int32_t *tokens;
    float *logits;
    double choosing_s; /* real time, beside the engine's own planning */
    json_t *passes;

    /* With an image. */
    tk_model_file *model_file;
    tk_vision *vision;
    tk_pictures pictures;
    tk_tokens image_tokens; /* the prompt's, and then the image's */
    tk_tile_overlap overlap;
} explainer;

#define FIELD(name) offsetof(explain_settings, name)

static const tk_option options[] = {
    {"-p, --n-prompt", "N", tk_option_int, FIELD(n_prompt), "tokens in the prompt; 0 skips", 0, TK_MAX_STUDIED_TOKENS},
    {"-n, --n-gen", "N", tk_option_int, FIELD(n_reply), "tokens in the reply that follows it; 0 skips", 0,
     MOST_REPLY_TOKENS},
    {"--image", "FILE", tk_option_text, FIELD(image), .help = "an image that follows the prompt, and adds its tokens"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    const explain_settings *settings = data;
    if (!settings->n_prompt && !settings->n_reply) return tk_fail(err, TK_INVALID, "-p and -n cannot both be 0");
    return tk_planning_check(&settings->planning, err);
}

static void add_alternatives(json_t **matmul, const tk_planner *planner, int op, int rows)
{
    const tk_costs *costs = &planner->costs;
    const tk_matmul_site site = {op, rows, tk_planner_home(planner)};
    double alone_s[TK_MAX_DEVICES] = {0};
    int n_able = 0;
    for (int d = 0; d < costs->profile->n_devices; d++) {
        if (tk_study_can_run(planner, d, op)) alone_s[d] = tk_study_alone_seconds(planner, op, rows, d);
        n_able += alone_s[d] > 0;
    }
    json_t *splits = json_object();
    for (int dim = 0; n_able > 1 && dim < TK_DIM_COUNT; dim++) {
        const tk_placement best =
            tk_placement_best(costs, site, (tk_placement_options){planner->devices, 1U << dim, -1});
        if (best.shares[tk_placement_device(&best)] < 1 && (int)best.dim == dim)
            tk_json_put(&splits, tk_dim_names[dim], json_real(1e3 * tk_placement_seconds(costs, site, &best)));
    }
    tk_json_put(matmul, "alone_ms", tk_json_by_device(costs->profile, alone_s, 1e3));
    tk_json_put(matmul, "split_ms", splits);
}

/* Where the graph puts the matmuls like `op`. Its M is that of their largest micro-batch. */
static json_t *describe_matmul(const tk_planner *planner, const tk_graph *graph, const int *first_alike, int op)
{
    const tk_costs *costs = &planner->costs;
    double multiply_adds[TK_MAX_DEVICES] = {0}, total = 0;
    int rows = 0;
    const char *split = NULL;
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++) {
        if (first_alike[task->work.op] != op || task->work.kind != TK_WORK_COMPUTE) continue;
        const tk_work whole = tk_whole_work(costs->model, task->work.batch, task->work.op);
        multiply_adds[task->device] += tk_work_multiply_adds(&task->work);
        total += tk_work_multiply_adds(&task->work);
        rows = TK_MAX(rows, whole.m.end);
        /* A device's slices of a matmul are not a split. */
        if (tk_plan_placement(graph->plan, task->micro_batch, task->work.op)->shares[task->device] >= 1) continue;
        if (tk_range_size(task->work.m) < whole.m.end)
            split = tk_dim_names[TK_DIM_M];
        else if (tk_range_size(task->work.k) < whole.k.end)
            split = tk_dim_names[TK_DIM_K];
        else if (tk_range_size(task->work.n) < whole.n.end)
            split = tk_dim_names[TK_DIM_N];
    }
    json_t *matmul = tk_study_weights(costs, op);
    tk_json_put(&matmul, "m", json_integer(rows));
    tk_json_put(&matmul, "share", tk_json_by_device(costs->profile, multiply_adds, 1 / total));
    tk_json_put(&matmul, "split", split ? json_string(split) : json_null());
    add_alternatives(&matmul, planner, op, rows);
    return matmul;
}

static json_t *describe_matmuls(const tk_planner *planner, const tk_graph *graph)
{
    const tk_model *model = planner->costs.model;
    const tk_micro_batch pass = {.n_rows = tk_plan_tokens(graph->plan), .n_outputs = 1};
    int *first_alike = tk_calloc((size_t)model->n_ops, sizeof *first_alike);
    json_t *matmuls = first_alike ? json_array() : NULL;
    for (int op = 0; matmuls && op < model->n_ops; op++)
        first_alike[op] = tk_study_first_alike(&planner->costs, &pass, op);
    for (int op = 0; matmuls && op < model->n_ops; op++)
        if (tk_op_multiplies(&model->ops[op]) && first_alike[op] == op &&
            tk_rows_for(&graph->chains[graph->n_chains - 1].batch, &model->ops[op]))
            tk_json_put(&matmuls, NULL, describe_matmul(planner, graph, first_alike, op));
    tk_free(first_alike);
    return matmuls;
}

static tk_status describe_plan(explainer *e, tk_placer *placer, tk_pass_shape shape, json_t **pass, tk_error *err)
{
    const tk_plan *plan;
    placer->chooser.n_candidates = 0;
    const int64_t start_ns = tk_now_ns();
    TK_TRY(tk_placer_plan(placer, shape, &plan, err));
    e->choosing_s += (double)(tk_now_ns() - start_ns) * 1e-9;
    tk_chip chip = tk_chip_rested(placer->planner.costs.profile);
    TK_TRY(tk_simulate_plan(&e->simulator, &placer->planner.costs, plan, shape, &chip, err));

    json_t *sizes = json_array(), *candidates = json_array();
    for (int i = 0; i < plan->n_micro_batches; i++) tk_json_put(&sizes, NULL, json_integer(plan->sizes[i]));
    for (int i = 0; i < placer->chooser.n_candidates; i++) {
        const tk_candidate *candidate = &placer->chooser.candidates[i];
        tk_json_put(&candidates, NULL,
                    json_pack("{s:s, s:f}", "plan", candidate->name, "ms", 1e3 * candidate->seconds));
    }
    tk_json_put(pass, "plan", json_string(plan->name));
    tk_json_put(pass, "micro_batches", sizes);
    tk_json_put(pass, "candidates", candidates);
    tk_json_put(pass, "matmuls", describe_matmuls(&placer->planner, &e->simulator.graph));
    return TK_OK;
}

/* The plan shown is that of the first pass, and the time is that of them all. */
static tk_status explain_passes(explainer *e, const char *name, int n_passes, int n_tokens, tk_error *err)
{
    if (!n_passes || !n_tokens) return TK_OK;
    const tk_runner *runner = &e->study.runner;
    const tk_pass_shape shape = {n_tokens, 1, .depth = tk_sequence_length(runner->sequence)};
    json_t *pass = json_pack("{s:s, s:i, s:i}", "pass", name, "tokens", n_passes * n_tokens, "depth", shape.depth);
    tk_status status = describe_plan(e, &runner->engine->placer, shape, &pass, err);
    const double start_s = tk_runtime_now_s(tk_engine_runtime(runner->engine));
    for (int i = 0; status == TK_OK && i < n_passes; i++)
        status = tk_runner_forward(runner, e->tokens, n_tokens, e->logits, 1, err);
    const double seconds = tk_runtime_now_s(tk_engine_runtime(runner->engine)) - start_s;
    tk_json_put(&pass, "ms", json_real(1e3 * seconds));
    tk_json_put(&pass, "tokens_per_second", json_real(n_passes * n_tokens / seconds));
    tk_json_put(&e->passes, NULL, pass);
    return status;
}

/* As the scheduler does. The part of the prompt that is read meanwhile is added to `overlaps`. */
static tk_status encode_tiles(explainer *e, tk_tile_pass tiles, json_t **overlaps, tk_error *err)
{
    const tk_runner *runner = &e->study.runner;
    const tk_tile_overlap *overlap = &e->overlap;
    const tk_range rows = {tk_sequence_length(runner->sequence), (int)e->image_tokens.count};
    TK_TRY(tk_tile_overlap_plan(&e->overlap, runner->engine, &e->pictures, tiles, rows, err));
    TK_TRY(tk_tile_overlap_encode_before(overlap, runner->engine, &e->pictures, err));
    if (!overlap->n_rows) return TK_OK;
    tk_json_put(overlaps, NULL,
                json_pack("{s:i, s:i, s:i, s:s, s:f}", "first_tile", overlap->beside.first, "tiles",
                          overlap->beside.count, "tokens", overlap->n_rows, "plan", overlap->text_plan.name, "saved_ms",
                          1e3 * overlap->saved_s));
    const tk_input input = {runner->sequence, e->tokens, .n_tokens = overlap->n_rows};
    bool is_encoded;
    TK_TRY(tk_tile_overlap_run(overlap, runner->engine, &e->pictures, &(tk_pass){&input, .n_inputs = 1}, &is_encoded,
                               err));
    return is_encoded ? TK_OK : tk_engine_encode(runner->engine, &e->pictures, &overlap->beside, err);
}

/* The tower's tokens are the image's patches. Its time includes the text that is read meanwhile. */
static tk_status explain_image(explainer *e, tk_error *err)
{
    tk_engine *engine = e->study.runner.engine;
    TK_TRY(tk_engine_ready_tower(engine, e->vision, NULL, err));
    const int n_tiles = (int)e->pictures.n_tiles, n_first = TK_MIN(n_tiles, tk_engine_tiles_in_pass(engine));
    const int each = e->pictures.tiles->end - e->pictures.tiles->begin, block = engine->tower->model->rows_in_output;
    const tk_pass_shape shape = tk_tower_pass_shape(engine->tower->model, n_first, each * block);
    json_t *pass = json_pack("{s:s, s:i, s:i, s:i}", "pass", "image tower", "tokens", n_tiles * each * block, "depth",
                             0, "tiles", n_tiles);
    tk_status status = describe_plan(e, &engine->tower->placer, shape, &pass, err);
    const double start_s = tk_runtime_now_s(tk_engine_runtime(engine));
    json_t *overlaps = json_array();
    for (int first = 0; status == TK_OK && first < n_tiles; first += n_first)
        status = encode_tiles(e, (tk_tile_pass){first, .count = TK_MIN(n_tiles - first, n_first)}, &overlaps, err);
    tk_json_put(&pass, "overlaps", overlaps);
    const double seconds = tk_runtime_now_s(tk_engine_runtime(engine)) - start_s;
    e->choosing_s += engine->tower->planning_s;
    tk_json_put(&pass, "ms", json_real(1e3 * seconds));
    tk_json_put(&pass, "tokens_per_second", json_real(n_tiles * each * block / seconds));
    tk_json_put(&e->passes, NULL, pass);
    return status;
}

static void print_weights(tk_buffer *out, const json_t *matmul)
{
    tk_buffer_printf(out, "  %-18s %-7s %6.0f %7.0f", tk_json_text_at(matmul, "name"), tk_json_text_at(matmul, "type"),
                     tk_json_number_at(matmul, "k"), tk_json_number_at(matmul, "n"));
}

static void print_matmul(tk_buffer *out, const json_t *devices, const json_t *matmul)
{
    print_weights(out, matmul);
    tk_buffer_printf(out, " %5.0f", tk_json_number_at(matmul, "m"));
    tk_print_device_cells(out, devices, json_object_get(matmul, "alone_ms"), 3);
    for (int dim = 0; json_array_size(devices) > 1 && dim < TK_DIM_COUNT; dim++)
        tk_print_cell(out, json_object_get(matmul, "split_ms"), tk_dim_names[dim], 3);
    json_t *shares = json_object_get(matmul, "share"), *share;
    const char *device, *separator = "  ", *split = tk_json_text_at(matmul, "split");
    json_object_foreach (shares, device, share) {
        tk_buffer_printf(out, "%s%s", separator, device);
        if (json_object_size(shares) > 1) tk_buffer_printf(out, " %.0f%%", 100 * json_number_value(share));
        separator = ", ";
    }
    if (json_object_size(shares) > 1) tk_buffer_printf(out, " by %s", split ? split : "micro-batch");
    tk_buffer_append_text(out, "\n");
}

static void print_pass(tk_buffer *out, const json_t *devices, const json_t *pass)
{
    size_t i;
    const json_t *item;
    tk_buffer_printf(out, "\n%s of %.0f tokens after %.0f: %.1f ms, %.2f tokens/s\n  plan: %s; micro-batches of",
                     tk_json_text_at(pass, "pass"), tk_json_number_at(pass, "tokens"), tk_json_number_at(pass, "depth"),
                     tk_json_number_at(pass, "ms"), tk_json_number_at(pass, "tokens_per_second"),
                     tk_json_text_at(pass, "plan"));
    json_array_foreach (json_object_get(pass, "micro_batches"), i, item)
        tk_buffer_printf(out, " %.0f", json_number_value(item));
    tk_buffer_append_text(out, "\n");
    json_array_foreach (json_object_get(pass, "overlaps"), i, item)
        tk_buffer_printf(out, "  beside tiles %.0f to %.0f: prefill of %.0f tokens, which saves %.1f ms; plan: %s\n",
                         tk_json_number_at(item, "first_tile") + 1,
                         tk_json_number_at(item, "first_tile") + tk_json_number_at(item, "tiles"),
                         tk_json_number_at(item, "tokens"), tk_json_number_at(item, "saved_ms"),
                         tk_json_text_at(item, "plan"));
    json_array_foreach (json_object_get(pass, "candidates"), i, item) {
        if (!i) tk_buffer_printf(out, "\n  %-64s %12s\n", "candidate", "ms a pass");
        tk_buffer_printf(out, "  %-64s %12.2f\n", tk_json_text_at(item, "plan"), tk_json_number_at(item, "ms"));
    }
    tk_buffer_printf(out, "\n  %-18s %-7s %6s %7s %5s", "matmul, ms", "type", "K", "N", "M");
    tk_print_device_titles(out, devices);
    for (int dim = 0; json_array_size(devices) > 1 && dim < TK_DIM_COUNT; dim++)
        tk_buffer_printf(out, " %3s split", tk_dim_names[dim]);
    tk_buffer_append_text(out, "  goes to\n");
    json_array_foreach (json_object_get(pass, "matmuls"), i, item) print_matmul(out, devices, item);
}

static tk_status print_tables(const json_t *result, tk_error *err)
{
    const json_t *devices = json_object_get(result, "devices"), *item;
    tk_buffer out = {0};
    size_t i;
    tk_buffer_printf(&out, "Profile: %s. All times are simulated from it.\n", tk_json_text_at(result, "profile"));
    json_array_foreach (json_object_get(result, "passes"), i, item) print_pass(&out, devices, item);
    json_array_foreach (json_object_get(result, "crossovers"), i, item) {
        if (!i) {
            tk_buffer_printf(&out, "\ncrossover: the M from which a device alone beats the %s\n  %-18s %-7s %6s %7s",
                             tk_json_text_at(result, "home"), "matmul", "type", "K", "N");
            tk_print_device_titles(&out, devices);
            tk_buffer_append_text(&out, "\n");
        }
        print_weights(&out, item);
        tk_print_device_cells(&out, devices, json_object_get(item, "m"), 0);
        tk_buffer_append_text(&out, "\n");
    }
    tk_buffer_printf(&out, "\nPlanning took %.2f ms on this machine: %.2f%% of the request's predicted time.\n",
                     tk_json_number_at(result, "planning_ms"), 100 * tk_json_number_at(result, "planning_share"));
    return tk_output_buffer(&out, err);
}

static tk_status explain(explainer *e, const explain_settings *settings, tk_error *err)
{
    const tk_engine *engine = e->study.runner.engine;
    const tk_profile *profile = &engine->machine.profile;
    e->planner = &engine->placer.planner;
    const int n_prompt = TK_MAX(settings->n_prompt, (int)e->image_tokens.count);
    e->tokens = tk_calloc((size_t)n_prompt + 1, sizeof *e->tokens);
    e->logits = tk_calloc((size_t)engine->model->n_vocab, sizeof *e->logits);
    e->passes = json_array();
    if (!e->tokens || !e->logits) return tk_fail_memory(err, "planning");
    if (settings->image) TK_TRY(explain_image(e, err));
    TK_TRY(explain_passes(e, "prefill", 1, n_prompt - tk_sequence_length(e->study.runner.sequence), err));
    TK_TRY(explain_passes(e, "decode", settings->n_reply, 1, err));

    const double planning_s = e->choosing_s + engine->planning_s;
    json_t *result = json_pack("{s:s, s:s, s:o, s:s, s:O, s:o, s:f, s:f}", "profile", profile->name, "evidence",
                               engine->info.evidence, "devices", tk_json_device_names(e->planner), "home",
                               profile->devices[tk_planner_home(e->planner)].name, "passes", e->passes, "crossovers",
                               tk_study_crossovers(e->planner), "planning_ms", 1e3 * planning_s, "planning_share",
                               planning_s / tk_runtime_now_s(tk_engine_runtime(engine)));
    if (!result || settings->common.json) return tk_output_json(result, err);
    const tk_status status = print_tables(result, err);
    json_decref(result);
    return status;
}

static tk_status open_vision(explainer *e, const explain_settings *settings, tk_error *err)
{
    tk_preset preset = {0};
    tk_status status = tk_locate_with_preset(settings->common.model, &e->model_file, &preset, err);
    tk_vision_options vision = settings->vision;
    vision.quantizes = settings->planning.engine.quant != NULL;
    vision.stored_path = preset.tower_path;
    if (status == TK_OK) status = tk_vision_open(e->model_file, &vision, &e->vision, err);
    tk_preset_free(&preset);
    return status == TK_OK ? tk_vision_check(e->vision, err) : status;
}

static tk_status read_image(explainer *e, const explain_settings *settings, tk_error *err)
{
    TK_TRY(open_vision(e, settings, err));
    e->pictures.vision = e->vision;
    tk_buffer file = {0};
    tk_status status = tk_file_read(settings->image, TK_IMAGE_MAX_BYTES, &file, err);
    if (status == TK_OK) status = tk_pictures_add(&e->pictures, &file, err);
    tk_buffer_free(&file);
    e->image_tokens.count = (size_t)settings->n_prompt; /* whose ids nothing reads */
    for (int i = 0; status == TK_OK && i < e->pictures.items->layout.n_tiles; i++)
        status = tk_pictures_place(&e->pictures, (tk_tile_source){0, i}, &e->image_tokens, err);
    return status;
}

static tk_status execute(const void *data, tk_error *err)
{
    const explain_settings *settings = data;
    explainer e = {0};
    tk_status status = settings->image ? read_image(&e, settings, err) : TK_OK;
    tk_planning planning = settings->planning;
    planning.vision = e.vision;
    const int n_tokens = TK_MAX(settings->n_prompt, (int)e.image_tokens.count) + settings->n_reply;
    if (status == TK_OK) status = tk_study_open(&e.study, settings->common.model, &planning, n_tokens, err);
    if (status == TK_OK) status = explain(&e, settings, err);
    json_decref(e.passes);
    tk_free(e.logits);
    tk_free(e.tokens);
    tk_simulator_free(&e.simulator);
    status = tk_study_close(&e.study, status, err);
    tk_free(e.image_tokens.ids);
    tk_tile_overlap_free(&e.overlap);
    tk_pictures_free(&e.pictures);
    tk_vision_destroy(e.vision);
    tk_model_file_destroy(e.model_file);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Images", tk_tower_options, FIELD(vision)},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const explain_settings defaults = {.planning.times_only = true, .n_prompt = 512, .n_reply = 128};

const tk_command tk_explain_command = {
    .name = "explain",
    .operands = "MODEL",
    .summary = "show where a request's work would go, and why",
    .details = "Plans a prompt and its reply, and shows the plans that were tried, where each matmul goes, and the\n"
               "predicted times that decided it. No weights are loaded: a config.json will do.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
