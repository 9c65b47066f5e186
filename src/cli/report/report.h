/* What the files of `troika report` share. It is gathered as JSON (docs/reference/report.md), and drawn from that. */
#ifndef TK_REPORT_H
#define TK_REPORT_H

#include <string.h>

#include "cli/options/study.h"
#include "engine/internal.h"

enum { TK_TIMELINE_COLUMNS = 800, TK_TIMELINE_COLOURS = 6 };

/* Start from {0}. Parts that lack memory leave `json` NULL. */
typedef struct {
    tk_runner runner;
    int n_prompt, n_reply;
    double search_s; /* for each of the ablation's searches */
    tk_simulator simulator;
    json_t *json;
} tk_reporter;

/* Adds all that is simulated from the engine's profile. */
tk_status tk_report_predict(tk_reporter *report, tk_error *err);

/* Then runs each policy on the devices, and replaces the timeline with the real one. A policy that fails is recorded,
 * and is no failure of the report's. */
tk_status tk_report_measure(tk_reporter *report, tk_error *err);

/* Sets the timeline to that of a graph that has run. */
tk_status tk_report_add_timeline(tk_reporter *report, const tk_graph *graph, const char *evidence, tk_error *err);

/* A policy's tokens a second in "prefill" or "decode": as it ran, or as predicted if nothing ran. 0 if it failed. */
static inline double tk_report_speed(const json_t *report, const json_t *policy, const char *phase)
{
    const bool ran = strcmp(tk_json_text_at(report, "evidence"), "simulated") != 0;
    return tk_json_number_at(json_object_get(policy, ran ? "run" : "predicted"), phase);
}

/* For three significant digits, or all the whole ones. */
static inline int tk_report_decimals(double value)
{
    return value >= 100 ? 0 : value >= 10 ? 1 : 2;
}

/* Raises each bound that a policy has passed to that policy's speed, and gives it "raised_by". False without memory. */
bool tk_report_raise_bounds(json_t *report);

/* A list of {"state", "text"} and perhaps "fix", as in findings. NULL without memory. */
json_t *tk_report_verdict(const json_t *report);

/* Replaces paths in every string within `value`, but for those under /dev, /sys and /proc. False without memory. */
bool tk_report_hide_paths(json_t *value, const char *model);

void tk_report_draw_timeline(tk_buffer *out, const json_t *report); /* an SVG that also stands alone */
void tk_report_draw_page(tk_buffer *out, const json_t *report);

#endif
