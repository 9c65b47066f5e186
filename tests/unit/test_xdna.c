/* The Ryzen AI device in an engine, over the stand-in for its driver. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "device/xdna/xdna.h"
#include "engine/internal.h"
#include "engine/sequence.h"
#include "stand_ins/xdna/stand_in.h"
#include "support/random_model.h"
#include "support/test.h"

#define AWQ FIXTURE("models/qwen2-awq128")

/* Of the logits, from the blocks' rounding and the CPU's own 8-bit activations. A misplaced row or weight gives
 * about 1. */
#define ROUNDING 0.04

enum { NPU = 1, SELF_TEST_JOBS = 2 /* of AWQ's two shapes, in a workspace below 1,024 rows */, MATMULS = 7 };

static char lines[4096];

static void keep_line(void *context, const char *line)
{
    (void)context;
    snprintf(lines + strlen(lines), sizeof lines - strlen(lines), "%s\n", line);
}

static void set_fault(const char *name, int time)
{
    char text[32];
    snprintf(text, sizeof text, "%s:%d", name, time);
    setenv("XDNA_FAULT", text, 1);
    lines[0] = '\0';
    xdna_take_counts();
}

static tk_engine_options on_npu(const char *policy)
{
    return (tk_engine_options){.threads = 1, .devices = "cpu,npu", .policy = policy, .log = {keep_line, NULL}};
}

static double difference(const float *found, const float *wanted, size_t count)
{
    double differences = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        differences += pow((double)found[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    return sqrt(differences / squares);
}

/* A prompt, with its logits from the CPU. */
typedef struct {
    const char *path;
    int n_tokens, n_vocab;
    int32_t *tokens;
    float *logits;
} example;

static example example_of(const char *path, int n_tokens)
{
    loaded_model model = load_model(path, (tk_engine_options){.threads = 1, .devices = "cpu"});
    example e = {path, n_tokens, model.engine->model->n_vocab, NULL, NULL};
    e.tokens = random_tokens(n_tokens, e.n_vocab, 3);
    e.logits = all_logits(model.engine, e.tokens, n_tokens);
    unload_model(&model);
    return e;
}

static void free_example(example *e)
{
    free(e->tokens);
    free(e->logits);
}

/* Of the worst token, so that one misplaced row shows. */
static double worst_difference(const example *e, const float *found)
{
    double worst = 0;
    for (size_t at = 0; at < (size_t)e->n_tokens * e->n_vocab; at += e->n_vocab) {
        const double each = difference(found + at, e->logits + at, e->n_vocab);
        worst = each <= worst || isnan(worst) ? worst : each;
    }
    return worst;
}

static double run_example(const example *e, tk_engine_options options)
{
    loaded_model model = load_model(e->path, options);
    float *found = all_logits(model.engine, e->tokens, e->n_tokens);
    unload_model(&model);
    const double worst = worst_difference(e, found);
    free(found);
    return worst;
}

static void assert_said(const char *words)
{
    if (!strstr(lines, words)) fail_msg("\"%s\" lacks \"%s\"", lines, words);
}

static int set_up(void **state)
{
    (void)state;
    setenv("TROIKA_HOME", scratch_path("home"), 1);
    setenv("TROIKA_XDNA_KERNEL", FIXTURE("xdna/kernel.xclbin"), 1);
    set_fault("none", 0);
    tk_accelerator_find(TK_KIND_NPU, true); /* the search is made once, and must not meet a fault */
    return 0;
}

static void jobs_of_any_height_agree_with_the_cpu(void **state)
{
    (void)state;
    /* 1,700 rows are a job of 1,024, one of 512 and a padded one. */
    example e = example_of(AWQ, 1700);
    tk_engine_options options = on_npu("gate:32");
    options.micro_batches = &e.n_tokens;
    options.n_micro_batches = 1;
    set_fault("none", 0);
    assert_true(run_example(&e, options) < ROUNDING);
    const xdna_counts counts = xdna_take_counts();
    assert_int_equal(counts.jobs, 2 * SELF_TEST_JOBS + 3 * MATMULS);
    assert_int_equal(counts.rows, 2 * (512 + 1024) + 2048 * MATMULS);
    assert_int_equal(counts.contexts, 1);
    assert_int_equal(counts.left_open + counts.unfreed, 0);
    assert_string_equal(lines, "");
    free_example(&e);
}

/* Between them they have every type of weights, biases, and a K and an N that are not whole tiles.
 * They have more layers than AWQ, through which the rounding adds up. */
static void any_gguf_runs_on_it(void **state)
{
    (void)state;
    const char *const paths[] = {random_model_path(), low_bit_model_path(), FIXTURE("models/qwen2.gguf"),
                                 FIXTURE("models/phi3.gguf")};
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        example e = example_of(paths[i], 40);
        set_fault("none", 0);
        const double found = run_example(&e, on_npu("gate:1"));
        if (!(found > 0 && found < 2 * ROUNDING)) fail_msg("%s: the logits differ by %g", paths[i], found);
        assert_string_equal(lines, "");
        free_example(&e);
    }
}

static void random_plan(tk_random *random, const tk_costs *costs, int n_tokens, tk_plan *plan)
{
    tk_error err;
    *plan = (tk_plan){.in_flight = 3, .n_ops = costs->model->n_ops, .queues_npu = tk_random_int(random, 0, 1)};
    for (int left = n_tokens; left > 0; left -= plan->sizes[plan->n_micro_batches++]) {
        const int size = tk_random_int(random, 1, 700);
        plan->sizes[plan->n_micro_batches] = TK_MIN(size, left);
    }
    assert_ok(tk_plan_reserve(plan, &err));
    for (int i = 0; i < plan->n_micro_batches; i++)
        for (int op = 0; op < plan->n_ops; op++) {
            tk_placement *placement = tk_plan_placement(plan, i, op);
            *placement = (tk_placement){.dim = (tk_dim)tk_random_int(random, TK_DIM_M, TK_DIM_K)};
            if (tk_device_takes(costs, NPU, &costs->model->ops[op]))
                placement->shares[NPU] = (float)tk_random_int(random, 1, 4) / 4;
            placement->shares[0] = 1 - placement->shares[NPU];
        }
}

/* Splits along N and K, which it cannot make, are asked for too. */
static void micro_batches_in_flight_keep_to_their_own_rows(void **state)
{
    (void)state;
    tk_error err;
    example e = example_of(AWQ, 1300);
    tk_engine_options options = on_npu("auto");
    options.threads = 2;
    set_fault("none", 0);
    loaded_model model = load_model(AWQ, options);
    float *found = calloc((size_t)e.n_tokens * e.n_vocab, sizeof *found);
    for (uint64_t seed = 0; seed < 4; seed++) {
        tk_plan plan;
        tk_input input = {NULL, e.tokens, e.n_tokens, e.n_tokens};
        random_plan(&(tk_random){seed}, &model.engine->placer.planner.costs, e.n_tokens, &plan);
        assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
        xdna_take_counts();
        assert_ok(tk_engine_forward(model.engine,
                                    &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = found, .plan = &plan}, &err));
        assert_true(worst_difference(&e, found) < ROUNDING);
        assert_true(xdna_take_counts().jobs >= 7);
        tk_sequence_destroy(input.sequence);
        tk_plan_free(&plan);
    }
    assert_string_equal(lines, "");
    unload_model(&model);
    free(found);
    free_example(&e);
}

