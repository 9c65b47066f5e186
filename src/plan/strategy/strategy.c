#include "plan/strategy/strategy.h"

#include <math.h>
#include <stdio.h>

#include "plan/strategy/balance.h"

/* An accelerator waits for its host at most about this share of its time on a layer. */
#define SLICES_PER_LAYER 48

/* The first of these that takes the operation. */
static int taker(const tk_planner *planner, int op, int device, int home)
{
    const tk_op *wanted = &planner->costs.model->ops[op];
    return tk_device_takes(&planner->costs, device, wanted) ? device
           : tk_device_takes(&planner->costs, home, wanted) ? home
                                                            : 0;
}

/* Cuts the pass into the user's sizes, or else into `size`. */
static void cut_evenly(const tk_planner *planner, tk_pass_shape shape, int size, tk_plan *plan)
{
    plan->n_micro_batches = 0;
    for (int left = shape.n_tokens; left > 0 && plan->n_micro_batches < TK_PLAN_MICRO_BATCHES;) {
        const int index = plan->n_micro_batches++;
        const int wanted = planner->n_sizes ? planner->sizes[TK_MIN(index, planner->n_sizes - 1)] : size;
        plan->sizes[index] = TK_MIN(TK_MIN(wanted, planner->max_rows), left);
        left -= plan->sizes[index];
    }
}

static void place_on_device(const tk_planner *planner, tk_plan *plan, int micro_batch, int device)
{
    const int home = planner->costs.profile->devices[device].matmul_only ? tk_planner_home(planner) : device;
    for (int op = 0; op < plan->n_ops; op++)
        *tk_plan_placement(plan, micro_batch, op) = tk_place_on(taker(planner, op, device, home));
}

/* Layers repeat, so a matmul is placed like the last one of its name if that had the same type, shape and rows. */
typedef struct {
    struct {
        const tk_op *op;
        int rows;
        tk_placement placement;
    } entries[32];
    int count;
} memo;

static tk_placement place_matmul(const tk_planner *planner, tk_matmul_site site, tk_placement_options options,
                                 memo *seen)
{
    const tk_costs *costs = &planner->costs;
    const tk_op *op = &costs->model->ops[site.op];
    const tk_matrix *matrix = &costs->model->matrices[op->matrix];
    for (int i = 0; i < TK_MIN(seen->count, (int)TK_COUNT(seen->entries)); i++) {
        const tk_op *other = seen->entries[i].op;
        const tk_matrix *its = &costs->model->matrices[other->matrix];
        if (seen->entries[i].rows == site.rows && other->out == op->out && other->in == op->in && its->k == matrix->k &&
            its->n == matrix->n && costs->types[other->matrix] == costs->types[op->matrix] &&
            (!costs->declined || costs->declined[other - costs->model->ops] == costs->declined[site.op]))
            return seen->entries[i].placement;
    }
    options.devices |= 1U << taker(planner, site.op, site.home, site.home);
    const size_t slot = (size_t)seen->count++ % TK_COUNT(seen->entries);
    seen->entries[slot].op = op;
    seen->entries[slot].rows = site.rows;
    return seen->entries[slot].placement = tk_placement_best(costs, site, options);
}

static void place_each_matmul(const tk_planner *planner, tk_pass_shape shape, tk_plan *plan, int micro_batch,
                              tk_placement_options options, memo *seen)
{
    const tk_model *model = planner->costs.model;
    const int home = tk_planner_home(planner);
    tk_span span;
    const tk_micro_batch batch = tk_plan_micro_batch(plan, shape, micro_batch, &span);
    for (int op = 0; op < plan->n_ops; op++) {
        const tk_matmul_site site = {op, TK_MAX(tk_rows_for(&batch, &model->ops[op]), 1), home};
        *tk_plan_placement(plan, micro_batch, op) = tk_op_multiplies(&model->ops[op])
                                                        ? place_matmul(planner, site, options, seen)
                                                        : tk_place_on(taker(planner, op, home, home));
    }
}

