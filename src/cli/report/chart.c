#include "cli/report/chart.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

enum { WIDTH = 440, HEIGHT = 320, LEFT = 62, RIGHT = 18, TOP = 52, BOTTOM = 42, MOST_TICKS = 8 };

void tk_chart_escape(tk_buffer *out, const char *text)
{
    for (; text && *text; text++) {
        if (strchr("&<>\"'", *text))
            tk_buffer_printf(out, "&#%d;", *text);
        else
            tk_buffer_append(out, (unsigned char)*text < ' ' ? " " : text, 1);
    }
}

const char *tk_chart_colour(int index)
{
    static const char *const colours[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"};
    return colours[(size_t)index % TK_COUNT(colours)];
}

double tk_chart_step(double span)
{
    const double least = span / MOST_TICKS, unit = pow(10, floor(log10(least)));
    return unit * (least <= unit ? 1 : least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
}

void tk_chart_open(tk_buffer *out, int width, int height, const char *title)
{
    tk_buffer_printf(out,
                     "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
                     "font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\" role=\"img\" aria-label=\"",
                     width, height, width, height);
    tk_chart_escape(out, title);
    tk_buffer_append_text(out, "\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>"
                               "<text x=\"50%\" y=\"16\" text-anchor=\"middle\" font-weight=\"bold\">");
    tk_chart_escape(out, title);
    tk_buffer_append_text(out, "</text>\n");
}

void tk_chart_text(tk_buffer *out, double x, double y, const char *anchor, const char *text)
{
    tk_buffer_printf(out, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"%s\">", x, y, anchor);
    tk_chart_escape(out, text);
    tk_buffer_append_text(out, "</text>\n");
}

/* Its ends and its step are in logarithms, if it has a base. */
typedef struct {
    double base, low, high, step;
    double from, to; /* in the picture */
} axis;

static double scaled(const axis *a, double value)
{
    return a->base ? log2(fmax(value, 1e-12)) / log2(a->base) : value;
}

static double place(const axis *a, double scaled_value)
{
    return a->from + (a->to - a->from) * (scaled_value - a->low) / (a->high - a->low);
}

static double coordinate(const axis *a, const json_t *point, size_t index)
{
    return scaled(a, json_number_value(json_array_get(point, index)));
}

static axis fit_axis(const json_t *series, size_t index, double base, double from, double to)
{
    axis a = {base, base ? INFINITY : 0, base ? -INFINITY : 0, 1, from, to};
    size_t i, j;
    const json_t *one, *point;
    json_array_foreach (series, i, one)
        json_array_foreach (json_object_get(one, "points"), j, point) {
            a.low = fmin(a.low, coordinate(&a, point, index));
            a.high = fmax(a.high, coordinate(&a, point, index));
        }
    if (!isfinite(a.low)) a.low = 0;
    if (a.high <= a.low) a.high = a.low + 1;
    a.step = base ? ceil((a.high - a.low) / MOST_TICKS) : tk_chart_step(a.high - a.low);
    a.low = a.step * floor(a.low / a.step + 1e-9);
    a.high = a.step * ceil(a.high / a.step - 1e-9);
    return a;
}

static void draw_ticks(tk_buffer *out, const axis *a, const axis *across, bool is_x)
{
    for (long i = 0; i <= lround((a->high - a->low) / a->step); i++) {
        const double tick = a->low + (double)i * a->step, at = place(a, tick);
        char label[32];
        snprintf(label, sizeof label, "%g", a->base ? pow(a->base, tick) : tick);
        tk_buffer_printf(out, "<path d=\"M%.0f %.0f%c%.0f\" stroke=\"#e4e4e4\"/>", is_x ? at : across->from,
                         is_x ? across->from : at, is_x ? 'V' : 'H', across->to);
        if (is_x)
            tk_chart_text(out, at, across->from + 16, "middle", label);
        else
            tk_chart_text(out, across->from - 6, at + 4, "end", label);
    }
}

/* Each line is thinner than the one before, so that those that coincide all show. */
static void draw_series(tk_buffer *out, const json_t *points, const axis *x, const axis *y, int index)
{
    const char *colour = tk_chart_colour(index);
    size_t i;
    const json_t *point;
    const bool are_dots = json_array_size(json_array_get(points, 0)) > 2;
    if (!are_dots)
        tk_buffer_printf(out, "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"%g\" points=\"", colour,
                         fmax(4 - 1.25 * index, 1.5));
    json_array_foreach (points, i, point) {
        const double at_x = place(x, coordinate(x, point, 0)), at_y = place(y, coordinate(y, point, 1));
        if (are_dots) {
            tk_buffer_printf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"4\" fill=\"%s\" stroke=\"#222\"><title>", at_x,
                             at_y, colour);
            tk_chart_escape(out, json_string_value(json_array_get(point, 2)));
            tk_buffer_append_text(out, "</title></circle>");
        } else {
            tk_buffer_printf(out, "%.1f,%.1f ", at_x, at_y);
        }
    }
    tk_buffer_append_text(out, are_dots ? "\n" : "\"/>\n");
}

void tk_chart_plot(tk_buffer *out, const tk_plot *plot, const json_t *series)
{
    const axis x = fit_axis(series, 0, plot->x_base, LEFT, WIDTH - RIGHT);
    const axis y = fit_axis(series, 1, plot->y_base, HEIGHT - BOTTOM, TOP);
    tk_chart_open(out, WIDTH, HEIGHT, plot->title);
    draw_ticks(out, &x, &y, true);
    draw_ticks(out, &y, &x, false);
    tk_chart_text(out, (x.from + x.to) / 2, HEIGHT - 8, "middle", plot->x_label);
    tk_buffer_append_text(out, "<g transform=\"rotate(-90)\">");
    tk_chart_text(out, -(y.from + y.to) / 2, 14, "middle", plot->y_label);
    tk_buffer_append_text(out, "</g>\n");

    size_t i, legend_x = 10;
    const json_t *one;
    json_array_foreach (series, i, one) {
        const char *name = json_string_value(json_object_get(one, "name")), *colour = tk_chart_colour((int)i);
        draw_series(out, json_object_get(one, "points"), &x, &y, (int)i);
        tk_buffer_printf(out, "<path d=\"M%zu 34h10\" stroke=\"%s\" stroke-width=\"10\"/>", legend_x, colour);
        tk_chart_text(out, (double)legend_x + 14, 38, "start", name);
        legend_x += 26 + 7 * strlen(name);
    }
    tk_buffer_append_text(out, "</svg>\n");
}
