/* The operations that stay within one token's row. A run of them is one step, with the row in cache throughout. */
#include <math.h>
#include <string.h>

#include "device/cpu/internal.h"
#include "kernel/soft_cap.h"

typedef struct {
    tk_cpu *cpu;
    const tk_op *first, *end;
    tk_range rows;
    tk_cpu_input input; /* to quantise afterwards, unless its format is TK_INPUT_FLOAT */
    tk_cpu_conversions before, after;
} rows_job;

/* One operation on one token. */
typedef struct {
    tk_cpu *cpu;
    const tk_op *op;
    int row, thread;
    float *out;
    const float *in, *other;
} operands;

static const tk_layer *layer_of(const operands *o)
{
    return &o->cpu->model->layers[o->op->layer];
}

static void embed(const operands *o)
{
    tk_cpu *cpu = o->cpu;
    tk_error err;
    const tk_status status = tk_host_embed(cpu->host, o->op, cpu->batch->first_row + o->row, cpu->rows[o->row].span,
                                           cpu->rows[o->row].index, tk_cpu_scratch(cpu, o->thread), &err);
    tk_failure_note(&cpu->failure, status, &err);
}

static void add_embedding(const operands *o)
{
    tk_cpu *cpu = o->cpu;
    const tk_op *op = o->op;
    const tk_cpu_row *row = &cpu->rows[o->row];
    const int32_t token = row->span->embeddings ? 0 : TK_MAX(row->span->tokens[row->index], 0); /* an image has none */
    float *floats = tk_cpu_scratch(cpu, o->thread);
    tk_error err;
    const tk_status status = tk_matrix_row(&cpu->model->matrices[op->matrix], &cpu->host->weights[op->matrix], token,
                                           floats + op->out_width, floats, &err);
    tk_failure_note(&cpu->failure, status, &err);
    cpu->kernels->blend(o->out, o->in, 1, floats, op->scale, op->out_width);
}

static void take_layer_part(const operands *o)
{
    memcpy(o->out, o->in + o->op->layer * o->op->out_width, (size_t)o->op->out_width * sizeof *o->out);
}

static void scale(const operands *o)
{
    o->cpu->kernels->blend(o->out, o->in, o->op->scale, o->in, 0, o->op->out_width);
}

static void soft_cap(const operands *o)
{
    tk_soft_cap(o->cpu->kernels, o->out, o->op->out_width, o->op->cap);
}

/* g * sigmoid(gain * g) is silu(gain * g) / gain. */
static void clamped_swiglu(const tk_kernels *kernels, float *out, const float *in, const float *other, int width)
{
    enum { PIECE = 256 };
    for (int at = 0; at < width; at += PIECE) {
        const int n = TK_MIN(width - at, PIECE);
        float gates[PIECE], ups[PIECE];
        for (int i = 0; i < n; i++) {
            gates[i] = TK_MIN(in[at + i], TK_CLAMP_LIMIT) * TK_CLAMP_GAIN;
            ups[i] = (TK_MAX(TK_MIN(other[at + i], TK_CLAMP_LIMIT), -TK_CLAMP_LIMIT) + 1) * (1 / TK_CLAMP_GAIN);
        }
        kernels->swiglu(out + at, gates, ups, n);
    }
}

void tk_cpu_combine(const tk_cpu *cpu, const tk_op *op, float *out, const float *in, const float *other, int n)
{
    switch (op->kind) {
    case TK_OP_ADD: cpu->kernels->add(out, in, other, n); break;
    case TK_OP_SWIGLU: cpu->kernels->swiglu(out, in, other, n); break;
    case TK_OP_GEGLU: cpu->kernels->geglu(out, in, other, n); break;
    default: clamped_swiglu(cpu->kernels, out, in, other, n);
    }
}

static void normalize(const operands *o)
{
    const tk_op *op = o->op;
    const bool has_gains_for_each = op->vector_floats > op->norm_width; /* only in an MTP layer */
    for (int at = 0; at < op->out_width; at += op->norm_width)
        o->cpu->kernels->rms_norm(o->out + at, o->in + at, op->vector + (has_gains_for_each ? at : 0), op->norm_width,
                                  o->cpu->model->norm_epsilon);
}

static void normalize_layer(const operands *o)
{
    const int width = o->op->out_width;
    o->cpu->kernels->layer_norm(o->out, o->in, o->op->vector, o->op->vector + width, width,
                                o->cpu->model->norm_epsilon);
}

static void gelu(const operands *o)
{
    o->cpu->kernels->gelu(o->out, o->in, o->op->out_width);
}

static void gelu_tanh(const operands *o)
{
    enum { PIECE = 256 };
    float ones[PIECE];
    for (int i = 0; i < PIECE; i++) ones[i] = 1;
    for (int at = 0; at < o->op->out_width; at += PIECE)
        o->cpu->kernels->geglu(o->out + at, o->in + at, ones, TK_MIN(o->op->out_width - at, PIECE));
}

static void clamp(const operands *o)
{
    enum { RUN = 16 }; /* which the compiler makes vector code of */
    const float low = o->op->vector ? o->op->vector[0] : -INFINITY, high = o->op->vector ? o->op->vector[1] : INFINITY;
    for (int at = 0; at < o->op->out_width; at += RUN) { /* rows are padded to whole runs */
        float run[RUN];
        for (int i = 0; i < RUN; i++) run[i] = TK_MAX(o->in[at + i], low);
        for (int i = 0; i < RUN; i++) o->out[at + i] = TK_MIN(run[i], high);
    }
}

