/* Experts are priced, gated and split by the rows that each really has. */
#include "support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "engine/internal.h"
#include "plan/cost/experts.h"
#include "plan/division.h"
#include "support/random_model.h"

#define MODEL FIXTURE("models/qwen3moe.gguf")
#define QUICK FIXTURE("profiles/quick.json")

enum { EXPERTS = 8, CHOSEN = 3, NPU = 2 };

static int first_expert_matmul(const tk_model *model)
{
    int op = 0;
    while (model->ops[op].kind != TK_OP_EXPERT_MATMUL) op++;
    return op;
}

static void a_token_reads_only_its_own_experts(void **state)
{
    (void)state;
    loaded_model model = load_model(MODEL, (tk_engine_options){.simulate = QUICK});
    const tk_costs *costs = &model.engine->placer.planner.costs;
    for (int rows = 1, before = 0; rows < 40; rows++) {
        const tk_micro_batch batch = {.n_rows = rows};
        const tk_work work = tk_whole_work(costs->model, &batch, first_expert_matmul(costs->model));
        const int touched = tk_experts_touched(costs->model, &work);
        assert_in_range(touched, rows == 39 ? EXPERTS : before, rows == 1 ? CHOSEN : EXPERTS);
        const double weights = touched * 32 * 32 * 2, activations = rows * CHOSEN * (32 + 32) * 2;
        assert_true(tk_work_cost(costs, 0, &work).bytes == weights + activations);
        assert_true(tk_work_amount(costs, &work).multiply_adds == rows * CHOSEN * 32 * 32);
        before = touched;
    }
    unload_model(&model);
}

/* Tokens favour the first experts, some rounds much more than others. */
static void route_at_random(tk_random *random, int n_tokens, tk_expert_routing *routing)
{
    int counts[EXPERTS] = {0};
    const int skew = tk_random_int(random, 1, 12);
    for (int token = 0; token < n_tokens; token++)
        for (unsigned taken = 0; __builtin_popcount(taken) < CHOSEN;) {
            const int expert = (int)(pow(tk_random_unit(random), skew) * EXPERTS);
            counts[expert] += !(taken >> expert & 1);
            taken |= 1U << expert;
        }
    routing->n_groups = 0;
    for (int rows = n_tokens, end = 0; rows > 0; rows--)
        for (int expert = 0; expert < EXPERTS; expert++)
            if (counts[expert] == rows) routing->groups[routing->n_groups++].end = end += rows;
}

/* How far the slowest part is behind its planned time. */
static double lateness(const tk_costs *costs, const tk_part *parts, const tk_part *planned, int n_parts)
{
    double worst = 0;
    for (int i = 0; i < n_parts; i++)
        worst = fmax(worst, tk_experts_cost(costs, parts[i].device, &parts[i].work).seconds /
                                tk_experts_cost(costs, planned[i].device, &planned[i].work).seconds);
    return worst;
}

/* The oracle tries every cut between the NPU and the CPU. */
static void a_split_is_about_the_best_for_the_real_rows(void **state)
{
    (void)state;
    loaded_model model = load_model(MODEL, (tk_engine_options){.simulate = QUICK});
    const tk_costs *costs = &model.engine->placer.planner.costs;
    static tk_expert_routing routing;
    tk_random random = {1};
    int n_improved = 0;
    for (int round = 0; round < 200; round++) {
        const tk_micro_batch batch = {.n_rows = tk_random_int(&random, 2, 120)};
        const tk_work whole = tk_whole_work(costs->model, &batch, first_expert_matmul(costs->model));
        route_at_random(&random, batch.n_rows, &routing);
        tk_part planned[TK_MAX_DEVICES], parts[TK_MAX_DEVICES];
        const float share = (float)tk_random_int(&random, 1, 3) / 4;
        assert_int_equal(tk_placement_parts(costs, &(tk_placement){.shares = {1 - share, 0, share}}, &whole, planned),
                         2);
        memcpy(parts, planned, 2 * sizeof *parts);
        tk_balance_experts(costs, &routing, parts, 2);
        assert_int_equal(parts[0].device, NPU);
        assert_int_equal(parts[0].work.m.begin, 0);
        assert_int_equal(parts[0].work.m.end, parts[1].work.m.begin);
        assert_int_equal(parts[1].work.m.end, whole.m.end);

        const double found = lateness(costs, parts, planned, 2);
        double best = INFINITY;
        for (int cut = 0; cut <= whole.m.end; cut++) {
            parts[0].work.m.end = parts[1].work.m.begin = cut;
            best = fmin(best, lateness(costs, parts, planned, 2));
            n_improved += cut == planned[0].work.m.end && lateness(costs, parts, planned, 2) > 1.05 * found;
        }
        if (found > 1.01 * best)
            fail_msg("round %d: %g times the planned time, where %g is possible", round, found, best);
    }
    assert_true(n_improved > 20);
    unload_model(&model);
}

