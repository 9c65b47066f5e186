/* Two models through libtroika, on the stand-in for the RK3588's NPU. */
#include "support/test.h"

#include <stdlib.h>

#include <troika.h>

#include "runtime/calibration/store.h"
#include "support/random_model.h"
#include "support/rknn.h"

/* So that the first load does not spend seconds on measuring a stand-in. */
static void store_estimate(void)
{
    tk_machine machine;
    tk_error err;
    char *path;
    assert_ok(tk_engine_describe_machine(&(tk_engine_options){.threads = 1, .devices = "cpu,npu"}, &machine, &err));
    assert_ok(tk_calibration_path(&machine, &path, &err));
    assert_ok(tk_calibration_save(&machine, &machine.profile, path, &err));
    free(path);
}

static troika_error err;

#define assert_succeeds(call) assert_ok((tk_status)(call))

static troika_status load(const char *path, int context, troika_model **model)
{
    troika_load_options options = TROIKA_LOAD_OPTIONS_INIT;
    options.threads = 1;
    options.context = context;
    options.devices = "cpu,npu";
    options.policy = "only:npu"; /* so that loading fails without it */
    return troika_load(path, &options, model, &err);
}

static void generate(troika_model *model)
{
    troika_generate_options options = TROIKA_GENERATE_OPTIONS_INIT;
    troika_reply reply = TROIKA_REPLY_INIT;
    options.max_tokens = 3;
    options.flags = TROIKA_GENERATE_IGNORE_EOS;
    assert_succeeds(troika_generate(model, (const int32_t[]){40, 41, 42}, 3, &options, &reply, &err));
    assert_int_equal(reply.n_tokens, 3);
}

static void two_models_share_the_npu_and_the_free_memory(void **state)
{
    (void)state;
    rknn_stand_in_restart_function *restart = load_rknn_stand_in();
    assert_non_null(restart);
    store_estimate();
    static const char meminfo[] = "MemAvailable: 262144 kB\n";
    scratch_write("machine/proc/meminfo", meminfo, sizeof meminfo - 1);
    setenv("TROIKA_SYSTEM_ROOT", scratch_path("machine"), 1);

    /* One such context fits that machine, and two do not. */
    const int long_context = 700000;
    troika_model *first, *second;
    assert_succeeds(load(FIXTURE("models/llama.gguf"), long_context, &first));
    assert_fails(load(FIXTURE("models/llama.gguf"), long_context, &second), TROIKA_NO_MEMORY, "too little memory");
    assert_succeeds(load(FIXTURE("models/qwen3.gguf"), 64, &second));
    restart("");
    generate(first);
    generate(second);
    assert_int_equal(restart("").domains_run, 3);

    troika_unload(first);
    generate(second);
    assert_succeeds(load(FIXTURE("models/llama.gguf"), long_context, &first));
    troika_unload(second);
    generate(first);
    troika_unload(first);
    const rknn_stand_in_report report = restart("");
    assert_int_equal(report.live + report.breaches, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_models_share_the_npu_and_the_free_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
