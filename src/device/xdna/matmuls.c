#include "device/xdna/matmuls.h"

#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "base/pool.h"
#include "device/xdna/blocks.h"
#include "device/xdna/trial.h"
#include "kernel/block.h"

enum { BAND = TK_XDNA_BAND_ROWS };

/* ---- Choosing */

static size_t input_stage_bytes(const tk_xdna_stage *stage, int max_rows)
{
    return tk_xdna_block_bytes(max_rows + TK_MAX_TRACKS * BAND, stage->widest);
}

static size_t total_bytes(const tk_xdna_stages *stages, size_t weight_bytes, int max_rows)
{
    size_t bytes = tk_xdna_own_bytes() + weight_bytes +
                   tk_xdna_buffer_bytes(input_stage_bytes(&stages->inputs, max_rows)) +
                   tk_xdna_buffer_bytes(tk_xdna_output_bytes(BAND, stages->spill.widest));
    for (int slot = 0; slot < TK_SLOT_COUNT; slot++)
        bytes += tk_xdna_buffer_bytes(tk_xdna_output_bytes(max_rows, stages->outputs[slot].widest));
    return bytes;
}

/* A router's rounding would change which experts a token gets. Only a few rows reach the output head. */
static bool is_eligible(const tk_model *model, const tk_op *op)
{
    return op->kind == TK_OP_MATMUL && op->out != TK_SLOT_LOGITS && op->out != TK_SLOT_SCORES &&
           tk_xdna_fits(model->matrices[op->matrix].k, model->matrices[op->matrix].n);
}

/* Returns what the NPU would take in all with this matmul, and takes it if that is within `spare_bytes`. */
static size_t offer(tk_xdna_model *self, const tk_setup *setup, int op, size_t spare_bytes)
{
    const tk_matrix *matrix = &setup->model->matrices[setup->model->ops[op].matrix];
    const tk_xdna_shape shape = tk_xdna_padded(matrix->k, matrix->n);
    tk_xdna_stages stages = self->stages;
    tk_xdna_stage *outputs = &stages.outputs[setup->model->ops[op].out];
    /* A row of that many blocks is whole cache lines. */
    const int aligned_k = TK_ROUND_UP(shape.k, TK_XDNA_ALIGNMENT * TK_XDNA_BLOCK_VALUES);
    stages.inputs.widest = TK_MAX(stages.inputs.widest, aligned_k);
    stages.spill.widest = TK_MAX(stages.spill.widest, shape.n);
    outputs->widest = TK_MAX(outputs->widest, shape.n);
    const size_t weight_bytes = self->weight_bytes + tk_xdna_buffer_bytes(tk_xdna_block_bytes(shape.n, shape.k));
    const size_t bytes = total_bytes(&stages, weight_bytes, setup->max_rows);
    if (bytes > spare_bytes) return bytes;
    self->matmuls[op].shape = shape;
    self->stages = stages;
    self->weight_bytes = weight_bytes;
    return self->needed_bytes = bytes;
}

/* Every matrix does as many multiply-adds for a byte, so they are taken in order. That leaves for last those that only
 * a few rows reach. */
tk_status tk_xdna_choose_matmuls(tk_xdna_model *self, const tk_setup *setup, size_t spare_bytes, tk_error *err)
{
    const tk_model *model = setup->model;
    self->matmuls = tk_calloc((size_t)model->n_ops, sizeof *self->matmuls);
    if (!self->matmuls) return tk_fail_memory(err, "starting the NPU");
    self->n_ops = model->n_ops;
    size_t least_bytes = SIZE_MAX;
    for (int op = 0; op < model->n_ops; op++) {
        const size_t bytes = is_eligible(model, &model->ops[op]) ? offer(self, setup, op, spare_bytes) : SIZE_MAX;
        least_bytes = TK_MIN(least_bytes, bytes);
    }
    if (self->needed_bytes) return TK_OK;
    if (least_bytes == SIZE_MAX)
        return tk_fail(err, TK_UNSUPPORTED, "it takes matrices of %d to %d outputs, and this model has none",
                       tk_xdna_limits.least_n, tk_xdna_limits.most_n);
    return tk_fail(err, TK_NO_MEMORY, "it needs at least %zu MiB, and only %zu can be spared for it",
                   TK_CEIL_DIV(least_bytes, TK_MIB), spare_bytes / TK_MIB);
}

