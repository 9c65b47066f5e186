/* The scheduler: the same bits whatever else runs, what shares a pass, and what is computed once. Nothing is timed:
 * a job's steering holds the scheduler's thread at a known point, and counters say what happened. */
#include "support/test.h"

#include <math.h>
#include <pthread.h>
#include <semaphore.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "support/served.h"

#define LLAMA FIXTURE("models/llama.gguf")
#define LETTER(c) ((c) - '!')

enum { CONTEXT = 1024, MICRO_BATCH = 32, TURN_START = 273 };

static const tk_engine_options engine_options = {
    .threads = 1, .context = CONTEXT, .micro_batches = (const int[]){MICRO_BATCH}, .n_micro_batches = 1};
static loaded_model reference;
static tk_error err;

static int set_up(void **state)
{
    (void)state;
    reference = load_model(LLAMA, (tk_engine_options){.threads = 1, .context = CONTEXT});
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    unload_model(&reference);
    return 0;
}

static served start(tk_scheduler_options options)
{
    options.disk.off = true;
    return serve(load_model(LLAMA, engine_options), options);
}

static served start_with_pages(int n_pages)
{
    tk_engine_options options = engine_options;
    options.context = n_pages * TK_PAGE_TOKENS;
    return serve(load_with_pages(LLAMA, options, (size_t)n_pages), (tk_scheduler_options){.disk.off = true});
}

typedef struct {
    int32_t ids[CONTEXT];
    int count;
} prompt;

/* `n_shared` tokens of one document, then some of its own, of which the first is different for each small `own`. */
static prompt prompt_of(int document, int n_shared, int own, int n_own)
{
    prompt out = {.count = n_shared + n_own};
    tk_random random = {(uint64_t)document};
    for (int i = 0; i < out.count; i++) {
        if (i == n_shared) random.state = 1000 + (uint64_t)own;
        out.ids[i] = i == n_shared ? 200 + own : tk_random_int(&random, 0, 199);
    }
    return out;
}

static tk_job *submit_steered(const served *server, const prompt *text, int n_tokens, tk_steering steering)
{
    const tk_tokens tokens = {.ids = (int32_t *)text->ids, .count = (size_t)text->count};
    tk_job_request request = request_for(&tokens, n_tokens);
    request.steering = steering;
    return submit(server, &request);
}

static tk_job *submit_prompt(const served *server, const prompt *text, int n_tokens)
{
    return submit_steered(server, text, n_tokens, (tk_steering){0});
}

/* Returns the cached tokens. */
static int expect_right(tk_job *job, const prompt *text, int n_tokens)
{
    const answer found = collect(job), wanted = answer_alone(&reference, text->ids, text->count, n_tokens);
    assert_same_bits(&found, &wanted);
    return found.cached_tokens;
}

static int ask_right(const served *server, const prompt *text, int n_tokens)
{
    return expect_right(submit_prompt(server, text, n_tokens), text, n_tokens);
}

static void a_reply_has_the_same_bits_cold_and_warm_in_every_architecture(void **state)
{
    (void)state;
    static const char *const paths[] = {LLAMA, FIXTURE("models/gemma3.gguf"), FIXTURE("models/phi3.gguf"),
                                        FIXTURE("models/qwen3")};
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        loaded_model model = load_model(paths[i], engine_options);
        const prompt text = prompt_of(1, 150, 0, 0);
        const answer wanted = answer_alone(&model, text.ids, text.count, 12);
        served server = serve(model, (tk_scheduler_options){.disk.off = true});
        for (int turn = 0; turn < 3; turn++) {
            const answer found = ask(&server, text.ids, text.count, 12);
            assert_same_bits(&found, &wanted);
            assert_int_equal(found.cached_tokens, turn ? 149 : 0);
        }
        stop_serving(&server);
    }
}

static void reuse_ends_exactly_at_the_first_difference(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    const prompt whole = prompt_of(1, 200, 0, 0);
    ask_right(&server, &whole, 2);
    static const int places[] = {0, 1, 63, 64, 65, 127, 128, 199, 200};
    for (size_t i = 0; i < TK_COUNT(places); i++) {
        const prompt branch = prompt_of(1, places[i], 1, 9);
        assert_int_equal(ask_right(&server, &branch, 3), places[i]);
    }
    assert_int_equal(ask_right(&server, &whole, 2), 199); /* no branch wrote on its pages */
    stop_serving(&server);
}

