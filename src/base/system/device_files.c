#include "base/system/device_files.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

static void visit_if_closed(const char *path, tk_closed_file_visitor *visit, void *context)
{
    struct stat file;
    if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) == 0 || errno != EACCES || stat(path, &file) != 0) return;
    const bool admits_group = file.st_gid != 0 && (file.st_mode & S_IRGRP) && (file.st_mode & S_IWGRP);
    const struct group *group = admits_group ? getgrgid(file.st_gid) : NULL;
    visit(context, path, group ? group->gr_name : NULL);
}

void tk_closed_device_files_visit(const char *root, tk_closed_file_visitor *visit, void *context)
{
    /* The RK3588's NPU is a render node or /dev/rknpu, by how its kernel was built. */
    static const char *const names[] = {"dri/renderD*", "accel/accel*", "rknpu*", "mali*", "nvidiactl"};
    for (size_t i = 0; i < TK_COUNT(names); i++) {
        char pattern[PATH_MAX];
        snprintf(pattern, sizeof pattern, "%s/dev/%s", root, names[i]);
        glob_t found;
        if (glob(pattern, 0, NULL, &found) != 0) continue;
        for (size_t f = 0; f < found.gl_pathc; f++) visit_if_closed(found.gl_pathv[f], visit, context);
        globfree(&found);
    }
}
