/* Expands the codebook types with AVX-512 VBMI and GFNI, as on Ryzen AI.
 *
 * One permute looks up 64 bytes among 128. So a codebook is kept as its entries' low bytes and their high bytes, and
 * passes through the registers 128 entries at a time. Even 2,048 entries take half the time of a gather that way. */
#include <immintrin.h>

#include "kernel/codebook/entries.h"
#include "kernel/codebook/fields.h"

enum { PART_ENTRIES = 128, BATCH = 4 /* vectors of indices that share the loads of a part */ };

#define LOW(entry) (entry) & 255,
#define HIGH(entry) (entry) >> 8,
#define PLANES(name, ENTRIES) _Alignas(64) static const uint8_t name[] = {ENTRIES(LOW) ENTRIES(HIGH)}
PLANES(iq1, TK_IQ1_ENTRIES);
PLANES(iq2_xxs, TK_IQ2_XXS_ENTRIES);
PLANES(iq2_xs, TK_IQ2_XS_ENTRIES);
PLANES(iq2_s, TK_IQ2_S_ENTRIES);
PLANES(iq3_xxs, TK_IQ3_XXS_ENTRIES);
PLANES(iq3_s, TK_IQ3_S_ENTRIES);

static const uint8_t *const planes[TK_TYPE_COUNT] = {
    [TK_IQ1_S] = iq1,   [TK_IQ1_M] = iq1,       [TK_IQ2_XXS] = iq2_xxs, [TK_IQ2_XS] = iq2_xs,
    [TK_IQ2_S] = iq2_s, [TK_IQ3_XXS] = iq3_xxs, [TK_IQ3_S] = iq3_s,
};

/* For a multishift, which then fills the bytes of each word from these bits of that word onwards. */
TK_INLINE __m512i from_bits(int a, int b, int c, int d)
{
    const uint64_t word = (uint64_t)((a & 63) | (b & 63) << 8 | (c & 63) << 16 | (d & 63) << 24);
    return _mm512_set1_epi64((long long)(word | (word ^ 0x20202020) << 32));
}

TK_INLINE __m512i select_bits(uint32_t mask, __m512i if_set, __m512i if_clear)
{
    return _mm512_ternarylogic_epi32(if_set, if_clear, _mm512_set1_epi32((int)mask), 0xe4);
}

/* Four fields in the low bits of each column's bytes. The bits above them are undefined. */
TK_INLINE __m512i four_fields(tk_type type, const uint8_t *packed, tk_fields fields, int four)
{
    tk_field_place places[4];
    TK_UNROLL
    for (int i = 0; i < 4; i++) places[i] = tk_place_of(type, fields, 4 * four + i);
    const __m512i first = _mm512_loadu_si512(packed + places[0].word_at);
    if (fields.step == 8) return first;
    const __m512i bits = from_bits(places[0].bit, places[1].bit, places[2].bit, places[3].bit);
    const __m512i bytes = _mm512_multishift_epi64_epi8(bits, first);
    if (places[2].word_at == places[0].word_at) return bytes;
    return _mm512_mask_multishift_epi64_epi8(bytes, 0xcccccccccccccccc, bits,
                                             _mm512_loadu_si512(packed + places[2].word_at));
}

