#include "model/weights/quantize.h"

#include <math.h>

#include "base/half.h"
#include "base/util.h"
#include "kernel/layout.h"

/* The weight of largest magnitude, with its sign. A NaN wins, so that damage shows in the output. */
static float extreme_of(const float *in)
{
    uint32_t best = 0;
    for (int i = 0; i < TK_GROUP; i++) {
        const uint32_t bits = tk_float_bits(in[i]);
        best = TK_MAX(best, bits << 1 | bits >> 31);
    }
    return tk_float_from_bits(best >> 1 | best << 31);
}

/* Stores the block's scale, and gives each weight's nearest multiple of the scale as stored. */
static void round_block(const float *restrict in, float scale, float lowest, float highest, uint8_t *block,
                        int8_t *restrict codes)
{
    const uint16_t half = tk_f16_from_float(scale);
    memcpy(block, &half, sizeof half);
    const float gain = half & 0x7fff ? 1 / tk_f16_to_float(half) : 0;
    for (int i = 0; i < TK_GROUP; i++) {
        const float scaled = in[i] * gain, floored = TK_MAX(scaled, lowest);
        /* Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits, in a way that vectorises. */
        codes[i] = (int8_t)tk_float_bits(TK_MIN(floored, highest) + 0x1.8p23F);
    }
}

void tk_quantize_row(tk_type type, const float *in, int k, uint8_t *row)
{
    if (type == TK_F16) {
        for (int i = 0; i < k; i++) memcpy(row + 2 * i, &(uint16_t){tk_f16_from_float(in[i])}, sizeof(uint16_t));
        return;
    }
    for (; k > 0; k -= TK_GROUP, in += TK_GROUP, row += tk_type_describe(type).block_bytes) {
        int8_t codes[TK_GROUP];
        if (type == TK_Q8_0) {
            round_block(in, fabsf(extreme_of(in)) / 127, -127, 127, row, codes);
            memcpy(row + 2, codes, sizeof codes);
        } else { /* the range is lopsided, so the extreme weight takes its longer side */
            round_block(in, extreme_of(in) / -8, -8, 7, row, codes);
            for (int i = 0; i < 16; i++) row[2 + i] = (uint8_t)((codes[i] + 8) | (codes[i + 16] + 8) << 4);
        }
    }
}
