/* An instruction stream is the AI Engine's "transaction" format: a header of 4 words, then operations on the registers
 * of the array's DMA engines. It fills descriptors, patches an operand's address into each, and queues them. */
#include "device/xdna/files.h"

#include <string.h>

#include "base/file.h"

#define LARGEST_FILE_BYTES (8 * TK_MIB) /* the paper's largest has 1 MiB */

enum { WRITE = 0, WRITE_BLOCK = 1, WRITE_MASKED = 3, AWAIT = 0x80, PATCH = 0x81 };

enum {
    HEADER_WORDS = 4,
    COLUMN_SHIFT = 25, /* in a register's address */
    FIRST_DESCRIPTOR = 0x1d000,
    N_DESCRIPTORS = 16,
    DESCRIPTOR_WORDS = 8,
    FIRST_CHANNEL = 0x1d200, /* each has a control register and a queue; the first two write to memory */
    N_CHANNELS = 4,
};

enum { INPUTS, WEIGHTS, OUTPUTS };

typedef struct {
    uint32_t words[DESCRIPTOR_WORDS];
    enum { SPENT, FILLED, PATCHED } state; /* only a patched one may be queued */
    uint32_t operand, offset_bytes;
} descriptor;

typedef struct {
    descriptor descriptors[TK_XDNA_COLUMNS][N_DESCRIPTORS];
    uint64_t reach_bytes[3], written_bytes;
    int input_run;
} trace;

static uint32_t within_column(uint32_t address)
{
    return address & ((1U << COLUMN_SHIFT) - 1);
}

static descriptor *descriptor_at(trace *t, uint32_t address)
{
    const uint32_t column = address >> COLUMN_SHIFT, offset = within_column(address) - FIRST_DESCRIPTOR;
    const uint32_t size = DESCRIPTOR_WORDS * sizeof(uint32_t);
    return column < TK_XDNA_COLUMNS && offset < N_DESCRIPTORS * size && offset % size == 0
               ? &t->descriptors[column][offset / size]
               : NULL;
}

static uint32_t size_of(uint32_t word)
{
    return word >> 20 & 1023;
}

static uint64_t stride_of(uint32_t word)
{
    return (word & 0xfffff) + 1;
}

/* In words from the start. Two dimensions wrap, unless their size is 0; the third takes the rest of the length; and a
 * fourth steps with each repetition. */
static uint64_t reach_of(const descriptor *d, uint32_t repeats)
{
    uint64_t left = d->words[0], last = 0;
    for (int dimension = 0; dimension < 3; dimension++) {
        const uint32_t word = d->words[3 + dimension], size = dimension < 2 ? size_of(word) : 0;
        const uint64_t count = size ? TK_MIN(size, left) : left;
        last += (count - 1) * stride_of(word);
        left = TK_CEIL_DIV(left, count);
    }
    return last + TK_MIN(d->words[6] >> 20 & 63, repeats - 1) * stride_of(d->words[6]) + 1;
}

/* A patch adds to the address that is there, and a repetition goes on from the one that is counted there. */
static bool starts_at_zero(const descriptor *d)
{
    return !d->words[1] && !(d->words[2] & 0xffff) && !(d->words[6] >> 26);
}

static bool queue_transfer(trace *t, uint32_t address, uint32_t value)
{
    const uint32_t column = address >> COLUMN_SHIFT, offset = within_column(address) - FIRST_CHANNEL;
    if (column >= TK_XDNA_COLUMNS || offset >= N_CHANNELS * 8 || offset % 8 != 4) return false;
    descriptor *d = &t->descriptors[column][value % N_DESCRIPTORS];
    const bool writes = offset / 8 < 2, is_chained = d->words[7] >> 26 & 1;
    if (d->state != PATCHED || !d->words[0] || is_chained || writes != (d->operand == OUTPUTS)) return false;
    const uint32_t repeats = (value >> 16 & 255) + 1;
    const uint64_t reach_bytes = d->offset_bytes + reach_of(d, repeats) * sizeof(uint32_t);
    t->reach_bytes[d->operand] = TK_MAX(t->reach_bytes[d->operand], reach_bytes);
    if (d->operand == INPUTS) t->input_run = 2 * (int)size_of(d->words[3]);
    if (writes) t->written_bytes += (uint64_t)d->words[0] * repeats * sizeof(uint32_t);
    d->state = SPENT;
    return true;
}

