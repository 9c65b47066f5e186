/* The first run on a machine with an accelerator. No such device is at hand, so a simulated chip stands in for it. */
#include "support/test.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/engine.h"
#include "kernel/kernels.h"
#include "runtime/calibration/store.h"

static void count_line(void *count, const char *line)
{
    (void)line;
    ++*(int *)count;
}

static void only_the_first_run_with_an_accelerator_calibrates(void **state)
{
    (void)state;
    setenv("TROIKA_HOME", scratch_path("home"), 1);
    int n_lines = 0;
    const tk_engine_options options = {.simulate = "rk3588-paper", .log = {count_line, &n_lines}};
    for (int run = 0; run < 2; run++) {
        tk_machine machine = {0};
        tk_error err;
        assert_ok(tk_engine_describe_machine(&options, &machine, &err));
        machine.kernels = &tk_kernels_ref;
        machine.profile.devices[1].submit_us = 1; /* a poor estimate */
        tk_calibration_ensure(&machine, options.log, (tk_progress){0}, (tk_progress){0});
        assert_float_equal(machine.profile.devices[1].submit_us, 365, 0.01);
        assert_int_equal(n_lines, 1);
    }
}

static void a_stored_profile_gives_speeds_and_the_devices_say_what_they_take(void **state)
{
    (void)state;
    setenv("TROIKA_HOME", scratch_path("other home"), 1);
    tk_machine machine = {0};
    tk_error err;
    char *path;
    assert_ok(tk_engine_describe_machine(&(tk_engine_options){.simulate = "rk3588-paper"}, &machine, &err));
    machine.kernels = &tk_kernels_ref;
    machine.evidence = TK_MEASURED;
    machine.profile.devices[1].submit_us = 7;
    machine.profile.devices[1].is_estimate = true;
    assert_ok(tk_calibration_path(&machine, &path, &err));
    assert_ok(tk_calibration_save(&machine, &machine.profile, path, &err));
    tk_free(path);

    /* The devices as a later version finds them. */
    machine.evidence = TK_SIMULATED;
    machine.profile = machine.actual;
    tk_device_profile *npu = &machine.profile.devices[1];
    npu->joins_matmuls = false;
    npu->job_rows = 512;
    machine.profile.devices[machine.profile.n_devices++] =
        (tk_device_profile){"cpu:little", .converts_only = true, .convert_slowdown = 3};
    assert_true(tk_calibration_load(&machine, &(tk_log){0}));
    assert_true(npu->submit_us == 7 && npu->job_rows == 512 && !npu->joins_matmuls);
    assert_true(machine.profile.devices[tk_profile_converter(&machine.profile)].convert_slowdown == 3);

    /* The NPU failed when that profile was made, so it is measured now. */
    machine.actual.devices[machine.actual.n_devices++] = machine.profile.devices[2];
    tk_calibration_ensure(&machine, (tk_log){0}, (tk_progress){0}, (tk_progress){0});
    assert_float_equal(npu->submit_us, 365, 0.01);
    assert_false(npu->is_estimate);
}

static bool finds_profile(const char *stored_with, const char *loaded_with)
{
    tk_machine machine = {0};
    tk_error err;
    assert_ok(tk_engine_describe_machine(&(tk_engine_options){.simulate = "rk3588-paper"}, &machine, &err));
    setenv("TROIKA_HOME", scratch_path(loaded_with), 1);
    machine.kernels = &(tk_kernels){.name = stored_with};
    tk_calibration_ensure(&machine, (tk_log){0}, (tk_progress){0}, (tk_progress){0});
    machine.kernels = &(tk_kernels){.name = loaded_with};
    return tk_calibration_load(&machine, &(tk_log){0});
}

static void a_profile_outlasts_a_new_table_of_like_speed(void **state)
{
    (void)state;
    assert_true(finds_profile("avx512-vnni", "avx512-zen"));
    assert_true(finds_profile("avx2", "avx-vnni"));
    assert_false(finds_profile("ref", "neon"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_first_run_with_an_accelerator_calibrates),
        cmocka_unit_test(a_profile_outlasts_a_new_table_of_like_speed),
        cmocka_unit_test(a_stored_profile_gives_speeds_and_the_devices_say_what_they_take)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
