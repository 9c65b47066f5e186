/* The CPU device's life, and the loop over a submission's steps. */
#include "device/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/memory.h"
#include "device/cpu/internal.h"

static bool takes(const tk_device *device, const tk_device_setup *setup, const tk_op *op)
{
    (void)device, (void)setup, (void)op;
    return true;
}

static void submit(tk_device *device, tk_submission *submission)
{
    ((tk_cpu *)device)->submission = submission;
}

static void list_rows(tk_cpu *cpu)
{
    tk_cpu_row *row = cpu->rows;
    for (const tk_span *span = cpu->batch->spans; span < cpu->batch->spans + cpu->batch->n_spans; span++)
        for (int i = 0; i < span->length; i++) *row++ = (tk_cpu_row){span->pages, span->tokens[i], span->position + i};
}

static const tk_op *run_step(tk_cpu *cpu, const tk_op *op, const tk_op *end, bool *input_is_ready)
{
    const bool was_ready = *input_is_ready;
    *input_is_ready = false;
    if (op->kind == TK_OP_ATTENTION) return tk_cpu_attention_step(cpu, op);
    if (op->kind == TK_OP_SELECT) return tk_cpu_select_step(cpu, op);
    if (op->kind == TK_OP_MATMUL) {
        if (!was_ready) tk_cpu_rows_step(cpu, op, end);
        return tk_cpu_matmul_step(cpu, op, end);
    }
    *input_is_ready = true;
    return tk_cpu_rows_step(cpu, op, end);
}

static tk_status run(tk_cpu *cpu, const tk_submission *submission, tk_error *err)
{
    cpu->batch = submission->batch;
    cpu->slots[TK_SLOT_LOGITS] = (tk_cpu_slot){cpu->batch->logits, (size_t)cpu->model->n_vocab};
    list_rows(cpu);

    const tk_op *first = cpu->model->ops + submission->first_op, *end = first + submission->n_ops;
    bool input_is_ready = false;
    for (const tk_op *op = first, *next; op < end; op = next) {
        if (submission->cancel && atomic_load(submission->cancel)) return tk_fail(err, TK_CANCELLED, "cancelled");
        const int64_t start_ns = submission->times ? tk_now_ns() : 0;
        next = run_step(cpu, op, end, &input_is_ready);
        if (atomic_load(&cpu->failure)) {
            *err = cpu->error;
            return (tk_status)atomic_exchange(&cpu->failure, TK_OK);
        }
        if (!submission->times) continue;
        const tk_interval interval = {start_ns, tk_now_ns()};
        for (; op < next; op++) submission->times[op - first] = interval;
    }
    return TK_OK;
}

static void work(tk_device *device)
{
    tk_cpu *cpu = (tk_cpu *)device;
    tk_submission *submission = cpu->submission;
    if (!submission) return;
    tk_pool_enter(cpu->pool);
    submission->status = run(cpu, submission, &submission->error);
    tk_pool_leave(cpu->pool);
    cpu->submission = NULL;
    submission->done(submission);
}

static void destroy(tk_device *device)
{
    tk_cpu *cpu = (tk_cpu *)device;
    tk_pool_destroy(cpu->pool);
    tk_unmap(cpu->weight_memory, cpu->mapped.weight_bytes);
    tk_unmap(cpu->working_memory, cpu->mapped.working_bytes);
    tk_free(cpu->weights);
    tk_free(cpu);
}

tk_status tk_cpu_choose_kernels(const tk_kernels **out, tk_error *err)
{
    const char *wanted = getenv("TROIKA_KERNELS");
    char names[128] = "";
    *out = NULL;
    const tk_kernels *table;
    for (int i = 0; (table = tk_kernels_available(i)); i++) {
        if (!wanted || !*wanted || strcasecmp(wanted, table->name) == 0) *out = table;
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "", table->name);
    }
    if (!*out) return tk_fail(err, TK_UNSUPPORTED, "TROIKA_KERNELS is \"%s\", but this CPU runs: %s", wanted, names);
    return TK_OK;
}

tk_status tk_cpu_create(const tk_cores *cores, tk_device **out, tk_error *err)
{
    static const tk_device_methods methods = {takes, tk_cpu_memory_needed, tk_cpu_prepare, submit, work, destroy};
    *out = NULL;
    const tk_kernels *kernels;
    TK_TRY(tk_cpu_choose_kernels(&kernels, err));
    tk_cpu *cpu = tk_calloc(1, sizeof *cpu);
    if (!cpu) return tk_fail_memory(err, "creating the CPU device");
    cpu->device = (tk_device){.methods = &methods, .name = "cpu"};
    snprintf(cpu->device.description, sizeof cpu->device.description, "%d thread%s (%s), %s", cores->threads,
             cores->threads == 1 ? "" : "s", cores->reason, kernels->name);
    cpu->kernels = kernels;
    cpu->n_threads = cores->threads;
    const tk_status status = tk_pool_create(cores, &cpu->pool, err);
    if (status == TK_OK)
        *out = &cpu->device;
    else
        destroy(&cpu->device);
    return status;
}
