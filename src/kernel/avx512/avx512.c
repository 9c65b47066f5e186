/* The kernels for AVX-512 without VNNI. */
#include "kernel/avx512/primitives.h"
#include "kernel/simd/x86_narrow.h"

#define TABLE tk_kernels_avx512
#define TABLE_NAME "avx512"
#include "kernel/simd/all.h"
