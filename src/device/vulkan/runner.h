/* Runs one model's work on the GPU, a submission at a time, on the caller's thread. */
#ifndef TK_VK_RUNNER_H
#define TK_VK_RUNNER_H

#include "device/device.h"
#include "device/vulkan/pipelines.h"
#include "device/vulkan/sharing.h"

typedef struct {
    tk_vk_sharing *sharing;
    tk_vk_pipelines *pipelines;
    const tk_kernels *kernels; /* to write the host's KV pages, where the GPU has copies */
    size_t allowance_bytes;    /* for copies of weights and KV pages */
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

#endif
