/* A chip's profile: it reads back as written, and a pass planned and simulated by it takes a time that can be. */
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "engine/internal.h"
#include "plan/cost/profile_file.h"
#include "plan/cost/roofline.h"
#include "support/fuzz.h"
#include "support/graph_check.h"
#include "support/random_model.h"
#include "support/test.h"

static tk_costs costs_of(bool has_experts, const tk_profile *profile)
{
    static const char *const paths[] = {FIXTURE("shapes/llama-8b-2-layers"), FIXTURE("models/qwen35moe.gguf")};
    static loaded_model models[2];
    loaded_model *model = &models[has_experts];
    if (!model->engine)
        *model = load_model(paths[has_experts], (tk_engine_options){.simulate = "rk3588", .quant = "q4_0"});
    return (tk_costs){profile, model->engine->model, model->engine->types, NULL};
}

static void check_round_trip(const tk_profile *profile)
{
    tk_error err;
    tk_profile copy;
    json_t *written = tk_profile_to_json(profile);
    FUZZ_REQUIRE(written && tk_profile_from_json(written, &copy, &err) == TK_OK);
    json_t *again = tk_profile_to_json(&copy);
    FUZZ_REQUIRE(json_equal(written, again));
    json_decref(again);
    json_decref(written);
}

static tk_policy draw_policy(tk_random *random, const tk_planner *planner)
{
    tk_policy policy = {.kind = (tk_policy_kind)tk_random_int(random, TK_POLICY_AUTO, TK_POLICY_OVERLAP)};
    const int last = 31 - __builtin_clz(planner->devices);
    snprintf(policy.device, sizeof policy.device, "%s", planner->costs.profile->devices[last].name);
    if (policy.kind == TK_POLICY_GATE) policy.gate_rows = tk_random_int(random, 1, 40);
    return policy;
}

static void check_bound(const tk_planner *planner, tk_pass_shape shape, double seconds)
{
    const tk_span span = {.depth = shape.depth, .length = shape.n_tokens, .n_outputs = shape.n_outputs};
    const tk_micro_batch pass = {&span, 1, .n_rows = shape.n_tokens, .n_outputs = shape.n_outputs};
    const double bound_s = tk_always_busy_seconds(&planner->costs, planner->devices | 1, &pass);
    FUZZ_REQUIRE(bound_s > 0 && bound_s <= seconds * (1 + 1e-6));
}

static void plan_and_simulate(const tk_profile *profile, tk_random *random)
{
    const bool has_experts = tk_random_int(random, 0, 2) == 0;
    const unsigned all = (1U << profile->n_devices) - 1, some = (unsigned)tk_random_int(random, 1, (int)all);
    tk_planner planner = {costs_of(has_experts, profile), tk_random_int(random, 0, 1) ? all : some,
                          .max_rows = 256 << tk_random_int(random, 0, 3)};
    if (tk_planner_home(&planner) < 0) planner.devices |= 1;
    const tk_policy policy = draw_policy(random, &planner);
    const int most_tokens = 1 << tk_random_int(random, 0, 10);
    const tk_pass_shape shape = {tk_random_int(random, 1, most_tokens), 1, .depth = tk_random_int(random, 0, 1) * 3000};

    tk_error err;
    tk_chooser chooser = {0};
    tk_simulator simulator = {0};
    tk_plan plan = {0};
    tk_chip chip = tk_chip_rested(profile);
    FUZZ_REQUIRE(tk_choose_plan(&chooser, &planner, &policy, shape, &plan, &err) == TK_OK);
    FUZZ_REQUIRE(tk_plan_tokens(&plan) == shape.n_tokens && tk_plan_workspace_rows(&plan) <= planner.max_rows);
    FUZZ_REQUIRE(plan.in_flight >= 1 && plan.in_flight <= TK_MAX_TRACKS);
    FUZZ_REQUIRE(tk_simulate_plan(&simulator, &planner.costs, &plan, shape, &chip, &err) == TK_OK);
    FUZZ_REQUIRE(chip.now_s > 0 && chip.joules >= 0 && isfinite(chip.now_s + chip.joules));
    const char *fault = graph_fault(&simulator.graph);
    if (fault) fuzz_broken(fault, __FILE__, __LINE__);
    if (!has_experts && tk_random_int(random, 0, 3) == 0) check_bound(&planner, shape, chip.now_s);
    tk_plan_free(&plan);
    tk_simulator_free(&simulator);
    tk_chooser_free(&chooser);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    tk_error err;
    tk_profile profile;
    if (!fuzz_accepted(tk_profile_find(fuzz_file("chip.json", data, size_bytes), &profile, &err), &err)) return 0;
    check_round_trip(&profile);
    plan_and_simulate(&profile, &(tk_random){size_bytes}); /* so that spaces alone choose another pass */
    return 0;
}
