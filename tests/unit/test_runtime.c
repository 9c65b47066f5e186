/* Several models in one process: the devices and the memory that they share. */
#include "support/test.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/system/budget.h"
#include "base/system/system_file.h"
#include "device/npu_lock.h"
#include "engine/internal.h"
#include "support/rknn.h"
#include "support/served.h"

#define LLAMA FIXTURE("models/llama.gguf")
#define QWEN FIXTURE("models/qwen3.gguf")

enum { N_TOKENS = 40, N_ROUNDS = 5 };

static rknn_stand_in_restart_function *restart;

static int set_up(void **state)
{
    (void)state;
    return (restart = load_rknn_stand_in()) ? 0 : -1;
}

static void count_losses(void *count, const char *line)
{
    *(int *)count += strstr(line, "the npu failed, and is no longer used") || strstr(line, "the npu cannot be used");
}

static tk_engine_options on_npu(void *n_losses)
{
    return (tk_engine_options){
        .threads = 2, .context = 64, .devices = "cpu,npu", .policy = "gate:1", .log = {count_losses, n_losses}};
}

static int count_threads(void)
{
    uint64_t count = 0;
    tk_buffer text = {0};
    tk_system_field(tk_system_read("", "proc/self/status", &text), "Threads:", &count);
    tk_buffer_free(&text);
    return (int)count;
}

static float *logits_of(const loaded_model *model)
{
    int32_t *tokens = random_tokens(N_TOKENS, TINY_ORDINARY, 3);
    float *logits = all_logits(model->engine, tokens, N_TOKENS);
    free(tokens);
    return logits;
}

static bool answers(const loaded_model *model, const float *wanted)
{
    float *found = logits_of(model);
    const bool is_same = memcmp(found, wanted, sizeof(float) * N_TOKENS * model->engine->model->n_vocab) == 0;
    free(found);
    return is_same;
}

static float *logits_alone(const char *path, tk_engine_options options)
{
    loaded_model model = load_model(path, options);
    float *logits = logits_of(&model);
    unload_model(&model);
    return logits;
}

typedef struct {
    const char *path;
    float *wanted;
    int n_right, n_losses;
} user;

static void *load_and_ask(void *argument)
{
    user *self = argument;
    for (int round = 0; round < N_ROUNDS; round++) {
        loaded_model model = load_model(self->path, on_npu(&self->n_losses));
        self->n_right += answers(&model, self->wanted) + answers(&model, self->wanted);
        unload_model(&model);
    }
    return NULL;
}

static void threads_load_run_and_unload_on_one_npu(void **state)
{
    (void)state;
    user users[] = {{.path = LLAMA}, {.path = QWEN}};
    for (int i = 0; i < 2; i++) users[i].wanted = logits_alone(users[i].path, on_npu(&users[i].n_losses));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, load_and_ask, &users[0]), 0);
    load_and_ask(&users[1]);
    pthread_join(thread, NULL);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(users[i].n_right, 2 * N_ROUNDS);
        assert_int_equal(users[i].n_losses, 0);
        free(users[i].wanted);
    }
    const rknn_stand_in_report report = restart("");
    assert_true(report.runs[0] > 0 && !report.breaches && !report.live);
}

static void unloading_frees_the_npu_buffers_and_the_last_frees_the_lock(void **state)
{
    (void)state;
    tk_error err;
    int n_losses = 0, lock;
    loaded_model first = load_model(LLAMA, on_npu(&n_losses));
    const int n_live = restart("").live;
    loaded_model second = load_model(QWEN, on_npu(&n_losses));
    assert_int_equal(n_losses, 0);
    assert_ptr_equal(tk_engine_runtime(first.engine), tk_engine_runtime(second.engine));
    const rknn_stand_in_report both = restart("");
    assert_true(both.live > n_live);
    assert_int_equal(both.domains_run, 2); /* the first model's domain is its own */
    unload_model(&second);
    assert_int_equal(restart("").live, n_live);
    assert_fails(tk_npu_lock_take("RKLLM", &lock, &err), TK_BUSY, "in use");
    unload_model(&first);
    assert_ok(tk_npu_lock_take("RKLLM", &lock, &err));
    tk_npu_lock_release(lock);
}

static void a_second_model_starts_no_cpu_threads(void **state)
{
    (void)state;
    const tk_engine_options options = {.threads = 9, .devices = "cpu"};
    const int with_one_pool = count_threads() + 8;
    loaded_model first = load_model(LLAMA, options), second = load_model(QWEN, options);
    while (count_threads() > with_one_pool) sched_yield(); /* those that packed the weights are ending */
    float *wanted = logits_of(&second);
    unload_model(&first);
    assert_true(count_threads() >= with_one_pool && answers(&second, wanted));
    unload_model(&second);
    free(wanted);
}

