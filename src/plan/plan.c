#include "plan/plan.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

static size_t count_of(const tk_plan *plan)
{
    return (size_t)plan->n_micro_batches * plan->n_ops;
}

tk_status tk_plan_reserve(tk_plan *plan, tk_error *err)
{
    if (!tk_reserve(&plan->placements, &plan->capacity, count_of(plan), sizeof *plan->placements))
        return tk_fail_memory(err, "planning");
    return TK_OK;
}

tk_status tk_plan_copy(tk_plan *to, const tk_plan *from, tk_error *err)
{
    const tk_plan before = *to;
    *to = *from;
    to->placements = before.placements;
    to->capacity = before.capacity;
    TK_TRY(tk_plan_reserve(to, err));
    memcpy(to->placements, from->placements, count_of(from) * sizeof *to->placements);
    return TK_OK;
}

void tk_plan_free(tk_plan *plan)
{
    tk_free(plan->placements);
    *plan = (tk_plan){0};
}

void tk_plan_describe(tk_plan *plan, const char *words, const char *device)
{
    const size_t size = strlen(plan->name);
    snprintf(plan->name + size, sizeof plan->name - size, ", %s%s", words, device);
}

uint64_t tk_plan_hash(const tk_plan *plan)
{
    const double rules[] = {plan->in_flight, plan->gate_rows,  plan->slice_s,
                            plan->stagger,   plan->queues_npu, plan->offload};
    uint64_t hash = XXH3_64bits(rules, sizeof rules);
    hash = XXH3_64bits_withSeed(plan->sizes, (size_t)plan->n_micro_batches * sizeof *plan->sizes, hash);
    return XXH3_64bits_withSeed(plan->placements, count_of(plan) * sizeof *plan->placements, hash);
}

static int tokens_before(const tk_plan *plan, int micro_batch)
{
    int count = 0;
    for (int i = 0; i < micro_batch; i++) count += plan->sizes[i];
    return count;
}

int tk_plan_tokens(const tk_plan *plan)
{
    return tokens_before(plan, plan->n_micro_batches);
}

bool tk_plan_resize(tk_plan *plan, int n_tokens, int max_rows)
{
    const int64_t total = tk_plan_tokens(plan);
    int64_t through = 0;
    for (int i = 0, begin = 0; i < plan->n_micro_batches; begin += plan->sizes[i++]) {
        through += plan->sizes[i];
        plan->sizes[i] = TK_MAX((int)(through * n_tokens / total) - begin, 1);
    }
    return tk_plan_tokens(plan) == n_tokens && tk_plan_workspace_rows(plan) <= max_rows;
}

/* The micro-batches that succeed one another form a track, which is as wide as its largest. */
static int rows_of_tracks(const tk_plan *plan, int n_tracks)
{
    int rows = 0;
    for (int track = 0; track < n_tracks; track++) {
        int widest = 0;
        for (int i = track; i < plan->n_micro_batches; i += plan->in_flight) widest = TK_MAX(widest, plan->sizes[i]);
        rows += widest;
    }
    return rows;
}

int tk_plan_first_row(const tk_plan *plan, int micro_batch)
{
    return rows_of_tracks(plan, micro_batch % plan->in_flight);
}

int tk_plan_workspace_rows(const tk_plan *plan)
{
    return rows_of_tracks(plan, plan->in_flight);
}

tk_micro_batch tk_plan_micro_batch(const tk_plan *plan, tk_pass_shape shape, int micro_batch, tk_span *span)
{
    const int before = tokens_before(plan, micro_batch), size = plan->sizes[micro_batch];
    const int wanted = shape.n_outputs - (shape.n_tokens - before - size);
    *span = (tk_span){.depth = shape.depth + before,
                      .mean_keys = shape.mean_keys,
                      .length = size,
                      .n_outputs = TK_MAX(TK_MIN(wanted, size), 0)};
    if (shape.rows_in_output)
        *span = (tk_span){.length = size, .n_outputs = size / shape.rows_in_output, .mask = TK_MASK_BOTH_WAYS};
    return (tk_micro_batch){.spans = span, .n_spans = 1, .n_rows = size, .n_outputs = span->n_outputs};
}
