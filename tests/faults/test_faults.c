/* Fails each allocation and each file operation in turn, once and then for good, through loading, generating and the
 * disk cache. A run must give a fitting error or the right tokens, and leave nothing behind.
 *
 * Of calls with the same nearest callers only the first is failed, unless TROIKA_ALL_FAULTS is set. */
#include "support/test.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <troika.h>
#include <xxhash.h>

#include "base/file.h"
#include "engine/cache/prefix_folder.h"
#include "engine/internal.h"
#include "faults.h"
#include "support/served.h"

enum { REPLY_TOKENS = 2, END_OF_TURN = TINY_ORDINARY + 2, MOST_STACKS = 1 << 14 };

typedef struct {
    tk_status status;
    tk_error err;
    uint64_t digest;  /* of every token, in and out */
    bool is_complete; /* the digest is, which it may be after an error too */
    size_t page_bytes, leaked_pages;
    uint64_t loaded_tokens;
} outcome;

typedef struct scenario {
    void (*run)(const struct scenario *s, outcome *out);
    const char *path, *chat_template, *mmproj;
    tk_engine_options engine;
} scenario;

static const tk_engine_options one_core = {.threads = 1, .devices = "cpu", .memory_bytes = 64 * TK_MIB};
static char folder[PATH_MAX / 2]; /* the disk cache's */

static void mix(outcome *out, const void *data, size_t size_bytes)
{
    out->digest = XXH3_64bits_withSeed(data, size_bytes, out->digest);
}

/* ---- Through libtroika */

static bool succeeds(outcome *out, troika_status status, const troika_error *error)
{
    if (status == TROIKA_OK) return true;
    out->status = status == TROIKA_NO_MEMORY ? TK_NO_MEMORY : status == TROIKA_IO ? TK_IO : TK_INVALID;
    snprintf(out->err.message, sizeof out->err.message, "%s", error->message);
    faults_cease();
    return false;
}

/* A model must stay usable, so a call that fails is made again. */
#define INSIST(call) (succeeds(out, (call), &error) || (call) == TROIKA_OK)

static bool converse(troika_model *model, outcome *out)
{
    static const troika_message messages[] = {{"system", "Be <|im_end|> brief."}, {"user", "Why is the sky blue?"}};
    troika_generate_options options = TROIKA_GENERATE_OPTIONS_INIT;
    options.max_tokens = REPLY_TOKENS;
    options.temperature = 0;
    options.stops = (const char *[]){"never", NULL};
    troika_reply reply = TROIKA_REPLY_INIT;
    troika_tokens text = {0}, chat = {0};
    troika_error error;
    const bool answered = INSIST(troika_tokenize(model, "héllo 12", 9, TROIKA_TOKENIZE_BOS, &text, &error)) &&
                          INSIST(troika_tokenize_chat(model, messages, 2, &chat, &error)) &&
                          INSIST(troika_generate(model, chat.ids, chat.count, &options, &reply, &error));
    if (answered) {
        mix(out, text.ids, text.count * sizeof *text.ids);
        mix(out, chat.ids, chat.count * sizeof *chat.ids);
        mix(out, reply.tokens, (size_t)reply.n_tokens * sizeof *reply.tokens);
        mix(out, reply.text, reply.text_bytes);
    }
    troika_tokens_free(&text);
    troika_tokens_free(&chat);
    return answered;
}

static tk_buffer picture;

static bool look(troika_model *model, outcome *out)
{
    const troika_message message = {"user", "WHAT"};
    const troika_image image = {picture.data, picture.size, 0};
    troika_generate_options options = TROIKA_GENERATE_OPTIONS_INIT;
    options.max_tokens = REPLY_TOKENS;
    options.temperature = 0;
    troika_reply reply = TROIKA_REPLY_INIT;
    troika_error error;
    if (!INSIST(troika_chat(model, &message, 1, &image, 1, &options, &reply, &error))) return false;
    mix(out, reply.tokens, (size_t)reply.n_tokens * sizeof *reply.tokens);
    return true;
}

