#include "cli/terminal/pipe.h"

#include <glob.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_BYTE_MS = 500 }; /* for a program that starts us and then writes */

static bool is_readable(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, timeout_ms) > 0;
}

/* In a shell's pipeline the pipe is another command's standard output, and that command may take as long as it likes.
 */
static bool is_output_of_a_command(const struct stat *pipe)
{
    glob_t outputs = {0};
    bool found = false;
    glob("/proc/[0-9]*/fd/1", GLOB_NOSORT, NULL, &outputs);
    for (size_t i = 0; i < outputs.gl_pathc && !found; i++) {
        struct stat output;
        found =
            stat(outputs.gl_pathv[i], &output) == 0 && output.st_dev == pipe->st_dev && output.st_ino == pipe->st_ino;
    }
    globfree(&outputs);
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
