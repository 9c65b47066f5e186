/* BF16 weights times BF16 activations, with AVX-512's instructions for them. */
#ifndef TK_AVX512_BF16_H
#define TK_AVX512_BF16_H

#include "kernel/kernels.h"

/* Turns a copy of the table avx512-vnni into avx512-bf16. The CPU must have the instructions. */
void tk_use_bf16_instructions(tk_kernels *table);

#endif
