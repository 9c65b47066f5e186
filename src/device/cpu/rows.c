/* The operations that stay within one token's row. A run of them is one step, with the row in cache throughout. */
#include <math.h>
#include <string.h>

#include "device/cpu/internal.h"

typedef struct {
    tk_cpu *cpu;
    const tk_op *first, *end;
    tk_range rows;
    tk_cpu_input input; /* to quantise afterwards, unless its format is TK_INPUT_FLOAT */
    tk_cpu_conversions before, after;
} rows_job;

static float *rotation_of(const tk_cpu *cpu, int rope, int row)
{
    return cpu->host->rotations[rope] + (size_t)(cpu->batch->first_row + row) * 2 * cpu->model->ropes[rope].dims;
}

static void embed(tk_cpu *cpu, const tk_op *op, int row, int thread)
{
    tk_error err;
    const tk_status status = tk_host_embed(cpu->host, op, cpu->batch->first_row + row, cpu->rows[row].token,
                                           cpu->rows[row].position, tk_cpu_scratch(cpu, thread), &err);
    tk_failure_note(&cpu->failure, status, &err);
}

static void rotate(const tk_cpu *cpu, const tk_op *op, int row)
{
    const tk_rope *rope = &cpu->model->ropes[op->rope];
    const float *cosines = rotation_of(cpu, op->rope, row);
    for (int at = 0; at < cpu->model->slot_widths[op->out]; at += cpu->model->head_dim)
        (rope->adjacent ? cpu->kernels->rope_adjacent : cpu->kernels->rope_halves)(
            tk_cpu_row_of(cpu, op->out, row) + at, cosines, cosines + rope->dims, rope->dims);
}

static void write_kv(const tk_cpu *cpu, const tk_op *op, int row)
{
    const tk_kv_shape shape = tk_kv_shape_of(cpu->model);
    const int position = cpu->rows[row].position;
    uint8_t *page = cpu->rows[row].pages[position / TK_PAGE_TOKENS];
    for (int head = 0; head < shape.n_kv_heads; head++)
        tk_kv_head_write(cpu->kernels, shape, page + tk_kv_head_offset(shape, op->layer, head),
                         position % TK_PAGE_TOKENS, tk_cpu_row_of(cpu, op->in, row) + head * shape.head_dim,
                         tk_cpu_row_of(cpu, op->other, row) + head * shape.head_dim);
}

static void take_heads(const tk_cpu *cpu, const tk_op *op, int row)
{
    const int size = cpu->model->head_dim;
    const float *in = tk_cpu_row_of(cpu, op->in, row) + (op->kind == TK_OP_ODD_HEADS ? size : 0);
    for (int at = 0; at < cpu->model->slot_widths[op->out]; at += size)
        memcpy(tk_cpu_row_of(cpu, op->out, row) + at, in + 2 * at, (size_t)size * sizeof *in);
}

static void weigh(const tk_cpu *cpu, const tk_op *op, int row)
{
    const int width = cpu->model->slot_widths[op->out];
    const float *gate = tk_cpu_row_of(cpu, op->other, row);
    float *values = tk_cpu_row_of(cpu, op->out, row);
    if (cpu->model->slot_widths[op->other] == width)
        cpu->kernels->sigmoid_gate(values, values, gate, width);
    else
        cpu->kernels->blend(values, values, 1 / (1 + expf(-*gate)), values, 0, width);
}

static void mix(const tk_cpu *cpu, const tk_op *op, int row)
{
    const int width = cpu->model->slot_widths[op->out];
    const float *part = tk_cpu_row_of(cpu, op->in, row), *weights = tk_cpu_row_of(cpu, op->other, row);
    float *sum = tk_cpu_row_of(cpu, op->out, row);
    memset(sum, 0, (size_t)width * sizeof *sum);
    for (int i = 0; i < cpu->model->experts.n_chosen; i++, part += width)
        cpu->kernels->blend(sum, part, weights[i], sum, 1, width);
}

static void run_op(tk_cpu *cpu, const tk_op *op, int row, int thread)
{
    const tk_kernels *kernels = cpu->kernels;
    const int width = cpu->model->slot_widths[op->out];
    switch (op->kind) {
    case TK_OP_EMBED: embed(cpu, op, row, thread); break;
    case TK_OP_ROPE: rotate(cpu, op, row); break;
    case TK_OP_KV_WRITE: write_kv(cpu, op, row); break;
    case TK_OP_EVEN_HEADS:
    case TK_OP_ODD_HEADS: take_heads(cpu, op, row); break;
    case TK_OP_SIGMOID_GATE: weigh(cpu, op, row); break;
    case TK_OP_MIX: mix(cpu, op, row); break;
    case TK_OP_NORM:
        for (int at = 0; at < width; at += op->norm_width)
            kernels->rms_norm(tk_cpu_row_of(cpu, op->out, row) + at, tk_cpu_row_of(cpu, op->in, row) + at, op->vector,
                              op->norm_width, cpu->model->norm_epsilon);
        break;
    default:
        tk_cpu_combiner_of(cpu, op)(tk_cpu_row_of(cpu, op->out, row), tk_cpu_row_of(cpu, op->in, row),
                                    tk_cpu_row_of(cpu, op->other, row), width);
    }
}

