/* Float weights to smaller types. */
#ifndef TK_WEIGHTS_QUANTIZE_H
#define TK_WEIGHTS_QUANTIZE_H

#include <stdint.h>

#include "file/tensor/tensor_type.h"

/* `type` is TK_F16; or TK_Q8_0 or TK_Q4_0, for which k is a multiple of 32. */
void tk_quantize_row(tk_type type, const float *in, int k, uint8_t *row);

#endif
