#include "plan/cost/matmul.h"

static double weight_bytes(const tk_costs *costs, const tk_work *work)
{
    const tk_type type = costs->types[costs->model->ops[work->op].matrix];
    return (double)tk_range_size(work->n) * (double)tk_type_row_bytes(type, (size_t)tk_range_size(work->k));
}

/* Activations count at two bytes: they are read as 8-bit codes or halves, and partly stay in cache. */
static double activation_bytes(const tk_work *work)
{
    return 2.0 * tk_range_size(work->m) * (tk_range_size(work->k) + tk_range_size(work->n));
}

tk_amount tk_matmul_amount(const tk_costs *costs, const tk_work *work, int n_matrices)
{
    return (tk_amount){.multiply_adds = tk_work_multiply_adds(work),
                       .bytes = n_matrices * weight_bytes(costs, work) + activation_bytes(work)};
}

static int pieces(int size, int most)
{
    return most ? TK_MAX(TK_CEIL_DIV(size, most), 1) : 1;
}

static int padded(int size, int multiple)
{
    return multiple ? TK_ROUND_UP(size, multiple) : size;
}

int tk_matmul_segments(const tk_device_profile *d, const tk_work *work)
{
    return pieces(tk_range_size(work->k), d->segment_k);
}

/* A device that works in jobs multiplies all the rows that were converted together, whichever of them it is asked for.
 */
static int rows_multiplied(const tk_device_profile *d, const tk_work *work)
{
    const bool takes_all = d->job_rows && work->converted.end && !work->by_expert;
    return TK_ROUND_UP(tk_range_size(takes_all ? work->converted : work->m), d->m_step);
}

tk_cost tk_matmul_cost(const tk_costs *costs, const tk_device_profile *d, const tk_work *work)
{
    const tk_matmul_rate rate = d->rates[costs->types[costs->model->ops[work->op].matrix]];
    const int rows = rows_multiplied(d, work), outputs = padded(tk_range_size(work->n), d->n_padding);
    const double m = rows, k = padded(tk_range_size(work->k), d->k_padding), n = outputs;
    const double weights = d->weight_bits ? k * n * d->weight_bits / 8 : weight_bytes(costs, work);
    /* A device that tiles the outputs has no cache: it reads 8-bit inputs for each tile, and writes 32-bit results. */
    const double activations =
        d->tile_outputs ? m * (k * pieces(outputs, d->tile_outputs) + 4 * n) : activation_bytes(work);
    const double bytes = weights * pieces(rows, d->tile_rows) + activations;
    const int later_jobs = pieces(rows, d->job_rows) * tk_matmul_segments(d, work) - 1;
    const double ns = TK_MAX((m + rate.half_rate_rows) * k * n / rate.gmac_per_s, bytes / d->gb_per_s) +
                      m * (k * d->input_ns + n * d->output_ns) + later_jobs * d->submit_us * 1e3;
    return (tk_cost){ns * 1e-9, bytes};
}
