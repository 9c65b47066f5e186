/* A recurrent model's sequences, and its snapshots in the prefix cache. Every reply must have a cold run's bits. */
#include "support/test.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"
#include "engine/cache/prefix_disk.h"
#include "engine/cache/snapshot_points.h"
#include "engine/internal.h"
#include "support/served.h"

#define SLOW_NS 1e12 /* for a token: any disk is faster */

enum { START = TINY_ORDINARY + 1, END = TINY_ORDINARY + 2, OPENING = 4, REPLY = 20, MOST = 5000 };

static const char *model_path;
static loaded_model reference;
static tk_error err;

typedef struct {
    int32_t tokens[MOST];
    int length;
} prompt;

static prompt with_text(prompt p, int count, uint64_t seed)
{
    tk_random random = {seed};
    for (int i = 0; i < count; i++) p.tokens[p.length++] = tk_random_int(&random, 0, TINY_ORDINARY - 1);
    return p;
}

static prompt with_token(prompt p, int32_t token)
{
    p.tokens[p.length++] = token;
    return p;
}

static prompt with_message(prompt p, int count, uint64_t seed)
{
    return with_token(with_text(with_token(p, START), count - 2, seed), END);
}

static prompt opened(prompt p)
{
    return with_text(with_token(p, START), OPENING - 1, 0);
}

static served start_serving(tk_scheduler_options options)
{
    options.disk.off = true;
    return serve(load_model(model_path, (tk_engine_options){.threads = 1}), options);
}

static answer checked(answer found, const prompt *p)
{
    const answer wanted = answer_alone(&reference, p->tokens, p->length, found.n_tokens);
    assert_same_bits(&found, &wanted);
    return found;
}

static int cached_for(const served *server, prompt p)
{
    return checked(ask(server, p.tokens, p.length, REPLY), &p).cached_tokens;
}

static tk_job *submit_prompt(const served *server, const prompt *p, int n_tokens)
{
    const tk_tokens tokens = {.ids = (int32_t *)p->tokens, .count = (size_t)p->length};
    const tk_job_request request = request_for(&tokens, n_tokens);
    return submit(server, &request);
}

static void forward(tk_sequence *sequence, const prompt *p, int end, float *logits)
{
    const int done = sequence->length;
    const tk_input input = {sequence, p->tokens + done, end - done, logits != NULL};
    assert_ok(tk_engine_forward(reference.engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, &err));
}

static tk_sequence *sequence_of(const prompt *p, int length)
{
    tk_sequence *sequence;
    assert_ok(tk_sequence_create(reference.engine, &sequence, &err));
    forward(sequence, p, length, NULL);
    return sequence;
}

/* Takes the sequence to the prompt's end, and destroys it. */
static void assert_ends_as_if_cold(tk_sequence *sequence, const prompt *p)
{
    float found[TINY_VOCAB], wanted[TINY_VOCAB];
    tk_sequence *cold = sequence_of(p, 0);
    forward(cold, p, p->length, wanted);
    forward(sequence, p, p->length, found);
    assert_memory_equal(found, wanted, sizeof found);
    tk_sequence_destroy(cold);
    tk_sequence_destroy(sequence);
}

static void a_cut_sequence_goes_back_to_its_snapshot(void **state)
{
    (void)state;
    assert_false(tk_model_can_rewind(reference.engine->model));
    const prompt p = with_text((prompt){0}, 150, 1);
    tk_sequence *sequence = sequence_of(&p, 70);
    tk_sequence_snapshot(sequence);
    forward(sequence, &p, 140, NULL);
    tk_sequence_truncate(sequence, 140);
    assert_int_equal(sequence->length, 140);
    tk_sequence_truncate(sequence, 139);
    assert_int_equal(sequence->length, 70);
    assert_ends_as_if_cold(sequence, &p);

    sequence = sequence_of(&p, 70);
    tk_sequence_snapshot(sequence);
    tk_sequence_truncate(sequence, 69);
    assert_int_equal(sequence->length + tk_kv_pool_usage(reference.engine->kv).used_pages, 0);
    assert_ends_as_if_cold(sequence, &p);
}

