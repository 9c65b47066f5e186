/* The model seam. A model is data: layers, and a list of operations (op.h) that run in order. It names no device.
 *
 * Sizes belong to a layer (state/layers.h), and each operation carries the widths that it works on. A layer also names
 * its state group, which decides where its keys and values lie and how far a sequence can be cut back.
 *
 * An architecture is a file in arch/ that writes such a list with the builder. Nothing outside that folder knows one
 * architecture from another. Once an engine has set the context and the cache's type, a model never changes, and any
 * thread may read it. */
#ifndef TK_MODEL_H
#define TK_MODEL_H

#include <stdbool.h>

#include "base/error.h"
#include "file/model_file.h"
#include "kernel/attention.h"
#include "model/op.h"
#include "model/state/recurrent.h"
#include "model/weights/matrix.h"

/* What a pair turns with, in an image: the position alone, or that plus the token's row or column. */
enum { TK_AXIS_NONE, TK_AXIS_ROW, TK_AXIS_COLUMN };

typedef struct {
    int dims;                          /* the leading values of a head that rotate; even */
    bool adjacent;                     /* frequency j turns the pair (2j, 2j + 1); otherwise (j, j + dims/2) */
    float magnitude;                   /* multiplies sine and cosine */
    float *frequencies;                /* dims/2, in radians per position, with any scaling applied */
    uint8_t axes[TK_MAX_HEAD_DIM / 2]; /* of each frequency */

    /* The magnitude grows by the factor 1 + growth * ln(1 + the whole steps before a position). 0 for no growth. */
    float growth;
    int growth_step;

    /* LongRoPE: what tk_model_set_context() puts in `frequencies` for a context past `short_context`; or NULL. */
    float *long_frequencies;
    int short_context;
} tk_rope;

typedef struct {
    int count, n_chosen; /* in each layer, and by each token; 0 in a dense model */
    bool normalized;     /* a token's weights are scaled to sum to 1 */
    bool by_sigmoid;     /* each score gives a weight by itself; otherwise they go through a softmax */
} tk_experts;

/* Rows of the model's width, one of which is added to each token's embedding. */
typedef struct {
    float *rows; /* NULL in a model that has none, or no weights */
    int count;
} tk_added_rows;

#define TK_MAX_EXPERTS 1024
#define TK_MAX_CHOSEN 64
#define TK_MAX_ROPES 2
#define TK_MAX_LAYERS 1024
#define TK_MAX_CONTEXT (1 << 24) /* a float holds every position exactly */

/* A whole model runs by itself. A tower sees for one (tower/tower.h). The others guess for one
 * (arch/draft_heads.h), and have its width. */
typedef enum { TK_ROLE_WHOLE, TK_ROLE_MTP_LAYER, TK_ROLE_ASSISTANT, TK_ROLE_TOWER } tk_model_role;

typedef struct {
    const char *architecture; /* static */
    tk_model_role role;
    int n_layers, n_vocab;
    int width; /* of an embedding, and of a hidden row */
    int trained_context;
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
    tk_kv_shape kv;

    /* A model with a pooler (pooler.h) embeds or reranks, and has no output head. */
    struct tk_pooler *pooler;
    bool attends_both_ways;
    tk_added_rows positions, segments;

    bool has_image_positions; /* an image's tokens lie on a grid (M-RoPE); otherwise they count on like text */
    struct tk_tower *tower;   /* if this is an image tower (tower/tower.h) */
    int rows_in_output;       /* a tower's: the patches of one token; otherwise 0 */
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

/* Reads the hyperparameters, checks every tensor's shape and type against them, and lists the operations. The
 * model file must outlive the model. A model file without tensors gives a model that can be planned but not run. */
tk_status tk_model_create(const tk_model_file *model_file, tk_model **out, tk_error *err);
void tk_model_destroy(tk_model *model);

/* A file's MTP layer, as a model of its own. It has no output head. */
bool tk_model_file_has_mtp_layer(const tk_model_file *model_file);
tk_status tk_model_create_mtp_layer(const tk_model_file *model_file, tk_model **out, tk_error *err);

/* Fixes what depends on the context's length (LongRoPE's factors). Call it once, before the first token. */
void tk_model_set_context(tk_model *model, int context);

/* Keys and values are F16 unless this says otherwise, before the first token. */
void tk_model_set_cache_type(tk_model *model, bool is_q8_0);

/* TK_OK if troika runs this GGUF architecture or Hugging Face model_type; otherwise TK_UNSUPPORTED, with a message
 * that names it and lists the supported ones. */
tk_status tk_model_check_architecture(const char *name, tk_error *err);

#endif
