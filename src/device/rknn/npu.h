/* The NPU as one model uses it: its buffers, and a thread for each core.
 *
 * The library's call blocks, and uses one core, so a matmul's outputs are shared among the cores' threads. Each model
 * has IOMMU domains of its own, which it counts from 0. The kernel driver has one domain active at a time, so only one
 * call runs at a time among all models. One thread calls a model's functions. */
#ifndef TK_RKNN_NPU_H
#define TK_RKNN_NPU_H

#include "device/rknn/core.h"

enum {
    TK_RKNN_MOST_CORES = 3,
    TK_RKNN_DOMAINS = 16,
    TK_RKNN_WIDEST_JOB = 4096, /* outputs: the library states no limit, and other users go well beyond this */
};

#define TK_RKNN_LARGEST_BUFFER ((size_t)INT32_MAX)         /* a view's offset is a signed 32-bit number */
#define TK_RKNN_TEST_TIMEOUT_NS ((int64_t)10 * 1000000000) /* beyond the six seconds that the driver may wait */

/* What a process's models share: the machine-wide lock, the domains, and the limit on open files. */
typedef struct tk_rknn_shared tk_rknn_shared;

tk_status tk_rknn_shared_open(tk_rknn_shared **out, tk_error *err);
void tk_rknn_shared_release(tk_rknn_shared *shared);

typedef struct tk_rknn_npu tk_rknn_npu;

/* With NULL it takes the lock for itself. */
tk_status tk_rknn_npu_open(tk_rknn_shared *shared, tk_rknn_npu **out, tk_error *err);

/* If a core is stuck in the library, everything that it may touch stays allocated, and the lock stays held. */
void tk_rknn_npu_close(tk_rknn_npu *npu);

const tk_rknn_chip *tk_rknn_npu_chip(const tk_rknn_npu *npu);

/* Until these are called it uses the fastest method, and all the cores that its chip may have. */
void tk_rknn_npu_use_method(tk_rknn_npu *npu, tk_rknn_method method);
void tk_rknn_npu_use_cores(tk_rknn_npu *npu, int n_cores);
int tk_rknn_npu_cores(const tk_rknn_npu *npu);

/* A bit for each core on which the library would not run the last job. Not after the NPU is abandoned. */
unsigned tk_rknn_npu_refused_cores(const tk_rknn_npu *npu);

/* Called once, before any allocation. Takes domains, raises the limit on open files, and fits the cores' caches to it;
 * past that limit the library is reported to crash. TK_LIMIT says how many are needed. */
tk_status tk_rknn_npu_reserve(tk_rknn_npu *npu, int n_buffers, int n_domains, tk_error *err);

/* One of those reserved. It lasts until the NPU is closed, and its content is undefined. */
tk_status tk_rknn_npu_allocate(tk_rknn_npu *npu, int domain, size_t size_bytes, tk_rknn_memory **out, tk_error *err);

/* Lets the NPU see what the CPU has written. */
tk_status tk_rknn_npu_publish(tk_rknn_npu *npu, int domain, tk_rknn_memory *memory, tk_error *err);

typedef struct {
    tk_rknn_job whole; /* with any K and N; B and C have all their segments */
    int begin, end;    /* the outputs wanted */
} tk_rknn_matmul;

/* Blocks until the results can be read, or for `timeout_ns` unless that is 0. After a time-out, or once the NPU is
 * abandoned, every run fails. */
tk_status tk_rknn_npu_run(tk_rknn_npu *npu, const tk_rknn_matmul *matmul, int64_t timeout_ns, tk_error *err);

/* From any thread: ends the wait of the run in progress. */
void tk_rknn_npu_abandon(tk_rknn_npu *npu);
bool tk_rknn_npu_is_abandoned(tk_rknn_npu *npu);

#endif
