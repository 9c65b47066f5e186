/* The prefix cache's disk tier: restarts, limits and faults. Most tests state the time to compute a
 * token, so that no result depends on this machine's speed. */
#include "support/test.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/cache/prefix_disk.h"
#include "engine/cache/prefix_fingerprint.h"
#include "engine/internal.h"
#include "support/model_copy.h"
#include "support/served.h"

#define LLAMA FIXTURE("models/llama.gguf")
#define SLOW_NS 1e12 /* for a token: any disk is faster */
#define PAGE TK_PAGE_TOKENS

static loaded_model model;
static tk_prefix_cache *memory;
static size_t file_bytes;
static char folder[PATH_MAX];
static tk_buffer logged;
static tk_error err;

static void log_line(void *context, const char *line)
{
    tk_buffer_printf(context, "%s\n", line);
}

static const tk_log test_log = {log_line, &logged};

static void assert_logged(const char *words)
{
    if (!strstr(tk_buffer_text(&logged), words)) fail_msg("\"%s\" lacks \"%s\"", tk_buffer_text(&logged), words);
    tk_buffer_free(&logged);
}

/* Each test is capped, has its own TROIKA_HOME, and leaves no page taken and no line of the log unread. */
static int set_up(void **state)
{
    static int n_tests;
    char home[32];
    snprintf(home, sizeof home, "home%d", n_tests++);
    setenv("TROIKA_HOME", scratch_path(home), 1);
    snprintf(folder, sizeof folder, "%s/prefixes", scratch_path(home));
    model = load_model(LLAMA, (tk_engine_options){.threads = 1});
    file_bytes = 352 + tk_kv_pool_usage(model.engine->kv).page_bytes;
    assert_ok(tk_prefix_cache_create(model.engine->kv, 0, &memory, &err));
    return cap_resources(state);
}

static int tear_down(void **state)
{
    uncap_resources(state);
    tk_prefix_cache_destroy(memory);
    assert_int_equal(tk_kv_pool_usage(model.engine->kv).used_pages, 0);
    unload_model(&model);
    assert_string_equal(tk_buffer_text(&logged), "");
    return 0;
}

static const char *in_folder(const char *name)
{
    static char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static glob_t page_files(void)
{
    glob_t found = {0};
    glob(in_folder("*.kv*"), 0, NULL, &found);
    return found;
}

static size_t count_files(void)
{
    glob_t found = page_files();
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void put_file(const char *path, const void *data, size_t size_bytes)
{
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size_bytes, file), size_bytes);
    fclose(file);
}

static void age_files(time_t seconds)
{
    glob_t found = page_files();
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat info;
        assert_int_equal(stat(found.gl_pathv[i], &info), 0);
        info.st_mtim.tv_sec -= seconds;
        assert_int_equal(utimensat(AT_FDCWD, found.gl_pathv[i], (struct timespec[]){info.st_atim, info.st_mtim}, 0), 0);
    }
    globfree(&found);
}

static tk_prefix_disk *open_as(tk_disk_options options, uint64_t fingerprint)
{
    const tk_prefix_disk_setup setup = {options, fingerprint,    model.engine->kv, model.engine->model->kv,
                                        memory,  .log = test_log};
    tk_prefix_disk *disk;
    assert_ok(tk_prefix_disk_create(&setup, &disk, &err));
    return disk;
}

static tk_prefix_disk *open_disk(void)
{
    return open_as((tk_disk_options){0}, 1);
}

static const int32_t *document(int number)
{
    static int32_t tokens[16 * PAGE];
    for (int i = 0; i < 16 * PAGE; i++) tokens[i] = (number * 7 + i) % TINY_ORDINARY;
    return tokens;
}

static tk_sequence *new_sequence(void)
{
    tk_sequence *sequence;
    assert_ok(tk_sequence_create(model.engine, &sequence, &err));
    return sequence;
}

static void run_to(tk_sequence *sequence, const int32_t *tokens, int n_tokens, float logits[TINY_VOCAB])
{
    const tk_input input = {sequence, tokens + sequence->length, n_tokens - sequence->length, 1};
    assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, &err));
}

static tk_sequence *computed(int number, int n_tokens)
{
    float logits[TINY_VOCAB];
    tk_sequence *sequence = new_sequence();
    run_to(sequence, document(number), n_tokens, logits);
    return sequence;
}

