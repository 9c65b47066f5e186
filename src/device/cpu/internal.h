/* What the CPU device's files share.
 *
 * A submission runs as a series of steps, each a few fused operations spread over the thread pool: a run of operations
 * that stay within a row (rows.c), matmuls of one input with what follows them (matmul.c), or attention. */
#ifndef TK_CPU_INTERNAL_H
#define TK_CPU_INTERNAL_H

#include "base/pool.h"
#include "device/device.h"
#include "weights/pack.h"

typedef struct {
    float *rows;
    size_t stride;
} tk_cpu_slot;

typedef struct {
    uint8_t *const *pages;
    int32_t token;
    int position;
} tk_cpu_row;

typedef struct {
    tk_device device;
    const tk_kernels *kernels;
    tk_pool *pool;
    int n_threads;
    const tk_model *model;

    tk_packed *weights; /* one for each matrix; an embedding that no matmul uses has no panels */
    uint8_t *weight_memory, *working_memory;
    tk_device_memory mapped;

    /* In the working memory. */
    tk_cpu_slot slots[TK_SLOT_COUNT];
    tk_cpu_row *rows;
    float *rotations[TK_MAX_ROPES]; /* for each row, its cosines and then its signed sines */
    tk_record *records;             /* the next matmuls' input */
    float *partials;                /* TK_CPU_PARTIAL_BYTES */
    uint8_t *scratch;               /* scratch_bytes for each thread */
    size_t scratch_bytes;

    tk_submission *submission;
    const tk_micro_batch *batch;
    atomic_int failure; /* the first tk_status that a thread met; `error` is its message */
    tk_error error;
} tk_cpu;

#define TK_CPU_PARTIAL_BYTES (8 * TK_MIB)

static inline float *tk_cpu_row_of(const tk_cpu *cpu, tk_slot slot, int row)
{
    return cpu->slots[slot].rows + (size_t)row * cpu->slots[slot].stride;
}

static inline void *tk_cpu_scratch(const tk_cpu *cpu, int thread)
{
    return cpu->scratch + (size_t)thread * cpu->scratch_bytes;
}

static inline tk_input_format tk_cpu_input_format(const tk_cpu *cpu, const tk_op *matmul)
{
    return tk_input_format_of(cpu->weights[matmul->matrix].type);
}

typedef void tk_cpu_combiner(float *out, const float *in, const float *other, int n);

/* The kernel of an operation that combines two slots value by value; NULL for any other. */
static inline tk_cpu_combiner *tk_cpu_combiner_of(const tk_cpu *cpu, const tk_op *op)
{
    switch (op->kind) {
    case TK_OP_ADD: return cpu->kernels->add;
    case TK_OP_SWIGLU: return cpu->kernels->swiglu;
    case TK_OP_GEGLU: return cpu->kernels->geglu;
    default: return NULL;
    }
}

/* Keeps the first failure among the threads. */
static inline void tk_cpu_note(tk_cpu *cpu, tk_status status, const tk_error *err)
{
    int none = TK_OK;
    if (status != TK_OK && atomic_compare_exchange_strong(&cpu->failure, &none, (int)status)) cpu->error = *err;
}

tk_device_memory tk_cpu_memory_needed(const tk_device *device, const tk_device_setup *setup);
tk_status tk_cpu_prepare(tk_device *device, const tk_device_setup *setup, const tk_progress *progress, tk_error *err);

/* Each step starts at `op`, and returns the first operation before `end` that it did not do. */

/* Also quantises the input of a matmul that comes next, so it precedes every matmul step, if need be doing only that.
 */
const tk_op *tk_cpu_rows_step(tk_cpu *cpu, const tk_op *op, const tk_op *end);
const tk_op *tk_cpu_select_step(tk_cpu *cpu, const tk_op *op);
const tk_op *tk_cpu_matmul_step(tk_cpu *cpu, const tk_op *op, const tk_op *end);
const tk_op *tk_cpu_attention_step(tk_cpu *cpu, const tk_op *op);

size_t tk_cpu_matmul_scratch_bytes(void);
size_t tk_cpu_attention_scratch_bytes(const tk_model *model);

#endif
