/* MTP layers and assistants guess as transformers has them guess (tests/generate/draft_heads.py), whatever the
 * scheduler has had them do before. */
#include "support/test.h"

#include <math.h>
#include <stdio.h>

#include "engine/batch/scheduler_internal.h"
#include "engine/draft/pair.h"

enum { PROMPT = 70, LENGTH = 110, KEPT = 8 };

#define TOLERANCE                                                                                       \
    5e-3F /* F16 keys and values move a logit by up to 0.002, and a position that is off by one by 0.06 \
           */

typedef struct {
    int32_t tokens[LENGTH];
    float logits[LENGTH - PROMPT - 1][2][KEPT];
    int n_known;
} golden;

/* The reply must be the golden text. A mask counts for a step's first guess alone, so that is right and few others. */
static tk_status allow_next(void *context, float *logits, int n_vocab, tk_error *err)
{
    (void)err;
    const golden *text = context;
    for (int token = 0; token < n_vocab; token++)
        if (token != text->tokens[text->n_known]) logits[token] = -INFINITY;
    return TK_OK;
}

static tk_status count_token(void *context, int32_t token, tk_error *err)
{
    (void)token, (void)err;
    ((golden *)context)->n_known++;
    return TK_OK;
}

static void check_two_guesses(const tk_job *job, const golden *text, bool skips_first)
{
    for (int i = skips_first; i < 2; i++) {
        const tk_guess_context context = {text->tokens, text->n_known, text->n_known + i, .n_to_come = 1};
        assert_true(job->head->methods->guess(job->head, &context, &(tk_guess){0}));
        for (int j = 0; j < KEPT; j++)
            assert_true(fabsf(job->scheduler->drafting.logits[j] - text->logits[text->n_known - PROMPT - 1][i][j]) <
                        TOLERANCE);
    }
}

static void check(const char *model_path, const char *head_path, const char *golden_path, tk_engine_options options)
{
    golden text = {.n_known = PROMPT};
    FILE *stream = fopen(golden_path, "rb");
    assert_non_null(stream);
    assert_int_equal(fread(&text, offsetof(golden, n_known), 1, stream), 1);
    fclose(stream);

    tk_error err;
    tk_model_file *file;
    tk_tokenizer *tokenizer;
    tk_engine *engine;
    tk_scheduler *scheduler;
    tk_job *job;
    atomic_bool never = false;
    options.threads = 1;
    options.devices = "cpu";
    assert_ok(tk_model_file_open(model_path, &file, &err));
    assert_ok(tk_tokenizer_create(file, &tokenizer, &err));
    assert_ok(tk_engine_create_with_draft(file, head_path, &options, &engine, &err));
    assert_ok(tk_scheduler_create(engine, tokenizer, &(tk_scheduler_options){.is_solo = true, .cancel = &never},
                                  &scheduler, &err));
    const tk_job_request request = {&(tk_tokens){.ids = text.tokens, .count = PROMPT},
                                    .generation = {.sampling.repeat_penalty = 1, .max_tokens = LENGTH - PROMPT},
                                    .steering = {allow_next, count_token, .context = &text}};
    assert_ok(tk_scheduler_submit(scheduler, &request, &job, &err));
    int n_checks = 0;
    for (int due = PROMPT + 1;;) {
        tk_job_event event;
        tk_job_wait(job, 0, &event);
        assert_int_not_equal(event.kind, TK_JOB_ERROR);
        if (text.n_known == LENGTH) break;
        if (text.n_known < due) continue;
        check_two_guesses(job, &text, n_checks++ % 2);
        due = text.n_known + 6;
    }
    assert_true(n_checks >= 2);
    tk_job_release(job);
    tk_scheduler_destroy(scheduler);
    tk_engine_destroy(engine);
    tk_tokenizer_destroy(tokenizer);
    tk_model_file_destroy(file);
}

static const int short_micro_batch = 9;
static const tk_engine_options usual, in_pieces = {.micro_batches = &short_micro_batch, .n_micro_batches = 1};

static void a_models_own_mtp_layer_needs_no_flag(void **state)
{
    (void)state;
    check(FIXTURE("heads/qwen35.gguf"), NULL, FIXTURE("heads/qwen35.guesses"), usual);
    check(FIXTURE("heads/qwen35"), NULL, FIXTURE("heads/qwen35.guesses"), in_pieces);
}

static void an_mtp_layer_of_experts_comes_in_a_file_of_its_own(void **state)
{
    (void)state;
    check(FIXTURE("models/qwen35moe.gguf"), FIXTURE("heads/mtp-qwen35moe.gguf"), FIXTURE("heads/qwen35moe.guesses"),
          usual);
}

static void ollamas_mtp_layer_keeps_a_folders_names_and_norms(void **state)
{
    (void)state;
    check(FIXTURE("models/qwen35moe.gguf"), FIXTURE("heads/ollama-qwen35moe.gguf"), FIXTURE("heads/qwen35moe.guesses"),
          usual);
}

static void an_assistant_reads_the_models_keys(void **state)
{
    (void)state;
    check(FIXTURE("models/gemma4.gguf"), FIXTURE("heads/mtp-gemma4.gguf"), FIXTURE("heads/gemma4.guesses"), usual);
    check(FIXTURE("models/gemma4"), FIXTURE("heads/gemma4-assistant"), FIXTURE("heads/gemma4.guesses"), in_pieces);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_models_own_mtp_layer_needs_no_flag),
        cmocka_unit_test(an_mtp_layer_of_experts_comes_in_a_file_of_its_own),
        cmocka_unit_test(ollamas_mtp_layer_keeps_a_folders_names_and_norms),
        cmocka_unit_test(an_assistant_reads_the_models_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
