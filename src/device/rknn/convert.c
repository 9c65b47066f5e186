#include "device/rknn/convert.h"

#include <math.h>

#include "base/half.h"
#include "base/random.h"

#define VECTOR_BYTES 16 /* NEON's; the stand-in's hosts have vectors of this size too */
#include "kernel/simd/vector.h"

enum {
    SMALLEST_BLOCK = 8 * LANES,
    LINE_FLOATS = 4 * LANES,
};
_Static_assert(TK_RKNN_B_TILE % SMALLEST_BLOCK == 0 && (int)TK_RKNN_C_GROUP == LANES, "the loops rest on these");

void tk_rknn_rotation_init(tk_rknn_rotation *rotation, bool is_on)
{
    *rotation = (tk_rknn_rotation){.is_on = is_on};
    tk_random random = {3588};
    for (int block = SMALLEST_BLOCK; block <= TK_RKNN_LARGEST_BLOCK; block *= 2)
        for (int i = 0; i < block; i++)
            rotation->signs[block + i] = (tk_random_next(&random) & 1 ? 1.0F : -1.0F) / sqrtf((float)block);
}

/* ---- The rotation. Its outputs come in no particular order, which does not matter while both sides have the same. */

TK_INLINE void butterfly(vf *a, vf *b)
{
    const vf sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

/* Between neighbouring lanes. Three of these transform the eight values of two vectors. */
TK_INLINE void unzipping_butterfly(vf *a, vf *b)
{
    const vf x = *a, y = *b;
    *a = (vf){x[0], x[2], y[0], y[2]};
    *b = (vf){x[1], x[3], y[1], y[3]};
    butterfly(a, b);
}

TK_INLINE void butterflies_of_four(vf *a, vf *b, vf *c, vf *d)
{
    butterfly(a, b);
    butterfly(c, d);
    butterfly(a, c);
    butterfly(b, d);
}

TK_INLINE void transform_smallest_block(const float *in, const float *signs, float *out)
{
    vf v[8];
    UNROLL
    for (int i = 0; i < 8; i++) v[i] = vf_load(in + i * LANES) * vf_load(signs + i * LANES);
    UNROLL
    for (int i = 0; i < 3 * 8; i += 2) unzipping_butterfly(&v[i % 8], &v[i % 8 + 1]);
    butterflies_of_four(&v[0], &v[2], &v[4], &v[6]);
    butterflies_of_four(&v[1], &v[3], &v[5], &v[7]);
    UNROLL
    for (int i = 0; i < 8; i++) vf_store(out + i * LANES, v[i]);
}

/* Makes one transformed block of `count` (2 or 4) that are each `size` long. */
TK_INLINE void join_blocks(float *values, int size, int count)
{
    for (float *at = values; at < values + size; at += LANES) {
        vf v[4];
        UNROLL
        for (int i = 0; i < count; i++) v[i] = vf_load(at + i * size);
        if (count == 4)
            butterflies_of_four(&v[0], &v[1], &v[2], &v[3]);
        else
            butterfly(&v[0], &v[1]);
        UNROLL
        for (int i = 0; i < count; i++) vf_store(at + i * size, v[i]);
    }
}

/* `out` may be `in`. */
static void transform_block(const tk_rknn_rotation *rotation, const float *in, int block, float *out)
{
    for (int at = 0; at < block; at += SMALLEST_BLOCK)
        transform_smallest_block(in + at, rotation->signs + block + at, out + at);
    int size = SMALLEST_BLOCK;
    for (; 4 * size <= block; size *= 4)
        for (int at = 0; at < block; at += 4 * size) join_blocks(out + at, size, 4);
    if (size < block) join_blocks(out, size, 2);
}

/* Where blocks do not divide K, the last overlaps the one before, so that nothing is padded and no block is small. */
static void rotate(const tk_rknn_rotation *rotation, const float *in, int k, float *out)
{
    int block = TK_RKNN_LARGEST_BLOCK, done = 0;
    while (block > k) block /= 2;
    for (; done + block <= k; done += block) transform_block(rotation, in + done, block, out + done);
    if (done == k) return;
    memcpy(out + done, in + done, (size_t)(k - done) * sizeof *out);
    transform_block(rotation, out + k - block, block, out + k - block);
}

/* ---- Quantising */

TK_INLINE vi larger(vi a, vi b)
{
    return (vi)vf_select(a > b, (vf)a, (vf)b);
}

/* Magnitudes are compared by their bits, so that a NaN wins. */
static float largest_magnitude(const float *in, int k)
{
    vi largest[4] = {{0}};
    for (int at = 0; at < k; at += LINE_FLOATS) {
        UNROLL
        for (int i = 0; i < 4; i++) largest[i] = larger(largest[i], (vi)vu_load(in + at + i * LANES) & INT32_MAX);
    }
    const vi all = larger(larger(largest[0], largest[1]), larger(largest[2], largest[3]));
    return tk_float_from_bits((uint32_t)TK_MAX(TK_MAX(all[0], all[1]), TK_MAX(all[2], all[3])));
}

/* Adding 1.5 * 2^23 rounds a small float, and leaves the integer in its low bits. */
TK_INLINE void store_codes(const float *in, float gain, int8_t *codes)
{
    typedef float floats __attribute__((vector_size(LINE_FLOATS * sizeof(float))));
    typedef int32_t words __attribute__((vector_size(LINE_FLOATS * sizeof(int32_t))));
    typedef int16_t halves __attribute__((vector_size(LINE_FLOATS * sizeof(int16_t))));
    floats values;
    memcpy(&values, in, sizeof values);
    const halves narrowed = __builtin_convertvector((words)(values * gain + 0x1.8p23F), halves);
    const vb bytes = __builtin_convertvector(narrowed, vb);
    memcpy(codes, &bytes, sizeof bytes);
}

/* `rotated` is room for k floats. Returns the scale. */
static float quantize(const tk_rknn_rotation *rotation, const float *in, int k, float *rotated, int8_t *codes)
{
    if (rotation->is_on) {
        rotate(rotation, in, k, rotated);
        in = rotated;
    }
    const float largest = largest_magnitude(in, k), gain = tk_input_gain(largest);
    for (int at = 0; at < k; at += LINE_FLOATS) store_codes(in + at, gain, codes + at);
    return largest / 127;
}

/* One row's groups lie M * 16 bytes apart, so rows go in together, and fill whole cache lines. */
void tk_rknn_put_activations(const tk_rknn_rotation *rotation, const tk_rknn_rows *rows, int k, int8_t *a,
                             void *scratch)
{
    int8_t *codes = (int8_t *)((float *)scratch + k);
    for (int first = 0; first < rows->count; first += TK_RKNN_ROWS_AT_ONCE) {
        const int count = TK_MIN(TK_RKNN_ROWS_AT_ONCE, rows->count - first);
        for (int i = 0; i < count; i++)
            rows->scales[first + i] =
                quantize(rotation, rows->floats + (first + i) * rows->stride, k, scratch, codes + i * k);
        for (int input = 0; input < k; input += TK_RKNN_A_GROUP) {
            int8_t *to = a + tk_rknn_a_index(rows->height, rows->first_row + first, input);
            for (int i = 0; i < count; i++) memcpy(to + i * TK_RKNN_A_GROUP, codes + i * k + input, TK_RKNN_A_GROUP);
        }
    }
}

float tk_rknn_put_weights(const tk_rknn_rotation *rotation, const float *weights, int k, int segment_k, int n,
                          int output, int8_t *b, void *scratch)
{
    int8_t *codes = (int8_t *)((float *)scratch + k);
    const float scale = quantize(rotation, weights, k, scratch, codes);
    for (int first = 0; first < k; first += segment_k) {
        const int length = TK_MIN(segment_k, k - first);
        for (int input = 0; input < length; input += TK_RKNN_B_TILE)
            memcpy(b + (size_t)first * n + tk_rknn_b_index(length, input, output), codes + first + input,
                   TK_RKNN_B_TILE);
    }
    return scale;
}

/* ---- Results */

/* A cache line of each row's floats at a time. The sums for the next lie too far on for the processor to guess. */
TK_INLINE void take_lines(const tk_rknn_sums *sums, int n_segments, int output, const tk_rknn_rows *rows)
{
    const size_t group_stride = tk_rknn_c_index(rows->height, 0, TK_RKNN_C_GROUP);
    const size_t segment_stride = (size_t)sums->n * rows->height;
    vf scales[4], biases[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        scales[i] = vf_load(sums->scales + output + i * LANES);
        biases[i] = sums->biases ? vf_load(sums->biases + output + i * LANES) : vf_splat(0);
    }
    const int32_t *from = sums->c + tk_rknn_c_index(rows->height, rows->first_row, output);
    float *to = rows->floats + output;
    for (int row = 0; row < rows->count; row++, from += TK_RKNN_C_GROUP, to += rows->stride) {
        const float row_scale = rows->scales[row];
        prefetch(from, (ptrdiff_t)((8 + row % 4) * group_stride * sizeof *from));
        UNROLL
        for (int i = 0; i < 4; i++) {
            vu sum = vu_load(from + i * group_stride);
            for (int s = 1; s < n_segments; s++) sum += vu_load(from + i * group_stride + s * segment_stride);
            vf_store(to + i * LANES, vf_from((vi)sum) * (scales[i] * row_scale) + biases[i]);
        }
    }
}

void tk_rknn_take_results(const tk_rknn_sums *sums, int begin, int end, const tk_rknn_rows *rows)
{
    const tk_rknn_rows own = *rows; /* which no store can alias */
    for (int output = begin; output < end; output += LINE_FLOATS)
        if (sums->n_segments == 1)
            take_lines(sums, 1, output, &own);
        else
            take_lines(sums, sums->n_segments, output, &own);
}
