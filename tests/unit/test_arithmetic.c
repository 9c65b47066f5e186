/* The bits of a KV page cannot change unless the prefix cache's fingerprint does, nor the fingerprint by accident. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include <xxhash.h>

#include "base/util.h"
#include "engine/cache/prefix_fingerprint.h"
#include "engine/internal.h"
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

/* Layer after layer, whichever pages they lie in. */
static uint64_t mix_row(uint64_t digest, const tk_sequence *sequence, int row)
{
    const tk_kv_shape *shape = tk_sequence_shape(sequence);
    tk_buffer bytes = {0};
    for (const tk_layer *layer = shape->layers; layer < shape->layers + shape->n_layers; layer++)
        if (layer->state != TK_STATE_RECURRENT)
            tk_buffer_append(&bytes, tk_kv_head(shape, sequence->kv.pages, row, layer, 0),
                             layer->n_kv_heads * layer->head_bytes);
    digest = XXH3_64bits_withSeed(bytes.data, bytes.size, digest);
    tk_buffer_free(&bytes);
    return digest;
}

static uint64_t mix_pages(uint64_t digest, const char *path, const char *quant, const char *cache_type)
{
    tk_error err;
    loaded_model model = load_model(path, (tk_engine_options){.threads = 1, .quant = quant, .cache_type = cache_type});
    int32_t *tokens = random_tokens(TOKENS, tk_engine_model(model.engine)->n_vocab, 1);
    tk_input input = {.tokens = tokens, .n_tokens = TOKENS};
    assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
    assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1}, &err));
    for (int row = 0; row < PAGES; row++) digest = mix_row(digest, input.sequence, row);
    const tk_recurrent_state *state = input.sequence->state.of;
    for (int i = 0; state && i < state->layout.n_pages; i++)
        digest = XXH3_64bits_withSeed(state->pages[i], tk_recurrent_used_bytes(&state->layout, i), digest);
    tk_sequence_destroy(input.sequence);
    free(tokens);
    unload_model(&model);
    return digest;
}

/* Other models here would cost users their stored pages. */
static uint64_t usual_digest(void)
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
    for (size_t i = 0; i < TK_COUNT(models); i++) digest = mix_pages(digest, models[i][0], models[i][1], NULL);
    return digest;
}

static void compute_digests(uint64_t digests[TK_ARITHMETIC_COUNT])
{
    digests[TK_ARITHMETIC_USUAL] = usual_digest();
    digests[TK_ARITHMETIC_Q8_0_CACHE] = mix_pages(0, FIXTURE("models/qwen3.gguf"), NULL, "q8_0");
    digests[TK_ARITHMETIC_RECURRENT] = mix_pages(0, FIXTURE("models/qwen35moe"), "q8_0", NULL);
}

static void each_table_has_the_version_of_its_code(void **state)
{
    (void)state;
    int n_stale = 0;
    const tk_kernels *table;
    for (int i = 0; (table = tk_kernels_available(i)); i++) {
        const tk_arithmetic_version *version = tk_arithmetic_versions;
        while (version->kernels && strcmp(version->kernels, table->name) != 0) version++;
        uint64_t digests[TK_ARITHMETIC_COUNT];
        setenv("TROIKA_KERNELS", table->name, 1);
        compute_digests(digests);
        if (!memcmp(digests, version->digests, sizeof digests)) continue;
        print_error("{\"%s\", {0x%016" PRIx64 ", 0x%016" PRIx64 ", 0x%016" PRIx64 "}},\n", table->name, digests[0],
                    digests[1], digests[2]);
        n_stale++;
    }
    if (n_stale) fail_msg("KV pages have other bits now. If that is meant, put these rows in prefix_fingerprint.c");
}

/* Renumbering an enum of model.h is enough to fail this. */
static void stored_pages_are_still_found(void **state)
{
    (void)state;
    static const struct {
        const char *path, *quant;
        uint64_t fingerprint;
    } pinned[] = {
        {FIXTURE("models/llama.gguf"), "q4_0", 0x66ac33425d333de4},
        {FIXTURE("models/gemma3.gguf"), "q8_0", 0x68d8125b0eb7823b},
        {FIXTURE("models/qwen35moe.gguf"), NULL, 0xa69816148c91a233},
    };
    setenv("TROIKA_KERNELS", tk_kernels_ref.name, 1);
    int n_changed = 0;
    for (size_t i = 0; i < TK_COUNT(pinned); i++) {
        tk_error err;
        loaded_model model = load_model(pinned[i].path, (tk_engine_options){.threads = 1, .quant = pinned[i].quant});
        uint64_t fingerprint;
        assert_ok(tk_prefix_fingerprint(model.engine, &fingerprint, &err));
        unload_model(&model);
        if (fingerprint == pinned[i].fingerprint) continue;
        print_error("%s: 0x%016" PRIx64 "\n", pinned[i].path, fingerprint);
        n_changed++;
    }
    if (n_changed) fail_msg("users would lose their stored pages. Pin these values only if the pages' bits changed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_table_has_the_version_of_its_code),
        cmocka_unit_test(stored_pages_are_still_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
