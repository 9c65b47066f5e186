/* Which of a model's matmuls get a copy on the NPU, in which IOMMU domain, and where their operands are staged. Pure.
 *
 * Each domain has a staging buffer for activations and one for results, with a part for each micro-batch in flight. */
#ifndef TK_RKNN_SELECTION_H
#define TK_RKNN_SELECTION_H

#include "device/host.h"

typedef struct {
    size_t spare_bytes;
    size_t domain_bytes; /* how far to fill one */
    const tk_device_profile *cpu, *npu;
} tk_rknn_means;

typedef struct {
    bool is_kept;
    int domain;       /* the same for matmuls of one input */
    int first_column; /* in a staged row of results, after those of its siblings */
} tk_rknn_choice;

typedef struct {
    tk_rknn_choice *ops; /* one for each operation */
    int n_able, n_kept, n_domains;
    size_t bytes, bytes_for_all; /* with the staging: what it takes, and what keeping all would */

    int max_rows;
    size_t a_row_bytes, c_row_bytes;
} tk_rknn_selection;

/* Keeps the matmuls that save most prefill time for each byte. */
tk_status tk_rknn_select(const tk_setup *setup, const tk_rknn_means *means, tk_rknn_selection *out, tk_error *err);
void tk_rknn_selection_free(tk_rknn_selection *selection);

bool tk_rknn_is_able(const tk_model *model, const tk_op *op);

/* The longest K among the matmuls that the NPU is able to take. */
int tk_rknn_longest_k(const tk_model *model);

/* Where a micro-batch's part of a staging buffer starts, given that buffer's row size. */
size_t tk_rknn_staging_offset(size_t row_bytes, int first_row, int track);

static inline size_t tk_rknn_staging_bytes(const tk_rknn_selection *selection, size_t row_bytes)
{
    return tk_rknn_staging_offset(row_bytes, selection->max_rows, TK_MAX_TRACKS);
}

#endif
