/* A report's timeline. A pass has thousands of tasks, so each device is sampled into a row of characters, one for each
 * column of the picture: a letter for the micro-batch, in capitals during a matmul, or a space when idle. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "cli/report/chart.h"
#include "cli/report/report.h"
#include "plan/critical.h"

#define CLOSE_UP_LAYERS 2.0

enum { LEFT = 64, RIGHT = 26, LANE = 32, BAR = 20, VIEW_TITLE = 22, VIEW_AXIS = 28, HEADING = 22, LEGEND = 18 };

static json_t *sample_device(const tk_graph *graph, const tk_critical *critical, int device, double from_s, double to_s)
{
    char work[TK_TIMELINE_COLUMNS], on_path[TK_TIMELINE_COLUMNS];
    memset(work, ' ', sizeof work);
    memset(on_path, ' ', sizeof on_path);
    const double columns_per_s = TK_TIMELINE_COLUMNS / (to_s - from_s);
    for (int i = 0; i < graph->n_tasks; i++) {
        const tk_task *task = &graph->tasks[i];
        if (task->device != device) continue;
        const char letter =
            (tk_work_multiply_adds(&task->work) > 0 ? 'A' : 'a') + task->micro_batch % TK_TIMELINE_COLOURS;
        const long end = TK_MIN(lround((task->end_s - from_s) * columns_per_s), TK_TIMELINE_COLUMNS);
        for (long x = TK_MAX(lround((task->start_s - from_s) * columns_per_s), 0); x < end; x++) {
            if (!isupper(work[x])) work[x] = letter; /* of fused tasks, which share their time, the matmul shows */
            if (critical->timings[i].is_critical) on_path[x] = '#';
        }
    }
    return json_pack("{s:s, s:s%, s:s%}", "device", graph->costs->profile->devices[device].name, "work", work,
                     sizeof work, "critical", on_path, sizeof on_path);
}

static json_t *sample_view(const tk_graph *graph, const tk_critical *critical, unsigned devices, double start_s,
                           double from_s, double to_s)
{
    json_t *lanes = json_array();
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (devices >> d & 1)
            tk_json_put(&lanes, NULL, sample_device(graph, critical, d, start_s + from_s, start_s + to_s));
    return json_pack("{s:f, s:f, s:o}", "from_ms", 1e3 * from_s, "to_ms", 1e3 * to_s, "lanes", lanes);
}

static json_t *describe(const tk_graph *graph, const tk_critical *critical, unsigned devices, const char *evidence)
{
    double start_s = INFINITY, end_s = 0;
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++) {
        start_s = fmin(start_s, task->start_s);
        end_s = fmax(end_s, task->end_s);
        devices |= 1U << task->device;
    }
    const double span_s = fmax(end_s - start_s, 1e-9);
    const double close_s = span_s * fmin(CLOSE_UP_LAYERS / graph->costs->model->n_layers, 0.25);
    json_t *sizes = json_array();
    int n_tokens = 0;
    for (int i = 0; i < graph->n_chains; i++) {
        tk_json_put(&sizes, NULL, json_integer(graph->chains[i].batch.n_rows));
        n_tokens += graph->chains[i].batch.n_rows;
    }
    return json_pack("{s:s, s:i, s:o, s:f, s:o, s:[o, o]}", "evidence", evidence, "tokens", n_tokens, "micro_batches",
                     sizes, "ms", 1e3 * span_s, "critical_ms",
                     tk_json_by_device(graph->costs->profile, critical->pressure_s, 1e3), "views",
                     sample_view(graph, critical, devices, start_s, 0, span_s),
                     sample_view(graph, critical, devices, start_s, (span_s - close_s) / 2, (span_s + close_s) / 2));
}

tk_status tk_report_add_timeline(tk_reporter *report, const tk_graph *graph, const char *evidence, tk_error *err)
{
    tk_critical critical = {0};
    const tk_status status = tk_critical_find(&critical, graph, err);
    if (status == TK_OK)
        tk_json_put(&report->json, "timeline",
                    describe(graph, &critical, report->runner.engine->placer.planner.devices, evidence));
    tk_critical_free(&critical);
    return status;
}

/* One thick line, broken wherever the row lacks `letter`. */
static void draw_runs(tk_buffer *out, const char *row, char letter, int y)
{
    if (!strchr(row, letter)) return;
    tk_buffer_printf(out, "<path d=\"M%d %d", LEFT, y);
    for (const char *run; (run = strchr(row, letter));) {
        const int size = (int)strspn(run, (char[]){letter, 0});
        tk_buffer_printf(out, "m%d 0h%d", (int)(run - row), size);
        row = run + size;
    }
    if (isalpha(letter))
        tk_buffer_printf(out, "\" stroke=\"%s\" stroke-width=\"%d\"%s/>\n", tk_chart_colour(tolower(letter) - 'a'), BAR,
                         islower(letter) ? " opacity=\".4\"" : "");
    else
        tk_buffer_append_text(out, "\" stroke=\"#000\" stroke-width=\"4\"/>\n");
}

