/* How weights and activations lie in memory for the matmul kernels. Neither depends on the instruction set.
 *
 * Weights: a panel is 16 outputs ("columns") over all of K. It is the file's own blocks, transposed: for each block,
 * every 16-bit field (or MXFP4's exponent byte) of the 16 columns side by side, then every 32-bit word side by side. So
 * a panel is exactly as large as its rows in the file, one vector lane owns one column, and a lane's word holds the
 * codes of 4 inputs, which is what the dot-product instructions take. Q5_0 and Q5_1 also have their fifth bits
 * reordered (block.c). */
#ifndef TK_LAYOUT_H
#define TK_LAYOUT_H

#include <stdint.h>

#include "file/tensor/tensor_type.h"

#define TK_INLINE static inline __attribute__((always_inline))

enum {
    TK_PANEL_COLUMNS = 16,
    TK_COLUMN_STEP = 32, /* a packed matrix is padded with zeros to a multiple of this many columns */
    TK_GROUP = 32,       /* inputs that share a float scale in the 32-input types */
    TK_SLAB = 256,       /* inputs in one record of quantised activations */
    TK_SLAB_GROUPS = TK_SLAB / TK_GROUP,
};

/* How a matmul wants its activations. Each kernel table names a format for each type of weights.
 *
 * In the paired forms, inputs 2i and 2i + 1 also sum to at most 128 in magnitude. That costs a fraction of a bit, and
 * lets x86's byte multiply take 8-bit weights without saturating, in three instructions where moving signs takes four.
 * With 7-bit weights, it lets two products share a 16-bit sum.
 *
 * The formats from TK_INPUT_SHIFTED on are those of the VNNI tables. There, scaling competes with the products for the
 * multipliers, so these formats need less of it. */
typedef enum {
    TK_INPUT_FLOAT,
    TK_INPUT_PER_GROUP,
    TK_INPUT_PER_GROUP_PAIRED,
    TK_INPUT_PER_SLAB,
    TK_INPUT_PER_SLAB_PAIRED,
    TK_INPUT_SHIFTED, /* a scale for each slab, which each group divides by a power of two */
    TK_INPUT_BOUNDED, /* as TK_INPUT_PER_SLAB, and the magnitudes of each 16 codes sum to at most TK_BOUNDED_SUM */
    TK_INPUT_TIGHT,   /* the same, with TK_TIGHT_SUM */
    TK_INPUT_WIDE,    /* 16-bit codes, whose magnitudes in a record sum to at most TK_WIDE_SUM */
    /* SHIFTED, BOUNDED and WIDE for Winograd's products (avx512/winograd.h). The codes that take part leave room for a
     * weight to be added, and the record has their `terms`. */
    TK_INPUT_ROOMY_SHIFTED,
    TK_INPUT_ROOMY_BOUNDED,
    TK_INPUT_ROOMY_WIDE,
    TK_INPUT_FORMAT_COUNT,
} tk_input_format;

enum {
    TK_BOUNDED_SUM = 1023,       /* times a weight of up to 32, it fits 16 bits */
    TK_TIGHT_SUM = 762,          /* the same for IQ2's weights, of up to 43 */
    TK_WIDE_SLAB = 128,          /* inputs in one record of TK_INPUT_WIDE */
    TK_WIDE_WEIGHT_BITS = 13,    /* float weights become integers of up to 2 to this power */
    TK_WIDE_SUM = (1 << 18) - 1, /* times such a weight, it fits 32 bits */
    TK_ROOMY_BYTE = 120,         /* plus a 4-bit weight, it takes 256 values */
    TK_ROOMY_WORD = INT16_MAX - (1 << TK_WIDE_WEIGHT_BITS),
};

/* One token's activations over one slab. A matrix of them is slab-major: all tokens' first slab, then their second.
 * The last slab may have fewer groups. The sums take the weights' offsets out of the inner loops. */
