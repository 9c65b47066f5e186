/* troika report: checks and measures this machine, or studies a chip, and writes it all as one page. */
#include "cli/report/report.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/report/checkup.h"
#include "cli/terminal/output.h"
#include "file/store/write.h"
#include "plan/cost/profile_file.h"
#include "runtime/calibration/calibrate.h"
#include "runtime/device_list.h"

/* Of --budget. There are six searches. */
#define CALIBRATION_SHARE 0.8
#define SEARCH_SHARE (0.2 / 6)

enum { FORMAT_VERSION = 1, MOST_PROMPT_TOKENS = 16384, MOST_REPLY_TOKENS = 4096 };

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    const char *page_path, *timeline_path;
    int n_prompt, n_reply;
    float budget_s;
    const char *rkllm_option;
    tk_backend_specs rkllm;
} report_settings;

#define FIELD(name) offsetof(report_settings, name)

static const tk_option options[] = {
    {"-o, --output", "FILE", tk_option_text, FIELD(page_path), .help = "write the page here"},
    {"--timeline", "FILE", tk_option_text, FIELD(timeline_path), .help = "write the timeline alone here, as SVG"},
    {"-p, --n-prompt", "N", tk_option_int, FIELD(n_prompt), "tokens in the prompt", TK_FEWEST_ROWS_TO_OVERLAP,
     MOST_PROMPT_TOKENS},
    {"-n, --n-gen", "N", tk_option_int, FIELD(n_reply), "tokens in the reply", 1, MOST_REPLY_TOKENS},
    {"--budget", "SECONDS", tk_option_float, FIELD(budget_s),
     "time for calibrating and searching, besides the model's runs", 0.1, 3600},
    {"--rkllm", "FILE", tk_option_text, FIELD(rkllm_option), .help = "also check RKLLM, with this conversion of MODEL"},
    {0},
};

static bool is_of_this_machine(const tk_engine_options *engine)
{
    return !engine->simulate && !engine->emulate;
}

static tk_status prepare(void *data, tk_error *err)
{
    report_settings *settings = data;
    const tk_planning *planning = &settings->planning;
    if (!settings->page_path && !settings->timeline_path && !settings->common.json)
        return tk_fail(err, TK_INVALID, "report needs -o FILE.html");
    if (planning->engine.policy || planning->micro_batches.count || planning->trace_path)
        return tk_fail(err, TK_INVALID,
                       "a report compares the policies: it takes no --policy, --micro-batch or --trace");
    if (settings->rkllm_option && !is_of_this_machine(&planning->engine))
        return tk_fail(err, TK_INVALID, "--rkllm checks this machine: it does not go with --simulate or --emulate");
    TK_TRY(tk_checkup_read_rkllm(settings->rkllm_option, &settings->rkllm, err));
    /* Checking the options looks for the devices, and this process must call no driver before it has been tested. */
    tk_planning cpu_alone = *planning;
    if (is_of_this_machine(&planning->engine)) {
        TK_TRY(tk_device_list_parse(planning->engine.devices, &(tk_device_list){0}, err));
        cpu_alone.engine.devices = "cpu";
    }
    return tk_planning_check(&cpu_alone, err);
}

/* In place, not by renaming: the path may be /dev/stdout. */
static tk_status write_picture(const char *path, void (*draw)(tk_buffer *, const json_t *), const json_t *json,
                               tk_error *err)
{
    if (!path) return TK_OK;
    tk_buffer text = {0};
    draw(&text, json);
    const int fd = text.failed ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    const tk_status status = text.failed ? tk_fail_memory(err, "drawing the report")
                             : fd < 0    ? tk_fail(err, TK_IO, "cannot write %s: %s", path, strerror(errno))
                                         : tk_store_append(fd, path, text.data, text.size, err);
    if (fd >= 0) close(fd);
    tk_buffer_free(&text);
    if (status == TK_OK) tk_output_note("wrote %s", path);
    return status;
}

/* What is stored says nothing of the chip, and is all paths. Failed checks are printed at once, since measuring such
 * a device may yet end this process. */
