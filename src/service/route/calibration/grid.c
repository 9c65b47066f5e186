#include "service/route/calibration/grid.h"

#include <stdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "service/route/calibration/table.h"

enum { SHORT_PROMPT = 3072, SHORT_OUTPUT = 256, SHORT_CONTEXT = SHORT_PROMPT + SHORT_OUTPUT + 1, LEAST_CONTEXT = 128 };

/* With the warm-up, 12 requests. Most are nearly all prefill or all decode, so that noise in one phase does not blur
 * the other's terms, and each phase is seen at three or more depths. */
static const tk_shape short_shapes[] = {
    {128, 8, 0},       {128, 256, 0}, {512, 8, 0},     {512, 128, 512},   {1536, 8, 0},    {1536, 32, 768},
    {1536, 256, 1536}, {3072, 8, 0},  {3072, 8, 2304}, {3072, 256, 3072}, {3072, 32, 768},
};

static const struct {
    const char *name;
    tk_grid grid;
} named[] = {
    {"short", {.repetitions = 1}},
    {"psr", {{{128, 256, 512, 768, 1024, 1536, 2048, 3072}, 8}, {{32, 64, 128, 192, 256, 384, 512}, 7}, {{0}, 1}, 3}},
    {"psr-heldout", {{{192, 384, 640, 896, 1280, 1792, 2560}, 7}, {{32, 64, 128, 192, 256, 384, 512}, 7}, {{0}, 1}, 3}},
    {"pcar", {{{512, 1024, 2048, 3072}, 4}, {{64, 256, 512}, 3}, {{0, 25, 50, 75, 100}, 5}, 3}},
    {"pcar-heldout", {{{896, 1280, 2560}, 3}, {{128, 192, 384}, 3}, {{0, 25, 50, 75, 100}, 5}, 3}},
};

const tk_grid *tk_grid_named(const char *name)
{
    for (size_t i = 0; i < TK_COUNT(named); i++)
        if (!strcmp(name, named[i].name)) return &named[i].grid;
    return NULL;
}

static int largest(const tk_grid_axis *axis)
{
    int most = 0;
    for (int i = 0; i < axis->count; i++) most = TK_MAX(most, axis->values[i]);
    return most;
}

int tk_grid_context(const tk_grid *grid)
{
    return grid->prompts.count ? largest(&grid->prompts) + largest(&grid->outputs) : SHORT_CONTEXT;
}

/* Prompts shrink with the context. Outputs do too, but stay long enough to show a decode step. */
static tk_shape short_shape(size_t index, int context)
{
    const tk_shape full = short_shapes[index];
    const int scale = TK_MIN(context - 2, SHORT_CONTEXT);
    return (tk_shape){full.prompt * scale / SHORT_CONTEXT, TK_MAX(full.output * scale / SHORT_CONTEXT, 2),
                      full.cached * scale / SHORT_CONTEXT};
}

static tk_shape grid_shape(const tk_grid *grid, size_t index)
{
    const size_t n_reuse = (size_t)grid->reuse_pct.count, n_outputs = (size_t)grid->outputs.count;
    const int prompt = grid->prompts.values[index / n_reuse / n_outputs];
    return (tk_shape){prompt, grid->outputs.values[index / n_reuse % n_outputs],
                      (int)((int64_t)prompt * grid->reuse_pct.values[index % n_reuse] / 100)};
}

tk_status tk_grid_list(const tk_grid *grid, int context, tk_shape **shapes, size_t *count, tk_error *err)
{
    *shapes = NULL;
    const bool is_short = grid->prompts.count == 0;
    const int needed = is_short ? LEAST_CONTEXT : tk_grid_context(grid);
    if (needed > context)
        return tk_fail(err, TK_CONTEXT_FULL, "the grid needs %d tokens, but the context holds %d", needed, context);
    const size_t workloads =
        is_short ? TK_COUNT(short_shapes) : (size_t)(grid->prompts.count * grid->outputs.count * grid->reuse_pct.count);
    *count = workloads * (size_t)grid->repetitions;
    if (*count > TK_TABLE_MAX_ROWS / TK_MAX_BACKENDS)
        return tk_fail(err, TK_LIMIT, "the grid has %zu requests for each back end; the limit is %d", *count,
                       TK_TABLE_MAX_ROWS / TK_MAX_BACKENDS);
    *shapes = tk_calloc(*count, sizeof **shapes);
    if (!*shapes) return tk_fail_memory(err, "listing the grid");
    for (size_t i = 0; i < *count; i++)
        (*shapes)[i] = is_short ? short_shape(i % workloads, context) : grid_shape(grid, i % workloads);
    return TK_OK;
}
