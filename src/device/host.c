#include "device/host.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/pool.h"

static size_t packed_bytes(const tk_setup *setup, int index)
{
    const tk_matrix *matrix = &setup->model->matrices[index];
    return TK_ROUND_UP(tk_packed_bytes(&(tk_packed){setup->types[index], matrix->k, .n = matrix->n}), 128);
}

static size_t matrix_bytes(const tk_setup *setup, const tk_op *op)
{
    size_t size_bytes = 0;
    for (int i = 0; i < tk_op_matrices(setup->model, op); i++) size_bytes += packed_bytes(setup, op->matrix + i);
    return size_bytes;
}

/* The size of the block that starts with the weights of operation `first`. */
static size_t block_bytes(const tk_setup *setup, int first, size_t largest_bytes)
{
    size_t size_bytes = 0;
    for (const tk_op *op = setup->model->ops + first; op < setup->model->ops + setup->model->n_ops; op++) {
        if (size_bytes && size_bytes + matrix_bytes(setup, op) > largest_bytes) break;
        size_bytes += matrix_bytes(setup, op);
    }
    return size_bytes;
}

/* In the order of use, so that decoding reads memory from one end to the other. */
static bool lay_out_weights(tk_host *host)
{
    const tk_setup *setup = &host->setup;
    const tk_model *model = setup->model;
    tk_region *block = NULL;
    size_t size_bytes = 0;
    for (int i = 0; i < model->n_ops; i++) {
        const tk_op *op = &model->ops[i];
        if (!matrix_bytes(setup, op)) continue;
        if (!block || block->used_bytes == size_bytes) {
            size_bytes = block_bytes(setup, i, setup->mapper ? setup->mapper->largest_bytes : SIZE_MAX);
            block = &host->weight_blocks[host->n_weight_blocks++];
            block->memory = tk_mapper_map(setup->mapper, size_bytes, true);
            if (!block->memory) return false;
        }
        for (int at = op->matrix; at < op->matrix + tk_op_matrices(model, op); at++)
            host->weights[at] = (tk_packed){setup->types[at], model->matrices[at].k, model->matrices[at].n,
                                            .panels = tk_region_take(block, packed_bytes(setup, at))};
    }
    return true;
}

/* Rows a multiple of 2 KiB apart would compete for the same cache sets. */
static size_t row_stride(int width)
{
    const size_t stride = TK_ROUND_UP((size_t)width, 16);
    return stride % 512 ? stride : stride + 16;
}

static size_t lay_out_activations(tk_host *host, uint8_t *memory)
{
    const tk_model *model = host->setup.model;
    const size_t rows = (size_t)host->setup.max_rows;
    bool is_product[TK_SLOT_COUNT] = {false};
    for (int i = 0; i < model->n_ops; i++)
        if (model->ops[i].kind == TK_OP_MATMUL) is_product[model->ops[i].out] = true;

    tk_region all = {memory, 0};
    for (int i = 0; i < model->n_ropes; i++)
        host->rotations[i] = tk_region_take(&all, rows * 2 * model->ropes[i].dims * sizeof(float));
    for (int copy = 0; copy < host->setup.n_copies; copy++)
        for (int slot = 0; slot < TK_SLOT_COUNT; slot++) {
            if (slot == TK_SLOT_LOGITS || (copy && !is_product[slot])) continue;
            const size_t stride = row_stride(model->slot_widths[slot]);
            host->slots[copy][slot] = (tk_rows){tk_region_take(&all, rows * stride * sizeof(float)), stride};
        }
    return all.used_bytes;
}

tk_host_size tk_host_measure(const tk_setup *setup)
{
    tk_host_size size = {0, lay_out_activations(&(tk_host){.setup = *setup}, NULL)};
    for (int i = 0; i < setup->model->n_ops; i++) size.weight_bytes += matrix_bytes(setup, &setup->model->ops[i]);
    return size;
}

typedef struct {
    const tk_host *host;
    int first_matrix;
    uint8_t *scratch;
    size_t scratch_bytes; /* for each thread */
    tk_first_failure failure;
} pack_job;

static int parts_of(const tk_host *host, int index)
{
    const tk_matrix *matrix = &host->setup.model->matrices[index];
    return !host->weights[index].panels ? 0 : matrix->tensor ? tk_pack_parts(matrix) : 1;
}