static void each_call_failed_in_turn_leaves_a_right_answer_and_no_leak(void **state)
{
    (void)state;
    example e = example_of(AWQ, 4);
    tk_engine_options options = on_npu("gate:1");
    options.micro_batches = &e.n_tokens;
    options.n_micro_batches = 1;
    int n_fallbacks = 0;
    for (int call = 1;; call++) {
        set_fault("call", call);
        const double found = run_example(&e, options);
        const xdna_counts counts = xdna_take_counts();
        if (counts.left_open) fail_msg("call %d: %d files or mappings are left", call, counts.left_open);
        /* Only a failure to free something goes unmentioned: closing the node then frees it. */
        const bool is_right = lines[0] ? found == 0 : found < ROUNDING && !counts.faults == !counts.unfreed;
        if (!is_right) fail_msg("call %d: the logits differ by %g after \"%s\"", call, found, lines);
        n_fallbacks += lines[0] != 0;
        if (!counts.faults) break;
    }
    assert_true(n_fallbacks > 100);
    free_example(&e);
}

static void a_bad_npu_is_dropped_with_its_reason(void **state)
{
    (void)state;
    static const struct {
        const char *fault;
        int time;
        const char *words;
    } cases[] = {
        {"old", 0, "driver is too old"},
        {"npu1", 0, "has 5 columns"},
        {"denied", 0, "usermod -aG render"},
        {"heap", 0, "fit a kernel into the NPU's heap"},
        {"contexts", 0, "other programs may hold them all"},
        {"iommu", 0, "turn that on in the BIOS, and remove amd_iommu=off"},
        {"firmware", 0, "made no node in /dev/accel. Its firmware (amdnpu/17f0_"},
        {"unloaded", 0, "has an NPU, but the amdxdna driver is not loaded"},
        {"mismatch", 0, "install both from one source"},
        {"bf16", 0, "failed its self-test at 512 x 128 x 512: output"},
        {"rerouted", 0, "failed its self-test at 512 x 128 x 512: the driver's watchdog timed out a job"},
        {"wrong", 2, "failed its self-test at 512 x 256 x 512: output 511 of row 511 is 1000"},
        {"expire", 1, "a job did not finish in 3 s; please report this line (AMD XDNA 2, firmware 1.0.0.63"},
        {"error", SELF_TEST_JOBS + 1, "the firmware reported an error"},
        {"abort", SELF_TEST_JOBS + 4, "the driver aborted a job"},
        {"watchdog", SELF_TEST_JOBS + 7, "watchdog timed out"},
        {"expire", SELF_TEST_JOBS + 2, "did not finish in 3 s"},
    };
    example e = example_of(AWQ, 4);
    tk_engine_options options = on_npu("gate:1");
    options.micro_batches = &e.n_tokens;
    options.n_micro_batches = 1;
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        set_fault(cases[i].fault, cases[i].time);
        assert_true(run_example(&e, options) == 0);
        assert_said(cases[i].words);
        const xdna_counts counts = xdna_take_counts();
        assert_int_equal(counts.left_open + counts.unfreed, 0);
    }
    free_example(&e);
}

