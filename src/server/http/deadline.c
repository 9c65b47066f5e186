#include "server/http/deadline.h"

#include <stdatomic.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/thread.h"

#define SWEEP_NS 1000000000

struct tk_deadline {
    LIST_ENTRY(tk_deadline) link;
    int fd;
    _Atomic int64_t due_ns;
};

struct tk_deadlines {
    pthread_t thread;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    LIST_HEAD(, tk_deadline) list;
    bool stopping;
};

static void *sweep(void *context)
{
    tk_deadlines *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        const int64_t now_ns = tk_now_ns();
        for (tk_deadline *deadline = LIST_FIRST(&self->list); deadline; deadline = LIST_NEXT(deadline, link))
            if (atomic_load(&deadline->due_ns) <= now_ns) shutdown(deadline->fd, SHUT_RDWR);
        if (LIST_EMPTY(&self->list))
            pthread_cond_wait(&self->changed, &self->lock);
        else
            tk_condition_wait_until(&self->changed, &self->lock, now_ns + SWEEP_NS);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

tk_status tk_deadlines_create(tk_deadlines **out, tk_error *err)
{
    tk_deadlines *self = *out = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "starting the server");
    *self = (tk_deadlines){.lock = PTHREAD_MUTEX_INITIALIZER};
    tk_condition_init(&self->changed);
    const tk_status status = tk_thread_start(&self->thread, sweep, self, err);
    if (status == TK_OK) return TK_OK;
    tk_free(self);
    *out = NULL;
    return status;
}

void tk_deadlines_destroy(tk_deadlines *deadlines)
{
    if (!deadlines) return;
    pthread_mutex_lock(&deadlines->lock);
    deadlines->stopping = true;
    pthread_cond_signal(&deadlines->changed);
    pthread_mutex_unlock(&deadlines->lock);
    pthread_join(deadlines->thread, NULL);
    tk_free(deadlines);
}

tk_deadline *tk_deadline_add(tk_deadlines *deadlines, int fd, int64_t due_ns)
{
    tk_deadline *deadline = tk_malloc(sizeof *deadline);
    if (!deadline) return NULL;
    *deadline = (tk_deadline){.fd = fd, .due_ns = due_ns};
    pthread_mutex_lock(&deadlines->lock);
    if (LIST_EMPTY(&deadlines->list)) pthread_cond_signal(&deadlines->changed);
    LIST_INSERT_HEAD(&deadlines->list, deadline, link);
    pthread_mutex_unlock(&deadlines->lock);
    return deadline;
}

void tk_deadline_move(tk_deadline *deadline, int64_t due_ns)
{
    if (deadline) atomic_store(&deadline->due_ns, due_ns);
}

void tk_deadline_remove(tk_deadlines *deadlines, tk_deadline *deadline)
{
    if (!deadline) return;
    pthread_mutex_lock(&deadlines->lock);
    LIST_REMOVE(deadline, link);
    pthread_mutex_unlock(&deadlines->lock);
    tk_free(deadline);
}

bool tk_deadlines_expire_first(tk_deadlines *deadlines, int64_t before_ns)
{
    tk_deadline *first = NULL;
    pthread_mutex_lock(&deadlines->lock);
    for (tk_deadline *deadline = LIST_FIRST(&deadlines->list); deadline; deadline = LIST_NEXT(deadline, link)) {
        const int64_t due_ns = atomic_load(&deadline->due_ns);
        if (due_ns >= before_ns) continue;
        first = deadline;
        before_ns = due_ns;
    }
    if (first) {
        shutdown(first->fd, SHUT_RDWR);
        tk_deadline_move(first, TK_NO_DEADLINE); /* so that it makes room only once */
    }
    pthread_mutex_unlock(&deadlines->lock);
    return first != NULL;
}
