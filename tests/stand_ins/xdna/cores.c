/* The cores' arithmetic. The product of two blocks is exact, and each is added to a float32 sum, rounding to nearest.
 */
#include "internal.h"

enum { BLOCK = 8, BLOCK_SIZE = 9 };

typedef float weight_tile[DEPTH][WIDTH];

static float power_of_two(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

/* Reads a tile in the order that a core does: 16 rows at a time, and across those block by block. */
static void decode(const uint8_t *tile, int n_rows, float *values, size_t row_step, size_t input_step)
{
    for (int top = 0; top < n_rows; top += 16)
        for (int left = 0; left < DEPTH; left += BLOCK)
            for (int row = top; row < top + 16; row++, tile += BLOCK_SIZE) {
                const float unit = power_of_two(tile[0] - 133);
                for (int i = 0; i < BLOCK; i++)
                    values[row * row_step + (left + i) * input_step] = unit * (float)(int8_t)tile[1 + i];
            }
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "fma", "default")))
#endif
static void
accumulate(float sums[restrict WIDTH], const float *restrict inputs, const float *restrict weights)
{
    for (int first = 0; first < DEPTH; first += BLOCK, inputs += BLOCK, weights += BLOCK * WIDTH)
        for (int n = 0; n < WIDTH; n++) {
            float product = 0;
            for (int i = 0; i < BLOCK; i++) product += inputs[i] * weights[i * WIDTH + n];
            sums[n] += product;
        }
}

static bool is_zeros(const void *memory, size_t size)
{
    static const uint8_t zeros[INPUT_TILE_SIZE];
    return memcmp(memory, zeros, size) == 0;
}

/* Most of a test's job is padding, so zeros are spared the work. */
void cores_multiply(const uint8_t *const inputs[CORE_ROWS], const uint8_t *const weights[COLUMNS],
                    core_sums sums[COLUMNS][CORE_ROWS])
{
    static _Alignas(64) weight_tile columns[COLUMNS];
    static _Alignas(64) float rows[TILE_ROWS][DEPTH];
    int busy[COLUMNS], n_busy = 0;
    for (int column = 0; column < COLUMNS; column++) {
        if (is_zeros(weights[column], WEIGHT_TILE_SIZE)) continue;
        decode(weights[column], WIDTH, columns[column][0], 1, WIDTH);
        busy[n_busy++] = column;
    }
    for (int core_row = 0; n_busy && core_row < CORE_ROWS; core_row++) {
        if (is_zeros(inputs[core_row], INPUT_TILE_SIZE)) continue;
        decode(inputs[core_row], TILE_ROWS, rows[0], DEPTH, 1);
        int n_rows = TILE_ROWS;
        while (n_rows && is_zeros(rows[n_rows - 1], sizeof rows[0])) n_rows--;
        for (int i = 0; i < n_busy; i++)
            for (int row = 0; row < n_rows; row++)
                accumulate(sums[busy[i]][core_row][row], rows[row], columns[busy[i]][0]);
    }
}
