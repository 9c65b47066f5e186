/* A report as one HTML page, which loads nothing and runs nothing. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/report/chart.h"
#include "cli/report/report.h"

static const char head[] =
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width\">\n<title>troika report</title>\n<style>\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:#222;background:#fff;max-width:900px;margin:2em auto;padding:0 "
    "1em}\n"
    "h2{margin:2em 0 .3em;font-size:1.2em;border-bottom:1px solid #ddd}\n"
    "h2 small{font-weight:400;font-size:.75em;color:#555;margin-left:.6em}\n"
    "svg{max-width:100%;height:auto;vertical-align:top;margin:.4em 0}\n"
    "table{border-collapse:collapse;margin:.6em 0;display:block;overflow-x:auto;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.15em .6em;text-align:right;vertical-align:top}\n"
    "th:first-child,td:first-child,.words td,td.words{text-align:left}\n"
    ".bar{display:inline-block;height:.75em;margin-left:.5em;background:#0072b2}\n"
    ".map th,.map td{text-align:center;border:2px solid #fff;line-height:1.2}\n"
    ".problem{color:#b3261e}.advice{color:#8a5a00}.absent{color:#666}\n"
    "</style>\n";

enum { BAR_PIXELS = 90, LEAST_INTENSITY_LOG2 = -2, MOST_INTENSITY_LOG2 = 12 };

static const char *const phases[] = {"prefill", "decode"};

static void element(tk_buffer *out, const char *tag, const char *text)
{
    tk_buffer_printf(out, "<%s>", tag);
    tk_chart_escape(out, text);
    tk_buffer_printf(out, "</%.*s>", (int)strcspn(tag, " "), tag);
}

static void section(tk_buffer *out, const char *title, const char *evidence)
{
    tk_buffer_printf(out, "\n<h2>%s<small>%s</small></h2>\n", title, evidence);
}

/* False, after saying why, if the report lacks the part. */
static bool shared_section(tk_buffer *out, const json_t *report, const char *title, const char *key)
{
    const bool has_part = json_array_size(json_object_get(report, key)) > 0;
    section(out, title, has_part ? "simulated" : "");
    if (!has_part)
        tk_buffer_append_text(out, "<p>This needs two devices that can share the work. <code>--simulate rk3588</code> "
                                   "shows it for a chip, and <code>--devices cpu:0,cpu:1</code> for two cores.</p>\n");
    return has_part;
}

/* Three significant digits, or all the whole ones. */
static void rate_cell(tk_buffer *out, double value)
{
    tk_buffer_printf(out, "<td>%.*f</td>", value >= 100 ? 0 : value >= 10 ? 1 : 2, value);
}

static void bar_cells(tk_buffer *out, double value, double most)
{
    rate_cell(out, value);
    tk_buffer_printf(out, "<td class=\"words\"><span class=\"bar\" style=\"width:%.0fpx\"></span></td>",
                     BAR_PIXELS * value / most);
}

static void plot_series(tk_buffer *out, const tk_plot *plot, json_t *series)
{
    out->failed |= !series;
    tk_chart_plot(out, plot, series);
    json_decref(series);
}

static void draw_lines(tk_buffer *out, const json_t *lines)
{
    size_t i;
    const json_t *line;
    json_array_foreach (lines, i, line) element(out, "div", json_string_value(line));
}

static void draw_summary(tk_buffer *out, const json_t *report)
{
    const json_t *model = json_object_get(report, "model");
    tk_buffer_append_text(out, "<h1>troika on ");
    tk_chart_escape(out, tk_json_text_at(report, "chip"));
    tk_buffer_printf(
        out,
        "</h1>\n<p>A %s model of %s weights in %.0f layers, with a prompt of %.0f tokens and a reply of "
        "%.0f, by troika %s. Each part says how its figures were obtained. Simulated ones come from the profile ",
        tk_json_text_at(model, "architecture"), tk_json_text_at(model, "size"), tk_json_number_at(model, "layers"),
        tk_json_number_at(report, "prompt_tokens"), tk_json_number_at(report, "reply_tokens"),
        tk_json_text_at(report, "troika"));
    element(out, "q", tk_json_text_at(json_object_get(report, "profile"), "name"));
    tk_buffer_append_text(out, ". The page holds no prompts and none of your paths.</p>\n<div class=\"problem\">");
    draw_lines(out, json_object_get(report, "notes"));
    tk_buffer_append_text(out, "</div>");
}

