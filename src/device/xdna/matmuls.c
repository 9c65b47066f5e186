#include "device/xdna/matmuls.h"

#include <string.h>

#include "base/memory.h"
#include "file/store/home.h"

/* The last kernel of a job reads up to TK_XDNA_M_STEP rows past it, whose results are dropped. */
static size_t stage_bytes(const tk_xdna_stage *stage, int max_rows)
{
    return tk_xdna_buffer_bytes(tk_xdna_rows_bytes(max_rows + TK_XDNA_M_STEP, stage->widest));
}

static size_t total_bytes(const tk_xdna_stages *stages, size_t weight_bytes, int max_rows)
{
    size_t bytes =
        tk_xdna_own_bytes() + weight_bytes + stage_bytes(&stages->inputs, max_rows) + stage_bytes(&stages->spill, 0);
    for (int slot = 0; slot < TK_SLOT_COUNT; slot++) bytes += stage_bytes(&stages->outputs[slot], max_rows);
    return bytes;
}

/* The user accepts a copy of the weights that is much coarser than the file's. --npu-requantize sets this. */
static bool may_requantize(void)
{
    const char *setting = tk_environment("TROIKA_XDNA_REQUANTIZE");
    return setting && strcmp(setting, "0") != 0;
}

static bool loses_precision(const tk_setup *setup, const tk_op *op)
{
    return setup->model->matrices[op->matrix].tensor && setup->types[op->matrix] != TK_AWQ128;
}

/* Matrices of one K keep to one array: the planner counts a switch only where K changes, and matmuls of one input share
 * its conversion, so they must pad it alike. */
static const tk_xdna_kernel *kernel_like(const tk_xdna_model *self, const tk_model *model, int op)
{
    const int k = model->matrices[model->ops[op].matrix].k;
    for (int other = 0; other < op; other++)
        if (self->matmuls[other].kernel && model->matrices[model->ops[other].matrix].k == k)
            return self->matmuls[other].kernel;
    return NULL;
}

/* Returns what the NPU would take in all with this matmul, and takes it if that is within `spare_bytes`. */
static size_t offer(tk_xdna_model *self, const tk_setup *setup, int op, const tk_xdna_kernel *kernel,
                    size_t spare_bytes)
{
    const tk_xdna_shape shape = kernel->shape;
    tk_xdna_stages stages = self->stages;
    tk_xdna_stage *outputs = &stages.outputs[setup->model->ops[op].out];
    stages.inputs.widest = TK_MAX(stages.inputs.widest, shape.k);
    stages.spill.widest = TK_MAX(stages.spill.widest, shape.n);
    outputs->widest = TK_MAX(outputs->widest, shape.n);
    const size_t weight_bytes = self->weight_bytes + tk_xdna_buffer_bytes(tk_xdna_weight_bytes(shape));
    const size_t bytes = total_bytes(&stages, weight_bytes, setup->max_rows);
    if (bytes > spare_bytes) return bytes;
    self->matmuls[op].kernel = kernel;
    self->stages = stages;
    self->weight_bytes = weight_bytes;
    return self->claimed_bytes = bytes;
}

/* Every matrix does as many multiply-adds for a byte, so they are taken in order. That leaves for last those that only
 * a few rows reach. */
