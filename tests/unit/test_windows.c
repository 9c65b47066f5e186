/* Window layers give back their old pages, while the bits, cutting back and the prefix cache stay as they were. Gemma 3
 * has full layers too, Mistral has none, and the layered model shares its pages between layers. */
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "base/util.h"
#include "engine/cache/prefix_disk.h"
#include "engine/internal.h"
#include "support/served.h"
#include "support/test.h"

#define SLOW_NS 1e9 /* for a token, so that reading always pays */

enum { CONTEXT = 2048, MICRO_BATCH = 32, START = 273, END = 274, REPLY = 5 };

static const tk_engine_options options = {.threads = 1,
                                          .devices = "cpu",
                                          .context = CONTEXT,
                                          .micro_batches = (const int[]){MICRO_BATCH},
                                          .n_micro_batches = 1};
static const char *path;
static loaded_model reference; /* it computes a whole prompt at once, and so has every page at hand */
static int32_t *document;
static float *right_logits;
static tk_error err;

static int set_up(void **state)
{
    (void)state;
    reference = load_model(path, (tk_engine_options){.threads = 1,
                                                     .devices = "cpu",
                                                     .context = CONTEXT,
                                                     .micro_batches = &(int){CONTEXT},
                                                     .n_micro_batches = 1});
    document = random_tokens(CONTEXT, TINY_ORDINARY, 3);
    right_logits = all_logits(reference.engine, document, CONTEXT);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    free(right_logits);
    free(document);
    unload_model(&reference);
    return 0;
}

static tk_sequence *new_sequence(tk_engine *engine)
{
    tk_sequence *sequence;
    assert_ok(tk_sequence_create(engine, &sequence, &err));
    return sequence;
}

/* Along the document, checking the last token's bits. */
static void advance_to(tk_sequence *sequence, int length)
{
    float found[TINY_VOCAB];
    const tk_input input = {sequence, document + sequence->length, length - sequence->length, 1};
    assert_ok(tk_engine_forward(sequence->engine, &(tk_pass){&input, 1, found}, &err));
    assert_memory_equal(found, right_logits + (length - 1) * TINY_VOCAB, sizeof found);
}

/* The pool keeps as many pages as were ever in use at once. The sequence is its only one. */
static size_t most_window_pages(const tk_sequence *sequence)
{
    const tk_kv_usage pool = tk_kv_pool_usage(sequence->engine->kv);
    return pool.used_pages + pool.idle_pages - tk_sequence_shape(sequence)->has_full * sequence->kv.count;
}

static void memory_stops_growing_in_a_prompt_and_in_a_reply(void **state)
{
    (void)state;
    loaded_model model = load_model(path, options);
    const size_t in_row = (size_t)model.engine->model->kv.n_parts - 1;
    assert_true(in_row > 0);
    tk_sequence *sequence = new_sequence(model.engine);
    advance_to(sequence, CONTEXT - 300);
    while (sequence->length < CONTEXT) advance_to(sequence, sequence->length + 1);
    /* Of 32 rows: the window's two, one to be cut back into, and one being written. */
    assert_in_range(most_window_pages(sequence), in_row, 4 * in_row);
    tk_sequence_destroy(sequence);
    unload_model(&model);
}

static void the_whole_context_fits_the_pages_that_the_budget_gives_it(void **state)
{
    (void)state;
    const tk_kv_shape *shape = &reference.engine->model->kv;
    const size_t n_pages = tk_kv_pages_for(shape, CONTEXT, MICRO_BATCH);
    assert_true(n_pages <= (size_t)(shape->has_full * CONTEXT / TK_PAGE_TOKENS + 7 * (shape->n_parts - 1)));
    loaded_model model = load_with_pages(path, options, n_pages);
    tk_sequence *sequence = new_sequence(model.engine);
    for (int i = 1; i <= TK_MAX_PINS; i++) tk_sequence_pin(sequence, 150 * i); /* which have to give way */
    advance_to(sequence, 300);
    advance_to(sequence, CONTEXT);
    tk_sequence_destroy(sequence);
    unload_model(&model);
}

