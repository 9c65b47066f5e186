#include "service/route/pcar.h"

#include <math.h>

#include "plan/cost/least_squares.h"

static const char *const term_names[TK_PCAR_TERMS] = {"intercept", "p_eff", "g", "p*g", "p_cache", "cache-hit"};

static void terms_of(tk_shape shape, double terms[TK_PCAR_TERMS])
{
    terms[0] = 1;
    terms[1] = fmax(shape.prompt - shape.cached, 0);
    terms[2] = shape.output;
    terms[3] = (double)shape.prompt * shape.output;
    terms[4] = shape.cached;
    terms[5] = shape.cached > 0;
}

tk_status tk_pcar_fit(const tk_workload *workloads, size_t count, int backend, tk_pcar *out, tk_error *err)
{
    tk_least_squares fit = {.n_terms = TK_PCAR_TERMS};
    for (size_t i = 0; i < count; i++) {
        double terms[TK_PCAR_TERMS];
        terms_of(workloads[i].shape, terms);
        const tk_timings *timings = &workloads[i].on[backend];
        if (timings->count) tk_least_squares_add(&fit, terms, timings->mean_ms, 1);
    }
    if (fit.n_rows < TK_PCAR_TERMS)
        return tk_fail(err, TK_INVALID, "its %d terms need at least as many different workloads, not %zu",
                       TK_PCAR_TERMS, fit.n_rows);
    TK_TRY(tk_least_squares_check(&fit, term_names, err));
    tk_least_squares_solve(&fit, out->beta);
    return TK_OK;
}

double tk_pcar_predict_ms(const tk_pcar *model, tk_shape shape)
{
    double terms[TK_PCAR_TERMS], sum = 0;
    terms_of(shape, terms);
    for (int j = 0; j < TK_PCAR_TERMS; j++) sum += model->beta[j] * terms[j];
    return sum;
}

int tk_pcar_choose(const tk_pcar *models, tk_backend_set allowed, tk_shape shape)
{
    int best = -1;
    double least_ms = 0;
    for (int b = 0; allowed >> b; b++) {
        if (!(allowed >> b & 1)) continue;
        const double predicted_ms = tk_pcar_predict_ms(&models[b], shape);
        if (best < 0 || predicted_ms < least_ms) best = b, least_ms = predicted_ms;
    }
    return best;
}

tk_pcar_quality tk_pcar_measure(const tk_pcar *model, const tk_workload *workloads, size_t count, int backend)
{
    int n = 0;
    double mean_ms = 0, spread = 0, squares = 0, absolutes = 0;
    for (size_t i = 0; i < count; i++) {
        const tk_timings *timings = &workloads[i].on[backend];
        if (!timings->count) continue;
        const double error_ms = timings->mean_ms - tk_pcar_predict_ms(model, workloads[i].shape);
        squares += error_ms * error_ms;
        absolutes += fabs(error_ms);
        const double from_mean_ms = timings->mean_ms - mean_ms;
        mean_ms += from_mean_ms / ++n;
        spread += from_mean_ms * (timings->mean_ms - mean_ms);
    }
    return (tk_pcar_quality){sqrt(squares / n), absolutes / n, spread > 0 ? 1 - squares / spread : 1, n};
}
