/* The few lines that open a report: how fast it is, what is wrong, and what to do about it. */
#include <stdarg.h>
#include <string.h>
#include <strings.h>

#include "cli/report/report.h"

#define NOTABLE_GAIN 1.15 /* a policy runs once, so a smaller difference may be noise */
#define TUNING_GAIN 1.1   /* both speeds are simulated, so there is no noise */
#define FAR_OFF 1.5

enum { MOST_FINDINGS = 3 };

static TK_PRINTF(4) void say(json_t **lines, const char *state, const char *fix, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *text = json_vsprintf(format, arguments);
    va_end(arguments);
    tk_json_put(lines, NULL, json_pack("{s:s, s:o, s:s*}", "state", state, "text", text, "fix", fix));
}

static const json_t *find_policy(const json_t *report, const char *name)
{
    size_t i;
    const json_t *entry;
    json_array_foreach (json_object_get(report, "policies"), i, entry)
        if (!strcmp(tk_json_text_at(entry, "policy"), name)) return entry;
    return NULL;
}

static void judge_speed(const json_t *report, json_t **lines)
{
    const json_t *chosen = find_policy(report, "auto"), *cpu = find_policy(report, "only:cpu");
    const double prefill = tk_report_speed(report, chosen, "prefill"),
                 decode = tk_report_speed(report, chosen, "decode");
    if (!prefill) return;
    say(lines, "ok", NULL, "This model reads a prompt at %.*f tokens a second, and writes a reply at %.*f (%s).",
        tk_report_decimals(prefill), prefill, tk_report_decimals(decode), decode, tk_json_text_at(report, "evidence"));
    if (json_array_size(json_object_get(report, "devices")) == 1)
        say(lines, "ok", NULL, "Only the %s is in use, so there is no work to share between devices.",
            tk_json_text_at(report, "home"));
    else if (tk_report_speed(report, cpu, "prefill"))
        say(lines, "ok", NULL,
            "That is %.2f times the speed of the cpu alone for a prompt, and %.2f times for a reply.",
            prefill / tk_report_speed(report, cpu, "prefill"), decode / tk_report_speed(report, cpu, "decode"));
}

static void list_findings(const json_t *report, const char *state, json_t **lines)
{
    int count = 0;
    size_t i;
    const json_t *finding;
    json_array_foreach (json_object_get(report, "findings"), i, finding) {
        if (strcmp(tk_json_text_at(finding, "state"), state) != 0 || ++count > MOST_FINDINGS) continue;
        say(lines, state, tk_json_text_at(finding, "fix"), "%s (%s): %s.", *state == 'p' ? "Problem" : "Advice",
            tk_json_text_at(finding, "topic"), tk_json_text_at(finding, "detail"));
    }
    if (count > MOST_FINDINGS)
        say(lines, state, NULL, "The machine's findings below have %d more like these.", count - MOST_FINDINGS);
}

static void list_problems(const json_t *report, json_t **lines)
{
    const size_t before = json_array_size(*lines);
    list_findings(report, "problem", lines);
    size_t i;
    const json_t *entry;
    json_array_foreach (json_object_get(report, "policies"), i, entry) {
        if (!json_object_get(entry, "failure")) continue;
        say(lines, "problem", NULL, "The policy %s did not run: %s.", tk_json_text_at(entry, "policy"),
            tk_json_text_at(entry, "failure"));
        break; /* the later ones fail for the same reason */
    }
    int n_tests = 0, n_skipped = 0;
    json_array_foreach (json_object_get(report, "findings"), i, entry) {
        const char *topic = tk_json_text_at(entry, "topic");
        if (strcmp(topic, "self-test") != 0 && strcmp(topic, "check") != 0) continue;
        n_tests++;
        n_skipped += !strcmp(tk_json_text_at(entry, "state"), "absent");
    }
    if (!n_tests || json_array_size(*lines) != before) return;
    if (n_skipped)
        say(lines, "ok", NULL, "No self-test or check failed, but the findings below list %d as skipped.", n_skipped);
    else
        say(lines, "ok", NULL, "Every self-test and check passed.");
}

static void advise_policy(const json_t *report, const char *phase, const char *title, json_t **lines)
{
    const json_t *chosen = find_policy(report, "auto"), *best = chosen, *entry;
    size_t i;
    json_array_foreach (json_object_get(report, "policies"), i, entry)
        if (tk_report_speed(report, entry, phase) > tk_report_speed(report, best, phase)) best = entry;
    const double usual = tk_report_speed(report, chosen, phase), most = tk_report_speed(report, best, phase);
    if (usual && most > NOTABLE_GAIN * usual)
        say(lines, "advice", NULL,
            "For %s, --policy %s was %.0f%% faster than the default. If a second report agrees, use that option.",
            title, tk_json_text_at(best, "policy"), 100 * (most / usual - 1));
}

static void advise_tuning(const json_t *report, json_t **lines)
{
    const double usual = tk_json_number_at(json_object_get(find_policy(report, "auto"), "predicted"), "prefill");
    const double tuned = tk_json_number_at(json_array_get(json_object_get(report, "ablation"), 0), "prefill");
    if (usual && tuned > TUNING_GAIN * usual)
        say(lines, "advice", NULL, "'troika tune' may make a prompt of this length %.0f%% faster (simulated).",
            100 * (tuned / usual - 1));
}

static bool is_mispredicted(const json_t *policy, const char *phase)
{
    const double ran = tk_json_number_at(json_object_get(policy, "run"), phase);
    const double predicted = tk_json_number_at(json_object_get(policy, "predicted"), phase);
    return ran && (ran > FAR_OFF * predicted || predicted > FAR_OFF * ran);
}

static void doubt_speed(const json_t *report, json_t **lines)
{
    const json_t *chosen = find_policy(report, "auto");
    if (is_mispredicted(chosen, "prefill") || is_mispredicted(chosen, "decode"))
        say(lines, "advice", NULL,
            "The model's speed is far from its prediction. If the machine was busy, run this again when it is idle.");
}

static void advise_type(const json_t *report, json_t **lines)
{
    const json_t *roofline = json_object_get(json_object_get(report, "roofline"), "decode");
    const char *type = tk_json_text_at(roofline, "type");
    if (!strcmp(tk_json_text_at(json_object_get(roofline, "model"), "limit"), "compute")) return;
    if (!strcasecmp(type, "f32") || !strcasecmp(type, "f16") || !strcasecmp(type, "bf16"))
        say(lines, "advice", NULL,
            "Replies are limited by the speed of memory, and the weights are %s. With --quant q8_0 there is less to "
            "read.",
            type);
    else
        say(lines, "ok", NULL, "Replies are limited by the speed of memory, so a smaller file replies faster.");
}

json_t *tk_report_verdict(const json_t *report)
{
    json_t *lines = json_array();
    judge_speed(report, &lines);
    list_problems(report, &lines);
    list_findings(report, "advice", &lines);
    doubt_speed(report, &lines);
    advise_tuning(report, &lines);
    advise_policy(report, "prefill", "a prompt", &lines);
    advise_policy(report, "decode", "a reply", &lines);
    advise_type(report, &lines);
    return lines;
}