static void wrong_guesses_are_cut_exactly_and_longer_cuts_go_back_to_a_pin(void **state)
{
    (void)state;
    loaded_model model = load_model(path, options);
    tk_sequence *sequence = new_sequence(model.engine);
    tk_sequence_pin(sequence, 300);
    for (tk_random random = {1}; sequence->length < 1000;) {
        advance_to(sequence, sequence->length + tk_random_int(&random, 1, 40));
        const int length = sequence->length;
        const tk_input guesses = {sequence, document + 1, tk_random_int(&random, 1, TK_PAGE_TOKENS)};
        assert_ok(tk_engine_forward(model.engine, &(tk_pass){&guesses, 1}, &err));
        tk_sequence_truncate(sequence, length);
        assert_int_equal(sequence->length, length);
    }
    tk_sequence_truncate(sequence, 700);
    assert_int_equal(sequence->length, 320); /* the end of the pin's page */
    tk_sequence_truncate(sequence, 250);
    assert_int_equal(sequence->length, 250);
    advance_to(sequence, 900);
    tk_sequence_destroy(sequence);
    unload_model(&model);
}

static void a_long_pass_that_fails_leaves_the_window_as_it_was(void **state)
{
    (void)state;
    const size_t n_pages = tk_kv_pages_for(&reference.engine->model->kv, CONTEXT, MICRO_BATCH);
    loaded_model model = load_with_pages(path, options, n_pages);
    tk_sequence *sequence = new_sequence(model.engine);
    advance_to(sequence, 500);
    /* Room is left for the pass's full pages and for one more row, so it fails after some micro-batches. */
    uint8_t *taken[64];
    int n_taken = 0;
    const tk_kv_shape *shape = &model.engine->model->kv;
    const size_t left = (size_t)(shape->has_full * (CONTEXT - 512) / TK_PAGE_TOKENS + shape->n_parts - 1);
    while (tk_kv_pool_usage(model.engine->kv).used_pages + left < n_pages)
        assert_ok(tk_kv_take(model.engine->kv, &taken[n_taken++], &err));
    const tk_input rest = {sequence, document + 500, CONTEXT - 500};
    assert_int_equal(tk_engine_forward(model.engine, &(tk_pass){&rest, 1}, &err), TK_NO_MEMORY);
    assert_int_equal(sequence->length, 500);
    while (n_taken) tk_kv_release(model.engine->kv, taken[--n_taken]);
    advance_to(sequence, 501);
    tk_sequence_destroy(sequence);
    unload_model(&model);
}

/* ---- The disk tier */

typedef struct {
    tk_prefix_cache *memory;
    tk_prefix_disk *disk;
} tiers;

static tiers open_tiers(tk_engine *engine)
{
    tiers t;
    assert_ok(tk_prefix_cache_create(engine->kv, 100, &t.memory, &err));
    const tk_prefix_disk_setup setup = {.options.folder = scratch_path(strrchr(path, '/') + 1),
                                        .fingerprint = 1,
                                        .pool = engine->kv,
                                        .shape = engine->model->kv,
                                        .memory = t.memory};
    assert_ok(tk_prefix_disk_create(&setup, &t.disk, &err));
    return t;
}

static void close_tiers(tiers t)
{
    tk_prefix_disk_destroy(t.disk);
    tk_prefix_cache_destroy(t.memory);
}

/* How many of the document's first n_tokens a new process loads, a page at a time. What follows must be right. */
static int loaded_of(tk_engine *engine, int n_tokens)
{
    const tiers t = open_tiers(engine);
    tk_sequence *sequence = new_sequence(engine);
    while (tk_prefix_disk_extend_windows(t.disk, sequence, document, n_tokens, SLOW_NS, 0)) continue;
    const int length = sequence->length;
    advance_to(sequence, length + 3);
    tk_sequence_destroy(sequence);
    close_tiers(t);
    return length;
}

