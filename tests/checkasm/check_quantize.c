/* Activations to records. A format that the reference has must give its very bits. The others are held to their
 * definitions in layout.h. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "checkasm.h"

tk_record *allocate_records(tk_input_format format, int k, size_t stride)
{
    return allocate(tk_record_count(format, k) * stride * sizeof(tk_record));
}

static int code_of(tk_input_format format, const tk_record *record, int i)
{
    return tk_input_without_room(format) == TK_INPUT_WIDE ? record->wide_codes[i] : record->codes[i];
}

static double step_of(tk_input_format format, const tk_record *record, int i)
{
    if (tk_input_without_room(format) != TK_INPUT_SHIFTED) return record->slab.scale;
    return ldexp(record->shifted.scale, (int)(record->shifted.starts[i / TK_GROUP] >> 23) - 150);
}

double input_of(tk_input_format format, const tk_record *records, size_t stride, int i)
{
    const int depth = tk_record_inputs(format);
    const tk_record *record = records + i / depth * stride;
    return code_of(format, record, i % depth) * step_of(format, record, i % depth);
}

static int largest_allowed(tk_input_format format, int i)
{
    if (format == TK_INPUT_WIDE) return INT16_MAX;
    if (format == TK_INPUT_ROOMY_WIDE) return TK_ROOMY_WORD;
    return format != tk_input_without_room(format) && i % TK_GROUP < TK_GROUP / 2 ? TK_ROOMY_BYTE : 127;
}

typedef struct {
    int sum, magnitudes;
    double fullness; /* the largest share that a code takes of its range */
} code_totals;

static code_totals add_up(tk_input_format format, const tk_record *record, int first, int end)
{
    code_totals totals = {0};
    for (int i = first; i < end; i++) {
        const int code = code_of(format, record, i);
        totals = (code_totals){totals.sum + code, totals.magnitudes + abs(code),
                               fmax(totals.fullness, (double)abs(code) / largest_allowed(format, i))};
    }
    return totals;
}

/* Each of these also wants the codes to use the range that they may. The matmuls' checks cover the `terms`. */
static bool is_shifted(tk_input_format format, const tk_record *record, int n)
{
    for (int i = 0; i < n; i += TK_GROUP) {
        const code_totals group = add_up(format, record, i, i + TK_GROUP);
        const uint32_t start = record->shifted.starts[i / TK_GROUP];
        if ((int)(start & 0x7fffff) != 0x400000 - 128 * group.sum || group.fullness > 1) return false;
        if (group.fullness > 0 && group.fullness < 63.0 / 127) return false;
    }
    return true;
}

static bool is_bounded(tk_input_format format, const tk_record *record)
{
    const int bound = tk_input_bound(format);
    bool is_full = record->slab.scale == 0;
    for (int s = 0; s < 16; s++) {
        const code_totals run = add_up(format, record, 16 * s, 16 * s + 16);
        if (format != TK_INPUT_ROOMY_BOUNDED && run.sum != record->slab.sums_of_16[s]) return false;
        if (add_up(format, record, s / 2 * 32, s / 2 * 32 + 32).sum != record->slab.sums_of_32[s / 2]) return false;
        if (run.magnitudes > bound || run.fullness > 1) return false;
        is_full |= run.fullness == 1 || run.magnitudes >= bound - 16;
    }
    return is_full;
}

static bool is_wide(tk_input_format format, const tk_record *record, int n)
{
    const code_totals all = add_up(format, record, 0, n);
    return all.magnitudes <= TK_WIDE_SUM && all.fullness <= 1 && (n % 2 == 0 || record->wide_codes[n] == 0) &&
           (record->slab.scale == 0 || all.fullness == 1 || all.magnitudes >= TK_WIDE_SUM - 2 * TK_WIDE_SLAB);
}

static bool meets_definition(const check *c, tk_input_format format, const float *in, int k, const tk_record *records,
                             size_t stride)
{
    const int depth = tk_record_inputs(format);
    for (int first = 0; first < k; first += depth) {
        const tk_record *record = records + first / depth * stride;
        const int n = TK_MIN(depth, k - first);
        if (!(tk_input_without_room(format) == TK_INPUT_SHIFTED ? is_shifted(format, record, n)
              : tk_input_bound(format)                          ? is_bounded(format, record)
                                                                : is_wide(format, record, n)))
            return fail(c, "the record of input %d breaks its format", first);
        /* Half a step, and three float roundings of a code of up to 2^15. */
        for (int i = first; i < first + n; i++)
            if (!(fabs(input_of(format, records, stride, i) - in[i]) <= 0.51 * step_of(format, record, i - first)))
                return fail(c, "input %d is %.9g, not %.9g", i, input_of(format, records, stride, i), in[i]);
    }
    return true;
}

bool check_quantize(check *c, int format)
{
    const bool per_slab = tk_input_is_per_slab(format) || tk_input_bound(format);
    const bool has_reference = tk_kernels_ref.quantize[format];
    const int step = per_slab ? TK_SLAB : tk_input_without_room(format) == TK_INPUT_WIDE ? 1 : TK_GROUP;
    const int k = c->timing ? 8192 : step * tk_random_int(&c->random, 1, 1024 / step);
    const size_t stride = (size_t)tk_random_int(&c->random, 1, 3);
    snprintf(c->shape, sizeof c->shape, "k %d", k);
    const int exponent = c->timing ? 0 : tk_random_int(&c->random, has_reference ? -120 : -50, 100);
    float *in = random_floats(c, (size_t)k, ldexpf(1, exponent));
    for (int left = tk_random_int(&c->random, -2, 3); left > 0; left--) in[tk_random_int(&c->random, 0, k - 1)] *= 37;
    if (tk_random_int(&c->random, 0, 3) == 0) memset(in, 0, step * sizeof *in);

    tk_record *found = allocate_records(format, k, stride), *wanted = allocate_records(format, k, stride);
    if (has_reference) tk_kernels_ref.quantize[format](in, k, wanted, stride);
    TIMED (c, k, "G values/s") c->variant->quantize[format](in, k, found, stride);
    if (!(has_reference ? same_bytes(c, found, wanted, tk_record_count(format, k) * stride * sizeof *found)
                        : meets_definition(c, format, in, k, found, stride)))
        return false;

    /* Damage must not be quantised away. */
    in[tk_random_int(&c->random, 0, step - 1)] = has_reference || c->extreme ? NAN : INFINITY;
    c->variant->quantize[format](in, k, found, stride);
    const double scale = has_reference && !per_slab ? found->group.scales[0] : step_of(format, found, 0);
    return isnan(scale) || fail(c, "damage leaves the scale at %g", scale);
}
