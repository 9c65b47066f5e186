/* What the scheduler does for a solo caller, for a prompt that is scored, for a mask that is late, and for a draft that
 * has a device to itself. */
#include "support/test.h"

#include <math.h>

#include "base/random.h"
#include "base/util.h"
#include "engine/batch/scheduler_internal.h"
#include "engine/draft/pair.h"
#include "engine/sample/logits.h"
#include "runtime/machine.h"
#include "support/served.h"

#define LLAMA FIXTURE("models/llama.gguf")

enum { PROMPT = 150, REPLY = 12 };

static tk_error err;
static int32_t prompt[PROMPT];
static const tk_tokens tokens = {.ids = prompt, .count = PROMPT};
static const tk_engine_options small_passes = {
    .threads = 1, .context = 256, .micro_batches = (const int[]){32}, .n_micro_batches = 1};

static void draw_prompt(uint64_t seed)
{
    tk_random random = {seed};
    for (int i = 0; i < PROMPT; i++) prompt[i] = (int32_t)tk_random_int(&random, 0, TINY_ORDINARY - 1);
}

static void a_solo_caller_keeps_only_its_latest_prompt(void **state)
{
    (void)state;
    atomic_bool cancel = false;
    served solo = serve(load_model(LLAMA, small_passes), (tk_scheduler_options){.is_solo = true, .cancel = &cancel});
    for (uint64_t seed = 1; seed <= 3; seed++) {
        draw_prompt(seed);
        assert_int_equal(ask(&solo, prompt, PROMPT, 1).cached_tokens, 0);
        const tk_scheduler_metrics metrics = tk_scheduler_measure(solo.scheduler);
        assert_int_equal(metrics.passes, seed); /* a prompt is one pass */
        assert_int_equal(metrics.cache_tokens, 3 * TK_PAGE_TOKENS);
    }
    const tk_job_request request = request_for(&tokens, REPLY);
    tk_job_release(submit(&solo, &request)); /* unread */
    cancel = true;
    assert_int_equal(ask(&solo, prompt, PROMPT, REPLY).finish, TK_FINISH_CANCELLED);
    cancel = false;
    assert_int_equal(ask(&solo, prompt, PROMPT, REPLY).cached_tokens, PROMPT - 1);
    stop_serving(&solo);
}

/* Against one pass that gives every row's logits. */
static void assert_scores(tk_job *job, const float *logits, int n_reply)
{
    tk_job_event event;
    int position = 0, n_tokens = 0;
    do {
        tk_job_wait(job, 60000, &event);
        assert_true(event.kind != TK_JOB_ERROR && event.kind != TK_JOB_TIMEOUT);
        n_tokens += event.kind == TK_JOB_TOKEN;
        if (event.kind != TK_JOB_PROMPT_TOKEN) continue;
        const float *row = logits + (size_t)position++ * TINY_VOCAB;
        assert_true(n_tokens == 0 && event.chosen.token == prompt[position] && event.n_top == 1);
        assert_true(event.chosen.logprob == row[prompt[position]] - tk_logits_log_total(row, TINY_VOCAB));
        for (int token = 0; token < TINY_VOCAB; token++) assert_true(row[token] <= row[event.top[0].token]);
    } while (event.kind != TK_JOB_END);
    assert_int_equal(position, PROMPT - 1);
    assert_int_equal(n_tokens, n_reply);
    tk_job_release(job);
}

static void a_prompt_is_scored_whatever_is_cached_or_runs_beside_it(void **state)
{
    (void)state;
    const char *const paths[] = {LLAMA, FIXTURE("models/qwen35.gguf"), FIXTURE("models/gemma3.gguf")};
    static float logits[PROMPT * TINY_VOCAB];
    draw_prompt(4);
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        const loaded_model model = load_model(paths[i], small_passes);
        tk_input all = {.tokens = prompt, .n_tokens = PROMPT, .n_outputs = PROMPT};
        assert_ok(tk_sequence_create(model.engine, &all.sequence, &err));
        assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &all, .n_inputs = 1, .logits = logits}, &err));
        tk_sequence_destroy(all.sequence);

        served server = serve(model, (tk_scheduler_options){.disk.off = true});
        ask(&server, prompt, PROMPT, 1);
        tk_job *jobs[3];
        for (int n_reply = 0; n_reply < 3; n_reply++) {
            tk_job_request request = request_for(&tokens, n_reply);
            request.generation.prompt_logprobs = true;
            request.top_logprobs = 1;
            jobs[n_reply] = submit(&server, &request);
        }
        for (int n_reply = 0; n_reply < 3; n_reply++) assert_scores(jobs[n_reply], logits, n_reply);
        stop_serving(&server);
    }
}