static void a_second_turn_reuses_the_reply_or_all_before_the_reasoning_it_omits(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    prompt turn = prompt_of(1, 100, 0, 0);
    const answer first = ask(&server, turn.ids, turn.count, 40);
    memcpy(turn.ids + 100, first.tokens, 40 * sizeof *turn.ids);
    turn.count = 150;
    assert_int_equal(ask_right(&server, &turn, 4), 139); /* the last token was chosen, but never run */

    turn.ids[103] = (turn.ids[103] + 1) % TINY_ORDINARY;
    assert_int_equal(ask_right(&server, &turn, 4), 103);
    stop_serving(&server);
}

static void a_request_can_stay_out_of_the_cache(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    prompt text = prompt_of(1, 100, 0, 0);
    tk_job_request request = request_for(&(tk_tokens){.ids = text.ids, .count = 100}, 4);
    request.no_cache = true;
    expect_right(submit(&server, &request), &text, 4);
    assert_int_equal(tk_scheduler_measure(server.scheduler).kv_tokens, 0);
    assert_int_equal(ask_right(&server, &text, 4), 0);
    assert_int_equal(expect_right(submit(&server, &request), &text, 4), 0);
    stop_serving(&server);
}

static void simultaneous_requests_compute_their_document_once(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    prompt texts[3];
    tk_job *jobs[3];
    brake held;
    hold(&held, &server, 1);
    for (int i = 0; i < 3; i++) {
        texts[i] = prompt_of(1, 500, i, 10);
        jobs[i] = submit_prompt(&server, &texts[i], 5);
    }
    let_go(&held);
    for (int i = 0; i < 3; i++) assert_int_equal(expect_right(jobs[i], &texts[i], 5), i ? 500 : 0);
    const tk_scheduler_metrics metrics = tk_scheduler_measure(server.scheduler);
    assert_int_equal(metrics.prompt_tokens, 1 + 500 + 3 * 10);
    assert_int_equal(metrics.cached_tokens, 2 * 500);
    assert_int_equal(metrics.generated_tokens, 1 + 3 * 5);
    assert_int_equal(metrics.kv_tokens, (1 + 7 + 3 * 2) * TK_PAGE_TOKENS); /* the seven full pages exist once */
    stop_serving(&server);
}

static void decodes_share_a_pass_and_a_lone_prefill_fills_its_micro_batches(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    prompt texts[4];
    tk_job *jobs[4];
    brake held;
    hold(&held, &server, 1);
    for (int i = 0; i < 4; i++) {
        texts[i] = prompt_of(0, 0, i, 6);
        jobs[i] = submit_prompt(&server, &texts[i], 20);
    }
    let_go(&held);
    for (int i = 0; i < 4; i++) expect_right(jobs[i], &texts[i], 20);
    assert_int_equal(tk_scheduler_measure(server.scheduler).passes, 1 + 20);

    const prompt book = prompt_of(1, 10 * MICRO_BATCH, 0, 0);
    ask_right(&server, &book, 1);
    assert_int_equal(tk_scheduler_measure(server.scheduler).passes, 1 + 20 + 10);
    stop_serving(&server);
}

static tk_job_event latest_event(tk_job *job)
{
    tk_job_event event;
    do tk_job_wait(job, 0, &event);
    while (event.kind == TK_JOB_PROGRESS);
    return event;
}

static void a_long_prefill_lets_others_by_and_keeps_its_work_when_cancelled(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    const prompt book = prompt_of(1, 900, 0, 0), question = prompt_of(0, 0, 1, 8);
    brake held;
    hold(&held, &server, 12);
    tk_job *reading = submit_prompt(&server, &book, 1);
    run_passes(&held, 4); /* the fourth has run, and is not yet posted */
    assert_int_equal(latest_event(reading).prompt_done, 3 * (MICRO_BATCH - 1));

    tk_job *asking = submit_prompt(&server, &question, 1);
    run_passes(&held, 2);
    expect_right(asking, &question, 1);

    tk_job_cancel(reading);
    let_go(&held);
    const answer cancelled = collect(reading);
    assert_int_equal(cancelled.finish, TK_FINISH_CANCELLED);
    assert_int_equal(cancelled.n_tokens, 0);
    assert_int_equal(tk_scheduler_measure(server.scheduler).cancelled, 1);
    assert_int_equal(ask_right(&server, &book, 2), 6 * (MICRO_BATCH - 1) - 8);
    stop_serving(&server);
}

enum { BOOK = 8000 };

