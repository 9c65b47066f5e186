/* Records a matmul: chooses its shader by the number of rows, and fuses the sum or gating that follows. */
#include <string.h>

#include "device/vulkan/internal.h"

enum { MOST_STREAMED_ROWS = 8 };

static tk_vk_variant variant_for(const tk_vk_adapter *adapter, tk_type type, int m)
{
    const unsigned abilities = adapter->abilities;
    if (m <= MOST_STREAMED_ROWS)
        return (tk_vk_variant){abilities & TK_VK_SUBGROUPS ? TK_VK_GEMV_SUBGROUPS : TK_VK_GEMV, type,
                               .rows = m == 1 ? 1 : adapter->streamed_rows};
    if (abilities & TK_VK_MATRICES && type != TK_F32)
        return (tk_vk_variant){TK_VK_GEMM_MATRIX, type,
                               .rows = m > adapter->tile_rows ? adapter->tall_rows : adapter->tile_rows};
    const bool is_integer = abilities & TK_VK_INTEGER_DOT && !tk_type_is_float(type);
    return (tk_vk_variant){is_integer ? TK_VK_GEMM_INTEGER : TK_VK_GEMM_FLOAT, type, .rows = adapter->tile_rows};
}

size_t tk_vk_records_bytes(const tk_setup *setup, int n_rows)
{
    int longest = 0;
    for (int i = 0; i < setup->model->n_matrices; i++)
        if (!tk_type_is_float(setup->types[i])) longest = TK_MAX(longest, setup->model->matrices[i].k);
    return (size_t)n_rows * (longest / TK_GROUP) * TK_VK_RECORD_BYTES;
}

/* Matmuls of one input share its records. */
static tk_vk_address quantize(tk_vk_runner *r, const tk_work *work, const struct tk_vk_matmul *matmul)
{
    tk_vk_job *job = &r->job;
    const tk_slot slot = r->model->ops[work->op].in;
    const tk_vk_box box = {work->m, work->k};
    if (job->has_records && job->quantized_slot == slot && memcmp(&job->quantized, &box, sizeof box) == 0)
        return job->records;
    if (!job->records)
        job->records = tk_vk_take_scratch(r, tk_vk_records_bytes(&r->host->setup, job->batch->n_rows)).address;
    job->has_records = true;
    job->quantized_slot = slot;
    job->quantized = box;

    const struct tk_vk_rows rows = {matmul->inputs, job->records, .m = matmul->m, .width = matmul->k / 4,
                                    .input_stride = matmul->input_stride};
    const tk_vk_grid grid = {TK_CEIL_DIV(tk_range_size(work->m), 16), TK_CEIL_DIV(tk_range_size(work->k), TK_SLAB), 1};
    tk_vk_stream_order(r->stream, TK_VK_SLOT(slot), TK_VK_RECORDS);
    tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = TK_VK_QUANTIZE}, grid, &rows, sizeof rows);
    return job->records;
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

/* The logits' memory is the caller's, so they are staged. */
static void aim_at_logits(tk_vk_runner *r, const tk_work *work, struct tk_vk_matmul *matmul)
{
    const size_t n_vocab = (size_t)r->model->n_vocab, stride = TK_ROUND_UP(matmul->n, 4);
    const tk_vk_place staged = tk_vk_stream_stage(r->stream, matmul->m * stride * sizeof(float));
    tk_vk_stream_deliver(r->stream, (tk_vk_delivery){work->batch->logits + work->m.begin * n_vocab + work->n.begin,
                                                     (const float *)staged.host, n_vocab, stride,
                                                     tk_range_size(work->m), tk_range_size(work->n)});
    matmul->outputs = staged.address;
    matmul->output_stride = (uint32_t)stride / 4;
}

int tk_vk_matmul(tk_vk_runner *r, const tk_work *work, int n_work)
{
    const tk_op *op = &r->model->ops[work->op], *fused = fusable(r, work, n_work);
    const tk_vk_operands operands = r->operands[work->op];
    const tk_packed *weights = &r->host->weights[op->matrix];
    const size_t panel_bytes = tk_panel_bytes(weights->type, weights->k);
    const tk_slot out = (fused ? fused : op)->out;
    const int m = tk_range_size(work->m), n = tk_range_size(work->n);
    struct tk_vk_matmul matmul = {
        .weights = operands.weights + work->n.begin / TK_PANEL_COLUMNS * panel_bytes +
                   tk_panel_bytes(weights->type, work->k.begin),
        .inputs = tk_vk_row(r, 0, op->in, work->m.begin).address + work->k.begin * sizeof(float),
        .bias = operands.vector && !work->partial ? operands.vector + work->n.begin * sizeof(float) : 0,
        .m = (uint32_t)m,
        .n = (uint32_t)n,
        .k = (uint32_t)tk_range_size(work->k),
        .panel_stride = (uint32_t)(panel_bytes / 16),
        .input_stride = tk_vk_stride(r, op->in),
        .combination = fused ? tk_vk_combination_of(fused) : TK_VK_STORE,
    };
    if (out == TK_SLOT_LOGITS) {
        aim_at_logits(r, work, &matmul);
    } else {
        matmul.outputs = tk_vk_row(r, work->partial, out, work->m.begin).address + work->n.begin * sizeof(float);
        matmul.output_stride = tk_vk_stride(r, out);
    }

    tk_vk_variant variant = variant_for(&r->gpu->adapter, weights->type, m);
    const bool is_integer = variant.shader == TK_VK_GEMM_INTEGER;
    if (is_integer) matmul.inputs = quantize(r, work, &matmul);
    /* Rows vary fastest, so that the workgroups which read the same weights run at the same time. */
    const int columns = m <= MOST_STREAMED_ROWS ? TK_PANEL_COLUMNS : TK_VK_TILE_COLUMNS;
    const tk_vk_grid grid = {TK_CEIL_DIV(m, variant.rows), TK_CEIL_DIV(n, columns), 1};
    tk_vk_stream_order(r->stream, is_integer ? TK_VK_RECORDS : TK_VK_SLOT(op->in), TK_VK_SLOT(out));
    tk_vk_stream_dispatch(r->stream, variant, grid, &matmul, sizeof matmul);
    return fused ? 2 : 1;
}
