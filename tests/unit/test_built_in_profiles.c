/* The built-in profiles describe troika's own devices: what they take, in which shapes, and what that costs. */
#include "support/test.h"

#include <math.h>

#include "device/rknn/chip.h"
#include "device/rknn/rknn.h"
#include "device/xdna/xdna.h"
#include "engine/internal.h"
#include "plan/cost/profile_file.h"
#include "support/random_model.h"

#define SHAPE FIXTURE("shapes/llama-8b-2-layers")

static tk_device_profile npu_of(const char *name)
{
    tk_error err;
    tk_profile chip;
    assert_ok(tk_profile_find(name, &chip, &err));
    return chip.devices[tk_find_device(&chip, ~0U, "npu")];
}

/* Takes the speeds from `listed`, so that only what a device declares can differ. */
static void assert_declares(const char *name, tk_device_profile declared)
{
    const tk_device_profile listed = npu_of(name);
    tk_profile both[2] = {{"chip", 1, .devices = {listed}}, {"chip", 1, .devices = {listed}}};
    tk_device_take_declared(&both[1].devices[0], &declared);
    json_t *first = tk_profile_to_json(&both[0]), *second = tk_profile_to_json(&both[1]);
    if (!json_equal(first, second)) fail_msg("%s differs from the device's %s", name, json_dumps(second, 0));
    json_decref(first);
    json_decref(second);
    assert_true(listed.weight_bits == declared.weight_bits && listed.reconfigure_us == declared.reconfigure_us);
    assert_true(listed.convert_in_ns > 0 && listed.convert_out_ns > 0);
    for (int type = 0; type < TK_TYPE_COUNT; type++) assert_true(listed.rates[type].gmac_per_s > 0);
}

static void each_npu_has_what_its_driver_declares(void **state)
{
    (void)state;
    const char *const ryzens[] = {"ryzen-ai-350", "ryzen-ai-370", "ryzen-ai-395"}, *const boards[] = {"rk3588",
                                                                                                      "rk3576"};
    for (size_t i = 0; i < TK_COUNT(ryzens); i++) assert_declares(ryzens[i], tk_xdna_profile());
    for (size_t i = 0; i < TK_COUNT(boards); i++) {
        tk_device_profile declared = {0};
        tk_rknn_declare(tk_rknn_chip_named(boards[i]), &declared);
        assert_declares(boards[i], declared);
    }
}

static void each_npu_takes_the_operations_that_its_driver_takes(void **state)
{
    (void)state;
    const char *const models[] = {SHAPE, FIXTURE("models/qwen35moe.gguf"), FIXTURE("models/gemma3.gguf")};
    for (size_t i = 0; i < 2 * TK_COUNT(models); i++) {
        const tk_driver *driver = i % 2 ? &tk_xdna_driver : &tk_rknn_driver;
        loaded_model model =
            load_model(models[i / 2], (tk_engine_options){.simulate = i % 2 ? "ryzen-ai-370" : "rk3588"});
        const tk_planner *planner = &model.engine->placer.planner;
        const tk_setup setup = {model.engine->model, model.engine->types, .max_rows = 2048};
        bool taken[512];
        tk_error err;
        assert_true(setup.model->n_ops <= (int)TK_COUNT(taken));
        /* A driver that would take nothing may refuse the model. */
        if (driver->foresee(&(tk_driver_start){0}, &setup, taken, &err) != TK_OK) memset(taken, false, sizeof taken);
        for (const tk_op *op = setup.model->ops; op < setup.model->ops + setup.model->n_ops; op++)
            if (taken[op - setup.model->ops] != tk_device_takes(&planner->costs, tk_planner_accelerator(planner), op))
                fail_msg("%s and its profile differ on %s of %s", driver->name, op->name, models[i / 2]);
        unload_model(&model);
    }
}

/* Of these rows of the model's first matmul, in one submission of `count` micro-batches. */
static double npu_seconds(const char *chip, int rows, int count)
{
    loaded_model model = load_model(SHAPE, (tk_engine_options){.simulate = chip, .quant = "q4_0"});
    const tk_planner *planner = &model.engine->placer.planner;
    int op = 0;
    while (!tk_op_multiplies(&model.engine->model->ops[op])) op++;
    const tk_micro_batch batch = {.n_rows = rows};
    const tk_work work = tk_whole_work(model.engine->model, &batch, op), pieces[] = {work, work};
    int configuration = work.k.end;
    const double seconds =
        tk_submission_cost(&planner->costs, tk_planner_accelerator(planner), pieces, count, &configuration).seconds;
    unload_model(&model);
    return seconds;
}

static void padding_and_jobs_are_priced_and_joining_is_not(void **state)
{
    (void)state;
    const double band_s = 512 * 4096.0 * 4096 / 6e12, launch_s = 100e-6;
    assert_true(fabs(npu_seconds("ryzen-ai-370", 1, 1) - (band_s + launch_s)) < 1e-9);
    assert_true(fabs(npu_seconds("ryzen-ai-370", 1025, 1) - (3 * band_s + 2 * launch_s)) < 1e-9);
    assert_true(fabs(npu_seconds("ryzen-ai-370", 256, 2) - (2 * band_s + launch_s)) < 1e-9);
    assert_true(npu_seconds("ryzen-ai-370-paper", 16, 2) == npu_seconds("ryzen-ai-370-paper", 32, 1));
}

/* A pass that checks guesses wants the logits of every row. */
static double checking_seconds(const char *policy, int rows)
{
    loaded_model model =
        load_model(SHAPE, (tk_engine_options){.simulate = "rk3588", .quant = "q8_0", .policy = policy});
    tk_placer *placer = &model.engine->placer;
    const tk_pass_shape shape = {rows, rows, 512};
    const tk_plan *plan;
    tk_error err;
    tk_simulator simulator = {0};
    tk_chip chip = tk_chip_rested(placer->planner.costs.profile);
    assert_ok(tk_placer_plan(placer, shape, &plan, &err));
    assert_ok(tk_simulate_plan(&simulator, &placer->planner.costs, plan, shape, &chip, &err));
    tk_simulator_free(&simulator);
    unload_model(&model);
    return chip.now_s;
}

static void the_rk3588s_npu_shortens_a_check_of_many_guesses(void **state)
{
    (void)state;
    assert_true(checking_seconds("auto", 16) < 0.9 * checking_seconds("only:cpu", 16));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_npu_has_what_its_driver_declares),
        cmocka_unit_test(each_npu_takes_the_operations_that_its_driver_takes),
        cmocka_unit_test(padding_and_jobs_are_priced_and_joining_is_not),
        cmocka_unit_test(the_rk3588s_npu_shortens_a_check_of_many_guesses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
