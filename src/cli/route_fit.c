/* troika route fit and troika route eval: from observation files to a router, and to its score. */
#include "cli/command.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "service/route/calibration/evaluate.h"
#include "service/route/calibration/provenance.h"

typedef struct {
    tk_common_settings common;
    const char *output;
    bool no_pcar;
} fit_settings;

#define FIELD(name) offsetof(fit_settings, name)

static const tk_option shared_options[] = {
    {"--json", NULL, tk_option_flag, FIELD(common.json), .help = "print the result as JSON"},
    {"--no-pcar", NULL, tk_option_flag, FIELD(no_pcar), .help = "leave out PCAR, for a grid that cannot determine it"},
    {0},
};

static const tk_option fit_options[] = {
    {"-o, --output", "ROUTER.json", tk_option_text, FIELD(output), .help = "write a router file for `serve --router`"},
    {0},
};

static tk_status read_observations(const char *path, tk_observations *out, tk_error *err)
{
    tk_buffer text = {0};
    tk_status status = tk_input_read(path, &text, err);
    if (status == TK_OK) {
        status = tk_observations_parse(tk_buffer_text(&text), text.size, out, err);
        if (status == TK_OK && out->n_rows == 0)
            status = tk_fail(err, TK_INVALID, "there are no rows below the header");
        if (status != TK_OK) tk_fail_within(err, status, "%s", tk_input_name(path));
    }
    tk_buffer_free(&text);
    return status;
}

static tk_status read_and_fit(const fit_settings *settings, tk_observations *observations, tk_rules *rules,
                              tk_error *err)
{
    TK_TRY(read_observations(settings->common.model, observations, err));
    tk_output_wait("fitting");
    const tk_status status = tk_rules_fit(observations, !settings->no_pcar, rules, err);
    if (status != TK_OK) return tk_fail_within(err, status, "%s", tk_input_name(settings->common.model));
    if (rules->psr.n_rules == 0) tk_output_note("note: no uncached workload ran on two back ends, so there is no PSR");
    return TK_OK;
}

static tk_pcar_quality quality_of(const tk_rules *rules, const tk_observations *observations, int backend)
{
    return tk_pcar_measure(&rules->pcar[backend], observations->workloads, observations->n_workloads, backend);
}

static json_t *describe_fit(const tk_rules *rules, const tk_observations *observations, const char *evidence)
{
    json_t *result = tk_rules_to_json(rules);
    bool stored = !json_object_update_new(result, json_pack("{s:{}, s:s}", "pcar_fit", "evidence", evidence));
    for (int b = 0; stored && rules->with_pcar >> b; b++) {
        const tk_pcar_quality q = quality_of(rules, observations, b);
        stored = !json_object_set_new(json_object_get(result, "pcar_fit"), rules->backends.names[b],
                                      json_pack("{s:i, s:f, s:f, s:f}", "workloads", q.n_workloads, "rmse_ms",
                                                q.rmse_ms, "mae_ms", q.mae_ms, "r2", q.r2));
    }
    if (stored) return result;
    json_decref(result);
    return NULL;
}

static void write_numbers(tk_buffer *out, const char *name, const double *numbers, int count)
{
    tk_buffer_printf(out, "  %-12s", name);
    for (int i = 0; i < count; i++) tk_buffer_printf(out, " %11.6g", numbers[i]);
}

static tk_status print_fit(const tk_rules *rules, const tk_observations *observations, const char *evidence,
                           tk_error *err)
{
    tk_buffer out = {0};
    const tk_psr *psr = &rules->psr;
    tk_buffer_printf(&out, "Evidence: %s\n", evidence);
    if (psr->n_rules)
        tk_buffer_printf(&out, "\nPSR: %s in place of %s\n", rules->backends.names[psr->above],
                         rules->backends.names[psr->below]);
    for (const tk_psr_rule *rule = psr->rules; rule < psr->rules + psr->n_rules; rule++) {
        if (rule->threshold == TK_PSR_NEVER)
            tk_buffer_printf(&out, "  g %-10d never\n", rule->output);
        else
            tk_buffer_printf(&out, "  g %-10d from p %d\n", rule->output, rule->threshold);
    }
    if (rules->with_pcar)
        tk_buffer_printf(&out, "\n%-14s %11s %11s %11s %11s %11s %11s %11s %7s\n", "PCAR (ms)", "1", "p_eff", "g",
                         "p*g", "p_cache", "hit", "RMSE", "R2");
    for (int b = 0; rules->with_pcar >> b; b++) {
        const tk_pcar_quality q = quality_of(rules, observations, b);
        write_numbers(&out, rules->backends.names[b], rules->pcar[b].beta, TK_PCAR_TERMS);
        tk_buffer_printf(&out, " %11.1f %7.4f\n", q.rmse_ms, q.r2);
    }
    tk_buffer_printf(&out, "\n%-14s %11s %11s %11s %11s %11s %11s %11s\n", "adaptive (ms)", "1", "p_eff", "attention",
                     "p_cache", "hit", "step", "attention");
    for (int b = 0; b < rules->backends.count; b++) {
        write_numbers(&out, rules->backends.names[b], rules->curves[b].coefficients, TK_CURVE_TERMS);
        tk_buffer_append_text(&out, "\n");
    }
    return tk_output_buffer(&out, err);
}

static tk_status prepare_fit(void *data, tk_error *err)
{
    const fit_settings *settings = data;
    return settings->common.model ? TK_OK : tk_fail(err, TK_INVALID, "route fit needs OBS.csv");
}

