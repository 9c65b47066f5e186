/* Planning and tuning on simulated chips: trace analysis, pace, and both searches on a chip that they cannot see into.
 * With the argument "full", the searches are scored on all 32 layers of Llama3-8B. */
#include "support/test.h"

#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "engine/internal.h"
#include "plan/search/search.h"
#include "plan/strategy/shaping.h"
#include "support/random_model.h"

enum { GPU = 1, NPU = 2 };

static int scored_layers = 4;

static loaded_model llama_8b(int n_layers)
{
    char text[512];
    snprintf(text, sizeof text,
             "{\"model_type\": \"llama\", \"hidden_size\": 4096, \"num_hidden_layers\": %d, \"vocab_size\": 128256, "
             "\"num_attention_heads\": 32, \"num_key_value_heads\": 8, \"intermediate_size\": 14336, "
             "\"max_position_embeddings\": 8192, \"rms_norm_eps\": 1e-5}",
             n_layers);
    scratch_write("shape/config.json", text, strlen(text));
    return load_model(scratch_path("shape"),
                      (tk_engine_options){.simulate = "ryzen-ai-370-paper", .devices = "gpu,npu", .quant = "q4_0"});
}

typedef struct {
    const tk_planner *planner;
    tk_pass_shape shape;
    tk_profile profile;
    double noise;
    tk_random random;
    tk_simulator simulator;
    int runs_left; /* until it interrupts, if positive */
    atomic_bool cancel;
} hidden_chip;

/* Rates 20% off in opposite directions, cliffs in M, and a lower cap with no turbo. */
static hidden_chip hide(const loaded_model *model, int n_tokens)
{
    const tk_planner *planner = &model->engine->placer.planner;
    hidden_chip chip = {planner, {n_tokens, 1, 0}, *planner->costs.profile, .noise = 0.02};
    tk_slow_matmuls(&chip.profile.devices[NPU], 1 / 1.2);
    tk_slow_matmuls(&chip.profile.devices[GPU], 1 / 0.8);
    tk_slow_others(&chip.profile.devices[GPU], 1 / 0.8);
    chip.profile.devices[NPU].m_step = 128;
    chip.profile.devices[GPU].m_step = 64;
    chip.profile.cap_watts = 24;
    chip.profile.turbo_joules = 0;
    return chip;
}

static double true_seconds(hidden_chip *hidden, const tk_plan *plan)
{
    tk_error err;
    tk_chip chip = tk_chip_rested(&hidden->profile);
    assert_ok(tk_simulate_plan(&hidden->simulator, &hidden->planner->costs, plan, hidden->shape, &chip, &err));
    return chip.now_s;
}

static tk_status run_hidden(void *context, const tk_plan *plan, tk_plan_run *out, tk_error *err)
{
    (void)err;
    hidden_chip *hidden = context;
    double normal = -6;
    for (int i = 0; i < 12; i++) normal += tk_random_unit(&hidden->random);
    const double scale = 1 + hidden->noise * normal;
    tk_graph *graph = &hidden->simulator.graph;
    *out = (tk_plan_run){graph, true_seconds(hidden, plan) * scale, 0};
    for (int i = 0; i < graph->n_tasks; i++) {
        graph->tasks[i].start_s *= scale;
        graph->tasks[i].end_s *= scale;
    }
    if (--hidden->runs_left == 0) atomic_store(&hidden->cancel, true);
    return TK_OK;
}

static tk_search_result search(hidden_chip *hidden, tk_search_method method)
{
    tk_error err;
    tk_search_result result = {0};
    const tk_search_options options = {method, .budget_s = 300, .cancel = &hidden->cancel};
    assert_ok(tk_search_plan(hidden->planner, hidden->shape, &(tk_testbed){run_hidden, hidden, true}, &options, &result,
                             &err));
    return result;
}

static double searched_seconds(hidden_chip *hidden, tk_search_method method, int *n_runs)
{
    tk_search_result result = search(hidden, method);
    const double seconds = true_seconds(hidden, &result.plan);
    *n_runs = result.n_runs;
    tk_plan_free(&result.plan);
    return seconds;
}

static const tk_plan *untuned(const loaded_model *model, tk_pass_shape shape)
{
    tk_error err;
    const tk_plan *plan;
    assert_ok(tk_placer_plan(&model->engine->placer, shape, &plan, &err));
    return plan;
}

