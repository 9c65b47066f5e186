/* Scalar conversions for 16-bit floats, bit for bit what the vector instructions give. */
#ifndef TK_HALF_H
#define TK_HALF_H

#include <stdint.h>
#include <string.h>

static inline float tk_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t tk_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float tk_bf16_to_float(uint16_t half)
{
    return tk_float_from_bits((uint32_t)half << 16);
}

static inline float tk_f16_to_float(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= 0x7c00) return tk_float_from_bits(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400) return tk_float_from_bits(sign | tk_float_bits((float)magnitude * 0x1p-24F));
    return tk_float_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

/* Rounds to nearest, ties to even. */
static inline uint16_t tk_f16_from_float(float value)
{
    const uint32_t bits = tk_float_bits(value), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000) return (uint16_t)(sign | 0x7e00);
    if (magnitude >= tk_float_bits(65520.0F)) return (uint16_t)(sign | 0x7c00);
    /* A subnormal half counts units of 2^-24, which is the last place of a float near 0.5. */
    if (magnitude < tk_float_bits(0x1p-14F))
        return (uint16_t)(sign | (tk_float_bits(tk_float_from_bits(magnitude) + 0.5F) & 0x7ff));
    return (uint16_t)(sign | (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

#endif
