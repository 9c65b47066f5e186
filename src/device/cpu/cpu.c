/* The CPU device's life, and the loop over a submission's steps. */
#include "device/cpu/cpu.h"

#include <assert.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/region.h"
#include "device/cpu/internal.h"

/* A row as the file has it, and in TK_OP_ADD_EMBEDDING its floats too. */
static size_t embedding_bytes(const tk_model *model)
{
    return (size_t)TK_MAX(model->matrices[0].k, 2 * model->slot_widths[TK_SLOT_LAYER_INPUTS]) * sizeof(float);
}

static size_t lay_out(tk_cpu *cpu, const tk_setup *setup)
{
    const tk_model *model = setup->model;
    const size_t rows = (size_t)setup->max_rows;
    size_t row_records = 0;
    for (int i = 0; i < model->n_matrices; i++)
        row_records =
            TK_MAX(row_records, tk_record_count(cpu->kernels->input_format(setup->types[i]), model->matrices[i].k));
    cpu->scratch_bytes = TK_MAX(tk_cpu_matmul_scratch_bytes(), tk_cpu_attention_scratch_bytes(model));
    cpu->scratch_bytes =
        TK_MAX(cpu->scratch_bytes, TK_MAX(tk_cpu_experts_scratch_bytes(), tk_cpu_delta_scratch_bytes(model)));
    cpu->scratch_bytes = TK_ROUND_UP(TK_MAX(cpu->scratch_bytes, embedding_bytes(model)), 4096);

    tk_region all = {cpu->memory, 0};
    cpu->scratch = tk_region_take(&all, (size_t)cpu->n_threads * cpu->scratch_bytes);
    cpu->rows = tk_region_take(&all, rows * sizeof(tk_cpu_row));
    cpu->records = tk_region_take(&all, rows * row_records * sizeof(tk_record));
    cpu->partials = tk_region_take(&all, cpu->n_threads > 1 ? TK_CPU_PARTIAL_BYTES : 0);
    tk_cpu_lay_out_experts(cpu, setup, &all);
    return all.used_bytes;
}

size_t tk_cpu_memory_needed(const tk_kernels *kernels, int n_threads, const tk_setup *setup)
{
    return lay_out(&(tk_cpu){.kernels = kernels, .n_threads = n_threads}, setup);
}

static size_t memory_needed(const tk_device *device, const tk_setup *setup)
{
    const tk_cpu *cpu = (const tk_cpu *)device;
    return tk_cpu_memory_needed(cpu->kernels, cpu->n_threads, setup);
}

static tk_status prepare(tk_device *device, const tk_host *host, tk_error *err)
{
    tk_cpu *cpu = (tk_cpu *)device;
    cpu->host = host;
    cpu->model = host->setup.model;
    cpu->memory_bytes = memory_needed(device, &host->setup);
    cpu->memory = tk_map(cpu->memory_bytes, true);
    if (!cpu->memory) return tk_fail_memory(err, "preparing the CPU's buffers");
    lay_out(cpu, &host->setup);
    return TK_OK;
}

static void bind(tk_cpu *cpu, const tk_micro_batch *batch)
{
    cpu->batch = batch;
    cpu->quantized = (tk_cpu_input){0};
    int row = 0, output = 0;
    for (const tk_span *span = batch->spans; span < batch->spans + batch->n_spans; span++)
        for (int i = 0; i < span->length; i++, row++) {
            cpu->rows[row] = (tk_cpu_row){span, i, 0};
            if (i >= span->length - span->n_outputs) cpu->rows[output++].origin = row;
        }
}

