#include "plan/sim/simulate.h"

#include <assert.h>
#include <math.h>

#include "base/memory.h"

void tk_simulator_free(tk_simulator *simulator)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++) tk_free(simulator->runs[d].work);
    tk_graph_free(&simulator->graph);
    *simulator = (tk_simulator){0};
}

tk_status tk_simulate(tk_simulator *simulator, tk_graph *graph, tk_chip *chip, tk_error *err)
{
    const tk_costs actual = {chip->profile, graph->costs->model, graph->costs->types, NULL};
    const int n_devices = chip->profile->n_devices;
    for (int d = 0; d < n_devices; d++) TK_TRY(tk_run_reserve(&simulator->runs[d], graph, err));

    const double origin_s = chip->now_s;
    double started_s[TK_MAX_DEVICES] = {0};
    for (double now_s = 0; !tk_dispatch_is_done(graph);) {
        double wake_s = INFINITY;
        for (int d = 0; d < n_devices; d++) {
            tk_run *run = &simulator->runs[d];
            if (run->n_work || !tk_dispatch(graph, d, now_s, run, &wake_s)) continue;
            tk_chip_start(chip, &actual, d, run->work, run->n_work);
            started_s[d] = now_s;
        }
        const double event_s = tk_chip_next_event_s(chip);
        assert(isfinite(event_s) || isfinite(wake_s));
        now_s = TK_MIN(event_s - origin_s, wake_s);
        tk_chip_advance(chip, now_s < wake_s ? event_s : origin_s + wake_s);
        for (int d = 0; d < n_devices; d++)
            if (simulator->runs[d].n_work && !tk_chip_is_busy(chip, d))
                tk_dispatch_finish(graph, &simulator->runs[d], started_s[d], now_s);
    }
    return TK_OK;
}

tk_status tk_simulator_build(tk_simulator *simulator, const tk_costs *costs, const tk_plan *plan, tk_pass_shape shape,
                             tk_error *err)
{
    tk_micro_batch batches[TK_PLAN_MICRO_BATCHES];
    for (int i = 0; i < plan->n_micro_batches; i++)
        batches[i] = tk_plan_micro_batch(plan, shape, i, &simulator->spans[i]);
    return tk_graph_build(&simulator->graph, costs, plan, batches, err);
}

tk_status tk_simulate_plan(tk_simulator *simulator, const tk_costs *costs, const tk_plan *plan, tk_pass_shape shape,
                           tk_chip *chip, tk_error *err)
{
    TK_TRY(tk_simulator_build(simulator, costs, plan, shape, err));
    return tk_simulate(simulator, &simulator->graph, chip, err);
}
