/* Gives the GPU a job's KV pages: the host's own where they are shared, and otherwise copies.
 *
 * The host's page is always the true one. A copy holds the resident layers, and knows for each how many of its tokens
 * are current. What the GPU writes goes to both, and what others have written is sent when it is first needed.
 *
 * An assistant reads another model's pages, which its own GPU context cannot share. Its layers read only two of that
 * model's, a full one and one with a window, so its copies hold just those. */
#include <string.h>

#include "base/memory.h"
#include "device/vulkan/internal.h"

typedef struct {
    const uint8_t *page;
    tk_vk_place place;
    uint64_t last_job;
    uint8_t n_current[]; /* by layer */
} page_copy;

/* Keys and values on their way to the host's pages. */
typedef struct {
    const tk_op *op;
    tk_vk_tokens tokens;
    const float *keys, *values;
} late_write;

struct tk_vk_pages {
    tk_vk_runner *runner;
    size_t copy_bytes, allowance_bytes;
    struct {
        size_t offset;
        int writer; /* the layer whose count of current tokens holds for this one */
    } in_copy[TK_MAX_LAYERS];
    tk_vk_arena local, spilled;
    page_copy **copies; /* by the page's address */
    size_t n_copies, copy_capacity;

    /* The job's pages, span after span, and within a span part after part. */
    uint64_t n_jobs;
    tk_vk_address table; /* 0 until they are listed */
    tk_vk_address *addresses;
    page_copy **listed; /* NULL for one that is shared or not held */
    size_t *span_starts;
    size_t address_capacity, listed_capacity, span_capacity;
    late_write *writes;
    size_t n_writes, write_capacity;
};

