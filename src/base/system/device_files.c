#include "base/system/device_files.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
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

/* The RK3588's NPU is a render node or /dev/rknpu, by how its kernel was built. */
static const struct {
    const char *pattern;
    bool may_be_gpu;
} kinds[] = {
    {"dri/renderD*", true}, {"accel/accel*", false}, {"rknpu*", false}, {"mali*", true},
    {"nvidiactl", true},    {"kgsl*", true},         {"dxg", true},
};

/* The result is to be freed if there are any. */
static bool find_files(const char *root, size_t kind, glob_t *found)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/dev/%s", root, kinds[kind].pattern);
    return glob(pattern, 0, NULL, found) == 0;
}

bool tk_has_gpu_device_file(const char *root)
{
    for (size_t i = 0; i < TK_COUNT(kinds); i++) {
        glob_t found;
        if (!kinds[i].may_be_gpu || !find_files(root, i, &found)) continue;
        globfree(&found);
        return true;
    }
    return false;
}

void tk_closed_device_files_visit(const char *root, tk_closed_file_visitor *visit, void *context)
{
    for (size_t i = 0; i < TK_COUNT(kinds); i++) {
        glob_t found;
        if (!find_files(root, i, &found)) continue;
        for (size_t f = 0; f < found.gl_pathc; f++) visit_if_closed(found.gl_pathv[f], visit, context);
        globfree(&found);
    }
}