static pthread_mutex_t claims_mutex = PTHREAD_MUTEX_INITIALIZER;
static size_t all_claimed_bytes;

size_t tk_xdna_claim(tk_xdna_model *self, const tk_setup *setup, size_t spare_bytes)
{
    pthread_mutex_lock(&claims_mutex);
    tk_xdna_choose_matmuls(self, setup, TK_MIN(spare_bytes, tk_xdna_limits.most_bytes - all_claimed_bytes),
                           &self->why_none);
    all_claimed_bytes += self->claimed_bytes = self->needed_bytes;
    pthread_mutex_unlock(&claims_mutex);
    return self->claimed_bytes;
}

/* ---- Loading */

typedef struct {
    const tk_packed *from; /* NULL for zeros */
    const tk_xdna_matmul *to;
    float *scratch; /* for each thread, a row of floats and room for a stored row */
} pack_job;

static void pack_strips(void *context, int first, int end, int thread)
{
    const pack_job *job = context;
    const tk_packed *from = job->from;
    const tk_xdna_shape shape = job->to->shape;
    float *values = job->scratch + (size_t)thread * 2 * shape.k;
    uint8_t *stored = (uint8_t *)(values + shape.k);
    for (int output = first * TK_XDNA_TILE_OUTPUTS; output < end * TK_XDNA_TILE_OUTPUTS; output++) {
        const int width = from && output < from->n ? from->k : 0;
        if (width) {
            tk_panel_row(from->type, tk_packed_panel(from, output), output % TK_PANEL_COLUMNS, width, stored);
            tk_row_to_float(from->type, stored, width, values);
        }
        tk_xdna_put_weights(job->to->weights.memory, shape, output, values, width);
    }
}

static tk_status report(const tk_xdna_model *self, size_t done_bytes, tk_error *err)
{
    return tk_progress_report(&self->start.progress, "loading the NPU", done_bytes, self->weight_bytes)
               ? TK_OK
               : tk_fail(err, TK_CANCELLED, "cancelled");
}

static tk_status pack_weights(tk_xdna_model *self, tk_pool *pool, pack_job job, tk_error *err)
{
    const tk_model *model = self->host->setup.model;
    tk_xdna_node *node = &self->npu.node;
    size_t done_bytes = 0;
    for (int op = 0; op < self->n_ops; op++) {
        tk_xdna_matmul *matmul = &self->matmuls[op];
        const size_t size_bytes = tk_xdna_block_bytes(matmul->shape.n, matmul->shape.k);
        if (!size_bytes) continue;
        TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_SHARED, size_bytes, &matmul->weights, err));
        const int matrix = model->ops[op].matrix;
        job.from = model->matrices[matrix].tensor ? &self->host->weights[matrix] : NULL;
        job.to = matmul;
        tk_pool_run(pool, matmul->shape.n / TK_XDNA_TILE_OUTPUTS, TK_XDNA_COLUMNS, pack_strips, &job);
        node->flush(matmul->weights.memory, size_bytes);
        done_bytes += tk_xdna_buffer_bytes(size_bytes);
        TK_TRY(report(self, done_bytes, err));
    }
    return TK_OK;
}

static tk_status load_weights(tk_xdna_model *self, tk_error *err)
{
    const tk_cores *cores = self->start.cores;
    float *scratch = tk_calloc((size_t)cores->threads * 2 * self->stages.inputs.widest, sizeof *scratch);
    if (!scratch) return tk_fail_memory(err, "packing weights for the NPU");
    tk_pool *pool = NULL;
    tk_status status = tk_pool_create(cores, &pool, err);
    if (status == TK_OK) status = pack_weights(self, pool, (pack_job){.scratch = scratch}, err);
    tk_pool_destroy(pool);
    tk_free(scratch);
    return status;
}

/* Linux has zeroed it through the caches, and such a line would later overwrite what the NPU wrote. */
static tk_status create_stage(tk_xdna_node *node, tk_xdna_stage *stage, size_t size_bytes, tk_error *err)
{
    if (!size_bytes) return TK_OK;
    TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_SHARED, size_bytes, &stage->buffer, err));
    node->flush(stage->buffer.memory, size_bytes);
    return TK_OK;
}

