/* The RKNN device on the stand-in library. Every test ends by checking that it saw no breach and holds nothing. */
#include "support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/npu_lock.h"
#include "device/rknn/convert.h"
#include "device/rknn/npu.h"
#include "device/rknn/rknn.h"
#include "device/rknn/selection.h"
#include "engine/internal.h"
#include "support/random_model.h"
#include "support/rknn.h"

#define LLAMA FIXTURE("models/llama.gguf")

static rknn_stand_in_restart_function *restart;
static char logged[4096];

static void remember(void *context, const char *line)
{
    (void)context;
    snprintf(logged + strlen(logged), sizeof logged - strlen(logged), "%s\n", line);
}

/* Both the device tree and the stand-in. The RK3583 goes by the RK3588's name. */
static void play_chip(const char *chip)
{
    char uevent[128];
    snprintf(uevent, sizeof uevent, "DRIVER=RKNPU\nOF_NAME=npu\nOF_COMPATIBLE_0=rockchip,%s-rknpu\nOF_COMPATIBLE_N=1\n",
             strcmp(chip, "rk3583") == 0 ? "rk3588" : chip);
    scratch_write("machine/sys/bus/platform/devices/fdab0000.npu/uevent", uevent, strlen(uevent));
    setenv("TROIKA_SYSTEM_ROOT", scratch_path("machine"), 1);
    setenv("RKNN_STAND_IN_CHIP", chip, 1);
}

static int load_stand_in(void **state)
{
    (void)state;
    play_chip("rk3588");
    return (restart = load_rknn_stand_in()) ? 0 : -1;
}

static rknn_stand_in_report assert_clean(void)
{
    const rknn_stand_in_report report = restart("");
    assert_int_equal(report.breaches, 0);
    assert_int_equal(report.live, 0);
    tk_error err;
    int lock;
    assert_ok(tk_npu_lock_take("RKNN", &lock, &err));
    tk_npu_lock_release(lock);
    logged[0] = '\0';
    return report;
}

static loaded_model load_on_npu(const char *path, const char *policy, int micro_batch)
{
    return load_model(path, (tk_engine_options){.threads = micro_batch > 8 ? 2 : 1,
                                                .context = 640,
                                                .devices = "cpu,npu",
                                                .policy = policy,
                                                .micro_batches = &micro_batch,
                                                .n_micro_batches = 1,
                                                .log = {remember}});
}

typedef struct {
    int32_t *tokens;
    int n_tokens;
    float *logits;
    size_t n_logits;
} answer;

static answer answer_of(loaded_model model, int n_tokens)
{
    const int n_vocab = model.engine->model->n_vocab;
    answer found = {random_tokens(n_tokens, n_vocab, 5), n_tokens, .n_logits = (size_t)n_tokens * n_vocab};
    found.logits = all_logits(model.engine, found.tokens, n_tokens);
    unload_model(&model);
    return found;
}

static answer cpu_answer(const char *path, int n_tokens)
{
    return answer_of(load_model(path, (tk_engine_options){.threads = 1, .devices = "cpu"}), n_tokens);
}

static void answer_free(answer *a)
{
    free(a->tokens);
    free(a->logits);
}

/* The root mean square difference of the token that differs most, as a share of its logits'. */
static double distance(const answer *wanted, const float *logits)
{
    const size_t n_vocab = wanted->n_logits / wanted->n_tokens;
    double worst = 0;
    for (size_t first = 0; first < wanted->n_logits; first += n_vocab) {
        double differences = 0, squares = 0;
        for (size_t i = first; i < first + n_vocab; i++) {
            differences += pow((double)logits[i] - wanted->logits[i], 2);
            squares += pow(wanted->logits[i], 2);
        }
        if (!(sqrt(differences / squares) <= worst)) worst = sqrt(differences / squares);
    }
    return worst;
}

/* Rounding to 8 bits costs about 1% in each of some twenty matmuls. A misplaced row or column costs near 100%. */
#define NEAR 0.2