typedef struct {
    union {
        _Alignas(64) int8_t codes[TK_SLAB]; /* within +-127 */
        int16_t wide_codes[TK_WIDE_SLAB];   /* their scale is slab.scale; zeros fill the last pair */
    };
    union {
        struct {
            float scales[TK_SLAB_GROUPS];
            int32_t negated_sums[TK_SLAB_GROUPS];
        } group;
        struct {
            union {
                int16_t sums_of_16[16];
                int32_t terms[TK_SLAB_GROUPS]; /* roomy; Q4_K needs no sums of 16, and TK_INPUT_ROOMY_WIDE one term */
            };
            int16_t sums_of_32[8];
            float scale;
        } slab;
        struct {
            /* The bits of the float (1.5 * 2^23 - 128 * the group's sum) * the group's power of two. An integer that is
             * added to these bits is thereby converted, and multiplied by that power. */
            uint32_t starts[TK_SLAB_GROUPS];
            float scale;
            /* Roomy: the low bytes of the float to subtract from each group's sum. Its top byte is the start's. The
             * spare entry lets each be read as a word. */
            uint8_t terms[TK_SLAB_GROUPS + 1][3];
        } shifted;
    };
} tk_record;

/* A weight is scale * sub_scale * (code - zero), plus or minus a minimum in some types. */
typedef struct {
    int halves_at, n_halves; /* the block's 16-bit fields; the rest of it is words */
    int words_at;
    int largest_code; /* 255 where the codes are whole signed bytes */
    int zero;
    int sub_block; /* inputs that share an integer scale; 0 in types without those */
    bool has_minimum;
} tk_block_layout;

TK_INLINE tk_block_layout tk_layout_of(tk_type type)
{
    static const tk_block_layout layouts[TK_TYPE_COUNT] = {
        [TK_F32] = {0, 0, 0, 0, 0, 0, false},         [TK_F16] = {0, 1, 0, 0, 0, 0, false},
        [TK_BF16] = {0, 1, 0, 0, 0, 0, false},        [TK_Q4_0] = {0, 1, 2, 15, 8, 0, false},
        [TK_Q4_1] = {0, 2, 4, 15, 0, 0, true},        [TK_Q5_0] = {0, 1, 2, 31, 16, 0, false},
        [TK_Q5_1] = {0, 2, 4, 31, 0, 0, true},        [TK_Q8_0] = {0, 1, 2, 255, 0, 0, false},
        [TK_Q2_K] = {80, 2, 0, 3, 0, 16, true},       [TK_Q3_K] = {108, 1, 0, 7, 4, 16, false},
        [TK_Q4_K] = {0, 2, 4, 15, 0, 32, true},       [TK_Q5_K] = {0, 2, 4, 31, 0, 32, true},
        [TK_Q6_K] = {208, 1, 0, 63, 32, 16, false},   [TK_IQ4_NL] = {0, 1, 2, 255, 0, 0, false},
        [TK_IQ4_XS] = {0, 2, 4, 255, 0, 32, false},   [TK_AWQ32] = {0, 2, 4, 15, 0, 0, true},
        [TK_AWQ128] = {0, 2, 4, 15, 0, 0, true},      [TK_MXFP4] = {0, 0, 1, 31, 16, 0, false},
        [TK_IQ3_S] = {0, 1, 2, 31, 16, 32, false},    [TK_IQ3_XXS] = {0, 1, 2, 127, 64, 32, false},
        [TK_IQ2_S] = {0, 1, 2, 127, 64, 16, false},   [TK_IQ2_XS] = {0, 1, 2, 127, 64, 16, false},
        [TK_IQ2_XXS] = {0, 1, 2, 127, 64, 32, false}, [TK_IQ1_M] = {0, 0, 0, 31, 16, 16, false},
        [TK_IQ1_S] = {0, 1, 2, 31, 16, 32, false},
    };
    return layouts[type];
}

/* The formats of every table but the VNNI ones. */
TK_INLINE tk_input_format tk_input_format_of(tk_type type)
{
    const tk_block_layout layout = tk_layout_of(type);
    if (tk_type_is_float(type)) return TK_INPUT_FLOAT;
    if (layout.largest_code >= 127) return layout.sub_block ? TK_INPUT_PER_SLAB_PAIRED : TK_INPUT_PER_GROUP_PAIRED;
    return layout.sub_block ? TK_INPUT_PER_SLAB : TK_INPUT_PER_GROUP;
}

TK_INLINE tk_input_format tk_input_without_room(tk_input_format format)
{
    switch (format) {
    case TK_INPUT_ROOMY_SHIFTED: return TK_INPUT_SHIFTED;
    case TK_INPUT_ROOMY_BOUNDED: return TK_INPUT_BOUNDED;
    case TK_INPUT_ROOMY_WIDE: return TK_INPUT_WIDE;
    default: return format;
    }
}

