#include "kernel/attention.h"

#include <math.h>
#include <string.h>

#include "kernel/q8_page.h"
#include "kernel/soft_cap.h"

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

typedef struct {
    int first, end;
} row_range;

/* With `totals`, the page is merged into them. Without, it fills `partials`. */
typedef struct {
    const uint8_t *page, *next;
    int position;
    float *partials, *totals;
} page_visit;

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
    job->kernels->matmul_f16_by_floats(&product);
    if (!rest) return;

    _Alignas(64) uint16_t copy[TK_MAX_HEAD_DIM][TK_PANEL_COLUMNS];
    const uint16_t *keys = (const uint16_t *)(page + product.n_panels * product.panel_bytes);
    memset(copy, 0, product.panel_bytes);
    /* In pieces of fixed sizes, since calls to memcpy() would take longer than the product. */
#pragma GCC unroll 4
    for (int size = TK_PANEL_COLUMNS / 2; size > 0; size /= 2)
        for (int d = 0, at = rest & -2 * size; rest & size && d < dim; d++)
            memcpy(copy[d] + at, keys + d * TK_PANEL_COLUMNS + at, size * sizeof *keys);
    product.weights = (const uint8_t *)copy;
    product.n_panels = 1;
    product.out += end - rest;
    job->kernels->matmul_f16_by_floats(&product);
}

/* Few enough rows for their weights and partials to stay in the first-level cache. */
enum { BLOCK_ROWS = 48 };

/* `partials` starts at the first of the rows. */
static void attend_in_floats(const tk_attention *job, const page_visit *visit, row_range rows, float *partials)
{
    const tk_kernels *kernels = job->kernels;
    const int dim = job->head_dim, position = visit->position;

    /* Keys that only some rows see weigh exactly zero in the others, which changes no bit of their sums. */
    const int begin = within_page(job->visible[rows.first].begin, position);
    const int end = within_page(job->visible[rows.end - 1].end, position);
    _Alignas(64) float weights[BLOCK_ROWS][TK_PAGE_TOKENS];

    score(job, visit->page, rows.first, rows.end, end, weights[0]);
    for (int i = 0; job->cap > 0 && i < rows.end - rows.first; i++)
        tk_soft_cap(kernels, weights[i], end, job->cap / job->scale);
    for (int row = rows.first; row < rows.end; row++)
        *softmax_of(job, partials, row - rows.first) =
            kernels->page_weights(weights[row - rows.first], within_page(job->visible[row].begin, position),
                                  within_page(job->visible[row].end, position), job->scale);
    kernels->matmul_f16_by_floats(&(tk_matmul){
        .weights = visit->page + key_bytes(dim) + tk_panel_bytes(TK_F16, begin),
        .panel_bytes = tk_panel_bytes(TK_F16, TK_PAGE_TOKENS),
        .n_panels = tk_padded_head(dim) / TK_PANEL_COLUMNS,
        .k = end - begin,
        .m = rows.end - rows.first,
        .inputs = weights[0] + begin,
        .input_stride = TK_PAGE_TOKENS,
        .out = partials,
        .out_stride = (size_t)tk_partial_floats(dim),
        .next = visit->next,
    });
}

/* Brings the rows' softmaxes up to date with a page's, and says how to blend their sums. */
static void merge_softmaxes(const tk_attention *job, row_range rows, const tk_softmax *pages, float *totals,
                            tk_shares *shares)
{
    const int n_rows = rows.end - rows.first;
    float lesser[TK_ATTENTION_ROWS]; /* the other share is 1 */
    for (int i = 0; i < n_rows; i++) {
        const tk_softmax *total = softmax_of(job, totals, rows.first + i);
        lesser[i] = total->sum == 0 || pages[i].sum == 0 ? -INFINITY : -fabsf(total->largest - pages[i].largest);
    }
    if (job->kernels->wide_attention)
        job->kernels->wide_attention->exponentials(lesser, n_rows);
    else
        for (int i = 0; i < n_rows; i++) lesser[i] = lesser[i] < TK_SMALLEST_EXPONENT ? 0 : expf(lesser[i]);

    for (int i = 0; i < n_rows; i++) {
        tk_softmax *total = softmax_of(job, totals, rows.first + i);
        const bool page_leads = total->sum == 0 || (pages[i].sum != 0 && pages[i].largest > total->largest);
        shares[i] = page_leads ? (tk_shares){lesser[i], 1} : (tk_shares){1, lesser[i]};
        *total = (tk_softmax){page_leads ? pages[i].largest : total->largest,
                              total->sum * shares[i].kept + pages[i].sum * shares[i].added};
    }
}

