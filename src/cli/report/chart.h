/* Charts as SVG, which need no script, font or style sheet. */
#ifndef TK_CHART_H
#define TK_CHART_H

#include <jansson.h>

#include "base/buffer.h"

/* Text that stays text in HTML and SVG, and in their quoted attributes. NULL is nothing. */
void tk_chart_escape(tk_buffer *out, const char *text);

/* Told apart with any kind of colour blindness; they repeat after six. */
const char *tk_chart_colour(int index);

/* A round distance between ticks, for an axis this long. */
double tk_chart_step(double span);

/* Starts a picture under its title. The caller writes "</svg>". */
void tk_chart_open(tk_buffer *out, int width, int height, const char *title);

/* `anchor` is "start", "middle" or "end". */
void tk_chart_text(tk_buffer *out, double x, double y, const char *anchor, const char *text);

typedef struct {
    const char *title, *x_label, *y_label;
    double x_base, y_base; /* of a logarithmic axis, whose values are above 0; or 0 for a linear one from 0 */
} tk_plot;

/* Each of `series` is {"name", "points": [[x, y], ...]}, a line; points with a third item, their name, are dots. */
void tk_chart_plot(tk_buffer *out, const tk_plot *plot, const json_t *series);

#endif