/* Returns the operation's length in words; 0 for one that the paper's kernels do not use. */
static size_t follow(trace *t, const uint32_t op[12])
{
    descriptor *d;
    switch (op[0]) {
    case WRITE: return op[5] == 24 && !op[3] && queue_transfer(t, op[2], op[4]) ? 6 : 0;
    case WRITE_MASKED: return op[6] == 28 && (within_column(op[2]) & ~0x18U) == FIRST_CHANNEL ? 7 : 0;
    case AWAIT: return op[1] == 16 ? 4 : 0;
    case WRITE_BLOCK:
        d = descriptor_at(t, op[2]);
        if (!d || op[3] != 48) return 0;
        memcpy(d->words, op + 4, sizeof d->words);
        d->state = FILLED;
        return starts_at_zero(d) ? 12 : 0;
    case PATCH:
        d = descriptor_at(t, op[6] - (uint32_t)sizeof(uint32_t));
        if (!d || op[1] != 48 || op[7] || op[8] > OUTPUTS || op[9] || op[11] || d->state != FILLED) return 0;
        d->state = PATCHED;
        d->operand = op[8];
        d->offset_bytes = op[10];
        return 12;
    default: return 0;
    }
}

static tk_status check_instructions(const tk_buffer *stream, int m, tk_xdna_shape shape, int *input_run, tk_error *err)
{
    uint32_t header[HEADER_WORDS] = {0};
    if (stream->size >= sizeof header) memcpy(header, stream->data, sizeof header);
    if (stream->size < sizeof header || header[3] != stream->size)
        return tk_fail(err, TK_INVALID, "it is cut short, or is not an instruction stream");
    if (!header[2]) return tk_fail(err, TK_INVALID, "it holds no instructions");
    trace t = {0};
    uint32_t count = 0;
    for (size_t at = sizeof header; at < stream->size; count++) {
        uint32_t op[12] = {0};
        memcpy(op, stream->data + at, TK_MIN(sizeof op, stream->size - at));
        const size_t size_bytes = follow(&t, op) * sizeof *op;
        if (!size_bytes || size_bytes > stream->size - at)
            return tk_fail(err, TK_UNSUPPORTED, "troika cannot follow its instruction at byte %zu", at);
        at += size_bytes;
    }
    if (count != header[2]) return tk_fail(err, TK_INVALID, "it holds %u instructions, and says %u", count, header[2]);
    const size_t output_bytes = tk_xdna_rows_bytes(m, shape.n);
    if (t.reach_bytes[INPUTS] != tk_xdna_rows_bytes(m, shape.k) ||
        t.reach_bytes[WEIGHTS] != tk_xdna_weight_bytes(shape) || t.reach_bytes[OUTPUTS] != output_bytes ||
        t.written_bytes != output_bytes)
        return tk_fail(err, TK_INVALID, "its transfers are not those of a 4-bit matmul of %d x %d x %d", m, shape.k,
                       shape.n);
    *input_run = t.input_run;
    return TK_OK;
}

tk_status tk_xdna_read_instructions(const char *path, int m, tk_xdna_shape shape, tk_buffer *out, int *input_run,
                                    tk_error *err)
{
    TK_TRY(tk_file_read(path, LARGEST_FILE_BYTES, out, err));
    const tk_status status = check_instructions(out, m, shape, input_run, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", path);
}

tk_status tk_xdna_read_array(const char *path, tk_buffer *out, tk_error *err)
{
    static const uint32_t start[] = {0xdd, 0x11223344, 0x55667788, 0x99aabbcc}; /* of every AMD device image */
    TK_TRY(tk_file_read(path, LARGEST_FILE_BYTES, out, err));
    if (out->size <= sizeof start || memcmp(out->data, start, sizeof start) != 0)
        return tk_fail(err, TK_INVALID, "%s is not a PDI file", path);
    return TK_OK;
}
