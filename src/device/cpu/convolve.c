/* A short convolution as a step. A unit is one block of a span's channels, with its tokens one after the other. */
#include <string.h>

#include "device/cpu/internal.h"

typedef struct {
    const tk_cpu *cpu;
    const tk_op *op;
} convolve_job;

static void run_block(const convolve_job *job, const tk_span *span, int span_row, int index)
{
    const tk_op *op = job->op;
    const tk_model *model = job->cpu->model;
    const tk_recurrent_shape *shape = &model->recurrent;
    const int block = model->layers[op->layer].recurrent_index * shape->n_value_heads + index;
    const int n = shape->value_dim, width = op->out_width, first = index * n;
    const size_t history_bytes = (size_t)(shape->taps - 1) * n * sizeof(float);
    float inputs[TK_MAX_TAPS * TK_CONVOLVED_CHANNELS] = {0}; /* a row for each tap, the oldest first */
    float *newest = inputs + (shape->taps - 1) * n;
    if (span->before) memcpy(inputs, tk_recurrent_block(span->before, block), history_bytes);

    for (int row = span_row; row < span_row + span->length; row++) {
        const float *in = tk_cpu_row_of(job->cpu, op->in, row) + first;
        float *out = tk_cpu_row_of(job->cpu, op->out, row) + first, sums[TK_CONVOLVED_CHANNELS] = {0};
        if (row + TK_CPU_ROWS_AHEAD < span_row + span->length) {
            const float *later = tk_cpu_row_of(job->cpu, op->in, row + TK_CPU_ROWS_AHEAD) + first;
            for (int third = 0; third < 3; third++) tk_cpu_prefetch(later + third * width, n);
            tk_cpu_prefetch(tk_cpu_row_of(job->cpu, op->out, row + TK_CPU_ROWS_AHEAD) + first, n);
        }
        for (int i = 0; i < n; i++) newest[i] = in[i] * in[2 * width + i];
        for (int tap = 0; tap < shape->taps; tap++)
            for (int i = 0; i < n; i++) sums[i] += inputs[tap * n + i] * op->vector[tap * width + first + i];
        for (int i = 0; i < n; i++) out[i] = sums[i] * in[width + i];
        memmove(inputs, inputs + n, history_bytes);
    }
    float *after = tk_recurrent_block(span->after, block);
    memset(after, 0, tk_recurrent_block_bytes(shape));
    memcpy(after, inputs, history_bytes);
}

static void run_units(void *context, int first, int end, int thread)
{
    (void)thread;
    const convolve_job *job = context;
    const int n_blocks = job->cpu->model->recurrent.n_value_heads;
    const tk_span *spans = job->cpu->batch->spans;
    for (int unit = first, index = 0, span_row = 0; unit < end; unit++) {
        while (index < unit / n_blocks) span_row += spans[index++].length;
        tk_span pieces[2];
        for (int i = 0, count = tk_cpu_span_pieces(&spans[index], pieces); i < count; i++)
            run_block(job, &pieces[i], span_row + i * pieces[0].length, unit % n_blocks);
    }
}

void tk_cpu_convolve_step(tk_cpu *cpu, const tk_op *op)
{
    const int n_blocks = cpu->model->recurrent.n_value_heads;
    tk_pool_run(cpu->pool, cpu->batch->n_spans * n_blocks, n_blocks, run_units, &(convolve_job){cpu, op});
}