static void stored_windows_are_found_and_a_lost_file_costs_only_time(void **state)
{
    (void)state;
    loaded_model model = load_model(path, options);
    const tiers t = open_tiers(model.engine);
    tk_sequence *sequence = new_sequence(model.engine);
    tk_sequence_pin(sequence, 300);
    tk_sequence_pin(sequence, 700);
    advance_to(sequence, 900);
    tk_prefix_disk_keep(t.disk, sequence, 700, SLOW_NS);
    tk_sequence_destroy(sequence);
    close_tiers(t);

    assert_int_equal(loaded_of(model.engine, 900), 700);
    assert_int_equal(loaded_of(model.engine, 650), 650);
    assert_int_equal(loaded_of(model.engine, 500), 320);
    assert_int_equal(loaded_of(model.engine, 300), 300);
    assert_int_equal(loaded_of(model.engine, 100), 0);

    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/*.kv", scratch_path(strrchr(path, '/') + 1));
    glob_t files;
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    const tk_kv_shape *shape = &model.engine->model->kv;
    assert_int_equal(files.gl_pathc, 11 * shape->has_full + 4 * (shape->n_parts - 1));
    int length = 700;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        assert_int_equal(truncate(files.gl_pathv[i], 2000), 0); /* its label is whole, but not its page */
        length = loaded_of(model.engine, 900);
    }
    assert_int_equal(length, 0);
    globfree(&files);
    unload_model(&model);
}

/* ---- Behind the scheduler */

typedef struct {
    int32_t tokens[CONTEXT];
    int length;
} prompt;

static prompt with_message(prompt p, int count, uint64_t seed)
{
    tk_random random = {seed};
    for (int i = 0; i < count; i++)
        p.tokens[p.length++] = i == 0           ? START
                               : i == 1         ? (int32_t)seed
                               : i == count - 1 ? END
                                                : tk_random_int(&random, 0, TINY_ORDINARY - 1);
    return p;
}

static int cached_of(tk_job *job, const prompt *p)
{
    const answer found = collect(job), wanted = answer_alone(&reference, p->tokens, p->length, REPLY);
    assert_same_bits(&found, &wanted);
    return found.cached_tokens;
}

static tk_job *submit_prompt(const served *server, const prompt *p)
{
    const tk_tokens tokens = {.ids = (int32_t *)p->tokens, .count = (size_t)p->length};
    const tk_job_request request = request_for(&tokens, REPLY);
    return submit(server, &request);
}

static int cached_for(const served *server, prompt p)
{
    return cached_of(submit_prompt(server, &p), &p);
}

/* Two messages agree in their first token. */
static void turns_edits_and_other_conversations_reuse_their_prefix(void **state)
{
    (void)state;
    served server = serve(load_model(path, options), (tk_scheduler_options){.disk.off = true});
    const prompt system = with_message((prompt){0}, 500, 1), first = with_message(system, 400, 2);
    assert_int_equal(cached_for(&server, first), 0);
    const prompt replied = with_message(first, 300, 3), second = with_message(replied, 400, 4);
    assert_int_equal(cached_for(&server, second), first.length);
    assert_int_equal(cached_for(&server, second), second.length - 1);
    assert_int_equal(cached_for(&server, with_message(replied, 50, 5)), replied.length + 1);
    assert_int_equal(cached_for(&server, with_message(system, 50, 6)), system.length + 1);

    /* No window was kept in the middle of the system prompt, but one is once two prompts have parted there. */
    prompt changed = system;
    changed.tokens[250] = (changed.tokens[250] + 1) % TINY_ORDINARY;
    assert_int_equal(cached_for(&server, changed), 0);
    changed.tokens[250] = (changed.tokens[250] + 1) % TINY_ORDINARY;
    assert_int_equal(cached_for(&server, changed), 250);
    stop_serving(&server);
}

