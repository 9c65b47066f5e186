#include "device/rknn/selection.h"

#include <stdlib.h>

#include "base/memory.h"
#include "device/rknn/layout.h"
#include "device/rknn/npu.h"

enum { PAGE_BYTES = 4096, USUAL_ROWS = 256 };

typedef struct {
    int op, first_sibling;
    size_t bytes;
    double worth;
} candidate;

/* The output head is left out. Prefill gives it one row, and staging results that wide would take gigabytes. So
 * are routers, where a small error chooses another expert. */
bool tk_rknn_is_able(const tk_model *model, const tk_op *op)
{
    if (op->kind != TK_OP_MATMUL || op->out == TK_SLOT_LOGITS || op->out == TK_SLOT_SCORES) return false;
    const tk_matrix *matrix = &model->matrices[op->matrix];
    return matrix->k % TK_RKNN_B_TILE == 0 && matrix->n % TK_RKNN_B_TILE == 0 && matrix->k <= TK_RKNN_LARGEST_K &&
           (size_t)matrix->k * matrix->n <= TK_RKNN_LARGEST_BUFFER;
}

int tk_rknn_longest_k(const tk_model *model)
{
    int longest = 0;
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++)
        if (tk_rknn_is_able(model, op)) longest = TK_MAX(longest, model->matrices[op->matrix].k);
    return longest;
}

/* Tracks are spaced out, since a job's padding reaches past its last row. */
size_t tk_rknn_staging_offset(size_t row_bytes, int first_row, int track)
{
    const size_t rows = (size_t)first_row + (size_t)track * TK_RKNN_ROW_STEP;
    return TK_ROUND_UP(rows * row_bytes, PAGE_BYTES) + (size_t)track * PAGE_BYTES;
}

static double saved_ns(const tk_setup *setup, const tk_rknn_means *means, const tk_op *op)
{
    const tk_matrix *matrix = &setup->model->matrices[op->matrix];
    const tk_type type = setup->types[op->matrix];
    const tk_device_profile *npu = means->npu;
    const double m = op->outputs_only ? 1 : USUAL_ROWS, k = matrix->k, n = matrix->n;
    return m * k * n * (1 / means->cpu->rates[type].gmac_per_s - 1 / npu->rates[type].gmac_per_s) -
           m * (k * npu->convert_in_ns + n * npu->convert_out_ns) - npu->submit_us * 1e3;
}

/* Consecutive matmuls of one input share its conversion, and all hold their results until those are taken back. */
static void list_candidates(const tk_setup *setup, const tk_rknn_means *means, tk_rknn_selection *selection,
                            candidate *candidates)
{
    const tk_model *model = setup->model;
    int first_sibling = 0, columns = 0;
    uint64_t slots_written = 0;
    for (int i = 0; i < model->n_ops; i++) {
        const tk_op *op = &model->ops[i];
        if (!i || op[-1].kind != TK_OP_MATMUL || op[-1].in != op->in || slots_written >> op->out & 1) {
            first_sibling = i;
            columns = 0;
            slots_written = 0;
        }
        slots_written |= (uint64_t)1 << op->out;
        if (!tk_rknn_is_able(model, op)) continue;
        const tk_matrix *matrix = &model->matrices[op->matrix];
        const size_t bytes = TK_ROUND_UP((size_t)matrix->k * matrix->n, PAGE_BYTES) + matrix->n * sizeof(float);
        candidates[selection->n_able++] = (candidate){i, first_sibling, bytes, saved_ns(setup, means, op) / bytes};
        selection->ops[i].first_column = columns;
        columns += matrix->n * tk_rknn_segments(matrix->k, means->npu->segment_k);
        selection->a_row_bytes = TK_MAX(selection->a_row_bytes, (size_t)matrix->k);
        selection->c_row_bytes = TK_MAX(selection->c_row_bytes, columns * sizeof(int32_t));
    }
}