static void pack_parts(void *context, int first, int end, int thread)
{
    pack_job *job = context;
    const tk_host *host = job->host;
    for (int unit = first, index = job->first_matrix, before = 0; unit < end && !atomic_load(&job->failure.status);
         unit++) {
        while (unit >= before + parts_of(host, index)) before += parts_of(host, index++);
        const tk_matrix *matrix = &host->setup.model->matrices[index];
        const tk_packed *packed = &host->weights[index];
        tk_error err;
        uint8_t *scratch = job->scratch + thread * job->scratch_bytes;
        uint64_t digest = 0;
        if (matrix->tensor)
            tk_failure_note(&job->failure, tk_pack_part(matrix, packed, unit - before, scratch, &digest, &err), &err);
        else /* untouched pages would all be one page of zeros, and stay in cache */
            memset(packed->panels, 0, tk_packed_bytes(packed));
        host->digests[index] += digest;
    }
}

/* Several matrices at a time, in long claims: threads then fault in different huge pages, and read the file in long
 * runs. */
static tk_status pack_in_rounds(pack_job *job, tk_pool *pool, const tk_progress *progress, tk_error *err)
{
    const tk_host *host = job->host;
    const int n_matrices = host->setup.model->n_matrices;
    size_t done_bytes = 0, total_bytes = 0;
    for (int i = 0; i < n_matrices; i++) total_bytes += tk_packed_bytes(&host->weights[i]);
    for (int index = 0;;) {
        if (!tk_progress_report(progress, "loading", done_bytes, total_bytes))
            return tk_fail(err, TK_CANCELLED, "cancelled");
        if (index == n_matrices) return TK_OK;
        job->first_matrix = index;
        int n_parts = 0;
        for (const size_t goal = done_bytes + 128 * TK_MIB; index < n_matrices && done_bytes < goal; index++) {
            n_parts += parts_of(host, index);
            done_bytes += tk_packed_bytes(&host->weights[index]);
        }
        tk_pool_run(pool, n_parts, n_parts, pack_parts, job);
        TK_TRY(tk_failure_take(&job->failure, err));
    }
}

static tk_status pack_weights(const tk_host *host, const tk_cores *cores, const tk_progress *progress, tk_error *err)
{
    const tk_model *model = host->setup.model;
    pack_job job = {.host = host};
    for (int i = 0; i < model->n_matrices; i++)
        if (model->matrices[i].tensor)
            job.scratch_bytes =
                TK_MAX(job.scratch_bytes, TK_ROUND_UP(tk_pack_scratch_bytes(&model->matrices[i]), 4096));
    job.scratch = tk_map(cores->threads * job.scratch_bytes, false);
    tk_pool *pool = NULL;
    tk_status status = job.scratch ? tk_pool_create(cores, &pool, err) : tk_fail_memory(err, "loading the weights");
    if (status == TK_OK) {
        tk_pool_enter(pool);
        status = pack_in_rounds(&job, pool, progress, err);
        tk_pool_leave(pool);
    }
    tk_pool_destroy(pool);
    tk_unmap(job.scratch, cores->threads * job.scratch_bytes);
    return status;
}

static tk_status fill(tk_host *host, const tk_cores *cores, const tk_progress *progress, tk_error *err)
{
    host->size = tk_host_measure(&host->setup);
    host->weights = tk_calloc((size_t)host->setup.model->n_matrices, sizeof *host->weights);
    host->digests = tk_calloc((size_t)host->setup.model->n_matrices, sizeof *host->digests);
    host->weight_blocks = tk_calloc((size_t)host->setup.model->n_ops, sizeof *host->weight_blocks);
    host->working_memory = tk_mapper_map(host->setup.mapper, host->size.working_bytes, false);
    if (!host->weights || !host->digests || !host->weight_blocks || !host->working_memory || !lay_out_weights(host))
        return tk_fail(err, TK_NO_MEMORY, "out of memory: the system refused the %zu MiB that the model needs",
                       TK_CEIL_DIV(host->size.weight_bytes + host->size.working_bytes, TK_MIB));
    lay_out_activations(host, host->working_memory);
    const tk_model *model = host->setup.model;
    for (int i = 0; i < model->n_matrices; i++)
        if (!host->weights[i].panels && model->matrices[i].tensor)
            TK_TRY(tk_matrix_written_ns(&model->matrices[i], &host->weights[i].written_ns, err));
    return pack_weights(host, cores, progress, err);
}

tk_status tk_host_create(const tk_setup *setup, const tk_cores *cores, const tk_progress *progress, tk_host **out,
                         tk_error *err)
{
    *out = NULL;
    tk_host *host = tk_calloc(1, sizeof *host);
    if (!host) return tk_fail_memory(err, "loading the weights");
    host->setup = *setup;
    const tk_status status = fill(host, cores, progress, err);
    if (status == TK_OK)
        *out = host;
    else
        tk_host_destroy(host);
    return status;
}

