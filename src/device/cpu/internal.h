/* What the CPU device's files share.
 *
 * A submission runs as a series of steps, each a few fused operations spread over the thread pool: a run of operations
 * that stay within a row (rows.c), matmuls of one input with what follows them (matmul.c), or attention. */
#ifndef TK_CPU_INTERNAL_H
#define TK_CPU_INTERNAL_H

#include "base/pool.h"
#include "base/region.h"
#include "device/thread.h"

typedef struct {
    const tk_span *span;
    int index;  /* in the span */
    int origin; /* the row that TK_OP_SELECT moves here */
} tk_cpu_row;

/* A matmul's input, as it is to be quantised. */
typedef struct {
    tk_input_format format;
    tk_slot slot;
    tk_range m, k;
} tk_cpu_input;

typedef struct {
    tk_device device;
    const tk_kernels *kernels;
    tk_pool *pool;
    int n_threads;
    bool has_large_cache;     /* a second-level one of 1 MiB or more */
    tk_device_thread *thread; /* NULL without a thread of its own */
    tk_device *const *served; /* NULL where accelerators are emulated, and read and write the host's own form */
    const tk_host *host;
    const tk_model *model;

    uint8_t *memory; /* of its own, holding what follows */
    size_t memory_bytes;
    tk_cpu_row *rows;
    tk_record *records;
    float *partials;  /* TK_CPU_PARTIAL_BYTES */
    uint8_t *scratch; /* scratch_bytes for each thread */
    size_t scratch_bytes;
    struct {
        int *order;         /* of the micro-batch's choices */
        tk_record *records; /* a wave's inputs, as one or the other */
        float *floats;
    } experts;

    const tk_micro_batch *batch;
    tk_cpu_input quantized; /* what `records` holds; {0} for nothing */
    tk_first_failure failure;
} tk_cpu;

#define TK_CPU_PARTIAL_BYTES (8 * TK_MIB)

static inline float *tk_cpu_row_of_copy(const tk_cpu *cpu, int copy, tk_slot slot, int row)
{
    if (slot == TK_SLOT_LOGITS) return cpu->batch->logits + (size_t)row * cpu->model->n_vocab;
    const tk_rows *rows = &cpu->host->slots[copy][slot];
    return rows->rows + (size_t)(cpu->batch->first_row + row) * rows->stride;
}

static inline float *tk_cpu_row_of(const tk_cpu *cpu, tk_slot slot, int row)
{
    return tk_cpu_row_of_copy(cpu, 0, slot, row);
}

/* A step that takes a short piece of each row prefetches it this many rows ahead, since the hardware does not. */
enum { TK_CPU_ROWS_AHEAD = 12 };

TK_INLINE void tk_cpu_prefetch(const float *values, int n)
{
    for (int i = 0; i < n; i += 16) __builtin_prefetch(values + i, 0, 2);
}

static inline void *tk_cpu_scratch(const tk_cpu *cpu, int thread)
{
    return cpu->scratch + (size_t)thread * cpu->scratch_bytes;
}

static inline tk_input_format tk_cpu_input_format(const tk_cpu *cpu, const tk_op *matmul)
{
    return cpu->kernels->input_format(cpu->host->weights[matmul->matrix].type);
}

/* Runs a matmul's units. Up to 16 rows for each matrix, reading the weights takes longer than multiplying by them. */
static inline void tk_cpu_run_matmul_units(const tk_cpu *cpu, int n_rows, int n_units, tk_pool_work *work, void *job)
{
    if (n_rows <= 16)
        tk_pool_stream(cpu->pool, n_units, work, job);
    else
        tk_pool_run(cpu->pool, n_units, n_units, work, job);
}

/* Whether an operation combines two slots value by value, so that a matmul can do it on the way out. */
static inline bool tk_cpu_combines(const tk_op *op)
{
    return op->kind == TK_OP_ADD || op->kind == TK_OP_SWIGLU || op->kind == TK_OP_GEGLU ||
           op->kind == TK_OP_CLAMPED_SWIGLU;
}

void tk_cpu_combine(const tk_cpu *cpu, const tk_op *op, float *out, const float *in, const float *other, int n);

/* These may go on into the first `n_whole` pieces of work, which are whole, consecutive operations. They return how
 * many pieces they did. A rows step also quantises the input of a matmul that comes next, and does the conversions
 * among the `n_work` that come just before and after its operations. */
int tk_cpu_rows_step(tk_cpu *cpu, const tk_work *work, int n_work, int n_whole);
int tk_cpu_matmul_step(tk_cpu *cpu, const tk_work *work, int n_whole);
int tk_cpu_experts_step(tk_cpu *cpu, const tk_work *work, int n_whole);

void tk_cpu_quantize_step(tk_cpu *cpu, const tk_work *matmul); /* unless that is done already */
void tk_cpu_reduce_step(tk_cpu *cpu, const tk_work *work);
void tk_cpu_join_step(tk_cpu *cpu, const tk_op *op);
void tk_cpu_select_step(tk_cpu *cpu, const tk_op *op);
void tk_cpu_attention_step(tk_cpu *cpu, const tk_work *work);
void tk_cpu_delta_step(tk_cpu *cpu, const tk_op *op);
void tk_cpu_convolve_step(tk_cpu *cpu, const tk_op *op);
void tk_cpu_route_step(tk_cpu *cpu, const tk_op *op);

/* How many pieces of work, from the first on, are whole and consecutive operations of the current micro-batch. */
static inline int tk_cpu_count_whole(const tk_cpu *cpu, const tk_work *work, int n_work)
{
    int count = 0;
    while (count < n_work && work[count].batch == cpu->batch && work[count].op == work->op + count &&
           tk_work_is_whole(cpu->model, &work[count]))
        count++;
    return count;
}

typedef struct {
    const tk_work *work;
    int count;
} tk_cpu_conversions;

/* Those of this kind that `work` starts with. `rows` grows to cover them. */
tk_cpu_conversions tk_cpu_take_conversions(const tk_cpu *cpu, const tk_work *work, int n_work, tk_work_kind kind,
                                           tk_range *rows);
void tk_cpu_convert_rows(const tk_cpu *cpu, tk_cpu_conversions conversions, tk_range rows, int thread);

void tk_cpu_lay_out_experts(tk_cpu *cpu, const tk_setup *setup, tk_region *memory);

size_t tk_cpu_experts_scratch_bytes(void);
size_t tk_cpu_delta_scratch_bytes(const tk_model *model);
size_t tk_cpu_matmul_scratch_bytes(void);
size_t tk_cpu_attention_scratch_bytes(const tk_model *model);

/* A span as its recurrent state passes through it: whole, or up to its `midway` and on from there. Returns how many. */
static inline int tk_cpu_span_pieces(const tk_span *span, tk_span pieces[2])
{
    pieces[0] = pieces[1] = *span;
    if (!span->midway) return 1;
    pieces[0].after = pieces[1].before = span->midway;
    pieces[0].length = span->n_before_midway;
    pieces[1].length -= span->n_before_midway;
    return 2;
}

#endif