static void every_weight_type_and_architecture_is_near_the_cpu(void **state)
{
    (void)state;
    const char *paths[] = {random_model_path(),
                           low_bit_model_path(),
                           FIXTURE("models/llama-bias.gguf"),
                           FIXTURE("models/phi3-awq32"),
                           FIXTURE("models/qwen2-awq128"),
                           FIXTURE("models/gemma3.gguf"),
                           FIXTURE("models/qwen35moe.gguf")};
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        answer cpu = cpu_answer(paths[i], 20), npu = answer_of(load_on_npu(paths[i], "only:npu", 20), 20);
        const double found = distance(&cpu, npu.logits);
        if (!(found > 0 && found < NEAR)) fail_msg("%s: %g", paths[i], found);
        const rknn_stand_in_report report = assert_clean();
        if (i == 0) assert_true(report.runs[0] && report.runs[1] && report.runs[2]);
        answer_free(&cpu);
        answer_free(&npu);
    }
}

/* A row is quantised alone and summed exactly, so nothing about how rows are grouped may show. */
static void micro_batches_and_domains_leave_the_bits_alone(void **state)
{
    (void)state;
    answer serial = answer_of(load_on_npu(LLAMA, "only:npu", 512), 600);
    assert_int_equal(assert_clean().domains_run, 1);
    static const int sizes[] = {600, 97, 31};
    for (size_t i = 0; i < TK_COUNT(sizes); i++) {
        answer cut = answer_of(load_on_npu(LLAMA, "only:npu", sizes[i]), 600);
        assert_memory_equal(cut.logits, serial.logits, serial.n_logits * sizeof(float));
        assert_clean();
        answer_free(&cut);
    }
    answer_free(&serial);

    answer one = answer_of(load_on_npu(random_model_path(), "only:npu", 8), 8);
    assert_clean();
    setenv("TROIKA_RKNN_DOMAIN_MIB", "2", 1);
    answer many = answer_of(load_on_npu(random_model_path(), "only:npu", 8), 8);
    unsetenv("TROIKA_RKNN_DOMAIN_MIB");
    assert_true(assert_clean().domains_run >= 7);
    assert_memory_equal(many.logits, one.logits, one.n_logits * sizeof(float));
    answer_free(&one);
    answer_free(&many);
}

/* With `splits`, each matmul is shared at random along M, N or K, siblings differently. */
static void run_random_plan(tk_engine *engine, tk_random *random, bool splits, const answer *wanted, float *logits)
{
    tk_error err;
    const tk_costs *costs = &engine->placer.planner.costs;
    tk_plan plan = {.in_flight = tk_random_int(random, 2, 4), .n_ops = costs->model->n_ops, .queues_npu = true};
    plan.slice_s = tk_random_int(random, 0, 1) * 2e-5;
    for (int left = wanted->n_tokens; left > 0; left -= plan.sizes[plan.n_micro_batches++]) {
        const int size = tk_random_int(random, 1, 140);
        plan.sizes[plan.n_micro_batches] = TK_MIN(size, left);
    }
    assert_ok(tk_plan_reserve(&plan, &err));
    for (int i = 0; i < plan.n_micro_batches * plan.n_ops; i++) {
        const float share = splits ? (float)tk_random_int(random, 0, 4) / 4 : 1;
        const float npu = tk_device_takes(costs, 1, &costs->model->ops[i % plan.n_ops]) ? share : 0;
        plan.placements[i] = (tk_placement){.dim = (tk_dim)tk_random_int(random, 0, 2), .shares = {1 - npu, npu}};
    }
    tk_input input = {.tokens = wanted->tokens, .n_tokens = wanted->n_tokens, .n_outputs = wanted->n_tokens};
    assert_ok(tk_sequence_create(engine, &input.sequence, &err));
    assert_ok(
        tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits, .plan = &plan}, &err));
    tk_sequence_destroy(input.sequence);
    tk_plan_free(&plan);
}

static void any_plan_gives_the_answer(void **state)
{
    (void)state;
    const char *paths[] = {FIXTURE("models/llama-bias.gguf"), random_model_path()};
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        answer serial = answer_of(load_on_npu(paths[i], "only:npu", 512), i ? 150 : 400);
        loaded_model model = load_on_npu(paths[i], "only:npu", 140);
        float *logits = calloc(serial.n_logits, sizeof *logits);
        for (uint64_t seed = 0; seed < (i ? 3 : 12); seed++) {
            run_random_plan(model.engine, &(tk_random){seed}, seed % 3, &serial, logits);
            const double found = distance(&serial, logits);
            if (!(found <= (seed % 3 ? NEAR : 0))) fail_msg("%s, seed %d: %g", paths[i], (int)seed, found);
        }
        assert_string_equal(logged, "");
        free(logits);
        unload_model(&model);
        answer_free(&serial);
        assert_clean();
    }
}

