/* The operations that a model is made of.
 *
 * An operation reads one or two slots and writes one. A slot is a named buffer with a row of floats for each token of a
 * micro-batch. The planner and the cost model know an operation only by the traits of its kind, which op.c lists. A
 * device runs the kinds that it has kernels for and declines the rest. The CPU has them all. */
#ifndef TK_OP_H
#define TK_OP_H

#include <stdbool.h>

/* G1 runs from a layer's first norm to its KV write, and G2 is all that follows its attention. */
typedef enum { TK_STAGE_G1, TK_STAGE_ATTENTION, TK_STAGE_G2 } tk_stage;

/* Stored prefixes are found by the numbers of slots and kinds, so a number never changes. New ones go at the end. */
typedef enum {
    TK_SLOT_RESIDUAL = 0,
    TK_SLOT_NORMED = 1,
    TK_SLOT_QUERY = 2,
    TK_SLOT_KEY = 3,
    TK_SLOT_VALUE = 4,
    TK_SLOT_ATTENDED = 5,
    TK_SLOT_BRANCH = 6, /* what a block adds to the residual */
    TK_SLOT_GATE = 7,
    TK_SLOT_UP = 8,
    TK_SLOT_LOGITS = 9,
    /* Gated attention. */
    TK_SLOT_QUERY_AND_GATE = 10,
    TK_SLOT_ATTENTION_GATE = 11,
    /* Recurrent layers. */
    TK_SLOT_DELTA_INPUT = 12, /* every head's query, then their keys, then their values */
    TK_SLOT_DECAY = 13,
    TK_SLOT_STRENGTH = 14,
    TK_SLOT_RECALLED = 15,
    TK_SLOT_RECALL_GATE = 16,
    /* Experts. The last three have a part for each expert that the token chose. */
    TK_SLOT_SCORES = 17,
    TK_SLOT_CHOICES = 18, /* the chosen experts' weights, best first, then their numbers */
    TK_SLOT_SHARED_GATE = 19,
    TK_SLOT_EXPERT_GATE = 20,
    TK_SLOT_EXPERT_UP = 21,
    TK_SLOT_EXPERT_OUTPUT = 22,
    TK_SLOT_SECOND_BRANCH = 23, /* of a block that runs beside another */
    /* Per-layer embeddings. */
    TK_SLOT_LAYER_INPUTS = 24, /* every layer's in turn */
    TK_SLOT_LAYER_INPUT = 25,
    TK_SLOT_LAYER_GATE = 26,
    TK_SLOT_COUNT,
} tk_slot;

typedef enum {
    TK_OP_EMBED = 0,    /* out = scale * row `token` of matrix */
    TK_OP_NORM = 1,     /* out = in / rms(in) * vector, over each run of `norm_width` values; out may be in */
    TK_OP_MATMUL = 2,   /* out = in x matrix, plus vector unless that is NULL */
    TK_OP_ROPE = 3,     /* rotates each head of out, which is in, by ropes[rope] */
    TK_OP_KV_WRITE = 4, /* stores in (keys) and other (values) in the layer's state */
    /* out = softmax(scale * in . keys) values, over the keys that the mask and the window show. The scores may have a
     * soft cap. A vector has each head's sink: one more score, whose value is zero. */
    TK_OP_ATTENTION = 5,
    TK_OP_SWIGLU = 6, /* out = silu(in) * other; out is in */
    TK_OP_GEGLU = 7,  /* out = gelu_tanh(in) * other; out is in */
    TK_OP_ADD = 8,    /* out = in + other; out is in */
    TK_OP_SELECT = 9, /* moves the rows whose logits are wanted to the front of out, which is in */

    TK_OP_EVEN_HEADS = 10,   /* out = heads 0, 2, 4... of in */
    TK_OP_ODD_HEADS = 11,    /* out = heads 1, 3, 5... of in */
    TK_OP_SIGMOID_GATE = 12, /* out = in * sigmoid(other), which may be one value for the row; out is in */
    /* out = the gated delta rule (tk_delta) over in, convolved, with TK_SLOT_DECAY and TK_SLOT_STRENGTH. It advances
     * the layer's state. The vector has a row of weights for each tap, then each value head's decay rate and bias. */
    TK_OP_DELTA = 13,
    /* out = the experts with the highest scores in `in`; also fills the micro-batch's routing. A vector has a factor
     * for each expert's weight, or, with sigmoid scores, a bias that counts only in choosing. */
    TK_OP_ROUTE = 14,
    /* Each part of out = in, or its own part of in, x (matrix + that expert's number), plus its row of any vector. */
    TK_OP_EXPERT_MATMUL = 15,
    TK_OP_MIX = 16, /* out = the parts of in, summed by the weights in other */

    TK_OP_LAYER_NORM = 17, /* out = (in - its mean) / its deviation * gains + biases; the vector has both in turn */
    TK_OP_GELU = 18,       /* out = in * the normal distribution's integral up to in; out is in */

    TK_OP_SCALE = 19,         /* out = scale * in; out is in */
    TK_OP_SOFT_CAP = 20,      /* out = cap * tanh(in / cap); out is in */
    TK_OP_ADD_EMBEDDING = 21, /* out = in + scale * row `token` of matrix; out is in */
    TK_OP_LAYER_PART = 22,    /* out = part number `layer` of in */
    /* out = g * sigmoid(TK_CLAMP_GAIN * g) * (u + 1), where g is in, up to TK_CLAMP_LIMIT, and u is other, within that
     * limit both ways; out is in */
    TK_OP_CLAMPED_SWIGLU = 23,
    /* With in's thirds a, b and c, out = b * the convolution of a * c over the tokens. It advances the layer's state.
     * The vector has a row of weights for each tap. */
    TK_OP_CONVOLVE = 24,

    TK_OP_GELU_TANH = 25, /* out = gelu_tanh(in); out is in */
    TK_OP_CLAMP = 26,     /* out = in, kept between the vector's two values if there is one; out may be in */
    /* out = in + the token's given row (tk_image_tile) from `given_offset` on, if it has so much; out is in */
    TK_OP_ADD_GIVEN = 27,
    TK_OP_APPEND = 28, /* out = in, and then other; out is in */
    /* Each output's row is made from the model's `rows_in_output` rows of in, which has a row for every token. */
    TK_OP_JOIN = 29,    /* out = those rows, side by side */
    TK_OP_AVERAGE = 30, /* out = their mean; with a vector, times its gains and plus its biases */
    TK_OP_COUNT,
} tk_op_kind;