static tk_job *submit_book(const served *server)
{
    static int32_t ids[BOOK];
    for (int i = 0; i < BOOK; i++) ids[i] = i % 199;
    const tk_tokens tokens = {.ids = ids, .count = BOOK};
    const tk_job_request request = request_for(&tokens, 1);
    return submit(server, &request);
}

static served start_on_two_devices(void)
{
    const tk_engine_options options = {.threads = 1, .context = 8192, .simulate = "rk3588"};
    return serve(load_model(LLAMA, options), (tk_scheduler_options){0});
}

/* A request that arrives waits for the end of the pass, so a pass must be neither the whole book nor too short. */
static void on_two_devices_a_long_prompt_takes_several_passes_that_are_long_enough_to_overlap(void **state)
{
    (void)state;
    served server = start_on_two_devices();
    collect(submit_book(&server));
    assert_in_range(tk_scheduler_measure(server.scheduler).passes, 1 + TK_CEIL_DIV(BOOK - 512, 2048), BOOK / 128);
    stop_serving(&server);
}

static void on_two_devices_the_tries_of_a_client_that_gives_up_add_up(void **state)
{
    (void)state;
    served server = start_on_two_devices();
    for (int done = 0; done < BOOK;) {
        tk_job *job = submit_book(&server);
        tk_job_event event;
        do tk_job_wait(job, 1000, &event);
        while (event.prompt_done <= done);
        assert_true(event.cached_tokens >= done);
        done = event.prompt_done;
        tk_job_cancel(job);
        collect(job);
    }
    assert_in_range(tk_scheduler_measure(server.scheduler).prompt_tokens, BOOK, BOOK + 1);
    stop_serving(&server);
}

static void a_job_goes_on_when_the_one_it_waits_for_is_cancelled(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    const prompt first = prompt_of(1, 300, 0, 5), second = prompt_of(1, 300, 1, 5);
    brake held;
    hold(&held, &server, 5);
    tk_job *leader = submit_prompt(&server, &first, 3), *follower = submit_prompt(&server, &second, 3);
    run_passes(&held, 3);
    tk_job_release(leader);
    let_go(&held);
    assert_int_equal(expect_right(follower, &second, 3), 3 * (MICRO_BATCH - 1));
    stop_serving(&server);
}

static void a_short_job_hurries_the_long_one_that_it_waits_for(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    const prompt book = prompt_of(1, 800, 0, 0), longer = prompt_of(2, 900, 0, 0), question = prompt_of(2, 40, 0, 5);
    brake held;
    hold(&held, &server, 8);
    tk_job *first = submit_prompt(&server, &book, 1), *second = submit_prompt(&server, &longer, 1);
    tk_job *asking = submit_prompt(&server, &question, 1);
    run_passes(&held, 5);
    assert_int_equal(latest_event(asking).kind, TK_JOB_TOKEN);
    tk_job_release(first);
    tk_job_release(second);
    tk_job_release(asking);
    let_go(&held);
    stop_serving(&server);
}

static void the_queue_is_bounded_and_draining_refuses_but_finishes(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){.max_streams = 1, .max_queued = 2});
    prompt text = prompt_of(1, 20, 0, 0);
    const tk_job_request request = request_for(&(tk_tokens){.ids = text.ids, .count = 20}, 3);
    brake held;
    hold(&held, &server, 3);
    tk_job *first = submit(&server, &request), *second = submit(&server, &request), *refused;
    assert_fails(tk_scheduler_submit(server.scheduler, &request, &refused, &err), TK_BUSY, "full");
    assert_null(refused);
    const tk_scheduler_metrics metrics = tk_scheduler_measure(server.scheduler); /* the scheduler's thread is held */
    assert_int_equal(metrics.running, 1);
    assert_int_equal(metrics.queued, 2);
    assert_int_equal(metrics.refused, 1);
    assert_int_equal(latest_event(first).kind, TK_JOB_TIMEOUT);

    tk_job_release(first);
    run_passes(&held, 1);
    tk_job *third = submit(&server, &request);
    assert_false(tk_scheduler_drain(server.scheduler, 0));
    assert_fails(tk_scheduler_submit(server.scheduler, &request, &refused, &err), TK_CANCELLED, "shutting down");
    let_go(&held);
    assert_true(tk_scheduler_drain(server.scheduler, 60000)); /* with nobody reading */
    expect_right(second, &text, 3);
    expect_right(third, &text, 3);
    stop_serving(&server);
}

