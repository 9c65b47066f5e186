/* Attention of some query rows over the pages of one KV head.
 *
 * Each page gives each row a partial result that depends on nothing else, and a row's partials are merged in page
 * order. So pages may be computed by different threads, and rows in any grouping, with the same bits.
 *
 * With the VNNI tables, a row takes a page that it sees whole in 16-bit integers, and any other page in floats. The
 * integers' scales depend on all the page's tokens, so a token that the row does not see must have no part in them.
 * Tables with half-precision arithmetic use that for such pages, except where the row's own numbers are too large. */
#ifndef TK_ATTENTION_H
#define TK_ATTENTION_H

#include "base/util.h"
#include "kernel/kernels.h"

enum { TK_ATTENTION_ROWS = 192 };

/* A head's page is two F16 matrices in panels: keys with a column for each token, then values with a column for each
 * dimension. Unwritten tokens may hold anything. */
TK_INLINE int tk_padded_head(int head_dim)
{
    return TK_ROUND_UP(head_dim, TK_PANEL_COLUMNS);
}

TK_INLINE size_t tk_head_page_bytes(int head_dim)
{
    return (size_t)(head_dim + tk_padded_head(head_dim)) * TK_PAGE_TOKENS * sizeof(uint16_t);
}

void tk_head_page_write(const tk_kernels *kernels, uint8_t *page, int head_dim, int token, const float *key,
                        const float *value);

/* One row's result, whole or partial: tk_padded_head() weighted sums, then the softmax they are weighted by. */
TK_INLINE int tk_partial_floats(int head_dim)
{
    return tk_padded_head(head_dim) + TK_PANEL_COLUMNS;
}

typedef struct {
    const tk_kernels *kernels;
    int head_dim;
    bool is_q8_0; /* the pages are those of q8_page.h */
    float scale;
    float cap;            /* a soft cap on the scaled scores; 0 for none */
    int n_rows;           /* at most TK_ATTENTION_ROWS */
    const float *queries; /* n_rows of head_dim */
    struct {
        int begin, end;
    } visible[TK_ATTENTION_ROWS]; /* positions; neither bound decreases from row to row */
    void *scratch;                /* tk_attention_scratch_bytes(), 64-byte aligned */
} tk_attention;

TK_INLINE size_t tk_attention_scratch_bytes(int head_dim)
{
    return tk_head_page_bytes(head_dim) +
           TK_ATTENTION_ROWS * (sizeof(tk_page_row) + tk_record_count(TK_INPUT_WIDE, head_dim) * sizeof(tk_record));
}

/* Once the job is filled in, and before its first page. */
void tk_attention_prepare(const tk_attention *job);

/* Fills one partial for each row from the page that starts at `position`. `next` is a page to prefetch. */
void tk_attention_page(const tk_attention *job, const uint8_t *page, int position, const uint8_t *next,
                       float *partials);

void tk_attention_start(const tk_attention *job, float *totals);
/* Right after that, gives a row's softmax one more score, whose value is zero. */
void tk_attention_add_sink(const tk_attention *job, float *totals, int row, float score);
void tk_attention_merge(const tk_attention *job, const float *partials, float *totals);

/* tk_attention_page() and tk_attention_merge() in one, which is faster. `partials` is only scratch memory. */
void tk_attention_add_page(const tk_attention *job, const uint8_t *page, int position, const uint8_t *next,
                           float *partials, float *totals);

void tk_attention_finish(const tk_attention *job, const float *totals, int row, float *out);

#endif
