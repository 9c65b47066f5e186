/* What the devices share in the host's memory: the packed weights, and the activations of the micro-batches in flight.
 */
#ifndef TK_HOST_H
#define TK_HOST_H

#include "base/mapper.h"
#include "base/progress.h"
#include "base/region.h"
#include "base/system/topology.h"
#include "model/weights/pack.h"
#include "model/work.h"
#include "plan/cost/profile.h"

typedef struct {
    const tk_model *model;
    const tk_type *types; /* what each of the model's matrices runs as */
    int max_rows;         /* of all micro-batches in flight */
    int n_copies;         /* of each matmul's output: one for each part that a K split may have */
    tk_mapper *mapper;    /* may be NULL */
} tk_setup;

typedef struct {
    float *rows;
    size_t stride;
} tk_rows;

typedef struct {
    size_t weight_bytes, working_bytes;
} tk_host_size;

typedef struct {
    tk_setup setup;
    tk_packed *weights;        /* one for each matrix; an embedding that no matmul uses has no panels */
    _Atomic uint64_t *digests; /* of the bytes that each was packed from (weights/fingerprint.h); 0 if it was not */
    tk_rows slots[TK_MAX_DEVICES][TK_SLOT_COUNT]; /* by copy; the logits are the caller's */
    float *rotations[TK_MAX_ROPES];               /* for each row, its cosines and then its signed sines */

    tk_region *weight_blocks; /* whole matrices, within the mapper's largest size where they can be */
    int n_weight_blocks;
    uint8_t *working_memory;
    tk_host_size size;
} tk_host;

tk_host_size tk_host_measure(const tk_setup *setup);

/* Packs the weights, on threads of its own. A matrix without a tensor is zeros, which time like any weights. The
 * setup's model and types outlive the host. */
tk_status tk_host_create(const tk_setup *setup, const tk_cores *cores, const tk_progress *progress, tk_host **out,
                         tk_error *err);
void tk_host_destroy(tk_host *host);

/* Moves the activations to new memory, between passes, away from a device that may still write the old. A failure
 * changes nothing. */
tk_status tk_host_replace_workspace(tk_host *host, tk_error *err);

/* TK_OP_EMBED for the span's token `index`, into one row of the workspace. It also sets the row's rotations. `scratch`
 * holds a row of floats. */
tk_status tk_host_embed(const tk_host *host, const tk_op *op, int row, const tk_span *span, int index, void *scratch,
                        tk_error *err);

/* choices.c. Fills a micro-batch's routing from the choices that its TK_OP_ROUTE has left in the workspace. */
void tk_host_fill_routing(const tk_host *host, const tk_micro_batch *batch, const tk_op *route);

/* Lists those choices in the routing's order, each as row * n_chosen + its place in the row. */
void tk_host_order_choices(const tk_host *host, const tk_micro_batch *batch, int *order);

#endif