static void cancelling_all_ends_running_and_queued_jobs(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){.max_streams = 1});
    const prompt text = prompt_of(1, 20, 0, 0);
    brake held;
    hold(&held, &server, 100);
    tk_job *queued = submit_prompt(&server, &text, 3);
    tk_scheduler_cancel_all(server.scheduler);
    sem_post(&held.go);
    assert_int_equal(collect(held.job).n_tokens, 1);
    assert_int_equal(collect(queued).finish, TK_FINISH_CANCELLED);
    ask_right(&server, &text, 3);
    stop_serving(&server);
}

static void bad_requests_are_refused_at_once(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    static int32_t ids[CONTEXT + 1];
    tk_tokens tokens = {.ids = ids, .count = CONTEXT + 1};
    tk_job_request request = request_for(&tokens, 5);
    tk_job *job;
    assert_fails(tk_scheduler_submit(server.scheduler, &request, &job, &err), TK_CONTEXT_FULL, "1025 tokens");
    tokens.count = 0;
    assert_fails(tk_scheduler_submit(server.scheduler, &request, &job, &err), TK_INVALID, "empty");
    tokens.count = CONTEXT - 2;
    ids[7] = TINY_VOCAB;
    assert_fails(tk_scheduler_submit(server.scheduler, &request, &job, &err), TK_INVALID, "token 275");
    ids[7] = 0;
    request.top_logprobs = TK_MAX_TOP_LOGPROBS + 1;
    assert_fails(tk_scheduler_submit(server.scheduler, &request, &job, &err), TK_INVALID, "0 to 20");

    const answer clamped = ask(&server, ids, CONTEXT - 2, 5);
    assert_int_equal(clamped.n_tokens, 2);
    assert_int_equal(clamped.finish, TK_FINISH_CONTEXT_FULL);
    assert_int_equal(ask(&server, ids, 10, 0).n_tokens, 0);
    stop_serving(&server);
}

typedef struct {
    const int32_t *tokens;
    int n_seen;
} script;

static tk_status allow_only_the_script(void *context, float *logits, int n_vocab, tk_error *failure)
{
    const script *wanted = context;
    if (wanted->tokens[wanted->n_seen] < 0) return tk_fail(failure, TK_LIMIT, "the script has ended");
    for (int token = 0; token < n_vocab; token++)
        if (token != wanted->tokens[wanted->n_seen]) logits[token] = -INFINITY;
    return TK_OK;
}

static tk_status follow_the_script(void *context, int32_t token, tk_error *failure)
{
    script *wanted = context;
    return token == wanted->tokens[wanted->n_seen++] ? TK_OK : tk_fail(failure, TK_INVALID, "off the script");
}

static void steering_narrows_the_choice_and_its_failure_ends_only_its_job(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    static const int32_t lines[] = {LETTER('A'), TURN_START, LETTER('B'), LETTER('C'), LETTER('D'), -1};
    prompt text = prompt_of(1, 20, 0, 0);
    script state_of_script = {.tokens = lines};
    tk_job_request request = request_for(&(tk_tokens){.ids = text.ids, .count = 20}, 5);
    request.steering = (tk_steering){allow_only_the_script, follow_the_script, &state_of_script, NULL};
    answer found = collect(submit(&server, &request));
    assert_string_equal(found.text, "ABCD");
    assert_int_equal(state_of_script.n_seen, 5);
    assert_true(found.logprobs[0] < -0.1); /* the model's, not the mask's */

    state_of_script.n_seen = 0;
    request.generation.markers = (const int32_t[]){TURN_START};
    request.generation.n_markers = 1;
    request.generation.stops = (const char *const[]){"BCD"};
    request.generation.n_stops = 1;
    found = collect(submit(&server, &request));
    assert_string_equal(found.text, "A<|im_start|>");
    assert_int_equal(found.finish, TK_FINISH_STOP_STRING);

    state_of_script.n_seen = 5;
    brake held;
    hold(&held, &server, 1);
    tk_job *other = submit_prompt(&server, &text, 8), *failing = submit(&server, &request);
    let_go(&held);
    expect_right(other, &text, 8);
    const tk_job_event event = latest_event(failing);
    assert_int_equal(event.kind, TK_JOB_ERROR);
    assert_int_equal(event.status, TK_LIMIT);
    assert_string_equal(event.message, "the script has ended");
    tk_job_release(failing);
    stop_serving(&server);
}

