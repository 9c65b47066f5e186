/* Every vector kernel, and their table. The including file supplies, for its instruction set:
 *
 * floats   vf_fma, vf_max, vf_min, vf_sum, vf_largest, vf_swap_pairs, vf_load_f16, vf_store_f16
 *          vf_stream(to, x): an aligned store that need not fetch the line. The pool's atomics publish it like any
 * other integers vi_round, vi_max, vi_sum, vi_largest, vi_load_bytes, vi_store_bytes, vu_load_halves bytes
 * byte_field(word, from, to, count): `count` bits of each byte moved from one position to another byte_lookup(table of
 * 16, indices) products dot_start(codes, group, quad) and dot_add(part, codes, group, quad): each lane's 4 codes times
 * activations 4 * quad onwards of the group, summed into a partial sum multiplier(word, byte) and fold_scaled(total,
 * part, multiplier): total + part * that signed byte fold(total, part) byte_pair(word, pair) and dot_pair(total, pair,
 * sums): total + two signed bytes times two 16-bit sums traits   SIGNED_CODES if the products take signed weights,
 * INTEGER_ROWS in a tile, FLOAT_SUMS that fit in registers
 */
#ifndef OWN_MATMULS /* a file that defines matmul_float() and matmul_quantized() needs no products or traits */
#include "kernel/simd/matmul_float.h"
#include "kernel/simd/matmul_quantized.h"
#endif
#ifndef EACH_FORMAT
#include "kernel/simd/quantize.h"
#endif
#include "kernel/simd/recurrent.h"
#include "kernel/simd/rowwise.h"

#include "kernel/table.h"