static int view_height(const json_t *view)
{
    return VIEW_TITLE + LANE * (int)json_array_size(json_object_get(view, "lanes")) + VIEW_AXIS;
}

static void draw_view(tk_buffer *out, const json_t *view, const char *title, int y)
{
    tk_chart_text(out, LEFT, y + 14, "start", title);
    y += VIEW_TITLE;
    size_t i;
    const json_t *lane;
    json_array_foreach (json_object_get(view, "lanes"), i, lane) {
        tk_chart_text(out, LEFT - 8, y + 14, "end", tk_json_text_at(lane, "device"));
        tk_buffer_printf(out, "<path d=\"M%d %dh%d\" stroke=\"#f2f2f2\" stroke-width=\"%d\"/>\n", LEFT, y + BAR / 2,
                         TK_TIMELINE_COLUMNS, BAR);
        for (int colour = 0; colour < 2 * TK_TIMELINE_COLOURS; colour++)
            draw_runs(out, tk_json_text_at(lane, "work"), (char)((colour % 2 ? 'a' : 'A') + colour / 2), y + BAR / 2);
        draw_runs(out, tk_json_text_at(lane, "critical"), '#', y + BAR + 4);
        y += LANE;
    }
    const double from = tk_json_number_at(view, "from_ms"), to = tk_json_number_at(view, "to_ms");
    const double step = tk_chart_step(to - from);
    for (int tick = (int)ceil(from / step); tick * step <= to; tick++) {
        const double x = LEFT + TK_TIMELINE_COLUMNS * (tick * step - from) / (to - from);
        tk_buffer_printf(
            out,
            "<path d=\"M%.0f %dv4\" stroke=\"#888\"/><text x=\"%.0f\" y=\"%d\" text-anchor=\"middle\">%g ms</text>\n",
            x, y - 3, x, y + 13, tick * step);
    }
}

static void draw_legend(tk_buffer *out, const json_t *sizes, int y)
{
    const int count = (int)TK_MIN(json_array_size(sizes), TK_TIMELINE_COLOURS);
    tk_chart_text(out, LEFT, y, "start", "Micro-batches:");
    int x = LEFT + 96;
    for (int i = 0; i < count; i++, x += 54)
        tk_buffer_printf(
            out, "<path d=\"M%d %dh12\" stroke=\"%s\" stroke-width=\"12\"/><text x=\"%d\" y=\"%d\">%.0f%s</text>\n", x,
            y - 4, tk_chart_colour(i), x + 16, y, json_number_value(json_array_get(sizes, (size_t)i)),
            i == count - 1 && (size_t)count < json_array_size(sizes) ? "…" : "");
    tk_chart_text(out, LEFT + TK_TIMELINE_COLUMNS, y, "end", "Strong: matmuls. Pale: the rest. Black: critical path.");
}

void tk_report_draw_timeline(tk_buffer *out, const json_t *report)
{
    const json_t *timeline = json_object_get(report, "timeline"), *views = json_object_get(timeline, "views");
    const json_t *model = json_object_get(report, "model");
    const int each = view_height(json_array_get(views, 0)), height = HEADING + 2 * each + LEGEND;
    tk_buffer title = {0};
    tk_buffer_printf(&title, "%.0f tokens of %s (%s %s) on %s: %.4g ms, %s", tk_json_number_at(timeline, "tokens"),
                     tk_json_text_at(model, "architecture"), tk_json_text_at(model, "size"),
                     tk_json_text_at(json_object_get(report, "matmul"), "type"), tk_json_text_at(report, "chip"),
                     tk_json_number_at(timeline, "ms"), tk_json_text_at(timeline, "evidence"));
    out->failed |= title.failed;
    tk_chart_open(out, LEFT + TK_TIMELINE_COLUMNS + RIGHT, height, tk_buffer_text(&title));
    tk_buffer_free(&title);
    draw_view(out, json_array_get(views, 0), "The whole pass", HEADING);
    draw_view(out, json_array_get(views, 1), "Its middle, enlarged", HEADING + each);
    draw_legend(out, json_object_get(timeline, "micro_batches"), height - 8);
    tk_buffer_append_text(out, "</svg>\n");
}