static void draw_findings(tk_buffer *out, const json_t *report)
{
    size_t i;
    const json_t *findings = json_object_get(report, "findings"), *finding;
    if (!findings) return;
    section(out, "Machine and self-tests", "measured");
    tk_buffer_append_text(out, "<table class=\"words\">\n");
    json_array_foreach (findings, i, finding) {
        const char *state = tk_json_text_at(finding, "state"), *driver = tk_json_text_at(finding, "driver");
        const char *caveat = tk_json_text_at(finding, "caveat");
        tk_buffer_printf(out, "<tr class=\"%s\"><td>%s</td><td>%s</td><td>", state, tk_json_text_at(finding, "topic"),
                         state);
        if (driver) tk_buffer_printf(out, caveat ? "%s (%s): " : "%s: ", driver, caveat);
        tk_chart_escape(out, tk_json_text_at(finding, "detail"));
        draw_lines(out, json_object_get(finding, "lines"));
        if (json_object_get(finding, "fix"))
            element(out, "code style=\"display:block\"", tk_json_text_at(finding, "fix"));
        tk_buffer_append_text(out, "</td></tr>\n");
    }
    tk_buffer_append_text(out, "</table>");
}

static void draw_policy(tk_buffer *out, const json_t *policy, const char *shown, const double most[2])
{
    const json_t *figures = json_object_get(policy, shown), *predicted = json_object_get(policy, "predicted");
    tk_buffer_append_text(out, "<tr>");
    element(out, "td", tk_json_text_at(policy, "policy"));
    if (!figures) element(out, "td colspan=\"7\" class=\"words problem\"", tk_json_text_at(policy, "failure"));
    for (size_t p = 0; figures && p < TK_COUNT(phases); p++) {
        bar_cells(out, tk_json_number_at(figures, phases[p]), most[p]);
        if (figures != predicted) rate_cell(out, tk_json_number_at(predicted, phases[p]));
    }
    if (json_object_get(figures, "kl")) tk_buffer_printf(out, "<td>%.2g</td>", tk_json_number_at(figures, "kl"));
    tk_buffer_append_text(out, "</tr>\n");
}

static void draw_policies(tk_buffer *out, const json_t *report)
{
    const char *evidence = tk_json_text_at(report, "evidence");
    const bool ran = strcmp(evidence, "simulated") != 0;
    const char *shown = ran ? "run" : "predicted", *beside = ran ? "<th>prompt, simulated</th>" : "";
    section(out, "Speed by policy", evidence);
    tk_buffer_append_text(out, "<p>In tokens a second.");
    if (json_object_get(report, "kl_from")) {
        tk_buffer_append_text(out,
                              " Each is one run on random tokens, after a short warm-up. KL is the divergence of the "
                              "prompt's last logits from those of ");
        element(out, "code", tk_json_text_at(report, "kl_from"));
        tk_buffer_append_text(out, ".");
    }
    tk_buffer_printf(out,
                     "</p>\n<table><tr><th>policy</th><th>prompt</th><td></td>%s<th>reply</th><td></td>%s%s</tr>\n",
                     beside, ran ? "<th>reply, simulated</th>" : "", ran ? "<th>KL</th>" : "");
    size_t i;
    const json_t *policies = json_object_get(report, "policies"), *policy;
    double most[2] = {0};
    json_array_foreach (policies, i, policy)
        for (size_t p = 0; p < TK_COUNT(phases); p++)
            most[p] = fmax(most[p], tk_json_number_at(json_object_get(policy, shown), phases[p]));
    json_array_foreach (policies, i, policy) draw_policy(out, policy, shown, most);
    tk_buffer_append_text(out, "</table>");
}

