/* Where the slabs of a matmul's weights lie, and how far ahead they are prefetched. A slab is one panel's weights for
 * the inputs of one record. */
#ifndef TK_VNNI_SLAB_H
#define TK_VNNI_SLAB_H

#include "base/util.h"
#include "kernel/kernels.h"
#include "kernel/simd/vector.h"

TK_INLINE tk_input_format format_of(tk_type type)
{
    const tk_block_layout layout = tk_layout_of(type);
    if (tk_type_is_float(type)) return type == TK_F32 ? TK_INPUT_FLOAT : TK_INPUT_WIDE;
    if (tk_type_has_codebook(type))
        return layout.sub_block == TK_GROUP ? TK_INPUT_SHIFTED : type == TK_IQ1_M ? TK_INPUT_BOUNDED : TK_INPUT_TIGHT;
    return layout.sub_block && layout.largest_code < 64 ? TK_INPUT_BOUNDED : TK_INPUT_SHIFTED;
}

TK_INLINE int slab_bytes(tk_type type)
{
    return (int)tk_panel_bytes(type, tk_record_inputs(format_of(type)));
}

/* Zen 4 seems to drop prefetches while memory is busy, so each line is asked for several times as it comes nearer. Into
 * the second-level cache, one try reads at 70% of the speed of plain reading, two at 85% and three at 93%. Into the
 * first-level cache, Q6_K reads at 40%. */
enum { PREFETCH_TRIES = 3, PREFETCH_GAP_BYTES = 2560 };

/* On Zen 5, asking once, into the first-level cache, makes replies up to 18% faster. */
TK_INLINE bool prefetches_once(void)
{
    return !__builtin_cpu_is("amdfam19h");
}

TK_INLINE void prefetch_line(const uint8_t *line, bool once)
{
    if (once) {
        prefetch_near(line, -PREFETCH_GAP_BYTES);
        return;
    }
    UNROLL
    for (int try = 0; try < PREFETCH_TRIES; try++) prefetch(line, -try * PREFETCH_GAP_BYTES);
}

/* One line of each page is asked for earlier still. That makes Q8_0 and Q4_0 read 3 to 4% faster on Zen 5. */
TK_INLINE void touch_pages(tk_type type, const uint8_t *slab)
{
    enum { PAGE_BYTES = 4096 };
    UNROLL
    for (int at = 0; at < slab_bytes(type); at += PAGE_BYTES) prefetch(slab, 3 * PAGE_BYTES + at);
}

enum { STEP_WORDS = 8 }; /* 32-bit words of codes, or half a cache line: 32 inputs of 8 bits, or 16 of 16 */

/* For each step of a tile of 16-bit inputs: the next tile's, as far as they are used. Two steps share a line. */
TK_INLINE void prefetch_next_pairs(const tk_record *records, int rows, int pair)
{
    UNROLL
    for (int r = 0; r < rows / 2; r++)
        prefetch_near(records, (rows + 2 * r + pair / STEP_WORDS % 2) * (int)sizeof(tk_record) + 4 * pair);
}

TK_INLINE int slabs_ahead(tk_type type, int k, bool once)
{
    /* A slab of floats is read through for its largest weights before its products, and their prefetches, begin. */
    const int more_bytes = once && tk_type_is_float(type) ? slab_bytes(type) : 0;
    return TK_CEIL_DIV(PREFETCH_TRIES * PREFETCH_GAP_BYTES + more_bytes,
                       (int)TK_MIN((size_t)slab_bytes(type), tk_panel_bytes(type, k)));
}

/* Past the job's last panel, it goes on into the weights that come next. */
TK_INLINE const uint8_t *slab_at(tk_type type, const tk_matmul *job, int panel, int slab)
{
    const bool is_own = panel < job->n_panels;
    const size_t offset = (size_t)(is_own ? panel : panel - job->n_panels) * job->panel_bytes;
    return beyond(is_own ? job->weights : job->next, offset + (size_t)slab * slab_bytes(type));
}

#endif
