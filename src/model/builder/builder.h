/* What an architecture file writes a model with. Each call binds the weights it names and appends operations; after
 * a failure, which the settings' `first` keeps, the calls do nothing. Outputs come first, as in an assignment. */
#ifndef TK_BUILDER_H
#define TK_BUILDER_H

#include "model/builder/bind.h"
#include "model/builder/hyperparameters.h"
#include "model/builder/settings.h"
#include "model/model.h"

typedef enum {
    TK_WEIGHT_ATTN_NORM,
    TK_WEIGHT_ATTN_Q,
    TK_WEIGHT_ATTN_K,
    TK_WEIGHT_ATTN_V,
    TK_WEIGHT_ATTN_Q_NORM,
    TK_WEIGHT_ATTN_K_NORM,
    TK_WEIGHT_ATTN_OUTPUT,
    TK_WEIGHT_FFN_NORM,
    TK_WEIGHT_FFN_GATE,
    TK_WEIGHT_FFN_UP,
    TK_WEIGHT_FFN_DOWN,
    /* For a model that norms each block's output too. */
    TK_WEIGHT_POST_ATTN_NORM,
    TK_WEIGHT_PRE_FFN_NORM,
    TK_WEIGHT_POST_FFN_NORM,
    /* Recurrent layers. */
    TK_WEIGHT_DELTA_INPUT,
    TK_WEIGHT_RECALL_GATE,
    TK_WEIGHT_STRENGTH,
    TK_WEIGHT_DECAY,
    TK_WEIGHT_DELTA_OUTPUT,
    /* Experts, and the one that all tokens share. */
    TK_WEIGHT_ROUTER,
    TK_WEIGHT_SHARED_ROUTER,
    TK_WEIGHT_SHARED_GATE,
    TK_WEIGHT_SHARED_UP,
    TK_WEIGHT_SHARED_DOWN,
    /* Experts beside a dense block. */
    TK_WEIGHT_POST_DENSE_NORM,
    TK_WEIGHT_PRE_EXPERTS_NORM,
    TK_WEIGHT_POST_EXPERTS_NORM,
    /* Per-layer embeddings. */
    TK_WEIGHT_INPUT_GATE,
    TK_WEIGHT_INPUT_PROJECTION,
    TK_WEIGHT_POST_INPUT_NORM,
    /* Short convolutions. */
    TK_WEIGHT_CONVOLUTION_INPUT,
    TK_WEIGHT_CONVOLUTION_OUTPUT,
} tk_weight;

typedef struct tk_builder {
    tk_settings settings; /* of the language model */
    tk_settings outer;    /* of the whole model file */
    tk_hyperparameters parameters;
    tk_binder binder;
    tk_model *model;

    const char *body, *head; /* in a folder: the prefix of the layers' names, and the output head's name */
    int layer;
    int widths[TK_SLOT_COUNT]; /* of the slots in this layer */
    int query_rope;            /* the rope that queries take in place of the first */
    tk_stage stage;
    bool outputs_only;
    size_t op_capacity, matrix_capacity;

    /* If not NULL, builds a draft head from the architecture's settings and layer, in place of its decoder. */
    void (*build_draft_head)(struct tk_builder *b, void (*layer)(struct tk_builder *));
} tk_builder;

/* Reads the hyperparameters. `defaults` has the architecture's options, and its defaults in config.json. False after
 * a failure: only then may the model's layers be NULL. */
bool tk_build_begin(tk_builder *b, tk_hyperparameters defaults);
void tk_build_windows(tk_builder *b, tk_sliding_pattern pattern);

/* After the windows: the last `count` layers keep no keys and values. Each reads those of the last layer before them
 * that has the same window. */
void tk_build_shared_kv(tk_builder *b, int count);

/* The layer that is being built. */
static inline const tk_layer *tk_build_layer(const tk_builder *b)
{
    return &b->model->layers[b->layer];
}

/* The whole model: the embedding times `embedding_scale`, `layer` for each layer, the last norm, and the output head
 * or the pooler that the model's files describe. */
void tk_build_decoder(tk_builder *b, double embedding_scale, void (*layer)(tk_builder *));

void tk_build_norm(tk_builder *b, tk_slot out, tk_slot in, tk_weight weight);
void tk_build_head_norm(tk_builder *b, tk_slot slot, tk_weight weight);
void tk_build_matmul(tk_builder *b, tk_slot out, tk_slot in, tk_weight weight);

/* QUERY, KEY, VALUE = the three projections of `in`. A layer that shares KV has only the first, and the calls
 * below leave out what they would do to its keys. */
void tk_build_qkv(tk_builder *b, tk_slot in);

/* The same, where each head of the query comes with a gate, which goes to ATTENTION_GATE. */
void tk_build_gated_qkv(tk_builder *b, tk_slot in);

enum { TK_NO_ROPE = -1 };

/* Rotates QUERY and KEY, stores KEY and VALUE, and attends into ATTENDED. */
void tk_build_attention(tk_builder *b, int rope);

/* out = down(activation(gate(in)) * up(in)) */
void tk_build_feed_forward(tk_builder *b, tk_slot out, tk_slot in);

void tk_build_scale(tk_builder *b, const char *name, tk_slot slot, double scale);

/* sum += term */
void tk_build_add(tk_builder *b, tk_slot sum, tk_slot term);

/* in = in `kind` other. The name is static. */
void tk_build_binary(tk_builder *b, tk_op_kind kind, const char *name, tk_slot in, tk_slot other);

/* Narrows a slot that is still needed to the rows whose outputs are wanted. It does so in the last layer that writes
 * state, after that write, and does nothing in other layers. */
void tk_build_select(tk_builder *b, const char *name, tk_slot slot);

/* ---- For the files that add further kinds of block */

typedef struct {
    const char *gguf, *folder;
} tk_weight_name;

typedef struct {
    char text[128];
} tk_module_name;

/* Its full name in the present layer. */
tk_module_name tk_build_module(const tk_builder *b, tk_weight_name name);
tk_module_name tk_build_outer_module(const tk_builder *b, tk_weight_name name); /* outside the layers */

extern const tk_weight_name tk_embedding_name;
tk_module_name tk_build_embedding_module(const tk_builder *b);

/* Moves on to that layer, and sets the slots' widths for it. */
void tk_build_begin_layer(tk_builder *b, int index);

/* An operation of one input, at this layer's widths. */
tk_op tk_build_op(const tk_builder *b, tk_op_kind kind, const char *name, tk_slot out, tk_slot in);
void tk_build_append(tk_builder *b, tk_op op); /* takes ownership of the operation's vector */
int tk_build_add_matrix(tk_builder *b, tk_matrix matrix);

/* Adds a matrix with a row for each token, which is read a row at a time. */
int tk_build_add_table(tk_builder *b, const char *module, int width);

/* Appends a norm over runs of `width` values. Its vector is `scale` times the tensor of that name. */
void tk_build_scaled_norm(tk_builder *b, tk_op op, const char *name, int width, double scale);

typedef struct {
    tk_slot out;
    tk_weight weight;
} tk_projection;

/* Matmuls of one input. If `joined` is not NULL, it names a tensor that stacks their weights in this order. */
void tk_build_projections(tk_builder *b, tk_slot in, const tk_projection *parts, size_t n_parts,
                          const tk_weight_name *joined);

#endif
