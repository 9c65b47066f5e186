/* The Ryzen AI device in an engine, over the stand-in for its driver. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/half.h"
#include "base/random.h"
#include "device/xdna/programs.h"
#include "device/xdna/xdna.h"
#include "engine/internal.h"
#include "engine/sequence.h"
#include "kernel/block.h"
#include "stand_ins/xdna/stand_in.h"
#include "support/random_model.h"
#include "support/test.h"

#define AWQ FIXTURE("models/qwen2-awq128")

/* Of the logits, from BF16's rounding and the CPU's own 8-bit activations. A misplaced row or weight gives about 1. */
#define ROUNDING 0.04

enum { NPU = 1, SELF_TEST_JOBS = 2 /* of AWQ's two shapes, in micro-batches below 512 rows */ };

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
    setenv("TROIKA_XDNA_MANIFEST", FIXTURE("xdna/manifest.json"), 1);
    set_fault("none", 0);
    tk_accelerator_find(TK_KIND_NPU, true); /* the search is made once, and must not meet a fault */
    return 0;
}

static void jobs_of_any_height_agree_with_the_cpu(void **state)
{
    (void)state;
    /* 800 rows are a kernel of 512, one of 256 and a padded one; the down projection has only the shortest. */
    example e = example_of(AWQ, 800);
    tk_engine_options options = on_npu("gate:32");
    options.micro_batches = &e.n_tokens;
    options.n_micro_batches = 1;
    set_fault("none", 0);
    assert_true(run_example(&e, options) < ROUNDING);
    const xdna_counts counts = xdna_take_counts();
    assert_int_equal(counts.jobs, 3 + 6 * 3 + 4);
    assert_int_equal(counts.left_open + counts.unfreed, 0);
    assert_string_equal(lines, "");
    free_example(&e);
}

static void random_plan(tk_random *random, const tk_costs *costs, int n_tokens, tk_plan *plan)
{
    tk_error err;
    *plan = (tk_plan){.in_flight = 3, .n_ops = costs->model->n_ops, .queues_npu = tk_random_int(random, 0, 1)};
    for (int left = n_tokens; left > 0; left -= plan->sizes[plan->n_micro_batches++]) {
        const int size = tk_random_int(random, 20, 400);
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

/* Splits along N and K, for which there are no kernels, are asked for too. */
static void micro_batches_in_flight_keep_to_their_own_rows(void **state)
{
    (void)state;
    tk_error err;
    example e = example_of(AWQ, 600);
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
    assert_true(n_fallbacks > 150);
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
        {"nibbles", 0, "256 x 128 x 512 failed its self-test: in row 0, outputs 0 to 63"},
        {"wrong", 2, "256 x 256 x 512 failed its self-test: in row 255, outputs 448 to 511"},
        {"expire", 1, "self-test: a job did not finish in 3 s; please report this line (AMD XDNA 2, firmware 1.0.0.63"},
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
        assert_int_equal(xdna_take_counts().jobs, SELF_TEST_JOBS + 7);
    }
    free_example(&e);
}

static void the_self_test_without_a_model_tries_every_height(void **state)
{
    (void)state;
    tk_error err;
    const tk_cores cores = {.threads = 1};
    const tk_driver_start start = {.cores = &cores, .kernels = &tk_kernels_ref, .log = {keep_line, NULL}};
    set_fault("wrong", 5);
    assert_fails(tk_xdna_driver.self_test(&start, &err), TK_IO, "512 x 256 x 1024 failed its self-test");
    assert_said("512 x 128 x 512 agrees with the CPU");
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
            assert_int_equal(n_taken, 7 - round);
        } else {
            assert_fails(device->methods->prepare(device, host, &err), TK_UNSUPPORTED, "the memory budget has 64");
        }
        device->methods->destroy(device);
        spare_bytes = round ? 64 * TK_MIB : claimed_bytes - 1;
    }
    unload_model(&model);
}