static void the_default_search_beats_the_papers_and_the_profile(void **state)
{
    (void)state;
    loaded_model model = llama_8b(scored_layers);
    hidden_chip hidden = hide(&model, 4096);
    int our_runs, their_runs;
    const double theirs_s = searched_seconds(&hidden, TK_SEARCH_PAPER, &their_runs);
    /* It is stopped at a fiftieth of the paper's runs, which grow with the layers. */
    hidden.runs_left = their_runs * 32 / scored_layers / 50;
    assert_true(hidden.runs_left > 0);
    const double ours_s = searched_seconds(&hidden, TK_SEARCH_MODEL, &our_runs),
                 untuned_s = true_seconds(&hidden, untuned(&model, hidden.shape));
    print_message("untuned %.4f s; paper %.4f s in %d runs; default %.4f s in %d\n", untuned_s, theirs_s, their_runs,
                  ours_s, our_runs);
    assert_true(ours_s <= theirs_s && ours_s < untuned_s);
    tk_simulator_free(&hidden.simulator);
    unload_model(&model);
}

/* Two micro-batches, cut at any multiple of 128 tokens; each one's G1 and G2 split at any quarter, along M or N. */
static double exhaustive_seconds(hidden_chip *hidden)
{
    enum { LEVELS = 5 };
    tk_error err;
    tk_plan plan = {0};
    const tk_strategy strategy = {TK_STRATEGY_SHARED, .in_flight = 2, .rows = 2048, .bias = 1,
                                  .stagger = TK_USUAL_STAGGER};
    assert_ok(tk_strategy_plan(hidden->planner, &strategy, hidden->shape, &plan, &err));
    const tk_op *ops = hidden->planner->costs.model->ops;
    double least_s = INFINITY;
    for (plan.sizes[0] = 128; (plan.sizes[1] = hidden->shape.n_tokens - plan.sizes[0]) > 0; plan.sizes[0] += 128)
        for (int code = 0; code < 2 * LEVELS * LEVELS * LEVELS * LEVELS; code++) {
            for (int i = 0; i < 2 * plan.n_ops; i++) {
                const tk_op *op = &ops[i % plan.n_ops];
                int digits = code / 2;
                for (int place = i / plan.n_ops * 2 + (op->stage == TK_STAGE_G2); place > 0; place--) digits /= LEVELS;
                const float share = (float)(digits % LEVELS) / (LEVELS - 1);
                if (op->kind == TK_OP_MATMUL && !op->outputs_only)
                    plan.placements[i] = (tk_placement){{0, 1 - share, share}, code % 2 ? TK_DIM_N : TK_DIM_M, 0};
            }
            least_s = fmin(least_s, true_seconds(hidden, &plan));
        }
    tk_plan_free(&plan);
    return least_s;
}

static void the_default_search_is_near_exhaustive_search(void **state)
{
    (void)state;
    loaded_model model = llama_8b(2);
    hidden_chip hidden = hide(&model, 1024);
    int n_runs;
    const double ours_s = searched_seconds(&hidden, TK_SEARCH_MODEL, &n_runs), least_s = exhaustive_seconds(&hidden);
    print_message("exhaustive %.5f s; default %.5f s\n", least_s, ours_s);
    assert_true(ours_s <= 1.02 * least_s);
    tk_simulator_free(&hidden.simulator);
    unload_model(&model);
}

static void an_interrupted_search_keeps_its_best_and_noise_is_no_gain(void **state)
{
    (void)state;
    loaded_model model = llama_8b(2);
    for (int is_noisy = 0; is_noisy < 2; is_noisy++) {
        hidden_chip hidden = hide(&model, 1024);
        hidden.noise = is_noisy ? 0.3 : 0;
        hidden.runs_left = is_noisy ? 0 : 3;
        tk_search_result result = search(&hidden, TK_SEARCH_MODEL);
        assert_true(result.was_interrupted == !is_noisy && result.is_improved == !is_noisy);
        if (!is_noisy) assert_true(result.n_runs == 3 && true_seconds(&hidden, &result.plan) < result.first.seconds);
        tk_plan_free(&result.plan);
        tk_simulator_free(&hidden.simulator);
    }
    unload_model(&model);
}

