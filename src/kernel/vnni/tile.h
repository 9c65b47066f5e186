/* What the three kinds of tile share. A tile is a few rows times one or two vectors of columns, over one record's
 * inputs. It reads either a strip, which is weights that were unpacked once for many rows, or the packed weights. */
#ifndef TK_VNNI_TILE_H
#define TK_VNNI_TILE_H

#include "base/util.h"
#include "kernel/kernels.h"
#include "kernel/simd/decode.h"
#include "kernel/vnni/slab.h"

enum {
    STRIP_VECTORS = 2,
    STRIP_COLUMNS = STRIP_VECTORS * LANES,
    STRIP_DEPTH = 64, /* vectors of codes, each with 4 bytes or 2 words of a column */
    QUADS = TK_GROUP / 4,
    MOST_ROWS = 8,
    LINE_BYTES = 64,
};

typedef struct {
    vu codes[STRIP_DEPTH][STRIP_VECTORS];
    vi multipliers[8][STRIP_VECTORS], sum_weights[8][STRIP_VECTORS];
    vf scales[TK_SLAB_GROUPS][STRIP_VECTORS], minimums[TK_SLAB_GROUPS][STRIP_VECTORS];
    vu terms[TK_SLAB_GROUPS][STRIP_VECTORS]; /* winograd.h's, negated */
} strip;

/* `type`, `direct`, `rows` and `blends` must be constants once inlined for the sums to stay in registers. */
typedef struct {
    tk_type type;
    bool direct; /* it reads `slab`, and not `strip` */
    int rows;
    const strip *strip;
    packed slab;
    int k;
    const tk_record *records;
    const float *so_far; /* what is added to the products: `out`, or one row of zeros */
    float *out;
    size_t so_far_stride, out_stride;
    bool blends;             /* the products are not added to `out`, but blended with it */
    const tk_shares *shares; /* for that */
    const uint8_t **ahead;   /* the next address to prefetch */
    size_t ahead_step;
    bool prefetches_once;
} tile;

TK_INLINE int vectors_in(tile t)
{
    return t.direct ? 1 : STRIP_VECTORS;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared */
#define EACH_ROW(r) \
    UNROLL          \
    for (int r = 0; r < t.rows; r++)
#define EACH_VECTOR(v) \
    UNROLL             \
    for (int v = 0; v < vectors_in(t); v++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* For a sum that is touched once in many products. With 16 registers, those of a strip's tile cannot have one. */
#define PIN_TOTAL(total)                         \
    do {                                         \
        if (VECTOR_REGISTERS == 16 && !t.direct) \
            PIN_IN_MEMORY(total);                \
        else                                     \
            PIN(total);                          \
    } while (0)

/* A direct tile prefetches later weights, this many times in each eighth of its products. */
TK_INLINE int prefetches_in_eighth(tk_type type)
{
    return TK_CEIL_DIV(slab_bytes(type) * LANES / TK_PANEL_COLUMNS, 8 * LINE_BYTES);
}

/* For each of the 8 vectors of codes in an eighth. Prefetches go one at a time among the products: all at once, they
 * would stall them. */
TK_INLINE void prefetch_weights(tile t, int step)
{
    const int n = t.direct ? prefetches_in_eighth(t.type) : 0;
    UNROLL
    for (int i = step * n / 8; i < (step + 1) * n / 8; i++) {
        prefetch_line(*t.ahead, t.prefetches_once);
        *t.ahead = beyond(*t.ahead, t.ahead_step);
        FORGET(*t.ahead); /* or all the addresses are computed first, and kept on the stack */
    }
}

/* A strip's tile prefetches the next tile's records. */
TK_INLINE void prefetch_records(tile t, int eighth)
{
    const int bytes = t.direct ? 0 : t.rows * (int)sizeof(tk_record);
    UNROLL
    for (int line = 0; line < TK_CEIL_DIV(bytes, 8 * LINE_BYTES); line++)
        prefetch_near(t.records, bytes + eighth * (bytes / 8) + line * LINE_BYTES);
}

/* Adds the products of a vector of codes and 4 bytes of a row. A strip's vectors share one load of those. */
TK_INLINE vi add_products(tile t, vi total, vu codes, const int8_t *inputs)
{
    return t.direct ? dot_bytes_at(total, codes, inputs) : dot_bytes(total, codes, vi_splat_from(inputs));
}

/* Adds values times scales to the tile's next row of the output. */
TK_INLINE void add_to_next_row(tile *t, const vf values[STRIP_VECTORS], const vf scales[STRIP_VECTORS])
{
    /* Otherwise the compiler keeps each row's addresses on the stack. */
    FORGET(t->out);
    FORGET(t->so_far);
    UNROLL
    for (int v = 0; v < vectors_in(*t); v++) {
        float *out = t->out + v * LANES;
        if (t->blends)
            vf_store(out, vf_fma(vf_load(out), vf_splat(t->shares->kept), values[v] * scales[v] * t->shares->added));
        else
            vf_store(out, vf_fma(values[v], scales[v], vf_load(t->so_far + v * LANES)));
    }
    t->out += t->out_stride;
    t->so_far += t->so_far_stride;
    if (t->blends) t->shares++;
}

#endif
