/* The firmware, the shims and the array of 4 by 8 cores, configured by the block-float kernel. It is told no shape: it
 * carries out the stream's instructions, and the cores multiply whatever the transfers bring them.
 *
 * The cores move in step, since a row shares its inputs and a column its weights. They run only while the firmware
 * waits, and outputs reach memory only when their own transfer is waited for. */
#include <stdlib.h>

#include "internal.h"

enum { MOST_QUEUED = 4, DESCRIPTORS = 16, STRIP_SIZE = CORE_ROWS * sizeof(core_sums) };
enum { TO_MEMORY, FROM_MEMORY_0, FROM_MEMORY_1, CHANNELS };

/* What each shim's channels are wired to: a column's outputs, a row's inputs or a column's weights. */
static const char wiring[COLUMNS][CHANNELS][3] = {
    {"C7", "A0", ""},   {"C3", "B7", ""},   {"C1", "A1", "B2"}, {"C0", "B0", "B1"},
    {"C2", "A2", "B3"}, {"C4", "B4", "B5"}, {"C5", "A3", "B6"}, {"C6", "", ""},
};

typedef struct {
    bool is_filled, is_queued;
    size_t size, offset;
    uint8_t *memory; /* once it is patched */
    int operand;
} descriptor;

typedef struct {
    descriptor *source;
    size_t moved, total;
    bool sends_token;
} transfer;

typedef struct {
    transfer queue[MOST_QUEUED];
    int count;
    bool addresses_tokens;
} channel;

typedef struct {
    const extent *operands;
    uint32_t further_tiles[COLUMNS][CORE_ROWS];
    bool is_set[COLUMNS][CORE_ROWS][2];
    descriptor descriptors[COLUMNS][DESCRIPTORS];
    channel channels[COLUMNS][CHANNELS];
    uint8_t *finished[COLUMNS]; /* outputs on their way to memory */
    size_t finished_size[COLUMNS];
} job;

static channel *channel_for(job *j, char operand, int lane)
{
    if (operand == 'B' && has_fault("rerouted") && lane == 7) return &j->channels[1][FROM_MEMORY_1];
    for (int shim = 0; shim < COLUMNS; shim++)
        for (int i = 0; i < CHANNELS; i++)
            if (wiring[shim][i][0] == operand && wiring[shim][i][1] == '0' + lane) return &j->channels[shim][i];
    refuse("nothing is wired to %c%d", operand, lane);
}

/* ---- The cores */

/* The channel's next tile, or NULL if none is coming. */
static const uint8_t *take_tile(channel *c, size_t size)
{
    transfer *t = c->queue;
    while (t < c->queue + c->count && t->moved == t->total) t++;
    if (t == c->queue + c->count) return NULL;
    REQUIRE(t->source->size % size == 0, "a transfer ends within a tile");
    const uint8_t *tile = t->source->memory + t->moved % t->source->size;
    t->moved += size;
    return tile;
}

static void round_down_to_bf16(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        bits = (bits + (bits >> 31 ? 0xffff : 0)) & 0xffff0000;
        memcpy(values + i, &bits, sizeof bits);
    }
}

static bool has_room_for_strip(job *j, int column)
{
    const channel *c = channel_for(j, 'C', column);
    size_t room = 0;
    for (int i = 0; i < c->count; i++) room += c->queue[i].total;
    return j->finished_size[column] + STRIP_SIZE <= room;
}

/* Every core makes one tile of outputs. False if any of them would wait for ever. */
static bool compute_strips(job *j)
{
    static _Alignas(64) core_sums sums[COLUMNS][CORE_ROWS];
    memset(sums, 0, sizeof sums);
    for (uint32_t tile = 0; tile <= j->further_tiles[0][0]; tile++) {
        const uint8_t *inputs[CORE_ROWS], *weights[COLUMNS];
        for (int row = 0; row < CORE_ROWS; row++)
            if (!(inputs[row] = take_tile(channel_for(j, 'A', row), INPUT_TILE_SIZE))) return false;
        for (int column = 0; column < COLUMNS; column++)
            if (!(weights[column] = take_tile(channel_for(j, 'B', column), WEIGHT_TILE_SIZE))) return false;
        cores_multiply(inputs, weights, sums);
        if (has_fault("bf16") && tile % 2) round_down_to_bf16((float *)sums, sizeof sums / sizeof(float));
    }
    for (int column = 0; column < COLUMNS; column++) {
        if (!has_room_for_strip(j, column)) return false;
        j->finished[column] = realloc(j->finished[column], j->finished_size[column] + STRIP_SIZE);
        REQUIRE(j->finished[column], "out of memory");
        memcpy(j->finished[column] + j->finished_size[column], sums[column], STRIP_SIZE);
        j->finished_size[column] += STRIP_SIZE;
    }
    return true;
}

