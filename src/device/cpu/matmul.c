/* The matmuls of one input as one step, in tiles. A tile is computed in a thread's scratch memory, and its bias, gating
 * or residual addition is applied on the way out. */
#include <string.h>

#include "device/cpu/internal.h"
#include "kernel/soft_cap.h"

enum {
    MAX_TARGETS = 4,
    /* A tile's sums and one slab of its activations fit a 512 KiB second-level cache together. With a cache of twice
     * the size, a tile is twice as tall, and unpacks its weights half as often. */
    TILE_ROWS = 256,
    TILE_COLUMNS = 128,
    TILE_FLOATS = TILE_ROWS * TILE_COLUMNS,
    LARGEST_TILE_FLOATS = 2 * TILE_FLOATS,
};

/* What a range of columns produces: a matmul's result, or `combine` of it and either a second matmul or a slot. */
typedef struct {
    const tk_op *matmul, *second, *combine;
    float cap; /* of a soft cap on the matmul's result, or 0 */
    tk_range columns;
    int n_units;
    bool has_gelu; /* on the matmul's result */
} target;

/* A unit is TK_COLUMN_STEP columns of one block of rows. Units run through every target before the next block. */
typedef struct {
    const tk_cpu *cpu;
    target targets[MAX_TARGETS];
    int n_targets, units_in_block;
    tk_range rows, k;
    int block_rows;
    int copy; /* of the output; the first gets the bias */
} matmul_job;

typedef struct {
    const target *target;
    int first_row, n_rows; /* within the job's rows */
    int first_column, n_units;
} tile;

size_t tk_cpu_matmul_scratch_bytes(void)
{
    return 2 * LARGEST_TILE_FLOATS * sizeof(float);
}

static const tk_packed *weights_of(const matmul_job *job, const tk_op *op)
{
    return &job->cpu->host->weights[op->matrix];
}

/* The largest tile that starts at `unit` and stops by `end`. */
static tile tile_at(const matmul_job *job, int unit, int end)
{
    const int first_row = unit / job->units_in_block * job->block_rows;
    const target *to = job->targets;
    int within = unit % job->units_in_block;
    while (within >= to->n_units) within -= to++->n_units;
    const int floats = job->cpu->has_large_cache ? LARGEST_TILE_FLOATS : TILE_FLOATS;
    const int fitting = floats / TK_COLUMN_STEP / TK_MAX(job->block_rows, TILE_ROWS / 4);
    const int n_units = TK_MIN(TK_MIN(end - unit, to->n_units - within), fitting);
    const int n_rows = TK_MIN(job->block_rows, tk_range_size(job->rows) - first_row);
    return (tile){to, first_row, n_rows, to->columns.begin + within * TK_COLUMN_STEP, n_units};
}

static int columns_in(const tile *t)
{
    return TK_MIN(t->n_units * TK_COLUMN_STEP, t->target->columns.end - t->first_column);
}

static const uint8_t *panel_at(const matmul_job *job, const tk_op *op, int column)
{
    const tk_packed *weights = weights_of(job, op);
    return tk_packed_panel(weights, column) + (column < weights->n ? tk_panel_bytes(weights->type, job->k.begin) : 0);
}

static void multiply(const matmul_job *job, const tile *t, const tk_op *op, const uint8_t *next, float *out)
{
    const tk_cpu *cpu = job->cpu;
    const tk_packed *weights = weights_of(job, op);
    const bool is_float = tk_cpu_input_format(cpu, op) == TK_INPUT_FLOAT;
    const float *floats = tk_cpu_row_of(cpu, op->in, job->rows.begin + t->first_row) + job->k.begin;
    const int stride = t->n_units * TK_COLUMN_STEP;
    cpu->kernels->matmul[weights->type](&(tk_matmul){
        .weights = panel_at(job, op, t->first_column),
        .panel_bytes = tk_panel_bytes(weights->type, weights->k),
        .n_panels = stride / TK_PANEL_COLUMNS,
        .k = tk_range_size(job->k),
        .m = t->n_rows,
        .inputs = is_float ? (const void *)floats : cpu->records + t->first_row,
        .input_stride = is_float ? cpu->host->slots[0][op->in].stride : (size_t)tk_range_size(job->rows),
        .out = out,
        .out_stride = (size_t)stride,
        .next = next,
    });
}

static const float *bias_of(const matmul_job *job, const tile *t, const tk_op *op)
{
    return op && op->vector && !job->copy ? op->vector + t->first_column : NULL;
}

