/* Activations to the records of the VNNI tables (layout.h). Magnitudes are compared by their bits, so that a NaN wins
 * and reaches the output. */
#ifndef TK_VNNI_QUANTIZE_H
#define TK_VNNI_QUANTIZE_H

#include "base/half.h"
#include "base/util.h"
#include "kernel/vnni/roomy.h"

enum { SLAB_VECTORS = TK_SLAB / LANES, GROUP_VECTORS = TK_GROUP / LANES };

typedef enum { LARGEST, INTEGER_SUM, FLOAT_LARGEST, FLOAT_SUM } reduction;

TK_INLINE vi magnitude(vf x)
{
    return (vi)x & INT32_MAX;
}

/* An infinite input has no code, so it makes the scale a NaN. */
TK_INLINE float scale_of(float largest, int largest_code)
{
    return largest / (float)largest_code + largest * 0;
}

/* What a vector of a slab asks of the scale, if the largest code is to be 127. */
TK_INLINE vi reach(const float *in, int v)
{
    const bool is_coupled = IS_ROOMY && v * LANES % TK_GROUP < 8 * couples_in_step(TK_INPUT_SHIFTED);
    const vf values = vf_load(in + v * LANES);
    return magnitude(is_coupled ? values * (127.0F / TK_ROOMY_BYTE) : values);
}

TK_INLINE vi reduce_two(reduction how, vi a, vi b)
{
    switch (how) {
    case LARGEST: return vi_max(a, b);
    case INTEGER_SUM: return (vi)((vu)a + (vu)b);
    case FLOAT_LARGEST: return (vi)vf_max((vf)a, (vf)b);
    default: return (vi)((vf)a + (vf)b);
    }
}

/* Takes n vectors as one array, and reduces each run of values in it to one. The results end up at its start. Both
 * counts are powers of two. This takes a fifth of the shuffles that reducing each vector by itself would. */
TK_INLINE void reduce_runs(reduction how, vi *vectors, int n, int run)
{
    UNROLL
    for (int level = 0; level < __builtin_ctz((unsigned)run); level++) {
        const int left = TK_MAX(n >> level, 1);
        UNROLL
        for (int i = 0; i < left; i += 2) {
            const vi a = vectors[i], b = vectors[TK_MIN(i + 1, left - 1)];
            vectors[i / 2] = 2 << level <= run / LANES
                                 ? reduce_two(how, a, b)
                                 : reduce_two(how, alternate_lanes(a, b, 0), alternate_lanes(a, b, 1));
        }
    }
}

/* Rounds a slab, with a gain for each group, and leaves the codes in `codes` too. */
TK_INLINE void round_slab(const float *in, const float *gains, int gain_step, tk_record *record, vi *codes)
{
    UNROLL
    for (int v = 0; v < SLAB_VECTORS; v++) {
        codes[v] = vi_round(vf_load(in + v * LANES) * gains[v / GROUP_VECTORS * gain_step]);
        vi_store_bytes(record->codes + v * LANES, codes[v]);
    }
}

TK_INLINE void make_shifted_record(const float *in, tk_record *record)
{
    enum { LARGEST_SHIFT = 24, ONE = 0x3f800000, START = 0x4b400000 /* 1.5 * 2^23 */ };
    vi work[SLAB_VECTORS];
    UNROLL
    for (int v = 0; v < SLAB_VECTORS; v++) work[v] = reach(in, v);
    reduce_runs(LARGEST, work, SLAB_VECTORS, TK_GROUP);
    const int32_t top = vi_largest(work[0]);
    const float largest = tk_float_from_bits((uint32_t)top);

    /* The difference of two floats' bits has the whole octaves between them in its exponent field. The gain of a tiny
     * slab would overflow if it were shifted. */
    const int32_t most = largest > 1e-20F ? LARGEST_SHIFT << 23 : 0;
    const vi shifts = -vi_max(-((top - work[0]) & 0x7f800000), vi_splat(-most));
    float gains[LANES];
    vf_store(gains, (vf)(ONE + shifts) * tk_input_gain(largest));
    round_slab(in, gains, 1, record, work);

    reduce_runs(INTEGER_SUM, work, SLAB_VECTORS, TK_GROUP);
    const vu starts = (vu)(START - shifts) - 128 * (vu)work[0];
    memcpy(record->shifted.starts, &starts, sizeof record->shifted.starts);
    record->shifted.scale = scale_of(largest, 127);
}

/* The bound sets the scale only where the magnitudes of 16 inputs average half of the slab's largest, or with the tight
 * one three eighths. */
