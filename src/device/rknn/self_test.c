/* The test that needs no model: what a model may ask of the library, by the method that a model would get. */
#include <stdio.h>

#include "device/rknn/internal.h"
#include "device/rknn/trial.h"

enum { SMALL = TK_RKNN_MOST_CORES * TK_RKNN_B_TILE, TESTED_DOMAINS = 2 };

static tk_status run_trials(tk_rknn_npu *npu, tk_rknn_method method, const tk_log *log, tk_error *err)
{
    const struct {
        const char *what;
        tk_rknn_trial trial;
    } trials[] = {
        {"every core, at every M from 32 to 512", {TK_RKNN_HEIGHTS, 64, SMALL, .domain = 0}},
        {"the longest K, in two segments",
         {1, 2 * tk_rknn_npu_chip(npu)->segment_k - TK_RKNN_B_TILE, SMALL, .domain = 0}},
        {"the widest N", {1, TK_RKNN_B_TILE, tk_rknn_npu_chip(npu)->most_cores * TK_RKNN_WIDEST_JOB, .domain = 0}},
        {"a second IOMMU domain", {1, 64, SMALL, .domain = 1}},
    };
    TK_TRY(tk_rknn_npu_reserve(npu, TK_RKNN_TRIAL_BUFFERS * (1 + TK_COUNT(trials)), TESTED_DOMAINS, err));
    TK_TRY(tk_rknn_choose_method(npu, method, log, err));
    for (size_t i = 0; i < TK_COUNT(trials); i++) {
        tk_rknn_matmul operands;
        tk_status status = tk_rknn_trial_allocate(npu, &trials[i].trial, &operands, err);
        if (status == TK_OK) status = tk_rknn_trial_run(npu, &trials[i].trial, &operands, err);
        if (status != TK_OK) return tk_fail_within(err, status, "%s", trials[i].what);
        char line[128];
        snprintf(line, sizeof line, "%s: the same sums as the CPU", trials[i].what);
        tk_log_line(log, line);
    }
    return TK_OK;
}

tk_status tk_rknn_self_test(const tk_driver_start *start, tk_error *err)
{
    tk_rknn_settings settings;
    tk_rknn_npu *npu;
    TK_TRY(tk_rknn_settings_read(&settings, err));
    TK_TRY(tk_rknn_npu_open(NULL, &npu, err));
    const tk_status status = run_trials(npu, settings.method, &start->log, err);
    tk_rknn_npu_close(npu);
    return status;
}