static tk_placement_options any_split(const tk_planner *planner)
{
    return (tk_placement_options){planner->devices, (1U << TK_DIM_COUNT) - 1, -1};
}

static tk_status plan_serial(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape, tk_plan *plan,
                             tk_error *err)
{
    const char *device = planner->costs.profile->devices[strategy->device].name;
    const bool whole = strategy->kind == TK_STRATEGY_ONLY;
    cut_evenly(planner, shape, whole ? TK_SERIAL_MICRO_BATCH : planner->max_rows, plan);
    TK_TRY(tk_plan_reserve(plan, err));
    tk_placement_options options = any_split(planner);
    if (strategy->kind == TK_STRATEGY_NPU_FIRST)
        options = (tk_placement_options){planner->devices, 1U << TK_DIM_N, strategy->device};
    if (strategy->kind == TK_STRATEGY_UNSPLIT) options.dims = 0;
    memo seen = {0};
    for (int i = 0; i < plan->n_micro_batches; i++) {
        if (whole)
            place_on_device(planner, plan, i, strategy->device);
        else
            place_each_matmul(planner, shape, plan, i, options, &seen);
    }
    plan->gate_rows = strategy->gate_rows;
    if (strategy->gate_rows)
        snprintf(plan->name, sizeof plan->name, "gate:%d", strategy->gate_rows);
    else
        snprintf(plan->name, sizeof plan->name,
                 whole                                   ? "only:%s"
                 : strategy->kind == TK_STRATEGY_SPLIT   ? "split"
                 : strategy->kind == TK_STRATEGY_UNSPLIT ? "whole matmuls"
                                                         : "%s-first",
                 device);
    return TK_OK;
}

/* The few rows that want logits come when the other micro-batches are done, so they are placed as if alone. */
static void place_outputs(const tk_planner *planner, tk_pass_shape shape, tk_plan *plan, int micro_batch, memo *seen)
{
    const tk_model *model = planner->costs.model;
    tk_span span;
    const tk_micro_batch batch = tk_plan_micro_batch(plan, shape, micro_batch, &span);
    if (batch.n_outputs == batch.n_rows) return;
    const int home = tk_planner_home(planner);
    for (int op = plan->n_ops - 1; model->ops[op].outputs_only; op--)
        *tk_plan_placement(plan, micro_batch, op) =
            tk_op_multiplies(&model->ops[op])
                ? place_matmul(planner, (tk_matmul_site){op, TK_MAX(batch.n_outputs, 1), home}, any_split(planner),
                               seen)
                : tk_place_on(taker(planner, op, home, home));
}

static void finish_overlap(const tk_planner *planner, tk_pass_shape shape, tk_plan *plan)
{
    while (tk_plan_workspace_rows(plan) > planner->max_rows) plan->in_flight--;
    memo seen = {0};
    for (int i = 0; i < plan->n_micro_batches; i++) place_outputs(planner, shape, plan, i, &seen);
    const int accelerator = tk_planner_accelerator(planner);
    if (accelerator < 0) return;
    const int rows = TK_MIN(tk_plan_workspace_rows(plan), shape.n_tokens);
    plan->slice_s =
        tk_layer_load(planner, rows, shape.depth, shape.mean_keys).matmuls_s[accelerator] / SLICES_PER_LAYER;
    plan->queues_npu = true;
}

/* Along M, each device reads all the weights; along N, all the input. The one that ends sooner is taken, with the
 * shares at which it is cut, so that a graph built by a profile with finer steps cuts it there too. */
