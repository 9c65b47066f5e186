/* The memory budget, and passes that fail. */
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/util.h"
#include "support/random_model.h"
#include "support/test.h"

static tk_status try_loading(tk_engine_options options, tk_engine_info *info, tk_error *err)
{
    loaded_model model = {0};
    TK_TRY(tk_model_file_open(random_model_path(), &model.model_file, err));
    options.threads = 1;
    const tk_status status = tk_engine_create(model.model_file, &options, &model.engine, err);
    if (status == TK_OK) *info = *tk_engine_describe(model.engine);
    unload_model(&model);
    return status;
}

static tk_status extend(tk_engine *engine, tk_sequence *sequence, const int32_t *tokens, int count,
                        const atomic_bool *cancel, tk_error *err)
{
    const tk_input input = {.sequence = sequence, .tokens = tokens, .n_tokens = count};
    return tk_engine_forward(engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .cancel = cancel}, err);
}

static const int small_micro_batch = 16;

static tk_engine_options with_budget(size_t bytes)
{
    return (tk_engine_options){
        .threads = 1, .memory_bytes = bytes, .micro_batches = &small_micro_batch, .n_micro_batches = 1};
}

/* Holds one page. */
static size_t smallest_budget(void)
{
    tk_error err;
    tk_engine_info info;
    size_t low = 1, high = 64 * TK_MIB;
    while (high - low > 1024) {
        const size_t middle = (low + high) / 2;
        *(try_loading(with_budget(middle), &info, &err) == TK_OK ? &high : &low) = middle;
    }
    return high;
}

static void the_context_is_the_largest_that_fits(void **state)
{
    (void)state;
    tk_error err;
    tk_engine_info info = {0};
    assert_ok(try_loading((tk_engine_options){0}, &info, &err));
    assert_int_equal(info.context, 4096);
    assert_string_equal(info.context_reason, "the model's limit");
    assert_int_equal(info.kv_bytes_per_token, 3 * 2 * 128 * 2); /* layers, K and V, values, bytes */

    tk_engine_options options = with_budget(smallest_budget() + 4 * 64 * info.kv_bytes_per_token);
    assert_ok(try_loading(options, &info, &err));
    assert_int_equal(info.context, 5 * 64);
    assert_string_equal(info.context_reason, "what fits in memory");
    options.context = 5 * 64 + 1;
    assert_fails(try_loading(options, &info, &err), TK_NO_MEMORY, "holds 320 tokens");
    assert_fails(try_loading(with_budget(TK_MIB), &info, &err), TK_NO_MEMORY, "--memory allows 1 MiB");
}

static void sequences_share_the_budget_and_give_pages_back(void **state)
{
    (void)state;
    tk_error err;
    loaded_model model = load_model(random_model_path(), with_budget(smallest_budget() + 2 * 64 * 1536));
    int32_t *tokens = random_tokens(200, RANDOM_MODEL_VOCAB, 1);
    tk_sequence *first, *second;
    assert_ok(tk_sequence_create(model.engine, &first, &err));
    assert_ok(tk_sequence_create(model.engine, &second, &err));
    assert_fails(extend(model.engine, first, tokens, 193, NULL, &err), TK_CONTEXT_FULL,
                 "193 tokens do not fit the context of 192");
    assert_ok(extend(model.engine, first, tokens, 65, NULL, &err));
    assert_fails(extend(model.engine, second, tokens, 65, NULL, &err), TK_NO_MEMORY, "192 tokens");
    assert_int_equal(tk_sequence_length(second), 0);
    tk_sequence_truncate(first, 64);
    assert_ok(extend(model.engine, second, tokens, 128, NULL, &err));
    tk_sequence_destroy(first);
    tk_sequence_destroy(second);
    free(tokens);
    unload_model(&model);
}

static void a_failed_pass_changes_nothing(void **state)
{
    (void)state;
    tk_error err;
    loaded_model model = load_model(random_model_path(), (tk_engine_options){.threads = 2});
    int32_t *tokens = random_tokens(20, RANDOM_MODEL_VOCAB, 1);
    float *wanted = all_logits(model.engine, tokens, 20), found[RANDOM_MODEL_VOCAB];
    tk_input input = {.tokens = tokens + 10, .n_tokens = 10, .n_outputs = 1};
    assert_ok(tk_sequence_create(model.engine, &input.sequence, &err));
    assert_ok(extend(model.engine, input.sequence, tokens, 10, NULL, &err));

    const atomic_bool cancel = true;
    assert_fails(extend(model.engine, input.sequence, tokens, 10, &cancel, &err), TK_CANCELLED, "cancelled");
    assert_fails(extend(model.engine, input.sequence, (int32_t[]){1, RANDOM_MODEL_VOCAB}, 2, NULL, &err), TK_INVALID,
                 "token 301");
    assert_ok(tk_engine_forward(model.engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = found}, &err));
    assert_memory_equal(found, wanted + 19 * RANDOM_MODEL_VOCAB, sizeof found);
    tk_sequence_destroy(input.sequence);
    free(wanted);
    free(tokens);
    unload_model(&model);
}

/* An untied embedding stays in the file, so the file matters after loading too. */
static void a_file_that_shrinks_is_an_error(void **state)
{
    (void)state;
    tk_error err;
    tk_buffer bytes = {0};
    assert_ok(tk_file_read(FIXTURE("models/mistral.gguf"), TK_MIB, &bytes, &err));
    const char *path = scratch_write("shrinking.gguf", bytes.data, bytes.size);
    loaded_model model = load_model(path, (tk_engine_options){.threads = 2});
    assert_int_equal(truncate(path, 100), 0);

    tk_engine *second;
    assert_int_not_equal(tk_engine_create(model.model_file, &(tk_engine_options){0}, &second, &err), TK_OK);
    assert_non_null(strstr(err.message, "shrinking.gguf"));
    tk_sequence *sequence;
    assert_ok(tk_sequence_create(model.engine, &sequence, &err));
    assert_int_not_equal(extend(model.engine, sequence, (int32_t[]){1, 2, 3}, 3, NULL, &err), TK_OK);
    assert_non_null(strstr(err.message, "shrinking.gguf"));
    tk_sequence_destroy(sequence);
    tk_buffer_free(&bytes);
    unload_model(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        capped_test(the_context_is_the_largest_that_fits),
        capped_test(sequences_share_the_budget_and_give_pages_back),
        cmocka_unit_test(a_failed_pass_changes_nothing),
        cmocka_unit_test(a_file_that_shrinks_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