static void keep(tk_prefix_disk *disk, int number, int n_tokens)
{
    tk_sequence *sequence = computed(number, n_tokens + 5);
    tk_prefix_disk_keep(disk, sequence, n_tokens, SLOW_NS);
    tk_sequence_destroy(sequence);
    tk_prefix_disk_flush(disk);
}

/* How many tokens load. What follows them must have the bits that it has cold. */
static int load_at(tk_prefix_disk *disk, int number, int n_tokens, double compute_ns)
{
    tk_sequence *warm = new_sequence(), *cold = new_sequence();
    assert_false(tk_prefix_disk_extend(disk, warm, document(number), n_tokens, compute_ns, INT64_MAX));
    const int n_loaded = warm->length;
    float found[TINY_VOCAB], wanted[TINY_VOCAB];
    run_to(warm, document(number), n_tokens + 1, found);
    run_to(cold, document(number), n_tokens + 1, wanted);
    assert_memory_equal(found, wanted, sizeof found);
    tk_sequence_destroy(warm);
    tk_sequence_destroy(cold);
    return n_loaded;
}

static int load(tk_prefix_disk *disk, int number, int n_tokens)
{
    return load_at(disk, number, n_tokens, SLOW_NS);
}

static served restart(tk_disk_options disk)
{
    return serve(load_model(LLAMA, (tk_engine_options){.threads = 1}),
                 (tk_scheduler_options){.disk = disk, .log = test_log});
}

static int ask_right(const served *server, int n_tokens)
{
    const answer found = ask(server, document(0), n_tokens, 6), wanted = answer_alone(&model, document(0), n_tokens, 6);
    assert_same_bits(&found, &wanted);
    return found.cached_tokens;
}

static void a_reused_prefix_survives_a_restart_and_no_other_is_written(void **state)
{
    (void)state;
    served server = restart((tk_disk_options){0});
    ask_right(&server, 3 * PAGE + 1);
    stop_serving(&server);
    assert_int_equal(count_files(), 0);

    server = restart((tk_disk_options){0});
    assert_int_equal(ask_right(&server, 3 * PAGE + 1), 0);
    assert_int_equal(ask_right(&server, 3 * PAGE + 1), 3 * PAGE);
    stop_serving(&server);
    glob_t files = page_files();
    assert_int_equal(files.gl_pathc, 3);
    struct stat info;
    assert_true(stat(files.gl_pathv[0], &info) == 0 && (info.st_mode & 0777) == 0600);
    assert_true(stat(folder, &info) == 0 && (info.st_mode & 0777) == 0700);
    globfree(&files);

    server = restart((tk_disk_options){0}); /* three reads are too few to judge the disk slow */
    assert_int_equal(ask_right(&server, 3 * PAGE + 9), 3 * PAGE);
    const tk_scheduler_metrics metrics = tk_scheduler_measure(server.scheduler);
    assert_int_equal(metrics.disk_loaded_tokens, 3 * PAGE);
    assert_int_equal(metrics.disk_bytes, 3 * file_bytes);
    stop_serving(&server);

    server = restart((tk_disk_options){.off = true});
    assert_int_equal(ask_right(&server, 5 * PAGE), 0);
    ask_right(&server, 5 * PAGE);
    stop_serving(&server);
    assert_int_equal(count_files(), 3);
}

static void a_folder_that_cannot_be_made_leaves_the_cache_in_memory(void **state)
{
    (void)state;
    scratch_write("plain", "", 0);
    served server = restart((tk_disk_options){.folder = scratch_path("plain/prefixes")});
    assert_logged("in memory only");
    ask_right(&server, 200);
    assert_int_equal(ask_right(&server, 200), 199);
    stop_serving(&server);
}

static void a_simulation_stores_nothing(void **state)
{
    (void)state;
    served server = serve(load_model(LLAMA, (tk_engine_options){.simulate = "rk3588", .devices = "cpu"}),
                          (tk_scheduler_options){0});
    ask(&server, document(0), 200, 1);
    assert_int_equal(ask(&server, document(0), 200, 1).cached_tokens, 199);
    stop_serving(&server);
    assert_int_equal(count_files(), 0);
}

