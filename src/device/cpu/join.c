/* TK_OP_JOIN and TK_OP_AVERAGE, which make one row of several. */
#include <string.h>

#include "device/cpu/internal.h"

typedef struct {
    const tk_cpu *cpu;
    const tk_op *op;
} join_job;

static void average(const tk_cpu *cpu, const tk_op *op, int first, int count, float *out)
{
    const int width = op->out_width;
    memset(out, 0, (size_t)width * sizeof *out);
    for (int row = first; row < first + count; row++)
        cpu->kernels->blend(out, tk_cpu_row_of(cpu, op->in, row), 1 / (float)count, out, 1, width);
    for (int i = 0; op->vector && i < width; i++) out[i] = out[i] * op->vector[i] + op->vector[width + i];
}

static void join_rows(void *context, int first, int end, int thread)
{
    (void)thread;
    const join_job *job = context;
    const tk_op *op = job->op;
    const int count = job->cpu->model->rows_in_output;
    for (int row = first; row < end; row++) {
        float *out = tk_cpu_row_of(job->cpu, op->out, row);
        if (op->kind == TK_OP_AVERAGE) average(job->cpu, op, row * count, count, out);
        for (int i = 0; op->kind == TK_OP_JOIN && i < count; i++)
            memcpy(out + (size_t)i * op->in_width, tk_cpu_row_of(job->cpu, op->in, row * count + i),
                   (size_t)op->in_width * sizeof *out);
    }
}

void tk_cpu_join_step(tk_cpu *cpu, const tk_op *op)
{
    cpu->quantized = (tk_cpu_input){0};
    tk_pool_run(cpu->pool, cpu->batch->n_outputs, cpu->batch->n_outputs, join_rows, &(join_job){cpu, op});
}