static void more_memory_puts_more_layers_on_the_npu(void **state)
{
    (void)state;
    answer cpu = cpu_answer(random_model_path(), 8);
    tk_engine_options options = {
        .threads = 1, .context = 64, .devices = "cpu,npu", .policy = "gate:1", .log = {remember}};
    options.micro_batches = (int[]){8};
    options.n_micro_batches = 1;
    bool saw_none = false, saw_some = false, saw_all = false;
    for (options.memory_bytes = 4 * TK_MIB; !saw_all; options.memory_bytes += TK_MIB) {
        assert_true(options.memory_bytes < 16 * TK_MIB);
        loaded_model model = load_model(random_model_path(), options);
        const tk_kv_usage kv = tk_kv_pool_usage(model.engine->kv);
        answer found = answer_of(model, 8);
        const bool has_none = strstr(logged, "cannot be used: there is room for the NPU's copy of 0 of 21 matrices");
        saw_none |= has_none;
        saw_some |= !has_none && strstr(logged, "of 21 matrices; all would take");
        saw_all = !logged[0];
        if (!has_none) assert_true(kv.max_pages * kv.page_bytes < 5 * TK_MIB / 4); /* the copy has had the rest */
        assert_true(has_none == (distance(&cpu, found.logits) == 0) && distance(&cpu, found.logits) < NEAR);
        assert_clean();
        answer_free(&found);
    }
    assert_true(saw_none && saw_some);
    answer_free(&cpu);
}

static void each_call_may_fail(void **state)
{
    (void)state;
    answer cpu = cpu_answer(LLAMA, 3), npu = answer_of(load_on_npu(LLAMA, "gate:1", 3), 3);
    const long n_calls = assert_clean().calls;
    long n_fallbacks = 0;
    for (long call = 1; call <= n_calls; call++) {
        char fault[32];
        snprintf(fault, sizeof fault, "any:error:%ld", call);
        restart(fault);
        answer found = answer_of(load_on_npu(LLAMA, "gate:1", 3), 3);
        /* What is left is destroying, whose failure changes nothing. */
        const bool fell_back = strstr(logged, "the npu") && strstr(logged, "rknn_");
        assert_memory_equal(found.logits, (fell_back ? cpu : npu).logits, cpu.n_logits * sizeof(float));
        assert_true(assert_clean().has_faulted);
        n_fallbacks += fell_back;
        answer_free(&found);
    }
    assert_true(n_fallbacks > n_calls * 3 / 4);
    answer_free(&cpu);
    answer_free(&npu);
}

/* Loading runs 29 jobs here. */
static void wrong_guesses_about_the_library_cost_no_answer(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"matmul_run:slip:1", "its self-test failed: RKNN core"},
        {"matmul_run:garbage:35", "is no longer used: RKNN core"},
        {"matmul_set_io_mem:stale:1", "a wrong result: C["},
        {"matmul_create_dynamic_shape:tiles:1", "layout is not the RK3588's"},
    };
    answer cpu = cpu_answer(LLAMA, 40);
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        restart(cases[i][0]);
        answer found = answer_of(load_on_npu(LLAMA, "gate:1", 40), 40);
        if (!strstr(logged, cases[i][1])) fail_msg("%s: \"%s\"", cases[i][0], logged);
        assert_memory_equal(found.logits, cpu.logits, cpu.n_logits * sizeof(float));
        assert_clean();
        answer_free(&found);
    }
    answer_free(&cpu);
}

static void a_library_that_fails_the_fast_method_gets_a_slower_one(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"matmul_create_dynamic_shape:refused:1", "needs a context for each number of rows; without that: RKNN core"},
        {"any:unflushed:1", "needs copies of its operands, which costs time; without that: RKNN core"},
        {"any:crossed:1", "needs copies of its operands, which costs time; without that: RKNN core"},
    };
    answer fast = answer_of(load_on_npu(LLAMA, "only:npu", 97), 150);
    assert_string_equal(logged, "");
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        restart(cases[i][0]);
        answer found = answer_of(load_on_npu(LLAMA, "only:npu", 97), 150);
        if (!strstr(logged, cases[i][1])) fail_msg("%s: \"%s\"", cases[i][0], logged);
        assert_memory_equal(found.logits, fast.logits, fast.n_logits * sizeof(float));
        assert_clean();
        answer_free(&found);
    }
    answer_free(&fast);
}

