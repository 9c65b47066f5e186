/* Fits the model to traces: each device's rates, whether turbo is over, and the steps at which shapes fall off. */
#include <math.h>
#include <string.h>

#include "plan/search/search_internal.h"
#include "plan/sim/pace.h"

#define CLOSE_ENOUGH 0.002 /* of the devices' time, misplaced */
#define CLEARLY_CLOSER 0.8 /* what a change of kind must leave of the misfit, lest it only fit noise */

enum { SMALLEST_CLIFF = 16, LARGEST_CLIFF = 256 };

static void tally(const tk_graph *graph, tk_usage *usage)
{
    memset(usage, 0, sizeof *usage);
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++)
        usage->seconds[task->micro_batch][task->device][tk_work_multiply_adds(&task->work) > 0] +=
            task->end_s - task->start_s;
}

tk_status tk_search_observe(tk_search *search, const tk_plan *plan, const tk_graph *graph, tk_error *err)
{
    const int slot = search->n_observed++ % TK_KEPT_OBSERVATIONS;
    tally(graph, &search->observations[slot].usage);
    return tk_plan_copy(&search->observations[slot].plan, plan, err);
}

enum { CLASSES = 2 * TK_MAX_DEVICES, CELLS = TK_PLAN_MICRO_BATCHES * CLASSES };

typedef struct {
    double observed_s[CLASSES], predicted_s[CLASSES];
    double misfit; /* with each run scaled to its prediction's total, since noise moves a run as a whole */
} comparison;

static double cell(const tk_usage *usage, int index)
{
    return usage->seconds[index / CLASSES][index % CLASSES / 2][index % 2];
}

static tk_status compare(tk_search *search, const tk_profile *model, comparison *out, tk_error *err)
{
    const int count = TK_MIN(search->n_observed, TK_KEPT_OBSERVATIONS);
    *out = (comparison){0};
    for (int i = 0; i < count; i++) {
        const tk_usage *observed = &search->observations[i].usage;
        tk_usage predicted;
        double cost, observed_s = 0, predicted_s = 0;
        TK_TRY(tk_search_predict(search, model, &search->observations[i].plan, &cost, err));
        tally(&search->simulator.graph, &predicted);
        for (int j = 0; j < CELLS; j++) {
            out->observed_s[j % CLASSES] += cell(observed, j);
            out->predicted_s[j % CLASSES] += cell(&predicted, j);
            observed_s += cell(observed, j);
            predicted_s += cell(&predicted, j);
        }
        for (int j = 0; j < CELLS; j++)
            out->misfit += fabs(cell(observed, j) / observed_s - cell(&predicted, j) / predicted_s) / count;
    }
    return TK_OK;
}

/* Floors do not scale with the rates, so it takes two steps to come close. */
static tk_status fit_rates(tk_search *search, tk_profile *model, double *misfit, tk_error *err)
{
    for (int step = 0;; step++) {
        comparison c;
        TK_TRY(compare(search, model, &c, err));
        *misfit = c.misfit;
        bool changed = false;
        for (int i = 0; step < 2 && i < CLASSES; i++) {
            const double factor = c.observed_s[i] && c.predicted_s[i] ? c.observed_s[i] / c.predicted_s[i] : 1;
            if (fabs(factor - 1) < CLOSE_ENOUGH) continue;
            (i % 2 ? tk_slow_matmuls : tk_slow_others)(&model->devices[i / 2], factor);
            changed = true;
        }
        if (!changed) return TK_OK;
    }
}

static tk_status try_model(tk_search *search, tk_profile model, double until_s, double *least, tk_error *err)
{
    if (*least < CLOSE_ENOUGH || tk_search_spent_s(search) > until_s) return TK_OK;
    double misfit;
    TK_TRY(fit_rates(search, &model, &misfit, err));
    if (misfit > CLEARLY_CLOSER * *least) return TK_OK;
    search->model = model;
    *least = misfit;
    return TK_OK;
}

tk_status tk_search_correct(tk_search *search, double until_s, tk_error *err)
{
    double least;
    TK_TRY(fit_rates(search, &search->model, &least, err));
    tk_profile model = search->model;
    model.turbo_joules = 0;
    if (search->model.turbo_joules) TK_TRY(try_model(search, model, until_s, &least, err));
    for (int d = model.n_devices - 1; d >= 0; d--) {
        const int stated = search->planner->costs.profile->devices[d].m_step;
        for (int step = stated; search->planner->devices >> d & 1 && step <= LARGEST_CLIFF;
             step = TK_MAX(2 * step, SMALLEST_CLIFF)) {
            model = search->model;
            model.devices[d].m_step = step;
            if (step != search->model.devices[d].m_step) TK_TRY(try_model(search, model, until_s, &least, err));
        }
    }
    return TK_OK;
}
