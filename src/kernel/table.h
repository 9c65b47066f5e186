/* Defines a kernel table from the static functions of the including file, which names it with TABLE and TABLE_NAME.
 * Each type's and format's entry is the generic function with that argument fixed, for the compiler to specialise. */
#include "kernel/kernels.h"

/* A table with other formats defines these three macros and quantize() itself. */
#ifndef EACH_FORMAT
#define WIDE_ATTENTION NULL
#define FORMAT_OF tk_input_format_of
#define EACH_FORMAT(X)                    \
    X(PER_GROUP, per_group)               \
    X(PER_GROUP_PAIRED, per_group_paired) \
    X(PER_SLAB, per_slab)                 \
    X(PER_SLAB_PAIRED, per_slab_paired)
#endif

#ifndef ATTEND_IN_HALVES
#define ATTEND_IN_HALVES NULL
#endif

static tk_input_format input_format(tk_type type)
{
    return FORMAT_OF(type);
}

static void matmul_f16_by_floats(const tk_matmul *job)
{
    matmul_float(TK_F16, job);
}

#define X(NAME, name, inputs, bytes)                \
    static void matmul_##name(const tk_matmul *job) \
    {                                               \
        if (FORMAT_OF(TK_##NAME) != TK_INPUT_FLOAT) \
            matmul_quantized(TK_##NAME, job);       \
        else if (TK_##NAME == TK_F16)               \
            matmul_f16_by_floats(job);              \
        else                                        \
            matmul_float(TK_##NAME, job);           \
    }
TK_EACH_TYPE(X)
#undef X

#define X(NAME, name)                                                                      \
    static void quantize_##name(const float *in, int k, tk_record *records, size_t stride) \
    {                                                                                      \
        quantize(TK_INPUT_##NAME, in, k, records, stride);                                 \
    }
EACH_FORMAT(X)
#undef X

#define QUANTIZE_ENTRY(NAME, name) [TK_INPUT_##NAME] = quantize_##name,
#define MATMUL_ENTRY(NAME, name, inputs, bytes) [TK_##NAME] = matmul_##name,

const tk_kernels TABLE = {
    .name = TABLE_NAME,
    .input_format = input_format,
    .quantize = {EACH_FORMAT(QUANTIZE_ENTRY)},
    .matmul = {TK_EACH_TYPE(MATMUL_ENTRY)},
    .matmul_f16_by_floats = matmul_f16_by_floats,
    .rms_norm = rms_norm,
    .layer_norm = layer_norm,
    .gelu = gelu,
    .add = add,
    .blend = blend,
    .swiglu = swiglu,
    .geglu = geglu,
    .sigmoid_gate = sigmoid_gate,
    .to_f16 = to_f16,
    .scale_columns = scale_columns,
    .scale_rows = scale_rows,
    .rope_adjacent = rope_adjacent,
    .rope_halves = rope_halves,
    .page_weights = page_weights,
    .wide_attention = WIDE_ATTENTION,
    .attend_in_halves = ATTEND_IN_HALVES,
    .convolve = convolve,
    .delta = delta,
};