static void chips_with_two_cores_give_the_same_bits(void **state)
{
    (void)state;
    tk_error err;
    answer three = answer_of(load_on_npu(random_model_path(), "only:npu", 8), 8);
    assert_clean();
    static const char *const chips[][2] = {{"rk3576", "RK3576 through"}, {"rk3583", "RK3588 through"}};
    for (size_t i = 0; i < TK_COUNT(chips); i++) {
        play_chip(chips[i][0]);
        tk_driver_found found;
        assert_ok(tk_rknn_driver.find(true, &found, &err));
        assert_non_null(strstr(found.description, chips[i][1]));
        answer two = answer_of(load_on_npu(random_model_path(), "only:npu", 8), 8);
        assert_memory_equal(two.logits, three.logits, three.n_logits * sizeof(float));
        assert_int_equal(strstr(logged, "only two cores") != NULL, i == 1);
        assert_ok(tk_rknn_driver.self_test(&(tk_driver_start){0}, &err));
        const rknn_stand_in_report report = assert_clean();
        assert_true(report.runs[0] && report.runs[1] && !report.runs[2]);
        answer_free(&two);
    }
    play_chip("rk3588");
    answer_free(&three);
}

/* Plans price a job's rows by m_step and job_rows, so each job of a pass must have those rows and no more. */
static void jobs_have_the_rows_that_plans_price(void **state)
{
    (void)state;
    static const int sizes[] = {150, 224, 480, 600};
    for (size_t i = 0; i < TK_COUNT(sizes); i++) {
        const loaded_model model = load_on_npu(LLAMA, "only:npu", sizes[i]);
        const tk_device_profile npu = model.engine->machine.profile.devices[1];
        restart("");
        answer found = answer_of(model, sizes[i]);
        const rknn_stand_in_report report = assert_clean();
        const long n_runs = report.runs[0] + report.runs[1] + report.runs[2];
        assert_true(n_runs > 0 && !npu.joins_matmuls);
        assert_int_equal(report.rows, n_runs / TK_CEIL_DIV(sizes[i], npu.job_rows) * TK_ROUND_UP(sizes[i], npu.m_step));
        answer_free(&found);
    }
}

static void routers_stay_off_the_npu(void **state)
{
    (void)state;
    const tk_model model = {.matrices = &(tk_matrix){.k = 64, .n = 128}};
    assert_true(tk_rknn_is_able(&model, &(tk_op){.kind = TK_OP_MATMUL}));
    assert_false(tk_rknn_is_able(&model, &(tk_op){.kind = TK_OP_MATMUL, .out = TK_SLOT_SCORES}));
}

static void each_check_blames_its_own_assumption(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", ""},
        {"matmul_create_dynamic_shape:refused:1", "dynamic-shapes "},
        {"any:crossed:1", "views "},
        {"any:unflushed:1", "cache-flush views "},
        {"matmul_set_io_mem:stale:1", "new-weights "},
    };
    tk_error err;
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        char failed[256] = "";
        for (const tk_check *check = tk_rknn_driver.checks; check->name; check++) {
            if (i && strcmp(check->name, "large-jobs") == 0) continue; /* it is slow, and takes whatever method works */
            restart(cases[i][0]);
            const tk_status status = check->run(&(tk_driver_start){.spare_bytes = i ? 0 : 256 * TK_MIB}, &err);
            if (status != TK_OK && (status != TK_NOT_FOUND || !i))
                snprintf(failed + strlen(failed), sizeof failed - strlen(failed), "%s ", check->name);
            assert_clean();
        }
        assert_string_equal(failed, cases[i][1]);
    }
}

static void the_self_test_finds_one_wrong_sum_in_any_job(void **state)
{
    (void)state;
    tk_error err;
    const tk_driver_start start = {.log = {remember}};
    assert_ok(tk_rknn_driver.self_test(&start, &err));
    assert_non_null(strstr(logged, "a second IOMMU domain: the same sums"));
    const rknn_stand_in_report sound = assert_clean();
    assert_int_equal(sound.domains_run, 3);
    for (long run = sound.runs[0] + sound.runs[1] + sound.runs[2]; run > 0; run -= 5) {
        char fault[48];
        snprintf(fault, sizeof fault, "matmul_run:slip:%ld", run);
        restart(fault);
        assert_fails(tk_rknn_driver.self_test(&start, &err), TK_IO, "a wrong result: C[");
        assert_clean();
    }
}

