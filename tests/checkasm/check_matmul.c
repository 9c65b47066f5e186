/* Matmuls. They must give the reference's very bits where it can read their inputs. Otherwise they must be as near to
 * the true product as their roundings allow, and give each row the bits that it has alone. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"
#include "checkasm.h"
#include "kernel/block.h"

/* Any bytes are valid codes. An extreme block has every code and integer scale at one end of its range. */
static void random_block(check *c, tk_type type, uint8_t *block)
{
    static const uint8_t ends[] = {0xff, 0x00, 0x7f, 0x80};
    const uint8_t end = ends[tk_random_int(&c->random, 0, 3)];
    for (int i = 0; i < tk_type_describe(type).block_bytes; i++)
        block[i] = c->extreme ? end : (uint8_t)tk_random_next(&c->random);

    const tk_block_layout layout = tk_layout_of(type);
    for (int i = 0; i < 1 + layout.has_minimum; i++) {
        const float value = ldexpf((float)tk_random_unit(&c->random) - 0.5F, -tk_random_int(&c->random, 0, 16));
        const uint16_t half = type == TK_BF16 ? (uint16_t)(tk_float_bits(value) >> 16) : tk_f16_from_float(value);
        if (i == 0 && !tk_type_is_float(type))
            tk_block_set_scale(type, block, value);
        else
            memcpy(block + layout.halves_at + 2 * i, type == TK_F32 ? (const void *)&value : &half,
                   type == TK_F32 ? 4 : 2);
    }
}

static uint8_t *random_panels(check *c, tk_type type, int k, int n_panels)
{
    const size_t panel_bytes = tk_panel_bytes(type, k);
    uint8_t *rows = allocate(panel_bytes), *panels = allocate(n_panels * panel_bytes);
    for (int panel = 0; panel < n_panels; panel++) {
        for (size_t at = 0; at < panel_bytes; at += (size_t)tk_type_describe(type).block_bytes)
            random_block(c, type, rows + at);
        tk_panel_pack(type, rows, TK_PANEL_COLUMNS, k, panels + panel * panel_bytes);
    }
    return panels;
}

/* For each of a column's weights, how far its product with an input of 1 may be off. */
static void bound_errors(tk_type type, const uint8_t *row, const float *weights, int k, double *bounds)
{
    const tk_type_info info = tk_type_describe(type);
    const double rounding = (2.0 * k / TK_GROUP + 4) * 0x1p-24; /* each group's sum is rounded once or twice */
    for (int i = 0; i < k; i++) bounds[i] = rounding * fabsf(weights[i]);
    for (int first = 0; tk_type_is_float(type) && first < k; first += TK_WIDE_SLAB) {
        const int end = TK_MIN(first + TK_WIDE_SLAB, k);
        float largest = 0;
        for (int i = first; i < end; i++) largest = fmaxf(largest, fabsf(weights[i]));
        for (int i = first; i < end; i++) bounds[i] += ldexp(largest, -TK_WIDE_WEIGHT_BITS); /* half a step */
    }
    /* A minimum can cancel a code's part, and the roundings are relative to the parts. */
    for (int first = 0; tk_layout_of(type).has_minimum && first < k; first += info.block_inputs) {
        tk_block block;
        tk_block_decode(type, row + tk_type_row_bytes(type, (size_t)first), &block);
        for (int i = first; i < first + info.block_inputs; i++)
            bounds[i] += rounding * (32 * fabsf(block.scale) + fabsf(block.minimum));
    }
}