static void draw_timeline(tk_buffer *out, const json_t *report)
{
    const json_t *timeline = json_object_get(report, "timeline");
    section(out, "Timeline", tk_json_text_at(timeline, "evidence"));
    tk_buffer_append_text(
        out,
        "<p>The prompt under <code>auto</code>. The critical path is the chain of tasks that each held up the next");
    const char *device, *separator = ": ";
    json_t *ms;
    json_object_foreach (json_object_get(timeline, "critical_ms"), device, ms) {
        tk_buffer_printf(out, "%s%.0f%% of the time is on the ", separator,
                         100 * json_number_value(ms) / tk_json_number_at(timeline, "ms"));
        tk_chart_escape(out, device);
        separator = ", ";
    }
    tk_buffer_append_text(out, ".</p>\n");
    tk_report_draw_timeline(out, report);
}

/* The roof of one device, or with NULL, of them all: their speeds add, up to the bandwidth that they share. */
static json_t *roof_of(const json_t *roofline, const char *only)
{
    json_t *points = json_array(), *device;
    const char *name;
    for (int quarter = 4 * LEAST_INTENSITY_LOG2; quarter <= 4 * MOST_INTENSITY_LOG2; quarter++) {
        const double intensity = exp2(quarter / 4.0),
                     shared = tk_json_number_at(roofline, "shared_gb_per_s") * intensity;
        double rate = 0;
        json_object_foreach (json_object_get(roofline, "rates"), name, device)
            if (!only || strcmp(name, only) == 0)
                rate +=
                    fmin(tk_json_number_at(device, "gmac_per_s"), tk_json_number_at(device, "gb_per_s") * intensity);
        if (rate)
            tk_json_put(&points, NULL, json_pack("[f, f]", intensity, shared && !only ? fmin(rate, shared) : rate));
    }
    return json_pack("{s:s, s:o}", "name", only ? only : "together", "points", points);
}

static json_t *operations_of(const json_t *roofline, const char *name)
{
    size_t i;
    const json_t *op;
    json_t *points = json_array();
    json_array_foreach (json_object_get(roofline, "operations"), i, op) {
        const double multiply_adds = tk_json_number_at(op, "multiply_adds"),
                     intensity = tk_json_number_at(op, "multiply_adds_per_byte");
        if (multiply_adds && intensity)
            tk_json_put(&points, NULL,
                        json_pack("[f, f, s]", intensity, 1e-6 * multiply_adds / tk_json_number_at(op, "bound_ms"),
                                  tk_json_text_at(op, "name")));
    }
    return json_pack("{s:s, s:o}", "name", name, "points", points);
}

static void draw_roofline(tk_buffer *out, const json_t *report)
{
    const json_t *devices = json_object_get(report, "devices"), *device,
                 *rooflines = json_object_get(report, "roofline");
    static const char *const titles[] = {"prompt", "reply"};
    section(out, "Roofline", "simulated");
    tk_buffer_append_text(
        out,
        "<p>The most that the devices can do, by how much arithmetic an operation has for each byte. "
        "A dot is an operation, split without loss. No plan passes the bound with every device always busy.</p>\n");
    size_t i;
    json_t *series = json_array();
    json_array_foreach (devices, i, device)
        tk_json_put(&series, NULL, roof_of(json_object_get(rooflines, phases[0]), json_string_value(device)));
    if (json_array_size(devices) > 1) tk_json_put(&series, NULL, roof_of(json_object_get(rooflines, phases[0]), NULL));
    for (size_t p = 0; p < TK_COUNT(phases); p++)
        tk_json_put(&series, NULL, operations_of(json_object_get(rooflines, phases[p]), titles[p]));
    plot_series(out, &(tk_plot){"Roofline", "multiply-adds a byte", "GMAC/s", 2, 10}, series);

    tk_buffer_append_text(
        out, "<table style=\"display:inline-block\"><tr><th>at most,<br>tokens/s</th><th>one at<br>a time</th>"
             "<th>always<br>busy</th><th>limit</th></tr>\n");
    for (size_t p = 0; p < TK_COUNT(phases); p++) {
        const json_t *roofline = json_object_get(rooflines, phases[p]), *model = json_object_get(roofline, "model");
        tk_buffer_printf(out, "<tr><td>%s</td>", titles[p]);
        rate_cell(out, tk_json_number_at(model, "tokens_per_second"));
        rate_cell(out, tk_json_number_at(json_object_get(roofline, "always_busy"), "tokens_per_second"));
        tk_buffer_printf(out, "<td>%s</td></tr>\n", tk_json_text_at(model, "limit"));
    }
    tk_buffer_append_text(out, "</table>");
}