/* Returns how many pieces of work it did. */
static int run_step(tk_cpu *cpu, const tk_work *work, int n_work, int n_whole)
{
    const tk_op *op = &cpu->model->ops[work->op];
    switch (work->kind) {
    case TK_WORK_CONVERT_IN:
    case TK_WORK_CONVERT_OUT: return tk_cpu_rows_step(cpu, work, n_work, n_whole);
    case TK_WORK_REDUCE: tk_cpu_reduce_step(cpu, work); return 1;
    case TK_WORK_COMPUTE: break;
    }
    if (tk_op_traits_of(op)->by_row) return tk_cpu_rows_step(cpu, work, n_work, n_whole);
    switch (op->kind) {
    case TK_OP_MATMUL: return tk_cpu_matmul_step(cpu, work, n_whole);
    case TK_OP_ATTENTION: tk_cpu_attention_step(cpu, work); return 1;
    case TK_OP_EXPERT_MATMUL: return tk_cpu_experts_step(cpu, work, n_whole);
    case TK_OP_ROUTE: tk_cpu_route_step(cpu, op); return 1;
    case TK_OP_DELTA: tk_cpu_delta_step(cpu, op); return 1;
    case TK_OP_CONVOLVE: tk_cpu_convolve_step(cpu, op); return 1;
    case TK_OP_JOIN:
    case TK_OP_AVERAGE: tk_cpu_join_step(cpu, op); return 1;
    case TK_OP_SELECT: tk_cpu_select_step(cpu, op); return 1;
    default: assert(!"the CPU runs every kind of operation"); return 1;
    }
}

static tk_status run(tk_device *device, const tk_submission *submission, tk_error *err)
{
    tk_cpu *cpu = (tk_cpu *)device;
    for (int i = 0, whole_end = 0; i < submission->n_work;) {
        TK_TRY(tk_submission_check(submission, err));
        const tk_work *work = &submission->work[i];
        if (i == 0 || work->batch != cpu->batch) bind(cpu, work->batch);
        if (i >= whole_end) whole_end = i + tk_cpu_count_whole(cpu, work, submission->n_work - i);

        const int64_t start_ns = submission->times ? tk_now_ns() : 0;
        const int end = i + run_step(cpu, work, submission->n_work - i, whole_end - i);
        TK_TRY(tk_failure_take(&cpu->failure, err));
        for (const int64_t end_ns = submission->times ? tk_now_ns() : 0; i < end; i++)
            if (submission->times) submission->times[i] = (tk_interval){start_ns, end_ns};
    }
    return TK_OK;
}

static void submit(tk_device *device, tk_submission *submission)
{
    tk_device_thread_submit(((tk_cpu *)device)->thread, submission);
}

static tk_status run_on_caller(tk_device *device, const tk_submission *submission, tk_error *err)
{
    tk_cpu *cpu = (tk_cpu *)device;
    tk_pool_enter(cpu->pool);
    const tk_status status = run(device, submission, err);
    tk_pool_leave(cpu->pool);
    return status;
}

static void destroy(tk_device *device)
{
    tk_cpu *cpu = (tk_cpu *)device;
    tk_device_thread_destroy(cpu->thread);
    tk_pool_destroy(cpu->pool);
    tk_unmap(cpu->memory, cpu->memory_bytes);
    tk_free(cpu);
}

tk_status tk_cpu_create(const tk_cores *cores, tk_pool *pool, const tk_kernels *kernels, bool own_thread,
                        tk_device **out, tk_error *err)
{
    static const tk_device_methods borrowing = {memory_needed, prepare, .run = run_on_caller, .destroy = destroy};
    static const tk_device_methods threaded = {memory_needed, prepare, submit, run_on_caller, .destroy = destroy};
    *out = NULL;
    tk_cpu *cpu = tk_calloc(1, sizeof *cpu);
    if (!cpu) return tk_fail_memory(err, "creating the CPU device");
    cpu->device.methods = own_thread ? &threaded : &borrowing;
    cpu->kernels = kernels;
    cpu->n_threads = cores->threads;
    cpu->has_large_cache = sysconf(_SC_LEVEL2_CACHE_SIZE) >= (long)TK_MIB;
    cpu->pool = tk_pool_retain(pool);
    tk_status status = pool ? TK_OK : tk_pool_create(cores, &cpu->pool, err);
    if (status == TK_OK && own_thread) status = tk_device_thread_create(&cpu->device, run, cores, &cpu->thread, err);
    if (status == TK_OK)
        *out = &cpu->device;
    else
        destroy(&cpu->device);
    return status;
}

void tk_cpu_serve(tk_device *cpu, tk_device *const *devices)
{
    ((tk_cpu *)cpu)->served = devices;
}
