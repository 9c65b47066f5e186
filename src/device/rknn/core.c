#include "device/rknn/core.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "device/rknn/check.h"
#include "device/rknn/layout.h"

enum { OPERANDS = 3 };

typedef struct {
    tk_rknn_place place;
    uint32_t size_bytes;
    tk_rknn_memory *memory;
} view;

typedef struct tk_rknn_configuration {
    int k, n, domain;
    tk_rknn_context context;
    tk_rknn_tensors tensors[TK_RKNN_HEIGHTS];
    bool is_checked[TK_RKNN_HEIGHTS];
    view *views;
    size_t n_views, capacity;
} configuration;

static tk_status expect(const tk_rknn_tensor *tensor, char name, int type, const int dims[4], tk_error *err)
{
    const uint32_t n_dims = dims[3] ? 4 : 3;
    size_t size_bytes = type == TK_RKNN_TENSOR_INT32 ? sizeof(int32_t) : 1;
    bool agrees = tensor->type == type && tensor->n_dims == n_dims;
    for (uint32_t i = 0; i < n_dims; i++) {
        agrees &= tensor->dims[i] == (uint32_t)dims[i];
        size_bytes *= (size_t)dims[i];
    }
    if (agrees && tensor->size == size_bytes) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED,
                   "this NPU's layout is not the RK3588's: %c has type %d, %u bytes and dimensions %u, %u, %u, %u; "
                   "want %d, %zu and %d, %d, %d, %d",
                   name, tensor->type, tensor->size, tensor->dims[0], tensor->dims[1], tensor->dims[2], tensor->dims[3],
                   type, size_bytes, dims[0], dims[1], dims[2], dims[3]);
}

static tk_status expect_layouts(const tk_rknn_tensors *tensors, tk_rknn_shape s, tk_error *err)
{
    enum { A = TK_RKNN_A_GROUP, B = TK_RKNN_B_TILE, C = TK_RKNN_C_GROUP };
    TK_TRY(expect(&tensors->a, 'A', TK_RKNN_TENSOR_INT8, (int[4]){s.k / A, s.m, A}, err));
    TK_TRY(expect(&tensors->b, 'B', TK_RKNN_TENSOR_INT8, (int[4]){s.n / B, s.k / B, B, B}, err));
    return expect(&tensors->c, 'C', TK_RKNN_TENSOR_INT32, (int[4]){s.n / C, s.m, C}, err);
}

tk_status tk_rknn_context_create(const tk_rknn_runtime *runtime, int k, int n, int domain, tk_rknn_context *out,
                                 tk_rknn_tensors *tensors, tk_error *err)
{
    tk_rknn_shape shapes[TK_RKNN_HEIGHTS];
    for (int i = 0; i < TK_RKNN_HEIGHTS; i++) shapes[i] = (tk_rknn_shape){tk_rknn_height(i), k, n};
    /* The header says that this shape is ignored, but Rockchip's example gives the largest. */
    tk_rknn_info info = {TK_RKNN_MOST_ROWS,
                         k,
                         n,
                         .type = TK_RKNN_INT8_TO_INT32,
                         .b_layout = TK_RKNN_NATIVE_LAYOUT,
                         .ac_layout = TK_RKNN_NATIVE_LAYOUT,
                         .iommu_domain_id = domain};
    memset(tensors, 0, TK_RKNN_HEIGHTS * sizeof *tensors);
    tk_rknn_context context = *out = 0;
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_create_dynamic_shape, &context, &info, TK_RKNN_HEIGHTS, shapes, tensors));
    tk_status status = TK_OK;
    for (int i = 0; status == TK_OK && i < TK_RKNN_HEIGHTS; i++) status = expect_layouts(&tensors[i], shapes[i], err);
    if (status == TK_OK)
        *out = context;
    else
        runtime->matmul_destroy(context);
    return status;
}

/* A view goes only with its context, since the library may keep a pointer to the one that it last had bound. */
static void close_oldest(tk_rknn_core *core)
{
    configuration *oldest = core->configurations[--core->n_configurations];
    for (size_t i = 0; i < oldest->n_views; i++) core->runtime->destroy_mem(oldest->context, oldest->views[i].memory);
    core->n_views -= (int)oldest->n_views;
    core->runtime->matmul_destroy(oldest->context);
    tk_free(oldest->views);
    tk_free(oldest);
}

void tk_rknn_core_release(tk_rknn_core *core)
{
    while (core->n_configurations) close_oldest(core);
}

static void leave_room_for_a_job(tk_rknn_core *core)
{
    while (core->n_configurations == TK_RKNN_MOST_CONTEXTS ||
           (core->n_configurations &&
            (core->n_configurations + 1) * TK_RKNN_FILES_OF_CONTEXT + core->n_views + OPERANDS > core->most_files))
        close_oldest(core);
}