/* The snapshot falls inside a micro-batch, and between two. */
static void a_pass_takes_a_snapshot_on_the_way(void **state)
{
    (void)state;
    const prompt p = with_text((prompt){0}, 40, 1);
    loaded_model model =
        load_model(model_path, (tk_engine_options){.threads = 1, .micro_batches = (int[]){4}, .n_micro_batches = 1});
    float *wanted = all_logits(model.engine, p.tokens, p.length), *found = all_logits(model.engine, p.tokens, 1);
    const size_t n_vocab = (size_t)model.engine->model->n_vocab;
    for (int n_kept = 1; n_kept <= 5; n_kept++) {
        tk_sequence *sequence;
        assert_ok(tk_sequence_create(model.engine, &sequence, &err));
        tk_input input = {sequence, p.tokens, 10, .n_outputs = 1};
        assert_ok(tk_engine_forward(model.engine, &(tk_pass){&input, 1, .logits = found}, &err));
        tk_sequence_snapshot_ahead(sequence, n_kept);
        for (int end = 20; end <= 40; end += 20) {
            input = (tk_input){sequence, p.tokens + sequence->length, end - sequence->length, .n_outputs = 1};
            assert_ok(tk_engine_forward(model.engine, &(tk_pass){&input, 1, .logits = found}, &err));
            assert_memory_equal(found, wanted + (size_t)(end - 1) * n_vocab, n_vocab * sizeof *found);
            tk_sequence_truncate(sequence, 19);
            assert_int_equal(sequence->length, 10 + n_kept);
        }
        tk_sequence_destroy(sequence);
    }
    tk_free(wanted);
    tk_free(found);
    unload_model(&model);
}

static void a_chat_goes_on_from_before_its_last_reply(void **state)
{
    (void)state;
    const atomic_bool never = false;
    served solo = serve(load_model(tk_model_file_path(reference.model_file), (tk_engine_options){.threads = 1}),
                        (tk_scheduler_options){.is_solo = true, .cancel = &never});
    prompt history = with_message((prompt){0}, 30, 1);
    for (int turn = 0, before = 0; turn < 3; turn++) {
        const prompt p = opened(history);
        const answer warm = ask(&solo, p.tokens, p.length, REPLY),
                     cold = answer_alone(&reference, p.tokens, p.length, REPLY);
        assert_int_equal(warm.cached_tokens, before);
        assert_same_bits(&warm, &cold);
        before = history.length;
        history = with_message(with_message(history, 20, 2), 20, 3);
    }
    stop_serving(&solo);
}

/* The NPU fails once the first layers' states have been written. */
static void a_pass_that_fails_midway_leaves_the_state_as_it_was(void **state)
{
    (void)state;
    const prompt p = with_text((prompt){0}, 60, 2);
    setenv("TROIKA_EMULATE_FAULT", "npu:error:14", 1);
    loaded_model model = load_model(
        model_path,
        (tk_engine_options){.emulate = FIXTURE("profiles/quick.json"), .stretch = 0.1F, .policy = "gate:30"});
    unsetenv("TROIKA_EMULATE_FAULT");
    float found[TINY_VOCAB];
    tk_input input = {.tokens = p.tokens, .n_tokens = 20};
    assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
    assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1}, &err));
    assert_int_equal(model.engine->placer.dropped, 0);
    input = (tk_input){input.sequence, p.tokens + 20, 40, 1};
    assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = found}, &err));
    assert_int_not_equal(model.engine->placer.dropped, 0);

    float *wanted = all_logits(reference.engine, p.tokens, p.length);
    assert_memory_equal(found, wanted + (p.length - 1) * TINY_VOCAB, sizeof found);
    free(wanted);
    tk_sequence_destroy(input.sequence);
    unload_model(&model);
}

static void turns_edits_and_other_conversations_reuse_their_prefix(void **state)
{
    (void)state;
    served server = start_serving((tk_scheduler_options){0});
    const prompt system = with_message((prompt){0}, 100, 1), first = with_message(system, 28, 2);
    assert_int_equal(cached_for(&server, opened(first)), 0);
    assert_int_equal(cached_for(&server, opened(first)), first.length); /* asked again; a whole number of pages */
    assert_int_equal(cached_for(&server, opened(with_message(system, 50, 3))), system.length);

    /* The history spells the reply otherwise, as when its reasoning is left out. */
    const prompt answered = with_message(first, 30, 4), second = with_message(answered, 40, 5);
    assert_int_equal(cached_for(&server, opened(second)), first.length);
    const prompt edited = opened(with_message(answered, 41, 6));
    const answer reply = checked(ask(&server, edited.tokens, edited.length, REPLY), &edited);
    assert_int_equal(reply.cached_tokens, answered.length);

    /* Or it repeats the reply, whose last token was never run. */
    prompt third = edited;
    for (int i = 0; i < REPLY; i++) third = with_token(third, reply.tokens[i]);
    assert_int_equal(cached_for(&server, opened(with_message(with_token(third, END), 20, 7))), third.length - 1);
    stop_serving(&server);
}