static tk_rknn_matmul open_for(tk_rknn_npu **npu, int k, int n)
{
    tk_error err;
    tk_rknn_memory *a, *b, *c;
    assert_ok(tk_rknn_npu_open(NULL, npu, &err));
    assert_ok(tk_rknn_npu_reserve(*npu, 3, 1, &err));
    assert_ok(tk_rknn_npu_allocate(*npu, 0, 32 * (size_t)k, &a, &err));
    assert_ok(tk_rknn_npu_allocate(*npu, 0, (size_t)k * n, &b, &err));
    assert_ok(tk_rknn_npu_allocate(
        *npu, 0, 32 * sizeof(int32_t) * n * tk_rknn_segments(k, tk_rknn_npu_chip(*npu)->segment_k), &c, &err));
    assert_ok(tk_rknn_npu_publish(*npu, 0, b, &err));
    return (tk_rknn_matmul){{{32, k, n}, 0, {a}, {b}, {c}}, 0, n};
}

/* Whole numbers whose largest is 127 are their own codes, so the product is known exactly. */
static void check_product(int k, int n, int begin, int end)
{
    tk_error err;
    tk_rknn_npu *npu;
    tk_rknn_matmul matmul = open_for(&npu, k, n);
    const int longest = tk_rknn_npu_chip(npu)->segment_k;
    tk_random random = {1};
    float *values = calloc((size_t)(n + 1) * k + 2 * (size_t)n, sizeof *values), *input = values + (size_t)n * k;
    float *scales = input + k, *results = scales + n, row_scale;
    for (int i = 0; i < (n + 1) * k; i++) values[i] = i % k ? (float)tk_random_int(&random, -9, 9) : 127;
    const tk_rknn_rotation none = {0};
    void *scratch = malloc(tk_rknn_scratch_bytes(k));
    for (int i = 0; i < n; i++)
        scales[i] = tk_rknn_put_weights(&none, values + i * k, k, tk_rknn_segment_k(k, longest), n, i,
                                        tk_rknn_address(matmul.whole.b), scratch);
    tk_rknn_put_activations(&none, &(tk_rknn_rows){32, 7, 1, &row_scale, input}, k, tk_rknn_address(matmul.whole.a),
                            scratch);
    assert_ok(tk_rknn_npu_publish(npu, 0, matmul.whole.b.buffer, &err));
    matmul.begin = begin;
    matmul.end = end;
    assert_ok(tk_rknn_npu_run(npu, &matmul, 0, &err));
    tk_rknn_take_results(&(tk_rknn_sums){tk_rknn_address(matmul.whole.c), n, tk_rknn_segments(k, longest), scales},
                         begin, end, &(tk_rknn_rows){32, 7, 1, &row_scale, results});
    for (int output = 0; output < n; output++) {
        float sum = 0;
        for (int i = 0; output >= begin && output < end && i < k; i++) sum += input[i] * values[output * k + i];
        assert_true(results[output] == sum);
    }
    free(values);
    free(scratch);
    tk_rknn_npu_close(npu);
    assert_clean();
}

static void long_k_and_wide_n_are_cut_and_joined(void **state)
{
    (void)state;
    check_product(2 * 8192 + 64, 192, 32, 160);
    check_product(32, 3 * 4096 + 96, 32, 3 * 4096 + 96);
    play_chip("rk3576");
    check_product(6144, 192, 32, 160);
    play_chip("rk3588");
}

static void old_contexts_make_way_and_used_ones_stay(void **state)
{
    (void)state;
    tk_error err;
    tk_rknn_npu *npu;
    tk_rknn_matmul matmul = open_for(&npu, 32, 96 * (TK_RKNN_MOST_CONTEXTS + 5));
    const int n = matmul.end;
    for (int end = 192; end <= n; end += 96) {
        matmul.end = 96;
        assert_ok(tk_rknn_npu_run(npu, &matmul, 0, &err));
        matmul.end = end;
        assert_ok(tk_rknn_npu_run(npu, &matmul, 0, &err));
    }
    const rknn_stand_in_report report = restart("");
    assert_int_equal(report.breaches, 0);
    assert_int_equal(report.contexts_made, 1 + 3 * n / 96);
    assert_true(report.live <= 4 + 3 * 4 * TK_RKNN_MOST_CONTEXTS);
    tk_rknn_npu_close(npu);
    assert_clean();
}

