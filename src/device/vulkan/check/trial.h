/* Runs a small made-up model on the CPU and on the GPU, from the same random data, and compares all that they wrote. */
#ifndef TK_VK_TRIAL_H
#define TK_VK_TRIAL_H

#include "device/vulkan/runner.h"

enum { TK_VK_TRIAL_OPS = 24, TK_VK_TRIAL_MATRICES = 24, TK_VK_TRIAL_SPANS = 3, TK_VK_TRIAL_KV_HEADS = 2 };

/* It points into itself, so it must not move. Spans hold up to three pages of tokens. */
typedef struct {
    const tk_vk_runner_options *options;
    tk_model model;
    tk_op ops[TK_VK_TRIAL_OPS];
    tk_layer layers[2];
    tk_matrix matrices[TK_VK_TRIAL_MATRICES];
    tk_type types[TK_VK_TRIAL_MATRICES];
    tk_span spans[TK_VK_TRIAL_SPANS]; /* the first few that have tokens */
    tk_work work[TK_VK_TRIAL_OPS];    /* without any, every operation is done whole */
    int n_work;
    bool has_subnormal_scales;
    double tolerance;
} tk_vk_trial;

/* A model of two layers without keys, and no operations yet. */
void tk_vk_trial_begin(tk_vk_trial *trial, const tk_vk_runner_options *options);

/* On the slots' widths as they are. An operation that is given `vector_floats` gets a random vector. */
tk_op *tk_vk_trial_add(tk_vk_trial *trial, tk_op_kind kind, tk_slot out, tk_slot in, tk_slot other);

/* Returns the first one's index. */
int tk_vk_trial_add_matrices(tk_vk_trial *trial, tk_matrix matrix, int count);

/* Fails as check.h says. */
tk_status tk_vk_trial_run(tk_vk_trial *trial, const char *subject, double *error, tk_error *err);

#endif