static void a_document_is_reused_up_to_its_last_lines_and_then_wholly(void **state)
{
    (void)state;
    served server = start_serving((tk_scheduler_options){0});
    const prompt document = with_text((prompt){0}, 400, 1);
    assert_int_equal(cached_for(&server, with_text(document, 10, 2)), 0);
    assert_in_range(cached_for(&server, with_text(document, 10, 3)), 300, 399);
    assert_int_equal(cached_for(&server, with_text(document, 10, 4)), 400);
    stop_serving(&server);
}

static void prompts_that_arrive_together_share_their_start(void **state)
{
    (void)state;
    served server = start_serving((tk_scheduler_options){0});
    static prompt prompts[3];
    tk_job *jobs[3];
    const prompt shared = with_text((prompt){0}, 300, 1);
    for (int i = 0; i < 3; i++) prompts[i] = with_text(shared, 150, 2 + (uint64_t)i);
    brake held;
    hold(&held, &server, 1);
    for (int i = 0; i < 3; i++) jobs[i] = submit_prompt(&server, &prompts[i], 4);
    let_go(&held);
    for (int i = 0; i < 3; i++) assert_int_equal(checked(collect(jobs[i]), &prompts[i]).cached_tokens, i ? 300 : 0);
    stop_serving(&server);
}

static void a_long_conversation_does_not_evict_its_system_prompts_snapshot(void **state)
{
    (void)state;
    const size_t page_bytes = tk_kv_pool_usage(reference.engine->kv).page_bytes;
    const size_t n_pages = 12 + 5 * (size_t)(reference.engine->recurrent.n_pages + 1);
    served server = start_serving((tk_scheduler_options){.cache_bytes = n_pages * page_bytes});
    const prompt system = with_message((prompt){0}, 100, 1);
    prompt history = with_message(system, 20, 2);
    for (int turn = 0, before = 0; turn < 8; turn++) {
        assert_int_equal(cached_for(&server, opened(history)), before);
        before = history.length;
        history = with_message(with_message(history, 20, 10 + (uint64_t)turn), 20, 20 + (uint64_t)turn);
    }
    assert_true(tk_scheduler_measure(server.scheduler).cache_tokens <= n_pages * TK_PAGE_TOKENS);
    assert_int_equal(cached_for(&server, opened(with_message(system, 20, 3))), system.length);
    stop_serving(&server);
}

/* The pool holds two replies' states and not all their pages, so jobs are pre-empted and snapshots evicted. */
static void crowded_conversations_keep_their_bits(void **state)
{
    (void)state;
    enum { JOBS = 5 };
    const size_t n_pages = 4 * (size_t)reference.engine->recurrent.n_pages + 7;
    served server = serve(load_with_pages(model_path, (tk_engine_options){.threads = 1, .context = 320}, n_pages),
                          (tk_scheduler_options){.disk.off = true});
    static prompt prompts[JOBS];
    tk_job *jobs[JOBS];
    brake held;
    hold(&held, &server, 1);
    for (int i = 0; i < JOBS; i++) {
        prompts[i] = opened(with_message(with_message((prompt){0}, 40, (uint64_t)i % 2), 20, 5 + (uint64_t)i));
        jobs[i] = submit_prompt(&server, &prompts[i], 220);
    }
    let_go(&held);
    for (int i = 0; i < JOBS; i++) checked(collect(jobs[i]), &prompts[i]);
    assert_true(tk_scheduler_measure(server.scheduler).preempted > 0);
    stop_serving(&server);
}

