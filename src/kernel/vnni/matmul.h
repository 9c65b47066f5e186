/* Cuts a matmul into tiles.
 *
 * A few rows are bound by memory. They read the packed weights directly, one panel after the other. Many rows first
 * unpack a strip, which stays in the first-level cache while they all pass it. Both ways give the same bits. */
#ifndef TK_VNNI_MATMUL_H
#define TK_VNNI_MATMUL_H

#include "kernel/vnni/bounded.h"
#include "kernel/vnni/roomy.h"
#include "kernel/vnni/shifted.h"
#include "kernel/vnni/wide.h"

#ifdef WINOGRAD
#include "kernel/avx512/winograd.h"
#else
#define couple_strip(t, weights) (void)0
#define multiply_roomy(t) (void)0
#endif

/* A build that only checks results takes one tile for any number of rows, which compiles several times faster. */
#ifdef TK_ROLLED
enum { IS_ROLLED = true };
#else
enum { IS_ROLLED = false };
#endif

/* As many as keep their sums in registers. */
TK_INLINE int rows_in_strip_tile(tk_type type)
{
    switch (format_of(type)) {
    case TK_INPUT_BOUNDED:
    case TK_INPUT_TIGHT: return IS_ROOMY ? 6 : VECTOR_REGISTERS == 32 ? 4 : 3;
    case TK_INPUT_WIDE: return VECTOR_REGISTERS == 32 ? 8 : 6;
    default: return 6;
    }
}

/* Each number of rows is compiled apart, so only the types that most files have get the taller tiles. */
TK_INLINE int rows_in_direct_tile(tk_type type)
{
    if (format_of(type) == TK_INPUT_WIDE) return 8;
    if (VECTOR_REGISTERS == 16) return 4;
    return type == TK_Q4_0 || type == TK_Q8_0 || type == TK_Q4_K ? 8 : type == TK_Q6_K ? 6 : 4;
}

/* The rows up to which unpacking does not pay, with the weights in main memory: 16 on Zen 4, the rest on Zen 5. */
TK_INLINE int most_direct_rows(tk_type type)
{
    if (VECTOR_REGISTERS == 16 || rows_in_direct_tile(type) == 4) return 16;
    return type == TK_Q8_0 ? 32 : 23;
}

TK_INLINE void multiply(tile t, int rows, int first_row)
{
    t.rows = rows;
    t.records += first_row;
    if (t.blends) t.shares += first_row;
    t.so_far += first_row * t.so_far_stride;
    t.out += first_row * t.out_stride;
    if (IS_ROOMY && !t.direct)
        multiply_roomy(t);
    else if (format_of(t.type) == TK_INPUT_SHIFTED)
        multiply_shifted(t);
    else if (tk_input_bound(format_of(t.type)))
        multiply_bounded(t);
    else
        multiply_wide(t);
}

TK_INLINE tile direct_tile(tk_type type, const tk_matmul *job, int column, int slab)
{
    static const float zeros[STRIP_COLUMNS];
    const int depth = tk_record_inputs(format_of(type));
    const uint8_t *panel = job->weights + (size_t)column / TK_PANEL_COLUMNS * job->panel_bytes;
    return (tile){
        .type = type,
        .direct = true,
        .slab = {type, panel + slab * slab_bytes(type), PANEL_VECTORS > 1 ? column % TK_PANEL_COLUMNS : 0},
        .k = TK_MIN(depth, job->k - slab * depth),
        .records = (const tk_record *)job->inputs + slab * job->input_stride,
        .so_far = slab ? job->out + column : zeros,
        .so_far_stride = slab ? job->out_stride : 0,
        .out = job->out + column,
        .out_stride = job->out_stride,
    };
}

/* The tiles that follow one another on one vector of columns. Each takes its part of the prefetches. */
TK_INLINE void multiply_direct_rows(tile t, int m)
{
    const int most = rows_in_direct_tile(t.type);
    for (int row = 0, rows; row < m; row += rows) {
        const int left = m - row;
        rows = left <= most ? left : TK_MIN(most, (left + 1) / 2); /* the last two tiles share what is left */
        if (IS_ROLLED)
            multiply(t, rows, row);
        else if (rows == 1)
            multiply(t, 1, row);
        else if (rows == 2)
            multiply(t, 2, row);
        else if (rows == 3)
            multiply(t, 3, row);
        else if (rows == 4 || most == 4)
            multiply(t, 4, row);
        else if (rows == 5)
            multiply(t, 5, row);
        else if (rows == 6 || most == 6)
            multiply(t, 6, row);
        else if (rows == 7)
            multiply(t, 7, row);
        else
            multiply(t, 8, row);
    }
}

