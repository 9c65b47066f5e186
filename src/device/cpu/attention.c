/* Attention as a step. A tile is some query rows of one sequence and KV head, where a row is one head of one token:
 * the heads that share a KV head go together, so that its pages are read once. When there are too few tiles to keep the
 * threads busy, as in decoding, the pages are shared out instead. */
#include <string.h>

#include "device/cpu/internal.h"

typedef struct {
    const tk_cpu *cpu;
    const tk_op *op;
    const tk_layer *layer;
    tk_range rows; /* the tokens to do, counted through the spans */
    int group;     /* query heads for each KV head */
    int tile_rows; /* in a full tile */
    int max_pages; /* that any tile reads */
    int max_rows;  /* that any tile has */
} attention_job;

typedef struct {
    tk_attention rows;
    uint8_t *const *pages;
    int first_page, end_page;
    int slot_row, kv_head, first_row; /* the first of the span's tokens in the slots; the tile's first row among them */
} tile;

static size_t partials_bytes(const tk_layer *layer, int n_rows)
{
    return (size_t)n_rows * tk_partial_floats(layer->head_dim) * sizeof(float);
}

/* A tile's totals, one page's partials, its queries, and the kernels' own. */
size_t tk_cpu_attention_scratch_bytes(const tk_model *model)
{
    size_t size_bytes = 0;
    for (const tk_layer *layer = model->layers; layer < model->layers + model->n_layers; layer++)
        size_bytes = TK_MAX(size_bytes,
                            3 * partials_bytes(layer, TK_ATTENTION_ROWS) + tk_attention_scratch_bytes(layer->head_dim));
    return size_bytes;
}

static float *scratch_part(const attention_job *job, int thread, int part)
{
    return (float *)((uint8_t *)tk_cpu_scratch(job->cpu, thread) +
                     part * partials_bytes(job->layer, TK_ATTENTION_ROWS));
}

/* The job's tokens within a span whose first is at `span_row`; perhaps none. */
static tk_range tokens_in(const attention_job *job, const tk_span *span, int span_row)
{
    const int begin = TK_MAX(job->rows.begin, span_row);
    return (tk_range){begin, TK_MAX(begin, TK_MIN(job->rows.end, span_row + tk_span_rows(span, job->op)))};
}

static int tiles_per_head(const attention_job *job, const tk_span *span, int span_row)
{
    return TK_CEIL_DIV(tk_range_size(tokens_in(job, span, span_row)) * job->group, job->tile_rows);
}

static float *head_in(const attention_job *job, const tile *t, tk_slot slot, int row)
{
    const int in_span = t->first_row + row, head = t->kv_head * job->group + in_span % job->group;
    return tk_cpu_row_of(job->cpu, slot, t->slot_row + in_span / job->group) + head * job->layer->head_dim;
}

static void prefetch_head(const attention_job *job, const tile *t, tk_slot slot, int row)
{
    if (row + TK_CPU_ROWS_AHEAD < t->rows.n_rows)
        tk_cpu_prefetch(head_in(job, t, slot, row + TK_CPU_ROWS_AHEAD), t->rows.head_dim);
}

static void find_tile(const attention_job *job, int index, tile *t)
{
    const tk_layer *layer = job->layer;
    const tk_span *span = job->cpu->batch->spans;
    int span_row = 0;
    for (; index >= tiles_per_head(job, span, span_row) * layer->n_kv_heads; span_row += tk_span_rows(span++, job->op))
        index -= tiles_per_head(job, span, span_row) * layer->n_kv_heads;
    const tk_range tokens = tokens_in(job, span, span_row);
    t->slot_row = tokens.begin;
    /* A head's late tiles read the most pages, so they go first. */
    const int per_head = tiles_per_head(job, span, span_row);
    t->kv_head = index / per_head;
    t->first_row = (per_head - 1 - index % per_head) * job->tile_rows;
    t->pages = span->pages;

    tk_attention *rows = &t->rows;
    rows->kernels = job->cpu->kernels;
    rows->head_dim = layer->head_dim;
    rows->is_q8_0 = job->cpu->model->kv.is_q8_0;
    rows->scale = job->op->scale;
    rows->cap = job->op->cap;
    rows->n_rows = TK_MIN(job->tile_rows, tk_range_size(tokens) * job->group - t->first_row);
    const int first_index = span->depth + span->length - tk_span_rows(span, job->op) + tokens.begin - span_row;
    for (int row = 0; row < rows->n_rows; row++) {
        const tk_range visible = tk_visible_range(span, layer, first_index + (t->first_row + row) / job->group);
        rows->visible[row].begin = visible.begin;
        rows->visible[row].end = visible.end;
    }
    t->first_page = rows->visible[0].begin / TK_PAGE_TOKENS;
    t->end_page = TK_CEIL_DIV(rows->visible[rows->n_rows - 1].end, TK_PAGE_TOKENS);
}

