#include "cli/terminal/pipe.h"

#include <errno.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/system/system_file.h"

enum { FIRST_BYTE_MS = 500 }; /* for a program that starts us and then writes */

static bool is_readable(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, timeout_ms) > 0;
}

static bool is_started_with_us(const char *process)
{
    tk_buffer text = {0};
    uint64_t id = 0, parent = 0;
    const char *status = tk_system_read(process, "status", &text);
    tk_system_field(status, "Pid:", &id);
    tk_system_field(status, "PPid:", &parent);
    tk_buffer_free(&text);
    return (pid_t)id != getpid() && (pid_t)parent == getppid() && getpgid((pid_t)id) == getpgrp();
}

/* The files of a command under sudo are hidden, so it counts if our own shell started it as part of this job. */
static bool writes_to(const char *process, const struct stat *pipe)
{
    char path[64];
    snprintf(path, sizeof path, "%s/fd/1", process);
    struct stat output;
    if (stat(path, &output) != 0) return errno == EACCES && is_started_with_us(process);
    return output.st_dev == pipe->st_dev && output.st_ino == pipe->st_ino;
}

/* In a shell's pipeline the pipe is another command's standard output, and that command may take as long as it likes.
 */
static bool is_output_of_a_command(const struct stat *pipe)
{
    glob_t processes = {0};
    bool found = false;
    glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc && !found; i++) found = writes_to(processes.gl_pathv[i], pipe);
    globfree(&processes);
    return found;
}

bool tk_pipe_has_input(void)
{
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0) return false;
    if (!S_ISFIFO(input.st_mode) && !S_ISSOCK(input.st_mode)) return S_ISREG(input.st_mode);
    /* The last look is for a command that wrote and ended during the search. */
    return is_readable(FIRST_BYTE_MS) || (S_ISFIFO(input.st_mode) && is_output_of_a_command(&input)) || is_readable(0);
}

tk_status tk_pipe_check_nothing_missed(tk_error *err)
{
    int n_bytes = 0;
    if (isatty(STDIN_FILENO) || ioctl(STDIN_FILENO, FIONREAD, &n_bytes) != 0 || n_bytes <= 0) return TK_OK;
    return tk_fail(err, TK_IO, "text came on standard input too late for the model to get it: add -f - to wait for it");
}
