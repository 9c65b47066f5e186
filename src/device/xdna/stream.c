#include "device/xdna/stream.h"

#include <assert.h>
#include <string.h>

#include "device/xdna/blocks.h"

/* The kinds of operation. Each also gives its own size in bytes. */
enum { WRITE = 0, BLOCK_WRITE = 1, MASKED_WRITE = 3, WAIT = 0x80, PATCH = 0x81 };

/* Row 0 of the array holds the shims, which reach memory. These are their registers, and then the cores'. */
enum {
    DESCRIPTORS = 0x1d000,
    DESCRIPTOR_BYTES = 32,
    OUTPUT_CONTROL = 0x1d200,
    OUTPUT_QUEUE = 0x1d204,
    INPUT_QUEUE_0 = 0x1d214,
    INPUT_QUEUE_1 = 0x1d21c,
    FIRST_CORE_ROW = 2,
    FURTHER_TILES = 0xfc00, /* along K, after the first */
    OUTPUT_MODE = 0xfc04,
};

enum { FLOAT_OUTPUTS = 0, HEADER_WORDS = 4, OPERATION_COUNT_WORD = 2, SIZE_WORD = 3 };
enum { WIDEST_FOR_ONE_DRAIN = 2048 }; /* past this N, the compiler gives each band a transfer of outputs of its own */
enum { INPUTS, WEIGHTS, OUTPUTS };    /* the command's operands */

typedef struct {
    uint32_t shim, queue;
} route;

/* The kernel's binary fixes which channel of which shim serves each row or column of cores. */
static const route input_routes[TK_XDNA_CORE_ROWS] = {
    {0, INPUT_QUEUE_0}, {2, INPUT_QUEUE_0}, {4, INPUT_QUEUE_0}, {6, INPUT_QUEUE_0}};
static const route weight_routes[TK_XDNA_COLUMNS] = {{3, INPUT_QUEUE_0}, {3, INPUT_QUEUE_1}, {2, INPUT_QUEUE_1},
                                                     {4, INPUT_QUEUE_1}, {5, INPUT_QUEUE_0}, {5, INPUT_QUEUE_1},
                                                     {6, INPUT_QUEUE_1}, {1, INPUT_QUEUE_0}};
static const uint32_t output_shims[TK_XDNA_COLUMNS] = {3, 2, 4, 1, 5, 6, 7, 0};

/* A job of two bands needs at most 6 of a shim's 16 descriptors, so none is used twice. */
typedef struct {
    tk_xdna_stream *stream;
    uint32_t n_descriptors[TK_XDNA_COLUMNS];
} writer;

static void add_words(writer *w, const uint32_t *words, size_t size_bytes)
{
    tk_xdna_stream *stream = w->stream;
    assert(stream->n_words + size_bytes / sizeof *words <= TK_XDNA_STREAM_WORDS);
    memcpy(stream->words + stream->n_words, words, size_bytes);
    stream->n_words += size_bytes / sizeof *words;
    stream->words[OPERATION_COUNT_WORD]++;
    stream->words[SIZE_WORD] += (uint32_t)size_bytes;
}

static uint32_t address_of(uint32_t column, uint32_t row, uint32_t offset)
{
    return column << 25 | row << 20 | offset;
}

static void add_write(writer *w, uint32_t address, uint32_t value)
{
    const uint32_t words[6] = {WRITE, 0, address, 0, value, sizeof words};
    add_words(w, words, sizeof words);
}

