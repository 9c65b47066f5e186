#include "device/xdna/tiles.h"

#include <math.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/pool.h"
#include "kernel/block.h"

enum {
    GROUP = TK_XDNA_TILE_INPUTS,
    SCALES_AT = 4096,
    ZEROS_AT = 4224,
    LARGEST_CODE = 15,
    LANES = 16, /* a loop of a fixed length is one that compilers vectorise at -O2 */
};

/* One output's share of a tile. */
typedef struct {
    uint8_t codes[GROUP];
    uint16_t scale;
    uint8_t zero;
} group;

static inline uint16_t to_bf16(float value)
{
    const uint32_t bits = tk_float_bits(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

void tk_xdna_narrow_row(uint16_t *restrict out, const float *restrict in, int width, int padded_width)
{
    size_t i = 0;
    for (; i + LANES <= (size_t)width; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) out[i + lane] = to_bf16(in[i + lane]);
    for (; i < (size_t)width; i++) out[i] = to_bf16(in[i]);
    memset(out + width, 0, (size_t)(padded_width - width) * sizeof *out);
}

void tk_xdna_widen_row(float *restrict out, const uint16_t *restrict in, int width)
{
    size_t i = 0;
    for (; i + LANES <= (size_t)width; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) out[i + lane] = tk_bf16_to_float(in[i + lane]);
    for (; i < (size_t)width; i++) out[i] = tk_bf16_to_float(in[i]);
}

static void read_awq(const uint8_t *block, group *out)
{
    uint16_t header[2];
    memcpy(header, block, sizeof header);
    out->scale = to_bf16(tk_f16_to_float(header[0]));
    out->zero = (uint8_t)tk_f16_to_float(header[1]);
    for (int first = 0; first < GROUP; first += TK_GROUP)
        for (int i = 0; i < TK_GROUP / 2; i++) {
            const uint8_t pair = block[sizeof header + first / 2 + i];
            out->codes[first + i] = pair & LARGEST_CODE;
            out->codes[first + i + TK_GROUP / 2] = pair >> 4;
        }
}

/* NaN gives 0. */
static inline int nearest_code(float value)
{
    const float raised = value + 0.5F, at_least = raised > 0 ? raised : 0;
    return (int)(at_least < LARGEST_CODE ? at_least : LARGEST_CODE);
}

/* Returns the squared error of codes that span `low` to `high`. */
static float quantize_between(const float *restrict weights, float low, float high, group *restrict out)
{
    out->scale = to_bf16((high - low) / LARGEST_CODE);
    const float scale = tk_bf16_to_float(out->scale), gain = scale > 1e-30F ? 1 / scale : 0;
    const int zero = out->zero = (uint8_t)nearest_code(-low * gain);
    float squares[LANES] = {0}, sum = 0;
    for (int first = 0; first < GROUP; first += LANES)
        for (int lane = 0; lane < LANES; lane++) {
            const int code = nearest_code(weights[first + lane] * gain + (float)zero);
            const float error = weights[first + lane] - scale * (float)(code - zero);
            squares[lane] += error * error;
            out->codes[first + lane] = (uint8_t)code;
        }
    for (int lane = 0; lane < LANES; lane++) sum += squares[lane];
    return sum;
}

/* Clipping the few extreme weights often leaves less error than spanning them. */
static void quantize(const float *weights, group *out)
{
    static const float clippings[] = {0.95F, 0.9F, 0.85F};
    float low = 0, high = 0;
    for (int i = 0; i < GROUP; i++) {
        low = TK_MIN(weights[i], low);
        high = TK_MAX(weights[i], high);
    }
    float least = quantize_between(weights, low, high, out);
    for (size_t i = 0; i < TK_COUNT(clippings); i++) {
        group trial;
        const float error = quantize_between(weights, low * clippings[i], high * clippings[i], &trial);
        if (error < least) *out = trial;
        least = fminf(least, error);
    }
}

/* The tile starts as zeros. */
static void put_group(uint8_t *tile, int output, const group *from)
{
    uint8_t *codes = tile + output / 8 * 32 + output % 8 / 2;
    for (int i = 0; i < GROUP; i++) codes[i / 8 * 256 + i % 8 * 4] |= (uint8_t)(from->codes[i] << output % 2 * 4);
    memcpy(tile + SCALES_AT + output * sizeof from->scale, &from->scale, sizeof from->scale);
    uint8_t *zero = tile + ZEROS_AT + output / 8 * 16 + output % 8;
    zero[0] = zero[8] = from->zero;
}

typedef struct {
    const tk_packed *from;
    tk_xdna_shape shape;
    uint8_t *tiles;
    float *scratch; /* for each thread, a row of floats that is zero past the matrix's K, and room for a stored row */
} pack_job;

static void pack_output(const pack_job *job, int output, uint8_t *strip, float *floats)
{
    const tk_packed *from = job->from;
    uint8_t *row = (uint8_t *)(floats + job->shape.k);
    tk_panel_row(from->type, tk_packed_panel(from, output), output % TK_PANEL_COLUMNS, from->k, row);
    if (from->type != TK_AWQ128) tk_row_to_float(from->type, row, from->k, floats);
    for (int first = 0; first < from->k; first += GROUP, strip += TK_XDNA_TILE_BYTES) {
        group weights;
        if (from->type == TK_AWQ128)
            read_awq(row + tk_type_row_bytes(TK_AWQ128, (size_t)first), &weights);
        else
            quantize(floats + first, &weights);
        put_group(strip, output % TK_XDNA_TILE_OUTPUTS, &weights);
    }
}

static void pack_strips(void *context, int first, int end, int thread)
{
    const pack_job *job = context;
    const size_t strip_bytes = (size_t)(job->shape.k / GROUP) * TK_XDNA_TILE_BYTES;
    for (int index = first; index < end; index++) {
        const int place = index % TK_XDNA_COLUMNS * (job->shape.n / TK_XDNA_N_STEP) + index / TK_XDNA_COLUMNS;
        uint8_t *strip = job->tiles + place * strip_bytes;
        memset(strip, 0, strip_bytes);
        const int last = TK_MIN((index + 1) * TK_XDNA_TILE_OUTPUTS, job->from->n);
        for (int output = index * TK_XDNA_TILE_OUTPUTS; job->from->panels && output < last; output++)
            pack_output(job, output, strip, job->scratch + (size_t)thread * 2 * job->shape.k);
    }
}

tk_status tk_xdna_pack(const tk_packed *from, tk_xdna_shape shape, uint8_t *tiles, const tk_cores *cores, tk_error *err)
{
    pack_job job = {from, shape, tiles, tk_calloc((size_t)cores->threads * 2 * shape.k, sizeof(float))};
    if (!job.scratch) return tk_fail_memory(err, "packing weights for the NPU");
    tk_pool *pool = NULL;
    const tk_status status = tk_pool_create(cores, &pool, err);
    if (status == TK_OK) tk_pool_run(pool, shape.n / TK_XDNA_TILE_OUTPUTS, TK_XDNA_COLUMNS, pack_strips, &job);
    tk_pool_destroy(pool);
    tk_free(job.scratch);
    return status;
}