/* Of the first copy whose page is not below this one. */
static size_t index_of(const tk_vk_pages *p, const void *page)
{
    size_t low = 0;
    for (size_t high = p->n_copies; low < high;) {
        const size_t middle = (low + high) / 2;
        if ((uintptr_t)p->copies[middle]->page < (uintptr_t)page)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static page_copy *find_copy(const tk_vk_pages *p, const void *page)
{
    const size_t index = index_of(p, page);
    return index < p->n_copies && p->copies[index]->page == page ? p->copies[index] : NULL;
}

static void outdate(void *listener, const void *page, int first_token)
{
    const tk_vk_pages *p = listener;
    page_copy *copy = find_copy(p, page);
    for (int layer = 0; copy && layer < p->runner->model->n_layers; layer++)
        copy->n_current[layer] = (uint8_t)TK_MIN(copy->n_current[layer], first_token);
}

static size_t layer_bytes(const tk_layer *layer)
{
    return layer->n_kv_heads * layer->head_bytes;
}

/* A layer that writes keys reads its own, even in pages that it shares with another. */
static void lay_out_copies(tk_vk_pages *p)
{
    const tk_model *model = p->runner->model;
    bool writes[TK_MAX_LAYERS] = {0};
    for (const tk_op *op = model->ops; op < model->ops + p->runner->n_resident; op++) {
        if (!tk_op_traits_of(op)->uses_kv) continue;
        const tk_layer *layer = &model->layers[op->layer];
        writes[op->layer] |= op->kind == TK_OP_KV_WRITE;
        int writer = writes[op->layer] ? op->layer : layer->source;
        size_t offset = layer->offset;
        if (model->role == TK_ROLE_ASSISTANT) {
            for (writer = 0; !model->layers[writer].window != !layer->window;) writer++;
            offset = writer == op->layer ? p->copy_bytes : p->in_copy[writer].offset;
        }
        p->in_copy[op->layer].offset = offset;
        p->in_copy[op->layer].writer = writer;
        p->copy_bytes = TK_MAX(p->copy_bytes, offset + layer_bytes(layer));
    }
}

tk_status tk_vk_pages_create(tk_vk_runner *runner, size_t allowance_bytes, tk_vk_pages **out, tk_error *err)
{
    tk_vk_pages *p = *out = tk_calloc(1, sizeof *p);
    if (!p) return tk_fail_memory(err, "preparing the GPU");
    p->runner = runner;
    lay_out_copies(p);
    p->allowance_bytes = allowance_bytes;
    p->local = (tk_vk_arena){runner->gpu, TK_VK_LOCAL, .least_bytes = 4 * p->copy_bytes};
    p->spilled = (tk_vk_arena){runner->gpu, TK_VK_STAGING, .least_bytes = 4 * p->copy_bytes};
    runner->options.sharing->outdate = outdate;
    runner->options.sharing->listener = p;
    return TK_OK;
}

void tk_vk_pages_destroy(tk_vk_pages *p)
{
    if (!p) return;
    p->runner->options.sharing->listener = NULL;
    tk_vk_arena_reset(&p->local, 0);
    tk_vk_arena_reset(&p->spilled, 0);
    for (size_t i = 0; i < p->n_copies; i++) tk_free(p->copies[i]);
    tk_free(p->copies);
    tk_free(p->addresses);
    tk_free(p->listed);
    tk_free(p->span_starts);
    tk_free(p->writes);
    tk_free(p);
}

/* Removes the copy that has gone unused for longest, unless the job uses them all. */
static tk_vk_place evict(tk_vk_pages *p)
{
    size_t oldest = 0;
    for (size_t i = 1; i < p->n_copies; i++)
        if (p->copies[i]->last_job < p->copies[oldest]->last_job) oldest = i;
    if (!p->n_copies || p->copies[oldest]->last_job == p->n_jobs) return (tk_vk_place){0};
    const tk_vk_place place = p->copies[oldest]->place;
    tk_free(p->copies[oldest]);
    memmove(p->copies + oldest, p->copies + oldest + 1, (--p->n_copies - oldest) * sizeof *p->copies);
    return place;
}

/* A context that outgrows the GPU's memory goes on in the host's, read across the bus. */
static tk_status find_room(tk_vk_pages *p, tk_vk_place *place, tk_error *err)
{
    if (p->allowance_bytes >= p->copy_bytes && tk_vk_arena_take(&p->local, p->copy_bytes, place, err) == TK_OK) {
        p->allowance_bytes -= p->copy_bytes;
        return TK_OK;
    }
    p->allowance_bytes = 0;
    *place = evict(p);
    return place->address ? TK_OK : tk_vk_arena_take(&p->spilled, p->copy_bytes, place, err);
}

static tk_status add_copy(tk_vk_pages *p, const uint8_t *page, page_copy **out, tk_error *err)
{
    tk_vk_place place;
    TK_TRY(find_room(p, &place, err));
    const bool has_room = tk_reserve(&p->copies, &p->copy_capacity, p->n_copies + 1, sizeof *p->copies);
    page_copy *copy = has_room ? tk_calloc(1, sizeof *copy + (size_t)p->runner->model->n_layers) : NULL;
    if (!copy) return tk_fail_memory(err, "copying the KV cache");
    copy->page = page;
    copy->place = place;
    copy->last_job = p->n_jobs;
    const size_t index = index_of(p, page);
    memmove(p->copies + index + 1, p->copies + index, (p->n_copies++ - index) * sizeof *p->copies);
    *out = p->copies[index] = copy;
    return TK_OK;
}

static size_t rows_in(const tk_span *span)
{
    return TK_CEIL_DIV((size_t)span->depth + span->length, TK_PAGE_TOKENS);
}

static size_t pages_in(const tk_vk_pages *p, const tk_span *span)
{
    return rows_in(span) * p->runner->model->kv.n_parts;
}

/* In the order of the job's list. */
static const uint8_t *page_of(const tk_vk_pages *p, const tk_span *span, size_t index)
{
    return span->pages[index % rows_in(span) * p->runner->model->kv.n_parts + index / rows_in(span)];
}

static bool reads_part(const tk_model *model, size_t part)
{
    for (int i = 0; i < model->n_layers; i++)
        if ((size_t)model->layers[i].part == part) return true;
    return false;
}

static tk_status list_pages(tk_vk_pages *p, tk_error *err)
{
    tk_vk_runner *r = p->runner;
    const tk_micro_batch *batch = r->job.batch;
    size_t count = 0;
    for (int i = 0; i < batch->n_spans; i++) count += pages_in(p, &batch->spans[i]);
    if (!tk_reserve(&p->addresses, &p->address_capacity, count, sizeof *p->addresses) ||
        !tk_reserve(&p->listed, &p->listed_capacity, count, sizeof *p->listed) ||
        !tk_reserve(&p->span_starts, &p->span_capacity, (size_t)batch->n_spans, sizeof *p->span_starts))
        return tk_fail_memory(err, "recording a job");

    /* The copies that exist are all marked before any is evicted. */
    count = 0;
    for (int i = 0; i < batch->n_spans; i++) {
        p->span_starts[i] = count;
        for (size_t page = 0; page < pages_in(p, &batch->spans[i]); page++, count++) {
            page_copy *copy = find_copy(p, page_of(p, &batch->spans[i], page));
            if (copy) copy->last_job = p->n_jobs;
        }
    }
    for (int i = 0; i < batch->n_spans; i++)
        for (size_t at = p->span_starts[i], page = 0; page < pages_in(p, &batch->spans[i]); page++, at++) {
            const uint8_t *memory = page_of(p, &batch->spans[i], page);
            p->addresses[at] = memory ? tk_vk_sharing_find(r->options.sharing, memory).address : 0;
            p->listed[at] = NULL;
            if (!memory || p->addresses[at] || !reads_part(r->model, page / rows_in(&batch->spans[i]))) continue;
            p->listed[at] = find_copy(p, memory);
            if (!p->listed[at]) TK_TRY(add_copy(p, memory, &p->listed[at], err));
            p->addresses[at] = p->listed[at]->place.address;
        }

    const tk_vk_place table = tk_vk_take_scratch(r, count * sizeof *p->addresses);
    tk_vk_stream_order(r->stream, 0, TK_VK_PAGES);
    tk_vk_stream_upload(r->stream, table, p->addresses, count * sizeof *p->addresses);
    p->table = table.address;
    return TK_OK;
}

void tk_vk_pages_begin(tk_vk_pages *p)
{
    p->n_jobs++;
    p->table = 0;
    p->n_writes = 0;
}

/* Where a layer's pages of a span start in the job's list. */
static size_t list_start(const tk_vk_pages *p, int span, const tk_layer *layer)
{
    return p->span_starts[span] + layer->part * rows_in(&p->runner->job.batch->spans[span]);
}

static page_copy *copy_at(const tk_vk_pages *p, int span, const tk_layer *layer, int position)
{
    return p->listed[list_start(p, span, layer) + (size_t)position / TK_PAGE_TOKENS];
}

static int page_start(int position)
{
    return position - position % TK_PAGE_TOKENS;
}

tk_vk_span tk_vk_pages_open(tk_vk_pages *p, const tk_layer *layer, tk_vk_tokens tokens, tk_range needed)
{
    tk_vk_stream *stream = p->runner->stream;
    tk_error err;
    if (!p->table && tk_vk_stream_is_sound(stream)) tk_vk_stream_note(stream, list_pages(p, &err), &err);
    if (!tk_vk_stream_is_sound(stream)) return (tk_vk_span){0};

    const size_t offset = p->in_copy[layer - p->runner->model->layers].offset;
    const int writer = p->in_copy[layer - p->runner->model->layers].writer;
    bool is_sending = false;
    for (int position = page_start(needed.begin); position < needed.end; position += TK_PAGE_TOKENS) {
        page_copy *copy = copy_at(p, tokens.span, layer, position);
        const int n_needed = TK_MIN(needed.end - position, TK_PAGE_TOKENS);
        if (!copy || copy->n_current[writer] >= n_needed) continue;
        if (!is_sending) tk_vk_stream_order(stream, 0, TK_VK_PAGES);
        is_sending = true;
        tk_vk_stream_upload(stream, tk_vk_after(copy->place, offset), copy->page + layer->offset, layer_bytes(layer));
        copy->n_current[writer] = (uint8_t)n_needed;
    }
    return (tk_vk_span){p->table + list_start(p, tokens.span, layer) * sizeof *p->addresses, (uint32_t)(offset / 8),
                        (uint32_t)(layer->head_bytes / 8), (uint32_t)tokens.position, (uint32_t)tokens.n_tokens};
}

static const float *fetch(tk_vk_runner *r, tk_slot slot, tk_vk_tokens tokens)
{
    return tk_vk_stream_download(r->stream, tk_vk_row(r, 0, slot, tokens.row),
                                 (size_t)tokens.n_tokens * r->host->slots[0][slot].stride * sizeof(float));
}

void tk_vk_pages_written(tk_vk_pages *p, const tk_op *op, tk_vk_tokens tokens)
{
    tk_vk_runner *r = p->runner;
    if (!tk_vk_stream_is_sound(r->stream)) return;
    const tk_layer *layer = &r->model->layers[op->layer];
    const int end = tokens.position + tokens.n_tokens;
    bool has_copies = false;
    for (int position = page_start(tokens.position); position < end; position += TK_PAGE_TOKENS) {
        page_copy *copy = copy_at(p, tokens.span, layer, position);
        if (copy) copy->n_current[op->layer] = (uint8_t)TK_MIN(end - position, TK_PAGE_TOKENS);
        has_copies |= copy != NULL;
    }
    if (!has_copies) return;
    tk_error err;
    if (tk_reserve(&p->writes, &p->write_capacity, p->n_writes + 1, sizeof *p->writes))
        p->writes[p->n_writes++] = (late_write){op, tokens, fetch(r, op->in, tokens), fetch(r, op->other, tokens)};
    else
        tk_vk_stream_note(r->stream, tk_fail_memory(&err, "recording a job"), &err);
}

void tk_vk_pages_forget(tk_vk_pages *p)
{
    for (size_t i = 0; i < p->n_copies; i++)
        if (p->copies[i]->last_job == p->n_jobs) outdate(p, p->copies[i]->page, 0);
}

void tk_vk_pages_deliver(tk_vk_pages *p)
{
    const tk_vk_runner *r = p->runner;
    const tk_rows *slots = r->host->slots[0];
    for (size_t i = 0; i < p->n_writes; i++) {
        const late_write *w = &p->writes[i];
        for (int row = 0; row < w->tokens.n_tokens; row++)
            tk_kv_write(r->options.kernels, &r->model->kv, r->job.batch->spans[w->tokens.span].pages,
                        w->tokens.position + row, &r->model->layers[w->op->layer],
                        w->keys + row * slots[w->op->in].stride, w->values + row * slots[w->op->other].stride);
    }
}
