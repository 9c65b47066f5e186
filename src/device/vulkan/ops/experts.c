/* Records the choice of experts, and the list of choices that their matmuls go by. The host needs neither, so a job
 * goes on through a layer of experts without waiting. */
#include "device/vulkan/internal.h"

_Static_assert(TK_VK_MOST_EXPERTS == TK_MAX_EXPERTS && TK_VK_MOST_CHOSEN == TK_MAX_CHOSEN, "the shaders' limits");

enum { TILE_BYTES = 16 };

/* An expert's last tile may be short. */
static int most_tiles(const tk_experts *experts, int n_tokens, int tile_rows)
{
    const int n_choices = n_tokens * experts->n_chosen;
    return TK_MIN(n_choices, n_choices / tile_rows + experts->count);
}

size_t tk_vk_tiles_bytes(const tk_model *model, int n_rows)
{
    return (size_t)n_rows * model->experts.n_chosen * (TILE_BYTES + sizeof(uint32_t));
}

static struct tk_vk_routing describe(tk_vk_runner *r, const tk_op *op)
{
    const tk_experts *experts = &r->model->experts;
    tk_vk_job *job = &r->job;
    if (!job->tiles) job->tiles = tk_vk_take_scratch(r, tk_vk_tiles_bytes(r->model, job->batch->n_rows)).address;
    return (struct tk_vk_routing){
        .choices = tk_vk_row(r, 0, TK_SLOT_CHOICES, 0).address,
        .tiles = job->tiles,
        .order = job->tiles + (size_t)job->batch->n_rows * experts->n_chosen * TILE_BYTES,
        .choice_stride = 4 * tk_vk_stride(r, TK_SLOT_CHOICES),
        .n_tokens = (uint32_t)tk_rows_for(job->batch, op),
        .n_experts = (uint32_t)experts->count,
        .n_chosen = (uint32_t)experts->n_chosen,
        .is_normalized = experts->normalized,
        .is_by_sigmoid = experts->by_sigmoid,
    };
}

void tk_vk_route(tk_vk_runner *r, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    struct tk_vk_routing routing = describe(r, op);
    routing.scores = tk_vk_row(r, 0, op->in, 0).address;
    routing.score_stride = 4 * tk_vk_stride(r, op->in);
    routing.vector = r->operands[work->op].vector;
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->in), TK_VK_SLOT(op->out) | TK_VK_TILES);
    tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = TK_VK_ROUTE}, (tk_vk_grid){(int)routing.n_tokens, 1, 1},
                          &routing, sizeof routing);
    r->job.tile_rows = routing.n_tokens == 1; /* the shader sorts a lone token's choices itself */
}

int tk_vk_sort_choices(tk_vk_runner *r, const tk_op *op, int tile_rows, struct tk_vk_matmul *matmul)
{
    struct tk_vk_routing routing = describe(r, op);
    routing.tile_rows = (uint32_t)tile_rows;
    routing.n_tiles = (uint32_t)most_tiles(&r->model->experts, (int)routing.n_tokens, tile_rows);
    if (r->job.tile_rows != tile_rows) {
        tk_vk_stream_order(r->stream, TK_VK_SLOT(TK_SLOT_CHOICES), TK_VK_TILES);
        tk_vk_stream_dispatch(r->stream, (tk_vk_variant){.shader = TK_VK_SORT},
                              (tk_vk_grid){r->model->experts.count, 1, 1}, &routing, sizeof routing);
        r->job.tile_rows = tile_rows;
    }
    matmul->tiles = routing.tiles;
    matmul->order = routing.order;
    return (int)routing.n_tiles;
}

/* Where the GPU has a copy of the activations and only some of the choices, other devices' results lie between its own.
 * The host has the routing then, since it made the cut. */
void tk_vk_fetch_choices(tk_vk_runner *r, const tk_work *work)
{
    const tk_op *op = &r->model->ops[work->op];
    const size_t stride = r->host->slots[0][op->out].stride;
    const int n_chosen = r->model->experts.n_chosen, width = work->n.end;
    tk_vk_stream_order(r->stream, TK_VK_SLOT(op->out), 0);
    const float *staged = tk_vk_stream_download(r->stream, tk_vk_row(r, 0, op->out, 0),
                                                tk_rows_for(work->batch, op) * stride * sizeof(float));
    tk_host_order_choices(r->host, work->batch, r->choices);
    for (const int *choice = r->choices + work->m.begin; staged && choice < r->choices + work->m.end; choice++) {
        const size_t at = *choice / n_chosen * stride + (size_t)(*choice % n_chosen) * width;
        tk_vk_stream_deliver(r->stream, (tk_vk_delivery){tk_vk_host_row(r, 0, op->out, 0) + at, staged + at,
                                                         .n_rows = 1, .width = width});
    }
}
