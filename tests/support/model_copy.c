#include "support/model_copy.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/util.h"
#include "support/test.h"

void copy_model(const char *pattern, const char *name)
{
    tk_error err;
    glob_t files;
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char path[PATH_MAX];
        tk_buffer bytes = {0};
        assert_ok(tk_file_read(files.gl_pathv[i], 4 * TK_MIB, &bytes, &err));
        snprintf(path, sizeof path, "%s%s", name, strrchr(files.gl_pathv[i], '/'));
        scratch_write(path, bytes.data, bytes.size);
        tk_buffer_free(&bytes);
    }
    globfree(&files);
}

void flip_bit(const tk_tensor *tensor)
{
    const int fd = open(tensor->path, O_RDWR);
    const off_t offset = (off_t)(tensor->offset + tensor->size_bytes * 5 / 8 / 4 * 4);
    struct stat before;
    uint8_t byte;
    assert_int_equal(fstat(fd, &before), 0);
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= 16;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    assert_int_equal(futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
    close(fd);
}
