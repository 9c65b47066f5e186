/* A stored plan: whatever is accepted can be scaled, made into a graph, simulated and shaped. */
#include "base/random.h"
#include "engine/internal.h"
#include "plan/strategy/shaping.h"
#include "support/fuzz.h"
#include "support/graph_check.h"
#include "support/random_model.h"
#include "support/test.h"

/* A plan fits one of these by its count of operations and its devices. */
static const struct {
    const char *model, *chip, *devices;
} setups[] = {
    {FIXTURE("shapes/llama-8b-2-layers"), "ryzen-ai-370", "gpu,npu"},
    {FIXTURE("shapes/llama-8b-2-layers"), FIXTURE("stored/profile-1-every-field.json"), NULL},
    {FIXTURE("models/qwen35moe.gguf"), FIXTURE("profiles/quick.json"), NULL},
};

static const tk_planner *planner_of(size_t setup)
{
    static loaded_model models[TK_COUNT(setups)];
    const tk_engine_options options = {
        .simulate = setups[setup].chip, .devices = setups[setup].devices, .quant = "q4_0"};
    if (!models[setup].engine) models[setup] = load_model(setups[setup].model, options);
    return &models[setup].engine->placer.planner;
}

static void simulate(tk_simulator *simulator, const tk_planner *planner, const tk_plan *plan, tk_pass_shape shape)
{
    tk_error err;
    tk_chip chip = tk_chip_rested(planner->costs.profile);
    FUZZ_REQUIRE(tk_simulate_plan(simulator, &planner->costs, plan, shape, &chip, &err) == TK_OK);
    const tk_graph *graph = &simulator->graph;
    const char *fault = graph_fault(graph);
    if (fault) fuzz_broken(fault, __FILE__, __LINE__);
    /* The workspace has a copy of each output for each device in use. */
    for (int i = 0; i < graph->n_tasks; i++)
        FUZZ_REQUIRE(graph->tasks[i].work.partial < __builtin_popcount(planner->devices));
}

static void use(const tk_planner *planner, tk_plan *plan, tk_random *random)
{
    const int own_tokens = TK_MIN(tk_plan_tokens(plan), TK_MAX_CONTEXT);
    const int n_tokens = tk_random_int(random, 0, 1) ? own_tokens : tk_random_int(random, 1, 1500);
    if (!tk_plan_resize(plan, n_tokens, planner->max_rows)) return;
    const tk_pass_shape shape = {n_tokens, tk_random_int(random, 0, 1) ? 1 : tk_random_int(random, 0, n_tokens),
                                 .depth = 0};

    tk_error err;
    tk_simulator simulator = {0};
    tk_critical critical = {0};
    simulate(&simulator, planner, plan, shape);
    FUZZ_REQUIRE(tk_critical_find(&critical, &simulator.graph, &err) == TK_OK);
    for (int node = 0; node < critical.n_nodes; node++)
        tk_shape_stage(planner, &simulator.graph, &critical, node, 0.5, plan);
    simulate(&simulator, planner, plan, shape);
    tk_critical_free(&critical);
    tk_simulator_free(&simulator);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    const char *path = fuzz_file("plan.json", data, size_bytes);
    tk_tuned tuned = {0};
    for (size_t setup = 0; setup < TK_COUNT(setups); setup++) {
        tk_error err = {0};
        if (!fuzz_accepted(tk_stored_status(tk_tuned_read(path, 0, planner_of(setup), &tuned, &err)), &err)) continue;
        use(planner_of(setup), &tuned.plan, &(tk_random){size_bytes}); /* so that spaces alone choose another pass */
        break;
    }
    tk_plan_free(&tuned.plan);
    return 0;
}
