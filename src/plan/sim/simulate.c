#include "plan/sim/simulate.h"

#include <assert.h>
#include <math.h>

#include "base/memory.h"

void tk_simulator_free(tk_simulator *simulator)
{
    for (int i = 0; i < TK_MAX_GRAPHS; i++)
        for (int d = 0; d < TK_MAX_DEVICES; d++) tk_free(simulator->running[i].runs[d].work);
    tk_graph_free(&simulator->graph);
    *simulator = (tk_simulator){0};
}

static void start_runs(tk_simulated_graph *each, tk_chip *chip)
{
    const tk_costs actual = {chip->profile, each->graph->costs->model, each->graph->costs->types, NULL};
    each->wake_s = INFINITY;
    for (int d = 0; d < chip->profile->n_devices; d++) {
        tk_run *run = &each->runs[d];
        if (tk_chip_is_busy(chip, d) || !tk_dispatch(each->graph, d, each->now_s, run, &each->wake_s)) continue;
        tk_chip_start(chip, &actual, d, run->work, run->n_work);
        each->started_s[d] = each->now_s;
    }
}

static void finish_runs(tk_simulated_graph *each, const tk_chip *chip)
{
    each->now_s = chip->now_s < each->origin_s + each->wake_s ? chip->now_s - each->origin_s : each->wake_s;
    for (int d = 0; d < chip->profile->n_devices; d++)
        if (each->runs[d].n_work && !tk_chip_is_busy(chip, d))
            tk_dispatch_finish(each->graph, &each->runs[d], each->started_s[d], each->now_s);
}

tk_status tk_simulator_start(tk_simulator *simulator, tk_graph *graph, tk_chip *chip, tk_error *err)
{
    assert(simulator->n_running < TK_MAX_GRAPHS);
    tk_simulated_graph *added = &simulator->running[simulator->n_running];
    for (int d = 0; d < chip->profile->n_devices; d++) TK_TRY(tk_run_reserve(&added->runs[d], graph, err));
    simulator->n_running++;
    added->graph = graph;
    added->origin_s = chip->now_s;
    added->now_s = 0;
    start_runs(added, chip);
    return TK_OK;
}

void tk_simulator_finish(tk_simulator *simulator, tk_chip *chip)
{
    const int count = simulator->n_running--;
    for (const tk_graph *latest = simulator->running[count - 1].graph; !tk_dispatch_is_done(latest);) {
        double next_s = tk_chip_next_event_s(chip);
        for (int i = 0; i < count; i++)
            next_s = TK_MIN(next_s, simulator->running[i].origin_s + simulator->running[i].wake_s);
        assert(isfinite(next_s));
        tk_chip_advance(chip, next_s);
        for (int i = 0; i < count; i++) finish_runs(&simulator->running[i], chip);
        for (int i = 0; i < count; i++) start_runs(&simulator->running[i], chip);
    }
}

tk_status tk_simulate(tk_simulator *simulator, tk_graph *graph, tk_chip *chip, tk_error *err)
{
    TK_TRY(tk_simulator_start(simulator, graph, chip, err));
    tk_simulator_finish(simulator, chip);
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
