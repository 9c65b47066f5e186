#include "file/tensor/gguf_type.h"

#include "base/util.h"

static const struct {
    uint32_t number;
    tk_type type;
} runnable[] = {
    {0, TK_F32},      {1, TK_F16},     {2, TK_Q4_0},     {3, TK_Q4_1},   {6, TK_Q5_0},    {7, TK_Q5_1},
    {8, TK_Q8_0},     {10, TK_Q2_K},   {11, TK_Q3_K},    {12, TK_Q4_K},  {13, TK_Q5_K},   {14, TK_Q6_K},
    {16, TK_IQ2_XXS}, {17, TK_IQ2_XS}, {18, TK_IQ3_XXS}, {19, TK_IQ1_S}, {20, TK_IQ4_NL}, {21, TK_IQ3_S},
    {22, TK_IQ2_S},   {23, TK_IQ4_XS}, {29, TK_IQ1_M},   {30, TK_BF16},  {39, TK_MXFP4},
};

enum { PAIRED_MXFP4_NUMBER = 4, I32_NUMBER = 26 };

/* Their sizes let a file be checked, and their names let an error say what it holds. */
static const tk_type_info others[] = {
    [9] = {"Q8_1", 32, 36},    [15] = {"Q8_K", 256, 292},

    [24] = {"I8", 1, 1},       [25] = {"I16", 1, 2},        [I32_NUMBER] = {"I32", 1, 4}, [27] = {"I64", 1, 8},
    [28] = {"F64", 1, 8},      [31] = {"Q4_0_4_4", 32, 18}, [32] = {"Q4_0_4_8", 32, 18},  [33] = {"Q4_0_8_8", 32, 18},
    [34] = {"TQ1_0", 256, 54}, [35] = {"TQ2_0", 256, 66},   [40] = {"NVFP4", 64, 36},     [41] = {"Q1_0", 128, 18},
    [42] = {"Q2_0", 64, 18},   [43] = {"F8_E4M3", 1, 1},
};

tk_gguf_type tk_gguf_type_describe(uint32_t number)
{
    if (number == PAIRED_MXFP4_NUMBER) {
        tk_gguf_type paired = {TK_MXFP4, tk_type_describe(TK_MXFP4)};
        paired.info.name = TK_PAIRED_MXFP4;
        return paired;
    }
    for (size_t i = 0; i < TK_COUNT(runnable); i++)
        if (runnable[i].number == number) return (tk_gguf_type){runnable[i].type, tk_type_describe(runnable[i].type)};
    if (number >= TK_COUNT(others)) return (tk_gguf_type){.type = TK_TYPE_OTHER};
    return (tk_gguf_type){number == I32_NUMBER ? TK_I32 : TK_TYPE_OTHER, others[number]};
}
