#include "plan/cost/matmul.h"

#include <math.h>

static double weight_bytes(const tk_costs *costs, const tk_work *work)
{
    const tk_type type = costs->types[costs->model->ops[work->op].matrix];
    return (double)tk_range_size(work->n) * (double)tk_type_row_bytes(type, (size_t)tk_range_size(work->k));
}

/* Activations count at two bytes: they are read as 8-bit codes or halves, and partly stay in cache. */
tk_amount tk_matmul_amount(const tk_costs *costs, const tk_work *work, int n_matrices)
{
    const double activations = (double)tk_range_size(work->m) * (tk_range_size(work->k) + tk_range_size(work->n));
    return (tk_amount){.multiply_adds = tk_work_multiply_adds(work),
                       .bytes = n_matrices * weight_bytes(costs, work) + 2 * activations};
}

tk_cost tk_matmul_cost(const tk_costs *costs, const tk_device_profile *d, const tk_work *work)
{
    const tk_matmul_rate rate = d->rates[costs->types[costs->model->ops[work->op].matrix]];
    const int padded_rows = TK_ROUND_UP(tk_range_size(work->m), d->m_step);
    const double m = padded_rows, k = tk_range_size(work->k), n = tk_range_size(work->n);
    double bytes = tk_matmul_amount(costs, work, 1).bytes;
    if (d->weight_bits) bytes += k * n * d->weight_bits / 8 - weight_bytes(costs, work);
    const double ns = fmax((m + rate.half_rate_rows) * k * n / rate.gmac_per_s, bytes / d->gb_per_s) +
                      m * (k * d->input_ns + n * d->output_ns);
    return (tk_cost){ns * 1e-9, bytes};
}