static void loading_is_token_exact_and_a_growing_prefix_writes_only_its_new_pages(void **state)
{
    (void)state;
    tk_prefix_disk *disk = open_disk();
    keep(disk, 0, PAGE - 1);
    assert_int_equal(count_files(), 0);
    keep(disk, 0, 150);
    keep(disk, 0, 140);
    keep(disk, 0, 153); /* too little more to be worth a file */
    assert_int_equal(tk_prefix_disk_measure(disk).written_bytes, 3 * file_bytes);
    tk_prefix_disk_destroy(disk);

    disk = open_disk();
    assert_int_equal(load(disk, 0, 300), 150);
    assert_int_equal(load(disk, 0, 100), 100);
    assert_int_equal(load(disk, 1, 100), 0);
    keep(disk, 0, 4 * PAGE);
    assert_int_equal(tk_prefix_disk_measure(disk).written_bytes, 2 * file_bytes);
    assert_int_equal(count_files(), 4); /* the partial page has given way to the whole one */

    tk_sequence *sequence = new_sequence(); /* past its deadline, each call loads one page */
    for (int i = 1; i <= 4; i++) {
        assert_int_equal(tk_prefix_disk_extend(disk, sequence, document(0), 300, SLOW_NS, 0), i < 4);
        assert_int_equal(sequence->length, i * PAGE);
    }
    keep(disk, 1, 2 * PAGE);
    tk_sequence_truncate(sequence, 0); /* it forgets the id of what it held */
    tk_prefix_disk_extend(disk, sequence, document(1), 300, SLOW_NS, INT64_MAX);
    assert_int_equal(sequence->length, 2 * PAGE);
    tk_sequence_destroy(sequence);
    tk_prefix_disk_destroy(disk);
}

static void a_file_holds_nothing_of_the_tokens_after_the_prefix(void **state)
{
    (void)state;
    tk_prefix_disk *disk = open_disk();
    keep(disk, 0, PAGE + 10);
    tk_sequence *loaded = new_sequence();
    tk_prefix_disk_extend(disk, loaded, document(0), 200, SLOW_NS, INT64_MAX);
    const tk_kv_shape shape = model.engine->model->kv;
    const size_t n_halves = shape.page_bytes / 2;
    size_t n_set = 0;
    for (size_t i = 0; i < n_halves; i++) n_set += ((uint16_t *)loaded->kv.pages[1])[i] != 0;
    assert_int_equal(n_set, 10 * 2 * shape.n_layers * shape.layers->n_kv_heads * shape.layers->head_dim);
    tk_sequence_destroy(loaded);
    tk_prefix_disk_destroy(disk);
}

static void a_disk_slower_than_computing_is_neither_read_nor_written(void **state)
{
    (void)state;
    tk_prefix_disk *disk = open_disk();
    tk_sequence *sequence = computed(0, 10 * PAGE);
    tk_prefix_disk_keep(disk, sequence, 9 * PAGE, 1e-3);
    tk_prefix_disk_destroy(disk);

    disk = open_disk();
    assert_int_equal(load_at(disk, 0, 9 * PAGE, 0), 3 * PAGE); /* by the stored rate, once reading is measured */
    assert_int_equal(load_at(disk, 0, 9 * PAGE, 1e-3), 0);
    assert_int_equal(load_at(disk, 0, 9 * PAGE, SLOW_NS), 9 * PAGE);
    tk_prefix_disk_keep(disk, sequence, 10 * PAGE, 1e-3);
    tk_prefix_disk_destroy(disk);
    assert_int_equal(count_files(), 9);
    tk_sequence_destroy(sequence);
}

static void the_budget_evicts_the_least_recently_used_from_its_end(void **state)
{
    (void)state;
    const tk_disk_options options = {.budget_bytes = 6 * file_bytes};
    tk_prefix_disk *disk = open_as(options, 1);
    put_file(in_folder("notes.txt"), "mine", 4);
    keep(disk, 0, 3 * PAGE);
    keep(disk, 1, 3 * PAGE);
    tk_prefix_disk_destroy(disk);
    age_files(3600);

    disk = open_as(options, 1);
    keep(disk, 0, 3 * PAGE);
    keep(disk, 2, 2 * PAGE);
    assert_int_equal(load(disk, 0, 300), 3 * PAGE);
    assert_int_equal(load(disk, 1, 300), PAGE);
    assert_int_equal(load(disk, 2, 300), 2 * PAGE);
    tk_prefix_disk_destroy(disk);
    age_files(-86400); /* the clock has gone back */

    disk = open_as(options, 2); /* another model shares the budget, and its prefix is too long for it */
    assert_int_equal(load(disk, 0, 300), 0);
    keep(disk, 0, 8 * PAGE);
    assert_logged("disk budget");
    assert_int_equal(load(disk, 0, 8 * PAGE), 6 * PAGE);
    tk_prefix_disk_destroy(disk);

    disk = open_as((tk_disk_options){.budget_bytes = 2 * file_bytes}, 2);
    assert_int_equal(count_files(), 2);
    assert_int_equal(load(disk, 0, 8 * PAGE), 2 * PAGE);
    tk_prefix_disk_destroy(disk);
    assert_int_equal(access(in_folder("notes.txt"), F_OK), 0);
}

