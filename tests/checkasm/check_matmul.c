/* Quantisation and matmuls, which must give the reference's very bits. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"
#include "checkasm.h"
#include "kernel/block.h"

static size_t records_bytes(int k, size_t stride)
{
    return TK_CEIL_DIV(k, TK_SLAB) * stride * sizeof(tk_record);
}

bool check_quantize(check *c, int format)
{
    const int step = tk_input_is_per_slab(format) ? TK_SLAB : TK_GROUP;
    const int k = c->timing ? 8192 : step * tk_random_int(&c->random, 1, 1024 / step);
    const size_t stride = (size_t)tk_random_int(&c->random, 1, 3);
    snprintf(c->shape, sizeof c->shape, "k %d", k);
    float *in = random_floats(c, (size_t)k, ldexpf(1, c->timing ? 0 : tk_random_int(&c->random, -120, 100)));
    if (tk_random_int(&c->random, 0, 3) == 0) memset(in, 0, step * sizeof *in);

    tk_record *found = allocate(records_bytes(k, stride)), *wanted = allocate(records_bytes(k, stride));
    tk_kernels_ref.quantize[format](in, k, wanted, stride);
    TIMED (c, k, "G values/s") c->variant->quantize[format](in, k, found, stride);
    if (!same_bytes(c, found, wanted, records_bytes(k, stride))) return false;

    /* Damage must not be quantised away. */
    in[tk_random_int(&c->random, 0, step - 1)] = NAN;
    c->variant->quantize[format](in, k, found, stride);
    const float is_nan = isnan(step == TK_SLAB ? found->slab.scale : found->group.scales[0]) ? 1 : 0;
    return close_floats(c, &is_nan, &(float){1}, 1, 0);
}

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
        memcpy(block + layout.halves_at + 2 * i, type == TK_F32 ? (const void *)&value : &half, type == TK_F32 ? 4 : 2);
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

static bool check_shape(check *c, tk_type type, int m, int k, int n_panels)
{
    const int n = n_panels * TK_PANEL_COLUMNS;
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
    const float *inputs = random_floats(c, m * job.input_stride, 3);
    job.inputs = inputs;
    if (!tk_type_is_float(type)) {
        tk_record *records = allocate(records_bytes(k, (size_t)m + 1));
        for (int row = 0; row < m; row++)
            tk_kernels_ref.quantize[tk_input_format_of(type)](inputs + row * job.input_stride, k, records + row,
                                                              (size_t)m + 1);
        job.inputs = records;
        job.input_stride = (size_t)m + 1;
    }

    /* Both start from the same noise, which shows a kernel that adds to its output or writes beside it. */
    const size_t n_out = m * job.out_stride;
    float *found = random_floats(c, n_out, 1),
          *wanted = memcpy(allocate(n_out * sizeof(float)), found, n_out * sizeof(float));
    job.out = wanted;
    tk_kernels_ref.matmul[type](&job);
    job.out = found;
    job.next = job.weights;
    TIMED (c, (double)m * k * n, "G multiply-adds/s") c->variant->matmul[type](&job);
    return close_floats(c, found, wanted, n_out, 0);
}

bool check_matmul(check *c, int type)
{
    if (c->timing) return check_shape(c, type, 1, 2048, 8) && check_shape(c, type, 256, 2048, 8);
    const int block = tk_type_describe(type).block_inputs;
    const int m = tk_random_int(&c->random, 0, 2) ? tk_random_int(&c->random, 2, 19) : 1;
    const int k = block * tk_random_int(&c->random, 1, (tk_type_is_float(type) ? 300 : 768) / block);
    const int n_panels = tk_type_is_float(type) ? tk_random_int(&c->random, 1, 9) : 2 * tk_random_int(&c->random, 1, 3);
    return check_shape(c, type, m, k, n_panels);
}