/* The firmware's patch replaces the descriptor's address with the operand's plus the offset. */
static void add_transfer(writer *w, route to, uint32_t operand, size_t offset_bytes, size_t size_bytes, int repeats)
{
    const uint32_t id = w->n_descriptors[to.shim]++, offset = (uint32_t)offset_bytes;
    const uint32_t descriptor = address_of(to.shim, 0, DESCRIPTORS + id * DESCRIPTOR_BYTES);
    const uint32_t bursts = 0xc0000000, cache_policy = 0x02000000, is_valid = 0x02000000;
    const uint32_t fill[12] = {BLOCK_WRITE, 0,       descriptor, sizeof fill, (uint32_t)(size_bytes / sizeof *fill),
                               offset,      0,       0,          bursts,      cache_policy,
                               0,           is_valid};
    const uint32_t patch[12] = {PATCH, sizeof patch, 0, 0, 0, 0, descriptor + 4, 0, operand, 0, offset, 0};
    add_words(w, fill, sizeof fill);
    add_words(w, patch, sizeof patch);
    uint32_t entry = id | (uint32_t)(repeats - 1) << 16;
    if (operand == OUTPUTS) { /* it is to send the firmware a token when it ends */
        const uint32_t control = address_of(to.shim, 0, OUTPUT_CONTROL);
        const uint32_t address_token[7] = {MASKED_WRITE, 0, control, 0, 0xf00, 0x1f00, sizeof address_token};
        add_words(w, address_token, sizeof address_token);
        entry |= 1U << 31;
    }
    add_write(w, address_of(to.shim, 0, to.queue), entry);
}

/* A row of cores reads its inputs again for each strip of a column, and a column its weights again for each band. */
static void add_bands(writer *w, int m, tk_xdna_shape shape, int first_band, int n_bands)
{
    const int column_outputs = shape.n / TK_XDNA_COLUMNS;
    const size_t input_bytes = tk_xdna_block_bytes(TK_XDNA_TILE_ROWS, shape.k);
    const size_t weight_bytes = tk_xdna_block_bytes(column_outputs, shape.k);
    for (int column = 0; column < TK_XDNA_COLUMNS; column++) {
        add_transfer(w, (route){output_shims[column], OUTPUT_QUEUE}, OUTPUTS,
                     tk_xdna_output_bytes(column * m + first_band * TK_XDNA_BAND_ROWS, column_outputs),
                     tk_xdna_output_bytes(n_bands * TK_XDNA_BAND_ROWS, column_outputs), 1);
        for (int band = first_band; band < first_band + n_bands; band++) {
            if (column < TK_XDNA_CORE_ROWS)
                add_transfer(w, input_routes[column], INPUTS, (size_t)(band * TK_XDNA_CORE_ROWS + column) * input_bytes,
                             input_bytes, column_outputs / TK_XDNA_TILE_OUTPUTS);
            add_transfer(w, weight_routes[column], WEIGHTS, column * weight_bytes, weight_bytes, 1);
        }
    }
}

void tk_xdna_stream_make(int n_bands, tk_xdna_shape shape, tk_xdna_stream *out)
{
    /* The header names the format's version, the chip's generation, and its 6 rows and 8 columns. */
    *out = (tk_xdna_stream){{0x06040100, 0x108, 0, HEADER_WORDS * sizeof(uint32_t)}, HEADER_WORDS};
    writer w = {.stream = out};
    for (uint32_t column = 0; column < TK_XDNA_COLUMNS; column++)
        for (uint32_t row = FIRST_CORE_ROW; row < FIRST_CORE_ROW + TK_XDNA_CORE_ROWS; row++) {
            add_write(&w, address_of(column, row, FURTHER_TILES), (uint32_t)(shape.k / TK_XDNA_TILE_INPUTS - 1));
            add_write(&w, address_of(column, row, OUTPUT_MODE), FLOAT_OUTPUTS);
        }
    const int together = shape.n <= WIDEST_FOR_ONE_DRAIN ? n_bands : 1;
    for (int band = 0; band < n_bands; band += together)
        add_bands(&w, n_bands * TK_XDNA_BAND_ROWS, shape, band, together);
    for (int band = 0; band < n_bands; band += together)
        for (int column = 0; column < TK_XDNA_COLUMNS; column++) {
            const uint32_t wait[4] = {WAIT, sizeof wait, output_shims[column] << 16, 0x00010100};
            add_words(&w, wait, sizeof wait);
        }
}
