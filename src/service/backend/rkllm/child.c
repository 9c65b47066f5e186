#include "service/backend/rkllm/child.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "service/backend/rkllm/worker.h"

enum { STEP_MS = 10, PATIENCE_S = 6 };

/* ---- In the child */

/* Its copy of a listening socket would keep the port. What the runtime prints is a log, and not a result. */
static void leave_parent(int socket)
{
    DIR *files = opendir("/proc/self/fd");
    for (const struct dirent *entry; files && (entry = readdir(files));) { /* NOLINT(concurrency-mt-unsafe) */
        const long fd = strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != socket && fd != dirfd(files)) close((int)fd);
    }
    if (files) closedir(files);
    dup2(STDERR_FILENO, STDOUT_FILENO);

    /* These go to a whole group, and the parent still has requests to finish. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
}

/* A worker is reaped only when the next is wanted, so the id that the parent may kill is never another process's. */
static void supervise(int socket, const tk_backend_spec *spec)
{
    pid_t worker = -1;
    for (tk_rkllm_message message = {0}; message.kind != TK_RKLLM_SAYS_CLOSED;) {
        tk_rkllm_receive(socket, -1, &message);
        if (message.kind != TK_RKLLM_SAYS_START && message.kind != TK_RKLLM_SAYS_CLOSED) continue;
        if (worker > 0) waitpid(worker, NULL, 0);
        if (message.kind == TK_RKLLM_SAYS_CLOSED) return;

        worker = fork();
        if (worker == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            tk_rkllm_work(socket, spec, &message.start);
            return;
        }
        siginfo_t end = {.si_code = CLD_EXITED};
        while (worker > 0 && waitid(P_PID, (id_t)worker, &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) continue;
        const int number = end.si_code == CLD_EXITED ? 0 : end.si_status;
        tk_rkllm_send(socket, &(tk_rkllm_message){.kind = TK_RKLLM_SAYS_ENDED, .ended_by_signal = number});
    }
}

/* ---- In the parent */

tk_status tk_rkllm_child_open(tk_rkllm_child *child, const tk_backend_spec *spec, tk_error *err)
{
    *child = (tk_rkllm_child){.socket = -1};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return tk_fail(err, TK_IO, "cannot make a socket for RKLLM: %s", strerror(errno));
    const pid_t supervisor = fork();
    if (supervisor == 0) {
        close(ends[0]);
        leave_parent(ends[1]);
        supervise(ends[1], spec);
        _exit(0);
    }
    const int fork_error = errno;
    close(ends[1]);
    child->socket = ends[0];
    if (supervisor < 0) return tk_fail(err, TK_IO, "cannot start a process for RKLLM: %s", strerror(fork_error));
    child->supervisor = supervisor;
    setsockopt(child->socket, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
    return TK_OK;
}

void tk_rkllm_child_close(tk_rkllm_child *child)
{
    const bool ended = tk_rkllm_child_end_worker(child);
    if (child->socket >= 0) close(child->socket);
    if (child->supervisor == 0) return;
    if (!ended) kill(child->supervisor, SIGKILL);
    while (waitpid(child->supervisor, NULL, 0) < 0 && errno == EINTR) continue;
}

void tk_rkllm_child_tell(tk_rkllm_child *child, const tk_rkllm_message *message)
{
    child->working |= message->kind == TK_RKLLM_SAYS_START;
    child->heard_ns = tk_now_ns();
    tk_rkllm_send(child->socket, message);
}

tk_status tk_rkllm_child_listen(tk_rkllm_child *child, double timeout_s, tk_rkllm_message *out, tk_error *err)
{
    tk_rkllm_receive(child->socket, STEP_MS, out);
    if (out->kind != TK_RKLLM_SAYS_NOTHING) child->heard_ns = tk_now_ns();
    if (out->kind == TK_RKLLM_SAYS_STARTED) child->worker = out->started;
    if (out->kind == TK_RKLLM_SAYS_FAILED)
        return tk_fail(err, out->failed.status == TK_UNSUPPORTED ? TK_UNSUPPORTED : TK_IO, "%s",
                       out->failed.error.message);
    if (out->kind == TK_RKLLM_SAYS_ENDED || out->kind == TK_RKLLM_SAYS_CLOSED) {
        child->working = false;
        child->worker = 0;
        if (out->kind == TK_RKLLM_SAYS_CLOSED)
            return tk_fail(err, TK_UNSUPPORTED, "the process that starts RKLLM was killed: restart troika");
        if (out->ended_by_signal == 0) return tk_fail(err, TK_IO, "RKLLM's process ended");
        return tk_fail(err, TK_IO, "RKLLM's process was ended by signal %d", out->ended_by_signal);
    }
    if ((double)(tk_now_ns() - child->heard_ns) / 1e9 <= timeout_s) return TK_OK;
    if (child->worker > 0) kill(child->worker, SIGKILL);
    return tk_fail(err, TK_IO, "RKLLM was silent for %g s", timeout_s);
}

bool tk_rkllm_child_has_news(const tk_rkllm_child *child)
{
    return poll(&(struct pollfd){.fd = child->socket, .events = POLLIN}, 1, 0) > 0;
}

bool tk_rkllm_child_end_worker(tk_rkllm_child *child)
{
    if (child->working) tk_rkllm_child_tell(child, &(tk_rkllm_message){.kind = TK_RKLLM_SAYS_QUIT});
    const int64_t deadline_ns = tk_now_ns() + (int64_t)2 * PATIENCE_S * 1000000000;
    for (tk_rkllm_message message; child->working && tk_now_ns() < deadline_ns;)
        tk_rkllm_child_listen(child, PATIENCE_S, &message, &(tk_error){0});
    return !child->working;
}
