/* The workloads of a calibration, in an order where each cached one can reuse the prompt before it. */
#ifndef TK_GRID_H
#define TK_GRID_H

#include <stddef.h>

#include "base/error.h"
#include "service/backend/shape.h"

#define TK_MAX_GRID_VALUES 64

typedef struct {
    int values[TK_MAX_GRID_VALUES];
    int count;
} tk_grid_axis;

/* Without any values, it is the short calibration. */
typedef struct {
    tk_grid_axis prompts, outputs, reuse_pct;
    int repetitions;
} tk_grid;

/* "short", or one of the paper's sets: "psr", "psr-heldout", "pcar", "pcar-heldout". NULL for another name. */
const tk_grid *tk_grid_named(const char *name);

/* The context that it needs; the short calibration shrinks to fit a smaller one. */
int tk_grid_context(const tk_grid *grid);

/* Every repetition of every workload. The caller frees *shapes. TK_CONTEXT_FULL if one does not fit. */
tk_status tk_grid_list(const tk_grid *grid, int context, tk_shape **shapes, size_t *count, tk_error *err);

#endif