static void a_device_that_fails_for_one_model_is_dropped_for_all(void **state)
{
    (void)state;
    float *wanted = logits_alone(LLAMA, (tk_engine_options){.threads = 1, .devices = "cpu"});
    int n_losses = 0;
    loaded_model first = load_model(LLAMA, on_npu(&n_losses)), second = load_model(LLAMA, on_npu(&n_losses));
    restart("matmul_run:error:1");
    assert_true(answers(&first, wanted));
    restart("");
    assert_true(answers(&second, wanted));
    loaded_model third = load_model(LLAMA, on_npu(&n_losses));
    assert_true(answers(&third, wanted));
    assert_int_equal(n_losses, 3);
    assert_int_equal(restart("").calls, 0);
    unload_model(&first);
    unload_model(&second);
    unload_model(&third);
    free(wanted);
}

static const tk_device_methods *cpu_methods;
static atomic_int n_handed_over;

static void hand_over(tk_device *device, tk_submission *submission)
{
    n_handed_over++;
    cpu_methods->submit(device, submission);
}

static void a_pass_that_leaves_the_npu_idle_wakes_no_thread_for_the_cpu(void **state)
{
    (void)state;
    tk_error err;
    float *wanted = logits_alone(LLAMA, (tk_engine_options){.threads = 1, .devices = "cpu"});
    loaded_model model = load_model(LLAMA, on_npu(&(int){0}));
    tk_device *cpu = model.engine->binding.devices[0];
    tk_device_methods counting = *(cpu_methods = cpu->methods);
    counting.submit = hand_over;
    cpu->methods = &counting;
    free(logits_of(&model));
    assert_true(atomic_exchange(&n_handed_over, 0) > 0);

    assert_ok(tk_engine_set_policy(model.engine, "gate:1000", &err));
    assert_true(answers(&model, wanted));
    assert_int_equal(n_handed_over, 0);
    unload_model(&model);
    free(wanted);
}

/* One model's pass over the tokens of logits_of(). */
typedef struct {
    loaded_model model;
    atomic_bool cancel;
    tk_guest guest;
    float *logits;
    tk_status status;
    int n_runs, length;
} sharer;

static void run_sharer(void *context)
{
    sharer *self = context;
    tk_error err;
    tk_sequence *sequence;
    assert_ok(tk_sequence_create(self->model.engine, &sequence, &err));
    int32_t *tokens = random_tokens(N_TOKENS, TINY_ORDINARY, 3);
    const tk_input input = {sequence, tokens, N_TOKENS, .n_outputs = N_TOKENS};
    const tk_pass pass = {&input, 1, self->logits, .cancel = &self->cancel, .guest = self->guest};
    self->status = tk_engine_forward(self->model.engine, &pass, &err);
    self->length = tk_sequence_length(sequence);
    self->n_runs++;
    tk_sequence_destroy(sequence);
    free(tokens);
}

/* Runs Qwen as Llama's guest. Each must end as it would alone with `alone`, unless it is the one that is `cancelled`.
 */
static int share_devices(const char *fault, tk_engine_options alone, int cancelled)
{
    const char *const paths[] = {LLAMA, QWEN};
    sharer both[2] = {0};
    float *wanted[2];
    int n_losses = 0;
    for (int i = 0; i < 2; i++) wanted[i] = logits_alone(paths[i], alone);
    for (int i = 0; i < 2; i++) {
        both[i].model = load_model(paths[i], on_npu(&n_losses));
        both[i].logits = calloc((size_t)N_TOKENS * both[i].model.engine->model->n_vocab, sizeof(float));
        both[i].cancel = i == cancelled;
    }
    both[0].guest = (tk_guest){both[1].model.engine, run_sharer, &both[1]};
    restart(fault);
    run_sharer(&both[0]);
    assert_int_equal(restart("").breaches, 0);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(both[i].n_runs, 1);
        assert_int_equal(both[i].status, i == cancelled ? TK_CANCELLED : TK_OK);
        assert_int_equal(both[i].length, i == cancelled ? 0 : N_TOKENS);
        if (i != cancelled)
            assert_memory_equal(both[i].logits, wanted[i],
                                sizeof(float) * N_TOKENS * both[i].model.engine->model->n_vocab);
        unload_model(&both[i].model);
        free(both[i].logits);
        free(wanted[i]);
    }
    return n_losses;
}

static void a_guest_shares_the_devices_and_either_may_be_cancelled(void **state)
{
    (void)state;
    for (int cancelled = -1; cancelled < 2; cancelled++)
        assert_int_equal(share_devices("", on_npu(&(int){0}), cancelled), 0);
}

static void a_host_and_its_guest_both_go_on_without_a_failed_device(void **state)
{
    (void)state;
    const tk_engine_options on_cpu = {.threads = 1, .devices = "cpu"};
    assert_int_equal(share_devices("matmul_run:error:1", on_cpu, -1), 2);
    assert_int_equal(share_devices("matmul_run:error:5", on_cpu, -1), 2);
}

