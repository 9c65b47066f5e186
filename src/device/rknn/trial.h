/* Matmuls on random operands, by the path that a pass takes, with every result checked. */
#ifndef TK_RKNN_TRIAL_H
#define TK_RKNN_TRIAL_H

#include "base/log.h"
#include "device/rknn/npu.h"

enum { TK_RKNN_TRIAL_BUFFERS = 3 };

/* M takes the first n_heights values in turn, and then the first again. A is new for each run. */
typedef struct {
    int n_heights, k, n, domain;
    bool keeps_weights; /* otherwise those are new for each run too, as a context's are in a model */
} tk_rknn_trial;

/* Takes TK_RKNN_TRIAL_BUFFERS of those reserved. *out is the first run. */
tk_status tk_rknn_trial_allocate(tk_rknn_npu *npu, const tk_rknn_trial *trial, tk_rknn_matmul *out, tk_error *err);

/* `operands` may have been allocated for a larger trial. */
tk_status tk_rknn_trial_run(tk_rknn_npu *npu, const tk_rknn_trial *trial, const tk_rknn_matmul *operands,
                            tk_error *err);

/* Has the NPU use the fastest method that passes a trial, from `method` on, and every core that it has. It logs why a
 * method was given up. It takes TK_RKNN_TRIAL_BUFFERS of those reserved. */
tk_status tk_rknn_choose_method(tk_rknn_npu *npu, tk_rknn_method method, const tk_log *log, tk_error *err);

/* The second half of that: every core, by the method in use. `operands` are those of tk_rknn_core_trial(3). */
tk_status tk_rknn_choose_cores(tk_rknn_npu *npu, const tk_rknn_matmul *operands, const tk_log *log, tk_error *err);

/* The least that keeps so many cores busy. */
tk_rknn_trial tk_rknn_core_trial(int n_cores);

#endif
