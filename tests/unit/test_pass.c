/* What a pass takes and gives beyond token ids and logits. tests/generate/passes.py made the golden rows. */
#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/util.h"
#include "engine/internal.h"
#include "support/random_model.h"
#include "support/test.h"

#define LLAMA FIXTURE("models/llama")
#define GEMMA FIXTURE("models/gemma3")
#define TOLERANCE 5e-3 /* of values near 1, for the F16 KV cache */

enum { TOKENS = 80, WIDTH = 32, VOCAB = 275 };

static tk_error err;
static int32_t tokens[TOKENS];

static void read_fixture(const char *path, size_t offset_bytes, void *out, size_t size_bytes)
{
    tk_buffer file = {0};
    assert_ok(tk_file_read(path, TK_MIB, &file, &err));
    assert_true(file.size >= offset_bytes + size_bytes);
    memcpy(out, file.data + offset_bytes, size_bytes);
    tk_buffer_free(&file);
}

static int set_up(void **state)
{
    (void)state;
    read_fixture(FIXTURE("models/llama.logits"), 3 * sizeof(int32_t), tokens, sizeof tokens);
    return 0;
}

static void assert_near(const float *found, const float *wanted, int count)
{
    for (int i = 0; i < count; i++)
        if (!(fabsf(found[i] - wanted[i]) <= TOLERANCE)) fail_msg("value %d is %g, want %g", i, found[i], wanted[i]);
}

/* Gives each input a new sequence. */
static tk_status run_anew(tk_engine *engine, tk_input *inputs, int n_inputs, tk_pass pass)
{
    for (int i = 0; i < n_inputs; i++) assert_ok(tk_sequence_create(engine, &inputs[i].sequence, &err));
    pass.inputs = inputs;
    pass.n_inputs = n_inputs;
    const tk_status status = tk_engine_forward(engine, &pass, &err);
    for (int i = 0; i < n_inputs; i++) tk_sequence_destroy(inputs[i].sequence);
    return status;
}

static tk_input both_ways(int n_tokens)
{
    return (tk_input){.tokens = tokens, .n_tokens = n_tokens, .n_outputs = n_tokens, .mask = TK_MASK_BOTH_WAYS};
}

/* Gemma scales its own embeddings, and must not scale those that it is given. */
static void embeddings_give_the_same_bits_as_their_ids(void **state)
{
    (void)state;
    loaded_model model = load_model(GEMMA, (tk_engine_options){.micro_batches = &(int){7}, .n_micro_batches = 1});
    const tk_matrix *table = &tk_engine_model(model.engine)->matrices[0];
    float rows[TOKENS * WIDTH], scratch[WIDTH], found[TOKENS * VOCAB];
    int32_t labels[TOKENS];
    for (int i = 0; i < TOKENS; i++) {
        assert_ok(tk_matrix_row(table, &(tk_packed){0}, tokens[i], scratch, rows + i * WIDTH, &err));
        labels[i] = -1 - i;
    }
    for (int i = 0; i < TOKENS * WIDTH; i++) rows[i] *= sqrtf(WIDTH);
    tk_input input = {.tokens = labels, .n_tokens = TOKENS, .n_outputs = TOKENS, .embeddings = rows};
    assert_ok(run_anew(model.engine, &input, 1, (tk_pass){.logits = found}));
    float *wanted = all_logits(model.engine, tokens, TOKENS);
    assert_memory_equal(found, wanted, sizeof found);
    free(wanted);
    unload_model(&model);
}

static void a_picture_amid_text_matches_transformers(void **state)
{
    (void)state;
    float wanted[TOKENS * WIDTH], found[TOKENS * WIDTH];
    read_fixture(FIXTURE("passes/llama-picture.hidden"), 0, wanted, sizeof wanted);
    int32_t positions[TOKENS];
    for (int i = 30; i < TOKENS; i++) positions[i] = i < 70 ? 30 + (i - 30) / 4 : i - 30;
    const int sizes[] = {9, 40}; /* the first would cut the picture */
    loaded_model model = load_model(LLAMA, (tk_engine_options){.micro_batches = sizes, .n_micro_batches = 2});
    tk_sequence *sequence;
    assert_ok(tk_sequence_create(model.engine, &sequence, &err));
    const tk_input inputs[] = {
        {sequence, tokens, 30, 30},
        {sequence, tokens + 30, 40, 40, .positions = positions + 30, .mask = TK_MASK_BOTH_WAYS},
        {sequence, tokens + 70, 10, 10, .positions = positions + 70},
    };
    for (size_t i = 0; i < TK_COUNT(inputs); i++) {
        const tk_pass pass = {&inputs[i], 1, .hidden = found + tk_sequence_length(sequence) * WIDTH};
        assert_ok(tk_engine_forward(model.engine, &pass, &err));
    }
    assert_near(found, wanted, TOKENS * WIDTH);
    tk_sequence_destroy(sequence);
    unload_model(&model);
}

