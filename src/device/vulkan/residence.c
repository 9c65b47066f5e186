/* Which operations the GPU takes, and where it finds their weights. */
#include "base/memory.h"
#include "device/vulkan/internal.h"
#include "device/vulkan/tables.h"

enum {
    MOST_WORKGROUPS = 65535, /* along one axis, on every driver */
    LONGEST_DELTA_KEY = 256, /* an eighth of which is in each thread's registers */
};

#define UPLOAD_BYTES (32 * TK_MIB)

static bool knows_matrices(const tk_setup *setup, const tk_op *op)
{
    const tk_matrix *matrix = &setup->model->matrices[op->matrix];
    for (int i = 1; i < tk_op_matrices(setup->model, op); i++)
        if (setup->types[op->matrix + i] != setup->types[op->matrix]) return false;
    return tk_vk_decodes(setup->types[op->matrix]) && matrix->k % 4 == 0 &&
           matrix->n <= MOST_WORKGROUPS * TK_PANEL_COLUMNS && (!tk_op_by_expert(op) || matrix->n % 4 == 0);
}

/* Shaders work on four floats at once. A row has room for that past its end, but a part of a row has not. */
bool tk_vk_knows(const tk_setup *setup, const tk_op *op)
{
    const tk_model *model = setup->model;
    switch (op->kind) {
    case TK_OP_EMBED:
    case TK_OP_ADD_EMBEDDING:
    case TK_OP_ROPE:
    case TK_OP_SWIGLU:
    case TK_OP_GEGLU:
    case TK_OP_CLAMPED_SWIGLU:
    case TK_OP_SIGMOID_GATE:
    case TK_OP_GELU:
    case TK_OP_GELU_TANH:
    case TK_OP_CLAMP:
    case TK_OP_ADD_GIVEN:
    case TK_OP_ADD:
    case TK_OP_SCALE:
    case TK_OP_SOFT_CAP:
    case TK_OP_SELECT:
    case TK_OP_ROUTE:
    case TK_OP_CONVOLVE: return true;
    case TK_OP_NORM: return op->norm_width % 4 == 0;
    case TK_OP_MATMUL:
    case TK_OP_EXPERT_MATMUL: return knows_matrices(setup, op);
    case TK_OP_KV_WRITE:
    case TK_OP_ATTENTION:
    case TK_OP_EVEN_HEADS:
    case TK_OP_ODD_HEADS: return model->layers[op->layer].head_dim % 4 == 0;
    case TK_OP_APPEND:
    case TK_OP_JOIN:
    case TK_OP_AVERAGE: return op->in_width % 4 == 0;
    case TK_OP_LAYER_NORM:
    case TK_OP_LAYER_PART:
    case TK_OP_MIX: return op->out_width % 4 == 0;
    case TK_OP_DELTA:
        return model->recurrent.key_dim % 4 == 0 && model->recurrent.key_dim <= LONGEST_DELTA_KEY &&
               model->recurrent.value_dim % 2 == 0;
    default: return false;
    }
}

/* An operation's matrices lie one after the other in the host's memory, each from a multiple of 128 bytes. */
static size_t weight_bytes(const tk_setup *setup, const tk_op *op)
{
    if (!tk_op_multiplies(op) || !tk_vk_knows(setup, op)) return 0;
    const tk_matrix *matrix = &setup->model->matrices[op->matrix];
    const size_t each_bytes = tk_packed_bytes(&(tk_packed){setup->types[op->matrix], matrix->k, .n = matrix->n});
    return tk_op_matrices(setup->model, op) * TK_ROUND_UP(each_bytes, 128);
}

static size_t room_for_pages(const tk_model *model, const tk_op *op)
{
    const tk_layer *layer = &model->layers[op->layer];
    return (size_t)TK_CEIL_DIV(TK_MIN(TK_VK_RESERVED_CONTEXT, model->trained_context), TK_PAGE_TOKENS) *
           layer->n_kv_heads * layer->head_bytes;
}

static size_t state_bytes(const tk_vk_adapter *adapter, const tk_setup *setup, const tk_op *op)
{
    if (op->kind != TK_OP_KV_WRITE || !tk_vk_knows(setup, op) || adapter->abilities & TK_VK_SHARES_ALL) return 0;
    return room_for_pages(setup->model, op);
}

size_t tk_vk_copies_bytes(const tk_vk_adapter *adapter, const tk_setup *setup)
{
    const tk_model *model = setup->model;
    size_t size_bytes = 0;
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++) {
        size_bytes += state_bytes(adapter, setup, op);
        if (!(adapter->abilities & TK_VK_SHARES_CONSTANTS)) size_bytes += weight_bytes(setup, op);
        if (model->role == TK_ROLE_ASSISTANT && op->kind == TK_OP_ATTENTION) size_bytes += room_for_pages(model, op);
    }
    return size_bytes;
}

size_t tk_vk_sequence_bytes(const tk_setup *setup, int n_tokens)
{
    const tk_model *model = setup->model;
    const size_t n_states = 2; /* a pass reads one and writes another */
    return (tk_kv_pages_for(&model->kv, TK_MIN(n_tokens, model->trained_context), setup->max_rows) +
            n_states * tk_recurrent_lay_out(&model->recurrent, model->kv.page_bytes).n_pages) *
           model->kv.page_bytes;
}

