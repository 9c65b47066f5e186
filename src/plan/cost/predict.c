#include "plan/cost/predict.h"

#include <math.h>

#include "plan/cost/experts.h"
#include "plan/cost/matmul.h"

bool tk_device_takes(const tk_costs *costs, int device, const tk_op *op)
{
    const tk_device_profile *d = &costs->profile->devices[device];
    if (d->converts_only) return false;
    /* What lies between two expert matmuls goes with them: its rows are too wide to be worth moving. */
    const tk_op *decisive = !tk_op_multiplies(op) && op->out == TK_SLOT_EXPERT_GATE ? op - 1 : op;
    if (costs->declined && costs->declined[decisive - costs->model->ops] >> device & 1) return false;
    if (!tk_op_multiplies(op)) return !d->matmul_only;
    const tk_matrix *matrix = &costs->model->matrices[op->matrix];
    if (d->dense_only && (op->out == TK_SLOT_LOGITS || op->out == TK_SLOT_SCORES || tk_op_by_expert(op))) return false;
    if ((d->most_k && matrix->k > d->most_k) || matrix->n < d->least_n || (d->most_n && matrix->n > d->most_n))
        return false;
    return d->rates[costs->types[op->matrix]].gmac_per_s > 0 && matrix->k % d->k_step == 0 &&
           matrix->n % d->n_step == 0;
}

void tk_decline_beyond_room(const tk_costs *costs, int device, uint8_t *declined)
{
    const tk_device_profile *d = &costs->profile->devices[device];
    const tk_model *model = costs->model;
    double left_bytes = d->most_weight_gb * 1e9;
    for (int i = 0; d->most_weight_gb && i < model->n_ops; i++) {
        const tk_op *op = &model->ops[i];
        if (!tk_op_multiplies(op) || !tk_device_takes(costs, device, op)) continue;
        const tk_matrix *matrix = &model->matrices[op->matrix];
        left_bytes -= (double)tk_op_matrices(model, op) * matrix->k * matrix->n * d->weight_bits / 8;
        if (left_bytes < 0) declined[i] |= 1U << device;
    }
}

bool tk_devices_are_alike(const tk_profile *profile, unsigned devices)
{
    double least = INFINITY, most = 0;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!(devices >> d & 1)) continue;
        if (profile->devices[d].kind != TK_KIND_CPU) return false;
        least = fmin(least, profile->devices[d].rates[TK_Q4_0].gmac_per_s);
        most = fmax(most, profile->devices[d].rates[TK_Q4_0].gmac_per_s);
    }
    return devices & (devices - 1) && most < 2 * least;
}

/* The keys that the first `count` tokens of a sequence see, summed. */
static double keys_seen(double count, double window)
{
    const double growing = window ? fmin(count, window) : count;
    return growing * (growing + 1) / 2 + (count - growing) * window;
}

static tk_amount attention_amount(const tk_model *model, const tk_work *work)
{
    const tk_op *op = &model->ops[work->op];
    const tk_layer *layer = &model->layers[op->layer];
    const int window = layer->window;
    double keys = 0, keys_read = 0;
    for (int i = 0, row = 0; i < work->batch->n_spans; row += tk_span_rows(&work->batch->spans[i++], op)) {
        const tk_span *span = &work->batch->spans[i];
        const int rows = tk_span_rows(span, op), first = span->depth + span->length - rows - row;
        const int begin = first + TK_MAX(work->m.begin, row), end = first + TK_MIN(work->m.end, row + rows);
        if (begin >= end) continue;
        if (span->mean_keys) {
            keys += (double)(end - begin) * TK_MIN(span->mean_keys, window ? 2 * window : span->mean_keys);
            keys_read += end - begin;
            continue;
        }
        keys += keys_seen(end, window) - keys_seen(begin, window);
        if (span->mask == TK_MASK_BOTH_WAYS) { /* the later keys are counted likewise, from the span's end */
            const int last = span->depth + span->length;
            keys += keys_seen(last - begin, window) - keys_seen(last - end, window) - (end - begin);
        }
        keys_read += window ? TK_MIN(end, window + end - begin) : end;
    }
    return (tk_amount){.multiply_adds = 2 * keys * layer->n_heads * layer->head_dim,
                       .bytes = keys_read * layer->n_kv_heads * (double)layer->head_bytes / TK_PAGE_TOKENS};
}

/* Each token decays the matrices, reads them twice and adds to them. */
static tk_amount delta_amount(const tk_recurrent_shape *shape, const tk_work *work)
{
    const double cells = (double)shape->n_value_heads * shape->key_dim * shape->value_dim;
    return (tk_amount){.multiply_adds = 4 * cells * tk_range_size(work->m),
                       .bytes = 2 * cells * sizeof(float) * work->batch->n_spans};
}

static int input_values(const tk_op *op)
{
    return op->in_width + (tk_op_traits_of(op)->n_inputs > 1 ? op->other_width : 0);
}

