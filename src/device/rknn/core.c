#include "device/rknn/core.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "device/rknn/check.h"
#include "device/rknn/layout.h"

enum { OPERANDS = 3, MOST_COPY_BYTES = 32 << 20 };

/* Without a buffer, it is the context's own memory for copies of A (at offset 0) or of C (at 1). */
typedef struct {
    tk_rknn_place place;
    uint32_t size_bytes;
    tk_rknn_memory *memory;
} view;

typedef struct tk_rknn_configuration {
    tk_rknn_shape shape; /* M is 0 if it is dynamic */
    int domain;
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

tk_status tk_rknn_context_create(const tk_rknn_runtime *runtime, tk_rknn_shape shape, int domain, tk_rknn_context *out,
                                 tk_rknn_tensors *tensors, tk_error *err)
{
    const int n_shapes = shape.m ? 1 : TK_RKNN_HEIGHTS;
    tk_rknn_shape shapes[TK_RKNN_HEIGHTS];
    for (int i = 0; i < n_shapes; i++)
        shapes[i] = (tk_rknn_shape){shape.m ? shape.m : tk_rknn_height(i), shape.k, shape.n};
    /* The header says that a dynamic context ignores this shape, but Rockchip's example gives the largest. */
    tk_rknn_info info = {shapes[n_shapes - 1].m,
                         shape.k,
                         shape.n,
                         .type = TK_RKNN_INT8_TO_INT32,
                         .b_layout = TK_RKNN_NATIVE_LAYOUT,
                         .ac_layout = TK_RKNN_NATIVE_LAYOUT,
                         .iommu_domain_id = domain};
    memset(tensors, 0, (size_t)n_shapes * sizeof *tensors);
    tk_rknn_context context = *out = 0;
    TK_TRY(shape.m
               ? TK_RKNN_CALL(runtime, err, matmul_create, &context, &info, tensors)
               : TK_RKNN_CALL(runtime, err, matmul_create_dynamic_shape, &context, &info, n_shapes, shapes, tensors));
    tk_status status = TK_OK;
    for (int i = 0; status == TK_OK && i < n_shapes; i++) status = expect_layouts(&tensors[i], shapes[i], err);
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
    for (size_t i = 0; i < oldest->n_views; i++) {
        core->runtime->destroy_mem(oldest->context, oldest->views[i].memory);
        if (!oldest->views[i].place.buffer) core->copy_bytes -= oldest->views[i].size_bytes;
    }
    core->n_views -= (int)oldest->n_views;
    core->runtime->matmul_destroy(oldest->context);
    tk_free(oldest->views);
    tk_free(oldest);
}

void tk_rknn_core_release(tk_rknn_core *core)
{
    while (core->n_configurations) close_oldest(core);
}

static bool lacks_room_for_a_job(const tk_rknn_core *core)
{
    const int n_files = (core->n_configurations + 1) * TK_RKNN_FILES_OF_CONTEXT + core->n_views + OPERANDS;
    return core->n_configurations && (core->n_configurations == TK_RKNN_MOST_CONTEXTS || n_files > core->most_files ||
                                      core->copy_bytes > MOST_COPY_BYTES);
}

static tk_status add_configuration(tk_rknn_core *core, tk_rknn_shape shape, int domain, tk_error *err)
{
    configuration *added = tk_calloc(1, sizeof *added);
    if (!added) return tk_fail_memory(err, "making a context");
    added->shape = shape;
    added->domain = domain;
    tk_status status = tk_rknn_context_create(core->runtime, shape, domain, &added->context, added->tensors, err);
    if (status != TK_OK) {
        tk_free(added);
        return status;
    }
    core->configurations[core->n_configurations++] = added;
    status = TK_RKNN_CALL(core->runtime, err, matmul_set_core_mask, added->context, TK_RKNN_FIRST_CORE << core->index);
    core->is_refused = status != TK_OK;
    if (status != TK_OK) close_oldest(core);
    return status;
}

/* Puts the configuration for a shape first, if there is one. */
static bool find_configuration(tk_rknn_core *core, tk_rknn_shape shape, int domain)
{
    for (int i = 0; i < core->n_configurations; i++) {
        configuration *found = core->configurations[i];
        if (memcmp(&found->shape, &shape, sizeof shape) != 0 || found->domain != domain) continue;
        memmove(core->configurations + 1, core->configurations, (size_t)i * sizeof(configuration *));
        core->configurations[0] = found;
        return true;
    }
    return false;
}

static tk_status add_view(tk_rknn_core *core, view *added, tk_error *err)
{
    configuration *own = core->configurations[0];
    const tk_rknn_memory *buffer = added->place.buffer;
    if (!tk_reserve(&own->views, &own->capacity, own->n_views + 1, sizeof *own->views))
        return tk_fail_memory(err, "importing a buffer");
    errno = 0;
    added->memory = buffer ? core->runtime->create_mem_from_fd(own->context, buffer->fd, buffer->virt_addr,
                                                               added->size_bytes, (int32_t)added->place.offset)
                           : core->runtime->create_mem(own->context, added->size_bytes);
    if (!added->memory)
        return tk_fail(err, TK_IO, "rknn_create_mem%s failed: %s", buffer ? "_from_fd" : "",
                       errno ? strerror(errno) : "no reason");
    own->views[own->n_views++] = *added;
    core->n_views++;
    if (buffer) return TK_OK;
    core->copy_bytes += added->size_bytes;
    /* If it was cleared through the CPU's caches, such a line would later overwrite what the NPU wrote. */
    return TK_RKNN_CALL(core->runtime, err, mem_sync, own->context, added->memory, TK_RKNN_SYNC_TO_DEVICE);
}

static bool find_view(const configuration *own, view *wanted)
{
    for (const view *known = own->views; own->n_views && known < own->views + own->n_views; known++)
        if (known->place.buffer == wanted->place.buffer && known->place.offset == wanted->place.offset &&
            known->size_bytes == wanted->size_bytes) {
            wanted->memory = known->memory;
            return true;
        }
    return false;
}

/* What a job runs on. */
typedef struct {
    tk_rknn_shape shape; /* of its configuration */
    int domain;
    view views[OPERANDS];
} equipment;

/* A sync covers a whole buffer, so copies have buffers of several sizes. */
static equipment equipment_for(const tk_rknn_core *core, const tk_rknn_job *job)
{
    const uint32_t k = (uint32_t)job->shape.k, n = (uint32_t)job->shape.n;
    const bool copies = core->method.copies;
    uint32_t m = copies && !core->method.has_fixed_shapes ? TK_RKNN_ROW_STEP : (uint32_t)job->shape.m;
    while (m < (uint32_t)job->shape.m) m *= 2;
    return (equipment){{core->method.has_fixed_shapes ? job->shape.m : 0, job->shape.k, job->shape.n},
                       job->domain,
                       {{copies ? (tk_rknn_place){NULL, 0} : job->a, m * k, NULL},
                        {job->b, k * n, NULL},
                        {copies ? (tk_rknn_place){NULL, 1} : job->c, m * n * (uint32_t)sizeof(int32_t), NULL}}};
}

static bool find_equipment(tk_rknn_core *core, equipment *wanted)
{
    bool has_all = find_configuration(core, wanted->shape, wanted->domain);
    for (int i = 0; has_all && i < OPERANDS; i++) has_all = find_view(core->configurations[0], &wanted->views[i]);
    return has_all;
}

static tk_status make_equipment(tk_rknn_core *core, equipment *wanted, tk_error *err)
{
    while (lacks_room_for_a_job(core)) close_oldest(core);
    while (!find_configuration(core, wanted->shape, wanted->domain)) /* finding it puts it first */
        TK_TRY(add_configuration(core, wanted->shape, wanted->domain, err));
    for (int i = 0; i < OPERANDS; i++)
        if (!find_view(core->configurations[0], &wanted->views[i])) TK_TRY(add_view(core, &wanted->views[i], err));
    return TK_OK;
}

/* Whether binding copies anything is not documented, so all three are bound anew, and after A has been written. Nor is
 * it known whether syncing a view does anything, so none is synced. */
static tk_status multiply(tk_rknn_core *core, const tk_rknn_job *job, const equipment *own, tk_error *err)
{
    const tk_rknn_runtime *runtime = core->runtime;
    const tk_rknn_context context = core->configurations[0]->context;
    tk_rknn_tensors *tensors = &core->configurations[0]->tensors[own->shape.m ? 0 : tk_rknn_height_index(job->shape.m)];
    tk_rknn_shape shape = job->shape;
    tk_rknn_memory *a = own->views[0].memory, *b = own->views[1].memory, *c = own->views[2].memory;
    if (core->method.copies) {
        memcpy(a->virt_addr, tk_rknn_address(job->a), tensors->a.size);
        TK_TRY(TK_RKNN_CALL(runtime, err, mem_sync, context, a, TK_RKNN_SYNC_TO_DEVICE));
    }
    if (!own->shape.m) TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_dynamic_shape, context, &shape));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_io_mem, context, a, &tensors->a));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_io_mem, context, b, &tensors->b));
    TK_TRY(TK_RKNN_CALL(runtime, err, matmul_set_io_mem, context, c, &tensors->c));
    const int result = runtime->matmul_run(context);
    core->is_refused = result < 0 && result != TK_RKNN_TIMED_OUT;
    TK_TRY(tk_rknn_status(result, "matmul_run", err));
    if (core->method.copies) {
        TK_TRY(TK_RKNN_CALL(runtime, err, mem_sync, context, c, TK_RKNN_SYNC_FROM_DEVICE));
        memcpy(tk_rknn_address(job->c), c->virt_addr, tensors->c.size);
    } else {
        runtime->flush(tk_rknn_address(job->c), tensors->c.size);
    }
    return TK_OK;
}

static tk_status run_and_check(tk_rknn_core *core, const tk_rknn_job *job, tk_error *err)
{
    equipment own = equipment_for(core, job);
    tk_status status = TK_OK;
    core->is_refused = false;
    if (!find_equipment(core, &own)) {
        pthread_rwlock_wrlock(core->library_lock);
        status = make_equipment(core, &own, err);
        pthread_rwlock_unlock(core->library_lock);
    }
    pthread_rwlock_rdlock(core->library_lock);
    if (status == TK_OK) status = multiply(core, job, &own, err);
    pthread_rwlock_unlock(core->library_lock);
    TK_TRY(status);

    const tk_rknn_operands operands = {job->shape, tk_rknn_address(job->a), tk_rknn_address(job->b),
                                       tk_rknn_address(job->c)};
    bool *is_checked = &core->configurations[0]->is_checked[tk_rknn_height_index(job->shape.m)];
    TK_TRY((*is_checked && !job->checks_all ? tk_rknn_check_some : tk_rknn_check_all)(&operands, &core->random, err));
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
