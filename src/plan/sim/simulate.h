/* Runs a task graph on a virtual clock, by the executor's own dispatch rule, with no arithmetic. */
#ifndef TK_SIMULATE_H
#define TK_SIMULATE_H

#include "plan/cost/chip.h"
#include "plan/dispatch.h"

/* Searches count their own cost in tasks, so that the same pass always gets the same plan. A task took this long to
 * plan, build and simulate on a busy 2 GHz Skylake. */
#define TK_SECONDS_PER_TASK 0.6e-6

/* A graph that is running. Its times count from its origin on the chip's clock. */
typedef struct {
    tk_graph *graph;
    tk_run runs[TK_MAX_DEVICES];
    double origin_s, now_s, wake_s, started_s[TK_MAX_DEVICES];
} tk_simulated_graph;

/* Memory that lasts from one simulation to the next. Start from {0}. */
typedef struct {
    tk_simulated_graph running[TK_MAX_GRAPHS];
    int n_running;
    tk_graph graph; /* of the last tk_simulate_plan(), with each task's times */
    tk_span spans[TK_PLAN_MICRO_BATCHES];
} tk_simulator;

void tk_simulator_free(tk_simulator *simulator);

/* Moves the chip's clock past the graph. The chip may differ from the profile that the graph was planned with. */
tk_status tk_simulate(tk_simulator *simulator, tk_graph *graph, tk_chip *chip, tk_error *err);

/* Its two halves, between which guests may be simulated, one at a time. A graph that has started must be finished. */
tk_status tk_simulator_start(tk_simulator *simulator, tk_graph *graph, tk_chip *chip, tk_error *err);
void tk_simulator_finish(tk_simulator *simulator, tk_chip *chip);

/* Builds the graph that the plan gives a pass of this shape, and runs that. */
tk_status tk_simulate_plan(tk_simulator *simulator, const tk_costs *costs, const tk_plan *plan, tk_pass_shape shape,
                           tk_chip *chip, tk_error *err);

/* Its first half: only builds the simulator's graph. */
tk_status tk_simulator_build(tk_simulator *simulator, const tk_costs *costs, const tk_plan *plan, tk_pass_shape shape,
                             tk_error *err);

#endif
