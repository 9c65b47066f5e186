#include "support/test.h"

#include <grp.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/system/device_files.h"

enum { NOBODY = 65534, OTHER_GROUP = 1 };

static void list(void *context, const char *path, const char *group)
{
    tk_buffer_printf(context, "%s:%s ", strrchr(path, '/') + 1, group ? group : "-");
}

static const char *make(const char *name, mode_t mode)
{
    const char *path = scratch_write(name, "", 0);
    assert_int_equal(chmod(path, mode), 0);
    return path;
}

static void closed_files_are_named_with_the_group_that_opens_them(void **state)
{
    (void)state;
    const bool is_root = geteuid() == 0;
    make("dev/dri/renderD128", 0666);
    make("dev/dri/card0", 0);
    make("dev/rknpu", 0444);
    const char *for_group = make("dev/dri/renderD129", 0060);
    if (is_root) assert_int_equal(chown(for_group, 0, OTHER_GROUP), 0);
    const char *folders[] = {"", "dev", "dev/dri"};
    for (int i = 0; i < 3; i++) assert_int_equal(chmod(scratch_path(folders[i]), 0755), 0);

    tk_buffer seen = {0}, wanted = {0};
    if (is_root) assert_int_equal(seteuid(NOBODY), 0); /* root may open anything */
    tk_closed_device_files_visit(scratch_path(""), list, &seen);
    if (is_root) assert_int_equal(seteuid(0), 0);

    const struct group *group = getgrgid(is_root ? OTHER_GROUP : getegid());
    tk_buffer_printf(&wanted, "renderD129:%s rknpu:- ", group && group->gr_gid ? group->gr_name : "-");
    assert_string_equal(tk_buffer_text(&seen), tk_buffer_text(&wanted));
    tk_buffer_free(&seen);
    tk_buffer_free(&wanted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(closed_files_are_named_with_the_group_that_opens_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
