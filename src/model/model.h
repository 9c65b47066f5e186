/* A model as data: a list of operations on named activation buffers. It names no device.
 *
 * Every buffer holds one row of floats for each token of a micro-batch. The operations run in order. */
#ifndef TK_MODEL_H
#define TK_MODEL_H

#include <stdbool.h>

#include "base/error.h"
#include "file/model_file.h"
#include "kernel/attention.h"
#include "model/op.h"
#include "model/state/recurrent.h"
#include "model/weights/matrix.h"

typedef struct {
    int dims;           /* the leading values of a head that rotate; even */
    bool adjacent;      /* frequency j turns the pair (2j, 2j + 1); otherwise (j, j + dims/2) */
    float magnitude;    /* multiplies sine and cosine */
    float *frequencies; /* dims/2, in radians per position, with any scaling applied */

    /* LongRoPE: what tk_model_set_context() puts in `frequencies` for a context past `short_context`; or NULL. */
    float *long_frequencies;
    int short_context;
} tk_rope;

typedef struct {
    int window; /* a token attends to this many positions, its own included; 0 for all */
    bool is_recurrent;
} tk_layer;

typedef struct {
    int count, n_chosen; /* in each layer, and by each token; 0 in a dense model */
    bool normalized;     /* a token's weights are scaled to sum to 1 */
} tk_experts;

#define TK_MAX_EXPERTS 1024
#define TK_MAX_CHOSEN 64
#define TK_MAX_ROPES 2
#define TK_MAX_LAYERS 1024
#define TK_MAX_CONTEXT (1 << 24) /* a float holds every position exactly */

typedef struct {
    const char *architecture; /* static */
    int n_layers, n_heads, n_kv_heads, head_dim, n_vocab;
    int trained_context;
    bool kv_is_q8_0; /* chosen by the engine */
    float norm_epsilon;
    int slot_widths[TK_SLOT_COUNT]; /* the most that any operation uses */

    tk_layer *layers;
    tk_op *ops;
    int n_ops;
    tk_matrix *matrices;
    int n_matrices;
    tk_rope ropes[TK_MAX_ROPES];
    int n_ropes;

    tk_experts experts;
    tk_recurrent_shape recurrent;
    int *state_places; /* each layer's place among those of its kind; NULL if none can be recurrent */
} tk_model;

/* Whether a sequence can be cut back by a few tokens and go on, as speculation needs. A recurrent state cannot. */
static inline bool tk_model_can_rewind(const tk_model *model)
{
    return !model->recurrent.n_layers;
}

/* How many matrices it multiplies by, from op->matrix on. */
static inline int tk_op_matrices(const tk_model *model, const tk_op *op)
{
    return tk_op_by_expert(op) ? model->experts.count : tk_op_multiplies(op);
}

/* The length of its vector, if it has one. */
size_t tk_op_vector_floats(const tk_model *model, const tk_op *op);

/* Reads the hyperparameters, checks every tensor's shape and type against them, and lists the operations. The
 * model file must outlive the model. A model file without tensors gives a model that can be planned but not run. */
tk_status tk_model_create(const tk_model_file *model_file, tk_model **out, tk_error *err);
void tk_model_destroy(tk_model *model);

/* Fixes what depends on the context's length (LongRoPE's factors). Call it once, before the first token. */
void tk_model_set_context(tk_model *model, int context);

/* TK_OK if troika runs this GGUF architecture or Hugging Face model_type; otherwise TK_UNSUPPORTED, with a message
 * that names it and lists the supported ones. */
tk_status tk_model_check_architecture(const char *name, tk_error *err);

#endif
