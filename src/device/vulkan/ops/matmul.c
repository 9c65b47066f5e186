/* Records a matmul: chooses its shader by the number of rows, and fuses the sum or gating that follows. */
#include <string.h>

#include "device/vulkan/internal.h"

enum {
    MOST_STREAMED_ROWS = 8,
    SHORTEST_TILE = 16,
    TALLEST_INTEGER_TILE = 32, /* its threads hold a group's codes as well as their sums */
    HALVES_RECORD_BYTES = 2 * TK_GROUP,
};

static int power_of_two_from(int least)
{
    int power = 1;
    while (power < least) power *= 2;
    return power;
}

static int tile_columns(tk_vk_variant variant)
{
    if (variant.rows <= MOST_STREAMED_ROWS) return TK_PANEL_COLUMNS;
    const bool is_narrow = variant.shader == TK_VK_GEMM_MATRIX && variant.rows <= TK_VK_SHORT_TILE_ROWS;
    return is_narrow ? TK_VK_TILE_COLUMNS / 2 : TK_VK_TILE_COLUMNS;
}

/* The rows that read the same weights. An expert is taken to have its even share of the choices. */
static int rows_together(const tk_vk_runner *r, const tk_work *work)
{
    if (!work->by_expert) return tk_range_size(work->m);
    const tk_experts *experts = &r->model->experts;
    const int n_tokens = tk_rows_for(work->batch, &r->model->ops[work->op]);
    return TK_MIN(TK_MAX(TK_CEIL_DIV(n_tokens * experts->n_chosen, experts->count), 2), n_tokens);
}

static tk_vk_variant variant_for(const tk_vk_runner *r, const tk_work *work, tk_type type)
{
    const tk_vk_adapter *adapter = &r->gpu->adapter;
    const unsigned abilities = adapter->abilities;
    const int m = rows_together(r, work);
    const bool is_integer = abilities & TK_VK_INTEGER_DOT && !tk_type_is_float(type);
    tk_vk_variant variant = {.type = type, .flushes_halves = !(abilities & TK_VK_SUBNORMALS)};
    if (m <= MOST_STREAMED_ROWS) {
        const bool repays_records = m > 1 || tk_range_size(work->k) >= TK_VK_LONG_ROW;
        variant.shader = !(abilities & TK_VK_SUBGROUPS) ? TK_VK_GEMV
                         : is_integer && repays_records ? TK_VK_GEMV_INTEGER
                                                        : TK_VK_GEMV_SUBGROUPS;
        variant.rows = TK_MIN(power_of_two_from(m), adapter->streamed_rows);
        return variant;
    }
    const bool has_matrices = abilities & TK_VK_MATRICES && type != TK_F32;
    variant.shader = has_matrices ? TK_VK_GEMM_MATRIX : is_integer ? TK_VK_GEMM_INTEGER : TK_VK_GEMM_FLOAT;
    /* Decoding a codebook with two scales for each group leaves too few registers for a tall tile. */
    const bool is_intricate = tk_type_has_codebook(type) && tk_layout_of(type).sub_block < TK_GROUP;
    const bool may_be_tall = has_matrices && !work->by_expert && !is_intricate;
    variant.rows = TK_MIN(power_of_two_from(m), may_be_tall ? adapter->tall_rows : adapter->tile_rows);
    if (variant.shader == TK_VK_GEMM_INTEGER) variant.rows = TK_MIN(variant.rows, TALLEST_INTEGER_TILE);
    while (variant.rows > SHORTEST_TILE && !work->by_expert &&
           TK_CEIL_DIV(m, variant.rows) * TK_CEIL_DIV(tk_range_size(work->n), tile_columns(variant)) <
               r->options.least_workgroups)
        variant.rows /= 2;
    return variant;
}

/* Each of a token's choices may have inputs of its own. */
static int input_parts(const tk_model *model, const tk_op *op)
{
    return tk_op_by_expert(op) ? op->in_width / model->matrices[op->matrix].k : 1;
}

size_t tk_vk_records_bytes(const tk_setup *setup, int n_rows)
{
    const tk_model *model = setup->model;
    size_t longest = 0;
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++) {
        if (!tk_op_multiplies(op)) continue;
        const size_t n_groups = TK_ROUND_UP(TK_CEIL_DIV((size_t)model->matrices[op->matrix].k, TK_GROUP), 2);
        longest = TK_MAX(longest, input_parts(model, op) * (n_groups * HALVES_RECORD_BYTES + sizeof(float)));
    }
    return n_rows * longest;
}

