/* The table of an x86 CPU with VNNI. Besides the primitives of simd/x86.h, the including file supplies:
 *
 * dot_bytes(total, codes, inputs)  adds to each lane its 4 unsigned codes times its 4 signed inputs
 * dot_words(total, a, b)           the same for 2 signed 16-bit values
 * dot_bytes_at(total, codes, at)   dot_bytes(), with the 4 inputs at that address in every lane
 * join_halves(low, high)           the low 16 bits of both, in each lane
 * alternate_lanes(a, b, first)     every second lane of `a` and then of `b`, from lane `first`
 * pick_lanes(eight, indices)       in each lane, one of the eight 32-bit values at that address
 * store_as_words(to, a, b)         the lanes of `a` and then of `b`, in 16 bits */
#include "kernel/simd/matmul_float.h"
#include "kernel/vnni/attention.h"
#include "kernel/vnni/matmul.h"
#include "kernel/vnni/quantize.h"

#define OWN_MATMULS
#define WIDE_ATTENTION (&wide_attention)
#define FORMAT_OF format_of
#define EACH_FORMAT(X) X(SHIFTED, shifted) X(BOUNDED, bounded) X(TIGHT, tight) X(WIDE, wide)
#include "kernel/simd/all.h"
