#include "device/npu_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "file/store/home.h"

enum { HOLDER_BYTES = 128 };

/* The choice rests on the folder's mode and not on this user's rights, so that every user makes the same one. */
static const char *lock_path(void)
{
    const char *chosen = tk_environment("TROIKA_NPU_LOCK");
    if (chosen) return chosen;
    struct stat folder;
    const bool is_open_to_all = stat("/run/lock", &folder) == 0 && folder.st_mode & S_IWOTH;
    return is_open_to_all ? "/run/lock/troika-npu.lock" : "/tmp/troika-npu.lock";
}

/* In a sticky folder the kernel may refuse O_CREAT on another user's file, so creating is a step of its own. A file
 * that cannot be written can still be locked. */
static int open_shared(const char *path)
{
    enum { FLAGS = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, ALL_USERS = 0666 };
    int fd = open(path, FLAGS | O_RDWR | O_CREAT | O_EXCL, ALL_USERS);
    if (fd >= 0) (void)fchmod(fd, ALL_USERS); /* whatever the umask */
    if (fd >= 0 || errno != EEXIST) return fd;
    fd = open(path, FLAGS | O_RDWR);
    return fd >= 0 ? fd : open(path, FLAGS | O_RDONLY);
}

static tk_status name_holder(int fd, tk_error *err)
{
    char holder[HOLDER_BYTES + 1] = "";
    if (pread(fd, holder, HOLDER_BYTES, 0) <= 0) strcpy(holder, "another process");
    return tk_fail(err, TK_BUSY, "the NPU is in use by %s, and sharing it can crash the kernel", holder);
}

/* The name is a courtesy: the lock holds without it. */
static void sign(int fd, const char *runtime)
{
    char holder[HOLDER_BYTES] = "";
    snprintf(holder, sizeof holder, "process %ld (%.40s, through %.16s)", (long)getpid(), program_invocation_short_name,
             runtime);
    const ssize_t written = pwrite(fd, holder, sizeof holder, 0);
    (void)written;
}

static tk_status lock(int fd, const char *path, tk_error *err)
{
    /* Anyone can make this file, so it must not be a second name of one that matters. */
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_nlink != 1 || file.st_size > HOLDER_BYTES)
        return tk_fail(err, TK_INVALID, "%s is not a lock file of troika's: remove it, or set TROIKA_NPU_LOCK", path);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) return TK_OK;
    if (errno == EWOULDBLOCK) return name_holder(fd, err);
    return tk_fail(err, TK_IO, "cannot lock %s: %s", path, strerror(errno));
}

tk_status tk_npu_lock_take(const char *runtime, int *fd, tk_error *err)
{
    const char *path = lock_path();
    *fd = open_shared(path);
    if (*fd < 0)
        return tk_fail(err, TK_IO, "cannot open the NPU's lock %s: %s; TROIKA_NPU_LOCK can name another file", path,
                       strerror(errno));
    const tk_status status = lock(*fd, path, err);
    if (status == TK_OK) {
        sign(*fd, runtime);
    } else {
        close(*fd);
        *fd = -1;
    }
    return status;
}

void tk_npu_lock_release(int fd)
{
    if (fd >= 0) close(fd);
}