static json_t *examine(const tk_engine_options *engine, tk_rkllm_subject rkllm)
{
    json_t *findings = tk_checkup(engine, rkllm, TK_CHECKUP_CHECKS);
    for (size_t i = json_array_size(findings); i-- > 0;) {
        const char *topic = tk_json_text_at(json_array_get(findings, i), "topic");
        if (strcmp(topic, "storage") == 0 || strcmp(topic, "profile") == 0) json_array_remove(findings, i);
    }
    size_t i;
    const json_t *finding;
    json_array_foreach (findings, i, finding) {
        if (!json_object_get(finding, "name") || strcmp(tk_json_text_at(finding, "state"), "problem") != 0) continue;
        tk_output_note("%s", tk_json_text_at(finding, "detail"));
        tk_output_release_notes();
    }
    if (!rkllm.spec || tk_report_hide_paths(findings, rkllm.spec->file)) return findings;
    json_decref(findings);
    return NULL;
}

/* Afresh, since a stored profile may be a quick or an old one. Devices that cannot be measured keep their estimates. */
static void calibrate(tk_reporter *report, const tk_engine_options *engine, unsigned types, double budget_s,
                      tk_profile *profile)
{
    tk_calibration result;
    tk_error err;
    tk_output_wait("calibrating");
    const tk_calibration_options wanted = {types, budget_s, tk_output_count_progress(), engine->log,
                                           .starting = engine->progress};
    if (tk_calibrate(engine->machine, &wanted, &result, &err) != TK_OK) {
        tk_fail_within(&err, TK_OK, "calibration failed, so the profile is an estimate");
        tk_log_line(&engine->log, err.message);
        return;
    }
    *profile = result.profile;
    tk_json_put(&report->json, "misfit", tk_json_by_device(profile, result.errors, 1));
}

static json_t *describe_model(const tk_model *model)
{
    double weights = 0;
    for (int i = 0; i < model->n_matrices; i++) weights += (double)model->matrices[i].k * model->matrices[i].n;
    const int unit = weights >= 1e9 ? 2 : weights >= 1e6;
    char size[32];
    snprintf(size, sizeof size, "%.3g%c", weights / (double[]){1e3, 1e6, 1e9}[unit], "kMB"[unit]);
    return json_pack("{s:s, s:s, s:i}", "architecture", model->architecture, "size", size, "layers", model->n_layers);
}

static tk_status has_weights(const tk_model_file *model_file, bool *out, tk_error *err)
{
    tk_model *model;
    TK_TRY(tk_model_create(model_file, &model, err));
    *out = model->matrices[0].tensor != NULL;
    tk_model_destroy(model);
    return TK_OK;
}

static tk_status gather(tk_reporter *report, const report_settings *settings, const tk_model_file *model_file,
                        tk_log log, tk_error *err)
{
    tk_engine_options engine = tk_planning_engine_options(&settings->planning);
    engine.context = settings->n_prompt + settings->n_reply;
    engine.policy = "auto";
    engine.log = log;
    tk_machine machine = {0};
    unsigned types;
    bool can_run;
    TK_TRY(has_weights(model_file, &can_run, err));
    const bool is_real = is_of_this_machine(&engine);
    const tk_rkllm_subject rkllm = {tk_backend_specs_find_rkllm(&settings->rkllm), model_file};
    if (is_real) tk_json_put(&report->json, "findings", examine(&engine, rkllm));
    TK_TRY(tk_engine_describe_machine(&engine, &machine, err));
    engine.machine = &machine;
    TK_TRY(tk_study_types(model_file, engine, &types, err));
    if (is_real) calibrate(report, &engine, types, settings->budget_s * CALIBRATION_SHARE, &machine.profile);
    can_run &= machine.evidence != TK_SIMULATED;
    engine.predicts = !can_run;
    engine.trace = can_run; /* for each task's own times */
    tk_output_wait("loading");
    TK_TRY(tk_engine_create(model_file, &engine, &report->runner.engine, err));
    TK_TRY(tk_sequence_create(report->runner.engine, &report->runner.sequence, err));

    tk_json_put(&report->json, "evidence", json_string(report->runner.engine->info.evidence));
    tk_json_put(&report->json, "chip", tk_json_line(is_real ? "this machine" : machine.profile.name));
    tk_json_put(&report->json, "model", describe_model(report->runner.engine->model));
    tk_json_put(&report->json, "profile", tk_profile_to_json(&machine.profile));
    TK_TRY(tk_report_predict(report, err));
    if (!can_run) return TK_OK;
    TK_TRY(tk_report_measure(report, err));
    if (tk_engine_lateness(report->runner.engine) > TK_NOTABLE_LATENESS)
        tk_log_line(&log,
                    "the host fell behind the emulated chip, so the emulated times are too long; raise --stretch");
    return TK_OK;
}

