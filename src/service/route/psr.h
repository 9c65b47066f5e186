/* Prompt-shape-aware routing: for each calibrated output length, the prompt length from which the other of two back
 * ends is taken. */
#ifndef TK_PSR_H
#define TK_PSR_H

#include <limits.h>

#include "service/route/calibration/observations.h"

#define TK_PSR_NEVER INT_MAX

typedef struct {
    int output, threshold;
} tk_psr_rule;

typedef struct {
    int below, above;   /* back ends: the paper's CPU and NPU */
    tk_psr_rule *rules; /* sorted by output */
    size_t n_rules;     /* 0 if no uncached workload was timed on two back ends */
    int prompt_only;    /* the best single threshold for all output lengths */
} tk_psr;

/* Minimises the total latency of the uncached workloads, as the paper's equation 7 does; of equal thresholds it takes
 * the highest. The back ends are cpu and npu if both are there, and otherwise the pair that does best. */
tk_status tk_psr_fit(const tk_observations *observations, tk_psr *out, tk_error *err);
void tk_psr_free(tk_psr *psr);

/* By the rule for the nearest output length; of two as near, the shorter. Needs at least one rule. */
int tk_psr_choose(const tk_psr *psr, int prompt, int output);

#endif