static tk_placement shared_placement(const tk_planner *planner, const tk_micro_batch *batch, int op,
                                     const double shares[TK_MAX_DEVICES])
{
    const tk_costs *costs = &planner->costs;
    const int home = tk_planner_home(planner);
    if (!tk_op_multiplies(&costs->model->ops[op])) return tk_place_on(taker(planner, op, home, home));
    tk_placement placement = {0}, best = {0};
    for (int d = 0; d < costs->profile->n_devices; d++)
        placement.shares[taker(planner, op, d, home)] += (float)shares[d];
    double least_s = INFINITY;
    for (placement.dim = TK_DIM_M; placement.dim <= TK_DIM_N; placement.dim++) {
        const tk_work whole = tk_whole_work(costs->model, batch, op);
        tk_part parts[TK_MAX_DEVICES];
        tk_placement exact = {.dim = tk_placement_dim(costs, &placement, &costs->model->ops[op])};
        double seconds = 0;
        for (int i = tk_placement_parts(costs, &placement, &whole, parts) - 1; i >= 0; i--) {
            seconds = fmax(seconds, tk_work_cost(costs, parts[i].device, &parts[i].work).seconds);
            exact.shares[parts[i].device] =
                (float)(tk_work_multiply_adds(&parts[i].work) / tk_work_multiply_adds(&whole));
        }
        if (seconds < least_s) best = exact;
        least_s = fmin(least_s, seconds);
    }
    return best;
}

static int waves_for(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape)
{
    return TK_CEIL_DIV(shape.n_tokens, TK_MIN(strategy->rows, planner->max_rows));
}

/* Every wave is cut alike, at multiples of the accelerator's step where they are large enough, as it pads the rest. */
static void cut_tapered(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape, tk_plan *plan)
{
    const int count = strategy->in_flight, accelerator = tk_planner_accelerator(planner);
    const int rows = TK_CEIL_DIV(shape.n_tokens, waves_for(planner, strategy, shape));
    int step = accelerator < 0 || strategy->equal ? 1 : planner->costs.profile->devices[accelerator].m_step;
    while (step > 1 && step * count > rows) step /= 2;
    plan->n_micro_batches = 0;
    for (int left = shape.n_tokens, begin = 0, i = 0; left > 0 && plan->n_micro_batches < TK_PLAN_MICRO_BATCHES;
         i = (i + 1) % count) {
        const double through = (i + 1.0) / count;
        const double share = through + strategy->taper * through * (1 - through) * count / TK_MAX(count - 1, 1);
        if (i == 0) begin = 0;
        const int end = i == count - 1 ? rows : TK_MIN((int)lround(share * rows / step) * step, rows);
        if (end <= begin) continue;
        left -= plan->sizes[plan->n_micro_batches++] = TK_MIN(end - begin, left);
        begin = end;
    }
}

static tk_status plan_shared(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape, tk_plan *plan,
                             tk_error *err)
{
    plan->in_flight = strategy->in_flight;
    if (planner->n_sizes)
        cut_evenly(planner, shape, 0, plan);
    else
        cut_tapered(planner, strategy, shape, plan);
    TK_TRY(tk_plan_reserve(plan, err));
    double shares[TK_MAX_DEVICES], elapsed_s = 0;
    for (int i = 0; i < plan->n_micro_batches; i++) {
        tk_span span;
        tk_micro_batch batch = tk_plan_micro_batch(plan, shape, i, &span);
        batch.n_outputs = batch.n_rows;
        /* The micro-batches in flight together are balanced as one, at their mean depth. */
        if (i % strategy->in_flight == 0) {
            const int together = TK_MIN(strategy->in_flight, plan->n_micro_batches - i);
            int rows = 0;
            for (int j = 0; j < together; j++) rows += plan->sizes[i + j];
            const tk_load load =
                tk_layer_load(planner, rows / together, span.depth + (rows - rows / together) / 2, span.mean_keys);
            tk_balance_splits(planner, tk_paced_load(planner, load, together, &elapsed_s), strategy->bias, shares);
        }
        for (int op = 0; op < plan->n_ops; op++)
            *tk_plan_placement(plan, i, op) = shared_placement(planner, &batch, op, shares);
    }
    snprintf(plan->name, sizeof plan->name, "overlap of %d, split matmuls", strategy->in_flight);
    return TK_OK;
}