/* `partials` starts at the first of the rows. */
static void merge_rows(const tk_attention *job, row_range rows, const float *partials, float *totals)
{
    const int stride = tk_partial_floats(job->head_dim), n_rows = rows.end - rows.first;
    tk_softmax pages[TK_ATTENTION_ROWS];
    tk_shares shares[TK_ATTENTION_ROWS];
    if (n_rows < 1) return;
    for (int i = 0; i < n_rows; i++) pages[i] = *softmax_of(job, partials, i);
    merge_softmaxes(job, rows, pages, totals, shares);
    for (int i = 0; i < n_rows; i++) {
        float *sums = totals + (rows.first + i) * stride;
        if (pages[i].sum == 0) continue;
        job->kernels->blend(sums, sums, shares[i].kept, partials + i * stride, shares[i].added,
                            tk_padded_head(job->head_dim));
    }
}

/* The scratch memory holds each row's scores, then a page in F16, then the queries' records. */
static uint8_t *expanded_page(const tk_attention *job)
{
    return (uint8_t *)job->scratch + TK_ATTENTION_ROWS * sizeof(tk_page_row);
}

static tk_record *query_records(const tk_attention *job)
{
    return (tk_record *)(expanded_page(job) + tk_head_page_bytes(job->head_dim));
}

typedef void attend_function(const tk_attention *job, const page_visit *visit, row_range rows, float *partials);

static void visit_in_blocks(const tk_attention *job, page_visit visit, row_range rows, attend_function *attend)
{
    if (job->is_q8_0 && rows.first < rows.end) {
        const int n_tokens = within_page(job->visible[rows.end - 1].end, visit.position);
        tk_q8_page_expand(job->kernels, visit.page, job->head_dim, n_tokens, expanded_page(job));
        visit.page = expanded_page(job);
    }
    for (int first = rows.first; first < rows.end; first += BLOCK_ROWS) {
        const row_range block = {first, TK_MIN(first + BLOCK_ROWS, rows.end)};
        float *partials = visit.partials + (visit.totals ? 0 : first * tk_partial_floats(job->head_dim));
        attend(job, &visit, block, partials);
        if (visit.totals) merge_rows(job, block, partials, visit.totals);
    }
}

/* The integer matmuls take their panels and their inputs in pairs. */
static bool has_integers(const tk_attention *job)
{
    return job->kernels->wide_attention && tk_padded_head(job->head_dim) % TK_COLUMN_STEP == 0 &&
           job->head_dim % 2 == 0 && job->scale > 0;
}

static bool has_halves(const tk_attention *job)
{
    return job->kernels->attend_in_halves && job->cap == 0 && job->head_dim % TK_PANEL_COLUMNS == 0;
}

static uint16_t *half_query(const tk_attention *job, int row)
{
    return (uint16_t *)query_records(job) + row * job->head_dim;
}

void tk_attention_prepare(const tk_attention *job)
{
    for (int row = 0; has_halves(job) && row < job->n_rows; row++) {
        const float *query = job->queries + row * job->head_dim;
        float scaled[TK_MAX_HEAD_DIM];
        job->kernels->blend(scaled, query, job->scale * (float)M_LOG2E, query, 0, job->head_dim);
        job->kernels->to_f16(half_query(job, row), scaled, job->head_dim);
    }
    const tk_input_format format = job->kernels->input_format(TK_F16);
    for (int row = 0; has_integers(job) && row < job->n_rows; row++)
        job->kernels->quantize[format](job->queries + row * job->head_dim, job->head_dim, query_records(job) + row,
                                       (size_t)job->n_rows);
}

/* `product` has the rows, and gets the page's keys or values as its weights. With `shares`, it is blended. */
static void multiply_page(const tk_attention *job, const page_visit *visit, bool of_values, tk_matmul product,
                          const tk_shares *shares)
{
    const tk_kernels *kernels = job->kernels;
    const int dim = job->head_dim;
    const size_t weight_bytes = job->is_q8_0 ? 1 : 2, values_at = (size_t)dim * TK_PAGE_TOKENS * weight_bytes;
    product.weights = visit->page + (of_values ? values_at : 0);
    product.k = of_values ? TK_PAGE_TOKENS : dim;
    product.n_panels = (of_values ? tk_padded_head(dim) : TK_PAGE_TOKENS) / TK_PANEL_COLUMNS;
    product.panel_bytes = (size_t)product.k * TK_PANEL_COLUMNS * weight_bytes;
    if (job->is_q8_0) {
        const uint16_t *scales = (const uint16_t *)(visit->page + tk_q8_scale_at(dim, of_values, 0, 0));
        product.next = visit->next + (of_values ? values_at : 0);
        kernels->wide_attention->q8_product(&product, scales, of_values, shares);
        return;
    }
    product.next = of_values ? visit->next : visit->page + values_at;
    if (shares)
        kernels->wide_attention->blend_product(&product, shares);
    else
        kernels->matmul[TK_F16](&product);
}

