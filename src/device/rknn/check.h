/* Checks a job's results against the CPU. The sums are integers, so any difference is a fault. */
#ifndef TK_RKNN_CHECK_H
#define TK_RKNN_CHECK_H

#include <stddef.h>

#include "base/error.h"
#include "base/random.h"
#include "device/rknn/abi.h"

/* In the native layouts, of one segment. */
typedef struct {
    tk_rknn_shape shape;
    const int8_t *a, *b;
    const int32_t *c;
} tk_rknn_operands;

/* Covers every result, at about the cost of one row of the product. The message names a wrong one. */
tk_status tk_rknn_check_all(const tk_rknn_operands *operands, tk_random *random, tk_error *err);

/* A few results, at next to no cost. */
tk_status tk_rknn_check_some(const tk_rknn_operands *operands, tk_random *random, tk_error *err);

/* Random codes, so that a check has something to find. `size_bytes` is a multiple of 8. */
void tk_rknn_fill_randomly(void *codes, size_t size_bytes, tk_random *random);

#endif