static void add_given(const operands *o)
{
    const tk_cpu_row *row = &o->cpu->rows[o->op->outputs_only ? o->cpu->rows[o->row].origin : o->row];
    const int index = row->span->depth + row->index;
    const tk_image_tile *tile = tk_tile_at(row->span->tiles, index);
    if (tile && o->op->given_offset + o->op->out_width <= tile->width)
        o->cpu->kernels->add(o->out, o->in, tk_tile_row(tile, index) + o->op->given_offset, o->op->out_width);
}

static void append(const operands *o)
{
    memcpy(o->out + o->op->in_width, o->other, (size_t)o->op->other_width * sizeof *o->out);
}

static void combine(const operands *o)
{
    tk_cpu_combine(o->cpu, o->op, o->out, o->in, o->other, o->op->out_width);
}

static void rotate(const operands *o)
{
    const tk_cpu *cpu = o->cpu;
    const tk_rope *rope = &cpu->model->ropes[o->op->rope];
    const int row = o->op->outputs_only ? cpu->rows[o->row].origin : o->row; /* rotations are not moved */
    const float *cosines = cpu->host->rotations[o->op->rope] + (size_t)(cpu->batch->first_row + row) * 2 * rope->dims;
    for (int at = 0; at < o->op->out_width; at += layer_of(o)->head_dim)
        (rope->adjacent ? cpu->kernels->rope_adjacent : cpu->kernels->rope_halves)(o->out + at, cosines,
                                                                                   cosines + rope->dims, rope->dims);
}

static void write_kv(const operands *o)
{
    const tk_cpu_row *row = &o->cpu->rows[o->row];
    tk_kv_write(o->cpu->kernels, &o->cpu->model->kv, row->span->pages, row->span->depth + row->index, layer_of(o),
                o->in, o->other);
}

static void take_heads(const operands *o)
{
    const int size = layer_of(o)->head_dim;
    const float *in = o->in + (o->op->kind == TK_OP_ODD_HEADS ? size : 0);
    for (int at = 0; at < o->op->out_width; at += size) memcpy(o->out + at, in + 2 * at, (size_t)size * sizeof *in);
}

static void sigmoid_gate(const operands *o)
{
    const int width = o->op->out_width;
    if (o->op->other_width == width)
        o->cpu->kernels->sigmoid_gate(o->out, o->in, o->other, width);
    else
        o->cpu->kernels->blend(o->out, o->in, 1 / (1 + expf(-*o->other)), o->in, 0, width);
}

static void mix(const operands *o)
{
    const int width = o->op->out_width;
    memset(o->out, 0, (size_t)width * sizeof *o->out);
    for (int i = 0; i < o->cpu->model->experts.n_chosen; i++)
        o->cpu->kernels->blend(o->out, o->in + (size_t)i * width, o->other[i], o->out, 1, width);
}

/* There is one for each kind whose traits say `by_row`. */
static void (*const row_functions[TK_OP_COUNT])(const operands *) = {
    [TK_OP_EMBED] = embed,
    [TK_OP_NORM] = normalize,
    [TK_OP_LAYER_NORM] = normalize_layer,
    [TK_OP_GELU] = gelu,
    [TK_OP_GELU_TANH] = gelu_tanh,
    [TK_OP_CLAMP] = clamp,
    [TK_OP_ADD_GIVEN] = add_given,
    [TK_OP_APPEND] = append,
    [TK_OP_ROPE] = rotate,
    [TK_OP_KV_WRITE] = write_kv,
    [TK_OP_ADD] = combine,
    [TK_OP_SWIGLU] = combine,
    [TK_OP_GEGLU] = combine,
    [TK_OP_EVEN_HEADS] = take_heads,
    [TK_OP_ODD_HEADS] = take_heads,
    [TK_OP_SIGMOID_GATE] = sigmoid_gate,
    [TK_OP_MIX] = mix,
    [TK_OP_SCALE] = scale,
    [TK_OP_SOFT_CAP] = soft_cap,
    [TK_OP_ADD_EMBEDDING] = add_embedding,
    [TK_OP_LAYER_PART] = take_layer_part,
    [TK_OP_CLAMPED_SWIGLU] = combine,
};

static void run_op(tk_cpu *cpu, const tk_op *op, int row, int thread)
{
    float *out = tk_cpu_row_of(cpu, op->out, row);
    row_functions[op->kind](
        &(operands){cpu, op, row, thread, out, tk_cpu_row_of(cpu, op->in, row), tk_cpu_row_of(cpu, op->other, row)});
    if (op->gives_hidden && cpu->batch->hidden)
        memcpy(cpu->batch->hidden + (size_t)row * op->out_width, out, op->out_width * sizeof *out);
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

int tk_cpu_rows_step(tk_cpu *cpu, const tk_work *work, int n_work, int n_whole)
{
    rows_job job = {.cpu = cpu, .rows = work->m};
    job.before = tk_cpu_take_conversions(cpu, work, n_work, TK_WORK_CONVERT_OUT, &job.rows);
    const tk_work *next = work + job.before.count, *end = work + n_work;
    if (job.before.count) n_whole = tk_cpu_count_whole(cpu, next, (int)(end - next));
    if (n_whole || work->kind == TK_WORK_COMPUTE) {
        const tk_op *op = &cpu->model->ops[next->op];
        int count = work->kind == TK_WORK_COMPUTE;
        while (count < n_whole && tk_op_traits_of(op + count)->by_row) count++;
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
        if (from - span->n_outputs != to)
            memmove(tk_cpu_row_of(cpu, op->out, to), tk_cpu_row_of(cpu, op->out, from - span->n_outputs),
                    span->n_outputs * cpu->host->slots[0][op->out].stride * sizeof(float));
        to += span->n_outputs;
    }
}
