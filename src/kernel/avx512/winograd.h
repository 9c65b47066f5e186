/* A strip's tiles by Winograd's inner product (1968), for the roomy formats.
 *
 * With inputs x and weights w,  x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1.  The last two terms belong to a row
 * and to a column alone, so each is computed once. A couple of dot products thus becomes one, and two additions. That
 * pays on AMD's cores, which have two pipes that multiply and two more that add. The integers are exact, so the bits
 * are those of the plain tiles. */
#ifndef TK_AVX512_WINOGRAD_H
#define TK_AVX512_WINOGRAD_H

#include "kernel/vnni/bounded.h"
#include "kernel/vnni/roomy.h"
#include "kernel/vnni/shifted.h"
#include "kernel/vnni/wide.h"

TK_INLINE int steps_in(tile t)
{
    return TK_CEIL_DIV(t.k, format_of(t.type) == TK_INPUT_WIDE ? 2 * STEP_WORDS : TK_GROUP);
}

/* Gives a step's coupled weights their offsets. Returns their term, negated. */
TK_INLINE vu couple_step(tk_input_format format, strip *to, int step, int v)
{
    const int n_couples = couples_in_step(format);
    /* The product of the offsets is in the row's term too, and must be taken off only once. */
    vi term = vi_splat(format == TK_INPUT_WIDE ? 0 : -4 * n_couples * FIRST_OFFSET * SECOND_OFFSET);
    UNROLL
    for (int i = 0; i < n_couples; i++) {
        vu(*couple)[STRIP_VECTORS] = to->codes + step * STEP_WORDS + 2 * i;
        const vi for_first = with_offset(format, (vi)couple[1][v], FIRST_OFFSET);
        const vi for_second = with_offset(format, (vi)couple[0][v], SECOND_OFFSET);
        couple[1][v] = (vu)for_first;
        couple[0][v] = (vu)for_second;
        term = dot_codes(format, term, for_first, for_second);
    }
    return -(vu)term;
}

/* The codes come down from the top of their bytes. */
TK_INLINE void couple_shifted(tile t, strip *to, int v)
{
    for (int group = 0; group < steps_in(t); group++) {
        UNROLL
        for (int i = 0; i < QUADS; i++) to->codes[group * QUADS + i][v] /= (uint32_t)code_gain(t.type);
        if (tk_layout_of(t.type).has_minimum) to->minimums[group][v] /= (float)code_gain(t.type);
        to->terms[group][v] = couple_step(TK_INPUT_SHIFTED, to, group, v);
    }
}

/* Each group gets a vector of multipliers to itself, in place of half of a pair's. */
TK_INLINE void couple_bounded(strip *to, int v)
{
    UNROLL
    for (int group = TK_SLAB_GROUPS - 1; group >= 0; group--) {
        to->multipliers[group][v] = (vi)((vu)to->multipliers[group / 2][v] >> group % 2 * 16 & 0xffff);
        to->terms[group][v] = couple_step(TK_INPUT_BOUNDED, to, group, v);
    }
}

/* Zeros fill the last step, as they do in the records. */
TK_INLINE void couple_wide(tile t, strip *to, int v)
{
    for (int word = (t.k + 1) / 2; word < steps_in(t) * STEP_WORDS; word++) to->codes[word][v] = (vu){0};
    vu terms = {0};
    for (int step = 0; step < steps_in(t); step++) terms += couple_step(TK_INPUT_WIDE, to, step, v);
    to->terms[0][v] = terms;
}

/* Makes a plain strip ready for the tiles below. */
TK_INLINE void couple_strip(tile t, strip *weights)
{
    for (int v = 0; v < STRIP_VECTORS; v++) {
        if (format_of(t.type) == TK_INPUT_SHIFTED)
            couple_shifted(t, weights, v);
        else if (format_of(t.type) == TK_INPUT_BOUNDED)
            couple_bounded(weights, v);
        else
            couple_wide(t, weights, v);
    }
}

TK_INLINE void add_word(tile t, int word, vi sums[MOST_ROWS][STRIP_VECTORS])
{
    vi weights[STRIP_VECTORS];
    EACH_VECTOR(v)
    {
        weights[v] = (vi)t.strip->codes[word][v];
        PIN(weights[v]);
    }
    EACH_ROW(r) EACH_VECTOR(v)
    {
        sums[r][v] = dot_codes(format_of(t.type), sums[r][v], weights[v], vi_splat_from(t.records[r].codes + 4 * word));
        PIN(sums[r][v]);
    }
}

