/* What the three kinds of tile share. A tile is a few rows times one or two vectors of columns, over one record's
 * inputs. It reads either a strip, which is weights that were unpacked once for many rows, or the packed weights. */
#ifndef TK_VNNI_TILE_H
#define TK_VNNI_TILE_H

#include "base/util.h"
#include "kernel/kernels.h"
#include "kernel/simd/decode.h"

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
} strip;

/* `type`, `direct`, `rows` and `blends` are constants once inlined. */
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
    const uint8_t *ahead;    /* what to prefetch, in eighths that start `ahead_step` bytes apart */
    int ahead_step;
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

TK_INLINE tk_input_format format_of(tk_type type)
{
    const tk_block_layout layout = tk_layout_of(type);
    if (tk_type_is_float(type)) return type == TK_F32 ? TK_INPUT_FLOAT : TK_INPUT_WIDE;
    return layout.sub_block && layout.largest_code < 64 ? TK_INPUT_BOUNDED : TK_INPUT_SHIFTED;
}

TK_INLINE int slab_bytes(tk_type type)
{
    return (int)tk_panel_bytes(type, tk_record_inputs(format_of(type)));
}

/* Prefetches go a few lines at a time among the products: all at once, they would stall them. A direct tile fetches
 * later weights, and a strip's tile fetches the next tile's records. */
TK_INLINE void prefetch_eighth(tile t, int eighth)
{
    const int bytes = t.direct ? slab_bytes(t.type) * LANES / TK_PANEL_COLUMNS : t.rows * (int)sizeof(tk_record);
    const uint8_t *at = t.direct ? beyond(t.ahead, (size_t)(eighth * t.ahead_step))
                                 : beyond(t.records, (size_t)(bytes + eighth * bytes / 8));
    UNROLL
    for (int line = 0; line < TK_CEIL_DIV(bytes, 8 * LINE_BYTES); line++) prefetch_near(at, line * LINE_BYTES);
}

TK_INLINE void add_to_output(tile t, int r, int v, vf value, vf scale)
{
    float *out = t.out + r * t.out_stride + v * LANES;
    if (t.blends)
        vf_store(out, vf_fma(vf_load(out), vf_splat(t.shares[r].kept), value * scale * t.shares[r].added));
    else
        vf_store(out, vf_fma(value, scale, vf_load(t.so_far + r * t.so_far_stride + v * LANES)));
}

#endif