static void differences_between_systems_do_not_matter(void **state)
{
    (void)state;
    static const char *const systems[] = {"mainline", "interrupts", "foreign"};
    example e = example_of(AWQ, 4);
    tk_engine_options options = on_npu("gate:1");
    options.micro_batches = &e.n_tokens;
    options.n_micro_batches = 1;
    for (size_t i = 0; i < TK_COUNT(systems); i++) {
        set_fault(systems[i], 0);
        assert_true(run_example(&e, options) < ROUNDING);
        assert_string_equal(lines, "");
        assert_int_equal(xdna_take_counts().jobs, SELF_TEST_JOBS + MATMULS);
    }
    free_example(&e);
}

static void the_self_test_without_a_model_tries_every_height(void **state)
{
    (void)state;
    tk_error err;
    const tk_cores cores = {.threads = 1};
    const tk_driver_start start = {.cores = &cores, .kernels = &tk_kernels_ref, .log = {keep_line, NULL}};
    set_fault("wrong", 4);
    assert_fails(tk_xdna_driver.self_test(&start, &err), TK_IO, "failed its self-test at 1024 x 1024 x 1024");
    assert_said("1024 x 128 x 512: within");
    assert_int_equal(xdna_take_counts().left_open, 0);
}

static void a_tight_budget_takes_fewer_matrices_and_then_none(void **state)
{
    (void)state;
    tk_error err;
    const tk_cores cores = {.threads = 1};
    loaded_model model = load_model(AWQ, (tk_engine_options){.threads = 1, .devices = "cpu"});
    const tk_host *host = model.engine->binding.host;
    size_t spare_bytes = SIZE_MAX;
    set_fault("none", 0);
    for (int round = 0; round < 3; round++) {
        tk_device *device;
        assert_ok(tk_xdna_driver.create(&(tk_driver_start){.cores = &cores, .kernels = model.engine->machine.kernels},
                                        &device, &err));
        const size_t claimed_bytes = device->methods->claim(device, &host->setup, spare_bytes);
        assert_true(claimed_bytes <= spare_bytes);
        if (round < 2) {
            assert_ok(device->methods->prepare(device, host, &err));
            int n_taken = 0;
            for (int op = 0; op < host->setup.model->n_ops; op++) n_taken += device->methods->takes(device, op);
            assert_int_equal(n_taken, MATMULS - round);
        } else {
            assert_fails(device->methods->prepare(device, host, &err), TK_UNSUPPORTED, "only 64 can be spared");
        }
        device->methods->destroy(device);
        spare_bytes = round ? 64 * TK_MIB : claimed_bytes - 1;
    }
    unload_model(&model);
}

