#include "file/store/home.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

const char *tk_environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static tk_status join(const char *folder, const char *between, const char *name, char **path, tk_error *err)
{
    *path = tk_format("%s/%s%s", folder, between, name);
    return *path ? TK_OK : tk_fail_memory(err, "finding the cache folder");
}

tk_status tk_home_cache_path(const char *name, char **path, tk_error *err)
{
    *path = NULL;
    const char *cache = tk_environment("XDG_CACHE_HOME");
    if (cache && cache[0] == '/') return join(cache, "", name, path, err); /* XDG: a relative one is ignored */

    const char *home = tk_environment("HOME");
    struct passwd entry, *user = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &user) == 0 && user) home = user->pw_dir;
    if (!home) return tk_fail(err, TK_NOT_FOUND, "there is no home folder to store files in: set TROIKA_HOME");
    return join(home, ".cache/", name, path, err);
}

tk_status tk_home_path(const char *name, char **path, tk_error *err)
{
    const char *home = tk_environment("TROIKA_HOME");
    if (home) return join(home, "", name, path, err);

    char *folder;
    *path = NULL;
    TK_TRY(tk_home_cache_path("troika", &folder, err));
    const tk_status status = join(folder, "", name, path, err);
    tk_free(folder);
    return status;
}
