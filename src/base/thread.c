#include "base/thread.h"

#include <signal.h>
#include <string.h>
#include <time.h>

tk_status tk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, tk_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) return TK_OK;
    return tk_fail(err, TK_NO_MEMORY, "cannot start a thread (%s): too little memory, or a limit on processes",
                   strerror(failure));
}

void tk_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool tk_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ns)
{
    const struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    return pthread_cond_timedwait(condition, mutex, &deadline) == 0;
}
