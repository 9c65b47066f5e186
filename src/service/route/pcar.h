/* Prefix-cache-aware routing: the paper's latency regression for one back end, in milliseconds.
 *
 *     T = b0 + b1 p_eff + b2 g + b3 p g + b4 p_cache + b5 [p_cache > 0],   p_eff = p - p_cache
 */
#ifndef TK_PCAR_H
#define TK_PCAR_H

#include "service/route/calibration/observations.h"

#define TK_PCAR_TERMS 6

typedef struct {
    double beta[TK_PCAR_TERMS];
} tk_pcar;

/* Ordinary least squares on each workload's mean. TK_INVALID, with the reason, if they do not determine the fit. */
tk_status tk_pcar_fit(const tk_workload *workloads, size_t count, int backend, tk_pcar *out, tk_error *err);

/* May be negative, as the paper's own fit is for short requests. */
double tk_pcar_predict_ms(const tk_pcar *model, tk_shape shape);

/* The index of the model that predicts least, among `allowed`; -1 if that is empty. */
int tk_pcar_choose(const tk_pcar *models, tk_backend_set allowed, tk_shape shape);

typedef struct {
    double rmse_ms, mae_ms, r2;
    int n_workloads;
} tk_pcar_quality;

tk_pcar_quality tk_pcar_measure(const tk_pcar *model, const tk_workload *workloads, size_t count, int backend);

#endif