void tk_host_destroy(tk_host *host)
{
    if (!host) return;
    for (int i = 0; i < host->n_weight_blocks; i++)
        tk_mapper_unmap(host->setup.mapper, host->weight_blocks[i].memory, host->weight_blocks[i].used_bytes);
    tk_mapper_unmap(host->setup.mapper, host->working_memory, host->size.working_bytes);
    tk_free(host->weight_blocks);
    tk_free(host->digests);
    tk_free(host->weights);
    tk_free(host);
}

tk_status tk_host_replace_workspace(tk_host *host, tk_error *err)
{
    uint8_t *memory = tk_mapper_map(host->setup.mapper, host->size.working_bytes, false);
    if (!memory) return tk_fail_memory(err, "moving the activations away from a device that hangs");
    tk_mapper_unmap(host->setup.mapper, host->working_memory, host->size.working_bytes);
    host->working_memory = memory;
    lay_out_activations(host, memory);
    return TK_OK;
}

/* Once for all layers and heads. The angle is a float product, as in the models' training. */
static void compute_rotations(const tk_host *host, int row, int position, tk_grid_place place)
{
    const int offsets[] = {[TK_AXIS_NONE] = 0, [TK_AXIS_ROW] = place.row, [TK_AXIS_COLUMN] = place.column};
    for (int i = 0; i < host->setup.model->n_ropes; i++) {
        const tk_rope *rope = &host->setup.model->ropes[i];
        float *cosines = host->rotations[i] + (size_t)row * 2 * rope->dims, *sines = cosines + rope->dims;
        const int n_steps = rope->growth_step ? TK_MAX(position, 0) / rope->growth_step : 0;
        const float magnitude = rope->magnitude * (1 + rope->growth * log1pf((float)n_steps));
        for (int j = 0; j < rope->dims / 2; j++) {
            const float angle = (float)(position + offsets[rope->axes[j]]) * rope->frequencies[j];
            const int first = rope->adjacent ? 2 * j : j, second = rope->adjacent ? 2 * j + 1 : j + rope->dims / 2;
            const float cosine = cosf(angle) * magnitude, sine = sinf(angle) * magnitude;
            cosines[first] = cosines[second] = cosine;
            sines[first] = -sine;
            sines[second] = sine;
        }
    }
}

static void add_row(float *out, tk_added_rows table, int index, int width)
{
    if (!table.rows) return;
    const float *row = table.rows + (size_t)TK_MIN(index, table.count - 1) * width;
    for (int i = 0; i < width; i++) out[i] += row[i];
}

static int position_of(const tk_span *span, int index)
{
    if (span->positions) return span->positions[index];
    const int at = span->depth + index;
    const tk_image_tile *tile = tk_tile_up_to(span->tiles, at);
    if (!tile) return at;
    if (at >= tile->end) return tile->next_position + at - tile->end;
    return tile->position + (tile->columns ? 0 : at - tile->begin);
}

tk_status tk_host_embed(const tk_host *host, const tk_op *op, int row, const tk_span *span, int index, void *scratch,
                        tk_error *err)
{
    const tk_matrix *matrix = &host->setup.model->matrices[op->matrix];
    float *out = host->slots[0][op->out].rows + (size_t)row * host->slots[0][op->out].stride;
    const int position = position_of(span, index), at = span->depth + index;
    const tk_image_tile *tile = tk_tile_at(span->tiles, at);
    compute_rotations(host, row, position, tile && tile->columns ? tk_tile_place(tile, at) : (tk_grid_place){0});
    if (tile) {
        memcpy(out, tk_tile_row(tile, at), matrix->k * sizeof *out);
        return TK_OK;
    }
    if (span->embeddings) {
        memcpy(out, span->embeddings + (size_t)index * matrix->k, matrix->k * sizeof *out);
        return TK_OK;
    }
    TK_TRY(tk_matrix_row(matrix, &host->weights[op->matrix], span->tokens[index], scratch, out, err));
    for (int i = 0; i < matrix->k; i++) out[i] *= op->scale;
    const bool is_second = span->second_segment && span->depth + index >= span->second_segment;
    add_row(out, host->setup.model->segments, is_second, matrix->k);
    add_row(out, host->setup.model->positions, position, matrix->k);
    return TK_OK;
}