static void the_critical_path_spans_the_trace_and_shaping_respects_it(void **state)
{
    (void)state;
    tk_error err;
    loaded_model model = llama_8b(4);
    hidden_chip hidden = hide(&model, 1024);
    tk_plan plan = {0};
    const tk_strategy strategy = {TK_STRATEGY_SHARED, .in_flight = 3, .rows = 2048, .bias = 0.5, .stagger = 1};
    assert_ok(tk_strategy_plan(hidden.planner, &strategy, hidden.shape, &plan, &err));
    const double seconds = true_seconds(&hidden, &plan);
    const tk_graph *graph = &hidden.simulator.graph;
    tk_critical critical = {0};
    assert_ok(tk_critical_find(&critical, graph, &err));
    assert_true(fabs(critical.pressure_s[GPU] + critical.pressure_s[NPU] - seconds) < 1e-9);
    double pressure_s = 0;
    int most_stages = 0, n_relaxed = 0;
    for (int i = 0; i < critical.n_intervals; i++) {
        pressure_s += critical.intervals[i].pressure_s[GPU] + critical.intervals[i].pressure_s[NPU];
        most_stages = TK_MAX(most_stages, critical.intervals[i].n_stages);
    }
    assert_true(fabs(pressure_s - seconds) < 1e-9 && most_stages > 1 && most_stages <= 3);
    for (int i = 0; i < critical.n_nodes; i++) {
        const tk_stage_node *node = &critical.nodes[i];
        const tk_task *first = &graph->tasks[node->first_task];
        n_relaxed += tk_shape_stage(hidden.planner, graph, &critical, i, 1, &plan) && !node->is_critical;
        assert_true(tk_plan_placement(&plan, first->micro_batch, first->work.op)->bubble_us <= node->slack_s * 1e6 + 1);
        assert_true(!node->is_critical || node->slack_s < 1e-9);
    }
    assert_true(n_relaxed > 0);
    tk_critical_free(&critical);
    tk_plan_free(&plan);
    tk_simulator_free(&hidden.simulator);
    unload_model(&model);
}

static void auto_follows_a_throttled_chip_and_its_rest(void **state)
{
    (void)state;
    loaded_model model = llama_8b(32);
    tk_placer *placer = &model.engine->placer;
    hidden_chip hidden = {&placer->planner, {2048, 1, 0}, *placer->planner.costs.profile, .noise = 0};
    hidden.profile.cap_watts = 15;
    hidden.profile.turbo_joules = 0;
    const double before_s = true_seconds(&hidden, untuned(&model, hidden.shape));
    tk_placer_observe(placer, &hidden.simulator.graph, before_s);
    assert_true(placer->pace.turbo_spent == 1 && placer->pace.slowdown[GPU] > 1.3 && !placer->pace.slowdown[NPU]);
    assert_true(true_seconds(&hidden, untuned(&model, hidden.shape)) < 0.95 * before_s);
    tk_placer_observe(placer, NULL, before_s + 60);
    assert_true(placer->pace.turbo_spent == 0);
    tk_simulator_free(&hidden.simulator);
    unload_model(&model);
}

static void put_clock(const char *file, const char *text)
{
    char name[128];
    snprintf(name, sizeof name, "board/sys/class/devfreq/fb000000.gpu/%s", file);
    scratch_write(name, text, strlen(text));
}

static void auto_hears_of_a_lower_clock_before_any_task_has(void **state)
{
    (void)state;
    loaded_model model = llama_8b(32);
    tk_placer *placer = &model.engine->placer;
    put_clock("cur_freq", "1000000000\n");
    put_clock("max_freq", "1000000000\n");
    placer->clocks[GPU] = tk_frequency_sensor_find(scratch_path("board"), "gpu", 0);
    hidden_chip hidden = {&placer->planner, {2048, 1, 0}, *placer->planner.costs.profile, .noise = 0};
    tk_placer_observe(placer, &hidden.simulator.graph, true_seconds(&hidden, untuned(&model, hidden.shape)));
    tk_slow_matmuls(&hidden.profile.devices[GPU], 2);
    tk_slow_others(&hidden.profile.devices[GPU], 2);
    put_clock("cur_freq", "300000000\n"); /* idle */
    const double unwarned_s = true_seconds(&hidden, untuned(&model, hidden.shape));
    assert_true(!placer->pace.slowdown[GPU]);

    put_clock("max_freq", "500000000\n");
    assert_true(true_seconds(&hidden, untuned(&model, hidden.shape)) < 0.9 * unwarned_s);
    assert_true(placer->pace.slowdown[GPU] == 2);
    put_clock("max_freq", "1000000000\n");
    untuned(&model, hidden.shape);
    assert_true(placer->pace.slowdown[GPU] == 1);

    placer->pace.turbo_spent = 0;
    assert_true(tk_pace_hear_clock(&placer->pace, GPU, (tk_frequency){8e8, 1e9}, true) &&
                placer->pace.turbo_spent == 1);
    tk_simulator_free(&hidden.simulator);
    unload_model(&model);
}

