/* What an architecture file writes a model with. Each call binds the weights it names and appends operations; after
 * a failure, which the settings' `first` keeps, the calls do nothing. Outputs come first, as in an assignment. */
#ifndef TK_BUILDER_H
#define TK_BUILDER_H

#include "model/bind.h"
#include "model/hyperparameters.h"
#include "model/model.h"
#include "model/settings.h"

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
} tk_weight;

typedef struct {
    tk_settings settings; /* of the language model */
    tk_hyperparameters parameters;
    tk_binder binder;
    tk_model *model;

    const char *body, *head; /* in a folder: the prefix of the layers' names, and the output head's name */
    int layer;
    tk_stage stage;
    bool outputs_only;
    size_t op_capacity, matrix_capacity;
} tk_builder;

/* Reads the hyperparameters. `defaults` has the architecture's options, and its defaults in config.json. False after
 * a failure: only then may the model's layers be NULL. */
bool tk_build_begin(tk_builder *b, tk_hyperparameters defaults);
void tk_build_windows(tk_builder *b, tk_sliding_pattern pattern);

/* The whole model: the embedding times `embedding_scale`, `layer` for each layer, the last norm, the output head. */
void tk_build_decoder(tk_builder *b, double embedding_scale, void (*layer)(tk_builder *));

void tk_build_norm(tk_builder *b, tk_slot out, tk_slot in, tk_weight weight);
void tk_build_head_norm(tk_builder *b, tk_slot slot, tk_weight weight);
void tk_build_matmul(tk_builder *b, tk_slot out, tk_slot in, tk_weight weight);

/* QUERY, KEY, VALUE = the three projections of `in`. */
void tk_build_qkv(tk_builder *b, tk_slot in);

/* Rotates QUERY and KEY, stores KEY and VALUE, and attends into ATTENDED. */
void tk_build_attention(tk_builder *b, int rope);

/* out = down(activation(gate(in)) * up(in)) */
void tk_build_feed_forward(tk_builder *b, tk_slot out, tk_slot in);

/* sum += term */
void tk_build_add(tk_builder *b, tk_slot sum, tk_slot term);

#endif
