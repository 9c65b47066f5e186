/* The child process in which RKLLM runs, as its parent sees it. For one thread at a time.
 *
 * A small supervisor is forked once, before the parent has threads or weights, and forks each worker in turn. So a
 * worker that crashes is replaced without copying a running server, and without finding the program's file again. */
#ifndef TK_RKLLM_CHILD_H
#define TK_RKLLM_CHILD_H

#include "service/backend/rkllm/message.h"

typedef struct {
    int socket;
    pid_t supervisor, worker; /* 0 if there is none; the worker's once it has said so */
    bool working;             /* a worker was asked for, and has not ended */
    int64_t heard_ns;
} tk_rkllm_child;

tk_status tk_rkllm_child_open(tk_rkllm_child *child, const tk_backend_spec *spec, tk_error *err);
void tk_rkllm_child_close(tk_rkllm_child *child);

/* Restarts the time that the worker may be silent. */
void tk_rkllm_child_tell(tk_rkllm_child *child, const tk_rkllm_message *message);

/* Gives the next message, which is NOTHING after a few milliseconds. Fails if the worker does, or ends, or has been
 * silent for `timeout_s`; with TK_UNSUPPORTED if another would do no better. */
tk_status tk_rkllm_child_listen(tk_rkllm_child *child, double timeout_s, tk_rkllm_message *out, tk_error *err);

bool tk_rkllm_child_has_news(const tk_rkllm_child *child); /* so that listening would not wait */

/* Asks the worker to end, and kills it if it does not. False if it is stuck in the kernel all the same. */
bool tk_rkllm_child_end_worker(tk_rkllm_child *child);

#endif
