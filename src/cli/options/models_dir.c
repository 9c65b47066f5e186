#include "cli/options/models_dir.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

tk_status tk_models_dir_check(const char *path, tk_error *err)
{
    if (!path) return TK_OK;
    DIR *folder = opendir(path);
    if (!folder) return tk_fail(err, TK_IO, "cannot read the --models-dir %s: %s", path, strerror(errno));
    closedir(folder);
    return TK_OK;
}