static void draw_crossovers(tk_buffer *out, const json_t *report)
{
    const json_t *matmul = json_object_get(report, "matmul"), *devices = json_object_get(report, "devices"), *entry,
                 *device;
    const char *home = tk_json_text_at(report, "home");
    char title[96];
    snprintf(title, sizeof title, "%s: K %.0f, N %.0f, %s", tk_json_text_at(matmul, "name"),
             tk_json_number_at(matmul, "k"), tk_json_number_at(matmul, "n"), tk_json_text_at(matmul, "type"));
    section(out, "Crossover by M", "simulated");
    tk_buffer_append_text(out, "<p>The largest matmul on each device alone, with its floors and conversions.");
    const json_t *crossovers = json_object_get(report, "crossovers");
    if (json_array_size(crossovers)) {
        tk_buffer_append_text(out, " The table gives the M from which a device beats the ");
        tk_chart_escape(out, home);
        tk_buffer_append_text(out, ", up to 4,096.");
    }
    tk_buffer_append_text(out, "</p>\n");
    tk_chart_plot(out, &(tk_plot){title, "M, tokens", "GMAC/s", 2, 0}, json_object_get(report, "curves"));
    if (!json_array_size(crossovers)) return;

    size_t i, d;
    tk_buffer_append_text(out,
                          "<table style=\"display:inline-block\"><tr><th>matmul</th><th>type</th><th>K</th><th>N</th>");
    json_array_foreach (devices, d, device)
        if (strcmp(json_string_value(device), home) != 0) element(out, "th", json_string_value(device));
    json_array_foreach (crossovers, i, entry) {
        tk_buffer_printf(out, "</tr>\n<tr><td>%s</td><td>%s</td><td>%.0f</td><td>%.0f</td>",
                         tk_json_text_at(entry, "name"), tk_json_text_at(entry, "type"), tk_json_number_at(entry, "k"),
                         tk_json_number_at(entry, "n"));
        json_array_foreach (devices, d, device) {
            const double rows = tk_json_number_at(json_object_get(entry, "m"), json_string_value(device));
            if (strcmp(json_string_value(device), home) != 0)
                tk_buffer_printf(out, rows ? "<td>%.0f</td>" : "<td>never</td>", rows);
        }
    }
    tk_buffer_append_text(out, "</tr></table>");
}

static void draw_sweeps(tk_buffer *out, const json_t *report)
{
    if (!shared_section(out, report, "Split sweeps", "sweeps")) return;
    tk_buffer_append_text(
        out, "<p>The same matmul shared between two devices: by tokens (M), inputs (K) or outputs (N).</p>\n");
    size_t i, j;
    const json_t *sweep, *row;
    json_array_foreach (json_object_get(report, "sweeps"), i, sweep) {
        json_t *series = json_array();
        /* M comes last, since one token cannot be split. */
        for (int d = TK_DIM_COUNT - 1; d >= (tk_json_number_at(sweep, "m") > 1 ? TK_DIM_M : TK_DIM_N); d--) {
            const char *dim = tk_dim_names[d];
            if (!json_object_get(json_array_get(json_object_get(sweep, "sweep"), 0), dim)) continue;
            json_t *points = json_array();
            json_array_foreach (json_object_get(sweep, "sweep"), j, row)
                tk_json_put(&points, NULL,
                            json_pack("[f, f]", 100 * tk_json_number_at(row, "share"), tk_json_number_at(row, dim)));
            tk_json_put(&series, NULL, json_pack("{s:s+, s:o}", "name", dim, " split", "points", points));
        }
        char title[128], share[64], speedup[64];
        const char *home = tk_json_text_at(report, "home"), *other = tk_json_text_at(sweep, "other");
        snprintf(title, sizeof title, "%s and %s, M %.0f", home, other, tk_json_number_at(sweep, "m"));
        snprintf(share, sizeof share, "the %s's share, %%", other);
        snprintf(speedup, sizeof speedup, "speedup over the %s", home);
        plot_series(out, &(tk_plot){title, share, speedup, 0, 0}, series);
    }
}

