/* Starting a thread, and waiting for another one. */
#ifndef TK_THREAD_H
#define TK_THREAD_H

#include <pthread.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/system/topology.h"

/* With a stack of 1 MiB, and every signal blocked so that the program's own threads get them. */
tk_status tk_thread_start(pthread_t *id, void *(*run)(void *), void *argument, tk_error *err);

/* Keeps the thread on `cores`, if those are confined. */
void tk_thread_confine(pthread_t id, const tk_cores *cores);

/* A condition variable whose deadlines are on tk_now_ns()'s clock. The wait returns false once the deadline has passed.
 */
void tk_condition_init(pthread_cond_t *condition);
bool tk_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ns);

/* A busy wait. Start from {0}. */
typedef struct {
    unsigned count;
    int64_t until_ns;
    bool expired;
} tk_spin;

/* Pauses for a moment; false once the wait has lasted `limit_ns`. With `yield`, other threads get the core meanwhile.
 */
bool tk_spin_on(tk_spin *spin, int64_t limit_ns, bool yield);

#endif