static void the_likeliest_tokens_are_listed_in_order(void **state)
{
    (void)state;
    served server = start((tk_scheduler_options){0});
    prompt text = prompt_of(1, 20, 0, 0);
    tk_job_request request = request_for(&(tk_tokens){.ids = text.ids, .count = 20}, 2);
    request.generation.logprobs = false;
    request.top_logprobs = 5;
    tk_job *job = submit(&server, &request);
    for (int step = 0; step < 2; step++) {
        tk_job_event event;
        do tk_job_wait(job, 60000, &event);
        while (event.kind == TK_JOB_PROGRESS);
        assert_int_equal(event.n_top, 5);

        float *rows = all_logits(reference.engine, text.ids, text.count);
        const float *logits = rows + (text.count - 1) * TINY_VOCAB;
        double total = 0;
        for (int token = 0; token < TINY_VOCAB; token++) total += exp((double)logits[token]);
        for (int rank = 0; rank < 5; rank++) {
            const float logit = logits[event.top[rank].token];
            int n_better = 0;
            for (int token = 0; token < TINY_VOCAB; token++) n_better += logits[token] > logit;
            assert_int_equal(n_better, rank);
            assert_true(fabs(event.top[rank].logprob - (logit - log(total))) < 1e-9);
        }
        tk_free(rows);
        text.ids[text.count++] = event.chosen.token;
    }
    tk_job_release(job);
    stop_serving(&server);
}

/* Submits four together, and checks them. */
static tk_scheduler_metrics crowd(int n_pages, int n_shared, int n_own, int n_tokens)
{
    served server = start_with_pages(n_pages);
    prompt texts[4];
    tk_job *jobs[4];
    brake held;
    hold(&held, &server, 1);
    for (int i = 0; i < 4; i++) {
        texts[i] = prompt_of(1, n_shared, i, n_own);
        jobs[i] = submit_prompt(&server, &texts[i], n_tokens);
    }
    let_go(&held);
    for (int i = 0; i < 4; i++) assert_int_equal(expect_right(jobs[i], &texts[i], n_tokens), i ? n_shared : 0);
    const tk_scheduler_metrics metrics = tk_scheduler_measure(server.scheduler);
    stop_serving(&server);
    return metrics;
}

static void requests_that_do_not_fit_together_wait_or_are_recomputed(void **state)
{
    (void)state;
    const tk_scheduler_metrics long_prompts = crowd(8, 0, 400, 20);
    assert_int_equal(long_prompts.preempted, 0);
    assert_int_equal(long_prompts.prompt_tokens, 1 + 4 * 400);

    assert_in_range(crowd(8, 0, 20, 250).preempted, 2, 8);

    /* A shared document counts once, so these run together. */
    assert_true(crowd(16, 7 * TK_PAGE_TOKENS, 8, 40).passes < 14 + 2 * 40);
}

static void one_request_can_fill_the_whole_pool_from_a_cached_page(void **state)
{
    (void)state;
    served server = start_with_pages(2);
    const prompt text = prompt_of(1, 100, 0, 0);
    assert_int_equal(ask_right(&server, &text, 28), 0);
    assert_int_equal(ask_right(&server, &text, 28), 99);
    assert_int_equal(ask_right(&server, &text, 28), 99);
    stop_serving(&server);
}

enum { N_CLIENTS = 4, N_KINDS = 12, REPLY_TOKENS = 70 };

typedef struct {
    const served *server;
    const prompt *texts;
    const answer *wanted;
    tk_random random;
    int n_wrong;
} client;

/* Checks each token as it comes, and walks out of every third reply. */
static void *run_client(void *argument)
{
    client *self = argument;
    for (int i = 0; i < 30; i++) {
        const int kind = tk_random_int(&self->random, 0, N_KINDS - 1);
        const answer *wanted = &self->wanted[kind];
        int n_events = i % 3 ? 1000 : tk_random_int(&self->random, 0, 10), n_tokens = 0;
        tk_job *job = submit_prompt(self->server, &self->texts[kind], REPLY_TOKENS);
        for (tk_job_event event = {0}; n_events-- > 0 && event.kind < TK_JOB_END;) {
            tk_job_wait(job, 60000, &event);
            self->n_wrong += event.kind == TK_JOB_ERROR || (event.kind == TK_JOB_END && n_tokens != REPLY_TOKENS);
            if (event.kind != TK_JOB_TOKEN) continue;
            self->n_wrong += event.chosen.token != wanted->tokens[n_tokens];
            self->n_wrong += event.chosen.logprob != wanted->logprobs[n_tokens++];
        }
        tk_scheduler_measure(self->server->scheduler);
        tk_job_release(job);
    }
    return NULL;
}

