/* Every tiny model, as a folder and as a GGUF, against transformers' logits (see tests/generate/models.py). */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/util.h"
#include "engine/internal.h"
#include "support/test.h"

#define FLOAT_TOLERANCE 1e-3     /* the F16 KV cache and 16-bit integer products take up to 6e-4 of it */
#define HALF_TOLERANCE 2e-3      /* where attention is in half precision, which takes up to 1.7e-3 */
#define QUANTIZED_TOLERANCE 2e-2 /* activations are rounded to 8 bits */

typedef struct {
    const char *model, *golden;
    double tolerance;
    int context; /* 0 for the model's own */
} fixture;

/* The layout of a .logits file. The tokens are followed by the positions, and those by each one's logits. */
typedef struct {
    int32_t n_tokens, n_positions, n_vocab;
    int32_t tokens[];
} golden;

/* There, the router's scores of the last expert chosen and of the next are 5e-4 apart. That is within the tolerance, so
 * either is right, and the choice moves the logits by 0.05. */
static bool is_a_tie(const fixture *test, int position)
{
    return strcmp(test->golden, "qwen35moe") == 0 && position == 24;
}

static void matches_transformers(void **state)
{
    const fixture *test = *state;
    tk_error err;
    char path[1024];
    snprintf(path, sizeof path, FIXTURE("models/%s.logits"), test->golden);
    tk_buffer file = {0};
    assert_ok(tk_file_read(path, TK_MIB, &file, &err));
    const golden *expected = (const golden *)file.data;
    const int n_vocab = expected->n_vocab;
    const int32_t *positions = expected->tokens + expected->n_tokens;
    const float *values = (const float *)(positions + expected->n_positions);
    assert_ptr_equal(values + expected->n_positions * n_vocab, file.data + file.size);

    snprintf(path, sizeof path, FIXTURE("models/%s"), test->model);
    tk_model_file *model_file;
    tk_engine *engine;
    assert_ok(tk_model_file_open(path, &model_file, &err));
    assert_ok(tk_engine_create(model_file, &(tk_engine_options){.context = test->context}, &engine, &err));
    assert_int_equal(tk_engine_model(engine)->n_vocab, n_vocab);
    tk_input input = {.tokens = expected->tokens, .n_tokens = expected->n_tokens, .n_outputs = expected->n_tokens};
    assert_ok(tk_sequence_create(engine, &input.sequence, &err));
    float *logits = tk_calloc(input.n_outputs, n_vocab * sizeof *logits);
    assert_non_null(logits);
    assert_ok(tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, &err));

    const double tolerance = fmax(test->tolerance, engine->machine.kernels->attend_in_halves ? HALF_TOLERANCE : 0);
    double worst = 0;
    for (int i = 0; i < expected->n_positions * n_vocab; i++) {
        const int position = positions[i / n_vocab], token = i % n_vocab;
        const double found = logits[position * n_vocab + token], error = fabs(found - values[i]);
        if (is_a_tie(test, position)) continue;
        if (!(error <= tolerance))
            fail_msg("position %d, token %d: logit %g, want %g", position, token, found, values[i]);
        worst = fmax(worst, error);
    }
    print_message("largest error %.1e\n", worst);

    tk_free(logits);
    tk_sequence_destroy(input.sequence);
    tk_engine_destroy(engine);
    tk_model_file_destroy(model_file);
    tk_buffer_free(&file);
}

