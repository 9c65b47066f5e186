#include "kernel/attention.h"

#include <math.h>
#include <string.h>

static size_t key_bytes(int head_dim)
{
    return (size_t)head_dim * TK_PAGE_TOKENS * sizeof(uint16_t);
}

void tk_head_page_write(const tk_kernels *kernels, uint8_t *page, int head_dim, int token, const float *key,
                        const float *value)
{
    uint16_t halves[TK_MAX_HEAD_DIM];
    kernels->to_f16(halves, key, head_dim);
    uint16_t *keys =
        (uint16_t *)page + token / TK_PANEL_COLUMNS * head_dim * TK_PANEL_COLUMNS + token % TK_PANEL_COLUMNS;
    for (int d = 0; d < head_dim; d++) keys[d * TK_PANEL_COLUMNS] = halves[d];

    kernels->to_f16(halves, value, head_dim);
    for (int d = head_dim; d < tk_padded_head(head_dim); d++) halves[d] = 0;
    uint16_t *values = (uint16_t *)(page + key_bytes(head_dim)) + token * TK_PANEL_COLUMNS;
    for (int d = 0; d < head_dim; d += TK_PANEL_COLUMNS)
        memcpy(values + d * TK_PAGE_TOKENS, halves + d, TK_PANEL_COLUMNS * sizeof *halves);
}

/* A sum of zero marks a row that has seen no key. */
static tk_softmax *softmax_of(const tk_attention *job, const float *results, int row)
{
    return (tk_softmax *)(results + row * tk_partial_floats(job->head_dim) + tk_padded_head(job->head_dim));
}

static int within_page(int position, int page_position)
{
    return TK_MIN(TK_MAX(position - page_position, 0), TK_PAGE_TOKENS);
}

/* Keys from `end` on are not read, since a later micro-batch may be writing them: the panel that holds both kinds is
 * copied without them. */
static void score(const tk_attention *job, const uint8_t *page, int first_row, int end_row, int end, float *scores)
{
    const int dim = job->head_dim, rest = end % TK_PANEL_COLUMNS;
    tk_matmul product = {
        .weights = page,
        .panel_bytes = tk_panel_bytes(TK_F16, dim),
        .n_panels = end / TK_PANEL_COLUMNS,
        .k = dim,
        .m = end_row - first_row,
        .inputs = job->queries + first_row * dim,
        .input_stride = (size_t)dim,
        .out = scores,
        .out_stride = TK_PAGE_TOKENS,
        .next = page + key_bytes(dim),
    };
    job->kernels->matmul[TK_F16](&product);
    if (!rest) return;

    _Alignas(64) uint16_t copy[TK_MAX_HEAD_DIM][TK_PANEL_COLUMNS];
    const uint16_t *keys = (const uint16_t *)(page + product.n_panels * product.panel_bytes);
    memset(copy, 0, product.panel_bytes);
    for (int d = 0; d < dim; d++) memcpy(copy[d], keys + d * TK_PANEL_COLUMNS, rest * sizeof *keys);
    product.weights = (const uint8_t *)copy;
    product.n_panels = 1;
    product.out += end - rest;
    job->kernels->matmul[TK_F16](&product);
}

void tk_attention_page(const tk_attention *job, const uint8_t *page, int position, const uint8_t *next, float *partials)
{
    const tk_kernels *kernels = job->kernels;
    const int dim = job->head_dim;
    int first_row = 0, end_row = job->n_rows;
    while (first_row < end_row && job->visible[first_row].end <= position) first_row++;
    while (first_row < end_row && job->visible[end_row - 1].begin >= position + TK_PAGE_TOKENS) end_row--;
    tk_attention_start(job, partials);
    if (first_row == end_row) return;

    /* Keys that only some rows see weigh exactly zero in the others, which changes no bit of their sums. */
    const int begin = within_page(job->visible[first_row].begin, position);
    const int end = within_page(job->visible[end_row - 1].end, position);
    const uint8_t *values = page + key_bytes(dim);
    _Alignas(64) float weights[TK_ATTENTION_ROWS][TK_PAGE_TOKENS];

    score(job, page, first_row, end_row, end, weights[first_row]);
    for (int row = first_row; row < end_row; row++)
        *softmax_of(job, partials, row) =
            kernels->page_weights(weights[row], within_page(job->visible[row].begin, position),
                                  within_page(job->visible[row].end, position), job->scale);
    kernels->matmul[TK_F16](&(tk_matmul){
        .weights = values + tk_panel_bytes(TK_F16, begin),
        .panel_bytes = tk_panel_bytes(TK_F16, TK_PAGE_TOKENS),
        .n_panels = tk_padded_head(dim) / TK_PANEL_COLUMNS,
        .k = end - begin,
        .m = end_row - first_row,
        .inputs = weights[first_row] + begin,
        .input_stride = TK_PAGE_TOKENS,
        .out = partials + first_row * tk_partial_floats(dim),
        .out_stride = (size_t)tk_partial_floats(dim),
        .next = next,
    });
}

void tk_attention_start(const tk_attention *job, float *totals)
{
    for (int row = 0; row < job->n_rows; row++) softmax_of(job, totals, row)->sum = 0;
}

static float share(float exponent)
{
    return exponent == 0 ? 1 : exponent < TK_SMALLEST_EXPONENT ? 0 : expf(exponent);
}

void tk_attention_merge(const tk_attention *job, const float *partials, float *totals)
{
    const int stride = tk_partial_floats(job->head_dim), n = tk_padded_head(job->head_dim);
    for (int row = 0; row < job->n_rows; row++) {
        const tk_softmax page = *softmax_of(job, partials, row);
        tk_softmax *total = softmax_of(job, totals, row);
        float *sums = totals + row * stride;
        if (page.sum == 0) continue;
        if (total->sum == 0) {
            memcpy(sums, partials + row * stride, (size_t)n * sizeof *sums);
            *total = page;
            continue;
        }
        const float largest = TK_MAX(total->largest, page.largest);
        const float kept = share(total->largest - largest), added = share(page.largest - largest);
        job->kernels->blend(sums, sums, kept, partials + row * stride, added, n);
        *total = (tk_softmax){largest, total->sum * kept + page.sum * added};
    }
}

void tk_attention_finish(const tk_attention *job, const float *totals, int row, float *out)
{
    const float *sums = totals + row * tk_partial_floats(job->head_dim);
    job->kernels->blend(out, sums, 1 / softmax_of(job, totals, row)->sum, sums, 0, job->head_dim);
}
