/* A model's matmuls on the NPU: which it takes, their weights, and the buffers through which their rows pass. */
#ifndef TK_XDNA_MATMULS_H
#define TK_XDNA_MATMULS_H

#include "device/xdna/programs.h"

typedef struct {
    const tk_xdna_kernel *kernel; /* the shortest; NULL for an operation that the NPU does not take */
    const tk_xdna_program *program;
    tk_xdna_buffer weights;
} tk_xdna_matmul;

/* Rows of BF16. A micro-batch has the room of its rows of the workspace at the widest, and fills it at the width of the
 * matmul that it has reached. */
typedef struct {
    int widest;
    tk_xdna_buffer buffer;
} tk_xdna_stage;

typedef struct {
    tk_xdna_stage inputs, outputs[TK_SLOT_COUNT];
    tk_xdna_stage spill; /* for the last kernel of a job, whose padding would land in another micro-batch's room */
} tk_xdna_stages;

/* Start from {0}, and open `npu`. */
typedef struct {
    tk_xdna_npu npu;
    const tk_host *host;
    tk_xdna_matmul *matmuls; /* for each operation */
    int n_ops;
    tk_xdna_stages stages;
    size_t weight_bytes, claimed_bytes;
    tk_error why_none; /* if nothing is claimed */
} tk_xdna_model;

/* As the device's methods of these names. */
size_t tk_xdna_claim(tk_xdna_model *self, const tk_setup *setup, size_t spare_bytes);
tk_status tk_xdna_prepare(tk_xdna_model *self, const tk_host *host, tk_error *err);
void tk_xdna_convert(const tk_xdna_model *self, const tk_work *work, tk_range rows);

/* Multiplies rows that have been converted, of a micro-batch that starts at `first_row` of the workspace. It touches no
 * memory but the model's own. */
tk_status tk_xdna_multiply(tk_xdna_model *self, int op, tk_slot out, int first_row, tk_range rows, tk_error *err);

/* Closes `npu` too. */
void tk_xdna_model_free(tk_xdna_model *self);

#endif
