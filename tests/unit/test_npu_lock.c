/* The NPU's lock, on a file in the scratch folder. */
#include "support/test.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/npu_lock.h"

static void use(const char *path)
{
    assert_int_equal(setenv("TROIKA_NPU_LOCK", path, 1), 0);
}

static void two_runtimes_of_one_process_exclude_each_other(void **state)
{
    (void)state;
    use(scratch_path("one"));
    tk_error err;
    int first, second;
    assert_ok(tk_npu_lock_take("RKLLM", &first, &err));
    assert_fails(tk_npu_lock_take("RKNN", &second, &err), TK_BUSY, "(test_npu_lock, through RKLLM),");
    assert_int_equal(second, -1);
    tk_npu_lock_release(first);
    assert_ok(tk_npu_lock_take("RKNN", &second, &err));
    assert_fails(tk_npu_lock_take("RKLLM", &first, &err), TK_BUSY, "through RKNN),");
    tk_npu_lock_release(second);
}

static void a_holder_is_named_and_its_death_frees_the_lock(void **state)
{
    (void)state;
    use(scratch_path("two"));
    tk_error err;
    int fd, ready[2];
    char taken;
    assert_int_equal(pipe(ready), 0);
    const pid_t child = fork();
    if (child == 0) {
        taken = tk_npu_lock_take("RKNN", &fd, &err) == TK_OK;
        if (write(ready[1], &taken, 1) == 1) sleep(60);
        _exit(1);
    }
    assert_int_equal(read(ready[0], &taken, 1), 1);
    const tk_status while_held = tk_npu_lock_take("RKNN", &fd, &err);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    char holder[32];
    snprintf(holder, sizeof holder, "process %ld ", (long)child);
    assert_fails(while_held, TK_BUSY, holder);
    assert_ok(tk_npu_lock_take("RKNN", &fd, &err));
    tk_npu_lock_release(fd);
    close(ready[0]);
    close(ready[1]);
}

static void every_user_can_take_it_whatever_the_umask(void **state)
{
    (void)state;
    use(scratch_path("three"));
    tk_error err;
    int fd;
    const mode_t before = umask(077);
    assert_ok(tk_npu_lock_take("RKNN", &fd, &err));
    umask(before);
    struct stat file;
    assert_int_equal(fstat(fd, &file), 0);
    assert_int_equal(file.st_mode & 0777, 0666);
    tk_npu_lock_release(fd);
}

static void another_file_is_never_written_through_a_link(void **state)
{
    (void)state;
    const char *notes = scratch_write("notes", "mine", 4);
    tk_error err;
    int fd;
    assert_int_equal(symlink(notes, scratch_path("soft")), 0);
    use(scratch_path("soft"));
    assert_fails(tk_npu_lock_take("RKNN", &fd, &err), TK_IO, "cannot open the NPU's lock");
    assert_int_equal(link(notes, scratch_path("hard")), 0);
    use(scratch_path("hard"));
    assert_fails(tk_npu_lock_take("RKNN", &fd, &err), TK_INVALID, "not a lock file");
    struct stat file;
    assert_int_equal(stat(notes, &file), 0);
    assert_int_equal(file.st_size, 4);
}

static void a_file_longer_than_a_holders_name_is_left_alone(void **state)
{
    (void)state;
    static const char content[129];
    tk_error err;
    int fd;
    use(scratch_write("long", content, sizeof content));
    assert_fails(tk_npu_lock_take("RKNN", &fd, &err), TK_INVALID, "not a lock file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_runtimes_of_one_process_exclude_each_other),
        cmocka_unit_test(a_holder_is_named_and_its_death_frees_the_lock),
        cmocka_unit_test(every_user_can_take_it_whatever_the_umask),
        cmocka_unit_test(another_file_is_never_written_through_a_link),
        capped_test(a_file_longer_than_a_holders_name_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