/* Each shape is tested at each height of job that the workspace allows. */
static tk_status make_programs(tk_xdna_model *self, tk_error *err)
{
    const int tallest = self->host->setup.max_rows < tk_xdna_limits.tallest_job ? BAND : tk_xdna_limits.tallest_job;
    for (tk_xdna_matmul *matmul = self->matmuls; matmul < self->matmuls + self->n_ops; matmul++) {
        if (!matmul->shape.k) continue;
        TK_TRY(report(self, 0, err));
        if (!tk_xdna_program_find(&self->npu, matmul->shape))
            TK_TRY(tk_xdna_test_shape(&self->npu, matmul->shape, tallest, &(float){0}, err));
        matmul->program = tk_xdna_program_find(&self->npu, matmul->shape);
    }
    return TK_OK;
}

/* The self-tests come first: they borrow memory that the weights and the stages will take. */
tk_status tk_xdna_prepare(tk_xdna_model *self, const tk_host *host, tk_error *err)
{
    if (!self->claimed_bytes) return tk_fail(err, TK_UNSUPPORTED, "%s", self->why_none.message);
    self->host = host;
    tk_xdna_node *node = &self->npu.node;
    tk_xdna_stages *stages = &self->stages;
    const int max_rows = host->setup.max_rows;
    TK_TRY(tk_xdna_npu_start(&self->npu, self->claimed_bytes, err));
    TK_TRY(make_programs(self, err));
    TK_TRY(create_stage(node, &stages->inputs, input_stage_bytes(&stages->inputs, max_rows), err));
    TK_TRY(create_stage(node, &stages->spill, tk_xdna_output_bytes(BAND, stages->spill.widest), err));
    for (tk_xdna_stage *stage = stages->outputs; stage < stages->outputs + TK_SLOT_COUNT; stage++)
        TK_TRY(create_stage(node, stage, tk_xdna_output_bytes(max_rows, stage->widest), err));
    return load_weights(self, err);
}

void tk_xdna_model_free(tk_xdna_model *self)
{
    tk_xdna_node *node = &self->npu.node;
    tk_xdna_stop(node);
    for (int i = 0; i < self->n_ops; i++) tk_xdna_buffer_destroy(node, &self->matmuls[i].weights);
    for (int slot = 0; slot < TK_SLOT_COUNT; slot++) tk_xdna_buffer_destroy(node, &self->stages.outputs[slot].buffer);
    tk_xdna_buffer_destroy(node, &self->stages.inputs.buffer);
    tk_xdna_buffer_destroy(node, &self->stages.spill.buffer);
    tk_xdna_npu_close(&self->npu);
    tk_free(self->matmuls);
    pthread_mutex_lock(&claims_mutex);
    all_claimed_bytes -= self->claimed_bytes;
    pthread_mutex_unlock(&claims_mutex);
}

/* ---- Running */

tk_xdna_part tk_xdna_part_of(const tk_xdna_model *self, const tk_work *work)
{
    const tk_xdna_stage *inputs = &self->stages.inputs;
    const tk_xdna_stage *outputs = &self->stages.outputs[self->host->setup.model->ops[work->op].out];
    const int first_row = work->batch->first_row;
    return (tk_xdna_part){&self->matmuls[work->op],
                          {&inputs->buffer, tk_xdna_block_bytes(first_row + work->batch->track * BAND, inputs->widest)},
                          {&outputs->buffer, tk_xdna_output_bytes(first_row, outputs->widest)},
                          work->m,
                          TK_MAX(work->converted.end, work->m.end)};
}

/* The rows of the job that has `row`: the tallest jobs come first, then one of a band, and then what is left. */
static tk_range job_of(tk_range rows, int row)
{
    const int tallest = tk_xdna_limits.tallest_job, first = row - (row - rows.begin) % tallest;
    if (first + tallest <= rows.end) return (tk_range){first, first + tallest};
    const int begin = row - (row - rows.begin) % BAND;
    return (tk_range){begin, TK_MIN(begin + BAND, rows.end)};
}

