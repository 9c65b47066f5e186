/* The array of 4 by 8 cores. It is told no shape: it carries out the stream's DMA transfers, and the cores multiply
 * what arrives. So the paper's own streams run here too, and an operand's layout is whatever they make of it.
 *
 * Every other column feeds 64 rows of inputs to one row of cores. Each column takes weights, and returns blocks of 256
 * rows by 64 outputs. Sums are floats, and are rounded to BF16 once; how the real cores round is not known. */
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

enum { COLUMNS = 8, CORE_ROWS = 4, ROWS = 64, DEPTH = 128, WIDTH = 64, TILE_WORDS = 1088, MOST_QUEUED = 8 };
enum { TO_MEMORY, FROM_MEMORY_0 = 2, FROM_MEMORY_1, CHANNELS };

typedef struct {
    uint32_t words[8], repeats;
    extent memory;
} transfer;

typedef struct {
    transfer queued[COLUMNS][CHANNELS][MOST_QUEUED];
    int counts[COLUMNS][CHANNELS];
} schedule;

static void read_stream(extent stream, const extent operands[3], schedule *s)
{
    transfer slots[COLUMNS][16] = {0};
    size_t at = 16;
    for (uint64_t left = get(stream.bytes, 8, 4); left; left--) {
        REQUIRE(at + 16 <= stream.size, "the stream ends early");
        const uint8_t *op = stream.bytes + at;
        const uint64_t address = get(op, op[0] == 0x81 ? 24 : 8, 4), column = address >> 25 & 7;
        transfer *slot = &slots[column][address >> 5 & 15];
        if (op[0] == 0x01) {
            *slot = (transfer){0};
            memcpy(slot->words, op + 16, sizeof slot->words);
        } else if (op[0] == 0x81) {
            const uint64_t operand = get(op, 32, 4), offset = get(op, 40, 8);
            REQUIRE(operand < 3 && offset < operands[operand].size, "a transfer starts outside its buffer");
            slot->memory = (extent){operands[operand].bytes + offset, operands[operand].size - offset};
        } else if (op[0] == 0x00) {
            const uint64_t channel = address >> 3 & 3, value = get(op, 16, 4);
            REQUIRE(s->counts[column][channel] < MOST_QUEUED, "too many transfers");
            transfer *t = &s->queued[column][channel][s->counts[column][channel]++];
            *t = slots[column][value & 15];
            t->repeats = (uint32_t)(value >> 16 & 255) + 1;
        }
        at += get(op, op[0] >= 0x80 ? 4 : op[0] == 0x01 ? 12 : op[0] == 0x00 ? 20 : 24, 4);
    }
}

static size_t step(uint32_t word)
{
    return (size_t)(word & 0xfffff) + 1;
}

static size_t wrap(uint32_t word)
{
    return word >> 20 & 0x3ff;
}

/* Moves words [first, first + count) of all that the transfer carries. */
static void move(const transfer *t, size_t first, size_t count, void *data, bool to_memory)
{
    const size_t length = t->words[0], run = wrap(t->words[3]), runs = wrap(t->words[4]);
    REQUIRE(run && runs && step(t->words[3]) == 1 && first % run == 0 && count % run == 0,
            "an unknown kind of transfer");
    REQUIRE(first + count <= length * t->repeats, "the cores wait for data that never comes");
    for (size_t done = 0; done < count; done += run) {
        const size_t repeat = (first + done) / length, index = (first + done) % length / run;
        const size_t word = repeat % ((t->words[6] >> 20 & 63) + 1) * step(t->words[6]) +
                            index / runs * step(t->words[5]) + index % runs * step(t->words[4]);
        REQUIRE(4 * (word + run) <= t->memory.size, "a transfer runs past its buffer");
        uint8_t *memory = t->memory.bytes + 4 * word, *other = (uint8_t *)data + 4 * done;
        memcpy(to_memory ? memory : other, to_memory ? other : memory, 4 * run);
    }
}

static float widen(uint16_t half)
{
    return (union {
               uint32_t bits;
               float value;
           }){(uint32_t)half << 16}
        .value;
}

static uint16_t narrow(float value)
{
    const uint32_t bits = (union {
                              float value;
                              uint32_t bits;
                          }){value}
                              .bits;
    return (uint16_t)((bits >> 16) + ((bits & 0xffff) > 0x8000 || (bits & 0x1ffff) == 0x18000));
}

