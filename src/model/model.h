/* A model as data: a list of operations on named activation buffers. It names no device.
 *
 * Every buffer holds one row of floats for each token of a micro-batch. The operations run in order. */
#ifndef TK_MODEL_H
#define TK_MODEL_H

#include <stdbool.h>

#include "base/error.h"
#include "file/model_file.h"
#include "kernel/attention.h"
#include "model/state/recurrent.h"
#include "model/weights/matrix.h"

typedef enum { TK_STAGE_G1, TK_STAGE_ATTENTION, TK_STAGE_G2 } tk_stage;

typedef enum {
    TK_SLOT_RESIDUAL,
    TK_SLOT_NORMED,
    TK_SLOT_QUERY,
    TK_SLOT_KEY,
    TK_SLOT_VALUE,
    TK_SLOT_ATTENDED,
    TK_SLOT_BRANCH, /* what a block adds to the residual */
    TK_SLOT_GATE,
    TK_SLOT_UP,
    TK_SLOT_LOGITS,
    /* Gated attention. */
    TK_SLOT_QUERY_AND_GATE,
    TK_SLOT_ATTENTION_GATE,
    /* Recurrent layers. */
    TK_SLOT_DELTA_INPUT, /* every head's query, then their keys, then their values */
    TK_SLOT_DECAY,
    TK_SLOT_STRENGTH,
    TK_SLOT_RECALLED,
    TK_SLOT_RECALL_GATE,
    /* Experts. The last three have a part for each expert that the token chose. */
    TK_SLOT_SCORES,
    TK_SLOT_CHOICES, /* the chosen experts' weights, best first, then their numbers */
    TK_SLOT_SHARED_GATE,
    TK_SLOT_EXPERT_GATE,
    TK_SLOT_EXPERT_UP,
    TK_SLOT_EXPERT_OUTPUT,
    TK_SLOT_COUNT,
} tk_slot;

typedef enum {
    TK_OP_EMBED,     /* out = scale * row `token` of matrix */
    TK_OP_NORM,      /* out = in / rms(in) * vector, over each run of `norm_width` values; out may be in */
    TK_OP_MATMUL,    /* out = in x matrix, plus vector unless that is NULL */
    TK_OP_ROPE,      /* rotates each head of out, which is in, by ropes[rope] */
    TK_OP_KV_WRITE,  /* stores in (keys) and other (values) in the layer's state */
    TK_OP_ATTENTION, /* out = softmax(scale * in . keys) values, causally, within the layer's window */
    TK_OP_SWIGLU,    /* out = silu(in) * other; out is in */
    TK_OP_GEGLU,     /* out = gelu_tanh(in) * other; out is in */
    TK_OP_ADD,       /* out = in + other; out is in */
    TK_OP_SELECT,    /* moves the rows whose logits are wanted to the front of out, which is in */

    TK_OP_EVEN_HEADS,   /* out = heads 0, 2, 4... of in */
    TK_OP_ODD_HEADS,    /* out = heads 1, 3, 5... of in */
    TK_OP_SIGMOID_GATE, /* out = in * sigmoid(other), which may be one value for the row; out is in */
    /* out = the gated delta rule (tk_delta) over in, convolved, with TK_SLOT_DECAY and TK_SLOT_STRENGTH. It advances
     * the layer's state. The vector has a row of weights for each tap, then each value head's decay rate and bias. */
    TK_OP_DELTA,
    TK_OP_ROUTE,         /* out = the experts with the highest scores in `in`; also fills the micro-batch's routing */
    TK_OP_EXPERT_MATMUL, /* each part of out = in, or its own part of in, x (matrix + that expert's number) */
    TK_OP_MIX,           /* out = the parts of in, summed by the weights in other */
} tk_op_kind;

typedef struct {
    tk_op_kind kind;
    tk_stage stage;
    int layer;              /* the embedding counts with the first layer, the output head with the last */
    const char *name;       /* static; for traces: "attn_q" */
    tk_slot in, other, out; /* `other` is `in` for an operation with one input */
    /* Runs only on rows whose logits are wanted: true from the first TK_OP_SELECT on, which follows the last
     * layer's KV write. */
    bool outputs_only;

    int matrix; /* index in tk_model.matrices; a tied output head has the embedding's; -1 for none */
    const float *vector;
    int norm_width;
    int rope;
    float scale;
} tk_op;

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
    int slot_widths[TK_SLOT_COUNT];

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

static inline bool tk_op_multiplies(const tk_op *op)
{
    return op->kind == TK_OP_MATMUL || op->kind == TK_OP_EXPERT_MATMUL;
}

/* How many matrices it multiplies by, from op->matrix on. */
static inline int tk_op_matrices(const tk_model *model, const tk_op *op)
{
    return op->kind == TK_OP_EXPERT_MATMUL ? model->experts.count : op->kind == TK_OP_MATMUL;
}

/* Such an operation must follow itself in the micro-batch before. */
static inline bool tk_op_writes_state(const tk_op *op)
{
    return op->kind == TK_OP_KV_WRITE || op->kind == TK_OP_DELTA;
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
