/* The bits of a KV page cannot change unless the prefix cache's fingerprint does. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include <xxhash.h>

#include "base/util.h"
#include "engine/internal.h"
#include "engine/prefix_fingerprint.h"
#include "engine/sequence.h"
#include "support/random_model.h"
#include "support/test.h"

enum { PAGES = 2, TOKENS = PAGES * TK_PAGE_TOKENS }; /* whole pages, so that every byte is written */

/* C libraries round these differently. Through double they agree, so the digests hold on any system. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
float expf(float x)
{
    return (float)exp((double)x);
}

float log1pf(float x)
{
    return (float)log1p((double)x);
}

void sincosf(float x, float *sine, float *cosine)
{
    *sine = (float)sin((double)x);
    *cosine = (float)cos((double)x);
}

float sinf(float x)
{
    return (float)sin((double)x);
}

float cosf(float x)
{
    return (float)cos((double)x);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static uint64_t mix_pages(uint64_t digest, const char *path, const char *quant)
{
    tk_error err;
    loaded_model model = load_model(path, (tk_engine_options){.threads = 1, .quant = quant});
    int32_t *tokens = random_tokens(TOKENS, tk_engine_model(model.engine)->n_vocab, 1);
    tk_input input = {.tokens = tokens, .n_tokens = TOKENS};
    assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
    assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1}, &err));
    const size_t page_bytes = tk_kv_pool_usage(model.engine->kv).page_bytes;
    for (int i = 0; i < PAGES; i++) digest = XXH3_64bits_withSeed(input.sequence->kv.pages[i], page_bytes, digest);
    const tk_recurrent_state *state = input.sequence->state.of;
    for (int i = 0; state && i < state->layout.n_pages; i++)
        digest = XXH3_64bits_withSeed(state->pages[i], tk_recurrent_used_bytes(&state->layout, i), digest);
    tk_sequence_destroy(input.sequence);
    free(tokens);
    unload_model(&model);
    return digest;
}

static uint64_t attention_digest(void)
{
    const char *const models[][2] = {
        {random_model_path()},               /* every weight type */
        {FIXTURE("models/gemma3.gguf")},     /* GeGLU and sliding windows */
        {FIXTURE("models/phi3-awq32")},      /* AWQ */
        {FIXTURE("models/qwen2-yarn.gguf")}, /* biases and scaled RoPE */
        {FIXTURE("models/qwen3"), "q8_0"},   /* quantising while loading */
        {FIXTURE("models/llama"), "q4_0"},
    };
    uint64_t digest = 0;
    for (size_t i = 0; i < TK_COUNT(models); i++) digest = mix_pages(digest, models[i][0], models[i][1]);
    return digest;
}

static uint64_t recurrent_digest(void)
{
    return mix_pages(0, FIXTURE("models/qwen35moe"), "q8_0");
}

static bool can_run(const char *kernels)
{
    for (int i = 0; tk_kernels_available(i); i++)
        if (!strcmp(tk_kernels_available(i)->name, kernels)) return true;
    return false;
}

static void check_versions(const tk_arithmetic_version *version, uint64_t (*compute_digest)(void))
{
    int n_checked = 0, n_stale = 0;
    for (; version->kernels; version++) {
        if (!can_run(version->kernels)) {
            print_message("not checked: this CPU cannot run %s\n", version->kernels);
            continue;
        }
        n_checked++;
        setenv("TROIKA_KERNELS", version->kernels, 1);
        const uint64_t digest = compute_digest();
        if (digest == version->digest) continue;
        print_error("{\"%s\", 0x%016" PRIx64 "},\n", version->kernels, digest);
        n_stale++;
    }
    assert_true(n_checked > 0);
    if (n_stale) fail_msg("KV pages have other bits now. If that is meant, put these rows in prefix_fingerprint.c");
}

static void the_versions_are_those_of_the_code(void **state)
{
    (void)state;
    check_versions(tk_arithmetic_versions, attention_digest);
    check_versions(tk_recurrent_arithmetic_versions, recurrent_digest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_versions_are_those_of_the_code)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