/* Reads the tile from end to end. Returns false, sparing the work, if every scale is zero. */
static bool unpack(const uint8_t *tile, float weights[DEPTH][WIDTH])
{
    static const uint8_t no_scales[2 * WIDTH];
    const uint8_t *scales = tile + DEPTH * WIDTH / 2, *zeros = scales + sizeof no_scales;
    if (memcmp(scales, no_scales, sizeof no_scales) == 0) return false;
    const int first_shift = has_fault("nibbles") ? 4 : 0;
    for (int top = 0; top < DEPTH; top += 8)
        for (int left = 0; left < WIDTH; left += 8)
            for (int k = top; k < top + 8; k++, tile += 4)
                for (int i = 0; i < 8; i++) {
                    const int code = tile[i / 2] >> (i % 2 * 4 ^ first_shift) & 15;
                    const int zero = zeros[2 * left + k % 2 * 8 + i]; /* a vector spans two inputs */
                    weights[k][left + i] = (float)(code - zero) * widen((uint16_t)get(scales, 2 * (left + i), 2));
                }
    return true;
}

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "fma", "default")))
#endif
static void
accumulate(float sums[restrict WIDTH], const uint16_t inputs[DEPTH], float weights[restrict DEPTH][WIDTH])
{
    typedef float lanes __attribute__((vector_size(WIDTH), aligned(4), may_alias));
    lanes *sum = (lanes *)sums, a = sum[0], b = sum[1], c = sum[2], d = sum[3];
    for (int k = 0; k < DEPTH; k++) {
        const float input = widen(inputs[k]);
        const lanes *row = (const lanes *)weights[k];
        a += input * row[0];
        b += input * row[1];
        c += input * row[2];
        d += input * row[3];
    }
    sum[0] = a;
    sum[1] = b;
    sum[2] = c;
    sum[3] = d;
}

/* One block of outputs. A row of inputs that starts with garbage is NaN throughout, so that too is spared. */
static void compute_block(const uint16_t *inputs, size_t k, const transfer *weights, size_t block, uint16_t *outputs)
{
    static _Alignas(64) float sums[CORE_ROWS * ROWS][WIDTH], unpacked[DEPTH][WIDTH];
    memset(sums, 0, sizeof sums);
    for (size_t tile = 0; tile < k / DEPTH; tile++) {
        uint8_t packed[4 * TILE_WORDS];
        move(weights, (block * k / DEPTH + tile) * TILE_WORDS, TILE_WORDS, packed, false);
        if (!unpack(packed, unpacked)) continue;
        for (size_t row = 0; row < CORE_ROWS * ROWS; row++)
            if (inputs[row * k] != 0xffff) accumulate(sums[row], inputs + row * k + tile * DEPTH, unpacked);
    }
    for (size_t row = 0; row < CORE_ROWS * ROWS; row++)
        for (int n = 0; n < WIDTH; n++) *outputs++ = inputs[row * k] == 0xffff ? 0xffff : narrow(sums[row][n]);
}

/* The inputs of a row of cores arrive in pieces of 64 rows, as wide as the transfer's innermost run. */
static void gather_inputs(const transfer *t, size_t k, size_t n_blocks, uint16_t *inputs)
{
    const size_t run = wrap(t->words[3]);
    REQUIRE(t->words[0] == ROWS * k / 2 && t->repeats == n_blocks && run, "the inputs do not match the weights");
    for (size_t piece = 0, word = 0; piece < k / 2 / run; piece++)
        for (size_t row = 0; row < ROWS; row++, word += run)
            move(t, word, run, inputs + row * k + 2 * piece * run, false);
}

/* A test's PDI says which K and run of inputs it is for; a real one keeps that to itself. */
static void check_image(extent image, size_t k, size_t run)
{
    char expected[32];
    snprintf(expected, sizeof expected, "test K=%zu run=%zu\n", k, run);
    REQUIRE(get(image.bytes, 0, 8) == 0x11223344000000dd, "the PDI is not one, or is not flushed");
    REQUIRE(memcmp(image.bytes + 16, "test", 4) != 0 || memcmp(image.bytes + 16, expected, strlen(expected)) == 0,
            "a stream for a K of %zu in runs of %zu meets another array", k, run);
}

void array_run(extent image, extent stream, const extent operands[3])
{
    static uint16_t outputs[CORE_ROWS * ROWS * WIDTH];
    schedule s = {0};
    read_stream(stream, operands, &s);
    const size_t k = s.queued[0][FROM_MEMORY_0][0].words[0] * 2 / ROWS, block_words = sizeof outputs / 4;
    check_image(image, k, 2 * wrap(s.queued[0][FROM_MEMORY_0][0].words[3]));
    uint16_t *inputs = malloc(CORE_ROWS * ROWS * k * sizeof *inputs);
    REQUIRE(inputs, "out of memory");
    const int n_rounds = s.counts[0][TO_MEMORY];
    const bool is_wrong = is_due("wrong", counts.jobs);
    for (int round = 0; round < n_rounds; round++) {
        const size_t n_blocks = s.queued[0][TO_MEMORY][round].words[0] / block_words;
        for (size_t row = 0; row < CORE_ROWS; row++)
            gather_inputs(&s.queued[2 * row][FROM_MEMORY_0][round], k, n_blocks, inputs + row * ROWS * k);
        for (int column = 0; column < COLUMNS; column++)
            for (size_t block = 0; block < n_blocks; block++) {
                /* Where the first channel carries inputs, the weights take the second. */
                compute_block(inputs, k, &s.queued[column][column % 2 ? FROM_MEMORY_0 : FROM_MEMORY_1][round], block,
                              outputs);
                if (is_wrong && round == n_rounds - 1 && column == COLUMNS - 1 && block == n_blocks - 1)
                    outputs[CORE_ROWS * ROWS * WIDTH - 1] = narrow(1000);
                move(&s.queued[column][TO_MEMORY][round], block * block_words, block_words, outputs, true);
            }
    }
    free(inputs);
}
