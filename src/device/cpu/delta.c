/* A recurrent layer as a step. A unit is one value head of one span: its convolution, then its tokens one after the
 * other, so that their bits do not depend on where a pass was cut. */
#include <math.h>
#include <string.h>

#include "base/region.h"
#include "device/cpu/internal.h"

#define UNIT_LENGTH_EPSILON 1e-6F /* fixed by the architecture */

/* A thread's scratch memory. A row is the head's query, key and value. */
typedef struct {
    float *weights;   /* a row for each tap */
    float *raw;       /* taps - 1 earlier rows, then the tokens' */
    float *convolved; /* the tokens' rows, with zeros up to the matrix's columns */
    float *recalled;
    float *gains; /* that make a query's and a key's RMS norm what the rule wants */
} buffers;

typedef struct {
    const tk_cpu *cpu;
    const tk_op *op;
} delta_job;

static int columns_of(const tk_recurrent_shape *shape)
{
    return TK_ROUND_UP(shape->value_dim, TK_DELTA_COLUMNS);
}

static size_t lay_out(const tk_recurrent_shape *shape, void *memory, buffers *out)
{
    const size_t row_bytes = (size_t)(2 * shape->key_dim + columns_of(shape)) * sizeof(float);
    tk_region all = {memory, 0};
    out->weights = tk_region_take(&all, (size_t)shape->taps * row_bytes);
    out->raw = tk_region_take(&all, (size_t)(shape->taps + TK_DELTA_TOKENS) * row_bytes);
    out->convolved = tk_region_take(&all, TK_DELTA_TOKENS * row_bytes);
    out->recalled = tk_region_take(&all, TK_DELTA_TOKENS * (size_t)columns_of(shape) * sizeof(float));
    out->gains = tk_region_take(&all, row_bytes);
    return all.used_bytes;
}

size_t tk_cpu_delta_scratch_bytes(const tk_model *model)
{
    return lay_out(&model->recurrent, NULL, &(buffers){0});
}

static int key_head_of(const tk_recurrent_shape *shape, int head)
{
    return shape->tiled ? head % shape->n_key_heads : head / (shape->n_value_heads / shape->n_key_heads);
}

static void prefetch_head(const tk_recurrent_shape *shape, int head, const float *all)
{
    const int n = shape->key_dim, n_keys = shape->n_key_heads, key_head = key_head_of(shape, head);
    tk_cpu_prefetch(all + key_head * n, n);
    tk_cpu_prefetch(all + (n_keys + key_head) * n, n);
    tk_cpu_prefetch(all + 2 * n_keys * n + head * shape->value_dim, shape->value_dim);
}

/* A head's part of a row that has all heads'. */
static void gather_head(const tk_recurrent_shape *shape, int head, const float *all, float *out)
{
    const int n = shape->key_dim, n_keys = shape->n_key_heads, key_head = key_head_of(shape, head);
    memcpy(out, all + key_head * n, (size_t)n * sizeof *out);
    memcpy(out + n, all + (n_keys + key_head) * n, (size_t)n * sizeof *out);
    memcpy(out + 2 * n, all + 2 * n_keys * n + head * shape->value_dim, (size_t)shape->value_dim * sizeof *out);
}

static float decay_of(float input, float rate, float bias)
{
    const float x = input + bias, exponent = rate * (x > 20 ? x : log1pf(expf(x)));
    return exponent < TK_SMALLEST_EXPONENT ? 0 : expf(exponent);
}

/* Moves the matrix from rule.from to rule.to over rule.n_tokens rows, and prefetches as many more, up to `end_row`. */
static void run_tokens(const delta_job *job, const buffers *b, int head, int first_row, int end_row, tk_delta rule)
{
    const tk_cpu *cpu = job->cpu;
    const tk_recurrent_shape *shape = &cpu->model->recurrent;
    const int width = tk_recurrent_head_inputs(shape), n = shape->key_dim;
    const float *rate_and_bias = job->op->vector + shape->taps * job->op->in_width + 2 * head;
    for (int i = 0; i < rule.n_tokens; i++)
        gather_head(shape, head, tk_cpu_row_of(cpu, job->op->in, first_row + i),
                    b->raw + (shape->taps - 1 + i) * width);

    float decays[TK_DELTA_TOKENS], strengths[TK_DELTA_TOKENS];
    for (int i = 0; i < rule.n_tokens; i++) {
        const int later = first_row + rule.n_tokens + i;
        if (later < end_row) prefetch_head(shape, head, tk_cpu_row_of(cpu, job->op->in, later));
        tk_cpu_prefetch(tk_cpu_row_of(cpu, job->op->out, first_row + i) + head * shape->value_dim, shape->value_dim);
        float *row = b->convolved + i * rule.input_stride;
        cpu->kernels->convolve(row, b->raw + i * width, b->weights, shape->taps, width);
        memset(row + width, 0, (rule.input_stride - (size_t)width) * sizeof *row);
        for (int at = 0; at < 2 * n; at += n)
            cpu->kernels->rms_norm(row + at, row + at, b->gains + at, n, UNIT_LENGTH_EPSILON / (float)n);
        decays[i] =
            decay_of(tk_cpu_row_of(cpu, TK_SLOT_DECAY, first_row + i)[head], rate_and_bias[0], rate_and_bias[1]);
        strengths[i] = 1 / (1 + expf(-tk_cpu_row_of(cpu, TK_SLOT_STRENGTH, first_row + i)[head]));
    }
    memmove(b->raw, b->raw + rule.n_tokens * width, (size_t)(shape->taps - 1) * width * sizeof *b->raw);

    rule.decays = decays;
    rule.strengths = strengths;
    cpu->kernels->delta(&rule);
    for (int i = 0; i < rule.n_tokens; i++)
        memcpy(tk_cpu_row_of(cpu, job->op->out, first_row + i) + head * shape->value_dim, rule.out + i * rule.n_columns,
               (size_t)shape->value_dim * sizeof *rule.out);
}

