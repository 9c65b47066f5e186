#include "device/xdna/blocks.h"

#include <math.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/half.h"

enum {
    GROUP_ROWS = 16,
    TILE_BLOCKS = TK_XDNA_TILE_INPUTS / TK_XDNA_BLOCK_VALUES,
    CODE_BIAS = 133,
    FLOAT_BIAS = 127,
    MANTISSA_BITS = 23,
    LEAST_EXPONENT = CODE_BIAS - FLOAT_BIAS, /* below it the gain is too large for a float, and the block is zeros */
};

/* What makes codes of the values of a block with this exponent. */
static inline float gain_for(uint32_t exponent)
{
    return exponent < LEAST_EXPONENT ? 0 : tk_float_from_bits((CODE_BIAS + FLOAT_BIAS - exponent) << MANTISSA_BITS);
}

/* Every input of every matmul passes through here, on a Ryzen. Only a value just under 128 can pass the codes' range.
 */
#ifdef __SSE2__
static inline void encode(const float *values, uint8_t *block)
{
    const __m128 low = _mm_loadu_ps(values), high = _mm_loadu_ps(values + 4);
    const __m128i field = _mm_set1_epi32(0xff << MANTISSA_BITS);
    __m128i most =
        _mm_max_epi16(_mm_and_si128(_mm_castps_si128(low), field), _mm_and_si128(_mm_castps_si128(high), field));
    most = _mm_max_epi16(most, _mm_srli_si128(most, 8));
    most = _mm_max_epi16(most, _mm_srli_si128(most, 4));
    const uint32_t exponent = (uint32_t)_mm_cvtsi128_si32(most) >> MANTISSA_BITS;
    const __m128 gain = _mm_set1_ps(gain_for(exponent));
    const __m128i codes =
        _mm_packs_epi32(_mm_cvtps_epi32(_mm_mul_ps(low, gain)), _mm_cvtps_epi32(_mm_mul_ps(high, gain)));
    block[0] = (uint8_t)exponent;
    _mm_storel_epi64((__m128i *)(block + 1), _mm_packs_epi16(codes, codes));
}
#else
static inline void encode(const float *values, uint8_t *block)
{
    uint32_t exponent = 0;
    for (int i = 0; i < TK_XDNA_BLOCK_VALUES; i++)
        exponent = TK_MAX(exponent, tk_float_bits(values[i]) >> MANTISSA_BITS & 0xff);
    block[0] = (uint8_t)exponent;
    for (int i = 0; i < TK_XDNA_BLOCK_VALUES; i++)
        block[1 + i] = (uint8_t)(int)fminf(fmaxf(nearbyintf(values[i] * gain_for(exponent)), INT8_MIN), INT8_MAX);
}
#endif

void tk_xdna_encode(const float values[TK_XDNA_BLOCK_VALUES], uint8_t block[TK_XDNA_BLOCK_BYTES])
{
    encode(values, block);
}

/* `tiles` are those along K of `tile_rows` rows, and `row` is one of those rows. */
static void put_row(uint8_t *tiles, int tile_rows, int k, int row, const float *values, int width)
{
    const size_t step_bytes = (size_t)GROUP_ROWS * TK_XDNA_BLOCK_BYTES;
    uint8_t *tile = tiles + (size_t)(row / GROUP_ROWS) * TILE_BLOCKS * step_bytes +
                    (size_t)(row % GROUP_ROWS) * TK_XDNA_BLOCK_BYTES;
    for (int first = 0; first < k; first += TK_XDNA_TILE_INPUTS) {
        float padded[TK_XDNA_TILE_INPUTS];
        const bool is_whole = first + TK_XDNA_TILE_INPUTS <= width;
        if (!is_whole) memset(padded, 0, sizeof padded);
        if (!is_whole && first < width) memcpy(padded, values + first, (size_t)(width - first) * sizeof *values);
        const float *from = is_whole ? values + first : padded;
        for (size_t block = 0; block < TILE_BLOCKS; block++)
            encode(from + block * TK_XDNA_BLOCK_VALUES, tile + block * step_bytes);
        tile += tk_xdna_block_bytes(tile_rows, TK_XDNA_TILE_INPUTS);
    }
}

void tk_xdna_put_inputs(uint8_t *inputs, tk_xdna_shape shape, int row, const float *values, int width)
{
    const int within = row % TK_XDNA_TILE_ROWS;
    put_row(inputs + tk_xdna_block_bytes(row - within, shape.k), TK_XDNA_TILE_ROWS, shape.k, within, values, width);
}

void tk_xdna_put_weights(uint8_t *weights, tk_xdna_shape shape, int output, const float *values, int width)
{
    const int strip = output / TK_XDNA_TILE_OUTPUTS;
    const int place = strip % TK_XDNA_COLUMNS * (shape.n / TK_XDNA_ARRAY_OUTPUTS) + strip / TK_XDNA_COLUMNS;
    put_row(weights + tk_xdna_block_bytes(place * TK_XDNA_TILE_OUTPUTS, shape.k), TK_XDNA_TILE_OUTPUTS, shape.k,
            output % TK_XDNA_TILE_OUTPUTS, values, width);
}

void tk_xdna_get_outputs(const float *outputs, int m, tk_xdna_shape shape, int row, float *values, int width)
{
    const size_t column_outputs = (size_t)shape.n / TK_XDNA_COLUMNS, within = (size_t)row % TK_XDNA_BAND_ROWS;
    const float *in_first_strip = outputs + (row - within) * column_outputs + within * TK_XDNA_TILE_OUTPUTS;
    for (int strip = 0, first = 0; first < width; strip++, first += TK_XDNA_TILE_OUTPUTS) {
        const float *from = in_first_strip + (size_t)(strip % TK_XDNA_COLUMNS) * m * column_outputs +
                            (size_t)(strip / TK_XDNA_COLUMNS) * TK_XDNA_BAND_ROWS * TK_XDNA_TILE_OUTPUTS;
        memcpy(values + first, from, (size_t)TK_MIN(width - first, TK_XDNA_TILE_OUTPUTS) * sizeof *values);
    }
}
