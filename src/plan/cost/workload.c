#include "plan/cost/workload.h"

#include <math.h>

/* A plan can avoid these by giving a device whole steps of rows and outputs, if the pass has a whole step of rows. */
static tk_profile without_rounding(const tk_profile *profile, int rows)
{
    tk_profile smooth = *profile;
    for (tk_device_profile *d = smooth.devices; d < smooth.devices + smooth.n_devices; d++) {
        if (rows >= d->m_step) d->m_step = 1;
        d->job_rows = d->tile_rows = d->tile_outputs = d->segment_k = d->k_padding = d->n_padding = 0;
    }
    return smooth;
}

static bool costs_the_same(const tk_priced_op *a, const tk_priced_op *b)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (a->seconds[d] != b->seconds[d] || a->converting_s[d] != b->converting_s[d] || a->bytes[d] != b->bytes[d])
            return false;
    return a->multiplies == b->multiplies && a->by_expert == b->by_expert && a->is_for_outputs == b->is_for_outputs;
}

/* In the smallest of the devices' forms. */
static double reread_bytes(const tk_costs *costs, const tk_op *op)
{
    if (op->kind != TK_OP_MATMUL || op->outputs_only) return 0;
    const tk_matrix *matrix = &costs->model->matrices[op->matrix];
    double row_bytes = (double)tk_type_row_bytes(costs->types[op->matrix], (size_t)matrix->k);
    for (const tk_device_profile *d = costs->profile->devices; d < costs->profile->devices + costs->profile->n_devices;
         d++) {
        if (d->joins_matmuls) return 0;
        if (d->weight_bits) row_bytes = TK_MIN(row_bytes, matrix->k * d->weight_bits / 8);
    }
    return row_bytes * matrix->n;
}

void tk_workload_measure(const tk_costs *costs, const tk_micro_batch *pass, tk_workload *out)
{
    const tk_profile profile = without_rounding(costs->profile, pass->n_rows);
    const tk_costs smooth = {&profile, costs->model, costs->types, costs->declined};
    out->profile = costs->profile;
    out->n_ops = 0;
    out->reread_bytes = 0;
    out->indivisible = 0;
    for (int d = 0; d < profile.n_devices; d++)
        out->indivisible |= (unsigned)(profile.devices[d].fixed_shapes && profile.devices[d].m_step > 1) << d;
    for (int op = 0; op < costs->model->n_ops; op++) {
        const tk_work work = tk_whole_work(costs->model, pass, op);
        if (!work.m.end) continue;
        tk_priced_op priced = {.multiplies = tk_op_multiplies(&costs->model->ops[op]),
                               .by_expert = work.by_expert,
                               .is_for_outputs = costs->model->ops[op].outputs_only};
        out->reread_bytes += reread_bytes(costs, &costs->model->ops[op]);
        for (int d = 0; d < TK_MAX_DEVICES; d++) {
            const bool takes = d < profile.n_devices && tk_device_takes(costs, d, &costs->model->ops[op]);
            const tk_cost cost = takes ? tk_work_cost(&smooth, d, &work) : (tk_cost){INFINITY, INFINITY};
            priced.seconds[d] = cost.seconds;
            priced.bytes[d] = cost.bytes;
            priced.converting_s[d] = takes ? tk_conversion_seconds(&smooth, d, &work) : 0;
        }
        int i = 0;
        while (i < out->n_ops && !costs_the_same(&out->ops[i], &priced)) i++;
        if (i == TK_WORKLOAD_PRICES) continue;
        if (i == out->n_ops) out->ops[out->n_ops++] = priced;
        out->ops[i].count++;
    }
}

/* Device 0 has what a home device declines, even when it is not in use. */
static unsigned takers(const tk_workload *workload, const tk_priced_op *op, unsigned devices)
{
    unsigned able = 0;
    for (int d = 0; d < workload->profile->n_devices; d++) {
        if (!(devices >> d & 1)) continue;
        able |= isfinite(op->seconds[d]) ? 1U << d : !workload->profile->devices[d].matmul_only;
    }
    return able ? able : 1;
}

/* Gives each operation to the device on which it is cheapest at these prices for a second, and adds up their loads. */
static void load_at(const tk_workload *workload, unsigned devices, const double prices[TK_MAX_DEVICES],
                    double loads_s[TK_MAX_DEVICES])
{
    const int little = tk_profile_converter(workload->profile);
    const double slowdown = workload->profile->devices[little].convert_slowdown;
    const int converter = little && prices[little] * slowdown < prices[0] ? little : 0;
    const double factor = converter ? slowdown : 1;
    for (const tk_priced_op *op = workload->ops; op < workload->ops + workload->n_ops; op++) {
        const unsigned able = takers(workload, op, devices);
        double least = INFINITY;
        int cheapest = __builtin_ctz(able);
        for (int d = 0; d < TK_MAX_DEVICES; d++) {
            if (!(able >> d & 1)) continue;
            const double price = prices[d] * op->seconds[d] + prices[converter] * factor * op->converting_s[d];
            if (price < least) cheapest = d;
            least = TK_MIN(least, price);
        }
        loads_s[cheapest] += op->count * op->seconds[cheapest];
        loads_s[converter] += op->count * factor * op->converting_s[cheapest];
    }
}

