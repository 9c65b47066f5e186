/* The reference kernels, in plain C. They define what the vector kernels must compute. */
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"
#include "kernel/block.h"
#include "kernel/kernels.h"

static int sum_of(const int8_t *codes, int n)
{
    int sum = 0;
    for (int i = 0; i < n; i++) sum += codes[i];
    return sum;
}

static int dot(const int8_t *a, const int8_t *b, int n)
{
    int sum = 0;
    for (int i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

/* Returns the scale. Magnitudes are compared by their bits, so that a NaN wins and reaches the output. */
static float quantize_run(const float *in, int n, bool paired, int8_t *codes)
{
    uint32_t largest = 0;
    for (int i = 0; i < n; i++) {
        largest = TK_MAX(largest, tk_float_bits(fabsf(in[i])));
        if (paired) largest = TK_MAX(largest, tk_float_bits(fabsf(in[i] + in[i ^ 1])));
    }
    const float gain = tk_input_gain(tk_float_from_bits(largest));
    for (int i = 0; i < n; i++) codes[i] = (int8_t)lrintf(in[i] * gain);
    return tk_float_from_bits(largest) / 127;
}

static void quantize(tk_input_format format, const float *in, int k, tk_record *records, size_t stride)
{
    for (int first = 0; first < k; first += TK_SLAB) {
        tk_record *record = records + first / TK_SLAB * stride;
        if (tk_input_is_per_slab(format)) {
            record->slab.scale = quantize_run(in + first, TK_SLAB, tk_input_is_paired(format), record->codes);
            for (int s = 0; s < 16; s++) record->slab.sums_of_16[s] = (int16_t)sum_of(record->codes + 16 * s, 16);
            for (int s = 0; s < 8; s++) record->slab.sums_of_32[s] = (int16_t)sum_of(record->codes + 32 * s, 32);
            continue;
        }
        for (int g = 0; g < TK_MIN(TK_SLAB, k - first) / TK_GROUP; g++) {
            int8_t *codes = record->codes + g * TK_GROUP;
            record->group.scales[g] =
                quantize_run(in + first + g * TK_GROUP, TK_GROUP, tk_input_is_paired(format), codes);
            record->group.negated_sums[g] = -sum_of(codes, TK_GROUP);
        }
    }
}

static float add_slab(tk_type type, const tk_block *block, const tk_record *record, float sum)
{
    const int size = tk_layout_of(type).sub_block;
    int products = 0, minimums = 0;
    for (int s = 0; s < TK_SLAB / size; s++) {
        products += block->sub_scales[s] * dot(block->values + s * size, record->codes + s * size, size);
        minimums += block->sub_minimums[s] * sum_of(record->codes + s * size, size);
    }
    const float value = tk_layout_of(type).has_minimum
                            ? fmaf(block->scale, (float)products, -(block->minimum * (float)minimums))
                            : block->scale * (float)products;
    return fmaf(record->slab.scale, value, sum);
}

static float add_groups(tk_type type, const tk_block *block, const tk_record *record, int first_group, float sum)
{
    for (int i = 0; i < tk_type_describe(type).block_inputs / TK_GROUP; i++) {
        const int8_t *codes = record->codes + (first_group + i) * TK_GROUP;
        const float scale = record->group.scales[first_group + i];
        sum = fmaf((float)dot(block->values + i * TK_GROUP, codes, TK_GROUP), block->scale * scale, sum);
        if (tk_layout_of(type).has_minimum) sum = fmaf(block->minimum, scale * (float)sum_of(codes, TK_GROUP), sum);
    }
    return sum;
}

/* Copies `count` weights of one column, from input `first` on, as the file had them. */
static void fetch(tk_type type, const tk_matmul *job, int column, int first, int count, uint8_t *out)
{
    const uint8_t *panel = job->weights + column / TK_PANEL_COLUMNS * job->panel_bytes;
    tk_panel_row(type, panel + tk_panel_bytes(type, first), column % TK_PANEL_COLUMNS, count, out);
}

static void matmul_quantized(tk_type type, const tk_matmul *job)
{
    const int block_inputs = tk_type_describe(type).block_inputs;
    for (int column = 0; column < job->n_panels * TK_PANEL_COLUMNS; column++)
        for (int first = 0; first < job->k; first += block_inputs) {
            uint8_t bytes[TK_MAX_BLOCK_BYTES];
            tk_block block;
            fetch(type, job, column, first, block_inputs, bytes);
            tk_block_decode(type, bytes, &block);
            for (int row = 0; row < job->m; row++) {
                const tk_record *record = (const tk_record *)job->inputs + first / TK_SLAB * job->input_stride + row;
                float *out = job->out + row * job->out_stride + column;
                const float sum = first ? *out : 0;
                *out = tk_layout_of(type).sub_block ? add_slab(type, &block, record, sum)
                                                    : add_groups(type, &block, record, first % TK_SLAB / TK_GROUP, sum);
            }
        }
}

static void matmul_float(tk_type type, const tk_matmul *job)
{
    for (int column = 0; column < job->n_panels * TK_PANEL_COLUMNS; column++)
        for (int first = 0; first < job->k; first += TK_SLAB) {
            const int count = TK_MIN(TK_SLAB, job->k - first);
            uint8_t bytes[TK_SLAB * sizeof(float)];
            float weights[TK_SLAB];
            fetch(type, job, column, first, count, bytes);
            tk_row_to_float(type, bytes, count, weights);
            for (int row = 0; row < job->m; row++) {
                const float *in = (const float *)job->inputs + row * job->input_stride + first;
                float *out = job->out + row * job->out_stride + column;
                float sum = first ? *out : 0;
                for (int i = 0; i < count; i++) sum = fmaf(in[i], weights[i], sum);
                *out = sum;
            }
        }
}

static void rms_norm(float *out, const float *in, const float *weights, int n, float epsilon)
{
    double squares = 0;
    for (int i = 0; i < n; i++) squares += (double)in[i] * in[i];
    const float gain = 1 / sqrtf((float)(squares / n) + epsilon);
    for (int i = 0; i < n; i++) out[i] = in[i] * gain * weights[i];
}

static void layer_norm(float *out, const float *in, const float *gains, const float *biases, int n, float epsilon)
{
    double mean = 0, squares = 0;
    for (int i = 0; i < n; i++) mean += in[i];
    mean /= n;
    for (int i = 0; i < n; i++) squares += (in[i] - mean) * (in[i] - mean);
    const double scale = 1 / sqrt(squares / n + epsilon);
    for (int i = 0; i < n; i++) out[i] = (float)((in[i] - mean) * scale * gains[i] + biases[i]);
}

static void gelu(float *out, const float *in, int n)
{
    for (int i = 0; i < n; i++) out[i] = (float)(0.5 * in[i] * erfc(-in[i] * M_SQRT1_2));
}

static void add(float *out, const float *a, const float *b, int n)
{
    for (int i = 0; i < n; i++) out[i] = a[i] + b[i];
}

static void blend(float *out, const float *a, float a_share, const float *b, float b_share, int n)
{
    for (int i = 0; i < n; i++) out[i] = fmaf(a[i], a_share, b[i] * b_share);
}

static void swiglu(float *out, const float *gate, const float *up, int n)
{
    for (int i = 0; i < n; i++) out[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

static void geglu(float *out, const float *gate, const float *up, int n)
{
    for (int i = 0; i < n; i++) {
        const double x = gate[i];
        out[i] = (float)(0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)))) * up[i];
    }
}

static void to_f16(uint16_t *out, const float *in, int n)
{
    for (int i = 0; i < n; i++) out[i] = tk_f16_from_float(in[i]);
}

static void scale_columns(uint16_t *out, const int8_t *codes, const uint16_t *scales, int n_rows)
{
    for (int i = 0; i < n_rows * TK_PANEL_COLUMNS; i++)
        out[i] = tk_f16_from_float((float)codes[i] * tk_f16_to_float(scales[i % TK_PANEL_COLUMNS]));
}

static void scale_rows(uint16_t *out, const int8_t *codes, const uint16_t *scales, int n_rows)
{
    for (int i = 0; i < n_rows * TK_PANEL_COLUMNS; i++)
        out[i] = tk_f16_from_float((float)codes[i] * tk_f16_to_float(scales[i / TK_PANEL_COLUMNS]));
}

static void rotate(float *x, const float *cosines, const float *sines, int i, int j)
{
    const float first = x[i], second = x[j];
    x[i] = fmaf(first, cosines[i], second * sines[i]);
    x[j] = fmaf(second, cosines[j], first * sines[j]);
}

static void rope_adjacent(float *x, const float *cosines, const float *sines, int dims)
{
    for (int i = 0; i < dims; i += 2) rotate(x, cosines, sines, i, i + 1);
}

static void rope_halves(float *x, const float *cosines, const float *sines, int dims)
{
    for (int i = 0; i < dims / 2; i++) rotate(x, cosines, sines, i, i + dims / 2);
}

static tk_softmax page_weights(float scores[TK_PAGE_TOKENS], int begin, int end, float scale)
{
    tk_softmax result = {-INFINITY, 0};
    for (int i = begin; i < end; i++) result.largest = fmaxf(result.largest, scores[i] * scale);
    for (int i = 0; i < TK_PAGE_TOKENS; i++) {
        const float exponent = i >= begin && i < end ? scores[i] * scale - result.largest : -INFINITY;
        scores[i] = exponent < TK_SMALLEST_EXPONENT ? 0 : expf(exponent);
        result.sum += scores[i];
    }
    return result;
}

static void sigmoid_gate(float *out, const float *in, const float *gate, int n)
{
    for (int i = 0; i < n; i++) out[i] = in[i] / (1 + expf(-gate[i]));
}

static void convolve(float *out, const float *rows, const float *weights, int taps, int n)
{
    for (int i = 0; i < n; i++) {
        float x = 0;
        for (int tap = 0; tap < taps; tap++) x = fmaf(rows[tap * n + i], weights[tap * n + i], x);
        out[i] = x / (1 + expf(-x));
    }
}

static void delta(const tk_delta *job)
{
    for (int token = 0; token < job->n_tokens; token++) {
        const float *query = job->inputs + token * job->input_stride, *key = query + job->key_dim;
        for (int column = 0; column < job->n_columns; column++) {
            const int within = column % TK_DELTA_COLUMNS, at = (column - within) * job->key_dim + within;
            const float *from = (token ? job->to : job->from) + at;
            float *to = job->to + at;
            double recalled = 0, answer = 0;
            for (int i = 0; i < job->key_dim; i++) {
                to[i * TK_DELTA_COLUMNS] = job->decays[token] * from[i * TK_DELTA_COLUMNS];
                recalled += (double)to[i * TK_DELTA_COLUMNS] * key[i];
            }
            const float correction = job->strengths[token] * (key[job->key_dim + column] - (float)recalled);
            for (int i = 0; i < job->key_dim; i++) {
                to[i * TK_DELTA_COLUMNS] += key[i] * correction;
                answer += (double)to[i * TK_DELTA_COLUMNS] * query[i];
            }
            job->out[token * job->n_columns + column] = (float)answer;
        }
    }
}

#define TABLE tk_kernels_ref
#define TABLE_NAME "ref"
#include "kernel/table.h"
