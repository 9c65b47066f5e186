#include "device/rknn/trial.h"

#include "device/rknn/check.h"
#include "device/rknn/layout.h"

enum { FEWEST_CORES = 2, REPEATS = 8 };

static tk_status allocate_randomly(tk_rknn_npu *npu, int domain, size_t size_bytes, tk_rknn_place *out, tk_error *err)
{
    tk_rknn_memory *buffer;
    TK_TRY(tk_rknn_npu_allocate(npu, domain, size_bytes, &buffer, err));
    tk_rknn_fill_randomly(buffer->virt_addr, size_bytes, &(tk_random){size_bytes});
    *out = (tk_rknn_place){buffer, 0};
    return tk_rknn_npu_publish(npu, domain, buffer, err);
}

tk_status tk_rknn_trial_allocate(tk_rknn_npu *npu, const tk_rknn_trial *trial, tk_rknn_matmul *out, tk_error *err)
{
    const size_t rows = (size_t)tk_rknn_height(trial->n_heights - 1), k = (size_t)trial->k, n = (size_t)trial->n;
    const size_t n_segments = (size_t)tk_rknn_segments(trial->k, tk_rknn_npu_chip(npu)->segment_k);
    const size_t n_weights = trial->keeps_weights ? 1 : (size_t)trial->n_heights + 1;
    *out = (tk_rknn_matmul){{{tk_rknn_height(0), trial->k, trial->n}, .domain = trial->domain}, .end = trial->n};
    TK_TRY(allocate_randomly(npu, trial->domain, rows * k, &out->whole.a, err));
    TK_TRY(allocate_randomly(npu, trial->domain, n_weights * k * n, &out->whole.b, err));
    return allocate_randomly(npu, trial->domain, rows * n * n_segments * sizeof(int32_t), &out->whole.c, err);
}

tk_status tk_rknn_trial_run(tk_rknn_npu *npu, const tk_rknn_trial *trial, const tk_rknn_matmul *operands, tk_error *err)
{
    tk_rknn_matmul matmul = {operands->whole, 0, trial->n};
    tk_rknn_job *job = &matmul.whole;
    tk_random random = {tk_random_seed()};
    job->checks_all = true;
    /* An earlier method may have left C in the CPU's caches. */
    TK_TRY(tk_rknn_npu_publish(npu, trial->domain, job->c.buffer, err));
    for (int i = 0; i <= trial->n_heights; i++) {
        job->shape = (tk_rknn_shape){tk_rknn_height(i % trial->n_heights), trial->k, trial->n};
        tk_rknn_fill_randomly(tk_rknn_address(job->a), (size_t)job->shape.m * trial->k, &random);
        TK_TRY(tk_rknn_npu_run(npu, &matmul, TK_RKNN_TEST_TIMEOUT_NS, err));
        if (!trial->keeps_weights) job->b.offset += (size_t)trial->k * trial->n;
    }
    return TK_OK;
}

tk_rknn_trial tk_rknn_core_trial(int n_cores)
{
    return (tk_rknn_trial){2, 2 * TK_RKNN_B_TILE, n_cores * TK_RKNN_B_TILE, .keeps_weights = false};
}

/* A fault that does not come again says nothing about the method or the core, and only that the NPU is unreliable. */
static bool fails_again(tk_rknn_npu *npu, const tk_rknn_trial *trial, const tk_rknn_matmul *operands)
{
    for (int i = 0; i < REPEATS; i++)
        if (tk_rknn_trial_run(npu, trial, operands, &(tk_error){0}) != TK_OK) return !tk_rknn_npu_is_abandoned(npu);
    return false;
}

tk_status tk_rknn_choose_cores(tk_rknn_npu *npu, const tk_rknn_matmul *operands, const tk_log *log, tk_error *err)
{
    const int most = tk_rknn_npu_chip(npu)->most_cores;
    tk_rknn_trial trial = tk_rknn_core_trial(most);
    trial.keeps_weights = true;
    tk_rknn_npu_use_cores(npu, most);
    const tk_status status = tk_rknn_trial_run(npu, &trial, operands, err);
    if (status == TK_OK || most == FEWEST_CORES || !fails_again(npu, &trial, operands)) return status;
    if (tk_rknn_npu_refused_cores(npu) != 1U << FEWEST_CORES) return status;
    tk_fail_within(err, status, "the NPU has only two cores");
    tk_log_line(log, err->message);
    tk_rknn_npu_use_cores(npu, FEWEST_CORES);
    return TK_OK;
}

static const char *described(tk_rknn_method method)
{
    if (!method.copies) return "the NPU needs a context for each number of rows";
    return method.has_fixed_shapes ? "the NPU needs copies of its operands, and a context for each number of rows"
                                   : "the NPU needs copies of its operands, which costs time";
}

tk_status tk_rknn_choose_method(tk_rknn_npu *npu, tk_rknn_method method, const tk_log *log, tk_error *err)
{
    static const tk_rknn_method fallbacks[] = {{.has_fixed_shapes = true}, {.copies = true}, {true, true}};
    const tk_rknn_trial largest = tk_rknn_core_trial(TK_RKNN_MOST_CORES), trial = tk_rknn_core_trial(FEWEST_CORES);
    tk_rknn_matmul operands;
    TK_TRY(tk_rknn_trial_allocate(npu, &largest, &operands, err));
    tk_rknn_npu_use_cores(npu, FEWEST_CORES);
    tk_rknn_npu_use_method(npu, method);
    tk_status status = tk_rknn_trial_run(npu, &trial, &operands, err);
    for (size_t i = 0; status != TK_OK && i < TK_COUNT(fallbacks); i++) {
        if (method.copies && !fallbacks[i].copies) continue;
        if (!fails_again(npu, &trial, &operands)) break;
        tk_rknn_npu_use_method(npu, fallbacks[i]);
        if (tk_rknn_trial_run(npu, &trial, &operands, &(tk_error){0}) != TK_OK) continue;
        tk_fail_within(err, status, "%s; without that", described(fallbacks[i]));
        tk_log_line(log, err->message);
        status = TK_OK;
    }
    return status == TK_OK ? tk_rknn_choose_cores(npu, &operands, log, err) : status;
}