static void use_library(const scenario *s, outcome *out)
{
    troika_load_options options = TROIKA_LOAD_OPTIONS_INIT;
    options.devices = "cpu";
    options.threads = s->engine.threads;
    options.quant = s->engine.quant;
    options.chat_template = s->chat_template;
    options.mmproj = s->mmproj;
    troika_model *model;
    troika_error error;
    if (!succeeds(out, troika_load(s->path, &options, &model, &error), &error)) return;
    out->is_complete = true;
    if (!(s->mmproj ? look : converse)(model, out)) out->digest = 0;
    troika_unload(model);
}

/* ---- Through the scheduler and its caches */

static tk_status ask_for(tk_scheduler *scheduler, int n_tokens, outcome *out)
{
    int32_t ids[2 * TK_PAGE_TOKENS + 1];
    for (int i = 0; i < n_tokens; i++) ids[i] = i == TK_PAGE_TOKENS ? END_OF_TURN : i;
    tk_job_request request = request_for(&(tk_tokens){.ids = ids, .count = (size_t)n_tokens}, REPLY_TOKENS);
    request.generation.sampling.temperature = 0;
    request.top_logprobs = 2;
    tk_job *job;
    TK_TRY(tk_scheduler_submit(scheduler, &request, &job, &out->err));
    tk_job_event event;
    do {
        tk_job_wait(job, 60000, &event);
        if (event.kind == TK_JOB_TOKEN) mix(out, &event.chosen.token, sizeof event.chosen.token);
    } while (event.kind == TK_JOB_PROGRESS || event.kind == TK_JOB_TOKEN);
    tk_status status = TK_OK;
    if (event.kind == TK_JOB_ERROR) status = tk_fail(&out->err, event.status, "%s", event.message);
    if (event.kind == TK_JOB_TIMEOUT) status = tk_fail(&out->err, TK_BUSY, "the reply never ended");
    tk_job_release(job);
    return status;
}

/* A prompt that comes twice is written to the disk, at the latest as the scheduler ends. */
static tk_status serve_twice(const served *server, int n_tokens, uint64_t budget_bytes, outcome *out)
{
    const tk_scheduler_options options = {.disk = {.folder = folder, .budget_bytes = budget_bytes}};
    tk_scheduler *scheduler;
    TK_TRY(tk_scheduler_create(server->model.engine, server->tokenizer, &options, &scheduler, &out->err));
    tk_status status = ask_for(scheduler, n_tokens, out);
    if (status == TK_OK) status = ask_for(scheduler, n_tokens, out);
    out->loaded_tokens = tk_scheduler_measure(scheduler).disk_loaded_tokens;
    tk_scheduler_destroy(scheduler);
    out->leaked_pages = tk_kv_pool_usage(server->model.engine->kv).used_pages;
    return status;
}

/* The second scheduler reads what the first wrote, and has to evict for its longer prompt. */
static tk_status load_and_serve(const scenario *s, served *server, outcome *out)
{
    TK_TRY(tk_model_file_open(s->path, &server->model.model_file, &out->err));
    TK_TRY(tk_tokenizer_create(server->model.model_file, &server->tokenizer, &out->err));
    TK_TRY(tk_engine_create(server->model.model_file, &s->engine, &server->model.engine, &out->err));
    const tk_engine *engine = server->model.engine;
    out->page_bytes = tk_kv_pool_usage(engine->kv).page_bytes;
    TK_TRY(serve_twice(server, TK_PAGE_TOKENS + 3, 0, out));
    return serve_twice(server, TK_PAGE_TOKENS + 12, (3 + (size_t)engine->recurrent.n_pages) * out->page_bytes, out);
}

static void use_scheduler(const scenario *s, outcome *out)
{
    served server = {0};
    out->status = load_and_serve(s, &server, out);
    out->is_complete = out->status == TK_OK;
    tk_tokenizer_destroy(server.tokenizer);
    unload_model(&server.model);
}

/* ---- Judging a run */

