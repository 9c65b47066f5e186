#include "kernel/block.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/util.h"
#include "kernel/codebook/codebook.h"

enum { MXFP4_BIAS = 128 }; /* one more than the format's, since TK_MXFP4_VALUES are doubled */

static int bits(uint32_t value, int first, int count)
{
    return (int)(value >> first & ((1U << count) - 1));
}

static uint16_t load_u16(const uint8_t *at)
{
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static uint32_t load_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

/* The 32-input types keep inputs j and j + 16 of a group in its byte j. */
static int nibble(const uint8_t *codes, int i)
{
    return bits(codes[i / 32 * 16 + i % 16], i / 16 % 2 * 4, 4);
}

TK_INLINE int value_of(tk_type type, const uint8_t *b, int i)
{
    const int g = i / 32, l = i % 32;
    switch (type) {
    case TK_Q4_0: return nibble(b + 2, i) - 8;
    case TK_Q5_0: return nibble(b + 6, i) + 16 * bits(load_u32(b + 2), i, 1) - 16;
    case TK_Q5_1: return nibble(b + 8, i) + 16 * bits(load_u32(b + 4), i, 1);
    case TK_Q8_0: return (b[2 + i] ^ 128) - 128;
    case TK_Q2_K: return bits(b[16 + g / 4 * 32 + l], g % 4 * 2, 2);
    case TK_Q3_K: return bits(b[32 + g / 4 * 32 + l], g % 4 * 2, 2) + 4 * bits(b[l], g, 1) - 4;
    case TK_Q4_K: return bits(b[16 + g / 2 * 32 + l], g % 2 * 4, 4);
    case TK_Q5_K: return bits(b[48 + g / 2 * 32 + l], g % 2 * 4, 4) + 16 * bits(b[16 + l], g, 1);
    case TK_Q6_K:
        return bits(b[g / 4 * 64 + i % 64], g / 2 % 2 * 4, 4) + 16 * bits(b[128 + g / 4 * 32 + l], g % 4 * 2, 2) - 32;
    case TK_IQ4_NL: return tk_levels_of(type)[nibble(b + 2, i)];
    case TK_IQ4_XS: return tk_levels_of(type)[nibble(b + 8, i)];
    case TK_MXFP4: return tk_levels_of(type)[nibble(b + 1, i)];
    default: return nibble(b + 4, i); /* Q4_1 and AWQ */
    }
}

static int sub_scale_of(tk_type type, const uint8_t *b, int s)
{
    switch (type) {
    case TK_Q2_K: return bits(b[s], 0, 4);
    case TK_Q3_K: return bits(b[96 + s % 8], s / 8 * 4, 4) + 16 * bits(b[104 + s % 4], s / 4 * 2, 2) - 32;
    case TK_Q6_K: return (b[192 + s] ^ 128) - 128;
    case TK_IQ4_XS: return bits(b[4 + s / 2], s % 2 * 4, 4) + 16 * bits(load_u16(b + 2), 2 * s, 2) - 32;
    default: return s < 4 ? bits(b[4 + s], 0, 6) : bits(b[8 + s], 0, 4) + 16 * bits(b[s], 6, 2); /* Q4_K, Q5_K */
    }
}

static int sub_minimum_of(tk_type type, const uint8_t *b, int s)
{
    if (type == TK_Q2_K) return bits(b[s], 4, 4);
    return s < 4 ? bits(b[8 + s], 0, 6) : bits(b[8 + s], 4, 4) + 16 * bits(b[4 + s], 6, 2);
}

static float scale_of(tk_type type, const uint8_t *b)
{
    if (type == TK_MXFP4) return ldexpf(1, b[0] - MXFP4_BIAS);
    const uint16_t half = type == TK_IQ1_M
                              ? tk_iq1_m_scale(load_u32(b + TK_IQ1_M_SCALE_AT), load_u32(b + TK_IQ1_M_SCALE_AT + 4))
                              : load_u16(b + tk_layout_of(type).halves_at);
    return tk_f16_to_float(half) * (tk_type_has_codebook(type) ? tk_codebook_unit(type) : 1);
}

void tk_block_set_scale(tk_type type, uint8_t *file_block, float scale)
{
    const uint16_t half = tk_f16_from_float(scale);
    if (type == TK_MXFP4)
        file_block[0] = scale == 0 ? 0 : (uint8_t)TK_MAX(ilogbf(scale) + MXFP4_BIAS, 0);
    else if (type == TK_IQ1_M)
        for (int i = 0, at = TK_IQ1_M_SCALE_AT + 1; i < 4; i++, at += 2)
            file_block[at] = (uint8_t)(bits(file_block[at], 0, 4) | bits(half, 4 * i, 4) << 4);
    else
        memcpy(file_block + tk_layout_of(type).halves_at, &half, sizeof half);
}

void tk_block_decode(tk_type type, const uint8_t *file_block, tk_block *out)
{
    const tk_block_layout layout = tk_layout_of(type);
    out->scale = scale_of(type, file_block);
    out->minimum = layout.has_minimum ? tk_f16_to_float(load_u16(file_block + layout.halves_at + 2)) : 0;
    if (type == TK_AWQ32 || type == TK_AWQ128) out->minimum *= -out->scale;

    if (tk_type_has_codebook(type)) {
        tk_codebook_decode(type, file_block, out->values, out->sub_scales);
        memset(out->sub_minimums, 0, sizeof out->sub_minimums);
        return;
    }
    for (int i = 0; i < tk_type_describe(type).block_inputs; i++)
        out->values[i] = (int8_t)value_of(type, file_block, i);
    for (int s = 0; layout.sub_block && s < TK_SLAB / layout.sub_block; s++) {
        out->sub_scales[s] = (int8_t)sub_scale_of(type, file_block, s);
        out->sub_minimums[s] = (int8_t)(layout.has_minimum ? sub_minimum_of(type, file_block, s) : 0);
    }
}

static void block_to_float(tk_type type, const uint8_t *file_block, float *out)
{
    const int sub_block = tk_layout_of(type).sub_block;
    tk_block block;
    tk_block_decode(type, file_block, &block);
    for (int i = 0; i < tk_type_describe(type).block_inputs; i++) {
        const float value = block.values[i];
        const int s = sub_block ? i / sub_block : 0;
        out[i] = sub_block
                     ? block.scale * (float)block.sub_scales[s] * value - block.minimum * (float)block.sub_minimums[s]
                     : block.scale * value + block.minimum;
    }
}

void tk_row_to_float(tk_type type, const uint8_t *row, int k, float *out)
{
    const tk_type_info info = tk_type_describe(type);
    if (type == TK_F32)
        memcpy(out, row, (size_t)k * sizeof *out);
    else if (type == TK_F16)
        for (int i = 0; i < k; i++) out[i] = tk_f16_to_float(load_u16(row + 2 * i));
    else if (type == TK_BF16)
        for (int i = 0; i < k; i++) out[i] = tk_bf16_to_float(load_u16(row + 2 * i));
    else
        for (int i = 0; i < k; i += info.block_inputs, row += info.block_bytes) block_to_float(type, row, out + i);
}

static uint32_t swap_bits(uint32_t x, uint32_t mask, int distance)
{
    const uint32_t differing = (x ^ x >> distance) & mask;
    return x ^ differing ^ differing << distance;
}

/* Q5_0 and Q5_1 keep input i's fifth bit at bit i. A panel has it in byte i % 4, at bit i / 4, beside the low bits'
 * byte. That rotates the five bits of each bit's index, which is four swaps of two of them. */
static uint32_t reorder_fifth_bits(uint32_t x, bool into_panel)
{
    static const struct {
        uint32_t mask;
        int distance;
    } swaps[] = {{0x0a0a0a0a, 3}, {0x00cc00cc, 6}, {0x0000f0f0, 12}, {0x0000ff00, 8}};
    for (int i = 0; i < 4; i++)
        x = swap_bits(x, swaps[into_panel ? i : 3 - i].mask, swaps[into_panel ? i : 3 - i].distance);
    return x;
}

TK_INLINE void move(uint8_t *in_row, uint8_t *in_panel, size_t size_bytes, bool into_panel)
{
    memcpy(into_panel ? in_panel : in_row, into_panel ? in_row : in_panel, size_bytes);
}

/* Moves blocks [first, end) of one column, in either direction. */
TK_INLINE void move_blocks(tk_type type, uint8_t *row, uint8_t *panel, int column, int first, int end, bool into_panel)
{
    const tk_block_layout layout = tk_layout_of(type);
    const int block_bytes = tk_type_describe(type).block_bytes;
    for (int b = first; b < end; b++) {
        uint8_t *block = row + (size_t)b * block_bytes, *packed = panel + (size_t)b * block_bytes * TK_PANEL_COLUMNS;
        if (type == TK_MXFP4) move(block, packed + column, 1, into_panel);
        for (int at = layout.halves_at; at < layout.halves_at + 2 * layout.n_halves; at += 2)
            move(block + at, packed + tk_packed_half(type, at, column), 2, into_panel);
#pragma GCC unroll 64
        for (int at = layout.words_at; at < layout.words_at + block_bytes - tk_head_bytes(type); at += 4)
            move(block + at, packed + tk_packed_word(type, at, column), 4, into_panel);
        if (type == TK_Q5_0 || type == TK_Q5_1) {
            uint8_t *moved =
                into_panel ? packed + tk_packed_word(type, layout.words_at, column) : block + layout.words_at;
            const uint32_t reordered = reorder_fifth_bits(load_u32(moved), into_panel);
            memcpy(moved, &reordered, sizeof reordered);
        }
    }
}

typedef uint32_t four_words __attribute__((vector_size(16), aligned(1), may_alias));

typedef uint64_t two_halves __attribute__((vector_size(16)));
#define LOW_HALVES(a, b)                           \
    (four_words)(two_halves)                       \
    {                                              \
        ((two_halves)(a))[0], ((two_halves)(b))[0] \
    }
#define HIGH_HALVES(a, b)                          \
    (four_words)(two_halves)                       \
    {                                              \
        ((two_halves)(a))[1], ((two_halves)(b))[1] \
    }

/* Four words of four rows become four words of four columns. */
TK_INLINE void transpose(const uint8_t *from, size_t row_bytes, uint8_t *to)
{
    const four_words a = *(const four_words *)from, b = *(const four_words *)(from + row_bytes),
                     c = *(const four_words *)(from + 2 * row_bytes), d = *(const four_words *)(from + 3 * row_bytes);
    const four_words ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};
    const four_words cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};
    four_words *out = (four_words *)to;
    const int stride = TK_PANEL_COLUMNS / 4;
    out[0] = LOW_HALVES(ab_low, cd_low);
    out[stride] = HIGH_HALVES(ab_low, cd_low);
    out[2 * stride] = LOW_HALVES(ab_high, cd_high);
    out[3 * stride] = HIGH_HALVES(ab_high, cd_high);
}

