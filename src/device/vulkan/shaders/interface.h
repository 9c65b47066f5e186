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
#define TK_VK_RECORD_BYTES 48 /* 32 quantised inputs, their scale, and the sums of their halves */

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

/* How a result meets what its place already holds. */
#define TK_VK_STORE 0
#define TK_VK_ADD 1
#define TK_VK_SWIGLU 2
#define TK_VK_GEGLU 3

/* Specialisation constants. */
#define TK_VK_SUBGROUP 0 /* its size, in the shaders that use subgroups */
#define TK_VK_ROWS 1     /* that a workgroup computes */
#define TK_VK_HEAD_DIM 2
#define TK_VK_DECODER 3
#define TK_VK_BLOCK_INPUTS 4
#define TK_VK_BLOCK_BYTES 5
#define TK_VK_BLOCK_HALVES 6
#define TK_VK_BLOCK_WORDS_AT 7
#define TK_VK_FRAGMENT_M 8
#define TK_VK_FRAGMENT_N 9
#define TK_VK_FRAGMENT_K 10
#define TK_VK_CONSTANT_COUNT 11

struct tk_vk_matmul {
    tk_vk_address weights, inputs, outputs;
    tk_vk_address bias; /* zero for none */
    uint32_t m, n, k;
    uint32_t panel_stride, input_stride, output_stride;
    uint32_t combination;
};

/* For the shaders that go along rows. */
struct tk_vk_rows {
    tk_vk_address inputs, outputs;
    tk_vk_address vector; /* a norm's gains */
    uint32_t m, width;
    uint32_t input_stride, output_stride;
    uint32_t combination;
    float epsilon;
    float scale; /* of the inputs that are combined */
};

struct tk_vk_rope {
    tk_vk_address rows, rotations;
    uint32_t stride, n_heads, head_dim, dims, adjacent; /* the sizes are in floats */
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
    tk_vk_address sinks;    /* one for each head; zero for none */
    uint32_t query_stride, output_stride;
    uint32_t group, window; /* query heads for each KV head; 0 for no window */
    uint32_t n_splits, split_pages;
    float scale, cap;
};

#endif
