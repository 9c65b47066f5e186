/* Tuned plans as files: those that earlier versions wrote, and the range of each field. */
#include "support/test.h"

#include <jansson.h>

#include "engine/internal.h"
#include "support/graph_check.h"
#include "support/random_model.h"

#define SHAPE FIXTURE("shapes/llama-8b-2-layers")
#define EVERY_FIELD FIXTURE("stored/plan-1-every-field.json")

enum { ATTN_Q = 2, ATTN_K, ATTN_V, ATTENTION = 8 };

static loaded_model on_four_devices(void)
{
    return load_model(SHAPE,
                      (tk_engine_options){.simulate = FIXTURE("stored/profile-1-every-field.json"), .quant = "q4_0"});
}

static void a_tuning_of_version_1_opens_under_its_fingerprint(void **state)
{
    (void)state;
    loaded_model model =
        load_model(SHAPE, (tk_engine_options){.simulate = "ryzen-ai-370", .devices = "gpu,npu", .quant = "q4_0"});
    const tk_placer *placer = &model.engine->placer;
    tk_error err;
    tk_tuned tuned = {0};
    const tk_plan *plan = &tuned.plan;
    assert_ok(tk_stored_status(tk_tuned_read(FIXTURE("stored/plans/e603c2ee617d26cc-1024.json"),
                                             tk_tuned_fingerprint(&placer->planner, placer->chip), &placer->planner,
                                             &tuned, &err)));
    assert_true(!tuned.saves_energy && plan->n_micro_batches == 3 && plan->in_flight == 3);
    assert_memory_equal(plan->sizes, ((int[]){288, 256, 480}), 3 * sizeof(int));
    assert_true(tk_plan_placement(plan, 0, ATTN_Q)->shares[2] == 1);
    assert_true(tk_plan_placement(plan, 2, ATTN_Q)->shares[1] == 1);
    tk_plan_free(&tuned.plan);
    unload_model(&model);
}

static void every_field_of_version_1_keeps_its_meaning(void **state)
{
    (void)state;
    loaded_model model = on_four_devices();
    tk_error err;
    tk_tuned tuned = {0};
    const tk_plan *plan = &tuned.plan;
    assert_ok(tk_stored_status(tk_tuned_read(EVERY_FIELD, 0, &model.engine->placer.planner, &tuned, &err)));
    assert_true(tuned.saves_energy && plan->queues_npu && plan->in_flight == 2 && tk_plan_tokens(plan) == 200);
    assert_true(plan->stagger == 0.25 && plan->slice_s == 0.015625);
    static const tk_placement wanted[] = {[ATTN_Q] = {{0.25F, 0, 0.25F, 0.5F}, TK_DIM_M, 0},
                                          [ATTN_K] = {{0.5F, 0.125F, 0.375F, 0}, TK_DIM_N, 0},
                                          [ATTN_V] = {{0.75F, 0.25F, 0, 0}, TK_DIM_K, 0}};
    assert_memory_equal(tk_plan_placement(plan, 0, ATTN_Q), &wanted[ATTN_Q], 3 * sizeof *wanted);
    assert_true(tk_plan_placement(plan, 1, ATTENTION)->bubble_us == 250);
    tk_plan_free(&tuned.plan);
    unload_model(&model);
}

/* Reads the sample with a field of its own, or of the first item of one of its lists, set to `value`. For a list
 * itself, that is its length. What is accepted must run. */
static tk_status read_with(const tk_planner *planner, const char *list, const char *key, int value, tk_error *err)
{
    json_t *document = json_load_file(EVERY_FIELD, 0, NULL), *items = list ? json_object_get(document, list) : NULL;
    while (!key && (int)json_array_size(items) < value) json_array_append(items, json_array_get(items, 0));
    if (key) json_object_set_new(list ? json_array_get(items, 0) : document, key, json_integer(value));
    const char *path = scratch_path("plan.json");
    assert_int_equal(json_dump_file(document, path, 0), 0);
    json_decref(document);

    tk_tuned tuned = {0};
    tk_simulator simulator = {0};
    tk_chip chip = tk_chip_rested(planner->costs.profile);
    tk_status status = tk_stored_status(tk_tuned_read(path, 0, planner, &tuned, err));
    if (status == TK_OK) {
        const tk_pass_shape shape = {tk_plan_tokens(&tuned.plan), 1, .depth = 0};
        status = tk_simulate_plan(&simulator, &planner->costs, &tuned.plan, shape, &chip, err);
        assert_null(graph_fault(&simulator.graph));
    }
    tk_simulator_free(&simulator);
    tk_plan_free(&tuned.plan);
    return status;
}

static void each_field_has_its_stated_range(void **state)
{
    (void)state;
    static const struct {
        const char *list, *key;
        int least, most;
    } ranges[] = {
        {"micro_batches", NULL, 3, 64},
        {"micro_batches", "tokens", 1, 16777216},
        {"placements", "bubble_us", 0, 1000000},
        {NULL, "in_flight", 1, 8},
        {NULL, "stagger", 0, 1024},
    };
    loaded_model model = on_four_devices();
    const tk_planner *planner = &model.engine->placer.planner;
    tk_error err;
    for (size_t i = 0; i < TK_COUNT(ranges); i++) {
        const char *list = ranges[i].list, *key = ranges[i].key;
        assert_ok(read_with(planner, list, key, ranges[i].least, &err));
        assert_ok(read_with(planner, list, key, ranges[i].most, &err));
        if (key) assert_fails(read_with(planner, list, key, ranges[i].least - 1, &err), TK_INVALID, "is damaged");
        assert_fails(read_with(planner, list, key, ranges[i].most + 1, &err), TK_INVALID, "is damaged");
    }
    unload_model(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tuning_of_version_1_opens_under_its_fingerprint),
        cmocka_unit_test(every_field_of_version_1_keeps_its_meaning),
        capped_test(each_field_has_its_stated_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
