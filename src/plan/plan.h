/* A plan is data: how a pass is cut into micro-batches, and where each operation of each one runs. */
#ifndef TK_PLAN_H
#define TK_PLAN_H

#include "plan/placement.h"

/* A longer pass takes several plans in turn, so that their memory does not grow with the prompt. */
enum { TK_PLAN_MICRO_BATCHES = 64 };

enum { TK_FEWEST_ROWS_TO_OVERLAP = 16, TK_PLAN_NAME_BYTES = 128 };

/* The conversions that the profile's converter does in device 0's place. */
typedef enum { TK_OFFLOAD_NONE, TK_OFFLOAD_INPUTS, TK_OFFLOAD_OUTPUTS, TK_OFFLOAD_BOTH } tk_offload;

/* A pass, as far as planning cares. Several sequences count as one, unless they are many and short. */
typedef struct {
    int n_tokens;
    int n_outputs;      /* the last this many tokens want logits */
    int depth;          /* tokens before the first */
    int mean_keys;      /* that a token attends to, in a pass of many short sequences; otherwise 0 */
    int rows_in_output; /* an image tower's, whose micro-batches are each a sequence that attends both ways; or 0 */
} tk_pass_shape;

/* Start from {0}. */
typedef struct {
    char name[TK_PLAN_NAME_BYTES]; /* how it was made, for people */
    int n_micro_batches;
    int sizes[TK_PLAN_MICRO_BATCHES];
    int in_flight; /* micro-batch i takes over the activations of micro-batch i - in_flight */

    int n_ops;
    tk_placement *placements; /* n_ops for each micro-batch */
    size_t capacity;

    int gate_rows;   /* a matmul of fewer rows stays with the operations around it, wherever it is placed */
    double slice_s;  /* a device that feeds an accelerator does other work in pieces this long; 0 for whole */
    double stagger;  /* in layers: how far a micro-batch is urged to run ahead of the next, which waits for its keys */
    bool queues_npu; /* an accelerator's queue groups matmuls by configuration, and joins those of one weight if it can
                      */
    tk_offload offload;
} tk_plan;

/* Makes room for the placements of n_micro_batches, leaving them unset. */
tk_status tk_plan_reserve(tk_plan *plan, tk_error *err);
tk_status tk_plan_copy(tk_plan *to, const tk_plan *from, tk_error *err);
void tk_plan_free(tk_plan *plan);

static inline tk_placement *tk_plan_placement(const tk_plan *plan, int micro_batch, int op)
{
    return &plan->placements[(size_t)micro_batch * plan->n_ops + op];
}

/* Adds to its name, as far as that has room. */
void tk_plan_describe(tk_plan *plan, const char *words, const char *device);

/* Equal for plans that do the same. */
uint64_t tk_plan_hash(const tk_plan *plan);

int tk_plan_tokens(const tk_plan *plan);

/* Scales the micro-batches to another number of tokens. False, spoiling the sizes, if they cannot be made to fit. */
bool tk_plan_resize(tk_plan *plan, int n_tokens, int max_rows);

/* Where a micro-batch's activations start in the workspace. */
int tk_plan_first_row(const tk_plan *plan, int micro_batch);
int tk_plan_workspace_rows(const tk_plan *plan);

/* The micro-batch that the plan cuts from a pass of this shape, without tokens or pages. `span` backs it. */
tk_micro_batch tk_plan_micro_batch(const tk_plan *plan, tk_pass_shape shape, int micro_batch, tk_span *span);

#endif
