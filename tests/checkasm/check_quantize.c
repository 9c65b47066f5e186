/* Activations to records. A format that the reference has must give its very bits. The others are held to their
 * definitions in layout.h. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"
#include "checkasm.h"

tk_record *allocate_records(tk_input_format format, int k, size_t stride)
{
    return allocate(tk_record_count(format, k) * stride * sizeof(tk_record));
}

static int code_of(tk_input_format format, const tk_record *record, int i)
{
    return format == TK_INPUT_WIDE ? record->wide_codes[i] : record->codes[i];
}

static double step_of(tk_input_format format, const tk_record *record, int i)
{
    if (format != TK_INPUT_SHIFTED) return record->slab.scale;
    return ldexp(record->shifted.scale, (int)(record->shifted.starts[i / TK_GROUP] >> 23) - 150);
}

double input_of(tk_input_format format, const tk_record *records, size_t stride, int i)
{
    const int depth = tk_record_inputs(format);
    const tk_record *record = records + i / depth * stride;
    if (format == TK_INPUT_BF16) return tk_bf16_to_float(record->bf16[i % depth]);
    return code_of(format, record, i % depth) * step_of(format, record, i % depth);
}

typedef struct {
    int sum, magnitudes, largest;
} code_totals;

static code_totals add_up(tk_input_format format, const tk_record *record, int first, int end)
{
    code_totals totals = {0};
    for (int i = first; i < end; i++) {
        const int code = code_of(format, record, i);
        totals = (code_totals){totals.sum + code, totals.magnitudes + abs(code), TK_MAX(totals.largest, abs(code))};
    }
    return totals;
}

/* Each of these also wants the codes to use the range that they may. */
static bool is_shifted(const tk_record *record, int n)
{
    for (int i = 0; i < n; i += TK_GROUP) {
        const code_totals group = add_up(TK_INPUT_SHIFTED, record, i, i + TK_GROUP);
        const uint32_t start = record->shifted.starts[i / TK_GROUP];
        if ((int)(start & 0x7fffff) != 0x400000 - 128 * group.sum || group.largest > 127) return false;
        if (group.largest && group.largest < 63) return false;
    }
    return true;
}

static bool is_bounded(const tk_record *record, int bound)
{
    bool is_full = record->slab.scale == 0;
    for (int s = 0; s < 16; s++) {
        const code_totals run = add_up(TK_INPUT_BOUNDED, record, 16 * s, 16 * s + 16);
        const int16_t *sums = record->slab.sums_of_16;
        if (run.sum != sums[s] || sums[s] + sums[s ^ 1] != record->slab.sums_of_32[s / 2]) return false;
        if (run.magnitudes > bound || run.largest > 127) return false;
        is_full |= run.largest == 127 || run.magnitudes >= bound - 16;
    }
    return is_full;
}

static bool is_wide(const tk_record *record, int n)
{
    const code_totals all = add_up(TK_INPUT_WIDE, record, 0, n);
    return all.magnitudes <= TK_WIDE_SUM && (n % 2 == 0 || record->wide_codes[n] == 0) &&
           (record->slab.scale == 0 || all.largest == INT16_MAX || all.magnitudes >= TK_WIDE_SUM - 2 * TK_WIDE_SLAB);
}

static bool meets_definition(const check *c, tk_input_format format, const float *in, int k, const tk_record *records,
                             size_t stride)
{
    const int depth = tk_record_inputs(format);
    for (int first = 0; first < k; first += depth) {
        const tk_record *record = records + first / depth * stride;
        const int n = TK_MIN(depth, k - first);
        if (!(format == TK_INPUT_SHIFTED ? is_shifted(record, n)
              : tk_input_bound(format)   ? is_bounded(record, tk_input_bound(format))
                                         : is_wide(record, n)))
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
    const int step = per_slab ? TK_SLAB : format == TK_INPUT_WIDE ? 1 : TK_GROUP;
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
    in[tk_random_int(&c->random, 0, step - 1)] = NAN;
    c->variant->quantize[format](in, k, found, stride);
    const double scale = has_reference && !per_slab ? found->group.scales[0] : step_of(format, found, 0);
    return isnan(scale) || fail(c, "a NaN leaves the scale at %g", scale);
}

/* To the nearest, with ties to even. */
static double round_to_bf16(float value)
{
    int exponent;
    const double fraction = frexpf(value, &exponent);
    return ldexp(nearbyint(fraction * 256) / 256, exponent);
}

bool check_quantize_bf16(check *c, int format)
{
    const int k = c->timing ? 8192 : tk_random_int(&c->random, 1, 1024);
    const size_t stride = (size_t)tk_random_int(&c->random, 1, 3);
    snprintf(c->shape, sizeof c->shape, "k %d", k);
    float *in = random_floats(c, (size_t)k, ldexpf(1, c->timing ? 0 : tk_random_int(&c->random, -50, 126)));
    in[tk_random_int(&c->random, 0, k - 1)] = 0x1.01p0F; /* a tie */
    tk_record *found = allocate_records(format, k, stride);
    memset(found, 0xff, tk_record_count(format, k) * stride * sizeof *found);
    TIMED (c, k, "G values/s") c->variant->quantize[format](in, k, found, stride);
    for (int i = 0; i < k + k % 2; i++) {
        const double value = input_of(format, found, stride, i), wanted = i < k ? round_to_bf16(in[i]) : 0;
        if (value != wanted) return fail(c, "input %d is %.9g, not %.9g", i, value, wanted);
    }
    in[0] = NAN;
    c->variant->quantize[format](in, k, found, stride);
    return isnan(input_of(format, found, stride, 0)) || fail(c, "a NaN is rounded away");
}