#define TK_CLAMP_LIMIT 7.0F
#define TK_CLAMP_GAIN 1.702F

typedef enum { TK_NO_MATRIX, TK_ONE_MATRIX, TK_MATRIX_PER_EXPERT } tk_op_weights;

/* How the planner may cut a long operation into slices that one device runs in turn. */
typedef enum { TK_SLICE_NEVER, TK_SLICE_BY_TOKENS, TK_SLICE_BY_OUTPUTS } tk_op_slicing;

/* What an operation's time grows with. plan/cost/predict.c has a formula for each. */
typedef enum {
    TK_PRICE_BY_OUTPUT,
    TK_PRICE_BY_INPUTS,
    TK_PRICE_AS_MATMUL,
    TK_PRICE_AS_ATTENTION,
    TK_PRICE_AS_RECURRENCE,
} tk_op_pricing;

typedef struct {
    int n_inputs;      /* none, `in`, or `in` and `other` */
    bool in_place;     /* `out` must be `in` */
    bool by_row;       /* each token's result needs only that token's rows, so a run of such operations can be fused */
    bool uses_kv;      /* it reads or writes the layer's keys and values */
    bool writes_state; /* so it must follow itself in the micro-batch before */
    bool starts_experts, ends_experts; /* the matmuls between two such operations are cut by the tokens' choices */
    tk_op_weights weights;             /* what it multiplies by */
    tk_op_slicing slicing;
    tk_op_pricing pricing;
} tk_op_traits;

extern const tk_op_traits tk_op_table[TK_OP_COUNT];

typedef struct {
    tk_op_kind kind;
    tk_stage stage;
    int layer;                            /* the embedding counts with the first layer, the output head with the last */
    const char *name;                     /* static; for traces: "attn_q" */
    tk_slot in, other, out;               /* `other` is `in` for an operation with one input */
    int in_width, other_width, out_width; /* the floats that it uses of each row */
    /* Runs only on the rows whose outputs are wanted. That holds from the first TK_OP_SELECT on, which follows the
     * last write of any layer's state. */
    bool outputs_only;
    bool gives_hidden; /* its result is the hidden rows that a pass may ask for */

    int matrix; /* index in tk_model.matrices; a tied output head has the embedding's; -1 for none */
    const float *vector;
    int vector_floats;
    int norm_width;
    int rope;
    int given_offset;
    float scale;
    float cap; /* a soft cap; 0 for none */
} tk_op;

/* An operation without weights, on slots that have these widths. */
tk_op tk_op_make(const int widths[TK_SLOT_COUNT], tk_op_kind kind, const char *name, tk_slot out, tk_slot in,
                 tk_slot other);

static inline const tk_op_traits *tk_op_traits_of(const tk_op *op)
{
    return &tk_op_table[op->kind];
}

static inline bool tk_op_multiplies(const tk_op *op)
{
    return tk_op_traits_of(op)->weights != TK_NO_MATRIX;
}

static inline bool tk_op_by_expert(const tk_op *op)
{
    return tk_op_traits_of(op)->weights == TK_MATRIX_PER_EXPERT;
}

#endif
