/* A token's logits do not depend on threads, micro-batch sizes, earlier passes or what else is in the batch. */
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/util.h"
#include "engine/sequence.h"
#include "support/random_model.h"
#include "support/test.h"

enum { TOKENS = 300 }; /* five pages, and two blocks of rows in a matmul */

typedef struct {
    const char *path, *quant, *cache_type;
    int n_vocab;
    int32_t *tokens;
    float *logits; /* from one thread and one micro-batch */
} subject;

static subject subjects[12];

static int set_up(void **state)
{
    (void)state;
    subjects[0] = (subject){.path = random_model_path()};
    subjects[1] = (subject){.path = FIXTURE("models/gemma3.gguf")}; /* sliding windows */
    subjects[2] = (subject){.path = FIXTURE("models/qwen2"), .quant = "q4_0"};
    subjects[3] = (subject){.path = FIXTURE("models/qwen3moe"), .quant = "q8_0"}; /* several waves of experts */
    subjects[4] = (subject){.path = FIXTURE("models/qwen35moe.gguf")};            /* recurrent layers too */
    subjects[5] = (subject){.path = FIXTURE("models/gemma3.gguf"), .cache_type = "q8_0"};
    subjects[6] = (subject){.path = FIXTURE("models/gemma2.gguf")};
    subjects[7] = (subject){.path = FIXTURE("models/gemma4.gguf")};
    subjects[8] = (subject){.path = FIXTURE("models/ministral3.gguf")};
    subjects[9] = (subject){.path = FIXTURE("models/lfm2moe.gguf")};
    subjects[10] = (subject){.path = FIXTURE("models/gpt-oss-mxfp4.gguf")};
    subjects[11] = (subject){.path = low_bit_model_path()};
    for (subject *s = subjects; s < subjects + TK_COUNT(subjects); s++) {
        loaded_model model =
            load_model(s->path, (tk_engine_options){.threads = 1, .quant = s->quant, .cache_type = s->cache_type});
        s->n_vocab = tk_engine_model(model.engine)->n_vocab;
        s->tokens = random_tokens(TOKENS, s->n_vocab, 7);
        s->logits = all_logits(model.engine, s->tokens, TOKENS);
        unload_model(&model);
        for (int i = 0; i < TOKENS * s->n_vocab; i++) assert_true(isfinite(s->logits[i]));
        assert_memory_not_equal(s->logits, s->logits + s->n_vocab, s->n_vocab * sizeof(float));
    }
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < TK_COUNT(subjects); i++) {
        free(subjects[i].tokens);
        free(subjects[i].logits);
    }
    return 0;
}

static void assert_same_rows(const subject *s, const float *logits, int first, int count)
{
    for (int row = 0; row < count; row++)
        if (memcmp((const void *)(logits + row * s->n_vocab), (const void *)(s->logits + (first + row) * s->n_vocab),
                   s->n_vocab * sizeof(float)) != 0)
            fail_msg("%s: the logits of token %d differ", s->path, first + row);
}

static void threads_and_micro_batch_sizes(void **state)
{
    (void)state;
    static const struct {
        int threads, n_sizes, sizes[4];
    } cases[] = {{2, 0, {0}}, {3, 1, {1}}, {1, 1, {7}}, {5, 1, {64}}, {4, 4, {130, 1, 63, 2}}};
    for (const subject *s = subjects; s < subjects + TK_COUNT(subjects); s++)
        for (size_t i = 0; i < TK_COUNT(cases); i++) {
            loaded_model model = load_model(s->path, (tk_engine_options){.threads = cases[i].threads,
                                                                         .quant = s->quant,
                                                                         .cache_type = s->cache_type,
                                                                         .micro_batches = cases[i].sizes,
                                                                         .n_micro_batches = cases[i].n_sizes});
            float *logits = all_logits(model.engine, s->tokens, TOKENS);
            assert_same_rows(s, logits, 0, TOKENS);
            free(logits);
            unload_model(&model);
        }
}

/* Three sequences advance together by random amounts, want logits for random numbers of tokens, and sometimes stray
 * into other tokens and are cut back. */
static void random_walk(const subject *s, uint64_t seed)
{
    enum { SEQUENCES = 3, MOST = 40 };
    tk_error err;
    tk_random random = {seed};
    const int size = tk_random_int(&random, 8, 50);
    loaded_model model = load_model(s->path, (tk_engine_options){.threads = 3,
                                                                 .quant = s->quant,
                                                                 .cache_type = s->cache_type,
                                                                 .micro_batches = &size,
                                                                 .n_micro_batches = 1});
    float *logits = calloc((size_t)SEQUENCES * MOST * s->n_vocab, sizeof *logits);
    tk_input inputs[SEQUENCES] = {0};
    for (int i = 0; i < SEQUENCES; i++) assert_ok(tk_sequence_create(model.engine, &inputs[i].sequence, &err));

    while (tk_sequence_length(inputs[0].sequence) < TOKENS) {
        int starts[SEQUENCES];
        const int stray = tk_random_int(&random, 0, 2 * SEQUENCES);
        for (int i = 0; i < SEQUENCES; i++) {
            starts[i] = tk_sequence_length(inputs[i].sequence);
            tk_sequence_snapshot(inputs[i].sequence);
            const int wanted = tk_random_int(&random, 0, 1) ? 1 : tk_random_int(&random, 0, MOST);
            inputs[i].n_tokens = TK_MIN(wanted, TOKENS - starts[i]);
            inputs[i].n_outputs = tk_random_int(&random, 0, inputs[i].n_tokens);
            inputs[i].tokens = s->tokens + (i == stray ? 0 : starts[i]);
        }
        assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = inputs, .n_inputs = SEQUENCES, .logits = logits},
                                    &err));
        const float *found = logits;
        for (int i = 0; i < SEQUENCES; found += inputs[i++].n_outputs * s->n_vocab) {
            if (i == stray)
                tk_sequence_truncate(inputs[i].sequence, starts[i]);
            else
                assert_same_rows(s, found, starts[i] + inputs[i].n_tokens - inputs[i].n_outputs, inputs[i].n_outputs);
        }
    }
    for (int i = 0; i < SEQUENCES; i++) tk_sequence_destroy(inputs[i].sequence);
    free(logits);
    unload_model(&model);
}

static void a_q8_0_cache_moves_the_logits_a_little(void **state)
{
    (void)state;
    const subject *exact = &subjects[1], *rounded = &subjects[5];
    double errors = 0, squares = 0;
    for (int i = 0; i < TOKENS * exact->n_vocab; i++) {
        errors += pow(rounded->logits[i] - exact->logits[i], 2);
        squares += pow(exact->logits[i], 2);
    }
    assert_true(errors > 0 && sqrt(errors / squares) < 0.02);
}

static void batch_mates_and_history(void **state)
{
    (void)state;
    for (size_t i = 0; i < TK_COUNT(subjects); i++) random_walk(&subjects[i], i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_and_micro_batch_sizes),
        cmocka_unit_test(batch_mates_and_history),
        cmocka_unit_test(a_q8_0_cache_moves_the_logits_a_little),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
