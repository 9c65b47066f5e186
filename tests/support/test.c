#include "support/test.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch_root[256];

void skip_without(const char *path)
{
    if (access(path, R_OK) == 0) return;
    print_message("skipped: %s is absent\n", path);
    skip();
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name)
{
    static char paths[17][PATH_MAX];
    static size_t next;
    if (!scratch_root[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(scratch_root, sizeof scratch_root, "%s/troika-test-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(scratch_root));
        atexit(remove_scratch);
    }
    char *path = paths[next++ % 17];
    snprintf(path, PATH_MAX, "%s/%s", scratch_root, name);
    return path;
}

const char *scratch_write(const char *name, const void *data, size_t size_bytes)
{
    char *path = (char *)scratch_path(name);
    for (char *slash = path + strlen(scratch_root) + 1; (slash = strchr(slash, '/')); slash++) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size_bytes, file), size_bytes);
    assert_int_equal(fclose(file), 0);
    return path;
}