static void a_prediction_looks_for_the_plans_of_the_real_devices(void **state)
{
    (void)state;
    uint64_t fingerprints[2];
    for (int predicts = 0; predicts < 2; predicts++) {
        loaded_model model =
            load_model(FIXTURE("models/llama.gguf"), (tk_engine_options){.devices = "cpu", .predicts = predicts});
        fingerprints[predicts] = tk_tuned_fingerprint(&model.engine->placer.planner, model.engine->placer.chip);
        unload_model(&model);
    }
    assert_true(fingerprints[0] == fingerprints[1]);
}

static void alike_cores_even_out_one_that_is_slowed(void **state)
{
    (void)state;
    loaded_model model = llama_8b(32);
    tk_planner planner = model.engine->placer.planner;
    tk_profile cores = {.n_devices = 2, .sharing_slowdown = 1};
    cores.devices[0] = cores.devices[1] = planner.costs.profile->devices[0];
    planner.costs.profile = &cores;
    planner.devices = 3;
    hidden_chip hidden = {&planner, {512, 1, 0}, cores, .noise = 0};
    tk_chooser chooser = {0};
    tk_plan plan = {0};
    tk_error err;
    assert_ok(tk_choose_plan(&chooser, &planner, &(tk_policy){.kind = TK_POLICY_OVERLAP}, hidden.shape, &plan, &err));
    const double even_s = true_seconds(&hidden, &plan);
    tk_slow_matmuls(&hidden.profile.devices[1], 2);
    tk_slow_others(&hidden.profile.devices[1], 2);
    print_message("%.2f times as long\n", true_seconds(&hidden, &plan) / even_s);
    assert_true(true_seconds(&hidden, &plan) < 1.6 * even_s); /* 1.33 at best, and 2 with fixed halves */
    tk_plan_free(&plan);
    tk_chooser_free(&chooser);
    tk_simulator_free(&hidden.simulator);
    unload_model(&model);
}

/* A long pass is planned again for each of its plans, so each choice must cost the same however much is left. */
static void a_choice_looks_no_further_ahead_than_a_plan_can_hold(void **state)
{
    (void)state;
    enum { ROWS = 32, HORIZON = TK_PLAN_MICRO_BATCHES * ROWS };
    tk_error err;
    loaded_model model = llama_8b(2);
    tk_planner planner = model.engine->placer.planner;
    planner.max_rows = ROWS;
    tk_chooser chooser = {0};
    tk_plan plan = {0};
    assert_ok(
        tk_choose_plan(&chooser, &planner, &(tk_policy){0}, (tk_pass_shape){HORIZON, 0, .depth = 0}, &plan, &err));
    const double seconds = chooser.candidates[0].seconds;
    assert_ok(tk_choose_plan(&chooser, &planner, &(tk_policy){0}, (tk_pass_shape){TK_MAX_CONTEXT, 1, .depth = 0}, &plan,
                             &err));
    assert_true(chooser.candidates[0].seconds == seconds && plan.n_micro_batches <= TK_PLAN_MICRO_BATCHES);
    tk_plan_free(&plan);
    tk_chooser_free(&chooser);
    unload_model(&model);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "full") == 0) scored_layers = 32;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_search_beats_the_papers_and_the_profile),
        cmocka_unit_test(the_default_search_is_near_exhaustive_search),
        cmocka_unit_test(an_interrupted_search_keeps_its_best_and_noise_is_no_gain),
        cmocka_unit_test(the_critical_path_spans_the_trace_and_shaping_respects_it),
        cmocka_unit_test(auto_hears_of_a_lower_clock_before_any_task_has),
        cmocka_unit_test(a_prediction_looks_for_the_plans_of_the_real_devices),
        cmocka_unit_test(alike_cores_even_out_one_that_is_slowed),
        capped_test(a_choice_looks_no_further_ahead_than_a_plan_can_hold),
        cmocka_unit_test(auto_follows_a_throttled_chip_and_its_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
