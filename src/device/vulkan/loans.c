/* Reads AWQ weights where the NPU holds them, in its layout, so that no other copy is needed. */
#include <math.h>

#include "base/memory.h"
#include "base/random.h"
#include "device/vulkan/internal.h"
#include "device/xdna/tiles.h"

enum { CHECKED_MATMULS = 7, CHECKED_COLUMNS = 128 };

/* Of the outputs' root mean square: above the rounding of scales to BF16 and of inputs to 8 bits. */
#define TOLERANCE 0.05

void tk_vk_borrow(tk_vk_runner *r)
{
    tk_device *lender = r->options.lender;
    if (!lender) return;
    for (int i = 0; i < r->model->n_ops; i++) {
        const tk_op *op = &r->model->ops[i];
        tk_vk_operands *operands = &r->operands[i];
        tk_loan loan;
        tk_error unused; /* a matrix that cannot be borrowed is shared or copied */
        if (op->kind != TK_OP_MATMUL || r->host->setup.types[op->matrix] != TK_AWQ128 ||
            lender->methods->lend(lender, i, &loan, &unused) != TK_OK ||
            tk_vk_buffer_borrow(r->gpu, loan.fd, loan.size_bytes, &operands->loan, &unused) != TK_OK)
            continue;
        operands->weights = operands->loan.start.address;
        operands->strip_bytes = (size_t)(loan.k / TK_XDNA_TILE_INPUTS) * TK_XDNA_TILE_BYTES;
        operands->strips_in_column = loan.n / TK_XDNA_N_STEP;
    }
}

void tk_vk_aim_at_loan(const tk_vk_operands *operands, const tk_work *work, struct tk_vk_matmul *matmul)
{
    matmul->weights = operands->weights + (size_t)(work->k.begin / TK_XDNA_TILE_INPUTS) * TK_XDNA_TILE_BYTES;
    matmul->panel_stride = (uint32_t)(operands->strip_bytes / 16);
    matmul->strips_in_column = (uint32_t)operands->strips_in_column;
    matmul->first_quad = (uint32_t)work->n.begin / 4;
}

/* Over a spread of the work's columns. `scratch` holds two rows of weights. */
static tk_status compare(const tk_host *host, const tk_work *work, float *scratch, tk_error *err)
{
    const tk_op *op = &host->setup.model->ops[work->op];
    const tk_matrix *matrix = &host->setup.model->matrices[op->matrix];
    const tk_rows in = host->slots[0][op->in], out = host->slots[0][op->out];
    double squares = 0, largest = 0;
    int count = 0;
    for (int n = work->n.begin; n < work->n.end; n += matrix->n / CHECKED_COLUMNS | 1) {
        TK_TRY(tk_matrix_row(matrix, &host->weights[op->matrix], n, scratch + matrix->k, scratch, err));
        for (int row = 0; row < work->m.end; row++, count++) {
            double sum = 0;
            for (int k = work->k.begin; k < work->k.end; k++) sum += (double)scratch[k] * in.rows[row * in.stride + k];
            const double difference = fabs(sum + (op->vector ? op->vector[n] : 0) - out.rows[row * out.stride + n]);
            largest = isfinite(difference) ? fmax(largest, difference) : INFINITY;
            squares += sum * sum;
        }
    }
    if (largest <= TOLERANCE * sqrt(squares / count)) return TK_OK;
    return tk_fail(err, TK_INVALID, "its results for %s differ from the CPU's by %.2g of their size", op->name,
                   largest / sqrt(squares / count));
}

/* One row, a few, a tile's and more take different shaders. The few also start within the matrix, as a split's part
 * does. */
static tk_status check_matmul(tk_vk_runner *r, int op, float *scratch, tk_error *err)
{
    const tk_vk_adapter *adapter = &r->gpu->adapter;
    const int heights[] = {1, 3, 12, adapter->tile_rows + 1}, n_heights = adapter->abilities & TK_VK_MATRICES ? 4 : 3;
    const tk_rows in = r->host->slots[0][r->model->ops[op].in];
    tk_random random = {0};
    for (int i = 0; i < n_heights; i++) {
        const int m = TK_MIN(heights[i], r->host->setup.max_rows);
        const tk_micro_batch batch = {&(tk_span){.length = m, .n_outputs = m}, 1, .n_rows = m, .n_outputs = m};
        tk_work work = tk_whole_work(r->model, &batch, op);
        for (int row = 0; row < m; row++)
            for (int k = 0; k < work.k.end; k++) in.rows[row * in.stride + k] = (float)tk_random_unit(&random) - 0.5F;
        if (i == 1 && work.n.end > TK_COLUMN_STEP) work.n.begin = TK_COLUMN_STEP;
        if (i == 1 && work.k.end > TK_XDNA_TILE_INPUTS) work.k.begin = TK_XDNA_TILE_INPUTS;
        TK_TRY(tk_vk_runner_run(r, &(tk_submission){.work = &work, .n_work = 1}, err));
        TK_TRY(compare(r->host, &work, scratch, err));
    }
    return TK_OK;
}

/* Layers repeat, so the first few matmuls have every shape. */
tk_status tk_vk_runner_check_loans(tk_vk_runner *r, int *n_borrowed, tk_error *err)
{
    *n_borrowed = 0;
    for (int i = 0; i < r->n_resident; i++) {
        if (!r->operands[i].loan.memory || ++*n_borrowed > CHECKED_MATMULS) continue;
        float *scratch = tk_calloc(2 * (size_t)r->model->matrices[r->model->ops[i].matrix].k, sizeof *scratch);
        const tk_status status = scratch ? check_matmul(r, i, scratch, err) : tk_fail_memory(err, "checking the GPU");
        tk_free(scratch);
        if (status != TK_OK) return status;
    }
    for (int i = 0; i < r->n_resident; i++)
        if (r->operands[i].loan.memory && tk_vk_runner_takes(r, i))
            r->host->is_borrowed[r->model->ops[i].matrix] = true;
    return TK_OK;
}