static void windows_that_reach_both_ways_match_transformers_and_pool(void **state)
{
    (void)state;
    float wanted[TOKENS * WIDTH], mean[WIDTH] = {0}, found[TOKENS * WIDTH];
    read_fixture(FIXTURE("passes/gemma3-both-ways.hidden"), 0, wanted, sizeof wanted);
    for (int i = 0; i < TOKENS * WIDTH; i++) mean[i % WIDTH] += wanted[i] / TOKENS;
    loaded_model model = load_model(GEMMA, (tk_engine_options){0});
    tk_input inputs[] = {both_ways(TOKENS), both_ways(5), both_ways(TOKENS)};
    assert_ok(run_anew(model.engine, inputs, 1, (tk_pass){.hidden = found}));
    assert_near(found, wanted, TOKENS * WIDTH);
    for (int i = 0; i < model.engine->graph.n_tasks; i++) /* no logits were asked for, so the head did not run */
        assert_int_not_equal(model.engine->model->ops[model.engine->graph.tasks[i].work.op].out, TK_SLOT_LOGITS);

    assert_ok(run_anew(model.engine, inputs, 3, (tk_pass){.hidden = found, .pooling = TK_POOL_MEAN}));
    assert_near(found, mean, WIDTH);
    assert_near(found + 2 * WIDTH, mean, WIDTH);
    assert_ok(run_anew(model.engine, inputs, 3, (tk_pass){.hidden = found, .pooling = TK_POOL_FIRST}));
    assert_near(found + 2 * WIDTH, wanted, WIDTH);
    inputs[0].n_outputs = 1;
    assert_ok(run_anew(model.engine, inputs, 1, (tk_pass){.hidden = found}));
    assert_near(found, wanted + (TOKENS - 1) * WIDTH, WIDTH);
    unload_model(&model);
}

/* More inputs than one plan has micro-batches, of lengths that no plan foresees, and some of them causal. */
static void a_batch_gives_each_input_the_bits_that_it_gets_alone(void **state)
{
    (void)state;
    enum { INPUTS = 150 };
    static float wanted[INPUTS * WIDTH], found[INPUTS * WIDTH];
    tk_input inputs[INPUTS];
    loaded_model alone = load_model(GEMMA, (tk_engine_options){.threads = 1});
    for (int i = 0; i < INPUTS; i++) {
        inputs[i] = both_ways(1 + i * 37 % 40);
        if (i % 5 == 0) inputs[i].mask = TK_MASK_CAUSAL;
        assert_ok(
            run_anew(alone.engine, &inputs[i], 1, (tk_pass){.hidden = wanted + i * WIDTH, .pooling = TK_POOL_MEAN}));
    }
    unload_model(&alone);
    const tk_engine_options cases[] = {
        {.threads = 2, .micro_batches = (int[]){3, 40, 11}, .n_micro_batches = 3},
        {.emulate = "ryzen-ai-370", .policy = "only:cpu"},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        loaded_model model = load_model(GEMMA, cases[i]);
        assert_ok(run_anew(model.engine, inputs, INPUTS, (tk_pass){.hidden = found, .pooling = TK_POOL_MEAN}));
        assert_memory_equal(found, wanted, sizeof found);
        unload_model(&model);
    }
}

static void a_gpu_takes_all_of_a_pass_that_looks_both_ways(void **state)
{
    (void)state;
    float found[TOKENS * WIDTH];
    loaded_model model = load_model(GEMMA, (tk_engine_options){.simulate = "ryzen-ai-370", .policy = "only:gpu"});
    assert_ok(run_anew(model.engine, (tk_input[]){both_ways(TOKENS)}, 1, (tk_pass){.hidden = found}));
    const tk_graph *graph = &model.engine->graph;
    assert_true(graph->n_tasks > 0);
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++)
        assert_int_equal(graph->costs->profile->devices[task->device].kind, TK_KIND_GPU);
    unload_model(&model);
}

static void layers_that_share_keys_run_only_for_the_wanted_tokens(void **state)
{
    (void)state;
    float found[VOCAB];
    loaded_model model = load_model(FIXTURE("passes/layered.gguf"), (tk_engine_options){.devices = "cpu"});
    assert_ok(run_anew(model.engine, &(tk_input){.tokens = tokens, .n_tokens = TOKENS, .n_outputs = 1}, 1,
                       (tk_pass){.logits = found}));
    const tk_graph *graph = &model.engine->graph;
    const tk_model *layered = model.engine->model;
    int n_sharing = 0;
    for (const tk_task *task = graph->tasks; task < graph->tasks + graph->n_tasks; task++) {
        if (layered->layers[layered->ops[task->work.op].layer].state != TK_STATE_SHARED) continue;
        assert_int_equal(tk_range_size(task->work.m), 1);
        n_sharing++;
    }
    assert_true(n_sharing > 0);
    float *wanted = all_logits(model.engine, tokens, TOKENS);
    assert_memory_equal(found, wanted + (TOKENS - 1) * VOCAB, sizeof found);
    free(wanted);
    unload_model(&model);
}

static void what_cannot_be_done_is_refused(void **state)
{
    (void)state;
    loaded_model model =
        load_model(LLAMA, (tk_engine_options){.devices = "cpu", .micro_batches = &(int){32}, .n_micro_batches = 1});
    assert_int_equal(run_anew(model.engine, (tk_input[]){both_ways(33)}, 1, (tk_pass){0}), TK_LIMIT);
    tk_input input = {.tokens = tokens, .n_tokens = 1, .positions = &(int32_t){-1}};
    assert_int_equal(run_anew(model.engine, &input, 1, (tk_pass){0}), TK_INVALID);
    unload_model(&model);
    model = load_model(FIXTURE("models/qwen35.gguf"), (tk_engine_options){0});
    assert_int_equal(run_anew(model.engine, (tk_input[]){both_ways(2)}, 1, (tk_pass){0}), TK_UNSUPPORTED);
    unload_model(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(embeddings_give_the_same_bits_as_their_ids),
        cmocka_unit_test(a_picture_amid_text_matches_transformers),
        cmocka_unit_test(windows_that_reach_both_ways_match_transformers_and_pool),
        cmocka_unit_test(a_batch_gives_each_input_the_bits_that_it_gets_alone),
        cmocka_unit_test(a_gpu_takes_all_of_a_pass_that_looks_both_ways),
        cmocka_unit_test(layers_that_share_keys_run_only_for_the_wanted_tokens),
        cmocka_unit_test(what_cannot_be_done_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
