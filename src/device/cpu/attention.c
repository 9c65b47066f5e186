/* Attention as a step. A tile is some query rows of one sequence and KV head, where a row is one head of one token:
 * the heads that share a KV head go together, so that its pages are read once. When there are too few tiles to keep the
 * threads busy, as in decoding, the pages are shared out instead. */
#include <string.h>

#include "device/cpu/internal.h"

typedef struct {
    const tk_cpu *cpu;
    const tk_op *op;
    tk_range rows; /* the tokens to do, counted through the spans */
    int group;     /* query heads for each KV head */
    int max_pages; /* that any tile reads */
    int max_rows;  /* that any tile has */
} attention_job;

typedef struct {
    tk_attention rows;
    uint8_t *const *pages;
    size_t head_offset;
    int first_page, end_page;
    int slot_row, kv_head, first_row; /* the first of the span's tokens in the slots; the tile's first row among them */
} tile;

static size_t partials_bytes(const tk_model *model, int n_rows)
{
    return (size_t)n_rows * tk_partial_floats(model->head_dim) * sizeof(float);
}

/* A tile's totals, one page's partials, its queries, and an expanded page. */
size_t tk_cpu_attention_scratch_bytes(const tk_model *model)
{
    return 3 * partials_bytes(model, TK_ATTENTION_ROWS) + tk_head_page_bytes(model->head_dim);
}

static float *scratch_part(const attention_job *job, int thread, int part)
{
    return (float *)((uint8_t *)tk_cpu_scratch(job->cpu, thread) +
                     part * partials_bytes(job->cpu->model, TK_ATTENTION_ROWS));
}

/* The job's tokens within a span whose first is at `span_row`; perhaps none. */
static tk_range tokens_in(const attention_job *job, const tk_span *span, int span_row)
{
    const int begin = TK_MAX(job->rows.begin, span_row);
    return (tk_range){begin, TK_MAX(begin, TK_MIN(job->rows.end, span_row + tk_span_rows(span, job->op)))};
}

static int tiles_per_head(const attention_job *job, const tk_span *span, int span_row)
{
    return TK_CEIL_DIV(tk_range_size(tokens_in(job, span, span_row)) * job->group, TK_ATTENTION_ROWS);
}

static float *head_in(const attention_job *job, const tile *t, tk_slot slot, int row)
{
    const int in_span = t->first_row + row, head = t->kv_head * job->group + in_span % job->group;
    return tk_cpu_row_of(job->cpu, slot, t->slot_row + in_span / job->group) + head * job->cpu->model->head_dim;
}

static void find_tile(const attention_job *job, int index, tile *t)
{
    const tk_model *model = job->cpu->model;
    const tk_span *span = job->cpu->batch->spans;
    int span_row = 0;
    for (; index >= tiles_per_head(job, span, span_row) * model->n_kv_heads; span_row += tk_span_rows(span++, job->op))
        index -= tiles_per_head(job, span, span_row) * model->n_kv_heads;
    const tk_range tokens = tokens_in(job, span, span_row);
    t->slot_row = tokens.begin;
    /* A head's late tiles read the most pages, so they go first. */
    const int per_head = tiles_per_head(job, span, span_row);
    t->kv_head = index / per_head;
    t->first_row = (per_head - 1 - index % per_head) * TK_ATTENTION_ROWS;
    t->pages = span->pages;
    t->head_offset = tk_kv_head_offset(tk_kv_shape_of(model), job->op->layer, t->kv_head);

    tk_attention *rows = &t->rows;
    rows->kernels = job->cpu->kernels;
    rows->head_dim = model->head_dim;
    rows->scale = job->op->scale;
    rows->n_rows = TK_MIN(TK_ATTENTION_ROWS, tk_range_size(tokens) * job->group - t->first_row);
    const int first_position = span->position + span->length - tk_span_rows(span, job->op) + tokens.begin - span_row;
    const int window = model->layers[job->op->layer].window;
    for (int row = 0; row < rows->n_rows; row++) {
        const int end = first_position + (t->first_row + row) / job->group + 1;
        rows->visible[row].begin = window ? TK_MAX(end - window, 0) : 0;
        rows->visible[row].end = end;
    }
    t->first_page = rows->visible[0].begin / TK_PAGE_TOKENS;
    t->end_page = TK_CEIL_DIV(rows->visible[rows->n_rows - 1].end, TK_PAGE_TOKENS);
}

static void gather_queries(const attention_job *job, tile *t, int thread)
{
    float *queries = scratch_part(job, thread, 2);
    for (int row = 0; row < t->rows.n_rows; row++)
        memcpy(queries + row * t->rows.head_dim, head_in(job, t, job->op->in, row), t->rows.head_dim * sizeof(float));
    t->rows.queries = queries;
}