static void run_tile(const matmul_job *job, const tile *t, float *scratch)
{
    const tk_cpu *cpu = job->cpu;
    const target *to = t->target;
    const int stride = t->n_units * TK_COLUMN_STEP, n = columns_in(t);
    float *first = scratch, *second = scratch + t->n_rows * stride;
    const uint8_t *following = panel_at(job, to->matmul, t->first_column + stride);
    multiply(job, t, to->matmul, to->second ? panel_at(job, to->second, t->first_column) : following, first);
    if (to->second) multiply(job, t, to->second, following, second);

    const float *bias = bias_of(job, t, to->matmul), *second_bias = bias_of(job, t, to->second);
    const tk_slot slot = (to->combine ? to->combine : to->matmul)->out;
    const size_t slot_stride =
        slot == TK_SLOT_LOGITS ? (size_t)cpu->model->n_vocab : cpu->host->slots[job->copy][slot].stride;
    for (int row = 0; row < t->n_rows; row++, first += stride, second += stride) {
        float *out = tk_cpu_row_of_copy(cpu, job->copy, slot, job->rows.begin + t->first_row + row) + t->first_column;
        if (row + TK_CPU_ROWS_AHEAD < t->n_rows) tk_cpu_prefetch(out + TK_CPU_ROWS_AHEAD * slot_stride, n);
        if (bias) cpu->kernels->add(first, first, bias, n);
        if (second_bias) cpu->kernels->add(second, second, second_bias, n);
        if (to->cap > 0) tk_soft_cap(cpu->kernels, first, n, to->cap);
        if (to->has_gelu)
            cpu->kernels->gelu(out, first, n);
        else if (!to->combine)
            memcpy(out, first, (size_t)n * sizeof *out);
        else if (to->second)
            tk_cpu_combine(cpu, to->combine, out, first, second, n);
        else
            tk_cpu_combine(cpu, to->combine, out, out, first, n);
    }
}

static void run_units(void *context, int first, int end, int thread)
{
    const matmul_job *job = context;
    while (first < end) {
        const tile t = tile_at(job, first, end);
        run_tile(job, &t, tk_cpu_scratch(job->cpu, thread));
        first += t.n_units;
    }
}

/* Here a unit is one of the blocks of logits that are wanted, for all rows. */
static void run_wanted_units(void *context, int first, int end, int thread)
{
    const int *blocks = ((const matmul_job *)context)->cpu->batch->wanted_logits.blocks;
    for (int last = first; last < end; last++) {
        if (last + 1 < end && blocks[last + 1] == blocks[last] + 1) continue;
        run_units(context, blocks[first], blocks[last] + 1, thread);
        first = last + 1;
    }
}

static bool shares_input(const tk_cpu *cpu, const tk_op *op, const tk_op *with)
{
    return op->kind == TK_OP_MATMUL && op->in == with->in &&
           tk_cpu_input_format(cpu, op) == tk_cpu_input_format(cpu, with);
}

/* A combining operation is the last reader of its `other` slot, so a matmul fused with it need not store that. */
static int add_target(matmul_job *job, const tk_work *work, int n_whole)
{
    const tk_cpu *cpu = job->cpu;
    const tk_op *op = &cpu->model->ops[work->op];
    target *to = &job->targets[job->n_targets++];
    *to = (target){.matmul = op, .columns = work->n, .n_units = TK_CEIL_DIV(tk_range_size(work->n), TK_COLUMN_STEP)};
    job->units_in_block += to->n_units;
    to->has_gelu = n_whole > 1 && op[1].kind == TK_OP_GELU && op[1].in == op->out && op[1].out == op->out;
    if (to->has_gelu) return 2;
    if (n_whole > 2 && shares_input(cpu, op + 1, op) && tk_cpu_combines(op + 2) && op[2].in == op->out &&
        op[2].other == op[1].out) {
        to->second = op + 1;
        to->combine = op + 2;
    } else if (n_whole > 1 && tk_cpu_combines(op + 1) && op[1].other == op->out) {
        to->combine = op + 1;
    } else if (n_whole > 1 && op[1].kind == TK_OP_SOFT_CAP && op[1].in == op->out) {
        to->cap = op[1].cap;
        return 2;
    }
    return to->combine ? (int)(to->combine - op) + 1 : 1;
}

int tk_cpu_matmul_step(tk_cpu *cpu, const tk_work *work, int n_whole)
{
    tk_cpu_quantize_step(cpu, work);
    const tk_op *op = &cpu->model->ops[work->op];
    matmul_job job = {.cpu = cpu, .rows = work->m, .k = work->k, .copy = work->partial};
    int count = add_target(&job, work, n_whole);
    while (count < n_whole && job.n_targets < MAX_TARGETS && shares_input(cpu, op + count, op))
        count += add_target(&job, work + count, n_whole - count);
    /* Float weights take twice as long to unpack, so their tiles are tall even where they must then be narrow. */
    const bool is_wide = tk_input_without_room(tk_cpu_input_format(cpu, op)) == TK_INPUT_WIDE;
    const int most_rows = is_wide || cpu->has_large_cache ? 2 * TILE_ROWS : TILE_ROWS;
    const int n_blocks = TK_CEIL_DIV(tk_range_size(job.rows), most_rows), n_units = n_blocks * job.units_in_block;
    job.block_rows = TK_CEIL_DIV(tk_range_size(job.rows), n_blocks);
    const int n_wanted = op->out == TK_SLOT_LOGITS && n_whole && n_blocks == 1 ? cpu->batch->wanted_logits.count : 0;
    if (n_wanted)
        tk_cpu_run_matmul_units(cpu, job.block_rows, n_wanted, run_wanted_units, &job);
    else
        tk_cpu_run_matmul_units(cpu, job.block_rows, n_units, run_units, &job);
    return count;
}