static void the_daily_cap_outlasts_a_restart_but_not_the_day(void **state)
{
    (void)state;
    const tk_disk_options options = {.daily_bytes = 3 * file_bytes + 1};
    for (int number = 0; number < 3; number++) {
        tk_prefix_disk *disk = open_as(options, 1);
        keep(disk, number, 2 * PAGE);
        tk_prefix_disk_destroy(disk);
        assert_int_equal(count_files(), number ? 3 : 2);
        if (number) assert_logged("cap");
    }
    static const char long_ago[] = "{\"format\": \"troika-written\", \"version\": 1, \"day\": 9, \"bytes\": 99999999}";
    put_file(in_folder("written.json"), long_ago, sizeof long_ago - 1);
    tk_prefix_disk *disk = open_as(options, 1);
    keep(disk, 2, 2 * PAGE);
    assert_int_equal(count_files(), 5);

    put_file(in_folder("written.json"), long_ago, 20);
    keep(disk, 3, PAGE);
    assert_logged("written.json is damaged");
    assert_int_equal(count_files(), 6);
    tk_prefix_disk_destroy(disk);
}

static void nothing_is_left_on_a_disk_that_is_full_or_under_the_floor(void **state)
{
    (void)state;
    tk_prefix_disk *disk = open_as((tk_disk_options){.floor_bytes = UINT64_MAX}, 1);
    keep(disk, 0, 2 * PAGE);
    assert_logged("to stay free");
    keep(disk, 1, 2 * PAGE); /* resting: not even a second line in the log */
    assert_int_equal(tk_prefix_disk_measure(disk).faults, 1);
    tk_prefix_disk_destroy(disk);

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    disk = open_disk();
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_bytes / 2, usual.rlim_max}); /* a write fails half-way */
    keep(disk, 0, 2 * PAGE);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_logged("cannot write");
    assert_int_equal(count_files(), 0);
    assert_int_equal(load(disk, 0, 200), 0);
    tk_prefix_disk_destroy(disk);
}

static void a_damaged_file_is_reported_ignored_and_written_again(void **state)
{
    (void)state;
    const size_t places[] = {0, 9, 24, 33, 64, 80, 100, 340, 345, 400, file_bytes - 1, file_bytes};
    for (size_t i = 0; i < TK_COUNT(places); i++) {
        tk_prefix_disk *disk = open_disk();
        keep(disk, 0, PAGE);
        assert_int_equal(load(disk, 0, 100), PAGE);
        tk_prefix_disk_destroy(disk);

        glob_t files = page_files();
        tk_buffer bytes = {0};
        assert_ok(tk_file_read(files.gl_pathv[0], file_bytes, &bytes, &err));
        bytes.data[places[i]] ^= 1;
        put_file(files.gl_pathv[0], bytes.data, places[i] < file_bytes ? file_bytes : file_bytes / 2);
        put_file(in_folder("half.kv.abcdef.writing"), bytes.data, 500); /* as a killed writer leaves it */
        tk_buffer_free(&bytes);

        disk = open_disk();
        assert_int_equal(load(disk, 0, 100), 0);
        assert_logged(files.gl_pathv[0]);
        assert_int_equal(count_files(), 0);
        tk_prefix_disk_destroy(disk);
        globfree(&files);
    }
}

static void two_servers_share_a_folder_that_may_be_deleted_under_them(void **state)
{
    (void)state;
    const tk_disk_options options = {.budget_bytes = 5 * file_bytes};
    tk_prefix_disk *first = open_as(options, 1), *second = open_as(options, 1);
    tk_sequence *sequence = computed(0, 3 * PAGE);
    tk_prefix_disk_keep(first, sequence, 3 * PAGE, SLOW_NS);
    tk_prefix_disk_keep(second, sequence, 3 * PAGE, SLOW_NS);
    tk_sequence_destroy(sequence);
    tk_prefix_disk_flush(first);
    tk_prefix_disk_flush(second);
    assert_int_equal(tk_prefix_disk_measure(first).written_bytes + tk_prefix_disk_measure(second).written_bytes,
                     3 * file_bytes);
    keep(second, 1, 4 * PAGE);
    assert_int_equal(count_files(), 5);
    assert_int_equal(load(first, 0, 300), PAGE); /* the rest went without its knowing */

    glob_t files = page_files();
    for (size_t i = 0; i < files.gl_pathc; i++) unlink(files.gl_pathv[i]);
    globfree(&files);
    assert_true(unlink(in_folder("written.json")) == 0 && rmdir(folder) == 0);
    assert_int_equal(load(second, 1, 300), 0);
    keep(second, 1, 4 * PAGE);
    assert_int_equal(load(second, 1, 300), 4 * PAGE);
    tk_prefix_disk_destroy(first);
    tk_prefix_disk_destroy(second);
}