TK_INLINE void add_couple(tile t, int word, vi sums[MOST_ROWS][STRIP_VECTORS])
{
    const tk_input_format format = format_of(t.type);
    vi for_first[STRIP_VECTORS], for_second[STRIP_VECTORS];
    EACH_VECTOR(v)
    {
        for_second[v] = (vi)t.strip->codes[word][v];
        for_first[v] = (vi)t.strip->codes[word + 1][v];
        PIN(for_second[v]);
        PIN(for_first[v]);
    }
    EACH_ROW(r) EACH_VECTOR(v)
    {
        const int8_t *inputs = t.records[r].codes + 4 * word;
        sums[r][v] = dot_codes(format, sums[r][v], add_codes(format, vi_splat_from(inputs), for_first[v]),
                               add_codes(format, vi_splat_from(inputs + 4), for_second[v]));
        PIN(sums[r][v]);
    }
}

/* The couples lie among the plain words, so that all four pipes have work within reach. */
TK_INLINE void add_step(tile t, int step, vi sums[MOST_ROWS][STRIP_VECTORS])
{
    const int first = step * STEP_WORDS;
    if (format_of(t.type) == TK_INPUT_WIDE) {
        add_couple(t, first, sums);
        add_word(t, first + 6, sums);
        add_couple(t, first + 2, sums);
        add_word(t, first + 7, sums);
        add_couple(t, first + 4, sums);
    } else {
        add_word(t, first + 4, sums);
        add_word(t, first + 5, sums);
        add_couple(t, first, sums);
        add_couple(t, first + 2, sums);
        add_word(t, first + 6, sums);
        add_word(t, first + 7, sums);
    }
}

/* A row's word plus the columns' negated terms. */
TK_INLINE vi first_sum(tile t, const void *of_row, int step, int v)
{
    return (vi)((vu)vi_splat_from(of_row) + t.strip->terms[step][v]);
}

/* Each lane's top byte from `word`, and the rest from `bytes`. A mask in a vector register would spill a sum. */
TK_INLINE vf with_low_bytes(vi word, vi bytes)
{
    return (vf)_mm512_mask_blend_epi8(0x7777777777777777, (__m512i)word, (__m512i)bytes);
}

/* The row's terms are in the float that is subtracted, whose exponent is that of the start. */
TK_INLINE void multiply_roomy_shifted(tile t)
{
    vf totals[MOST_ROWS][STRIP_VECTORS];
    EACH_ROW(r) EACH_VECTOR(v) totals[r][v] = vf_splat(0);
    for (int group = 0; group < steps_in(t); group++) {
        vi parts[MOST_ROWS][STRIP_VECTORS];
        prefetch_records(t, group);
        EACH_ROW(r) EACH_VECTOR(v) parts[r][v] = first_sum(t, &t.records[r].shifted.starts[group], group, v);
        add_step(t, group, parts);
        const tk_record *records = t.records;
        FORGET(records);
        EACH_ROW(r)
        {
            const vi start = vi_splat_from(&records[r].shifted.starts[group]);
            const vf zero = with_low_bytes(start, vi_splat_from(records[r].shifted.terms[group]));
            EACH_VECTOR(v) add_group(t, group, v, (vf)parts[r][v] - zero, start, &totals[r][v]);
        }
    }
    finish_shifted(t, totals, 1);
}

/* A group's sum fits the low half of its lane, which alone has a multiplier. */
TK_INLINE void multiply_roomy_bounded(tile t)
{
    vi totals[MOST_ROWS][STRIP_VECTORS];
    EACH_ROW(r) EACH_VECTOR(v) totals[r][v] = vi_splat(0);
    for (int group = 0; group < TK_SLAB_GROUPS; group++) {
        vi parts[MOST_ROWS][STRIP_VECTORS];
        prefetch_records(t, group);
        EACH_ROW(r) EACH_VECTOR(v) parts[r][v] = first_sum(t, &t.records[r].slab.terms[group], group, v);
        add_step(t, group, parts);
        EACH_ROW(r) EACH_VECTOR(v)
        {
            totals[r][v] = dot_words(totals[r][v], parts[r][v], t.strip->multipliers[group][v]);
            PIN(totals[r][v]);
        }
    }
    finish_bounded(t, totals);
}

TK_INLINE void multiply_roomy_wide(tile t)
{
    vi totals[MOST_ROWS][STRIP_VECTORS];
    EACH_ROW(r) EACH_VECTOR(v) totals[r][v] = first_sum(t, t.records[r].slab.terms, 0, v);
    EACH_ROW(r) prefetch_near(t.records[r].slab.terms, t.rows * (int)sizeof(tk_record));
    for (int step = 0; step < steps_in(t); step++) {
        prefetch_next_pairs(t.records, t.rows, step * STEP_WORDS);
        add_step(t, step, totals);
    }
    finish_wide(t, totals, t.strip->scales[0]);
}

TK_INLINE void multiply_roomy(tile t)
{
    if (format_of(t.type) == TK_INPUT_SHIFTED)
        multiply_roomy_shifted(t);
    else if (format_of(t.type) == TK_INPUT_BOUNDED)
        multiply_roomy_bounded(t);
    else
        multiply_roomy_wide(t);
}

#endif
