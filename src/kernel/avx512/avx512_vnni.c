/* The kernels for AVX-512 with VNNI. */
#include "kernel/avx512/vnni_primitives.h"

#define TABLE tk_kernels_avx512_vnni
#define TABLE_NAME "avx512-vnni"
#include "kernel/vnni/all.h"