static tk_status add_configuration(tk_rknn_core *core, const tk_rknn_job *job, tk_error *err)
{
    configuration *added = tk_calloc(1, sizeof *added);
    if (!added) return tk_fail_memory(err, "making a context");
    added->k = job->shape.k;
    added->n = job->shape.n;
    added->domain = job->domain;
    tk_status status =
        tk_rknn_context_create(core->runtime, added->k, added->n, added->domain, &added->context, added->tensors, err);
    if (status != TK_OK) {
        tk_free(added);
        return status;
    }
    core->configurations[core->n_configurations++] = added;
    status = TK_RKNN_CALL(core->runtime, err, matmul_set_core_mask, added->context, TK_RKNN_FIRST_CORE << core->index);
    if (status != TK_OK) close_oldest(core);
    return status;
}

static bool serves(const configuration *candidate, const tk_rknn_job *job)
{
    return candidate->k == job->shape.k && candidate->n == job->shape.n && candidate->domain == job->domain;
}

/* Puts the job's configuration first. */
static tk_status configure(tk_rknn_core *core, const tk_rknn_job *job, tk_error *err)
{
    leave_room_for_a_job(core);
    int index = 0;
    while (index < core->n_configurations && !serves(core->configurations[index], job)) index++;
    if (index == core->n_configurations) TK_TRY(add_configuration(core, job, err));
    configuration *found = core->configurations[index];
    memmove(core->configurations + 1, core->configurations, (size_t)index * sizeof(configuration *));
    core->configurations[0] = found;
    return TK_OK;
}

static tk_status find_view(tk_rknn_core *core, tk_rknn_place place, uint32_t size_bytes, tk_rknn_memory **out,
                           tk_error *err)
{
    configuration *own = core->configurations[0];
    for (size_t i = 0; i < own->n_views; i++) {
        const view *known = &own->views[i];
        *out = known->memory;
        if (known->place.buffer == place.buffer && known->place.offset == place.offset &&
            known->size_bytes == size_bytes)
            return TK_OK;
    }
    if (!tk_reserve(&own->views, &own->capacity, own->n_views + 1, sizeof *own->views))
        return tk_fail_memory(err, "importing a buffer");
    errno = 0;
    *out = core->runtime->create_mem_from_fd(own->context, place.buffer->fd, place.buffer->virt_addr, size_bytes,
                                             (int32_t)place.offset);
    if (!*out) return tk_fail(err, TK_IO, "rknn_create_mem_from_fd failed: %s", errno ? strerror(errno) : "no reason");
    own->views[own->n_views++] = (view){place, size_bytes, *out};
    core->n_views++;
    return TK_OK;
}

/* Whether binding copies anything is not documented, so all three are bound anew, and after A has been written. */
static tk_status multiply(tk_rknn_core *core, const tk_rknn_job *job, int height_index, tk_error *err)
{
    const tk_rknn_runtime *runtime = core->runtime;
    const tk_rknn_context context = core->configurations[0]->context;
    tk_rknn_tensors *tensors = &core->configurations[0]->tensors[height_index];
    tk_rknn_shape shape = job->shape;
    tk_rknn_memory *a = NULL, *b = NULL, *c = NULL;
    TK_TRY(find_view(core, job->a, tensors->a.size, &a, err));
    TK_TRY(find_view(core, job->b, tensors->b.size, &b, err));
    TK_TRY(find_view(core, job->c, tensors->c.size, &c, err));
    TK_TRY(TK_RKNN_CALL(runtime, err, mem_sync, context, a, TK_RKNN_SYNC_TO_DEVICE));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_dynamic_shape, context, &shape));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_io_mem, context, a, &tensors->a));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_io_mem, context, b, &tensors->b));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_io_mem, context, c, &tensors->c));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_run, context));
    return TK_RKNN_CALL(runtime, err, mem_sync, context, c, TK_RKNN_SYNC_FROM_DEVICE);
}

static tk_status run_and_check(tk_rknn_core *core, const tk_rknn_job *job, tk_error *err)
{
    const int height_index = tk_rknn_height_index(job->shape.m);
    TK_TRY(configure(core, job, err));
    TK_TRY(multiply(core, job, height_index, err));
    const tk_rknn_operands operands = {job->shape, tk_rknn_address(job->a), tk_rknn_address(job->b),
                                       tk_rknn_address(job->c)};
    bool *is_checked = &core->configurations[0]->is_checked[height_index];
    TK_TRY((*is_checked ? tk_rknn_check_some : tk_rknn_check_all)(&operands, &core->random, err));
    *is_checked = true;
    return TK_OK;
}

tk_status tk_rknn_core_run(tk_rknn_core *core, const tk_rknn_job *job, tk_error *err)
{
    const tk_status status = run_and_check(core, job, err);
    if (status == TK_OK) return TK_OK;
    return tk_fail_within(err, status, "RKNN core %d, domain %d, M=%d K=%d N=%d", core->index, job->domain,
                          job->shape.m, job->shape.k, job->shape.n);
}