TK_INLINE int tk_record_inputs(tk_input_format format)
{
    return tk_input_without_room(format) == TK_INPUT_WIDE ? TK_WIDE_SLAB : TK_SLAB;
}

/* How many records hold one token's k inputs. */
TK_INLINE size_t tk_record_count(tk_input_format format, int k)
{
    return format == TK_INPUT_FLOAT ? 0 : (size_t)((k + tk_record_inputs(format) - 1) / tk_record_inputs(format));
}

TK_INLINE bool tk_input_is_per_slab(tk_input_format format)
{
    return format == TK_INPUT_PER_SLAB || format == TK_INPUT_PER_SLAB_PAIRED;
}

/* The most that the magnitudes of 16 codes sum to, or 0 in a format without that bound. */
TK_INLINE int tk_input_bound(tk_input_format format)
{
    return tk_input_without_room(format) == TK_INPUT_BOUNDED ? TK_BOUNDED_SUM
           : format == TK_INPUT_TIGHT                        ? TK_TIGHT_SUM
                                                             : 0;
}

TK_INLINE bool tk_input_is_paired(tk_input_format format)
{
    return format == TK_INPUT_PER_GROUP_PAIRED || format == TK_INPUT_PER_SLAB_PAIRED;
}

/* What activations are multiplied by to become codes, given their largest magnitude. Zero where that would overflow. */
TK_INLINE float tk_input_gain(float largest)
{
    return largest > 1e-30F ? 127.0F / largest : 0.0F;
}

TK_INLINE size_t tk_panel_bytes(tk_type type, int k)
{
    return TK_PANEL_COLUMNS * tk_type_row_bytes(type, (size_t)k);
}

/* The bytes of a block that are not in words. */
TK_INLINE int tk_head_bytes(tk_type type)
{
    return type == TK_MXFP4 ? 1 : 2 * tk_layout_of(type).n_halves;
}

/* Where a column's half or word lies in a packed block, given its offset in the file's block. */
TK_INLINE int tk_packed_half(tk_type type, int offset, int column)
{
    return (offset - tk_layout_of(type).halves_at) * TK_PANEL_COLUMNS + column * 2;
}

TK_INLINE int tk_packed_word(tk_type type, int offset, int column)
{
    return (tk_head_bytes(type) + offset - tk_layout_of(type).words_at) * TK_PANEL_COLUMNS + column * 4;
}

#define TK_IQ4_VALUES -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
#define TK_MXFP4_VALUES 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
/* For the codes of codebook/codebook.h. IQ1's are eighths, and its "sign" moves all of them down. IQ1 and IQ2 ignore a
 * code's third bit. */
#define TK_IQ3_S_VALUES 1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15
#define TK_IQ3_XXS_VALUES 4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62
#define TK_IQ2_VALUES 8, 25, 43, 0, 8, 25, 43, 0, -8, -25, -43, 0, -8, -25, -43, 0
#define TK_IQ1_VALUES -7, 1, 9, 0, -7, 1, 9, 0, -9, -1, 7, 0, -9, -1, 7, 0

/* In a type whose 4-bit codes are not evenly spaced, the 16 values that they stand for. Otherwise NULL. The layout's
 * `largest_code` and `zero` then describe those values. */
TK_INLINE const int8_t *tk_levels_of(tk_type type)
{
    static const int8_t iq4[16] = {TK_IQ4_VALUES}, mxfp4[16] = {TK_MXFP4_VALUES}, iq3_s[16] = {TK_IQ3_S_VALUES},
                        iq3_xxs[16] = {TK_IQ3_XXS_VALUES}, iq2[16] = {TK_IQ2_VALUES}, iq1[16] = {TK_IQ1_VALUES};
    switch (type) {
    case TK_IQ4_NL:
    case TK_IQ4_XS: return iq4;
    case TK_MXFP4: return mxfp4;
    case TK_IQ3_S: return iq3_s;
    case TK_IQ3_XXS: return iq3_xxs;
    case TK_IQ2_S:
    case TK_IQ2_XS:
    case TK_IQ2_XXS: return iq2;
    case TK_IQ1_M:
    case TK_IQ1_S: return iq1;
    default: return NULL;
    }
}

#endif