static void inexact_pages_are_marked_and_give_way_to_exact_ones(void **state)
{
    (void)state;
    tk_prefix_disk *disk = open_disk();
    tk_sequence *sequence = computed(0, 3 * PAGE);
    sequence->exact_length = 70;
    tk_prefix_disk_keep(disk, sequence, 3 * PAGE, SLOW_NS);
    tk_prefix_disk_flush(disk);
    tk_sequence_truncate(sequence, 0);
    tk_prefix_disk_extend(disk, sequence, document(0), 300, SLOW_NS, INT64_MAX);
    assert_int_equal(sequence->length, 3 * PAGE);
    assert_int_equal(sequence->exact_length, 70);
    tk_prefix_disk_destroy(disk);

    disk = open_disk();
    sequence->exact_only = true;
    tk_sequence_truncate(sequence, 0);
    tk_prefix_disk_extend(disk, sequence, document(0), 300, SLOW_NS, INT64_MAX);
    assert_int_equal(sequence->length, 70);
    keep(disk, 0, 3 * PAGE);
    tk_prefix_disk_extend(disk, sequence, document(0), 300, SLOW_NS, INT64_MAX);
    assert_int_equal(sequence->exact_length, 3 * PAGE);
    assert_int_equal(load(disk, 0, 300), 3 * PAGE);
    tk_sequence_destroy(sequence);
    tk_prefix_disk_destroy(disk);
}

static void nothing_is_stored_once_an_embedding_that_stays_in_the_file_may_have_changed(void **state)
{
    (void)state;
    copy_model(FIXTURE("models/mistral.gguf"), "live");
    served server = serve(load_model(scratch_path("live/mistral.gguf"), (tk_engine_options){.threads = 1}),
                          (tk_scheduler_options){.log = test_log});
    const uint64_t stamp = tk_prefix_source_stamp(server.model.engine);
    assert_true(stamp != 0);
    while (tk_prefix_source_stamp(server.model.engine) == stamp) /* the file system's clock is coarse */
        flip_bit(tk_model_file_find(server.model.model_file, "token_embd.weight"));
    for (int i = 0; i < 2; i++) ask(&server, document(0), 2 * PAGE, 1);
    stop_serving(&server);
    assert_int_equal(count_files(), 0);
    assert_logged("has changed since it was loaded");
}

static void pages_of_version_1_are_removed_and_those_of_other_models_stay(void **state)
{
    (void)state;
    tk_prefix_disk *disk = open_as((tk_disk_options){0}, 2);
    keep(disk, 0, 2 * PAGE);
    tk_prefix_disk_destroy(disk);
    copy_model(FIXTURE("stored/prefixes/1-recurrent/*"), folder + strlen(scratch_path("")));
    assert_int_equal(count_files(), 2 + 7);
    disk = open_as((tk_disk_options){0}, 3);
    assert_int_equal(count_files(), 2);
    assert_int_equal(tk_prefix_disk_measure(disk).held_bytes, 2 * file_bytes);
    tk_prefix_disk_destroy(disk);
}

static void a_full_folder_is_not_listed_for_each_batch(void **state)
{
    (void)state;
    enum { FILES = 8, BATCHES = 3 * FILES };
    tk_prefix_disk *disk = open_as((tk_disk_options){.budget_bytes = FILES * file_bytes}, 1);
    for (int number = 0; number < BATCHES; number++) keep(disk, number, PAGE);
    const tk_prefix_disk_usage usage = tk_prefix_disk_measure(disk);
    assert_in_range(usage.listings, 1, 2 + BATCHES / FILES);
    assert_int_equal(usage.held_bytes, FILES * file_bytes);
    assert_int_equal(count_files(), FILES);
    for (int number = BATCHES - FILES - 1; number < BATCHES; number++)
        assert_int_equal(load(disk, number, PAGE), number < BATCHES - FILES ? 0 : PAGE);
    keep(disk, 0, PAGE); /* the index has forgotten what was evicted */
    assert_int_equal(load(disk, 0, PAGE), PAGE);
    tk_prefix_disk_destroy(disk);
}

