/* A reply's use of its sequence: what it reuses, what it runs, and what it leaves. */
#include "support/test.h"

#include "base/util.h"
#include "engine/generate.h"

#define N_VOCAB 275
#define END_OF_TURN 274
#define LETTER(c) ((c) - '!') /* its token, in the tiny models */

static tk_model_file *model_file;
static tk_tokenizer *tokenizer;
static tk_engine *engine;
static tk_sequence *sequence;
static tk_error err;

static const tk_generation_options greedy = {.sampling.repeat_penalty = 1, .max_tokens = 4, .ignore_eos = true};

static int set_up(void **state)
{
    (void)state;
    assert_ok(tk_model_file_open(FIXTURE("models/llama.gguf"), &model_file, &err));
    assert_ok(tk_tokenizer_create(model_file, &tokenizer, &err));
    assert_ok(tk_engine_create(model_file, &(tk_engine_options){.threads = 1, .context = 16}, &engine, &err));
    assert_ok(tk_sequence_create(engine, &sequence, &err));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    tk_sequence_destroy(sequence);
    tk_engine_destroy(engine);
    tk_tokenizer_destroy(tokenizer);
    tk_model_file_destroy(model_file);
    return 0;
}

static tk_status create(const char *letters, const tk_generation_options *options, tk_generation **out)
{
    int32_t ids[32];
    const tk_tokens prompt = {.ids = ids, .count = strlen(letters)};
    for (size_t i = 0; i < prompt.count; i++) ids[i] = LETTER(letters[i]);
    return tk_generation_create(engine, tokenizer, sequence, &prompt, options, out, &err);
}

static tk_status choose(tk_generation *generation, int32_t token)
{
    float logits[N_VOCAB] = {0};
    logits[token] = 1;
    return tk_generation_accept(generation, logits, &err);
}

static void runs_only_what_the_sequence_lacks_and_never_the_last_token(void **state)
{
    (void)state;
    static const struct {
        const char *prompt;
        int cached;
    } turns[] = {{"ABCDE", 0}, {"ABCXYZ", 3}, {"ABCXYZ", 5}, {"AB", 1}, {"Q", 0}};
    for (size_t i = 0; i < TK_COUNT(turns); i++) {
        const int length = (int)strlen(turns[i].prompt);
        tk_generation *generation;
        assert_ok(create(turns[i].prompt, &greedy, &generation));
        assert_int_equal(tk_generation_reply(generation)->cached_tokens, turns[i].cached);
        assert_int_equal(tk_generation_input(generation).n_tokens, length - turns[i].cached);
        assert_ok(tk_generation_run(generation, &(tk_listener){0}, &err));
        assert_int_equal(tk_generation_reply(generation)->n_tokens, 4);
        assert_int_equal(tk_sequence_length(sequence), length + 3);
        tk_generation_destroy(generation);
    }
}

static void a_refused_prompt_leaves_the_sequence_whole(void **state)
{
    (void)state;
    tk_generation *generation;
    assert_ok(create("ABC", &greedy, &generation));
    assert_ok(tk_generation_run(generation, &(tk_listener){0}, &err));
    tk_generation_destroy(generation);
    assert_fails(create("SEVENTEENSYMBOLS!", &greedy, &generation), TK_CONTEXT_FULL, "17 tokens");
    assert_int_equal(tk_sequence_length(sequence), 6);
}

static void a_prompt_may_be_run_in_parts(void **state)
{
    (void)state;
    tk_generation *generation;
    assert_ok(create("ABCDE", &greedy, &generation));
    tk_input input = tk_generation_input(generation);
    input.n_tokens = 2;
    input.n_logits = 0;
    assert_ok(tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1}, &err));
    input = tk_generation_input(generation);
    assert_int_equal(input.n_tokens, 3);
    assert_int_equal(input.tokens[0], LETTER('C'));
    tk_generation_destroy(generation);
}

static void text_is_held_while_it_may_become_a_stop_string(void **state)
{
    (void)state;
    tk_generation_options options = greedy;
    options.stops = (const char *[]){"XYZ"};
    options.n_stops = 1;
    options.ignore_eos = false;
    tk_generation *generation;
    assert_ok(create("A", &options, &generation));
    const tk_reply *reply = tk_generation_reply(generation);
    assert_ok(choose(generation, LETTER('W')));
    assert_ok(choose(generation, LETTER('X')));
    assert_ok(choose(generation, LETTER('Y')));
    assert_int_equal(reply->text_bytes, 1);
    assert_ok(choose(generation, END_OF_TURN));
    assert_int_equal(reply->finish, TK_FINISH_END_OF_TURN);
    assert_int_equal(reply->text_bytes, 3);
    assert_memory_equal(reply->text, "WXY", 3);
    tk_generation_destroy(generation);
}

static tk_status raise_flag(void *flag, const char *text, size_t size_bytes, tk_error *unused)
{
    (void)text;
    (void)size_bytes;
    (void)unused;
    atomic_store((atomic_bool *)flag, true);
    return TK_OK;
}

static void cancelling_keeps_the_text_so_far(void **state)
{
    (void)state;
    tk_generation_options options = greedy;
    options.biases = &(tk_logit_bias){LETTER('X'), 100};
    options.n_biases = 1;
    tk_generation *generation;
    atomic_bool cancel = false;
    assert_ok(create("A", &options, &generation));
    assert_ok(tk_generation_run(generation, &(tk_listener){raise_flag, &cancel, &cancel}, &err));
    const tk_reply *reply = tk_generation_reply(generation);
    assert_int_equal(reply->finish, TK_FINISH_CANCELLED);
    assert_int_equal(reply->text_bytes, 1);
    assert_true(tk_reply_share(reply, TK_PHASE_PREFILL, 0) == 1 && tk_reply_share(reply, TK_PHASE_DECODE, 0) == 0);
    tk_generation_destroy(generation);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(runs_only_what_the_sequence_lacks_and_never_the_last_token, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_refused_prompt_leaves_the_sequence_whole, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_prompt_may_be_run_in_parts, set_up, tear_down),
        cmocka_unit_test_setup_teardown(text_is_held_while_it_may_become_a_stop_string, set_up, tear_down),
        cmocka_unit_test_setup_teardown(cancelling_keeps_the_text_so_far, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
