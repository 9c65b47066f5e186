/* Cuts a quantised matmul into pieces, each one panel over a run of inputs. */
#ifndef TK_NEON_PIECES_H
#define TK_NEON_PIECES_H

#include "base/util.h"
#include "kernel/kernels.h"
#include "kernel/neon/primitives.h"
#include "kernel/simd/decode.h"

/* For types without sub-blocks, which keep their sums in registers all through a piece. The others take one slab. */
enum { PIECE_SLABS = 2, LINE_BYTES = 64 };

typedef struct {
    const uint8_t *weights, *next; /* `next` is the weights of the piece that follows */
    const tk_record *records;      /* the first token's, of the first slab */
    size_t record_stride;
    int m, n_groups;
    float *out;
    const float *before; /* the sums so far: `out`, or zeros */
    size_t out_stride, before_stride;
} piece;

TK_INLINE const tk_record *record_of_group(const piece *work, const tk_record *first, int group)
{
    return first + (size_t)group / TK_SLAB_GROUPS * work->record_stride;
}

/* One of `n_shares` equal shares of each slab of the next piece. */
TK_INLINE void prefetch_share(tk_type type, const piece *work, int share, int n_shares)
{
    const int share_bytes = (int)tk_panel_bytes(type, TK_SLAB) / n_shares;
    UNROLL
    for (int at = 0; at < share_bytes; at += LINE_BYTES) prefetch(work->next, share * share_bytes + at);
}

/* Few tokens are bound by memory, so they read each panel from end to end. Many tokens take all the panels over one run
 * of inputs, so that those activations are fetched once. */
TK_INLINE void for_each_piece(tk_type type, const tk_matmul *job, void (*multiply)(const piece *work))
{
    enum { FEW_TOKENS = 16 };
    static const float zeros[TK_PANEL_COLUMNS];
    const int depth = tk_layout_of(type).sub_block ? TK_SLAB : PIECE_SLABS * TK_SLAB;
    const int span = job->m <= FEW_TOKENS ? 1 : job->n_panels;
    for (int begin = 0; begin < job->n_panels; begin += span)
        for (int first = 0; first < job->k; first += depth)
            for (int panel = begin; panel < begin + span; panel++) {
                const uint8_t *start = job->weights + begin * job->panel_bytes;
                const uint8_t *weights = job->weights + panel * job->panel_bytes + tk_panel_bytes(type, first);
                tk_expanded room;
                multiply(&(piece){
                    .weights = expanded((packed){type, weights, 0}, &room).at,
                    .next = panel + 1 < begin + span    ? weights + job->panel_bytes
                            : first + depth < job->k    ? start + tk_panel_bytes(type, first + depth)
                            : panel + 1 < job->n_panels ? start + job->panel_bytes
                                                        : job->next,
                    .records = (const tk_record *)job->inputs + first / TK_SLAB * job->input_stride,
                    .record_stride = job->input_stride,
                    .m = job->m,
                    .n_groups = TK_MIN(depth, job->k - first) / TK_GROUP,
                    .out = job->out + panel * TK_PANEL_COLUMNS,
                    .before = first ? job->out + panel * TK_PANEL_COLUMNS : zeros,
                    .out_stride = job->out_stride,
                    .before_stride = first ? job->out_stride : 0,
                });
            }
}

#endif
