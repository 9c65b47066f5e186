/* Runs one model's work on the GPU, a submission at a time, on the caller's thread. */
#ifndef TK_VK_RUNNER_H
#define TK_VK_RUNNER_H

#include "device/device.h"
#include "device/vulkan/pipelines.h"
#include "device/vulkan/sharing.h"

/* A layer is taken only with room for this many tokens' keys and values. */
enum { TK_VK_RESERVED_CONTEXT = 4096 };

/* From so many inputs on, even a lone row is quantised, as llama.cpp has found best on Radeons. */
enum { TK_VK_LONG_ROW = 2048 };

typedef struct {
    tk_vk_sharing *sharing;
    tk_vk_pipelines *pipelines;
    const tk_kernels *kernels; /* to write the host's KV pages, where the GPU has copies */
    size_t allowance_bytes;    /* for copies of weights and KV pages */
    int least_workgroups;      /* a matmul takes shorter tiles until it has so many */
    double part_multiply_adds; /* the most in one submission; 0 for the usual */
    const tk_progress *progress;
} tk_vk_runner_options;

typedef struct tk_vk_runner tk_vk_runner;

/* Takes the layers that are shared or that fit, from the first on; TK_NO_MEMORY if there are none. The host's mapper
 * is the options' sharing, and its weights are filled. */
tk_status tk_vk_runner_create(const tk_vk_runner_options *options, const tk_host *host, tk_vk_runner **out,
                              tk_error *err);
void tk_vk_runner_destroy(tk_vk_runner *runner);

bool tk_vk_runner_takes(const tk_vk_runner *runner, int op);

/* Returns when the GPU has no more of it in hand, after a failure too. It does not call `done`. */
tk_status tk_vk_runner_run(tk_vk_runner *runner, const tk_submission *submission, tk_error *err);

/* Whether there are shaders for this operation's kind, types and shape. */
bool tk_vk_knows(const tk_setup *setup, const tk_op *op);

/* What a runner would allocate: for a job's own use, and for copies, if it took the whole model. */
size_t tk_vk_scratch_bytes(const tk_setup *setup);
size_t tk_vk_copies_bytes(const tk_vk_adapter *adapter, const tk_setup *setup);

/* The memory of one sequence's keys, values and recurrent state. */
size_t tk_vk_sequence_bytes(const tk_setup *setup, int n_tokens);

#endif