/* ---- The instructions */

typedef struct {
    uint32_t column, row, offset;
} place;

static place place_of(uint32_t address)
{
    const place at = {address >> 25, address >> 20 & 31, address & 0xfffff};
    REQUIRE(at.column < COLUMNS && (at.row == 0 || (at.row >= 2 && at.row < 2 + CORE_ROWS)), "no register is at %#x",
            address);
    return at;
}

static descriptor *descriptor_at(job *j, uint32_t address)
{
    const place at = place_of(address);
    const uint32_t offset = at.offset - 0x1d000;
    REQUIRE(at.row == 0 && offset < 32 * DESCRIPTORS && offset % 32 == 0, "no descriptor is at %#x", address);
    descriptor *d = &j->descriptors[at.column][offset / 32];
    REQUIRE(!d->is_queued, "a descriptor is changed before its wait");
    return d;
}

static void fill_descriptor(job *j, const uint32_t *op)
{
    static const uint32_t contiguous[6] = {0, 0, 0xc0000000, 0x02000000, 0, 0x02000000};
    REQUIRE(!op[1] && op[4] && memcmp(op + 6, contiguous, sizeof contiguous) == 0, "an unknown kind of transfer");
    *descriptor_at(j, op[2]) = (descriptor){.is_filled = true, .size = (size_t)4 * op[4], .offset = op[5]};
}

static void patch_descriptor(job *j, const uint32_t *op)
{
    descriptor *d = descriptor_at(j, op[6] - 4);
    REQUIRE(!(op[2] | op[3] | op[4] | op[5] | op[7] | op[9] | op[11]) && op[8] < 3, "an unknown kind of patch");
    REQUIRE(d->is_filled && d->offset == op[10], "a patch and its descriptor differ in their offsets");
    const extent operand = j->operands[op[8]];
    REQUIRE(d->offset % 4 == 0 && d->offset + d->size <= operand.size, "a transfer runs past its buffer");
    d->memory = operand.bytes + d->offset;
    d->operand = (int)op[8];
}

/* A core keeps its registers between jobs and reads them when data arrives, so a late write may come too late. */
static void require_cores_set(const job *j)
{
    for (int column = 0; column < COLUMNS; column++)
        for (int row = 0; row < CORE_ROWS; row++) {
            REQUIRE(j->is_set[column][row][0] && j->is_set[column][row][1],
                    "a transfer is queued before every core has this job's values");
            REQUIRE(j->further_tiles[column][row] == j->further_tiles[0][0], "the cores differ in their K");
        }
}

static void queue_transfer(job *j, uint32_t shim, int index, uint32_t value)
{
    channel *c = &j->channels[shim][index];
    descriptor *d = &j->descriptors[shim][value & 15];
    const size_t repeats = (value >> 16 & 255) + 1;
    require_cores_set(j);
    REQUIRE(!(value & ~0x80ff000fU) && repeats <= 64, "%#x is not an entry of a queue, of up to 64 repeats", value);
    REQUIRE(d->memory && !d->is_queued, "a descriptor is queued unpatched, or again before its wait");
    REQUIRE(wiring[shim][index][0] == 'A' + d->operand, "operand %d is on channel %d of shim %u", d->operand, index,
            shim);
    REQUIRE(c->count < MOST_QUEUED, "more than %d transfers are outstanding on a channel", MOST_QUEUED);
    REQUIRE(index == TO_MEMORY ? repeats == 1 : !(value >> 31), "outputs repeat, or an input sends a token");
    if (wiring[shim][index][0] == 'A') counts.rows += TILE_ROWS;
    d->is_queued = true;
    c->queue[c->count++] = (transfer){d, 0, d->size * repeats, value >> 31 && c->addresses_tokens};
}

static void write_register(job *j, const uint32_t *op)
{
    const place at = place_of(op[2]);
    const uint32_t value = op[4];
    REQUIRE(!op[1] && !op[3], "a write has stray bits");
    if (at.row == 0) {
        REQUIRE(at.offset == 0x1d204 || at.offset == 0x1d214 || at.offset == 0x1d21c, "no queue is at %#x", op[2]);
        queue_transfer(j, at.column,
                       at.offset == 0x1d204   ? TO_MEMORY
                       : at.offset == 0x1d214 ? FROM_MEMORY_0
                                              : FROM_MEMORY_1,
                       value);
        return;
    }
    const bool is_mode = at.offset == 0xfc04;
    REQUIRE(is_mode ? value == 0 : at.offset == 0xfc00 && value >= 1, "%u is written to %#x", value, op[2]);
    REQUIRE(!j->is_set[at.column][at.row - 2][is_mode], "a core's value is written twice");
    j->is_set[at.column][at.row - 2][is_mode] = true;
    if (!is_mode) j->further_tiles[at.column][at.row - 2] = value;
}

