/* A model as data: a list of operations on named activation buffers. It names no device.
 *
 * Every buffer holds one row of floats for each token of a micro-batch. The operations run in order. */
#ifndef TK_MODEL_H
#define TK_MODEL_H

#include <stdbool.h>

#include "base/error.h"
#include "format/checkpoint.h"
#include "kernel/attention.h"
#include "weights/matrix.h"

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
} tk_layer;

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
} tk_model;

/* Reads the hyperparameters, checks every tensor's shape and type against them, and lists the operations. The
 * checkpoint must outlive the model. A checkpoint without tensors gives a model that can be planned but not run. */
tk_status tk_model_create(const tk_checkpoint *checkpoint, tk_model **out, tk_error *err);
void tk_model_destroy(tk_model *model);

/* Fixes what depends on the context's length (LongRoPE's factors). Call it once, before the first token. */
void tk_model_set_context(tk_model *model, int context);

/* TK_OK if troika runs this GGUF architecture or Hugging Face model_type; otherwise TK_UNSUPPORTED, with a message
 * that names it and lists the supported ones. */
tk_status tk_model_check_architecture(const char *name, tk_error *err);

#endif
