#include "runtime/isolated.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

enum { POLL_MS = 2, DYING_S = 5, LINES_BYTES = 16384 };

/* In memory that both processes share. The child may have damaged any of it. */
typedef struct {
    const tk_driver *driver; /* to be found, if there is no test */
    tk_driver_test *test;
    tk_driver_start start;

    atomic_uint signs_of_life;
    atomic_size_t lines_bytes;
    char lines[LINES_BYTES]; /* each ends with a NUL */
    bool has_returned;
    tk_status status;
    tk_error error;
    tk_driver_found found;
} call;

static void keep_line(void *context, const char *line)
{
    call *c = context;
    const size_t size_bytes = strlen(line) + 1, at = atomic_fetch_add(&c->lines_bytes, size_bytes);
    if (at + size_bytes < LINES_BYTES) memcpy(c->lines + at, line, size_bytes);
    c->signs_of_life++;
}

static bool note_progress(void *context, const char *what, uint64_t done, uint64_t total)
{
    (void)what, (void)done, (void)total;
    ((call *)context)->signs_of_life++;
    return true;
}

static _Noreturn void work_as_child(call *c)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* what a vendor's library prints is not a result */
    c->start.log = (tk_log){keep_line, c};
    c->start.progress = (tk_progress){note_progress, c};
    c->status = c->test ? c->test(&c->start, &c->error) : c->driver->find(c->start.is_named, &c->found, &c->error);
    c->has_returned = true;
    fflush(stdout);
    _exit(0);
}

/* False once the child has been silent for too long. */
static bool wait_for(pid_t child, const call *c, double patience_s, int *how_it_ended)
{
    unsigned seen = c->signs_of_life;
    for (int64_t heard_ns = tk_now_ns(); waitpid(child, how_it_ended, WNOHANG) == 0; poll(NULL, 0, POLL_MS)) {
        if (seen != c->signs_of_life) heard_ns = tk_now_ns();
        seen = c->signs_of_life;
        if ((double)(tk_now_ns() - heard_ns) * 1e-9 > patience_s) return false;
    }
    return true;
}

static tk_status supervise(call *c, double patience_s, bool *has_died, tk_error *err)
{
    fflush(stdout);
    const pid_t child = fork();
    if (child < 0) return tk_fail(err, TK_IO, "cannot start a process for it: %s", strerror(errno));
    if (child == 0) work_as_child(c);
    int ending = 0;
    const bool hangs = !wait_for(child, c, patience_s, &ending);
    *has_died = hangs || !c->has_returned;
    if (hangs) {
        kill(child, SIGKILL);
        /* One that is stuck inside Linux cannot be killed, and is left behind. */
        const bool has_ended = wait_for(child, c, DYING_S, &ending);
        return tk_fail(err, TK_IO, "it hung for %g s, and %s", patience_s,
                       has_ended ? "was killed" : "cannot be killed");
    }
    if (c->has_returned) return tk_fail(err, c->status, "%.*s", (int)sizeof c->error.message, c->error.message);
    if (WIFSIGNALED(ending))
        return tk_fail(err, TK_IO, "it crashed with signal %d (%s)", WTERMSIG(ending), strsignal(WTERMSIG(ending)));
    return tk_fail(err, TK_IO, "it ended its process, with exit status %d", WEXITSTATUS(ending));
}

static tk_status isolate(const tk_driver *driver, tk_driver_test *test, const tk_driver_start *start, double patience_s,
                         tk_driver_found *found, bool *has_died, tk_error *err)
{
    *has_died = false;
    call *c = mmap(NULL, sizeof *c, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (c == MAP_FAILED) return tk_fail_memory(err, "testing a device");
    c->driver = driver;
    c->test = test;
    c->start = *start;
    const tk_status status = supervise(c, patience_s, has_died, err);
    c->lines[LINES_BYTES - 1] = '\0';
    for (size_t at = 0; at < LINES_BYTES && c->lines[at]; at += strlen(c->lines + at) + 1)
        tk_log_line(&start->log, c->lines + at);
    *found = c->found;
    found->description[sizeof found->description - 1] = '\0';
    munmap(c, sizeof *c);
    return status;
}

tk_status tk_isolated_find(const tk_driver *driver, bool is_named, double patience_s, tk_driver_found *out,
                           bool *has_died, tk_error *err)
{
    return isolate(driver, NULL, &(tk_driver_start){.is_named = is_named}, patience_s, out, has_died, err);
}

tk_status tk_isolated_test(tk_driver_test *test, const tk_driver_start *start, double patience_s, bool *has_died,
                           tk_error *err)
{
    return isolate(NULL, test, start, patience_s, &(tk_driver_found){0}, has_died, err);
}
