/* Which tokens a draft scores, and that scoring only those changes none of their logits. */
#include "support/test.h"

#include <math.h>

#include "base/memory.h"
#include "engine/draft/shortlist.h"
#include "support/random_model.h"

enum { VOCAB = 200003, PADDED = VOCAB + 100 };

static bool is_scored(const tk_shortlist *list, int token)
{
    static float logits[PADDED];
    logits[token] = 0;
    tk_shortlist_ban_others(list, logits, PADDED);
    return logits[token] == 0;
}

static void the_list_follows_the_text(void **state)
{
    (void)state;
    const int32_t text[] = {7, -5, VOCAB - 1, 100000, VOCAB + 50, 100040, 100040, 100080};
    tk_shortlist *list = tk_shortlist_create(VOCAB);
    assert_int_equal(tk_shortlist_update(list, text, 2).count, 1024);
    assert_true(is_scored(list, 32767) && !is_scored(list, 32768) && !is_scored(list, VOCAB - 1));
    const tk_logit_blocks wanted = tk_shortlist_update(list, text, 7);
    assert_int_equal(wanted.count, 1027);
    assert_memory_equal(wanted.blocks + 1023, ((int[]){1023, 3125, 3126, 6250}), 4 * sizeof(int));
    assert_true(is_scored(list, VOCAB - 1) && !is_scored(list, VOCAB) && !is_scored(list, 99000));
    tk_shortlist_update(list, text, 8); /* a third newcomer from one region */
    assert_true(is_scored(list, 99000) && !is_scored(list, 98303) && !is_scored(list, 100352));
    tk_free(list);
}

static void a_text_of_rare_tokens_gets_the_whole_vocabulary_for_a_while(void **state)
{
    (void)state;
    int32_t text[100] = {0};
    for (int i = 0; i < 20; i++) text[i] = 40000 + 7000 * i;
    tk_shortlist *list = tk_shortlist_create(VOCAB);
    assert_int_equal(tk_shortlist_update(list, text, 20).count, 6251);
    assert_int_equal(tk_shortlist_update(list, text, 100).count, 1024 + 20);
    tk_free(list);
}

static void the_cpu_computes_the_wanted_logits_alone(void **state)
{
    (void)state;
    tk_error err;
    loaded_model model = load_model(random_model_path(), (tk_engine_options){.threads = 2, .devices = "cpu"});
    const int32_t tokens[] = {3, 1};
    float *whole = all_logits(model.engine, tokens, 2), some[2 * RANDOM_MODEL_VOCAB];
    for (size_t i = 0; i < TK_COUNT(some); i++) some[i] = INFINITY;
    tk_input input = {.tokens = tokens, .n_tokens = 2, .n_outputs = 2};
    assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
    const tk_pass pass = {&input, 1, some, .wanted_logits = {(int[]){0, 2, 3, 4, 9}, 5}};
    assert_ok(tk_engine_forward(model.engine, &pass, &err));
    for (size_t i = 0; i < TK_COUNT(some); i++) {
        const bool is_wanted = 0x21d >> (i % RANDOM_MODEL_VOCAB / 32) & 1;
        assert_true(some[i] == (is_wanted ? whole[i] : INFINITY));
    }
    tk_sequence_destroy(input.sequence);
    tk_free(whole);
    unload_model(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_list_follows_the_text),
        cmocka_unit_test(a_text_of_rare_tokens_gets_the_whole_vocabulary_for_a_while),
        cmocka_unit_test(the_cpu_computes_the_wanted_logits_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
