/* A device never makes things slower: on random simulated chips and models, `auto` keeps up with every subset of its
 * devices and with every fixed policy. Times are on the virtual clock. An argument sets the number of chips. */
#include "support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "engine/internal.h"
#include "plan/cost/profile_file.h"
#include "support/graph_check.h"
#include "support/random_model.h"

#define LEAST_RATIO 0.99

static int n_chips = 60;

/* Each decade is as likely as the next. */
static double between(tk_random *random, double least, double most)
{
    return least * pow(most / least, tk_random_unit(random));
}

static bool one_in(tk_random *random, int count)
{
    return tk_random_int(random, 1, count) == 1;
}

static double maybe(tk_random *random, double least, double most)
{
    return one_in(random, 2) ? between(random, least, most) : 0;
}

static tk_device_profile random_device(tk_random *random, tk_device_kind kind, const char *name)
{
    tk_device_profile device = {.kind = kind, .m_step = 1, .k_step = 1, .n_step = 1};
    snprintf(device.name, sizeof device.name, "%s", name);
    const bool is_cpu = kind == TK_KIND_CPU;
    const double rate = between(random, 10, is_cpu ? 1000 : 10000), half_rate_rows = maybe(random, 1, 32);
    for (int type = 0; type < TK_TYPE_COUNT; type++)
        device.rates[type] = (tk_matmul_rate){rate * between(random, 0.7, 1), half_rate_rows};
    device.gb_per_s = between(random, 4, 200);
    device.attention_gmac_per_s = rate * between(random, 0.01, 1);
    device.row_gvalues_per_s = between(random, 0.1, 20);
    device.submit_us = between(random, 2, is_cpu ? 20 : 1000);
    device.op_us = maybe(random, 0.5, is_cpu ? 5 : 100);
    device.watts = between(random, 2, 30);
    if (kind == TK_KIND_GPU) device.copy_ns = maybe(random, 0.1, 3);
    return device;
}

static tk_device_profile random_npu(tk_random *random)
{
    tk_device_profile npu = random_device(random, TK_KIND_NPU, "npu");
    npu.matmul_only = true;
    npu.dense_only = one_in(random, 2);
    npu.fixed_shapes = one_in(random, 3);
    npu.whole_k = one_in(random, 2);
    npu.joins_matmuls = one_in(random, 4);
    npu.m_step = 1 << tk_random_int(random, 0, 9);
    npu.k_step = npu.n_step = 32;
    npu.n_padding = one_in(random, 3) ? 512 : 0;
    npu.job_rows = npu.tile_rows = one_in(random, 2) ? 512 : 0;
    npu.reconfigure_us = maybe(random, 50, 3000);
    npu.convert_in_ns = maybe(random, 0.05, 2);
    npu.convert_out_ns = maybe(random, 0.05, 2);
    return npu;
}

static tk_profile random_chip(tk_random *random)
{
    tk_profile chip = {"random", 1, .devices = {random_device(random, TK_KIND_CPU, "cpu")}};
    const int others = tk_random_int(random, 1, 7);
    if (others & 1) chip.devices[chip.n_devices++] = random_device(random, TK_KIND_CPU, "cpu:4-7");
    if (others & 2) chip.devices[chip.n_devices++] = random_device(random, TK_KIND_GPU, "gpu");
    if (others & 4) chip.devices[chip.n_devices++] = random_npu(random);
    double most_gb_per_s = 0;
    for (int d = 0; d < chip.n_devices; d++) most_gb_per_s = fmax(most_gb_per_s, chip.devices[d].gb_per_s);
    if (others & 4 && chip.n_devices < TK_MAX_DEVICES && one_in(random, 2))
        chip.devices[chip.n_devices++] = (tk_device_profile){"cpu:little", .converts_only = true, .submit_us = 20,
                                                             .convert_slowdown = between(random, 1, 20)};
    chip.shared_gb_per_s = most_gb_per_s * maybe(random, 0.8, 2);
    chip.sharing_slowdown = 1 + maybe(random, 0.01, 0.5);
    chip.cap_watts = maybe(random, 10, 50);
    chip.turbo_joules = maybe(random, 1, 100);
    return chip;
}

static loaded_model random_shape(tk_random *random)
{
    const int width = 256 * tk_random_int(random, 1, 16), heads = width / 128, n_layers = tk_random_int(random, 2, 6);
    const bool has_experts = one_in(random, 4);
    const int inner = 256 * tk_random_int(random, 2, has_experts ? 6 : 48);
    char text[640];
    snprintf(text, sizeof text,
             "{\"model_type\": \"%s\", \"hidden_size\": %d, \"num_hidden_layers\": %d, \"vocab_size\": %d, "
             "\"num_attention_heads\": %d, \"num_key_value_heads\": 2, \"head_dim\": 128, \"intermediate_size\": %d, "
             "\"moe_intermediate_size\": %d, \"num_experts\": %d, \"num_experts_per_tok\": 4, "
             "\"norm_topk_prob\": true, \"max_position_embeddings\": 16384, \"rms_norm_eps\": 1e-5}",
             has_experts ? "qwen3_moe" : "llama", width, n_layers, 1024 << tk_random_int(random, 2, 7), heads, inner,
             inner, has_experts ? 32 : 0);
    scratch_write("shape/config.json", text, strlen(text));
    const char *quant = one_in(random, 2) ? "q4_0" : "q8_0";
    return load_model(scratch_path("shape"), (tk_engine_options){.simulate = "rk3588", .quant = quant});
}

