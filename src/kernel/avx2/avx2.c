/* The kernels for AVX2 with FMA and F16C. */
#include "kernel/avx2/primitives.h"
#include "kernel/simd/x86_narrow.h"

#define TABLE tk_kernels_avx2
#define TABLE_NAME "avx2"
#include "kernel/simd/all.h"
