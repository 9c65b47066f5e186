/* One of the NPU's cores, as one thread drives it.
 *
 * A context is made for each K, N and domain, and serves every M and every matrix of that shape. A job's operands are
 * parts of larger buffers, which the context imports as views. Both hold file descriptors, so the contexts that were
 * used longest ago make way for new ones. A library that fails at either has a slower method. */
#ifndef TK_RKNN_CORE_H
#define TK_RKNN_CORE_H

#include <pthread.h>
#include <stddef.h>

#include "base/random.h"
#include "device/rknn/runtime.h"

enum {
    TK_RKNN_MOST_CONTEXTS = 48,
    TK_RKNN_FILES_OF_CONTEXT = 4, /* a guess: the library has buffers of its own in each */
};

/* With both set, it is what rk-llama.cpp is known to get right on hardware. */
typedef struct {
    bool copies;           /* A and C go through whole buffers of the core's own, which the library syncs */
    bool has_fixed_shapes; /* each M has a context of its own */
} tk_rknn_method;

typedef struct {
    tk_rknn_memory *buffer;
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
    bool checks_all;
} tk_rknn_job;

/* Start from the first five. */
typedef struct {
    const tk_rknn_runtime *runtime;
    int index;
    /* Shared by the cores, and held to read during a job. Making a context during another thread's job is reported to
     * make that job fail. */
    pthread_rwlock_t *library_lock;
    int most_files; /* at least a context and three views */
    tk_rknn_method method;

    struct tk_rknn_configuration *configurations[TK_RKNN_MOST_CONTEXTS]; /* the latest used first */
    int n_configurations, n_views;
    size_t copy_bytes;
    bool is_refused; /* the library would not run the last job on this core */
    tk_random random;
} tk_rknn_core;

/* Unless the method copies, A has been flushed. Returns when the CPU can read C. All results are checked the first time
 * that a context runs an M, and a few every other time. */
tk_status tk_rknn_core_run(tk_rknn_core *core, const tk_rknn_job *job, tk_error *err);

/* While no core runs, and before the buffers are destroyed. */
void tk_rknn_core_release(tk_rknn_core *core);

/* An M of 0 stands for all the heights, and `tensors` then has an entry for each. It also checks that the library lays
 * out the operands as layout.h does. On failure *out is 0. */
tk_status tk_rknn_context_create(const tk_rknn_runtime *runtime, tk_rknn_shape shape, int domain, tk_rknn_context *out,
                                 tk_rknn_tensors *tensors, tk_error *err);

#endif