static void a_job_that_ends_late_is_given_up_and_cleaned_up(void **state)
{
    (void)state;
    tk_error err;
    tk_rknn_npu *npu;
    const tk_rknn_matmul matmul = open_for(&npu, 32, 96);
    restart("matmul_run:hang:1");
    assert_fails(tk_rknn_npu_run(npu, &matmul, 20000000, &err), TK_IO, "did not finish M=32 K=32 N=96 in time");
    assert_int_equal(restart("").breaches, 0);
    assert_fails(tk_rknn_npu_run(npu, &matmul, 0, &err), TK_IO, "did not finish");
    tk_rknn_npu_close(npu);
    assert_clean();
}

static void an_old_driver_is_named(void **state)
{
    (void)state;
    tk_error err;
    tk_rknn_runtime runtime;
    scratch_write("machine/sys/module/rknpu/version", "0.8.2\n", 6);
    assert_fails(tk_rknn_runtime_load(&runtime, &err), TK_UNSUPPORTED, "it is 0.8.2, and 0.9.6 is needed");
    scratch_write("machine/sys/module/rknpu/version", "0.9.10\n", 7);
    assert_ok(tk_rknn_runtime_load(&runtime, &err));
    assert_string_equal(runtime.found.driver_version, "0.9.10");
}

/* The other tests mean something only if the stand-in objects to mistakes. It prints each of these. */
static void the_stand_in_is_strict(void **state)
{
    (void)state;
    tk_error err;
    tk_rknn_runtime r;
    tk_rknn_context first, second;
    tk_rknn_tensors tensors[TK_RKNN_HEIGHTS];
    assert_ok(tk_rknn_runtime_load(&r, &err));
    assert_fails(tk_rknn_context_create(&r, (tk_rknn_shape){0, 48, 32}, 0, &first, tensors, &err), TK_IO,
                 "refused a parameter");
    assert_ok(tk_rknn_context_create(&r, (tk_rknn_shape){0, 32, 32}, 1, &second, tensors, &err));
    assert_ok(tk_rknn_context_create(&r, (tk_rknn_shape){0, 32, 32}, 0, &first, tensors, &err));
    tk_rknn_memory *memory = r.create_mem(first, 1024);
    assert_int_equal(r.matmul_set_dynamic_shape(first, &(tk_rknn_shape){32, 32, 32}), 0);
    assert_true(r.matmul_set_core_mask(first, 7) < 0);
    assert_true(r.matmul_set_dynamic_shape(first, &(tk_rknn_shape){33, 32, 32}) < 0);
    assert_true(r.matmul_set_io_mem(first, memory, &tensors[1].a) < 0);
    assert_true(r.matmul_set_io_mem(first, memory, &tensors[0].c) < 0);
    assert_true(r.mem_sync(second, memory, TK_RKNN_SYNC_TO_DEVICE) < 0);
    assert_null(r.create_mem_from_fd(first, memory->fd, memory->virt_addr, 1024, 64));
    assert_true(r.matmul_run(first) < 0);
    assert_true(r.matmul_destroy(first) < 0);
    const rknn_stand_in_report report = restart("");
    assert_int_equal(report.breaches, 9);
    assert_int_equal(report.live, 3);
    r.destroy_mem(first, memory);
    r.matmul_destroy(first);
    r.matmul_destroy(second);
    assert_clean();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_weight_type_and_architecture_is_near_the_cpu),
        cmocka_unit_test(micro_batches_and_domains_leave_the_bits_alone),
        cmocka_unit_test(any_plan_gives_the_answer),
        cmocka_unit_test(more_memory_puts_more_layers_on_the_npu),
        cmocka_unit_test(each_call_may_fail),
        cmocka_unit_test(wrong_guesses_about_the_library_cost_no_answer),
        cmocka_unit_test(a_library_that_fails_the_fast_method_gets_a_slower_one),
        cmocka_unit_test(chips_with_two_cores_give_the_same_bits),
        cmocka_unit_test(jobs_have_the_rows_that_plans_price),
        cmocka_unit_test(routers_stay_off_the_npu),
        cmocka_unit_test(each_check_blames_its_own_assumption),
        cmocka_unit_test(the_self_test_finds_one_wrong_sum_in_any_job),
        cmocka_unit_test(long_k_and_wide_n_are_cut_and_joined),
        cmocka_unit_test(old_contexts_make_way_and_used_ones_stay),
        cmocka_unit_test(a_job_that_ends_late_is_given_up_and_cleaned_up),
        cmocka_unit_test(an_old_driver_is_named),
        cmocka_unit_test(the_stand_in_is_strict),
    };
    return cmocka_run_group_tests(tests, load_stand_in, NULL);
}
