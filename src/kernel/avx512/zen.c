/* Winograd's tiles, for the types whose weights leave room for them. */
#include "kernel/avx512/zen.h"

#include "kernel/avx512/vnni_primitives.h"

#define WINOGRAD
#include "kernel/vnni/attention.h"
#include "kernel/vnni/matmul.h"
#include "kernel/vnni/quantize.h"

extern const tk_kernels tk_kernels_avx512_vnni;

/* The types whose codes, added to an input's, still fit a byte or 16 bits. */
#define EACH_ROOMY_TYPE(X)     \
    X(Q4_0, q4_0, SHIFTED)     \
    X(Q4_1, q4_1, SHIFTED)     \
    X(AWQ32, awq32, SHIFTED)   \
    X(AWQ128, awq128, SHIFTED) \
    X(Q4_K, q4_k, BOUNDED)     \
    X(F16, f16, WIDE)          \
    X(BF16, bf16, WIDE)
#define EACH_ROOMY_FORMAT(X) X(SHIFTED, shifted) X(BOUNDED, bounded) X(WIDE, wide)

static tk_input_format input_format(tk_type type)
{
#define X(TYPE, name, FORMAT) \
    if (type == TK_##TYPE) return TK_INPUT_ROOMY_##FORMAT;
    EACH_ROOMY_TYPE(X)
#undef X
    return format_of(type);
}

/* A few rows gain nothing, since each column's terms cost as much as a row's products. */
#define X(TYPE, name, FORMAT)                              \
    static void matmul_##name##_zen(const tk_matmul *job)  \
    {                                                      \
        if (job->m <= most_direct_rows(TK_##TYPE))         \
            tk_kernels_avx512_vnni.matmul[TK_##TYPE](job); \
        else                                               \
            multiply_strips(TK_##TYPE, job, false, NULL);  \
    }
EACH_ROOMY_TYPE(X)
#undef X

#define X(FORMAT, name)                                                                          \
    static void quantize_roomy_##name(const float *in, int k, tk_record *records, size_t stride) \
    {                                                                                            \
        quantize(TK_INPUT_##FORMAT, in, k, records, stride);                                     \
    }
EACH_ROOMY_FORMAT(X)
#undef X

tk_kernels tk_zen_kernels(void)
{
    tk_kernels table = tk_kernels_avx512_vnni;
    table.name = "avx512-zen";
    table.input_format = input_format;
    table.wide_attention = &wide_attention;
#define X(FORMAT, name) table.quantize[TK_INPUT_ROOMY_##FORMAT] = quantize_roomy_##name;
    EACH_ROOMY_FORMAT(X)
#undef X
#define X(TYPE, name, FORMAT) table.matmul[TK_##TYPE] = matmul_##name##_zen;
    EACH_ROOMY_TYPE(X)
#undef X
    return table;
}