/* The same as move_blocks() for each column of a full panel, in a quarter of the stores. */
TK_INLINE void pack_by_fours(tk_type type, const uint8_t *rows, int k, uint8_t *panel)
{
    const tk_block_layout layout = tk_layout_of(type);
    const int block_bytes = tk_type_describe(type).block_bytes;
    const int words_end = layout.words_at + block_bytes - tk_head_bytes(type);
    const size_t row_bytes = tk_type_row_bytes(type, (size_t)k);
    for (const uint8_t *block = rows; block < rows + row_bytes;
         block += block_bytes, panel += block_bytes * TK_PANEL_COLUMNS) {
        for (int column = 0; type == TK_MXFP4 && column < TK_PANEL_COLUMNS; column++)
            panel[column] = block[column * row_bytes];
        for (int at = layout.halves_at; at < layout.halves_at + 2 * layout.n_halves; at += 2)
#pragma GCC unroll 16
            for (int column = 0; column < TK_PANEL_COLUMNS; column++)
                memcpy(panel + tk_packed_half(type, at, column), block + column * row_bytes + at, 2);
        for (int next = layout.words_at; next < words_end; next += 16) {
            const int at = TK_MIN(next, words_end - 16); /* the last four may repeat some */
#pragma GCC unroll 4
            for (int column = 0; column < TK_PANEL_COLUMNS; column += 4)
                transpose(block + column * row_bytes + at, row_bytes, panel + tk_packed_word(type, at, column));
        }
    }
}

