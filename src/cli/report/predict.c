/* The parts of a report that are simulated from the profile. */
#include <stdio.h>

#include "cli/report/report.h"
#include "cli/roofline.h"
#include "cli/terminal/output.h"
#include "plan/search/search.h"

static const int map_prompts[] = {1, 4, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096};
static const int map_replies[] = {1, 4, 16, 64, 256, 1024};

enum { MOST_CURVE_ROWS = 4096, POLICY_BYTES = 48 };

static const tk_planner *planner_of(const tk_reporter *report)
{
    return &report->runner.engine->placer.planner;
}

static const char *device_name(const tk_planner *planner, int device)
{
    return planner->costs.profile->devices[device].name;
}

/* By the engine's present policy, on a rested chip. The simulator is left with the pass's last graph. */
static tk_status predict(tk_reporter *report, tk_pass_shape shape, double *seconds, tk_error *err)
{
    const tk_costs *costs = &planner_of(report)->costs;
    tk_chip chip = tk_chip_rested(costs->profile);
    while (shape.n_tokens > 0) {
        const tk_plan *plan;
        TK_TRY(tk_placer_plan(&report->runner.engine->placer, shape, &plan, err));
        TK_TRY(tk_simulate_plan(&report->simulator, costs, plan, shape, &chip, err));
        shape.n_tokens -= tk_plan_tokens(plan);
        shape.depth += tk_plan_tokens(plan);
    }
    *seconds = chip.now_s;
    return TK_OK;
}

/* A reply's tokens are priced as its middle one. */
static tk_status predict_token(tk_reporter *report, int n_prompt, int n_reply, double *seconds, tk_error *err)
{
    return predict(report, (tk_pass_shape){1, 1, .depth = n_prompt + n_reply / 2}, seconds, err);
}

static tk_status add_policy(tk_reporter *report, const char *policy, json_t **list, tk_error *err)
{
    double prefill_s, token_s;
    TK_TRY(tk_engine_set_policy(report->runner.engine, policy, err));
    TK_TRY(predict_token(report, report->n_prompt, report->n_reply, &token_s, err));
    TK_TRY(predict(report, (tk_pass_shape){report->n_prompt, 1, .depth = 0}, &prefill_s, err));
    tk_json_put(list, NULL,
                json_pack("{s:s, s:{s:f, s:f}}", "policy", policy, "predicted", "prefill", report->n_prompt / prefill_s,
                          "decode", 1 / token_s));
    return TK_OK;
}

/* Ends with `auto`. */
static tk_status add_policies(tk_reporter *report, unsigned devices, json_t **list, tk_error *err)
{
    const tk_planner *planner = planner_of(report);
    const bool has_choice = devices & (devices - 1);
    for (int d = 0; has_choice && d < TK_MAX_DEVICES; d++) {
        char policy[POLICY_BYTES];
        snprintf(policy, sizeof policy, "only:%s", device_name(planner, d));
        if (devices >> d & 1) TK_TRY(add_policy(report, policy, list, err));
    }
    if (tk_find_device(planner->costs.profile, devices, "npu") >= 0) {
        TK_TRY(add_policy(report, "gate:32", list, err));
        TK_TRY(add_policy(report, "npu-first", list, err));
    }
    if (has_choice) {
        TK_TRY(add_policy(report, "split", list, err));
        TK_TRY(add_policy(report, "overlap", list, err));
    }
    return add_policy(report, "auto", list, err);
}

static json_t *describe_curves(const tk_planner *planner, int op)
{
    const tk_model *model = planner->costs.model;
    const tk_matrix *matrix = &model->matrices[model->ops[op].matrix];
    json_t *curves = json_array();
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        if (!tk_study_can_run(planner, d, op)) continue;
        json_t *points = json_array();
        for (int rows = 1; rows <= MOST_CURVE_ROWS; rows *= 2) {
            const double gmac = 1e-9 * rows * matrix->k * matrix->n;
            tk_json_put(&points, NULL, json_pack("[i, f]", rows, gmac / tk_study_alone_seconds(planner, op, rows, d)));
        }
        tk_json_put(&curves, NULL, json_pack("{s:s, s:o}", "name", device_name(planner, d), "points", points));
    }
    return curves;
}

static json_t *describe_sweeps(const tk_planner *planner, int op, int n_prompt)
{
    const int home = tk_planner_home(planner), rows[] = {TK_MIN(n_prompt, planner->max_rows), 1};
    json_t *sweeps = json_array();
    for (int d = 0; d < TK_MAX_DEVICES && tk_study_can_run(planner, home, op); d++)
        for (size_t i = 0; d != home && tk_study_can_run(planner, d, op) && i < TK_COUNT(rows); i++)
            if (rows[i] > 1 || !planner->costs.profile->devices[d].fixed_shapes)
                tk_json_put(&sweeps, NULL,
                            json_pack("{s:s, s:i, s:o}", "other", device_name(planner, d), "m", rows[i], "sweep",
                                      tk_study_sweep(&planner->costs, (tk_matmul_site){op, rows[i], home}, d)));
    return sweeps;
}

typedef double request_times[TK_COUNT(map_prompts)][TK_COUNT(map_replies)];

