/* Tokens on their way through a model, and the pieces of work on them that planners price and devices do. */
#ifndef TK_WORK_H
#define TK_WORK_H

#include "model/image_tile.h"
#include "model/model.h"
#include "model/state/kv.h"

/* Which tokens a token attends to, as far as a layer's window reaches: those up to itself, or the whole span too. */
typedef enum { TK_MASK_CAUSAL, TK_MASK_BOTH_WAYS } tk_attention_mask;

/* Consecutive tokens of one sequence. Prefill, batched decode and scoring differ only in their spans. */
typedef struct {
    uint8_t *const *pages; /* the sequence's rows of pages (state/layers.h), enough for depth + length tokens */
    const int32_t *tokens;
    int depth; /* the sequence's tokens before the span, and so the first one's index in the cache */
    int length;
    int n_outputs;            /* wanted for the last this many tokens */
    const float *embeddings;  /* a row for each token, in place of its own; or NULL */
    const int32_t *positions; /* that RoPE gives each token, in place of its index; or NULL */
    tk_attention_mask mask;
    tk_image_tiles tiles; /* the whole sequence's */
    int second_segment;   /* as in tk_input */
    int mean_keys;        /* only in planning, where one span may stand for many sequences: as in tk_pass_shape */
    /* With recurrent layers: the state before the span, NULL at depth 0; and after it, which may be the same. */
    const tk_recurrent_state *before, *after;
    const tk_recurrent_state *midway; /* if not NULL, gets the state after some of its tokens; only on the CPU */
    int n_before_midway;
} tk_span;

/* A choice is one token's use of one expert. A micro-batch's choices are put in order: the busiest expert's first, and
 * each expert's by token. They are the rows of an expert matmul, so that a range of rows is a part of it. */
typedef struct {
    int n_groups; /* the experts that any token chose */
    struct {
        int expert, end; /* its choices end here, and start where those of the group before end */
    } groups[TK_MAX_EXPERTS];
} tk_expert_routing;

/* The logits that a caller needs: blocks of TK_COLUMN_STEP, in rising order. Zero is all. A device may compute more. */
typedef struct {
    const int *blocks;
    int count;
} tk_logit_blocks;

typedef struct {
    const tk_span *spans;
    int n_spans;
    int n_rows, n_outputs;      /* the spans' lengths, and their n_outputs, summed */
    float *logits;              /* n_outputs rows of n_vocab */
    int first_row;              /* where its activations lie in the workspace */
    int track;                  /* those in flight have different tracks, in the order of their rows */
    tk_expert_routing *routing; /* of the layer that it has reached; NULL without experts, and in a simulation */
    float *hidden;              /* n_outputs rows of the model's width; or NULL */
    bool skips_logits;
    tk_logit_blocks wanted_logits;
    int first_op; /* what comes before it is in the workspace already */
} tk_micro_batch;

/* Micro-batches that follow one another through the same part of the buffers form a track. */
enum { TK_MAX_TRACKS = 8 };

static inline int tk_rows_for(const tk_micro_batch *batch, const tk_op *op)
{
    if (op->out == TK_SLOT_LOGITS && batch->skips_logits) return 0;
    return op->outputs_only ? batch->n_outputs : batch->n_rows;
}

static inline int tk_span_rows(const tk_span *span, const tk_op *op)
{
    return op->outputs_only ? span->n_outputs : span->length;
}

static inline tk_image_tiles tk_span_tiles(const tk_span *span)
{
    return tk_tiles_within(span->tiles, span->depth, span->depth + span->length);
}

/* Whether some tokens of a causal span see later ones. A sequence's tiles all have one mask. */
static inline bool tk_span_has_open_tile(const tk_span *span)
{
    return tk_span_tiles(span).count && span->tiles.items->mask != TK_TILE_CAUSAL;
}

/* Whether the operation would change nothing in this micro-batch. */
static inline bool tk_op_is_idle(const tk_micro_batch *batch, const tk_op *op)
{
    for (int i = 0; op->kind == TK_OP_ADD_GIVEN && i < batch->n_spans; i++)
        if (tk_span_tiles(&batch->spans[i]).count) return false;
    return op->kind == TK_OP_ADD_GIVEN;
}

typedef struct {
    int begin, end;
} tk_range;

static inline int tk_range_size(tk_range range)
{
    return range.end - range.begin;
}

/* The cache indexes that the span's token at `index` attends to. */
static inline tk_range tk_visible_range(const tk_span *span, const tk_layer *layer, int index)
{
    const int window = layer->window ? layer->window : TK_MAX_CONTEXT;
    int end = span->mask == TK_MASK_CAUSAL ? index + 1 : TK_MIN(span->depth + span->length, index + window);
    const tk_image_tile *tile = tk_tile_at(span->tiles, index);
    if (tile && (tile->mask == TK_TILE_OPEN || (tile->mask == TK_TILE_OPEN_IN_WINDOWS && layer->window)))
        end = tile->end;
    return (tk_range){TK_MAX(index + 1 - window, 0), end};
}

typedef enum {
    TK_WORK_COMPUTE,
    TK_WORK_CONVERT_IN,  /* the host puts a matmul's input into an accelerator's form */
    TK_WORK_CONVERT_OUT, /* and takes its result back */
    TK_WORK_REDUCE,      /* adds a K split's partial results to the first */
} tk_work_kind;

/* An operation, or a box of it: a matmul's tokens, outputs and inputs, or some tokens of an attention. */
typedef struct {
    const tk_micro_batch *batch;
    int op;
    tk_work_kind kind;
    tk_range m, n, k;
    int partial;        /* which copy of the output a K part writes, the real one being 0; how many a reduction adds */
    int accelerator;    /* the device that a conversion is for */
    tk_range converted; /* the rows that were converted for it and its siblings together; {0} means `m` */

    bool by_expert;                   /* `m` counts choices */
    const tk_expert_routing *routing; /* for pricing those, once it is known; or NULL */
} tk_work;

static inline tk_work tk_whole_work(const tk_model *model, const tk_micro_batch *batch, int op)
{
    tk_work work = {.batch = batch, .op = op, .m = {0, tk_rows_for(batch, &model->ops[op])}};
    work.by_expert = tk_op_by_expert(&model->ops[op]);
    if (work.by_expert) work.m.end *= model->experts.n_chosen;
    if (tk_op_multiplies(&model->ops[op])) {
        work.n.end = model->matrices[model->ops[op].matrix].n;
        work.k.end = model->matrices[model->ops[op].matrix].k;
    }
    return work;
}

static inline bool tk_work_is_whole(const tk_model *model, const tk_work *work)
{
    const tk_work whole = tk_whole_work(model, work->batch, work->op);
    return work->kind == TK_WORK_COMPUTE && tk_range_size(work->m) == whole.m.end &&
           tk_range_size(work->n) == whole.n.end && tk_range_size(work->k) == whole.k.end;
}

static inline double tk_work_multiply_adds(const tk_work *work)
{
    if (work->kind != TK_WORK_COMPUTE) return 0;
    return (double)tk_range_size(work->m) * tk_range_size(work->n) * tk_range_size(work->k);
}

#endif
