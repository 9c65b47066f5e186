/* A model's matmuls on the NPU: which it takes, their weights, and the buffers through which their rows pass. */
#ifndef TK_XDNA_MATMULS_H
#define TK_XDNA_MATMULS_H

#include "device/driver.h"
#include "device/xdna/npu.h"

typedef struct {
    tk_xdna_shape shape; /* zeros for an operation that the NPU does not take */
    const tk_xdna_program *program;
    tk_xdna_buffer weights;
} tk_xdna_matmul;

/* A micro-batch has the room of its rows of the workspace at the widest, and fills it at the width of the matmul that
 * it has reached. */
typedef struct {
    int widest;
    tk_xdna_buffer buffer;
} tk_xdna_stage;

/* A job has whole bands of 512 rows. Inputs are small, so each track has room for a band's padding. Outputs are not, so
 * a last band that is not full goes to `spill`, and its real rows are copied from there, each in one piece. */
typedef struct {
    tk_xdna_stage inputs, outputs[TK_SLOT_COUNT], spill;
} tk_xdna_stages;

/* Start from {0}, set `start`, and open `npu`. */
typedef struct {
    tk_xdna_npu npu;
    tk_driver_start start;
    const tk_host *host;
    tk_xdna_matmul *matmuls; /* for each operation */
    int n_ops;
    tk_xdna_stages stages;
    size_t weight_bytes, needed_bytes;
    size_t claimed_bytes; /* of the process's limit */
    tk_error why_none;    /* if nothing is claimed */
} tk_xdna_model;

/* Gives a shape to each matmul that is to be taken, within `spare_bytes`. It fails if there is none. */
tk_status tk_xdna_choose_matmuls(tk_xdna_model *self, const tk_setup *setup, size_t spare_bytes, tk_error *err);

/* As the device's methods of these names. */
size_t tk_xdna_claim(tk_xdna_model *self, const tk_setup *setup, size_t spare_bytes);
tk_status tk_xdna_prepare(tk_xdna_model *self, const tk_host *host, tk_error *err);
void tk_xdna_convert(const tk_xdna_model *self, const tk_work *work, tk_range rows);

/* A piece of work, with no pointer to memory that is not the model's own. */
typedef struct {
    const tk_xdna_matmul *matmul;
    tk_xdna_operand inputs, outputs; /* where its micro-batch's rows start */
    tk_range rows;
    int converted_end; /* the rows of inputs from here on are padding */
} tk_xdna_part;

tk_xdna_part tk_xdna_part_of(const tk_xdna_model *self, const tk_work *work);

/* Multiplies rows that have been converted. They start at a multiple of 512. */
tk_status tk_xdna_run_part(tk_xdna_model *self, const tk_xdna_part *part, tk_error *err);

/* Closes `npu` too. */
void tk_xdna_model_free(tk_xdna_model *self);

#endif
