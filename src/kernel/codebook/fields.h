/* Where the fields of each codebook type lie. Every decoder is written once against this table. */
#ifndef TK_CODEBOOK_FIELDS_H
#define TK_CODEBOOK_FIELDS_H

#include <string.h>

#include "kernel/codebook/codebook.h"

#define TK_UNROLL _Pragma("GCC unroll 16")

/* Equal fields of a block, in bits. They come in fours, and none crosses a word of the panel. */
typedef struct {
    int first, step, step_of_four, width;
} tk_fields;

typedef struct {
    int entries_in_run;
    tk_fields low, high; /* of each index */
    tk_fields signs;     /* of each run. Seven imply an eighth that makes their count even. IQ1 has one for all */
    tk_fields scales;    /* s, of each sub-block's 2s + 1 */
} tk_codebook_fields;

TK_INLINE tk_codebook_fields tk_fields_of(tk_type type)
{
    static const tk_codebook_fields fields[TK_TYPE_COUNT] = {
        [TK_IQ1_S] = {1, {16, 8, 32, 8}, {272, 3, 16, 3}, {287, 0, 16, 1}, {284, 16, 64, 3}},
        [TK_IQ1_M] = {1, {0, 8, 32, 8}, {256, 4, 16, 3}, {259, 4, 16, 1}, {384, 3, 16, 3}},
        [TK_IQ2_XXS] = {1, {16, 8, 64, 8}, {0}, {48, 7, 64, 7}, {76, 64, 256, 4}},
        [TK_IQ2_XS] = {1, {16, 16, 64, 8}, {24, 16, 64, 1}, {25, 16, 64, 7}, {528, 4, 16, 4}},
        [TK_IQ2_S] = {1, {16, 8, 32, 8}, {528, 2, 8, 2}, {272, 8, 32, 8}, {592, 4, 16, 4}},
        [TK_IQ3_XXS] = {2, {16, 8, 32, 8}, {0}, {528, 7, 32, 7}, {556, 32, 128, 4}},
        [TK_IQ3_S] = {2, {16, 8, 32, 8}, {528, 1, 4, 1}, {592, 8, 32, 8}, {848, 4, 16, 4}},
    };
    return fields[type];
}

TK_INLINE int tk_field_bit(tk_fields fields, int index)
{
    return fields.first + index / 4 * fields.step_of_four + index % 4 * fields.step;
}

/* A field of a panel's block: the offset of the first column's word, and the lowest bit in that. */
typedef struct {
    int word_at, bit;
} tk_field_place;

TK_INLINE tk_field_place tk_place_of(tk_type type, tk_fields fields, int index)
{
    const int words_at = tk_layout_of(type).words_at, bit = tk_field_bit(fields, index) - 8 * words_at;
    return (tk_field_place){tk_packed_word(type, words_at + bit / 32 * 4, 0), bit % 32};
}

TK_INLINE uint32_t tk_column_word(const uint8_t *packed, int word_at, int column)
{
    uint32_t word;
    memcpy(&word, packed + word_at + column * sizeof word, sizeof word);
    return word;
}

TK_INLINE uint32_t tk_column_field(tk_type type, const uint8_t *packed, tk_fields fields, int index, int column)
{
    const tk_field_place place = tk_place_of(type, fields, index);
    return tk_column_word(packed, place.word_at, column) >> place.bit & ((1U << fields.width) - 1);
}

/* The compiler makes vectors of the columns. */
TK_INLINE void tk_expand_scales(tk_type type, const uint8_t *restrict packed, tk_expanded *restrict out)
{
    const int n_fours = TK_SLAB / tk_layout_of(type).sub_block / 4;
    TK_UNROLL
    for (int four = 0; four < n_fours; four++)
        for (int column = 0; column < TK_PANEL_COLUMNS; column++) {
            uint32_t bytes = 0x01010101;
            TK_UNROLL
            for (int i = 0; i < 4; i++)
                bytes |= tk_column_field(type, packed, tk_fields_of(type).scales, 4 * four + i, column) << (8 * i + 1);
            out->sub_scales[four][column] = bytes;
        }
    if (type != TK_IQ1_M) memcpy(out->scales, packed, sizeof out->scales);
    for (int column = 0; type == TK_IQ1_M && column < TK_PANEL_COLUMNS; column++)
        out->scales[column] =
            tk_iq1_m_scale(tk_column_word(packed, tk_packed_word(type, TK_IQ1_M_SCALE_AT, 0), column),
                           tk_column_word(packed, tk_packed_word(type, TK_IQ1_M_SCALE_AT + 4, 0), column));
}

/* Calls an inline function with the type as a constant. */
#define TK_EXPAND_CASE(NAME, name, inputs, bytes) \
    case TK_##NAME: expand(TK_##NAME, packed, out); break;

void tk_expand_vbmi(tk_type type, const uint8_t *packed, tk_expanded *out);

#endif