/* The prefill gives the first token. */
static tk_status predict_requests(tk_reporter *report, const char *policy, request_times seconds, tk_error *err)
{
    TK_TRY(tk_engine_set_policy(report->runner.engine, policy, err));
    for (size_t p = 0; p < TK_COUNT(map_prompts); p++) {
        double prefill_s, token_s;
        TK_TRY(predict(report, (tk_pass_shape){map_prompts[p], 1, .depth = 0}, &prefill_s, err));
        for (size_t g = 0; g < TK_COUNT(map_replies); g++) {
            TK_TRY(predict_token(report, map_prompts[p], map_replies[g], &token_s, err));
            seconds[p][g] = prefill_s + (map_replies[g] - 1) * token_s;
        }
    }
    return TK_OK;
}

static tk_status add_map(tk_reporter *report, unsigned devices, tk_error *err)
{
    const tk_planner *planner = planner_of(report);
    request_times alone_s[TK_MAX_DEVICES] = {0}, auto_s;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        char policy[POLICY_BYTES];
        snprintf(policy, sizeof policy, "only:%s", device_name(planner, d));
        if (devices >> d & 1) TK_TRY(predict_requests(report, policy, alone_s[d], err));
    }
    TK_TRY(predict_requests(report, "auto", auto_s, err));

    json_t *map = json_array();
    for (size_t g = 0; g < TK_COUNT(map_replies); g++) {
        json_t *row = json_array();
        for (size_t p = 0; p < TK_COUNT(map_prompts); p++) {
            double seconds[TK_MAX_DEVICES];
            int best = __builtin_ctz(devices);
            for (int d = 0; d < TK_MAX_DEVICES; d++) seconds[d] = alone_s[d][p][g];
            for (int d = 0; d < TK_MAX_DEVICES; d++)
                if (devices >> d & 1 && seconds[d] < seconds[best]) best = d;
            tk_json_put(&row, NULL,
                        json_pack("{s:i, s:i, s:s, s:o, s:f}", "p", map_prompts[p], "g", map_replies[g], "best",
                                  device_name(planner, best), "alone_ms",
                                  tk_json_by_device(planner->costs.profile, seconds, 1e3), "auto_ms",
                                  1e3 * auto_s[p][g]));
        }
        tk_json_put(&map, NULL, row);
    }
    tk_json_put(&report->json, "routing", map);
    return TK_OK;
}

static tk_status try_plan(void *context, const tk_plan *plan, tk_plan_run *out, tk_error *err)
{
    tk_reporter *report = context;
    const tk_costs *costs = &planner_of(report)->costs;
    tk_chip chip = tk_chip_rested(costs->profile);
    TK_TRY(tk_simulate_plan(&report->simulator, costs, plan, (tk_pass_shape){report->n_prompt, 1, .depth = 0}, &chip,
                            err));
    *out = (tk_plan_run){&report->simulator.graph, chip.now_s, chip.joules};
    return TK_OK;
}

static tk_status add_ablation(tk_reporter *report, tk_error *err)
{
    static const struct {
        const char *name;
        unsigned without;
    } searches[] = {
        {"everything", 0},
        {"without overlap", TK_MECHANISM_OVERLAP},
        {"without splits", TK_MECHANISM_SPLITS},
        {"without asymmetry", TK_MECHANISM_ASYMMETRY},
        {"without pace", TK_MECHANISM_PACE},
        {"without the NPU queue", TK_MECHANISM_QUEUE},
    };
    json_t *list = json_array();
    tk_status status = TK_OK;
    for (size_t i = 0; status == TK_OK && i < TK_COUNT(searches); i++) {
        if (searches[i].without == TK_MECHANISM_QUEUE && tk_planner_accelerator(planner_of(report)) < 0) continue;
        tk_output_progress("searches for the ablation", i, TK_COUNT(searches));
        const tk_search_options options = {.budget_s = report->search_s, .without = searches[i].without};
        tk_search_result result = {0};
        status = tk_search_plan(planner_of(report), (tk_pass_shape){report->n_prompt, 1, .depth = 0},
                                &(tk_testbed){try_plan, report, true}, &options, &result, err);
        if (status == TK_OK)
            tk_json_put(
                &list, NULL,
                json_pack("{s:s, s:f}", "search", searches[i].name, "prefill", report->n_prompt / result.best.seconds));
        tk_plan_free(&result.plan);
    }
    tk_json_put(&report->json, "ablation", list);
    return status;
}

tk_status tk_report_predict(tk_reporter *report, tk_error *err)
{
    const tk_planner *planner = planner_of(report);
    const unsigned devices = planner->devices;
    const int op = tk_study_main_matmul(planner->costs.model);
    tk_output_wait("simulating");
    tk_json_put(&report->json, "devices", tk_json_device_names(planner));
    tk_json_put(&report->json, "home", json_string(device_name(planner, tk_planner_home(planner))));
    tk_json_put(&report->json, "roofline",
                json_pack("{s:o, s:o}", "prefill", tk_roofline_describe(planner, report->n_prompt, 0), "decode",
                          tk_roofline_describe(planner, 1, report->n_prompt)));
    tk_json_put(&report->json, "matmul", tk_study_weights(&planner->costs, op));
    tk_json_put(&report->json, "curves", describe_curves(planner, op));
    tk_json_put(&report->json, "crossovers", tk_study_crossovers(planner));
    tk_json_put(&report->json, "sweeps", describe_sweeps(planner, op, report->n_prompt));

    json_t *policies = json_array();
    const tk_status status = add_policies(report, devices, &policies, err);
    tk_json_put(&report->json, "policies", policies);
    TK_TRY(status);
    TK_TRY(tk_report_add_timeline(report, &report->simulator.graph, "simulated", err));
    if (!(devices & (devices - 1))) return TK_OK;
    TK_TRY(add_map(report, devices, err));
    return add_ablation(report, err);
}
