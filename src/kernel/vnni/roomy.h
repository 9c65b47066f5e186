/* What the roomy formats and Winograd's tiles (avx512/winograd.h) agree on. */
#ifndef TK_VNNI_ROOMY_H
#define TK_VNNI_ROOMY_H

#include "kernel/vnni/slab.h"

/* A file defines WINOGRAD to get those formats and tiles in place of the plain ones. */
#ifdef WINOGRAD
enum { IS_ROOMY = true };
#else
enum { IS_ROOMY = false };
#endif

/* The first words of a step go in this many couples, and the rest are multiplied as usual. On Zen 5 that fills the
 * pipes that multiply and those that add about equally. */
TK_INLINE int couples_in_step(tk_input_format format)
{
    return format == TK_INPUT_WIDE ? 3 : 2;
}

/* With these and a weight, a byte of a couple's first word is unsigned, and one of its second is signed. */
enum { FIRST_OFFSET = TK_ROOMY_BYTE, SECOND_OFFSET = -8 };

TK_INLINE vi add_codes(tk_input_format format, vi a, vi b)
{
    typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
    return format == TK_INPUT_WIDE ? (vi)((vw)a + (vw)b) : (vi)((bytes)a + (bytes)b);
}

TK_INLINE vi with_offset(tk_input_format format, vi codes, int offset)
{
    return format == TK_INPUT_WIDE ? codes : add_codes(format, codes, (vi)((vb){0} + (int8_t)offset));
}

TK_INLINE vi dot_codes(tk_input_format format, vi total, vi first, vi second)
{
    return format == TK_INPUT_WIDE ? dot_words(total, first, second) : dot_bytes(total, (vu)first, second);
}

/* Adds the terms of a vector of a row's codes, each in the lane of its couple's first word. */
TK_INLINE vi add_row_terms(tk_input_format format, vi terms, const void *codes)
{
    const vi words = (vi)vu_load(codes), place = vi_lane_numbers() % STEP_WORDS;
    const vi is_first = (place % 2 == 0) & (place < 2 * couples_in_step(format));
    return dot_codes(format, terms, with_offset(format, words, FIRST_OFFSET) & is_first,
                     with_offset(format, (vi)vf_swap_pairs((vf)words), SECOND_OFFSET));
}

#endif