TK_INLINE void multiply_panels(tk_type type, const tk_matmul *job, int m, bool once)
{
    const int n_slabs = (int)tk_record_count(format_of(type), job->k);
    const int lead = slabs_ahead(type, job->k, once);
    const int n_tiles = PANEL_VECTORS * TK_CEIL_DIV(m, rows_in_direct_tile(type));
    const int step = TK_MIN(TK_CEIL_DIV(slab_bytes(type), n_tiles * 8 * prefetches_in_eighth(type)), LINE_BYTES);
    int panel_ahead = lead / n_slabs, slab_ahead = lead % n_slabs;
    for (int panel = 0; panel < job->n_panels; panel++)
        for (int slab = 0; slab < n_slabs; slab++) {
            const uint8_t *ahead = slab_at(type, job, panel_ahead, slab_ahead);
            if (once) touch_pages(type, ahead);
            tk_expanded room;
            for (int v = 0; v < PANEL_VECTORS; v++) {
                tile t = direct_tile(type, job, panel * TK_PANEL_COLUMNS + v * LANES, slab);
                t.slab = expanded(t.slab, &room);
                t.ahead = &ahead;
                t.ahead_step = (size_t)step;
                t.prefetches_once = once;
                multiply_direct_rows(t, m);
            }
            if (++slab_ahead < n_slabs) continue;
            slab_ahead = 0;
            panel_ahead++;
        }
}

/* One row has loops of its own, with nothing left to decide in them. A type with a codebook would not notice. */
TK_INLINE void multiply_directly(tk_type type, const tk_matmul *job)
{
    const tk_matmul copy = *job; /* which the stores to the output cannot change */
    const bool once = prefetches_once();
    if (!IS_ROLLED && job->m == 1 && once && !tk_type_has_codebook(type))
        multiply_panels(type, &copy, 1, true);
    else
        multiply_panels(type, &copy, job->m, once);
}

TK_INLINE void unpack(tile t, strip *to, int v)
{
    if (format_of(t.type) == TK_INPUT_SHIFTED)
        unpack_shifted(t, to, v);
    else if (tk_input_bound(format_of(t.type)))
        unpack_bounded(t, to, v);
    else
        unpack_wide(t, to, v);
}

TK_INLINE tile strip_tile(tk_type type, const tk_matmul *job, int column, int slab, const strip *weights)
{
    tile t = direct_tile(type, job, column, slab);
    t.direct = false;
    t.strip = weights;
    return t;
}

TK_INLINE tile blending(tile t, const tk_shares *shares)
{
    t.blends = true;
    t.shares = shares;
    return t;
}

/* Passes every row over a strip. Meanwhile it prefetches `ahead_bytes` from each address in `ahead`. */
TK_INLINE void pass_strip(tile t, int m, const uint8_t *const ahead[], int ahead_bytes)
{
    const int rows = rows_in_strip_tile(t.type), n_tiles = TK_MAX(m / rows, 1);
    const int step = TK_ROUND_UP(TK_CEIL_DIV(ahead_bytes, n_tiles), LINE_BYTES);
    int row = 0;
    if (IS_ROLLED) {
        for (; row < m; row += rows) multiply(t, TK_MIN(rows, m - row), row);
        return;
    }
    for (int fetched = 0; row + rows <= m; row += rows) {
        for (const int end = TK_MIN(fetched + step, ahead_bytes); fetched < end; fetched += LINE_BYTES)
            for (int v = 0; v < STRIP_VECTORS; v++) prefetch(ahead[v], fetched);
        const float *out = t.out + row * t.out_stride;
        UNROLL
        for (int r = 0; r < rows; r++, out += t.out_stride) {
            FORGET(out);
            UNROLL
            for (int at = 0; at < STRIP_COLUMNS * (int)sizeof(float); at += LINE_BYTES) prefetch_near(out, at);
        }
        FORGET(t.strip); /* or the compiler copies what every tile reads of it to the stack */
        multiply(t, rows, row);
    }
    for (; row + 2 <= m; row += 2) multiply(t, 2, row);
    if (row < m) multiply(t, 1, row);
}

/* All the columns go together, so that a slab's records are fetched once. Each strip prefetches the same columns' next
 * slab, or the first slab of the job that comes next. */
TK_INLINE void multiply_strips(tk_type type, const tk_matmul *job, bool blends, const tk_shares *shares)
{
    const int n = job->n_panels * TK_PANEL_COLUMNS, n_slabs = (int)tk_record_count(format_of(type), job->k);
    const int vector_bytes = (int)TK_MIN((size_t)slab_bytes(type), job->panel_bytes) / PANEL_VECTORS;
    for (int slab = 0; slab < n_slabs; slab++)
        for (int column = 0; column < n; column += STRIP_COLUMNS) {
            const bool is_last = slab + 1 == n_slabs;
            strip weights;
            tk_expanded room;
            const uint8_t *ahead[STRIP_VECTORS];
            for (int v = 0; v < STRIP_VECTORS; v++) {
                tile from = direct_tile(type, job, column + v * LANES, slab);
                from.slab = expanded(from.slab, &room);
                unpack(from, &weights, v);
                const int vector = (column + (is_last ? n : 0)) / LANES + v;
                ahead[v] = beyond(slab_at(type, job, vector / PANEL_VECTORS, is_last ? 0 : slab + 1),
                                  (size_t)(vector % PANEL_VECTORS) * vector_bytes);
            }
            const tile t = strip_tile(type, job, column, slab, &weights);
            couple_strip(t, &weights);
            pass_strip(blends ? blending(t, shares) : t, job->m, ahead, vector_bytes);
        }
}

TK_INLINE void matmul_quantized(tk_type type, const tk_matmul *job)
{
    if (job->m <= most_direct_rows(type))
        multiply_directly(type, job);
    else
        multiply_strips(type, job, false, NULL);
}

#endif