static tk_status grow(const loaded_model *model, tk_sequence *sequence, int n_tokens, tk_error *err)
{
    int32_t *tokens = random_tokens(n_tokens, TINY_ORDINARY, 1);
    const tk_input input = {.sequence = sequence, .tokens = tokens, .n_tokens = n_tokens};
    const tk_status status = tk_engine_forward(model->engine, &(tk_pass){.inputs = &input, .n_inputs = 1}, err);
    free(tokens);
    return status;
}

static void models_share_one_budget(void **state)
{
    (void)state;
    tk_error err;
    const tk_engine_options options = {
        .threads = 1, .devices = "cpu", .context = 128, .micro_batches = (int[]){32}, .n_micro_batches = 1};
    loaded_model first = load_model(LLAMA, options);
    tk_ledger *ledger = tk_runtime_ledger(tk_engine_runtime(first.engine));
    const size_t each_bytes = tk_engine_committed_bytes(first.engine);
    const size_t page_bytes = tk_kv_pool_usage(first.engine->kv).page_bytes;
    size_t needed_bytes;
    assert_ok(tk_engine_measure(first.model_file, &options, &needed_bytes, &err));
    assert_in_range(needed_bytes, first.engine->info.weight_bytes + 2 * page_bytes, each_bytes);

    tk_ledger_set_budget(ledger, 2 * each_bytes + page_bytes);
    loaded_model second = load_model(LLAMA, options);
    assert_int_equal(tk_ledger_available(ledger), page_bytes);
    tk_engine *third;
    assert_fails(tk_engine_create(first.model_file, &options, &third, &err), TK_NO_MEMORY, "too little memory");

    /* The first may take the spare page, but not the two that the second has reserved. */
    tk_sequence *sequences[3];
    for (int i = 0; i < 3; i++)
        assert_ok(tk_sequence_create(i < 2 ? first.engine : second.engine, &sequences[i], &err));
    assert_ok(grow(&first, sequences[0], 128, &err));
    assert_ok(grow(&first, sequences[1], 64, &err));
    assert_fails(grow(&first, sequences[1], 64, &err), TK_NO_MEMORY, "KV cache");
    assert_ok(grow(&second, sequences[2], 128, &err));
    assert_int_equal(tk_ledger_available(ledger), 0);

    tk_sequence_destroy(sequences[2]);
    unload_model(&second);
    assert_int_equal(tk_ledger_available(ledger), each_bytes);
    assert_ok(grow(&first, sequences[1], 64, &err));
    tk_sequence_destroy(sequences[0]);
    tk_sequence_destroy(sequences[1]);
    unload_model(&first);
}

static void a_lowered_limit_on_address_space_evicts_prefixes(void **state)
{
    (void)state;
    enum { N_PROMPT = 200, N_REQUESTS = 100 };
    tk_buffer text = {0};
    uint64_t used_kib = 0;
    served server = serve(load_model(LLAMA, (tk_engine_options){.threads = 1, .devices = "cpu"}),
                          (tk_scheduler_options){.disk.off = true});
    tk_system_field(tk_system_read("", "proc/self/status", &text), "VmSize:", &used_kib);
    tk_buffer_free(&text);
    if (used_kib > (uint64_t)1 << 30) {
        stop_serving(&server);
        print_message("a sanitizer cannot run under a limit on address space\n");
        skip();
    }
    struct rlimit before;
    getrlimit(RLIMIT_AS, &before);
    setrlimit(RLIMIT_AS, &(struct rlimit){used_kib * 1024 + tk_memory_headroom(0) + 4 * TK_MIB, before.rlim_max});
    for (int i = 0; i < N_REQUESTS; i++) {
        int32_t *prompt = random_tokens(N_PROMPT, TINY_ORDINARY, (uint64_t)i);
        assert_int_equal(ask(&server, prompt, N_PROMPT, 2).n_tokens, 2);
        if (i == N_REQUESTS - 1) assert_int_equal(ask(&server, prompt, N_PROMPT, 2).cached_tokens, N_PROMPT - 1);
        free(prompt);
    }
    setrlimit(RLIMIT_AS, &before);
    assert_true(tk_scheduler_measure(server.scheduler).evicted_tokens > 0);
    stop_serving(&server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        capped_test(a_second_model_starts_no_cpu_threads),
        cmocka_unit_test(threads_load_run_and_unload_on_one_npu),
        cmocka_unit_test(unloading_frees_the_npu_buffers_and_the_last_frees_the_lock),
        cmocka_unit_test(a_device_that_fails_for_one_model_is_dropped_for_all),
        cmocka_unit_test(a_pass_that_leaves_the_npu_idle_wakes_no_thread_for_the_cpu),
        cmocka_unit_test(a_guest_shares_the_devices_and_either_may_be_cancelled),
        cmocka_unit_test(a_host_and_its_guest_both_go_on_without_a_failed_device),
        cmocka_unit_test(models_share_one_budget),
        cmocka_unit_test(a_lowered_limit_on_address_space_evicts_prefixes),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