static bool is_whole(const char *path, size_t page_bytes)
{
    const char *name = strrchr(path, '/') + 1;
    char digits[3][17] = {""};
    tk_prefix_folder files;
    tk_error err;
    const bool is_page = sscanf(name, "%16[0-9a-f]-%16[0-9a-f]%16[0-9a-f]", digits[0], digits[1], digits[2]) == 3;
    assert_ok(tk_prefix_folder_open(&files, folder, strtoull(digits[0], NULL, 16), page_bytes, &err));
    const tk_prefix_id id = {{strtoull(digits[1], NULL, 16), strtoull(digits[2], NULL, 16)}};
    uint8_t *page = malloc(page_bytes);
    const tk_stored found = is_page ? tk_prefix_folder_read(&files, id, &(tk_page_label){0}, page, &err)
                                    : tk_prefix_folder_read_spent(&files, 0, &(uint64_t){0}, &err);
    free(page);
    tk_prefix_folder_close(&files);
    return found == TK_STORED_OK && !strstr(name, ".writing");
}

/* Removes the folder. What could not be removed when its write failed has to go at the next start. */
static bool left_only_whole_files(const outcome *out, const fault_report *report)
{
    if (report->refused_removal) tk_store_clean(folder);
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t files = {0};
    glob(pattern, 0, NULL, &files);
    bool all_whole = true;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        all_whole &= is_whole(files.gl_pathv[i], out->page_bytes);
        unlink(files.gl_pathv[i]);
    }
    globfree(&files);
    rmdir(folder);
    return all_whole;
}

/* NULL if all is well. */
static const char *complaint(const outcome *out, const fault_report *report, fault_kind kind, uint64_t digest)
{
    if (!left_only_whole_files(out, report)) return "a half-written file stays";
    if (report->leaked_blocks) return "memory leaks";
    if (report->leaked_mapped_bytes) return "a mapping leaks";
    if (report->leaked_descriptors) return "a descriptor leaks";
    if (report->leaked_threads) return "a thread leaks";
    if (out->leaked_pages) return "a KV page leaks";
    if (out->is_complete && out->digest != digest) return "the tokens are wrong";
    if (out->status == TK_OK) return NULL;
    if (!report->failed_call) return "it fails without a fault";
    /* A stored file is unreadable in one way, whatever the cause. */
    const bool is_io = kind == FAULT_FILE || strstr(out->err.message, "/profiles/");
    const bool fits = (out->status == (is_io ? TK_IO : TK_NO_MEMORY)) &&
                      strstr(out->err.message, kind == FAULT_FILE ? strerror(EIO) : "memory");
    return fits ? NULL : "the error names another cause";
}

static outcome run(const scenario *s, fault_plan plan, fault_report *report)
{
    outcome out = {0};
    faults_begin(plan);
    s->run(s, &out);
    *report = faults_end();
    return out;
}

static bool is_new(uint64_t stack)
{
    static uint64_t seen[MOST_STACKS];
    static size_t n_seen;
    for (size_t i = 0; i < n_seen; i++)
        if (seen[i] == stack) return false;
    assert_true(n_seen < MOST_STACKS);
    seen[n_seen++] = stack;
    return true;
}

static void sweep(scenario s, fault_kind kind)
{
    fault_report listing, report;
    const outcome right = run(&s, (fault_plan){.kind = kind}, &listing);
    if (right.status != TK_OK) fail_msg("%s", right.err.message);
    assert_true(right.digest && (s.run != use_scheduler || right.loaded_tokens >= TK_PAGE_TOKENS));
    assert_null(complaint(&right, &listing, kind, right.digest));

    int n_runs = 0, n_faults = 0, n_survived = 0, n_wrong = 0;
    for (const fault_point *point = listing.points; point < listing.points + listing.n_points; point++) {
        if (!is_new(point->stack) && !getenv("TROIKA_ALL_FAULTS")) continue;
        for (int lasts = 0; lasts < 2 && (!lasts || report.has_later_call); lasts++, n_runs++) {
            const outcome out = run(&s, (fault_plan){kind, point, lasts}, &report);
            n_faults += report.failed_call != NULL;
            n_survived += report.failed_call && out.status == TK_OK;
            const char *wrong = complaint(&out, &report, kind, right.digest);
            if (!wrong) continue;
            print_error("when %s fails %s, %s: %s\n", report.failed_call, lasts ? "for good" : "once", wrong,
                        out.err.message);
            faults_print_stack();
            n_wrong++;
        }
    }
    print_message("%s, %zu %s: %d faults, %d survived\n", strrchr(s.path, '/') + 1, listing.n_points,
                  kind == FAULT_MEMORY ? "allocations" : "file operations", n_faults, n_survived);
    assert_int_equal(n_wrong, 0);
    /* A few calls depend on timing, and do not come in every run. */
    assert_true(listing.n_points > 0 && n_faults >= n_runs / 2);
}

