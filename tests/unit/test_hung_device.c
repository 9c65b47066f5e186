/* A device that hangs in the host's memory, and writes there long after it was given up. */
#include "support/test.h"

#include <stdlib.h>

#include "engine/internal.h"
#include "engine/sequence.h"
#include "support/random_model.h"

enum { NPU = 2, N_FIRST = 70, N_SECOND = 100, N_THIRD = 30, N_TOKENS = N_FIRST + N_SECOND + N_THIRD, MOST_PAGES = 16 };

static tk_device_methods methods;
static void (*real_submit)(tk_device *device, tk_submission *submission);
static tk_sequence *sequence;
static uint8_t *writable[MOST_PAGES], *workspace;
static int n_writable;
static tk_mapper mapper;

/* Notes what the second pass lets it write. */
static void submit(tk_device *device, tk_submission *submission)
{
    for (int row = N_FIRST / TK_PAGE_TOKENS; !workspace && (size_t)row < sequence->kv.count; row++)
        writable[n_writable++] = tk_sequence_row(sequence, row)[0];
    workspace = sequence->engine->binding.host->working_memory;
    real_submit(device, submission);
}

static bool may_still_write(const tk_device *device)
{
    (void)device;
    return workspace != NULL;
}

static void *map(tk_mapper *self, size_t size_bytes, bool is_constant)
{
    (void)self, (void)is_constant;
    return tk_map(size_bytes, false);
}

static void unmap(tk_mapper *self, void *memory, size_t size_bytes)
{
    (void)self;
    if (memory != workspace) tk_unmap(memory, size_bytes);
}

static void append(const int32_t *tokens, int n_tokens, float *logits)
{
    tk_error err;
    const tk_input input = {.sequence = sequence, .tokens = tokens, .n_tokens = n_tokens, .n_outputs = 1};
    assert_ok(tk_engine_forward(sequence->engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, &err));
}

static void late_writes_reach_nothing_that_is_still_used(void **state)
{
    (void)state;
    tk_error err;
    int32_t *tokens = random_tokens(N_TOKENS, RANDOM_MODEL_VOCAB, 1);
    loaded_model plain = load_model(random_model_path(), (tk_engine_options){.threads = 1, .devices = "cpu"});
    float *wanted = all_logits(plain.engine, tokens, N_TOKENS), found[RANDOM_MODEL_VOCAB];
    unload_model(&plain);

    /* Without the little cores, so that the pass is not run again with a K split, which changes the bits. */
    setenv("TROIKA_EMULATE_FAULT", "npu:error:1", 1);
    loaded_model model = load_model(random_model_path(), (tk_engine_options){.threads = 1,
                                                                             .devices = "cpu,npu",
                                                                             .policy = "only:cpu",
                                                                             .emulate = FIXTURE("profiles/quick.json"),
                                                                             .stretch = 1});
    tk_host *host = model.engine->binding.host;
    mapper = (tk_mapper){.map = map, .unmap = unmap};
    host->setup.mapper = &mapper;
    tk_device *npu = model.engine->binding.devices[NPU];
    methods = *npu->methods;
    real_submit = methods.submit;
    methods.submit = submit;
    methods.may_still_write = may_still_write;
    npu->methods = &methods;

    assert_ok(tk_sequence_create(model.engine, &sequence, &err));
    append(tokens, N_FIRST, found);
    assert_ok(tk_engine_set_policy(model.engine, "gate:1", &err));
    append(tokens + N_FIRST, N_SECOND, found);
    assert_int_equal(n_writable, 2);
    assert_int_equal(sequence->exact_length, N_FIRST + N_SECOND);
    assert_ptr_not_equal(host->working_memory, workspace);

    for (int i = 0; i < n_writable; i++) memset(writable[i], 0xff, tk_kv_pool_usage(model.engine->kv).page_bytes);
    append(tokens + N_FIRST + N_SECOND, N_THIRD, found);
    assert_memory_equal(found, wanted + (size_t)(N_TOKENS - 1) * RANDOM_MODEL_VOCAB, sizeof found);
    tk_sequence_destroy(sequence);
    assert_int_equal(tk_kv_pool_usage(model.engine->kv).used_pages, n_writable);
    unload_model(&model);
    free(wanted);
    free(tokens);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(late_writes_reach_nothing_that_is_still_used)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