static void routers_experts_and_the_output_head_stay_off_it(void **state)
{
    (void)state;
    tk_error err;
    tk_op ops[] = {{.kind = TK_OP_MATMUL, .out = TK_SLOT_QUERY},
                   {.kind = TK_OP_MATMUL, .out = TK_SLOT_SCORES},
                   {.kind = TK_OP_EXPERT_MATMUL, .out = TK_SLOT_EXPERT_UP},
                   {.kind = TK_OP_MATMUL, .out = TK_SLOT_LOGITS},
                   {.kind = TK_OP_MATMUL, .out = TK_SLOT_DECAY, .matrix = 1},
                   {.kind = TK_OP_MATMUL, .out = TK_SLOT_UP, .matrix = 2},
                   {.kind = TK_OP_MATMUL, .out = TK_SLOT_UP, .matrix = 3}};
    tk_matrix matrices[] = {{.k = 2048, .n = 128}, {.k = 2048, .n = 63}, {.k = 32, .n = 32769}, {.k = 32, .n = 32768}};
    const tk_model model = {.ops = ops, .n_ops = TK_COUNT(ops), .matrices = matrices};
    bool taken[TK_COUNT(ops)];
    assert_ok(tk_xdna_driver.foresee(&(tk_driver_start){0}, &(tk_setup){&model, .max_rows = 512}, taken, &err));
    assert_memory_equal(taken, ((bool[]){true, false, false, false, false, false, true}), sizeof taken);
}

/* Claiming takes no memory yet. */
static void all_models_together_claim_at_most_20_gb(void **state)
{
    (void)state;
    tk_error err;
    enum { N_OPS = 50 }; /* of 302 MB each */
    tk_op ops[N_OPS];
    for (int i = 0; i < N_OPS; i++) ops[i] = (tk_op){.kind = TK_OP_MATMUL, .out = TK_SLOT_UP};
    const tk_model model = {.ops = ops, .n_ops = N_OPS, .matrices = &(tk_matrix){.k = 16384, .n = 16384}};
    const tk_setup setup = {&model, .max_rows = 512};
    tk_device *devices[2];
    size_t claims[2];
    set_fault("none", 0);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 2; i++) {
            assert_ok(tk_xdna_driver.create(&(tk_driver_start){0}, &devices[i], &err));
            claims[i] = devices[i]->methods->claim(devices[i], &setup, SIZE_MAX);
        }
        assert_in_range(claims[0], 15100000000, 15400000000);
        assert_in_range(claims[0] + claims[1], 19600000000, 20000000000);
        for (int i = 0; i < 2; i++) devices[i]->methods->destroy(devices[i]);
    }
}

/* Each fault fails the check that is about it, and not the smallest job. */
static void a_check_finds_what_the_smallest_job_does_not(void **state)
{
    (void)state;
    static const struct {
        const char *check, *fault;
        int number;
        const char *words;
    } cases[] = {
        {"offsets", "pages", 0, "512 x 128 x 512: output"},
        {"cache-flush", "wrong", 9, "round 9: 512 x 128 x 512"},
        {"memory", "ceiling", 70, "MiB: 512 x 4096 x 4096: output"},
    };
    const tk_driver_start start = {.spare_bytes = 100 * TK_MIB};
    for (size_t i = 0; i < TK_COUNT(cases); i++)
        for (const tk_check *check = tk_xdna_driver.checks; check->name; check++) {
            tk_error err;
            set_fault(cases[i].fault, cases[i].number);
            if (strcmp(check->name, "smallest-job") == 0) assert_ok(check->run(&start, &err));
            if (strcmp(check->name, cases[i].check) == 0) assert_fails(check->run(&start, &err), TK_IO, cases[i].words);
            const xdna_counts counts = xdna_take_counts();
            assert_int_equal(counts.left_open + counts.unfreed, 0);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_of_any_height_agree_with_the_cpu),
        cmocka_unit_test(any_gguf_runs_on_it),
        cmocka_unit_test(micro_batches_in_flight_keep_to_their_own_rows),
        cmocka_unit_test(each_call_failed_in_turn_leaves_a_right_answer_and_no_leak),
        cmocka_unit_test(a_bad_npu_is_dropped_with_its_reason),
        cmocka_unit_test(differences_between_systems_do_not_matter),
        cmocka_unit_test(the_self_test_without_a_model_tries_every_height),
        cmocka_unit_test(a_tight_budget_takes_fewer_matrices_and_then_none),
        cmocka_unit_test(routers_experts_and_the_output_head_stay_off_it),
        cmocka_unit_test(all_models_together_claim_at_most_20_gb),
        cmocka_unit_test(a_check_finds_what_the_smallest_job_does_not),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
