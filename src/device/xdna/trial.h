/* Matmuls of one shape on made-up numbers, with every output compared with the right one. The self-test and the named
 * checks are made of these. */
#ifndef TK_XDNA_TRIAL_H
#define TK_XDNA_TRIAL_H

#include "device/xdna/npu.h"

enum { TK_XDNA_PATTERNS = 16 };

/* Start from {0}, and set the first four. */
typedef struct {
    tk_xdna_npu *npu; /* started */
    tk_xdna_shape shape;
    int most_rows;
    size_t offset_bytes; /* of the inputs and the outputs in their buffers */

    const tk_xdna_program *program;
    tk_xdna_buffer inputs, weights, outputs;
    float *patterns, *row;
    float products[TK_XDNA_PATTERNS][TK_XDNA_PATTERNS], typical_product;
    uint64_t n_runs;
    float worst_error; /* so far, as a share of a typical output */
} tk_xdna_trial;

/* What its buffers take. */
size_t tk_xdna_trial_bytes(tk_xdna_shape shape, int most_rows);

/* Makes the buffers, and fills in the weights. It is to be destroyed after a failure too. */
tk_status tk_xdna_trial_create(tk_xdna_trial *trial, tk_error *err);
void tk_xdna_trial_destroy(tk_xdna_trial *trial);

/* Runs one job of `m` rows, by the path that a model's take, on inputs that differ from all earlier ones. After a
 * failure the NPU is stopped. */
tk_status tk_xdna_trial_run(tk_xdna_trial *trial, int m, tk_error *err);

/* A whole trial of each height of job up to `most_rows`. Its failure asks the user for a report. */
tk_status tk_xdna_test_shape(tk_xdna_npu *npu, tk_xdna_shape shape, int most_rows, float *worst_error, tk_error *err);

#endif