static void a_long_message_has_a_snapshot_every_so_often(void **state)
{
    (void)state;
    tk_prompt_progress progress = {.n_tokens = 10030, .ends = {10000, 10000, 10024}};
    static const int wanted[] = {4096, 8192, 10000, 10024, 0};
    for (size_t i = 0; i < TK_COUNT(wanted); i++) {
        progress.done = progress.kept = tk_next_snapshot(&progress);
        assert_int_equal(progress.done, wanted[i]);
    }
}

/* ---- The tiers by themselves, with the time to compute a token stated */

typedef struct {
    tk_prefix_cache *memory;
    tk_prefix_disk *disk;
} tiers;

static tiers open_tiers(const char *folder)
{
    tk_engine *engine = reference.engine;
    tiers t;
    assert_ok(tk_prefix_cache_create(engine->kv, 100, &t.memory, &err));
    const tk_prefix_disk_setup setup = {.options = {.folder = scratch_path(folder)},
                                        .fingerprint = 1,
                                        .pool = engine->kv,
                                        .shape = engine->model->kv,
                                        .memory = t.memory,
                                        .recurrent = engine->recurrent};
    assert_ok(tk_prefix_disk_create(&setup, &t.disk, &err));
    return t;
}

static void close_tiers(tiers t)
{
    tk_prefix_disk_destroy(t.disk);
    tk_prefix_cache_destroy(t.memory);
    assert_int_equal(tk_kv_pool_usage(reference.engine->kv).used_pages, 0);
}

static void store(const char *folder, const prompt *p, int length, bool is_exact)
{
    const tiers t = open_tiers(folder);
    tk_sequence *sequence = sequence_of(p, length);
    sequence->state.is_exact = is_exact;
    tk_prefix_disk_keep_snapshot(t.disk, sequence, SLOW_NS);
    tk_sequence_destroy(sequence);
    close_tiers(t);
}

/* After a restart, and a page at a time, as when other requests are waiting. */
static int loaded_for(const char *folder, const prompt *p, bool exact_only)
{
    const tiers t = open_tiers(folder);
    tk_sequence *sequence = sequence_of(p, 0);
    sequence->exact_only = exact_only;
    while (tk_prefix_disk_resume(t.disk, sequence, p->tokens, p->length - 1, SLOW_NS, 0)) continue;
    const int length = sequence->length;
    assert_ends_as_if_cold(sequence, p);
    close_tiers(t);
    return length;
}

static void snapshots_outlast_a_restart(void **state)
{
    (void)state;
    const prompt p = with_text((prompt){0}, 400, 1);
    store("restart", &p, 150, true);
    store("restart", &p, 170, true); /* too little further to be worth its writes */
    store("restart", &p, 320, true);
    assert_int_equal(loaded_for("restart", &p, true), 320);
    for (int parting = 149; parting <= 320; parting += parting == 150 ? 169 : 1) {
        prompt other = p;
        other.tokens[parting] = END;
        assert_int_equal(loaded_for("restart", &other, true), parting < 150 ? 0 : parting < 320 ? 150 : 320);
    }
}

static void any_lost_or_damaged_file_costs_only_time(void **state)
{
    (void)state;
    const prompt p = with_text((prompt){0}, 160, 1);
    const size_t n_each = 1 + (size_t)reference.engine->recurrent.n_pages, n_files = 2 + 2 * n_each;
    size_t n_ending_at[3] = {0};
    for (size_t victim = 0; victim < n_files; victim++) {
        store("damaged", &p, 70, true);
        store("damaged", &p, 150, true);
        glob_t files;
        assert_int_equal(glob(scratch_path("damaged/*.kv"), 0, NULL, &files), 0);
        assert_int_equal(files.gl_pathc, n_files);
        FILE *file = fopen(files.gl_pathv[victim], "r+b");
        assert_int_equal(fseek(file, 1000, SEEK_SET), 0);
        fputs("damage", file);
        fclose(file);
        if (victim % 2) unlink(files.gl_pathv[victim]);
        n_ending_at[loaded_for("damaged", &p, false) / 70]++;
        unlink(files.gl_pathv[victim]);
        globfree(&files);
    }
    /* Without the first page nothing is of use; without the second, or any file of the later one, the earlier is. */
    assert_int_equal(n_ending_at[0], 1);
    assert_int_equal(n_ending_at[1], 1 + n_each);
    assert_int_equal(n_ending_at[2], n_each);
}

