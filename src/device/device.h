/* The one interface to everything that computes.
 *
 * A device is told the model once, and prepares its weights. After that the executor submits runs of consecutive
 * operations on one micro-batch. The device may fuse them as it likes, and calls `done` when they have finished. */
#ifndef TK_DEVICE_H
#define TK_DEVICE_H

#include <stdatomic.h>

#include "base/progress.h"
#include "model/model.h"
#include "state/kv.h"

/* Consecutive tokens of one sequence. Prefill, batched decode and scoring differ only in their spans. */
typedef struct {
    uint8_t *const *pages; /* the sequence's KV pages, enough for position + length tokens */
    const int32_t *tokens;
    int position, length;
    int n_logits; /* wanted for the last this many tokens */
} tk_span;

typedef struct {
    const tk_span *spans;
    int n_spans;
    int n_rows, n_outputs; /* the spans' lengths, and their n_logits, summed */
    float *logits;         /* n_outputs rows of n_vocab */
} tk_micro_batch;

static inline int tk_rows_for(const tk_micro_batch *batch, const tk_op *op)
{
    return op->outputs_only ? batch->n_outputs : batch->n_rows;
}

typedef struct {
    int64_t start_ns, end_ns;
} tk_interval;

typedef struct tk_submission {
    const tk_micro_batch *batch;
    int first_op, n_ops;
    const atomic_bool *cancel; /* may be NULL */
    tk_interval *times;        /* if not NULL, receives one for each operation; fused operations share theirs */

    tk_status status;
    tk_error error;
    void (*done)(struct tk_submission *submission); /* called once, from any thread, after `status` is set */
    void *context;
} tk_submission;

typedef struct {
    const tk_model *model;
    const tk_type *types; /* what each of the model's matrices is to run as */
    int max_rows;         /* in a micro-batch */
} tk_device_setup;

typedef struct {
    size_t weight_bytes, working_bytes;
} tk_device_memory;

typedef struct tk_device tk_device;

typedef struct {
    bool (*takes)(const tk_device *device, const tk_device_setup *setup, const tk_op *op);
    tk_device_memory (*memory_needed)(const tk_device *device, const tk_device_setup *setup);
    /* Called once. The model outlives the device; the rest of `setup` is borrowed. */
    tk_status (*prepare)(tk_device *device, const tk_device_setup *setup, const tk_progress *progress, tk_error *err);
    /* Never blocks. A device holds one submission at a time. */
    void (*submit)(tk_device *device, tk_submission *submission);
    /* NULL for a device that works by itself. Otherwise the executor calls it instead of sleeping, and the device does
     * its submission on that thread: handing each token to another thread and back would cost two wake-ups. */
    void (*work)(tk_device *device);
    void (*destroy)(tk_device *device);
} tk_device_methods;

struct tk_device {
    const tk_device_methods *methods;
    const char *name;
    char description[160];
};

static inline tk_kv_shape tk_kv_shape_of(const tk_model *model)
{
    return (tk_kv_shape){model->n_layers, model->n_kv_heads, model->head_dim};
}

#endif
