/* The first run on a machine with an accelerator. No such device is at hand, so a simulated chip stands in for it. */
#include "support/test.h"

#include <stdlib.h>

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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_first_run_with_an_accelerator_calibrates)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