static void clients_that_come_and_go_in_little_memory_get_the_same_bits(void **state)
{
    (void)state;
    static prompt texts[N_KINDS];
    static answer wanted[N_KINDS];
    for (int i = 0; i < N_KINDS; i++) {
        texts[i] = prompt_of(i % 3, 40 + 17 * i, i, 5);
        wanted[i] = answer_alone(&reference, texts[i].ids, texts[i].count, REPLY_TOKENS);
    }
    tk_engine_options options = engine_options;
    options.context = 512;
    options.threads = 2;
    const tk_disk_options disk = {.folder = scratch_path("crowd")};
    served server = serve(load_with_pages(LLAMA, options, 10), (tk_scheduler_options){.max_queued = 200, .disk = disk});
    client clients[N_CLIENTS];
    pthread_t threads[N_CLIENTS];
    for (int i = 0; i < N_CLIENTS; i++) {
        clients[i] = (client){&server, texts, wanted, {(uint64_t)i}, 0};
        assert_int_equal(pthread_create(&threads[i], NULL, run_client, &clients[i]), 0);
    }
    for (int i = 0; i < N_CLIENTS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < N_CLIENTS; i++) assert_int_equal(clients[i].n_wrong, 0);

    assert_true(tk_scheduler_drain(server.scheduler, 60000));
    const tk_scheduler_metrics metrics = tk_scheduler_measure(server.scheduler);
    assert_int_equal(metrics.completed + metrics.cancelled, 30 * N_CLIENTS);
    assert_true(metrics.evicted_tokens > 0 && metrics.cached_tokens > 0);
    stop_serving(&server);
}

static void the_cache_stays_within_its_own_budget(void **state)
{
    (void)state;
    const size_t token_bytes = tk_engine_describe(reference.engine)->kv_bytes_per_token;
    served server = start((tk_scheduler_options){.cache_bytes = 256 * token_bytes});
    for (int i = 0; i < 20; i++) {
        const prompt text = prompt_of(0, 0, i, 100);
        ask_right(&server, &text, 2);
        assert_int_equal(tk_scheduler_measure(server.scheduler).kv_tokens, i ? 256 : 128);
    }
    const prompt recent = prompt_of(0, 0, 18, 100), old = prompt_of(0, 0, 17, 100);
    assert_int_equal(ask_right(&server, &recent, 2), 99);
    assert_int_equal(ask_right(&server, &old, 2), 0);
    stop_serving(&server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_has_the_same_bits_cold_and_warm_in_every_architecture),
        cmocka_unit_test(reuse_ends_exactly_at_the_first_difference),
        cmocka_unit_test(a_second_turn_reuses_the_reply_or_all_before_the_reasoning_it_omits),
        cmocka_unit_test(a_request_can_stay_out_of_the_cache),
        cmocka_unit_test(simultaneous_requests_compute_their_document_once),
        cmocka_unit_test(decodes_share_a_pass_and_a_lone_prefill_fills_its_micro_batches),
        cmocka_unit_test(a_long_prefill_lets_others_by_and_keeps_its_work_when_cancelled),
        cmocka_unit_test(on_two_devices_a_long_prompt_takes_several_passes_that_are_long_enough_to_overlap),
        cmocka_unit_test(on_two_devices_the_tries_of_a_client_that_gives_up_add_up),
        cmocka_unit_test(a_job_goes_on_when_the_one_it_waits_for_is_cancelled),
        cmocka_unit_test(a_short_job_hurries_the_long_one_that_it_waits_for),
        capped_test(the_queue_is_bounded_and_draining_refuses_but_finishes),
        cmocka_unit_test(cancelling_all_ends_running_and_queued_jobs),
        capped_test(bad_requests_are_refused_at_once),
        cmocka_unit_test(steering_narrows_the_choice_and_its_failure_ends_only_its_job),
        cmocka_unit_test(the_likeliest_tokens_are_listed_in_order),
        cmocka_unit_test(requests_that_do_not_fit_together_wait_or_are_recomputed),
        cmocka_unit_test(one_request_can_fill_the_whole_pool_from_a_cached_page),
        cmocka_unit_test(clients_that_come_and_go_in_little_memory_get_the_same_bits),
        capped_test(the_cache_stays_within_its_own_budget),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