static void visit_in_integers(const tk_attention *job, const page_visit *visit, row_range rows)
{
    enum { FEW_ROWS = 8 }; /* for which a plain F16 matmul is faster, since it does not unpack the values first */
    const int n_rows = rows.end - rows.first, stride = tk_partial_floats(job->head_dim);
    tk_page_row *page_rows = job->scratch;
    const tk_matmul scores = {.m = n_rows,
                              .inputs = query_records(job) + rows.first,
                              .input_stride = (size_t)job->n_rows,
                              .out = page_rows->scores,
                              .out_stride = sizeof *page_rows / sizeof(float)};
    multiply_page(job, visit, false, scores, NULL);
    for (int i = 0; job->cap > 0 && i < n_rows; i++)
        tk_soft_cap(job->kernels, page_rows[i].scores, TK_PAGE_TOKENS, job->cap / job->scale);
    tk_softmax softmaxes[TK_ATTENTION_ROWS];
    job->kernels->wide_attention->weigh_rows(page_rows, n_rows, job->scale, softmaxes);

    const bool blends = visit->totals && (n_rows > FEW_ROWS || job->is_q8_0);
    float *out = (blends ? visit->totals : visit->partials) + rows.first * stride;
    tk_shares shares[TK_ATTENTION_ROWS];
    if (blends) merge_softmaxes(job, rows, softmaxes, visit->totals, shares);
    const tk_matmul sums = {.m = n_rows, .inputs = &page_rows->weights, .out = out, .out_stride = (size_t)stride};
    multiply_page(job, visit, true, sums, blends ? shares : NULL);
    if (blends) return;
    for (int i = 0; i < n_rows; i++) *softmax_of(job, out, i) = softmaxes[i];
    if (visit->totals) merge_rows(job, rows, out, visit->totals);
}

/* `partials` starts at the first of the rows. */
static void attend_in_halves(const tk_attention *job, const page_visit *visit, row_range rows, float *partials)
{
    const int dim = job->head_dim, n_rows = rows.end - rows.first, stride = tk_partial_floats(dim);
    tk_softmax softmaxes[BLOCK_ROWS];
    job->kernels->attend_in_halves(&(tk_half_page){visit->page, visit->page + key_bytes(dim), visit->next, dim, n_rows,
                                                   half_query(job, rows.first), partials, (size_t)stride, softmaxes});
    for (int i = 0, end; i < n_rows; i = end) {
        end = i + 1;
        if (softmaxes[i].sum != 0) {
            *softmax_of(job, partials, i) = softmaxes[i];
            continue;
        }
        while (end < n_rows && softmaxes[end].sum == 0) end++;
        attend_in_floats(job, visit, (row_range){rows.first + i, rows.first + end}, partials + i * stride);
    }
}

/* The rows among these that see some key from `begin` on, and some key before `end`. */
static row_range rows_seeing(const tk_attention *job, row_range rows, int begin, int end)
{
    while (rows.first < rows.end && job->visible[rows.first].end <= begin) rows.first++;
    while (rows.first < rows.end && job->visible[rows.end - 1].begin >= end) rows.end--;
    return rows;
}

static void visit_page(const tk_attention *job, const page_visit *visit)
{
    const int first_key = visit->position, last_key = first_key + TK_PAGE_TOKENS - 1;
    const row_range rows = rows_seeing(job, (row_range){0, job->n_rows}, first_key, last_key + 1);
    const row_range whole = has_integers(job) || has_halves(job) ? rows_seeing(job, rows, last_key, first_key + 1)
                                                                 : (row_range){rows.end, rows.end};
    visit_in_blocks(job, *visit, (row_range){rows.first, whole.first}, attend_in_floats);
    if (has_halves(job))
        visit_in_blocks(job, *visit, whole, attend_in_halves);
    else if (whole.first < whole.end)
        visit_in_integers(job, visit, whole);
    visit_in_blocks(job, *visit, (row_range){whole.end, rows.end}, attend_in_floats);
}

void tk_attention_page(const tk_attention *job, const uint8_t *page, int position, const uint8_t *next, float *partials)
{
    for (int row = 0; row < job->n_rows; row++) *softmax_of(job, partials, row) = (tk_softmax){0};
    visit_page(job, &(page_visit){page, next, position, partials, NULL});
}

void tk_attention_add_page(const tk_attention *job, const uint8_t *page, int position, const uint8_t *next,
                           float *partials, float *totals)
{
    visit_page(job, &(page_visit){page, next, position, partials, totals});
}

void tk_attention_start(const tk_attention *job, float *totals)
{
    memset(totals, 0, (size_t)job->n_rows * tk_partial_floats(job->head_dim) * sizeof *totals);
}

void tk_attention_add_sink(const tk_attention *job, float *totals, int row, float score)
{
    *softmax_of(job, totals, row) = (tk_softmax){score, 1};
}

void tk_attention_merge(const tk_attention *job, const float *partials, float *totals)
{
    merge_rows(job, (row_range){0, job->n_rows}, partials, totals);
}

void tk_attention_finish(const tk_attention *job, const float *totals, int row, float *out)
{
    const float *sums = totals + row * tk_partial_floats(job->head_dim);
    job->kernels->blend(out, sums, 1 / softmax_of(job, totals, row)->sum, sums, 0, job->head_dim);
}
