/* Lays out the CPU device's memory, and packs the weights into it. */
#include "base/memory.h"
#include "device/cpu/internal.h"

/* Hands out parts of a region. Without memory it only measures, so one function gives both the size and the layout. */
typedef struct {
    uint8_t *memory;
    size_t used_bytes;
} region;

static void *take(region *from, size_t size_bytes)
{
    void *part = from->memory ? from->memory + from->used_bytes : NULL;
    from->used_bytes += TK_ROUND_UP(size_bytes, 128);
    return part;
}

/* In the order of use, so that decoding reads memory from one end to the other. `weights` may be NULL. */
static size_t lay_out_weights(const tk_device_setup *setup, uint8_t *memory, tk_packed *weights)
{
    const tk_model *model = setup->model;
    region all = {memory, 0};
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++) {
        if (op->kind != TK_OP_MATMUL) continue;
        tk_packed packed = {setup->types[op->matrix], model->matrices[op->matrix].k, model->matrices[op->matrix].n,
                            NULL};
        packed.panels = take(&all, tk_packed_bytes(&packed));
        if (weights) weights[op->matrix] = packed;
    }
    return all.used_bytes;
}

/* Rows a multiple of 2 KiB apart would compete for the same cache sets. */
static size_t row_stride(int width)
{
    const size_t stride = TK_ROUND_UP((size_t)width, 16);
    return stride % 512 ? stride : stride + 16;
}

static size_t lay_out_working_memory(tk_cpu *cpu, const tk_device_setup *setup, uint8_t *memory)
{
    const tk_model *model = setup->model;
    const size_t rows = (size_t)setup->max_rows;
    size_t scratch_bytes = TK_MAX(tk_cpu_matmul_scratch_bytes(), tk_cpu_attention_scratch_bytes(model));
    int longest_input = 0;
    for (int i = 0; i < model->n_matrices; i++) {
        scratch_bytes = TK_MAX(scratch_bytes, tk_pack_scratch_bytes(&model->matrices[i]));
        if (!tk_type_is_float(setup->types[i])) longest_input = TK_MAX(longest_input, model->matrices[i].k);
    }

    region all = {memory, 0};
    cpu->scratch_bytes = TK_ROUND_UP(scratch_bytes, 4096);
    cpu->scratch = take(&all, (size_t)cpu->n_threads * cpu->scratch_bytes);
    cpu->rows = take(&all, rows * sizeof(tk_cpu_row));
    for (int i = 0; i < model->n_ropes; i++)
        cpu->rotations[i] = take(&all, rows * 2 * model->ropes[i].dims * sizeof(float));
    cpu->records = take(&all, rows * TK_CEIL_DIV(longest_input, TK_SLAB) * sizeof(tk_record));
    for (int slot = 0; slot < TK_SLOT_COUNT; slot++) {
        if (slot == TK_SLOT_LOGITS) continue; /* the caller's */
        const size_t stride = row_stride(model->slot_widths[slot]);
        cpu->slots[slot] = (tk_cpu_slot){take(&all, rows * stride * sizeof(float)), stride};
    }
    cpu->partials = take(&all, TK_CPU_PARTIAL_BYTES);
    return all.used_bytes;
}

tk_device_memory tk_cpu_memory_needed(const tk_device *device, const tk_device_setup *setup)
{
    tk_cpu trial = {.n_threads = ((const tk_cpu *)device)->n_threads};
    return (tk_device_memory){lay_out_weights(setup, NULL, NULL), lay_out_working_memory(&trial, setup, NULL)};
}

typedef struct {
    tk_cpu *cpu;
    int first_matrix;
} pack_job;

static int parts_of(const tk_cpu *cpu, int matrix)
{
    return cpu->weights[matrix].panels ? tk_pack_parts(&cpu->model->matrices[matrix]) : 0;
}

static void pack_parts(void *context, int first, int end, int thread)
{
    const pack_job *job = context;
    tk_cpu *cpu = job->cpu;
    for (int unit = first, matrix = job->first_matrix, before = 0; unit < end && !atomic_load(&cpu->failure); unit++) {
        while (unit >= before + parts_of(cpu, matrix)) before += parts_of(cpu, matrix++);
        tk_error err;
        const tk_status status = tk_pack_part(&cpu->model->matrices[matrix], &cpu->weights[matrix], unit - before,
                                              tk_cpu_scratch(cpu, thread), &err);
        tk_cpu_note(cpu, status, &err);
    }
}

/* Several matrices at a time, in long claims: threads then fault in different huge pages, and read the file in long
 * runs. */
static tk_status pack_weights(tk_cpu *cpu, const tk_progress *progress, tk_error *err)
{
    size_t done_bytes = 0, total_bytes = 0;
    for (int i = 0; i < cpu->model->n_matrices; i++) total_bytes += tk_packed_bytes(&cpu->weights[i]);
    for (int matrix = 0;;) {
        if (!tk_progress_report(progress, "loading", done_bytes, total_bytes))
            return tk_fail(err, TK_CANCELLED, "cancelled");
        if (matrix == cpu->model->n_matrices) return TK_OK;
        pack_job job = {cpu, matrix};
        int n_parts = 0;
        for (const size_t goal = done_bytes + 128 * TK_MIB; matrix < cpu->model->n_matrices && done_bytes < goal;
             matrix++) {
            n_parts += parts_of(cpu, matrix);
            done_bytes += tk_packed_bytes(&cpu->weights[matrix]);
        }
        tk_pool_run(cpu->pool, n_parts, n_parts, pack_parts, &job);
        if (atomic_load(&cpu->failure)) {
            *err = cpu->error;
            return (tk_status)atomic_load(&cpu->failure);
        }
    }
}

tk_status tk_cpu_prepare(tk_device *device, const tk_device_setup *setup, const tk_progress *progress, tk_error *err)
{
    tk_cpu *cpu = (tk_cpu *)device;
    cpu->model = setup->model;
    cpu->mapped = tk_cpu_memory_needed(device, setup);
    cpu->weights = tk_calloc((size_t)cpu->model->n_matrices, sizeof *cpu->weights);
    cpu->weight_memory = tk_map(cpu->mapped.weight_bytes, true);
    cpu->working_memory = tk_map(cpu->mapped.working_bytes, true);
    if (!cpu->weights || !cpu->weight_memory || !cpu->working_memory)
        return tk_fail(err, TK_NO_MEMORY, "out of memory: the system refused the %zu MiB that the model needs",
                       TK_CEIL_DIV(cpu->mapped.weight_bytes + cpu->mapped.working_bytes, TK_MIB));
    lay_out_weights(setup, cpu->weight_memory, cpu->weights);
    lay_out_working_memory(cpu, setup, cpu->working_memory);

    tk_pool_enter(cpu->pool);
    const tk_status status = pack_weights(cpu, progress, err);
    tk_pool_leave(cpu->pool);
    return status;
}