/* For the formats that the reference lacks: the product in double precision, of what the records stand for. */
static bool is_near_product(const check *c, tk_type type, const tk_matmul *job)
{
    const tk_input_format format = c->variant->input_format(type);
    const int k = job->k;
    uint8_t *bytes = allocate(tk_type_row_bytes(type, (size_t)k));
    float *weights = allocate(k * sizeof *weights);
    double *bounds = allocate(k * sizeof *bounds), *inputs = allocate((size_t)job->m * k * sizeof *inputs);
    for (int i = 0; i < job->m * k; i++)
        inputs[i] = input_of(format, (const tk_record *)job->inputs + i / k, job->input_stride, i % k);
    for (int column = 0; column < job->n_panels * TK_PANEL_COLUMNS; column++) {
        const uint8_t *panel = job->weights + column / TK_PANEL_COLUMNS * job->panel_bytes;
        tk_panel_row(type, panel, column % TK_PANEL_COLUMNS, k, bytes);
        tk_row_to_float(type, bytes, k, weights);
        bound_errors(type, bytes, weights, k, bounds);
        for (int row = 0; row < job->m; row++) {
            double wanted = 0, bound = 0;
            for (int i = 0; i < k; i++) {
                wanted += inputs[row * k + i] * weights[i];
                bound += fabs(inputs[row * k + i]) * bounds[i];
            }
            const float found = job->out[row * job->out_stride + column];
            if (!(fabs(found - wanted) <= bound))
                return fail(c, "row %d, column %d is %.9g, not within %.3g of %.9g", row, column, found, bound, wanted);
        }
    }
    return true;
}

static void multiply_singly(const check *c, tk_type type, tk_matmul job)
{
    const tk_record *end = (const tk_record *)job.inputs + job.m;
    job.m = 1;
    for (const tk_record *row = job.inputs; row < end; row++, job.out += job.out_stride) {
        job.inputs = row;
        c->variant->matmul[type](&job);
    }
}

static bool check_shape(check *c, tk_type type, int m, int k, int n_panels)
{
    const int n = n_panels * TK_PANEL_COLUMNS;
    const tk_input_format format = c->variant->input_format(type);
    snprintf(c->shape, sizeof c->shape, "m %d, k %d, n %d", m, k, n);
    tk_matmul job = {
        .weights = random_panels(c, type, k, n_panels),
        .panel_bytes = tk_panel_bytes(type, k),
        .n_panels = n_panels,
        .k = k,
        .m = m,
        .input_stride = (size_t)k + 3,
        .out_stride = (size_t)n + TK_PANEL_COLUMNS,
    };
    job.next = job.weights;
    float *inputs = random_floats(c, m * job.input_stride, 3);
    for (int left = c->extreme ? 0 : m; left > 0; left--) inputs[tk_random_int(&c->random, 0, m * k - 1)] *= 37;
    job.inputs = inputs;
    if (format != TK_INPUT_FLOAT) {
        tk_record *records = allocate_records(format, k, (size_t)m + 1);
        for (int row = 0; row < m; row++)
            c->variant->quantize[format](inputs + row * job.input_stride, k, records + row, (size_t)m + 1);
        job.inputs = records;
        job.input_stride = (size_t)m + 1;
    }

    /* Both start from the same noise, which shows a kernel that adds to its output or writes beside it. */
    const size_t n_out = m * job.out_stride;
    float *found = random_floats(c, n_out, 1),
          *wanted = memcpy(allocate(n_out * sizeof(float)), found, n_out * sizeof(float));
    const tk_input_format plain = tk_input_without_room(format);
    const bool has_reference = plain != TK_INPUT_SHIFTED && plain != TK_INPUT_WIDE;
    job.out = wanted;
    if (has_reference)
        tk_kernels_ref.matmul[type](&job);
    else
        multiply_singly(c, type, job);
    job.out = found;
    TIMED (c, (double)m * k * n, "G multiply-adds/s") c->variant->matmul[type](&job);
    for (size_t i = 0; !has_reference && i < n_out; i++)
        if (i % job.out_stride >= (size_t)n && fabsf(found[i]) > 1) return fail(c, "value %zu was overwritten", i);
    return close_floats(c, found, wanted, n_out, 0) && (has_reference || is_near_product(c, type, &job));
}

bool check_matmul(check *c, int type)
{
    if (c->timing)
        return check_shape(c, type, 1, 2048, 8) && check_shape(c, type, 4, 2048, 8) &&
               check_shape(c, type, 256, 2048, 8);
    const int block = tk_type_describe(type).block_inputs;
    const int m = tk_random_int(&c->random, 0, 3) ? tk_random_int(&c->random, 2, 50) : 1;
    const int k = block * tk_random_int(&c->random, 1, (tk_type_is_float(type) ? 300 : 768) / block);
    const int n_panels = c->variant->input_format(type) == TK_INPUT_FLOAT ? tk_random_int(&c->random, 1, 9)
                                                                          : 2 * tk_random_int(&c->random, 1, 3);
    return check_shape(c, type, m, k, n_panels);
}