typedef struct {
    tk_chooser chooser;
    tk_simulator simulator;
    tk_plan plan;
    tk_planner planner;
    tk_pass_shape shape;
    double auto_s, worst;
    int seed, n_failures;
    char auto_plan[TK_PLAN_NAME_BYTES];
} contest;

/* Of the second of two such passes, which finds the NPU configured, on a chip that has rested. */
static double seconds_under(contest *c, const tk_planner *planner, const char *policy_text)
{
    tk_error err;
    tk_policy policy;
    assert_ok(tk_policy_parse(policy_text, &policy, &err));
    assert_ok(tk_choose_plan(&c->chooser, planner, &policy, c->shape, &c->plan, &err));
    assert_int_equal(tk_plan_tokens(&c->plan), c->shape.n_tokens);
    assert_true(tk_plan_workspace_rows(&c->plan) <= planner->max_rows);
    tk_chip warm = tk_chip_rested(planner->costs.profile), chip = warm;
    assert_ok(tk_simulate_plan(&c->simulator, &planner->costs, &c->plan, c->shape, &warm, &err));
    for (int d = 0; d < TK_MAX_DEVICES; d++) chip.devices[d].configuration = warm.devices[d].configuration;
    assert_ok(tk_simulate_plan(&c->simulator, &planner->costs, &c->plan, c->shape, &chip, &err));
    const char *fault = graph_fault(&c->simulator.graph);
    if (fault) fail_msg("seed %d, %s: %s", c->seed, c->plan.name, fault);
    return chip.now_s;
}

static void compare(contest *c, const tk_planner *rival, const char *policy)
{
    const double ratio = seconds_under(c, rival, policy) / c->auto_s;
    c->worst = fmin(c->worst, ratio);
    if (ratio >= LEAST_RATIO) return;
    print_message("seed %d, %d tokens after %d: \"%s\" runs at %.3f of %s on devices %x, \"%s\"\n", c->seed,
                  c->shape.n_tokens, c->shape.depth, c->auto_plan, ratio, policy, rival->devices, c->plan.name);
    c->n_failures++;
}

static void compare_with_subsets(contest *c)
{
    tk_planner rival = c->planner;
    rival.has_lost_converter = true;
    for (rival.devices = 1; rival.devices <= c->planner.devices; rival.devices++)
        if (tk_planner_home(&rival) >= 0) compare(c, &rival, "auto");
}

static void compare_with_policies(contest *c)
{
    static const char *const for_npu[] = {"npu-first", "gate:1", "gate:4", "gate:32", "gate:200"};
    compare(c, &c->planner, "split");
    compare(c, &c->planner, "overlap");
    for (size_t i = 0; tk_planner_accelerator(&c->planner) >= 0 && i < TK_COUNT(for_npu); i++)
        compare(c, &c->planner, for_npu[i]);
    for (int d = 0; tk_planner_uses(&c->planner, d); d++) {
        char only[48];
        snprintf(only, sizeof only, "only:%s", c->planner.costs.profile->devices[d].name);
        compare(c, &c->planner, only);
    }
}

static void auto_keeps_up_with_every_subset_and_policy(void **state)
{
    (void)state;
    contest *c = calloc(1, sizeof *c);
    c->worst = 1;
    for (c->seed = 0; c->seed < n_chips; c->seed++) {
        tk_random random = {(uint64_t)c->seed};
        const tk_profile chip = random_chip(&random);
        loaded_model model = random_shape(&random);
        const int n_devices = chip.n_devices - (tk_profile_converter(&chip) > 0);
        c->planner = (tk_planner){{&chip, model.engine->model, model.engine->types, NULL},
                                  (1U << n_devices) - 1,
                                  .max_rows = one_in(&random, 4) ? 512 : 2048};
        const int depth = tk_random_int(&random, 0, 8000), batch = tk_random_int(&random, 2, 8);
        const tk_pass_shape shapes[] = {{1, 1, .depth = depth},
                                        {batch, batch, .depth = depth},
                                        {(int)between(&random, 8, 400), 1, .depth = 0},
                                        {(int)between(&random, 400, 2.5 * c->planner.max_rows), 1,
                                         .depth = one_in(&random, 3) ? depth : 0,
                                         .mean_keys = depth % 4 ? 0 : 8 * batch}};
        for (size_t i = 0; i < TK_COUNT(shapes); i++) {
            c->shape = shapes[i];
            c->auto_s = seconds_under(c, &c->planner, "auto");
            snprintf(c->auto_plan, sizeof c->auto_plan, "%s", c->plan.name);
            compare_with_subsets(c);
            compare_with_policies(c);
        }
        unload_model(&model);
    }
    print_message("on %d chips, auto ran at %.4f of its best rival at worst\n", n_chips, c->worst);
    assert_int_equal(c->n_failures, 0);
    tk_plan_free(&c->plan);
    tk_simulator_free(&c->simulator);
    tk_chooser_free(&c->chooser);
    free(c);
}

int main(int argc, char **argv)
{
    if (argc > 1) n_chips = (int)strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(auto_keeps_up_with_every_subset_and_policy)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
