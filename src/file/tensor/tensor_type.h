/* The weight types that troika runs. A row of a tensor is a whole number of blocks. */
#ifndef TK_TENSOR_TYPE_H
#define TK_TENSOR_TYPE_H

#include <stdbool.h>
#include <stddef.h>

/* X(NAME, name, inputs in a block, bytes in a block). New types go last, since stored caches know a type by its place.
 * The AWQ types occur in no file: they are AWQ's three tensors rearranged into rows of blocks, each an f16 scale,
 * an f16 zero point, then for every 32 inputs 16 bytes of codes in Q4_0's order. */
#define TK_EACH_FLOAT_TYPE(X) \
    X(F32, f32, 1, 4)         \
    X(F16, f16, 1, 2)         \
    X(BF16, bf16, 1, 2)
#define TK_EACH_CODEBOOK_TYPE(X) \
    X(IQ3_S, iq3_s, 256, 110)    \
    X(IQ3_XXS, iq3_xxs, 256, 98) \
    X(IQ2_S, iq2_s, 256, 82)     \
    X(IQ2_XS, iq2_xs, 256, 74)   \
    X(IQ2_XXS, iq2_xxs, 256, 66) \
    X(IQ1_M, iq1_m, 256, 56)     \
    X(IQ1_S, iq1_s, 256, 50)
#define TK_EACH_QUANTIZED_TYPE(X) \
    X(Q4_0, q4_0, 32, 18)         \
    X(Q4_1, q4_1, 32, 20)         \
    X(Q5_0, q5_0, 32, 22)         \
    X(Q5_1, q5_1, 32, 24)         \
    X(Q8_0, q8_0, 32, 34)         \
    X(Q2_K, q2_k, 256, 84)        \
    X(Q3_K, q3_k, 256, 110)       \
    X(Q4_K, q4_k, 256, 144)       \
    X(Q5_K, q5_k, 256, 176)       \
    X(Q6_K, q6_k, 256, 210)       \
    X(IQ4_NL, iq4_nl, 32, 18)     \
    X(IQ4_XS, iq4_xs, 256, 136)   \
    X(AWQ32, awq32, 32, 20)       \
    X(AWQ128, awq128, 128, 68)    \
    X(MXFP4, mxfp4, 32, 17)       \
    TK_EACH_CODEBOOK_TYPE(X)
#define TK_EACH_TYPE(X) TK_EACH_FLOAT_TYPE(X) TK_EACH_QUANTIZED_TYPE(X)

typedef enum {
#define X(NAME, name, inputs, bytes) TK_##NAME,
    TK_EACH_TYPE(X)
#undef X
        TK_TYPE_COUNT,
    TK_I32,        /* not a weight: AWQ's packed codes and zero points */
    TK_TYPE_OTHER, /* in a file, but not one of ours; an error only if the model needs that tensor */
} tk_type;

typedef struct {
    const char *name;
    int block_inputs, block_bytes;
} tk_type_info;

/* Inline, so that kernels see constants. `type` is below TK_TYPE_COUNT. */
static inline __attribute__((always_inline)) tk_type_info tk_type_describe(tk_type type)
{
    static const tk_type_info types[] = {
#define X(NAME, name, inputs, bytes) {#NAME, inputs, bytes},
        TK_EACH_TYPE(X)
#undef X
    };
    return types[type];
}

static inline bool tk_type_is_float(tk_type type)
{
    return type <= TK_BF16;
}

static inline bool tk_type_has_codebook(tk_type type)
{
    return type >= TK_IQ3_S && type <= TK_IQ1_S;
}

static inline size_t tk_type_row_bytes(tk_type type, size_t inputs)
{
    const tk_type_info info = tk_type_describe(type);
    return inputs / (size_t)info.block_inputs * (size_t)info.block_bytes;
}

#endif
