/* A reply that is fed logits by hand. */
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

static void a_prompt_may_be_run_in_parts(void **state)
{
    (void)state;
    tk_generation *generation;
    assert_ok(create("ABCDE", &greedy, &generation));
    tk_input input = tk_generation_input(generation);
    input.n_tokens = 2;
    input.n_outputs = 0;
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_prompt_may_be_run_in_parts, set_up, tear_down),
        cmocka_unit_test_setup_teardown(text_is_held_while_it_may_become_a_stop_string, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
