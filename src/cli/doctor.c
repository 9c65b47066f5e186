/* troika doctor: which devices are here, what holds them back, and the commands that mend it. */
#include <string.h>

#include "cli/command.h"
#include "cli/report/checkup.h"
#include "cli/terminal/output.h"
#include "cli/terminal/result.h"
#include "runtime/device_list.h"

typedef struct {
    tk_common_settings common;
    tk_engine_options engine;
    bool self_test, checks;
    const char *rkllm_option;
    tk_backend_specs rkllm;
} doctor_settings;

#define FIELD(name) offsetof(doctor_settings, name)
#define INDENT "                   "

static const tk_option options[] = {
    {"--self-test", NULL, tk_option_flag, FIELD(self_test),
     .help = "check each accelerator's results against the CPU's"},
    {"--checks", NULL, tk_option_flag, FIELD(checks),
     .help = "also test each assumption that no hardware has confirmed"},
    {"--rkllm", "FILE", tk_option_text, FIELD(rkllm_option), .help = "run the checks, and RKLLM's with this model"},
    {"--memory", "SIZE", tk_option_size, FIELD(engine.memory_bytes),
     .help = "the most memory for a check to fill (default: half of what is free)"},
    {"--devices", "LIST", tk_option_text, FIELD(engine.devices), .help = "examine only these devices"},
    {"-t, --threads", "N", tk_option_int, FIELD(engine.threads), "examine this many CPU threads", -1, TK_MAX_THREADS},
    {"--json", NULL, tk_option_flag, FIELD(common.json), .help = "print the result as JSON"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    doctor_settings *settings = data;
    settings->checks |= settings->rkllm_option != NULL;
    TK_TRY(tk_checkup_read_rkllm(settings->rkllm_option, &settings->rkllm, err));
    return tk_device_list_parse(settings->engine.devices, &(tk_device_list){0}, err);
}

static void print_finding(tk_buffer *out, const json_t *finding)
{
    const char *driver = tk_json_text_at(finding, "driver"), *caveat = tk_json_text_at(finding, "caveat");
    const char *fix = tk_json_text_at(finding, "fix");
    tk_buffer_printf(out, "%-10s %-7s ", tk_json_text_at(finding, "topic"), tk_json_text_at(finding, "state"));
    if (driver) tk_buffer_printf(out, caveat ? "%s (%s): " : "%s: ", driver, caveat);
    tk_buffer_printf(out, "%s\n", tk_json_text_at(finding, "detail"));
    if (fix) tk_buffer_printf(out, INDENT "fix: %s\n", fix);
    size_t i;
    const json_t *line;
    json_array_foreach (json_object_get(finding, "lines"), i, line)
        tk_buffer_printf(out, INDENT "%s\n", json_string_value(line));
}

static tk_status print_findings(const json_t *findings, tk_error *err)
{
    tk_buffer out = {0};
    size_t i;
    const json_t *finding;
    json_array_foreach (findings, i, finding) print_finding(&out, finding);
    tk_buffer_append_text(&out,
                          "\nTo check and measure this chip, in a page to attach to an issue in troika's repository:\n"
                          "  troika report MODEL -o report.html\n");
    return tk_output_buffer(&out, err);
}

/* Other problems leave the CPU to work with, and finding them is this command's success. */
static tk_status judge_self_tests(const json_t *findings, tk_error *err)
{
    size_t i, n_tests = 0;
    const json_t *finding;
    json_array_foreach (findings, i, finding) {
        const char *topic = tk_json_text_at(finding, "topic");
        if (strcmp(topic, "self-test") != 0 && strcmp(topic, "check") != 0) continue;
        if (strcmp(tk_json_text_at(finding, "state"), "problem") == 0)
            return tk_fail(err, TK_IO, "the %s of %s", topic, tk_json_text_at(finding, "detail"));
        n_tests++;
    }
    if (!n_tests) tk_output_note("note: no accelerator was found, so nothing was tested");
    return TK_OK;
}

static tk_status execute(const void *data, tk_error *err)
{
    const doctor_settings *settings = data;
    const tk_checkup_depth depth = settings->checks      ? TK_CHECKUP_CHECKS
                                   : settings->self_test ? TK_CHECKUP_SELF_TEST
                                                         : TK_CHECKUP_LOOK;
    const tk_rkllm_subject rkllm = {.spec = tk_backend_specs_find_rkllm(&settings->rkllm)};
    json_t *findings = tk_checkup(&settings->engine, rkllm, depth);
    if (!findings) return tk_fail_memory(err, "examining this machine");
    tk_status status = settings->common.json ? tk_output_json(json_pack("{s:O}", "findings", findings), err)
                                             : print_findings(findings, err);
    if (status == TK_OK && depth != TK_CHECKUP_LOOK) status = judge_self_tests(findings, err);
    json_decref(findings);
    return status;
}

static const tk_option_group groups[] = {{"Options", options, 0}, {0}};

static const doctor_settings defaults = {0};

const tk_command tk_doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "show the devices found, and how to fix what is wrong",
    .details = "Lists each device or why it cannot be used, the cores chosen, governors, memory, limits and stored\n"
               "profiles, with the command that fixes each problem. It changes nothing.\n",
    .takes_files = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
