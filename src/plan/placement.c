#include "plan/placement.h"

#include <math.h>

/* A split must beat the best single device by this much: predictions are no better, and a device that adds less
 * still costs power and, if it is an accelerator, accuracy. */
#define WORTHWHILE_GAIN 1.03

int tk_placement_device(const tk_placement *placement)
{
    int device = 0;
    for (int d = 1; d < TK_MAX_DEVICES; d++)
        if (placement->shares[d] > placement->shares[device]) device = d;
    return device;
}

/* Of the cut that ends this device's part. Every step is a power of two, so the largest of its own and of those that
 * follow it is a multiple of them all. */
static int step_of(const tk_costs *costs, const tk_placement *placement, const tk_op *op, tk_dim dim, int cut_device)
{
    const int block_inputs = tk_type_describe(costs->types[op->matrix]).block_inputs;
    int step = dim == TK_DIM_M ? 1 : dim == TK_DIM_N ? TK_COLUMN_STEP : TK_MAX(block_inputs, TK_GROUP);
    for (int d = 0; d <= cut_device; d++) {
        const tk_device_profile *device = &costs->profile->devices[d];
        if (placement->shares[d] > 0)
            step = TK_MAX(step, dim == TK_DIM_M ? device->m_step : dim == TK_DIM_N ? device->n_step : device->k_step);
    }
    return step;
}

static tk_range *range_of(tk_work *work, tk_dim dim)
{
    return dim == TK_DIM_M ? &work->m : dim == TK_DIM_N ? &work->n : &work->k;
}

tk_dim tk_placement_dim(const tk_costs *costs, const tk_placement *placement, const tk_op *op)
{
    if (tk_op_by_expert(op)) return TK_DIM_M;
    bool keeps_k = op->out == TK_SLOT_LOGITS;
    for (int d = 0; d < costs->profile->n_devices; d++) {
        if (placement->shares[d] <= 0) continue;
        if (costs->profile->devices[d].fixed_shapes) return TK_DIM_M;
        keeps_k |= costs->profile->devices[d].whole_k;
    }
    return placement->dim == TK_DIM_K && keeps_k ? TK_DIM_N : placement->dim;
}

int tk_placement_parts(const tk_costs *costs, const tk_placement *placement, const tk_work *whole,
                       tk_part parts[TK_MAX_DEVICES])
{
    const tk_op *op = &costs->model->ops[whole->op];
    parts[0] = (tk_part){tk_placement_device(placement), *whole};
    if (!tk_op_multiplies(op) || placement->shares[parts[0].device] >= 1) return 1;

    const tk_dim dim = tk_placement_dim(costs, placement, op);
    const int size = range_of(&parts[0].work, dim)->end;
    int last = 0;
    while (placement->shares[last] <= 0) last++;
    /* The CPU is the first device, so going backwards leaves it the ragged end. */
    int n_parts = 0, begin = 0;
    double share = 0;
    for (int d = costs->profile->n_devices - 1; d >= last; d--) {
        if (placement->shares[d] <= 0) continue;
        share += placement->shares[d];
        const int step = whole->by_expert ? 1 : step_of(costs, placement, op, dim, d);
        const int end = d == last ? size : TK_MIN(size, (int)(share * size / step + 0.5) * step);
        if (end <= begin) continue;
        parts[n_parts] = (tk_part){d, *whole};
        *range_of(&parts[n_parts].work, dim) = (tk_range){begin, end};
        if (dim == TK_DIM_K) parts[n_parts].work.partial = n_parts;
        n_parts++;
        begin = end;
    }
    return n_parts;
}

/* The K that a device is set up for, if it ran the matmul before this one. */
static int previous_k(const tk_model *model, int op)
{
    while (op > 0)
        if (tk_op_multiplies(&model->ops[--op])) return model->matrices[model->ops[op].matrix].k;
    return 0;
}