static tk_status execute_fit(const void *data, tk_error *err)
{
    const fit_settings *settings = data;
    const tk_provenance provenance = tk_provenance_read(settings->common.model);
    tk_observations observations = {0};
    tk_rules rules = {0};
    json_t *result = NULL;
    tk_status status = read_and_fit(settings, &observations, &rules, err);
    if (status == TK_OK) {
        result = describe_fit(&rules, &observations, provenance.evidence);
        if (!result) status = tk_fail_memory(err, "describing the fit");
    }
    if (status == TK_OK && settings->output) status = tk_rules_write(settings->output, result, err);
    if (status == TK_OK)
        status = settings->common.json ? tk_output_json(json_incref(result), err)
                                       : print_fit(&rules, &observations, provenance.evidence, err);
    json_decref(result);
    tk_rules_free(&rules);
    tk_observations_free(&observations);
    return status;
}

static void write_score(tk_buffer *out, const char *name, const json_t *score)
{
    if (!score) return;
    tk_buffer_printf(out, "%-34s", name);
    if (json_is_null(score)) {
        tk_buffer_append_text(out, " the grid does not allow it\n");
        return;
    }
    tk_buffer_printf(out, " %10.2f %12.2f %9.3f", json_number_value(json_object_get(score, "accuracy_pct")),
                     json_number_value(json_object_get(score, "total_s")),
                     json_number_value(json_object_get(score, "loss_pct")));
    const json_t *deviation = json_object_get(score, "loss_sd_pct");
    if (deviation) tk_buffer_printf(out, " +- %.3f", json_number_value(deviation));
    tk_buffer_append_text(out, "\n");
}

static tk_status print_scores(json_t *scores, const char *evidence, tk_error *err)
{
    tk_buffer out = {0};
    tk_buffer_printf(&out, "Evidence: %s\n\n%-34s %10s %12s %9s\n", evidence, "strategy", "accuracy %", "total s",
                     "loss %");
    const char *name;
    json_t *score;
    json_object_foreach (scores, name, score) {
        write_score(&out, name, score);
        write_score(&out, "  FIT, leaving out a prompt length", json_object_get(score, "leave_prompt_length_out"));
        write_score(&out, "  FIT, leaving out a reuse ratio", json_object_get(score, "leave_reuse_out"));
        write_score(&out, "  without learning from them", json_object_get(score, "without_learning"));
        write_score(&out, "  with output lengths hidden", json_object_get(score, "hidden_length"));
    }
    return tk_output_buffer(&out, err);
}

static tk_status report_scores(const fit_settings *settings, json_t *scores, tk_error *err)
{
    const tk_provenance provenance = tk_provenance_read(settings->common.text);
    if (!settings->common.json) return print_scores(scores, provenance.evidence, err);
    const char *name;
    json_t *score;
    json_object_foreach (scores, name, score)
        if (json_object_set_new(score, "evidence", json_string(provenance.evidence)))
            return tk_fail_memory(err, "describing the scores");
    return tk_output_json(json_incref(scores), err);
}

static tk_status prepare_eval(void *data, tk_error *err)
{
    const fit_settings *settings = data;
    return settings->common.text ? TK_OK : tk_fail(err, TK_INVALID, "route eval needs FIT.csv and HELDOUT.csv");
}

static tk_status execute_eval(const void *data, tk_error *err)
{
    const fit_settings *settings = data;
    tk_observations fitted = {0};
    tk_rules rules = {0};
    json_t *scores = NULL;
    tk_status status = read_and_fit(settings, &fitted, &rules, err);
    tk_observations held_out = {.backends = fitted.backends};
    if (status == TK_OK) status = read_observations(settings->common.text, &held_out, err);
    if (status == TK_OK) {
        tk_output_wait("scoring");
        status = tk_evaluate(&rules, &fitted, &held_out, &scores, err);
        if (status != TK_OK) tk_fail_within(err, status, "%s", tk_input_name(settings->common.text));
    }
    if (status == TK_OK) status = report_scores(settings, scores, err);
    json_decref(scores);
    tk_observations_free(&held_out);
    tk_rules_free(&rules);
    tk_observations_free(&fitted);
    return status;
}

static const fit_settings defaults = {0};
static const tk_option_group fit_groups[] = {{"Options", shared_options, 0}, {NULL, fit_options, 0}, {0}};
static const tk_option_group eval_groups[] = {{"Options", shared_options, 0}, {0}};

const tk_command tk_route_fit_command = {
    .name = "route fit",
    .operands = "OBS.csv",
    .summary = "fit the routing strategies to observations",
    .details = "Fits PSR's thresholds, PCAR's regression and the adaptive strategy's curves.\n"
               "OBS.csv has the columns backend, p, g, p_cache and latency_ms; - is standard input.\n",
    .takes_files = true,
    .groups = fit_groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare_fit,
    .execute = execute_fit,
};

const tk_command tk_route_eval_command = {
    .name = "route eval",
    .operands = "FIT.csv HELDOUT.csv",
    .summary = "score the routing strategies against the best choices",
    .details = "Fits every strategy to FIT.csv, then replays its choices over HELDOUT.csv.\n"
               "Both have the columns backend, p, g, p_cache and latency_ms.\n",
    .takes_text = true,
    .takes_files = true,
    .groups = eval_groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare_eval,
    .execute = execute_eval,
};
