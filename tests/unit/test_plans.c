/* Any valid plan gives the serial run's answer: random micro-batches, splits, slices, bubbles and device speeds. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "base/thread.h"
#include "engine/internal.h"
#include "engine/sequence.h"
#include "support/random_model.h"
#include "support/random_plan.h"
#include "support/test.h"

enum { TOKENS = 90, ROUNDS = 12 };

#define QUICK FIXTURE("profiles/quick.json")

/* Runs the tokens after a random cached prefix. Returns the root mean square difference from `wanted`, relative to it.
 */
static double run_random_plan(tk_engine *engine, tk_random *random, tk_dim last_dim, const int32_t *tokens,
                              const float *wanted, bool *is_exact)
{
    tk_error err;
    const int n_vocab = engine->model->n_vocab, cached = tk_random_int(random, 0, 1) * tk_random_int(random, 1, 70);
    tk_input input = {.tokens = tokens, .n_tokens = cached};
    assert_ok(tk_sequence_create(engine, &input.sequence, &err));
    assert_ok(tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1}, &err));

    tk_plan plan;
    input = (tk_input){input.sequence, tokens + cached, TOKENS - cached, tk_random_int(random, 1, TOKENS - cached)};
    random_plan(random, &engine->placer.planner.costs, input.n_tokens, last_dim, &plan);
    float *found = calloc((size_t)input.n_outputs * n_vocab, sizeof *found);
    assert_ok(
        tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = found, .plan = &plan}, &err));

    double differences = 0, squares = 0;
    wanted += (TOKENS - input.n_outputs) * n_vocab;
    for (int i = 0; i < input.n_outputs * n_vocab; i++) {
        differences += pow((double)found[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    *is_exact = input.sequence->exact_length == TOKENS;
    free(found);
    tk_plan_free(&plan);
    tk_sequence_destroy(input.sequence);
    return sqrt(differences / squares);
}

/* Returns how many of the runs claimed the CPU's own bits. */
static int check_random_plans(const char *path, tk_engine_options options, tk_dim last_dim, double tolerance)
{
    loaded_model serial = load_model(path, (tk_engine_options){.threads = 1});
    int32_t *tokens = random_tokens(TOKENS, serial.engine->model->n_vocab, 5);
    float *wanted = all_logits(serial.engine, tokens, TOKENS);
    unload_model(&serial);

    options.policy = "only:cpu"; /* for the prefix */
    loaded_model model = load_model(path, options);
    int n_exact = 0;
    for (uint64_t seed = 0; seed < ROUNDS; seed++) {
        bool is_exact;
        const double difference =
            run_random_plan(model.engine, &(tk_random){seed}, last_dim, tokens, wanted, &is_exact);
        if (!(difference <= (is_exact ? 0 : tolerance)))
            fail_msg("%s, seed %d: the logits differ by %g", path, (int)seed, difference);
        n_exact += is_exact;
    }
    unload_model(&model);
    free(wanted);
    free(tokens);
    return n_exact;
}

static const char *two_cores(void)
{
    static char list[32];
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (CPU_COUNT(&allowed) < 2) {
        print_message("skipped: needs two cores\n");
        skip();
    }
    int first = 0, second = CPU_SETSIZE - 1;
    while (!CPU_ISSET(first, &allowed)) first++;
    while (!CPU_ISSET(second, &allowed)) second--;
    snprintf(list, sizeof list, "cpu:%d,cpu:%d", first, second);
    return list;
}

static void m_and_n_splits_on_real_cores_give_the_same_bits(void **state)
{
    (void)state;
    const tk_engine_options options = {.devices = two_cores()};
    assert_int_equal(check_random_plans(random_model_path(), options, TK_DIM_N, 0), ROUNDS);
    assert_int_equal(check_random_plans(FIXTURE("models/gemma3.gguf"), options, TK_DIM_N, 0), ROUNDS);
    assert_int_equal(check_random_plans(FIXTURE("models/qwen35moe.gguf"), options, TK_DIM_N, 0), ROUNDS);
    assert_int_equal(check_random_plans(FIXTURE("models/gemma4.gguf"), options, TK_DIM_N, 0), ROUNDS);
    assert_int_equal(check_random_plans(FIXTURE("models/gemma4-experts.gguf"), options, TK_DIM_N, 0), ROUNDS);
    assert_int_equal(check_random_plans(FIXTURE("models/lfm2moe.gguf"), options, TK_DIM_N, 0), ROUNDS);
    assert_int_equal(check_random_plans(FIXTURE("models/gpt-oss.gguf"), options, TK_DIM_N, 0), ROUNDS);
}

static void micro_batches_that_change_cores_give_the_same_bits(void **state)
{
    (void)state;
    enum { POOLED_TOKENS = 256 };
    const char *paths[] = {random_model_path(), FIXTURE("models/qwen35moe.gguf")};
    for (int i = 0; i < 2; i++) {
        loaded_model serial = load_model(paths[i], (tk_engine_options){.threads = 1});
        loaded_model pooled = load_model(paths[i], (tk_engine_options){.devices = two_cores(), .policy = "overlap"});
        const int n_vocab = serial.engine->model->n_vocab;
        int32_t *tokens = random_tokens(POOLED_TOKENS, n_vocab, 5);
        float *wanted = all_logits(serial.engine, tokens, POOLED_TOKENS),
              *found = all_logits(pooled.engine, tokens, POOLED_TOKENS);
        assert_int_equal(pooled.engine->graph.pool, 3);
        assert_memory_equal(found, wanted, sizeof *found * POOLED_TOKENS * n_vocab);
        free(found);
        free(wanted);
        free(tokens);
        unload_model(&pooled);
        unload_model(&serial);
    }
}

/* Pacing delays each device differently. An emulated NPU has the CPU's arithmetic, but is not trusted to. */
static void m_and_n_splits_on_three_devices_give_the_same_bits(void **state)
{
    (void)state;
    assert_int_equal(
        check_random_plans(random_model_path(), (tk_engine_options){.emulate = QUICK, .stretch = 0.5F}, TK_DIM_N, 0),
        0);
    check_random_plans(FIXTURE("models/qwen2.gguf"), (tk_engine_options){.emulate = QUICK, .stretch = 10}, TK_DIM_N, 0);
    check_random_plans(FIXTURE("models/qwen3moe.gguf"), (tk_engine_options){.emulate = QUICK, .stretch = 1}, TK_DIM_N,
                       0);
    check_random_plans(FIXTURE("models/qwen35moe.gguf"), (tk_engine_options){.emulate = QUICK, .stretch = 1}, TK_DIM_N,
                       0);
}

/* A sum that is one rounding off can tip an 8-bit activation or an F16 key to its neighbour, so a quantised model's
 * logits move by as much as its quantisation noise. */
static void k_splits_agree_to_rounding(void **state)
{
    (void)state;
    const tk_engine_options options = {.emulate = QUICK, .stretch = 0.1F};
    check_random_plans(FIXTURE("models/llama-bias.gguf"), options, TK_DIM_K, 3e-4);
    check_random_plans(random_model_path(), options, TK_DIM_K, 0.05);
    assert_int_equal(
        check_random_plans(random_model_path(), (tk_engine_options){.devices = two_cores()}, TK_DIM_K, 0.05), 0);
}

static void parts_cover_a_matmul_once_at_aligned_points(void **state)
{
    (void)state;
    loaded_model model = load_model(random_model_path(), (tk_engine_options){.simulate = QUICK});
    const tk_costs *costs = &model.engine->placer.planner.costs;
    tk_random random = {1};
    for (int round = 0; round < 20000; round++) {
        const int rows = tk_random_int(&random, 1, 70), op = tk_random_int(&random, 0, costs->model->n_ops - 1);
        const tk_micro_batch batch = {.n_rows = rows, .n_outputs = rows};
        const tk_work whole = tk_whole_work(costs->model, &batch, op);
        const tk_placement placement = random_placement(&random, costs, &costs->model->ops[op], TK_DIM_K);
        tk_part parts[TK_MAX_DEVICES];
        double left = tk_work_multiply_adds(&whole);
        for (int i = tk_placement_parts(costs, &placement, &whole, parts) - 1; i >= 0 && whole.k.end; i--) {
            const tk_work *work = &parts[i].work;
            const tk_device_profile *device = &costs->profile->devices[parts[i].device];
            assert_true(placement.shares[parts[i].device] > 0 && tk_work_multiply_adds(work) > 0);
            assert_int_equal(work->n.begin % TK_COLUMN_STEP, 0);
            assert_int_equal(work->k.begin % tk_type_describe(costs->types[costs->model->ops[op].matrix]).block_inputs,
                             0);
            assert_int_equal(tk_range_size(work->k) % device->k_step + tk_range_size(work->n) % device->n_step, 0);
            left -= tk_work_multiply_adds(work);
        }
        assert_true(left == 0);
    }
    unload_model(&model);
}

static void *cancel_soon(void *cancel)
{
    usleep(20000);
    atomic_store((atomic_bool *)cancel, true);
    return NULL;
}

/* The chip would take minutes, so the pass ends only by being cancelled, with several micro-batches in flight. */
static void cancelling_mid_graph_leaves_nothing_behind(void **state)
{
    (void)state;
    tk_error err;
    loaded_model model =
        load_model(random_model_path(), (tk_engine_options){.emulate = QUICK, .stretch = 3e4F, .policy = "overlap"});
    int32_t *tokens = random_tokens(TOKENS, RANDOM_MODEL_VOCAB, 1);
    tk_input input = {.tokens = tokens, .n_tokens = TOKENS};
    assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
    for (int round = 0; round < 2; round++) {
        atomic_bool cancel = false;
        pthread_t thread;
        assert_ok(tk_thread_start(&thread, cancel_soon, &cancel, &err));
        assert_fails(
            tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .cancel = &cancel}, &err),
            TK_CANCELLED, "cancelled");
        pthread_join(thread, NULL);
        assert_int_equal(input.sequence->kv.count + (size_t)input.sequence->length + model.engine->placer.dropped, 0);
    }
    tk_sequence_destroy(input.sequence);
    free(tokens);
    unload_model(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(m_and_n_splits_on_real_cores_give_the_same_bits),
        cmocka_unit_test(micro_batches_that_change_cores_give_the_same_bits),
        cmocka_unit_test(m_and_n_splits_on_three_devices_give_the_same_bits),
        cmocka_unit_test(k_splits_agree_to_rounding),
        cmocka_unit_test(parts_cover_a_matmul_once_at_aligned_points),
        cmocka_unit_test(cancelling_mid_graph_leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
