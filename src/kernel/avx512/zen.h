/* The kernels that AMD's Zen 4 and 5 run faster by Winograd's inner product. */
#ifndef TK_AVX512_ZEN_H
#define TK_AVX512_ZEN_H

#include "kernel/kernels.h"

/* The table avx512-zen, which takes its other kernels from avx512-vnni. */
tk_kernels tk_zen_kernels(void);

#endif
