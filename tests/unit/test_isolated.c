/* Drivers that pass, fail, crash and hang in a child process. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "runtime/drivers.h"
#include "runtime/isolated.h"
#include "support/test.h"

enum { AMPLE_S = 600 };

static tk_buffer lines;
static bool has_died;

static void keep_line(void *context, const char *line)
{
    tk_buffer_printf(context, "%s\n", line);
}

static tk_status run(tk_driver_test *test, double patience_s, tk_error *err)
{
    tk_buffer_free(&lines);
    const tk_driver_start start = {.log = {keep_line, &lines}, .spare_bytes = 7};
    const tk_status status = tk_isolated_test(test, &start, patience_s, &has_died, err);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1); /* no child is left */
    return status;
}

static tk_status declines(const tk_driver_start *start, tk_error *err)
{
    tk_log_line(&start->log, "first");
    tk_log_line(&start->log, "second");
    return tk_fail(err, TK_NOT_FOUND, "only %zu bytes", start->spare_bytes);
}

static tk_status crashes(const tk_driver_start *start, tk_error *err)
{
    (void)err;
    tk_log_line(&start->log, "so far");
    raise(SIGKILL);
    return TK_OK;
}

static tk_status exits(const tk_driver_start *start, tk_error *err)
{
    (void)start, (void)err;
    _exit(0);
}

static tk_status hangs(const tk_driver_start *start, tk_error *err)
{
    (void)start, (void)err;
    sleep(AMPLE_S);
    return TK_OK;
}

static tk_status chatters(const tk_driver_start *start, tk_error *err)
{
    (void)err;
    for (int i = 0; i < 10000; i++) tk_log_line(&start->log, "123456789");
    return TK_OK;
}

static void a_result_and_its_lines_come_back(void **state)
{
    (void)state;
    tk_error err;
    assert_fails(run(declines, AMPLE_S, &err), TK_NOT_FOUND, "only 7 bytes");
    assert_string_equal(lines.data, "first\nsecond\n");
    assert_false(has_died);
    assert_ok(run(chatters, AMPLE_S, &err));
    assert_int_equal(lines.size, 16380);
}

static void a_crash_an_exit_and_a_hang_are_results(void **state)
{
    (void)state;
    tk_error err;
    assert_fails(run(crashes, AMPLE_S, &err), TK_IO, "crashed with signal 9");
    assert_string_equal(lines.data, "so far\n");
    assert_true(has_died);
    assert_fails(run(exits, AMPLE_S, &err), TK_IO, "exit status 0");
    assert_true(has_died);
    assert_fails(run(hangs, 0.01, &err), TK_IO, "hung for 0.01 s, and was killed");
    assert_true(has_died);
}

static tk_status find_one(bool is_named, tk_driver_found *out, tk_error *err)
{
    (void)err;
    snprintf(out->description, sizeof out->description, is_named ? "named" : "unnamed");
    return TK_OK;
}

static void what_is_found_comes_back(void **state)
{
    (void)state;
    tk_error err;
    tk_driver_found found;
    assert_ok(tk_isolated_find(&(tk_driver){.find = find_one}, true, AMPLE_S, &found, &has_died, &err));
    assert_string_equal(found.description, "named");
}

static void a_driver_that_is_ruled_out_is_not_called(void **state)
{
    (void)state;
    tk_driver_rule_out(tk_drivers[0]);
    const tk_accelerator *gpu = tk_accelerator_find(TK_KIND_GPU, true);
    assert_true(!gpu->driver && gpu->is_present);
    assert_string_equal(gpu->why.message, "vulkan crashed or hung in its test");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_result_and_its_lines_come_back),
        cmocka_unit_test(a_crash_an_exit_and_a_hang_are_results),
        cmocka_unit_test(what_is_found_comes_back),
        cmocka_unit_test(a_driver_that_is_ruled_out_is_not_called),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