/* Rows go out in sixteens where there are enough, since that many tokens share each cache line of keys. */
static int rows_in_unit(const rows_job *job)
{
    return tk_range_size(job->rows) >= 2 * TK_PANEL_COLUMNS * job->cpu->n_threads ? TK_PANEL_COLUMNS : 1;
}

static void run_block(const rows_job *job, tk_range rows, int thread)
{
    tk_cpu *cpu = job->cpu;
    const tk_cpu_input *input = &job->input;
    tk_cpu_convert_rows(cpu, job->before, rows, thread);
    for (int row = rows.begin; row < rows.end; row++) {
        for (const tk_op *op = job->first; op < job->end; op++) run_op(cpu, op, row, thread);
        if (input->format != TK_INPUT_FLOAT)
            cpu->kernels->quantize[input->format](tk_cpu_row_of(cpu, input->slot, row) + input->k.begin,
                                                  tk_range_size(input->k), cpu->records + (row - job->rows.begin),
                                                  (size_t)tk_range_size(job->rows));
    }
    tk_cpu_convert_rows(cpu, job->after, rows, thread);
}

static void run_rows(void *context, int first, int end, int thread)
{
    const rows_job *job = context;
    const int end_row = TK_MIN(job->rows.begin + end * rows_in_unit(job), job->rows.end);
    for (int row = job->rows.begin + first * rows_in_unit(job); row < end_row; row += TK_PANEL_COLUMNS)
        run_block(job, (tk_range){row, TK_MIN(row + TK_PANEL_COLUMNS, end_row)}, thread);
}

static void run_job(rows_job *job)
{
    const int n_rows = tk_range_size(job->rows);
    tk_pool_run(job->cpu->pool, TK_CEIL_DIV(n_rows, rows_in_unit(job)), n_rows, run_rows, job);
    job->cpu->quantized = job->input;
}

static tk_cpu_input input_of(const tk_cpu *cpu, const tk_work *matmul)
{
    const tk_op *op = &cpu->model->ops[matmul->op];
    return (tk_cpu_input){tk_cpu_input_format(cpu, op), op->in, matmul->m, matmul->k};
}

void tk_cpu_quantize_step(tk_cpu *cpu, const tk_work *matmul)
{
    const tk_cpu_input input = input_of(cpu, matmul);
    if (input.format != TK_INPUT_FLOAT && memcmp(&input, &cpu->quantized, sizeof input) != 0)
        run_job(&(rows_job){.cpu = cpu, .rows = matmul->m, .input = input});
}

static bool stays_within_row(const tk_op *op)
{
    return !tk_op_multiplies(op) && op->kind != TK_OP_ATTENTION && op->kind != TK_OP_SELECT &&
           op->kind != TK_OP_DELTA && op->kind != TK_OP_ROUTE;
}

int tk_cpu_rows_step(tk_cpu *cpu, const tk_work *work, int n_work, int n_whole)
{
    rows_job job = {.cpu = cpu, .rows = work->m};
    job.before = tk_cpu_take_conversions(cpu, work, n_work, TK_WORK_CONVERT_OUT, &job.rows);
    const tk_work *next = work + job.before.count, *end = work + n_work;
    if (job.before.count) n_whole = tk_cpu_count_whole(cpu, next, (int)(end - next));
    if (n_whole || work->kind == TK_WORK_COMPUTE) {
        const tk_op *op = &cpu->model->ops[next->op];
        int count = work->kind == TK_WORK_COMPUTE;
        while (count < n_whole && stays_within_row(op + count)) count++;
        job.first = op;
        job.end = op + count;
        if (count) job.rows = next->m;
        if (count && count < n_whole && op[count].kind == TK_OP_MATMUL) job.input = input_of(cpu, next + count);
        next += count;
    }
    job.after = tk_cpu_take_conversions(cpu, next, (int)(end - next), TK_WORK_CONVERT_IN, &job.rows);
    run_job(&job);
    return (int)(next - work) + job.after.count;
}

typedef struct {
    const tk_cpu *cpu;
    const tk_work *work;
} reduce_job;

static void reduce_rows(void *context, int first, int end, int thread)
{
    (void)thread;
    const reduce_job *job = context;
    const tk_slot slot = job->cpu->model->ops[job->work->op].out;
    for (int row = first; row < end; row++) {
        float *sums = tk_cpu_row_of(job->cpu, slot, row);
        for (int copy = 1; copy <= job->work->partial; copy++)
            job->cpu->kernels->add(sums, sums, tk_cpu_row_of_copy(job->cpu, copy, slot, row), job->work->n.end);
    }
}

void tk_cpu_reduce_step(tk_cpu *cpu, const tk_work *work)
{
    tk_pool_run(cpu->pool, work->m.end, work->m.end, reduce_rows, &(reduce_job){cpu, work});
}

void tk_cpu_select_step(tk_cpu *cpu, const tk_op *op)
{
    int from = 0, to = 0;
    for (const tk_span *span = cpu->batch->spans; span < cpu->batch->spans + cpu->batch->n_spans; span++) {
        from += span->length;
        if (from - span->n_logits != to)
            memmove(tk_cpu_row_of(cpu, op->out, to), tk_cpu_row_of(cpu, op->out, from - span->n_logits),
                    span->n_logits * cpu->host->slots[0][op->out].stride * sizeof(float));
        to += span->n_logits;
    }
}