/* Takes over the notes. */
static tk_status publish(const report_settings *settings, json_t **json, json_t *notes, const char *model,
                         tk_error *err)
{
    size_t i;
    const json_t *note, *policy;
    tk_output_wait(NULL);
    json_array_foreach (notes, i, note) tk_output_note("%s", json_string_value(note));
    tk_json_put(json, "notes", notes);
    bool is_whole =
        *json && tk_report_hide_paths(notes, model) && tk_report_hide_paths(json_object_get(*json, "findings"), model);
    json_array_foreach (json_object_get(*json, "policies"), i, policy)
        is_whole &= tk_report_hide_paths(json_object_get(policy, "failure"), model);
    if (is_whole && tk_report_raise_bounds(*json)) tk_json_put(json, "verdict", tk_report_verdict(*json));
    if (!json_object_get(*json, "verdict")) return tk_fail_memory(err, "writing the report");
    TK_TRY(write_picture(settings->page_path, tk_report_draw_page, *json, err));
    TK_TRY(write_picture(settings->timeline_path, tk_report_draw_timeline, *json, err));
    return settings->common.json ? tk_output_json(json_incref(*json), err) : TK_OK;
}

static tk_status execute(const void *data, tk_error *err)
{
    const report_settings *settings = data;
    tk_model_file *model_file;
    TK_TRY(tk_output_check_path(settings->page_path, err));
    TK_TRY(tk_output_check_path(settings->timeline_path, err));
    TK_TRY(tk_locate_model_file(settings->common.model, &model_file, err));

    tk_json_log heard = TK_JSON_LOG_INIT;
    tk_reporter report = {
        .n_prompt = settings->n_prompt, .n_reply = settings->n_reply, .search_s = settings->budget_s * SEARCH_SHARE};
    report.json = json_pack("{s:s, s:i, s:s, s:i, s:i}", "format", "troika-report", "version", FORMAT_VERSION, "troika",
                            TK_VERSION, "prompt_tokens", report.n_prompt, "reply_tokens", report.n_reply);
    tk_status status = gather(&report, settings, model_file, (tk_log){tk_json_log_line, &heard}, err);
    tk_simulator_free(&report.simulator);
    status = tk_runner_close(&report.runner, status, err);
    if (status == TK_OK)
        status = publish(settings, &report.json, json_incref(heard.lines), tk_model_file_path(model_file), err);
    json_decref(heard.lines);
    json_decref(report.json);
    tk_model_file_destroy(model_file);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Devices and memory", tk_planning_options, FIELD(planning)},
    {0},
};

static const report_settings defaults = {.planning.times_only = true, .n_prompt = 512, .n_reply = 16, .budget_s = 30};

const tk_command tk_report_command = {
    .name = "report",
    .operands = "MODEL",
    .summary = "check and measure the devices, and draw it all on one page",
    .details = "Tests and calibrates the devices, runs each policy, and writes one HTML page: speeds, a timeline, the\n"
               "roofline, crossovers, split sweeps, the routing map and the ablation. It holds no prompts or paths.\n"
               "With --simulate it is of that chip, and a config.json will do.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
