/* One of the NPU's cores, as one thread drives it.
 *
 * A context is made for each K, N and domain, and serves every M and every matrix of that shape. A job's operands are
 * parts of larger buffers, which the context imports as views. Both hold file descriptors, so the contexts that were
 * used longest ago make way for new ones. */
#ifndef TK_RKNN_CORE_H
#define TK_RKNN_CORE_H

#include <stddef.h>

#include "base/random.h"
#include "device/rknn/runtime.h"

enum {
    TK_RKNN_MOST_CONTEXTS = 48,
    TK_RKNN_FILES_OF_CONTEXT = 4, /* a guess: the library has buffers of its own in each */
};

typedef struct {
    const tk_rknn_memory *buffer;
    size_t offset;
} tk_rknn_place;

static inline void *tk_rknn_address(tk_rknn_place place)
{
    return (uint8_t *)place.buffer->virt_addr + place.offset;
}

typedef struct {
    tk_rknn_shape shape; /* M is one of the heights, and K at most a segment */
    int domain;          /* of all three buffers */
    tk_rknn_place a, b, c;
} tk_rknn_job;

/* Start from {runtime, index, most_files}. */
typedef struct {
    const tk_rknn_runtime *runtime;
    int index;
    int most_files; /* at least a context and three views */

    struct tk_rknn_configuration *configurations[TK_RKNN_MOST_CONTEXTS]; /* the latest used first */
    int n_configurations, n_views;
    tk_random random;
} tk_rknn_core;

/* Returns when the CPU can read C. All results are checked the first time that a context runs an M, and a few every
 * other time. */
tk_status tk_rknn_core_run(tk_rknn_core *core, const tk_rknn_job *job, tk_error *err);

/* Before the buffers are destroyed. */
void tk_rknn_core_release(tk_rknn_core *core);

/* Also checks that the library lays out the operands as layout.h does. `tensors` has one entry for each height. On
 * failure *out is 0. */
tk_status tk_rknn_context_create(const tk_rknn_runtime *runtime, int k, int n, int domain, tk_rknn_context *out,
                                 tk_rknn_tensors *tensors, tk_error *err);

#endif
