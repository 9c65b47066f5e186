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
    ".verdict{padding:.7em 1em .7em 2em;border-radius:.6em;background:#f2f5f8;font-size:1.07em}\n"
    ".verdict li{margin:.25em 0}.verdict li:first-child{font-weight:600}code{overflow-wrap:anywhere}\n"
    "</style>\n";

enum { BAR_PIXELS = 90, LEAST_INTENSITY_LOG2 = -2, MOST_INTENSITY_LOG2 = 12 };

static const char *const phases[] = {"prefill", "decode"}, *const phase_titles[] = {"prompt", "reply"};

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

static bool has_several_devices(const json_t *report)
{
    return json_array_size(json_object_get(report, "devices")) > 1;
}

static void rate_cell(tk_buffer *out, double value)
{
    tk_buffer_printf(out, "<td>%.*f</td>", tk_report_decimals(value), value);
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

static void draw_fix(tk_buffer *out, const json_t *finding)
{
    if (json_object_get(finding, "fix")) element(out, "code style=\"display:block\"", tk_json_text_at(finding, "fix"));
}

static void draw_verdict(tk_buffer *out, const json_t *verdict)
{
    size_t i;
    const json_t *line;
    tk_buffer_append_text(out, "<ul class=\"verdict\">\n");
    json_array_foreach (verdict, i, line) {
        tk_buffer_printf(out, "<li class=\"%s\">", tk_json_text_at(line, "state"));
        tk_chart_escape(out, tk_json_text_at(line, "text"));
        draw_fix(out, line);
        tk_buffer_append_text(out, "</li>\n");
    }
    tk_buffer_append_text(out, "</ul>\n");
}

static void draw_summary(tk_buffer *out, const json_t *report)
{
    const json_t *model = json_object_get(report, "model");
    tk_buffer_append_text(out, "<h1>troika on ");
    tk_chart_escape(out, tk_json_text_at(report, "chip"));
    tk_buffer_append_text(out, "</h1>\n");
    draw_verdict(out, json_object_get(report, "verdict"));
    tk_buffer_printf(
        out,
        "<p>A %s model of %s weights in %.0f layers, with a prompt of %.0f tokens and a reply of "
        "%.0f. Made by troika %s. Each part says how its figures were obtained. Simulated ones come from the profile ",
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
        draw_fix(out, finding);
        tk_buffer_append_text(out, "</td></tr>\n");
    }
    tk_buffer_append_text(out, "</table>");
}

static void draw_policy(tk_buffer *out, const json_t *policy, const char *shown, bool has_kl, const double most[2])
{
    const json_t *figures = json_object_get(policy, shown), *predicted = json_object_get(policy, "predicted");
    tk_buffer_append_text(out, "<tr>");
    element(out, "td", tk_json_text_at(policy, "policy"));
    if (!figures) element(out, "td colspan=\"7\" class=\"words problem\"", tk_json_text_at(policy, "failure"));
    for (size_t p = 0; figures && p < TK_COUNT(phases); p++) {
        bar_cells(out, tk_json_number_at(figures, phases[p]), most[p]);
        if (figures != predicted) rate_cell(out, tk_json_number_at(predicted, phases[p]));
    }
    if (figures && has_kl) tk_buffer_printf(out, "<td>%.2g</td>", tk_json_number_at(figures, "kl"));
    tk_buffer_append_text(out, "</tr>\n");
}

static void draw_policies(tk_buffer *out, const json_t *report)
{
    const char *evidence = tk_json_text_at(report, "evidence");
    const bool ran = strcmp(evidence, "simulated") != 0;
    const char *shown = ran ? "run" : "predicted", *beside = ran ? "<th>prompt, simulated</th>" : "";
    const bool has_kl = has_several_devices(report) && json_object_get(report, "kl_from");
    section(out, has_several_devices(report) ? "Speed by policy" : "Speed", evidence);
    tk_buffer_append_text(out, "<p>In tokens a second.");
    if (has_several_devices(report))
        tk_buffer_append_text(out,
                              " A policy is a rule for sharing out the work, and <code>auto</code> is the default.");
    if (ran) tk_buffer_append_text(out, " Each figure is one run on random tokens, after a short warm-up.");
    if (has_kl) {
        tk_buffer_append_text(out, " KL is the divergence of the prompt's last logits from those of ");
        element(out, "code", tk_json_text_at(report, "kl_from"));
        tk_buffer_append_text(out, ".");
    }
    tk_buffer_printf(out,
                     "</p>\n<table><tr><th>policy</th><th>prompt</th><td></td>%s<th>reply</th><td></td>%s%s</tr>\n",
                     beside, ran ? "<th>reply, simulated</th>" : "", has_kl ? "<th>KL</th>" : "");
    size_t i;
    const json_t *policies = json_object_get(report, "policies"), *policy;
    double most[2] = {0};
    json_array_foreach (policies, i, policy)
        for (size_t p = 0; p < TK_COUNT(phases); p++)
            most[p] = fmax(most[p], tk_json_number_at(json_object_get(policy, shown), phases[p]));
    json_array_foreach (policies, i, policy) draw_policy(out, policy, shown, has_kl, most);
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

/* Of a phase's two bounds, only the higher holds for every policy. */
static void draw_bounds(tk_buffer *out, const json_t *report)
{
    bool was_raised = false;
    tk_buffer_append_text(out, "<table style=\"display:inline-block\"><tr><th>tokens/s</th><th>at most</th>"
                               "<th>limited by</th></tr>\n");
    for (size_t p = 0; p < TK_COUNT(phases); p++) {
        const json_t *roofline = json_object_get(json_object_get(report, "roofline"), phases[p]);
        const json_t *model = json_object_get(roofline, "model"), *bound = json_object_get(roofline, "always_busy");
        if (tk_json_number_at(model, "tokens_per_second") >= tk_json_number_at(bound, "tokens_per_second"))
            bound = model;
        const bool is_raised = json_object_get(bound, "raised_by") != NULL;
        tk_buffer_printf(out, "<tr><td>%s</td>", phase_titles[p]);
        if (is_raised)
            tk_buffer_append_text(out, "<td>unknown*</td>");
        else
            rate_cell(out, tk_json_number_at(bound, "tokens_per_second"));
        tk_buffer_printf(out, "<td>%s</td></tr>\n", tk_json_text_at(model, "limit"));
        was_raised |= is_raised;
    }
    tk_buffer_append_text(out, "</table>");
    if (was_raised)
        tk_buffer_append_text(out, "<p>* The model ran faster than the profile allows. The machine may have been busy "
                                   "during calibration, or the model may fit the processor's cache.</p>");
}

static void draw_roofline(tk_buffer *out, const json_t *report)
{
    const json_t *devices = json_object_get(report, "devices"), *device,
                 *rooflines = json_object_get(report, "roofline");
    section(out, "Roofline", "simulated");
    tk_buffer_append_text(out,
                          "<p>The most that the devices can do, by how much arithmetic an operation has for each byte. "
                          "A dot is one of the model's operations at its best speed. GMAC/s is billions of "
                          "multiply-adds a second.</p>\n");
    size_t i;
    json_t *series = json_array();
    json_array_foreach (devices, i, device)
        tk_json_put(&series, NULL, roof_of(json_object_get(rooflines, phases[0]), json_string_value(device)));
    if (json_array_size(devices) > 1) tk_json_put(&series, NULL, roof_of(json_object_get(rooflines, phases[0]), NULL));
    for (size_t p = 0; p < TK_COUNT(phases); p++)
        tk_json_put(&series, NULL, operations_of(json_object_get(rooflines, phases[p]), phase_titles[p]));
    plot_series(out, &(tk_plot){"Roofline", "multiply-adds a byte", "GMAC/s", 2, 10}, series);

    draw_bounds(out, report);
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
    section(out, "Split sweeps", "simulated");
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
    section(out, "Routing map", "simulated");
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
    section(out, "Ablation", "simulated");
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
    draw_policies(out, report);
    if (json_object_get(report, "findings")) draw_findings(out, report);
    if (has_several_devices(report)) draw_timeline(out, report);
    draw_roofline(out, report);
    if (has_several_devices(report)) draw_crossovers(out, report);
    if (json_array_size(json_object_get(report, "sweeps"))) draw_sweeps(out, report);
    if (json_object_get(report, "routing")) draw_map(out, report);
    if (json_object_get(report, "ablation")) draw_ablation(out, report);
    tk_buffer_append_text(out, "\n<script type=\"application/json\" id=\"data\">");
    out->failed |= json_dump_callback(report, append_data, out, JSON_COMPACT) != 0;
    tk_buffer_append_text(out, "</script>\n</html>\n");
}
