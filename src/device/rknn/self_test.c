/* The test that needs no model: what a model may ask of the library, on random operands. The cores check the sums. */
#include <stdio.h>

#include "device/rknn/check.h"
#include "device/rknn/internal.h"

enum {
    SMALL = TK_RKNN_CORES * TK_RKNN_B_TILE,
    WIDEST = TK_RKNN_CORES * TK_RKNN_WIDEST_JOB,
    TESTED_DOMAINS = 2,
    OPERANDS = 3,
};

typedef struct {
    const char *what;
    int n_heights, k, n, domain;
} trial;

static const trial trials[] = {
    {"three cores, at every M from 32 to 512", TK_RKNN_HEIGHTS, 64, SMALL, 0},
    {"the longest K, in two segments", 1, 2 * TK_RKNN_SEGMENT_K - TK_RKNN_B_TILE, SMALL, 0},
    {"the widest N", 1, TK_RKNN_B_TILE, WIDEST, 0},
    {"a second IOMMU domain", 1, 64, SMALL, 1},
};

static tk_status allocate_randomly(tk_rknn_npu *npu, int domain, size_t size_bytes, tk_rknn_place *out, tk_error *err)
{
    tk_rknn_memory *buffer;
    TK_TRY(tk_rknn_npu_allocate(npu, domain, size_bytes, &buffer, err));
    tk_rknn_fill_randomly(buffer->virt_addr, size_bytes, &(tk_random){size_bytes});
    *out = (tk_rknn_place){buffer, 0};
    return tk_rknn_npu_publish(npu, domain, buffer, err);
}

/* Each run has other weights than the last, as one context has in a model. */
static tk_status run_trial(tk_rknn_npu *npu, const trial *t, tk_error *err)
{
    const size_t rows = (size_t)tk_rknn_height(t->n_heights - 1), b_bytes = (size_t)t->k * t->n;
    const size_t c_bytes = rows * t->n * tk_rknn_segments(t->k) * sizeof(int32_t);
    tk_rknn_matmul matmul = {.whole.domain = t->domain, .end = t->n};
    TK_TRY(allocate_randomly(npu, t->domain, rows * t->k, &matmul.whole.a, err));
    TK_TRY(allocate_randomly(npu, t->domain, t->n_heights * b_bytes, &matmul.whole.b, err));
    TK_TRY(allocate_randomly(npu, t->domain, c_bytes, &matmul.whole.c, err));
    for (int i = 0; i < t->n_heights; i++) {
        matmul.whole.shape = (tk_rknn_shape){tk_rknn_height(i), t->k, t->n};
        matmul.whole.b.offset = i * b_bytes;
        TK_TRY(tk_rknn_npu_run(npu, &matmul, TK_RKNN_TEST_TIMEOUT_NS, err));
    }
    return TK_OK;
}

static tk_status run_trials(tk_rknn_npu *npu, const tk_log *log, tk_error *err)
{
    TK_TRY(tk_rknn_npu_reserve(npu, OPERANDS * TK_COUNT(trials), TESTED_DOMAINS, err));
    for (const trial *t = trials; t < trials + TK_COUNT(trials); t++) {
        const tk_status status = run_trial(npu, t, err);
        if (status != TK_OK) return tk_fail_within(err, status, "%s", t->what);
        char line[128];
        snprintf(line, sizeof line, "%s: the same sums as the CPU", t->what);
        tk_log_line(log, line);
    }
    return TK_OK;
}

tk_status tk_rknn_self_test(const tk_driver_start *start, tk_error *err)
{
    tk_rknn_npu *npu;
    TK_TRY(tk_rknn_npu_open(NULL, &npu, err));
    const tk_status status = run_trials(npu, &start->log, err);
    tk_rknn_npu_close(npu);
    return status;
}