size_t tk_xdna_claim(tk_xdna_model *self, const tk_setup *setup, size_t spare_bytes)
{
    const tk_model *model = setup->model;
    self->matmuls = tk_calloc((size_t)model->n_ops, sizeof *self->matmuls);
    if (!self->matmuls) {
        tk_fail_memory(&self->why_none, "starting the NPU");
        return 0;
    }
    self->n_ops = model->n_ops;
    const tk_matrix *unmatched = NULL;
    bool could_requantize = false;
    size_t least_bytes = SIZE_MAX;
    for (int i = 0; i < model->n_ops; i++) {
        const tk_op *op = &model->ops[i];
        if (op->kind != TK_OP_MATMUL || op->out == TK_SLOT_LOGITS) continue;
        const tk_matrix *matrix = &model->matrices[op->matrix];
        const tk_xdna_kernel *kernel =
            tk_xdna_manifest_fit(&self->npu.manifest, matrix->k, matrix->n, kernel_like(self, model, i));
        if (!kernel) {
            unmatched = unmatched ? unmatched : matrix;
        } else if (loses_precision(setup, op) && !may_requantize()) {
            could_requantize = true;
        } else {
            const size_t bytes = offer(self, setup, i, kernel, spare_bytes);
            least_bytes = TK_MIN(least_bytes, bytes);
        }
    }
    if (least_bytes < SIZE_MAX)
        tk_fail(&self->why_none, TK_NO_MEMORY, "it needs at least %zu MiB, and the memory budget has %zu to spare",
                TK_CEIL_DIV(least_bytes, TK_MIB), spare_bytes / TK_MIB);
    else if (could_requantize)
        tk_fail(&self->why_none, TK_UNSUPPORTED,
                "it takes AWQ weights in groups of 128; --npu-requantize gives it a 4-bit copy of these, at a cost in "
                "accuracy");
    else
        tk_fail(&self->why_none, TK_UNSUPPORTED, "it has no kernel for any of these matrices, such as %d x %d",
                unmatched ? unmatched->k : 0, unmatched ? unmatched->n : 0);
    return self->claimed_bytes;
}

static tk_status create_stage(tk_xdna_node *node, tk_xdna_stage *stage, int max_rows, tk_error *err)
{
    if (!stage->widest) return TK_OK;
    return tk_xdna_buffer_create(node, TK_XDNA_SHARED, stage_bytes(stage, max_rows), &stage->buffer, err);
}

static tk_status report(const tk_xdna_model *self, size_t done_bytes, tk_error *err)
{
    return tk_progress_report(&self->npu.start.progress, "loading the NPU", done_bytes, self->weight_bytes)
               ? TK_OK
               : tk_fail(err, TK_CANCELLED, "cancelled");
}

static tk_status load_weights(tk_xdna_model *self, tk_error *err)
{
    const tk_setup *setup = &self->host->setup;
    size_t done_bytes = 0;
    int n_requantized = 0;
    for (int i = 0; i < self->n_ops; i++) {
        tk_xdna_matmul *matmul = &self->matmuls[i];
        const tk_op *op = &setup->model->ops[i];
        if (!matmul->kernel) continue;
        tk_packed matrix = self->host->weights[op->matrix];
        if (!setup->model->matrices[op->matrix].tensor) matrix.panels = NULL;
        TK_TRY(tk_xdna_load_weights(&self->npu, &matrix, matmul->kernel->shape, &matmul->weights, err));
        done_bytes += tk_xdna_buffer_bytes(matmul->weights.size_bytes);
        n_requantized += loses_precision(setup, op);
        TK_TRY(report(self, done_bytes, err));
    }
    if (!n_requantized) return TK_OK;
    tk_error line;
    tk_fail(&line, TK_OK,
            "note: the npu has 4-bit copies of %d matrices; 'troika perplexity MODEL -f TEXT --npu-requantize --policy "
            "gate:32 --against only:cpu' gives their KL divergence",
            n_requantized);
    tk_log_line(&self->npu.start.log, line.message);
    return TK_OK;
}

/* The self-tests come first: they borrow memory that the weights will take. */
tk_status tk_xdna_prepare(tk_xdna_model *self, const tk_host *host, tk_error *err)
{
    if (!self->claimed_bytes) return tk_fail(err, TK_UNSUPPORTED, "%s", self->why_none.message);
    self->host = host;
    tk_xdna_npu *npu = &self->npu;
    const int max_rows = host->setup.max_rows;
    TK_TRY(tk_xdna_start(&npu->node, self->claimed_bytes, err));
    for (tk_xdna_matmul *matmul = self->matmuls; matmul < self->matmuls + self->n_ops; matmul++) {
        TK_TRY(report(self, 0, err));
        if (matmul->kernel) TK_TRY(tk_xdna_program_for(npu, matmul->kernel->shape, max_rows, &matmul->program, err));
    }
    TK_TRY(create_stage(&npu->node, &self->stages.inputs, max_rows, err));
    TK_TRY(create_stage(&npu->node, &self->stages.spill, 0, err));
    for (int slot = 0; slot < TK_SLOT_COUNT; slot++)
        TK_TRY(create_stage(&npu->node, &self->stages.outputs[slot], max_rows, err));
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
}

