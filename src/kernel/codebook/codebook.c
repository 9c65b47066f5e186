/* The codebook types in plain C. */
#include "kernel/codebook/codebook.h"

#include "base/util.h"
#include "kernel/codebook/entries.h"
#include "kernel/codebook/fields.h"

#define OF_8(entry) TK_LEVELS_OF_8(entry),
#define OF_4(entry) TK_LEVELS_OF_4(entry),
static const uint32_t iq1[] = {TK_IQ1_ENTRIES(OF_8)}, iq2_xxs[] = {TK_IQ2_XXS_ENTRIES(OF_8)},
                      iq2_xs[] = {TK_IQ2_XS_ENTRIES(OF_8)}, iq2_s[] = {TK_IQ2_S_ENTRIES(OF_8)},
                      iq3_xxs[] = {TK_IQ3_XXS_ENTRIES(OF_4)}, iq3_s[] = {TK_IQ3_S_ENTRIES(OF_4)};

static const uint32_t *const entries[TK_TYPE_COUNT] = {
    [TK_IQ1_S] = iq1,   [TK_IQ1_M] = iq1,       [TK_IQ2_XXS] = iq2_xxs, [TK_IQ2_XS] = iq2_xs,
    [TK_IQ2_S] = iq2_s, [TK_IQ3_XXS] = iq3_xxs, [TK_IQ3_S] = iq3_s,
};

/* The sign bits of a run's codes, for each value of its stored signs. A count doubles with each weight's bit. */
#define SIGNS_2(x, also) (x), (x) ^ 0x8 ^ (also)
#define SIGNS_4(x, also) SIGNS_2(x, also), SIGNS_2((x) ^ 0x800 ^ (also), also)
#define SIGNS_8(x, also) SIGNS_4(x, also), SIGNS_4((x) ^ 0x80000 ^ (also), also)
#define SIGNS_16(x, also) SIGNS_8(x, also), SIGNS_8((x) ^ 0x8000000 ^ (also), also)
#define SIGNS_32(x, also) SIGNS_16(x, also), SIGNS_16((x) ^ 0x80 ^ (also), also)
#define SIGNS_64(x, also) SIGNS_32(x, also), SIGNS_32((x) ^ 0x8000 ^ (also), also)
#define SIGNS_128(x, also) SIGNS_64(x, also), SIGNS_64((x) ^ 0x800000 ^ (also), also)
#define LAST_SIGN 0x80000000U
static const uint32_t eight_signs[] = {SIGNS_128(0U, 0U), SIGNS_128(LAST_SIGN, 0U)},
                      seven_signs[] = {SIGNS_128(0U, LAST_SIGN)}, one_sign[] = {0, TK_SIGN_BITS};

TK_INLINE const uint32_t *signs_of(tk_type type)
{
    const int width = tk_fields_of(type).signs.width;
    return width == 8 ? eight_signs : width == 7 ? seven_signs : one_sign;
}

tk_codebook tk_codebook_of(tk_type type)
{
    return (tk_codebook){entries[type], 256 << tk_fields_of(type).high.width};
}

static uint32_t file_field(const uint8_t *block, tk_fields fields, int index)
{
    const int bit = tk_field_bit(fields, index), last = bit + TK_MAX(fields.width, 1) - 1;
    return (uint32_t)(block[bit / 8] | block[last / 8] << 8) >> bit % 8 & ((1U << fields.width) - 1);
}

void tk_codebook_decode(tk_type type, const uint8_t *file_block, int8_t values[TK_SLAB], int8_t *sub_scales)
{
    const tk_codebook_fields f = tk_fields_of(type);
    const int8_t *levels = tk_levels_of(type);
    for (int run = 0; run < TK_SLAB_RUNS; run++) {
        uint32_t codes = signs_of(type)[file_field(file_block, f.signs, run)];
        for (int i = 0, entry = run * f.entries_in_run; i < f.entries_in_run; i++, entry++)
            codes |= entries[type][file_field(file_block, f.low, entry) | file_field(file_block, f.high, entry) << 8]
                     << 4 * i;
        for (int i = 0; i < TK_RUN; i++) values[run * TK_RUN + i] = levels[codes >> (i % 4 * 8 + i / 4 * 4) & 15];
    }
    for (int s = 0; s < TK_SLAB / tk_layout_of(type).sub_block; s++)
        sub_scales[s] = (int8_t)(2 * file_field(file_block, f.scales, s) + 1);
}

TK_INLINE uint32_t look_up(tk_type type, const uint8_t *packed, int entry, int column)
{
    const tk_codebook_fields f = tk_fields_of(type);
    if (!f.high.width || f.high.first == f.low.first + 8)
        return entries[type][tk_column_field(
            type, packed, (tk_fields){f.low.first, f.low.step, f.low.step_of_four, 8 + f.high.width}, entry, column)];
    const tk_field_place low = tk_place_of(type, f.low, entry);
    const uint32_t high = tk_column_field(type, packed, f.high, entry, column);
    return entries[type][packed[low.word_at + 4 * column + low.bit / 8] | high << 8];
}

/* Vectors without a large permute would look up no faster than this, and many CPUs' gathers are slower. */
TK_INLINE void expand(tk_type type, const uint8_t *restrict packed, tk_expanded *restrict out)
{
    const tk_codebook_fields f = tk_fields_of(type);
    tk_expand_scales(type, packed, out);
    TK_UNROLL
    for (int first = 0; first < TK_SLAB_RUNS; first += 4)
        for (int column = 0; column < TK_PANEL_COLUMNS; column++) {
            TK_UNROLL
            for (int run = first; run < first + 4; run++) {
                uint32_t codes = look_up(type, packed, run * f.entries_in_run, column);
                if (f.entries_in_run == 2) codes += look_up(type, packed, 2 * run + 1, column) << 4;
                codes |= signs_of(type)[tk_column_field(type, packed, f.signs, run, column)];
                __asm__("" : "+r"(codes)); /* or the compiler makes vectors of this too */
                out->codes[run][column] = codes;
            }
        }
}

void tk_expand(tk_type type, const uint8_t *packed, tk_expanded *out)
{
    switch (type) {
        TK_EACH_CODEBOOK_TYPE(TK_EXPAND_CASE)
    default: break;
    }
}

#ifdef __x86_64__
void tk_expand_wide(tk_type type, const uint8_t *packed, tk_expanded *out)
{
    const bool has_vbmi = __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("gfni");
    (has_vbmi ? tk_expand_vbmi : tk_expand)(type, packed, out);
}
#endif