/* A first price for a second of a device: its speed at the matmuls that it takes, beside device 0's. */
static double relative_speed(const tk_workload *workload, int device)
{
    const tk_device_profile *profile = &workload->profile->devices[device];
    double own_s = 0, first_s = 0;
    for (const tk_priced_op *op = workload->ops; op < workload->ops + workload->n_ops; op++) {
        if (!op->multiplies || !isfinite(op->seconds[device] + op->seconds[0])) continue;
        own_s += op->count * op->seconds[device];
        first_s += op->count * op->seconds[0];
    }
    return own_s ? first_s / own_s : profile->converts_only ? 1 / profile->convert_slowdown : 1;
}

/* The best deal is a linear program. By its dual, the cheapest loads, weighed by any prices that sum to 1, bound it
 * from below, and the best prices reach it. So the result is a true bound however far the search for prices gets. */
double tk_workload_busy_seconds(const tk_workload *workload, unsigned devices, int steps)
{
    const int n = workload->profile->n_devices;
    const unsigned priced = devices | 1 | 1U << tk_profile_converter(workload->profile);
    double prices[TK_MAX_DEVICES] = {0}, bound_s = 0, step = 1;
    for (int d = 0; d < n; d++) prices[d] = priced >> d & 1 ? relative_speed(workload, d) : 0;
    for (int i = 0; i < steps; i++) {
        double loads_s[TK_MAX_DEVICES] = {0}, total = 0, weighed_s = 0, most_s = 0;
        load_at(workload, devices, prices, loads_s);
        for (int d = 0; d < n; d++) {
            total += prices[d];
            weighed_s += prices[d] * loads_s[d];
            most_s = fmax(most_s, loads_s[d]);
        }
        bound_s = fmax(bound_s, weighed_s / total);
        for (int d = 0; d < n; d++) prices[d] *= exp(step * loads_s[d] / most_s) / total;
        step *= 1 - 8.0 / (steps + 24);
    }
    return bound_s;
}

/* The devices in `whole` take all of it or none. Those in `floored` pay for a submission. */
static double together_s(const tk_workload *workload, const tk_priced_op *op, unsigned devices, unsigned whole,
                         unsigned floored)
{
    const unsigned able = takers(workload, op, devices);
    double speed = 0, alone_s = INFINITY;
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        const double seconds = op->seconds[d] + (floored >> d & 1) * workload->profile->devices[d].submit_us * 1e-6;
        if ((able & whole) >> d & 1) alone_s = TK_MIN(alone_s, seconds);
        if ((able & ~whole) >> d & 1) speed += 1 / seconds;
    }
    return speed ? TK_MIN(1 / speed, alone_s) : alone_s;
}

double tk_workload_serial_seconds(const tk_workload *workload, unsigned devices, int home, double kept)
{
    int keeper = 0;
    while (keeper < TK_MAX_DEVICES && !(devices >> keeper & 1 && workload->profile->devices[keeper].matmul_only))
        keeper++;
    double seconds = 0;
    for (const tk_priced_op *op = workload->ops; op < workload->ops + workload->n_ops; op++) {
        const bool is_kept = keeper < TK_MAX_DEVICES && !op->is_for_outputs && isfinite(op->seconds[keeper]);
        const double least_s = together_s(workload, op, op->multiplies ? devices : 1U << home, 0, 0);
        seconds += op->count * fmax(least_s, is_kept ? kept * op->seconds[keeper] : 0);
    }
    return seconds;
}

double tk_workload_memory_seconds(const tk_workload *workload, unsigned devices, bool in_several)
{
    double bytes = in_several ? workload->reread_bytes : 0;
    for (const tk_priced_op *op = workload->ops; op < workload->ops + workload->n_ops; op++) {
        const unsigned able = takers(workload, op, devices);
        double fewest = INFINITY;
        for (int d = 0; d < TK_MAX_DEVICES; d++)
            if (able >> d & 1) fewest = fmin(fewest, op->bytes[d]);
        bytes += op->count * fewest;
    }
    return workload->profile->shared_gb_per_s ? bytes * 1e-9 / workload->profile->shared_gb_per_s : 0;
}

double tk_workload_saving(const tk_workload *workload, unsigned devices, int device, unsigned floored)
{
    double with_s = 0, without_s = 0;
    for (const tk_priced_op *op = workload->ops; op < workload->ops + workload->n_ops; op++) {
        const unsigned whole = op->by_expert ? 0 : workload->indivisible;
        with_s += op->count * together_s(workload, op, devices, whole, floored);
        without_s += op->count * together_s(workload, op, devices & ~(1U << device), whole, floored);
    }
    return 1 - with_s / without_s;
}