/* Has the matmul read records in place of floats. Matmuls of one input share them. */
static void use_records(tk_vk_runner *r, tk_vk_recorded wanted, struct tk_vk_matmul *matmul)
{
    tk_vk_job *job = &r->job;
    const int n_tokens = tk_range_size(wanted.box.rows), n_records = n_tokens * wanted.n_parts;
    if (!job->records)
        job->records = tk_vk_take_scratch(r, tk_vk_records_bytes(&r->host->setup, job->batch->n_rows)).address;
    if (memcmp(&job->recorded, &wanted, sizeof wanted) != 0) {
        const struct tk_vk_rows rows = {matmul->inputs,
                                        job->records,
                                        .m = (uint32_t)n_records,
                                        .width = matmul->k / 4,
                                        .input_stride = matmul->input_stride,
                                        .n_parts = (uint32_t)wanted.n_parts};
        const tk_vk_grid grid = wanted.shader == TK_VK_HALVE
                                    ? (tk_vk_grid){n_tokens, wanted.n_parts, 1}
                                    : (tk_vk_grid){TK_CEIL_DIV(n_records, 16), TK_CEIL_DIV((int)matmul->k, TK_SLAB), 1};
        tk_vk_stream_order(r->stream, TK_VK_SLOT(wanted.slot), TK_VK_RECORDS);
        tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = wanted.shader}, grid, &rows, sizeof rows);
        job->recorded = wanted;
    }
    matmul->inputs = job->records;
    matmul->input_stride = (uint32_t)wanted.n_parts;
    matmul->input_part = wanted.n_parts > 1;
    matmul->n_records = (uint32_t)n_records;
}

/* A combining operation is the last reader of its `other` slot, so a matmul fused with it need not store that. */
static const tk_op *fusable(const tk_vk_runner *r, const tk_work *work, int n_work)
{
    const tk_op *op = &r->model->ops[work->op];
    const bool is_followed = n_work > 1 && work[1].op == work->op + 1 && tk_work_is_whole(r->model, work) &&
                             tk_work_is_whole(r->model, work + 1);
    return is_followed && tk_vk_combination_of(op + 1) != TK_VK_STORE && op[1].other == op->out && op[1].out != op->in
               ? op + 1
               : NULL;
}

int tk_vk_matmul(tk_vk_runner *r, const tk_work *work, int n_work)
{
    const tk_op *op = &r->model->ops[work->op], *fused = fusable(r, work, n_work);
    const tk_vk_operands operands = r->operands[work->op];
    const tk_packed *weights = &r->host->weights[op->matrix];
    const size_t panel_bytes = tk_panel_bytes(weights->type, weights->k);
    const tk_slot out = (fused ? fused : op)->out;
    const tk_range tokens = work->by_expert ? (tk_range){0, tk_rows_for(work->batch, op)} : work->m;
    const int n_parts = input_parts(r->model, op);
    struct tk_vk_matmul matmul = {
        .weights = operands.weights + work->n.begin / TK_PANEL_COLUMNS * panel_bytes +
                   tk_panel_bytes(weights->type, work->k.begin),
        .inputs = tk_vk_row(r, 0, op->in, tokens.begin).address + work->k.begin * sizeof(float),
        .outputs = tk_vk_row(r, work->partial, out, tokens.begin).address + work->n.begin * sizeof(float),
        .bias = operands.vector && !work->partial ? operands.vector + work->n.begin * sizeof(float) : 0,
        .table = r->tables[weights->type],
        .first_row = (uint32_t)(work->m.begin - tokens.begin),
        .end_row = (uint32_t)(work->m.end - tokens.begin),
        .n = (uint32_t)tk_range_size(work->n),
        .k = (uint32_t)tk_range_size(work->k),
        .panel_stride = (uint32_t)(panel_bytes / 16),
        .expert_stride = tk_op_matrices(r->model, op) > 1 ? (uint32_t)((weights[1].panels - weights->panels) / 16) : 0,
        .input_stride = tk_vk_stride(r, op->in),
        .input_part = n_parts > 1 ? (uint32_t)weights->k / 4 : 0,
        .output_stride = tk_vk_stride(r, out),
        .output_part = (uint32_t)weights->n / 4,
        .combination = fused ? tk_vk_combination_of(fused) : TK_VK_STORE,
    };

    const tk_vk_variant variant = variant_for(r, work, weights->type);
    const int n_tiles = work->by_expert ? tk_vk_sort_choices(r, op, variant.rows, &matmul)
                                        : TK_CEIL_DIV(tk_range_size(tokens), variant.rows);
    const bool takes_halves = variant.shader == TK_VK_GEMM_MATRIX;
    const bool takes_records =
        takes_halves || variant.shader == TK_VK_GEMM_INTEGER || variant.shader == TK_VK_GEMV_INTEGER;
    if (takes_records)
        use_records(r,
                    (tk_vk_recorded){takes_halves ? TK_VK_HALVE : TK_VK_QUANTIZE, op->in, {tokens, work->k}, n_parts},
                    &matmul);
    /* Rows vary fastest, so that the workgroups which read the same weights run at the same time. */
    const tk_vk_grid grid = {n_tiles, TK_CEIL_DIV(tk_range_size(work->n), tile_columns(variant)), 1};
    tk_vk_stream_order(r->stream,
                       (takes_records ? TK_VK_RECORDS : TK_VK_SLOT(op->in)) | (work->by_expert ? TK_VK_TILES : 0),
                       TK_VK_SLOT(out));
    tk_vk_stream_dispatch(r->stream, variant, grid, &matmul, sizeof matmul);
    return fused ? 2 : 1;
}
