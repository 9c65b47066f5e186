/* What changes the fingerprint that stored pages carry, and what does not. */
#include "support/test.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cache/prefix_fingerprint.h"
#include "engine/internal.h"
#include "support/model_copy.h"
#include "support/random_model.h"

#define LLAMA FIXTURE("models/llama.gguf")

static uint64_t fingerprint_of(const char *path, tk_engine_options options)
{
    loaded_model loaded = load_model(path, options);
    tk_error err;
    uint64_t fingerprint;
    assert_ok(tk_prefix_fingerprint(loaded.engine, &fingerprint, &err));
    unload_model(&loaded);
    return fingerprint;
}

static void the_fingerprint_changes_with_whatever_changes_the_bits(void **state)
{
    (void)state;
    const char *phi = FIXTURE("models/phi3.gguf"); /* LongRoPE changes past 96 tokens */
    const uint64_t usual = fingerprint_of(phi, (tk_engine_options){.threads = 1, .context = 200});
    assert_int_equal(usual, fingerprint_of(phi, (tk_engine_options){.threads = 2, .context = 400}));
    assert_int_not_equal(usual, fingerprint_of(phi, (tk_engine_options){.threads = 1, .context = 96}));
    assert_int_not_equal(usual, fingerprint_of(phi, (tk_engine_options){.threads = 1, .quant = "q8_0"}));
    if (tk_kernels_available(1) && !getenv("TROIKA_KERNELS")) {
        setenv("TROIKA_KERNELS", tk_kernels_ref.name, 1);
        assert_int_not_equal(usual, fingerprint_of(phi, (tk_engine_options){.threads = 1}));
        unsetenv("TROIKA_KERNELS");
    }

    copy_model(LLAMA, "norm");
    loaded_model copy = load_model(scratch_path("norm/llama.gguf"), (tk_engine_options){.threads = 1});
    flip_bit(tk_model_file_find(copy.model_file, "blk.0.ffn_norm.weight"));
    unload_model(&copy);
    assert_int_not_equal(fingerprint_of(scratch_path("norm/llama.gguf"), (tk_engine_options){.threads = 1}),
                         fingerprint_of(LLAMA, (tk_engine_options){.threads = 1}));
}

static void the_fingerprint_follows_every_matrix_and_not_the_file(void **state)
{
    (void)state;
    static const struct {
        const char *files, *original, *copy;
    } models[] = {
        {LLAMA, LLAMA, "a/llama.gguf"},
        {FIXTURE("models/mistral-split-*"), FIXTURE("models/mistral.gguf"), "b/mistral-split-00001-of-00003.gguf"},
        {FIXTURE("models/qwen3moe.gguf"), FIXTURE("models/qwen3moe.gguf"), "c/qwen3moe.gguf"},
        {FIXTURE("models/phi3/*"), FIXTURE("models/phi3"), "d"},
        {FIXTURE("models/qwen2-awq128/*"), FIXTURE("models/qwen2-awq128"), "e"},
    };
    const tk_engine_options options = {.threads = 1, .devices = "cpu"};
    int n_left_in_file = 0;
    for (size_t i = 0; i < TK_COUNT(models); i++) {
        char path[PATH_MAX];
        copy_model(models[i].files, (char[]){models[i].copy[0], '\0'});
        snprintf(path, sizeof path, "%s", scratch_path(models[i].copy));
        const uint64_t original = fingerprint_of(models[i].original, options);
        assert_int_equal(fingerprint_of(path, (tk_engine_options){.threads = 2}), original);

        loaded_model copy = load_model(path, options);
        const tk_model *parts = copy.engine->model;
        for (const tk_matrix *matrix = parts->matrices; matrix < parts->matrices + parts->n_matrices; matrix++) {
            n_left_in_file += !copy.engine->binding.host->digests[matrix - parts->matrices];
            if (matrix > parts->matrices && matrix->tensor == matrix[-1].tensor) continue;
            const tk_tensor *tensors[] = {matrix->tensor, matrix->awq_zeros, matrix->awq_scales};
            for (size_t t = 0; t < TK_COUNT(tensors) && tensors[t]; t++) {
                flip_bit(tensors[t]);
                assert_int_not_equal(fingerprint_of(path, options), original);
                flip_bit(tensors[t]);
            }
        }
        unload_model(&copy);
    }
    assert_true(n_left_in_file > 0);
}

int main(void)
{
    setenv("TROIKA_HOME", scratch_path("home"), 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fingerprint_changes_with_whatever_changes_the_bits),
        cmocka_unit_test(the_fingerprint_follows_every_matrix_and_not_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