static void an_accelerators_state_is_not_taken_for_the_cpus(void **state)
{
    (void)state;
    const prompt p = with_text((prompt){0}, 120, 1);
    store("inexact", &p, 100, false);
    assert_int_equal(loaded_for("inexact", &p, true), 0);
    assert_int_equal(loaded_for("inexact", &p, false), 100);
    store("inexact", &p, 100, true);
    assert_int_equal(loaded_for("inexact", &p, true), 100);

    const tiers t = open_tiers("inexact");
    tk_sequence *source = sequence_of(&p, 100);
    for (int is_exact = 0; is_exact < 2; is_exact++) {
        source->state.is_exact = is_exact;
        tk_prefix_cache_add_snapshot(t.memory, source);
        for (int exact_only = 0; exact_only < 2; exact_only++) {
            tk_sequence *sequence = sequence_of(&p, 0);
            sequence->exact_only = exact_only;
            tk_prefix_cache_resume(t.memory, sequence, p.tokens, 110);
            assert_int_equal(sequence->length, is_exact || !exact_only ? 100 : 0);
            forward(sequence, &p, 110, NULL);
            assert_int_equal(sequence->exact_length == 110, is_exact || exact_only);
            tk_sequence_destroy(sequence);
        }
    }
    tk_sequence_destroy(source);
    close_tiers(t);
}

static void a_restarted_server_has_the_system_prompt_of_a_conversation(void **state)
{
    (void)state;
    const prompt system = with_message((prompt){0}, 600, 1), first = with_message(system, 30, 2);
    const tk_scheduler_options options = {.disk = {.folder = scratch_path("served")}};
    served server = serve(load_model(model_path, (tk_engine_options){.threads = 1}), options);
    cached_for(&server, opened(first));
    cached_for(&server, opened(with_message(first, 30, 3)));
    stop_serving(&server);

    glob_t files;
    assert_int_equal(glob(scratch_path("served/*.kv"), 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, 600 / TK_PAGE_TOKENS + 2 * (1 + reference.engine->recurrent.n_pages));
    globfree(&files);
    server = serve(load_model(model_path, (tk_engine_options){.threads = 1}), options);
    /* Whether it is loaded depends on this disk's speed. */
    const int cached = cached_for(&server, opened(with_message(system, 30, 4)));
    assert_true(cached == system.length || cached == 0);
    stop_serving(&server);
}

static int set_up(void **state)
{
    (void)state;
    reference = load_model(model_path, (tk_engine_options){.threads = 1});
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    unload_model(&reference);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_sequence_goes_back_to_its_snapshot),
        cmocka_unit_test(a_pass_takes_a_snapshot_on_the_way),
        cmocka_unit_test(a_chat_goes_on_from_before_its_last_reply),
        cmocka_unit_test(a_pass_that_fails_midway_leaves_the_state_as_it_was),
        cmocka_unit_test(turns_edits_and_other_conversations_reuse_their_prefix),
        cmocka_unit_test(a_document_is_reused_up_to_its_last_lines_and_then_wholly),
        cmocka_unit_test(prompts_that_arrive_together_share_their_start),
        cmocka_unit_test(a_long_conversation_does_not_evict_its_system_prompts_snapshot),
        cmocka_unit_test(crowded_conversations_keep_their_bits),
        cmocka_unit_test(a_long_message_has_a_snapshot_every_so_often),
        cmocka_unit_test(snapshots_outlast_a_restart),
        cmocka_unit_test(any_lost_or_damaged_file_costs_only_time),
        cmocka_unit_test(an_accelerators_state_is_not_taken_for_the_cpus),
        cmocka_unit_test(a_restarted_server_has_the_system_prompt_of_a_conversation),
    };
    const struct CMUnitTest of_convolutions[] = {
        cmocka_unit_test(a_cut_sequence_goes_back_to_its_snapshot),
        cmocka_unit_test(turns_edits_and_other_conversations_reuse_their_prefix),
        cmocka_unit_test(prompts_that_arrive_together_share_their_start),
    };
    model_path = FIXTURE("models/qwen35.gguf");
    const int n_failed = cmocka_run_group_tests(tests, set_up, tear_down);
    model_path = FIXTURE("models/lfm2.gguf");
    return n_failed + cmocka_run_group_tests(of_convolutions, set_up, tear_down);
}