static void a_gguf_file(void **state)
{
    (void)state;
    const scenario s = {use_library, FIXTURE("models/llama.gguf"), .engine.threads = 1};
    sweep(s, FAULT_FILE);
    sweep(s, FAULT_MEMORY);
}

static void an_image(void **state)
{
    (void)state;
    tk_error err;
    assert_ok(tk_file_read(FIXTURE("vision/tall.png"), TK_MIB, &picture, &err));
    const scenario s = {use_library, FIXTURE("vision/qwen3vl-F16.gguf"),
                        .mmproj = FIXTURE("vision/mmproj-qwen3vl-F16.gguf"), .engine.threads = 1};
    sweep(s, FAULT_FILE);
    sweep(s, FAULT_MEMORY);
    tk_buffer_free(&picture);
}

static void a_hugging_face_folder(void **state)
{
    (void)state;
    const scenario s = {use_library, FIXTURE("models/mistral"), .engine = {.threads = 1, .quant = "q8_0"}};
    sweep(s, FAULT_FILE);
    sweep(s, FAULT_MEMORY);
}

static void a_split_file_with_another_template_on_three_threads(void **state)
{
    (void)state;
    static const char source[] =
        "{% macro say(m) %}{{ m.role | upper }}: {{ m.content.split() | tojson }}{% endmacro %}"
        "{% set ns = namespace(n=0) %}{% for m in messages[1:] %}{% set ns.n = ns.n + 1 %}"
        "{{ say(m) ~ ns.n }}{% endfor %}";
    scenario s = {use_library, FIXTURE("models/mistral-split-00001-of-00003.gguf"), source, .engine.threads = 1};
    sweep(s, FAULT_FILE);
    s.engine.threads = 3;
    sweep(s, FAULT_MEMORY);
}

static void the_prefix_cache(void **state)
{
    (void)state;
    const scenario s = {use_scheduler, FIXTURE("models/llama.gguf"), .engine = one_core};
    sweep(s, FAULT_FILE);
    sweep(s, FAULT_MEMORY);
}

static void experts_and_recurrent_model_files(void **state)
{
    (void)state;
    sweep((scenario){use_library, FIXTURE("models/qwen35moe.gguf"), .engine.threads = 1}, FAULT_MEMORY);
    const scenario s = {use_scheduler, FIXTURE("models/qwen35.gguf"), .engine = one_core};
    sweep(s, FAULT_FILE);
    sweep(s, FAULT_MEMORY);
}

static void planning_for_three_devices(void **state)
{
    (void)state;
    const tk_engine_options chip = {
        .threads = 1, .memory_bytes = 64 * TK_MIB, .emulate = FIXTURE("profiles/quick.json"), .stretch = 0.1F};
    sweep((scenario){use_scheduler, FIXTURE("models/llama.gguf"), .engine = chip}, FAULT_MEMORY);
}

int main(void)
{
    setenv("HWLOC_PLUGINS_PATH", "", 1); /* as the program has it */
    setenv("TROIKA_HOME", scratch_path("home"), 1);
    snprintf(folder, sizeof folder, "%s", scratch_path("prefixes"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gguf_file),
        cmocka_unit_test(a_hugging_face_folder),
        cmocka_unit_test(a_split_file_with_another_template_on_three_threads),
        cmocka_unit_test(an_image),
        cmocka_unit_test(the_prefix_cache),
        cmocka_unit_test(experts_and_recurrent_model_files),
        cmocka_unit_test(planning_for_three_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