static void attend(const attention_job *job, const tile *t, int page, float *partials, int thread)
{
    const tk_kv_shape shape = tk_kv_shape_of(job->cpu->model);
    const uint8_t *head = t->pages[page] + t->head_offset;
    const uint8_t *next = page + 1 < t->end_page ? t->pages[page + 1] + t->head_offset
                                                 : t->pages[t->first_page] + t->head_offset + tk_kv_head_bytes(shape);
    if (shape.is_q8_0) {
        uint8_t *expanded = (uint8_t *)scratch_part(job, thread, 3);
        const int n_tokens = TK_MIN(t->rows.visible[t->rows.n_rows - 1].end - page * TK_PAGE_TOKENS, TK_PAGE_TOKENS);
        tk_q8_page_expand(t->rows.kernels, head, shape.head_dim, n_tokens, expanded);
        head = expanded;
    }
    tk_attention_page(&t->rows, head, page * TK_PAGE_TOKENS, next, partials);
}

static void finish(const attention_job *job, const tile *t, const float *totals)
{
    for (int row = 0; row < t->rows.n_rows; row++)
        tk_attention_finish(&t->rows, totals, row, head_in(job, t, job->op->out, row));
}

static void run_tiles(void *context, int first, int end, int thread)
{
    const attention_job *job = context;
    float *totals = scratch_part(job, thread, 0), *partials = scratch_part(job, thread, 1);
    for (int index = first; index < end; index++) {
        tile t;
        find_tile(job, index, &t);
        gather_queries(job, &t, thread);
        tk_attention_start(&t.rows, totals);
        for (int page = t.first_page; page < t.end_page; page++) {
            attend(job, &t, page, partials, thread);
            tk_attention_merge(&t.rows, partials, totals);
        }
        finish(job, &t, totals);
    }
}

static float *shared_partials(const attention_job *job, int unit)
{
    return job->cpu->partials + unit * partials_bytes(job->cpu->model, job->max_rows) / sizeof(float);
}

/* A unit is one of max_pages of a tile. */
static void run_pages(void *context, int first, int end, int thread)
{
    const attention_job *job = context;
    tile t;
    for (int unit = first; unit < end; unit++) {
        if (unit == first || unit % job->max_pages == 0) {
            find_tile(job, unit / job->max_pages, &t);
            gather_queries(job, &t, thread);
        }
        const int page = t.first_page + unit % job->max_pages;
        if (page < t.end_page) attend(job, &t, page, shared_partials(job, unit), thread);
    }
}

static void merge_pages(void *context, int first, int end, int thread)
{
    const attention_job *job = context;
    float *totals = scratch_part(job, thread, 0);
    for (int index = first; index < end; index++) {
        tile t;
        find_tile(job, index, &t);
        tk_attention_start(&t.rows, totals);
        for (int page = 0; page < t.end_page - t.first_page; page++)
            tk_attention_merge(&t.rows, shared_partials(job, index * job->max_pages + page), totals);
        finish(job, &t, totals);
    }
}

static bool should_share_pages(attention_job *job, int n_tiles)
{
    if (job->cpu->n_threads == 1 || n_tiles >= 2 * job->cpu->n_threads) return false;
    for (int index = 0; index < n_tiles; index++) {
        tile t;
        find_tile(job, index, &t);
        job->max_pages = TK_MAX(job->max_pages, t.end_page - t.first_page);
        job->max_rows = TK_MAX(job->max_rows, t.rows.n_rows);
    }
    const size_t needed_bytes = (size_t)n_tiles * job->max_pages * partials_bytes(job->cpu->model, job->max_rows);
    return job->max_pages > 2 && needed_bytes <= TK_CPU_PARTIAL_BYTES;
}

void tk_cpu_attention_step(tk_cpu *cpu, const tk_work *work)
{
    const tk_model *model = cpu->model;
    attention_job job = {
        .cpu = cpu, .op = &model->ops[work->op], .rows = work->m, .group = model->n_heads / model->n_kv_heads};
    int n_tiles = 0;
    for (int i = 0, row = 0; i < cpu->batch->n_spans; row += tk_span_rows(&cpu->batch->spans[i++], job.op))
        n_tiles += tiles_per_head(&job, &cpu->batch->spans[i], row) * model->n_kv_heads;
    if (should_share_pages(&job, n_tiles)) {
        tk_pool_run(cpu->pool, n_tiles * job.max_pages, job.max_pages, run_pages, &job);
        tk_pool_run(cpu->pool, n_tiles, 1, merge_pages, &job);
    } else {
        tk_pool_run(cpu->pool, n_tiles, 4, run_tiles, &job);
    }
}