typedef uint16_t eight_halves __attribute__((vector_size(16), aligned(1), may_alias));

/* Eight inputs of eight rows become eight columns of eight inputs. Three rounds of interleaving do that. */
TK_INLINE void transpose_halves(const uint8_t *from, size_t row_bytes, uint8_t *to)
{
    eight_halves rounds[4][8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) rounds[0][i] = *(const eight_halves *)(from + i * row_bytes);
#pragma GCC unroll 12
    for (int step = 0; step < 12; step++) {
        const int round = step / 4, i = step % 4;
        const eight_halves a = rounds[round][i], b = rounds[round][i + 4];
        rounds[round + 1][2 * i] = (eight_halves){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
        rounds[round + 1][2 * i + 1] = (eight_halves){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) *(eight_halves *)(to + i * TK_PANEL_COLUMNS * 2) = rounds[3][i];
}

/* A full panel of F16 or BF16, with at least eight inputs. */
static void pack_by_eights(const uint8_t *rows, int k, uint8_t *panel)
{
    const size_t row_bytes = (size_t)k * 2;
    for (size_t next = 0; next < row_bytes; next += sizeof(eight_halves)) {
        const size_t at = TK_MIN(next, row_bytes - sizeof(eight_halves)); /* the last eight may repeat some */
        for (int column = 0; column < TK_PANEL_COLUMNS; column += 8)
            transpose_halves(rows + column * row_bytes + at, row_bytes, panel + at * TK_PANEL_COLUMNS + column * 2);
    }
}

TK_INLINE void pack(tk_type type, const uint8_t *rows, int n_rows, int k, uint8_t *panel)
{
    if (n_rows == TK_PANEL_COLUMNS && !tk_type_is_float(type) && type != TK_Q5_0 && type != TK_Q5_1) {
        pack_by_fours(type, rows, k, panel);
        return;
    }
    if (n_rows == TK_PANEL_COLUMNS && (type == TK_F16 || type == TK_BF16) && k >= 8) {
        pack_by_eights(rows, k, panel);
        return;
    }
    /* A few cache lines of each row at a time, so that the lines being written stay in the first-level cache. */
    const tk_type_info info = tk_type_describe(type);
    const int n_blocks = k / info.block_inputs, step = 256 / info.block_bytes;
    for (int first = 0; first < n_blocks; first += step)
        for (int column = 0; column < n_rows; column++)
            move_blocks(type, (uint8_t *)rows + column * tk_type_row_bytes(type, (size_t)k), panel, column, first,
                        TK_MIN(first + step, n_blocks), true);
}

void tk_panel_pack(tk_type type, const uint8_t *rows, int n_rows, int k, uint8_t *panel)
{
    if (n_rows < TK_PANEL_COLUMNS) memset(panel, 0, tk_panel_bytes(type, k));
    switch (type) {
#define X(NAME, name, inputs, bytes) \
    case TK_##NAME: pack(TK_##NAME, rows, n_rows, k, panel); break;
        TK_EACH_TYPE(X)
#undef X
    default: break;
    }
}

void tk_panel_row(tk_type type, const uint8_t *panel, int column, int k, uint8_t *row)
{
    move_blocks(type, row, (uint8_t *)panel, column, 0, k / tk_type_describe(type).block_inputs, false);
}
