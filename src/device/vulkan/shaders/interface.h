/* What the host and the shaders agree on; both include it. Each struct is one shader's push constants. Addresses of
 * rows are 16-byte aligned, and strides and widths count vectors of four floats. */
#ifndef TK_VK_INTERFACE_H
#define TK_VK_INTERFACE_H

#ifdef VULKAN
#define uint32_t uint
#define tk_vk_address uvec2
#else
#include <stdint.h>
typedef uint64_t tk_vk_address;
typedef struct tk_vk_span tk_vk_span;
#endif

#define TK_VK_THREADS 128 /* in every workgroup */
#define TK_VK_TILE_COLUMNS 128
#define TK_VK_SHORT_TILE_ROWS 32 /* up to these, a tile of cooperative matrices has half the columns */
#define TK_VK_RECORD_BYTES 48    /* 32 quantised inputs, their scale, and the sums of their halves */
#define TK_VK_MOST_EXPERTS 1024
#define TK_VK_MOST_CHOSEN 64
#define TK_VK_STATE_COLUMNS 32    /* in a panel of a recurrent state */
#define TK_VK_STATE_TEAM 8        /* the threads that share one of its columns */
#define TK_VK_CONVOLVED_TOKENS 16 /* by one thread; at least the taps */

/* The ways that weights.glsl reads a matrix. */
#define TK_VK_F32 1
#define TK_VK_F16 2
#define TK_VK_BF16 3
#define TK_VK_Q4_0 4
#define TK_VK_Q4_1 5
#define TK_VK_Q5_0 6
#define TK_VK_Q5_1 7
#define TK_VK_Q8_0 8
#define TK_VK_Q2_K 9
#define TK_VK_Q3_K 10
#define TK_VK_Q4_K 11
#define TK_VK_Q5_K 12
#define TK_VK_Q6_K 13
#define TK_VK_IQ4_NL 14
#define TK_VK_IQ4_XS 15
#define TK_VK_AWQ 16
#define TK_VK_MXFP4 17
#define TK_VK_CODEBOOK 18

/* How a result meets what its place already holds. Only combine.comp has the last four, which ignore that. */
#define TK_VK_STORE 0
#define TK_VK_ADD 1
#define TK_VK_SWIGLU 2
#define TK_VK_GEGLU 3
#define TK_VK_CLAMPED_SWIGLU 4
#define TK_VK_SIGMOID_GATE 5
#define TK_VK_GELU 6
#define TK_VK_GELU_TANH 7
#define TK_VK_SOFT_CAP 8
#define TK_VK_CLAMP 9

/* Specialisation constants. */
#define TK_VK_SUBGROUP 0 /* its size, in the shaders that use subgroups */
#define TK_VK_ROWS 1     /* that a workgroup computes */
#define TK_VK_HEAD_DIM 2
#define TK_VK_DECODER 3
#define TK_VK_BLOCK_INPUTS 4
#define TK_VK_BLOCK_BYTES 5
#define TK_VK_BLOCK_HEAD_BYTES 6
#define TK_VK_BLOCK_WORDS_AT 7
#define TK_VK_FRAGMENT_M 8
#define TK_VK_FRAGMENT_N 9
#define TK_VK_FRAGMENT_K 10
#define TK_VK_FLUSHES_HALVES 11 /* the driver reads a subnormal half as zero */
#define TK_VK_SUB_BLOCK 12
/* A codebook type's unit, and its tk_codebook_fields, number by number. */
#define TK_VK_UNIT 13
#define TK_VK_ENTRIES_IN_RUN 14
#define TK_VK_FIELDS 15
#define TK_VK_CONSTANT_COUNT 31

/* A row is a token, or with experts one of a token's choices, which has a part of that token's rows. Inputs are floats,
 * or records that lie group by group; their strides then count records. */
struct tk_vk_matmul {
    tk_vk_address weights, inputs, outputs;
    tk_vk_address bias;         /* zero for none */
    tk_vk_address table;        /* what the type's codes stand for (tables.h) */
    tk_vk_address tiles, order; /* as in tk_vk_routing; zero without experts */
    uint32_t first_row, end_row, n, k;
    uint32_t panel_stride, expert_stride;
    uint32_t input_stride, input_part, output_stride, output_part;
    uint32_t n_records; /* of each group */
    uint32_t combination;
};

/* For the shaders that go along rows. */
struct tk_vk_rows {
    tk_vk_address inputs, outputs;
    tk_vk_address vector; /* a norm's gains; the weights of the parts that are mixed, or zero for their mean */
    tk_vk_address biases; /* of a norm that also takes the mean away; or the gains and biases of a mean; or zero */
    uint32_t m, width;
    uint32_t input_stride, output_stride, vector_stride;
    uint32_t n_parts;         /* in a row that is made into records, or that is mixed and has them in runs */
    uint32_t run, run_stride; /* the inputs that are combined lie in runs; without any, one float serves the row */
    uint32_t combination;
    float epsilon;
    float scale;     /* of the inputs that are combined, or their soft cap */
    float low, high; /* that they are clamped to */
};

struct tk_vk_rope {
    tk_vk_address rows, rotations;
    uint32_t stride, n_heads, head_dim, dims, adjacent; /* the sizes are in floats */
};

/* `order` lists the choices as tk_expert_routing orders them, each as 256 * its token + its place. A tile is four
 * words: an expert, and where up to `tile_rows` of its choices start and end in that list. Spare tiles are empty. */
struct tk_vk_routing {
    tk_vk_address scores, choices;
    tk_vk_address vector; /* TK_OP_ROUTE's; zero for none */
    tk_vk_address tiles, order;
    uint32_t score_stride, choice_stride; /* in floats */
    uint32_t n_tokens, n_experts, n_chosen;
    uint32_t is_normalized, is_by_sigmoid;
    uint32_t tile_rows, n_tiles;
};

/* One span in a recurrent layer. The sizes are in floats. */
struct tk_vk_recurrence {
    tk_vk_address blocks; /* for each value head, the addresses of its state before (zero for none) and after */
    tk_vk_address inputs, outputs, vector;
    tk_vk_address decays, strengths;
    tk_vk_address convolved; /* for each token, `width` values, then each value head's decay and strength */
    uint32_t input_stride, output_stride, decay_stride, strength_stride, convolved_stride;
    uint32_t n_tokens, width, taps;
    uint32_t n_key_heads, n_value_heads, key_dim, value_dim, is_tiled;
    uint32_t history_at, block_floats;
};

/* Some consecutive tokens of a sequence, in one layer. A page's offsets count eight bytes. */
struct tk_vk_span {
    tk_vk_address pages; /* their addresses */
    uint32_t layer_at, head_stride;
    uint32_t position, n_tokens;
};

struct tk_vk_kv_write {
    tk_vk_span span;
    tk_vk_address keys, values;
    uint32_t key_stride, value_stride, head_dim;
};

struct tk_vk_attention {
    tk_vk_span span;
    tk_vk_address queries, outputs;
    tk_vk_address partials; /* by token, head and split: the weighted sums, then the softmax's state */
    tk_vk_address visible;  /* for each token, where the positions that it sees begin and end */
    tk_vk_address sinks;    /* one for each head; zero for none */
    uint32_t query_stride, output_stride;
    uint32_t group; /* query heads for each KV head */
    uint32_t n_splits, split_pages;
    float scale, cap;
};

#endif