static tk_xdna_operand staged(const tk_xdna_stage *stage, int first_row, int row, int width)
{
    return (tk_xdna_operand){&stage->buffer,
                             tk_xdna_rows_bytes(first_row, stage->widest) + tk_xdna_rows_bytes(row, width)};
}

static uint16_t *memory_of(tk_xdna_operand operand)
{
    return (uint16_t *)(operand.buffer->memory + operand.offset);
}

void tk_xdna_convert(const tk_xdna_model *self, const tk_work *work, tk_range rows)
{
    const tk_model *model = self->host->setup.model;
    const tk_op *op = &model->ops[work->op];
    const tk_matrix *matrix = &model->matrices[op->matrix];
    const tk_xdna_shape shape = self->matmuls[work->op].kernel->shape;
    const bool is_input = work->kind == TK_WORK_CONVERT_IN;
    const tk_rows slot = self->host->slots[0][is_input ? op->in : op->out];
    const int first_row = work->batch->first_row;
    for (int row = rows.begin; row < rows.end; row++) {
        float *floats = slot.rows + (size_t)(first_row + row) * slot.stride;
        if (is_input) {
            tk_xdna_narrow_row(memory_of(staged(&self->stages.inputs, first_row, row, shape.k)), floats, matrix->k,
                               shape.k);
            continue;
        }
        tk_xdna_widen_row(floats, memory_of(staged(&self->stages.outputs[op->out], first_row, row, shape.n)),
                          matrix->n);
        if (op->vector) self->npu.start.kernels->add(floats, floats, op->vector, matrix->n);
    }
}

static int tallest_within(const tk_xdna_program *program, int n_rows)
{
    int height = TK_XDNA_HEIGHTS - 1;
    while (height > 0 && (!program->streams[height].handle || TK_XDNA_M_STEP << height > n_rows)) height--;
    return height;
}

static tk_status flush(tk_xdna_node *node, tk_xdna_operand start, int n_rows, int width, tk_error *err)
{
    return tk_xdna_flush(node, start.buffer, start.offset, tk_xdna_rows_bytes(n_rows, width), err);
}

tk_status tk_xdna_multiply(tk_xdna_model *self, int op, tk_slot out, int first_row, tk_range rows, tk_error *err)
{
    tk_xdna_node *node = &self->npu.node;
    const tk_xdna_matmul *matmul = &self->matmuls[op];
    const tk_xdna_stage *inputs = &self->stages.inputs, *outputs = &self->stages.outputs[out];
    const int k = matmul->kernel->shape.k, n = matmul->kernel->shape.n;
    TK_TRY(flush(node, staged(inputs, first_row, rows.begin, k), tk_range_size(rows), k, err));
    for (int row = rows.begin; row < rows.end;) {
        const int left = rows.end - row, height = tallest_within(matmul->program, left);
        const bool spills = left < TK_XDNA_M_STEP;
        const tk_xdna_operand target = staged(outputs, first_row, row, n), spill = {&self->stages.spill.buffer, 0};
        const tk_xdna_operand operands[] = {
            staged(inputs, first_row, row, k), {&matmul->weights, 0}, spills ? spill : target};
        TK_TRY(tk_xdna_run(node, matmul->program->context, &matmul->program->streams[height], operands, err));
        if (spills) {
            TK_TRY(flush(node, spill, left, n, err));
            memcpy(memory_of(target), memory_of(spill), tk_xdna_rows_bytes(left, n));
        }
        row += TK_XDNA_M_STEP << height;
    }
    /* This also writes back the rows just copied, which would otherwise overwrite a later job's. */
    return flush(node, staged(outputs, first_row, rows.begin, n), tk_range_size(rows), n, err);
}
