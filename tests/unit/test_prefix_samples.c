/* What earlier versions left in the prefix cache's folder still loads. */
#include "support/test.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "engine/cache/prefix_disk.h"
#include "engine/cache/prefix_folder.h"
#include "engine/internal.h"
#include "support/served.h"

static tk_error err;

/* A copy, since the cache changes its folder. */
static const char *copy_sample(const char *sample)
{
    char name[4096];
    glob_t files;
    snprintf(name, sizeof name, FIXTURE("stored/prefixes/%s/*"), sample);
    assert_int_equal(glob(name, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        tk_buffer bytes = {0};
        assert_ok(tk_file_read(files.gl_pathv[i], TK_MIB, &bytes, &err));
        snprintf(name, sizeof name, "%s%s", sample, strrchr(files.gl_pathv[i], '/'));
        scratch_write(name, bytes.data, bytes.size);
        tk_buffer_free(&bytes);
    }
    globfree(&files);
    return scratch_path(sample);
}

static void load_sample(tk_sequence *sequence, const char *sample, const int32_t *tokens)
{
    const tk_engine *engine = sequence->engine;
    tk_prefix_disk_setup setup = {.options.folder = copy_sample(sample),
                                  .fingerprint = 1,
                                  .pool = engine->kv,
                                  .shape = engine->model->kv,
                                  .recurrent = engine->recurrent};
    tk_prefix_disk *disk;
    assert_ok(tk_prefix_cache_create(engine->kv, 0, &setup.memory, &err));
    assert_ok(tk_prefix_disk_create(&setup, &disk, &err));
    (engine->recurrent.n_pages ? tk_prefix_disk_resume : tk_prefix_disk_extend)(disk, sequence, tokens, TK_PAGE_TOKENS,
                                                                                0, INT64_MAX);
    tk_prefix_disk_destroy(disk);
    tk_prefix_cache_destroy(setup.memory);
}

/* Another CPU's kernels may have made the sample, so the logits are close and not equal. */
static void check_sample(const char *sample, const char *path, const char *cache_type)
{
    int32_t tokens[TK_PAGE_TOKENS + 1];
    for (int i = 0; i <= TK_PAGE_TOKENS; i++) tokens[i] = i;
    loaded_model model = load_model(path, (tk_engine_options){.threads = 1, .cache_type = cache_type});
    tk_input input = {.tokens = tokens + TK_PAGE_TOKENS, .n_tokens = 1, .n_outputs = 1};
    assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
    load_sample(input.sequence, sample, tokens);
    assert_int_equal(input.sequence->exact_length, TK_PAGE_TOKENS);

    float found[TINY_VOCAB], *cold = all_logits(model.engine, tokens, TK_PAGE_TOKENS + 1);
    assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = found}, &err));
    for (int i = 0; i < TINY_VOCAB; i++) assert_true(fabsf(found[i] - cold[TK_PAGE_TOKENS * TINY_VOCAB + i]) < 2e-2F);
    free(cold);
    tk_sequence_destroy(input.sequence);
    unload_model(&model);
}

static void pages_and_snapshots_of_version_1(void **state)
{
    (void)state;
    check_sample("1", FIXTURE("models/llama.gguf"), "f16");
    check_sample("1-q8_0", FIXTURE("models/llama.gguf"), "q8_0");
    check_sample("1-recurrent", FIXTURE("models/qwen35.gguf"), "q8_0");
}

static void a_page_of_version_2(void **state)
{
    (void)state;
    check_sample("2", FIXTURE("models/llama.gguf"), "q8_0");
}

static void a_days_record_of_version_1(void **state)
{
    (void)state;
    tk_prefix_folder folder;
    uint64_t spent_bytes;
    assert_ok(tk_prefix_folder_open(&folder, copy_sample("1-q8_0"), 1, 0, &err));
    assert_int_equal(tk_prefix_folder_read_spent(&folder, 20812, &spent_bytes, &err), TK_STORED_OK);
    assert_int_equal(spent_bytes, 7520);
    tk_prefix_folder_close(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_and_snapshots_of_version_1),
        cmocka_unit_test(a_page_of_version_2),
        cmocka_unit_test(a_days_record_of_version_1),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