enum { FEWEST_ROWS_TO_POOL = 256 }; /* fewer would read the weights too often */

bool tk_strategy_pools(const tk_planner *planner, int rows)
{
    return TK_MIN(rows, planner->max_rows) >= FEWEST_ROWS_TO_POOL &&
           tk_devices_are_alike(planner->costs.profile, planner->devices);
}

/* An accelerator's tracks come first: the other devices' can then lag without holding it up. */
static int list_tracks(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape,
                       int tracks[2 * TK_MAX_IN_FLIGHT])
{
    double shares[TK_MAX_DEVICES];
    const int rows = TK_CEIL_DIV(shape.n_tokens, waves_for(planner, strategy, shape)),
              accelerator = tk_planner_accelerator(planner);
    tk_balance_tracks(planner, tk_layer_load(planner, rows, shape.depth, shape.mean_keys), strategy->bias, shares);
    int n_tracks = 0;
    for (int i = 0; accelerator >= 0 && shares[accelerator] > 0 && i < strategy->in_flight; i++)
        tracks[n_tracks++] = accelerator;
    /* A second track each lets devices that are alike even out their work as they go. */
    const bool pools = tk_strategy_pools(planner, rows);
    for (int round = 0; round < 1 + pools; round++)
        for (int d = 0; d < planner->costs.profile->n_devices; d++)
            if (d != accelerator && shares[d] > 0) tracks[n_tracks++] = d;
    return n_tracks;
}

/* A wave is one micro-batch in each track. A track whose device has no time to spare gets a single token. */
static void cut_into_waves(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape,
                           const int *tracks, tk_plan *plan)
{
    const int n_tracks = plan->in_flight, n_waves = waves_for(planner, strategy, shape),
              accelerator = tk_planner_accelerator(planner);
    double elapsed_s = 0;
    plan->n_micro_batches = 0;
    for (int wave = 0, done = 0; wave < n_waves && plan->n_micro_batches + n_tracks <= TK_PLAN_MICRO_BATCHES; wave++) {
        const int rows = (shape.n_tokens - done) / (n_waves - wave);
        double shares[TK_MAX_DEVICES], share = 0, total = 0;
        /* Floors and reconfiguring count once for each micro-batch, so the load is that of one. */
        const int each = TK_CEIL_DIV(rows, n_tracks);
        const tk_load load = tk_layer_load(planner, each, shape.depth + done + (rows - each) / 2, shape.mean_keys);
        tk_balance_tracks(planner, tk_paced_load(planner, load, n_tracks, &elapsed_s), strategy->bias, shares);
        if (accelerator >= 0) shares[accelerator] /= strategy->in_flight;
        for (int track = 0; track < n_tracks; track++) total += shares[tracks[track]];
        for (int track = 0, begin = 0; track < n_tracks && begin < rows; track++) {
            share += total > 0 ? shares[tracks[track]] / total : 1.0 / n_tracks;
            const int step = planner->costs.profile->devices[tracks[track]].m_step;
            const int end =
                track == n_tracks - 1
                    ? rows
                    : TK_MAX(TK_MIN((int)lround(share * rows / step) * step, rows - (n_tracks - 1 - track)), begin + 1);
            plan->sizes[plan->n_micro_batches++] = end - begin;
            begin = end;
        }
        done += rows;
    }
}