/* The two planes of entries 4 * first_four onwards. Each byte starts as its index, which its part replaces. */
TK_INLINE void look_up(tk_type type, const uint8_t *packed, int first_four, __m512i found[BATCH][2])
{
    const tk_codebook_fields f = tk_fields_of(type);
    const int size = 256 << f.high.width;
    __m512i parts[BATCH]; /* a part's number has its lowest bit on top, where the index has that */
    TK_UNROLL
    for (int b = 0; b < BATCH; b++) {
        const __m512i low = found[b][0] = found[b][1] = four_fields(type, packed, f.low, first_four + b);
        const __m512i high = f.high.width ? four_fields(type, packed, f.high, first_four + b) : low;
        parts[b] = select_bits(0x80808080, low, high) & _mm512_set1_epi8((char)(127 + (1 << f.high.width)));
    }
    const uint8_t *table = planes[type];
    __asm__ volatile("" : "+r"(table)); /* or the compiler keeps each batch's loads on the stack for the next */
    __m512i number = _mm512_setzero_si512();
    TK_UNROLL
    for (int part = 0; part < size / PART_ENTRIES; part++, table += PART_ENTRIES) {
        __m512i halves[2][2];
        TK_UNROLL
        for (int i = 0; i < 4; i++) halves[i / 2][i % 2] = _mm512_load_si512(table + i / 2 * size + i % 2 * 64);
        __asm__ volatile("" : "+v"(number)); /* and likewise these constants */
        TK_UNROLL
        for (int b = 0; b < BATCH; b++) {
            const __mmask64 is_here = _mm512_cmpeq_epi8_mask(parts[b], number);
            TK_UNROLL
            for (int plane = 0; plane < 2; plane++) {
                found[b][plane] =
                    _mm512_mask2_permutex2var_epi8(halves[plane][0], found[b][plane], is_here, halves[plane][1]);
                __asm__ volatile("" : "+v"(found[b][plane]));
            }
        }
        number = _mm512_add_epi8(number, _mm512_set1_epi8((char)(128 + part % 2)));
    }
}

/* The eight signs of four runs, in a byte for each. */
TK_INLINE __m512i four_signs(tk_type type, const uint8_t *packed, int four)
{
    const tk_fields signs = tk_fields_of(type).signs;
    const __m512i stored = four_fields(type, packed, signs, four);
    if (signs.width == 8) return stored;
    /* Each byte of a matrix, from the highest, picks the bits whose parity is one bit of the result. */
    const long long matrix = signs.width == 7 ? 0x010204081020407f : 0x0101010101010101;
    return _mm512_gf2p8affine_epi64_epi8(stored, _mm512_set1_epi64(matrix), 0);
}

/* Two of a column's four entries, in the halves of its word. */
TK_INLINE __m512i join_planes(const __m512i found[2], int pair)
{
    const __m512i columns = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i picks = _mm512_add_epi32(_mm512_mullo_epi32(columns, _mm512_set1_epi32(0x04040404)),
                                           _mm512_set1_epi32(0x41014000 + pair * 0x02020202));
    return _mm512_permutex2var_epi8(found[0], picks, found[1]);
}

/* As TK_LEVELS_OF_8 or TK_LEVELS_OF_4 of the entry at bit `at`, but without their masks. */
TK_INLINE __m512i spread(__m512i entries, int at, int width)
{
    return _mm512_multishift_epi64_epi8(from_bits(at, at + 8, at + width, at + 8 + width), entries);
}

TK_INLINE void expand(tk_type type, const uint8_t *restrict packed, tk_expanded *restrict out)
{
    const int in_run = tk_fields_of(type).entries_in_run, batch_runs = 4 * BATCH / in_run;
    tk_expand_scales(type, packed, out);
    TK_UNROLL
    for (int first = 0; first < TK_SLAB_RUNS; first += batch_runs) {
        __m512i found[BATCH][2];
        look_up(type, packed, first * in_run / 4, found);
        TK_UNROLL
        for (int i = 0; i < batch_runs; i++) {
            const int run = first + i, entry = i * in_run, at = run % 4 * 8 - 3;
            const __m512i two = join_planes(found[entry / 4], entry / 2 % 2);
            const __m512i levels = in_run == 1 ? spread(two, entry % 2 * 16, 2)
                                               : select_bits(0x0f0f0f0f, spread(two, 0, 4), spread(two, 12, 4));
            __m512i signs = four_signs(type, packed, run / 4);
            if (tk_fields_of(type).signs.step) /* or all 32 are the same */
                signs = _mm512_multishift_epi64_epi8(from_bits(at, at + 1, at + 2, at + 3), signs);
            _mm512_store_si512(out->codes[run], select_bits(TK_SIGN_BITS, signs, levels));
        }
    }
}

void tk_expand_vbmi(tk_type type, const uint8_t *packed, tk_expanded *out)
{
    switch (type) {
        TK_EACH_CODEBOOK_TYPE(TK_EXPAND_CASE)
    default: break;
    }
}