/* As a shader would find it. */
static float weight_in(const uint8_t *tiles, tk_xdna_shape shape, int input, int output)
{
    const int strip = output / 64 % 8 * (shape.n / 512) + output / 512, i = input % 128, o = output % 64;
    const uint8_t *tile = tiles + (size_t)(strip * (shape.k / 128) + input / 128) * 4352;
    const int code = tile[(i / 8 * 8 + o / 8) * 32 + i % 8 * 4 + o % 8 / 2] >> o % 2 * 4 & 15;
    const float scale = tk_bf16_to_float((uint16_t)(tile[4096 + 2 * o] | tile[4097 + 2 * o] << 8));
    const int zero = tile[4224 + o / 8 * 16 + o % 8];
    return scale * (float)(code - zero);
}

static double requantized_error(const float weights[TK_XDNA_TILE_INPUTS])
{
    tk_error err;
    const tk_xdna_shape shape = {TK_XDNA_TILE_INPUTS, TK_XDNA_N_STEP};
    static uint8_t panels[TK_COLUMN_STEP * TK_XDNA_TILE_INPUTS * sizeof(float)], tiles[8 * TK_XDNA_TILE_BYTES];
    tk_panel_pack(TK_F32, (const uint8_t *)weights, 1, shape.k, panels);
    assert_ok(tk_xdna_pack(&(tk_packed){TK_F32, shape.k, 1, panels}, shape, tiles, &(tk_cores){.threads = 1}, &err));
    double squares = 0;
    for (int i = 0; i < shape.k; i++) squares += pow(weights[i] - weight_in(tiles, shape, i, 0), 2);
    return sqrt(squares / shape.k);
}

static void requantising_keeps_a_grid_and_beats_plain_rounding(void **state)
{
    (void)state;
    float weights[TK_XDNA_TILE_INPUTS] = {0};
    assert_true(requantized_error(weights) == 0);
    for (int i = 0; i < TK_XDNA_TILE_INPUTS; i++) weights[i] = (float)(i * 7 % 16 - 3) / 64;
    assert_true(requantized_error(weights) == 0);

    tk_random random = {1};
    double ours = 0, plain = 0;
    for (int round = 0; round < 50; round++) {
        float low = 0, high = 0;
        for (int i = 0; i < TK_XDNA_TILE_INPUTS; i++) {
            weights[i] = -3;
            for (int term = 0; term < 6; term++) weights[i] += (float)tk_random_unit(&random);
            low = fminf(low, weights[i]);
            high = fmaxf(high, weights[i]);
        }
        ours += requantized_error(weights);
        plain += (high - low) / 15 / sqrt(12);
    }
    assert_true(ours < 0.98 * plain);
}

static void contexts_and_shapes_are_limited(void **state)
{
    (void)state;
    tk_error err;
    static tk_xdna_npu npu;
    const tk_xdna_context *context;
    const tk_xdna_program *program;
    set_fault("none", 0);
    npu.start = (tk_driver_start){.cores = &(tk_cores){.threads = 1}, .kernels = &tk_kernels_ref};
    assert_ok(tk_xdna_npu_open(&npu, &err));
    assert_ok(tk_xdna_start(&npu.node, 0, &err));
    for (npu.n_programs = 0; npu.n_programs < 31; npu.n_programs++) npu.programs[npu.n_programs].array = "another";
    assert_ok(tk_xdna_program_for(&npu, (tk_xdna_shape){128, 512}, 256, &program, &err));
    assert_fails(tk_xdna_program_for(&npu, (tk_xdna_shape){256, 512}, 256, &program, &err), TK_LIMIT, "32 shapes");
    for (int i = 1; i < 16; i++) assert_ok(tk_xdna_context_create(&npu.node, "PDI", 3, &context, &err));
    assert_fails(tk_xdna_context_create(&npu.node, "PDI", 3, &context, &err), TK_LIMIT, "16 contexts");
    tk_xdna_npu_close(&npu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_of_any_height_agree_with_the_cpu),
        cmocka_unit_test(micro_batches_in_flight_keep_to_their_own_rows),
        cmocka_unit_test(each_call_failed_in_turn_leaves_a_right_answer_and_no_leak),
        cmocka_unit_test(a_bad_npu_is_dropped_with_its_reason),
        cmocka_unit_test(differences_between_systems_do_not_matter),
        cmocka_unit_test(the_self_test_without_a_model_tries_every_height),
        cmocka_unit_test(a_tight_budget_takes_fewer_matrices_and_then_none),
        cmocka_unit_test(requantising_keeps_a_grid_and_beats_plain_rounding),
        capped_test(contexts_and_shapes_are_limited),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