TK_INLINE void make_bounded_record(const float *in, int bound, tk_record *record)
{
    vi work[SLAB_VECTORS], top = vi_splat(0);
    UNROLL
    for (int v = 0; v < SLAB_VECTORS; v++) {
        work[v] = magnitude(vf_load(in + v * LANES));
        top = vi_max(top, reach(in, v));
    }
    reduce_runs(FLOAT_SUM, work, SLAB_VECTORS, 16);
    /* Rounding adds up to a half to each of the 16. */
    for (int v = 0; v < 16 / LANES; v++) top = vi_max(top, magnitude((vf)work[v] * (127.0F / (float)(bound - 8))));
    const float largest = tk_float_from_bits((uint32_t)vi_largest(top)), gain = tk_input_gain(largest);
    round_slab(in, &gain, 0, record, work);

    int16_t sums[2 * LANES];
    reduce_runs(INTEGER_SUM, work, SLAB_VECTORS, 16);
    store_as_words(sums, work[0], work[1]);
    memcpy(record->slab.sums_of_16, sums, sizeof record->slab.sums_of_16);
    store_as_words(sums, dot_halves((vi)vu_load(sums), vi_splat(0x00010001)), work[0]);
    memcpy(record->slab.sums_of_32, sums, sizeof record->slab.sums_of_32);
    record->slab.scale = scale_of(largest, 127);
}

enum { LARGEST_WORD = IS_ROOMY ? TK_ROOMY_WORD : INT16_MAX };

/* Rounding adds up to a half to each magnitude. The margin is twice that, which covers the error of their sum too. */
#define WIDE_SUM_SHARE ((float)LARGEST_WORD / (float)(TK_WIDE_SUM - TK_WIDE_SLAB))

TK_INLINE void make_wide_record(const float *in, tk_record *record)
{
    vi top = vi_splat(0);
    vf sum = vf_splat(0);
    UNROLL
    for (int i = 0; i < TK_WIDE_SLAB; i += LANES) {
        top = vi_max(top, magnitude(vf_load(in + i)));
        sum += (vf)magnitude(vf_load(in + i));
    }
    top = vi_max(top, magnitude(vf_splat(vf_sum(sum) * WIDE_SUM_SHARE)));
    const float largest = tk_float_from_bits((uint32_t)vi_largest(top));
    const float gain = largest > 1e-30F ? LARGEST_WORD / largest : 0;
    UNROLL
    for (int i = 0; i < TK_WIDE_SLAB; i += 2 * LANES)
        store_as_words(record->wide_codes + i, vi_round(vf_load(in + i) * gain),
                       vi_round(vf_load(in + i + LANES) * gain));
    record->slab.scale = scale_of(largest, LARGEST_WORD);
}

/* Each group's terms, in the first lanes. */
TK_INLINE vi group_terms(const tk_record *record)
{
    enum { VECTORS = TK_SLAB / VECTOR_BYTES };
    vi terms[VECTORS];
    UNROLL
    for (int v = 0; v < VECTORS; v++)
        terms[v] = add_row_terms(TK_INPUT_SHIFTED, vi_splat(0), record->codes + v * VECTOR_BYTES);
    reduce_runs(INTEGER_SUM, terms, VECTORS, STEP_WORDS);
    return terms[0];
}

/* The terms of the first n codes, yet to be summed across the lanes. */
TK_INLINE vi wide_terms(const tk_record *record, int n)
{
    vi terms = vi_splat(0);
    UNROLL
    for (int i = 0; i < n; i += 2 * LANES) terms = add_row_terms(TK_INPUT_WIDE, terms, record->wide_codes + i);
    return terms;
}

TK_INLINE void add_terms(tk_input_format format, tk_record *record)
{
    if (format == TK_INPUT_WIDE) {
        record->slab.terms[0] = (int32_t)(0 - (uint32_t)vi_sum(wide_terms(record, TK_WIDE_SLAB)));
    } else if (format == TK_INPUT_BOUNDED) {
        const vi terms = -group_terms(record);
        memcpy(record->slab.terms, &terms, sizeof record->slab.terms);
    } else {
        /* Winograd's tiles must take off 8 times the group's sum, since 8 is the zero of 4-bit weights. The start
         * holds 128 times that sum, negated. */
        const vi starts = pick_lanes(record->shifted.starts, vi_lane_numbers() % TK_SLAB_GROUPS);
        const vi zeros = starts + group_terms(record) + ((0x400000 - (starts & 0x7fffff)) >> 4);
        UNROLL
        for (int group = 0; group < TK_SLAB_GROUPS; group++)
            memcpy(record->shifted.terms[group], &(int32_t){zeros[group]}, sizeof(int32_t));
    }
}

TK_INLINE void quantize(tk_input_format format, const float *in, int k, tk_record *records, size_t stride)
{
    const int depth = tk_record_inputs(format);
    for (int first = 0; first < k; first += depth) {
        tk_record *record = records + first / depth * stride;
        const float *slab = in + first;
        float padded[TK_SLAB];
        if (k - first < depth) {
            memset(padded, 0, (size_t)depth * sizeof *padded);
            slab = memcpy(padded, slab, (size_t)(k - first) * sizeof *padded);
        }
        if (format == TK_INPUT_SHIFTED)
            make_shifted_record(slab, record);
        else if (tk_input_bound(format))
            make_bounded_record(slab, tk_input_bound(format), record);
        else
            make_wide_record(slab, record);
        /* One record behind, since a load of what was just stored in smaller pieces would stall. */
        if (IS_ROOMY && first) add_terms(format, record - stride);
    }
    if (IS_ROOMY) add_terms(format, records + (k - 1) / depth * stride);
}

#endif