static void the_cache_keeps_few_windows_of_a_long_prompt(void **state)
{
    (void)state;
    served server = serve(load_model(path, options), (tk_scheduler_options){.disk.off = true});
    cached_for(&server, with_message((prompt){0}, 2000, 1));
    const tk_kv_shape *shape = &server.model.engine->model->kv;
    const size_t n_pages = tk_kv_pool_usage(server.model.engine->kv).used_pages;
    assert_in_range(n_pages - shape->has_full * 32, 1, 4 * (shape->n_parts - 1));
    stop_serving(&server);
}

static void prompts_that_arrive_together_share_their_start(void **state)
{
    (void)state;
    served server = serve(load_model(path, options), (tk_scheduler_options){.disk.off = true});
    prompt prompts[3];
    tk_job *jobs[3];
    brake held;
    hold(&held, &server, 2);
    for (int i = 0; i < 3; i++) {
        prompts[i] = with_message((prompt){0}, 900, 1);
        prompts[i].tokens[400] = i;
        jobs[i] = submit_prompt(&server, &prompts[i]);
    }
    let_go(&held);
    for (int i = 0; i < 3; i++) assert_int_equal(cached_of(jobs[i], &prompts[i]), i ? 400 : 0);
    stop_serving(&server);
}

/* The pool holds one context, so jobs evict and pre-empt each other. */
static void a_crowded_pool_gives_the_same_bits(void **state)
{
    (void)state;
    tk_engine_options small = options;
    small.context = 1024;
    const size_t n_pages = tk_kv_pages_for(&reference.engine->model->kv, small.context, MICRO_BATCH);
    served server =
        serve(load_with_pages(path, small, n_pages), (tk_scheduler_options){.disk.folder = scratch_path("crowded")});
    tk_random random = {2};
    for (int round = 0; round < 6; round++) {
        prompt prompts[4] = {0};
        tk_job *jobs[4];
        for (int i = 0; i < 4; i++) {
            for (int n = tk_random_int(&random, 1, 4); n > 0; n--) {
                const int seed = tk_random_int(&random, 1, 2);
                prompts[i] = with_message(prompts[i], seed == 1 ? 37 : 250, (uint64_t)seed);
            }
            jobs[i] = submit_prompt(&server, &prompts[i]);
        }
        for (int i = 0; i < 4; i++) cached_of(jobs[i], &prompts[i]);
    }
    stop_serving(&server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_stops_growing_in_a_prompt_and_in_a_reply),
        cmocka_unit_test(the_whole_context_fits_the_pages_that_the_budget_gives_it),
        cmocka_unit_test(wrong_guesses_are_cut_exactly_and_longer_cuts_go_back_to_a_pin),
        cmocka_unit_test(a_long_pass_that_fails_leaves_the_window_as_it_was),
        cmocka_unit_test(stored_windows_are_found_and_a_lost_file_costs_only_time),
    };
    const struct CMUnitTest with_tokenizer[] = {
        cmocka_unit_test(turns_edits_and_other_conversations_reuse_their_prefix),
        cmocka_unit_test(the_cache_keeps_few_windows_of_a_long_prompt),
        cmocka_unit_test(prompts_that_arrive_together_share_their_start),
        cmocka_unit_test(a_crowded_pool_gives_the_same_bits),
    };
    const char *const paths[] = {FIXTURE("passes/layered.gguf"), FIXTURE("models/gemma3.gguf"),
                                 FIXTURE("models/mistral.gguf"), FIXTURE("models/gemma4.gguf")};
    int n_failed = 0;
    for (size_t i = 0; i < TK_COUNT(paths); i++) {
        path = paths[i];
        n_failed += cmocka_run_group_tests_name(path, tests, set_up, tear_down);
        if (i > 0) n_failed += cmocka_run_group_tests_name(path, with_tokenizer, set_up, tear_down);
    }
    return n_failed;
}
