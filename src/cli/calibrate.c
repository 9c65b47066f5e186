/* troika calibrate: measures the devices, and stores their profile. */
#include "runtime/calibration/calibrate.h"

#include <stdio.h>

#include "base/memory.h"
#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/options/study.h"
#include "cli/terminal/output.h"
#include "plan/cost/profile_file.h"
#include "runtime/calibration/store.h"

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    float budget_s;
    const char *output;
} calibrate_settings;

#define NOTABLE_MISFIT 0.25

#define FIELD(name) offsetof(calibrate_settings, name)

static const tk_option options[] = {
    {"--budget", "SECONDS", tk_option_float, FIELD(budget_s), "the most time to take", 0.1, 3600},
    {"-o, --output", "FILE", tk_option_text, FIELD(output), .help = "write the profile here, and do not store it"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    const calibrate_settings *settings = data;
    const tk_planning *planning = &settings->planning;
    if (planning->engine.policy || planning->micro_batches.count || planning->trace_path ||
        planning->engine.memory_bytes)
        return tk_fail(err, TK_INVALID,
                       "calibrate runs no model: it takes no --policy, --micro-batch, --trace or --memory");
    if (planning->engine.quant && !settings->common.model) return tk_fail(err, TK_INVALID, "--quant needs a MODEL");
    return tk_planning_check(planning, err);
}

static tk_status find_types(const char *model, tk_engine_options engine_options, unsigned *types, tk_error *err)
{
    tk_model_file *model_file = NULL;
    tk_status status = tk_locate_model_file(model, &model_file, err);
    if (status == TK_OK) status = tk_study_types(model_file, engine_options, types, err);
    tk_model_file_destroy(model_file);
    return status;
}

static void print_figure(tk_buffer *out, const tk_calibration *result, const char *label, size_t offset)
{
    tk_buffer_printf(out, "%-28s", label);
    for (int d = 0; d < result->profile.n_devices; d++)
        if (result->devices >> d & 1)
            tk_buffer_printf(out, " %12.4g", *(const double *)((const char *)&result->profile.devices[d] + offset));
    tk_buffer_append_text(out, "\n");
}

static void print_devices(tk_buffer *out, const tk_calibration *result)
{
    static const struct {
        const char *label;
        size_t offset;
    } figures[] = {
        {"submit floor, us", offsetof(tk_device_profile, submit_us)},
        {"operation floor, us", offsetof(tk_device_profile, op_us)},
        {"reconfiguring, us", offsetof(tk_device_profile, reconfigure_us)},
        {"bandwidth, GB/s", offsetof(tk_device_profile, gb_per_s)},
        {"matmul input, ns", offsetof(tk_device_profile, input_ns)},
        {"matmul output, ns", offsetof(tk_device_profile, output_ns)},
        {"host converts input, ns", offsetof(tk_device_profile, convert_in_ns)},
        {"host converts output, ns", offsetof(tk_device_profile, convert_out_ns)},
        {"copying an activation, ns", offsetof(tk_device_profile, copy_ns)},
        {"attention, GMAC/s", offsetof(tk_device_profile, attention_gmac_per_s)},
        {"row operations, Gvalues/s", offsetof(tk_device_profile, row_gvalues_per_s)},
    };
    tk_buffer_printf(out, "%-28s", "");
    for (int d = 0; d < result->profile.n_devices; d++)
        if (result->devices >> d & 1) tk_buffer_printf(out, " %12s", result->profile.devices[d].name);
    tk_buffer_append_text(out, "\n");
    for (size_t i = 0; i < TK_COUNT(figures); i++) print_figure(out, result, figures[i].label, figures[i].offset);
    for (int type = 0; type < TK_TYPE_COUNT; type++) {
        if (!(result->types >> type & 1)) continue;
        char label[32];
        snprintf(label, sizeof label, "%s, GMAC/s", tk_type_describe((tk_type)type).name);
        print_figure(out, result, label, offsetof(tk_device_profile, rates) + type * sizeof(tk_matmul_rate));
    }
    if (*result->power_source) print_figure(out, result, "power above idle, W", offsetof(tk_device_profile, watts));
    tk_buffer_printf(out, "%-28s", "misfit of the trials");
    for (int d = 0; d < result->profile.n_devices; d++)
        if (result->devices >> d & 1) tk_buffer_printf(out, " %11.1f%%", 100 * result->errors[d]);
    tk_buffer_append_text(out, "\n\n");
}

static tk_status print_table(const tk_calibration *result, const char *path, tk_error *err)
{
    const tk_profile *profile = &result->profile;
    tk_buffer out = {0};
    print_devices(&out, result);
    if (result->devices != 1) {
        tk_buffer_printf(&out, "Together: each takes %.3g times as long, and ", profile->sharing_slowdown);
        if (profile->shared_gb_per_s)
            tk_buffer_printf(&out, "they share %.4g GB/s.\n", profile->shared_gb_per_s);
        else
            tk_buffer_append_text(&out, "no shared limit of bandwidth was met.\n");
    }
    if (*result->power_source)
        tk_buffer_printf(&out, "Power (%s): %.3g W when idle.\n", result->power_source, profile->idle_watts);
    else
        tk_buffer_append_text(&out, "Power: no sensor can be read.\n");
    tk_buffer_printf(&out, "Evidence: %s, %d round%s in %.1f s.\n", result->evidence, result->rounds,
                     result->rounds == 1 ? "" : "s", result->seconds);
    if (path) tk_buffer_printf(&out, "Written to %s\n", path);
    return tk_output_buffer(&out, err);
}

static tk_status print_json(const tk_calibration *result, const char *path, tk_error *err)
{
    json_t *misfit = json_object();
    for (int d = 0; d < result->profile.n_devices; d++)
        if (result->devices >> d & 1)
            tk_json_put(&misfit, result->profile.devices[d].name, json_real(result->errors[d]));
    json_t *json =
        json_pack("{s:o, s:o, s:s, s:i, s:f, s:f, s:s?, s:o?}", "profile", tk_profile_to_json(&result->profile),
                  "misfit", misfit, "evidence", result->evidence, "rounds", result->rounds, "seconds", result->seconds,
                  "lateness", result->lateness, "power_source", *result->power_source ? result->power_source : NULL,
                  "path", json_string(path));
    return tk_output_json(json, err);
}

static tk_status calibrate(const calibrate_settings *settings, const tk_machine *machine, const char *path,
                           tk_error *err)
{
    tk_engine_options engine_options = tk_planning_engine_options(&settings->planning);
    engine_options.machine = machine;
    tk_calibration_options wanted = {.budget_s = settings->budget_s,
                                     .progress = tk_output_count_progress(),
                                     .log = engine_options.log,
                                     .starting = engine_options.progress};
    if (settings->common.model) TK_TRY(find_types(settings->common.model, engine_options, &wanted.types, err));
    tk_calibration result;
    tk_output_wait("calibrating");
    TK_TRY(tk_calibrate(machine, &wanted, &result, err));
    if (path) TK_TRY(tk_calibration_save(machine, &result.profile, path, err));
    if (result.lateness > TK_NOTABLE_LATENESS)
        tk_output_note("note: this machine fell %.0f%% behind the emulated chip; raise --stretch",
                       100 * result.lateness);
    double misfit = 0;
    for (int d = 0; d < result.profile.n_devices; d++) misfit = TK_MAX(misfit, result.errors[d]);
    if (misfit > NOTABLE_MISFIT)
        tk_output_note("note: this profile misses its own trials by %.0f%%; calibrate again on a quiet machine, or "
                       "with a larger --budget",
                       100 * misfit);
    return settings->common.json ? print_json(&result, path, err) : print_table(&result, path, err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const calibrate_settings *settings = data;
    const tk_engine_options engine_options = tk_planning_engine_options(&settings->planning);
    tk_machine machine = {0};
    TK_TRY(tk_output_check_path(settings->output, err));
    TK_TRY(tk_engine_describe_machine(&engine_options, &machine, err));
    char *stored_path = NULL;
    if (machine.evidence == TK_MEASURED) {
        /* The types that a MODEL leaves out keep what an earlier calibration found. */
        if (settings->common.model) tk_calibration_load(&machine, &(tk_log){0});
        if (!settings->output) TK_TRY(tk_calibration_path(&machine, &stored_path, err));
    }
    const tk_status status = calibrate(settings, &machine, settings->output ? settings->output : stored_path, err);
    tk_free(stored_path);
    return status;
}

static const tk_option_group groups[] = {
    {"Options", tk_common_options, 0},
    {NULL, options, 0},
    {"Devices", tk_planning_options, FIELD(planning)},
    {0},
};

static const calibrate_settings defaults = {.planning.times_only = true, .budget_s = TK_CALIBRATION_BUDGET_S};

const tk_command tk_calibrate_command = {
    .name = "calibrate",
    .operands = "[MODEL]",
    .summary = "measure the devices, for planning",
    .details =
        "Measures the devices' latency, speed, bandwidth and power, and stores the profile, which later commands\n"
        "with the same --devices and --threads use. A MODEL narrows it to that model's weight types.\n",
    .model_is_optional = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