/* What a head needs before its matrix: its taps' weights and its last inputs. */
static void prefetch_start(const delta_job *job, const tk_span *span, int head, int block)
{
    const tk_recurrent_shape *shape = &job->cpu->model->recurrent;
    for (int tap = 0; tap < shape->taps; tap++) prefetch_head(shape, head, job->op->vector + tap * job->op->in_width);
    if (span->before)
        tk_cpu_prefetch(tk_recurrent_block(span->before, block) + tk_recurrent_matrix_floats(shape),
                        (shape->taps - 1) * tk_recurrent_head_inputs(shape));
}

static void run_head(const delta_job *job, const buffers *b, const tk_span *span, int span_row, int head)
{
    const tk_model *model = job->cpu->model;
    const tk_recurrent_shape *shape = &model->recurrent;
    const int block = model->layers[job->op->layer].recurrent_index * shape->n_value_heads + head;
    const int width = tk_recurrent_head_inputs(shape);
    const size_t history_at = tk_recurrent_matrix_floats(shape);
    const size_t history_bytes = (size_t)(shape->taps - 1) * width * sizeof(float);
    float *after = tk_recurrent_block(span->after, block);
    const float *before = span->before ? tk_recurrent_block(span->before, block) : after;
    if (!span->before) memset(after, 0, tk_recurrent_block_bytes(shape));

    for (int tap = 0; tap < shape->taps; tap++)
        gather_head(shape, head, job->op->vector + tap * job->op->in_width, b->weights + tap * width);
    memcpy(b->raw, before + history_at, history_bytes);
    tk_cpu_prefetch(after + history_at, (shape->taps - 1) * width);
    if (head + 1 < shape->n_value_heads) prefetch_start(job, span, head + 1, block + 1);
    tk_delta rule = {.from = before,
                     .to = after,
                     .key_dim = shape->key_dim,
                     .n_columns = columns_of(shape),
                     .inputs = b->convolved,
                     .input_stride = (size_t)(2 * shape->key_dim + columns_of(shape)),
                     .out = b->recalled};
    for (int done = 0; done < span->length; done += TK_DELTA_TOKENS, rule.from = after) {
        rule.n_tokens = TK_MIN(TK_DELTA_TOKENS, span->length - done);
        run_tokens(job, b, head, span_row + done, span_row + span->length, rule);
    }
    memset(after + history_at, 0, tk_recurrent_block_bytes(shape) - history_at * sizeof(float));
    memcpy(after + history_at, b->raw, history_bytes);
}

static void run_units(void *context, int first, int end, int thread)
{
    const delta_job *job = context;
    const tk_recurrent_shape *shape = &job->cpu->model->recurrent;
    buffers b;
    lay_out(shape, tk_cpu_scratch(job->cpu, thread), &b);
    /* Both get unit length, and the query is then scaled as in attention. */
    const float query_gain = 1 / (float)shape->key_dim, key_gain = sqrtf(query_gain);
    for (int i = 0; i < shape->key_dim; i++) {
        b.gains[i] = query_gain;
        b.gains[shape->key_dim + i] = key_gain;
    }

    const tk_span *spans = job->cpu->batch->spans;
    for (int unit = first, index = 0, span_row = 0; unit < end; unit++) {
        while (index < unit / shape->n_value_heads) span_row += spans[index++].length;
        tk_span pieces[2];
        for (int i = 0, count = tk_cpu_span_pieces(&spans[index], pieces); i < count; i++)
            run_head(job, &b, &pieces[i], span_row + i * pieces[0].length, unit % shape->n_value_heads);
    }
}

void tk_cpu_delta_step(tk_cpu *cpu, const tk_op *op)
{
    const int n_heads = cpu->model->recurrent.n_value_heads;
    tk_pool_stream(cpu->pool, cpu->batch->n_spans * n_heads, run_units, &(delta_job){cpu, op});
}