static size_t staging_bytes(const tk_rknn_selection *selection)
{
    return tk_rknn_staging_bytes(selection, selection->a_row_bytes) +
           tk_rknn_staging_bytes(selection, selection->c_row_bytes);
}

/* Fills domains in the model's order, so that the driver seldom has to switch. Returns the bytes taken with the
 * staging, or SIZE_MAX if the domains cannot hold them. */
static size_t place_kept(tk_rknn_selection *selection, const candidate *candidates, size_t domain_bytes)
{
    size_t total = 0, filled = 0;
    selection->n_domains = 0;
    for (int first = 0, end = 0; first < selection->n_able; first = end) {
        size_t bytes = 0;
        for (; end < selection->n_able && candidates[end].first_sibling == candidates[first].first_sibling; end++)
            if (selection->ops[candidates[end].op].is_kept) bytes += candidates[end].bytes;
        if (!bytes) continue;
        if (!selection->n_domains || filled + bytes > domain_bytes) {
            filled = staging_bytes(selection);
            total += filled;
            if (++selection->n_domains > TK_RKNN_DOMAINS || filled + bytes > domain_bytes) return SIZE_MAX;
        }
        filled += bytes;
        total += bytes;
        for (int i = first; i < end; i++) selection->ops[candidates[i].op].domain = selection->n_domains - 1;
    }
    return total;
}

static int by_falling_worth(const void *a, const void *b)
{
    const candidate *first = a, *second = b;
    return first->worth != second->worth ? (first->worth < second->worth ? 1 : -1) : first->op - second->op;
}

static void choose(tk_rknn_selection *selection, const tk_rknn_means *means, const candidate *candidates,
                   candidate *ranked)
{
    const size_t staging = staging_bytes(selection);
    size_t weight_bytes = 0;
    for (int i = 0; i < selection->n_able; i++) {
        ranked[i] = candidates[i];
        weight_bytes += candidates[i].bytes;
    }
    qsort(ranked, (size_t)selection->n_able, sizeof *ranked, by_falling_worth);
    for (int i = 0; i < selection->n_able; i++) {
        bool *is_kept = &selection->ops[ranked[i].op].is_kept;
        *is_kept = true;
        const size_t bytes = place_kept(selection, candidates, means->domain_bytes);
        *is_kept = bytes != SIZE_MAX && bytes <= means->spare_bytes;
        selection->n_kept += *is_kept;
    }
    selection->bytes = place_kept(selection, candidates, means->domain_bytes);
    selection->bytes_for_all = weight_bytes + staging * TK_CEIL_DIV(weight_bytes, means->domain_bytes - staging);
}

tk_status tk_rknn_select(const tk_setup *setup, const tk_rknn_means *means, tk_rknn_selection *out, tk_error *err)
{
    const size_t n_ops = (size_t)setup->model->n_ops;
    *out = (tk_rknn_selection){.ops = tk_calloc(n_ops, sizeof *out->ops), .max_rows = setup->max_rows};
    candidate *candidates = tk_calloc(2 * n_ops, sizeof *candidates);
    tk_status status = out->ops && candidates ? TK_OK : tk_fail_memory(err, "choosing the NPU's layers");
    if (status == TK_OK) list_candidates(setup, means, out, candidates);
    if (status == TK_OK && staging_bytes(out) >= TK_MIN(means->domain_bytes, TK_RKNN_LARGEST_BUFFER))
        status = tk_fail(err, TK_LIMIT, "staging %d rows takes %zu MiB, too much for RKNN: try a smaller --micro-batch",
                         setup->max_rows, TK_CEIL_DIV(staging_bytes(out), TK_MIB));
    if (status == TK_OK) choose(out, means, candidates, candidates + n_ops);
    tk_free(candidates);
    return status;
}

void tk_rknn_selection_free(tk_rknn_selection *selection)
{
    tk_free(selection->ops);
    *selection = (tk_rknn_selection){0};
}