static tk_status plan_tracks(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape, tk_plan *plan,
                             tk_error *err)
{
    int tracks[2 * TK_MAX_IN_FLIGHT];
    const int n_tracks = plan->in_flight = list_tracks(planner, strategy, shape, tracks);
    if (strategy->equal || planner->n_sizes)
        cut_evenly(planner, shape, TK_CEIL_DIV(shape.n_tokens, waves_for(planner, strategy, shape) * n_tracks), plan);
    else
        cut_into_waves(planner, strategy, shape, tracks, plan);
    /* Tracks change their widths from wave to wave, and each needs room for its widest. */
    if (!strategy->equal && !planner->n_sizes && tk_plan_workspace_rows(plan) > planner->max_rows) {
        tk_strategy narrower = *strategy;
        narrower.rows = TK_MAX(TK_MIN(strategy->rows, planner->max_rows) * 3 / 4, 1);
        cut_into_waves(planner, &narrower, shape, tracks, plan);
    }
    TK_TRY(tk_plan_reserve(plan, err));
    for (int i = 0; i < plan->n_micro_batches; i++) place_on_device(planner, plan, i, tracks[i % n_tracks]);
    snprintf(plan->name, sizeof plan->name, "overlap of %d, a device each", n_tracks);
    return TK_OK;
}

static int accelerators_step(const tk_planner *planner)
{
    const int accelerator = tk_planner_accelerator(planner);
    return accelerator < 0 ? 1 : planner->costs.profile->devices[accelerator].m_step;
}

/* Within one step of rows, each micro-batch would cost an accelerator as much as the whole pass. */
bool tk_can_overlap(const tk_planner *planner, tk_pass_shape shape)
{
    return shape.n_tokens >= TK_FEWEST_ROWS_TO_OVERLAP && shape.n_tokens > accelerators_step(planner);
}

tk_strategy tk_even_overlap(const tk_planner *planner, tk_pass_shape shape)
{
    enum { FEWEST_ROWS_IN_FOUR = 64 }; /* in each; smaller micro-batches spend too long on reading weights */
    const int rows = TK_MIN(shape.n_tokens, planner->max_rows);
    const bool are_alike = tk_devices_are_alike(planner->costs.profile, planner->devices);
    const bool has_four =
        !are_alike && rows >= TK_MAX_IN_FLIGHT * TK_MAX(accelerators_step(planner), FEWEST_ROWS_IN_FOUR);
    return (tk_strategy){are_alike ? TK_STRATEGY_TRACKS : TK_STRATEGY_SHARED,
                         .in_flight = has_four ? TK_MAX_IN_FLIGHT : 2,
                         .rows = planner->max_rows,
                         .bias = 1,
                         .stagger = are_alike ? 0 : TK_USUAL_STAGGER,
                         .equal = true};
}

tk_status tk_strategy_plan(const tk_planner *planner, const tk_strategy *strategy, tk_pass_shape shape, tk_plan *plan,
                           tk_error *err)
{
    *plan = (tk_plan){.in_flight = 1,
                      .n_ops = planner->costs.model->n_ops,
                      .placements = plan->placements,
                      .capacity = plan->capacity};
    if (strategy->kind != TK_STRATEGY_SHARED && strategy->kind != TK_STRATEGY_TRACKS)
        return plan_serial(planner, strategy, shape, plan, err);
    /* The devices are balanced without the conversions that another takes on. */
    const int converter = tk_planner_converter(planner);
    plan->offload = converter ? strategy->offload : TK_OFFLOAD_NONE;
    tk_profile relieved = *planner->costs.profile;
    for (tk_device_profile *device = relieved.devices; device < relieved.devices + relieved.n_devices; device++) {
        if (plan->offload & TK_OFFLOAD_INPUTS) device->convert_in_ns = 0;
        if (plan->offload & TK_OFFLOAD_OUTPUTS) device->convert_out_ns = 0;
    }
    tk_planner working = *planner;
    working.costs.profile = &relieved;
    TK_TRY((strategy->kind == TK_STRATEGY_SHARED ? plan_shared : plan_tracks)(&working, strategy, shape, plan, err));
    finish_overlap(&working, shape, plan);
    plan->stagger = strategy->stagger;
    static const char *const offloads[] = {NULL, "inputs converted by ", "outputs converted by ", "converted by "};
    if (plan->offload) tk_plan_describe(plan, offloads[plan->offload], relieved.devices[converter].name);
    return TK_OK;
}
