/* Gives the NPU its own copy of the weights: rotated, at 8 bits with a scale for each output, in its layout. */
#include <string.h>

#include "base/memory.h"
#include "base/pool.h"
#include "device/rknn/cache.h"
#include "device/rknn/internal.h"
#include "model/weights/fingerprint.h"

/* Change it when the rotation, the rounding or the layout changes, so that stored weights are made anew. */
enum { RECIPE = 1 };

typedef struct {
    tk_rknn *self;
    tk_pool *pool;
    tk_rknn_cache cache;

    int matrix;
    tk_rknn_weights weights;
    tk_first_failure failure;
} loader;

static void requantize_tiles(void *context, int first, int end, int thread)
{
    loader *job = context;
    const tk_host *host = job->self->host;
    const tk_rknn_weights *to = &job->weights;
    float *stored = (float *)(job->self->scratch + thread * job->self->scratch_bytes), *floats = stored + to->k;
    const int segment_k = tk_rknn_segment_k(to->k, job->self->estimate.segment_k);
    for (int output = first * TK_RKNN_B_TILE; output < end * TK_RKNN_B_TILE; output++) {
        tk_error err;
        const tk_status status = tk_matrix_row(&host->setup.model->matrices[job->matrix], &host->weights[job->matrix],
                                               output, stored, floats, &err);
        tk_failure_note(&job->failure, status, &err);
        if (status != TK_OK) return;
        to->scales[output] = tk_rknn_put_weights(&job->self->rotation, floats, to->k, segment_k, to->n, output,
                                                 to->codes, floats + to->k);
    }
}

/* Segments count only where they differ from the RK3588's, so that its stored weights keep their keys. */
static uint64_t recipe_for(const tk_rknn *self, int k)
{
    const int segment_k = tk_rknn_segment_k(k, self->estimate.segment_k);
    const uint64_t segments = segment_k == tk_rknn_segment_k(k, TK_RKNN_LONGEST_SEGMENT) ? 0 : (uint64_t)segment_k;
    return segments << 32 | RECIPE << 1 | self->settings.rotates;
}

static tk_status fill(loader *job, tk_error *err)
{
    const tk_host *host = job->self->host;
    const uint64_t key =
        tk_matrix_fingerprint(&host->setup.model->matrices[job->matrix], host->setup.types[job->matrix],
                              host->digests[job->matrix], recipe_for(job->self, job->weights.k));
    if (tk_rknn_cache_read(&job->cache, key, &job->weights)) return TK_OK;
    const int n_tiles = job->weights.n / TK_RKNN_B_TILE;
    tk_pool_run(job->pool, n_tiles, n_tiles, requantize_tiles, job);
    TK_TRY(tk_failure_take(&job->failure, err));
    tk_rknn_cache_write(&job->cache, key, &job->weights);
    return TK_OK;
}

/* Matrices without weights are only timed, and the NPU has no cache that one would stay in, so those alike share. */
static bool can_share(const tk_rknn *self, int op, int other)
{
    const tk_model *model = self->host->setup.model;
    const tk_matrix *own = &model->matrices[model->ops[op].matrix], *its = &model->matrices[model->ops[other].matrix];
    return !own->tensor && own->k == its->k && own->n == its->n &&
           self->selection.ops[op].domain == self->selection.ops[other].domain;
}

static tk_status load(loader *job, int op, int previous, tk_error *err)
{
    tk_rknn *self = job->self;
    const tk_model *model = self->host->setup.model;
    const tk_matrix *matrix = &model->matrices[model->ops[op].matrix];
    const size_t size_bytes = (size_t)matrix->k * matrix->n;
    const int domain = self->selection.ops[op].domain;
    tk_rknn_copy *copy = &self->copies[op];
    copy->scales = tk_calloc((size_t)matrix->n, sizeof *copy->scales);
    if (!copy->scales) return tk_fail_memory(err, "requantising the weights");
    if (previous >= 0 && can_share(self, op, previous)) {
        copy->codes = self->copies[previous].codes;
        return TK_OK;
    }
    TK_TRY(tk_rknn_npu_allocate(self->npu, domain, size_bytes, &copy->codes, err));
    job->matrix = model->ops[op].matrix;
    job->weights = (tk_rknn_weights){matrix->k, matrix->n, copy->codes->virt_addr, copy->scales};
    if (matrix->tensor)
        TK_TRY(fill(job, err));
    else
        memset(job->weights.codes, 0, size_bytes);
    return tk_rknn_npu_publish(self->npu, domain, copy->codes, err);
}

static uint64_t kept_bytes(const tk_rknn *self, int op)
{
    const tk_model *model = self->host->setup.model;
    if (!self->selection.ops[op].is_kept) return 0;
    return (uint64_t)model->matrices[model->ops[op].matrix].k * model->matrices[model->ops[op].matrix].n;
}

static tk_status load_all(loader *job, tk_error *err)
{
    const tk_rknn *self = job->self;
    const int n_ops = self->host->setup.model->n_ops;
    uint64_t done_bytes = 0, total_bytes = 0;
    for (int op = 0; op < n_ops; op++) total_bytes += kept_bytes(self, op);
    for (int op = 0, previous = -1; op < n_ops; op++) {
        if (!self->selection.ops[op].is_kept) continue;
        TK_TRY(load(job, op, previous, err));
        previous = op;
        done_bytes += kept_bytes(self, op);
        if (!tk_progress_report(&self->start.progress, "loading the NPU", done_bytes, total_bytes))
            return tk_fail(err, TK_CANCELLED, "cancelled");
    }
    return TK_OK;
}

tk_status tk_rknn_load_weights(tk_rknn *self, tk_error *err)
{
    loader job = {.self = self};
    TK_TRY(tk_pool_create(self->start.cores, &job.pool, err));
    job.cache = tk_rknn_cache_open(self->settings.cache_bytes, self->start.log);
    tk_pool_enter(job.pool);
    const tk_status status = load_all(&job, err);
    tk_pool_leave(job.pool);
    tk_rknn_cache_close(&job.cache);
    tk_pool_destroy(job.pool);
    return status;
}
