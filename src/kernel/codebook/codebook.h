/* The IQ1, IQ2 and IQ3 types, whose blocks hold indices into a fixed list of runs of weights.
 *
 * No matmul reads those. It first expands a panel's block to a 4-bit code for each weight, in the first-level cache,
 * and reads that as it would IQ4_XS. So the types share their tiles with the others, and stay small in memory. */
#ifndef TK_CODEBOOK_H
#define TK_CODEBOOK_H

#include "kernel/layout.h"

/* A run is 8 weights. Its codes are a word with weight j in the low nibble of byte j, and weight 4 + j in the high one.
 * A code is an index into tk_levels_of(): three bits from the codebook, and above them the sign. */
enum { TK_RUN = 8, TK_SLAB_RUNS = TK_SLAB / TK_RUN };
#define TK_SIGN_BITS 0x88888888U

typedef struct {
    _Alignas(64) uint32_t codes[TK_SLAB_RUNS][TK_PANEL_COLUMNS];
    uint32_t sub_scales[4][TK_PANEL_COLUMNS]; /* four bytes in each */
    uint16_t scales[TK_PANEL_COLUMNS];        /* F16, and still to be multiplied by tk_codebook_unit() */
} tk_expanded;

TK_INLINE float tk_codebook_unit(tk_type type)
{
    return type == TK_IQ3_S ? 1 : type == TK_IQ3_XXS ? 0.25F : 0.125F;
}

typedef struct {
    const uint32_t *entries; /* the codes of a run without their signs, or in IQ3 of its first four weights */
    int size;
} tk_codebook;

tk_codebook tk_codebook_of(tk_type type);

/* These expand one block of a panel. The first is plain C. The second uses AVX-512 if the CPU also has VBMI. */
void tk_expand(tk_type type, const uint8_t *packed, tk_expanded *out);
void tk_expand_wide(tk_type type, const uint8_t *packed, tk_expanded *out);

/* For block.c: one block as the file has it. */
void tk_codebook_decode(tk_type type, const uint8_t *file_block, int8_t values[TK_SLAB], int8_t *sub_scales);

/* IQ1_M keeps its F16 scale in the top nibbles of the four halves from this byte on. */
enum { TK_IQ1_M_SCALE_AT = 48 };

TK_INLINE uint16_t tk_iq1_m_scale(uint32_t first_word, uint32_t second_word)
{
    const uint32_t nibbles = (first_word >> 12 & 0x000f000f) | (second_word >> 4 & 0x0f000f00);
    return (uint16_t)(nibbles | nibbles >> 12);
}

#endif