/* The last layer's routing is still there after a pass on the CPU, and says what the NPU's tasks must be. */
static void the_gate_sends_the_npu_only_the_busy_experts(void **state)
{
    (void)state;
    enum { TOKENS = 40 };
    int32_t *tokens = random_tokens(TOKENS, 275, 3);
    loaded_model serial = load_model(MODEL, (tk_engine_options){.threads = 1});
    float *wanted = all_logits(serial.engine, tokens, TOKENS);
    const tk_expert_routing *routing = serial.engine->routings;

    /* A gate just above each expert's rows in turn. */
    for (int group = 0; group < routing->n_groups; group++) {
        const int begin = group ? routing->groups[group - 1].end : 0, rows = routing->groups[group].end - begin;
        if (group && rows == begin - (group > 1 ? routing->groups[group - 2].end : 0)) continue;
        char policy[16];
        snprintf(policy, sizeof policy, "gate:%d", rows + 1);
        loaded_model model =
            load_model(MODEL, (tk_engine_options){.emulate = QUICK, .stretch = 0.1F, .policy = policy});
        float *found = all_logits(model.engine, tokens, TOKENS);
        assert_memory_equal(found, wanted, sizeof *found * TOKENS * 275);

        const tk_graph *graph = &model.engine->graph;
        int rows_on[TK_MAX_DEVICES] = {0};
        for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++) {
            if (!task->work.by_expert || task->work.kind != TK_WORK_COMPUTE) continue;
            if (!tk_range_size(task->work.m)) assert_true(task->start_s == task->end_s);
            if (model.engine->model->ops[task->work.op].layer == 1)
                rows_on[task->device] += tk_range_size(task->work.m);
        }
        assert_int_equal(rows_on[NPU], 3 * begin);
        assert_int_equal(rows_on[0], 3 * (TOKENS * CHOSEN - begin));
        free(found);
        unload_model(&model);
    }
    assert_true(routing->groups[0].end > TOKENS * CHOSEN / EXPERTS + 2); /* or an even routing would pass too */
    unload_model(&serial);
    free(wanted);
    free(tokens);
}

static void quantising_spares_the_router(void **state)
{
    (void)state;
    loaded_model model = load_model(FIXTURE("models/qwen3moe"), (tk_engine_options){.threads = 1, .quant = "q4_0"});
    const tk_op *experts = &model.engine->model->ops[first_expert_matmul(model.engine->model)];
    assert_string_equal(experts[-2].name, "ffn_gate_inp");
    assert_int_equal(model.engine->types[experts[-2].matrix], TK_F16);
    for (int i = 0; i < EXPERTS; i++) assert_int_equal(model.engine->types[experts->matrix + i], TK_Q4_0);
    unload_model(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_reads_only_its_own_experts),
        cmocka_unit_test(a_split_is_about_the_best_for_the_real_rows),
        cmocka_unit_test(the_gate_sends_the_npu_only_the_busy_experts),
        cmocka_unit_test(quantising_spares_the_router),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