static tk_xdna_operand outputs_from(const tk_xdna_part *part, int row)
{
    return (tk_xdna_operand){part->outputs.buffer,
                             part->outputs.offset + tk_xdna_output_bytes(row, part->matmul->shape.n)};
}

static void take_outputs(const tk_xdna_part *part, int row, float *values, int width)
{
    const tk_range job = job_of(part->rows, row);
    if (tk_range_size(job) < BAND)
        memcpy(values, tk_xdna_memory_of(outputs_from(part, row)), (size_t)width * sizeof *values);
    else
        tk_xdna_get_outputs(tk_xdna_memory_of(outputs_from(part, job.begin)), tk_range_size(job), part->matmul->shape,
                            row - job.begin, values, width);
}

void tk_xdna_convert(const tk_xdna_model *self, const tk_work *work, tk_range rows)
{
    const tk_model *model = self->host->setup.model;
    const tk_op *op = &model->ops[work->op];
    const tk_matrix *matrix = &model->matrices[op->matrix];
    const tk_xdna_part part = tk_xdna_part_of(self, work);
    const bool is_input = work->kind == TK_WORK_CONVERT_IN;
    const tk_rows slot = self->host->slots[0][is_input ? op->in : op->out];
    for (int row = rows.begin; row < rows.end; row++) {
        float *values = slot.rows + (size_t)(work->batch->first_row + row) * slot.stride;
        if (is_input) {
            tk_xdna_put_inputs(tk_xdna_memory_of(part.inputs), part.matmul->shape, row, values, matrix->k);
            continue;
        }
        take_outputs(&part, row, values, matrix->n);
        if (op->vector) self->start.kernels->add(values, values, op->vector, matrix->n);
    }
}

/* What an earlier matmul left there could be any bytes, and the cores are known to have met only numbers. */
static void zero_padding(const tk_xdna_part *part, int end_row)
{
    const tk_xdna_shape shape = part->matmul->shape;
    uint8_t *inputs = tk_xdna_memory_of(part->inputs);
    const int whole_tiles_from = TK_MIN(TK_ROUND_UP(part->converted_end, TK_XDNA_TILE_ROWS), end_row);
    for (int row = part->converted_end; row < whole_tiles_from; row++) tk_xdna_put_inputs(inputs, shape, row, NULL, 0);
    memset(inputs + tk_xdna_block_bytes(whole_tiles_from, shape.k), 0,
           tk_xdna_block_bytes(end_row - whole_tiles_from, shape.k));
}

static tk_status run_job(tk_xdna_model *self, const tk_xdna_part *part, tk_range job, tk_error *err)
{
    const tk_xdna_matmul *matmul = part->matmul;
    const int n_rows = tk_range_size(job), n = matmul->shape.n;
    const tk_xdna_operand outputs = outputs_from(part, job.begin), spill = {&self->stages.spill.buffer, 0};
    const tk_xdna_operand operands[] = {
        {part->inputs.buffer, part->inputs.offset + tk_xdna_block_bytes(job.begin, matmul->shape.k)},
        {&matmul->weights, 0},
        n_rows < BAND ? spill : outputs};
    if (n_rows >= BAND) return tk_xdna_multiply(&self->npu, matmul->program, n_rows, operands, err);

    zero_padding(part, job.begin + BAND);
    TK_TRY(tk_xdna_multiply(&self->npu, matmul->program, BAND, operands, err));
    float *rows = tk_xdna_memory_of(outputs);
    for (int row = 0; row < n_rows; row++)
        tk_xdna_get_outputs(tk_xdna_memory_of(spill), BAND, matmul->shape, row, rows + (size_t)row * n, n);
    /* Left in the caches, these rows would overwrite a later job's. */
    self->npu.node.flush(rows, tk_xdna_output_bytes(n_rows, n));
    return TK_OK;
}

tk_status tk_xdna_run_part(tk_xdna_model *self, const tk_xdna_part *part, tk_error *err)
{
    for (int row = part->rows.begin; row < part->rows.end; row = job_of(part->rows, row).end)
        TK_TRY(run_job(self, part, job_of(part->rows, row), err));
    return TK_OK;
}
