#include "plan/cost/roofline.h"

#include <math.h>

const char *tk_limit_name(tk_limit limit)
{
    static const char *const names[TK_LIMIT_COUNT] = {"compute", "bandwidth", "shared memory"};
    return names[limit];
}

static bool can_use(const tk_costs *costs, unsigned devices, int device, const tk_op *op)
{
    return devices >> device & 1 && tk_device_takes(costs, device, op);
}

static double compute_seconds(const tk_costs *costs, const tk_device_profile *device, const tk_work *work)
{
    const tk_op *op = &costs->model->ops[work->op];
    const tk_amount amount = tk_work_amount(costs, work);
    if (tk_op_multiplies(op)) return amount.multiply_adds * 1e-9 / device->rates[costs->types[op->matrix]].gmac_per_s;
    return 1e-9 * (amount.multiply_adds / device->attention_gmac_per_s + amount.values / device->row_gvalues_per_s);
}

tk_roof tk_roofline(const tk_costs *costs, unsigned devices, const tk_work *work)
{
    const tk_profile *profile = costs->profile;
    tk_roof roof = {0};
    double per_s = 0, computing_per_s = 0, fewest_bytes = INFINITY;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!can_use(costs, devices, d, &costs->model->ops[work->op])) continue;
        const double bytes = tk_work_cost(costs, d, work).bytes;
        const double compute_s = compute_seconds(costs, &profile->devices[d], work);
        roof.alone_s[d] = fmax(compute_s, bytes * 1e-9 / profile->devices[d].gb_per_s);
        per_s += 1 / roof.alone_s[d];
        if (roof.alone_s[d] == compute_s) computing_per_s += 1 / compute_s;
        fewest_bytes = fmin(fewest_bytes, bytes);
    }
    const double shared_s = profile->shared_gb_per_s ? fewest_bytes * 1e-9 / profile->shared_gb_per_s : 0;
    roof.seconds = fmax(1 / per_s, shared_s);
    roof.limit = shared_s > 1 / per_s           ? TK_LIMIT_SHARED_MEMORY
                 : 2 * computing_per_s >= per_s ? TK_LIMIT_COMPUTE
                                                : TK_LIMIT_BANDWIDTH;
    return roof;
}

/* Gives each operation to the device on which it is cheapest at these prices for a second, and adds up their loads. */
static void load_at(const tk_costs *costs, unsigned devices, const tk_micro_batch *pass,
                    const double prices[TK_MAX_DEVICES], double loads_s[TK_MAX_DEVICES])
{
    for (int op = 0; op < costs->model->n_ops; op++) {
        const tk_work work = tk_whole_work(costs->model, pass, op);
        double least = INFINITY, own_s = 0, host_s = 0;
        int cheapest = 0;
        for (int d = 0; work.m.end && d < costs->profile->n_devices; d++) {
            if (!can_use(costs, devices, d, &costs->model->ops[op])) continue;
            const double seconds = tk_work_cost(costs, d, &work).seconds;
            const double converting_s = tk_conversion_seconds(costs, d, &work);
            if (prices[d] * seconds + prices[0] * converting_s >= least) continue;
            least = prices[d] * seconds + prices[0] * converting_s;
            cheapest = d;
            own_s = seconds;
            host_s = converting_s;
        }
        loads_s[cheapest] += own_s;
        loads_s[0] += host_s;
    }
}

static double shared_memory_seconds(const tk_costs *costs, unsigned devices, const tk_micro_batch *pass)
{
    double bytes = 0;
    for (int op = 0; costs->profile->shared_gb_per_s && op < costs->model->n_ops; op++) {
        const tk_work work = tk_whole_work(costs->model, pass, op);
        double fewest = INFINITY;
        for (int d = 0; work.m.end && d < costs->profile->n_devices; d++)
            if (can_use(costs, devices, d, &costs->model->ops[op]))
                fewest = fmin(fewest, tk_work_cost(costs, d, &work).bytes);
        if (isfinite(fewest)) bytes += fewest;
    }
    return bytes ? bytes * 1e-9 / costs->profile->shared_gb_per_s : 0;
}

/* The best deal is a linear program. By its dual, the cheapest loads, weighed by any prices that sum to 1, bound it
 * from below, and the best prices reach it. So the result is a true bound however far the search for prices gets. */
static double best_deal_seconds(const tk_costs *costs, unsigned devices, const tk_micro_batch *pass)
{
    enum { STEPS = 400 };
    const int n = costs->profile->n_devices;
    double prices[TK_MAX_DEVICES] = {0}, bound_s = shared_memory_seconds(costs, devices, pass), step = 1;
    for (int d = 0; d < n; d++) prices[d] = (devices | 1) >> d & 1;
    for (int i = 0; i < STEPS; i++) {
        double loads_s[TK_MAX_DEVICES] = {0}, total = 0, weighed_s = 0, most_s = 0;
        load_at(costs, devices, pass, prices, loads_s);
        for (int d = 0; d < n; d++) {
            total += prices[d];
            weighed_s += prices[d] * loads_s[d];
            most_s = fmax(most_s, loads_s[d]);
        }
        bound_s = fmax(bound_s, weighed_s / total);
        for (int d = 0; d < n; d++) prices[d] *= exp(step * loads_s[d] / most_s) / total;
        step *= 0.98;
    }
    return bound_s;
}

/* A plan can avoid these by giving a device whole steps of rows and outputs. */
static tk_profile without_rounding(const tk_profile *profile)
{
    tk_profile smooth = *profile;
    for (tk_device_profile *d = smooth.devices; d < smooth.devices + smooth.n_devices; d++) {
        d->m_step = 1;
        d->job_rows = d->tile_rows = d->tile_outputs = d->segment_k = d->k_padding = d->n_padding = 0;
    }
    return smooth;
}

double tk_always_busy_seconds(const tk_costs *costs, unsigned devices, const tk_micro_batch *pass)
{
    const tk_profile smooth = without_rounding(costs->profile);
    return best_deal_seconds(&(tk_costs){&smooth, costs->model, costs->types, costs->declined}, devices, pass);
}