int main(void)
{
    static fixture fixtures[] = {
        {"llama", "llama", FLOAT_TOLERANCE, 0},
        {"llama.gguf", "llama", FLOAT_TOLERANCE, 0},
        {"llama-bias", "llama-bias", FLOAT_TOLERANCE, 0},
        {"llama-bias.gguf", "llama-bias", FLOAT_TOLERANCE, 0},
        {"mistral", "mistral", FLOAT_TOLERANCE, 0},
        {"mistral.gguf", "mistral", FLOAT_TOLERANCE, 0},
        {"mistral-split-00001-of-00003.gguf", "mistral", FLOAT_TOLERANCE, 0},
        {"qwen2", "qwen2", FLOAT_TOLERANCE, 0},
        {"qwen2.gguf", "qwen2", FLOAT_TOLERANCE, 0},
        {"qwen2-yarn", "qwen2-yarn", FLOAT_TOLERANCE, 0},
        {"qwen2-yarn.gguf", "qwen2-yarn", FLOAT_TOLERANCE, 0},
        {"qwen2-awq128", "qwen2-awq128", QUANTIZED_TOLERANCE, 0},
        {"qwen3", "qwen3", FLOAT_TOLERANCE, 0},
        {"qwen3.gguf", "qwen3", FLOAT_TOLERANCE, 0},
        {"phi3", "phi3", FLOAT_TOLERANCE, 0},
        {"phi3.gguf", "phi3", FLOAT_TOLERANCE, 0},
        {"phi3", "phi3-short", FLOAT_TOLERANCE, 96},
        {"phi3.gguf", "phi3-short", FLOAT_TOLERANCE, 96},
        {"phi3-awq32", "phi3-awq32", QUANTIZED_TOLERANCE, 0},
        {"gemma3", "gemma3", FLOAT_TOLERANCE, 0},
        {"gemma3.gguf", "gemma3", FLOAT_TOLERANCE, 0},
        {"gemma3-multimodal", "gemma3-multimodal", FLOAT_TOLERANCE, 0},
        {"../passes/layered.gguf", "../passes/layered", FLOAT_TOLERANCE, 0}, /* by NumPy */
        {"qwen3moe", "qwen3moe", FLOAT_TOLERANCE, 0},
        {"qwen3moe.gguf", "qwen3moe", FLOAT_TOLERANCE, 0},
        {"qwen35", "qwen35", FLOAT_TOLERANCE, 0},
        {"qwen35.gguf", "qwen35", FLOAT_TOLERANCE, 0},
        {"qwen35moe", "qwen35moe", FLOAT_TOLERANCE, 0},
        {"qwen35moe.gguf", "qwen35moe", FLOAT_TOLERANCE, 0},
        {"gemma2", "gemma2", FLOAT_TOLERANCE, 0},
        {"gemma2.gguf", "gemma2", FLOAT_TOLERANCE, 0},
        {"gemma4", "gemma4", FLOAT_TOLERANCE, 0},
        {"gemma4.gguf", "gemma4", FLOAT_TOLERANCE, 0},
        {"gemma4-dense", "gemma4-dense", FLOAT_TOLERANCE, 0},
        {"gemma4-dense.gguf", "gemma4-dense", FLOAT_TOLERANCE, 0},
        {"gemma4-experts", "gemma4-experts", FLOAT_TOLERANCE, 0},
        {"gemma4-experts.gguf", "gemma4-experts", FLOAT_TOLERANCE, 0},
        {"smollm3", "smollm3", FLOAT_TOLERANCE, 0},
        {"smollm3.gguf", "smollm3", FLOAT_TOLERANCE, 0},
        {"granite", "granite", FLOAT_TOLERANCE, 0},
        {"granite.gguf", "granite", FLOAT_TOLERANCE, 0},
        {"granite4", "granite4", FLOAT_TOLERANCE, 0},
        {"granite4.gguf", "granite4", FLOAT_TOLERANCE, 0},
        {"ministral3", "ministral3", FLOAT_TOLERANCE, 0},
        {"ministral3.gguf", "ministral3", FLOAT_TOLERANCE, 0},
        {"lfm2", "lfm2", FLOAT_TOLERANCE, 0},
        {"lfm2.gguf", "lfm2", FLOAT_TOLERANCE, 0},
        {"lfm2moe", "lfm2moe", FLOAT_TOLERANCE, 0},
        {"lfm2moe.gguf", "lfm2moe", FLOAT_TOLERANCE, 0},
        {"gpt-oss", "gpt-oss", FLOAT_TOLERANCE, 0},
        {"gpt-oss.gguf", "gpt-oss", FLOAT_TOLERANCE, 0},
        {"gpt-oss-mxfp4", "gpt-oss-mxfp4", QUANTIZED_TOLERANCE, 0},
        {"gpt-oss-mxfp4.gguf", "gpt-oss-mxfp4", QUANTIZED_TOLERANCE, 0},
        {"gemma3-ollama.gguf", "gemma3", FLOAT_TOLERANCE, 0},
        {"qwen35-ollama.gguf", "qwen35", FLOAT_TOLERANCE, 0},
        {"gemma4-experts-ollama.gguf", "gemma4-experts", FLOAT_TOLERANCE, 0},
        {"ministral3-ollama.gguf", "ministral3", FLOAT_TOLERANCE, 0},
        {"lfm2-ollama.gguf", "lfm2", FLOAT_TOLERANCE, 0},
        {"gpt-oss-mxfp4-ollama.gguf", "gpt-oss-mxfp4", QUANTIZED_TOLERANCE, 0},
    };
    struct CMUnitTest tests[TK_COUNT(fixtures)];
    for (size_t i = 0; i < TK_COUNT(fixtures); i++)
        tests[i] = (struct CMUnitTest){
            .name = fixtures[i].model, .test_func = matches_transformers, .initial_state = &fixtures[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