static void gather_queries(const attention_job *job, tile *t, int thread)
{
    float *queries = scratch_part(job, thread, 2);
    for (int row = 0; row < t->rows.n_rows; row++) {
        prefetch_head(job, t, job->op->in, row);
        memcpy(queries + row * t->rows.head_dim, head_in(job, t, job->op->in, row), t->rows.head_dim * sizeof(float));
    }
    t->rows.queries = queries;
    t->rows.scratch = scratch_part(job, thread, 3);
    tk_attention_prepare(&t->rows);
}

/* Without `totals`, it only fills `partials`. */
static void attend(const attention_job *job, const tile *t, int page, float *partials, float *totals)
{
    const tk_kv_shape *shape = &job->cpu->model->kv;
    const uint8_t *head = tk_kv_head(shape, t->pages, page, job->layer, t->kv_head);
    const uint8_t *next = page + 1 < t->end_page
                              ? tk_kv_head(shape, t->pages, page + 1, job->layer, t->kv_head)
                              : tk_kv_head(shape, t->pages, t->first_page, job->layer, t->kv_head + 1);
    if (totals)
        tk_attention_add_page(&t->rows, head, page * TK_PAGE_TOKENS, next, partials, totals);
    else
        tk_attention_page(&t->rows, head, page * TK_PAGE_TOKENS, next, partials);
}

static void start(const attention_job *job, const tile *t, float *totals)
{
    const float *sinks = job->op->vector;
    tk_attention_start(&t->rows, totals);
    for (int row = 0; sinks && row < t->rows.n_rows; row++)
        tk_attention_add_sink(&t->rows, totals, row,
                              sinks[t->kv_head * job->group + (t->first_row + row) % job->group]);
}

static void finish(const attention_job *job, const tile *t, const float *totals)
{
    for (int row = 0; row < t->rows.n_rows; row++) {
        prefetch_head(job, t, job->op->out, row);
        tk_attention_finish(&t->rows, totals, row, head_in(job, t, job->op->out, row));
    }
}

static void run_tiles(void *context, int first, int end, int thread)
{
    const attention_job *job = context;
    float *totals = scratch_part(job, thread, 0), *partials = scratch_part(job, thread, 1);
    for (int index = first; index < end; index++) {
        tile t;
        find_tile(job, index, &t);
        gather_queries(job, &t, thread);
        start(job, &t, totals);
        for (int page = t.first_page; page < t.end_page; page++) attend(job, &t, page, partials, totals);
        finish(job, &t, totals);
    }
}

static float *shared_partials(const attention_job *job, int unit)
{
    return job->cpu->partials + unit * partials_bytes(job->layer, job->max_rows) / sizeof(float);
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
        if (page < t.end_page) attend(job, &t, page, shared_partials(job, unit), NULL);
    }
}

static void merge_pages(void *context, int first, int end, int thread)
{
    const attention_job *job = context;
    float *totals = scratch_part(job, thread, 0);
    for (int index = first; index < end; index++) {
        tile t;
        find_tile(job, index, &t);
        start(job, &t, totals);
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
    const size_t needed_bytes = (size_t)n_tiles * job->max_pages * partials_bytes(job->layer, job->max_rows);
    return job->max_pages > 2 && needed_bytes <= TK_CPU_PARTIAL_BYTES;
}

static int count_tiles(const attention_job *job)
{
    const tk_micro_batch *batch = job->cpu->batch;
    int n_tiles = 0;
    for (int i = 0, row = 0; i < batch->n_spans; row += tk_span_rows(&batch->spans[i++], job->op))
        n_tiles += tiles_per_head(job, &batch->spans[i], row) * job->layer->n_kv_heads;
    return n_tiles;
}

void tk_cpu_attention_step(tk_cpu *cpu, const tk_work *work)
{
    const tk_op *op = &cpu->model->ops[work->op];
    const tk_layer *layer = &cpu->model->layers[op->layer];
    attention_job job = {
        .cpu = cpu, .op = op, .layer = layer, .rows = work->m, .group = layer->n_heads / layer->n_kv_heads};
    /* Large tiles unpack a page for more rows at once, but the threads need several each to finish together. */
    job.tile_rows = TK_ATTENTION_ROWS;
    while (job.tile_rows > TK_ATTENTION_ROWS / 4 && count_tiles(&job) < 4 * cpu->n_threads) job.tile_rows /= 2;
    const int n_tiles = count_tiles(&job);
    if (should_share_pages(&job, n_tiles)) {
        tk_pool_run(cpu->pool, n_tiles * job.max_pages, job.max_pages, run_pages, &job);
        tk_pool_run(cpu->pool, n_tiles, 1, merge_pages, &job);
    } else {
        tk_pool_run(cpu->pool, n_tiles, 4, run_tiles, &job);
    }
}