static void address_tokens(job *j, const uint32_t *op)
{
    const place at = place_of(op[2]);
    REQUIRE(!op[1] && !op[3] && at.row == 0 && at.offset == 0x1d200 && op[4] == 0xf00 && op[5] == 0x1f00,
            "an unknown masked write");
    j->channels[at.column][TO_MEMORY].addresses_tokens = true;
}

static void retire_transfers(job *j)
{
    for (int shim = 0; shim < COLUMNS; shim++)
        for (channel *c = j->channels[shim]; c < j->channels[shim] + CHANNELS; c++)
            while (c->count && c->queue->moved == c->queue->total) {
                *c->queue->source = (descriptor){0};
                memmove(c->queue, c->queue + 1, (size_t)--c->count * sizeof *c->queue);
            }
}

static bool wait_for_outputs(job *j, const uint32_t *op, uint8_t **last_output)
{
    const uint32_t shim = op[2] >> 16;
    REQUIRE(shim < COLUMNS && !(op[2] & 0xffff) && op[3] == 0x00010100, "an unknown kind of wait");
    transfer *t = j->channels[shim][TO_MEMORY].queue;
    const int column = wiring[shim][TO_MEMORY][1] - '0';
    if (!j->channels[shim][TO_MEMORY].count || !t->sends_token) return false;
    while (j->finished_size[column] < t->total)
        if (!compute_strips(j)) return false;
    memcpy(t->source->memory, j->finished[column], t->total);
    memmove(j->finished[column], j->finished[column] + t->total, j->finished_size[column] -= t->total);
    *last_output = t->source->memory + t->total - sizeof(float);
    t->moved = t->total;
    retire_transfers(j);
    return true;
}

/* Its size in words, which it must also state. */
static size_t size_of(const uint32_t *op, size_t words_left)
{
    static const struct {
        uint32_t kind, words, size_at;
    } kinds[] = {{0, 6, 5}, {1, 12, 3}, {3, 7, 6}, {0x80, 4, 1}, {0x81, 12, 1}};
    for (size_t i = 0; words_left && i < sizeof kinds / sizeof *kinds; i++)
        if (op[0] == kinds[i].kind && kinds[i].words <= words_left && op[kinds[i].size_at] == 4 * kinds[i].words)
            return kinds[i].words;
    refuse("an operation is unknown, cut short or of the wrong size");
}

static bool carry_out(job *j, extent stream)
{
    const uint32_t *header = (const uint32_t *)stream.bytes, *op = header + 4, *end = header + stream.size / 4;
    REQUIRE(stream.size >= 16 && header[0] == 0x06040100 && header[1] == 0x108, "the stream's header is wrong");
    uint8_t *last_output = NULL;
    for (uint32_t left = header[2]; left; left--) {
        const size_t size = size_of(op, (size_t)(end - op));
        if (op[0] == 0) write_register(j, op);
        if (op[0] == 1) fill_descriptor(j, op);
        if (op[0] == 3) address_tokens(j, op);
        if (op[0] == 0x81) patch_descriptor(j, op);
        if (op[0] == 0x80 && !wait_for_outputs(j, op, &last_output)) return false;
        op += size;
    }
    REQUIRE(op == end && last_output, "the stream's count of operations is wrong, or it waits for nothing");
    for (int shim = 0; shim < COLUMNS; shim++)
        for (int i = 0; i < CHANNELS; i++)
            REQUIRE(!j->channels[shim][i].count && !j->finished_size[shim], "the job leaves data unread");
    if (is_due("wrong", counts.jobs)) memcpy(last_output, &(float){1000}, sizeof(float));
    return true;
}

bool array_run(extent image, extent stream, const extent operands[3])
{
    REQUIRE(get(image.bytes, 0, 8) == 0x11223344000000dd, "the PDI is not one, or is not flushed");
    job j = {.operands = operands};
    const bool has_ended = carry_out(&j, stream);
    for (int column = 0; column < COLUMNS; column++) free(j.finished[column]);
    return has_ended;
}