static tk_vk_place shared_weights(const tk_vk_runner *r, const tk_op *op)
{
    return tk_vk_sharing_find(r->options.sharing, r->host->weights[op->matrix].panels);
}

static size_t copied_bytes(const tk_vk_runner *r, const tk_op *op)
{
    const size_t size_bytes = weight_bytes(&r->host->setup, op);
    return size_bytes && !shared_weights(r, op).address ? size_bytes : 0;
}

/* A layer is taken whole or not at all, so that the activations cross the bus once. The output head counts apart. */
static int count_fitting(const tk_vk_runner *r)
{
    const tk_op *ops = r->model->ops;
    size_t size_bytes = 0;
    for (int i = 0, n_whole = 0; i < r->model->n_ops; i++) {
        if (i && (ops[i].layer != ops[i - 1].layer || ops[i].out == TK_SLOT_LOGITS)) n_whole = i;
        const size_t copy_bytes = copied_bytes(r, &ops[i]);
        size_bytes += copy_bytes + state_bytes(&r->gpu->adapter, &r->host->setup, &ops[i]);
        if (size_bytes > r->options.allowance_bytes || copy_bytes > r->gpu->adapter.largest_bytes) return n_whole;
    }
    return r->model->n_ops;
}

static size_t vector_bytes(const tk_vk_runner *r, const tk_op *op)
{
    if (!op->vector || !tk_vk_knows(&r->host->setup, op)) return 0;
    return sizeof(float) * (size_t)op->vector_floats;
}

static tk_vk_address copy_small(tk_vk_runner *r, const void *memory, size_t size_bytes)
{
    tk_vk_place place;
    tk_error err;
    if (!size_bytes) return 0;
    if (tk_vk_stream_note(r->stream, tk_vk_arena_take(&r->lasting, TK_ROUND_UP(size_bytes, 16), &place, &err), &err))
        tk_vk_stream_upload(r->stream, place, memory, size_bytes);
    return place.address;
}

static tk_status copy_vectors(tk_vk_runner *r, tk_error *err)
{
    tk_vk_stream_begin(r->stream, 0);
    for (int i = 0; i < r->n_resident; i++) {
        const tk_op *op = &r->model->ops[i];
        r->operands[i].vector = copy_small(r, op->vector, vector_bytes(r, op));
        if (!weight_bytes(&r->host->setup, op)) continue;
        const tk_type type = r->host->setup.types[op->matrix];
        uint32_t table[TK_VK_TABLE_WORDS];
        if (!r->tables[type]) r->tables[type] = copy_small(r, table, tk_vk_table_fill(type, table));
    }
    return tk_vk_stream_finish(r->stream, err);
}

static tk_status copy_matrices(tk_vk_runner *r, const tk_op *op, tk_vk_place *place, tk_error *err)
{
    const tk_packed *weights = &r->host->weights[op->matrix];
    const size_t size_bytes = weight_bytes(&r->host->setup, op);
    TK_TRY(tk_vk_arena_take(&r->lasting, size_bytes, place, err));
    for (size_t at = 0; at < size_bytes; at += UPLOAD_BYTES) {
        tk_vk_stream_begin(r->stream, 0);
        tk_vk_stream_upload(r->stream, tk_vk_after(*place, at), weights->panels + at,
                            TK_MIN(UPLOAD_BYTES, size_bytes - at));
        TK_TRY(tk_vk_stream_finish(r->stream, err));
    }
    return TK_OK;
}

tk_status tk_vk_settle(tk_vk_runner *r, size_t *spare_bytes, tk_error *err)
{
    const tk_op *ops = r->model->ops;
    r->operands = tk_calloc((size_t)r->model->n_ops, sizeof *r->operands);
    if (!r->operands) return tk_fail_memory(err, "preparing the GPU");
    r->n_resident = count_fitting(r);
    const tk_vk_adapter *adapter = &r->gpu->adapter;
    const bool shares = adapter->abilities & TK_VK_SHARES_CONSTANTS;
    if (!r->n_resident)
        return tk_fail(err, TK_NO_MEMORY, "out of memory: the %zu MiB %s hold no layer of the model",
                       (shares ? adapter->budget.free_bytes : r->options.allowance_bytes) / TK_MIB,
                       shares ? "that it can share" : "left for its copies");
    for (int i = 0; i < r->host->n_weight_blocks; i++)
        TK_TRY(tk_vk_sharing_publish(r->options.sharing, r->host->weight_blocks[i].memory, err));
    TK_TRY(copy_vectors(r, err));

    size_t done_bytes = 0, total_bytes = 0;
    for (int i = 0; i < r->n_resident; i++) total_bytes += copied_bytes(r, &ops[i]);
    for (int i = 0; i < r->n_resident; i++) {
        if (!weight_bytes(&r->host->setup, &ops[i])) continue;
        tk_vk_place place = shared_weights(r, &ops[i]);
        if (!place.address) {
            TK_TRY(copy_matrices(r, &ops[i], &place, err));
            done_bytes += copied_bytes(r, &ops[i]);
            if (!tk_progress_report(r->options.progress, "copying to the GPU", done_bytes, total_bytes))
                return tk_fail(err, TK_CANCELLED, "cancelled");
        }
        r->operands[i].weights = place.address;
    }
    *spare_bytes = r->options.allowance_bytes - total_bytes;
    return TK_OK;
}