/* Allows every token. A mask is ready only while `n_allowed` lasts, and never when it is first asked for. */
typedef struct {
    atomic_int n_allowed;
    bool was_asked, is_ready;
} late_mask;

static bool wait_for_mask(void *context, int64_t deadline_ns)
{
    (void)deadline_ns;
    late_mask *mask = context;
    mask->is_ready = mask->was_asked && mask->n_allowed > 0;
    mask->was_asked = true;
    return mask->is_ready;
}

static tk_status apply_mask(void *context, float *logits, int n_vocab, tk_error *error)
{
    late_mask *mask = context;
    if (!mask->is_ready) return tk_fail(error, TK_INVALID, "a mask was used before it was ready");
    mask->is_ready = mask->was_asked = false;
    mask->n_allowed--;
    logits[n_vocab - 1] = -INFINITY; /* which is banned already */
    return TK_OK;
}

static void others_are_answered_while_a_mask_is_late(void **state)
{
    (void)state;
    served server = serve(load_model(LLAMA, small_passes), (tk_scheduler_options){.disk.off = true});
    for (int i = 0; i < PROMPT; i++) prompt[i] = 7;
    tk_job_request request = request_for(&tokens, 60);
    request.generation.biases = &(tk_logit_bias){7, 100}; /* so that guesses are made, and have to be dropped */
    request.generation.n_biases = 1;
    const tk_job_request plain = request;
    for (int n_before = 0; n_before < 4; n_before += 3) {
        late_mask mask = {.n_allowed = n_before};
        request.steering = (tk_steering){.mask = apply_mask, .context = &mask, .wait_for_mask = wait_for_mask};
        tk_job *late = submit(&server, &request);
        const answer other = collect(submit(&server, &plain)); /* which starts alike, and must not wait for that */
        mask.n_allowed += 100;
        const answer own = collect(late);
        assert_same_bits(&own, &other);
    }
    stop_serving(&server);
}

/* The model is on the GPU and its draft on the CPU. By the profile, neither slows the other, so guessing on always
 * pays. */
static loaded_model load_apart(const char *path, const char *draft_path)
{
    tk_engine_options options = {.threads = 1, .context = 256, .emulate = "ryzen-ai-370", .stretch = 1};
    tk_machine machine;
    assert_ok(tk_engine_describe_machine(&options, &machine, &err));
    machine.profile.shared_gb_per_s = machine.profile.cap_watts = 0;
    machine.profile.devices[1].op_us = 100;
    options.machine = &machine;
    loaded_model model;
    assert_ok(tk_model_file_open(path, &model.model_file, &err));
    assert_ok(tk_engine_create_with_draft(model.model_file, draft_path, &options, &model.engine, &err));
    assert_ok(tk_engine_set_policy(model.engine, "only:gpu", &err));
    return model;
}

static void a_draft_guesses_on_during_checks_and_changes_no_token(void **state)
{
    (void)state;
    enum { SHORT_PROMPT = 20, LONG_REPLY = 60 };
    atomic_bool cancel = false;
    const char *const recurrent = FIXTURE("models/qwen35.gguf");
    const char *const pairs[][2] = {{LLAMA, LLAMA}, {LLAMA, recurrent}, {recurrent, recurrent}};
    draw_prompt(5);
    for (size_t i = 0; i < TK_COUNT(pairs); i++) {
        const loaded_model model = load_apart(pairs[i][0], pairs[i][1]);
        const answer wanted = answer_alone(&model, prompt, SHORT_PROMPT, LONG_REPLY);
        served solo = serve(model, (tk_scheduler_options){.is_solo = true, .cancel = &cancel});
        const tk_tokens start = {.ids = prompt, .count = SHORT_PROMPT};
        const tk_job_request request = request_for(&start, LONG_REPLY);
        tk_job *job = submit(&solo, &request);
        int n_tokens = 0, n_ahead = 0;
        for (tk_job_event event = {0}; n_tokens < LONG_REPLY; n_ahead += solo.scheduler->ahead.n_guesses) {
            tk_job_wait(job, 60000, &event);
            assert_true(event.kind != TK_JOB_ERROR && event.kind != TK_JOB_TIMEOUT);
            if (event.kind != TK_JOB_TOKEN) continue;
            assert_int_equal(event.chosen.token, wanted.tokens[n_tokens]);
            assert_true(event.chosen.logprob == wanted.logprobs[n_tokens++]);
        }
        assert_true(n_ahead > 0);
        tk_job_release(job);
        stop_serving(&solo);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_solo_caller_keeps_only_its_latest_prompt),
        cmocka_unit_test(a_prompt_is_scored_whatever_is_cached_or_runs_beside_it),
        cmocka_unit_test(others_are_answered_while_a_mask_is_late),
        cmocka_unit_test(a_draft_guesses_on_during_checks_and_changes_no_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
