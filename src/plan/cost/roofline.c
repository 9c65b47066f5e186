#include "plan/cost/roofline.h"

#include <math.h>

#include "plan/cost/workload.h"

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

double tk_always_busy_seconds(const tk_costs *costs, unsigned devices, const tk_micro_batch *pass)
{
    enum { STEPS = 400 };
    tk_workload workload;
    tk_workload_measure(costs, pass, &workload);
    return fmax(tk_workload_busy_seconds(&workload, devices, STEPS),
                tk_workload_memory_seconds(&workload, devices, false));
}
