/* The NEON tables' attend_in_halves. */
#ifndef TK_NEON_HALF_ATTENTION_H
#define TK_NEON_HALF_ATTENTION_H

#include "kernel/kernels.h"

void tk_attend_in_halves_neon(const tk_half_page *job);

#endif
