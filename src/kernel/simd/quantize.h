/* Activations to 8-bit records. */
#ifndef TK_SIMD_QUANTIZE_H
#define TK_SIMD_QUANTIZE_H

#include "base/half.h"
#include "base/util.h"

/* Magnitudes are compared by their bits, so that a NaN wins and reaches the output. */
TK_INLINE float largest_magnitude(const float *in, int n, bool paired)
{
    vi largest = vi_splat(0);
    for (int i = 0; i < n; i += LANES) {
        const vf x = vf_load(in + i);
        largest = vi_max(largest, (vi)x & INT32_MAX);
        if (paired) largest = vi_max(largest, (vi)(x + vf_swap_pairs(x)) & INT32_MAX);
    }
    return tk_float_from_bits((uint32_t)vi_largest(largest));
}

/* Returns the codes' sum, which may wrap if the inputs are not finite. */
TK_INLINE uint32_t store_codes(const float *in, int n, float gain, int8_t *codes)
{
    vu sum = {0};
    UNROLL
    for (int i = 0; i < n; i += LANES) {
        const vi rounded = vi_round(vf_load(in + i) * gain);
        vi_store_bytes(codes + i, rounded);
        sum += (vu)rounded;
    }
    return (uint32_t)vi_sum((vi)sum);
}

TK_INLINE void quantize_slab(const float *in, bool paired, tk_record *record)
{
    const float largest = largest_magnitude(in, TK_SLAB, paired), gain = tk_input_gain(largest);
    record->slab.scale = largest / 127;
    for (int s = 0; s < 16; s++)
        record->slab.sums_of_16[s] = (int16_t)store_codes(in + 16 * s, 16, gain, record->codes + 16 * s);
    for (int s = 0; s < 8; s++)
        record->slab.sums_of_32[s] = (int16_t)(record->slab.sums_of_16[2 * s] + record->slab.sums_of_16[2 * s + 1]);
}

TK_INLINE void quantize_groups(const float *in, int n_groups, bool paired, tk_record *record)
{
    for (int g = 0; g < n_groups; g++, in += TK_GROUP) {
        const float largest = largest_magnitude(in, TK_GROUP, paired);
        record->group.scales[g] = largest / 127;
        record->group.negated_sums[g] =
            (int16_t)-store_codes(in, TK_GROUP, tk_input_gain(largest), record->codes + g * TK_GROUP);
    }
}

TK_INLINE void quantize(tk_input_format format, const float *in, int k, tk_record *records, size_t stride)
{
    for (int first = 0; first < k; first += TK_SLAB) {
        tk_record *record = records + first / TK_SLAB * stride;
        if (tk_input_is_per_slab(format))
            quantize_slab(in + first, tk_input_is_paired(format), record);
        else
            quantize_groups(in + first, TK_MIN(TK_SLAB, k - first) / TK_GROUP, tk_input_is_paired(format), record);
    }
}

#endif
