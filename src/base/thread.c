#include "base/thread.h"

#include <signal.h>
#include <string.h>

enum { STACK_BYTES = 1 << 20, SPINS_PER_LOOK = 256 };

tk_status tk_thread_start(pthread_t *id, void *(*run)(void *), void *argument, tk_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int failure = pthread_create(id, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return tk_fail(err, TK_NO_MEMORY, "cannot start a thread (%s): too little memory, or a limit on processes",
                       strerror(failure));
    return TK_OK;
}

void tk_thread_confine(pthread_t id, const tk_cores *cores)
{
    if (cores->confined) pthread_setaffinity_np(id, sizeof cores->cpus, &cores->cpus);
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

bool tk_spin_on(tk_spin *spin, int64_t limit_ns, bool yield)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (spin->expired || ++spin->count % SPINS_PER_LOOK) return !spin->expired;
    if (yield) sched_yield();
    if (!spin->until_ns) spin->until_ns = tk_now_ns() + limit_ns;
    spin->expired = tk_now_ns() >= spin->until_ns;
    return !spin->expired;
}