tk_amount tk_work_amount(const tk_costs *costs, const tk_work *work)
{
    const tk_model *model = costs->model;
    const tk_op *op = &model->ops[work->op];
    const double rows = tk_range_size(work->m);
    if (work->kind == TK_WORK_CONVERT_IN) return (tk_amount){.values = rows * tk_range_size(work->k)};
    if (work->kind == TK_WORK_CONVERT_OUT) return (tk_amount){.values = rows * tk_range_size(work->n)};
    if (work->kind == TK_WORK_REDUCE) return (tk_amount){.values = rows * tk_range_size(work->n) * work->partial};
    switch (tk_op_traits_of(op)->pricing) {
    case TK_PRICE_AS_MATMUL:
        return tk_matmul_amount(costs, work, work->by_expert ? tk_experts_touched(model, work) : 1);
    case TK_PRICE_AS_ATTENTION: return attention_amount(model, work);
    case TK_PRICE_AS_RECURRENCE: return delta_amount(&model->recurrent, work);
    case TK_PRICE_BY_INPUTS: return (tk_amount){.values = rows * input_values(op)};
    case TK_PRICE_BY_OUTPUT: break;
    }
    return (tk_amount){.values = rows * op->out_width};
}

static double output_conversion_ns(const tk_device_profile *accelerator, const tk_work *work)
{
    return accelerator->convert_out_ns * tk_matmul_segments(accelerator, work);
}

tk_cost tk_work_cost(const tk_costs *costs, int device, const tk_work *work)
{
    const tk_device_profile *d = &costs->profile->devices[device],
                            *accelerator = &costs->profile->devices[work->accelerator];
    tk_cost cost;
    if (work->kind == TK_WORK_COMPUTE && tk_op_multiplies(&costs->model->ops[work->op])) {
        cost = work->by_expert ? tk_experts_cost(costs, device, work) : tk_matmul_cost(costs, d, work);
    } else {
        const tk_amount amount = tk_work_amount(costs, work);
        const double ns = work->kind == TK_WORK_CONVERT_IN    ? amount.values * accelerator->convert_in_ns
                          : work->kind == TK_WORK_CONVERT_OUT ? amount.values * output_conversion_ns(accelerator, work)
                          : amount.multiply_adds
                              ? fmax(amount.multiply_adds / d->attention_gmac_per_s, amount.bytes / d->gb_per_s)
                              : amount.values / d->row_gvalues_per_s;
        cost = (tk_cost){ns * (d->converts_only ? d->convert_slowdown : 1) * 1e-9, amount.bytes};
    }
    cost.seconds += d->op_us * 1e-6;
    return cost;
}

double tk_conversion_seconds(const tk_costs *costs, int device, const tk_work *work)
{
    const tk_device_profile *d = &costs->profile->devices[device];
    const tk_op *op = &costs->model->ops[work->op];
    const int inputs = work->op > 0 && tk_are_siblings(op - 1, op) ? 0 : tk_range_size(work->k);
    return tk_range_size(work->m) *
           (inputs * d->convert_in_ns + tk_range_size(work->n) * output_conversion_ns(d, work)) * 1e-9;
}

/* What its first operation reads, what its last one writes, and its keys and values. */
static double copied_values(const tk_model *model, const tk_work *work, int n_work)
{
    const tk_work *last = work + n_work - 1;
    const int outputs = last->n.end ? tk_range_size(last->n) : model->ops[last->op].out_width;
    double values =
        (double)tk_range_size(work->m) * model->ops[work->op].in_width + (double)tk_range_size(last->m) * outputs;
    for (; work <= last; work++) {
        const tk_op *op = &model->ops[work->op];
        if (tk_op_traits_of(op)->uses_kv && tk_op_traits_of(op)->writes_state)
            values += (double)tk_range_size(work->m) * input_values(op);
    }
    return values;
}

tk_cost tk_submission_cost(const tk_costs *costs, int device, const tk_work *work, int n_work, int *configuration)
{
    const tk_device_profile *d = &costs->profile->devices[device];
    tk_cost total = {d->submit_us * 1e-6, 0};
    if (d->copy_ns && n_work) total.seconds += copied_values(costs->model, work, n_work) * d->copy_ns * 1e-9;
    for (int i = 0; i < n_work;) {
        tk_work joined = work[i++];
        for (; d->joins_matmuls && i < n_work && tk_same_weights(&joined, &work[i]); i++)
            joined.m.end += tk_range_size(work[i].m);
        const tk_cost cost = tk_work_cost(costs, device, &joined);
        total.seconds += cost.seconds;
        total.bytes += cost.bytes;
        if (!tk_work_multiply_adds(&joined) || *configuration == tk_range_size(joined.k)) continue;
        *configuration = tk_range_size(joined.k);
        total.seconds += d->reconfigure_us * 1e-6;
    }
    return total;
}