static void draw_map_cell(tk_buffer *out, const json_t *devices, const json_t *cell)
{
    const char *best = tk_json_text_at(cell, "best");
    size_t index = 0;
    while (strcmp(json_string_value(json_array_get(devices, index)), best) != 0) index++;
    const double best_ms = tk_json_number_at(json_object_get(cell, "alone_ms"), best);
    tk_buffer_printf(out, "<td style=\"background:%s55\" title=\"%.0f ms\">", tk_chart_colour((int)index), best_ms);
    tk_chart_escape(out, best);
    tk_buffer_printf(out, "<br><small>%.2f×</small></td>", best_ms / tk_json_number_at(cell, "auto_ms"));
}

static void draw_map(tk_buffer *out, const json_t *report)
{
    if (!shared_section(out, report, "Routing map", "routing")) return;
    tk_buffer_append_text(
        out, "<p>The device that a router should give a whole request to, and how much faster <code>auto</code> is "
             "than that. Prompt tokens run across, and reply tokens down.</p>\n<table class=\"map\"><tr><th></th>");
    size_t i, j;
    const json_t *map = json_object_get(report, "routing"), *row, *cell;
    json_array_foreach (json_array_get(map, 0), j, cell)
        tk_buffer_printf(out, "<th>%.0f</th>", tk_json_number_at(cell, "p"));
    json_array_foreach (map, i, row) {
        tk_buffer_printf(out, "</tr>\n<tr><th>%.0f</th>", tk_json_number_at(json_array_get(row, 0), "g"));
        json_array_foreach (row, j, cell) draw_map_cell(out, json_object_get(report, "devices"), cell);
    }
    tk_buffer_append_text(out, "</tr></table>");
}

static void draw_ablation(tk_buffer *out, const json_t *report)
{
    if (!shared_section(out, report, "Ablation", "ablation")) return;
    tk_buffer_append_text(
        out,
        "<p>The prompt, tuned again without each mechanism. The searches are short, so a few percent "
        "either way mean nothing.</p>\n<table><tr><th>tuned with</th><th>tokens/s</th><td></td><th>change</th></tr>\n");
    size_t i;
    const json_t *list = json_object_get(report, "ablation"), *entry;
    const double whole = tk_json_number_at(json_array_get(list, 0), "prefill");
    json_array_foreach (list, i, entry) {
        tk_buffer_printf(out, "<tr><td>%s</td>", tk_json_text_at(entry, "search"));
        bar_cells(out, tk_json_number_at(entry, "prefill"), whole);
        if (i) tk_buffer_printf(out, "<td>%+.1f%%</td>", 100 * (tk_json_number_at(entry, "prefill") / whole - 1));
        tk_buffer_append_text(out, "</tr>\n");
    }
    tk_buffer_append_text(out, "</table>");
}

/* In JSON a '<' can only be within a string, where its escape means the same and cannot end the element. */
static int append_data(const char *bytes, size_t size_bytes, void *out)
{
    for (size_t i = 0; i < size_bytes; i++)
        tk_buffer_append(out, bytes[i] == '<' ? "\\u003c" : &bytes[i], bytes[i] == '<' ? 6 : 1);
    return 0;
}

void tk_report_draw_page(tk_buffer *out, const json_t *report)
{
    tk_buffer_append_text(out, head);
    draw_summary(out, report);
    draw_findings(out, report);
    draw_policies(out, report);
    draw_timeline(out, report);
    draw_roofline(out, report);
    draw_crossovers(out, report);
    draw_sweeps(out, report);
    draw_map(out, report);
    draw_ablation(out, report);
    tk_buffer_append_text(out, "\n<script type=\"application/json\" id=\"data\">");
    out->failed |= json_dump_callback(report, append_data, out, JSON_COMPACT) != 0;
    tk_buffer_append_text(out, "</script>\n</html>\n");
}