static void a_file_that_another_server_has_used_since_the_listing_stays(void **state)
{
    (void)state;
    const tk_disk_options options = {.budget_bytes = 3 * file_bytes};
    tk_prefix_disk *first = open_as(options, 1);
    for (int number = 0; number < 2; number++) keep(first, number, PAGE);
    tk_prefix_disk_destroy(first);
    age_files(3600);

    first = open_as(options, 1);
    tk_prefix_disk *second = open_as(options, 1);
    keep(first, 2, PAGE);
    keep(second, 0, PAGE);
    const uint64_t listings = tk_prefix_disk_measure(first).listings;
    keep(first, 3, PAGE);
    assert_int_equal(tk_prefix_disk_measure(first).listings, listings);
    for (int number = 0; number < 4; number++) assert_int_equal(load(first, number, PAGE), number == 1 ? 0 : PAGE);
    keep(second, 4, PAGE);
    assert_int_equal(count_files(), 3);
    assert_int_equal(load(second, 3, PAGE), PAGE);
    tk_prefix_disk_destroy(first);
    tk_prefix_disk_destroy(second);
}

static void the_folder_holds_only_so_many_files(void **state)
{
    (void)state;
    tk_prefix_disk_destroy(open_disk());
    char name[64], first[64];
    const int fd = open(folder, O_RDONLY);
    for (int i = 0; i < TK_DISK_MAX_FILES; i++) { /* another model's; links are the quickest to make */
        snprintf(name, sizeof name, "%016x-%032x.kv", 2, i);
        if (i % 1024 == 0) put_file(in_folder(strcpy(first, name)), "", 0);
        if (i % 1024) assert_int_equal(linkat(fd, first, fd, name, 0), 0);
    }
    close(fd);
    tk_prefix_disk *disk = open_disk();
    keep(disk, 0, PAGE);
    assert_int_equal(load(disk, 0, 100), PAGE);
    assert_int_equal(count_files(), TK_DISK_MAX_FILES);
    tk_prefix_disk_destroy(disk);
}

static void only_so_many_pages_wait_to_be_written(void **state)
{
    (void)state;
    static const int32_t tokens[(TK_DISK_MAX_WAITING + 1) * PAGE];
    tk_prefix_disk *disk = open_as((tk_disk_options){.floor_bytes = UINT64_MAX}, 1);
    tk_sequence *sequence = new_sequence();
    assert_ok(tk_sequence_reserve(sequence, TK_COUNT(tokens), &err));
    tk_sequence_commit(sequence, tokens, TK_COUNT(tokens), true);
    tk_prefix_disk_keep(disk, sequence, sequence->length, SLOW_NS);
    tk_sequence_destroy(sequence);
    assert_int_equal(tk_kv_pool_usage(model.engine->kv).used_pages, TK_DISK_MAX_WAITING);
    tk_prefix_disk_destroy(disk);
    assert_logged("to stay free");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_reused_prefix_survives_a_restart_and_no_other_is_written),
        TEST(a_folder_that_cannot_be_made_leaves_the_cache_in_memory),
        TEST(a_simulation_stores_nothing),
        TEST(loading_is_token_exact_and_a_growing_prefix_writes_only_its_new_pages),
        TEST(a_file_holds_nothing_of_the_tokens_after_the_prefix),
        TEST(a_disk_slower_than_computing_is_neither_read_nor_written),
        TEST(the_budget_evicts_the_least_recently_used_from_its_end),
        TEST(the_daily_cap_outlasts_a_restart_but_not_the_day),
        TEST(nothing_is_left_on_a_disk_that_is_full_or_under_the_floor),
        TEST(a_damaged_file_is_reported_ignored_and_written_again),
        TEST(two_servers_share_a_folder_that_may_be_deleted_under_them),
        TEST(inexact_pages_are_marked_and_give_way_to_exact_ones),
        TEST(nothing_is_stored_once_an_embedding_that_stays_in_the_file_may_have_changed),
        TEST(pages_of_version_1_are_removed_and_those_of_other_models_stay),
        TEST(a_full_folder_is_not_listed_for_each_batch),
        TEST(a_file_that_another_server_has_used_since_the_listing_stays),
        TEST(the_folder_holds_only_so_many_files),
        TEST(only_so_many_pages_wait_to_be_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