double tk_placement_seconds(const tk_costs *costs, tk_matmul_site site, const tk_placement *placement)
{
    const tk_profile *profile = costs->profile;
    const tk_micro_batch batch = {.n_rows = site.rows, .n_outputs = site.rows};
    tk_work whole = tk_whole_work(costs->model, &batch, site.op);
    tk_part parts[TK_MAX_DEVICES];
    const int n_parts = tk_placement_parts(costs, placement, &whole, parts);
    if (n_parts == 1 && parts[0].device == site.home) return tk_work_cost(costs, site.home, &whole).seconds;

    double longest_s = 0, bytes = 0, around_s = profile->devices[site.home].submit_us * 1e-6;
    for (const tk_part *part = parts; part < parts + n_parts; part++) {
        int configuration = previous_k(costs->model, site.op);
        const tk_cost cost = tk_submission_cost(costs, part->device, &part->work, 1, &configuration);
        longest_s = fmax(longest_s, cost.seconds);
        bytes += cost.bytes;
        around_s += tk_conversion_seconds(costs, part->device, &part->work);
        /* An unusual K must be undone for the next matmul, too. */
        if (tk_range_size(part->work.k) < whole.k.end) around_s += profile->devices[part->device].reconfigure_us * 1e-6;
    }
    if (n_parts > 1) longest_s *= profile->sharing_slowdown;
    if (profile->shared_gb_per_s) longest_s = fmax(longest_s, bytes * 1e-9 / profile->shared_gb_per_s);
    whole.kind = TK_WORK_REDUCE;
    whole.partial = parts[n_parts - 1].work.partial;
    return longest_s + around_s + (whole.partial ? tk_work_cost(costs, site.home, &whole).seconds : 0);
}

typedef struct {
    tk_placement placement;
    double seconds;
} candidate;

static bool improve(const tk_costs *costs, tk_matmul_site site, const tk_placement_options *options, tk_placement trial,
                    candidate *best)
{
    if (options->primary >= 0 && trial.shares[options->primary] < 0.5F) return false;
    const double seconds = tk_placement_seconds(costs, site, &trial);
    if (seconds >= best->seconds) return false;
    *best = (candidate){trial, seconds};
    return true;
}

/* Starts from shares in proportion to speed, and moves ever smaller amounts between pairs of devices. Shares are
 * multiples of 1/256, so that they add exactly. */
static candidate best_split(const tk_costs *costs, tk_matmul_site site, const tk_placement_options *options, tk_dim dim,
                            const double speeds[TK_MAX_DEVICES], int fastest)
{
    const int n = costs->profile->n_devices;
    double total = 0;
    for (int d = 0; d < n; d++) total += speeds[d];
    tk_placement start = tk_place_on(fastest);
    start.dim = dim;
    for (int d = 0; d < n; d++) {
        const float share = (float)floor(256 * speeds[d] / total) / 256;
        const float moved = options->primary >= 0 ? fminf(share, start.shares[fastest] - 0.5F) : share;
        start.shares[fastest] -= moved;
        start.shares[d] += moved;
    }
    candidate best = {start, tk_placement_seconds(costs, site, &start)};
    for (int parts = 8; parts <= 256; parts *= 2)
        for (int pair = 0; pair < n * n; pair++) {
            const int from = pair / n, to = pair % n;
            for (bool better = from != to && speeds[to] > 0; better && best.placement.shares[from] > 0;) {
                tk_placement trial = best.placement;
                const float moved = fminf(1 / (float)parts, trial.shares[from]);
                trial.shares[from] -= moved;
                trial.shares[to] += moved;
                better = improve(costs, site, options, trial, &best);
            }
        }
    return best;
}

tk_placement tk_placement_best(const tk_costs *costs, tk_matmul_site site, tk_placement_options options)
{
    const tk_op *op = &costs->model->ops[site.op];
    if (options.primary >= 0 && !tk_device_takes(costs, options.primary, op)) options.primary = -1;
    candidate best = {.seconds = INFINITY};
    double speeds[TK_MAX_DEVICES] = {0};
    int n_able = 0;
    for (int d = 0; d < costs->profile->n_devices; d++) {
        if (!(options.devices >> d & 1) || !tk_device_takes(costs, d, op)) continue;
        const tk_placement alone = tk_place_on(d);
        speeds[d] = 1 / tk_placement_seconds(costs, site, &alone);
        improve(costs, site, &options, alone, &best);
        n_able++;
    }
    const int fastest = tk_placement_device(&best.placement);
    best.seconds /= WORTHWHILE_GAIN;
    const tk_device_profile *primary = options.primary < 0 ? NULL : &costs->profile->devices[options.primary];
    if (tk_op_by_expert(op))
        options.dims = options.dims ? 1U << TK_DIM_M : 0;
    else if (primary && primary->fixed_shapes && site.rows <= primary->m_step)
        options.dims = 0; /* a share would be rounded to all the rows, or to none */
    else if (site.rows == 1)
        options.dims &= ~(1U << TK_DIM_M);
    for (int dim = 0; n_able > 1 && dim < TK_DIM_COUNT; dim++) {
        if (!(options.dims >> dim & 1)) continue;
        candidate split = best_split(costs, site, &options, (tk_dim)dim, speeds, fastest);
        split.placement.dim = tk_placement_dim(costs, &split.placement, op);
        if (split.seconds < best.seconds) best = split;
    }
    return best.placement;
}
