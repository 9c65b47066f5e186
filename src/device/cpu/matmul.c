/* The matmuls of one input as one step, in tiles. A tile is computed in a thread's scratch memory, and its bias, gating
 * or residual addition is applied on the way out. */
#include <string.h>

#include "device/cpu/internal.h"

enum {
    MAX_TARGETS = 3,
    /* A tile's sums and one slab of its activations fit a 512 KiB second-level cache together. */
    TILE_ROWS = 256,
    TILE_COLUMNS = 128,
    TILE_FLOATS = TILE_ROWS * TILE_COLUMNS,
};

/* What a range of columns produces: a matmul's result, or `combine` of it and either a second matmul or a slot. */
typedef struct {
    const tk_op *matmul, *second, *combine;
    int n_units;
} target;

/* A unit is TK_COLUMN_STEP columns of one block of rows. Units run through every target before the next block. */
typedef struct {
    const tk_cpu *cpu;
    target targets[MAX_TARGETS];
    int n_targets, units_in_block;
    int n_rows, block_rows;
} matmul_job;

typedef struct {
    const target *target;
    int first_row, n_rows, first_column, n_units;
} tile;

size_t tk_cpu_matmul_scratch_bytes(void)
{
    return 2 * TILE_FLOATS * sizeof(float);
}

static const tk_packed *weights_of(const matmul_job *job, const tk_op *op)
{
    return &job->cpu->weights[op->matrix];
}

/* The largest tile that starts at `unit` and stops by `end`. */
static tile tile_at(const matmul_job *job, int unit, int end)
{
    const int first_row = unit / job->units_in_block * job->block_rows;
    const target *to = job->targets;
    int within = unit % job->units_in_block;
    while (within >= to->n_units) within -= to++->n_units;
    const int fitting = TILE_FLOATS / TK_COLUMN_STEP / TK_MAX(job->block_rows, TILE_ROWS / 4);
    const int n_units = TK_MIN(TK_MIN(end - unit, to->n_units - within), fitting);
    return (tile){to, first_row, TK_MIN(job->block_rows, job->n_rows - first_row), within * TK_COLUMN_STEP, n_units};
}

static int columns_in(const matmul_job *job, const tile *t)
{
    return TK_MIN(t->n_units * TK_COLUMN_STEP, weights_of(job, t->target->matmul)->n - t->first_column);
}

static void multiply(const matmul_job *job, const tile *t, const tk_op *op, const uint8_t *next, float *out)
{
    const tk_cpu *cpu = job->cpu;
    const tk_packed *weights = weights_of(job, op);
    const bool is_float = tk_type_is_float(weights->type);
    const int stride = t->n_units * TK_COLUMN_STEP;
    cpu->kernels->matmul[weights->type](&(tk_matmul){
        .weights = tk_packed_panel(weights, t->first_column),
        .panel_bytes = tk_panel_bytes(weights->type, weights->k),
        .n_panels = stride / TK_PANEL_COLUMNS,
        .k = weights->k,
        .m = t->n_rows,
        .inputs = is_float ? (const void *)tk_cpu_row_of(cpu, op->in, t->first_row) : cpu->records + t->first_row,
        .input_stride = is_float ? cpu->slots[op->in].stride : (size_t)job->n_rows,
        .out = out,
        .out_stride = (size_t)stride,
        .next = next,
    });
    for (int row = 0; op->vector && row < t->n_rows; row++)
        cpu->kernels->add(out + row * stride, out + row * stride, op->vector + t->first_column, columns_in(job, t));
}

static void run_tile(const matmul_job *job, const tile *t, float *scratch)
{
    const tk_cpu *cpu = job->cpu;
    const target *to = t->target;
    const int stride = t->n_units * TK_COLUMN_STEP, n = columns_in(job, t);
    float *first = scratch, *second = scratch + TILE_FLOATS;
    const uint8_t *following = tk_packed_panel(weights_of(job, to->matmul), t->first_column + stride);
    multiply(job, t, to->matmul, to->second ? tk_packed_panel(weights_of(job, to->second), t->first_column) : following,
             first);
    if (to->second) multiply(job, t, to->second, following, second);

    const tk_slot slot = (to->combine ? to->combine : to->matmul)->out;
    for (int row = 0; row < t->n_rows; row++, first += stride, second += stride) {
        float *out = tk_cpu_row_of(cpu, slot, t->first_row + row) + t->first_column;
        if (!to->combine)
            memcpy(out, first, (size_t)n * sizeof *out);
        else if (to->second)
            tk_cpu_combiner_of(cpu, to->combine)(out, first, second, n);
        else
            tk_cpu_combiner_of(cpu, to->combine)(out, out, first, n);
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

static bool shares_input(const tk_cpu *cpu, const tk_op *op, const tk_op *with)
{
    return op->kind == TK_OP_MATMUL && op->in == with->in &&
           tk_cpu_input_format(cpu, op) == tk_cpu_input_format(cpu, with);
}

/* A combining operation is the last reader of its `other` slot, so a matmul fused with it need not store that. */
static const tk_op *add_target(matmul_job *job, const tk_op *op, const tk_op *end)
{
    const tk_cpu *cpu = job->cpu;
    target *to = &job->targets[job->n_targets++];
    *to = (target){.matmul = op, .n_units = TK_CEIL_DIV(weights_of(job, op)->n, TK_COLUMN_STEP)};
    job->units_in_block += to->n_units;
    if (end - op > 2 && shares_input(cpu, op + 1, op) && tk_cpu_combiner_of(cpu, op + 2) && op[2].in == op->out &&
        op[2].other == op[1].out) {
        to->second = op + 1;
        to->combine = op + 2;
    } else if (end - op > 1 && tk_cpu_combiner_of(cpu, op + 1) && op[1].other == op->out) {
        to->combine = op + 1;
    }
    return (to->combine ? to->combine : op) + 1;
}

const tk_op *tk_cpu_matmul_step(tk_cpu *cpu, const tk_op *op, const tk_op *end)
{
    matmul_job job = {.cpu = cpu, .n_rows = tk_rows_for(cpu->batch, op)};
    const tk_op *next = op;
    while (next < end && job.n_targets < MAX_TARGETS && shares_input(cpu, next, op)) next = add_target(&job, next, end);
    const int n_blocks = TK_CEIL_DIV(job.n_rows, TILE_ROWS), n_units = n_blocks * job.units_in_block;
    job.block_rows = TK_CEIL_DIV(job.n_rows, n_blocks);
    tk_pool_run(cpu->pool, n_units, n_units, run_units, &job);
    return next;
}
